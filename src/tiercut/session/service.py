"""A model on a worker: loaded once, and divided as each device asks."""

import contextlib
import threading
from collections import Counter
from collections.abc import Iterator

from tiercut.errors import TiercutError, WorkerError
from tiercut.model import Blocks, Model
from tiercut.model.runtime import RuntimeOptions, Source, example_feed, open_session, run_session
from tiercut.session.cache import machine_key
from tiercut.session.executor import BlocksExecutor
from tiercut.session.onward import describe
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.hop import Hop
from tiercut.transport.security import Security
from tiercut.transport.service import Opened

MAX_DIVISIONS = 8  # sets of cuts; each holds a copy of the weights
CLOUD_CHECK_S = 3.0

_Cuts = tuple[tuple[str, ...], ...]


class ModelService:
    def __init__(
        self, source: Source, options: RuntimeOptions, cloud: str | None, security: Security, slowdown: float
    ) -> None:
        self._whole = open_session(source, options)
        self._model = Model(source)
        self.name, self.hash = self._model.name, self._model.hash
        self._options, self._cloud, self._security = options, cloud, security
        self._machine = machine_key(self._whole, options, slowdown)
        self._executors: dict[_Cuts, BlocksExecutor] = {}  # the least recently opened first
        self._streams: Counter[_Cuts] = Counter()
        self._lock = threading.Lock()
        with contextlib.suppress(TiercutError):  # not every model accepts made-up inputs
            run_session(self._whole, None, example_feed(self._whole))
        self._check_cloud()

    @contextlib.contextmanager
    def open(self, hello: pb.Hello) -> Iterator[Opened]:
        cuts = tuple(tuple(cut.tensors) for cut in hello.cuts)
        with self._lock:
            executor = self._executors.pop(cuts) if cuts in self._executors else self._divide(cuts)
            self._executors[cuts] = executor
            self._streams[cuts] += 1
        try:
            welcome = pb.Welcome(provider=self._whole.get_providers()[0], machine=self._machine)
            describe(executor.cloud, welcome)
            yield Opened(welcome, executor)
        finally:
            with self._lock:
                self._streams -= Counter([cuts])

    def close(self) -> None:
        with self._lock:
            while self._executors:
                self._executors.popitem()[1].close()

    def _divide(self, cuts: _Cuts) -> BlocksExecutor:
        idle = [each for each in self._executors if not self._streams[each]]
        if len(self._executors) >= MAX_DIVISIONS and not idle:
            raise WorkerError(
                f"devices already use {MAX_DIVISIONS} other sets of cuts of {self.name}, the limit"
            )
        blocks = Blocks(self._model, cuts, self._options, self._whole)
        if len(self._executors) >= MAX_DIVISIONS:
            self._executors.pop(idle[0]).close()
        cloud = self._hop(cuts)
        with contextlib.suppress(TiercutError):
            blocks.run_chained(0, blocks.count, example_feed(self._whole))
        return BlocksExecutor(blocks, cloud)

    def _hop(self, cuts: _Cuts, strict: bool = False) -> Hop | None:
        hello = pb.Hello(hash=self.hash, cuts=[pb.Cut(tensors=cut) for cut in cuts])
        return Hop(self._cloud, hello, self._security, "cloud", strict) if self._cloud else None

    def _check_cloud(self) -> None:
        """A cloud with another model or key stops the start. One that is merely down does not."""
        if cloud := self._hop((self._model.input_names, self._model.output_names), strict=True):
            with contextlib.closing(cloud):
                cloud.first_contact(CLOUD_CHECK_S)
