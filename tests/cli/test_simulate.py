import csv
import json

import pytest

from tests.profiles.toy import toy_profile

KEYS = {
    "frames",
    "miss_rate",
    "rescued_rate",
    "latency_ms_p50",
    "latency_ms_p99",
    "device_j",
    "edge_j",
    "switches",
    "seconds",
}
COUNTER = """
import numpy as np

class Counter:
    def __init__(self, step: int = 1):
        self.step, self.seen = step, np.zeros(1, int)

    def choose(self, situation):
        self.seen += self.step
        return int(self.seen[0]) % 105

    def learned(self):
        return {"seen": self.seen}

    def resume(self, setting, learned):
        self.seen = learned["seen"].copy()
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_a_measured_profile_on_constant_links(cli, tmp_path):
    toy_profile().save("toy.json")
    links = "--edge-link", "100Mbps", "--cloud-link", "none", "--rtt-ms", 0
    done = cli(
        "simulate",
        "--profile",
        "toy.json",
        "--policy",
        "fixed:1,2",
        *links,
        "--frames",
        5,
        "--json",
        "--log",
        "log.csv",
    )
    result = json.loads(done.out)
    assert result.keys() >= KEYS
    assert (result["frames"], result["latency_ms_p99"], result["device_j"]) == pytest.approx((5, 197, 0.58))
    assert [(row["edge_link_mbps"], row["device_cut"]) for row in rows_of(tmp_path / "log.csv")] == [
        ("100.0", "1")
    ] * 5


def test_a_comparison_over_seeds_with_a_scenario(cli, tmp_path, check_page):
    (tmp_path / "day.csv").write_text("frames,deadline_ms\n30,500\n10,400\n")
    arguments = (
        "simulate",
        "--policy",
        "local",
        "--policy",
        "static",
        "--scenario",
        "day.csv",
        "--seeds",
        3,
        "--no-rescue",
    )
    text = cli(*arguments, "--results", "runs.csv", "--report", "report.html").out
    assert all(part in text for part in ("means of 3 runs", "By phase", "minus local", "25.00"))
    assert "Chosen split" in check_page(tmp_path / "report.html")
    rows = rows_of(tmp_path / "runs.csv")
    assert [(row["policy"], row["seed"]) for row in rows] == [
        (name, seed) for name in ("local", "static") for seed in "012"
    ]
    assert (rows[0]["scenario"], rows[0]["rescue"], rows[0]["miss_rate"]) == ("day.csv", "False", "0.25")
    local, static = map(json.loads, cli(*arguments, "--json").out.splitlines())
    assert static["difference"]["device_j"]["mean"] == pytest.approx(static["device_j"] - local["device_j"])


def test_the_default_policy_warns_of_a_hopeless_deadline(cli):
    done = cli("simulate", "--deadline-ms", 20, "--frames", 300)
    assert (done.status, done.err.count("deadline of 20 ms")) == (0, 1)


def test_train_prune_and_simulate(cli):
    done = cli(
        "train",
        "policy",
        "-o",
        "agent.npz",
        "--deadline-ms",
        500,
        "--frames",
        100_000,
        "--prune",
        8,
        "--json",
    )
    assert json.loads(done.out)["splits"] == 8
    lines = cli(
        "simulate", "--deadline-ms", 500, "--policy", "agent.npz", "--policy", "q-learning", "--json"
    ).out
    trained, blank = (json.loads(line)["miss_rate"] for line in lines.splitlines())
    assert trained < blank / 3
    refused = cli("simulate", "--profile", "yolov5n-packed", "--policy", "agent.npz")
    assert (refused.status, "trained on yolov5n, not" in refused.err) == (2, True)


def test_ones_own_policy_is_trained_and_resumed(cli, tmp_path):
    (tmp_path / "mine.py").write_text(COUNTER)
    assert (
        cli("train", "policy", "--policy", "mine.py:Counter:step=2", "--frames", 10, "-o", "mine.npz").status
        == 0
    )
    cli("simulate", "--policy", "mine.py:Counter", "--state", "mine.npz", "--frames", 2, "--log", "log.csv")
    assert [row["action"] for row in rows_of(tmp_path / "log.csv")] == ["21", "22"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("simulate --profile yolo", "built-in profile"),
        ("simulate --profile model.onnx", "tiercut profile -o"),
        ("simulate --frames 0", "frames"),
        ("simulate --deadline-ms nan", "deadline_ms"),
        ("simulate --scenario absent.csv", "absent.csv"),
        ("simulate --edge-link 50", "needs a unit"),
        ("simulate --edge-link link.csv --log link.csv", "would be lost"),
        ("simulate --log a.csv --results a.csv", "would be lost"),
        ("simulate --report absent/a.html", "Cannot write"),
        ("train policy -o a.npz --policy local", "nothing to train"),
        ("train policy -o a.npz --prune 2.5", "number of splits"),
    ],
)
def test_bad_input_gets_one_message(cli, tmp_path, arguments, message):
    (tmp_path / "link.csv").write_text("50\n")
    done = cli(*arguments.split())
    assert (done.status, done.out) == (2, "")
    assert message in done.err
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("link.csv", "50\n")]
