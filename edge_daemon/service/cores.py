"""Lending idle cores to a query, so that its parts run side by side."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from ..engines.base import Aside, later

T = TypeVar("T")


class Cores:
    def __init__(self, count: int) -> None:
        self._spare = ThreadPoolExecutor(count - 1, "aside") if count > 1 else None
        self._lock, self._users, self._process = threading.Lock(), 0, os.getpid()  # a fork leaves the threads behind

    @contextmanager
    def used(self) -> Iterator[None]:
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1

    @property
    def aside(self) -> Aside:
        """Only a picture that has the board to itself gets help: with several, handing work over is a loss."""
        return self._start if self._spare and self._users == 1 and os.getpid() == self._process else later

    def _start(self, work: Callable[[], T]) -> Callable[[], T]:
        assert self._spare
        future = self._spare.submit(work)
        return lambda: work() if future.cancel() else future.result()
