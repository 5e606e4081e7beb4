"""Profiles on disk. The enrolled originals are the truth; features and heads are derived, and only save time."""

import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..errors import Busy, StorageError
from ..files import replacing
from ..protocol import Bytes, image_id

FORMAT = 1
_RESTORE = "move it aside and import an exported profile"
_PATIENCE = 60  # seconds for which another process may hold the file
_SCHEMA = f"""
PRAGMA auto_vacuum = FULL;
CREATE TABLE images (id TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE profiles (name TEXT PRIMARY KEY, revision INTEGER NOT NULL);
CREATE TABLE examples (
    profile TEXT NOT NULL, revision INTEGER NOT NULL, position INTEGER NOT NULL,
    id TEXT NOT NULL, label TEXT NOT NULL, name TEXT NOT NULL, bytes INTEGER NOT NULL,
    PRIMARY KEY (profile, revision, position)
);
CREATE TABLE features (id TEXT PRIMARY KEY, key TEXT NOT NULL, data BLOB NOT NULL);
CREATE TABLE heads (profile TEXT PRIMARY KEY, key TEXT NOT NULL, data BLOB NOT NULL);
PRAGMA user_version = {FORMAT};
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
        self._path, self._lock, self._writing = path, threading.RLock(), False
        with self._guarded():
            if path and not path.exists():  # it is whole from its first instant, so an empty one is a damaged one
                with closing(sqlite3.connect(":memory:")) as fresh, replacing(path, state=True, first=True) as file:
                    fresh.executescript(_SCHEMA)
                    file.write(fresh.serialize())
            self._db = sqlite3.connect(
                path or ":memory:", timeout=_PATIENCE, isolation_level=None, check_same_thread=False
            )
            # A rollback journal, since WAL cannot be read on a full disk. EXTRA makes a commit outlive a power cut.
            self._db.executescript("PRAGMA synchronous = EXTRA; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT:
                raise StorageError(
                    f"{path} has format {version}, and this edge-daemon reads up to {FORMAT}: upgrade it"
                )
            if path and version == 0:
                raise StorageError(f"{path} is damaged: it is empty or is no profile store; {_RESTORE}")
            if not path:
                self._db.executescript(_SCHEMA)

    def revisions(self) -> dict[str, int]:
        return dict(self._rows("SELECT name, revision FROM profiles ORDER BY name"))

    def peek(self, profile: str) -> int | None:
        """A profile's revision, or None rather than a wait for a change that is being written."""
        while not self._lock.acquire(timeout=0.002):
            if self._writing:
                return None
        try:
            self._db.execute("PRAGMA busy_timeout = 0")
            return next(self._db.execute("SELECT revision FROM profiles WHERE name = ?", (profile,)), (0,))[0]
        except sqlite3.Error:
            return None
        finally:
            self._db.execute(f"PRAGMA busy_timeout = {1000 * _PATIENCE}")
            self._lock.release()

    def damage(self) -> list[str]:
        """What is wrong with the file, or with the originals in it."""
        if (outcome := self._rows("PRAGMA quick_check(1)")[0][0]) != "ok":
            raise StorageError(f"{self._path} is damaged: {outcome}; {_RESTORE}")
        found = []
        for profile, revision in self.revisions().items():
            for example in self.examples(profile, revision):
                if image_id(self.original(example.id)) != example.id:
                    found.append(f"the stored copy of {example.name} ({example.id[:12]}) in {profile!r} is damaged")
        return found

    def examples(self, profile: str, revision: int) -> list[Example]:
        query = "SELECT id, label, name, bytes FROM examples WHERE profile = ? AND revision = ? ORDER BY position"
        return [Example(*row) for row in self._rows(query, profile, revision)]

    def original(self, image_id: str) -> bytes:
        """Empty if it is lost."""
        if rows := self._rows("SELECT CAST(data AS BLOB) FROM images WHERE id = ?", image_id):
            return bytes(rows[0][0])
        if self._rows("SELECT 1 FROM examples WHERE id = ?", image_id):
            return b""
        raise Busy("another process changed the profile meanwhile; try again")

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
        with self._guarded():
            self._writing = True
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                self._writing = False

    def write_originals(self, originals: Iterable[tuple[str, Bytes]]) -> None:
        """Inside a transaction. A stored copy that differs from its id's bytes is damaged, and is replaced."""
        self._db.executemany(
            "INSERT INTO images VALUES (?, ?) "
            "ON CONFLICT (id) DO UPDATE SET data = excluded.data WHERE data != excluded.data",
            originals,
        )

    def write_revision(self, profile: str, revision: int, examples: Sequence[Example]) -> None:
        """Inside a transaction. Originals that no kept revision uses are erased."""
        if self.revisions().get(profile, 0) != revision - 1:
            raise Busy("another process changed the profile meanwhile; try again")
        self._db.execute("INSERT OR REPLACE INTO profiles VALUES (?, ?)", (profile, revision))
        rows = [(profile, revision, position, e.id, e.label, e.name, e.bytes) for position, e in enumerate(examples)]
        self._db.executemany("INSERT INTO examples VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
        self._db.execute("DELETE FROM examples WHERE profile = ? AND revision < ?", (profile, revision - 1))
        self._db.execute("DELETE FROM heads WHERE profile = ?", (profile,))
        for table in ("images", "features"):
            self._db.execute(f"DELETE FROM {table} WHERE id IN (SELECT id FROM {table} EXCEPT SELECT id FROM examples)")

    def undoes(self, profile: str, revision: int) -> bool:
        """Whether that revision was made by a rollback."""
        known = self._rows("SELECT 1 FROM sqlite_schema WHERE name = 'rollbacks'")
        return bool(
            known and self._rows("SELECT 1 FROM rollbacks WHERE profile = ? AND revision = ?", profile, revision)
        )

    def write_rollback(self, profile: str, revision: int) -> None:
        """Inside a transaction. The table is made at first need, and a reader that does not know it loses nothing."""
        self._db.execute("CREATE TABLE IF NOT EXISTS rollbacks (profile TEXT PRIMARY KEY, revision INTEGER NOT NULL)")
        self._db.execute("INSERT OR REPLACE INTO rollbacks VALUES (?, ?)", (profile, revision))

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
            advice = _RESTORE if damaged else "nothing was changed"
            raise StorageError(f"cannot use {self._path}: {error}; {advice}") from None
