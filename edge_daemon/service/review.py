"""What is right and wrong with a support set."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from ..engines.base import FACE, PICTURE
from ..errors import BadRequest, TooLarge
from ..heads.base import Head
from ..labels import REAL
from ..protocol import MAX_PROFILE_BYTES, MAX_PROFILE_EXAMPLES, Reply
from ..store.profiles import Example
from . import learning
from .records import Enrolled

_ENOUGH = 5


def merge(kept: Sequence[Example], added: Sequence[Example]) -> tuple[list[Example], list[str]]:
    """The examples together, less duplicates, and a warning for each of those."""
    merged, warnings = {example.id: example for example in kept}, []
    for example in added:
        first = merged.setdefault(example.id, example)
        if first.label != example.label:
            raise BadRequest(
                f"one image under two labels: {first.name} ({first.label}) and {example.name} ({example.label})"
            )
        if first is not example:
            twin = "one enrolled" if first.name == example.name else first.name
            warnings.append(f"{example.name} is a duplicate of {twin}, and was skipped")
    if len(merged) > MAX_PROFILE_EXAMPLES or sum(example.bytes for example in merged.values()) > MAX_PROFILE_BYTES:
        raise TooLarge(f"a profile holds at most {MAX_PROFILE_EXAMPLES} examples and {MAX_PROFILE_BYTES >> 20} MB")
    return list(merged.values()), warnings


def counts(examples: Sequence[Example]) -> dict[str, int]:
    return dict(sorted(Counter(example.label for example in examples).items()))


def report(examples: Sequence[Example], features: Sequence[Enrolled], heads: Mapping[str, Head]) -> Reply:
    """Cross-validated balanced accuracy, the examples that look mislabelled, and warnings."""
    warnings = [
        f"too few examples of {label!r}: {count}, where 10 are advised"
        for label, count in counts(examples).items()
        if count < _ENOUGH
    ]
    for example, enrolled in zip(examples, features, strict=True):
        if FACE not in enrolled.views and (doubt := enrolled.views[PICTURE][0].evidence.doubt()):
            warnings.append(f"{example.name} is {doubt.words}, and teaches little")

    fake, logits = np.array([example.label != REAL for example in examples]), learning.held_out(heads, features)
    doubted = np.zeros(len(examples), bool)
    for name, head in heads.items():
        if rows := learning.seen_by(name, features):
            doubted[rows] |= head.suspects(fake[rows])
    suspects = [examples[at] for at in np.flatnonzero(doubted & ((logits > 0) != fake)).tolist()]
    warnings += [
        f"{e.name} is labelled {e.label!r} but looks {'generated' if e.label == REAL else 'real'}: check it"
        for e in suspects
    ]
    return {
        "head": heads[PICTURE].kind,
        "cv_accuracy": learning.accuracy(logits, fake),
        "suspects": [example.id for example in suspects],
        "warnings": warnings,
    }
