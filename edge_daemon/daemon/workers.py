"""Threads that do the slow work: most urgent first, and in turns among clients."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from enum import IntEnum
from functools import partial
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Priority(IntEnum):
    LIVE = 0
    ENROLMENT = 1
    SUBMITTED = 2


class Job(Generic[T]):
    """Runs once, however often it is queued. Queuing it again at a higher priority is how it overtakes."""

    def __init__(self, work: Callable[[], T]) -> None:
        self.work: Callable[[], T] | None = work
        self.future: Future[T] = Future()
        self.priority: Priority | None = None


class Workers:
    _ENROLMENT_TURN = 4  # under a flood of live work, enrolment still gets one job in this many

    def __init__(self, name: str, count: int) -> None:
        self._queues: list[OrderedDict[Hashable, deque[Job[Any]]]] = [OrderedDict() for _ in Priority]
        self._wake, self._taken = threading.Condition(threading.Lock()), 0
        self._since: list[float | None] = [None] * count
        for number in range(count):
            threading.Thread(target=self._run, args=(number,), name=f"{name}-{number}", daemon=True).start()

    def put(self, job: Job[T], priority: Priority = Priority.LIVE, client: Hashable = None) -> Future[T]:
        with self._wake:
            if job.priority is None or priority < job.priority:
                job.priority = priority
                self._queues[priority].setdefault(client, deque()).append(job)
                self._wake.notify()
        return job.future

    def map(self, function: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        futures = [self.put(Job(partial(function, item)), Priority.ENROLMENT) for item in items]
        try:
            for future in futures:
                yield future.result()
        finally:
            for future in futures:
                future.cancel()

    def longest_job(self) -> float:
        """Seconds for which the oldest running job has run."""
        return max((time.monotonic() - since for since in self._since if since), default=0.0)

    def _next(self) -> tuple[Callable[[], Any], Future[Any]]:
        with self._wake:
            while True:
                waiting = [queue for queue in self._queues if queue]
                if not waiting:
                    self._wake.wait()
                    continue
                self._taken += 1
                queue = (self._taken % self._ENROLMENT_TURN == 0 and self._queues[Priority.ENROLMENT]) or waiting[0]
                client, jobs = queue.popitem(last=False)
                job = jobs.popleft()
                if jobs:
                    queue[client] = jobs
                work, job.work = job.work, None
                if work and job.future.set_running_or_notify_cancel():
                    return work, job.future

    def _run(self, number: int) -> None:
        while True:
            self._do(number, *self._next())  # in a frame of its own, so that an idle thread keeps no image alive

    def _do(self, number: int, work: Callable[[], Any], future: Future[Any]) -> None:
        self._since[number] = time.monotonic()
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)
        finally:
            self._since[number] = None
