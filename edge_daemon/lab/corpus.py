"""Rebuilding the corpus on which the shipped models were trained and measured, from its public repositories."""

import csv
import gzip
import hashlib
import io
import json
import subprocess
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from ..client.api import Progress
from ..errors import BadRequest
from ..files import replacing
from ..imaging import decode, degrade
from ..labels import CLIPS, FACESWAP, MANIFEST, REAL

Row = dict[str, str]

_DFDC = "i-Shreyansh/DeepFake-Detection"
_DFDC_PAIRS = 9000
_MORE, _UNBOXED = "more.csv", {"boxes": "none"}  # further training rows, which faces.csv does not cover


def rebuild(manifest: Path, out: Path, clones: Path, fetch: bool, progress: Progress) -> Counter[str]:
    """Write the files and tables of `manifest` into `out`. Returns how many files each repository failed to give.

    Files are taken by their git hashes, so each is the very one that was measured. Nothing in a clone is run.
    """
    if not (manifest / "sources.json").is_file():
        raise BadRequest(f"{manifest} is not a corpus manifest: give the project's corpus folder")
    sources = json.loads((manifest / "sources.json").read_bytes())
    out.mkdir(parents=True, exist_ok=True)
    copied = {file.name: file.read_bytes() for file in manifest.glob("*.json")}
    copied |= {file.stem: gzip.decompress(file.read_bytes()) for file in manifest.glob("*.csv.gz")}
    tables = {name: list(csv.DictReader(copied.pop(name).decode().splitlines())) for name in (MANIFEST, CLIPS)}
    tables[MANIFEST] += [row | _UNBOXED for row in csv.DictReader(copied.pop(_MORE, b"").decode().splitlines())]
    for name, data in copied.items():
        (out / name).write_bytes(data)
    commits, wanted = defaultdict[str, set[str]](set), defaultdict[str, list[Row]](list)
    for row in (*tables[MANIFEST], *tables[CLIPS]):
        row["collection"] = repository = sources[row["source"]]["repository"]
        row["domain"] = sources[row["source"]]["domain"]
        commits[repository].add(sources[row["source"]]["commit"])
        wanted[repository].append(row)

    missing = Counter[str]()
    for done, (repository, rows) in enumerate(wanted.items(), 1):
        git = _clone(clones, repository, sorted(commits[repository]), fetch)
        if repository == _DFDC and git:
            rows += (more := list(_more_dfdc(git, min(commits[repository]), rows)))
            tables[MANIFEST] += more
        for row in rows:
            if not (target := out / "images" / row["file"]).exists():
                blob, *box = row["blob"].split()
                if git and (data := git("cat-file", "blob", blob)):
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with replacing(target, 0o644) as image:
                        image.write(_tile(data, box) if box else data)
                else:
                    missing[repository] += 1
        progress(done, len(wanted))
    for name, rows in tables.items():
        _write_table(out / name, [row for row in rows if (out / "images" / row["file"]).exists()])
    return missing


def _tile(sheet: bytes, box: Sequence[str]) -> bytes:
    left, top, right, bottom = map(int, box)
    return degrade.encode(decode.pixels(sheet)[top:bottom, left:right], "JPEG", quality=85)


def _clone(clones: Path, repository: str, commits: Sequence[str], fetch: bool) -> Callable[..., bytes] | None:
    """Runs git in the repository's clone, which is OWNER+NAME or a folder inside that."""
    folder = clones / repository.replace("/", "+")
    if fetch:
        subprocess.run(["git", "init", "--quiet", "--bare", folder], check=True)
    places = [
        each for each in (folder, *sorted(folder.glob("*/"))) if (each / "HEAD").is_file() or (each / ".git").exists()
    ]

    def git(*arguments: str) -> bytes:
        return subprocess.run(["git", "-C", places[0], *arguments], capture_output=True, check=False).stdout

    for commit in commits if fetch else ():
        if not git("cat-file", "-t", commit):
            git("fetch", "--quiet", "--depth=1", f"https://github.com/{repository}", commit)
    return git if places else None


def _more_dfdc(git: Callable[..., bytes], commit: str, listed: Sequence[Row]) -> Iterator[Row]:
    """More training pairs of a DFDC video and one swap of it: none from a video that any listed row comes from."""
    tree = git("ls-tree", commit, "faces_224/").decode().splitlines()
    blobs = {Path(line.split("\t")[1]).stem: line.split()[2] for line in tree}
    families, known = defaultdict(list), {row["blob"] for row in listed}
    for row in csv.DictReader(git("show", f"{commit}:metadata.csv").decode().splitlines()):
        if (name := Path(row["videoname"]).stem) in blobs:
            families[Path(row["original"]).stem if row["label"] == "FAKE" else name].append(name)
    usable = [
        original
        for original, members in sorted(families.items())
        if original in members and len(members) > 1 and not known & {blobs[name] for name in members}
    ]
    for original in usable[:_DFDC_PAIRS]:
        group, swap = hashlib.sha256(original.encode()).hexdigest()[:8], min(set(families[original]) - {original})
        for source, label, blob in (("dfdc_real", REAL, blobs[original]), ("dfdc_fake", FACESWAP, blobs[swap])):
            row = {"file": f"{source}/{blob[:12]}.jpg", "source": source, "label": label, "split": "train"}
            yield row | {"group": group, "blob": blob, "collection": _DFDC, "domain": "faces"} | _UNBOXED


def _write_table(path: Path, rows: Sequence[Row]) -> None:
    text = io.StringIO()
    columns = ["file", "source", "label", "split", "group", "blob", "collection", "domain", "boxes"]
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    with replacing(path, 0o644) as file:
        file.write(text.getvalue().encode())
