"""Talking to systemd: readiness, the watchdog and the journal. Without systemd, none of it does anything."""

import logging
import os
import shutil
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_HIDDEN = ("/home", "/root", "/run/user", "/tmp", "/var/tmp")  # from the service, by ProtectHome and PrivateTmp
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


def unit() -> dict[str, str]:
    """The state of the installed service; empty where there is none."""
    if not shutil.which("systemctl"):
        return {}
    wanted = "--property=LoadState,ActiveState,SubState,NRestarts,PrivateNetwork,User"
    shown = subprocess.run(["systemctl", "show", wanted, "edge-daemon"], capture_output=True, text=True, check=False)
    found = dict(line.split("=", 1) for line in shown.stdout.splitlines())
    return found if found.get("LoadState") == "loaded" else {}


def out_of_reach(path: Path, user: str) -> str | None:
    """Why the service cannot read a file or a folder. Only root can ask on its user's behalf."""
    if hidden := next((top for top in _HIDDEN if path.resolve().is_relative_to(top)), None):
        return f"the unit hides {hidden}"
    if os.geteuid() == 0:
        search = ["find", "-L", str(path), "-maxdepth", "1", "!", "-readable"]
        found = subprocess.run(
            search, capture_output=True, cwd="/", user=user, group=user, extra_groups=[], check=False
        )
        if found.returncode or found.stdout:
            return f"the user {user} has no permission"
    return None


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
