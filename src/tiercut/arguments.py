"""Refusing an argument of the wrong type, such as a number that is still the text of a configuration file."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

from tiercut.errors import InputError


class Kind(NamedTuple):
    types: tuple[type, ...]
    words: str

    @property
    def or_none(self) -> "Kind":
        return Kind((*self.types, type(None)), self.words)

    def require(self, **arguments: object) -> None:
        for name, value in arguments.items():
            is_listed_text = Sequence in self.types and isinstance(value, str | bytes)
            if is_listed_text or not isinstance(value, self.types):
                shown = repr(value) if isinstance(value, str | Real | None) else f"a {type(value).__name__}"
                raise InputError(f"`{name}` is {self.words}, not {shown}.")


NUMBER = Kind((Real,), "a number")
WHOLE_NUMBER = Kind((Integral,), "a whole number")
PATH = Kind((str, os.PathLike), "a path")
LIST = Kind((Sequence,), "a list")


def sample_list(samples: Iterable[Mapping[str, Any]] | None) -> list[Mapping[str, Any]]:
    if isinstance(samples, Mapping) or not isinstance(samples, Iterable | None):
        raise InputError("`samples` is a list of feeds: write samples=[feed].")
    return [] if samples is None else list(samples)
