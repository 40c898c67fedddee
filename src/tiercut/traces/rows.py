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
    times = columns.time_column(table, rates) if source.period_s is None else None
    if times is None:
        _say_if_times_are_assumed(table, source)
        rows = _good_rows(table, source, rates, mbps)
        return Trace.from_samples(mbps[rows], source.period_s or 1.0, source.name)
    starts_s = _read_times(table, source, times, rates)
    rows = _good_rows(table, source, rates, mbps, (times, starts_s))
    _check_order(table, source, (times, rates), starts_s[rows], rows)
    return Trace(_step_edges(starts_s[rows]), mbps[rows], source.name)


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


def _good_rows(
    table: Table, source: Source, rates: int, mbps: Floats, times: tuple[int, Floats] | None = None
) -> np.ndarray:
    good_rate = (mbps >= 0) & (mbps <= MAX_MBPS)
    good = good_rate if times is None else good_rate & np.isfinite(times[1])
    if not good.all():
        row = int(good.argmin())
        if times is not None and good_rate[row]:
            cause = f"{table.cell(row, times[0])!r} is not a time"
        else:
            cause = _wrong_with_rate(table.cell(row, rates), mbps[row])
        good = source.rows_to_keep(good, f"{table.place(row)}: {cause}.")
    return np.flatnonzero(good)


def _wrong_with_rate(cell: str, mbps: float) -> str:
    if np.isnan(mbps):
        return f"the rate {cell[:40]!r} is not a number" if cell else "the rate is missing"
    return (
        f"the rate {cell} is negative"
        if mbps < 0
        else f"the rate {cell} is over {MAX_MBPS:,.0f} Mbit/s (wrong --unit?)"
    )


def _check_order(
    table: Table, source: Source, used: tuple[int, int], starts_s: Floats, rows: np.ndarray
) -> None:
    times, rates = used
    backwards = np.flatnonzero(starts_s[1:] < starts_s[:-1])
    if len(backwards):
        before, row = rows[backwards[0] : backwards[0] + 2]
        problem = f"{table.place(row)}: time runs backwards, from {table.cell(before, times)} to {table.cell(row, times)}."
        if table.dialect.separator == "," and not table.dialect.header and not table.dialect.decimal:
            problem += " If each line is one rate with a decimal comma, put a line that says Mbps above them."
        raise _without_times(source, problem, rates)
    if len(rows) > 1 and starts_s[0] == starts_s[-1]:
        raise _without_times(source, f"{source.path}: every row has the same time.", rates)


def _step_edges(starts_s: Floats) -> Floats:
    """Rows with the same time, as a coarse clock gives, share the span until the next time equally."""
    firsts = np.flatnonzero(np.diff(starts_s, prepend=-np.inf))
    edges_s = np.append(starts_s[firsts], starts_s[-1] + last_step_s(starts_s[firsts]))
    if len(firsts) == len(starts_s):
        return edges_s
    return np.interp(np.arange(len(starts_s) + 1), np.append(firsts, len(starts_s)), edges_s)
