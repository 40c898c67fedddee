"""Finished runs on disk, so that an interrupted sweep resumes."""

import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import tiercut
from tiercut.files.archives import load_archive, save_archive
from tiercut.files.disk import PathLike, make_folder

MAX_MB = 1000

Result = dict[str, Any]


class Kept:
    """One file a run, named by its function, its job and tiercut's code: a result is never stale."""

    def __init__(self, folder: PathLike, function: Callable[..., Result]) -> None:
        self.folder = Path(folder)
        self.salt = _code_digest(), function.__module__, function.__qualname__
        make_folder(self.folder)

    def path_of(self, job: object) -> Path:
        return self.folder / f"{joblib.hash((self.salt, job))}.npz"


def load_result(path: Path) -> Result | None:
    try:
        header, arrays = load_archive(path, "finished run", MAX_MB)
        return {**json.loads(header), **arrays}
    except ValueError:  # missing or damaged, and so to be run again
        return None


def save_result(path: Path, result: Result) -> None:
    arrays = {name: value for name, value in result.items() if isinstance(value, np.ndarray)}
    others = {name: value for name, value in result.items() if name not in arrays}
    save_archive(path, json.dumps(others), arrays)


@functools.cache
def _code_digest() -> str:
    sources = sorted(Path(tiercut.__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
