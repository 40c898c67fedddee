"""Running any range of a model's blocks."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from tiercut.errors import InputError
from tiercut.model.division import Division
from tiercut.model.fusion import FusedRanges
from tiercut.model.memory import release_free_memory
from tiercut.model.model import Model
from tiercut.model.parts import open_part
from tiercut.model.runtime import RuntimeOptions, run_session

Tensors = dict[str, Any]

MIN_FUSED_BYTES = 32_000_000


class _Range:
    """One session, with the tensors that go around it."""

    def __init__(self, division: Division, start: int, stop: int, options: RuntimeOptions) -> None:
        part = division.part(start, stop)
        self._session = open_part(division.model, part, options) if part.graph.output else None
        self._inputs = [each.name for each in part.graph.input if each.name in division.cuts[start]]
        self._outputs = [each.name for each in part.graph.output]
        self._result = division.cuts[stop]

    def run(self, tensors: Tensors, run_options: Any) -> Tensors:
        if self._session is not None:
            feed = {name: tensors[name] for name in self._inputs if name in tensors}
            outputs = run_session(self._session, self._outputs, feed, run_options)
            tensors = tensors | dict(zip(self._outputs, outputs, strict=True))
        return {name: tensors.get(name) for name in self._result}


class Blocks:
    """A model's blocks, loaded. Safe to call from several threads.

    Any range runs at once, as a chain of blocks. Ranges in repeated use are fused in the background: at most
    `fusion.MAX_RANGES`, which together hold no more weights than the model (or 32 MB, if that is more).
    """

    def __init__(
        self,
        model: Model,
        cuts: Sequence[Sequence[str]],
        options: RuntimeOptions | None = None,
        whole: Any = None,
    ) -> None:
        self._options = options or RuntimeOptions()
        self._division = Division(model, cuts, self._options)
        self._whole = whole
        self.cuts = self._division.cuts
        self.count = len(self.cuts) - 1
        self.most_bytes = [self._division.most_bytes(number) for number in range(self.count + 1)]
        self._optional = {
            each.name for each in model.proto.graph.input if each.type.HasField("optional_type")
        }
        only_whole = whole is not None and self.count == 1
        self._chain = [] if only_whole else [self._load(index, index + 1) for index in range(self.count)]
        budget_bytes = max(self._weight_bytes(0, self.count) * 1.05, MIN_FUSED_BYTES)
        self._fused = FusedRanges(self._load, self._weight_bytes, budget_bytes)
        self._closed = False

    def run(self, start: int, stop: int, tensors: Tensors, run_options: Any = None) -> Tensors:
        """The tensors of cut `stop`, from those of cut `start`."""
        whole = self._whole  # `close` may clear it at any time
        if self._is_whole(start, stop):
            names = self.cuts[stop]
            return dict(zip(names, run_session(whole, names, tensors, run_options), strict=True))
        self._check(start, stop, tensors)
        fused = self._fused.use(start, stop) if stop - start > 1 else None
        return fused.run(tensors, run_options) if fused else self._chained(start, stop, tensors, run_options)

    def run_chained(self, start: int, stop: int, tensors: Tensors, run_options: Any = None) -> Tensors:
        """As `run`, but always block by block, and without counting as a use of the range."""
        if not self._chain and self._is_whole(start, stop):
            return self.run(start, stop, tensors, run_options)
        self._check(start, stop, tensors)
        return self._chained(start, stop, tensors, run_options)

    def run_key(self, start: int, stop: int, tensors: Tensors) -> Hashable:
        """Equal for runs that should take equally long."""
        shapes = tuple(getattr(value, "shape", None) for value in tensors.values())
        return self._division.model.hash, self._options.threads, self.cuts[start], self.cuts[stop], shapes

    def fuse(self, start: int, stop: int) -> None:
        """Fuse a range now, and drop the least recently used ones if there is no room for it."""
        self._division.check_range(start, stop)
        if stop - start > 1 and not self._is_whole(start, stop):
            self._fused.add(start, stop)

    @property
    def fused(self) -> list[tuple[int, int]]:
        """The ranges that are fused now, the least recently used first."""
        return self._fused.ranges()

    def close(self) -> None:
        """Stop fusing and let go of the sessions. Runs that have begun still finish."""
        self._closed = True
        self._fused.close()
        self._chain, self._whole = [], None
        release_free_memory()

    def _is_whole(self, start: int, stop: int) -> bool:
        return self._whole is not None and (start, stop) == (0, self.count)

    def _chained(self, start: int, stop: int, tensors: Tensors, run_options: Any) -> Tensors:
        blocks = self._chain[start:stop]
        if self._closed:
            raise InputError("These blocks are closed.")
        for block in blocks:
            tensors = block.run(tensors, run_options)
        return tensors

    def _check(self, start: int, stop: int, tensors: Mapping[str, Any]) -> None:
        self._division.check_range(start, stop)
        if start < stop and not tensors.keys() ^ self.cuts[start] <= self._optional:
            raise InputError(f"Cut {start} is {list(self.cuts[start])}, but {list(tensors)} were given.")

    def _load(self, start: int, stop: int) -> _Range:
        loaded = _Range(self._division, start, stop, self._options)
        release_free_memory()
        return loaded

    def _weight_bytes(self, start: int, stop: int) -> int:
        return self._division.model.weights.size_bytes(self._division.part(start, stop))
