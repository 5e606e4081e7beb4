"""A folder's new files, each once, and only when it is whole. It is polled, which works on a network share too."""

import fcntl
import hashlib
import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import psutil

from .. import files
from ..errors import BadRequest, Busy, Forbidden, NotReady, from_code
from ..protocol import Reply

log = logging.getLogger(__name__)

_POLL = 0.2  # seconds between two looks, or ten times as long as one takes
_QUIET = 0.4  # seconds for which a file must stay the same, once nothing has it open for writing
_WARY = 5.0  # and where that cannot be known, or the file does not decode
_UNFINISHED = (".part", ".partial", ".filepart", ".tmp", ".temp", ".crdownload", ".download", "~")

Version: TypeAlias = tuple[int, int, int]  # inode, size and time of modification, which a new name leaves alone


@dataclass
class _Pending:
    path: Path
    arrived: int  # its time of change, in nanoseconds
    since: float  # on the monotonic clock
    failed: bool = False


class Folder:
    """A bookmark says how far it has come, so that the next start begins with what arrived meanwhile."""

    def __init__(self, root: Path, bookmarks: Path, existing: bool) -> None:
        name = hashlib.sha256(os.fsencode(root.resolve())).hexdigest()[:16]
        self._root, self._bookmark = root, bookmarks / name
        bookmarks.mkdir(0o700, parents=True, exist_ok=True)
        if not self._bookmark.exists():
            self._bookmark.touch()
            self._mark(int(psutil.Process().create_time() * 1e9))
        start = 0 if existing else self._bookmark.stat().st_mtime_ns
        try:
            self._done = {version for version, _, arrived in _scan(str(root)) if arrived < start}
        except OSError as error:
            raise BadRequest(f"cannot list {files.printable(root)}: {error.strerror}") from None
        self._pending: dict[Version, _Pending] = {}
        self._trouble = ""

    def replies(self, judge: Callable[[Path], Reply]) -> Iterator[tuple[Path, Reply]]:
        while True:
            looked, started, pause = time.time_ns(), time.monotonic(), _POLL
            try:
                self._look()
                pause = max(_POLL, 10 * (time.monotonic() - started))
                for version, file in list(self._pending.items()):
                    if reply := self._judged(version, file, judge):
                        yield file.path, reply
                        self._done.add(version)
                        del self._pending[version]
                        self._mark(
                            next((each.arrived for each in self._pending.values()), max(looked, file.arrived + 1))
                        )
                self._trouble = ""
            except (OSError, NotReady, Busy) as error:
                if (trouble := files.printable(str(error))) != self._trouble:
                    log.warning("files are waiting: %s", trouble)
                self._trouble = trouble
            time.sleep(pause)

    def _look(self) -> None:
        done, pending, now = set(), {}, time.monotonic()
        for version, path, arrived in _scan(str(self._root)):
            if version in self._done:
                done.add(version)
            else:
                pending[version] = self._pending.get(version) or _Pending(Path(path), arrived, now)
                pending[version].path = Path(path)
        if done or pending:  # a share that is away for a while looks empty
            self._done = done
        self._pending = dict(sorted(pending.items(), key=lambda pair: (pair[1].arrived, pair[1].path)))

    def _judged(self, version: Version, file: _Pending, judge: Callable[[Path], Reply]) -> Reply | None:
        if (quiet := time.monotonic() - file.since) < _QUIET or _version(file.path) != version:
            return None
        if (writing := _being_written(file.path)) or (quiet < _WARY and (writing is None or file.failed)):
            return None
        reply = judge(file.path)
        if not reply["ok"] and reply["error"]["code"] in (Busy.code, Forbidden.code):  # no fault of the file's
            raise from_code(**reply["error"])
        file.failed = not reply["ok"]
        return None if _version(file.path) != version or (file.failed and quiet < _WARY) else reply

    def _mark(self, nanoseconds: int) -> None:
        os.utime(self._bookmark, ns=(nanoseconds, nanoseconds))


def _scan(folder: str) -> Iterator[tuple[Version, str, int]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            if files.is_clutter(entry.name) or entry.name.lower().endswith(_UNFINISHED):
                continue
            with suppress(FileNotFoundError, PermissionError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _scan(entry.path)
                elif entry.is_file():
                    status = entry.stat()
                    yield _version_in(status), entry.path, status.st_ctime_ns


def _version_in(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _version(path: Path) -> Version | None:
    with suppress(OSError):
        return _version_in(path.stat())
    return None


def _being_written(path: Path) -> bool | None:
    """Linux refuses a read lease on such a file. None where it will not say: the file is another user's, or remote."""
    try:
        with path.open("rb") as file:
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # a writer that comes just now would send SIGIO, and kill
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return True
    except OSError:
        return None
    return False
