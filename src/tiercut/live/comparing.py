"""Several policies, one after another, on the same feeds, profile and traces."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.live.feeds import save_outputs
from tiercut.live.running import LiveRun, check_pace, run
from tiercut.live.testbed import Testbed
from tiercut.policies.goal import make_goal
from tiercut.policies.registry import make_policy
from tiercut.profiles.record import FrameRecord
from tiercut.session.settings import Feed

OnProgress = Callable[[int, int], None]


@dataclass(frozen=True)
class Comparison:
    """Made before a testbed is started, so that a wrong option is refused at once.

    `output` is a folder for the first policy's outputs: `frame-000000.npz` and so on.
    """

    model: PathLike
    feeds: Sequence[Feed]
    policies: Sequence[str]
    frames: int | None
    fps: float | None
    output: Path | None
    session_options: dict[str, Any]

    def __post_init__(self) -> None:
        check_pace(self._frames, self.fps)
        make_goal(**{name: self.session_options[name] for name in self.session_options.keys() & _GOAL})
        for policy in self.policies:
            make_policy(policy)
        if len(set(self.policies)) < len(self.policies):
            raise InputError("A policy is named twice.")
        if self.session_options.get("state") and len(self.policies) > 1:
            raise InputError("A state file keeps what one policy learns. Name one policy with it.")
        if self.output:
            make_output_folder(self.output)

    @property
    def _frames(self) -> int:
        return len(self.feeds) if self.frames is None else self.frames

    def run(self, edge: Testbed | str, on_progress: OnProgress, stop: threading.Event) -> dict[str, LiveRun]:
        runs, options = {}, self.session_options
        for index, policy in enumerate(self.policies):
            on_frame = partial(self._on_frame, index, on_progress)
            runs[policy] = run(
                self.model,
                self.feeds,
                edge,
                frames=self.frames,
                fps=self.fps,
                on_frame=on_frame,
                stop=stop,
                policy=policy,
                **options,
            )
            options = options | {"profile": options.get("profile") or runs[policy].profile}
            if stop.is_set():
                break
        return runs

    def _on_frame(
        self, index: int, on_progress: OnProgress, record: FrameRecord, outputs: dict[str, Any]
    ) -> None:
        if self.output and outputs and index == 0:
            save_outputs(self.output / f"frame-{record.frame:06d}.npz", outputs)
        on_progress(index * self._frames + record.frame + 1, len(self.policies) * self._frames)


_GOAL = {"deadline_ms", "miss_budget", "objective"}


def make_output_folder(folder: Path) -> None:
    if any(folder.glob("frame-*.npz")):
        raise InputError(f"{folder} holds the outputs of an earlier run. Name another folder, or empty it.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from None
