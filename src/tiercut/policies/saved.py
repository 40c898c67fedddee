"""What a policy has learned, in a file that knows its model and cuts.

A policy can be saved if, once started, it has `learned() -> dict of arrays`, and if its recipe has
`resume(setting, learned)`, which is `start` with those arrays.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

from tiercut.errors import InputError
from tiercut.files.archives import Arrays, load_archive, save_archive
from tiercut.files.disk import PathLike
from tiercut.files.stored import Stored
from tiercut.policies.contract import Policy, Setting
from tiercut.profiles.profile import Profile


class PolicyHeader(Stored):
    kind: ClassVar[str] = "saved policy"
    max_mb: ClassVar[float] = 1000

    policy: str
    parameters: dict[str, bool | int | float | str]
    profile: str
    model_hash: str | None
    cuts: tuple[tuple[str, ...], ...]  # each one's tensors

    def misfit(self, profile: Profile) -> str | None:
        """Times are left out: they differ with every measurement."""
        if self.model_hash != profile.model_hash or (not self.model_hash and self.profile != profile.name):
            other = "another model of that name" if self.profile == profile.name else profile.name
            return f"it was trained on {self.profile}, not on {other}"
        if self.cuts != tuple(cut.tensors for cut in profile.cuts):
            return f"it was trained with other cuts of {self.profile}"
        return None


class Saved(NamedTuple):
    path: PathLike
    header: PolicyHeader
    learned: Arrays


class Resumed(NamedTuple):
    """The recipe that starts `recipe` from a saved file."""

    recipe: Any
    saved: Saved

    def start(self, setting: Setting) -> Policy:
        path, header, learned = self.saved
        if header.policy != name_of(self.recipe) or not hasattr(self.recipe, "resume"):
            raise InputError(f"{path} holds what {header.policy} learned, not {name_of(self.recipe)}.")
        if misfit := header.misfit(setting.profile):
            raise InputError(f"{path} does not fit: {misfit}. Train a policy on this profile.")
        try:
            return self.recipe.resume(setting, learned) or self.recipe  # type: ignore[no-any-return]
        except InputError as error:
            raise InputError(f"{path} does not fit: {error}") from None
        except (KeyError, ValueError, TypeError, IndexError) as error:
            raise InputError(f"{path} is damaged ({type(error).__name__}: {error}).") from None


def read_saved(path: PathLike) -> Saved:
    header, learned = load_archive(path, PolicyHeader.kind, PolicyHeader.max_mb)
    return Saved(path, PolicyHeader.parse(header, path), learned)


def resume_from(path: PathLike, recipe: Any) -> Resumed:
    """`recipe` with its own parameters, and with what the file has learned."""
    return Resumed(_unwrapped(recipe), read_saved(path))


def can_save(recipe: Any) -> bool:
    return hasattr(_unwrapped(recipe), "resume")


def save_policy(path: PathLike, recipe: Any, started: Any, profile: Profile) -> None:
    """`started` is what `steps.start(recipe, setting)` returned."""
    recipe, started = _unwrapped(recipe), getattr(started, "policy", started)
    if not can_save(recipe) or not hasattr(started, "learned"):
        raise InputError(f"{name_of(recipe)} learns nothing that could be saved.")
    parameters = vars(recipe) if dataclasses.is_dataclass(recipe) else {}
    header = PolicyHeader(
        policy=name_of(recipe),
        parameters={
            name: value for name, value in parameters.items() if isinstance(value, int | float | str)
        },
        profile=profile.name,
        model_hash=profile.model_hash,
        cuts=tuple(cut.tensors for cut in profile.cuts),
    )
    save_archive(path, header.model_dump_json(), started.learned())


def name_of(policy: Any) -> str:
    """A policy's `name`, or else that of its class."""
    policy = _unwrapped(policy)
    return str(getattr(policy, "name", type(policy).__name__))


def _unwrapped(recipe: Any) -> Any:
    return recipe.recipe if isinstance(recipe, Resumed) else recipe
