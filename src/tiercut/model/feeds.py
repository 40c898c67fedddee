"""Checking a feed against a session's inputs, and making one up."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from tiercut.errors import InputError

_SAME_NAME = ("bool", "float16", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)))
# ONNX Runtime's names for the tensors that NumPy can hold as plain numbers.
DTYPES: dict[str, np.dtype[Any]] = {
    "tensor(float)": np.dtype("float32"),
    "tensor(double)": np.dtype("float64"),
    **{f"tensor({name})": np.dtype(name) for name in _SAME_NAME},
}

IMAGE_SIDE = 224  # a multiple of 32, as networks that halve an image five times need
SEQUENCE_LENGTH = 32
MAX_EXAMPLE_VALUES = 500_000_000


class _Input(NamedTuple):
    type: str
    dtype: np.dtype[Any] | None
    shape: tuple[int | str | None, ...]  # empty for a scalar, and also where even the rank is unknown
    required: bool


_inputs: WeakKeyDictionary[Any, dict[str, _Input]] = WeakKeyDictionary()


def check_feed(session: Any, feed: Mapping[str, Any]) -> dict[str, Any]:
    """Raise InputError for a wrong name, type or shape. Returns the feed with its lists as arrays."""
    if not isinstance(feed, Mapping):
        raise InputError(f"A feed is a dict from input names to arrays, not {type(feed).__name__}.")
    inputs = _inputs.get(session) or _inputs.setdefault(session, _describe(session))
    if feed.keys() != inputs.keys():
        _check_names(inputs, feed)
    return {name: _checked(name, value, inputs[name]) for name, value in feed.items()}


def feed_bytes(feed: Mapping[str, Any]) -> int:
    """Of its arrays."""
    return sum(getattr(value, "nbytes", 0) for value in feed.values())


def _describe(session: Any) -> dict[str, _Input]:
    def described(arg: Any, required: bool) -> _Input:
        return _Input(arg.type, DTYPES.get(arg.type), tuple(arg.shape), required)

    return {arg.name: described(arg, False) for arg in session.get_overridable_initializers()} | {
        arg.name: described(arg, not arg.type.startswith("optional")) for arg in session.get_inputs()
    }


def _check_names(inputs: dict[str, _Input], feed: Mapping[str, Any]) -> None:
    required = [name for name, wanted in inputs.items() if wanted.required]
    problems = [f"The model has no input {name!r}" for name in feed if name not in inputs]
    problems += [f"The input {name!r} is missing" for name in required if name not in feed]
    if problems:
        raise InputError(f"{problems[0]}. The model's inputs are {', '.join(map(repr, required))}.")


def _checked(name: str, value: Any, wanted: _Input) -> Any:
    if wanted.type == "tensor(string)" and isinstance(value, list):
        return _from_list(name, value, np.dtype(object))
    if wanted.dtype is None or type(value).__name__ == "OrtValue":
        return value
    array = value if isinstance(value, np.ndarray) else _from_list(name, value, wanted.dtype)
    if array.dtype != wanted.dtype:
        raise InputError(
            f"The input {name!r} must be {wanted.dtype}, not {array.dtype}. "
            f"Convert it with .astype(numpy.{wanted.dtype})."
        )
    if array.shape != wanted.shape:
        _check_shape(name, array.shape, wanted)
    return array


def _from_list(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if not isinstance(value, list):
        raise InputError(f"The input {name!r} must be a NumPy array of {dtype}, not {type(value).__name__}.")
    try:
        return np.array(value, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"The input {name!r} cannot be made an array of {dtype}: {error}") from None


def _check_shape(name: str, shape: Sequence[int], wanted: _Input) -> None:
    fits = len(shape) == len(wanted.shape) and all(
        size == axis or not isinstance(axis, int) for size, axis in zip(shape, wanted.shape, strict=True)
    )
    if wanted.shape and not fits:
        raise InputError(f"The input {name!r} must have shape {_text(wanted.shape)}, not {_text(shape)}.")


def _text(shape: Sequence[Any]) -> str:
    return f"[{', '.join('any' if axis is None else str(axis) for axis in shape)}]"


def example_feed(session: Any, shapes: Mapping[str, Sequence[int]] | None = None) -> dict[str, Any]:
    """Seeded, made-up inputs. `shapes` gives the sizes of inputs with dynamic axes, by name."""
    inputs = _describe(session)
    wanted = {name: each for name, each in inputs.items() if each.required}
    _check_names(inputs, {**wanted, **(shapes or {})})
    random = np.random.default_rng(0)
    return {
        name: _example(name, each, (shapes or {}).get(name) or _likely_shape(each.shape), random)
        for name, each in wanted.items()
    }


def _likely_shape(axes: Sequence[int | str | None]) -> list[int]:
    guesses = [1, *[SEQUENCE_LENGTH] * len(axes)]
    if len(axes) == 4:
        channels_last = axes[3] in (1, 3, 4)
        guesses = [1, IMAGE_SIDE if channels_last else 3, IMAGE_SIDE, IMAGE_SIDE]
    elif len(axes) == 3 and (axes[0] == 3 or (axes[2] == 3 and str(axes[0]).lower() in ("h", "height"))):
        guesses = [IMAGE_SIDE] * 3  # one image; other inputs of three columns may be batches of points
    return [axis if isinstance(axis, int) else guess for axis, guess in zip(axes, guesses, strict=False)]


def _example(name: str, wanted: _Input, shape: Sequence[int], random: np.random.Generator) -> NDArray[Any]:
    _check_shape(name, shape, wanted)
    if min(shape, default=0) < 0 or np.prod(shape, dtype=float) > MAX_EXAMPLE_VALUES:
        raise InputError(
            f"Cannot make up {name!r} with shape {_text(shape)}: sizes must not be negative, "
            f"and the limit is {MAX_EXAMPLE_VALUES:,} values."
        )
    if wanted.type == "tensor(string)":
        return np.full(shape, "a", object)
    if wanted.dtype is None:
        raise InputError(f"Cannot make up the input {name!r}, which is a {wanted.type}. Give a real sample.")
    if wanted.dtype.kind == "f":
        return np.asarray(random.random(shape, np.float32), wanted.dtype)
    if wanted.dtype == np.uint8:
        return random.integers(0, 256, shape, np.uint8)
    return np.ones(shape, wanted.dtype)  # valid as an index, a mask and a size
