"""Policies or planners that take turns at the same frames."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tiercut.errors import InputError
from tiercut.files.disk import make_folder
from tiercut.live.feeds import save_outputs
from tiercut.live.frame_loop import check_pace

OnProgress = Callable[[int, int], None]
Outputs = Mapping[str, Any]


class Turns(NamedTuple):
    """`output` is a folder for the first turn's outputs: `frame-000000.npz` and so on."""

    names: Sequence[str]
    frames: int
    fps: float | None
    output: Path | None
    as_arrays: Callable[[Outputs], Outputs] = dict

    def prepare(self, kind: str) -> None:
        """Refuse what is wrong, and make the folder."""
        check_pace(self.frames, self.fps)
        if len(set(self.names)) < len(self.names):
            raise InputError(f"A {kind} is named twice.")
        if self.output:
            _make_output_folder(self.output)

    def each(self, on_progress: OnProgress, stop: threading.Event) -> Iterator[tuple[str, dict[str, Any]]]:
        """Each name, with the keywords of its `run` or `run_pipeline`."""
        for turn, name in enumerate(self.names):
            on_frame = partial(self._on_frame, turn, on_progress)
            yield name, {"frames": self.frames, "fps": self.fps, "on_frame": on_frame, "stop": stop}
            if stop.is_set():
                return

    def _on_frame(self, turn: int, on_progress: OnProgress, record: Any, outputs: Outputs) -> None:
        if self.output and outputs and turn == 0:
            save_outputs(self.output / f"frame-{record.frame:06d}.npz", self.as_arrays(outputs))
        on_progress(turn * self.frames + record.frame + 1, len(self.names) * self.frames)


def _make_output_folder(folder: Path) -> None:
    if any(folder.glob("frame-*.npz")):
        raise InputError(f"{folder} holds the outputs of an earlier run. Name another folder, or empty it.")
    make_folder(folder)
