"""A scenario as a table: one row a phase. An empty cell leaves the run's own value."""

import math

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.files.tables import Table, read_table
from tiercut.policies.battery import weights_for_battery
from tiercut.policies.goal import Weights, make_goal
from tiercut.simulation.scenario import Phase

MAX_PHASES = 100_000
_WEIGHTS = [f"{term}_weight" for term in Weights._fields]
_SLOWDOWNS = ["device_slowdown", "edge_slowdown", "cloud_slowdown"]
COLUMNS = ["frames", "duration_s", "deadline_ms", *_WEIGHTS, "battery", *_SLOWDOWNS]


def read_phases(path: PathLike, fps: float, weights: Weights) -> tuple[Phase, ...]:
    table = read_table(path, MAX_PHASES)
    columns = {name: table.amounts(column) for name, column in _find_columns(table).items()}
    phases = []
    for row in range(len(table)):
        cells = {name: numbers[row] for name, numbers in columns.items() if not math.isnan(numbers[row])}
        try:
            phases.append(_phase(cells, fps, weights))
        except InputError as error:
            raise InputError(f"{table.place(row)}: {error}") from None
    return tuple(phases)


def _find_columns(table: Table) -> dict[str, int]:
    found = {name: column for name in COLUMNS if (column := table.find(name)) is not None}
    for column, name in enumerate(table.columns):
        # Text is a remark. Numbers under another name are more likely a misspelt column.
        if column not in found.values() and table.holds_numbers(column):
            problem = f"{name!r} is no column of a scenario" if name else f"column {column + 1} has no name"
            raise InputError(f"{table.source}: {problem}. The header may hold {', '.join(COLUMNS)}.")
    return found


def _phase(cells: dict[str, float], fps: float, weights: Weights) -> Phase:
    device, edge, cloud = (cells.get(name, 1.0) for name in _SLOWDOWNS)
    if 0 in (device, edge, cloud):
        raise InputError("A slowdown must be above 0; 1 is the profile's speed.")
    deadline_ms = cells.get("deadline_ms")
    make_goal(deadline_ms)  # refuses a wrong deadline here, where its line is known
    return Phase(_frames(cells, fps), deadline_ms, _weights(cells, weights), (device, edge, cloud))


def _frames(cells: dict[str, float], fps: float) -> int:
    if ("frames" in cells) == ("duration_s" in cells):
        raise InputError("Give the phase's length once, as frames or as duration_s.")
    frames = cells["frames"] if "frames" in cells else round(cells["duration_s"] * fps, 0)
    if not (frames >= 1 and frames.is_integer()):
        raise InputError(f"A phase needs a whole number of frames, at least one, not {frames:g}.")
    return int(frames)


def _weights(cells: dict[str, float], weights: Weights) -> Weights:
    if "battery" in cells:
        weights = weights_for_battery(cells["battery"])
    return Weights(*(cells.get(name, weight) for name, weight in zip(_WEIGHTS, weights, strict=True)))
