"""A state folder that has come to harm is never taken for a sound one."""

import json
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import FAKES, REALS, SUPPORT, ask, code, connect, fresh, run

from edge_daemon import Detector
from edge_daemon.errors import BadImage, BadRequest, StorageError, UnknownImage


def execute(path, script):
    with closing(sqlite3.connect(path)) as db:
        db.executescript(script)


def test_a_misspelt_field_changes_nothing(start):
    daemon = start()
    daemon.client.enroll(SUPPORT, "door")
    with connect(daemon.control) as control:
        reply = ask(control, {"op": "remove", "profile": "door", "example": ["ab"], "dryrun": True})
        assert (code(reply), "example" in reply["error"]["message"]) == ("bad_request", True)
        assert code(ask(control, {"op": "classify", "profil": "door"}, fresh())) == "bad_request"
        raw = {"width": 1, "height": 1, "oder": "bgr"}
        assert code(ask(control, {"op": "classify", "raw": raw}, bytes(3))) == "bad_request"
    assert len(daemon.client.examples("door")) == 20


@pytest.mark.parametrize("kept", [0, 1, 4096, 30_000])
def test_a_store_cut_short_is_not_an_empty_one(folder, kept):
    with Detector() as library:
        library.enroll({"real": REALS[:2]})
    with (store := folder / "state/profiles.db").open("r+b") as file:
        file.truncate(kept)
    with pytest.raises(StorageError, match="import an exported profile"), Detector() as library:
        library.classify(fresh())
    assert "FAULT   state" in run("doctor", status=2).out
    assert store.stat().st_size == kept


@pytest.mark.parametrize("harm", ["UPDATE images SET data = zeroblob(length(data))", "DELETE FROM images"])
def test_a_damaged_original_is_found_and_mended_by_enrolling_it_again(folder, harm):
    examples = {"real": REALS[:2], "a": FAKES[:2]}
    with Detector() as library:
        library.enroll(examples)
    execute(folder / "state/profiles.db", f"{harm} WHERE rowid = 2")
    assert REALS[1].name in run("doctor", status=2).out
    with Detector(engine="fsd") as library:
        with pytest.raises(BadImage, match="damaged"):
            library.classify(fresh())
        assert library.enroll(examples)["revision"] == 1
        assert library.classify(fresh())["profile"] == "default"
    run("doctor")


def test_a_newer_key_file_is_left_alone(folder):
    run("keys", "make")
    path = folder / "state/keys.json"
    path.write_text(newer := json.dumps(json.loads(path.read_text()) | {"format": 2, "expiries": {}}))
    assert "upgrade it" in run("keys", "add", "door", cwd=folder, status=2).err
    assert path.read_text() == newer


def test_a_reload_that_would_cost_a_profile_is_refused(start):
    run("models", "pull")
    daemon = start()
    daemon.client.enroll({"real": REALS})
    daemon.configure(engine="decoupled")
    with pytest.raises(BadRequest, match="'default' could not be used"):
        daemon.client.request({"op": "reload"})
    assert daemon.client.classify(fresh())["profile"] == "default"
    daemon.client.remove("default")
    assert "name no profile will fail" in run("reload").err


def test_a_purge_reaches_an_open_detector(folder):
    with Detector() as first, Detector() as second:
        image_ids = [library.submit(fresh()) for library in (first, second)]
        run("purge")
        with pytest.raises(UnknownImage):
            first.classify(image_id=image_ids[0])
    assert not (folder / "state/cache.db").exists()


def test_a_record_from_the_future_is_dropped(folder):
    with Detector() as library:
        image_id = library.submit(fresh())
    execute(folder / "state/cache.db", f"UPDATE records SET born = {time.time() + 3600}")
    with Detector() as library, pytest.raises(UnknownImage):
        library.classify(image_id=image_id)
    assert image_id.encode() not in (folder / "state/cache.db").read_bytes()


def test_the_library_answers_during_an_enrolment(folder):
    begun, resume = threading.Event(), threading.Event()
    with Detector() as library, ThreadPoolExecutor() as pool:
        library.enroll({"real": REALS[:2]})
        enrolment = pool.submit(library.enroll, SUPPORT, progress=lambda *_: (begun.set(), resume.wait(60)))
        begun.wait()
        try:
            assert pool.submit(library.classify, fresh()).result(30)["revision"] == 1
        finally:
            resume.set()
        assert enrolment.result()["revision"] == 2
        with closing(sqlite3.connect(folder / "state/profiles.db")) as other:
            other.execute("BEGIN EXCLUSIVE")
            assert pool.submit(library.classify, fresh()).result(30)["revision"] == 2
