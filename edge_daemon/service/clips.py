"""A clip's verdict. Its frames are sampled in the caller's process, and judged by a `Client` or a `Detector`."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec

from .. import verdicts
from ..client import tracking
from ..client.api import Api
from ..imaging import provenance, video
from ..protocol import Reply, fields
from ..replies import Clip, Moment, Track

_IN_FLIGHT = 3  # frames that are being judged while the next is decoded


def classify(
    api: Api,
    path: Path,
    profile: str | None = None,
    frames: int = 16,
    faces: bool = False,
    require_face: bool = False,
    trust: Path | None = None,
    reference: str | None = None,
    via: str | None = None,
) -> Reply:
    ask = partial(
        api.classify, profile=profile, faces=faces, require_face=require_face, video=True, via=via, cache=False
    )

    def replies() -> Iterator[Reply]:
        pending: deque[tuple[float, Future[Reply]]] = deque()
        with ThreadPoolExecutor(_IN_FLIGHT) as pool:
            for time, bgr in video.sample(path, frames):
                asked = pool.submit(ask, video.as_frame(bgr), reference=reference and f"{reference} at {time:.1f} s")
                pending.append((time, asked))
                if len(pending) > _IN_FLIGHT:
                    time, asked = pending.popleft()
                    yield asked.result() | {"time": time}
            yield from (asked.result() | {"time": time} for time, asked in pending)

    answers = list(replies())
    timeline = msgspec.convert(answers, list[Moment])
    trails = tracking.through(timeline)
    judged = [trail.sightings for trail in trails]
    declared = provenance.of_clip(path, trust)
    clip = Clip(
        **fields(verdicts.judge_clip(timeline, judged, declared.get("declares_ai", False), require_face)),
        timeline=timeline,
        tracks=[
            Track(
                **fields(verdicts.judge_track(own)),
                start=trail.seen[0][0],
                end=trail.seen[-1][0],
                frames=len(own),
                box=own[-1].box,
            )
            for trail, own in zip(trails, judged, strict=True)
        ],
        provenance=declared,
        **{key: answers[0][key] for key in ("profile", "revision", "profile_hash", "board", "model")},
    )
    return {"ok": True, **msgspec.to_builtins(clip)}
