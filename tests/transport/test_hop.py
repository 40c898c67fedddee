"""The hop and the worker alone, with a service that echoes."""

import contextlib
import sys
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.waiting import until, unused_address
from tiercut import InputError, Trace, WorkerError
from tiercut.profiles.record import Reason
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.attention import attention
from tiercut.transport.hop import Hop
from tiercut.transport.jobs import Queue
from tiercut.transport.relay import Relay, Shape
from tiercut.transport.security import Security
from tiercut.transport.service import Opened
from tiercut.transport.worker import Worker

WAIT_MS = 30_000


class Echo:
    name = hash = "echo"

    def __init__(self):
        self.gate, self.seen = threading.Event(), []
        self.gate.set()

    def open(self, hello):
        return contextlib.nullcontext(Opened(pb.Welcome(), self.execute))

    def execute(self, job):
        with job.turn():
            self.seen.append(job.payload)
            self.gate.wait()
            if job.payload == b"wrong":
                raise InputError("that was wrong")
            if job.payload == b"secret":
                raise KeyError(job.payload)
            return job.payload[::-1]

    def close(self):
        pass


@contextlib.contextmanager
def echoing(shape=None, waiting=4):
    echo = Echo()
    with (
        Worker([echo], "127.0.0.1:0", Security(), Queue(1, waiting, 1)) as worker,
        contextlib.closing(Relay(worker.address, shape or Shape())) as relay,
        contextlib.closing(Hop(relay.address, pb.Hello(hash="echo"), Security())) as hop,
    ):
        assert hop.wait_until_up(30)
        try:
            yield echo, worker, relay, hop
        finally:
            echo.gate.set()


def send(hop, payload, **options):
    return hop.call(pb.Call(run_blocks=pb.RunBlocks()), payload, **options)


def ended(call):
    assert call.wait(WAIT_MS)
    return call


@pytest.fixture(scope="module")
def hop():
    with echoing() as (*_, hop):
        yield hop


@settings(max_examples=20)
@given(st.lists(st.sampled_from([0, 1, 1200, 1201, 4096, 70_000, 262_144, 262_145, 5_000_000]), max_size=4))
def test_payloads_of_any_size_cross_whole_and_unmixed(hop, sizes):
    payloads = [np.random.default_rng(seed).bytes(size) for seed, size in enumerate(sizes)]
    calls = [send(hop, payload) for payload in payloads]
    assert [ended(call).result[::-1] for call in calls] == payloads
    until(lambda: hop.in_flight_bytes == 0)


def test_a_failure_reaches_the_sender_but_no_content_reaches_the_log(hop, caplog):
    assert (ended(call := send(hop, b"wrong")).reason, call.message) == (Reason.FAILED, "that was wrong")
    assert ended(call := send(hop, b"secret")).reason == Reason.FAILED
    assert "KeyError" in caplog.text
    assert "secret" not in caplog.text + call.message


@pytest.mark.parametrize(("mbps", "rtt_ms"), [(5, 0), (40, 30)])
def test_traffic_measures_the_link(mbps, rtt_ms):
    with echoing(Shape(Trace.constant(mbps), rtt_ms)) as (*_, hop):
        probes = [ended(hop.probe()).mbps for _ in range(20)]
        assert rtt_ms <= hop.link.rtt_ms < rtt_ms + 50
        transfers = [ended(send(hop, bytes(mbps * 25_000))).mbps for _ in range(3)]
    # A busy machine spoils some readings.
    assert sum(reading == pytest.approx(mbps, rel=0.25) for reading in probes) >= 3
    assert max(transfers) == pytest.approx(mbps, rel=0.3)


def test_a_stalled_call_leaves_one_window_in_flight():
    with echoing(Shape(Trace.constant(20))) as (echo, _, relay, hop):
        ended(send(hop, bytes(100_000)))
        relay.shape, window_bytes = Shape(Trace.constant(0)), hop.link.window_bytes
        call = send(hop, bytes(1_600_000))
        assert not call.wait(200)
        call.abandon()
        assert 0 < hop.in_flight_bytes == call.sent_bytes <= window_bytes < 400_000
        assert call.mbps < 1
        relay.shape = Shape()
        assert ended(send(hop, b"next")).result == b"txen"
        assert len(echo.seen) == 2


def test_a_long_transfer_on_a_slow_link_is_not_taken_for_an_outage():
    with echoing(Shape(Trace.constant(1))) as (*_, hop):
        assert ended(send(hop, bytes(450_000))).answered  # each way outlasts the keepalive's time-out


def test_a_full_queue_refuses_and_unwanted_work_is_not_done():
    with echoing(waiting=2) as (echo, *_, hop):
        echo.gate.clear()
        running = send(hop, b"running")
        until(lambda: echo.seen)
        late, abandoned = send(hop, b"late", time_left_ms=1), send(hop, b"abandoned")
        assert ended(send(hop, b"one too many")).reason == Reason.BUSY
        abandoned.abandon()
        assert ended(hop.probe()).answered
        assert not running.wait(20)
        echo.gate.set()
        assert (ended(running).answered, ended(late).answer.status) == (True, pb.Answer.LATE)
        until(lambda: ended(send(hop, b"last")).answered)
        assert echo.seen == [b"running", b"last"]


def test_a_call_that_could_not_be_answered_in_time_is_refused_at_once():
    with echoing() as (echo, worker, _, hop):
        worker._queue.note_turn(20_000)
        echo.gate.clear()
        alone = send(hop, b"alone", time_left_ms=30_000)
        until(lambda: echo.seen)
        assert ended(send(hop, b"hurried", time_left_ms=30_000)).answer.status == pb.Answer.BUSY
        patient = send(hop, b"patient", time_left_ms=60_000)
        assert not patient.wait(50)
        echo.gate.set()
        assert (ended(alone).answered, ended(patient).answered) == (True, True)


def test_a_closing_worker_answers_what_it_has_and_takes_no_more():
    with echoing() as (echo, worker, _, hop):
        echo.gate.clear()
        running = send(hop, b"ab")
        until(lambda: echo.seen)
        closing = threading.Thread(target=worker.close)
        closing.start()
        until(lambda: worker._queue.is_full)
        assert ended(send(hop, b"more")).reason == Reason.BUSY
        echo.gate.set()
        assert ended(running).result == b"ba"
        closing.join()


def test_a_proxys_refusal_is_recognised_though_grpc_first_loses_its_status():
    lost = ["Stream removed (Data frame with END_STREAM flag received)"] * 2

    class Refused(Hop):
        def _converse(self, *_):
            raise InputError(lost.pop() if lost else "Received http2 header with status: 400")

    with contextlib.closing(Refused(unused_address(), pb.Hello(), Security())) as hop:
        with pytest.raises(WorkerError, match="refuses the certificate"):
            hop.first_contact()


def test_a_port_in_use_is_an_error():
    with echoing() as (echo, worker, *_), pytest.raises(WorkerError, match="in use"):
        Worker([echo], worker.address, Security(), Queue(1, 1, 1))


def test_the_switch_interval_is_put_back():
    usual_s = sys.getswitchinterval()
    for _ in range(100):
        with attention(), attention():
            assert sys.getswitchinterval() < usual_s
    assert sys.getswitchinterval() == usual_s
