"""The worker's side of one stream: acknowledge, assemble calls, run them, and send answers back."""

import logging
import threading
from collections import deque
from collections.abc import Iterator

import grpc

from tiercut.errors import InputError, TiercutError
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.jobs import Job, Queue, Unwanted
from tiercut.transport.protocol import MAX_CHUNK_BYTES, MAX_PAYLOAD_BYTES, Arriving, announce
from tiercut.transport.service import Executor
from tiercut.transport.stopwatch import now_ms

log = logging.getLogger("tiercut")

MAX_OPEN_CALLS = 64  # in one stream: arriving, running, or with an answer not yet sent
MAX_UNREAD_ACKS = 4096
MAX_MESSAGE_CHARACTERS = 2000
ANSWER_CHUNK_BYTES = MAX_CHUNK_BYTES // 4


class Receiver:
    def __init__(self, execute: Executor, queue: Queue) -> None:
        self._execute, self._queue = execute, queue
        self._changed = threading.Condition()
        self._arriving: dict[int, tuple[Job, Arriving]] = {}
        self._running: dict[int, Job] = {}
        self._answers: dict[int, deque[pb.Response]] = {}
        self._acks: deque[pb.Response] = deque()
        self._ending = False

    def read(self, requests: Iterator[pb.Request]) -> None:
        """Runs on its own thread, so that a request is timed as it arrives."""
        try:
            for request in requests:
                with self._changed:
                    self._acks.append(pb.Response(ack=pb.Ack(clock_ms=now_ms())))
                    self._take(request)
                    self._changed.notify()
                    if len(self._acks) > MAX_UNREAD_ACKS:
                        break
        except grpc.RpcError:
            self.abandon_all()
        self.finish()

    def responses(self) -> Iterator[pb.Response]:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._acks or self._answers or (self._ending and not self._running)
                )
                if not self._acks and not self._answers:
                    return
                response = self._acks.popleft() if self._acks else self._next_piece()
            yield response

    def finish(self) -> None:
        """End the stream once the calls that are running have been answered."""
        with self._changed:
            self._ending = True
            self._changed.notify()

    def abandon_all(self) -> None:
        with self._changed:
            for call_id in [*self._arriving, *self._running, *self._answers]:
                self._abandon(call_id)
        self.finish()

    def _take(self, request: pb.Request) -> None:
        try:
            if request.abandon:
                self._abandon(request.id)
            elif request.HasField("call"):
                self._begin(request.id, request.call)
            if request.id in self._arriving:
                self._add_chunk(request.id, request.chunk)
        except InputError as error:
            self._arriving.pop(request.id, None)
            self._answer(request.id, pb.Answer(status=pb.Answer.FAILED, message=str(error)))

    def _begin(self, call_id: int, call: pb.Call) -> None:
        arriving = Arriving(call)
        announced_bytes = sum(job.call.payload_bytes for job, _ in self._arriving.values())
        open_calls = len(self._arriving) + len(self._running) + len(self._answers)
        crowded = open_calls >= MAX_OPEN_CALLS or announced_bytes + call.payload_bytes > MAX_PAYLOAD_BYTES
        job = Job(call, self._queue)
        no_room = self._queue.is_full or self._queue.is_too_long(job.time_left_ms)
        # Refusing now spares the sender the upload.
        if crowded or (no_room and not call.HasField("probe")):
            self._answer(call_id, pb.Answer(status=pb.Answer.BUSY))
        else:
            self._arriving[call_id] = job, arriving

    def _add_chunk(self, call_id: int, chunk: bytes) -> None:
        job, arriving = self._arriving[call_id]
        if (payload := arriving.add(chunk)) is None:
            return
        del self._arriving[call_id]
        job.payload = payload
        if job.call.HasField("probe") and not job.call.probe.onward:
            self._answer(call_id, pb.Answer())
        elif self._queue.admit(lambda: self._run(call_id, job)):
            self._running[call_id] = job
        else:
            self._answer(call_id, pb.Answer(status=pb.Answer.BUSY))

    def _abandon(self, call_id: int) -> None:
        self._arriving.pop(call_id, None)
        self._answers.pop(call_id, None)
        if job := self._running.pop(call_id, None):
            job.abandon()

    def _run(self, call_id: int, job: Job) -> None:
        answer, payload = pb.Answer(status=pb.Answer.FAILED), b""
        try:
            payload = self._execute(job)
            answer = pb.Answer(stages=job.stages())
        except Unwanted:
            answer.status = pb.Answer.LATE
        except TiercutError as error:
            answer.message = str(error)[:MAX_MESSAGE_CHARACTERS]
        except Exception as error:
            # Only the kind is logged: a message can quote a tensor's values.
            answer.message = f"the worker failed with {type(error).__name__}"
            log.error("A call failed with %s.", type(error).__name__)
        with self._changed:
            if self._running.pop(call_id, None):
                self._answer(call_id, answer, payload)

    def _answer(self, call_id: int, answer: pb.Answer, payload: bytes = b"") -> None:
        announce(answer, payload)
        self._answers[call_id] = deque(
            pb.Response(
                id=call_id, answer=None if at else answer, chunk=payload[at : at + ANSWER_CHUNK_BYTES]
            )
            for at in range(0, len(payload) or 1, ANSWER_CHUNK_BYTES)
        )
        self._changed.notify()

    def _next_piece(self) -> pb.Response:
        call_id, pieces = next(iter(self._answers.items()))
        if len(pieces) == 1:
            del self._answers[call_id]
        return pieces.popleft()
