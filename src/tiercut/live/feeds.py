"""Feeds from files, and outputs to files."""

import logging
import re
import zipfile
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from tiercut.errors import InputError
from tiercut.files.disk import PathLike, replacing
from tiercut.live.images import IMAGE_SUFFIXES, ImageReader
from tiercut.model.feeds import check_feed, feed_bytes

log = logging.getLogger("tiercut")

ARRAY_SUFFIXES = (".npy", ".npz")
MAX_ARRAY_BYTES = 2 << 30
KEPT_BYTES = 256 << 20


class FileFeeds(Sequence[dict[str, Any]]):
    """One feed a file, read when it is asked for. `session` is whatever has the model's `get_inputs()`."""

    def __init__(
        self,
        session: Any,
        paths: Sequence[PathLike],
        normalize: str | None = None,
        bgr: bool = False,
        shape: Sequence[int] | None = None,
    ) -> None:
        self.paths = [file for path in paths for file in _files(Path(path))]
        self._session, self._image_options = session, (normalize, bgr, shape)
        self._kept: dict[Path, dict[str, Any]] = {}
        self._kept_bytes = 0

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:  # type: ignore[override]
        path = self.paths[index]
        if path in self._kept:
            return self._kept[path]
        feed = self._read(path)
        try:
            feed = check_feed(self._session, feed)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if self._kept_bytes < KEPT_BYTES:
            self._kept[path] = feed
            self._kept_bytes += feed_bytes(feed)
        return feed

    def _read(self, path: Path) -> dict[str, Any]:
        if path.suffix.lower() in IMAGE_SUFFIXES:
            return {self._only_input(path).name: self._images.read(path)}
        arrays = read_arrays(path)
        return arrays if isinstance(arrays, dict) else {self._only_input(path).name: arrays}

    @cached_property
    def _images(self) -> ImageReader:
        return ImageReader(self._session.get_inputs()[0], *self._image_options)

    def _only_input(self, path: Path) -> Any:
        inputs = self._session.get_inputs()
        if len(inputs) != 1:
            names = ", ".join(each.name for each in inputs)
            raise InputError(
                f"{path} holds one input, but there are several: {names}. Use an .npz file of those."
            )
        return inputs[0]


def read_arrays(path: Path) -> Any:
    """The array of an .npy file, or the dict of an .npz file."""
    try:
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if isinstance(loaded, np.ndarray):
                return loaded
            if sum(member.file_size for member in loaded.zip.infolist()) > MAX_ARRAY_BYTES:
                raise ValueError(f"it unpacks to more than the limit of {MAX_ARRAY_BYTES:,} bytes")
            return dict(loaded)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        cause = "it does not hold plain NumPy arrays" if "pickle" in str(error) else str(error).rstrip(".")
        raise InputError(f"{path} cannot be read: {cause}.") from None


def save_outputs(path: PathLike, outputs: Mapping[str, Any]) -> None:
    """An .npz file. `numpy.savez` would take an output named `file` for its own argument."""
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, value in outputs.items():
            array = np.asarray(value)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.astype(str) if array.dtype == object else array, allow_pickle=False)


def _files(path: Path) -> list[Path]:
    known = (*IMAGE_SUFFIXES, *ARRAY_SUFFIXES)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    listed = sorted(path.glob("[!.]*"), key=_counting_order) if path.is_dir() else [path]
    if not (files := [each for each in listed if each.suffix.lower() in known]):
        raise InputError(f"{path}: found no input file. Those end in {', '.join(known)}.")
    if others := sorted(set(listed) - set(files)):  # such as a phone's .heic photos
        message = "%s: left out %d of %d entries, such as %s. Inputs end in %s."
        log.info(message, path, len(others), len(listed), others[0].name, ", ".join(known))
    return files


def _counting_order(path: Path) -> tuple[str, str]:
    """`frame2` comes before `frame10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name), path.name
