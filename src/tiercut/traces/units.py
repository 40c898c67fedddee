"""Units of rate and time, as people write them in options and in column names."""

import math
import re

from tiercut.errors import InputError

_PREFIX_BITS = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
_UNIT = r"(?P<prefix>[kmg]i?|kilo|mega|giga|)(?P<amount>bits?|bytes?|b)(?P<per>p|/|[ _]per[ _]|_)s(ec(ond)?)?"
_WHOLE = re.compile(_UNIT, re.IGNORECASE)
_IN_NAME = re.compile(rf"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[KMG]))){_UNIT}(?![a-z])", re.IGNORECASE)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?i:(?:(?<=time)|(?<=stamp))(?=[mun]s\b))")
_TIME_UNITS = {
    1e-9: re.compile(r"ns|nanos(ec(ond)?s?)?"),
    1e-6: re.compile(r"[u\u00b5\u03bc]s(ecs?)?|micros(ec(ond)?s?)?"),
    1e-3: re.compile(r"ms(ecs?)?|millis(ec(ond)?s?)?"),
    1.0: re.compile(r"s|sec(ond)?s?"),
    60.0: re.compile(r"min(ute)?s?"),
    3600.0: re.compile(r"h|hrs?|hours?"),
    86_400.0: re.compile(r"days"),
}


def mbps_per(unit: str) -> float:
    """How many Mbit/s one `unit` is."""
    match = _WHOLE.fullmatch(unit.strip())
    if not match or math.isnan(_mbps(match)):
        raise InputError(
            f"Unclear unit {unit!r}. Use Mbps, kbps, Gbps or bps for bits, MB/s or kB/s for bytes."
        )
    return _mbps(match)


def mbps_per_unit_in(name: str) -> float | None:
    """The same for a unit that is part of a name, such as `uplink_kbps` or `Rate (MB/s)`."""
    match = _IN_NAME.search(name)
    return _mbps(match) if match else None


def _mbps(unit: re.Match[str]) -> float:
    """NaN where the letter case does not tell bits from bytes."""
    if re.fullmatch(r"[mg]b[/_]s(ec)?|[KMG]?B[/_]S(EC)?", unit[0]):
        return math.nan
    # A capital B means bytes, except in MBPS, where every letter is a capital.
    shouted = unit[0].isupper() and unit["per"] == "P"
    in_bytes = unit["amount"].lower().startswith("byte") or (unit["amount"] == "B" and not shouted)
    prefix = unit["prefix"].lower()
    return _PREFIX_BITS[prefix[0] if len(prefix) > 2 else prefix] * (8 if in_bytes else 1) / 1e6


def seconds_per_unit_in(name: str) -> float | None:
    """How many seconds the unit in a name such as `time_ms` or `Time (min)` is."""
    words = words_of(name)
    return next((seconds for seconds, unit in _TIME_UNITS.items() if any(map(unit.fullmatch, words))), None)


def words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", _WORD_BREAK.sub(" ", name).lower())
