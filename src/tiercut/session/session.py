"""`Session`: ONNX Runtime's `InferenceSession`, with an edge and a cloud behind it."""

import contextlib
import itertools
import os
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import onnxruntime

from tiercut.arguments import LIST, PATH, Kind, sample_list
from tiercut.errors import InputError, ModelError
from tiercut.files.disk import PathLike
from tiercut.model.runtime import RuntimeOptions, Source, check_feed, open_session, stamp
from tiercut.profiles.record import FrameRecord
from tiercut.session.dispatch import Dispatch
from tiercut.session.frame import UNKNOWN, Frame
from tiercut.session.settings import Feed, Settings
from tiercut.session.wishes import Battery, GoalChanges, Wishes
from tiercut.transport.closing import Closing
from tiercut.transport.security import Security
from tiercut.transport.stopwatch import now_ms

if TYPE_CHECKING:
    from tiercut.model import Cut
    from tiercut.policies.registry import PolicyLike
    from tiercut.profiles.profile import Profile

_REFUSED = (
    "io_binding",
    "run_with_iobinding",
    "run_with_ort_values",
    "run_with_ortvaluevector",
    "run_async",
    "set_providers",
    "enable_fallback",
)
_RUN_OPTIONS = Kind((onnxruntime.RunOptions,), "an onnxruntime.RunOptions").or_none


class Session(Closing):
    """Runs a model across device, edge and cloud. It may be called from several threads.

    The first four arguments are ONNX Runtime's. docs/session.md describes the others.
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[dict[Any, Any]] | None = None,
        *,
        edge: str | None = None,
        keys: PathLike | None = None,
        plaintext: bool = False,
        deadline_ms: float | None = None,
        miss_budget: float = 0.01,
        objective: str | None = None,
        on_late: str = "finish",
        policy: "PolicyLike" = "adaptive",
        samples: Sequence[Feed] | None = None,
        profile: "Profile | PathLike | None" = None,
        min_device_cut: int = 0,
        tolerance: float = 0.0,
        measure: Any = "relative",
        state: PathLike | None = None,
        battery: Battery = None,
        cut_rule: str = "spread",
        cut_count: int = 12,
        threads: int | None = None,
        cache: bool = True,
        slowdown: float = 1.0,
        seed: int = 0,
        disabled_optimizers: Any = None,
        **others: Any,
    ) -> None:
        _check_others(others)
        self._wishes = Wishes(
            battery=battery, deadline_ms=deadline_ms, miss_budget=miss_budget, objective=objective
        )
        options = RuntimeOptions(sess_options, providers, provider_options, threads, disabled_optimizers)
        loaded_stamp = stamp(path_or_bytes)
        self._whole = open_session(path_or_bytes, options)
        self._output_names = [output.name for output in self._whole.get_outputs()]
        self._settings = Settings(
            source=_anchored(path_or_bytes),
            stamp=loaded_stamp,
            options=options,
            edge=edge,
            security=Security(keys, plaintext),
            policy=_checked_policy(policy),
            profile=_loaded(profile),
            samples=[check_feed(self._whole, feed) for feed in sample_list(samples)],
            on_late=on_late,
            min_device_cut=min_device_cut,
            tolerance=tolerance,
            measure=measure,
            state=_anchored(state),
            cut_rule=cut_rule,
            cut_count=cut_count,
            cache=cache,
            slowdown=slowdown,
            seed=seed,
        )
        self._dispatch = Dispatch(self._settings, self._whole, self._wishes.goal)
        self._frame_numbers = itertools.count()
        self._began_ms: float | None = None
        self._this_thread = threading.local()
        self._close = weakref.finalize(self, self._dispatch.close)
        try:
            self._dispatch.prepare_with_samples()
        except BaseException:
            self.close()
            raise

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Feed,
        run_options: Any = None,
        *,
        split: tuple[int, int] | None = None,
    ) -> list[Any]:
        """As `InferenceSession.run`. `split=(i, j)` overrides the policy for this call."""
        if not self._close.alive:
            raise InputError("This session is closed.")
        _RUN_OPTIONS.require(run_options=run_options)
        feed, names = check_feed(self._whole, input_feed), self._checked_names(output_names)
        offloader = self._dispatch.offloader_for(feed, split)
        self._began_ms = self._began_ms or now_ms()
        time_s = (now_ms() - self._began_ms) / 1e3
        frame = Frame(next(self._frame_numbers), time_s, self._wishes.goal(), self._settings, run_options)
        try:
            if offloader is None:
                return self._dispatch.run_here(frame, names, feed)
            outputs = offloader.run(frame, feed, split)
            # An output that is also an input must not be the caller's own buffer.
            return [outputs[name].copy() if name in feed else outputs[name] for name in names]
        finally:
            self._this_thread.last = frame.record

    @property
    def last(self) -> FrameRecord | None:
        """The record of this thread's last frame. Its cuts are -1 until the model is divided."""
        record: FrameRecord | None = getattr(self._this_thread, "last", None)
        is_dividing = self._settings.edge and not self._dispatch.preparation.divided
        if record and record.device_cut == UNKNOWN and not is_dividing:
            with contextlib.suppress(ModelError):
                return record._replace(device_cut=len(self.cuts) - 1, edge_cut=len(self.cuts) - 1)
        return record

    @property
    def cuts(self) -> "list[Cut]":
        """The n + 1 cuts in use."""
        return self._dispatch.cuts

    @property
    def profile(self) -> "Profile | None":
        """The profile in use, once the edge has been reached."""
        offloader = self._dispatch.preparation.offloader
        return offloader.profile if offloader and offloader.decider else None

    def set_goal(self, **changes: Unpack[GoalChanges]) -> None:
        """Change `deadline_ms`, `miss_budget`, `objective`, `weights` or `battery`."""
        self._wishes.change(**changes)

    def close(self) -> None:
        self._close()

    def __getattr__(self, name: str) -> Any:
        """`get_inputs`, `get_providers` and their kin are the local model's."""
        if name in _REFUSED:
            return partial(_refuse, name)
        if name.startswith("get_") or name in ("disable_fallback", "end_profiling"):
            return getattr(self._whole, name)
        raise AttributeError(f"'Session' object has no attribute {name!r}")

    def _checked_names(self, output_names: Sequence[str] | None) -> Sequence[str]:
        LIST.or_none.require(output_names=output_names)
        for name in output_names or ():
            if name not in self._output_names:
                raise InputError(f"The model has no output {name!r}. Its outputs are {self._output_names}.")
        return output_names or self._output_names


