"""The one place where ONNX Runtime sessions are made. It lies on the path to the first frame."""

import logging
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import onnxruntime
from onnxruntime.capi import _pybind_state as native

from tiercut.arguments import LIST, WHOLE_NUMBER
from tiercut.errors import InputError, ModelError, TiercutError
from tiercut.model.feeds import check_feed, example_feed

__all__ = ["RuntimeOptions", "Stopped", "check_feed", "example_feed", "open_session", "run_session"]

Source = str | os.PathLike[str] | bytes
Adjust = Callable[[Any], None]  # changes our own copy of the SessionOptions

# `tiercut.offload` replaces the module's attribute, so the real class is kept here.
InferenceSession = onnxruntime.InferenceSession

MAX_THREADS = 1024
_CUDA = "CUDAExecutionProvider"
_ONLY_FATAL = 4
# A serialised model with an empty graph and opset 13, spelt out so that `onnx` need not be imported.
_EMPTY_MODEL = b"\x08\x07:\x03\x12\x01gB\x02\x10\r"


class Stopped(TiercutError):
    """A run was ended by `RunOptions.terminate`."""


@dataclass(frozen=True)
class RuntimeOptions:
    """ONNX Runtime's own arguments, and the number of threads that one operator may use."""

    sess_options: Any = None
    providers: Sequence[str | tuple[str, dict[Any, Any]]] | None = None
    provider_options: Sequence[dict[Any, Any]] | None = None
    threads: int | None = None
    disabled_optimizers: Any = None

    def __post_init__(self) -> None:
        WHOLE_NUMBER.or_none.require(threads=self.threads)
        if self.threads is not None and not 1 <= self.threads <= MAX_THREADS:
            raise InputError(f"The number of threads must be from 1 to {MAX_THREADS}, not {self.threads}.")
        if isinstance(self.providers, str):
            raise InputError(f"`providers` is a list: write [{self.providers!r}].")
        LIST.or_none.require(providers=self.providers, provider_options=self.provider_options)
        if not all(each and isinstance(each, str | tuple) for each in self.providers or ()):
            raise InputError(f"A provider is a name, or a tuple of a name and options: {self.providers!r}.")
        if not isinstance(self.sess_options, onnxruntime.SessionOptions | None):
            raise InputError(f"`sess_options` must be a SessionOptions, not {self.sess_options!r}.")

    @property
    def provider_names(self) -> list[str]:
        return [each if isinstance(each, str) else each[0] for each in self.providers or ()]


def open_session(
    path_or_bytes: Source,
    options: RuntimeOptions | None = None,
    *,
    part_of: str | None = None,
    adjust: Adjust | None = None,
) -> Any:
    """An `onnxruntime.InferenceSession`. `part_of` names the model of which this is one of many parts."""
    options = options or RuntimeOptions()
    check_source(path_or_bytes)
    _require_provider(options, onnxruntime.get_available_providers(), "is not in this ONNX Runtime")
    with loading(part_of or label(path_or_bytes)):
        session = _open(path_or_bytes, options, part_of is not None, adjust)
    _require_provider(options, session.get_providers(), "could not start")
    unused = [name for name in options.provider_names if name not in session.get_providers()]
    if unused and part_of is None:
        used = session.get_providers()[0]
        logging.getLogger("tiercut").warning("%s cannot be used here; running on %s.", unused[0], used)
    return session


def run_session(
    session: Any, names: Sequence[str] | None, feed: Mapping[str, Any], run_options: Any = None
) -> list[Any]:
    """`session.run`, with tiercut's errors."""
    try:
        outputs: list[Any] = session.run(names, feed, run_options)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        if run_options is not None and run_options.terminate:
            raise Stopped("The run was stopped by RunOptions.terminate.") from None
        check_feed(session, feed)
        kind = InputError if isinstance(error, native.InvalidArgument) else ModelError
        raise kind(f"The model failed on this input: {_cause(error)}") from None
    return outputs


def inferred_outputs(content: bytes, options: RuntimeOptions) -> list[tuple[str, str, list[Any]]]:
    """Each output's name, type and shape. The graph is only loaded: no kernel is made and nothing runs."""
    loaded = native.InferenceSession(options.sess_options or _quiet_options(), content, False, False)
    return [(output.name, output.type, output.shape) for output in loaded.outputs_meta]


def label(path_or_bytes: Source) -> str:
    return "the model" if isinstance(path_or_bytes, bytes) else str(path_or_bytes)


