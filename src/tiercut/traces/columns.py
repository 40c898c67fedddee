"""Which of a table's columns holds the rates, and in which unit."""

import re

import numpy as np

from tiercut.errors import InputError
from tiercut.files.dates import looks_like_date
from tiercut.files.tables import Table
from tiercut.traces.headings import names_length, names_rate, names_time
from tiercut.traces.source import Source
from tiercut.traces.steps import Floats
from tiercut.traces.units import mbps_per, mbps_per_unit_in

COLUMNS_SHOWN = 12


def rate_column(table: Table, source: Source) -> int:
    if source.column is not None:
        return _named_column(table, str(source.column))
    if not table.dialect.header and (column := _by_convention(table, source)) is not None:
        return column
    candidates = _rate_candidates(table)
    if not candidates:
        raise InputError(f"{source.path} has no column of numbers such as 12.5, so it is not a trace.")
    if len(candidates) > 1 or not table.dialect.header:
        problem = f"{source.path}: the rate could be in {_listed(table, candidates)}."
        example = _option_for(table, candidates[0 if table.dialect.header else -1])
        raise source.unsettled(problem, "Choose one with --column", column=example)
    return candidates[0]


def _option_for(table: Table, column: int) -> str | int:
    name = table.columns[column]
    return name if name and table.columns.count(name) == 1 else column + 1


def _by_convention(table: Table, source: Source) -> int | None:
    """Without a header, the rates come last: alone, after the times, or after days and clock times."""
    *before, last = table.filled
    if not table.holds_numbers(last):
        return None
    if not before and last + 1 < len(table.columns) and could_be_times(table.numbers(last)):
        problem = f"{source.path}: column {last + 1} could be times, and column {last + 2} holds no rates."
        raise source.unsettled(problem, "If it holds the rates itself, give --column", column=last + 1)
    return last if len(before) < 2 or all(looks_like_date(first_value(table, k)) for k in before) else None


def first_value(table: Table, column: int) -> str:
    return next(iter(table.sample(column)), "")


def could_be_times(values: Floats) -> bool:
    return rises(values) or bool(np.all(np.diff(values) >= 0) and values[0] < values[-1])


def mbps_per_cell(table: Table, column: int, source: Source) -> float:
    if source.unit is not None:
        return mbps_per(source.unit)
    name = table.columns[column]
    factor = mbps_per_unit_in(name) if name else (mbps_per_unit_in(title_without_amounts(table)) or 1.0)
    if factor is None or np.isnan(factor):
        problem = f"{source.path}: {name or table.dialect.title[:80]!r} names no clear unit."
        raise source.unsettled(problem, "Give it with --unit (Mbps, kbps, bps, MB/s, ...)", unit="UNIT")
    return factor


def title_without_amounts(table: Table) -> str:
    """`Rates in kbps` gives the values' unit; `a 1 Gbps link` does not."""
    return re.sub(r"\d[\s-]*[A-Za-z/]+", "", table.dialect.title)


def _named_column(table: Table, name: str) -> int:
    column = table.find(name)
    if column is None and name.isdecimal() and 1 <= int(name) <= len(table.columns):
        column = int(name) - 1
    if column is None:
        raise InputError(f"{table.source} has no column {name!r}, only {_listed(table, table.filled)}.")
    return column


def _rate_candidates(table: Table) -> list[int]:
    """A column named as a rate counts even if it is blank, so that no other silently takes its place."""
    names = dict(enumerate(table.columns))
    named = [k for k in names if names_rate(names[k]) and (table.holds_numbers(k) or not table.sample(k))]
    untimed = [k for k in names if not (names_time(names[k]) or names_length(names[k]))]
    return named or list(filter(table.holds_numbers, untimed))


def rises(values: Floats) -> bool:
    """Mostly, so that one time out of order is reported rather than the whole column passed over."""
    return len(values) > 1 and bool(np.mean(np.diff(values) > 0) > 0.8)


def _listed(table: Table, columns: list[int]) -> str:
    names = [repr(table.columns[k]) if table.columns[k] else f"column {k + 1}" for k in columns]
    return ", ".join(names[:COLUMNS_SHOWN]) + (", ..." if len(names) > COLUMNS_SHOWN else "")
