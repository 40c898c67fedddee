"""A task graph drawn in levels, coloured by side."""

import os
import re
from typing import NamedTuple

import numpy as np
import plotly.graph_objects as go

from tiercut.graphs.arrays import Floats, Ints
from tiercut.graphs.problem import Plan
from tiercut.graphs.structure import DEVICE, EDGE, Structure
from tiercut.report.page import TIER_COLOURS, Page, as_text

MAX_TASKS, MAX_EDGES = 2000, 10_000
MAX_LABELS, MAX_LABEL_LETTERS = 100, 22
ROW_PX, LETTER_PX, MARGINS_PX = 36, 7.5, 110
UNLABELLED_HEIGHT_PX = 460


class _Layout(NamedTuple):
    level: Floats  # [task], from 1
    across: Floats  # [task]: its place in its level, from 0 to 1
    flows_down: bool  # rather than to the right
    columns: int
    rows: int

    def points(self, level: Floats, across: Floats) -> dict[str, Floats]:
        return {"x": across, "y": level} if self.flows_down else {"x": level, "y": across}


def add_graph(page: Page, plan: Plan) -> None:
    """Each label has a cell of its own, so that none overlaps another, however narrow the screen is."""
    structure = plan.problem.graph.structure
    if len(structure.ids) > MAX_TASKS or len(structure.parent) > MAX_EDGES:
        page.text(f"Graphs are drawn up to {MAX_TASKS:,} tasks and {MAX_EDGES:,} edges.")
        return
    labels = _labels(structure.ids) if len(structure.ids) <= MAX_LABELS else []
    layout = _layout(structure, may_flow_down=bool(labels))
    figure = _figure(plan, layout, labels)
    if labels:
        width_px = layout.columns * LETTER_PX * (max(map(len, labels)) + 2) + MARGINS_PX / 2
        page.figure(figure, layout.rows * ROW_PX + MARGINS_PX, round(width_px))
    else:
        page.figure(figure, UNLABELLED_HEIGHT_PX)


def _labels(ids: list[str]) -> list[str]:
    """Names in one graph tend to differ at their ends. The pointer shows a whole name."""
    if max(map(len, ids)) > MAX_LABEL_LETTERS:
        shared_words = re.sub(r"[^\W_]*$", "", os.path.commonprefix(ids))  # noqa: RUF071
        ids = [name.removeprefix(shared_words) or name for name in ids]
    return [name if len(name) <= MAX_LABEL_LETTERS else "…" + name[1 - MAX_LABEL_LETTERS :] for name in ids]


def _figure(plan: Plan, layout: _Layout, labels: list[str]) -> go.Figure:
    structure, sides = plan.problem.graph.structure, np.empty_like(plan.sides)
    sides[plan.problem.costs.order] = plan.sides
    crosses = sides[structure.parent] != sides[structure.child]
    figure = go.Figure(layout=_axes(layout))
    for name, chosen, colour in ("same side", ~crosses, "#cccccc"), ("changes side", crosses, "#555555"):
        line = {"color": colour, "width": 1, "shape": "spline"}
        points = _edge_points(layout, structure.parent[chosen], structure.child[chosen])
        figure.add_scatter(**points, name=name, mode="lines", line=line, hoverinfo="skip")
    for name, side, symbol in ("device", DEVICE, "circle"), ("edge", EDGE, "square"):
        tasks = np.flatnonzero(sides == side)
        figure.add_scatter(
            **layout.points(layout.level[tasks], layout.across[tasks]),
            name=f"on the {name}",
            mode="markers+text" if labels else "markers",
            text=[as_text(labels[task]) for task in tasks] if labels else None,
            textposition="top center",
            textfont={"size": 10, "shadow": "0 0 2px white, 0 0 2px white, 0 0 2px white"},
            hovertext=[as_text(structure.ids[task]) for task in tasks],
            hoverinfo="text",
            cliponaxis=False,
            marker={"color": TIER_COLOURS[name], "symbol": symbol, "size": 12 if labels else 6},
        )
    return figure


def _edge_points(layout: _Layout, parent: Ints, child: Ints) -> dict[str, Floats]:
    """An edge that skips a level bows out, or it would hide behind the tasks between its ends."""
    level, across, gap = layout.level, layout.across, np.full(len(parent), np.nan)
    skips = level[child] - level[parent] > 1
    bow = 0.3 * across.min() * skips
    middles = (level[parent] + level[child]) / 2, (across[parent] + across[child]) / 2 + bow
    return layout.points(
        np.column_stack([level[parent], middles[0], level[child], gap]).ravel(),
        np.column_stack([across[parent], middles[1], across[child], gap]).ravel(),
    )


def _axes(layout: _Layout) -> dict[str, object]:
    depth = layout.level.max()
    levels = {"showgrid": False, "zeroline": False, "tickformat": "d", "dtick": 1 if depth < 12 else None}
    if layout.flows_down:
        levels |= {"title": "level (data flows down)", "range": [depth + 0.5, 0.3]}
        return {"xaxis": {"visible": False, "range": [0, 1]}, "yaxis": levels}
    levels |= {"title": "level (data flows to the right)", "range": [0.5, depth + 0.5]}
    return {"xaxis": levels, "yaxis": {"visible": False, "range": [1, 0]}}


def _layout(structure: Structure, may_flow_down: bool) -> _Layout:
    """A task's level is one past its deepest parent's. In a level, tasks follow their parents' places."""
    parents: list[list[int]] = [[] for _ in structure.ids]
    for parent, child in zip(structure.parent, structure.child, strict=True):
        parents[child].append(parent)
    level, across = np.zeros((2, len(parents)))
    for task in structure.topological:
        level[task] = 1 + level[parents[task]].max(initial=0)
    numbers, widths = np.unique(level, return_counts=True)
    for number in numbers:
        tasks = np.flatnonzero(level == number)
        pull = [across[parents[task]].mean() if parents[task] else 0 for task in tasks]
        across[tasks[np.argsort(pull, kind="stable")]] = (np.arange(len(tasks)) + 0.5) / len(tasks)
    depth, widest = len(numbers), int(widths.max())
    if may_flow_down and depth > widest:  # a page has more room downwards
        return _Layout(level, across, True, columns=widest, rows=depth)
    return _Layout(level, across, False, columns=depth, rows=widest)