def stamp(path_or_bytes: Source) -> object:
    """Changes when the model's file is written anew."""
    check_source(path_or_bytes)
    if isinstance(path_or_bytes, bytes):
        return None
    status = Path(path_or_bytes).stat()
    return status.st_size, status.st_mtime_ns


def check_source(path_or_bytes: Source) -> None:
    if isinstance(path_or_bytes, bytes):
        return
    if not isinstance(path_or_bytes, str | os.PathLike):
        raise ModelError(f"A model is a path or bytes, not {type(path_or_bytes).__name__}.")
    if not Path(path_or_bytes).is_file():
        cause = "is a folder" if Path(path_or_bytes).is_dir() else "does not exist"
        raise ModelError(f"{path_or_bytes} {cause}. Name an .onnx file.")


def not_onnx(name: str) -> ModelError:
    return ModelError(
        f"Cannot load {name}: it is not an ONNX model, or it is cut short. "
        "Export the model to ONNX, or fetch the file again."
    )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn ONNX Runtime's refusal of a model into a ModelError."""
    try:
        yield
    except TiercutError:
        raise
    except Exception as error:
        if isinstance(error, native.InvalidProtobuf) or any(
            words in str(error).lower() for words in ("protobuf parsing", "have a graph", "no graph")
        ):
            raise not_onnx(name) from None
        raise ModelError(f"ONNX Runtime cannot load {name}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    return " ".join(str(error).removeprefix("[ONNXRuntimeError] : ").split(" : ", 2)[-1].split())


def _require_provider(options: RuntimeOptions, usable: Sequence[str], failure: str) -> None:
    """One of the user's providers must be usable. A list that ends in the CPU names its own fallback."""
    names = options.provider_names
    if names and not set(names) & set(usable):
        raise ModelError(
            f"The provider {names[0]} {failure}; usable are {', '.join(usable)}. Name one of those, or "
            "install a build that has it (such as onnxruntime-gpu in place of onnxruntime) and its drivers."
        )


def _open(source: Source, options: RuntimeOptions, is_part: bool, adjust: Adjust | None) -> Any:
    def make(sess_options: Any) -> Any:
        providers, provider_options = _available_providers(options)
        extras = {"enable_fallback": 0, "disabled_optimizers": options.disabled_optimizers}
        session = InferenceSession(source, sess_options, providers, provider_options, **extras)
        session.disable_fallback()
        return session

    if _CUDA in options.provider_names and _CUDA in onnxruntime.get_available_providers():
        _load_cuda_libraries()
    given = options.sess_options
    # A copy of SessionOptions loses the providers and custom operators that were registered on it.
    if given is not None and getattr(given, "has_providers", bool)():
        return make(given)
    try:
        return make(_tuned(options, is_part, adjust))
    except native.Fail as error:
        if given is None or "not a registered function/op" not in str(error):
            raise
        return make(given)


@cache
def _load_cuda_libraries() -> None:
    """ONNX Runtime finds CUDA and cuDNN that pip installed only when it is asked to look."""
    if hasattr(onnxruntime, "preload_dlls"):
        with redirect_stdout(sys.stderr):
            onnxruntime.preload_dlls()


def _available_providers(options: RuntimeOptions) -> tuple[Any, Any]:
    available = onnxruntime.get_available_providers()
    missing = {index for index, name in enumerate(options.provider_names) if name not in available}

    def kept(items: Sequence[Any] | None) -> list[Any] | None:
        return None if items is None else [item for index, item in enumerate(items) if index not in missing]

    return kept(options.providers), kept(options.provider_options)


def _tuned(options: RuntimeOptions, is_part: bool, adjust: Adjust | None) -> Any:
    tuned = _quiet_options() if options.sess_options is None else _copy(options.sess_options)
    # Threads spin during a run, which is quick, but not after it, when another session needs the cores.
    tuned.add_session_config_entry("session.force_spinning_stop", "1")
    if options.threads is not None:
        tuned.intra_op_num_threads = options.threads
    if is_part:
        tuned.enable_cpu_mem_arena = False  # each part's arena would keep its own peak for good
        tuned.enable_profiling = False
        tuned.optimized_model_filepath = ""
    if adjust:
        adjust(tuned)
    return tuned


def _quiet_options() -> Any:
    """Errors reach the user as exceptions, so ONNX Runtime need not print them as well."""
    sess_options = onnxruntime.SessionOptions()
    sess_options.log_severity_level = _ONLY_FATAL
    return sess_options


def _copy(sess_options: Any) -> Any:
    """SessionOptions cannot be copied or listed, but a loaded model hands back a copy of its own."""
    return native.InferenceSession(sess_options, _EMPTY_MODEL, False, False).session_options
