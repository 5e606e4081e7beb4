"""Finding and judging faces, with the shipped model."""

import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFilter
from support import photo, saved

from edge_daemon import Detector
from edge_daemon.engines.composed import copies
from edge_daemon.errors import BadRequest

PORTRAIT = photo().crop((130, 20, 330, 240))
CENTRE, HEIGHT = np.array([95, 100]), 110  # of its face


def swapped(seed=0):
    """The portrait with a coarser, paler, slightly shifted face, as an old swap tool leaves it."""
    face = (
        PORTRAIT.resize((56 + seed, 62 + seed)).resize(PORTRAIT.size, Image.Resampling.BICUBIC).point(lambda v: 12 + v)
    )
    mask = Image.new("L", PORTRAIT.size)
    ImageDraw.Draw(mask).rounded_rectangle((58, 68, 132, 146), 22, 255)
    return Image.composite(face.rotate(2), PORTRAIT, mask.filter(ImageFilter.BoxBlur(2)))


def frame(*placed, scene="coffee"):
    """Portraits (image, left, top, scale) in a wide picture."""
    page = photo(scene).resize((1280, 720))
    for image, left, top, scale in placed:
        page.paste(image.resize((round(200 * scale), round(220 * scale))), (left, top))
    return saved(page, "JPEG", quality=92)


@pytest.mark.parametrize(("left", "top", "scale"), [(10, 10, 0.7), (1120, 540, 0.7), (500, 100, 2.5)])
def test_a_face_of_a_tenth_of_the_frame_is_found_anywhere(detector, left, top, scale):
    ((x, y, width, height),) = [face["box"] for face in detector.classify(frame((PORTRAIT, left, top, scale)))["faces"]]
    assert [x + width / 2, y + height / 2] == pytest.approx(CENTRE * scale + [left, top], abs=0.2 * HEIGHT * scale)
    assert height == pytest.approx(HEIGHT * scale, rel=0.25)


def test_a_smaller_face_needs_the_thorough_search(detector):
    file = frame((PORTRAIT, 600, 300, 0.28))
    assert [len(detector.classify(file, faces=thorough)["faces"]) for thorough in (False, True)] == [0, 1]


def test_a_swapped_face_makes_the_picture_fake_with_no_flag(detector):
    reply = detector.classify(file := frame((PORTRAIT, 100, 200, 1.3), (swapped(), 800, 200, 1.3)))
    own, other = sorted(reply["faces"], key=lambda face: face["box"][0])
    assert (reply["verdict"], reply["generator"], other["verdict"]) == ("fake", "faceswap", "fake")
    assert own["verdict"] != "fake"
    assert own["p_fake"] < 0.5 < reply["p_fake"]

    explained = detector.explain(file)
    assert (explained["decided_by"], explained["faces"][explained["face"]]["box"]) == ("face", other["box"])
    assert "swapped" in explained["summary"]
    x, y, _, height = (round(value * 560 / 1280) for value in other["box"])
    red, _, blue = Image.open(io.BytesIO(explained["picture"])).getpixel((20 + x + 2, 96 + y + height // 2))
    assert red > blue + 100


def test_the_callers_boxes_take_the_place_of_the_search(detector):
    file = frame((PORTRAIT, 100, 200, 1.3), (swapped(), 800, 200, 1.3))
    for face in detector.classify(file)["faces"]:
        (given,) = detector.classify(file, boxes=[face["box"]])["faces"]
        assert (given["box"], given["p_fake"]) == (face["box"], face["p_fake"])
    assert detector.classify(file, boxes=[])["faces"] == []
    assert detector.classify(file, boxes=[[-20.4, 700, 100, 100]])["faces"][0]["box"] == [0, 700, 80, 20]
    for wrong in ([2000, 0, 50, 50], [0, 0, 0, 50], [0, 0, 50]):
        with pytest.raises(BadRequest):
            detector.classify(file, boxes=[wrong])


@pytest.mark.parametrize("engine", ["edge", "fsd"])
def test_a_face_can_be_required(engine):
    with Detector(in_memory=True, engine=engine) as library:
        assert library.classify(frame(), require_face=True)["reason"] == "no_face"
        assert library.classify(frame((PORTRAIT, 500, 100, 2)), require_face=True)["reason"] != "no_face"


def test_faces_past_the_limit_are_listed_and_keep_the_picture_from_being_real():
    crowd = frame(*((PORTRAIT, 10 + 180 * column, 20 + 230 * row, 0.9) for column in range(7) for row in range(3)))
    with Detector(in_memory=True, miss_rate="50%") as library:
        reply = library.classify(crowd)
    assert [face["reason"] == "not_judged" for face in reply["faces"]] == [False] * 16 + [True] * 5
    assert reply["verdict"] != "real"


def test_enrolling_whole_frames_teaches_the_face_expert_and_not_the_scene(detector):
    def inked(image):
        return image.quantize(24, dither=Image.Dither.NONE).convert("RGB")

    def shot(image, number):
        return frame((image.rotate(number - 3), 200 + 90 * number, 100 + 20 * number, 1.2 + number / 10))

    detector.enroll(
        {"real": [shot(PORTRAIT, n) for n in range(6)], "faceswap": [shot(inked(PORTRAIT), n) for n in range(6)]},
        "kiosk",
    )
    before, after = (
        [detector.classify(shot(image, 7), name) for image in (PORTRAIT, inked(PORTRAIT))] for name in (None, "kiosk")
    )
    assert after[0]["p_fake"] < 0.5 < after[1]["p_fake"]
    assert after[1]["faces"][0]["p_fake"] > before[1]["faces"][0]["p_fake"]
    assert detector.classify(frame(), "kiosk")["p_fake"] <= detector.classify(frame())["p_fake"]


@pytest.mark.parametrize("of_face", [False, True])
def test_a_copys_box_is_still_on_its_face(of_face):
    rgb = np.zeros((1500, 4000, 3), np.uint8)
    rgb[200:700, 3000:3400] = 255
    for copy, ((x, y, width, height),) in copies(rgb, [(3000, 200, 400, 500)], of_face):
        assert copy[y : y + height, x : x + width].mean() > 245
        assert (copy > 128).sum() / 3 == pytest.approx(width * height, rel=0.05)
