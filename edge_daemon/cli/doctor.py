"""The checks of `edge-daemon doctor`."""

import os
import shutil
import sqlite3
import stat
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from .. import config
from ..client.discovery import running_daemon
from ..client.remote import Client
from ..config import MB, Settings
from ..daemon import host, listeners
from ..engines import hub
from ..engines.bundles import Bundle
from ..errors import EdgeDaemonError, Forbidden


class Finding(NamedTuple):
    level: str  # ok, warning or FAULT
    subject: str
    text: str
    remedy: str = ""


def examine(flags: dict[str, Any]) -> Iterator[Finding]:
    try:
        settings = config.load(**flags)
        config.check(settings)
    except EdgeDaemonError as error:
        yield Finding("FAULT", "settings", str(error), "correct that, and try it with `edge-daemon check-config`")
        return
    yield Finding("ok", "settings", str(config.find_file(flags["config"]) or "the defaults"))
    for check in (_model, _state, _sockets, _board):
        try:
            yield from check(settings)
        except (EdgeDaemonError, OSError) as error:
            denied = isinstance(error, PermissionError | Forbidden) or "Permission denied" in str(error)
            yield Finding(
                "FAULT",
                check.__name__[1:],
                str(error),
                "run this with sudo; for queries, join the group edge-daemon" * denied,
            )


def _model(settings: Settings) -> Iterator[Finding]:
    if settings.model and settings.model.is_file() and settings.engine == "fsd":
        from .. import engines

        yield Finding("ok", "model", f"{settings.model} runs, as {engines.load(settings).fingerprint}")
        return
    bundle = Bundle(settings.model, settings.engine)
    yield Finding("ok", "model", f"{bundle.folder} matches its checksums ({bundle.verify() / MB:.1f} MB)")
    if settings.engine == "decoupled" and not hub.RESNET18.intact(hub.RESNET18.path(settings)):
        yield Finding("FAULT", "model", "ResNet-18 is missing or damaged", "edge-daemon models pull")


def _state(settings: Settings) -> Iterator[Finding]:
    folder = settings.state_dir
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(existing, os.W_OK | os.X_OK):
        yield Finding(
            "FAULT", "state", f"you may not write to {existing}", "run this with sudo, or choose another --state-dir"
        )
        return
    if (free := shutil.disk_usage(existing).free) < 300 * MB:
        yield Finding(
            "FAULT" if free < 10 * MB else "warning",
            "disk",
            f"{free // MB} MB free",
            "free some space, or enrolments will fail",
        )
    if existing != folder:
        yield Finding("ok", "state", f"{folder} will be made at first use")
        return
    owner = folder.stat()
    for path in folder.iterdir():
        status = path.lstat()
        if status.st_uid != owner.st_uid:
            yield Finding(
                "FAULT", "state", f"{path} belongs to another user", f"sudo chown -R --reference={folder} {folder}"
            )
        elif path.suffix in (".db", ".json") and status.st_mode & 0o077:
            yield Finding("FAULT", "state", f"other users can read {path}", f"chmod 600 {path}")
    if (store := folder / "profiles.db").exists():
        try:
            with closing(sqlite3.connect(store, timeout=30)) as db:
                (outcome,) = db.execute("PRAGMA quick_check(1)").fetchone()
        except sqlite3.Error as error:
            outcome = str(error)
        if outcome != "ok":
            yield Finding(
                "FAULT",
                "state",
                f"{store} is damaged: {outcome}",
                "move it aside, and `edge-daemon profile import` a backup",
            )
            return
    yield Finding("ok", "state", f"{folder}, {free // MB} MB free")


def _sockets(settings: Settings) -> Iterator[Finding]:
    if not (found := running_daemon(settings)):
        listeners.check(settings)
        yield Finding(
            "warning", "daemon", "none is running", "`edge-daemon serve`, or `sudo systemctl start edge-daemon`"
        )
        return
    with Client(*found, timeout=5) as client:
        now = client.status()
    yield Finding(
        "ok", "daemon", f"the {now['engine']} engine answers at {found[0]}, in {now['resident_bytes'] // MB} MB"
    )
    if not found[1].startswith("ipc://"):
        yield Finding(
            "warning", "sockets", f"every local user can reach {found[1]}", "use an ipc:// address for control"
        )
    elif stat.S_IMODE(Path(found[1][6:]).stat().st_mode) & 0o077:
        yield Finding("FAULT", "sockets", f"other users can reach {found[1]}", f"chmod 600 {found[1][6:]}")


def _board(settings: Settings) -> Iterator[Finding]:
    available, heat = psutil.virtual_memory().available // MB, host.temperature()
    if available < 700:
        yield Finding(
            "warning",
            "memory",
            f"{available} MB available",
            "lower max_megapixels and queue_mb, or stop other programs",
        )
    else:
        yield Finding("ok", "memory", f"{available} MB available")
    if heat is not None and heat >= 75:
        yield Finding(
            "warning",
            "temperature",
            f"{heat:.0f} °C, and a Pi slows down from 80",
            "fit a heat sink or a fan, or lower workers",
        )
    else:
        yield Finding("ok", "temperature", "no sensor" if heat is None else f"{heat:.0f} °C")
