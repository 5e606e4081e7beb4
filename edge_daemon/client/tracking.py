"""Following faces from frame to frame."""

import math
from collections.abc import Sequence

from ..replies import Face, Moment

_REACH = 1.2  # face heights that a face may move between two sampled frames
_GROWTH = 1.6  # and the factor by which its size may change
_PATIENCE = 2  # sampled frames for which it may go unseen


def distance(a: Sequence[int], b: Sequence[int]) -> float:
    """Between two boxes' centres in face heights, or infinity if they cannot be one face."""
    if max(a[3], b[3]) > _GROWTH * min(a[3], b[3]):
        return math.inf
    gap = math.hypot(*((a[n] + a[n + 2] / 2) - (b[n] + b[n + 2] / 2) for n in (0, 1))) / max(a[3], b[3])
    return gap if gap <= _REACH else math.inf


def follow(timeline: Sequence[Moment]) -> list[list[tuple[float, Face]]]:
    """Each face's sightings with their times. The nearest pairs of a track and a face are joined first."""
    tracks: list[list[tuple[float, Face]]] = []
    last_seen: dict[int, int] = {}
    for now, moment in enumerate(timeline):
        last_seen = {track: seen for track, seen in last_seen.items() if now - seen <= _PATIENCE + 1}
        pairs = [
            (distance(tracks[track][-1][1].box, face.box), track, number)
            for track in last_seen
            for number, face in enumerate(moment.faces)
        ]
        homes: dict[int, int] = {}
        for gap, track, number in sorted(pairs):
            if gap < math.inf and number not in homes and last_seen[track] < now:
                homes[number], last_seen[track] = track, now
        for number, face in enumerate(moment.faces):
            if number not in homes:
                homes[number], last_seen[len(tracks)] = len(tracks), now
                tracks.append([])
            tracks[homes[number]].append((moment.time, face))
    return tracks
