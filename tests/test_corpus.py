"""The corpus's manifest, and rebuilding from it."""

import csv
import gzip
import json

import numpy as np
from PIL import Image
from support import REALS, ROOT, run

from edge_daemon import labels


def rows(name):
    return list(csv.DictReader(gzip.decompress((ROOT / "corpus" / name).read_bytes()).decode().splitlines()))


def test_no_further_row_touches_a_test_row():
    listed, more, sources = (
        rows("index.csv.gz"),
        rows("more.csv.gz"),
        json.loads((ROOT / "corpus/sources.json").read_bytes()),
    )
    tests = [row for row in listed if row["split"] == "test"]
    unseen = {row["source"] for row in tests} - {row["source"] for row in listed if row["split"] == "train"}
    assert {row["split"] for row in more} == {"train"}
    assert not {row["blob"] for row in more} & {row["blob"] for row in listed}
    own, theirs = ({(sources[row["source"]]["repository"], row["group"]) for row in each} for each in (more, tests))
    assert not own & theirs
    assert {row["source"] for row in more} <= sources.keys() - unseen


def test_every_row_says_where_its_file_comes_from():
    assert all(row["blob"] for name in ("index", "more", "clips") for row in rows(f"{name}.csv.gz"))


def rebuilt(folder, box=""):
    """A corpus of one listed picture and one further one."""
    (clone := folder / "clones/someone+photos").mkdir(parents=True)
    (manifest := folder / "manifest").mkdir()
    run("init", "--quiet", "--bare", clone, command=["git"])
    blobs = run("-C", clone, "hash-object", "-w", *REALS[:2], command=["git"]).out.split()
    source = {"domain": "scenes", "repository": "someone/photos", "commit": "0" * 40}
    (manifest / "sources.json").write_text(json.dumps({"own": source}))
    for name, listed in (("index", blobs[:1]), ("more", blobs[1:]), ("clips", [])):
        text = "file,source,label,split,group,blob\n" + "".join(
            f"{b}.png,own,real,train,{b},{b}{box}\n" for b in listed
        )
        (manifest / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    run("corpus", manifest, folder / "out", "--clones", folder / "clones", "--no-fetch")
    return labels.dataset(folder / "out")


def test_a_tile_is_cut_from_its_picture(folder):
    tile, whole = (np.asarray(Image.open(path), int) for path in (rebuilt(folder, " 8 16 72 48")[0].path, REALS[0]))
    assert np.abs(tile - whole[16:48, 8:72]).mean() < 5


def test_rows_without_boxes_are_kept_from_the_finder(folder):
    found = [(item.path.read_bytes(), item.boxed) for item in rebuilt(folder)]
    assert found == [(REALS[0].read_bytes(), True), (REALS[1].read_bytes(), False)]
