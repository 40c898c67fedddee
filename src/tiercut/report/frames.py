"""Figures of one or several logs, live or simulated. Long logs are drawn as windows of frames."""

from collections.abc import Callable, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import plotly.graph_objects as go
from numpy.typing import NDArray

from tiercut.profiles.log import Log
from tiercut.report.page import MISS_COLOUR, PALETTE, TIER_COLOURS, Page, as_text

MAX_POINTS = 1000
POLICY_COLOURS = [colour for colour in PALETTE if colour != MISS_COLOUR]

Column = NDArray[Any]


def add_frames(page: Page, logs: Mapping[str, Log]) -> None:
    """Link rates, the chosen split, latency against the deadline, and energy, for each policy."""
    logs = {as_text(name): log for name, log in logs.items() if len(log)}
    if not logs:
        return
    add_rates(page, logs)
    page.heading("Chosen split")
    page.text(
        "The model's blocks by the tier that was to run them. Any above the shaded ones are the cloud's."
    )
    for name, log in logs.items():
        page.figure(_splits(name, log), 250)
    add_outcomes(page, logs)


def add_rates(page: Page, logs: Mapping[str, Log]) -> None:
    if (window := max(map(_window, logs.values()))) > 1:
        page.text(
            f"Each point below stands for {window:,} frames: their mean, or for a split the most common."
        )
    page.heading("Link rates")
    page.figure(_rates(next(iter(logs.values()))), 280)


def add_outcomes(page: Page, logs: Mapping[str, Log]) -> None:
    page.heading("Latency against the deadline")
    page.text("A dot is a miss; where a point stands for several frames, the worst of them.")
    page.figure(_latencies(logs))
    page.heading("Misses so far")
    page.figure(
        _lines(logs, "frames missed", lambda log: _windowed(np.cumsum(log["missed"]), np.maximum)), 280
    )
    page.heading("Device energy (an estimate)")
    page.figure(_lines(logs, "J a frame", lambda log: _means(log["device_j"])), 300)


def _rates(log: Log) -> go.Figure:
    figure = _figure("Mbit/s")
    simulated = "edge_link_mbps" in (log.dtype.names or ())
    for tier in ("edge", "cloud") if "cloud_ms" in (log.dtype.names or ()) else ("edge",):
        mbps = log[f"{tier}_link_mbps" if simulated else f"measured_{tier}_mbps"]
        if np.nansum(mbps) > 0 or tier == "edge":
            name, mode = (f"{tier} link", "lines") if simulated else (f"{tier} link, as measured", "markers")
            _draw(figure, log, _means(mbps), name, TIER_COLOURS[tier], mode=mode)
    return figure


def _splits(name: str, log: Log) -> go.Figure:
    figure = _figure("blocks")
    base = int(log["edge_cut"].max()) + 1
    windows = np.split(log["device_cut"] * base + log["edge_cut"], _starts(log)[1:])
    device_cuts, edge_cuts = np.divmod([np.bincount(window).argmax() for window in windows], base)
    _draw(
        figure,
        log,
        device_cuts,
        f"{name}: on the device",
        TIER_COLOURS["device"],
        fill="tozeroy",
        line_shape="hv",
    )
    _draw(figure, log, edge_cuts, "on the edge", TIER_COLOURS["edge"], fill="tonexty", line_shape="hv")
    return figure.update_layout(legend_traceorder="normal", yaxis_range=[0, max(base - 1, 1) * 1.05])


def _latencies(logs: Mapping[str, Log]) -> go.Figure:
    figure = _lines(logs, "ms", lambda log: _means(log["latency_ms"]))
    for (name, log), colour in zip(logs.items(), cycle(POLICY_COLOURS)):
        worst_ms = _windowed(np.where(log["missed"], log["latency_ms"], np.nan), np.fmax)
        _draw(
            figure,
            log,
            worst_ms,
            f"{name}: missed",
            colour,
            mode="markers",
            showlegend=False,
            legendgroup=name,
        )
    log = max(logs.values(), key=len)
    if np.isfinite(log["deadline_ms"]).any():
        deadlines_ms = log["deadline_ms"][_starts(log)]
        _draw(
            figure,
            log,
            deadlines_ms,
            "deadline",
            MISS_COLOUR,
            line_dash="dash",
            line_shape="hv",
            line_width=2,
        )
    return figure


def _lines(logs: Mapping[str, Log], unit: str, points_of: Callable[[Log], Column]) -> go.Figure:
    figure = _figure(unit)
    for (name, log), colour in zip(logs.items(), cycle(POLICY_COLOURS)):
        _draw(figure, log, points_of(log), name, colour, legendgroup=name)
    return figure


def _figure(unit: str) -> go.Figure:
    return go.Figure(
        layout={
            "xaxis_title": "time (s)",
            "yaxis": {"title": unit, "rangemode": "tozero"},
            "showlegend": True,
        }
    )


def _draw(figure: go.Figure, log: Log, points: Column, name: str, colour: str, **style: Any) -> None:
    style = {"mode": "lines" if len(log) > 1 else "markers", "line_width": 1.2, "marker_size": 4} | style
    times_s, points = log["time_s"][_starts(log)].astype(np.float32), points.astype(np.float32)
    figure.add_scatter(x=times_s, y=points, name=name, line_color=colour, **style)


def _window(column: Column) -> int:
    return -(-len(column) // MAX_POINTS)


def _starts(column: Column) -> Column:
    return np.arange(0, len(column), _window(column))


def _windowed(column: Column, combine: np.ufunc) -> Column:
    return np.asarray(combine.reduceat(column, _starts(column), dtype=float))


def _means(column: Column) -> Column:
    """Of the values that are known."""
    known = np.isfinite(column)
    with np.errstate(invalid="ignore"):
        return _windowed(np.where(known, column, 0), np.add) / _windowed(known, np.add)
