"""The one CSV writer. It takes columns, so that a library spells a whole array of numbers in one call."""

import csv
import io
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from tiercut.files.disk import PathLike, replacing

Column: TypeAlias = NDArray[Any] | Sequence[Hashable]

BATCH_ROWS = 2000  # their cells stay in the processor's cache
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def writing_csv(path: PathLike, names: Sequence[str]) -> Iterator[Callable[[Sequence[Column]], None]]:
    """Yield a function that appends columns of one length. The file appears once the block ends well.

    Pass numbers as numbers: text that starts like a formula gets a quote mark, as in a spreadsheet.
    """
    with replacing(path) as file:

        def append(columns: Sequence[Column]) -> None:
            for start in range(0, len(columns[0]), BATCH_ROWS):
                cells = [_cells(column[start : start + BATCH_ROWS]) for column in columns]
                file.write(b"\n".join(map(b",".join, zip(*cells, strict=True))) + b"\n")

        append([[name] for name in names])
        yield append


def write_csv(path: PathLike, names: Sequence[str], columns: Sequence[Column]) -> None:
    with writing_csv(path, names) as append:
        append(columns)


def _cells(column: Column) -> list[bytes]:
    values = column.tolist() if isinstance(column, np.ndarray) else column
    if isinstance(column, np.ndarray) and column.dtype.kind in "iuf":
        # JSON spells a float as exactly as `repr`, and several times faster.
        return to_json(values)[1:-1].replace(b"NaN", b"nan").replace(b"Infinity", b"inf").split(b",")
    return list(map(_cell, values))


@lru_cache(maxsize=1000, typed=True)
def _cell(value: Hashable) -> bytes:
    is_formula = isinstance(value, str) and value.startswith(_FORMULA_STARTS)
    line = io.StringIO()
    row = [f"'{value}" if is_formula else value, ""]  # alone, an empty cell would be quoted
    csv.writer(line).writerow(row)
    return line.getvalue().removesuffix(",\r\n").encode(errors="backslashreplace")
