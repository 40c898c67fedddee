"""`offload`: tiercut inside a library that builds its own ONNX Runtime sessions.

The constructor is replaced, not the module's name for the class. So it does not matter when or how a library
imported the class, and `isinstance` and subclasses go on working.
"""

import inspect
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tiercut.errors import InputError
from tiercut.model.runtime import InferenceSession
from tiercut.session.session import Session
from tiercut.transport.security import Security

_OF_ONE_MODEL = ("samples", "profile", "state")

_construct = InferenceSession.__init__
_blocks: list["_Block"] = []  # those that are open, the innermost last
_lock = threading.Lock()


@contextmanager
def offload(**options: Any) -> Iterator[list[Session]]:
    """Make each ONNX Runtime session created in this block, on any thread, a `Session` with these options.

    Yields the list of those sessions. They go on working after the block.
    """
    block = _Block(options)
    with _lock:
        _blocks.append(block)
        InferenceSession.__init__ = _capture
    try:
        yield block.sessions
    finally:
        with _lock:
            _blocks.remove(block)
            if not _blocks:
                InferenceSession.__init__ = _construct


class _Block:
    def __init__(self, options: dict[str, Any]) -> None:
        _check(options)
        self.options = options
        self.sessions: list[Session] = []

    def open(self, *arguments: Any, **extras: Any) -> Session:
        for name in _OF_ONE_MODEL:
            if self.sessions and self.options.get(name) is not None:
                raise InputError(
                    f"`{name}` belongs to one model, but this block loads several. Leave it out."
                )
        self.sessions.append(session := Session(*arguments, **extras | self.options))
        return session


def _check(options: dict[str, Any]) -> None:
    """Fail here, rather than inside a library that may swallow the error."""
    known = [p.name for p in inspect.signature(Session).parameters.values() if p.kind == p.KEYWORD_ONLY]
    if unknown := options.keys() - known:
        raise InputError(f"offload() has no option {min(unknown)!r}. It takes {', '.join(known)}.")
    if options.get("edge") is not None:
        Security(options.get("keys"), options.get("plaintext", False)).check_target(options["edge"])


def _capture(
    self: Any,
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Any = None,
    provider_options: Any = None,
    **extras: Any,
) -> None:
    arguments, innermost = (path_or_bytes, sess_options, providers, provider_options), _blocks[-1:]
    is_ours = sys._getframe(1).f_globals.get("__name__", "").startswith("tiercut.")
    if is_ours or not innermost:
        _construct(self, *arguments, **extras)
        return
    self.tiercut = innermost[0].open(*arguments, disabled_optimizers=extras.get("disabled_optimizers"))
    self.__class__ = _captured_kind(type(self))


class _Captured(InferenceSession):  # type: ignore[misc]
    """Each public method is that of the `Session` in `.tiercut`."""

    tiercut: Session

    def __getattr__(self, name: str) -> Any:
        """Libraries read private attributes too, such as `_model_path`."""
        if not name.startswith("_") or name.startswith("__"):
            raise AttributeError(f"'InferenceSession' object has no attribute {name!r}")
        return getattr(self.tiercut._whole, name)


def _forward(name: str) -> None:
    def method(self: _Captured, *arguments: Any, **keywords: Any) -> Any:
        return getattr(self.tiercut, name)(*arguments, **keywords)

    setattr(_Captured, name, method)


for _name, _ in inspect.getmembers(InferenceSession, inspect.isfunction):
    if not _name.startswith("_"):
        _forward(_name)


def _captured_kind(kind: type) -> type:
    """A library's subclass keeps its own methods, and its `super().run` arrives here."""
    if issubclass(kind, _Captured):
        return kind
    return _Captured if kind is InferenceSession else type(kind.__name__, (kind, _Captured), {})
