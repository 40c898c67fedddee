"""A session's goal, which its user or the battery may change while it runs."""

from collections.abc import Callable
from typing import Any, TypedDict, Unpack

from tiercut.errors import InputError
from tiercut.policies.battery import weights_for_battery
from tiercut.policies.goal import Goal, Weights, make_goal

Battery = float | Callable[[], float | None] | None  # a level from 0 to 1, or what reads one


class GoalChanges(TypedDict, total=False):
    deadline_ms: float | None
    miss_budget: float
    objective: str | None
    weights: Weights
    battery: Battery


class Wishes:
    def __init__(self, **wishes: Unpack[GoalChanges]) -> None:
        self._wishes: dict[str, Any] = {}
        self._battery: Battery = None
        self.change(**wishes)

    def change(self, **changes: Unpack[GoalChanges]) -> None:
        if unknown := changes.keys() - GoalChanges.__annotations__.keys():
            raise InputError(
                f"A goal has no {unknown.pop()!r}; it has {', '.join(GoalChanges.__annotations__)}."
            )
        # Weights that are given outright replace those of an earlier battery.
        battery = changes.pop("battery", None if "weights" in changes else self._battery)
        wishes: dict[str, Any] = {**self._wishes, **changes}
        goal = make_goal(**wishes)
        _following(goal, battery)
        self._goal, self._wishes, self._battery = goal, wishes, battery

    def goal(self) -> Goal:
        return _following(self._goal, self._battery)


def _following(goal: Goal, battery: Battery) -> Goal:
    level = battery() if callable(battery) else battery
    return goal if level is None else goal._replace(weights=weights_for_battery(level))
