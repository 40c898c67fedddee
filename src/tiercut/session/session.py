"""`Session`: ONNX Runtime's `InferenceSession`, with an edge and a cloud behind it."""

import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np

from tiercut.errors import InputError, ModelError, WorkerError
from tiercut.files.disk import PathLike
from tiercut.model.runtime import RuntimeOptions, Source, check_feed, example_feed, open_session, run_session
from tiercut.profiles.record import FrameRecord, Reason
from tiercut.profiles.watts import COMPUTE_WATTS
from tiercut.session.frame import UNKNOWN, Frame
from tiercut.session.preparation import Preparation
from tiercut.session.settings import Feed, Settings
from tiercut.session.wishes import Battery, GoalChanges, Wishes
from tiercut.transport.security import Security
from tiercut.transport.stopwatch import now_ms

if TYPE_CHECKING:
    from tiercut.model import Cut
    from tiercut.policies.registry import PolicyLike
    from tiercut.profiles.profile import Profile
    from tiercut.session.offloader import Offloader

_REFUSED = (
    "io_binding",
    "run_with_iobinding",
    "run_with_ort_values",
    "run_with_ortvaluevector",
    "run_async",
    "set_providers",
)


class Session:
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
    ) -> None:
        self._wishes = Wishes(
            battery=battery, deadline_ms=deadline_ms, miss_budget=miss_budget, objective=objective
        )
        options = RuntimeOptions(sess_options, providers, provider_options, threads)
        self._whole = open_session(path_or_bytes, options)
        self._output_names = [output.name for output in self._whole.get_outputs()]
        self._input_names = {each.name for each in self._whole.get_inputs()}
        self._settings = Settings(
            source=path_or_bytes,
            options=options,
            edge=edge,
            security=Security(keys, plaintext),
            policy=_checked_policy(policy),
            profile=_loaded(profile),
            samples=[check_feed(self._whole, feed) for feed in _as_list(samples)],
            on_late=on_late,
            min_device_cut=min_device_cut,
            tolerance=tolerance,
            measure=measure,
            state=state,
            cut_rule=cut_rule,
            cut_count=cut_count,
            cache=cache,
            slowdown=slowdown,
            seed=seed,
        )
        self._preparation = Preparation(self._settings, self._whole, self._wishes.goal)
        self._frame_numbers = itertools.count()
        self._began_ms: float | None = None
        self._this_thread = threading.local()
        self._latest_feed: Feed | None = None
        self._pid = os.getpid()
        self._close = weakref.finalize(self, _close_in, self._pid, self._preparation)
        self._prepare_with_samples()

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
        feed, names = check_feed(self._whole, input_feed), self._checked_names(output_names)
        offloader = self._offloader(feed, split)
        self._began_ms = self._began_ms or now_ms()
        time_s = (now_ms() - self._began_ms) / 1e3
        frame = Frame(next(self._frame_numbers), time_s, self._wishes.goal(), self._settings, run_options)
        try:
            if offloader is None:
                return self._run_here(frame, names, feed)
            outputs = offloader.run(frame, feed, split)
            return [outputs[name] for name in names]
        finally:
            self._this_thread.last = frame.record

    @property
    def last(self) -> FrameRecord | None:
        """The record of this thread's last frame. Its cuts are -1 until the model is divided."""
        record: FrameRecord | None = getattr(self._this_thread, "last", None)
        if record and record.device_cut == UNKNOWN and (self._preparation.divided or not self._settings.edge):
            with contextlib.suppress(ModelError):
                return record._replace(device_cut=len(self.cuts) - 1, edge_cut=len(self.cuts) - 1)
        return record

    @property
    def cuts(self) -> "list[Cut]":
        """The n + 1 cuts in use."""
        preparation = self._preparation
        return (
            preparation.divided or preparation.divide(self._latest_feed or example_feed(self._whole))
        ).cuts

    @property
    def profile(self) -> "Profile | None":
        """The profile in use, once the edge has been reached."""
        offloader = self._preparation.offloader
        return offloader.profile if offloader and offloader.decider else None

    def set_goal(self, **changes: Unpack[GoalChanges]) -> None:
        """Change `deadline_ms`, `miss_budget`, `objective`, `weights` or `battery`."""
        self._wishes.change(**changes)

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        """`get_inputs`, `get_providers` and their kin are the local model's."""
        if name in _REFUSED:
            return partial(_refuse, name)
        if name.startswith("get_") or name in ("disable_fallback", "end_profiling"):
            return getattr(self._whole, name)
        raise AttributeError(f"'Session' object has no attribute {name!r}")

    def _prepare_with_samples(self) -> None:
        settings = self._settings
        try:
            if settings.samples:  # also shows that the model accepts them
                run_session(self._whole, None, settings.samples[0])
            if settings.samples and settings.edge:
                self._preparation.now(settings.samples)
            elif settings.samples or settings.profile:
                self._preparation.divide(settings.samples[0] if settings.samples else {})
        except BaseException:
            self.close()
            raise

    def _checked_names(self, output_names: Sequence[str] | None) -> Sequence[str]:
        for name in output_names or ():
            if name not in self._output_names:
                raise InputError(f"The model has no output {name!r}. Its outputs are {self._output_names}.")
        return output_names or self._output_names

    def _offloader(self, feed: Feed, split: object) -> "Offloader | None":
        """None if the frame has to run here."""
        preparation = self._preparation
        if preparation.divided is None:
            self._latest_feed = feed
        if error := preparation.error:
            raise error
        # Channels do not survive a fork.
        can_leave = self._settings.edge and os.getpid() == self._pid and self._is_sendable(feed)
        if can_leave and split is not None and not preparation.settled.is_set():
            preparation.in_background(feed)
            preparation.settled.wait()
        offloader = preparation.offloader if can_leave else None
        if offloader is None and split is not None and split != (len(self.cuts) - 1,) * 2:
            cause = "this frame cannot be sent" if self._settings.edge else "this session has no `edge`"
            raise preparation.error or WorkerError(f"The split {split} cannot be run: {cause}.")
        return offloader

    def _is_sendable(self, feed: Feed) -> bool:
        return feed.keys() == self._input_names and all(
            isinstance(value, np.ndarray) for value in feed.values()
        )

    def _run_here(self, frame: Frame, names: Sequence[str], feed: Feed) -> list[Any]:
        preparation = self._preparation
        can_prepare = self._settings.edge and not preparation.settled.is_set()
        frame.reason = (
            Reason.PROFILING if can_prepare else Reason.CANNOT_SEND if self._settings.edge else Reason.NO_EDGE
        )
        try:
            outputs = frame.compute(partial(run_session, self._whole, names, feed), frame.device)
        finally:
            frame.facts["device_j"] = self._all_local_j(frame.device.ms)
            frame.finish()
            # A dropped frame is a fair sample; one on which the model failed is not.
            if can_prepare and not isinstance(sys.exception(), InputError | ModelError):
                self._prepare_in_background(feed)
        preparation.quickest_frame_ms = min(preparation.quickest_frame_ms, frame.device.ms)
        return outputs

    def _all_local_j(self, busy_ms: float) -> float:
        if profile := self._settings.profile:
            return profile.device_power.compute_j(self.cuts[-1].mflop_before, busy_ms)
        return COMPUTE_WATTS * busy_ms / 1e3

    def _prepare_in_background(self, feed: Feed) -> None:
        if not self._preparation.has_begun and self._is_sendable(feed):
            # A copy, since a camera writes its next frame into the same buffer.
            self._preparation.in_background({name: value.copy() for name, value in feed.items()})


def _as_list(samples: Sequence[Feed] | None) -> Sequence[Feed]:
    if isinstance(samples, Mapping):
        raise InputError("`samples` is a list of feeds: write samples=[feed].")
    return samples or []


def _checked_policy(policy: "PolicyLike") -> "PolicyLike":
    """A wrong name is an error now. The default is not checked, so the first frame needs no Numba."""
    if policy == "adaptive":
        return policy
    from tiercut.policies.registry import make_policy

    return make_policy(policy)


def _loaded(profile: "Profile | PathLike | None") -> "Profile | None":
    if profile is None:
        return None
    from tiercut.profiles.built_in import load_profile

    return load_profile(profile)


def _close_in(pid: int, preparation: Preparation) -> None:
    if os.getpid() == pid:
        preparation.close()


def _refuse(name: str, *_: object, **__: object) -> None:
    raise InputError(
        f"tiercut.Session has no {name}(), as its tensors may cross a network. Use run() with NumPy arrays."
    )
