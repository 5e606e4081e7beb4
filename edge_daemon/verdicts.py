"""The verdict policy, all of it: for a region, a picture with its faces, a face's track, a stream and a clip.

`fake` and `real` are both promises, each with an error rate that the operator sets. What keeps neither is `unsure`.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import IntEnum
from statistics import fmean
from typing import NamedTuple, TypeVar

from msgspec.structs import asdict, replace

from .labels import ALTERED, REAL
from .replies import Face, Judgement, Picture, Reason, Verdict

T = TypeVar("T")
J = TypeVar("J", bound=Judgement)

SIZEABLE = 1 / 8  # of the picture's short side: such a face must look real for the picture to be real
PORTRAIT = 1 / 4  # such a face is the picture's subject, and has a vote on the picture as a whole
FACE_PRIOR = 1.0  # logits: a fake face in a real picture is taken to be rarer than a generated picture
_KNOWN = 0.99
_SEEN = 3  # frames in which a face must be seen for its track to count
MEMORY, FEWEST_KEPT = 10.0, 5  # of a live track, the last seconds that count, and the frames that do however old
_LATELY = 1.5  # seconds


class Kind(IntEnum):
    """Pictures on which an expert behaves differently, each with thresholds of its own. The first that fits applies."""

    ART = 0
    VIDEO = 1
    GREY = 2
    SMALL = 3
    PORTRAIT = 4
    PHOTO = 5


class Limits(NamedTuple):
    """The logits below which the verdict is real, and above which it is fake."""

    real: float
    fake: float


class Opinion(NamedTuple):
    """What one expert makes of one region."""

    logit: float
    limits: Limits
    doubt: Reason | None  # why no verdict should rest on it
    generators: dict[str, float]
    likeliest: str | None  # the generator, if it fits well enough to be named


class Sighting(NamedTuple):
    box: Sequence[int]
    sizeable: bool
    opinion: Opinion | Reason  # or why it has none


def probability(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def logit_of(p_fake: float) -> float:
    return math.log((p_fake + 1e-9) / (1 - p_fake + 1e-9))


def merged_logit(picture: float, faces: Sequence[float]) -> float:
    """The stronger case: that all is generated, or that one face is fake. Each further face is a chance to err."""
    return max(picture, max(faces) - math.log(len(faces)) - FACE_PRIOR) if faces else picture


def judge(opinion: Opinion, least: float = 0, handicap: float = 0) -> Judgement:
    """To be fake, the logit less the `handicap` must pass both its limit and `least`."""
    if opinion.doubt:
        verdict = Verdict.UNSURE
    elif opinion.logit - handicap > max(opinion.limits.fake, least):
        verdict = Verdict.FAKE
    else:
        verdict = Verdict.REAL if opinion.logit < opinion.limits.real else Verdict.UNSURE
    return Judgement(
        verdict=verdict,
        reason=(opinion.doubt or Reason.BORDERLINE) if verdict is Verdict.UNSURE else None,
        p_fake=probability(opinion.logit),
        generator=opinion.likeliest if verdict is Verdict.FAKE else None,
        generators=opinion.generators,
    )


def judge_picture(
    picture: Opinion, sightings: Sequence[Sighting], declares_ai: bool = False, require_face: bool = False
) -> Picture:
    """A fake face makes the picture fake. It is real only if no sizeable face, nor its own file, speaks against."""
    logits = [each.opinion.logit for each in sightings if isinstance(each.opinion, Opinion) and not each.opinion.doubt]
    faces = [_judge_face(each, len(logits)) for each in sightings]
    logit, own = merged_logit(picture.logit, logits), judge(picture)
    worst = max((face for face in faces if face.verdict is Verdict.FAKE), key=lambda face: face.p_fake, default=None)
    decided: Judgement = worst if worst and (own.verdict is not Verdict.FAKE or worst.generator in ALTERED) else own

    reason = decided.reason
    if require_face and not logits:
        reason = Reason.NO_FACE
    elif decided.verdict is Verdict.REAL:
        doubted = (
            each.sizeable and face.verdict is not Verdict.REAL for each, face in zip(sightings, faces, strict=True)
        )
        if declares_ai:
            reason = Reason.DECLARED_AI
        elif logit >= 0 or any(doubted):
            reason = Reason.FACE_IN_DOUBT
    return Picture(
        verdict=Verdict.UNSURE if reason else decided.verdict,
        reason=reason,
        p_fake=probability(logit),
        generator=None if reason else decided.generator,
        generators=decided.generators,
        faces=faces,
    )


def as_enrolled(picture: Picture, label: str, declares_ai: bool) -> Picture:
    """An example gets the label that the operator gave it, with a score that agrees."""
    if picture.reason is Reason.NO_FACE:
        return picture
    if label != REAL:
        return replace(picture, verdict=Verdict.FAKE, reason=None, generator=label, p_fake=max(picture.p_fake, _KNOWN))
    reason = Reason.DECLARED_AI if declares_ai else None

    def cleared(judged: J) -> J:
        verdict, p_fake = Verdict.UNSURE if reason else Verdict.REAL, min(judged.p_fake, 1 - _KNOWN)
        return replace(judged, verdict=verdict, reason=reason, generator=None, p_fake=p_fake)

    return replace(cleared(picture), faces=[cleared(face) if face.generators else face for face in picture.faces])


def _judge_face(sighting: Sighting, crowd: int) -> Face:
    if isinstance(sighting.opinion, Reason):
        return Face(box=list(sighting.box), verdict=Verdict.UNSURE, reason=sighting.opinion, p_fake=0.5)
    return Face(box=list(sighting.box), **asdict(judge(sighting.opinion, FACE_PRIOR, math.log(max(crowd, 1)))))


def judge_track(frames: Sequence[Judgement]) -> Judgement:
    """Fake when a third of the frames are. Real when half are, under a tenth are fake, and the score agrees.

    The score is that of the most suspicious third, so a clip that is fake in part scores as fake.
    """
    shares = Counter(frame.verdict for frame in frames)
    logit = fmean(sorted((logit_of(frame.p_fake) for frame in frames), reverse=True)[: math.ceil(len(frames) / 3)])
    fakes = [frame for frame in frames if frame.verdict is Verdict.FAKE]
    if 3 * len(fakes) >= len(frames):
        verdict, reason = Verdict.FAKE, None
    elif 2 * shares[Verdict.REAL] >= len(frames) and 10 * len(fakes) < len(frames) and logit < 0:
        verdict, reason = Verdict.REAL, None
    else:
        verdict, reason = Verdict.UNSURE, _commonest(frame.reason for frame in frames) or Reason.BORDERLINE
    generator = _commonest(frame.generator for frame in fakes) if verdict is Verdict.FAKE else None
    return Judgement(verdict=verdict, reason=reason, p_fake=probability(logit), generator=generator)


def judge_live(seen: Sequence[tuple[float, Judgement]], before: Verdict | None) -> Judgement:
    """A live track, from its recent frames with their times. It takes more to reach a sure verdict than to keep it.

    Fake comes as soon as the last moments say so, and stays while any frame that is remembered is fake.
    Real stays while the last moments lean that way.
    """
    frames = [frame for _, frame in seen]
    lately = frames[-max(FEWEST_KEPT, sum(seen[-1][0] - time <= _LATELY for time, _ in seen)) :]
    fakes = [frame for frame in frames if frame.verdict is Verdict.FAKE]
    for recent in (lately, frames):
        if (judged := judge_track(recent)).verdict is Verdict.FAKE and len(fakes) >= _SEEN:
            return judged
    if before is Verdict.FAKE and fakes:
        return judge_track(fakes)
    p_fake = probability(fmean(logit_of(frame.p_fake) for frame in lately))
    if p_fake < 0.5 and len(frames) >= _SEEN and sum(frame.verdict is Verdict.FAKE for frame in lately) < 2:
        kept = before is Verdict.REAL and any(frame.verdict is Verdict.REAL for frame in frames)
        if kept or judged.verdict is Verdict.REAL:
            return Judgement(verdict=Verdict.REAL, reason=None, p_fake=p_fake)
    reason = _commonest(frame.reason for frame in lately) or Reason.BORDERLINE
    return Judgement(verdict=Verdict.UNSURE, reason=reason, p_fake=p_fake)


def judge_clip(
    frames: Sequence[Picture], tracks: Sequence[Sequence[Face]], declares_ai: bool = False, require_face: bool = False
) -> Judgement:
    """As one track of whole frames, blank ones aside. A face that is fake for most of its own track decides too."""
    counted = [frame for frame in frames if frame.reason is not Reason.BLANK] or frames
    if require_face:
        counted = [frame for frame in counted if frame.reason is not Reason.NO_FACE] or counted
    whole = judge_track(counted)
    caught = [
        judge_track(track)
        for track in tracks
        if (fakes := sum(face.verdict is Verdict.FAKE for face in track)) >= _SEEN and 2 * fakes > len(track)
    ]
    if caught and whole.verdict is not Verdict.FAKE:
        return max(caught, key=lambda track: track.p_fake)
    doubted = any(judge_track(track).verdict is Verdict.FAKE for track in tracks)
    if whole.verdict is Verdict.REAL and (declares_ai or doubted):
        reason = Reason.DECLARED_AI if declares_ai else Reason.FACE_IN_DOUBT
        return Judgement(verdict=Verdict.UNSURE, reason=reason, p_fake=whole.p_fake)
    return whole


def _commonest(values: Iterable[T | None]) -> T | None:
    return next((value for value, _ in Counter(values).most_common() if value), None)
