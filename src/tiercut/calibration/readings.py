"""The sheet of meter readings: one row for each load."""

import math
import re
from typing import NamedTuple

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.files.tables import Table, read_table

LOADS = ("idle", "compute", "send")
MAX_ROWS = 10_000
MAX_NUMBER = 1e15

# A meter's column, its other names, and the joules in one unit of it. Watts are a mean over the load.
METERS = {
    "watts": (("w", "power_w", "mean_watts"), None),
    "joules": (("j", "energy_j"), 1.0),
    "wh": (("watt_hours", "energy_wh"), 3600.0),
    "mwh": (("energy_mwh",), 3.6),
}


class Reading(NamedTuple):
    load: str
    seconds: float
    runs: float
    mflop: float  # of one run; NaN if not given
    joules: float


def read_readings(path: PathLike) -> list[Reading]:
    table = read_table(path)
    if len(table) > MAX_ROWS:
        raise InputError(f"{path} has {len(table):,} rows; the limit is {MAX_ROWS:,}. Give one row a load.")
    if table.find("load") is None or table.find("seconds") is None:
        raise InputError(f"{path} needs the columns load, seconds, and one of {', '.join(METERS)}.")
    names = {"seconds": (), "runs": (), "mflop": ()} | {name: others for name, (others, _) in METERS.items()}
    numbers = {name: _numbers(table, name, *others) for name, others in names.items()}
    return [
        _reading(table.place(row), load, {name: column[row] for name, column in numbers.items()})
        for row, load in enumerate(table.texts(table.find("load") or 0))
    ]


def _numbers(table: Table, *names: str) -> list[float]:
    """NaN where a cell is empty."""
    columns = [column for name in names if (column := table.find(name)) is not None]
    if not columns:
        return [math.nan] * len(table)
    if len(columns) > 1:
        raise InputError(
            f"{table.source}: columns {columns[0] + 1} and {columns[1] + 1} both give {names[0]}."
        )
    numbers: list[float] = table.numbers(columns[0]).tolist()
    for row, (number, text) in enumerate(zip(numbers, table.texts(columns[0]), strict=True)):
        if not re.fullmatch("-?", text) and not (number == 0 or 1 / MAX_NUMBER <= number <= MAX_NUMBER):
            raise InputError(
                f"{table.place(row)}: {names[0]} is {text!r}. Write a number from 0 to {MAX_NUMBER:g}, "
                "without a unit."
            )
    return numbers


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
        found = f"has both {' and '.join(given)}" if given[1:] else "has no reading"
        raise InputError(
            f"{place} {found}. Fill in one of {', '.join(METERS)} from the meter, or delete the row."
        )
    return cells[given[0]] * (METERS[given[0]][1] or cells["seconds"])
