"""Time a build beside paper_baseline.py in one run, each daemon pinned to the same single core.

enroll     10 + 10 images that the daemon has not seen, until the profile answers
new_*      one unseen image, bytes in to verdict out (medians)
cached     an image id's first query against a profile (median); echo is a bare ZeroMQ round trip, the floor
rss_mb     resident memory at the end, child processes included
"""

import argparse
import csv
import hashlib
import json
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import psutil
import zmq
from wire import Daemon, ask, connect, serve

HERE = Path(__file__).resolve().parent
NEW = {
    "new_256_jpeg": "stylegan1_140k",
    "new_500_jpeg": "imagenet",
    "new_512_png": "cid22",
    "new_1024_jpeg": "ffhq_1024_jpg",
}


def test_images(corpus: Path, source: str, count: int) -> list[bytes]:
    with (corpus / "index.csv").open(encoding="utf-8") as index:
        files = [row["file"] for row in csv.DictReader(index) if (row["source"], row["split"]) == (source, "test")]
    return [(corpus / "images" / file).read_bytes() for file in files[:count]]


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return 1000 * (time.perf_counter() - start)


def echo(address: str) -> None:
    socket = zmq.Context().socket(zmq.ROUTER)
    socket.bind(address)
    while True:
        socket.send_multipart(socket.recv_multipart())


def echo_milliseconds(core: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        server = multiprocessing.get_context("spawn").Process(target=echo, args=(f"ipc://{folder}/echo",))
        server.start()
        os.sched_setaffinity(server.pid, {core})
        with connect(f"ipc://{folder}/echo") as socket:
            times = [milliseconds(partial(ask, socket, {"op": "ping"})) for _ in range(2000)]
        server.terminate()
    return median(times)


def measure(daemon: Daemon, corpus: Path) -> dict[str, float]:
    images = partial(test_images, corpus)
    support = images("ffhq_140k", 10) + images("sdxl_sfhq_256", 10)
    figures = {"enroll": milliseconds(partial(daemon.enroll, "race", ["real"] * 10 + ["fake"] * 10, support))}
    ids = []
    for name, source in NEW.items():
        files = images(source, 25)
        figures[name] = median(milliseconds(partial(daemon.classify, image, "race")) for image in files)
        ids += [hashlib.sha256(image).hexdigest() for image in files]
    daemon.enroll("again", ["real"] * 10 + ["other"] * 10, support)
    figures["cached"] = median(milliseconds(partial(daemon.classify, image_id, "again")) for image_id in ids)
    process = psutil.Process(daemon.process.pid)
    return figures | {"rss_mb": sum(p.memory_info().rss for p in (process, *process.children(True))) / 2**20}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path, help="what `edge-daemon corpus` wrote")
    parser.add_argument("--command", default="edge-daemon")
    parser.add_argument("--engine")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    core = max(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # an echo takes 0.05 to 0.16 ms by where the client runs
    with serve(f"taskset -c {core} {sys.executable} {HERE / 'paper_baseline.py'}") as daemon:
        baseline = measure(daemon, args.corpus)
    with serve(f"taskset -c {core} {args.command}", args.engine) as daemon:
        build = measure(daemon, args.corpus)
    floor = echo_milliseconds(core)

    print(f"{'ms':14} {'baseline':>10} {'build':>10} {'ratio':>7}")
    for key, value in build.items():
        print(f"{key:14} {baseline[key]:10.2f} {value:10.2f} {baseline[key] / value:7.1f}")
    print(f"cached is {build['cached'] / floor:.2f} times an echo of {floor:.3f} ms")
    if args.json:
        args.json.write_text(json.dumps({"baseline": baseline, "build": build, "echo": floor}), encoding="utf-8")


if __name__ == "__main__":
    main()
