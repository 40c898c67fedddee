"""Learning from a frame's record, whoever chose its action."""

import math
from typing import Any

from tiercut.policies.adaptive.budget import spend
from tiercut.policies.adaptive.choosing import FIRST_PATIENCE
from tiercut.policies.adaptive.cues import sharpen, teach
from tiercut.policies.adaptive.drift import follow
from tiercut.policies.adaptive.hedging import learn_hedging
from tiercut.policies.adaptive.links import learn_link
from tiercut.policies.adaptive.rates import BIN_WIDTH, blend, place_of
from tiercut.policies.adaptive.records import Record, part
from tiercut.policies.adaptive.state import FRAMES_IN_FLIGHT
from tiercut.policies.contract import Situation
from tiercut.profiles.actions import Action
from tiercut.profiles.price import PROBE_MS, PROBE_SEND_MS, radio_j
from tiercut.profiles.record import FrameRecord, Reason

TAKEN_BACK, EDGE_FINISHED = int(Reason.TAKEN_BACK), int(Reason.EDGE_FINISHED)
LEAST_SPREAD = 0.003  # of a time
LEAST_SHARE = 0.03  # of the all-local time: a few short blocks say little of their tier's speed
LEAST_PACE = 0.01
SIZE_GAIN = 0.1
HOPELESS_CHANCE, HOPELESS_FRAMES = 0.9, 10


def learn_frame(state: Any, situation: Situation, record: FrameRecord) -> None:
    if not 0 <= record.action < len(state.actions):
        return
    action, note = state.actions[record.action], state.notes[situation.frame % FRAMES_IN_FLIGHT]
    memory, run, desk = state.memory[0], state.run[0], state.desk[0]
    if note.frame != situation.frame:  # the policy was not asked
        note.late_class, note.miss_chance, note.look_count, note.trial, note.called_off = (
            -1,
            1.0,
            0,
            False,
            False,
        )
    sent = (
        action.uses_edge
        and record.edge_link_ms > 0
        and record.measured_edge_mbps != situation.probed_edge_mbps
    )
    answered = action.uses_edge and not record.rescued and record.edge_ms + record.cloud_ms > 0
    got_mbps = record.measured_edge_mbps if sent else math.nan
    moved_bits = got_mbps * record.edge_link_ms * 1e3
    if answered:
        got_mbps *= _learn_size(state.sizes[action.device_cut], action, moved_bits / situation.scale)
    elif note.look_count == 1:
        got_mbps *= math.exp(-BIN_WIDTH * memory.edge_link.transfer_cues[0].bias)
    learn_link(memory.edge_link, situation.probed_edge_mbps, got_mbps, desk.belief)
    for look in range(note.look_count if sent else 0):
        _learn_look(
            memory.edge_link, note.looks[look], desk, record, note.total_bits if answered else moved_bits
        )
    sent_on = answered and action.uses_cloud and record.measured_cloud_mbps != situation.probed_cloud_mbps
    learn_link(
        memory.cloud_link,
        situation.probed_cloud_mbps,
        record.measured_cloud_mbps if sent_on else math.nan,
        desk.belief,
    )
    _learn_times(
        memory,
        action,
        state.actions[len(state.actions) - 1],
        record,
        situation.scale,
        answered,
        note.called_off,
    )
    probe_j = radio_j(action.device_radio_watts, PROBE_SEND_MS * (record.probe_ms > 0))
    learn_hedging(
        memory.hedging,
        note.late_class,
        note.per_j * (record.device_j - probe_j) + note.risked - note.sure_cost,
    )
    if record.probe_ms > 0 and math.isnan(situation.probed_cloud_mbps):
        follow(
            memory.probe, record.probe_ms - state.actions[0].edge_rtt_ms - PROBE_MS, LEAST_SPREAD * PROBE_MS
        )
    _count_use(run.edge_trial, answered and not record.missed, note.trial)
    _count_use(run.cloud_trial, answered and action.uses_cloud, note.trial)
    _count_miss(run, note, situation, record.missed)


@part
def _learn_size(sizes: Record, action: Action, bits: float) -> float:
    """Some inputs pack better than others. That luck is counted as the link's: return its factor."""
    size = bits / action.edge_link_bits
    if not 0 < size < math.inf:
        return 1.0
    sizes[action.edge_encoding] += SIZE_GAIN * (size - sizes[action.edge_encoding])
    return float(sizes[action.edge_encoding] / size)


