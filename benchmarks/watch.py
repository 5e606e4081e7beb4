"""`edge-daemon watch` on the corpus's test clips, played in real time by an MJPEG server on loopback, and overloaded.

python benchmarks/watch.py CORPUS
"""

import itertools
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
from skimage import data

from edge_daemon import labels
from edge_daemon.daemon import host
from edge_daemon.imaging import degrade, video
from edge_daemon.lab.timing.bench import milliseconds
from edge_daemon.lab.timing.camera import Camera
from edge_daemon.lab.timing.process import Daemon, Watcher
from edge_daemon.service import clips as judging

REAL, SWAPPED = ("ffpp_real", "celebdf_real", "video_webcam_asl"), ("ffpp_deepfakes", "celebdf_fake")
AT_ONCE, LONGEST = 6, 20  # clips, and seconds of each


def played(path, daemon):
    """The faces' events, with times from the clip's start, and its length."""
    with video.opened(path) as reader:
        frames = []
        while reader.grab() and reader.time < LONGEST:
            frames.append(cv2.imencode(".jpg", bgr := reader.clip.retrieve()[1])[1].tobytes())
        fps = reader.clip.get(cv2.CAP_PROP_FPS)
    with (
        Camera([degrade.encode(0 * bgr, "JPEG")], fps) as camera,
        Watcher(camera.address, "--config", daemon.config) as own,
    ):
        own.next(event="picture")
        camera.play(frames)
        time.sleep(len(frames) / fps)
        events = [event | {"time": event["time"] - camera.started} for event in map(json.loads, own.printed)]
    return [event for event in events if "track" in event], len(frames) / fps


def steadiness(results):
    changes = alarms = cleared = 0
    for events, _ in results:
        verdicts = {}
        for event in events:
            changes += event["event"] == "changed" and verdicts[event["track"]] != "unsure"
            verdicts[event["track"]] = event["verdict"]
        alarms += any(event["verdict"] == "fake" for event in events)
        cleared += any(event["verdict"] == "real" for event in events)
    minutes = sum(seconds for _, seconds in results) / 60
    print(
        f"{len(results)} real clips, {minutes:.1f} minutes: a face was real in {cleared} and fake in {alarms};", end=" "
    )
    print(f"{changes / minutes:.2f} changes of a sure verdict a minute")


def quickness(results):
    """Apart, for the clips that `classify` calls fake and for the others."""
    for title, fake in (("fake", True), ("not fake", False)):
        own = [result for result, clip in zip(results, chosen, strict=True) if _is_fake(clip) == fake]
        print(f"{title} to classify:", end=" ")
        _times(own)


def _is_fake(clip):
    return judging.classify(daemon.client, clip.path)["verdict"] == "fake"


def _times(results):
    firsts = (next((event["time"] for event in events if event["verdict"] == "fake"), None) for events, _ in results)
    caught = sorted(round(first, 1) for first in firsts if first is not None)
    cleared = sum(any(event["verdict"] == "real" for event in events) for events, _ in results)
    print(f"{len(results)} swapped clips: {len(caught)} caught, after {caught} s; a face was real in {cleared}")


def overload(daemon, seconds=60):
    """A crowd changes sides every three seconds, in more frames than the daemon can take."""
    crowd = np.pad(np.tile(data.astronaut()[30:210, 140:300], (4, 3, 1)), [(0, 0), (0, 800), (0, 0)], "constant")
    crowd[:, 480:] = cv2.resize(data.coffee(), (800, 720))
    scenes = [degrade.encode(each, "JPEG") for each in (crowd, crowd[:, ::-1])]
    capacity = 1000 / milliseconds(lambda jpeg: daemon.client.classify(jpeg, cache=False), scenes * 10)["p50"]
    with (
        Camera(scenes[:1], 5 * capacity) as camera,
        Watcher(camera.address, "--config", daemon.config, "--fps", 1000) as own,
    ):
        own.next(event="appeared")
        delays, memory = [], []
        for scene in itertools.islice(itertools.cycle(scenes), 1, seconds // 3):
            time.sleep(3)
            camera.play([scene])
            while (event := own.next(event="appeared"))["time"] < camera.started:
                pass
            delays.append(event["time"] - camera.started)
            memory.append([host.resident_bytes(each.process.pid) >> 20 for each in (own, daemon)])
    print(f"{5 * capacity:.0f} frames a second for a capacity of {capacity:.0f}: from a change to its event", end=" ")
    print(f"{np.median(delays):.2f} s, at most {max(delays):.2f}; watch and daemon {memory[1]} MB, then {memory[-1]}")


with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder), workers=1) as daemon:
    clips = labels.clips(Path(sys.argv[1]), "test")
    for sources, report in ((REAL, steadiness), (SWAPPED, quickness)):
        chosen = [clip for clip in clips if clip.source in sources]
        with ThreadPoolExecutor(AT_ONCE) as pool:
            report(list(pool.map(lambda clip: played(clip.path, daemon), chosen)))
    overload(daemon)
