import os
import signal
import subprocess
import sys

import onnxruntime
import psutil
import pytest

import tiercut
from tests import models
from tests.waiting import until


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    return models.classifier(tmp_path_factory.mktemp("model"))


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_links_are_paced_and_frames_survive_killed_workers(case):
    feed = case.feeds[0]
    expected = onnxruntime.InferenceSession(case.path).run(None, feed)
    with tiercut.Testbed(case.path, edge_link="1Mbps", cloud_link="loopback", rtt_ms=20) as testbed:
        pids = testbed.pids
        with tiercut.Session(
            case.path, edge=testbed.edge, samples=[feed], policy="fixed:0,0", deadline_ms=5000
        ) as session:
            models.assert_same(session.run(None, feed), expected)
            assert session.last.cloud_ms > 0
            assert session.last.latency_ms > 2 * 20 + 8 * session.last.sent_bytes / 1000
            for tier, rescued in (("cloud", False), ("edge", True)):
                os.kill(pids[tier], signal.SIGKILL)
                models.assert_same(session.run(None, feed), expected)
                assert (session.last.cloud_ms, session.last.rescued) == (0, rescued)
    assert all(map(is_gone, pids.values()))


@pytest.mark.parametrize(
    ("wrong", "words"), [({"slowdown": 8}, "three factors"), ({"rtt_ms": "2"}, "number")]
)
def test_an_argument_of_the_wrong_type_is_named(case, wrong, words):
    with pytest.raises(tiercut.InputError, match=words):
        tiercut.Testbed(case.path, **wrong)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_its_parent(case, how):
    program = f"""
import signal, time, tiercut
signal.signal(signal.SIGINT, signal.default_int_handler)
testbed = tiercut.Testbed({str(case.path)!r}, cloud_link=None)
print(*testbed.pids.values(), flush=True)
time.sleep(100)
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert not is_gone(pid)
        parent.send_signal(how)
    until(lambda: is_gone(pid), 10)


def test_a_worker_that_cannot_start_says_why(tmp_path):
    (tmp_path / "notes.onnx").write_text("not a model")
    before = psutil.Process().children()
    with pytest.raises(tiercut.ModelError, match="not an ONNX model"):
        tiercut.Testbed(tmp_path / "notes.onnx", cloud_link=None)
    assert psutil.Process().children() == before
