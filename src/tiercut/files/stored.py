"""Our own formats: validated JSON that carries a format number."""

from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from tiercut.errors import InputError
from tiercut.files.disk import PathLike, read_text, write_text

FORMAT = 1
PROBLEMS_SHOWN = 3


class Part(BaseModel):
    """A piece of a stored file. A misspelt key is an error, never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Stored(Part):
    """The top level of a stored file."""

    kind: ClassVar[str]
    max_mb: ClassVar[float] = 100

    format: int = FORMAT

    @field_validator("format")
    @classmethod
    def _not_newer(cls, number: int) -> int:
        if number > FORMAT:
            raise ValueError(f"this is format {number}, newer than this tiercut's {FORMAT}. Upgrade tiercut")
        return number

    @classmethod
    def parse(cls, text: str | bytes, source: PathLike) -> Self:
        try:
            return cls.model_validate_json(text)
        except ValidationError as error:
            raise InputError(f"{source} cannot be read as a {cls.kind}: {describe(error)}.") from None

    @classmethod
    def load(cls, path: PathLike) -> Self:
        return cls.parse(read_text(path, cls.max_mb), path)

    def save(self, path: PathLike) -> None:
        write_text(path, self.model_dump_json(indent=1, by_alias=True) + "\n")


def describe(error: ValidationError) -> str:
    """The first few problems, each with its place. A newer format explains all the others."""
    problems = error.errors(include_url=False)
    problems = [problem for problem in problems if problem["loc"] == ("format",)] or problems
    return "; ".join(_with_place(problem) for problem in problems[:PROBLEMS_SHOWN])


def _with_place(problem: Any) -> str:
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"])
    message: str = problem["msg"].removeprefix("Value error, ")
    return f"{place.lstrip('.')}: {message}" if place else message
