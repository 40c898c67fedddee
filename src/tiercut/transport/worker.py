"""The gRPC server of an edge or a cloud."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc

from tiercut.errors import TiercutError, WorkerError
from tiercut.transport import tiercut_pb2 as pb
from tiercut.transport.closing import Closing
from tiercut.transport.jobs import Queue
from tiercut.transport.protocol import GRPC_OPTIONS, METHOD, SERVICE
from tiercut.transport.receiver import Receiver
from tiercut.transport.security import Security
from tiercut.transport.service import Service
from tiercut.transport.threads import ThreadEach

MAX_STREAMS = 256
DRAIN_S = 10.0

# Without the last option, a second worker would share the port in silence.
_SERVER_OPTIONS = [*GRPC_OPTIONS, ("grpc.so_reuseport", 0)]


class Worker(Closing):
    """A running worker. `address` is where it listens; `close` lets running calls finish first."""

    def __init__(self, services: Sequence[Service], listen: str, security: Security, queue: Queue) -> None:
        self._services = {service.hash: service for service in services}
        self._queue = queue
        self._receivers: set[Receiver] = set()
        self._health = health.HealthServicer()
        self._health.set(SERVICE, health_pb2.HealthCheckResponse.SERVING)
        hop = grpc.stream_stream_rpc_method_handler(
            self._hop, pb.Request.FromString, pb.Response.SerializeToString
        )
        self._server = grpc.server(
            ThreadEach("tiercut-stream"),  # type: ignore[arg-type]
            [grpc.method_handlers_generic_handler(SERVICE, {METHOD: hop})],
            options=_SERVER_OPTIONS,
            maximum_concurrent_rpcs=MAX_STREAMS,
        )
        health_pb2_grpc.add_HealthServicer_to_server(self._health, self._server)
        self.address = security.listen(self._server, listen)
        self._server.start()

    def close(self) -> None:
        self._health.enter_graceful_shutdown()
        self._queue.drain(DRAIN_S)
        stopped = self._server.stop(grace=2)
        for receiver in list(self._receivers):
            receiver.finish()
        stopped.wait()
        for service in self._services.values():
            service.close()

    def _hop(self, requests: Iterator[pb.Request], context: grpc.ServicerContext) -> Iterator[pb.Response]:
        hello = next(requests, pb.Request()).hello
        with ExitStack() as stack:
            try:
                opened = stack.enter_context(self._service_for(hello).open(hello))
            except TiercutError as error:
                context.abort(grpc.StatusCode.FAILED_PRECONDITION, str(error))
            receiver = Receiver(opened.execute, self._queue)
            self._receivers.add(receiver)
            stack.callback(self._receivers.discard, receiver)
            if context.add_callback(receiver.abandon_all):
                threading.Thread(
                    target=receiver.read, args=(requests,), name="tiercut-read", daemon=True
                ).start()
                yield pb.Response(welcome=opened.welcome)
                yield from receiver.responses()

    def _service_for(self, hello: pb.Hello) -> Service:
        if hello.hash not in self._services:
            served = ", ".join(f"{service.name} ({key[:12]})" for key, service in self._services.items())
            raise WorkerError(
                f"it has another model or pipeline: it serves {served}, and this side has {hello.hash[:12]}. "
                "Give both sides the same file"
            )
        return self._services[hello.hash]
