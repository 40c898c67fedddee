"""nginx in front of two workers, configured as docs/operations.md says."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack

import numpy as np
import onnxruntime
import pytest

import tiercut
from tests.deployment.machines import blocks_of
from tests.deployment.workers import Served, until_offloaded
from tests.models import assert_same

AROUND = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
    log_format replica $upstream_addr; access_log access.log replica;
    client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
    %s
}
"""


@pytest.fixture
def balancer(case, keys, worker, need, tmp_path):
    """Yields nginx's address and the replica that may be ended."""
    nginx = need(shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin"), "nginx")
    with ExitStack() as stack:
        doomed = stack.enter_context(Served(case.path, "--keys", keys / "edge", "--threads", 1))
        # Bound, so that the port is ours; nginx listens on it too.
        reserved = stack.enter_context(socket.socket())
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        text = dict(blocks_of("operations.md"))["nginx"]
        for written, ours in {
            "10.0.0.11:7401": doomed.address,
            "10.0.0.12:7401": worker.address,
            "listen 7401": f"listen {address}",
            "/etc/tiercut": str(keys),
        }.items():
            assert written in text
            text = text.replace(written, ours)
        (tmp_path / "nginx.conf").write_text(AROUND % text)
        process = stack.enter_context(
            subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"])
        )
        stack.callback(process.kill)
        while not (tmp_path / "nginx.pid").exists():
            assert process.poll() is None
            time.sleep(0.02)
        yield address, doomed


def test_devices_are_spread_and_move_when_a_replica_dies(case, keys, worker, balancer, tmp_path):
    address, doomed = balancer
    bare, random = onnxruntime.InferenceSession(case.path), np.random.default_rng(0)
    options = {"edge": address, "keys": keys / "device", "samples": case.feeds, "threads": 1}
    policy = f"fixed:0,{len(tiercut.Session(case.path).cuts) - 1}"

    def run_frames(session, count):
        for _ in range(count):
            feed = {"image": random.standard_normal((1, 3, 32, 32), np.float32)}
            assert_same(session.run(None, feed), bare.run(None, feed))
            yield session.last

    with ExitStack() as stack:
        devices = [
            stack.enter_context(tiercut.Session(case.path, policy=policy, **options)) for _ in range(2)
        ]
        for device in devices:
            records = list(run_frames(device, 150))
            assert sum(record.sent_bytes for record in records) > 1 << 20  # nginx's default limit
            assert {record.reason for record in records} <= {"", "taken back: the answer was late"}
        doomed.process.kill()
        for device in devices:
            list(run_frames(device, 20))
            until_offloaded(device, case.feeds[0])
        # nginx logs a stream when it ends: the dead replica had one device, and the other kept its own.
        ended = (tmp_path / "access.log").read_text().splitlines()
        assert (ended.count(doomed.address), ended.count(worker.address)) == (1, 0)


def test_the_balancer_admits_no_stranger(case, keys, balancer, tmp_path):
    stranger = tiercut.make_keys(tmp_path / "other")["device"]
    shutil.copy(keys / "device/ca.crt", stranger)
    with pytest.raises(tiercut.WorkerError, match="refuses the certificate"):
        tiercut.Session(case.path, edge=balancer[0], keys=stranger, samples=case.feeds, policy="fixed:0,0")
