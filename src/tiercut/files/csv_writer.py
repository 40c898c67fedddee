"""The one CSV writer."""

import csv
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from tiercut.files.disk import PathLike, replacing

Rows = Iterable[Sequence[object]]

BATCH_ROWS = 500
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def writing_csv(path: PathLike, columns: Sequence[str]) -> Iterator[Callable[[Rows], None]]:
    """Yield a function that appends a batch of rows. The file appears once the block ends without an error.

    Pass numbers as numbers: text that starts like a formula gets a quote mark, as in a spreadsheet.
    """
    with replacing(path) as file:

        def append(rows: Rows) -> None:
            remaining = iter(rows)
            while batch := list(itertools.islice(remaining, BATCH_ROWS)):
                file.write(_formatted(batch))

        append([columns])
        yield append


def write_csv(path: PathLike, columns: Sequence[str], rows: Rows) -> None:
    with writing_csv(path, columns) as append:
        append(rows)


def _formatted(rows: list[Sequence[object]]) -> bytes:
    texts = {cell for cell in itertools.chain.from_iterable(rows) if isinstance(cell, str)}
    has_formula = any(text.startswith(_FORMULA_STARTS) for text in texts)
    lines = io.StringIO()
    csv.writer(lines).writerows(map(_as_text, rows) if has_formula else rows)
    return lines.getvalue().encode(errors="backslashreplace")


def _as_text(row: Sequence[object]) -> list[object]:
    return [
        f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell for cell in row
    ]
