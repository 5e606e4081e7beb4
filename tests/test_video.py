import shutil

import cv2
import numpy as np
import pytest
from PIL import Image
from support import CASES, FAKES, REALS, SUPPORT, lines, run

from edge_daemon.errors import BadImage
from edge_daemon.imaging import containers, video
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
    copies = [enrolled.classify(each.read_bytes() + b"copy") for each in stills]
    assert [frame["p_fake"] for frame in reply["timeline"]] == [copy["p_fake"] for copy in copies]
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


needs_ffmpeg = pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")


def ffmpeg(*arguments):
    run("-v", "error", *arguments, command=["ffmpeg"])
    return arguments[-1]


@pytest.mark.parametrize(
    "name", ["trimmed-edit-list.mp4", "vfr.webm", "vfr.mp4", "audio-longer.mkv", "twenty-frames.mjpeg"]
)
def test_a_sound_clip_is_sampled_evenly_in_time(name):
    assert containers.is_video(CASES / name)
    times = [time for time, _ in video.sample(CASES / name, 8)]
    assert len(times) == 8
    assert np.ptp(np.diff(times)) <= 0.21  # one frame, at the lowest rate of these


def test_sound_alone_is_one_line_of_error(folder):
    (folder / "sound.mp4").write_bytes((CASES / "audio.m4a").read_bytes().replace(b"M4A ", b"isom", 1))
    for path in (CASES / "audio.m4a", folder / "sound.mp4"):
        assert len(run("classify", path, status=2).err.splitlines()) == 1


@needs_ffmpeg
@pytest.mark.parametrize("suffix", ["mp4", "mkv", "ts"])
def test_each_frame_is_the_one_on_screen_at_its_time(folder, suffix):
    """Ten seconds at 60 frames a second, then fifty at one. A frame's brightness tells its second."""
    source = "color=s=64x64:r=60:d=60,format=gray,geq=lum='4*floor(T)',select='lt(t,10)+not(mod(n,60))'"
    options = ["-fps_mode", "vfr", "-pix_fmt", "yuv420p", "-g", 20, "-output_ts_offset", 7 if suffix != "mp4" else 0]
    sampled = list(video.sample(ffmpeg("-f", "lavfi", "-i", source, *options, folder / f"a.{suffix}"), 12))
    assert [time for time, _ in sampled] == pytest.approx(np.arange(2.5, 60, 5), abs=0.6)
    assert [frame.mean() / 4 for _, frame in sampled] == pytest.approx(
        [int(time + 0.01) for time, _ in sampled], abs=0.6
    )


@needs_ffmpeg
def test_a_phones_clip_is_upright_and_av1_is_read(folder):
    wide = ffmpeg("-f", "lavfi", "-i", "testsrc=s=128x64:r=10:d=1", "-pix_fmt", "yuv420p", folder / "wide.mp4")
    turned = ffmpeg("-i", wide, "-c", "copy", "-metadata:s:v", "rotate=90", folder / "turned.mp4")
    av1 = ffmpeg("-i", wide, "-c:v", "libaom-av1", "-cpu-used", 8, folder / "av1.mp4")
    assert [next(video.sample(path, 2))[1].shape[:2] for path in (turned, av1)] == [(128, 64), (64, 128)]


@needs_ffmpeg
@pytest.mark.parametrize("options", [["-movflags", "faststart", "a.mp4"], ["a.mkv"]])
def test_a_clip_that_still_plays_after_being_cut_short_is_no_verdict(folder, options):
    path = ffmpeg("-f", "lavfi", "-i", "testsrc=r=10:d=6", *options[:-1], folder / options[-1])
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(BadImage, match="truncated"):
        list(video.sample(path, 4))


@needs_ffmpeg
def test_a_clip_has_provenance(folder, enrolled):
    plain, label = clip(folder / "a.avi", REALS[:6]), 'AIGC={"Label":"1","ContentProducer":"example"}'
    marked = ffmpeg("-i", plain, "-c", "copy", "-metadata", label, folder / "marked.mkv")
    replies = [clips.classify(enrolled, path) for path in (plain, marked)]
    assert [reply["provenance"].get("declares_ai") for reply in replies] == [None, True]
    assert (replies[1]["verdict"], replies[1]["p_fake"]) == ("unsure", replies[0]["p_fake"])
