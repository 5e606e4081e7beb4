"""What the default engine promises, with the shipped model."""

import numpy as np
import pytest
from PIL import Image
from support import FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, SUPPORT, photo, saved

from edge_daemon import Detector
from edge_daemon.engines.bundles import Bundle

QUERIES = [*REAL_QUERIES, *FAKE_QUERIES]


def scores(api, files, profile=None):
    return np.array([api.classify(file, profile)["p_fake"] for file in files])


def jpeg(path, quality=90):
    return saved(Image.open(path), "JPEG", quality=quality)


def test_the_budgets():
    bundle = Bundle(None, "edge")
    assert bundle.verify() <= 15e6
    assert bundle.info["multiply_adds"] <= 1.7e9


def test_with_nothing_enrolled_a_reconstruction_scores_above_its_photo(detector):
    assert (scores(detector, FAKE_QUERIES) > scores(detector, REAL_QUERIES)).all()


def test_enrolment_does_not_learn_the_file_format(detector):
    detector.enroll({"real": [jpeg(path) for path in REALS], "sd-vae": FAKES}, "mixed")
    for files, wrong in (([*REALS, *REAL_QUERIES], "fake"), ([jpeg(path) for path in FAKES], "real")):
        assert wrong not in {detector.classify(file, "mixed")["verdict"] for file in files}


def test_one_class_alone_moves_scores_its_way(detector):
    detector.enroll({"real": REALS}, "reals")
    detector.enroll({"sd-vae": FAKES}, "fakes")
    assert scores(detector, REALS, "reals").mean() < scores(detector, REALS).mean()
    assert scores(detector, FAKES, "fakes").mean() > scores(detector, FAKES).mean()
    built_in = detector.classify(REALS[0])["generators"]
    assert detector.classify(REALS[0], "reals")["generators"] == built_in


def test_a_mislabelled_example_is_pointed_out_and_does_little_harm(detector):
    wrong = FAKES[int(scores(detector, FAKES).argmax())]
    fakes = [path for path in FAKES if path != wrong]
    detector.enroll({"real": REALS[:9], "sd-vae": fakes}, "clean")
    reply = detector.enroll({"real": [*REALS[:9], wrong], "sd-vae": fakes}, "slip")
    assert detector.submit(wrong) in reply["suspects"]
    assert any(wrong.name in warning and "looks generated" in warning for warning in reply["warnings"])
    assert np.abs(scores(detector, QUERIES, "slip") - scores(detector, QUERIES, "clean")).max() < 0.1


def test_the_false_alarm_rate_moves_verdicts_and_never_p_fake():
    replies = []
    for rate in ("0.1%", "50%"):
        with Detector(in_memory=True, false_alarm_rate=rate) as library:
            replies.append([library.classify(file) for file in [*FAKES, *map(jpeg, FAKES)]])
    strict, lax = ([reply["verdict"] for reply in each].count("fake") for each in replies)
    assert strict < lax
    assert [reply["p_fake"] for reply in replies[0]] == [reply["p_fake"] for reply in replies[1]]


def test_a_generator_is_named_only_with_a_fake_verdict(detector):
    detector.enroll(SUPPORT, "named")
    replies = [detector.classify(file, "named") for file in [*QUERIES, *FAKES]]
    assert {reply["generator"] for reply in replies if reply["verdict"] != "fake"} == {None}
    assert "sd-vae" in {reply["generator"] for reply in replies}


def test_the_reply_lists_faces_and_judges_each_on_request(detector):
    group = photo("coffee").resize((1200, 800))
    for left in (100, 700):
        group.paste(photo().crop((130, 20, 330, 240)).resize((300, 330)), (left, 200))
    faces = detector.classify(saved(group), faces=True)["faces"]
    lefts = sorted(face["box"][0] for face in faces[:2])
    assert lefts == [pytest.approx(170, abs=25), pytest.approx(770, abs=25)]
    assert all(0 <= face["p_fake"] <= 1 for face in faces)
    assert detector.classify(saved(photo("brick")))["faces"] == []
