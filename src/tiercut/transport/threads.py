"""Threads that are indifferent to the interpreter's exit."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadEach(Executor):
    """Gives each piece of work a daemon thread.

    Once the main thread has ended, a `ThreadPoolExecutor` refuses work from the threads that go on, and holds
    up the exit until its own work is done, which an open stream never is.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def submit(self, work: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        future: Future[Result] = Future()

        def run() -> None:
            try:
                future.set_result(work(*arguments, **keywords))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=run, name=self._name, daemon=True).start()
        return future
