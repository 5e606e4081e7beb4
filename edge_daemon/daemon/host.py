"""The board's vital signs, and its memory."""

import ctypes
from contextlib import suppress
from pathlib import Path


def temperature() -> float | None:
    """The hottest thermal zone, in degrees Celsius."""
    readings = []
    for zone in Path("/sys/class/thermal").glob("thermal_zone*/temp"):
        with suppress(OSError, ValueError):
            readings.append(int(zone.read_text()) / 1000)
    return max(readings, default=None)


def return_memory() -> None:
    """Loading and enrolling free much that glibc would keep."""
    with suppress(AttributeError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)


def resident_bytes(pid: int | None = None) -> int:
    import psutil

    return int(psutil.Process(pid).memory_info().rss)
