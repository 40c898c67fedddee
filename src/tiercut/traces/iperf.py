"""What `iperf3 --json` writes."""

import logging

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from tiercut.errors import InputError
from tiercut.files.stored import describe
from tiercut.traces.source import Source
from tiercut.traces.steps import BITS_PER_MEGABIT
from tiercut.traces.trace import Trace

log = logging.getLogger("tiercut")


class _AllStreams(BaseModel, allow_inf_nan=False):
    seconds: float = Field(ge=0)
    bits_per_second: float = Field(ge=0)
    omitted: bool = False


class _Interval(BaseModel):
    sum: _AllStreams


class _Run(BaseModel):
    intervals: list[_Interval]
    error: str = "none was recorded"


def trace_of_iperf(text: str, source: Source) -> Trace:
    steps = _measured_steps(text, source)
    if source.unit is not None or source.column is not None:
        log.warning("%s is iperf3's JSON, so --column and --unit do not apply.", source.path)
    ends_s = np.cumsum([source.period_s or step.seconds for step in steps])
    return Trace([0, *ends_s], [step.bits_per_second / BITS_PER_MEGABIT for step in steps], source.name)


def _measured_steps(text: str, source: Source) -> list[_AllStreams]:
    """Without the warm-up that iperf3 was told to omit."""
    try:
        run = _Run.model_validate_json(text)
    except ValidationError as error:
        problem = describe(error)
        raise InputError(f"{source.path} cannot be read as the output of iperf3 --json: {problem}.") from None
    steps = [interval.sum for interval in run.intervals if interval.sum.seconds and not interval.sum.omitted]
    if not steps:
        raise InputError(f"{source.path}: this iperf3 run has no intervals: {run.error}.")
    return steps
