"""Crashes, damage and overload, against the real daemon."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
import zmq
from support import FAKES, REALS, ROOT, SUPPORT, ask, code, connect, fresh, receive, run, send, slow, until

from edge_daemon.errors import BadRequest, NotReady
from edge_daemon.lab.timing.process import COMMAND

KILLS = int(os.environ.get("KILLS", "200"))

# Starts a daemon for each line that it reads, without importing the libraries 200 times.
FORKER = """
import os, sys
import edge_daemon.daemon.server, edge_daemon.engines.edge.engine
from edge_daemon import config, daemon
for _ in sys.stdin:
    if not (pid := os.fork()):
        daemon.run(lambda: config.load(sys.argv[1]))
    print(pid, flush=True)
    os.wait()
"""


def test_kill_9_during_enrolment_leaves_the_old_profile_or_the_new(start):
    daemon, rng = start(workers=1), random.Random(0)
    labels, files = ["real", "real", "a", "a"], [path.read_bytes() for path in REALS[:2] + FAKES[:2]]

    def enrol(control, number):
        """Each version's files carry its number, padded so that writing them takes a while."""
        header = {"op": "enroll", "labels": labels, "replace": True}
        send(control, header, *(file + number.to_bytes(4) * 100_000 for file in files))

    def version(control):
        send(control, {"op": "export"})
        originals = control.recv_multipart()[2:]
        assert [data[:-400_000] for data in originals] == files
        (tail,) = {data[-400_000:] for data in originals}
        assert ask(control, {"op": "classify"}, files[0])["profile"] == "default"
        return int.from_bytes(tail[:4])

    with connect(daemon.control) as control:
        began = time.monotonic()
        enrol(control, 0)
        assert receive(control)["ok"]
        span = time.monotonic() - began
    daemon.stop()

    allowed, outcomes = {0}, []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0, "env": daemon.env}
    with subprocess.Popen([sys.executable, "-c", FORKER, daemon.config], **pipes) as forker:
        for number in range(1, KILLS + 2):
            forker.stdin.write(b"\n")
            pid = int(forker.stdout.readline())
            with connect(daemon.control, reconnect_ivl=5) as control:
                try:
                    found = version(control)
                    assert found in allowed
                    outcomes.append(found == number - 1)
                    span *= 0.97 if outcomes[-1] else 1.03  # so that the kills gather around the commit
                    enrol(control, number)
                    acknowledged = control.poll(0) or time.sleep(span * rng.uniform(0.3, 1.5)) or control.poll(0)
                finally:
                    os.kill(pid, signal.SIGKILL)
                allowed = {number} if acknowledged and receive(control)["ok"] else {found, number}
    print(f"{sum(outcomes[1:])} kills left the new profile, and {KILLS - sum(outcomes[1:])} the old")
    assert set(outcomes[1:]) == {True, False}


def test_a_full_disk_refuses_the_enrolment_and_keeps_serving(folder, start):
    mount = ["unshare", "--map-root-user", "--mount", "sh", "-c", 'mount -t tmpfs -o size=3m none "$0" && exec "$@"']
    (folder / "state").mkdir()
    if os.system("unshare --map-root-user --mount true"):
        pytest.skip("needs a mount namespace")
    client = start(command=[*mount, str(folder / "state"), *COMMAND]).client
    client.enroll({"real": REALS[:2]})
    with pytest.raises(NotReady, match="disk is full; nothing was changed"):
        client.enroll({"a": [fresh() + bytes(4 * 2**20)]})
    assert client.classify(fresh())["revision"] == 1
    assert client.enroll({"a": FAKES[:2]})["revision"] == 2


def test_a_corrupt_feature_cache_starts_afresh(start):
    daemon = start()
    first = daemon.client.classify(image := fresh())
    assert daemon.stop() == 0
    (daemon.state / "cache.db").write_bytes(os.urandom(8192))
    daemon.start()
    assert daemon.client.classify(image) == first
    assert "feature cache is damaged" in daemon.log.read_text()


