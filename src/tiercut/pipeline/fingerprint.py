"""A digest of what a function computes, the same on every machine and version of Python.

It is taken from syntax trees, so paths, layout, comments and docstrings play no part.
"""

import functools
import hashlib
import inspect
import os
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from tiercut.pipeline.sources import statements_behind
from tiercut.pipeline.values import MAX_DEPTH, SCALARS


def fingerprint(function: Any) -> str:
    digest = hashlib.sha256()
    for part in _parts(function, ()):
        digest.update(part if isinstance(part, bytes) else part.encode(errors="backslashreplace"))
        digest.update(b"\0")
    return digest.hexdigest()


def _parts(value: Any, within: tuple[int, ...]) -> Iterator[str | bytes]:
    """Of a function, or of a value that one has captured. Objects of other kinds count as equal."""
    if id(value) in within or len(within) > MAX_DEPTH:
        return
    # A decorator counts by its line in the source: a library's wrapper differs from version to version.
    value = inspect.unwrap(value) if callable(value) else value
    if isinstance(value, np.ndarray | np.generic):
        yield f"{value.dtype.str}{value.shape}"
        yield b"" if value.dtype.hasobject else value.tobytes()
    elif type(value) in SCALARS:
        yield "a path" if isinstance(value, str) and os.path.isabs(value) else repr(value)  # noqa: PTH117
    elif isinstance(value, FunctionType):
        yield from statements_behind(value) or _parts(value.__code__, within)
    elif isinstance(value, np.ufunc) or inspect.isbuiltin(value):
        yield value.__name__
    for inner in _inside(value):
        yield from _parts(inner, (*within, id(value)))


def _inside(value: Any) -> list[Any]:
    match value:
        case list() | tuple():
            return [len(value), *value]
        case dict():
            return list(value.items())
        case functools.partial():
            return [value.func, value.args, value.keywords]
        case CodeType():  # typed at a prompt, so there is no source
            return [value.co_code, value.co_consts, value.co_names]
        case FunctionType():
            return [value.__defaults__, value.__kwdefaults__, *_captured(value)]
        case _ if inspect.ismethod(value):
            return [value.__func__, *_methods(value.__self__)]
    return _methods(value) if callable(value) and inspect.isfunction(type(value).__call__) else []


def _methods(owner: Any) -> list[Any]:
    """Those written in its own class. Its attributes may be state, such as a timer, so they do not count."""
    members = sorted(vars(type(owner)).items())
    return [each for _, each in members if inspect.isfunction(each) and statements_behind(each)]


def _captured(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not yet assigned
            yield cell.cell_contents
