import json

import numpy as np
import pytest

from tiercut.policies.agents.recipes import AGENTS
from tiercut.profiles.built_in import load_profile
from tiercut.studies.eyewear import study, study_eyewear
from tiercut.studies.eyewear.applications import random_application
from tiercut.studies.eyewear.claims import judge
from tiercut.studies.eyewear.findings import HardwareFindings, Means, ScenarioFindings
from tiercut.sweeps import Sweep

SIZE = {"applications": 2, "seeds": 1, "frames": 2500}


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return tmp_path_factory.mktemp("kept")


@pytest.fixture(scope="module")
def small(kept):
    return study_eyewear(**SIZE, sweep=Sweep(1, keep=kept))


def test_random_applications():
    profile = load_profile("yolov5n")
    profiles, splits = zip(
        *(random_application(profile, np.random.default_rng(n)) for n in range(200)), strict=True
    )
    assert (min(map(len, splits)), max(map(len, splits))) == (80, 104)
    times_ms = [each.all_local_ms for each in profiles]
    assert (min(times_ms), max(times_ms)) == pytest.approx((360, 540), abs=4)


def test_each_scenario_has_its_own_neurosurgeon(small):
    for name, neurosurgeon in (("weights", "neurosurgeon-energy"), ("deadlines", "neurosurgeon-latency")):
        assert set(small.scenarios[name].means) == {
            *AGENTS,
            neurosurgeon,
            "static",
            "local",
            "adaptive",
            "oracle",
        }


def test_curves_means_and_uses_tell_the_same_story(small):
    found = small.scenarios["deadlines"]
    for agent in AGENTS:
        reward, missed, switched, device_j, edge_j = found.curves[agent].reshape(3, -1, 5).mean(1).T
        np.testing.assert_allclose(missed, found.means[agent].miss_rate.mean(0), rtol=1e-4)
        np.testing.assert_allclose(device_j, found.means[agent].device_j.mean(0), rtol=1e-4)
        cost = 0.93 * missed + 0.02 * switched + 0.03 * device_j / 80.8 + 0.02 * edge_j / 45.6
        np.testing.assert_allclose(-reward, cost, rtol=1e-3)
        assert found.uses[agent].sum((1, 2)).tolist() == [2500] * 3
    assert found.means["static"].miss_rate.mean(0).argmax() == 1  # 600, 400 and 500 ms


def test_the_hardware_experiment_matches_the_papers_all_local_run(small):
    all_local = small.hardware["all splits"].means["all-local"]
    assert all_local.device_j[0] * 1560 == pytest.approx([9200] * 3, 0.01)
    assert not all_local.miss_rate.any()


def test_the_command_resumes_and_writes_the_report(small, kept, cli, tmp_path, monkeypatch, check_page):
    monkeypatch.setattr(study, "run_scenario", None)
    sizes = [text for name, size in SIZE.items() for text in (f"--{name}", size)]
    done = cli("study", "eyewear", *sizes, "--keep", kept, "--json", "--report", tmp_path / "study.html")
    assert json.loads(done.out) == small.summary()
    assert "5 of 5 runs were kept" in done.err
    page = check_page(tmp_path / "study.html")
    assert all(text in page for text in ("does not hold", "only a preview", "departs", "30 splits"))


@pytest.mark.parametrize(
    "wrong", [["--seeds", 0], ["--frames", 1234], ["--cloud-link", "none"], ["-o", "/absent/x.html"]]
)
def test_nonsense_is_refused(cli, wrong, tmp_path):
    assert cli("study", "eyewear", "-o", tmp_path / "x.html", *wrong).status == 2


def means(percent, device_j=(1, 1, 1)):
    return Means(np.full((1, 3), percent / 100), np.array([device_j], float), np.zeros((1, 3)))


def verdicts(**changes):
    """With the paper's own figures, unless changed."""
    agents = {
        "sarsa": means(11.5),
        "expected-sarsa": means(12),
        "weighted-q": means(50),
        "double-q": means(40),
    }
    baselines = {"neurosurgeon-energy": means(8, [100] * 3), "static": means(43, [73] * 3)}
    policies = {"q-learning": means(10.8, [62, 58, 63])} | agents | baselines
    policies |= {name.replace("_", "-"): value for name, value in changes.items()}
    hardware = {
        name: HardwareFindings(
            {
                "blank": means(blank),
                "frozen": means(frozen),
                "learning": means(learning),
                "all-local": means(0, [2] * 3),
            },
            0,
        )
        for name, (blank, frozen, learning) in {"all": (44.2, 23, 20.6), "30": (19, 11.8, 11.5)}.items()
    }
    return [
        claim.claim
        for claim in judge({"weights": ScenarioFindings(policies, {}, {})}, hardware)
        if not claim.holds
    ]


def test_the_verdicts_follow_the_figures():
    assert verdicts() == []
    assert verdicts(sarsa=means(9)) == ["The agents' order by misses"]
    assert verdicts(neurosurgeon_energy=means(1, [100] * 3)) == ["neurosurgeon-energy misses"]
    assert verdicts(static=means(43, [60] * 3)) == ["q-learning's energy against static"]
