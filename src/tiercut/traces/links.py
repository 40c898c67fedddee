"""What a link option names: a constant rate, a built-in trace or a file."""

import logging
import os
import re
from pathlib import Path
from typing import Any

from tiercut.errors import InputError
from tiercut.files.disk import PathLike
from tiercut.traces.synthetic import BUILT_IN, synthetic_trace
from tiercut.traces.trace import Trace
from tiercut.traces.units import mbps_per

_CONSTANT = re.compile(r"(?i)\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?)\s*(?P<unit>[a-z/]*)\s*")


def read_link(spec: Trace | PathLike | float, **file_options: Any) -> Trace:
    """A trace from a constant such as `"50Mbps"` (a number is Mbit/s), `"wifi"`, `"5g"` or a file.

    `file_options` are those of `read_trace`.
    """
    if isinstance(spec, Trace):
        return spec
    if isinstance(spec, int | float):
        return Trace.constant(spec)
    if isinstance(spec, str) and spec.lower() in BUILT_IN:
        if Path(spec).is_file():
            logging.getLogger("tiercut").warning("%s is the built-in trace. The file is ./%s.", spec, spec)
        return synthetic_trace(spec.lower())
    if not isinstance(spec, str | os.PathLike):
        kind = type(spec).__name__
        raise InputError(f"A link is a Trace, a file, or a rate such as '50Mbps', not a {kind}.")
    if os.path.lexists(spec):
        from tiercut.traces.reading import read_trace  # loads pandas, which the other links do without

        return read_trace(spec, **file_options)
    return _constant(str(spec))


def _constant(spec: str) -> Trace:
    match = _CONSTANT.fullmatch(spec)
    if not match:
        raise InputError(f"{spec}: no such file. A link is a trace file, a rate such as 50Mbps, wifi or 5g.")
    if not match["unit"]:
        raise InputError(f"The rate {spec} needs a unit, such as {spec}Mbps.")
    return Trace.constant(float(match["number"]) * mbps_per(match["unit"]))
