"""Finding, reading and safely writing files."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from .errors import BadImage, TooLarge

_CLUTTER = {"thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
_SIDECARS = (".txt", ".md", ".csv", ".json", ".jsonl", ".yaml", ".yml", ".xml", ".xmp", ".aae", ".html", ".log")


def printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def is_clutter(name: str) -> bool:
    lower = name.lower()
    return lower.startswith(".") or lower in _CLUTTER or lower.endswith(_SIDECARS)


def walk(paths: Iterable[Path], _inside: frozenset[str] = frozenset()) -> Iterator[Path]:
    """Yield the named files, and the files below the named folders by name, without clutter.

    Only one folder's names are held at a time. A folder that cannot be listed is yielded, so that
    reading it reports the cause.
    """
    for path in paths:
        if not os.path.isdir(path):
            yield path
        elif (real := os.path.realpath(path)) not in _inside:  # a link back to an ancestor
            try:
                names = sorted(name for name in os.listdir(path) if not is_clutter(name))
            except OSError:
                yield path
                continue
            yield from walk((path / name for name in names), _inside | {real})


def start_of(path: Path, length: int = 64) -> bytes:
    """A regular file's first bytes, or none."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(length)
    return b""


def read(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = b"" if (size := os.fstat(file.fileno()).st_size) > max_bytes else file.read(size or max_bytes + 1)
    except OSError as error:
        raise BadImage(f"cannot read the file: {error.strerror}") from None
    if max(size, len(data)) > max_bytes:
        raise TooLarge(f"the file is larger than the limit of {max_bytes / 2**20:g} MB")
    return data


def create(path: Path, folder: bool = False) -> None:
    """Make a private file or folder if it is missing. Under sudo it goes to the owner of the folder around it."""
    if os.path.lexists(path):
        return
    if folder:
        path.mkdir(0o700, exist_ok=True)
    else:
        path.touch(0o600)
    _hand_over(path, path.parent)


def _hand_over(target: Path | int, folder: Path) -> None:
    if os.geteuid() == 0:
        owner = folder.stat()
        os.chown(target, owner.st_uid, owner.st_gid, follow_symlinks=isinstance(target, int))


@contextmanager
def replacing(path: Path, mode: int = 0o600, *, state: bool = False, first: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole and on the disk. A failure leaves the old one.

    Under sudo, a file of the `state` goes to its folder's owner. With `first`, a file that is there by then stays.
    """
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
        with (partial := Path(folder, path.name)).open("xb") as file:
            os.fchmod(file.fileno(), mode)
            if state:
                _hand_over(file.fileno(), path.parent)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if first:
            with suppress(FileExistsError):
                os.link(partial, path)
        else:
            partial.replace(path)
    descriptor = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
