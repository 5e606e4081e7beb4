"""The checks of `edge-daemon doctor`."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import psutil

from .. import config, engines, systemd
from ..client.discovery import running_daemon
from ..config import MB, SERVICE_STATE, Settings, socket_file
from ..daemon import host, listeners
from ..engines.bundles import Bundle
from ..errors import EdgeDaemonError, Forbidden
from ..store.keys import Keys
from ..store.profiles import ProfileStore
from . import options

_SUDO = "run this with sudo; for queries, join the group edge-daemon"
_RESTART = "sudo systemctl daemon-reload && sudo systemctl restart edge-daemon"


class Finding(NamedTuple):
    level: str  # ok, warning or FAULT
    subject: str
    text: str
    remedy: str = ""


def examine(flags: dict[str, Any]) -> Iterator[Finding]:
    try:
        settings = config.load(**flags)
        engines.check(settings)
    except EdgeDaemonError as error:
        yield Finding("FAULT", "settings", str(error), "correct that, and try it with `edge-daemon check-config`")
        return
    yield Finding("ok", "settings", str(config.find_file(flags["config"]) or "the defaults"))
    checks = {
        "model": _model(settings),
        "state": _state(settings),
        "service": _service(settings),
        "daemon": _daemon(settings, flags),
        "board": _board(settings),
    }
    for subject, findings in checks.items():
        try:
            yield from findings
        except (EdgeDaemonError, OSError) as error:
            denied = isinstance(error, PermissionError) or "Permission denied" in str(error)
            denied |= isinstance(error, Forbidden) and "you may not use" in str(error)
            yield Finding("FAULT", subject, str(error), _SUDO if denied else "")


def _model(settings: Settings) -> Iterator[Finding]:
    if settings.model and settings.model.is_file() and engines.needs(settings.engine).bare_network:
        yield Finding("ok", "model", f"{settings.model} runs, as {engines.load(settings).fingerprint}")
        return
    bundle = Bundle(settings.model, settings.engine)
    yield Finding("ok", "model", f"{bundle.folder} matches its checksums ({bundle.verify() / MB:.1f} MB)")
    Bundle(None, "finder").verify()
    for download in engines.missing(settings):
        yield Finding("FAULT", "model", f"{download.repository} is missing or damaged", "edge-daemon models pull")


def _state(settings: Settings) -> Iterator[Finding]:
    folder = settings.state_dir
    existing = next(path for path in (folder, *folder.parents) if path.exists())
    if not os.access(existing, os.W_OK | os.X_OK):
        remedy = "run this with sudo, or choose another --state-dir"
        yield Finding("FAULT", "state", f"you may not write to {existing}", remedy)
        return
    if (free := shutil.disk_usage(existing).free) < 300 * MB:
        level = "FAULT" if free < 10 * MB else "warning"
        yield Finding(level, "disk", f"{free // MB} MB free", "free some space, or enrolments will fail")
    if existing != folder:
        yield Finding("ok", "state", f"{folder} will be made at first use")
        return
    faults, owner = [], folder.stat().st_uid
    for path in folder.iterdir():
        status = path.lstat()
        if status.st_uid != owner:
            faults.append((f"{path} belongs to another user", f"sudo chown -R --reference={folder} {folder}"))
        elif path.suffix in (".db", ".json") and status.st_mode & 0o077:
            faults.append((f"other users can read {path}", f"chmod 600 {path}"))
    yield from (Finding("FAULT", "state", *fault) for fault in faults)
    Keys(folder).read()
    if (folder / "profiles.db").exists():
        with closing(ProfileStore(folder / "profiles.db")) as store:
            faults += (damage := [(text, "enrol that file again, or remove the example") for text in store.damage()])
        yield from (Finding("FAULT", "state", *fault) for fault in damage)
    if not faults:
        yield Finding("ok", "state", f"{folder}, {free // MB} MB free")


def _service(settings: Settings) -> Iterator[Finding]:
    """What the unit does to the daemon, which a command run by hand does not meet."""
    if settings.state_dir != SERVICE_STATE or not (unit := systemd.unit()):
        return
    state, log = f"{unit['ActiveState']} ({unit['SubState']})", "`journalctl -u edge-daemon -n 30` says why"
    if unit["ActiveState"] == "failed" or unit["SubState"].startswith("auto-restart"):
        yield Finding("FAULT", "service", f"it cannot start: {state}", log)
    elif unit["ActiveState"] == "activating" and int(unit["NRestarts"]):
        yield Finding("FAULT", "service", f"it is not ready after {unit['NRestarts']} restarts", log)
    elif int(unit["NRestarts"]):
        yield Finding("warning", "service", f"{state}, after {unit['NRestarts']} restarts", log)
    elif unit["ActiveState"] == "active":
        yield Finding("ok", "service", state)
    addresses = (*settings.query_addresses, settings.control_address)
    if unit["PrivateNetwork"] == "yes" and (settings.metrics or not all(map(socket_file, addresses))):
        drop_in = "/etc/systemd/system/edge-daemon.service.d/network.conf"
        remedy = f"sudo install -D -m 644 /opt/edge-daemon/network.conf {drop_in} && {_RESTART}"
        yield Finding("FAULT", "service", "the settings use TCP, and the unit has no network", remedy)
    for path in filter(None, (settings.model, settings.hub, settings.trust_list)):
        if why := systemd.out_of_reach(path, unit["User"]):
            remedy = "copy it under /opt or /var/lib, run `chmod -R a+rX` on the copy, and name that in the settings"
            yield Finding("FAULT", "service", f"it cannot read {path}: {why}", remedy)


def _daemon(settings: Settings, flags: dict[str, Any]) -> Iterator[Finding]:
    if not (client := options.daemon(settings, flags, patience=10)):
        listeners.check(settings)
        remedy = "`edge-daemon serve`, or `sudo systemctl start edge-daemon`"
        yield Finding("warning", "daemon", "none is running", remedy)
        return
    with client:
        now = client.status()
    yield Finding("ok", "daemon", f"the {now['engine']} engine answers, in {now['resident_bytes'] // MB} MB")
    for name in now["unusable_profiles"]:
        remedy = f"`edge-daemon classify --profile {name} IMAGE` says why"
        yield Finding("FAULT", "daemon", f"the profile {name!r} cannot be used", remedy)
    if found := running_daemon(settings):
        if not (control := socket_file(found[1])):
            remedy = "use an ipc:// address for control"
            yield Finding("warning", "sockets", f"every local user can reach {found[1]}", remedy)
        elif stat.S_IMODE(control.stat().st_mode) & 0o077:
            yield Finding("FAULT", "sockets", f"other users can reach {found[1]}", f"chmod 600 {control}")


def _board(settings: Settings) -> Iterator[Finding]:
    available, heat = psutil.virtual_memory().available // MB, host.temperature()
    if available < (wanted := settings.decode_mb + settings.queue_mb):
        text = f"{available} MB available, where large images may take {wanted:.0f}"
        yield Finding("warning", "memory", text, "lower decode_mb and queue_mb, or stop other programs")
    else:
        yield Finding("ok", "memory", f"{available} MB available")
    if heat is not None and heat >= 75:
        text = f"{heat:.0f} °C, and a Pi slows down from 80"
        yield Finding("warning", "temperature", text, "fit a heat sink or a fan, or lower workers")
    else:
        yield Finding("ok", "temperature", "no sensor" if heat is None else f"{heat:.0f} °C")