@part
def _learn_look(link: Record, look: Record, desk: Record, record: FrameRecord, moved_bits: float) -> None:
    """What a review read is a cue for the rest of the transfer, if that went on for long enough to show."""
    rest_ms = record.edge_link_ms - look.seen_ms
    if rest_ms > (record.rescue_ms / 4 if record.rescued else 0.0):
        blend(desk.guess.chances, desk.belief.chances, 1.0, 0.0)
        sharpen(desk.guess, link.transfer_cues[look.half], look.reading)
        teach(link.transfer_cues[look.half], desk.guess, place_of((moved_bits - look.bits) / rest_ms * 1e-3))


@part
def _learn_times(
    memory: Record,
    action: Action,
    local: Action,
    record: FrameRecord,
    scale: float,
    answered: bool,
    called_off: bool,
) -> None:
    least_ms = LEAST_SHARE * local.device_ms * scale
    if record.rescued and record.rescue_ms > 0 and not called_off:
        _follow_pace(memory.device, record.device_ms + record.rescue_ms, local.device_ms * scale, least_ms)
    else:
        _follow_pace(memory.device, record.device_ms, action.device_ms * scale, least_ms)
    whole = answered and record.reason_code != EDGE_FINISHED
    handling_ms = action.device_pack_ms + action.edge_unpack_ms + action.edge_pack_ms + action.cloud_unpack_ms
    _follow_pace(memory.edge, record.edge_ms * whole, action.edge_ms * scale, 0.1 * least_ms)
    _follow_pace(memory.cloud, record.cloud_ms * whole, action.cloud_ms * scale, 0.0)
    _follow_pace(
        memory.handling, record.handling_ms * whole, (handling_ms + action.reply_handling_ms) * scale, 0.0
    )
    _learn_reply(memory, action, record, scale, whole)


@part
def _follow_pace(drift: Record, took_ms: float, profiled_ms: float, least_ms: float) -> None:
    if took_ms > 0 and profiled_ms > least_ms:
        follow(drift, max(took_ms / profiled_ms, LEAST_PACE), LEAST_SPREAD * drift.level)
    else:
        drift.age += 1


@part
def _learn_reply(memory: Record, action: Action, record: FrameRecord, scale: float, answered: bool) -> None:
    """All time that no other stage accounts for. A wait in vain says that it is at least so long."""
    reply_ms = action.reply_bits * scale / record.measured_edge_mbps * 1e-3
    extra_ms = (
        record.reply_ms
        - action.edge_rtt_ms
        - action.cloud_rtt_ms
        - (reply_ms if reply_ms < math.inf else 0.0)
    )
    busy_ms = action.edge_ms * memory.edge.level + action.cloud_ms * memory.cloud.level
    busy_ms += (action.edge_unpack_ms + action.edge_pack_ms + action.cloud_unpack_ms) * memory.handling.level
    beyond_ms = extra_ms - busy_ms * scale
    if answered:
        follow(memory.reply, extra_ms, LEAST_SPREAD * record.latency_ms)
    elif record.reason_code == TAKEN_BACK and beyond_ms > memory.reply.level and record.missed:
        follow(memory.reply, 1.5 * beyond_ms, LEAST_SPREAD * record.latency_ms)
    else:
        memory.reply.age += 1


@part
def _count_use(trial: Record, used: bool, as_trial: bool) -> None:
    trial.idle = 0.0 if used else trial.idle + 1
    if used:
        trial.patience = max((0.6 if as_trial else 0.95) * trial.patience, FIRST_PATIENCE)


@part
def _count_miss(run: Record, note: Record, situation: Situation, missed: bool) -> None:
    hopeless = missed and note.miss_chance > HOPELESS_CHANCE
    spend(run.budget, situation.goal.miss_budget, missed, not hopeless)
    if note.frame == situation.frame and not note.trial:
        run.hopeless_frames = run.hopeless_frames + 1 if hopeless else 0.0
        if run.hopeless_frames == HOPELESS_FRAMES:
            run.hopeless_deadline_ms, run.fastest_ms = situation.goal.deadline_ms, note.typical_ms
