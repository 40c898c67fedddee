import shutil
import subprocess
import sys
import time

import onnxruntime
import pytest

import tiercut
from tests.deployment.workers import until_offloaded
from tests.models import assert_same


@pytest.fixture
def other_keys(tmp_path):
    return tiercut.make_keys(tmp_path / "other")["device"]


def test_with_samples_a_wrong_key_is_an_error(case, worker, other_keys):
    for keys, cause in ((None, "has no keys"), (other_keys, "another authority")):
        with pytest.raises(tiercut.WorkerError, match=cause):
            tiercut.Session(case.path, edge=worker.address, keys=keys, samples=case.feeds, policy="fixed:0,0")


def test_without_samples_frames_run_here_until_the_key_is_fixed(case, worker, keys, other_keys, caplog):
    feed, until_s = case.feeds[0], time.monotonic() + 60
    expected = onnxruntime.InferenceSession(case.path).run(None, feed)
    policy = f"fixed:0,{len(tiercut.Session(case.path).cuts) - 1}"
    with tiercut.Session(case.path, edge=worker.address, keys=other_keys, policy=policy) as session:
        while not session.last or session.last.reason != "the edge has another model or key":
            assert_same(session.run(None, feed), expected)
            assert time.monotonic() < until_s, session.last.reason
            time.sleep(0.02)
        shutil.copytree(keys / "device", other_keys, dirs_exist_ok=True)
        assert_same(until_offloaded(session, feed), expected)
    assert caplog.text.count("another authority") == 1


def test_an_edge_with_the_wrong_key_for_its_cloud_says_so_in_one_line(case, worker, other_keys):
    serve = [sys.executable, "-m", "tiercut", "serve", case.path, "--listen", "127.0.0.1:0"]
    arguments = ["--cloud", worker.address, "--keys", other_keys.with_name("edge")]
    finished = subprocess.run([*serve, *arguments], capture_output=True, text=True, timeout=100)
    assert (finished.returncode, len(finished.stderr.splitlines())) == (2, 1), finished.stderr
    assert "another authority" in finished.stderr
