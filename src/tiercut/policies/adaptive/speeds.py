"""Keeping the profile true: each stage's time in a frame's record, against what the profile gives."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.drift import follow, pass_over
from tiercut.policies.adaptive.offers import STALL, runs_in_parts
from tiercut.policies.adaptive.records import Record
from tiercut.policies.contract import Situation
from tiercut.profiles.actions import Action, Actions
from tiercut.profiles.price import handling_ms
from tiercut.profiles.probe import PROBE_MS
from tiercut.profiles.record import FrameRecord, Reason

WAITED_IN_VAIN, EDGE_FINISHED = (int(Reason.TAKEN_BACK), int(Reason.DROPPED)), int(Reason.EDGE_FINISHED)
LEAST_SPREAD = 0.003  # of a time
LEAST_SHARE = 0.03  # of the all-local time: a few short blocks say little of the device's speed
LEAST_PACE = 0.01
STALL_MEMORY = 200  # frames
UNSEEN_WAIT = 1.5  # an answer that never came is taken to need so many times the wait for it


@outlined
def was_answered(record: FrameRecord) -> bool:
    return not record.rescued and record.edge_ms + record.cloud_ms > 0


@outlined
def learn_speeds(
    memory: Record, actions: Actions, situation: Situation, record: FrameRecord, called_off: bool
) -> None:
    action, scale = actions[record.action], situation.scale
    local_ms = actions[len(actions) - 1].device_ms * scale
    finished_here = record.rescued and record.rescue_ms > 0 and not called_off
    took_ms = record.device_ms + record.rescue_ms * finished_here
    profiled_ms = local_ms if finished_here else action.device_ms * scale
    in_parts = runs_in_parts(action)
    _follow_pace(memory.device_whole, took_ms * (not in_parts), profiled_ms)
    is_telling = in_parts and profiled_ms > LEAST_SHARE * local_ms
    _follow_pace(memory.device_part, took_ms * is_telling, profiled_ms)
    as_planned = was_answered(record) and record.reason_code != EDGE_FINISHED
    _follow_pace(memory.edge, record.edge_ms * as_planned, action.edge_ms * scale)
    _follow_pace(memory.cloud, record.cloud_ms * as_planned, action.cloud_ms * scale)
    _follow_pace(memory.handling, record.handling_ms * as_planned, handling_ms(action) * scale)
    _learn_reply(memory, action, record, scale, as_planned)
    if record.probe_ms > 0 and math.isnan(situation.probed_cloud_mbps):
        follow(memory.probe, record.probe_ms - actions[0].edge_rtt_ms - PROBE_MS, LEAST_SPREAD * PROBE_MS)


@outlined
def _follow_pace(drift: Record, took_ms: float, profiled_ms: float) -> None:
    if took_ms > 0 and profiled_ms > 0:
        follow(drift, max(took_ms / profiled_ms, LEAST_PACE), LEAST_SPREAD * drift.level)
    else:
        pass_over(drift, 1.0)


@outlined
def _learn_reply(memory: Record, action: Action, record: FrameRecord, scale: float, answered: bool) -> None:
    """All time that no other stage accounts for. A wait in vain says that it is at least so long."""
    back_ms = action.reply_bits * scale / record.measured_edge_mbps * 1e-3
    expected_ms = action.edge_rtt_ms + action.cloud_rtt_ms + (back_ms if back_ms < math.inf else 0)
    extra_ms = record.reply_ms - expected_ms
    if not answered:
        extra_ms -= scale * _remote_ms(memory, action)
    in_vain = record.reason_code in WAITED_IN_VAIN and extra_ms > memory.reply.level
    stalled = (answered or in_vain) and extra_ms - memory.reply.level > STALL * record.deadline_ms
    if answered or stalled:
        memory.stall_share += (stalled - memory.stall_share) / STALL_MEMORY + 1e-30
    if answered or (in_vain and record.missed):
        needed_ms = extra_ms if answered else UNSEEN_WAIT * extra_ms
        follow(memory.reply, needed_ms, LEAST_SPREAD * record.latency_ms)
    else:
        pass_over(memory.reply, 0.0)


@outlined
def _remote_ms(memory: Record, action: Action) -> float:
    blocks_ms = action.edge_ms * memory.edge.level + action.cloud_ms * memory.cloud.level
    return float(blocks_ms + (handling_ms(action) - action.device_pack_ms) * memory.handling.level)
