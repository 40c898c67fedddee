"""What a link option names: a constant rate, a built-in trace or a file."""

import re
from pathlib import Path

import numpy as np

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.traces.synthetic import BUILT_IN, synthetic_trace
from tiercut.traces.trace import Trace
from tiercut.traces.units import mbps_per

_CONSTANT = re.compile(
    r"\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(?P<unit>[a-z/]*)\s*", re.IGNORECASE
)


def read_link(spec: Trace | PathLike | float) -> Trace:
    """A trace from a constant such as `"50Mbps"` (a number is Mbit/s), `"wifi"`, `"5g"` or a file."""
    if isinstance(spec, Trace):
        return spec
    if isinstance(spec, int | float):
        return Trace.constant(spec)
    if isinstance(spec, str) and spec.lower() in BUILT_IN:
        return synthetic_trace(spec.lower())
    if Path(spec).exists():
        return Trace.from_samples(np.loadtxt(spec), name=Path(spec).name)
    return _constant(str(spec))


def _constant(spec: str) -> Trace:
    match = _CONSTANT.fullmatch(spec)
    if not match:
        raise InputError(f"{spec}: no such file. A link is a trace file, a rate such as 50Mbps, wifi or 5g.")
    if not match["unit"]:
        raise InputError(f"The rate {spec} needs a unit, such as {spec}Mbps.")
    return Trace.constant(float(match["number"]) * mbps_per(match["unit"]))
