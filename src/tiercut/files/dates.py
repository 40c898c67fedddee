"""Dates and clock times as seconds. pandas infers their spelling, which holds for the whole column."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tiercut.errors import InputError

HOUR_S, DAY_S = 3600, 86_400

CLOCK = re.compile(r"\d{1,2}:\d\d(?P<seconds>:\d\d)?(?P<fraction>[.,]\d+)?\s*(?P<half>[ap]m)?", re.IGNORECASE)
DATE_IN_DIGITS = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")  # it would pass for a number
DAY_AND_CLOCK = re.compile(r"\d+[-/.]\d+[-/.]\d+[ T]\d\d?:\d\d.{0,20}")
_DATE = re.compile(r"(?:[A-Za-z]{3,9},? ){0,2}\d(.*\d)?(:\d\d|[-/.]\d+[-/.]\d)")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_DAYS_ELAPSED = re.compile(r"\d+ days? \d\d:")  # as pandas saves a span of time
_G_NETTRACK = "%Y.%m.%d_%H.%M.%S"
Seconds = NDArray[np.float64]


def looks_like_date(cell: str) -> bool:
    """A date, a clock time or both."""
    return bool(_DATE.match(cell[:50]))


def seconds_of_dates(cells: "pd.Series[str]") -> Seconds:
    """Seconds from a common start, NaN where a cell holds none. An error's message names no place."""
    example = next((cell for cell in cells.head(100) if re.search(r"\d", cell)), "")
    if _DAYS_ELAPSED.match(example):
        return np.array(pd.to_timedelta(cells, errors="coerce").dt.total_seconds(), np.float64)
    if clock := CLOCK.fullmatch(example):
        return _seconds_of_clock(cells, clock)
    first, *others = (_parsed(cells, example, day_first) for day_first in _day_first_choices(cells, example))
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise InputError(
            f"in dates such as {example!r} either the day or the month could come first, "
            "and it changes the result. Write them as 2024-12-31 23:59:59."
        )
    return first


def _seconds_of_clock(cells: "pd.Series[str]", example: re.Match[str]) -> Seconds:
    """Spreadsheets show a time with a fraction as minutes and seconds, such as 59:58.5."""
    has_hours = example["seconds"] or example["half"]
    if not has_hours and not example["fraction"]:
        raise InputError(
            f"times such as {example[0]!r} could be hours and minutes, or minutes and seconds. "
            "Write them as 23:59:59."
        )
    start, lap_s = ("2000-01-01 ", DAY_S) if has_hours else ("2000-01-01 00:", HOUR_S)
    seconds = _parsed(start + cells.str.replace(",", "."), start + example[0].replace(",", "."))
    known = ~np.isnan(seconds)
    # A clock that falls by more than half a lap has begun the next one.
    seconds[known] += lap_s * np.cumsum(np.diff(seconds[known], prepend=0) < -lap_s / 2)
    return seconds


def _day_first_choices(cells: "pd.Series[str]", example: str) -> list[bool]:
    if not (start := _DAY_AND_MONTH.match(example)):
        return [False]
    pairs = list(filter(None, map(_DAY_AND_MONTH.match, cells.str[:6].unique())))
    if start[2] == "." or any(int(pair[1]) > 12 for pair in pairs):  # with dots, the day always leads
        return [True]
    return [False] if any(int(pair[3]) > 12 for pair in pairs) else [False, True]


def _parsed(cells: "pd.Series[str]", example: str, day_first: bool = False) -> Seconds:
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the very guesses that are compared here
        dates = pd.to_datetime(
            cells, format=_spelling(example), dayfirst=day_first, utc=True, errors="coerce"
        )
    return np.array((dates - dates.min()).dt.total_seconds(), np.float64)


def _spelling(example: str) -> str | None:
    """None leaves it to pandas, which would fix the precision of ISO dates, and refuse Jun after May."""
    for spelling in ("ISO8601", _G_NETTRACK):
        if pd.notna(pd.to_datetime(example, format=spelling, errors="coerce")):
            return spelling
    return "mixed" if "may" in example.lower() else None
