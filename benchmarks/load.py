"""The daemon under load and at rest."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import psutil
import simplejpeg
import zmq

from edge_daemon.daemon import host
from edge_daemon.lab.timing.bench import milliseconds
from edge_daemon.lab.timing.photos import CASES, photo, variants
from edge_daemon.lab.timing.process import COMMAND, Daemon

LIBRARIES = "import click, cv2, msgspec, numba, numpy, onnxruntime, PIL.Image, simplejpeg, sqlite3, yaml, zmq"
CLASSIFY, fresh = b'{"op": "classify"}', variants(photo(*CASES["256 px JPEG"]))


def dealer(daemon):
    socket = zmq.Context.instance().socket(zmq.DEALER)
    socket.connect(daemon.endpoint)
    return socket


def throughput(daemon, count=1500, ahead=16):
    with dealer(daemon) as socket:
        started = time.perf_counter()
        for number in range(count + ahead):
            if number < count:
                socket.send_multipart([b"", CLASSIFY, next(fresh)])
            if number >= ahead:
                assert json.loads(socket.recv_multipart()[1])["ok"]
    return count / (time.perf_counter() - started)


def flood(daemon, rate, seconds=5):
    """Offer `rate` new images a second, and meanwhile time a second client's cached queries."""
    known, outcomes, cached, sent, peak = daemon.client.classify(next(fresh))["image_id"], Counter(), [], 0, 0
    with dealer(daemon) as socket:
        started = time.perf_counter()
        while (elapsed := time.perf_counter() - started) < seconds or outcomes.total() < sent:
            while sent < rate * min(elapsed, seconds):
                socket.send_multipart([b"", CLASSIFY, next(fresh)])
                sent += 1
            while socket.poll(0):
                outcomes[json.loads(socket.recv_multipart()[1]).get("error", {"code": "answered"})["code"]] += 1
            cached.append(milliseconds(lambda _: daemon.client.classify(image_id=known), [None])["p50"])
            peak = max(peak, host.resident_bytes(daemon.process.pid))
            time.sleep(0.002)
    p50, p99 = np.percentile(cached, [50, 99])
    return f"{sent} sent, {dict(outcomes)}, cached p50 {p50:.2f} ms and p99 {p99:.2f} ms, at most {peak >> 20} MB"


def command_ms(*arguments, **options):
    return milliseconds(lambda _: subprocess.run(arguments, check=True, capture_output=True, **options), range(7))[
        "p50"
    ]


with tempfile.TemporaryDirectory() as folder:
    with Daemon(Path(folder, "1"), workers=1) as daemon:
        one = max(throughput(daemon) for _ in range(2))
        large = variants(data := photo(*CASES["12 MP JPEG"]))
        bare = milliseconds(simplejpeg.decode_jpeg, [data] * 20)["p50"]
        whole = milliseconds(daemon.client.classify, list(itertools.islice(large, 20)))["p50"]
        print(f"12 MP JPEG: {whole:.1f} ms through the socket, {bare:.1f} ms to decode, {whole / bare:.2f} times")
        asking = command_ms(*COMMAND, "classify", "--config", daemon.config, "-", input=next(fresh))
        helping, python = command_ms(*COMMAND, "--help"), command_ms(sys.executable, "-c", "")
        print(f"classify against the daemon {asking:.0f} ms, --help {helping:.0f} ms, bare Python {python:.0f} ms")

    with Daemon(Path(folder, "2"), workers=2) as daemon:
        starts = []
        for _ in range(5):
            daemon.stop()
            daemon.start()
            starts.append(1000 * daemon.start_seconds)
        start, imports = np.median(starts), command_ms(sys.executable, "-c", f"{LIBRARIES}, os; os._exit(0)")
        print(f"warm start {start:.0f} ms, import of its libraries {imports:.0f} ms, {start / imports:.2f} times")

        process = psutil.Process(daemon.process.pid)
        before = sum(process.cpu_times()[:2])
        time.sleep(5)
        print(f"idle for 5 s: {sum(process.cpu_times()[:2]) - before:.2f} s of CPU")

        two = max(throughput(daemon) for _ in range(2))
        print(f"images a second: {one:.0f} with one worker, {two:.0f} with two, {two / one:.2f} times")
        print("every worker busy:", flood(daemon, two))
        print("ten times its capacity:", flood(daemon, 10 * two))
