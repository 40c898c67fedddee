"""How many of the paper's 800 independent test graphs `exact` proves in its default second."""

import numpy as np

from benchmarks.harness import Row
from tiercut.graphs.generator import PAPER_SIZES, paper_set
from tiercut.planners.registry import plan


def measure():
    sets = [list(paper_set("test", tasks)) for tasks in PAPER_SIZES]
    for transfers, target in ("always", "95%"), ("crossing", "90%"):
        plans = [[plan(graph, "exact", transfers) for graph in graphs] for graphs in sets]
        proved = 100 * np.mean([[each.proved for each in row] for row in plans], axis=1)
        what = f"exact, {transfers}, 800 graphs of 12 to 40 tasks"
        yield Row(f"{what}: proved", proved.mean(), "%", target=target)
        yield Row(f"{what}: proved at the worst size ({PAPER_SIZES[proved.argmin()]})", proved.min(), "%")
        median_ms = np.median([each.seconds for each in plans[-1]]) * 1e3
        yield Row(f"{what}: median time of the 100 largest", median_ms, "ms")
        yield Row(f"{what}: largest gap", max(p.bound - p.profit for row in plans for p in row), "profit")
