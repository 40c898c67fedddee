"""The one CSV writer."""

import csv
import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tiercut.files.disk import PathLike, replacing

Rows = Iterable[Sequence[object]]

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def writing_csv(path: PathLike, columns: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Yield a function that appends a batch of rows. The file appears once the block ends without an error.

    Pass numbers as numbers: text that starts like a formula gets a quote mark, as in a spreadsheet.
    """
    with replacing(path) as file:

        def append(rows: Rows) -> None:
            text = io.StringIO()
            csv.writer(text).writerows(map(_as_text, rows))
            file.write(text.getvalue().encode(errors="backslashreplace"))

        append([columns])
        yield append


def write_csv(path: PathLike, columns: Sequence[str], rows: Rows) -> None:
    with writing_csv(path, columns) as append:
        append(rows)


def _as_text(row: Sequence[object]) -> list[object]:
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row
    ]
