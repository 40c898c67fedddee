import shutil
from itertools import pairwise, product

from tests.browser import overlapping_labels
from tiercut.graphs.graph import TaskGraph
from tiercut.planners.registry import plan
from tiercut.report.page import Page
from tiercut.report.task_graph import add_graph


def levelled(depth, width):
    levels = [[f"{level}_{place}_NORMALISE_SAMPLES" for place in range(width)] for level in range(depth)]
    return TaskGraph(
        tasks=[{"id": name, "work": 1} for level in levels for name in level],
        edges=[{"from": a, "to": b} for above, below in pairwise(levels) for a, b in product(above, below)],
    )


def test_labels_do_not_overlap_on_a_phone(tmp_path, need):
    page = Page("Graphs")
    for depth, width in (1, 1), (40, 1), (2, 30), (8, 8), (9, 7):
        add_graph(page, plan(levelled(depth, width), "round-robin"))
    page.save(tmp_path / "page.html")
    chromium = need(shutil.which("chromium"), "chromium on the PATH")
    assert overlapping_labels(chromium, tmp_path / "page.html") == []
