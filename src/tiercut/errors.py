"""Every error that a user can cause. The message names the cause and what to do about it."""


class TiercutError(Exception):
    """The base of all of tiercut's errors."""


class InputError(TiercutError, ValueError):
    """An argument, a file or a tensor is not what it must be."""


class ModelError(TiercutError):
    """A model cannot be loaded, divided or run."""


class WorkerError(TiercutError):
    """A worker cannot start, or refuses this device: another model, or another key."""


class DeadlineError(TiercutError, TimeoutError):
    """A frame was dropped at its deadline, as `on_late="raise"` asks."""


class TaskError(TiercutError):
    """A pipeline's own task raised an exception, or returned what cannot be sent. `task` is its name."""

    def __init__(self, message: str, task: str = "") -> None:
        super().__init__(message)
        self.task = task
