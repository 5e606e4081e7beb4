"""How enrolment, queries and `classify` grow with examples, generators, cached images and files."""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from edge_daemon import Detector, config, engines
from edge_daemon.imaging import decode, degrade
from edge_daemon.lab.timing.bench import milliseconds
from edge_daemon.lab.timing.photos import photo
from edge_daemon.lab.timing.process import COMMAND, Daemon
from edge_daemon.service.extraction import Extractor
from edge_daemon.store.cache import Cache

rng, scene = np.random.default_rng(0), decode.pixels(photo("JPEG", 1280, 854))


def crop():
    top, left, side = rng.integers(300), rng.integers(700), rng.integers(256, 550)
    return degrade.encode(cv2.resize(scene[top : top + side, left : left + side], (256, 256)), "JPEG", quality=90)


with Detector(in_memory=True, workers=1) as library:
    image_id = library.submit(crop())
    for count, generators in ((20, 1), (100, 5), (1000, 1), (1000, 50)):
        examples = {f"g{n}": [crop() for _ in range(count // 2 // generators)] for n in range(generators)}
        examples["real"] = [crop() for _ in range(count // 2)]
        enrol = milliseconds(lambda each: library.enroll(each, replace=True), [examples])["p50"]
        add = milliseconds(library.enroll, [{"real": [crop()]}])["p50"]
        query = milliseconds(lambda _: library.classify(image_id=image_id), range(2000))["p50"]
        print(f"{count} examples of {generators}: enrol {enrol:.0f} ms, add one {add:.0f} ms, query {query:.3f} ms")

extractor = Extractor(engines.load(config.load()), config.load())
record = extractor.record(crop())
for count in (1000, 100_000):
    with tempfile.TemporaryDirectory() as folder:
        (state := Path(folder, "state")).mkdir()
        cache, ids = Cache(2**30, 3600, state / "cache.db"), [os.urandom(32).hex() for _ in range(count)]
        for each in ids:
            cache.put(extractor.key(each), record)
        cache.close()
        with Daemon(Path(folder), cache_mb=200) as daemon:
            query = milliseconds(lambda each: daemon.client.classify(image_id=each), rng.choice(ids, 2000).tolist())
            print(f"{count} cached images: start {daemon.start_seconds:.2f} s, query {query['p50']:.3f} ms by socket")

            (first := Path(folder, "0.jpg")).write_bytes(photo("JPEG", 128, 128))
            for number in range(count):
                if number % 1000 == 0:
                    (files := Path(folder, "files", str(number))).mkdir(parents=True)
                (files / f"{number}.jpg").symlink_to(first)
            started = time.perf_counter()
            # A child's peak memory starts from its parent's, so it is read from the child itself.
            arguments = [*COMMAND, "classify", "--csv", "--config", daemon.config, files.parent]
            with subprocess.Popen(arguments, stdout=subprocess.PIPE) as process:
                for number, _ in enumerate(process.stdout):
                    if number == count - 900:
                        peak = Path(f"/proc/{process.pid}/status").read_text().split("VmHWM:")[1].split()[0]
            print(f"classify of {number} files: {time.perf_counter() - started:.1f} s, at most {int(peak) >> 10} MB")
