"""The device's model with its cuts."""

from functools import cached_property
from typing import Any

from tiercut.errors import InputError
from tiercut.model import Blocks, Cut, Model, find_cuts
from tiercut.profiles.actions import first_sendable_cut
from tiercut.profiles.profile import Profile
from tiercut.session.answers import AnswerCheck
from tiercut.session.settings import Feed, Settings


class Divided:
    def __init__(self, settings: Settings, whole: Any, feed: Feed) -> None:
        self.whole, self._options = whole, settings.options
        self.answers = AnswerCheck(whole)
        self.model = Model(settings.source)
        if settings.profile:
            self.cuts = _cuts_of(settings.profile, self.model)
        else:
            self.cuts = find_cuts(self.model, feed, settings.cut_rule, settings.cut_count, settings.options)
        self.last = len(self.cuts) - 1
        self.first_sendable = first_sendable_cut([cut.tensors for cut in self.cuts], settings.min_device_cut)

    @cached_property
    def blocks(self) -> Blocks:
        """Loaded on first use, which a session without an edge never makes."""
        return Blocks(self.model, [cut.tensors for cut in self.cuts], self._options, self.whole)

    def close(self) -> None:
        if "blocks" in vars(self):
            self.blocks.close()


def _cuts_of(profile: Profile, model: Model) -> list[Cut]:
    if profile.model_hash != model.hash:
        raise InputError(
            f"The profile of {profile.name} was not measured on {model.label}. Run `tiercut profile`."
        )
    return [
        Cut(cut.tensors, int(cut.raw_bytes), sum(block.mflop for block in profile.blocks[:number]))
        for number, cut in enumerate(profile.cuts)
    ]
