"""Frozen features on disk, named by their content and by the code that made them, for `train` and `evaluate` alike."""

import ast
import hashlib
import inspect
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType

from .. import features, imaging
from ..files import create
from ..store import sealed

_UNUSED = 30 * 86400  # seconds after which a file that nothing has opened is deleted


@cache
def _code(module: ModuleType) -> str:
    """A module's or a package's syntax, which comments and layout do not change."""
    source = Path(inspect.getfile(module))
    files = sorted(source.parent.glob("*.py")) if source.name == "__init__.py" else [source]
    return hashlib.sha256("".join(ast.dump(ast.parse(file.read_bytes())) for file in files).encode()).hexdigest()


class FeatureCache:
    """One file for each recipe. The code of `features`, `imaging` and the given modules is part of the recipe."""

    def __init__(self, folder: Path | None, recipe: object, *modules: ModuleType) -> None:
        self._lock, self._db = threading.Lock(), None
        if folder:
            name = hashlib.sha256(repr((recipe, *map(_code, (features, imaging, *modules)))).encode()).hexdigest()[:16]
            folder.mkdir(0o700, parents=True, exist_ok=True)
            create(path := folder / f"{name}.features")
            path.touch()
            for other in folder.glob("*.features"):
                if time.time() - other.stat().st_mtime > _UNUSED:
                    other.unlink(missing_ok=True)
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            with suppress(sqlite3.Error):
                self._db.executescript(
                    "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
                    "CREATE TABLE IF NOT EXISTS rows (key TEXT PRIMARY KEY, data BLOB)"
                )

    def get(self, key: str, make: Callable[[], bytes]) -> bytes:
        """A damaged file or a full disk costs only the time to make the value."""
        if not self._db:
            return make()
        with self._lock, suppress(sqlite3.Error):
            row = self._db.execute("SELECT data FROM rows WHERE key = ?", (key,)).fetchone()
            if row and (data := sealed.opened(key, row[0])) is not None:
                return data
        data = make()
        with self._lock, suppress(sqlite3.Error):
            self._db.execute("INSERT OR REPLACE INTO rows VALUES (?, ?)", (key, sealed.seal(key, data)))
        return data
