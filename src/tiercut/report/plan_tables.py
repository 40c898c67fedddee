"""Plans in words and table rows, for the terminal and the page alike."""

from collections.abc import Sequence

from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.problem import Plan
from tiercut.intervals import Interval
from tiercut.planners.comparison import Means

Table = tuple[list[str], list[list[str]]]


def describe_graph(graph: TaskGraph) -> str:
    system = graph.system
    delay = f" with {system.rtt_ms:g} ms RTT" if system.rtt_ms else ""
    return (
        f"{len(graph.tasks):,} tasks and {graph.edge_count:,} edges. The device does {system.device_rate:g} "
        f"work/s at {system.device_watts:g} W, the edge {system.edge_rate:g}. The link is "
        f"{system.uplink_mbps:g} Mbit/s up and {system.downlink_mbps:g} down{delay}. "
        f"Alpha is {system.alpha:g}."
    )


def describe_gain(plan: Plan) -> str:
    return (
        f"With {plan.problem.transfers} transfers, {plan.planner} takes {_figure(plan.time_s)} s and "
        f"{_figure(plan.energy_j)} J; all on the device takes {_figure(plan.local_time_s)} s and "
        f"{_figure(plan.local_energy_j)} J."
    )


def describe_bound(plan: Plan) -> str:
    assert plan.bound is not None
    if plan.proved:
        claim = f"no placement has more profit in the rank order than {plan.planner}'s"
        return f"Proved: {claim}. Another order may."
    return (
        f"Not proved: in the rank order, a placement may have up to {plan.bound - plan.profit:.2g} more "
        f"profit than {plan.planner}'s (bound {plan.bound:.4f})."
    )


def plans_table(plans: Sequence[Plan]) -> Table:
    columns = ["Planner", "Profit", "Time (s)", "Energy (J)", "Tasks on edge", "Planning (ms)"]
    return columns, [
        [
            p.planner,
            f"{p.profit:.4f}",
            _figure(p.time_s),
            _figure(p.energy_j),
            f"{p.sides.sum():,}",
            _ms(p.seconds),
        ]
        for p in plans
    ]


def means_table(all_means: Sequence[Means]) -> Table:
    columns = ["Planner", "Profit", "Time (s)", "Energy (J)", "Proved in rank order", "Planning (ms)"]
    return columns, [
        [
            means.planner,
            "{:.4f} [{:.4f}, {:.4f}]".format(*means.profit),
            _interval(means.time_s),
            _interval(means.energy_j),
            "" if means.proved is None else f"{round(means.proved * means.graphs):,} of {means.graphs:,}",
            _ms(means.seconds),
        ]
        for means in all_means
    ]


def steps_table(plan: Plan) -> Table:
    rows = [[step.resource, step.name, f"{step.start_s:.6g}", f"{step.end_s:.6g}"] for step in plan.steps]
    return ["Resource", "Step", "Start (s)", "End (s)"], rows


def _interval(interval: Interval) -> str:
    return "{} [{}, {}]".format(*map(_figure, interval))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f}"
