"""The one table reader: delimited text as people and spreadsheets save it."""

import codecs
import csv
import io
import math
import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tiercut.errors import InputError
from tiercut.files.dialects import SPACES, Dialect, dialect_of
from tiercut.files.disk import PathLike, decoded, read_bytes
from tiercut.files.numerals import decimal_mark, is_missing, is_number, to_number

MAX_MB, MAX_COLUMNS, MAX_AMOUNT = 1000, 1000, 1e15
SAMPLE_ROWS = 1000


class Table:
    """Rows of values without the title, the header and empty rows. Rows and columns count from 0."""

    def __init__(self, source: PathLike, frame: pd.DataFrame, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.columns = dialect.header + [""] * (dialect.width - len(dialect.header))
        self.filled = [column for column in range(dialect.width) if frame[column].notna().any()]
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, *names: str) -> int | None:
        """The column with one of these names, whatever its letter case, spaces and punctuation."""
        keys = set(map(_key, names)) - {""}
        found = [k for k, column in enumerate(self.columns) if _key(column) in keys]
        if len(found) > 1 and len(names) == 1:  # `Mbps` is not `MBps`
            found = [k for k in found if self.columns[k] in names] or found
        if len(found) > 1:
            raise InputError(
                f"{self.source}: columns {found[0] + 1} and {found[1] + 1} both give {names[0]}."
            )
        return found[0] if found else None

    def place(self, row: int) -> str:
        """The file and the line of a row, for a message."""
        return f"{self.source}, line {self._frame.index[row] + self.dialect.lines_above + 1}"

    def cell(self, row: int, column: int) -> str:
        return self.texts(column, slice(row, row + 1)).iloc[0]

    def texts(self, column: int, rows: slice = slice(None)) -> "pd.Series[str]":
        return self._frame[column].iloc[rows].astype(object).fillna("").astype(str).str.strip()

    def sample(self, column: int) -> list[str]:
        """The first cells that are neither empty nor stand-ins such as N/A."""
        cells = self._frame[column].head(SAMPLE_ROWS)
        cells = self._frame[column].dropna().head(SAMPLE_ROWS) if cells.hasnans else cells
        return [cell.strip() for cell in map(str, cells) if not is_missing(cell)]

    def holds_numbers(self, column: int) -> bool:
        votes = list(map(is_number, self.sample(column)))
        return 2 * sum(votes) >= len(votes) > 0

    def numbers(self, column: int) -> NDArray[np.float64]:
        """NaN where a cell is empty or not a number. The array may be the table's own."""
        cells = self._frame[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64)
        # pandas has parsed the stretches in which every cell was plain, and left the others as text.
        codes, distinct = pd.factorize(cells.to_numpy(object), use_na_sentinel=False)
        mark = self.dialect.decimal or self._mark_of([cell for cell in distinct if isinstance(cell, str)])
        numbers = [cell if type(cell) in (int, float) else to_number(str(cell), mark) for cell in distinct]
        return np.array(numbers, np.float64)[codes]

    def amounts(self, column: int) -> list[float]:
        """For a sheet that is filled in by hand: NaN where a cell is empty, an error where it is wrong."""
        numbers: list[float] = self.numbers(column).tolist()
        for row, (number, text) in enumerate(zip(numbers, self.texts(column), strict=True)):
            if text not in ("", "-") and not (number == 0 or 1 / MAX_AMOUNT <= number <= MAX_AMOUNT):
                remedy = f"Write a number from 0 to {MAX_AMOUNT:g}, without a unit."
                if math.isnan(number) and is_number(text):
                    remedy = "Write it with the same decimal mark as the table's other numbers."
                raise InputError(f"{self.place(row)}: {self.columns[column]} is {text!r}. {remedy}")
        return numbers

    def _mark_of(self, cells: list[str]) -> str:
        """For a file whose first lines did not show its decimal mark."""
        marked = [cell for cell in cells if ("." in cell or "," in cell) and is_number(cell)][:SAMPLE_ROWS]
        mark, usual = decimal_mark(marked), _usual_mark(self.dialect)
        if not mark and (doubtful := [cell for cell in marked if usual not in cell]):
            raise InputError(
                f"{self.source}: the mark in {doubtful[0]!r} could stand before decimals or thousands. "
                "Save the table with commas between cells, decimal points and no thousands separator."
            )
        return mark or usual


def read_table(path: PathLike, max_rows: float = math.inf) -> Table:
    table = parse_table(read_bytes(path, MAX_MB), path)
    if len(table) > max_rows:
        raise InputError(f"{path} has {len(table):,} rows; the limit is {max_rows:,}.")
    return table


def parse_table(content: bytes, source: PathLike) -> Table:
    if b"\0" in content:
        raise InputError(f"{source} is not UTF-8 text: it holds zero bytes. Save it as plain CSV in UTF-8.")
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        dialect = dialect_of(decoded(content, source))
        table = Table(source, _frame(content, dialect), dialect)
    except csv.Error as error:
        raise InputError(f"{source} cannot be read as a table: {error}.") from None
    if not len(table):
        raise InputError(f"{source} holds no rows of values.")
    if dialect.header and table.filled[-1] >= len(dialect.header):
        row = int((table.texts(table.filled[-1]) != "").argmax())
        raise InputError(
            f"{table.place(row)} has more cells than the header's {len(dialect.header)}. "
            "If numbers have decimal commas, separate the cells with semicolons."
        )
    return table


def _frame(content: bytes, dialect: Dialect) -> pd.DataFrame:
    """Indexed by line from the first row of values, so that messages can name one."""
    if dialect.width > MAX_COLUMNS:
        raise csv.Error(f"it has {dialect.width:,} columns; the limit is {MAX_COLUMNS:,}")
    file = io.BytesIO(re.sub(rb"(?m)^# .*", b"", content) if b"#" in content else content)
    for _ in range(dialect.lines_above):
        file.readline()
    try:
        with warnings.catch_warnings(action="ignore"):  # of columns with mixed types, which `numbers` expects
            frame = pd.read_csv(
                file,
                sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
                decimal=dialect.decimal or _usual_mark(dialect),
                names=range(max(dialect.width, 1)),
                skip_blank_lines=False,
                skipinitialspace=b" " in content,  # it slows the parser
                keep_default_na=False,
                na_values=["", "\t"],
            )
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        # pandas counts from the first row of values: its rows from 0, and its lines from 1.
        first = {"row": dialect.lines_above + 1, "line": dialect.lines_above}
        cause = re.sub(r"(row|line) (\d+)", lambda at: f"line {first[at[1]] + int(at[2])}", cause)
        raise csv.Error(cause.replace("EOF inside string", "a quote is never closed,")) from None
    return frame.dropna(how="all") if frame[0].hasnans else frame


def _usual_mark(dialect: Dialect) -> str:
    return "," if dialect.separator == ";" else "."


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
