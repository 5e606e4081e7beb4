"""Score a running build from outside, over its sockets, on the corpus's test images.

Each task pairs a real source with a generator. An episode enrols K images a class exactly as
they were found, then classifies the task's other images. All figures are percentages.

  found        balanced accuracy on the files as they are (the papers' protocol)
  reposted     the same images shrunk and recompressed, both classes alike, so that
               file format and size say nothing about the label
  other_reals  real images from a source that was not enrolled, still called real
  other_fakes  images of a generator that was not enrolled, still called fake
  other_alarms those other real images whose verdict is "fake"
  sure         share of the found and reposted answers whose verdict is not "unsure"
  sure_wrong   share of those sure answers that are wrong
  zero_*       the same with nothing enrolled
  attribution  all the tasks' generators enrolled together: is the right one named?
"""

import argparse
import csv
import hashlib
import io
import json
import random
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from PIL import Image, ImageOps
from wire import Daemon, Reply, serve

Figures = dict[str, float]


@dataclass(frozen=True)
class Sample:
    label: str
    group: str  # images of one prompt or subject: never on both sides of an episode
    found: bytes
    reposted: bytes


def repost(data: bytes, side: int, filter: str, format: str, quality: list[int]) -> bytes:
    rng = random.Random(hashlib.sha256(data).digest())
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    size = round(side * rng.uniform(0.72, 0.94))
    image = ImageOps.fit(image, (size, size), Image.Resampling[filter.upper()])
    out = io.BytesIO()
    Image.frombytes("RGB", image.size, image.tobytes()).save(out, format, quality=rng.randint(*quality))
    return out.getvalue()


def load(corpus: Path, source: str, how: dict[str, Any]) -> list[Sample]:
    with (corpus / "index.csv").open(encoding="utf-8") as index:
        rows = [row for row in csv.DictReader(index) if (row["source"], row["split"]) == (source, "test")]
    files = [(corpus / "images" / row["file"]).read_bytes() for row in rows]
    return [
        Sample(row["label"], row["group"], data, repost(data, **how)) for row, data in zip(rows, files, strict=True)
    ]


def split(samples: list[Sample], shots: int, rng: random.Random) -> tuple[list[Sample], list[Sample]]:
    """Draw the support, two images a group at most; the queries come from the other groups."""
    groups = defaultdict(list)
    for sample in samples:
        groups[sample.group].append(sample)
    left, support = rng.sample(list(groups.values()), len(groups)), []
    while len(support) < shots:
        group = left.pop()
        support += rng.sample(group, min(2, len(group), shots - len(support)))
    return support, [sample for group in left for sample in group]


