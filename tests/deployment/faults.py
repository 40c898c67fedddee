"""Each fault is a context: it begins on entry, and has ended once the block is left."""

import signal
import threading
from contextlib import closing, contextmanager
from functools import partial

from tests.deployment.links import Babbler, FaultyLink
from tests.deployment.workers import Served


class FaultyHop:
    """A worker behind a link. The link's address stays the same when the worker is replaced."""

    def __init__(self, arguments, other_model_address, seed):
        self.arguments, self.other_model_address, self.seed = arguments, other_model_address, seed
        self.link = FaultyLink(None, seed)
        self.worker = Served(*arguments)

    def connect(self):
        self.link.target = self.worker.address

    def close(self):
        self.link.close()
        self.worker.close()

    def in_mid_frame(self, act):
        done = threading.Event()
        self.link.in_mid_frame = lambda: (act(), done.set())
        assert done.wait(30), "no frame came"


@contextmanager
def _ended(number, hop):
    def end():
        hop.link.target = None
        hop.worker.process.send_signal(number)

    hop.in_mid_frame(end)
    old, hop.worker = hop.worker, Served(*hop.arguments)
    with old:
        yield
        status = old.process.wait(30)
        assert status == (0 if number == signal.SIGTERM else -number), old.log
    hop.connect()


@contextmanager
def _frozen(hop):
    hop.in_mid_frame(partial(hop.worker.process.send_signal, signal.SIGSTOP))
    yield
    hop.worker.process.send_signal(signal.SIGCONT)


@contextmanager
def _replaced(hop, address):
    hop.link.target = address
    hop.in_mid_frame(hop.link.reset)
    yield
    hop.connect()
    hop.link.reset()


@contextmanager
def _babbling(hop):
    with closing(Babbler(hop.seed)) as babbler, _replaced(hop, babbler.address):
        yield


@contextmanager
def _cut(hop):
    hop.in_mid_frame(hop.link.cut)
    yield
    hop.link.mend()


@contextmanager
def _reset(hop):
    yield
    hop.in_mid_frame(hop.link.reset)


@contextmanager
def _ailing(fault, hop):
    hop.link.fault = fault
    yield
    hop.link.fault = None


FAULTS = {
    "worker killed": partial(_ended, signal.SIGKILL),
    "worker restarted": partial(_ended, signal.SIGTERM),
    "worker frozen": _frozen,
    "worker with another model": lambda hop: _replaced(hop, hop.other_model_address),
    "worker answers nonsense": _babbling,
    "link cut": _cut,
    "link reset": _reset,
    **{f"link {fault}": partial(_ailing, fault) for fault in ("stalled", "trickling", "garbled")},
}