def test_a_corrupt_numba_cache_is_rebuilt(folder, start):
    daemon = start(env={"NUMBA_CACHE_DIR": str(folder / "numba")})
    first = daemon.client.classify(fresh())["p_fake"]
    daemon.stop()
    files = sorted((folder / "numba").rglob("*.nb?"))
    assert len(files) > 20
    for number, path in enumerate(files[::3]):
        data = path.read_bytes()
        path.write_bytes([b"", data[: len(data) // 2], bytes(len(data))][number % 3])
    daemon.start()
    assert daemon.client.classify(fresh())["p_fake"] == first


@pytest.mark.parametrize("name", ["trunk.onnx", "picture.npz", "model.json"])
def test_a_damaged_model_is_one_clear_message(folder, name):
    shutil.copytree(ROOT / "models/edge", folder / "model")
    data = bytearray((folder / "model" / name).read_bytes())
    data[len(data) // 2] ^= 1
    (folder / "model" / name).write_bytes(data)
    assert run("serve", "--model", folder / "model", status=2).err.count(f"{name} is damaged") == 1


def test_a_reload_takes_effect_and_a_failed_one_keeps_serving(folder, start):
    daemon = start()
    daemon.client.enroll(SUPPORT)
    for change, message in (({"engine": "egde"}, "egde"), ({"engine": "fsd", "model": folder}, "model folder")):
        daemon.configure(**change)
        with pytest.raises((BadRequest, NotReady), match=message):
            daemon.client.request({"op": "reload"})
        assert daemon.client.classify(fresh())["profile"] == "default"
    daemon.configure(model=None, workers=7)
    assert "workers needs a restart" in run("reload", status=2).err
    daemon.configure(workers=None)
    daemon.process.send_signal(signal.SIGHUP)
    until(lambda: daemon.client.ping()["engine"] == "fsd")
    assert list(daemon.client.classify(fresh())["generators"]) == ["sd-vae"]


def test_sigterm_finishes_accepted_work(start):
    daemon = start(workers=1)
    with connect(daemon.endpoint) as query:
        for _ in range(20):
            send(query, {"op": "classify"}, slow())
        send(query, {"op": "ping"})
        replies = [receive(query)]
        while "engine" not in replies[-1]:
            replies.append(receive(query))
        assert len(replies) < 15
        assert daemon.stop() == 0
        replies += [receive(query) for _ in range(21 - len(replies))]
    assert all(reply["ok"] for reply in replies)


def test_under_overload_every_request_is_answered_and_nobody_starves(start):
    daemon = start(workers=1, queue_mb=8)
    known = daemon.client.classify(fresh())["image_id"]
    with connect(daemon.endpoint, linger=1000) as vanishing:
        for _ in range(10):
            send(vanishing, {"op": "classify"}, slow())
    with connect(daemon.endpoint) as greedy, connect(daemon.endpoint, rcvhwm=1) as deaf, ThreadPoolExecutor() as pool:
        pool.submit(lambda: [send(deaf, {"op": "classify", "image_id": known}) for _ in range(3000)])
        flood = pool.submit(lambda: [send(greedy, {"op": "classify", "id": n}, slow()) for n in range(1000)])
        with connect(daemon.endpoint, zmq.REQ) as polite:
            for _ in range(10):
                assert ask(polite, {"op": "classify"}, fresh())["ok"]
                assert ask(polite, {"op": "classify", "image_id": known})["ok"]
                assert ask(polite, {"op": "status"})["queue"]["bytes"] <= 8 * 2**20
        flood.result()
        replies = [receive(greedy) for _ in range(1000)]
    assert sorted(reply["id"] for reply in replies) == list(range(1000))
    assert set(map(code, replies)) == {None, "busy"}
    until(lambda: daemon.client.status()["queue"]["bytes"] == 0)


# A model that never returns from a white image.
STUCK = """
<ir_version: 9, opset_import: ["" : 17]>
stuck (float[1, 3, 8, 8] x) => (float[1, 3, 8, 8] y) {
    least = ReduceMin <keepdims = 0> (x)
    nearly = Constant <value_float = 0.99> ()
    white = Greater (least, nearly)
    y = Loop ("", white, x) <body = again (int64 n, bool go, float[1, 3, 8, 8] a) => (bool on, float[1, 3, 8, 8] b) {
        on = Identity (go)
        b = Neg (a)
    }>
}
"""


def test_systemd_hears_ready_and_then_the_watchdog_until_an_extraction_is_stuck(folder, start):
    onnx.save(onnx.parser.parse_model(STUCK), folder / "stuck.onnx")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(folder / "notify"))
        systemd.settimeout(30)
        env = {"NOTIFY_SOCKET": str(folder / "notify"), "WATCHDOG_USEC": "300000", "JOURNAL_STREAM": "1:1"}
        daemon = start(env=env, engine="fsd", model=folder / "stuck.onnx", stuck_seconds=0.2)
        assert systemd.recv(999).startswith(b"READY=1")
        assert [systemd.recv(999) for _ in range(3)] == [b"WATCHDOG=1"] * 3

        header = {"op": "submit", "raw": {"width": 8, "height": 8}}
        daemon.client.request(header, [np.full(192, 255, np.uint8).tobytes()])
        until(lambda: "<3>an extraction is stuck" in daemon.log.read_text())
        systemd.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(30):
                systemd.recv(999)
    daemon.process.kill()
