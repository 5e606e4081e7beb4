"""From a stream's frames to events. Whatever breaks, it says so once, and carries on when it can."""

import time
from collections.abc import Callable, Iterable, Iterator

from ..client.tracking import Tracker
from ..errors import BadImage, Busy, EdgeDaemonError, NotReady
from ..protocol import Reply
from .feed import Lost, Shot

_GLITCH = 2.0  # seconds for which single frames may fail before that is news


class Stream:
    def __init__(self, name: str, ask: Callable[[Shot], Reply]) -> None:
        self._name, self._ask, self._tracker = name, ask, Tracker()
        self._missing: str | None = None  # "stream" or "daemon"
        self._judged = time.monotonic()

    def events(self, feed: Iterable[Shot | Lost]) -> Iterator[Reply]:
        for news in feed:
            yield from self._stamped(self._lose("stream", news.why) if isinstance(news, Lost) else self._judge(news))
        yield from self._stamped(self._tracker.finish())

    def _judge(self, shot: Shot) -> list[Reply]:
        try:
            reply = self._ask(shot)
        except EdgeDaemonError as error:
            if not isinstance(error, BadImage | Busy | NotReady) and error.code != "internal":
                raise
            if not isinstance(error, NotReady) and time.monotonic() - self._judged < _GLITCH:
                return []
            return self._lose("stream" if isinstance(error, BadImage) else "daemon", str(error))
        resumed = [{"event": "resumed", "what": self._missing}] if self._missing else []
        self._missing, self._judged = None, time.monotonic()
        delay = {"delay": round(self._judged - shot.taken, 3)}
        return resumed + [event | delay for event in self._tracker.update(reply, shot.taken)]

    def _lose(self, what: str, why: str) -> list[Reply]:
        known, self._missing = self._missing == what, what
        return [] if known else [*self._tracker.finish(), {"event": "lost", "what": what, "message": why}]

    def _stamped(self, events: list[Reply]) -> list[Reply]:
        return [event | {"time": round(time.time(), 3), "source": self._name} for event in events]
