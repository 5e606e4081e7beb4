"""Following faces from frame to frame, for a live stream and for a clip."""

import itertools
import math
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import msgspec

from .. import verdicts
from ..protocol import Reply
from ..replies import Event, Face, Judgement, Moment, Picture

J = TypeVar("J", bound=Judgement)

_REACH = 1.2  # face heights that a face may move between two frames
_GROWTH = 1.6  # and the factor by which its size may change
_PATIENCE, _PATIENT_SECONDS = 2, 1.5  # it has left once it is unseen for more frames than this, and for longer
_CONFIRMED = 3  # sightings before a face is reported
_MOST = 600  # sightings of a live track that are kept, however fast they come


@dataclass
class Trail(Generic[J]):
    """What has been seen of one face, or of the whole picture."""

    number: int
    seen: deque[tuple[float, J]] = field(default_factory=deque)  # each sighting, with its time
    frames: int = 0
    unseen: int = 0  # frames since the last sighting
    steady: Judgement | None = None  # None until it is reported

    @property
    def sightings(self) -> list[J]:
        return [sighting for _, sighting in self.seen]

    def add(self, time: float, sighting: J) -> None:
        self.seen.append((time, sighting))
        self.frames, self.unseen = self.frames + 1, 0


class Tracker:
    """Turns the replies to a camera's frames into a few events: a face appeared, changed its verdict, or left.

    Give it each reply of `classify`, in order. Its memory does not grow. Use one for each camera.
    """

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._faces: list[Trail[Face]] = []
        self._picture: Trail[Picture] = Trail(0)

    def update(self, reply: Mapping[str, Any], time: float) -> list[Reply]:
        """`time` is the frame's, in seconds on any clock that does not jump."""
        picture, before = msgspec.convert(reply, Picture), self._faces
        trails = self.follow(picture.faces, time)
        self._picture.add(time, picture)
        staying = {trail.number for trail in self._faces}
        events = [_event("left", trail) for trail in before if trail.steady and trail.number not in staying]
        return [*events, *(event for trail in trails for event in _steadied(trail)), *_steadied(self._picture)]

    def finish(self) -> list[Reply]:
        """The stream has ended or broken. Every face leaves, and no verdict stands."""
        trails, self._faces, self._picture = self._faces, [], Trail(0)
        return [_event("left", trail) for trail in trails if trail.steady]

    def follow(self, faces: Sequence[Face], time: float) -> list[Trail[Face]]:
        """Add each of a frame's faces to its trail, and return those. The nearest pairs are joined first."""
        known = [
            trail for trail in self._faces if trail.unseen <= _PATIENCE or time - trail.seen[-1][0] <= _PATIENT_SECONDS
        ]
        pairs = [
            (_distance(trail.seen[-1][1].box, face.box), at, number)
            for at, trail in enumerate(known)
            for number, face in enumerate(faces)
        ]
        homes: dict[int, int] = {}
        for gap, at, number in sorted(pairs):
            if gap < math.inf and number not in homes and at not in homes.values():
                homes[number] = at
        for trail in known:
            trail.unseen += 1
        trails = [known[homes[at]] if at in homes else Trail(next(self._numbers)) for at in range(len(faces))]
        self._faces = known + [trail for trail in trails if not trail.frames]
        for trail, face in zip(trails, faces, strict=True):
            trail.add(time, face)
        return trails


def through(timeline: Sequence[Moment]) -> list[Trail[Face]]:
    """Every face of a clip, with all its sightings."""
    tracker = Tracker()
    found = {trail.number: trail for moment in timeline for trail in tracker.follow(moment.faces, moment.time)}
    return list(found.values())


def _steadied(trail: Trail[Any]) -> Iterator[Reply]:
    seen, before = trail.seen, trail.steady
    while len(seen) > _MOST or (len(seen) > verdicts.FEWEST_KEPT and seen[-1][0] - seen[0][0] > verdicts.MEMORY):
        seen.popleft()
    if trail.frames >= _CONFIRMED:
        trail.steady = verdicts.judge_live(seen, before.verdict if before else None)
        if not before or before.verdict is not trail.steady.verdict:
            yield _event("picture" if not trail.number else "changed" if before else "appeared", trail)


def _event(name: str, trail: Trail[Any]) -> Reply:
    assert trail.steady
    judged = {key: getattr(trail.steady, key) for key in ("verdict", "reason", "p_fake", "generator")}
    face = {"track": trail.number, "box": trail.seen[-1][1].box} if trail.number else {}
    return dict(msgspec.to_builtins(Event(event=name, frames=trail.frames, **face, **judged)))


def _distance(a: Sequence[int], b: Sequence[int]) -> float:
    """Between two boxes' centres in face heights, or infinity if they cannot be one face."""
    if max(a[3], b[3]) > _GROWTH * min(a[3], b[3]):
        return math.inf
    gap = math.hypot(*((a[n] + a[n + 2] / 2) - (b[n] + b[n + 2] / 2) for n in (0, 1))) / max(a[3], b[3])
    return gap if gap <= _REACH else math.inf
