"""`edge-daemon watch`, as a process, on a camera, a clip and a folder."""

import os
import time
from contextlib import ExitStack

import cv2
import numpy as np
import pytest
from support import CASES, REALS, fresh, lines, photo, run, saved

from edge_daemon.client.api import Frame
from edge_daemon.lab.timing.camera import Camera
from edge_daemon.lab.timing.process import Watcher, free_port
from edge_daemon.watch.feed import Feed
from edge_daemon.watch.source import Source

FACE, EMPTY = saved(photo(), "JPEG", quality=90), saved(photo("coffee").resize((512, 512)), "JPEG", quality=90)
SECRET = "hunter2"


@pytest.fixture
def watch(folder, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(folder / "home"))
    with ExitStack() as stack:

        def begin(*arguments):
            watchers.append(stack.enter_context(Watcher(*arguments)))
            return watchers[-1]

        watchers = []
        yield begin
    for watcher in watchers:
        assert watcher.process.returncode == 0
        assert not any(SECRET in line or "Traceback" in line for line in watcher.printed)


def test_a_camera_is_followed_through_a_lost_stream_and_a_restart(start, watch):
    daemon = start(history_days=1)
    with Camera([FACE], login=f"admin:{SECRET}") as camera:
        watcher = watch(f"{camera.address}?password={SECRET}", "--fps", 10)
        first = watcher.next(event="appeared")
        assert first["box"] == daemon.client.classify(FACE, cache=False)["faces"][0]["box"]
        assert first["source"] == "http://" + camera.address.split("@")[1].removesuffix("/stream")
        camera.play([EMPTY])
        assert watcher.next(event="left")["track"] == first["track"]

        camera.play([FACE])
        second = watcher.next(event="appeared")
        camera.play([])
        assert watcher.next(event="left")["track"] == second["track"] != first["track"]
        assert watcher.next()["event"] == "lost"
        camera.play([FACE])
        assert watcher.next().items() >= {"event": "resumed", "what": "stream"}.items()
        assert daemon.client.status()["cache"]["entries"] == 0
        assert {entry["reference"] for entry in daemon.client.history()["entries"]} - {None} == {first["source"]}

        daemon.process.kill()
        watcher.next(event="lost", what="daemon")
        start()
        watcher.next(event="resumed", what="daemon")
        watcher.next(event="appeared")


