"""The state of an unfinished training, as tensors and plain values that load without pickle."""

import pickle
from pathlib import Path

import torch

from tiercut.errors import InputError
from tiercut.files.disk import replacing
from tiercut.planners.neural.saved import PlannerRecord
from tiercut.training.shared import Shared


def save_checkpoint(path: Path, shared: Shared, record: PlannerRecord) -> None:
    state = {"tensors": shared.tensors, "counts": torch.from_numpy(shared.counts)}
    with replacing(path) as file:
        torch.save(state | {"record": record.model_dump_json()}, file)


def resume(path: Path, shared: Shared, wanted: PlannerRecord) -> PlannerRecord:
    """Load the state into `shared`, and return the record with its curve so far."""
    try:
        state = torch.load(path, weights_only=True)
        record = PlannerRecord.parse(state["record"], path)
        _check_same_training(path, record, wanted)
        shared.tensors.copy_(state["tensors"])
        shared.counts[:] = state["counts"]
    except (OSError, EOFError, RuntimeError, LookupError, TypeError, pickle.UnpicklingError):
        raise InputError(f"{path} is not a checkpoint, or is cut short. Delete it to start afresh.") from None
    return record


def _check_same_training(path: Path, found: PlannerRecord, wanted: PlannerRecord) -> None:
    for name, value in wanted.training.items():
        if found.training.get(name) != value:
            raise InputError(
                f"{path} holds an unfinished training with {name} {found.training.get(name)}, not {value}. "
                "Repeat its settings to resume it, or delete it to start afresh."
            )
