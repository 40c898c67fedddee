"""A task graph drawn in levels from left to right, coloured by side."""

import numpy as np
import plotly.graph_objects as go

from tiercut.graphs.arrays import Floats
from tiercut.graphs.problem import Plan
from tiercut.graphs.structure import DEVICE, EDGE, Structure
from tiercut.report.page import TIER_COLOURS, as_text

MAX_TASKS, MAX_EDGES = 2000, 10_000
MAX_LABELS = 60


def can_draw(plan: Plan) -> bool:
    return len(plan.order) <= MAX_TASKS and plan.problem.graph.edge_count <= MAX_EDGES


def graph_figure(plan: Plan) -> go.Figure:
    structure = plan.problem.graph.structure
    x, y = _layout(structure)
    sides = np.empty_like(plan.sides)
    sides[plan.problem.costs.order] = plan.sides
    crosses = sides[structure.parent] != sides[structure.child]
    figure = go.Figure()
    for name, chosen, colour in ("same side", ~crosses, "#cccccc"), ("changes side", crosses, "#555555"):
        ends = structure.parent[chosen], structure.child[chosen]
        xs, ys = (
            np.c_[axis[ends[0]], axis[ends[1]], np.full(chosen.sum(), np.nan)].ravel() for axis in (x, y)
        )
        figure.add_scatter(
            x=xs, y=ys, name=name, mode="lines", line={"color": colour, "width": 1}, hoverinfo="skip"
        )
    for name, side, symbol in ("device", DEVICE, "circle"), ("edge", EDGE, "square"):
        tasks = np.flatnonzero(sides == side)
        labels = [as_text(structure.ids[task]) for task in tasks]
        figure.add_trace(_tasks(name, x[tasks], y[tasks], labels, symbol, len(sides) <= MAX_LABELS))
    figure.update_xaxes(
        title="Level (data flows to the right)", showgrid=False, zeroline=False, tickformat="d"
    )
    figure.update_xaxes(dtick=1 if x.max() < 12 else None, range=[0.5, x.max() + 0.5])
    return figure.update_yaxes(visible=False)


def _tasks(side: str, x: Floats, y: Floats, labels: list[str], symbol: str, is_small: bool) -> go.Scatter:
    return go.Scatter(
        x=x,
        y=y,
        name=f"on the {side}",
        mode="markers+text" if is_small else "markers",
        text=[label if len(label) <= 14 or "&" in label else "…" + label[-13:] for label in labels],
        textposition="top center",
        textfont={"size": 10},
        hovertext=labels,
        hoverinfo="text",
        cliponaxis=False,
        marker={"color": TIER_COLOURS[side], "symbol": symbol, "size": 12 if is_small else 6},
    )


def _layout(structure: Structure) -> tuple[Floats, Floats]:
    """A task's level is one past its deepest parent's. In a level, tasks follow their parents' heights."""
    parents: list[list[int]] = [[] for _ in structure.ids]
    for parent, child in zip(structure.parent, structure.child, strict=True):
        parents[child].append(parent)
    level, height = np.zeros((2, len(parents)))
    for task in structure.topological:
        level[task] = 1 + level[parents[task]].max(initial=0)
    for number in np.unique(level):
        tasks = np.flatnonzero(level == number)
        pull = [-height[parents[task]].mean() if parents[task] else 0 for task in tasks]
        height[tasks[np.argsort(pull, kind="stable")]] = -(np.arange(len(tasks)) + 0.5) / len(tasks)
    return level, height
