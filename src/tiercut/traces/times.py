"""Which of a table's columns says when its rows begin, or how long they last, and in which unit."""

import logging

import numpy as np
import pandas as pd

from tiercut.errors import InputError
from tiercut.files.dates import CLOCK, DATE_IN_DIGITS, DAY_AND_CLOCK, DAY_S, looks_like_date, seconds_of_dates
from tiercut.files.tables import Table
from tiercut.traces.columns import could_be_times, first_value, rises, title_without_amounts
from tiercut.traces.headings import names_delay, names_length, names_rate, names_time
from tiercut.traces.source import only
from tiercut.traces.steps import Floats
from tiercut.traces.units import seconds_per_unit_in, words_of

SPREADSHEET_DAYS = (36_526, 54_789)  # the years 2000 to 2050


def time_column(table: Table, rates: int) -> int | None:
    """The column named as one; else one that holds dates, or rising numbers that may well be times."""
    others = [column for column in table.filled if column != rates]
    if named := [column for column in others if names_time(table.columns[column])]:
        return min(named, key=lambda column: _doubts(table, column)) if named[1:] else named[0]
    if others and others[0] < rates and _leads_as_times(table, others):
        return others[0]
    return next((column for column in others if _hints_at_times(table, column)), None)


def _doubts(table: Table, column: int) -> tuple[bool, bool]:
    """An `inference_time` does not rise. Of a date and a time in two columns, the time moves."""
    wanders = table.holds_numbers(column) and not could_be_times(table.numbers(column))
    return wanders, words_of(table.columns[column]) == ["date"]


def _leads_as_times(table: Table, others: list[int]) -> bool:
    first = others[0]
    if not table.holds_numbers(first):
        return looks_like_date(table.cell(0, first))
    is_likely = len(others) == 1 or seconds_per_unit_in(table.columns[first]) is not None
    return not table.dialect.header or (is_likely and _passes_for_times(table, first))


def _hints_at_times(table: Table, column: int) -> bool:
    """Dates with clock times under any name, or a rising `unixtime`."""
    if not table.holds_numbers(column):
        return bool(DAY_AND_CLOCK.fullmatch(first_value(table, column)))
    return "time" in table.columns[column].lower() and _passes_for_times(table, column)


def _passes_for_times(table: Table, column: int) -> bool:
    name = table.columns[column]
    if names_rate(name) or names_delay(name) or names_length(name) or not rises(table.numbers(column)):
        return False
    logging.getLogger("tiercut").info("%s: the rising column %r is read as the time.", table.source, name)
    return True


def length_column(table: Table) -> int | None:
    """The column that says how long each row lasts, as `duration_s` does."""
    return next((column for column in table.filled if names_length(table.columns[column])), None)


def lengths_s(table: Table, column: int) -> Floats:
    return table.numbers(column) * (seconds_per_unit_in(table.columns[column]) or 1)


def times_s(table: Table, column: int) -> Floats:
    """From the first time on. NaN where a cell holds none."""
    if table.holds_numbers(column) and not DATE_IN_DIGITS.fullmatch(first_value(table, column)):
        return _numbers_s(table, column)
    try:
        return seconds_of_dates(_dates(table, column))
    except InputError as error:
        raise InputError(f"{table.place(0)}: {error}") from None


def _dates(table: Table, column: int) -> "pd.Series[str]":
    """A column of days and a column of clock times belong together."""
    nearest_first = sorted(table.filled, key=lambda other: abs(other - column))
    examples = {other: first_value(table, other) for other in nearest_first}
    days = [k for k, cell in examples.items() if looks_like_date(cell) and not {":", "_"} & set(cell)]
    clocks = [k for k, cell in examples.items() if CLOCK.fullmatch(cell)]
    if not (days and clocks and column in days + clocks):
        return table.texts(column)
    day, clock = table.texts(days[0]), table.texts(clocks[0])
    day = day.mask(day == "").ffill().fillna("")  # it may be written only once
    return (day + " " + clock).mask((day == "") | (clock == ""), "")


def _numbers_s(table: Table, column: int) -> Floats:
    times = table.numbers(column)
    known = only(times, np.isfinite(times))
    if len(known) < 2:
        return times
    if not table.columns[column] and (seconds_per_unit_in(title_without_amounts(table)) or 1) < 1:
        remedy = "Add a header such as time_ms,mbps."
        raise InputError(f"{table.source}: its title may give the times' unit. {remedy}")
    unit_s = seconds_per_unit_in(table.columns[column]) or _unit_by_size_s(known, table)
    seconds: Floats = (times - known[0]) * unit_s
    return seconds.round(2) if unit_s == DAY_S else seconds  # a day number has few digits left for seconds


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
