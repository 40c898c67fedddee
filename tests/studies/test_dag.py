import json
import logging
from statistics import fmean

import pytest

from tiercut.errors import InputError
from tiercut.graphs.generator import paper_set
from tiercut.planners.registry import plan
from tiercut.studies.dag import retraining, study_dag
from tiercut.studies.dag.cases import SWEEPS, TABLES, Case
from tiercut.sweeps import Sweep

SMALL = {"quick": True, "graphs": 2, "time_limit_s": 0.005}


def test_the_command_runs_every_case_and_sets_the_papers_figures_beside_ours(cli, check_page, tmp_path):
    report = tmp_path / "dag.html"
    done = cli("study", "dag", "--quick", "--graphs", 2, "--time-limit-s", 0.005, "-o", report, "--json")
    cases = {Case(*(each[key] for key in Case._fields)): each for each in json.loads(done.out)["cases"]}
    assert {case.tasks for case in cases if case.family == "proportional"} >= set(range(12, 41, 4))
    assert {case.mbps for case in cases} == {4, 7, 10, 13, 16, 19}
    slow = [graph.with_system(uplink_mbps=7, downlink_mbps=7) for graph in paper_set("test", 12, count=2)]
    profits = cases[Case("independent", 12, 7)]["profit"]
    assert len(profits) == 10
    for name in ("neural", "heft", "edge"):
        assert profits[name] == pytest.approx(fmean(plan(graph, name, "always").profit for graph in slow))
    assert all(each["profit"]["neural"] <= each["bound"] + 1e-9 for each in cases.values())
    page = check_page(report)
    assert "(0.543)" in page
    assert "nothing was retrained" in page


def test_retraining_is_said_and_kept_and_ones_own_planner_joins_in(tmp_path, monkeypatch, caplog):
    assert len(list(retraining._trainings())) == 12
    few = [("a table", TABLES["independent"]), ("a rate", SWEEPS["independent"][:1])]
    monkeypatch.setattr(retraining, "_trainings", lambda: few)
    (tmp_path / "mine.py").write_text("class Lazy:\n    def plan(self, problem): return problem.price([])\n")
    options = SMALL | {
        "graphs": 1,
        "planners": [f"{tmp_path}/mine.py:Lazy"],
        "sweep": Sweep(1, keep=tmp_path),
    }
    study = study_dag(retrain="paper:hidden=8,updates=1", **options)
    assert list(study.records) == ["neural", "retrained, a table", "retrained, a rate"]
    assert "trained anew" in study.description
    slow = study.outcomes[Case("independent", 12, 4)]
    assert "retrained" in slow.profits
    assert slow.mean(options["planners"][0]) == pytest.approx(0)
    with caplog.at_level(logging.INFO, "tiercut"):
        caplog.clear()
        study_dag(retrain="paper:hidden=8,updates=1", **options)
    assert "Training" not in caplog.text
    assert "34 of 34 runs were kept" in caplog.text


@pytest.mark.parametrize(
    "options", [{"graphs": 0}, {"seed": -1}, {"time_limit_s": -1}, {"planners": ["nobody"]}, {"retrain": "x"}]
)
def test_nonsense_is_refused(options):
    with pytest.raises(InputError):
        study_dag(**SMALL | options)
