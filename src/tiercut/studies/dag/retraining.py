"""Planners trained as the paper does it: one on the sets of Table II, and one more for each other rate."""

import logging
from collections.abc import Iterator
from pathlib import Path

import joblib

from tiercut.files.disk import make_folder
from tiercut.graphs.generator import PAPER_COUNTS
from tiercut.planners.neural.planner import NeuralPlanner
from tiercut.studies.dag.cases import SWEEPS, TABLES, Case
from tiercut.training.planner import require_torch, train_planner
from tiercut.training.recipes import Recipe, make_recipe


def retrained(
    spec: str | Recipe, test_graphs: int, seed: int, folder: Path, workers: int | None
) -> Iterator[tuple[str, list[Case], NeuralPlanner]]:
    """Each planner, with its name and its cases. Planners and checkpoints in `folder` are taken up."""
    require_torch()
    recipe, count = make_recipe(spec), test_graphs * PAPER_COUNTS["train"] // PAPER_COUNTS["test"]
    make_folder(folder)
    for name, cases in _trainings():
        path = folder / f"planner-{joblib.hash((cases, recipe.model_dump(), count, seed))}.onnx"
        if not path.exists():
            logging.getLogger("tiercut").info("Training for %s.", name)
            graphs = [graph for case in cases for graph in case.graphs("train", count, seed)]
            train_planner(path, graphs, recipe=recipe, transfers="always", workers=workers, seed=seed)
        yield name, cases, NeuralPlanner(path)


def _trainings() -> Iterator[tuple[str, list[Case]]]:
    for family, table in TABLES.items():
        yield f"{family} graphs", table
        yield from (
            (f"{family} at {case.mbps} Mbit/s", [case]) for case in SWEEPS[family] if case not in table
        )
