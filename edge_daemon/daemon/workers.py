"""Threads that do the slow work: most urgent first, and in turns among clients."""

import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future
from enum import IntEnum
from typing import Any


class Priority(IntEnum):
    LIVE = 0
    ENROLMENT = 1
    SUBMITTED = 2


class Job:
    """Runs once, however often it is queued. Queuing it again at a higher priority is how it overtakes."""

    def __init__(self, work: Callable[[], Any], done: Callable[[Any], None]) -> None:
        self.work: Callable[[], Any] | None = work
        self.done = done  # takes the result or the exception, on the worker's thread


class Workers:
    _ENROLMENT_TURN = 4  # under a flood of live work, enrolment still gets one job in this many

    def __init__(self, name: str, count: int) -> None:
        self._queues: list[OrderedDict[Hashable, deque[Job]]] = [OrderedDict() for _ in Priority]
        self._wake, self._taken = threading.Condition(threading.Lock()), 0
        self._since: list[float | None] = [None] * count
        for number in range(count):
            threading.Thread(target=self._run, args=(number,), name=f"{name}-{number}", daemon=True).start()

    def put(self, job: Job, priority: Priority = Priority.LIVE, client: Hashable = None) -> None:
        with self._wake:
            self._queues[priority].setdefault(client, deque()).append(job)
            self._wake.notify()

    def map(self, function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        futures: list[Future[Any]] = [Future() for _ in items]
        for item, future in zip(items, futures, strict=True):
            self.put(Job(lambda item=item: function(item), future.set_result), Priority.ENROLMENT)  # type: ignore[misc]
        for future in futures:
            if isinstance(result := future.result(), Exception):
                raise result
            yield result

    def longest_job(self) -> float:
        """Seconds for which the oldest running job has run."""
        return max((time.monotonic() - since for since in self._since if since), default=0.0)

    def _next(self) -> tuple[Callable[[], Any], Callable[[Any], None]]:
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
                if work:
                    return work, job.done

    def _run(self, number: int) -> None:
        while True:
            work, done = self._next()
            self._since[number] = time.monotonic()
            try:
                result = work()
            except Exception as error:
                result = error
            self._since[number] = None
            done(result)
            del work, done, result  # an idle thread must not keep an image alive
