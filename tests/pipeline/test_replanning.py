"""Tasks sleep, so their times hold on a loaded machine. The choices asked for are far from a tie."""

import time
from contextlib import ExitStack, closing

import numpy as np
import pytest

import tiercut
from tiercut.pipeline import timings
from tiercut.planners.registry import plan
from tiercut.traces import Trace
from tiercut.transport.relay import Relay, Shape

FEED = {"photo": np.random.default_rng(0).integers(0, 256, 100_000, np.uint8)}


class World:
    def __init__(self, side, stack, mbps=40, **options):
        self.sleep_s = {"device": 0.25, "edge": 0.02}
        pipeline = tiercut.Pipeline()

        @pipeline.task
        def total(photo):
            time.sleep(self.sleep_s[side()])
            return int(photo.sum())

        worker = stack.enter_context(tiercut.serve(pipeline, listen="127.0.0.1:0"))
        self.relay = stack.enter_context(closing(Relay(worker.address, Shape(Trace.constant(mbps)))))
        self.session = stack.enter_context(pipeline.session(self.relay.address, samples=[FEED], **options))

    def set_rate(self, mbps):
        self.relay.shape = Shape(Trace.constant(mbps))

    def frame(self):
        assert self.session.run(None, FEED) == [FEED["photo"].sum()]
        return self.session.last

    def settles(self, on_edge):
        records = (self.frame() for _ in range(25))
        return any(bool(each.on_edge) == on_edge and not each.rescued for each in records)


@pytest.fixture
def world(side):
    with ExitStack() as stack:
        yield lambda **options: World(side, stack, **options)


def test_the_graph_holds_what_was_measured(world):
    graph = world().session.graph
    (task,) = graph.tasks
    assert 0.25 <= task.work < 1
    assert 0.02 <= task.edge_work < 0.2
    assert task.inputs["photo"] == pytest.approx(100_000, rel=0.01)
    assert plan(graph.with_system(uplink_mbps=100)).on_edge == ["total"]
    assert plan(graph.with_system(uplink_mbps=0.1)).on_edge == []


def test_the_plan_follows_the_link_down_and_up(world):
    world = world()
    assert world.settles(on_edge=True)
    world.set_rate(0.4)
    assert world.settles(on_edge=False)
    assert world.session.last.measured_edge_mbps < 2
    world.set_rate(40)
    assert world.settles(on_edge=True)


def test_a_frame_comes_back_early_when_the_link_collapses(world):
    world = world(deadline_ms=30_000)
    assert world.settles(on_edge=True)
    world.set_rate(0.2)  # the photo would take 4 s
    record = world.frame()
    assert record.rescued or not record.on_edge
    assert record.latency_ms < 3000


def test_the_plan_leaves_a_slow_edge_and_tries_it_again_later(world, monkeypatch):
    world = world(alpha=1)
    assert world.settles(on_edge=True)
    world.sleep_s = {"device": 0.25, "edge": 0.45}
    assert world.settles(on_edge=False)
    world.sleep_s["edge"] = 0.02
    assert not world.frame().on_edge
    monkeypatch.setattr(timings, "EDGE_MEMORY_MS", 500)
    assert world.settles(on_edge=True)


def test_a_deadline_overrules_energy(world):
    # At this rate the edge is slower than the device, and cheaper.
    assert world(mbps=1.6, alpha=0).settles(on_edge=True)
    assert world(mbps=1.6, alpha=0, deadline_ms=400).settles(on_edge=False)


def test_a_short_task_goes_first_if_its_upload_can_then_run_beside_a_long_one(connect, side):
    pipeline = tiercut.Pipeline()

    def taking(device_s, edge_s):
        return lambda x: time.sleep(device_s if side() == "device" else edge_s)

    pipeline.task(taking(0.25, 0), name="long", pin="device")
    pipeline.task(taking(0, 0), name="short", pin="device")
    pipeline.task(taking(0.15, 0.12), name="after", inputs={"x": "short"})
    session, _ = connect(pipeline, samples=[{"x": 0}], alpha=1)
    session.run(None, {"x": 0})
    assert (session.last.plan.order[0], session.last.on_edge) == ("short", ("after",))
    steps = {step.name: step for step in session.last.steps}
    assert steps["after"].start_s < steps["long"].end_s
