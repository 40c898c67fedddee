"""A trace in a few figures, each weighted by time."""

from typing import NamedTuple

import numpy as np

from tiercut.traces.trace import Trace

HEADINGS = ("trace", "seconds", "mean Mbit/s", "min", "p5", "median", "max", "outage")


class TraceSummary(NamedTuple):
    name: str
    rows: int
    duration_s: float
    mean_mbps: float
    min_mbps: float
    p5_mbps: float
    median_mbps: float
    max_mbps: float
    outage_share: float
    longest_outage_s: float

    def cells(self) -> list[str]:
        """As text, under `HEADINGS`."""
        rates = (self.mean_mbps, self.min_mbps, self.p5_mbps, self.median_mbps, self.max_mbps)
        return [self.name, *map(_rounded, (self.duration_s, *rates)), f"{self.outage_share:.1%}"]


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def summarize_trace(trace: Trace) -> TraceSummary:
    p5, median = rates_at_shares(trace, np.array([0.05, 0.5])).tolist()
    starts, ends = np.flatnonzero(np.diff(trace.mbps == 0, prepend=False, append=False)).reshape(-1, 2).T
    outages_s = trace.times_s[ends] - trace.times_s[starts]
    return TraceSummary(
        name=trace.name,
        rows=len(trace.mbps),
        duration_s=trace.duration_s,
        mean_mbps=trace.mean_mbps,
        min_mbps=float(trace.mbps.min()),
        p5_mbps=p5,
        median_mbps=median,
        max_mbps=float(trace.mbps.max()),
        outage_share=float(outages_s.sum() / trace.duration_s),
        longest_outage_s=float(outages_s.max(initial=0)),
    )


def rates_at_shares(trace: Trace, shares: np.ndarray) -> np.ndarray:
    """For each share of the time, the rate that the link is at or below for that long."""
    steps_s = np.diff(trace.times_s)
    weights = None if np.ptp(steps_s) < 1e-6 * steps_s[0] else steps_s  # even steps need no sort
    return np.asarray(np.quantile(trace.mbps, shares, method="inverted_cdf", weights=weights))
