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
_G_NETTRACK = "%Y.%m.%d_%H.%M.%S"
Seconds = NDArray[np.float64]


def readings_of_dates(cells: "pd.Series[str]") -> list[Seconds]:
    """Seconds since the earliest date, NaN where a cell holds none. Two where day and month could swap."""
    first = str(cells.dropna().iloc[0]).strip()
    if _CLOCK.fullmatch(first):
        return [_across_midnight(_parse("2000-01-01 " + cells.str.strip(), day_first=False))]
    if re.match(r"\d{4}", first):
        return [_parse(cells, day_first=False)]
    if re.match(r"\d+\.\d+\.", first):  # with dots, nobody puts the month first
        return [_parse(cells, day_first=True)]
    readings = [_parse(cells, day_first) for day_first in (False, True)]
    unread = [np.isnan(seconds).sum() for seconds in readings]
    best = [seconds for seconds, count in zip(readings, unread, strict=True) if count == min(unread)]
    return best[:1] if np.array_equal(best[0], best[-1], equal_nan=True) else best


def _parse(cells: "pd.Series[str]", day_first: bool) -> Seconds:
    with warnings.catch_warnings(action="ignore"):  # pandas warns of the very guesses that are compared here
        dates = pd.to_datetime(cells, format=_format(cells, day_first), utc=True, errors="coerce")
        if (dates.isna() & cells.notna()).any() and len(cells) <= MAX_ROWS_OF_MIXED_SPELLING:
            loose = pd.to_datetime(cells, format="mixed", dayfirst=day_first, utc=True, errors="coerce")
            dates = dates.where(dates.notna(), loose) if dates.notna().any() else loose
    return np.asarray((dates - dates.min()).dt.total_seconds(), np.float64)


def _format(cells: "pd.Series[str]", day_first: bool) -> str:
    first = str(cells.dropna().iloc[0]).strip()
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
