"""How well will this work on my images?"""

from collections.abc import Sequence
from typing import Any

from ...client.api import Progress
from ...config import Settings
from ...engines.base import Engine
from ...errors import BadRequest
from ...labels import REAL
from . import figures
from .episodes import Episode, Trials
from .images import VIEWS, Extracted

_SHORTCUT = 0.75


def evaluate(
    images: Sequence[Extracted],
    engine: Engine,
    shots: Sequence[int],
    count: int,
    seed: int,
    settings: Settings,
    progress: Progress,
) -> dict[str, Any]:
    """Everything that `edge-daemon evaluate` reports. docs/evaluate.md defines the figures."""
    episodes = Trials(images, engine, settings, seed)
    if REAL not in episodes.by_label or not episodes.generators:
        raise BadRequest("an evaluation needs usable images labelled 'real', and those of at least one generator")
    rows, notes, runs = [], [], dict[int, list[Episode]]()
    total, done = len(episodes.generators) * sum(count if k else 1 for k in shots), 0
    for k in sorted(set(shots)):
        run = []
        for episode in episodes.detection(k, count, cross=True):
            run.append(episode)
            progress(done := done + 1, total)
        if left_out := sorted(set(episodes.generators) - {episode.generator for episode in run}):
            notes.append(
                f"K={k} leaves out {', '.join(left_out)}: "
                + ("there are too few images" if k else "this engine has no built-in profile")
            )
        if run:
            runs = {k: run}
            rows += [{"shots": k, "view": view, **figures.summary(run, view, images)} for view in VIEWS]
    if not runs:
        raise BadRequest("nothing can be measured: " + "; ".join(notes))
    ((most, run),) = runs.items()

    if (shortcut := figures.shortcut(images)) and shortcut >= _SHORTCUT:
        notes.insert(
            0,
            f"file format and size alone separate the classes, at {shortcut:.0%}: trust 'reposted' over 'found'",
        )
    names, confusion = episodes.attribution(most, max(1, count // 4)) if most else ([], None)
    own = {name: [episode for episode in run if episode.generator == name] for name in episodes.generators}
    return {
        "engine": engine.name,
        "model": engine.fingerprint,
        "head": engine.head_setting or None,
        "seed": seed,
        "episodes": count,
        "false_alarm_rate": settings.false_alarm_rate,
        "miss_rate": settings.miss_rate,
        "labels": {label: len(numbers) for label, numbers in sorted(episodes.by_label.items())},
        "results": rows,
        "shots": most,
        "generators": {
            name: {view: figures.summary(each, view, images)["accuracy"] for view in VIEWS}
            for name, each in own.items()
            if each
        },
        "cross_generator": {"labels": episodes.generators, "accuracy": figures.cross_matrix(run, episodes.generators)}
        if most
        else None,
        "attribution": None
        if confusion is None or not confusion.any()
        else {"labels": names, "confusion": (confusion / confusion.sum(1, keepdims=True).clip(1)).tolist()},
        "mistakes": [
            {"path": str(images[number].item.path), "label": images[number].item.label, "p_fake": p_fake}
            for number, p_fake in figures.mistakes(run, images)
        ],
        "shortcut_accuracy": shortcut,
        "notes": notes,
    }


def tables(result: dict[str, Any]) -> dict[str, list[list[str]]]:
    """The result's tables by title, for the terminal and the report alike. Figures are percentages."""

    def percent(share: float | None) -> str:
        return "-" if share is None else f"{100 * share:.1f}"

    def matrix(corner: str, labels: list[str], cells: list[list[float | None]]) -> list[list[str]]:
        return [[corner, *labels], *([label, *map(percent, row)] for label, row in zip(labels, cells, strict=True))]

    columns = {
        "AUC": "auc",
        "AP": "ap",
        "false alarms": "false_alarms",
        "missed": "missed",
        "sure": "sure",
        "sure wrong": "sure_wrong",
        "calibration error": "calibration_error",
    }
    main = [["K", "files", "accuracy", "95% interval", *columns]]
    for row in result["results"]:
        interval = " to ".join(map(percent, row["interval"]))
        main.append(
            [
                str(row["shots"]),
                row["view"],
                percent(row["accuracy"]),
                interval,
                *(percent(row[key]) for key in columns.values()),
            ]
        )
    found, k = {"Detection, by examples enrolled a class (K)": main}, result["shots"]
    found[f"Balanced accuracy by generator, K={k}"] = [
        ["generator", "images", *VIEWS],
        *(
            [name, str(result["labels"][name]), *map(percent, scores.values())]
            for name, scores in result["generators"].items()
        ),
    ]
    if (cross := result["cross_generator"]) and len(cross["labels"]) > 1:
        found[f"Cross-generator accuracy, K={k}"] = matrix("enrolled \\ asked", cross["labels"], cross["accuracy"])
    if attribution := result["attribution"]:
        found[f"Attribution, K={k}"] = matrix("true \\ named", attribution["labels"], attribution["confusion"])
    return found
