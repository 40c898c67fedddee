"""What commands print: results on standard output, progress and warnings on standard error."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table

PIPE_COLUMNS = 200

# No markup, and no control characters: names from users' files stay text.
_stdout = Console(markup=False, emoji=False, highlight=False)
_stderr = Console(markup=False, emoji=False, highlight=False, stderr=True)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def _plain(value: object) -> str:
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], str(value))


def show(text: str) -> None:
    """Print a result."""
    _stdout.print(_plain(text), soft_wrap=True)


def say(text: str) -> None:
    """Print a remark that is not the result."""
    _stderr.print(_plain(text), soft_wrap=True)


def show_json(result: Mapping[str, Any]) -> None:
    """Print one object on one line. JSON has no NaN or infinity, so those become null."""
    print(json.dumps(_finite(result), allow_nan=False), flush=True)


def _finite(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def show_table(columns: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    """Print rows of formatted cells. Columns of numbers are set to the right."""
    cells = [[_plain(cell) for cell in row] for row in rows]
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, column in enumerate(columns):
        is_text = any(row[index][:1].isalpha() or row[index][:1] in ("/", "(", ".") for row in cells)
        table.add_column(_plain(column), justify="left" if is_text else "right", overflow="fold")
    for row in cells:
        table.add_row(*row)
    if title:
        show(title)
    (_stdout if _stdout.is_terminal else Console(markup=False, emoji=False, width=PIPE_COLUMNS)).print(table)


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield the `on_progress(done, total)` that long library calls take."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(
        *columns, console=_stderr, transient=True, refresh_per_second=4, disable=not _stderr.is_terminal
    ) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())
