"""The functions of `steps`, made callable from kernels. They stand apart so that plain use skips Numba."""

from tiercut.compiled import compilable
from tiercut.traces import steps
from tiercut.traces.steps import Steps

__all__ = ["Steps", "bits_between", "rate_at", "transfer_s"]

for _helper in (steps.laps_and_rest, steps.step_at, steps.bits_by, steps.time_of_bit, steps.interval_of):
    compilable(_helper)

rate_at = compilable(steps.rate_at)
bits_between = compilable(steps.bits_between)
transfer_s = compilable(steps.transfer_s)
