import cv2
import numpy as np
import pytest
from PIL import Image
from support import FAKES, REALS, SUPPORT, lines, run

from edge_daemon.errors import BadImage
from edge_daemon.service import clips

BLACK = np.zeros((192, 192, 3), np.uint8)


def clip(path, stills, codec="FFV1"):
    """A second of each still."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*codec), 10, (192, 192))
    for still in stills:
        for _ in range(10):
            writer.write(np.asarray(still if still is BLACK else Image.open(still))[..., ::-1].copy())
    writer.release()
    return path


@pytest.fixture(scope="module")
def enrolled(detector):
    detector.enroll(SUPPORT)
    return detector


def test_the_timeline_has_each_frames_own_score(folder, enrolled):
    reply = clips.classify(enrolled, clip(folder / "a.avi", stills := REALS[:4] + FAKES[:6]), frames=10)
    assert [frame["time"] for frame in reply["timeline"]] == [second + 0.5 for second in range(10)]
    assert [frame["p_fake"] for frame in reply["timeline"]] == [enrolled.classify(each)["p_fake"] for each in stills]
    assert reply["verdict"] == "fake"


def test_frames_with_no_face_count_and_blank_ones_do_not(folder, enrolled):
    assert clips.classify(enrolled, clip(folder / "a.avi", [BLACK] * 9 + REALS[:6]))["verdict"] == "real"
    reply = clips.classify(enrolled, clip(folder / "b.avi", [BLACK]))
    assert (reply["verdict"], reply["reason"]) == ("unsure", "blank")


def test_the_command_knows_a_clip_by_its_content(folder):
    clip(folder / "a.mp4", REALS, "mp4v").rename(path := folder / "clip %03d.jpg")
    assert len(lines(run("classify", "--json", "--frames", 4, path))[0]["timeline"]) == 4
    assert "F fake" in run("classify", path).out


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "mp4v"), ("a.avi", "FFV1")])
def test_a_truncated_clip_is_no_verdict(folder, enrolled, name, codec):
    data = clip(folder / name, REALS, codec).read_bytes()
    (folder / name).write_bytes(data[: len(data) // 2])
    with pytest.raises(BadImage, match="truncated"):
        clips.classify(enrolled, folder / name)
