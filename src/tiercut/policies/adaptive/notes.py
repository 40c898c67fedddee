"""What a frame's later steps need of its earlier ones. Several frames may be in flight at once."""

import numpy as np

from tiercut.compiled import outlined
from tiercut.policies.adaptive.hedging import UNWATCHED
from tiercut.policies.adaptive.records import Record, record_type

FRAMES_IN_FLIGHT = 64
LOOKS = 6

# What a review saw of a transfer. The rate of the rest of it is the outcome to learn from.
LOOK = record_type("reading", "bits", "seen_ms", half=np.int64)

NOTE = record_type(
    "miss_chance",
    "per_j",
    "per_ms",
    "sure_cost",  # of its energy, if reviews never erred
    "risked",  # the price of the chance of a miss that a review took
    "total_bits",
    frame=np.int64,
    late_class=np.int64,
    looks=np.dtype((LOOK, LOOKS)),
    look_count=np.int64,
    called_off=np.bool_,  # a race was
    trial=np.bool_,  # of the edge
)


@outlined
def note_of(notes: Record, frame: int) -> Record:
    return notes[frame % FRAMES_IN_FLIGHT]


@outlined
def open_note(notes: Record, frame: int) -> Record:
    note = note_of(notes, frame)
    note.frame, note.late_class, note.look_count = frame, UNWATCHED, 0
    note.miss_chance, note.risked, note.called_off, note.trial = 1.0, 0.0, False, False
    return note
