"""What a column's name says that it holds."""

import re

from tiercut.traces.units import mbps_per_unit_in, seconds_per_unit_in, words_of

_RATE = re.compile(r"(?i)throughput|goodput|bit.?rate|bandwidth|capacity|tput|^(up|down)(link|load)$")
_TIME_WORDS = {"time", "timestamp", "times", "ts", "t", "date", "datetime", "elapsed", "epoch", "start"}
_DELAY_WORDS = re.compile("rtt|trip|response|ping|latency|delay|download|upload|transfer|cpu")


def names_rate(name: str) -> bool:
    return bool(mbps_per_unit_in(name) or _RATE.search(name))


def names_time(name: str) -> bool:
    words = set(words_of(name))
    if names_delay(name) or mbps_per_unit_in(name):
        return False
    return bool(words & _TIME_WORDS) or (len(words) == 1 and seconds_per_unit_in(name) is not None)


def names_delay(name: str) -> bool:
    """Something that was timed, such as `response_time`."""
    return any(map(_DELAY_WORDS.fullmatch, words_of(name)))


def names_length(name: str) -> bool:
    return [word for word in words_of(name) if seconds_per_unit_in(word) is None] == ["duration"]
