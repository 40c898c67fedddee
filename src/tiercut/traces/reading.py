"""A trace from a file, in whichever format it is."""

import re

from tiercut.files.disk import PathLike, decoded, read_bytes
from tiercut.files.tables import MAX_MB, parse_table
from tiercut.traces.iperf import trace_of_iperf
from tiercut.traces.mahimahi import is_mahimahi, trace_of_packets
from tiercut.traces.rows import trace_of_table
from tiercut.traces.source import Source
from tiercut.traces.trace import Trace

_JSON = re.compile(rb"(\xef\xbb\xbf)?\s*(\[\s*)?\{")


def read_trace(
    path: PathLike,
    column: str | int | None = None,
    unit: str | None = None,
    period_s: float | None = None,
    skip_bad_rows: bool = False,
) -> Trace:
    """Read a table of rates, iperf3's JSON or a Mahimahi trace.

    `column` is the rates' name, or their number counted from 1. `unit` is theirs, such as `"kbps"`, or
    `"mahimahi"`. `period_s` replaces the file's times. Where one is needed, the error says so.
    """
    source = Source(path, column, unit, period_s, skip_bad_rows)
    content = read_bytes(path, MAX_MB)
    if _JSON.match(content):
        return trace_of_iperf(decoded(content, path), source)
    table = parse_table(content, path)
    del content  # it is as large as the trace
    return trace_of_packets(table, source) if is_mahimahi(table, source) else trace_of_table(table, source)
