import io
import math

import numpy as np
import pytest
from PIL import Image
from support import FAKE_QUERIES, REAL_QUERIES, SUPPORT, run, saved

from edge_daemon import Detector


@pytest.mark.parametrize("fake_side", [0, 1])
def test_the_generated_half_lights_up(detector, fake_side):
    halves = [np.vstack([Image.open(path) for path in paths[:2]]) for paths in (FAKE_QUERIES, REAL_QUERIES)]
    reply = detector.explain(saved(np.hstack(halves[::-1] if fake_side else halves)))
    logits = [[], []]
    for region in reply["regions"]:
        left, _, side, _ = region["box"]
        if left + side <= 192 or left >= 192:
            logits[left >= 192].append(region["logit"])
    assert np.mean(logits[fake_side]) > np.mean(logits[1 - fake_side]) + 1
    picture = np.asarray(Image.open(io.BytesIO(reply["picture"])), float)[96:656, 20:580]
    redness = [(half[..., 0] - half[..., 2]).mean() for half in np.hsplit(picture, 2)]
    assert redness[fake_side] > redness[1 - fake_side] + 10


@pytest.mark.parametrize("engine", ["edge", "decoupled", "fsd"])
def test_the_contributions_sum_to_the_real_score(engine):
    with Detector(in_memory=True, engine=engine) as library:
        library.enroll(SUPPORT)
        reply = library.explain(example := SUPPORT["sd-vae"][2])
        other = library.explain(REAL_QUERIES[1])
        assert other["p_fake"] == library.classify(REAL_QUERIES[1])["p_fake"]
    assert sum(other["contributions"].values()) == pytest.approx(
        math.log(other["p_fake"] / (1 - other["p_fake"])), abs=0.02
    )
    assert (reply["nearest"][0]["name"], reply["nearest"][0]["distance"]) == (str(example), pytest.approx(0, abs=1e-3))


def test_the_command_writes_the_picture_through_a_daemon(folder, start):
    start()
    run("explain", REAL_QUERIES[0], cwd=folder)
    assert Image.open(folder / "real-1.explained.png").width > 800
