"""Counts and timings, for `status` and for Prometheus."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import Any

from ..config import host_and_port
from ..protocol import Reply
from . import listeners

STAGES = ("queue", "decode", "faces", "embed", "head", "total")
_WINDOW = 1000  # latest timings from which percentiles are taken


class Metrics:
    def __init__(self) -> None:
        self._started, self._lock = time.monotonic(), threading.Lock()
        self.verdicts = Counter({"real": 0, "fake": 0, "unsure": 0})
        self.errors: Counter[str] = Counter()
        self.events = Counter(
            {"hits": 0, "misses": 0, "extractions": 0, "dropped_replies": 0, "refused_connections": 0}
        )
        self._recent = {stage: deque[float](maxlen=_WINDOW) for stage in STAGES}
        self._counts, self._seconds = dict.fromkeys(STAGES, 0), dict.fromkeys(STAGES, 0.0)

    def observe(self, stage: str, seconds: float) -> None:
        with self._lock:
            self._recent[stage].append(seconds)
            self._counts[stage] += 1
            self._seconds[stage] += seconds

    def snapshot(self) -> Reply:
        with self._lock:
            recent = {stage: list(times) for stage, times in self._recent.items() if times}
        latency = {}
        for stage, times in recent.items():
            times.sort()
            percentiles = {"p50": 1000 * times[len(times) // 2], "p99": 1000 * times[len(times) * 99 // 100]}
            latency[stage] = percentiles | {"count": self._counts[stage], "sum": 1000 * self._seconds[stage]}
        counts = {"verdicts": dict(self.verdicts), "errors": dict(self.errors), **self.events}
        return {"uptime_s": time.monotonic() - self._started, **counts, "latency_ms": latency}


def serve_prometheus(address: str, status: Callable[[], Reply]) -> None:
    """No label holds a user's text."""
    from prometheus_client import CollectorRegistry, core, start_http_server

    class Collector:
        def collect(self) -> Iterator[Any]:
            now = status()
            gauges = {"queue_requests": now["queue"]["requests"], "queue_bytes": now["queue"]["bytes"]}
            gauges |= {"cache_entries": now["cache"]["entries"], "cache_bytes": now["cache"]["bytes"]}
            gauges |= {"resident_bytes": now["resident_bytes"], "temperature_celsius": now["temperature_c"]}
            for name, value in gauges.items():
                if value is not None:
                    yield core.GaugeMetricFamily(f"edge_daemon_{name}", name.replace("_", " "), value)
            for name, key in (
                ("cache_hits", "hits"),
                ("cache_misses", "misses"),
                ("dropped_replies", "dropped_replies"),
                ("refused_connections", "refused_connections"),
            ):
                yield core.CounterMetricFamily(f"edge_daemon_{name}", name.replace("_", " "), now[key])
            for name, label in (("verdicts", "verdict"), ("errors", "code")):
                counter = core.CounterMetricFamily(f"edge_daemon_{name}", f"replies by {label}", labels=[label])
                for key, count in now[name].items():
                    counter.add_metric([key], count)
                yield counter
            profiles = core.GaugeMetricFamily("edge_daemon_profile", "profiles in use, by content", labels=["hash"])
            for content, count in Counter(now["profile_hashes"].values()).items():
                profiles.add_metric([content], count)
            yield profiles
            summary = core.SummaryMetricFamily("edge_daemon_stage_seconds", "latency by stage", labels=["stage"])
            for stage, times in now["latency_ms"].items():
                summary.add_metric([stage], times["count"], times["sum"] / 1000)
                for quantile, key in (("0.5", "p50"), ("0.99", "p99")):
                    summary.add_sample(summary.name, {"stage": stage, "quantile": quantile}, times[key] / 1000)
            yield summary

    registry = CollectorRegistry()
    registry.register(Collector())
    host, port = host_and_port(address)
    try:
        start_http_server(port, host, registry)
    except OSError as error:
        raise listeners.failure(f"{address} for metrics", error) from None
