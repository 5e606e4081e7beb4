"""Labels, and reading them from the folders or the manifest that hold the images."""

import csv
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import BadRequest
from .files import printable, walk

REAL, FAKE, FACESWAP = "real", "fake", "faceswap"
ALTERED = (FACESWAP, "reenactment")  # the labels of pictures in which only a face is fake
MANIFEST, CLIPS = "index.csv", "clips.csv"

_CLASS_FOLDERS = {"real": REAL, "0_real": REAL, "nature": REAL, "fake": FAKE, "1_fake": FAKE, "ai": FAKE}
_SPLIT_FOLDERS = {"train": "train", "val": "test", "test": "test"}


@dataclass(frozen=True)
class Item:
    path: Path
    label: str  # "real", or a generator's name
    source: str  # where it came from: a camera, a data set, one run of a generator
    group: str  # one subject or prompt, which no split may divide
    split: str = ""  # "train" or "test" where the layout says so
    collection: str = ""  # sources that share subjects, prompts or processing, and so are held out together
    art: bool = False  # drawn, rendered or laid out by people


def canonical_label(name: str) -> str:
    """`Real`, `real ` and `0_real` are one label, and so are both Unicode spellings of an accent."""
    label = unicodedata.normalize("NFC", printable(name)).strip().lower()
    return {"0_real": REAL, "1_fake": FAKE}.get(label, label)


def by_subfolder(folder: Path) -> list[Item]:
    """One subfolder a label; a folder inside that names the source."""
    return [_item(folder, path, parts[0], "/".join(parts[:2])) for path, parts in _below(folder)]


def dataset(folder: Path, split: str | None = None) -> list[Item]:
    """Read a manifest, GenImage's layout, `0_real`/`1_fake`, or one folder a label.

    Where the layout has splits, only the images of `split` are returned.
    """
    items = _from_manifest(folder) if (folder / MANIFEST).is_file() else _from_layout(folder)
    chosen = [item for item in items if split is None or item.split in ("", split)]
    if not chosen:
        raise BadRequest(f"{folder} holds no {split or 'labelled'} images")
    return chosen


def clips(folder: Path, split: str) -> list[Item]:
    """The videos that a `clips.csv` lists, in the columns of a manifest."""
    listed = _from_manifest(folder, CLIPS) if (folder / CLIPS).is_file() else []
    return [item for item in listed if item.split in ("", split)]


def relabel(items: Sequence[Item], merges: Sequence[str], left_out: Sequence[str]) -> list[Item]:
    """`merges` are like 'sd=sdv4,sdv5,wukong'."""
    renamed = {
        old.strip().lower(): merge.partition("=")[0].strip().lower()
        for merge in merges
        for old in merge.partition("=")[2].split(",")
    }
    labels, dropped = {item.label for item in items}, {name.lower() for name in left_out}
    if unknown := (renamed.keys() | dropped) - labels - set(renamed.values()):
        raise BadRequest(f"there is no label {min(unknown)!r}; there are {', '.join(sorted(labels))}")
    kept = [replace(item, label=renamed.get(item.label, item.label)) for item in items if item.label not in dropped]
    return [item for item in kept if item.label not in dropped]


def _below(folder: Path) -> list[tuple[Path, tuple[str, ...]]]:
    if not folder.is_dir():
        raise BadRequest(f"{folder} is not a folder")
    found = [(path, path.relative_to(folder).parts[:-1]) for path in walk([folder])]
    if loose := next((path for path, parts in found if not parts), None):
        raise BadRequest(
            f"{printable(loose)} has no label: move it into a subfolder named 'real' or after its generator"
        )
    if not found:
        raise BadRequest(f"{folder} holds no images")
    return found


def _item(folder: Path, path: Path, label: str, source: str, split: str = "") -> Item:
    source = canonical_label(source)
    return Item(path, canonical_label(label), source, printable(path.relative_to(folder)), split, source)


def _from_layout(folder: Path) -> list[Item]:
    items = []
    for path, parts in _below(folder):
        names = [part.lower() for part in parts]
        split = next((_SPLIT_FOLDERS[name] for name in names if name in _SPLIT_FOLDERS), "")
        names = [name for name in names if name not in _SPLIT_FOLDERS] or names
        kind = next((_CLASS_FOLDERS[name] for name in names if name in _CLASS_FOLDERS), None)
        label = REAL if kind == REAL else FAKE if names[0] in _CLASS_FOLDERS else names[0]
        label = re.sub(r"^imagenet_(ai_\d+_)?", "", label)  # GenImage's archives: imagenet_ai_0419_biggan
        items.append(_item(folder, path, label, "/".join(names[:2]), split))
    return items


def image_root(folder: Path) -> Path:
    """Where the paths in a folder's tables start."""
    return folder / "images" if (folder / "images").is_dir() else folder


def table(path: Path, columns: Sequence[str]) -> list[dict[str, str]]:
    """The rows of a CSV file that name a `file`. Its first line's separator is a comma, a semicolon or a tab."""
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        separator = max(",;\t", key=file.readline().count)
        file.seek(0)
        reader = csv.DictReader(file, restval="", delimiter=separator)
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or ()]
        if not set(columns) <= set(reader.fieldnames):
            raise BadRequest(f"{path} needs a first line with the columns {' and '.join(map(repr, columns))}")
        rows = [{key: value.strip() for key, value in row.items() if key} for row in reader]
    return [row for row in rows if row["file"]]


def _from_manifest(folder: Path, name: str = MANIFEST) -> list[Item]:
    items, root = [], image_root(folder)
    for row in table(folder / name, ("file", "label")):
        label, split = canonical_label(row["label"]), row.get("split", "").lower()
        if not label or (split and split not in _SPLIT_FOLDERS):
            raise BadRequest(f"{folder / name}: {row['file']} needs a label, and a split of train, val, test or none")
        source, group = row.get("source") or label, row.get("group") or row["file"]
        split, art = _SPLIT_FOLDERS.get(split, ""), row.get("domain", "").lower() == "art"
        items.append(Item(root / row["file"], label, source, group, split, row.get("collection") or source, art))
    return items
