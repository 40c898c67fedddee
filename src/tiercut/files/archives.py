"""Arrays with a JSON header in one .npz file, without pickle."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tiercut.errors import InputError
from tiercut.files.disk import PathLike, read_bytes, replacing

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

HEADER = "header.json"


def save_archive(path: PathLike, header: str, arrays: Arrays) -> None:
    with replacing(path) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays, **{HEADER: np.array(header.encode())})


def load_archive(path: PathLike, kind: str, max_mb: float) -> tuple[str, Arrays]:
    """The header and the arrays. The limit holds for their unpacked size too."""
    content = io.BytesIO(read_bytes(path, max_mb))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > max_mb * 1e6:
            raise ValueError(f"it unpacks to more than the limit of {max_mb:g} MB")
        with np.lib.npyio.NpzFile(content, allow_pickle=False) as archive:
            arrays = {name: np.asarray(archive[name]) for name in archive.files}
        return bytes(arrays.pop(HEADER).item()).decode(), arrays
    except KeyError:
        raise InputError(f"{path} cannot be read as a {kind}: it holds other arrays.") from None
    except (zipfile.BadZipFile, zlib.error, ValueError, TypeError, EOFError, MemoryError) as error:
        raise InputError(f"{path} cannot be read as a {kind}: {error}.") from None
