"""Labels, and reading them from the folders or the manifest that hold the images."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .errors import BadRequest
from .files import printable, walk

REAL, FAKE, FACESWAP = "real", "fake", "faceswap"
ALTERED = (FACESWAP, "reenactment")  # the labels of pictures in which only a face is fake
MANIFEST, CLIPS = "index.csv", "clips.csv"

_THINGS = r"([ _-]?(photo|photograph|image|img|picture|pic|face|sample|example)s?)?"
_REAL_NAME = re.compile(rf"(0[ _-]?)?(reals?|genuine|authentic){_THINGS}")
_FAKE_NAME = re.compile(rf"(1[ _-]?)?fakes?{_THINGS}")
_SOUNDS_REAL = re.compile(r"(^|[\W_])(reals?|genuine|authentic|originals?|natur(e|al)|photos?|camera|human)($|[\W_])")
_HOW_TO_LABEL = "put real photos into a top folder named 'real', and others into one named after their generator"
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
    boxed: bool = True  # its faces, if it has any, are in the set's faces.csv


def canonical_label(name: str) -> str:
    """`Real`, `reals`, `Real Photos` and `0_real` are one label, and so are both Unicode spellings of an accent."""
    label = _plain(name)
    return REAL if _REAL_NAME.fullmatch(label) else FAKE if _FAKE_NAME.fullmatch(label) else label


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", printable(name)).strip().lower()


def dataset(folder: Path, split: str | None = None) -> list[Item]:
    """The one reader of `enroll`, `evaluate` and `train`: a manifest, a pair of class folders, or one folder a label.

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
        raise BadRequest(f"{printable(loose)} has no label: {_HOW_TO_LABEL}")
    if not found:
        raise BadRequest(f"{folder} holds no images")
    return found


def _from_layout(folder: Path) -> list[Item]:
    found, children = _below(folder), defaultdict[tuple[str, ...], set[str]](set)
    for parts in {parts for _, parts in found}:
        for depth, part in enumerate(parts):
            children[parts[:depth]].add(canonical_label(part))
    items, decided = [], dict[tuple[str, ...], tuple[str, str, str]]()
    for path, parts in found:
        if parts not in decided:
            decided[parts] = _decide(folder, parts, children)
        label, source, split = decided[parts]
        items.append(Item(path, label, source, printable(path.relative_to(folder)), split, source))
    return items


def _decide(folder: Path, parts: tuple[str, ...], children: Mapping[tuple[str, ...], set[str]]) -> tuple[str, str, str]:
    """A folder's label, source and split.

    The top folder is the label. Further down, only a pair of classes side by side, such as `ai` and `nature`, says
    otherwise: alone, `sdxl/nature` is a subject, and `sdxl/real` could be anything.
    """
    split = next((_SPLIT_FOLDERS[_plain(part)] for part in parts if _plain(part) in _SPLIT_FOLDERS), "")
    depths = [depth for depth, part in enumerate(parts) if _plain(part) not in _SPLIT_FOLDERS]
    if not depths:
        raise BadRequest(f"{printable(folder.joinpath(*parts))} has images with no label: {_HOW_TO_LABEL}")
    label = ""
    for depth in depths:
        name, siblings = canonical_label(parts[depth]), children[parts[:depth]]
        paired = bool(siblings & {REAL, "nature"} and siblings & {FAKE, "ai"})
        side = {"nature": REAL if paired else name, "ai": FAKE if paired or not label else name}.get(name, name)
        doubt = ""
        if not label:
            label = re.sub(r"^imagenet_(ai_\d+_)?", "", side)  # GenImage's archives: imagenet_ai_0419_biggan
            below = (own for key, own in children.items() if key[: depth + 1] == parts[: depth + 1])
            if label != REAL and _SOUNDS_REAL.search(label) and not any(own & {FAKE, "ai"} for own in below):
                doubt = "may hold real photos or a generator's images"
        elif side == REAL and label != REAL:
            doubt = "" if (paired or _plain(parts[depth]) == "0_real") and label != FAKE else f"is inside {label!r}"
            label = REAL
        elif side == FAKE and label == REAL:
            doubt = "is inside a folder of real photos"
        if doubt:
            where = printable(folder.joinpath(*parts[: depth + 1]))
            raise BadRequest(f"the label of {where} is ambiguous, since it {doubt}: {_HOW_TO_LABEL}")
    return label, "/".join(_plain(parts[depth]) for depth in depths[:2]), split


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
        collection, boxed = row.get("collection") or source, row.get("boxes", "").lower() != "none"
        items.append(Item(root / row["file"], label, source, group, split, collection, art, boxed))
    return items
