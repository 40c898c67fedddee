"""A3C in rounds. Within one the workers run asynchronously; between two, we validate and checkpoint."""

import logging
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from joblib import Parallel, delayed

from tiercut.errors import InputError
from tiercut.planners.neural.saved import Checkup, PlannerRecord
from tiercut.training.checkpoint import resume, save_checkpoint
from tiercut.training.export import export
from tiercut.training.validation import Validation
from tiercut.training.worker import Job, on_one_core, post, work, worker_in

ROUNDS = 25
LONGEST_ROUND_S = 30
logger = logging.getLogger("tiercut")


@on_one_core()
def run_a3c(
    job: Job, record: PlannerRecord, output: Path, workers: int, on_progress: Callable[[int, int], None]
) -> None:
    checkpoint = output.with_name(f"{output.name}.checkpoint")
    with _workplace(job) as folder, Parallel(n_jobs=workers, backend="loky", batch_size=1) as parallel:
        agent, shared = worker_in(folder).agent, worker_in(folder).shared
        shared.take_from(agent)
        if checkpoint.exists():
            record = resume(checkpoint, shared, record)
            logger.info("Resuming from %s, after %d updates.", checkpoint, shared.updates)
        validation = Validation(job.lessons.validation())
        if not record.curve:  # this also compiles, once for all the workers
            record.curve.append(validation.check(agent, 0, 0))
        started = time.time() - record.curve[-1].seconds
        while (progress := job.progress(shared.updates, time.time() - started)) < 1:
            end = min(progress + 1 / ROUNDS, 1), time.time() + LONGEST_ROUND_S
            parallel(delayed(work)(folder, slot, started, *end) for slot in range(workers))
            shared.copy_to(agent)
            record.curve.append(validation.check(agent, shared.updates, time.time() - started))
            save_checkpoint(checkpoint, shared, record)
            _report(job, record.curve[-1], on_progress)
        shared.copy_to(agent)
        export(agent, record, output)
    checkpoint.unlink(missing_ok=True)


@contextmanager
def _workplace(job: Job) -> Iterator[Path]:
    """A private folder for what the workers share. The caller's PyTorch is left as it was."""
    _check_device(job.device)
    with (
        tempfile.TemporaryDirectory(dir=_memory_folder(), ignore_cleanup_errors=True) as name,
        torch.random.fork_rng([]),
    ):
        try:
            torch.default_generator.manual_seed(job.seed)
            post(job, Path(name))
            yield Path(name)
        finally:
            worker_in.cache_clear()


def _memory_folder() -> Path | None:
    """A mapped file on a disk is written back again and again. Containers often have too little of this."""
    folder = Path("/dev/shm")
    return folder if os.access(folder, os.W_OK) and shutil.disk_usage(folder).free > 2e9 else None


def _check_device(device: str) -> None:
    try:
        torch.zeros(1, device=device).cpu()
    except (RuntimeError, AssertionError, ImportError) as error:  # a build without CUDA asserts
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(f"PyTorch cannot use the device {device!r}: {cause}. Try cpu.") from None


def _report(job: Job, checkup: Checkup, on_progress: Callable[[int, int], None]) -> None:
    logger.info("%s", checkup)
    total = job.recipe.updates if job.seconds is None else round(job.seconds)
    on_progress(min(checkup.updates if job.seconds is None else round(checkup.seconds), total), total)
