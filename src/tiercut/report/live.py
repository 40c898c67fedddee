"""The page of a live run."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import plotly.graph_objects as go

from tiercut.files.disk import PathLike
from tiercut.live.running import LiveRun
from tiercut.profiles.profile import Profile
from tiercut.report.encodings import add_encodings
from tiercut.report.frames import add_frames
from tiercut.report.page import PALETTE, Page, as_text
from tiercut.report.summaries import runs_table


def write_run_report(path: PathLike, runs: Mapping[str, LiveRun], title: str, conditions: str) -> None:
    """`runs` go by policy. `conditions` says what was emulated and what is estimated."""
    page = Page(title)
    page.text(conditions)
    page.table(*runs_table("policy", runs))
    profile = next((run.profile for run in runs.values() if run.profile), None)
    add_frames(page, {policy: run.log for policy, run in runs.items()}, len(profile.blocks) if profile else 0)
    if profile:
        page.heading("The model's cuts")
        page.text("A good cut is small and comes early. The first is the input, and the last the output.")
        page.figure(_cuts(profile))
        add_encodings(page, profile)
    page.save(path)


def _cuts(profile: Profile) -> go.Figure:
    done_ms = [0.0, *accumulate(block.ms.device for block in profile.blocks)]
    shared: dict[str, Any] = {
        "x": done_ms,
        "hovertext": [as_text(", ".join(cut.tensors)) for cut in profile.cuts],
        "text": [str(number) for number in range(len(profile.cuts))],
        "textposition": "top center",
        "cliponaxis": False,
    }
    raw_kb = [cut.raw_bytes / 1e3 for cut in profile.cuts]
    sent_kb = [cut.packings["lossless"].bytes / 1e3 for cut in profile.cuts]
    figure = go.Figure(layout={"xaxis_title": "device time before the cut (ms)", "yaxis_title": "size (kB)"})
    raw = {"name": "in memory, with the cut's number", "mode": "lines+markers+text", "line_color": PALETTE[7]}
    sent = {"name": "on the wire, lossless", "mode": "lines+markers", "line_color": PALETTE[0]}
    return figure.add_scatter(y=raw_kb, **raw, **shared).add_scatter(y=sent_kb, **sent, **shared)
