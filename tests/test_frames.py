"""Raw frames in a camera's own formats, and what large pictures and spare cores must not change."""

import io
import json
import os
import sys
import tracemalloc

import cv2
import numpy as np
import pytest
from PIL import Image
from support import FAKE_QUERIES, REAL_QUERIES, ask, code, connect, fresh, photo, run, saved

from edge_daemon import Detector, Frame
from edge_daemon.engines import precision
from edge_daemon.engines.bundles import Bundle
from edge_daemon.errors import BadImage, BadRequest, UnknownImage
from edge_daemon.features import evidence, pixels, views
from edge_daemon.imaging import frames
from edge_daemon.protocol import Raw

ORDERS = ["rgb", "bgr", "rgba", "bgra", "grey", "yuv420", "nv12", "yuyv"]
SCENE = np.asarray(photo().resize((640, 480)))


def encoded(rgb, order, padding=0):
    """The frame's bytes and stride, and the RGB that OpenCV makes of them."""
    height, width, _ = rgb.shape
    if order in ("yuv420", "nv12"):
        planar = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
        u, v = planar[height:].reshape(2, height // 2, width // 2)
        planes = [planar[:height], u, v] if order == "yuv420" else [planar[:height], np.dstack([u, v])]
        shown = cv2.cvtColor(planar, cv2.COLOR_YUV2RGB_I420)
    elif order == "yuyv":
        planes = [cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2)]
        shown = cv2.cvtColor(planes[0], cv2.COLOR_YUV2RGB_YUY2)
    elif order == "grey":
        planes, shown = [rgb[..., 1]], rgb[..., [1, 1, 1]]
    else:
        with_alpha = np.dstack([rgb, np.zeros_like(rgb[..., 0])])
        planes, shown = [with_alpha[..., ["rgba".index(letter) for letter in order]]], rgb
    rows = [plane.reshape(len(plane), -1) for plane in planes]
    padded = [
        np.pad(each, [(0, 0), (0, padding * len(each[0]) // len(rows[0][0]))], constant_values=77) for each in rows
    ]
    return b"".join(each.tobytes() for each in padded), len(padded[0][0]), shown


@pytest.mark.parametrize("padding", [0, 64])
@pytest.mark.parametrize("order", ORDERS)
def test_a_raw_frame_scores_as_its_picture_does(daemon, order, padding):
    data, stride, shown = encoded(SCENE, order, padding)
    found = daemon.client.classify(Frame(data, 640, 480, order, stride if padding else None))
    expected = daemon.client.classify(saved(shown))
    rounding = order in ORDERS[5:]  # YUV is converted after shrinking, and any last bit moves an 8-bit network's score
    assert found["p_fake"] == pytest.approx(expected["p_fake"], abs=0.15 * rounding)
    assert found["faces"][0]["box"] == pytest.approx(expected["faces"][0]["box"], abs=3 * rounding)


@pytest.mark.parametrize("order", ORDERS)
def test_every_view_of_a_frame_is_that_of_its_picture(order):
    data, stride, shown = encoded(np.pad(SCENE, [(20, 30), (0, 0), (0, 0)]), order, 32)
    frame = frames.view(data, Raw(640, 530, order, stride))
    assert views.content_at(frame)[1] == views.content_at(shown)[1] == (0, 20)
    for part in np.s_[:, :], np.s_[33:290, 101:404], np.s_[51:90, 7:70]:
        for view in (pixels.contiguous, lambda x: views.square(x, 128), lambda x: views.tiles(x, 4)):
            assert np.abs(view(frame[part]).astype(int) - view(shown[part])).mean() < 0.4
        assert [*evidence.measure(frame[part])] == pytest.approx([*evidence.measure(shown[part])], rel=0.02, abs=0.02)


@pytest.mark.parametrize(
    ("colours", "red"), [("bt601", (81, 90, 240)), ("bt709", (63, 102, 240)), ("jpeg", (76, 85, 255))]
)
def test_each_standards_red_is_red(colours, red):
    y, u, v = red
    frame = frames.view(bytes([y, u, y, v]), Raw(2, 1, "yuyv", colours=colours))
    np.testing.assert_allclose(pixels.contiguous(frame), [[[255, 0, 0]] * 2], atol=2)


@pytest.mark.parametrize("order", ORDERS)
def test_a_720p_frame_is_never_converted_or_copied_whole(order):
    data, _, _ = encoded(np.asarray(photo().resize((1280, 720))), order)
    frame = frames.view(data, Raw(1280, 720, order))
    tracemalloc.start()
    for view in (views.content, evidence.measure, lambda x: views.whole(x, 256), lambda x: views.tiles(x, 4)):
        view(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 100_000 < peak < 1280 * 720  # less than one plane, and the kernels' arrays are counted


@pytest.mark.parametrize(
    ("raw", "size", "words"),
    [
        ((640, 480, "nv12"), 640 * 480, "has 460800 bytes, not 307200"),
        ((640, 480, "bgra", 640), 640 * 480, "stride of 640"),
        ((641, 480, "yuyv"), 641 * 960, "pairs"),
        ((640, 481, "yuv420"), 640 * 720, "pairs"),
        ((640, 480, "grey", 704), 704 * 479, "has 337920 bytes"),
    ],
)
def test_a_frame_that_does_not_fit_its_layout_is_refused(detector, raw, size, words):
    with pytest.raises(BadImage, match=words):
        detector.classify(Frame(bytes(size), *raw))


@pytest.mark.parametrize("order", ORDERS)
def test_the_last_rows_padding_may_be_missing(detector, order):
    data, stride, _ = encoded(SCENE, order, 64)
    whole, cut = (Frame(each, 640, 480, order, stride) for each in (data, data[: -32 if order == "yuv420" else -64]))
    assert detector.classify(cut)["p_fake"] == detector.classify(whole)["p_fake"]


def test_a_request_can_leave_the_cache_out(daemon):
    before, image, frame = daemon.client.status()["cache"], fresh(), Frame(SCENE[1:], 640, 479)
    replies = [daemon.client.classify(each, cache=False) for each in (image, image, frame)]
    assert daemon.client.status()["cache"] == before
    assert [(reply["cached"], reply["image_id"] is None) for reply in replies] == [(False, False)] * 2 + [(False, True)]
    with pytest.raises(UnknownImage):
        daemon.client.classify(image_id=replies[0]["image_id"])
    with pytest.raises(BadRequest, match="needs the image itself"):
        daemon.client.classify(image_id=replies[0]["image_id"], cache=False)
    assert daemon.client.classify(frame)["p_fake"] == replies[2]["p_fake"]
    with connect(daemon.endpoint) as socket:
        assert (
            code(ask(socket, {"op": "classify", "raw": {"width": 2, "height": 2, "order": "nv21"}}, b"x"))
            == "bad_request"
        )


def test_a_huge_picture_is_judged_at_half_size_whatever_holds_it(detector):
    large = photo().resize((2601, 2403))
    jpeg = saved(large, "JPEG", quality=95, subsampling=0)
    half = detector.classify(saved(large.crop((0, 0, 2600, 2402)).reduce(2), "BMP"))
    drafted = Image.open(io.BytesIO(jpeg))
    drafted.draft("RGB", (1300, 1201))
    of_jpeg = detector.classify(saved(drafted.crop((0, 0, 1300, 1201)), "BMP"))
    for image, expected in ((saved(large, "BMP"), half), (Frame(np.asarray(large), 2601, 2403), half), (jpeg, of_jpeg)):
        reply = detector.classify(image)
        assert reply["p_fake"] == pytest.approx(expected["p_fake"], abs=0.01)
        assert reply["faces"][0]["box"] == pytest.approx([2 * n for n in half["faces"][0]["box"]], abs=12)
    box = reply["faces"][0]["box"]
    assert detector.classify(jpeg, boxes=[box])["faces"][0]["box"] == box
    assert max(x + side for x, _, side, _ in (each["box"] for each in detector.explain(jpeg)["regions"])) == 2600


def test_spare_cores_change_no_answer():
    images = [*REAL_QUERIES, *FAKE_QUERIES, saved(np.tile(SCENE[:240, 160:400], (2, 3, 1)))]
    with Detector(in_memory=True, workers=1) as one, Detector(in_memory=True, workers=4) as four:
        replies = [one.classify(image) for image in images]
        assert [four.classify(image) for image in images] == replies
    assert len(replies[-1]["faces"]) == 6


def test_a_library_with_one_worker_leaves_the_other_cores_alone():
    program = """
import numpy, time
from edge_daemon import Detector, Frame
frame = Frame(numpy.random.default_rng(0).integers(0, 255, (300, 300, 3), numpy.uint8), 300, 300, "rgb")
with Detector(in_memory=True, workers=1) as detector:
    time.sleep(0.5)  # for the threads that BLAS starts at its import to fall asleep
    whole, own = time.process_time(), time.thread_time()
    for _ in range(40):
        detector.classify(frame, cache=False)
    print((time.thread_time() - own) / (time.process_time() - whole))
"""
    env = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert float(run("-c", program, command=[sys.executable], env=env).out) > 0.9


@pytest.mark.parametrize("engine", ["edge", "fsd"])
def test_float_scores_as_8_bits_do(engine):
    images, scores = [*REAL_QUERIES, *FAKE_QUERIES, saved(SCENE)], {}
    for name in ("int8", "float"):
        with Detector(in_memory=True, engine=engine, precision=name) as library:
            scores[name] = [library.classify(image)["p_fake"] for image in images]
    assert scores["float"] != scores["int8"]
    assert scores["float"] == pytest.approx(scores["int8"], abs=0.12)


def test_the_race_between_float_and_8_bits_is_run_once(folder):
    model, x = Bundle(None, "finder").read("finder.onnx"), SCENE[None, :160, 200:360].copy()
    file = (folder := folder / "cache" / "models") / "precision.json"
    precision.quicker(model, "the finder", folder)
    assert file.exists()
    file.write_text("[damaged")
    precision.quicker(model, "the finder", folder)
    (key,) = json.loads(file.read_text())
    logits = {}
    for winner in ("int8", "float"):
        file.write_text(json.dumps({key: winner}))
        logits[winner] = precision.quicker(model, "the finder", folder)(x)[0]
        assert json.loads(file.read_text()) == {key: winner}
    assert 0 < np.abs(logits["float"] - logits["int8"]).mean() < 0.5
