"""Policies that never change their split."""

from dataclasses import dataclass
from typing import NamedTuple

from tiercut.policies.contract import Decision, Setting, Situation
from tiercut.policies.steps import compiled_policy, decide
from tiercut.profiles.actions import find_action


@compiled_policy
class Constant(NamedTuple):
    action: int

    @property
    def reads_rates(self) -> bool:
        return False

    def choose(self, situation: Situation) -> Decision:
        return decide(self.action)


@dataclass(frozen=True)
class Fixed:
    device_cut: int
    edge_cut: int

    def start(self, setting: Setting) -> Constant:
        return Constant(find_action(setting.actions, self.device_cut, self.edge_cut))


@dataclass(frozen=True)
class Local:
    def start(self, setting: Setting) -> Constant:
        return Constant(len(setting.actions) - 1)
