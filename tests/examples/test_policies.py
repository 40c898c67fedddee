import json
import runpy

from tests.conftest import ROOT


def test_the_own_policy_keeps_the_contract_and_beats_all_local(cli, capsys):
    path = ROOT / "examples/own_policy.py"
    runpy.run_path(str(path), run_name="__main__")
    capsys.readouterr()
    done = cli(
        "simulate", "--deadline-ms", 500, "--frames", 300, "--policy", f"{path}:Margin:margin=0.2", "--json"
    )
    result = json.loads(done.out)
    assert (result["miss_rate"] < 0.05, result["device_j"] < 3) == (True, True)


def test_dqn_trains_and_is_compared(capsys):
    runpy.run_path(str(ROOT / "examples/dqn.py"))["main"](steps=300, frames=20)
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == [
        "dqn",
        "q.npz:frozen=true",
        "neurosurgeon-latency",
        "adaptive",
        "dqn",
    ]
