"""Profiles on disk. The enrolled originals are the truth; features and heads are derived, and only save time."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import Busy, StorageError
from ..files import create
from ..protocol import Bytes

FORMAT = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS images (id TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS profiles (name TEXT PRIMARY KEY, revision INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS examples (
    profile TEXT NOT NULL, revision INTEGER NOT NULL, position INTEGER NOT NULL,
    id TEXT NOT NULL, label TEXT NOT NULL, name TEXT NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (profile, revision, position)
);
CREATE TABLE IF NOT EXISTS features (id TEXT PRIMARY KEY, key TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS heads (profile TEXT PRIMARY KEY, key TEXT NOT NULL, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


@dataclass(frozen=True)
class Example:
    id: str
    label: str
    name: str
    bytes: int


class ProfileStore:
    """Keeps each profile's current revision and the one before. A removed profile is a revision with no examples."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._lock = path, threading.RLock()
        with self._guarded():
            if path:
                create(path)
            self._db = sqlite3.connect(path or ":memory:", timeout=60, isolation_level=None, check_same_thread=False)
            # A rollback journal, since WAL cannot be read on a full disk. EXTRA makes a commit outlive a power cut.
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StorageError(
                    f"{path} has format {version}, and this edge-daemon reads up to {FORMAT}: upgrade it"
                )
            if version == 0:
                self._db.executescript("PRAGMA auto_vacuum = FULL;" + _SCHEMA)

    def revisions(self) -> dict[str, int]:
        return dict(self._rows("SELECT name, revision FROM profiles ORDER BY name"))

    def examples(self, profile: str, revision: int) -> list[Example]:
        query = "SELECT id, label, name, bytes FROM examples WHERE profile = ? AND revision = ? ORDER BY position"
        return [Example(*row) for row in self._rows(query, profile, revision)]

    def original(self, image_id: str) -> bytes:
        if not (rows := self._rows("SELECT data FROM images WHERE id = ?", image_id)):
            raise Busy("another process changed the profile meanwhile; try again")
        return bytes(rows[0][0])

    def features(self, image_id: str, key: str) -> bytes | None:
        return next(
            (row[0] for row in self._rows("SELECT data FROM features WHERE id = ? AND key = ?", image_id, key)), None
        )

    def head(self, profile: str, key: str) -> bytes | None:
        return next(
            (row[0] for row in self._rows("SELECT data FROM heads WHERE profile = ? AND key = ?", profile, key)), None
        )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._guarded(), self._db:
            self._db.execute("BEGIN IMMEDIATE")
            yield

    def write_revision(
        self, profile: str, revision: int, examples: Sequence[Example], originals: Mapping[str, Bytes]
    ) -> None:
        """Inside a transaction. Originals that no kept revision uses are erased."""
        if self.revisions().get(profile, 0) != revision - 1:
            raise Busy("another process changed the profile meanwhile; try again")
        self._db.executemany("INSERT OR IGNORE INTO images VALUES (?, ?)", originals.items())
        self._db.execute("INSERT OR REPLACE INTO profiles VALUES (?, ?)", (profile, revision))
        rows = [(profile, revision, position, e.id, e.label, e.name, e.bytes) for position, e in enumerate(examples)]
        self._db.executemany("INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._db.execute("DELETE FROM examples WHERE profile = ? AND revision < ?", (profile, revision - 1))
        self._db.execute("DELETE FROM heads WHERE profile = ?", (profile,))
        for table in ("images", "features"):
            self._db.execute(f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table} EXCEPT SELECT id FROM examples)")

    def write_derived(
        self, profile: str, head_key: str, head: bytes, feature_key: str, features: Mapping[str, bytes]
    ) -> None:
        """Inside a transaction."""
        self._db.execute("INSERT OR REPLACE INTO heads VALUES (?, ?, ?)", (profile, head_key, head))
        rows = [(image_id, feature_key, data) for image_id, data in features.items()]
        self._db.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    def _rows(self, query: str, *values: object) -> list[tuple]:
        with self._guarded():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            damaged = getattr(error, "sqlite_errorname", "") in ("SQLITE_CORRUPT", "SQLITE_NOTADB")
            advice = "move it aside and import an exported profile" if damaged else "nothing was changed"
            raise StorageError(f"cannot use {self._path}: {error}; {advice}") from None
