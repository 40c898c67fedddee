import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tiercut.calibration import calibrate
from tiercut.profiles.built_in import load_profile
from tiercut.profiles.profile import Power, Profile

# Above an idle 2 W: 1,000 pJ a FLOP (so 5, 4 and 6 W), and a radio of 1.5 W.
SHEET = """load,seconds,runs,mflop,watts
idle,60,1,,2.0
compute,60,600,500,7.0
compute,60,240,1000,6.0
compute,60,120,3000,8.0
send,60,900,,3.5
send,30,100,,3.5
"""


@pytest.fixture
def sheet(tmp_path):
    def save(text=SHEET):
        (tmp_path / "readings.csv").write_bytes(text.encode())
        return tmp_path / "readings.csv"

    return save


@pytest.fixture
def profile(tmp_path):
    load_profile("yolov5n").save(tmp_path / "profile.json")
    return tmp_path / "profile.json"


def test_known_constants_are_found_and_stored(cli, sheet, profile, tmp_path, check_page):
    before = Profile.load(profile)
    finished = cli("calibrate", sheet(), "--profile", profile, "--report", tmp_path / "fit.html", "--json")
    found, after = json.loads(finished.out), Profile.load(profile)
    watts = np.linalg.lstsq([[0.1], [0.25], [0.5]], [0.5, 1.0, 3.0])[0][0]
    expected = {"pj_per_flop": 1000, "compute_watts": watts, "radio_watts": 1.5, "idle_watts": 2}
    assert found == pytest.approx(expected | {"price_by": "work"})
    assert after.device_power.compute_j(mflop=3000, busy_ms=500) == pytest.approx(3.0)
    assert after.model_copy(update={"device_power": before.device_power}) == before
    assert "work of one run (mflop)" in check_page(tmp_path / "fit.html").lower()


def test_a_price_by_time_replaces_the_price_by_work(cli, sheet, profile):
    cli("calibrate", sheet("load,seconds,wh\ncompute,3600,5\n"), "--profile", profile, "--tier", "edge")
    assert Profile.load(profile).edge_power == Power(compute_watts=5, radio_watts=4.5)


def test_what_was_not_measured_stays(sheet, caplog):
    power = calibrate(sheet("load,seconds,mwh\nsend,36,20\n")).power(Power(pj_per_flop=7))
    assert power == Power(pj_per_flop=7, radio_watts=2)
    assert "no idle load" in caplog.text


@given(st.floats(0.1, 500), st.floats(0.1, 50), st.lists(st.integers(1, 10**5), min_size=1, max_size=8))
def test_any_steady_draw_is_recovered(tmp_path, watts, idle, runs):
    rows = [f"compute,20,{count},{(idle + watts) * 20}" for count in runs]
    (tmp_path / "r.csv").write_text("\n".join(["load,seconds,runs,joules", f"idle,5,,{idle * 5}", *rows]))
    assert calibrate(tmp_path / "r.csv").compute_watts == pytest.approx(watts)


@pytest.mark.parametrize(
    "text",
    [
        SHEET.replace(",", ";").replace(".", ","),
        "\ufeff" + SHEET.upper().replace("\n", "\r\n\r\n"),
        "Bench 3, Tuesday\n\n" + SHEET.replace("watts", "Power (W)"),
        SHEET.replace(",", "\t"),
    ],
)
def test_a_sheet_as_people_save_it_gives_the_same_fit(sheet, text):
    assert calibrate(sheet(text)) == calibrate(sheet())


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("7.0", "", "line 3 has no reading"),
        ("7.0", "7 W", "line 3: watts is '7 W'"),
        ("7.0", '"7,5"', "line 3: watts is '7,5'. Write it with the same decimal mark"),
        ("7.0", "-7", "line 3: watts is '-7"),
        ("7.0", "1e300", "line 3: watts is"),
        ("60,600", "0,600", "line 3: give the load's duration"),
        ("60,600", "60,", "line 3: mflop is the work of one run"),
        ("send,30", "sleep,30", "line 7: the load is 'sleep'"),
        ("2.0", "9.0", "no more than the idle 9 W"),
        ("load,", "kind,", "needs the columns"),
        ("runs", "joules", "line 2 has both watts and joules"),
    ],
)
def test_a_bad_sheet_is_explained_and_changes_nothing(cli, sheet, profile, old, new, cause):
    before = profile.read_bytes()
    finished = cli("calibrate", sheet(SHEET.replace(old, new)), "--profile", profile)
    assert (finished.status, finished.out, profile.read_bytes()) == (2, "", before)
    assert cause in finished.err


def test_no_result_is_printed_for_a_profile_that_cannot_take_it(cli, sheet, profile):
    assert cli("calibrate", sheet(), "--profile", profile, "--tier", "cloud", "--json")[:2] == (2, "")


def test_the_report_does_not_replace_the_readings(cli, sheet):
    path = sheet()
    assert cli("calibrate", path, "--report", path).status == 2
    assert path.read_text() == SHEET
