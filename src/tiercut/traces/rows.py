"""A trace from a table's rows of rates, with or without times."""

import logging

import numpy as np

from tiercut.errors import InputError
from tiercut.files.tables import Table
from tiercut.traces import columns
from tiercut.traces.options import Source
from tiercut.traces.steps import Floats
from tiercut.traces.trace import MAX_MBPS, Trace, last_step_s


def trace_of_table(table: Table, source: Source) -> Trace:
    rates = columns.rate_column(table, source)
    mbps = table.numbers(rates) * columns.mbps_per_cell(table, rates, source)
    good = (mbps >= 0) & (mbps <= MAX_MBPS)
    times = columns.time_column(table, rates) if source.period_s is None else None
    if times is None:
        _say_if_times_are_assumed(table, source)
        source.check_rows(table, good, lambda row: _wrong_with_rate(table.cell(row, rates), mbps[row]))
        return Trace.from_samples(mbps[good], source.period_s or 1.0, source.name)
    starts_s = _read_times(table, source, times, rates)

    def cause(row: int) -> str:
        if np.isfinite(starts_s[row]):
            return _wrong_with_rate(table.cell(row, rates), mbps[row])
        return f"{table.cell(row, times)[:40]!r} is not a time"

    good &= np.isfinite(starts_s)
    source.check_rows(table, good, cause)
    kept_s = starts_s[good]
    if problem := _disorder(table, times, kept_s, good):
        raise _without_times(source, problem, rates)
    return Trace(_step_edges(kept_s), mbps[good], source.name)


def _say_if_times_are_assumed(table: Table, source: Source) -> None:
    if source.period_s is None and len(table.columns) > 1:
        logging.getLogger("tiercut").info("%s has no time column, so each row lasts a second.", source.path)


def _read_times(table: Table, source: Source, times: int, rates: int) -> Floats:
    try:
        starts_s = columns.times_s(table, times)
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


def _disorder(table: Table, times: int, kept_s: Floats, good: np.ndarray) -> str | None:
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
    distinct_s = starts_s if is_new.all() else starts_s[is_new]
    edges_s = np.append(distinct_s, distinct_s[-1] + last_step_s(distinct_s))
    if is_new.all():
        return edges_s
    return np.interp(np.arange(len(starts_s) + 1), np.flatnonzero(np.append(is_new, True)), edges_s)
