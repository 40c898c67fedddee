"""The battery's level, as the operating system reports it."""

import functools
import time

REFRESH_S = 10


def battery_level() -> float | None:
    """A share from 0 to 1, or None without a battery. Cheap enough to call for each frame."""
    return _level_during(int(time.monotonic() // REFRESH_S))


@functools.lru_cache(maxsize=1)
def _level_during(_period: int) -> float | None:
    import psutil

    try:
        battery = psutil.sensors_battery()
    except (AttributeError, OSError):  # a platform or a container that does not tell
        return None
    return None if battery is None else min(max(battery.percent / 100, 0.0), 1.0)
