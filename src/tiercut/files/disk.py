"""Reading with a size limit, and writing a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from tiercut.errors import InputError

PathLike = str | Path


def read_bytes(path: PathLike, max_mb: float) -> bytes:
    max_bytes = int(max_mb * 1e6)
    try:
        with Path(path).open("rb") as file:
            # A pipe has no size, so the read is bounded as well.
            too_large = os.fstat(file.fileno()).st_size > max_bytes
            content = b"" if too_large else file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if too_large or len(content) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_mb:g} MB for this kind of file.")
    return content


def read_text(path: PathLike, max_mb: float) -> str:
    return decoded(read_bytes(path, max_mb), path)


def decoded(content: bytes, path: PathLike) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} is not UTF-8 text (see line {line}). Save it as UTF-8.") from None


def check_writable(path: PathLike) -> None:
    """Fail before long work whose result could not be saved."""
    folder = Path(path).parent
    _check_replaceable(path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {folder} is missing or read-only.")


@contextmanager
def replacing(path: PathLike, permissions: int = 0o666) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once the block has ended without an error."""
    _check_replaceable(path)
    target = Path(path).resolve()
    partial = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}")
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def make_folder(path: PathLike) -> Path:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}.") from None
    return Path(path)


def _check_replaceable(path: PathLike) -> None:
    if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113 - these never raise
        kind = "a folder" if Path(path).is_dir() else "a device or a pipe"
        raise InputError(f"Cannot write {path}: it is {kind}. Name a file.")
