"""The one table reader: delimited text as people and spreadsheets save it."""

import csv
import io
import re
import warnings

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tiercut.errors import InputError
from tiercut.files.dates import is_clock, is_date_in_digits, is_day, seconds_of_dates
from tiercut.files.dialects import SPACES, Dialect, dialect_of
from tiercut.files.disk import PathLike, read_text
from tiercut.files.numerals import decimal_mark, is_missing, is_number, to_number

MAX_MB = 1000
MAX_COLUMNS = 1000
SAMPLE_ROWS = 1000


class Table:
    """Rows of values without the title, the header and empty rows. Rows and columns count from 0."""

    def __init__(self, source: PathLike, frame: pd.DataFrame, dialect: Dialect) -> None:
        self.source = source
        self.dialect = dialect
        self.columns = dialect.header + [""] * (dialect.width - len(dialect.header))
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def find(self, name: str) -> int | None:
        """The column of this name, whatever its letter case, spaces and punctuation."""
        exact = [index for index, column in enumerate(self.columns) if column == name]
        found = exact or [
            index for index, column in enumerate(self.columns) if _key(column) == _key(name) != ""
        ]
        if len(found) > 1:
            raise InputError(
                f"{self.source}: columns {found[0] + 1} and {found[1] + 1} are both named {name!r}."
            )
        return found[0] if found else None

    def place(self, row: int) -> str:
        """The file and the line of a row, for a message."""
        return f"{self.source}, line {self._frame.index[row] + self.dialect.lines_above + 1}"

    def cell(self, row: int, column: int) -> str:
        value = self._frame[column].iloc[row]
        return "" if pd.isna(value) else str(value).strip()

    def texts(self, column: int) -> list[str]:
        return [str(value).strip() for value in self._frame[column].astype(object).fillna("")]

    def is_empty(self, column: int) -> bool:
        return bool(self._frame[column].isna().all())

    def is_blank(self, column: int) -> bool:
        """Whether it has only empty cells and stand-ins such as N/A."""
        return not self._sample(column)

    def holds_numbers(self, column: int) -> bool:
        votes = list(map(is_number, self._sample(column)))
        return 2 * sum(votes) >= len(votes) > 0

    def example(self, column: int) -> str:
        return next(iter(self._sample(column)), "")

    def _sample(self, column: int) -> list[str]:
        cells = map(str, self._frame[column].dropna().head(SAMPLE_ROWS))
        return [cell.strip() for cell in cells if not is_missing(cell)]

    def numbers(self, column: int) -> NDArray[np.float64]:
        """NaN where a cell is empty or not a number."""
        cells = self._frame[column]
        if cells.dtype.kind in "iuf":
            return cells.to_numpy(np.float64, copy=True)
        values = cells.to_numpy(object)  # pandas has parsed the stretches in which every cell was plain
        parsed = np.fromiter((type(value) in (float, int) for value in values), bool, len(values))
        codes, distinct = pd.factorize(values[~parsed])
        numbers = np.where(parsed, values, np.nan).astype(np.float64)
        numbers[~parsed] = np.append(self._spelt_numbers(pd.Series(distinct, dtype=str)), np.nan)[codes]
        return numbers

    def seconds(self, column: int) -> NDArray[np.float64]:
        """Numbers as they are; dates and clock times as seconds since the earliest. NaN where unreadable."""
        is_plain = self.holds_numbers(column) and not is_date_in_digits(self.example(column))
        if is_plain or self.is_empty(column):
            return self.numbers(column)
        try:
            return seconds_of_dates(self._dates(column))
        except InputError as error:
            raise InputError(f"{self.place(0)}: {error}") from None

    def _dates(self, column: int) -> "pd.Series[str]":
        """A column of days and a column of clock times belong together."""
        examples = list(map(self.example, range(len(self.columns))))
        days, clocks = ([k for k, cell in enumerate(examples) if test(cell)] for test in (is_day, is_clock))
        if not (days and clocks and column in days + clocks):
            return self._frame[column].astype(str)
        day, clock = (self._frame[min(each, key=lambda k: abs(k - column))] for each in (days, clocks))
        return day.ffill().astype(str) + " " + clock.astype(str)  # a day may be written only once

    def _spelt_numbers(self, cells: "pd.Series[str]") -> NDArray[np.float64]:
        mark = self.dialect.decimal or self._mark_of(cells)
        numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, copy=True)
        unread = np.isnan(numbers) | (mark == ",")
        numbers[unread] = [to_number(cell, mark) for cell in cells[unread]]
        return numbers

    def _mark_of(self, cells: "pd.Series[str]") -> str:
        """For a file whose first lines did not show it."""
        marked = list(filter(is_number, cells[cells.str.contains("[.,]")].head(SAMPLE_ROWS)))
        if mark := decimal_mark(marked):
            return mark
        if doubtful := [cell for cell in marked if self.dialect.usual_decimal not in cell]:
            raise InputError(
                f"{self.source}: the mark in {doubtful[0]!r} could stand before decimals or thousands. "
                "Save the table with commas between cells, decimal points and no thousands separator."
            )
        return self.dialect.usual_decimal


def read_table(path: PathLike) -> Table:
    return parse_table(read_text(path, MAX_MB), path)


def parse_table(text: str, source: PathLike) -> Table:
    if "\0" in text:
        raise InputError(f"{source} is not UTF-8 text: it holds zero bytes. Save it as CSV in UTF-8.")
    text = io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)
    try:
        dialect = dialect_of(text)
    except csv.Error as error:
        raise InputError(f"{source} cannot be read as a table: {error}.") from None
    if dialect.width > MAX_COLUMNS:
        raise InputError(f"{source} has {dialect.width:,} columns; the limit is {MAX_COLUMNS:,}.")
    table = Table(source, _frame(text, dialect, source), dialect)
    _check_rows(table)
    return table


def _frame(text: str, dialect: Dialect, source: PathLike) -> pd.DataFrame:
    """Indexed by line from the first row of values, so that messages can name one."""
    file = io.BytesIO((re.sub(r"(?m)^# .*", "", text) if "#" in text else text).encode())
    for _ in range(dialect.lines_above):
        file.readline()
    try:
        with warnings.catch_warnings(action="ignore"):  # of columns with mixed types, which `numbers` expects
            frame = _read_csv(file, dialect)
    except pd.errors.ParserError as error:
        cause = str(error).rpartition("C error: ")[2].strip()
        cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + dialect.lines_above), cause)
        raise InputError(f"{source} cannot be read as a table: {cause}.") from None
    return frame.dropna(how="all")


def _read_csv(file: io.BytesIO, dialect: Dialect) -> pd.DataFrame:
    return pd.read_csv(
        file,
        sep=r"\s+" if dialect.separator == SPACES else dialect.separator,
        decimal=dialect.decimal or dialect.usual_decimal,
        names=range(max(dialect.width, 1)),
        skip_blank_lines=False,
        skipinitialspace=True,
        keep_default_na=False,
        na_values=["", "\t"],
    )


def _check_rows(table: Table) -> None:
    if not len(table):
        raise InputError(f"{table.source} holds no rows of values.")
    named = len(table.dialect.header)
    for column in range(named or len(table.columns), len(table.columns)):
        if not table.is_empty(column):
            row = next(row for row, text in enumerate(table.texts(column)) if text)
            raise InputError(
                f"{table.place(row)} has more cells than the header's {named}. "
                "If numbers have decimal commas, separate the cells with semicolons."
            )


def _key(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()