class Asker:
    """Sends each image's bytes once, and asks by id from then on."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self.ids: dict[bytes, str] = {}

    def __call__(self, image: bytes, profile: str | None) -> Reply:
        try:
            reply = self.daemon.classify(self.ids.get(image, image), profile)
        except RuntimeError as error:
            if "unknown_image" not in str(error):
                raise
            reply = self.daemon.classify(image, profile)  # evicted from the cache
        self.ids[image] = reply["image_id"]
        return reply

    def enroll(self, support: list[Sample]) -> str:
        self.daemon.enroll("scorecard", [s.label for s in support], [s.found for s in support])
        return "scorecard"


def judge(
    ask: Asker, profile: str | None, real: list[Sample], fake: list[Sample], others: list[list[Sample]]
) -> Figures:
    figures, sure, wrong = {}, [], []
    for view in ("found", "reposted"):
        recalls = []
        for truth, samples in (("real", real), ("fake", fake)):
            replies = [ask(getattr(sample, view), profile) for sample in samples]
            recalls.append(mean((reply["p_fake"] > 0.5) == (truth == "fake") for reply in replies))
            sure.append(mean(reply["verdict"] != "unsure" for reply in replies))
            wrong.append(mean(reply["verdict"] not in (truth, "unsure") for reply in replies))
        figures[view] = 100 * mean(recalls)
    for truth, samples in zip(("real", "fake"), others, strict=True):
        right = ((ask(sample.found, profile)["p_fake"] > 0.5) == (truth == "fake") for sample in samples)
        figures[f"other_{truth}s"] = 100 * mean(right)
    figures["other_alarms"] = 100 * mean(ask(sample.found, profile)["verdict"] == "fake" for sample in others[0])
    return figures | {"sure": 100 * mean(sure), "sure_wrong": 100 * sum(wrong) / max(sum(sure), 1e-9)}


def average(rows: list[Figures]) -> Figures:
    figures = {key: mean(row[key] for row in rows) for key in rows[0]}
    for sure in {"sure", "zero_sure"} & figures.keys():  # a share of all the sure answers, not a mean of shares
        figures[f"{sure}_wrong"] = mean(row[sure] * row[f"{sure}_wrong"] for row in rows) / max(figures[sure], 1e-9)
    return figures


def score_task(ask: Asker, args: argparse.Namespace, task: dict[str, Any]) -> Figures:
    roles = ("real", "fake", "other_real", "other_fake")
    real, fake, *others = (load(args.corpus, task[role], task["repost"]) for role in roles)
    rng, episodes = random.Random(task["name"]), []
    for _ in range(args.episodes):
        (real_support, real_queries), (fake_support, fake_queries) = (split(s, args.shots, rng) for s in (real, fake))
        used = {sample.group for sample in real_support + fake_support}
        real_queries, fake_queries = (
            [s for s in queries if s.group not in used] for queries in (real_queries, fake_queries)
        )
        episodes.append(judge(ask, ask.enroll(real_support + fake_support), real_queries, fake_queries, others))
    zero = {} if args.no_zero_shot else judge(ask, None, real, fake, others)
    return average(episodes) | {f"zero_{key}": value for key, value in zero.items()}


def score_attribution(ask: Asker, args: argparse.Namespace, tasks: list[dict[str, Any]]) -> Figures:
    how = min((task["repost"] for task in tasks), key=lambda repost: repost["side"])
    real, *generators = (load(args.corpus, source, how) for source in (tasks[0]["real"], *(t["fake"] for t in tasks)))
    rng, episodes = random.Random(0), []
    for _ in range(max(1, args.episodes // 4)):
        splits = [split(samples, args.shots, rng) for samples in generators]
        profile = ask.enroll(split(real, args.shots, rng)[0] + [s for support, _ in splits for s in support])
        episodes.append(
            {
                f"attribution_{view}": 100
                * mean(
                    mean(
                        max(scores := ask(getattr(s, view), profile)["generators"], key=scores.get) == s.label
                        for s in queries
                    )
                    for _, queries in splits
                )
                for view in ("found", "reposted")
            }
        )
    return average(episodes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--command", default="edge-daemon")
    parser.add_argument("--engine")
    parser.add_argument("corpus", type=Path, help="what `edge-daemon corpus` wrote")
    parser.add_argument("--tasks", default="tasks.json", help="in the corpus; recent.json has the hard ones")
    parser.add_argument("--shots", type=int, default=10)
    parser.add_argument("--episodes", type=int, default=20)
    parser.add_argument("--no-zero-shot", action="store_true")
    parser.add_argument("--no-attribution", action="store_true")
    parser.add_argument("--json", type=Path, help="also write the figures here")
    args = parser.parse_args()

    tasks = json.loads((args.corpus / args.tasks).read_text(encoding="utf-8"))
    table: dict[str, Figures] = {}

    def report(name: str, figures: Figures) -> None:
        if not table:
            print(" " * 20, *figures)
        table[name] = figures
        print(f"{name:20}", *(f"{value:{len(key)}.1f}" for key, value in figures.items()), flush=True)

    with serve(args.command, args.engine) as daemon:
        ask = Asker(daemon)
        for task in tasks:
            report(task["name"], score_task(ask, args, task))
        if unseen := [table[task["name"]] for task in tasks if not task["seen"]]:
            report("unseen generators", average(unseen))
        report("all", average([table[task["name"]] for task in tasks]))
        if not args.no_attribution:
            attribution = score_attribution(ask, args, tasks)
            table["all"] |= attribution
            print(*(f"{key} {value:.1f}" for key, value in attribution.items()))
    if args.json:
        args.json.write_text(json.dumps(table, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
