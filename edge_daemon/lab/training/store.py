"""Decoded pictures in one mapped file, so that a training set may be larger than memory."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...errors import BadImage, TooLarge
from ...features import views
from ...files import replacing
from ...imaging import decode
from ...labels import Item


def upright(item: Item, reduced: bool = False) -> np.ndarray:
    try:
        return decode.pixels(item.path.read_bytes(), reduced)
    except (BadImage, TooLarge) as error:
        raise type(error)(f"{item.path}: {error}") from None


def picture(item: Item) -> np.ndarray:
    return views.content(upright(item, reduced=True))


def identity(items: Sequence[Item], *recipe: object) -> str:
    """Names a set of files and what is done with them."""
    rows = [(item.path.name, item.path.stat().st_size, item.label, item.source, item.group) for item in items]
    return hashlib.sha256(repr((rows, recipe)).encode()).hexdigest()[:12]


def mapped(
    file: Path, items: Sequence[Item], cut: Callable[[Item], Iterable[tuple[np.ndarray, np.ndarray]]]
) -> list[tuple[Item, np.ndarray, np.ndarray]]:
    """The (pixels, numbers) that `cut` makes of each item, beside that item. They are made once, into `file`."""
    if not (index := file.with_suffix(".npz")).exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        rows, notes = [], [np.empty(0)]
        with replacing(file) as out:
            for number, item in enumerate(tqdm(items, f"decoding for {file.stem}", unit="image", disable=None)):
                for rgb, numbers in cut(item):
                    out.write(rgb.tobytes())
                    rows.append((number, *rgb.shape[:2], numbers.size))
                    notes.append(numbers.ravel())
        with replacing(index) as out:
            np.savez(out, rows=np.reshape(rows, (-1, 4)).astype(int), notes=np.concatenate(notes))
    with np.load(index) as saved:
        owners, heights, widths, sizes = saved["rows"].T
        if not len(owners):
            return []
        notes = np.split(saved["notes"], np.cumsum(sizes)[:-1])
    parts = np.split(np.asarray(np.memmap(file, mode="r")), np.cumsum(3 * heights * widths)[:-1])
    return [
        (items[owner], part.reshape(height, -1, 3), numbers)
        for owner, height, part, numbers in zip(owners, heights, parts, notes, strict=True)
    ]
