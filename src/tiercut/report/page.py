"""One offline HTML page of text, tables and Plotly figures."""

import base64
import gzip
import html
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import jinja2
import plotly.graph_objects as go
from plotly.offline import get_plotlyjs

from tiercut.files.disk import PathLike, write_text

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ["#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#999999", "#F0E442"]
TIER_COLOURS = {"device": PALETTE[0], "edge": PALETTE[1], "cloud": PALETTE[2]}
MISS_COLOUR = PALETTE[3]

_AXIS = {
    "gridcolor": "#e8e8e8",
    "zerolinecolor": "#ccc",
    "automargin": True,
    "ticklabelstandoff": 3,
    "title": {"standoff": 8, "font": {"size": 13}},
}
_THEME = go.layout.Template(
    layout={
        "colorway": PALETTE,
        "font": {"family": "system-ui, sans-serif", "size": 13},
        "margin": {"l": 50, "r": 15, "t": 30, "b": 45},
        "paper_bgcolor": "rgba(0, 0, 0, 0)",
        "plot_bgcolor": "rgba(0, 0, 0, 0)",
        "legend": {"orientation": "h", "yanchor": "bottom", "y": 1.02, "x": 0, "tracegroupgap": 0},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
)


def as_text(name: object) -> str:
    """Plotly reads tags in its labels, so a name from a user's file goes through here first."""
    return html.escape(str(name), quote=False)


class Page:
    """Collects blocks in reading order. Text and table cells are escaped."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.blocks: list[dict[str, Any]] = []

    def heading(self, text: str) -> None:
        self.blocks.append({"heading": text})

    def text(self, text: str) -> None:
        self.blocks.append({"text": text})

    def table(self, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        self.blocks.append({"columns": columns, "rows": list(rows)})

    def figure(self, figure: go.Figure, height_px: int = 360, min_width_px: int = 0) -> None:
        """On a screen that is narrower than `min_width_px`, the figure scrolls."""
        figure.update_layout(template=_THEME, height=height_px)
        described = figure.to_json()  # escapes "<", so it cannot end its script tag
        self.blocks.append({"figure": described, "min_width_px": min_width_px})

    def save(self, path: PathLike) -> None:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("tiercut.report", ""), autoescape=True)
        page = templates.get_template("page.html")
        write_text(path, page.render(title=self.title, blocks=self.blocks, plotly_gzip=_plotly_gzip()))


@cache
def _plotly_gzip() -> str:
    """Plotly's script is most of a page's size; the browser unpacks it."""
    return base64.b64encode(gzip.compress(get_plotlyjs().encode(), 4, mtime=0)).decode()
