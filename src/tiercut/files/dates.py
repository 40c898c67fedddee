"""Dates and clock times as seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from tiercut.errors import InputError

HOUR_S, DAY_S = 3600, 86_400
MAX_ROWS_OF_MIXED_SPELLING = 100_000  # these are parsed one by one

_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d)?([.,]\d+)?\s*([ap]m)?", re.IGNORECASE)
_TWO_FIELDS = re.compile(r"\d{1,2}:\d\d(?P<fraction>[.,]\d+)?")
_DATE = re.compile(r"(?:[A-Za-z]{3,9},? ){0,2}\d(.*\d)?(:\d\d|[-/.]\d+[-/.]\d)")
_DIGITS_ONLY = re.compile(r"(19|20)\d\d[01]\d[0-3]\d[0-2]\d[0-5]\d[0-5]\d")
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_G_NETTRACK = "%Y.%m.%d_%H.%M.%S"
Seconds = NDArray[np.float64]


def looks_like_date(cell: str) -> bool:
    """A date, a clock time or both."""
    return bool(_DATE.match(cell[:50]))


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def is_day(cell: str) -> bool:
    """A date without a clock time."""
    return looks_like_date(cell) and ":" not in cell and "_" not in cell


def is_date_in_digits(cell: str) -> bool:
    """As 20241231235959, which would pass for a number."""
    return bool(_DIGITS_ONLY.fullmatch(cell))


def seconds_of_dates(cells: "pd.Series[str]") -> Seconds:
    """Seconds since the earliest date, NaN where a cell holds none. An error's message names no place."""
    if is_clock(_example(cells)):
        return _seconds_of_clock(cells.str.strip())
    first, *others = (_parse(cells, day_first) for day_first in _possible_day_first(cells))
    if not all(np.array_equal(first, other, equal_nan=True) for other in others):
        raise InputError(
            f"in dates such as {_example(cells)!r} either the day or the month could come first, "
            "and it changes the result. Write them as 2024-12-31 23:59:59."
        )
    return first


def _seconds_of_clock(cells: "pd.Series[str]") -> Seconds:
    """Spreadsheets show a time with a fraction as minutes and seconds, such as 59:58.5."""
    short = _TWO_FIELDS.fullmatch(_example(cells))
    if short and not short["fraction"]:
        raise InputError(
            f"times such as {short[0]!r} could be hours and minutes, or minutes and seconds. "
            "Write them as 23:59:59."
        )
    start, lap_s = ("2000-01-01 00:", HOUR_S) if short else ("2000-01-01 ", DAY_S)
    return _unwrapped(_parse(start + cells.str.replace(",", "."), day_first=False), lap_s)


def _example(cells: "pd.Series[str]") -> str:
    return next((cell.strip() for cell in cells.head(100).dropna() if re.search(r"\d", cell)), "")


def _possible_day_first(cells: "pd.Series[str]") -> list[bool]:
    if not (example := _DAY_AND_MONTH.match(_example(cells))):
        return [False]
    pairs = [match for start in cells.str[:6].dropna().unique() if (match := _DAY_AND_MONTH.match(start))]
    if example[2] == "." or any(int(pair[1]) > 12 for pair in pairs):  # with dots, the day always leads
        return [True]
    return [False] if any(int(pair[3]) > 12 for pair in pairs) else [False, True]


def _parse(cells: "pd.Series[str]", day_first: bool) -> Seconds:
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the very guesses that are compared here
        dates = pd.to_datetime(cells, format=_format(cells, day_first), utc=True, errors="coerce")
        if (dates.isna() & cells.notna()).any() and len(cells) <= MAX_ROWS_OF_MIXED_SPELLING:
            loose = pd.to_datetime(cells, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
            dates = dates.where(dates.notna(), loose) if dates.notna().any() else loose
    return np.array((dates - dates.min()).dt.total_seconds(), np.float64)


def _format(cells: "pd.Series[str]", day_first: bool) -> str:
    first = _example(cells)
    if re.fullmatch(r"[\d.]{10}_[\d.]{8}", first):
        return _G_NETTRACK
    guess = guess_datetime_format(first, dayfirst=day_first)
    return "ISO8601" if guess is None or guess.startswith("%Y-%m-%d") else guess


def _unwrapped(seconds: Seconds, lap_s: int) -> Seconds:
    """A clock that falls by more than half a lap has begun the next one."""
    known = ~np.isnan(seconds)
    seconds = seconds.copy()
    seconds[known] += lap_s * np.cumsum(np.diff(seconds[known], prepend=0) < -lap_s / 2)
    return seconds
