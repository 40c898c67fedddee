"""A scenario: phases in which the deadline, the weights and the tiers' speeds differ."""

from typing import NamedTuple

from tiercut.files.disk import PathLike
from tiercut.policies.goal import FULL_BATTERY, LOW_BATTERY, RECHARGED, Weights

PAPER_PHASE_FRAMES = 500_000


class Phase(NamedTuple):
    """A stretch of frames. Without a deadline or weights of its own, it has those of the run."""

    frames: int
    deadline_ms: float | None = None
    weights: Weights | None = None
    slowdown: tuple[float, float, float] = (1.0, 1.0, 1.0)  # of device, edge and cloud, against the profile


def paper_scenarios(frames: int = PAPER_PHASE_FRAMES) -> dict[str, tuple[Phase, ...]]:
    """The eyewear paper's two, with so many frames in each phase."""
    return {
        "weights": tuple(Phase(frames, 500.0, weights) for weights in (FULL_BATTERY, LOW_BATTERY, RECHARGED)),
        "deadlines": tuple(Phase(frames, deadline_ms, FULL_BATTERY) for deadline_ms in (600.0, 400.0, 500.0)),
    }


def read_scenario(source: PathLike, fps: float, weights: Weights) -> tuple[Phase, ...]:
    """One of the paper's by name, or a table. `weights` stand where a row gives only some of its own."""
    if source in paper_scenarios():
        return paper_scenarios()[str(source)]
    from tiercut.simulation.scenario_table import read_phases  # pandas takes a while to import

    return read_phases(source, fps, weights)
