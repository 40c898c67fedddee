"""The ways in which tiercut hands a function to Numba."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile an entry point that Python calls, and keep the machine code on disk."""
    return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy")(function))


def compilable(function: Function) -> Function:
    """Leave a function plain Python, but let kernels call it too."""
    return cast(Function, register_jitable(error_model="numpy")(function))


def borrowing(function: Function) -> Function:
    """As `compilable`, for a function that makes no array.

    Numba then neither copies the arguments' tuples nor counts references to their arrays. Each would cost
    more than a short step does.
    """
    return cast(Function, register_jitable(error_model="numpy", _nrt=False, forceinline=True)(function))


def outlined(function: Function) -> Function:
    """As `borrowing`, but never inlined by force, which makes many long functions slow to compile."""
    options = {"_nrt": False, "forceinline": False, "no_cfunc_wrapper": True}
    return cast(Function, register_jitable(error_model="numpy", **options)(function))


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once. Numba sends this event only when its cache has no answer."""

    said = False

    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if not self.said and function.__module__.startswith("tiercut."):
            self.said = True
            logging.getLogger("tiercut").info("Compiling for this machine; later runs skip this step.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
