"""Steps on the four resources, along time."""

from collections.abc import Iterable

import plotly.graph_objects as go

from tiercut.graphs.costs import RESOURCES
from tiercut.graphs.steps import Step
from tiercut.report.page import PALETTE, TIER_COLOURS, as_text

COLOURS = TIER_COLOURS | {"uplink": PALETTE[2], "downlink": PALETTE[4]}
MAX_BARS = 1000  # of one resource
MAX_OUTLINED_BARS = 150


def gantt_figure(steps: Iterable[Step], until_s: float | None = None) -> go.Figure:
    """Give two charts the same `until_s` to compare them."""
    ordered = sorted(steps, key=lambda step: step.start_s)
    until_s = until_s or max((step.end_s for step in ordered), default=1)
    unit, scale = ("ms", 1e3) if until_s < 1 else ("s", 1)
    figure = go.Figure()
    for resource in RESOURCES:
        own = [step for step in ordered if step.resource == resource]
        figure.add_trace(_bars(resource, own, unit, scale))
    figure.update_layout(barmode="overlay", showlegend=False, uniformtext={"minsize": 10, "mode": "hide"})
    figure.update_xaxes(title=f"time ({unit})", range=[0, scale * until_s])
    return figure.update_yaxes(tickvals=list(range(len(RESOURCES))), ticktext=RESOURCES, range=[3.5, -0.5])


def _bars(resource: str, steps: list[Step], unit: str, scale: float) -> go.Bar:
    steps = steps if len(steps) <= MAX_BARS else _merged(steps)
    outline = {"color": "white", "width": 0.5 * (len(steps) <= MAX_OUTLINED_BARS)}
    return go.Bar(
        orientation="h",
        y=[RESOURCES.index(resource)] * len(steps),
        base=[scale * step.start_s for step in steps],
        x=[scale * (step.end_s - step.start_s) for step in steps],
        width=0.7,
        text=[as_text(step.name) for step in steps],
        textposition="inside",
        textangle=0,
        insidetextanchor="middle",
        customdata=[scale * step.end_s for step in steps],
        hovertemplate="%{text}<br>%{base:.4g} to %{customdata:.4g} " + f"{unit}<extra></extra>",
        marker={"color": COLOURS[resource], "line": outline},
    )


def _merged(steps: list[Step]) -> list[Step]:
    """Join steps whose gap is too short to see."""
    visible_s, runs = steps[-1].end_s / MAX_BARS, [[steps[0]]]
    for step in steps[1:]:
        if step.start_s - runs[-1][-1].end_s > visible_s:
            runs.append([])
        runs[-1].append(step)
    return [
        run[0]._replace(name=f"{len(run):,} steps", end_s=run[-1].end_s) if run[1:] else run[0]
        for run in runs
    ]
