"""Numbers as tables spell them: with a decimal point or a decimal comma, and perhaps grouped in thousands."""

import re
from collections.abc import Iterable

_SPACES = " '\u00a0\u202f\u2019"
_MISSING = re.compile(r"-?|n/?a|nan|null|none|-?inf(inity)?|#n/a|#\S+[!?]", re.IGNORECASE)


def _spelling(mark: str, groupers: str) -> re.Pattern[str]:
    whole = rf"(\d+|[1-9]\d{{0,2}}([{groupers}]\d{{3}})+)"
    return re.compile(rf"[-+\u2212]?({whole}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?", re.ASCII)


_SPELLINGS = {".": _spelling(".", "," + _SPACES), ",": _spelling(",", "." + _SPACES)}
_TO_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}


def marks_of(cell: str) -> set[str]:
    """The decimal marks with which a cell is a number: both for `12` and for `1,234`, none for text."""
    return {mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(cell.strip())}


def is_number(cell: str) -> bool:
    return bool(marks_of(cell))


def is_missing(cell: str) -> bool:
    """Whether a cell stands in for a number that is not there."""
    return bool(_MISSING.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most cells prove, or None where none proves either."""
    proofs = [marks.pop() for marks in map(marks_of, cells) if len(marks) == 1]
    return max(".,", key=proofs.count) if proofs else None


def to_number(cell: str, mark: str) -> float:
    """NaN for what is not a number."""
    text = cell.strip()
    return float(text.translate(_TO_PLAIN[mark]) if _SPELLINGS[mark].fullmatch(text) else "nan")
