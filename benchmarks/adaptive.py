"""`adaptive` in simulation, beside the oracle and Neurosurgeon: 3,000 frames from a cold start.

`python -m benchmarks.adaptive` prints the table of docs/adaptive.md.
"""

import statistics
import time
import timeit
from functools import cache

import tiercut
from benchmarks.harness import SHARED, Row
from tiercut.policies.contract import Setting, Situation
from tiercut.policies.goal import make_goal
from tiercut.policies.registry import make_policy
from tiercut.policies.steps import for_python, start
from tiercut.profiles.actions import list_actions
from tiercut.profiles.record import FrameRecord
from tiercut.traces import Trace, read_trace

FRAMES = 3000
HALF_READINGS = {"reading_bias": 0.5, "reading_sigma": 0.35}
SLOWDOWN = (
    tiercut.Phase(1500),
    tiercut.Phase(100, slowdown=(1.2, 1.2, 1)),
    tiercut.Phase(1400, slowdown=(1.2, 1.2, 1)),
)
TUNED_ON = ("lab", "campus")


@cache
def pairs():
    """Edge link and cloud link. `adaptive` was designed on the first two, and checked on the others."""
    data = SHARED / "data" / "traces"
    lab, speedtest, campus, walking = (
        read_trace(SHARED / "reference" / "traces" / f"{name}.txt")
        for name in ("lab-wifi", "speedtest-5g", "campus-wifi", "walking-5g")
    )
    gophers = data / "5gophers-mobility"
    others = {
        "Lumos5G driving": read_trace(data / "lumos5g-two-column" / "5g_trace_1_driving"),
        "Lumos5G walking": read_trace(data / "lumos5g-two-column" / "5g_trace_4_walking"),
        "5Gophers walking": read_trace(gophers / "walking-trace.csv", "throughput_mbps", period_s=1),
        **{
            f"5Gophers driving, {carrier}": read_trace(
                gophers / "car-driving-trace-1.csv", f"{carrier}_throughput_mbps", period_s=1
            )
            for carrier in ("Sprint", "TMobile", "Verizon")
        },
        "office WiFi": Trace.joined(
            [read_trace(file) for file in sorted(data.glob("wifi-solis/wifi_office*"))]
        ),
    }
    return {"lab": (lab, speedtest), "campus": (campus, walking)} | {
        name: (trace, walking) for name, trace in others.items()
    }


@cache
def hard_pairs():
    """Looped, each of these drops ninefold or more just after every 51st frame has begun."""
    files = ("HUCKLEBERRY_830-run64681-iPerf.json", "PXBMN-run60307-iPerf.json")
    traces = (read_trace(SHARED / "data" / "traces" / "iperf3-json-5g" / file) for file in files)
    return {f"iperf3, {number}": (trace, pairs()["campus"][1]) for number, trace in enumerate(traces, 1)}


@cache
def played(pair, policy="adaptive", profile="yolov5n", **options):
    edge_link, cloud_link = (pairs() | hard_pairs())[pair]
    return tiercut.simulate(
        profile,
        policy,
        edge_link=edge_link,
        cloud_link=cloud_link,
        deadline_ms=500,
        fps=1.7,
        frames=FRAMES,
        **options,
    )


def missed(*arguments, **options):
    return 100 * played(*arguments, **options).summary["miss_rate"]


def joules(*arguments, **options):
    return played(*arguments, **options).summary["device_j"]


def missed_when_slowed(pair, policy):
    return 100 * played(pair, policy, scenario=SLOWDOWN).phases[-1]["miss_rate"]


def step_us():
    """Probe, choose and learn through Python, as a session calls them, on the frames of a simulated run."""
    profile, goal = tiercut.load_profile("yolov5n"), make_goal(500)
    steps = for_python(start(make_policy("adaptive"), Setting(profile, list_actions(profile), goal)))
    log = played("lab", log=True).log[list(FrameRecord._fields)].tolist()
    frames = [(Situation(row[0], row[1], goal, 0.0, 0.0), FrameRecord(*row)) for row in log]

    def decide():
        for situation, record in frames:
            steps.probe(situation)
            steps.choose(situation)
            steps.learn(situation, record)

    return statistics.median(timeit.repeat(decide, number=1, timer=time.thread_time)) * 1e6 / FRAMES


def measure():
    for budget in (1, 5):
        for readings, options in (("", {}), (", probes read half", HALF_READINGS)):
            worst = max(missed(pair, miss_budget=budget / 100, **options) for pair in pairs())
            yield Row(
                f"adaptive: misses at a {budget}% budget, worst of 9 trace pairs{readings}",
                worst,
                "%",
                target=f"<= {budget}%",
            )
    all_local_j = tiercut.load_profile("yolov5n").all_local_j
    ratios = [
        joules(pair) / joules(pair, "oracle")
        for pair in pairs()
        if joules(pair, "oracle") <= 0.8 * all_local_j
    ]
    what = f"adaptive: device energy over the oracle's, {len(ratios)} pairs"
    yield Row(f"{what}, mean", statistics.fmean(ratios), "x", target="<= 1.2x")
    yield Row(f"{what}, worst", max(ratios), "x", target="<= 1.3x")
    ours = statistics.fmean(joules(pair, profile="yolov5n-packed", miss_budget=0.003) for pair in TUNED_ON)
    for profile, target in (("yolov5n", "2x"), ("yolov5n-packed", "")):
        theirs = statistics.fmean(joules(pair, "neurosurgeon-latency", profile) for pair in TUNED_ON)
        what = "adaptive on yolov5n-packed, 0.3% budget: device energy"
        yield Row(what, ours, "J", f"Neurosurgeon on {profile}", theirs, target=target)
    gap = max(missed_when_slowed(pair, "adaptive") - missed_when_slowed(pair, "oracle") for pair in pairs())
    yield Row(
        "adaptive: misses above the oracle's after a 20% slowdown, worst pair", gap, "points", target="<= 2"
    )
    yield Row("adaptive: probe, choose and learn at 105 actions", step_us(), "µs", target="< 100 µs")


def print_tables():
    def both(*arguments, **options):
        return f"{missed(*arguments, **options):.2f}%, {joules(*arguments, **options):.2f} J"

    for pair in pairs() | hard_pairs():
        slowed = (f"{missed_when_slowed(pair, policy):.1f}%" for policy in ("adaptive", "oracle"))
        cells = (
            f"{joules(pair, 'oracle'):.2f} J",
            both(pair, "neurosurgeon-latency"),
            f"{both(pair)} ({joules(pair) / joules(pair, 'oracle'):.2f}x)",
            both(pair, miss_budget=0.05),
            both(pair, **HALF_READINGS),
            " / ".join(slowed),
        )
        print(f"| {pair} | {' | '.join(cells)} |")
    print()
    for policy, profile in (
        ("neurosurgeon-latency", "yolov5n"),
        *((policy, "yolov5n-packed") for policy in ("neurosurgeon-latency", "adaptive", "oracle")),
    ):
        cells = (both(pair, policy, profile, miss_budget=0.003) for pair in TUNED_ON)
        print(f"| `{policy}` | `{profile}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    print_tables()