def _check_others(others: Mapping[str, Any]) -> None:
    """ONNX Runtime ignores any keyword. Here a misspelt one could cost a deadline, or privacy."""
    for name, value in others.items():
        if name in ("enable_fallback", "read_config_from_model") and not value:
            continue  # as it is here anyway
        raise InputError(f"tiercut.Session does not take `{name}={value!r}`. See help(tiercut.Session).")


def _anchored(path: Any) -> Any:
    """Files are opened later too, when the program may have changed its folder."""
    return Path(path).absolute() if isinstance(path, str | os.PathLike) else path


def _checked_policy(policy: "PolicyLike") -> "PolicyLike":
    """A wrong name is an error now. The default is not checked, so the first frame needs no Numba."""
    if policy == "adaptive":
        return policy
    from tiercut.policies.registry import make_policy

    made = make_policy(policy)
    if not hasattr(made, "choose") and not hasattr(made, "start"):
        raise InputError(f"`policy` is a name, a file or an object with a `choose` method, not {policy!r}.")
    return made


def _loaded(profile: "Profile | PathLike | None") -> "Profile | None":
    if profile is None:
        return None
    from tiercut.profiles.built_in import load_profile
    from tiercut.profiles.profile import Profile

    Kind((Profile, *PATH.types), "a Profile or its file").require(profile=profile)
    return load_profile(profile)


def _refuse(name: str, *_: object, **__: object) -> None:
    raise InputError(
        f"tiercut.Session has no {name}(), as its tensors may cross a network. Use run() with NumPy arrays."
    )
