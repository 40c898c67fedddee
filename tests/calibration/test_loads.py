import csv
import json

import pytest

import tiercut
from tests.models import classifier
from tiercut.calibration import drive_loads

WATTS = {"idle": 2, "compute": 7, "send": 3.5}


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_from_driving_the_loads_to_the_constants(cli, tmp_path):
    case, sheet = classifier(tmp_path), tmp_path / "readings.csv"
    with tiercut.serve(case.path, listen="127.0.0.1:0") as worker:
        driven = cli("calibrate", sheet, "--model", case.path, "--edge", worker.address, "--seconds", 0.1)
    rows = rows_of(sheet)
    assert driven.status == 0
    assert [row["load"] for row in rows] == ["idle", *["compute"] * 5, "send"]
    assert all(float(row["seconds"]) >= 0.1 and int(row["runs"]) >= 1 for row in rows)
    assert float(rows[5]["mflop"]) == pytest.approx(tiercut.Session(case.path).cuts[-1].mflop_before)
    assert "line 2 has no reading" in cli("calibrate", sheet).err
    with sheet.open("w", newline="") as file:
        csv.writer(file).writerows(
            [rows[0], *((row | {"watts": WATTS[row["load"]]}).values() for row in rows)]
        )
    found = json.loads(cli("calibrate", sheet, "--json").out)
    assert (found["compute_watts"], found["radio_watts"]) == pytest.approx((5, 1.5))
    assert found["price_by"] == "time"


def test_an_interruption_keeps_the_finished_loads_and_what_was_typed_meanwhile(tmp_path):
    sheet = tmp_path / "r.csv"

    def interrupt(announcement):
        if announcement.startswith("Load 2"):
            sheet.write_text(sheet.read_text().rstrip().removesuffix(",,") + "2.5,,")
        if announcement.startswith("Load 3"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        drive_loads(classifier(tmp_path).path, sheet, seconds=0.01, before_load=interrupt)
    assert [(row["load"], row["watts"]) for row in rows_of(sheet)] == [("idle", "2.5"), ("compute", "")]


@pytest.mark.parametrize(("seconds", "cause"), [("1", "may hold readings"), ("0", "lasts"), ("nan", "lasts")])
def test_readings_are_never_overwritten(cli, tmp_path, seconds, cause):
    (sheet := tmp_path / "readings.csv").write_text("an afternoon's work")
    finished = cli("calibrate", sheet, "--model", classifier(tmp_path).path, "--seconds", seconds)
    assert (finished.status, sheet.read_text()) == (2, "an afternoon's work")
    assert cause in finished.err
