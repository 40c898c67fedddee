"""The study's page, with the paper's figures."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go
from plotly.subplots import make_subplots

from tiercut.files.disk import PathLike
from tiercut.intervals import mean_interval
from tiercut.report.page import PALETTE, Page
from tiercut.report.summaries import interval_text
from tiercut.simulation.training import most_used
from tiercut.studies.eyewear.claims import DEPARTURES, RULES
from tiercut.studies.eyewear.findings import Floats, HardwareFindings, Means, ScenarioFindings
from tiercut.studies.eyewear.hardware import INTERVAL_FRAMES
from tiercut.studies.eyewear.scenarios import CURVES, WINDOWS_AN_INTERVAL

if TYPE_CHECKING:
    from tiercut.studies.eyewear.study import EyewearStudy

TITLES = {
    "weights": "Changing weights: full battery, low battery, recharged; 500 ms (Figs. 3 to 5 and 9)",
    "deadlines": "Changing deadline: 600, 400, 500 ms (Figs. 6 to 9)",
}
CURVE_AXES = {"reward": 1, "missed (%)": 100, "switches (%)": 100, "device (J)": 1, "edge (J)": 1}
MOST_CHOSEN = 5
HARDWARE_HEADINGS = (
    "agent",
    "missed by interval (%)",
    "missed in all (%)",
    "device by interval (kJ)",
    "edge by interval (kJ)",
)


def write_report(study: "EyewearStudy", path: PathLike) -> None:
    page = Page("The eyewear paper, rerun")
    page.text(f"Kambale et al.'s experiments, simulated: {study.description} Energy is an estimate.")
    page.heading("The paper's claims")
    page.text(RULES)
    page.table(*study.table())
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
    rows = [[name, *_scenario_cells(means, applications)] for name, means in found.means.items()]
    page.table(["policy", "missed (%)", "device (J)", "edge (J)", "both (J)"], rows)
    page.text(f"Moving averages over {frames // WINDOWS_AN_INTERVAL:,} steps, and over all runs.")
    page.figure(_curves(found.curves, frames), 850)
    page.text("Misses and energy by interval.")
    page.figure(_bars(found.means, "missed (%)", lambda means: 100 * means.miss_rate))
    page.figure(_bars(found.means, "device and edge (J a frame)", lambda means: means.energy_j))
    page.text("Misses in the last tenth of each interval, once the agents have adapted.")
    late = {name: 100 * _late_misses(curve) for name, curve in found.curves.items()}
    page.figure(_interval_bars(late, "missed (%)"), 300)
    for agent in ("q-learning", "sarsa"):
        page.text(f"The {MOST_CHOSEN} splits that {agent} chose most in each interval of the first run.")
        page.figure(_most_chosen(found, agent), 300)


def _add_hardware(page: Page, found: HardwareFindings) -> None:
    page.text(
        "Q-learning under Algorithm 2, in three intervals of 20 minutes. "
        f"In training it missed {found.trained_miss_rate:.1%}."
    )
    rows = [[name, *_hardware_cells(means)] for name, means in found.means.items()]
    page.table(HARDWARE_HEADINGS, rows)
    page.figure(_bars(found.means, "missed (%)", lambda means: 100 * means.miss_rate), 280)


def _scenario_cells(means: Means, applications: int) -> list[str]:
    missed = _with_interval(100 * means.miss_rate.reshape(applications, -1), 1)
    energies = means.device_j, means.edge_j, means.energy_j
    return [missed, *(_with_interval(joules.reshape(applications, -1), 2) for joules in energies)]


def _hardware_cells(means: Means) -> list[str]:
    missed = 100 * means.miss_rate
    kilojoules = (_by_interval(INTERVAL_FRAMES * joules / 1000) for joules in (means.device_j, means.edge_j))
    return [_by_interval(missed), _with_interval(missed, 1), *kilojoules]


def _late_misses(curve: Floats) -> Floats:
    """The miss rate in the last tenth of each interval."""
    by_interval = curve[:, CURVES.index("missed")].reshape(-1, WINDOWS_AN_INTERVAL)
    late: Floats = by_interval[:, -WINDOWS_AN_INTERVAL // 10 :].mean(1)
    return late


def _with_interval(values: Floats, digits: int) -> str:
    """Rows are independent of each other; what lies in one row is not."""
    return interval_text(mean_interval(values.mean(1)), lambda value: f"{max(value, 0):.{digits}f}")


def _by_interval(by_run_and_interval: Floats) -> str:
    return ", ".join(f"{value:.1f}" for value in by_run_and_interval.mean(0))


def _curves(curves: Mapping[str, Floats], frames: int) -> go.Figure:
    figure = make_subplots(len(CURVE_AXES), shared_xaxes=True, vertical_spacing=0.02)
    step = frames // WINDOWS_AN_INTERVAL
    for row, (title, factor) in enumerate(CURVE_AXES.items(), start=1):
        for (name, curve), colour in zip(curves.items(), PALETTE, strict=False):
            style = {"line": {"color": colour, "width": 1.2}, "legendgroup": name, "showlegend": row == 1}
            points = {"x0": step, "dx": step, "y": factor * curve[:, row - 1]}
            figure.add_scatter(**points, name=name, row=row, col=1, **style)
        figure.update_yaxes(title=title, row=row)
    for boundary in (frames, 2 * frames):
        figure.add_vline(boundary, line={"color": "grey", "dash": "dot", "width": 1})
    return figure.update_xaxes(title="step", row=len(CURVE_AXES))


def _bars(means: Mapping[str, Means], unit: str, pick: Callable[[Means], Floats]) -> go.Figure:
    return _interval_bars({name: pick(each).mean(0) for name, each in means.items()}, unit)


def _interval_bars(values: Mapping[str, Floats], unit: str) -> go.Figure:
    figure = go.Figure(layout={"yaxis_title": unit, "xaxis_title": "policy"})
    for number, heights in enumerate(np.transpose(list(values.values())), start=1):
        figure.add_bar(x=list(values), y=heights, name=f"interval {number}")
    return figure


def _most_chosen(found: ScenarioFindings, agent: str) -> go.Figure:
    figure = go.Figure(layout={"yaxis_title": "frames (%)", "xaxis_title": "split (device cut, edge cut)"})
    for number, uses in enumerate(found.uses[agent], start=1):
        splits = most_used(uses, MOST_CHOSEN)
        shares = [100 * uses[split] / uses.sum() for split in splits]
        figure.add_bar(x=list(map(str, splits)), y=shares, name=f"interval {number}")
    return figure