def test_damaged_frames_give_no_verdict(start, watch):
    start()
    with Camera([FACE]) as camera:
        watcher = watch(camera.address)
        watcher.next(event="appeared")
        camera.play([FACE[: len(FACE) // 2]])
        assert "damaged" in watcher.next(event="lost", what="stream")["message"]


def test_a_slow_reader_gets_the_newest_frame():
    old, new = (saved(photo(name).resize((64, 64)), "JPEG") for name in ("coffee", "astronaut"))
    with Camera([old], fps=50) as camera, Feed(Source.of(camera.address), 50) as feed:
        shots = iter(feed)
        assert next(shots).image == old
        time.sleep(1)  # 50 frames of the old scene
        camera.play([new])
        time.sleep(1)
        assert next(shots).image == new


def test_a_clip_is_played_to_its_end(start, folder):
    start()
    writer = cv2.VideoWriter(str(folder / "clip.mp4"), cv2.VideoWriter.fourcc(*"mp4v"), 10, (512, 512))
    for _ in range(25):
        writer.write(np.asarray(photo())[..., ::-1].copy())
    writer.release()
    events = [event for event in lines(run("watch", folder / "clip.mp4", "--name", "door")) if "track" in event]
    assert (events[0]["event"], events[-1]["event"], events[-1]["source"]) == ("appeared", "left", "door")
    assert "no profile" in run("watch", folder / "clip.mp4", "--profile", "absent", status=2).err
    with Feed(Source.of(str(folder / "clip.mp4")), 2) as feed:
        assert isinstance(next(iter(feed)).image, Frame)


@pytest.mark.parametrize(
    "address",
    [
        "rtsp://admin:{}@{}/live",
        "RTSP://admin:p@ss{}@{}/live",
        "rtsp://admin:a/{}#@{}/live",
        "http://{1}/cgi?user=a&pwd=x@{0}",
        "rtsp://{1}/user=admin_password={0}_channel=1",
        "rtsp://admin:{0}",
    ],
)
def test_no_part_of_an_address_that_may_be_secret_is_shown(address):
    source = Source.of(address.format(SECRET, "127.0.0.1:554"))
    assert source.shown.partition("://")[2] in ("127.0.0.1:554", "(hidden)")
    assert SECRET not in repr(source)


def test_a_stream_that_is_not_there_is_waited_for(watch, monkeypatch):
    monkeypatch.setenv("EDGE_DAEMON_WATCH", f"rtsp://admin:{SECRET}@127.0.0.1:{free_port()}/live")
    assert "does not answer" in watch().next(event="lost", what="stream")["message"]


def test_a_wrong_source_is_named_but_its_password_is_not(folder):
    (folder / "cut.mp4").write_bytes((CASES / "vfr.mp4").read_bytes()[:5000])
    for arguments, words in [
        ([folder / "absent"], "absent is not a folder"),
        ([REALS[0]], "not a video"),
        ([folder / "cut.mp4"], "truncated"),
        ([f"admin:{SECRET}@127.0.0.1/live"], "the source is not"),
        ([f"ftp://admin:{SECRET}@127.0.0.1/"], "rtsp://"),
        ([f"rtsp://admin:{SECRET}@127.0.0.1/"] * 2, "one source"),
    ]:
        done = run("watch", *arguments, status=2)
        assert words in done.err
        assert SECRET not in done.err


def test_a_folders_new_files_are_judged_once_and_only_when_whole(start, watch, folder):
    daemon, inbox = start(), folder / "inbox"
    inbox.mkdir()
    (inbox / "old.jpg").write_bytes(fresh())
    time.sleep(1.1)  # a process's start is known to a second
    watcher, (slow, parts, moved) = watch(inbox), (fresh() for _ in range(3))

    def judged():
        reply = watcher.next()
        return os.path.relpath(reply["path"], inbox), reply["ok"] and reply["image_id"]

    def put(name, data):
        (inbox / name).write_bytes(data)
        assert judged() == (name, daemon.client.submit(data))

    with (inbox / "slow.jpg").open("wb", buffering=0) as file:
        file.write(slow[:-4])  # it decodes already
        (inbox / "parts.jpg").write_bytes(parts[:3000])
        (inbox / "moved.jpg.part").write_bytes(moved)
        put("first.jpg", fresh())
        with (inbox / "parts.jpg").open("ab") as rest:
            rest.write(parts[3000:])
        assert judged() == ("parts.jpg", daemon.client.submit(parts))
        file.write(slow[-4:])
    assert judged() == ("slow.jpg", daemon.client.submit(slow))
    (inbox / "day").mkdir()
    (inbox / "moved.jpg.part").rename(inbox / "day/moved.jpg")
    assert judged() == ("day/moved.jpg", daemon.client.submit(moved))
    (inbox / "slow.jpg").rename(inbox / "renamed.jpg")
    put("first.jpg", fresh())  # written over
    (inbox / "broken.jpg").write_bytes(parts[:3000])
    assert judged() == ("broken.jpg", False)

    daemon.process.kill()
    (inbox / "clip.mp4").write_bytes((CASES / "vfr.mp4").read_bytes())
    daemon = start()
    assert watcher.next()["timeline"]
    put("last.jpg", fresh())
    time.sleep(0.3)
    watcher.stop()
    (inbox / "meanwhile.jpg").write_bytes(moved)
    time.sleep(1.1)
    watcher = watch(inbox)
    assert judged()[0] == "meanwhile.jpg"
    watcher = watch(inbox, "--existing")
    assert judged()[0] == "old.jpg"
