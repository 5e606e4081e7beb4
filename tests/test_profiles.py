"""Enrolment and the store, through the library."""

import sqlite3
import zipfile
from contextlib import closing

import pytest
from support import FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, SUPPORT, fresh

from edge_daemon import Detector
from edge_daemon.client import archive
from edge_daemon.errors import BadImage, BadRequest, StorageError, TooLarge, UnknownImage, UnknownProfile


@pytest.fixture
def library(folder):
    with Detector() as detector:
        yield detector


def names(api, profile="default"):
    return [example["name"] for example in api.examples(profile)]


def test_add_replace_remove_and_roll_back(library):
    library.enroll({"real": REALS[:2], "a": FAKES[:2]})
    before = library.classify(REAL_QUERIES[0])
    assert library.enroll({"B": FAKES[2:4]})["labels"] == {"a": 2, "b": 2, "real": 2}
    assert library.enroll({"B": FAKES[2:4]})["revision"] == 2  # a repeat does not use up the rollback
    assert library.rollback()["revision"] == 3
    assert library.classify(REAL_QUERIES[0]) == before | {"revision": 3, "cached": True}
    with pytest.raises(BadRequest, match="undone already"):
        library.rollback()
    assert library.rollback(redo=True)["labels"] == {"a": 2, "b": 2, "real": 2}
    assert library.rollback()["labels"] == {"a": 2, "real": 2}

    library.remove("default", [library.examples()[0]["id"][:8]])
    assert names(library) == list(map(str, REALS[1:2] + FAKES[:2]))
    assert library.enroll({"c": FAKES[5:]}, replace=True)["labels"] == {"c": 5}
    library.remove("default")
    assert (library.profiles(), library.classify(REAL_QUERIES[0])["profile"]) == ([], "built-in")
    assert library.rollback()["labels"] == {"c": 5}


def test_a_dry_run_only_reports(library):
    assert library.enroll(SUPPORT, "door", dry_run=True)["cv_accuracy"] > 0.6
    with pytest.raises(UnknownProfile):
        library.classify(fresh(), "door")


@pytest.mark.parametrize(
    ("examples", "error", "message"),
    [
        ({"real": REALS[2:4], "a": [FAKES[3], b"text"]}, BadImage, "image 4: this is not a JPEG"),
        ({"real": [REALS[3], "missing.png"]}, BadImage, "missing.png: cannot read"),
        ({"a": REALS[:1]}, BadRequest, "one image under two labels"),
        ({" ": FAKES[3:]}, BadRequest, "blank"),
        ({"real": [bytes(45 * 2**20)] * 3}, TooLarge, "128 MB"),
    ],
)
def test_an_enrolment_is_all_or_nothing(library, examples, error, message):
    library.enroll({"real": REALS[:1]})
    with pytest.raises(error, match=message):
        library.enroll(examples)
    assert names(library) == [str(REALS[0])]


def test_a_weak_support_set_is_named(library):
    reply = library.enroll({"real": [*REALS[:5], REALS[0].read_bytes()], "a": FAKES[:2]})
    assert reply["added"] == 7
    assert any("duplicate" in warning for warning in reply["warnings"])
    assert any("too few examples of 'a'" in warning for warning in reply["warnings"])


def test_a_profile_is_rebuilt_under_every_other_engine(folder):
    with Detector() as library:
        library.enroll(SUPPORT)
    for engine in ("fsd", "decoupled", "edge"):
        with Detector(engine=engine) as moved, Detector(engine=engine, in_memory=True) as native:
            native.enroll(SUPPORT)
            assert moved.classify(FAKE_QUERIES[0]) == native.classify(FAKE_QUERIES[0])


def test_query_images_never_reach_the_disk_and_removed_examples_leave_it(folder):
    query, secret = fresh(), FAKES[0].read_bytes()

    def on_disk(data):
        return any(data[5000:5100] in path.read_bytes() for path in (folder / "state").iterdir())

    with Detector() as library:
        library.classify(query)
        library.enroll({"a": [secret]})
        assert on_disk(secret)
        for path in REALS[:2]:  # the second pushes it out of the rollback too
            library.enroll({"real": [path]}, replace=True)
    assert not on_disk(query)
    assert not on_disk(secret)


def test_the_cache_outlives_a_restart_but_not_a_purge_or_another_model(folder):
    with Detector() as library:
        image_id = library.submit(fresh())
    with Detector(engine="fsd") as library, pytest.raises(UnknownImage):
        library.classify(image_id=image_id)
    with Detector() as library:
        assert library.classify(image_id=image_id)["cached"]
        assert library.purge()["purged"] == 1
    with Detector() as library, pytest.raises(UnknownImage):
        library.classify(image_id=image_id)


def test_export_and_import(library, folder):
    library.enroll(SUPPORT, "door")
    archive.export_profile(library, "door", file := folder / "door.zip")
    with Detector(in_memory=True) as other:
        archive.import_profile(other, file)
        assert other.examples("door") == library.examples("door")
        assert other.classify(FAKE_QUERIES[0], "door") == library.classify(FAKE_QUERIES[0], "door")

        with zipfile.ZipFile(file) as whole, zipfile.ZipFile(folder / "swapped.zip", "w") as swapped:
            for name in whole.namelist():
                swapped.writestr(name, whole.read(name) if name == "manifest.json" else fresh())
        (folder / "cut.zip").write_bytes(file.read_bytes()[:-100])
        for name in ("swapped.zip", "cut.zip"):
            with pytest.raises(BadRequest, match="damaged"):
                archive.import_profile(other, folder / name, "second")
        assert len(other.profiles()) == 1


def test_damaged_derived_data_is_rebuilt_and_a_newer_store_is_refused(folder):
    def execute(script):
        with closing(sqlite3.connect(folder / "state/profiles.db")) as db:
            db.executescript(script)

    with Detector() as library:
        library.enroll(SUPPORT)
        before = library.classify(FAKE_QUERIES[0])["p_fake"]
    execute("UPDATE heads SET data = randomblob(99); UPDATE features SET data = zeroblob(length(data))")
    with Detector() as library:
        assert library.classify(FAKE_QUERIES[0])["p_fake"] == before
    execute("PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="upgrade"):
        Detector()
