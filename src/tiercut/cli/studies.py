"""What `tiercut study eyewear` and `tiercut study dag` do with their results."""

from pathlib import Path
from typing import TYPE_CHECKING

from tiercut.cli.output import say, show_json, show_table

if TYPE_CHECKING:
    from tiercut.studies.dag.study import DagStudy
    from tiercut.studies.eyewear.study import EyewearStudy


def show_and_save(study: "DagStudy | EyewearStudy", report: Path, as_json: bool) -> None:
    if as_json:
        show_json(study.summary())
    else:
        show_table(*study.table(), study.description)
    study.write_report(report)
    say(f"Saved the report as {report}")
