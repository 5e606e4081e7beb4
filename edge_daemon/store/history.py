"""The audit trail of verdicts. It never holds pixels."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ..errors import StorageError
from ..files import create
from ..protocol import History as Search

log = logging.getLogger(__name__)

MAX_ENTRIES = 200_000
_WRITE_DELAY = 60.0  # seconds for which entries gather, to spare an SD card
_BATCH, _MAX_UNWRITTEN = 5000, 20_000


class Entry(NamedTuple):
    time: float
    image_id: str
    reference: str | None
    verdict: str
    reason: str | None
    p_fake: float
    generator: str | None
    profile: str
    revision: int
    model: str
    client: str


class History:
    """`add` only appends to a list. Another thread writes, so a crash loses the last minute at most."""

    def __init__(self, path: Path | None, days: float, purges: Callable[[], int]) -> None:
        """`purges` changes when any process that shares the state has purged it."""
        self._path, self._lifetime, self._purges = path, days * 86400, purges
        self.enabled = bool(path and days)
        self._unwritten: deque[tuple[int, Entry]] = deque(maxlen=_MAX_UNWRITTEN)
        self._disk, self._due, self._closing = threading.Lock(), threading.Event(), False
        self._writer = threading.Thread(target=self._keep, name="history", daemon=True)
        if self.enabled:
            self._writer.start()

    def add(self, entry: Entry) -> None:
        self._unwritten.append((self._purges(), entry))
        if len(self._unwritten) == _BATCH:
            self._due.set()

    def search(self, search: Search) -> dict[str, Any]:
        """Entries, newest first, with the `next` page's `before`; or with `bucket`, counts by that many seconds."""
        if not self.enabled:
            return {"enabled": False, "entries": [], "next": None, "counts": []}
        tests = {
            "time >= ?": search.since,
            "time < ?": search.until,
            "rowid < ?": search.before,
            "verdict = ?": search.verdict,
            "profile = ?": search.profile,
            "instr(lower(image_id || ' ' || coalesce(reference, '') || ' ' || client), lower(?))": search.text,
        }
        tests = {test: value for test, value in tests.items() if value is not None}
        source, values = f"FROM entries WHERE {' AND '.join(['true', *tests])}", list(tests.values())
        with self._written() as db:
            if search.bucket:
                query = (
                    f"SELECT CAST(time / ? AS INTEGER) AS at, verdict, count(*) {source} GROUP BY 1, 2 ORDER BY 1 DESC"
                )
                found = db.execute(f"{query} LIMIT 3000", [search.bucket, *values])
                counts = [{"time": at * search.bucket, "verdict": verdict, "count": n} for at, verdict, n in found]
                return {"enabled": True, "counts": counts}
            rows = db.execute(
                f"SELECT rowid, * {source} ORDER BY rowid DESC LIMIT ?", [*values, search.limit]
            ).fetchall()
        entries = [Entry(*row[1:])._asdict() for row in rows]
        return {"enabled": True, "entries": entries, "next": rows[-1][0] if len(rows) == search.limit else None}

    def purge(self) -> None:
        with self._disk:
            self._unwritten.clear()
            if self._path:
                self._path.unlink(missing_ok=True)

    def close(self) -> None:
        if self.enabled:
            self._closing = True
            self._due.set()
            self._writer.join()

    def _keep(self) -> None:
        while not self._closing or self._unwritten:
            self._due.wait(_WRITE_DELAY)
            self._due.clear()
            try:
                with self._written():
                    pass
            except StorageError as error:
                log.warning("%s", error)
                if self._closing:
                    return
            if self._closing:
                self._due.set()

    @contextmanager
    def _written(self) -> Iterator[sqlite3.Connection]:
        """The file, with the waiting entries in it and the expired ones out."""
        assert self._path
        with self._disk:
            taken = [self._unwritten.popleft() for _ in range(len(self._unwritten))]
            try:
                create(self._path)
                with closing(sqlite3.connect(self._path, timeout=10)) as db:
                    db.executescript(
                        "PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
                        f"CREATE TABLE IF NOT EXISTS entries ({', '.join(Entry._fields)});"
                        "CREATE INDEX IF NOT EXISTS by_time ON entries (time)"
                    )
                    with db:
                        purges, now = self._purges(), time.time()
                        fresh = (entry for seen, entry in taken if seen == purges)
                        db.executemany(f"INSERT INTO entries VALUES ({', '.join('?' * len(Entry._fields))})", fresh)
                        db.execute("DELETE FROM entries WHERE time < ?", (now - self._lifetime,))
                        db.execute(
                            "DELETE FROM entries WHERE rowid <= (SELECT max(rowid) FROM entries) - ?", (MAX_ENTRIES,)
                        )
                    taken = []
                    yield db
            except (sqlite3.Error, OSError) as error:
                self._unwritten.extendleft(reversed(taken))
                raise StorageError(f"cannot use {self._path}: {error}; if it is damaged, move it aside") from None
