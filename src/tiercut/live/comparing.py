"""Several policies, one after another, on the same feeds, profile and traces."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.live.running import LiveRun, run
from tiercut.live.testbed import Testbed
from tiercut.live.turns import OnProgress, Turns
from tiercut.policies.goal import make_goal
from tiercut.policies.registry import make_policy
from tiercut.session.settings import Feed


@dataclass(frozen=True)
class LiveComparison:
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
        make_goal(**{name: self.session_options[name] for name in self.session_options.keys() & _GOAL})
        for policy in self.policies:
            make_policy(policy)
        if self.session_options.get("state") and len(self.policies) > 1:
            raise InputError("A state file keeps what one policy learns. Name one policy with it.")
        self._turns.prepare("policy")

    @property
    def _turns(self) -> Turns:
        frames = len(self.feeds) if self.frames is None else self.frames
        return Turns(self.policies, frames, self.fps, self.output)

    def run(self, edge: Testbed | str, on_progress: OnProgress, stop: threading.Event) -> dict[str, LiveRun]:
        runs, options = {}, self.session_options
        for policy, pace in self._turns.each(on_progress, stop):
            runs[policy] = run(self.model, self.feeds, edge, policy=policy, **pace, **options)
            options = options | {"profile": options.get("profile") or runs[policy].profile}
        return runs


_GOAL = {"deadline_ms", "miss_budget", "objective"}
