"""What is right and wrong with a support set."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..engines.base import FACE, PICTURE
from ..errors import BadRequest, TooLarge
from ..heads.base import Head
from ..labels import REAL
from ..protocol import MAX_PROFILE_BYTES, MAX_PROFILE_EXAMPLES, Reply
from ..replies import Verdict
from ..store.profiles import Example
from ..verdicts import logit_of
from . import learning
from .panel import Panel
from .records import Enrolled

_LIKE_PHOTOS = -1.0  # the mean logit of a label
_NOTICED = 0.1  # a change in the share of a group of images that get the right verdict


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


def chosen(examples: Sequence[Example], wanted: Sequence[str]) -> set[Example]:
    """The examples that are named: each by the name that it was enrolled under, or by the start of its id."""
    found = set()
    for text in wanted:
        matches = [example for example in examples if example.name == text]
        if len(matches := matches or [example for example in examples if example.id.startswith(text.lower())]) != 1:
            raise BadRequest(f"{len(matches)} examples have the name {text[:200]!r} or an id that starts so")
        found.update(matches)
    return found


def counts(examples: Sequence[Example]) -> dict[str, int]:
    return dict(sorted(Counter(example.label for example in examples).items()))


def report(examples: Sequence[Example], features: Sequence[Enrolled], heads: Mapping[str, Head]) -> Reply:
    """Cross-validated balanced accuracy, the examples that look mislabelled, and warnings."""
    warnings = [
        f"too few examples of {label!r}: {count}, where 10 are advised"
        for label, count in counts(examples).items()
        if count < learning.ENOUGH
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
    accuracy = learning.accuracy(logits, fake) if len(set(fake)) == 2 else None
    if len(set(fake)) == 1:
        missing = "real photos like those that you will ask about" if fake.all() else "fakes"
        warnings.append(f"with one class alone the accuracy cannot be measured: add some {missing}")
    elif learning.confused(logits, fake):
        warnings.append(
            f"the real and the fake examples cannot be told apart ({accuracy:.0%} right, where guessing gives 50%), "
            "so most answers will be unsure: check the labels, or add more examples"
        )
    return {
        "head": heads[PICTURE].kind,
        "cv_accuracy": accuracy,
        "suspects": [example.id for example in suspects],
        "warnings": warnings,
    }


def wrong_labels(
    examples: Sequence[Example], features: Sequence[Enrolled], built_in: Panel | None, before: set[Example]
) -> list[str]:
    """The labels whose new examples the built-in profile takes for the other class, nearly all of them.

    `real` is too guarded a verdict to count on here. Ten images of one generator all but never lean that far together.
    """
    judged, doubts = defaultdict(list), []
    for example, enrolled in zip(examples, features, strict=True):
        if built_in and example not in before:
            judged[example.label].append(built_in.judge(enrolled.record()))
    for label, own in judged.items():
        if label == REAL:
            against, looks = sum(each.verdict is Verdict.FAKE for each in own), "generated"
        else:
            logits = np.array([logit_of(each.p_fake) for each in own])
            against, looks = int((logits < 0).sum()) if logits.mean() < _LIKE_PHOTOS else 0, "like real photos"
        if len(own) >= learning.ENOUGH and against >= 0.7 * len(own):
            doubts.append(f"the label {label!r} looks wrong: {against} of its {len(own)} new examples look {looks}")
    return doubts


def effects(
    examples: Sequence[Example], features: Sequence[Enrolled], built_in: Panel, old: Panel, new: Panel
) -> Reply:
    """What a change does to the examples, and to the model's own reference images, in plain words."""
    better, worse, warnings, rows = list[str](), list[str](), list[str](), []
    fake, logits = np.array([example.label != REAL for example in examples]), learning.held_out(new.heads, features)
    plain = np.array([built_in.judge(each.record()).p_fake - 0.5 for each in features])
    for side, what in ((fake, "fake"), (~fake, "real")):
        if (side := side & np.isfinite(logits)).sum() >= learning.ENOUGH:
            alone, taught = (int(((scores[side] > 0) == fake[side]).sum()) for scores in (plain, logits))
            if abs(taught - alone) >= _NOTICED * side.sum():
                text = f"your {what} examples, each left out in turn: {taught} of {side.sum()} lean {what}"
                text += f", against {alone} with nothing enrolled"
                (better if taught > alone else worse).append(text)
    for (group, is_fake), was, now in zip(
        built_in.reference_groups(), old.on_reference(), new.on_reference(), strict=True
    ):
        rows.append({"group": group, "fake": is_fake, "called_fake_before": was, "called_fake": now})
        if abs(now - was) >= (_NOTICED if is_fake else _NOTICED / 2):
            text = f"other {group}: {now:.0%} are called fake, against {was:.0%} before"
            (better if (now > was) == is_fake else worse).append(text)
            if not is_fake and now > max(was, 2 * new.false_alarm_rate):
                warnings.append(f"false alarms rise on other {group}, to {now:.0%}: enrol some of those as real")
    return {"better": better, "worse": worse, "reference": rows, "warnings": warnings}
