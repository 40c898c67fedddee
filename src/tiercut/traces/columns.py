"""Which of a table's columns hold rates and times, and in which units."""

import re

import numpy as np

from tiercut.errors import InputError
from tiercut.files.dates import DAY_S
from tiercut.files.dialects import looks_like_date
from tiercut.files.tables import Table
from tiercut.traces.options import Source
from tiercut.traces.steps import Floats
from tiercut.traces.units import mbps_per, mbps_per_unit_in, seconds_per_unit_in, words_of

COLUMNS_SHOWN = 12
SPREADSHEET_DAYS = (36_526, 54_789)  # the years 2000 to 2050
_RATE = re.compile(
    r"throughput|goodput|bit.?rate|bandwidth|capacity|tput|^(up|down)(link|load)$", re.IGNORECASE
)
_TIME_WORDS = {"time", "timestamp", "times", "ts", "t", "date", "datetime", "elapsed", "epoch", "start"}
_DURATION_WORDS = {
    "rtt",
    "trip",
    "response",
    "ping",
    "latency",
    "delay",
    "download",
    "upload",
    "transfer",
    "cpu",
}


def rate_column(table: Table, source: Source) -> int:
    if source.column is not None:
        return _named_column(table, str(source.column))
    filled = _filled(table)
    if not table.dialect.header and len(filled) <= 2 and table.holds_numbers(filled[-1]):
        return filled[-1]
    candidates = _rate_candidates(table)
    if not candidates:
        raise InputError(f"{source.path} has no column of numbers, so it is not a trace.")
    if len(candidates) > 1 or not table.dialect.header:
        problem = f"{source.path}: the rate could be in {_listed(table, candidates)}."
        example = table.columns[candidates[0]] or candidates[-1] + 1
        raise source.unsettled(problem, "Choose one with --column", column=example)
    return candidates[0]


def mbps_per_cell(table: Table, column: int, source: Source) -> float:
    if source.unit is not None:
        return mbps_per(source.unit)
    name = table.columns[column]
    factor = mbps_per_unit_in(name) if name else mbps_per_unit_in(_title_without_amounts(table)) or 1.0
    if factor is None or np.isnan(factor):
        problem = f"{source.path}: {name or table.dialect.title[:80]!r} names no clear unit."
        raise source.unsettled(problem, "Give it with --unit (Mbps, kbps, bps, MB/s, ...)", unit="UNIT")
    return factor


def time_column(table: Table, rates: int) -> int | None:
    """The column named as one; else the first, if it holds dates or is the rates' only neighbour."""
    others = [column for column in _filled(table) if column != rates]
    if named := [column for column in others if _names_time(table.columns[column])]:
        # Of a date and a clock time in two columns, the clock time is the one that moves.
        return min(named, key=lambda column: words_of(table.columns[column]) == ["date"])
    if not others or others[0] > rates:
        return None
    first = others[0]
    if not table.holds_numbers(first):
        return first if looks_like_date(table.cell(0, first)) else None
    if not table.dialect.header:
        return first
    is_rate = mbps_per_unit_in(table.columns[first]) or _RATE.search(table.columns[first])
    return first if len(others) == 1 and not is_rate and _rises(table.numbers(first)) else None


def times_s(table: Table, column: int) -> Floats:
    times = table.seconds(column)
    known = times[np.isfinite(times)]
    if len(known) < 2 or not table.holds_numbers(column):
        return times
    if not table.columns[column] and (seconds_per_unit_in(_title_without_amounts(table)) or 1) < 1:
        raise InputError(
            f"{table.source}: its title may give the times' unit. Add a header such as time_ms,mbps."
        )
    unit_s = seconds_per_unit_in(table.columns[column]) or _unit_by_size_s(known, table)
    times -= known[0]
    times *= unit_s
    return times.round(2) if unit_s == DAY_S else times  # a day number has few digits left for seconds


def _unit_by_size_s(times: Floats, table: Table) -> float:
    """Unix times and a spreadsheet's day numbers show their unit by their size. Other numbers are seconds."""
    if SPREADSHEET_DAYS[0] < times[0] < SPREADSHEET_DAYS[1]:
        step = (times[-1] - times[0]) / (len(times) - 1)
        if 0 < step < 1e-3:
            return DAY_S
        if 0 < step < 0.05:
            raise InputError(
                f"{table.source}: times such as {times[0]} could be seconds or a spreadsheet's days. "
                "Name the column time_s or time_days."
            )
    return next((unit_s for unit_s in (1e-3, 1e-6, 1e-9) if 5e8 < times[0] * unit_s < 5e9), 1.0)


def _title_without_amounts(table: Table) -> str:
    """`Rates in kbps` gives the values' unit; `a 1 Gbps link` does not."""
    return re.sub(r"\d[\s-]*[A-Za-z/]+", "", table.dialect.title)


def _filled(table: Table) -> list[int]:
    return [column for column in range(len(table.columns)) if not table.is_empty(column)]


def _named_column(table: Table, name: str) -> int:
    column = table.find(name)
    if column is None and name.isdecimal() and 1 <= int(name) <= len(table.columns):
        column = int(name) - 1
    if column is None:
        raise InputError(f"{table.source} has no column {name!r}, only {_listed(table, _filled(table))}.")
    return column


def _rate_candidates(table: Table) -> list[int]:
    numeric = [column for column in _filled(table) if table.holds_numbers(column)]
    named = [k for k in numeric if mbps_per_unit_in(table.columns[k]) or _RATE.search(table.columns[k])]
    return named or [column for column in numeric if not _names_time(table.columns[column])]


def _names_time(name: str) -> bool:
    words = set(words_of(name))
    if words & _DURATION_WORDS or mbps_per_unit_in(name):
        return False
    return bool(words & _TIME_WORDS) or (len(words) == 1 and seconds_per_unit_in(name) is not None)


def _rises(values: Floats) -> bool:
    """Mostly, so that one time out of order is reported rather than the whole column passed over."""
    return len(values) > 1 and bool(np.mean(np.diff(values) > 0) > 0.8)


def _listed(table: Table, columns: list[int]) -> str:
    names = [repr(table.columns[k]) if table.columns[k] else f"column {k + 1}" for k in columns]
    return ", ".join(names[:COLUMNS_SHOWN]) + (", ..." if len(names) > COLUMNS_SHOWN else "")
