"""The sheet of meter readings: one row for each load."""

import math
from typing import NamedTuple

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.files.tables import Table, read_table

LOADS = ("idle", "compute", "send")
MAX_ROWS = 10_000

# The other names that a meter's column may have.
METERS = {
    "watts": ("w", "power_w", "mean_watts"),
    "joules": ("j", "energy_j"),
    "wh": ("watt_hours", "energy_wh"),
    "mwh": ("energy_mwh",),
}


class Reading(NamedTuple):
    load: str
    seconds: float
    runs: float
    mflop: float  # of one run; NaN if not given
    joules: float

    @property
    def seconds_a_run(self) -> float:
        return self.seconds / self.runs


def read_readings(path: PathLike) -> list[Reading]:
    table = read_table(path, MAX_ROWS)
    loads = table.find("load")
    if loads is None or table.find("seconds") is None:
        raise InputError(f"{path} needs the columns load, seconds, and one of {', '.join(METERS)}.")
    amounts = {name: _amounts(table, name) for name in ("seconds", "runs", "mflop", *METERS)}
    return [
        _reading(table.place(row), load, {name: column[row] for name, column in amounts.items()})
        for row, load in enumerate(table.texts(loads))
    ]


def _amounts(table: Table, name: str) -> list[float]:
    column = table.find(name, *METERS.get(name, ()))
    return [math.nan] * len(table) if column is None else table.amounts(column)


def _reading(place: str, load: str, cells: dict[str, float]) -> Reading:
    seconds, runs, mflop = cells["seconds"], cells["runs"], cells["mflop"]
    if load.lower() not in LOADS:
        raise InputError(f"{place}: the load is {load!r}. Write one of {', '.join(LOADS)}.")
    if not seconds > 0:
        raise InputError(f"{place}: give the load's duration in seconds, above zero.")
    if load.lower() == "compute" and mflop > 0 and not runs > 0:
        raise InputError(f"{place}: mflop is the work of one run, so give the number of runs too.")
    return Reading(load.lower(), seconds, runs if runs > 0 else 1.0, mflop, _joules(place, cells))


def _joules(place: str, cells: dict[str, float]) -> float:
    given = [name for name in METERS if not math.isnan(cells[name])]
    if len(given) != 1 or not cells[given[0]]:
        found = "has no reading"
        if given[1:]:
            found = f"has both {' and '.join(given)}, or a decimal comma that divides a number"
        raise InputError(
            f"{place} {found}. Fill in one of {', '.join(METERS)} from the meter, or delete the row."
        )
    joules_per_unit = {"watts": cells["seconds"], "joules": 1, "wh": 3600, "mwh": 3.6}
    return cells[given[0]] * joules_per_unit[given[0]]
