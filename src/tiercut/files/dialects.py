"""What a table's first lines show of how it was saved: separator, decimal mark, title and header."""

import csv
import itertools
import re
from typing import NamedTuple

from tiercut.files.dates import looks_like_date
from tiercut.files.numerals import decimal_mark, is_missing, is_number

SAMPLE_LINES = 300
SAMPLE_CHARACTERS = 2_000_000
SPACES, NO_SEPARATOR = " ", "\x1f"

_FILLER = re.compile(r'[\s,;|"]*|sep=.')  # an empty row, or Excel's hint
_DECIMAL_COMMA = re.compile(r"\s*(-?\d+)(,\d+)?\s*")
_SPACED_CELL = re.compile(r'"([^"]*)"|(\S+(?: [(\[][^)\]]*[)\]])?)')  # "Rate (Mbps)" is one cell
Row = list[str]


class Dialect(NamedTuple):
    separator: str
    decimal: str | None  # None where the first lines do not show it
    width: int
    title: str
    header: Row  # empty where there is none
    lines_above: int  # the first row of values

    @property
    def usual_decimal(self) -> str:
        return "," if self.separator == ";" else "."


def dialect_of(text: str) -> Dialect:
    numbered = enumerate(text[:SAMPLE_CHARACTERS].split("\n"))
    filled = ((number, line) for number, line in numbered if not _FILLER.fullmatch(line))
    lines = dict(itertools.islice(filled, SAMPLE_LINES))
    if not lines:
        return Dialect(NO_SEPARATOR, None, 0, "", [], 0)
    separator = _separator(list(lines.values()))
    rows = {number: _cells(line, separator) for number, line in lines.items()}
    header_line, first_line = _find_start(rows, separator)
    body = [row for number, row in rows.items() if number >= first_line and not lines[number].startswith("#")]
    header = [] if header_line is None else rows[header_line]
    title = " ".join(line for number, line in lines.items() if number < first_line and number != header_line)
    decimal = decimal_mark(cell for row in body for cell in row)
    return Dialect(separator, decimal, max(map(len, [header, *body])), title, header, first_line)


def _cells(line: str, separator: str) -> Row:
    line = re.sub(r"^#(?![A-Z/0]+[!?]|N/A) *", "", line)  # a header may be a comment; #N/A is none
    if separator == SPACES:
        return [quoted or bare for quoted, bare in _SPACED_CELL.findall(line)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _later_half(items: list[Row]) -> list[Row]:
    """Rows that are surely values, whatever stands above them."""
    with_digits = [row for row in items if any(map(is_number, row))]
    return with_digits[len(with_digits) // 2 :]


def _separator(lines: list[str]) -> str:
    """The first candidate that gives most of the later lines several cells, with a number among them."""
    later = [line for line in lines if re.search(r"\d", line) and not line.startswith("#")]
    later = later[len(later) // 2 :]
    if _is_one_column_of_decimal_commas(lines, later):
        return NO_SEPARATOR
    for separator in _candidates(later):
        rows = [_cells(line, separator) for line in later]
        if _mostly([len(row) > 1 and any(map(is_number, row)) for row in rows]):
            return separator
    return NO_SEPARATOR


def _candidates(lines: list[str]) -> list[str]:
    """Between bare numbers such as `0,5 60,2`, spaces outrank commas."""
    spaced = [line.split() for line in lines]
    only_numbers = _mostly([len(cells) > 1 and all(map(_is_bare_number, cells)) for cells in spaced])
    return [";", "\t", "|", *([SPACES, ","] if only_numbers else [",", SPACES])]


def _is_bare_number(cell: str) -> bool:
    return is_number(cell) and cell[-1] != "," and cell[0] != ","


def _is_one_column_of_decimal_commas(lines: list[str], later: list[str]) -> bool:
    """`21,7` is one number if other rows have no comma, or the header has none and 21 is no rising time."""
    matches = [match for line in lines if (match := _DECIMAL_COMMA.fullmatch(line))]
    if not _mostly([bool(_DECIMAL_COMMA.fullmatch(line)) for line in later]):
        return False
    above = list(itertools.takewhile(lambda line: not _DECIMAL_COMMA.fullmatch(line), lines))
    if above and "," in above[-1]:
        return False
    wholes = [float(match[1]) for match in matches]
    rising = len(wholes) > 2 and all(before < after for before, after in itertools.pairwise(wholes))
    return not rising and (bool(above) or not all(match[2] for match in matches))


def _mostly(votes: list[bool]) -> bool:
    return 2 * sum(votes) > len(votes)


def _find_start(rows: dict[int, Row], separator: str) -> tuple[int | None, int]:
    """The header's line, if there is one, and the first line of values."""
    later = _later_half(list(rows.values()))
    if not later:
        return min(rows), min(rows) + 1
    width = max(map(len, later))
    numeric = [k for k in range(width) if any(is_number(_cell(row, k)) for row in later)]
    steady = [k for k in range(width) if all(_is_value(_cell(row, k)) for row in later)] or numeric[:1]
    first = next((n for n, row in rows.items() if all(_is_value(_cell(row, k)) for k in steady)), max(rows))
    # Spaces also divide a title into cells, so there a header must have as many as the values.
    above = [line for line in rows if line < first and (separator != SPACES or len(rows[line]) == width)]
    if headers := [line for line in above if _names_columns(rows[line], numeric)]:
        return headers[-1], headers[-1] + 1
    while len(row := rows.get(first - 1, [])) <= width and _is_damaged_row(row, numeric):
        first -= 1  # it is reported later, never passed over as a title
    return None, first


def _cell(row: Row, column: int) -> str:
    return row[column] if column < len(row) else ""


def _is_value(cell: str) -> bool:
    return is_number(cell) or looks_like_date(cell)


def _is_damaged_row(row: Row, numeric: list[int]) -> bool:
    cells = filter(None, (_cell(row, column) for column in numeric))
    return any(is_number(cell) or is_missing(cell) for cell in cells)


def _names_columns(row: Row, numeric: list[int]) -> bool:
    """Text above the numbers. A first cell alone above several columns of them is a title."""
    names = [_cell(row, column) for column in numeric if not is_missing(_cell(row, column))]
    is_title = len(numeric) > 1 and not any(row[1:])
    return bool(names) and not (is_title or any(map(is_number, names)) or any(map(looks_like_date, row)))
