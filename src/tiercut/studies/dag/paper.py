"""The figures that the DAG paper publishes."""

from tiercut.graphs.generator import PAPER_SIZES

PAPER_MBPS = 10
SWEEP_MBPS = (4, 7, 10, 13, 16, 19)
SWEEP_TASKS = 12

# Table II, by our planners' names. Its Greedy column behaves as `greedy-finish` does.
_COLUMNS = {
    "neural": (0.543, 0.553, 0.558, 0.568, 0.569, 0.553, 0.567, 0.568),
    "exact": (0.546, 0.556, 0.563),
    "heft": (0.280, 0.322, 0.333, 0.357, 0.341, 0.318, 0.331, 0.390),
    "round-robin": (0.320, 0.337, 0.347, 0.356, 0.350, 0.333, 0.343, 0.380),
    "td": (0.428, 0.423, 0.441, 0.465, 0.453, 0.451, 0.506, 0.469),
    "random": (0.314, 0.324, 0.320, 0.357, 0.333, 0.332, 0.328, 0.373),
    "greedy-finish": (0.292, 0.320, 0.338, 0.362, 0.346, 0.326, 0.329, 0.389),
}
TABLE_II = {
    (planner, tasks): profit
    for planner, column in _COLUMNS.items()
    for tasks, profit in zip(PAPER_SIZES, column, strict=False)
}
