"""What a worker needs of a model or a pipeline in order to serve it."""

from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.jobs import Job


class Executor(Protocol):
    def __call__(self, job: Job) -> bytes:
        """Do the call's work, and return the answer's payload. A `TiercutError` reaches the sender."""


class Opened(NamedTuple):
    welcome: pb.Welcome
    execute: Executor


class Service(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def hash(self) -> str: ...

    def open(self, hello: pb.Hello) -> AbstractContextManager[Opened]:
        """Serve one stream. A `TiercutError` refuses it."""

    def close(self) -> None: ...
