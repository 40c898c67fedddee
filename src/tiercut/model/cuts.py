"""The places where a model can be divided, and a choice among them."""

from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from tiercut.errors import InputError
from tiercut.model.division import MAX_BLOCKS
from tiercut.model.exactness import inexact_tensors
from tiercut.model.model import Model
from tiercut.model.runtime import RuntimeOptions
from tiercut.model.spread import choose_spread
from tiercut.model.work import Work, measure_work

RULES = ("spread", "single-tensor")


class Cut(NamedTuple):
    """The tensors that cross at one place, their size, and the work of all nodes before it."""

    tensors: tuple[str, ...]
    bytes: int
    mflop_before: float


class _Place(NamedTuple):
    position: int  # the number of operations before it
    bytes: int
    tensor_count: int


def find_cuts(
    model: Model,
    feed: Mapping[str, Any],
    rule: str = "spread",
    count: int = 12,
    options: RuntimeOptions | None = None,
) -> list[Cut]:
    """Cut 0 (the inputs), the inner cuts, and cut n (the outputs), with their sizes for this feed.

    `spread` chooses up to `count` inner cuts that are small and spread over the work. `single-tensor`
    gives every cut that one tensor crosses.
    """
    if rule not in RULES:
        raise InputError(f"There is no rule {rule!r} for cuts. Choose from: {', '.join(RULES)}.")
    if not 0 <= count < MAX_BLOCKS:
        raise InputError(f"The number of inner cuts must be from 0 to {MAX_BLOCKS - 1}, not {count}.")
    work = measure_work(model, feed, options)
    flops_before = [0, *accumulate(operation.flops for operation in work.operations)]
    places = list(_places(model, work))
    if rule == "spread":
        shares = [(flops_before[at] + at) / (flops_before[-1] + len(work.operations)) for at, _, _ in places]
        chosen = [places[index] for index in choose_spread(shares, [each.bytes for each in places], count)]
    else:
        chosen = [place for place in places if place.tensor_count == 1]
    inner = _crossing(model, work, {place.position for place in chosen})
    tensors = [(0, model.input_names), *inner.items(), (len(work.operations), model.output_names)]
    return [
        Cut(names, sum(work.tensor_bytes[name] for name in names), flops_before[position] / 1e6)
        for position, names in tensors
    ]


def _sweep(model: Model, work: Work) -> Iterator[tuple[int, list[str], list[str]]]:
    """For each inner position, the tensors that start to cross there and those that stop."""
    last_read = {name: at for at, operation in enumerate(work.operations, 1) for name in operation.inputs}
    last_read |= dict.fromkeys(model.output_names, len(work.operations) + 1)
    for at, operation in enumerate(work.operations[:-1], 1):
        made = (*model.input_names, *operation.outputs) if at == 1 else operation.outputs
        ended = [name for name in operation.inputs if last_read[name] == at]
        yield at, [name for name in made if name in last_read], ended


def _places(model: Model, work: Work) -> Iterator[_Place]:
    """Every position that only tensors cross which a block can take, and take without changing the answer."""
    allowed = work.dtypes.keys() - inexact_tensors(model, work)
    size = count = barred = 0
    for position, started, ended in _sweep(model, work):
        for sign, names in ((1, started), (-1, ended)):
            size += sign * sum(work.tensor_bytes[name] for name in names)
            count += sign * len(names)
            barred += sign * sum(name not in allowed for name in names)
        if not barred:
            yield _Place(position, size, count)


def _crossing(model: Model, work: Work, positions: set[int]) -> dict[int, tuple[str, ...]]:
    alive: dict[str, None] = {}
    found = {}
    for position, started, ended in _sweep(model, work):
        alive.update(dict.fromkeys(started))
        for name in ended:
            del alive[name]
        if position in positions:
            found[position] = tuple(alive)
    return found
