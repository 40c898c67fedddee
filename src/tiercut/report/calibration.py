"""The page of `tiercut calibrate`."""

import plotly.graph_objects as go

from tiercut.calibration.fit import HEADINGS, Calibration, Line
from tiercut.files.disk import PathLike
from tiercut.report.page import Page


def write_calibration_report(calibration: Calibration, path: PathLike) -> None:
    """Plot each fitted line with its readings."""
    page = Page("Energy calibration")
    page.table(HEADINGS, calibration.rows())
    if calibration.idle_watts:
        page.text(f"Energy is counted above the idle {calibration.idle_watts:.3g} W.")
    for heading, line, axis, scale in (
        ("Computing, priced by work", calibration.by_work, "work of one run (MFLOP)", 1),
        ("Computing, priced by time", calibration.by_time, "time of one run (ms)", 1e3),
        ("Sending", calibration.radio, "time of one transfer (ms)", 1e3),
    ):
        if line:
            page.heading(heading)
            page.figure(_figure(line, axis, scale), height_px=300)
    page.save(path)


def _figure(line: Line, axis: str, scale: float) -> go.Figure:
    xaxis, yaxis = ({"title": title, "rangemode": "tozero"} for title in (axis, "energy of one run (J)"))
    figure = go.Figure(layout={"xaxis": xaxis, "yaxis": yaxis | {"exponentformat": "SI"}})
    end = max(line.amounts)
    figure.add_scatter(x=[0, end * scale], y=[0, end * line.slope], mode="lines", name="fit")
    amounts = [amount * scale for amount in line.amounts]
    figure.add_scatter(x=amounts, y=line.joules, mode="markers", marker={"size": 9}, name="measured")
    return figure
