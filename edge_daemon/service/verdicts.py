"""The fast half of the pipeline: from a record and a head to a verdict."""

import math

from ..heads.base import Head
from ..protocol import Reply
from .extraction import Features, Record

REASONS = {
    "too_small": "too small",
    "blank": "blank",
    "too_degraded": "too degraded",
    "unfamiliar": "unlike the examples",
    "borderline": "borderline",
}


def probability(logit: float) -> float:
    return 0.5 + 0.5 * math.tanh(logit / 2)


def judge(features: Features, head: Head, thresholds: tuple[float, float]) -> Reply:
    score = head.score(features.vector)
    if not math.isfinite(score.logit):
        raise ArithmeticError("the head's output is not finite")
    verdict = "fake" if score.logit > thresholds[1] else "real" if score.logit < thresholds[0] else "unsure"
    reason = features.evidence.doubt() or (None if score.familiar else "unfamiliar")
    if reason or verdict == "unsure":
        verdict, reason = "unsure", reason or "borderline"
    return {
        "verdict": verdict,
        "reason": reason,
        "p_fake": probability(score.logit),
        "generator": head.generators[score.shares.argmax()] if verdict == "fake" and score.fits else None,
        "generators": dict(zip(head.generators, score.shares.tolist(), strict=True)),
    }


def answer(record: Record, head: Head, thresholds: tuple[float, float]) -> Reply:
    faces: list[Reply] = [{"box": list(box)} for box in record.boxes]
    for face, features in zip(faces, record.faces, strict=False):
        face |= judge(features, head, thresholds)
    return judge(record.image, head, thresholds) | {"faces": faces, "provenance": record.provenance}
