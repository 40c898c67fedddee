"""Dates and clock times as seconds."""

import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

DAY_S = 86_400
MAX_ROWS_OF_MIXED_SPELLING = 100_000  # these are parsed one by one

_CLOCK = re.compile(r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)?\s*([ap]m)?", re.IGNORECASE)
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)[-/.]")
_G_NETTRACK = "%Y.%m.%d_%H.%M.%S"
Seconds = NDArray[np.float64]


def readings_of_dates(cells: "pd.Series[str]") -> list[Seconds]:
    """Seconds since the earliest date, NaN where a cell holds none. Two where day and month could swap."""
    if _CLOCK.fullmatch(_example(cells)):
        return [_across_midnight(_parse("2000-01-01 " + cells.str.strip(), day_first=False))]
    readings = [_parse(cells, day_first) for day_first in _possible_day_first(cells)]
    return readings[:1] if np.array_equal(readings[0], readings[-1], equal_nan=True) else readings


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
    return np.asarray((dates - dates.min()).dt.total_seconds(), np.float64)


def _format(cells: "pd.Series[str]", day_first: bool) -> str:
    first = _example(cells)
    if re.fullmatch(r"[\d.]{10}_[\d.]{8}", first):
        return _G_NETTRACK
    guess = guess_datetime_format(first, dayfirst=day_first)
    return "ISO8601" if guess is None or guess.startswith("%Y-%m-%d") else guess


def _across_midnight(seconds: Seconds) -> Seconds:
    """A clock that falls by more than half a day has begun the next day."""
    known = ~np.isnan(seconds)
    seconds = seconds.copy()
    seconds[known] += DAY_S * np.cumsum(np.diff(seconds[known], prepend=0) < -DAY_S / 2)
    return seconds
