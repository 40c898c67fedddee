"""A pipeline on a worker. A call names tasks; their code is what the worker was started with."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from tiercut.errors import InputError, TaskError
from tiercut.model.runtime import RuntimeOptions
from tiercut.pipeline.definition import Definition
from tiercut.pipeline.kept import Kept, KeptFrame
from tiercut.pipeline.packing import pack, unpack
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.jobs import Job
from tiercut.transport.receiver import MAX_MESSAGE_CHARACTERS
from tiercut.transport.service import Opened
from tiercut.transport.stopwatch import now_ms


class PipelineService:
    def __init__(self, definition: Definition, name: str, options: RuntimeOptions) -> None:
        definition.check_annotations()
        self.name, self.hash = name, definition.hash
        self.kept = Kept()
        self._definition, self._bodies = definition, definition.load("edge", options)

    @contextmanager
    def open(self, hello: pb.Hello) -> Iterator[Opened]:
        self.kept.open_stream(stream := object())
        try:
            yield Opened(pb.Welcome(), partial(self._execute, stream))
        finally:
            self.kept.close_stream(stream)

    def close(self) -> None:
        self._bodies = {}

    def _execute(self, stream: object, job: Job) -> bytes:
        match job.call.WhichOneof("work"):
            case "run_tasks":
                return self._answer(stream, job)
            case "end_frame":
                self.kept.free(stream, job.call.end_frame.frame)
                return b""
        raise InputError("this call is not one that a pipeline answers")

    def _answer(self, stream: object, job: Job) -> bytes:
        began_ms, run = now_ms(), job.call.run_tasks
        report = job.tasks = pb.TasksRun()
        free, goes_on = partial(self.kept.free, stream, run.frame), False
        job.when_abandoned(free)
        try:
            frame = self.kept.begin_step(stream, job)
            with job.turn():
                payload = self._step(frame, job, report, began_ms)
            self.kept.end_step(frame)
            goes_on = not run.is_last
            return payload
        except TaskError as error:
            failure = str(error)[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
            report.failed_task, report.failure = error.task, failure
            return b""
        finally:
            report.total_ms = now_ms() - began_ms
            if not goes_on:
                free()

    def _step(self, frame: KeptFrame, job: Job, report: pb.TasksRun, began_ms: float) -> bytes:
        run = job.call.run_tasks
        if run.brings:
            self._receive(frame, job)
            report.unpack_ms = job.handling.ms
        for name in run.tasks:
            start_ms = now_ms()
            size_bytes = self._run(frame, name, job)
            report.tasks.add(start_ms=start_ms - began_ms, ms=now_ms() - start_ms, result_bytes=size_bytes)
        if not run.wants:
            return b""
        if run.wants not in run.tasks:
            raise InputError("the call wants the result of a task that it does not run")
        with job.handling:
            return pack(frame.values[run.wants], job.call.link_mbps)

    def _receive(self, frame: KeptFrame, job: Job) -> None:
        name = job.call.run_tasks.brings
        if name not in self._definition.readers:
            raise InputError("the call brings a value that no task reads")
        with job.handling:
            value = unpack(job.payload)
        self.kept.keep(frame, name, value, self._definition.size_of(name, value))

    def _run(self, frame: KeptFrame, name: str, job: Job) -> int:
        if name not in self._bodies:
            raise InputError(f"{name[:80]!r} is not a task that the edge may run")
        task = self._definition.tasks[name]
        if missing := [source for source in task.needs if source not in frame.values]:
            raise InputError(f"task {name!r} reads {missing[0]!r}, which the edge does not hold")
        with job.compute:
            result = task.run(self._bodies[name], frame.values, "edge")
        size_bytes = self._definition.size_of(name, result, must_cross=name == job.call.run_tasks.wants)
        self.kept.keep(frame, name, result, size_bytes)
        return size_bytes
