"""Each kind of input through each way in, with one worker and with two. Needs ffmpeg."""

import itertools
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from edge_daemon import Detector, Frame
from edge_daemon.cli.output import table
from edge_daemon.imaging import degrade
from edge_daemon.lab.timing.bench import milliseconds
from edge_daemon.lab.timing.camera import Camera
from edge_daemon.lab.timing.photos import CASES, photo, variants
from edge_daemon.lab.timing.process import COMMAND, Daemon, Watcher, Web
from edge_daemon.service import clips

SCENE = cv2.resize(data.coffee(), (1280, 720))
SCENE[100:612, 400:912] = data.astronaut()
CROWD = np.tile(data.astronaut()[30:210, 140:300], (4, 8, 1))
FILES = {
    name: photo(*CASES[name]) for name in ("256 px JPEG", "500 px JPEG", "512 px PNG", "1024 px JPEG", "12 MP JPEG")
}
FILES["512 px JPEG, a face"] = degrade.encode(data.astronaut(), "JPEG", quality=90)
FILES["720p JPEG, 32 faces"] = degrade.encode(CROWD, "JPEG", quality=90)
FRAMES = {
    "720p BGRA, a face": Frame(cv2.cvtColor(SCENE, cv2.COLOR_RGB2BGRA), 1280, 720, "bgra"),
    "720p YUV420, a face": Frame(cv2.cvtColor(SCENE, cv2.COLOR_RGB2YUV_I420), 1280, 720, "yuv420"),
    "720p YUYV, a face": Frame(cv2.cvtColor(SCENE, cv2.COLOR_RGB2YUV_YUY2), 1280, 720, "yuyv"),
}


def median(call, inputs, count):
    return f"{milliseconds(call, list(itertools.islice(inputs, count)))['p50']:.1f}"


def watched(daemon, jpeg):
    """From a frame's arrival to its verdict, as the first event of each of several runs gives it."""
    delays = []
    with Camera([jpeg], 5) as camera:
        for _ in range(3):
            with Watcher(camera.address, "--config", daemon.config) as watcher:
                delays.append(1000 * watcher.next(event="picture")["delay"])
    return f"{np.median(delays):.0f}"


def seek(path):
    clip = cv2.VideoCapture(str(path))
    for number in range(16):
        clip.set(cv2.CAP_PROP_POS_MSEC, 60_000 * (number + 0.5) / 16)
        assert clip.read()[0]


with (
    tempfile.TemporaryDirectory() as name,
    Daemon(folder := Path(name), workers=2) as daemon,
    Daemon(folder / "one", workers=1) as single,
    Web("--config", daemon.config) as web,
    Detector(in_memory=True, workers=2) as library,
):

    def command(source, given=None):
        subprocess.run(
            [*COMMAND, "classify", "--config", daemon.config, source], input=given, capture_output=True, check=True
        )

    rows = [["ms", "socket, 1 core", "socket", "library", "HTTP", "command", "watch"]]
    for case, file in FILES.items():
        ways, fresh = (single.client.classify, daemon.client.classify, library.classify, web.classify), variants(file)
        times = [median(way, fresh, 15 if "MP" in case else 100) for way in ways]
        rows.append(
            [case, *times, median(partial(command, "-"), fresh, 5), watched(daemon, file) if "JPEG" in case else ""]
        )
    for case, frame in FRAMES.items():
        ways = (partial(api.classify, cache=False) for api in (single.client, daemon.client, library))
        rows.append([case, *(median(way, itertools.repeat(frame), 100) for way in ways), "", "", ""])

    cv2.imwrite(str(folder / "scene.png"), SCENE[..., ::-1])
    for keys in (60, 250):  # frames from one key frame to the next: a camera's, and x264's default
        filming = f"-v error -y -r 30 -i scene.png -vf format=yuv420p,loop=1799:1,scroll=0.001 -g {keys}"
        filming += " -preset ultrafast"
        subprocess.run(["ffmpeg", *filming.split(), clip := folder / "clip.mp4"], cwd=folder, check=True)
        ways = [partial(clips.classify, api) for api in (single.client, daemon.client, library)]
        ways += [lambda path: web.classify(path.read_bytes()), command]
        case = f"a minute of 720p, keys {keys} apart (seeking alone {median(seek, [clip] * 3, 3)})"
        rows.append([case, *(median(way, [clip] * 3, 3) for way in ways), ""])
    table(rows)

    (inbox := folder / "inbox").mkdir()
    for number, file in zip(range(2000), variants(FILES["500 px JPEG"], 10**6), strict=False):
        (inbox / f"{number:04}.jpg").write_bytes(file)
    started = time.perf_counter()
    with Watcher(inbox, "--existing", "--config", daemon.config) as watcher:
        for _ in range(2000):
            watcher.next()
    print(f"watch on a folder of 2,000 new 500 px JPEGs: {time.perf_counter() - started:.1f} s")
