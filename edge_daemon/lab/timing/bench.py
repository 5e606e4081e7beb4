"""One engine's speed on this machine: by stage, and through each interface."""

import itertools
import platform
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from ... import engines
from ...client.api import Api, Progress
from ...config import MB, Settings
from ...daemon import host
from ...service.detector import Detector
from ...service.extraction import Extractor
from .photos import CASES, photo, variants
from .process import COMMAND, Daemon

_STAGES = ("decode", "faces", "embed")


def milliseconds(call: Callable[[Any], object], inputs: Iterable[Any]) -> dict[str, float]:
    times = []
    for each in inputs:
        started = time.perf_counter()
        call(each)
        times.append(1000 * (time.perf_counter() - started))
    return {"p50": float(np.median(times)), "p99": float(np.percentile(times, 99))}


def throughput(api: Api, images: list[bytes], clients: int) -> float:
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(api.classify, images))
    return len(images) / (time.perf_counter() - started)


def support(fresh: Iterator[bytes], other: Iterator[bytes], shots: int = 10) -> dict[str, list[bytes]]:
    return {"real": list(itertools.islice(fresh, shots)), "fake": list(itertools.islice(other, shots))}


def run(settings: Settings, count: int, large: bool, progress: Progress) -> dict[str, Any]:
    cases = {name: case for name, case in CASES.items() if large or "MP" not in name}
    stages: dict[str, list[float]] = defaultdict(list)
    extractor = Extractor(engines.load(settings), settings, lambda stage, seconds: stages[stage].append(1000 * seconds))
    small = variants(photo("JPEG", 256, 256), 10**9)
    examples, rows = support(small, variants(photo("JPEG", 256, 240))), {}
    chosen = {name: getattr(settings, name) for name in ("engine", "model", "head", "hub", "workers")}

    with (
        tempfile.TemporaryDirectory() as folder,
        Daemon(Path(folder), **chosen) as daemon,
        Detector(settings, in_memory=True) as library,
    ):
        figures = {
            "start_s": daemon.start_seconds,
            "enrol_10+10_ms": milliseconds(daemon.client.enroll, [examples])["p50"],
        }
        library.enroll(examples)
        ids = [daemon.client.classify(next(small))["image_id"] for _ in range(count)]
        cached = milliseconds(lambda image_id: daemon.client.classify(image_id=image_id), ids * 10)
        figures |= {"cached_query_p50_ms": cached["p50"], "cached_query_p99_ms": cached["p99"]}
        batch = list(itertools.islice(small, 4 * count))
        figures[f"images_a_second_with_{settings.workers}_workers"] = throughput(
            daemon.client, batch, 2 * settings.workers
        )
        figures |= {
            "resident_MB": host.resident_bytes(daemon.process.pid) / MB,
            "G_multiply-adds": extractor.engine.multiply_adds / 1e9,
        }

        def command(data: bytes) -> None:
            subprocess.run(
                [*COMMAND, "classify", "--config", daemon.config, "-"],
                input=data,
                capture_output=True,
                check=True,
                env=daemon.env,
            )

        for done, (name, case) in enumerate(cases.items()):
            progress(done, len(cases))
            fresh, repeats = variants(photo(*case)), max(3, count // 5) if "MP" in name else count
            stages.clear()
            milliseconds(extractor.record, itertools.islice(fresh, repeats))
            rows[name] = {
                "stages": {stage: float(np.median(stages[stage])) for stage in _STAGES},
                "library": milliseconds(library.classify, itertools.islice(fresh, repeats)),
                "socket": milliseconds(daemon.client.classify, itertools.islice(fresh, repeats)),
                "command": milliseconds(command, itertools.islice(fresh, 3)),
            }
    heat = host.temperature()
    machine = f"{settings.engine} engine on {platform.machine()}, Python {platform.python_version()}" + (
        f", {heat:.0f} °C" if heat else ""
    )
    return {"machine": machine, "cases": rows, "figures": figures}


def table(result: dict[str, Any]) -> list[list[str]]:
    columns = [("library", "p50"), ("socket", "p50"), ("socket", "p99"), ("command", "p50")]
    rows = [["new image", *_STAGES, *(" ".join(column) for column in columns)]]
    for name, case in result["cases"].items():
        rows.append(
            [name, *(f"{value:.1f}" for value in (*case["stages"].values(), *(case[way][key] for way, key in columns)))]
        )
    return rows
