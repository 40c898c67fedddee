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


def add_frames(page: Page, logs: Mapping[str, Log], blocks: int = 0) -> None:
    """Link rates, the chosen split, latency against the deadline, and energy, for each policy.

    `blocks` is the model's number of them, for logs in which every frame used the cloud.
    """
    logs = {name: log for name, log in logs.items() if len(log)}
    if not logs:
        return
    add_rates(page, logs)
    page.heading("Chosen split")
    blocks = max(blocks, 1, *(int(log["edge_cut"].max()) for log in logs.values()))
    for name, log in logs.items():
        if np.ptp(log["device_cut"]) or np.ptp(log["edge_cut"]):
            page.figure(_splits(as_text(name), log, blocks), 250)
        else:
            page.text(f"{name} kept to the split ({log['device_cut'][0]}, {log['edge_cut'][0]}).")
    add_outcomes(page, {as_text(name): log for name, log in logs.items()})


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


def _splits(name: str, log: Log, blocks: int) -> go.Figure:
    """The model's blocks, stacked by the tier that was to run them."""
    figure, base = _figure("blocks"), blocks + 1
    windows = np.split(log["device_cut"] * base + log["edge_cut"], _starts(log)[1:])
    cuts = np.divmod([np.bincount(window).argmax() for window in windows], base)
    labels = (f"{name}: on the device", "on the edge", "in the cloud")
    for colour, label, top in zip(
        TIER_COLOURS.values(), labels, (*cuts, np.full(len(windows), blocks)), strict=True
    ):
        _draw(figure, log, top, label, colour, fill="tonexty", line_shape="hv", line_width=0)
    return figure.update_layout(legend_traceorder="normal")


def _latencies(logs: Mapping[str, Log]) -> go.Figure:
    figure = _lines(logs, "ms", lambda log: _means(log["latency_ms"]))
    for (name, log), colour in zip(logs.items(), cycle(POLICY_COLOURS)):
        worst_ms = _windowed(np.where(log["missed"], log["latency_ms"], np.nan), np.fmax)
        style = {"mode": "markers", "showlegend": False, "legendgroup": name}
        _draw(figure, log, worst_ms, f"{name}: missed", colour, **style)
    log = max(logs.values(), key=len)
    if np.isfinite(log["deadline_ms"]).any():
        dashed = {"line_dash": "dash", "line_shape": "hv", "line_width": 2}
        _draw(figure, log, log["deadline_ms"][_starts(log)], "deadline", MISS_COLOUR, **dashed)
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
