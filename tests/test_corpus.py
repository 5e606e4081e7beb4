"""The corpus's manifest, and rebuilding from it."""

import csv
import gzip
import json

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


def test_rows_without_boxes_are_kept_from_the_finder(folder):
    (clone := folder / "clones/someone+photos").mkdir(parents=True)
    (manifest := folder / "manifest").mkdir()
    run("init", "--quiet", "--bare", clone, command=["git"])
    blobs = run("-C", clone, "hash-object", "-w", *REALS[:2], command=["git"]).out.split()
    source = {"domain": "scenes", "repository": "someone/photos", "commit": "0" * 40}
    (manifest / "sources.json").write_text(json.dumps({"own": source}))
    for name, listed in (("index", blobs[:1]), ("more", blobs[1:]), ("clips", [])):
        text = "file,source,label,split,group,blob\n" + "".join(f"{b}.png,own,real,train,{b},{b}\n" for b in listed)
        (manifest / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))
    run("corpus", manifest, folder / "out", "--clones", folder / "clones", "--no-fetch")
    found = [(item.path.read_bytes(), item.boxed) for item in labels.dataset(folder / "out")]
    assert found == [(REALS[0].read_bytes(), True), (REALS[1].read_bytes(), False)]
