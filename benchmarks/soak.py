"""100,000 new images through one daemon with the default cache: its memory should be flat once that is full."""

import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from edge_daemon.lab.timing.photos import photo, variants
from edge_daemon.lab.timing.process import Daemon

files = [photo("JPEG", side, side * 3 // 4) for side in range(176, 400, 12)] + [photo("PNG", 200, 200)]
images = itertools.chain.from_iterable(zip(*map(variants, files), strict=True))

with tempfile.TemporaryDirectory() as folder, Daemon(Path(folder)) as daemon, ThreadPoolExecutor(4) as pool:
    print("images  cached  resident MB  open files")
    for done in range(1000, 100_001, 1000):
        assert not any(reply["cached"] for reply in pool.map(daemon.client.classify, itertools.islice(images, 1000)))
        if done % 10_000 == 0:
            now, handles = daemon.client.status(), psutil.Process(daemon.process.pid).num_fds()
            print(
                f"{done:6}  {now['cache']['entries']:6}  {now['resident_bytes'] / 2**20:11.1f}  {handles:10}",
                flush=True,
            )
