"""Talking to systemd: readiness, the watchdog and the journal. Without systemd, none of it does anything."""

import logging
import os
import socket
import sys
from contextlib import suppress

_PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3}


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(
                "\n".join(lines).encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address
            )


def watchdog_interval() -> float | None:
    microseconds = os.environ.get("WATCHDOG_USEC")
    return int(microseconds) / 3e6 if microseconds else None


class _Formatter(logging.Formatter):
    """One line an event, so that no text of a user's can pose as another. The journal adds the time itself."""

    def format(self, record: logging.LogRecord) -> str:
        line = "".join(c if c.isprintable() else repr(c)[1:-1] for c in super().format(record))
        if "JOURNAL_STREAM" in os.environ:
            return f"<{_PRIORITIES.get(record.levelno, 2)}>{line}"
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.levelname.lower()}: {line}"


def start_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    logging.basicConfig(handlers=[handler], force=True)
    logging.getLogger("edge_daemon").setLevel(level.upper())
