from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from tiercut.cli import live_options as live
from tiercut.cli import model_options, options, pipelines
from tiercut.cli.output import progress_bar, say, show_json, show_table
from tiercut.errors import InputError

if TYPE_CHECKING:
    from tiercut.live.running import LiveRun


def run(
    model: Annotated[
        Path, Argument(metavar="MODEL", help="An ONNX file, or app.py:pipeline.", show_default=False)
    ],
    inputs: Annotated[
        list[Path] | None,
        Argument(
            metavar="INPUT...", help=".npy or .npz files, images, or folders of them.", show_default=False
        ),
    ] = None,
    normalize: live.Normalize = None,
    bgr: live.Bgr = False,
    shapes: model_options.Shapes = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="DIR", help="Save each frame's outputs here, as an .npz file."),
    ] = None,
    edge: live.Edge = None,
    keys: live.Keys = None,
    plaintext: live.Plaintext = False,
    policies: options.Policies = None,
    planners: Annotated[
        list[str] | None,
        Option("--planner", metavar="NAME", help="For a pipeline, as in `tiercut plan`. Repeat to compare."),
    ] = None,
    deadline_ms: options.DeadlineMs = None,
    miss_budget: options.MissBudget = 0.01,
    objective: options.Objective = None,
    on_late: Annotated[
        str, Option(metavar="finish|raise", help="`raise` drops a frame at its deadline.")
    ] = "finish",
    min_device_cut: options.MinDeviceCut = 0,
    tolerance: live.Tolerance = 0.0,
    measure: live.Measure = "relative",
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Where the policy keeps what it learns.")
    ] = None,
    profile: Annotated[
        Path | None, Option(metavar="FILE", help="Use this profile instead of measuring one.")
    ] = None,
    fps: Annotated[float | None, Option(help="Frames a second. By default, one after another.")] = None,
    frames: options.Frames = None,
    seed: options.Seed = 0,
    edge_link: options.EdgeLink = None,
    cloud_link: options.CloudLink = None,
    rtt_ms: options.RttMs = None,
    slowdown: live.Slowdown = None,
    rule: model_options.Rule = "spread",
    count: model_options.Count = 12,
    providers: model_options.Providers = None,
    threads: model_options.Threads = None,
    log: options.LogFile = None,
    report: options.ReportFile = None,
    as_json: options.AsJson = False,
) -> None:
    """Run frames through a model or a pipeline, live, and move the work as the links change."""
    given = dict(locals())
    from tiercut.live.comparing import LiveComparison
    from tiercut.live.running import conditions

    if pipelines.names_pipeline(model):
        pipelines.run(run, given)
        return
    pipelines.refuse(run, given, ["planners"], "is for pipelines; a model is split by --policy")
    if not inputs:
        raise InputError("After the model, name its input: .npy or .npz files, images, or folders of them.")
    options.check_outputs(
        [log, report, state], [model, *inputs, profile, edge_link, cloud_link, *(policies or ())]
    )
    runtime = model_options.runtime_options(providers, threads)
    feeds = live.file_feeds(model, inputs, runtime, normalize, bgr, shapes)
    shared = {"keys": keys, "plaintext": plaintext, "providers": runtime.providers, "threads": threads}
    goal = {"deadline_ms": deadline_ms, "miss_budget": miss_budget, "objective": objective}
    cutting = {"profile": profile, "min_device_cut": min_device_cut, "cut_rule": rule, "cut_count": count}
    others = {"on_late": on_late, "tolerance": tolerance, "measure": measure, "state": state, "seed": seed}
    comparison = LiveComparison(
        model, feeds, policies or ["adaptive"], frames, fps, output, shared | goal | cutting | others
    )
    with live.reach(model, edge, edge_link, cloud_link, rtt_ms, slowdown, **shared) as reached:
        with live.stopping_on_interrupt() as stop, progress_bar("Frames") as on_progress:
            runs = comparison.run(reached, on_progress, stop)
        note = conditions(reached)
    say(note)
    show_runs(runs, as_json)
    _save(runs, log, report, f"{model.name}, live", note)


def show_runs(runs: Mapping[str, "LiveRun"], as_json: bool) -> None:
    from tiercut.report.summaries import runs_table

    if as_json:
        for policy, each in runs.items():
            show_json({"policy": policy, **each.summary})
    else:
        show_table(*runs_table("policy", runs))


def _save(runs: Mapping[str, Any], log: Path | None, report: Path | None, title: str, note: str) -> None:
    if log:
        from tiercut.profiles.log import write_logs

        write_logs(log, {policy: each.log for policy, each in runs.items()})
        say(f"Saved the log as {log}")
    if report:
        from tiercut.report.live import write_run_report

        write_run_report(report, runs, title, note)
        say(f"Saved the report as {report}")
