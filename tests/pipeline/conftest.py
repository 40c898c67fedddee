import threading
import time
from contextlib import ExitStack

import pytest

import tiercut


@pytest.fixture
def connect():
    """`session, worker = connect(pipeline, ...)`, with the worker in this process."""
    with ExitStack() as stack:

        def connect(pipeline, worker_options=None, **options):
            worker = stack.enter_context(
                tiercut.serve(pipeline, listen="127.0.0.1:0", **worker_options or {})
            )
            return stack.enter_context(pipeline.session(worker.address, **options)), worker

        yield connect


@pytest.fixture(scope="session")
def side():
    """Where the calling task runs, when the worker is in this process."""
    return lambda: "edge" if threading.current_thread().name.startswith("tiercut-job") else "device"


@pytest.fixture(scope="session")
def eventually():
    def eventually(condition, timeout_s=60):
        until_s = time.monotonic() + timeout_s
        while not condition():
            assert time.monotonic() < until_s, "it never happened"
            time.sleep(0.01)

    return eventually
