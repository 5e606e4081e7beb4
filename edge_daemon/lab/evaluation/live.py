"""A live profile beside the built-in one, on labelled images that are not its own examples."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from sklearn.metrics import roc_auc_score

from ...client.api import Api, Progress
from ...errors import BadImage, BadRequest, TooLarge, UnknownProfile
from ...files import printable
from ...labels import REAL, Item
from ...protocol import BUILT_IN_PROFILE, Reply

_FIGURES = ("accuracy", "auc", "false_alarms", "missed", "sure", "sure_wrong")


def compare(api: Api, items: Sequence[Item], profile: str, progress: Progress) -> dict[str, Any]:
    answers: dict[str, list[tuple[str, Reply]]] = defaultdict(list)
    seen, own, skipped, notes = set(), 0, [], []
    names = list(dict.fromkeys([profile, BUILT_IN_PROFILE]))
    for done, item in enumerate(items, 1):
        try:
            reply = api.classify(item.path, profile)
        except (BadImage, TooLarge) as error:
            skipped.append(f"{printable(item.path)}: {error}")
            continue
        if reply["profile"] != profile:
            raise UnknownProfile(f"there is no profile {profile!r}: make it with `edge-daemon enroll`")
        own += reply["enrolled"]
        if not reply["enrolled"] and reply["image_id"] not in seen:
            seen.add(reply["image_id"])
            answers[profile].append((item.label, reply))
            for name in names[1:]:
                try:
                    answers[name].append((item.label, api.classify(profile=name, image_id=reply["image_id"])))
                except UnknownProfile:
                    del names[1:], answers[name]
                    notes.append("this engine has no built-in profile to compare with")
        progress(done, len(items))
    if not seen:
        raise BadRequest("no image is left to score: all are unreadable, or are the profile's own examples")
    results = {name: _figures(answers[name]) for name in names}
    return {"profile": profile, "results": results, "own_examples": own, "skipped": skipped, "notes": notes}


def _figures(answers: Sequence[tuple[str, Reply]]) -> dict[str, Any]:
    """Both classes weigh the same. A figure that needs a missing class is None."""
    sides = {
        truth: replies
        for truth in ("real", "fake")
        if (replies := [reply for label, reply in answers if (label == REAL) == (truth == "real")])
    }

    def share(truth: str, verdict: str) -> float | None:
        return fmean(reply["verdict"] == verdict for reply in sides[truth]) if truth in sides else None

    both, alarms, missed = len(sides) == 2, share("real", "fake"), share("fake", "real")
    sure = 1 - fmean(share(truth, "unsure") or 0 for truth in sides)
    right = (fmean((reply["p_fake"] > 0.5) == (truth == "fake") for reply in own) for truth, own in sides.items())
    truths, scores = zip(*((label != REAL, reply["p_fake"]) for label, reply in answers), strict=True)
    labels: dict[str, Counter[str]] = defaultdict(lambda: Counter(real=0, unsure=0, fake=0))
    for label, reply in answers:
        labels[label][reply["verdict"]] += 1
    return {
        "accuracy": fmean(right) if both else None,
        "auc": float(roc_auc_score(truths, scores)) if both else None,
        "false_alarms": alarms,
        "missed": missed,
        "sure": sure,
        "sure_wrong": ((alarms or 0) + (missed or 0)) / len(sides) / sure if sure else None,
        "labels": dict(sorted(labels.items())),
    }


def table(result: dict[str, Any]) -> list[list[str]]:
    columns = result["results"].values()
    rows = [["", *result["results"]]]
    for key in _FIGURES:
        rows.append(
            [f"{key.replace('_', ' ')}, %", *("-" if c[key] is None else f"{100 * c[key]:.1f}" for c in columns)]
        )
    for label in next(iter(columns))["labels"]:
        counts = (", ".join(f"{count} {verdict}" for verdict, count in c["labels"][label].items()) for c in columns)
        rows.append([f"labelled {label}", *counts])
    return rows
