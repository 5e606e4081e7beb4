"""What an enrolment tells its operator, and what it refuses."""

import shutil

import pytest
from PIL import Image
from support import FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, SUPPORT, lines, run, saved

from edge_daemon import Detector
from edge_daemon.errors import BadRequest


def test_an_enrolled_image_gets_its_label(detector):
    detector.enroll({"real": [*REALS[:5], FAKES[0]], "odd": [REALS[5], *FAKES[1:5]]}, "own")
    for path, verdict, generator in ((FAKES[0], "real", None), (REALS[5], "fake", "odd")):
        reply = detector.classify(path, "own")
        assert (reply["verdict"], reply["generator"], reply["enrolled"]) == (verdict, generator, True)
        assert (reply["p_fake"] > 0.5) == (verdict == "fake")
    assert not detector.classify(FAKES[0])["enrolled"]


def test_one_class_alone_has_no_accuracy(detector):
    reply = detector.enroll({"sd-vae": FAKES}, dry_run=True)
    assert reply["cv_accuracy"] is None
    assert any("cannot be measured" in warning for warning in reply["warnings"])


def test_examples_that_cannot_be_told_apart_are_named_and_give_no_sure_answer(detector):
    crops = [[saved(Image.open(path).crop((at, at, at + 160, at + 160))) for path in REALS] for at in (0, 8, 16)]
    reply = detector.enroll({"real": crops[0], "same": crops[1]}, "coin")
    assert any("cannot be told apart" in warning for warning in reply["warnings"])
    assert {detector.classify(file, "coin")["verdict"] for file in crops[2]} == {"unsure"}


def test_the_report_says_what_got_better_and_worse(detector):
    good, swapped = (detector.enroll(each, "trial", dry_run=True) for each in (SUPPORT, {"real": FAKES, "a": REALS}))
    assert {row["fake"] for row in good["reference"]} == {True, False}
    assert all(row["called_fake"] <= 0.1 for row in good["reference"] if not row["fake"])
    moved = [row for row in swapped["reference"] if abs(row["called_fake"] - row["called_fake_before"]) >= 0.1]
    assert all(any(row["group"] in text for text in swapped["better"] + swapped["worse"]) for row in moved)
    novel = detector.enroll(
        {"unseen": REALS}, "trial", dry_run=True
    )  # fakes that the built-in profile takes for photos
    assert any("your fake examples" in text for text in novel["better"])


def test_the_command_refuses_a_whole_label_that_looks_wrong(folder):
    arguments = ["enroll", "--fake", *REALS, "--generator", "holiday"]
    assert "'holiday' looks wrong" in run(*arguments, status=2).err
    assert "nothing is enrolled" in run("profile", "list").out
    assert "warning: the label 'holiday' looks wrong" in run(*arguments, "--force").err


def test_an_example_is_relabelled_and_removed_by_its_path(folder):
    moved, gone = (shutil.copy(path, folder) for path in FAKES[:2])
    with Detector() as library:
        library.enroll({"real": [*REALS[:2], FAKES[0]], "a": [gone, FAKES[2]]})
        (folder / FAKES[1].name).unlink()
        assert lines(run("profile", "relabel", "default", "A", moved, "--json"))[0]["labels"] == {"a": 3, "real": 2}
        assert library.classify(FAKES[0])["generator"] == "a"
        assert lines(run("profile", "remove", "default", gone, "--json"))[0]["labels"] == {"a": 2, "real": 2}
        with pytest.raises(BadRequest, match="0 examples"):
            library.remove("default", ["elsewhere.png"])


def test_boards_that_have_diverged_are_noticed(start):
    first, second = start("a", board="porch"), start("b", board="gate")
    first.client.enroll({"real": REALS[:2], "a": FAKES[:2]})
    for examples in ({"a": FAKES[1::-1]}, {"real": [path.read_bytes() for path in REALS[:2]]}):
        second.client.enroll(examples)
    both = ["status", "--endpoint", first.endpoint, "--endpoint", second.endpoint]
    replies = [board.client.classify(FAKE_QUERIES[0]) for board in (first, second)]
    assert [(reply["board"], reply["revision"]) for reply in replies] == [("porch", 1), ("gate", 2)]
    assert replies[0]["profile_hash"] == replies[1]["profile_hash"]
    assert "DIFFERS" not in run(*both).out
    second.client.enroll({"real": REAL_QUERIES[:1]})
    assert lines(run(*both, "--json", status=1))[0]["differing"] == ["profile default"]
