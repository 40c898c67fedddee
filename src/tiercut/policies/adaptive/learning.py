"""Learning from a frame's record, whoever chose its action."""

import math

from tiercut.compiled import outlined
from tiercut.policies.adaptive.budget import spend
from tiercut.policies.adaptive.cues import sharpen, teach
from tiercut.policies.adaptive.hedging import learn_hedging
from tiercut.policies.adaptive.links import learn_link
from tiercut.policies.adaptive.notes import note_of, open_note
from tiercut.policies.adaptive.rates import BIN_WIDTH, blend, place_of
from tiercut.policies.adaptive.records import Record
from tiercut.policies.adaptive.speeds import learn_speeds, was_answered
from tiercut.policies.adaptive.state import State
from tiercut.policies.adaptive.trials import count_use
from tiercut.policies.contract import Situation
from tiercut.profiles.actions import Action
from tiercut.profiles.price import radio_j
from tiercut.profiles.probe import PROBE_SEND_MS
from tiercut.profiles.record import FrameRecord

SIZE_GAIN = 0.1
HOPELESS_CHANCE, HOPELESS_FRAMES = 0.9, 10


def learn_frame(state: State, situation: Situation, record: FrameRecord) -> None:
    if not 0 <= record.action < len(state.actions):
        return
    memory, run, action = state.memory[0], state.run[0], state.actions[record.action]
    note, answered = note_of(state.notes, situation.frame), was_answered(record)
    was_asked = note.frame == situation.frame
    if not was_asked:
        open_note(state.notes, situation.frame)
    _learn_edge_link(state, note, situation, record)
    sent_on = answered and action.uses_cloud and record.measured_cloud_mbps != situation.probed_cloud_mbps
    cloud_mbps = record.measured_cloud_mbps if sent_on else math.nan
    learn_link(memory.cloud_link, situation.probed_cloud_mbps, cloud_mbps, state.desk[0].belief)
    learn_speeds(memory, state.actions, situation, record, note.called_off)
    spent_j = record.device_j - radio_j(action.device_radio_watts, PROBE_SEND_MS * (record.probe_ms > 0))
    learn_hedging(memory.hedging, note.late_class, note.per_j * spent_j + note.risked - note.sure_cost)
    was_of_use = answered and (not note.trial or _paid_off(action, note, situation, record))
    count_use(run.edge_trial, was_of_use, note.trial)
    count_use(run.cloud_trial, answered and action.uses_cloud, False)
    _count_miss(run, note, situation, record.missed, was_asked)


@outlined
def _learn_edge_link(state: State, note: Record, situation: Situation, record: FrameRecord) -> None:
    link, desk, action = state.memory[0].edge_link, state.desk[0], state.actions[record.action]
    sent = record.edge_link_ms > 0 and record.measured_edge_mbps != situation.probed_edge_mbps
    got_mbps = record.measured_edge_mbps if sent else math.nan
    moved_bits = got_mbps * record.edge_link_ms * 1e3
    if was_answered(record):
        got_mbps *= _learn_size(state.sizes[action.device_cut], action, moved_bits / situation.scale)
        moved_bits = note.total_bits
    elif note.look_count == 1:  # given up at its first reading, which has a bias
        got_mbps *= math.exp(-BIN_WIDTH * link.transfer_cues[0].bias)
    learn_link(link, situation.probed_edge_mbps, got_mbps, desk.belief)
    for look in range(note.look_count if sent else 0):
        _learn_look(link, note.looks[look], desk, record, moved_bits)


@outlined
def _learn_size(sizes: Record, action: Action, bits: float) -> float:
    """Some inputs pack better than others. That luck is counted as the link's: return its factor."""
    size = bits / action.edge_link_bits
    if not 0 < size < math.inf:
        return 1.0
    sizes[action.edge_encoding] += SIZE_GAIN * (size - sizes[action.edge_encoding])
    return float(sizes[action.edge_encoding] / size)


@outlined
def _learn_look(link: Record, look: Record, desk: Record, record: FrameRecord, moved_bits: float) -> None:
    """What a review read is a cue for the rest of the transfer, if that went on for long enough to show."""
    rest_ms = record.edge_link_ms - look.seen_ms
    if rest_ms > (record.rescue_ms / 4 if record.rescued else 0.0):
        blend(desk.guess.chances, desk.belief.chances, 1.0, 0.0)
        sharpen(desk.guess, link.transfer_cues[look.half], look.reading)
        teach(link.transfer_cues[look.half], desk.guess, place_of((moved_bits - look.bits) / rest_ms * 1e-3))


@outlined
def _paid_off(action: Action, note: Record, situation: Situation, record: FrameRecord) -> bool:
    """Whether a trial, without the race that guarded it, was in time and cheaper than all-local."""
    sending_j = radio_j(action.device_radio_watts, record.edge_link_ms)
    spent_j = action.device_compute_j * situation.scale + sending_j
    return bool(not record.missed and note.per_j * spent_j + note.per_ms * record.latency_ms < 1)


@outlined
def _count_miss(run: Record, note: Record, situation: Situation, missed: bool, was_asked: bool) -> None:
    hopeless = missed and note.miss_chance > HOPELESS_CHANCE
    spend(run.budget, situation.goal.miss_budget, missed, not hopeless)
    if was_asked and not note.trial:
        run.hopeless_frames = run.hopeless_frames + 1 if hopeless else 0.0
        if run.hopeless_frames == HOPELESS_FRAMES:
            run.hopeless_deadline_ms = situation.goal.deadline_ms
