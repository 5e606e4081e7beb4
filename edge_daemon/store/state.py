"""A state folder, opened: its lock, its profiles, its cache and its history."""

from ..config import MB, Settings
from .cache import Cache
from .history import History
from .lock import Lock
from .profiles import ProfileStore


class State:
    """Without a lock, nothing is read from disk or written to it."""

    def __init__(self, settings: Settings, lock: Lock | None) -> None:
        self._lock, folder = lock, settings.state_dir
        try:
            self.profiles = ProfileStore(folder / "profiles.db" if lock else None)
        except BaseException:
            if lock:
                lock.close()
            raise
        if lock and not settings.cache_on_disk:
            (folder / "cache.db").unlink(missing_ok=True)
        path = folder / "cache.db" if lock and settings.cache_on_disk else None
        bell = folder / "lock" if lock and not lock.exclusive else None
        self.folder = folder if lock else None
        self.cache = Cache(int(settings.cache_mb * MB), settings.cache_hours * 3600, path, bell)
        self.history = History(folder / "history.db" if lock else None, settings.history_days, self.cache.last_purge)

    def close(self) -> None:
        self.history.close()
        self.cache.close()
        self.profiles.close()
        if self._lock:
            self._lock.close()
