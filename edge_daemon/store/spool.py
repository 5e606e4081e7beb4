"""Images in passing, on disk: a whole profile is larger than a board can spare of its memory."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import StorageError
from ..protocol import Bytes, Lazy


class Spool:
    """Files written one after another into a nameless temporary one, which goes when the last reference does."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._starts, self._sizes = folder, list[int](), list[int]()
        with self._guarded():
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def begin(self) -> None:
        self._starts.append(self._file.tell())
        self._sizes.append(0)

    def write(self, data: Bytes) -> None:
        with self._guarded():
            self._sizes[-1] += self._file.write(data)

    def add(self, data: Bytes) -> None:
        self.begin()
        self.write(data)

    def frames(self) -> Lazy:
        with self._guarded():
            self._file.flush()
        return Lazy(self._sizes, lambda at: os.pread(self._file.fileno(), self._sizes[at], self._starts[at]))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror
            raise StorageError(f"cannot use {self._folder}: {cause}; nothing was changed") from None
