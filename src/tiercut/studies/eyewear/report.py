"""The study's page, with the paper's figures."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from tiercut.files.disk import PathLike
from tiercut.intervals import mean_interval
from tiercut.report.page import PALETTE, Page
from tiercut.simulation.training import most_used
from tiercut.studies.eyewear.claims import DEPARTURES, HEADINGS, RULES
from tiercut.studies.eyewear.findings import Floats, HardwareFindings, Means, ScenarioFindings
from tiercut.studies.eyewear.hardware import INTERVAL_FRAMES
from tiercut.studies.eyewear.scenarios import WINDOWS_AN_INTERVAL

if TYPE_CHECKING:
    from tiercut.studies.eyewear.study import EyewearStudy

TITLES = {
    "weights": "Changing weights: full battery, low battery, recharged; 500 ms (Figs. 3 to 5 and 9)",
    "deadlines": "Changing deadline: 600, 400, 500 ms (Figs. 6 to 9)",
}
CURVE_AXES = {"reward": 1, "missed (%)": 100, "switches (%)": 100, "device (J)": 1, "edge (J)": 1}
MOST_CHOSEN = 5


def write_report(study: "EyewearStudy", path: PathLike) -> None:
    page = Page("The eyewear paper, rerun")
    page.text(
        f"Kambale et al.'s experiments, simulated: {study.description} Energy is an estimate from constants."
    )
    page.heading("The paper's claims")
    page.text(RULES)
    page.table(HEADINGS, [claim.cells() for claim in study.claims])
    for name, found in study.scenarios.items():
        page.heading(TITLES[name])
        _add_scenario(page, found, study.settings["frames"], study.settings["applications"])
    for name, hardware in study.hardware.items():
        page.heading(f"The hardware experiment, simulated: {name} (Tables 1 and 2)")
        _add_hardware(page, hardware)
    page.heading("Where this departs from the paper's text")
    for departure in DEPARTURES:
        page.text(departure)
    page.save(path)


def _add_scenario(page: Page, found: ScenarioFindings, frames: int, applications: int) -> None:
    page.text("Means a frame over the whole scenario, with 95% intervals over applications.")
    rows = [
        [
            name,
            _with_interval(100 * m.miss_rate.reshape(applications, -1), 1),
            *(_with_interval(j.reshape(applications, -1), 2) for j in (m.device_j, m.edge_j, m.energy_j)),
        ]
        for name, m in found.means.items()
    ]
    page.table(["policy", "missed (%)", "device (J)", "edge (J)", "both (J)"], rows)
    page.text(f"Moving averages over {frames // WINDOWS_AN_INTERVAL:,} steps, and over all runs.")
    page.figure(_curves(found.curves, frames), 850)
    page.text("Misses and energy by interval.")
    page.figure(_bars(found.means, "missed (%)", lambda means: 100 * means.miss_rate))
    page.figure(_bars(found.means, "device and edge (J a frame)", lambda means: means.energy_j))
    page.text("Misses in the last tenth of each interval, once the agents have adapted.")
    late = {
        name: 100 * curve[:, 1].reshape(3, 10, -1)[:, -1].mean(1)[None]
        for name, curve in found.curves.items()
    }
    page.figure(_interval_bars(late, "missed (%)"), 300)
    for agent in ("q-learning", "sarsa"):
        page.text(f"The {MOST_CHOSEN} splits that {agent} chose most in each interval of the first run.")
        page.figure(_most_chosen(found, agent), 300)


def _add_hardware(page: Page, found: HardwareFindings) -> None:
    page.text(
        "Q-learning under Algorithm 2, in three intervals of 20 minutes. "
        f"In training it missed {found.trained_miss_rate:.1%}."
    )
    kilojoules = INTERVAL_FRAMES / 1000
    rows = [
        [
            name,
            _by_interval(100 * m.miss_rate),
            _with_interval(100 * m.miss_rate, 1),
            _by_interval(kilojoules * m.device_j),
            _by_interval(kilojoules * m.edge_j),
        ]
        for name, m in found.means.items()
    ]
    page.table(
        [
            "agent",
            "missed by interval (%)",
            "missed in all (%)",
            "device by interval (kJ)",
            "edge by interval (kJ)",
        ],
        rows,
    )
    page.figure(_bars(found.means, "missed (%)", lambda means: 100 * means.miss_rate), 280)


def _with_interval(values: Floats, digits: int) -> str:
    """Rows are independent of each other; what lies in one row is not."""
    mean, low, high = (f"{max(value, 0):.{digits}f}" for value in mean_interval(values.mean(1)))
    return f"{mean} ({low} to {high})" if len(values) > 1 else mean


def _by_interval(by_run_and_interval: Floats) -> str:
    return ", ".join(f"{value:.1f}" for value in by_run_and_interval.mean(0))


def _curves(curves: Mapping[str, Floats], frames: int) -> go.Figure:
    figure = make_subplots(len(CURVE_AXES), shared_xaxes=True, vertical_spacing=0.02)
    step = frames // WINDOWS_AN_INTERVAL
    for row, (title, factor) in enumerate(CURVE_AXES.items(), start=1):
        for (name, curve), colour in zip(curves.items(), PALETTE, strict=False):
            style = {"line": {"color": colour, "width": 1.2}, "legendgroup": name, "showlegend": row == 1}
            figure.add_scatter(
                x0=step, dx=step, y=factor * curve[:, row - 1], name=name, row=row, col=1, **style
            )
        figure.update_yaxes(title=title, row=row)
    for boundary in (frames, 2 * frames):
        figure.add_vline(boundary, line={"color": "grey", "dash": "dot", "width": 1})
    return figure.update_xaxes(title="step", row=len(CURVE_AXES))


def _bars(means: Mapping[str, Means], unit: str, pick: Callable[[Means], Floats]) -> go.Figure:
    return _interval_bars({name: pick(each) for name, each in means.items()}, unit)


def _interval_bars(values: Mapping[str, Floats], unit: str) -> go.Figure:
    by_interval = np.transpose([each.mean(0) for each in values.values()])
    bars = [
        go.Bar(x=list(values), y=row, name=f"interval {number}") for number, row in enumerate(by_interval, 1)
    ]
    return go.Figure(bars, {"yaxis_title": unit, "xaxis_title": "policy"})


def _most_chosen(found: ScenarioFindings, agent: str) -> go.Figure:
    figure = go.Figure(
        layout={"yaxis_title": "share of frames (%)", "xaxis_title": "split (device cut, edge cut)"}
    )
    for number, uses in enumerate(found.uses[agent], start=1):
        splits = most_used(uses, MOST_CHOSEN)
        shares = [100 * uses[split] / uses.sum() for split in splits]
        figure.add_bar(x=list(map(str, splits)), y=shares, name=f"interval {number}")
    return figure
