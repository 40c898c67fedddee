"""A trace from a table's rows of rates, with or without times."""

import logging
from typing import NamedTuple

import numpy as np

from tiercut.errors import InputError
from tiercut.files.tables import Table
from tiercut.traces.columns import mbps_per_cell, rate_column
from tiercut.traces.source import Mask, Source, only
from tiercut.traces.steps import Floats
from tiercut.traces.times import length_column, lengths_s, time_column, times_s
from tiercut.traces.trace import MAX_MBPS, Trace, last_step_s

log = logging.getLogger("tiercut")


class Rates(NamedTuple):
    column: int
    mbps: Floats


class Times(NamedTuple):
    column: int
    usable: Mask


def trace_of_table(table: Table, source: Source) -> Trace:
    column = rate_column(table, source)
    rates = Rates(column, table.numbers(column) * mbps_per_cell(table, column, source))
    if source.period_s is None:
        if (times := time_column(table, column)) is not None:
            return _from_starts(table, source, rates, times)
        if (lengths := length_column(table)) is not None:
            return _from_lengths(table, source, rates, lengths)
        if len(table.columns) > 1:
            log.info("%s has no time column, so each row lasts a second.", source.path)
    good = _good_rows(table, source, rates)
    return Trace.from_samples(only(rates.mbps, good), source.period_s or 1.0, source.name)


def _from_starts(table: Table, source: Source, rates: Rates, times: int) -> Trace:
    starts_s = _read_times(table, source, times, rates.column)
    good = _good_rows(table, source, rates, Times(times, np.isfinite(starts_s)))
    starts_s = only(starts_s, good)
    if problem := _disorder(table, times, starts_s, good):
        raise _without_times(source, problem, rates.column)
    return Trace(_step_edges(starts_s), only(rates.mbps, good), source.name, copy=False)


def _from_lengths(table: Table, source: Source, rates: Rates, lengths: int) -> Trace:
    steps_s = lengths_s(table, lengths)
    good = _good_rows(table, source, rates, Times(lengths, np.isfinite(steps_s) & (steps_s > 0)))
    return Trace(np.append(0, only(steps_s, good).cumsum()), only(rates.mbps, good), source.name)


def _good_rows(table: Table, source: Source, rates: Rates, times: Times | None = None) -> Mask:
    def cause(row: int) -> str:
        if times and not times.usable[row]:
            cell = table.cell(row, times.column)
            return f"{cell[:40]!r} is not a time" if cell else "the time is missing"
        return _wrong_with_rate(table.cell(row, rates.column), rates.mbps[row])

    good = (rates.mbps >= 0) & (rates.mbps <= MAX_MBPS) & (times.usable if times else True)
    source.check_rows(table, good, cause)
    return good


def _read_times(table: Table, source: Source, times: int, rates: int) -> Floats:
    try:
        starts_s = times_s(table, times)
    except InputError as error:
        raise _without_times(source, str(error), rates) from None
    if not np.isfinite(starts_s).any():
        raise _without_times(source, f"{table.place(0)}: {table.cell(0, times)!r} is not a time.", rates)
    return starts_s


def _without_times(source: Source, problem: str, rates: int) -> InputError:
    remedy = "To take the rows in their order at even steps instead, give --period-s"
    return source.unsettled(problem, remedy, period_s=1, column=source.column or rates + 1)


def _wrong_with_rate(cell: str, mbps: float) -> str:
    if not np.isfinite(mbps):
        return f"the rate {cell[:40]!r} is not a number" if cell else "the rate is missing"
    if mbps < 0:
        return f"the rate {cell} is negative"
    return f"the rate {cell} is over {MAX_MBPS:,.0f} Mbit/s, so its --unit may be another"


def _disorder(table: Table, times: int, kept_s: Floats, good: Mask) -> str | None:
    backwards = np.flatnonzero(kept_s[1:] < kept_s[:-1])
    if not len(backwards):
        stands_still = len(kept_s) > 1 and kept_s[0] == kept_s[-1]
        return f"{table.source}: every row has the same time." if stands_still else None
    before, row = np.flatnonzero(good)[backwards[0] : backwards[0] + 2]
    problem = f"time runs backwards, from {table.cell(before, times)} to {table.cell(row, times)}."
    if table.dialect.separator == "," and not table.dialect.header and not table.dialect.decimal:
        problem += " If each line is one rate with a decimal comma, put a line that says Mbps above them."
    return f"{table.place(row)}: {problem}"


def _step_edges(starts_s: Floats) -> Floats:
    """Rows with the same time, as a coarse clock gives, share the span until the next time equally."""
    is_new = np.append(True, starts_s[1:] > starts_s[:-1])
    distinct_s = only(starts_s, is_new)
    edges_s = np.append(distinct_s, distinct_s[-1] + last_step_s(distinct_s))
    if is_new.all():
        return edges_s
    return np.interp(np.arange(len(starts_s) + 1), np.flatnonzero(np.append(is_new, True)), edges_s)
