"""What a `Session` was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tiercut.arguments import NUMBER, PATH, WHOLE_NUMBER
from tiercut.errors import InputError
from tiercut.files.disk import PathLike, check_writable
from tiercut.model.rules import check_cut_rule
from tiercut.model.runtime import RuntimeOptions, Source
from tiercut.transport.security import Security
from tiercut.transport.stopwatch import check_slowdown

if TYPE_CHECKING:
    from tiercut.policies.registry import PolicyLike
    from tiercut.profiles.profile import Profile

Feed = Mapping[str, Any]


@dataclass(frozen=True)
class Settings:
    source: Source
    stamp: object  # of its file, as that was loaded
    options: RuntimeOptions
    edge: str | None
    security: Security
    policy: "PolicyLike"
    profile: "Profile | None"
    samples: Sequence[Feed]
    on_late: str
    min_device_cut: int
    tolerance: float
    measure: Any
    state: PathLike | None
    cut_rule: str
    cut_count: int
    cache: bool
    slowdown: float
    seed: int

    def __post_init__(self) -> None:
        WHOLE_NUMBER.require(min_device_cut=self.min_device_cut, seed=self.seed)
        NUMBER.require(tolerance=self.tolerance)
        PATH.or_none.require(state=self.state)
        check_cut_rule(self.cut_rule, self.cut_count)
        if self.edge is not None:
            self.security.check_target(self.edge)
        if self.on_late not in ("finish", "raise"):
            raise InputError(f"`on_late` is 'finish' or 'raise', not {self.on_late!r}.")
        if self.min_device_cut < 0:
            raise InputError(f"`min_device_cut` is a number of blocks, 0 or more, not {self.min_device_cut}.")
        if self.seed < 0:
            raise InputError(f"`seed` is 0 or more, not {self.seed}.")
        if self.tolerance or self.measure != "relative":
            self._check_tolerance()
        if self.state is not None:
            check_writable(self.state)
        check_slowdown(self.slowdown)

    def _check_tolerance(self) -> None:
        from tiercut.profiles.lossy import check_tolerance, measure_name

        if self.profile is None or not self.tolerance > 0:
            check_tolerance(self.tolerance, self.measure, self.samples)
        elif not self.profile.tolerance or self.profile.measure != measure_name(self.measure):
            raise InputError(
                f"The profile holds no errors by the measure {measure_name(self.measure)!r}. "
                "Measure one with that measure and a tolerance, or give `samples` in its place."
            )
