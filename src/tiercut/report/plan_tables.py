"""Plans in words and table rows, for the terminal and the page alike."""

from collections.abc import Sequence

from tiercut.graphs.graph import TaskGraph
from tiercut.graphs.problem import Plan
from tiercut.planners.comparison import Means
from tiercut.report.summaries import interval_text

Table = tuple[list[str], list[list[str]]]

_PRICE_COLUMNS = ("planner", "profit", "time s", "energy J")


def describe_graph(graph: TaskGraph) -> str:
    system = {name: _rounded(value) for name, value in graph.system}
    delay = " with a round trip of {rtt_ms} ms" if graph.system.rtt_ms else ""
    return (
        f"{_counted(len(graph.tasks), 'task')} and {_counted(graph.edge_count, 'edge')}. "
        "The device does {device_rate} work/s at {device_watts} W, the edge {edge_rate}. "
        "The link is {uplink_mbps} Mbit/s up and {downlink_mbps} down" + delay + ". Alpha is {alpha}."
    ).format(**system)


def describe_gain(plan: Plan) -> str:
    return (
        f"With {plan.problem.transfers} transfers, {plan.planner} takes {_rounded(plan.time_s)} s and "
        f"{_rounded(plan.energy_j)} J; all on the device takes {_rounded(plan.local_time_s)} s and "
        f"{_rounded(plan.local_energy_j)} J."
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
    return [*_PRICE_COLUMNS, "tasks on the edge", "planning ms"], [_plan_row(plan) for plan in plans]


def _plan_row(plan: Plan) -> list[str]:
    price = f"{plan.profit:z.4f}", _rounded(plan.time_s), _rounded(plan.energy_j)
    return [plan.planner, *price, f"{plan.sides.sum():,}", _ms(plan.seconds)]


def means_table(all_means: Sequence[Means]) -> Table:
    return [*_PRICE_COLUMNS, "proved in rank order", "planning ms"], [*map(_means_row, all_means)]


def _means_row(means: Means) -> list[str]:
    profit = interval_text(means.profit, "{:z.4f}".format)
    time_s, energy_j = interval_text(means.time_s, _rounded), interval_text(means.energy_j, _rounded)
    proved = "" if means.proved is None else f"{round(means.proved * means.graphs):,} of {means.graphs:,}"
    return [means.planner, profit, time_s, energy_j, proved, _ms(means.seconds)]


def steps_table(plan: Plan) -> Table:
    rows = [[step.resource, step.name, f"{step.start_s:.6g}", f"{step.end_s:.6g}"] for step in plan.steps]
    return ["resource", "step", "start s", "end s"], rows


def _counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.4g}"


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f}"
