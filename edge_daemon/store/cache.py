"""Records of the images seen lately. Queries are served from memory; the disk copy only outlives a restart."""

import logging
import os
import sqlite3
import threading
import time
from collections import OrderedDict
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

from ..files import create
from . import sealed

log = logging.getLogger(__name__)

_OVERHEAD = 350  # bytes that Python spends on an entry
_WRITE_DELAY = 60.0  # seconds for which changes gather, to spare an SD card
_SWEEP = 3600.0
_CLOCK_SLACK = 5.0


class _Entry(NamedTuple):
    born: float
    uptime: float  # the monotonic clock's reading at that moment
    record: bytes


class Cache:
    """Least recently used out first, and everything out at its expiry. Losing it loses nothing but time."""

    def __init__(self, max_bytes: int, lifetime: float, path: Path | None = None, bell: Path | None = None) -> None:
        """Processes that share a state tell one another of a purge by changing the time of the file `bell`."""
        self._max_bytes, self._lifetime, self._path, self._bell = max_bytes, lifetime, path, bell
        self._heard = self.last_purge()
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._unwritten: set[str] = set()
        self._evicted: set[str] = set()
        self._lock, self._disk, self._closing = threading.Lock(), threading.Lock(), threading.Event()
        self.bytes = 0
        self._load()
        self._keeper = threading.Thread(target=self._keep, name="cache", daemon=True)
        self._keeper.start()

    def __len__(self) -> int:
        return len(self._entries)

    def get(self, key: str) -> bytes | None:
        self._follow_purges()
        with self._lock:
            entry = self._entries.get(key)
            if entry is None or self._expired(entry):
                return None
            self._entries.move_to_end(key)
            return entry.record

    def put(self, key: str, record: bytes) -> None:
        self._follow_purges()
        with self._lock:
            self._drop(key)
            self._entries[key] = _Entry(time.time(), time.monotonic(), record)
            self.bytes += len(record) + _OVERHEAD
            if self._path:
                self._unwritten.add(key)
            while self.bytes > self._max_bytes and len(self._entries) > 1:
                self._drop(next(iter(self._entries)))

    def purge(self) -> int:
        with self._disk:
            if self._bell:
                self._heard = self.last_purge() + 2 * 10**9  # a step that every file system keeps
                os.utime(self._bell, ns=(self._heard, self._heard))
            count = self._forget()
            self._discard_file()
        return count

    def close(self) -> None:
        self._closing.set()
        self._keeper.join()

    def _forget(self) -> int:
        with self._lock:
            entries, self._entries, self.bytes = self._entries, OrderedDict(), 0
            self._unwritten, self._evicted = set(), set()
        return len(entries)

    def last_purge(self) -> int:
        with suppress(OSError):
            return self._bell.stat().st_mtime_ns if self._bell else 0
        return 0

    def _follow_purges(self) -> None:
        if self._bell and (last := self.last_purge()) != self._heard:
            self._heard = last
            self._forget()

    def _expired(self, entry: _Entry) -> bool:
        """By either clock, since a Pi's date can jump. A record from the future has an age that nobody knows."""
        by_date, by_uptime = time.time() - entry.born, time.monotonic() - entry.uptime
        return by_date < -_CLOCK_SLACK or max(by_date, by_uptime) > self._lifetime

    def _drop(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self.bytes -= len(entry.record) + _OVERHEAD
            if key in self._unwritten:
                self._unwritten.remove(key)
            elif self._path:
                self._evicted.add(key)

    def _keep(self) -> None:
        swept = time.monotonic()
        while not self._closing.wait(min(_WRITE_DELAY, self._lifetime)):
            if time.monotonic() - swept >= min(_SWEEP, self._lifetime):
                swept = time.monotonic()
                with self._lock:
                    for key in [key for key, entry in dict.items(self._entries) if self._expired(entry)]:
                        self._drop(key)
            self._write()
        self._write()

    def _connect(self, path: Path) -> sqlite3.Connection:
        create(path)
        db = sqlite3.connect(path, timeout=10)
        db.executescript(
            "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA secure_delete = ON;"
            "CREATE TABLE IF NOT EXISTS records (key TEXT PRIMARY KEY, born REAL, data BLOB)"
        )
        return db

    def _load(self) -> None:
        if not self._path or not self._path.exists():
            return
        try:
            with closing(self._connect(self._path)) as db:
                for key, born, data in db.execute("SELECT key, born, data FROM records ORDER BY rowid DESC"):
                    record = sealed.opened(key, data) or b""
                    entry = _Entry(born, time.monotonic() - max(0, time.time() - born), record)
                    if record and not self._expired(entry) and self.bytes + len(record) + _OVERHEAD <= self._max_bytes:
                        self._entries[key] = entry
                        self._entries.move_to_end(key, last=False)
                        self.bytes += len(record) + _OVERHEAD
                    else:
                        self._evicted.add(key)
        except (sqlite3.Error, OSError, TypeError, ValueError, AttributeError) as error:
            log.warning("the feature cache is damaged, and starts afresh (%s)", error)
            self._discard_file()

    def _write(self) -> None:
        with self._disk:
            self._follow_purges()
            heard = self._heard
            with self._lock:
                fresh = [(key, *self._entries[key]) for key in self._unwritten]
                evicted, self._evicted, self._unwritten = self._evicted, set(), set()
            if not self._path or not (fresh or evicted):
                return
            try:
                with closing(self._connect(self._path)) as db, db:
                    db.executemany("DELETE FROM records WHERE key = ?", ((key,) for key in evicted))
                    rows = ((key, born, sealed.seal(key, record)) for key, born, _, record in fresh)
                    db.executemany("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", rows)
                if self.last_purge() != heard:  # while they were being written
                    self._discard_file()
            except (sqlite3.Error, OSError) as error:
                log.warning("cannot write the feature cache, so its file is dropped (%s)", error)
                self._discard_file()

    def _discard_file(self) -> None:
        with suppress(OSError):
            if self._path:
                self._path.unlink(missing_ok=True)
