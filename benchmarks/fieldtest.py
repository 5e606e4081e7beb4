"""What a new user gets: `classify` with no flag and nothing enrolled, on the test rows that field.json names.

It needs the corpus that `edge-daemon corpus` writes. All figures are percentages.

  auc, accuracy  from p_fake; accuracy is balanced, and cut at 0.5
  sure           verdicts other than "unsure", both classes weighing the same
  missed         fakes whose verdict is "real"
  alarms         reals whose verdict is "fake"

  generated      recent generators beside matched photos, as found
  reposted       the same, shrunk and recompressed, both classes alike
  edited         the same, in grey or cut to a corner
  framed         real and generated portraits, each pasted into a real 1280x720 scene
  swaps          face swaps in stills
  swap_clips     face swaps in video
  made_clips     generated video
  reals          the worst source of real images, and the worst of FairFace's groups
"""

import argparse
import csv
import json
import random
import shlex
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean
from typing import Any

from PIL import Image, ImageOps

Reply = dict[str, Any]
Figures = dict[str, float]
Treatment = Callable[[Image.Image, random.Random], Image.Image]


def repost(image: Image.Image, rng: random.Random) -> Image.Image:
    side = round(min(*image.size, rng.choice([400, 512, 640])) * rng.uniform(0.72, 0.94))
    filters = Image.Resampling.LANCZOS, Image.Resampling.BICUBIC, Image.Resampling.BILINEAR
    return ImageOps.fit(image, (side, side), rng.choice(filters))


def edit(image: Image.Image, rng: random.Random) -> Image.Image:
    return image.convert("L") if rng.random() < 0.5 else image.crop((0, 0, image.width * 3 // 5, image.height * 3 // 5))


def upright(path: Path) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(path)).convert("RGB")


class Field:
    def __init__(self, args: argparse.Namespace, scratch: Path) -> None:
        self.args, self.scratch, self.replies = args, scratch, {}
        self.plan = json.loads((args.corpus / "field.json").read_text(encoding="utf-8"))
        self.files = defaultdict(list)
        for row in (*self.rows("index.csv"), *self.rows("clips.csv")):
            if row["split"] == "test":
                self.files[row["source"]].append(args.corpus / "images" / row["file"])

    def rows(self, name: str) -> list[dict[str, str]]:
        file = self.args.corpus / name
        return list(csv.DictReader(file.read_text(encoding="utf-8").splitlines())) if file.exists() else []

    def frame(self, image: Image.Image, rng: random.Random) -> Image.Image:
        scene = ImageOps.fit(upright(rng.choice(self.files[self.plan["backdrops"]])), (1280, 720))
        side = rng.randint(300, 520)
        scene.paste(ImageOps.fit(image, (side, side)), (rng.randint(0, 1280 - side), rng.randint(0, 720 - side)))
        return scene

    def classify(self, files: list[Path]) -> list[Reply]:
        command = [*shlex.split(self.args.command), "classify", "--json", "--state-dir", str(self.scratch / "state")]
        command += ["--engine", self.args.engine] if self.args.engine else []
        done = subprocess.run([*command, *map(str, files)], capture_output=True, text=True, check=False)
        replies = [json.loads(line) for line in done.stdout.splitlines()]
        if len(replies) != len(files) or not all(reply["ok"] for reply in replies):
            raise SystemExit(f"classify failed: {[r for r in replies if not r['ok']][:1] or done.stderr[-400:]}")
        return replies

    def ask(self, source: str, treatment: Treatment | None = None) -> list[Reply]:
        if (source, treatment) not in self.replies:
            files = self.files[source][: self.args.most]
            if treatment:
                originals, files = files, [self.scratch / f"{number}.jpg" for number in range(len(files))]
                for original, file in zip(originals, files, strict=True):
                    rng = random.Random(original.name)
                    image = treatment(upright(original), rng)
                    Image.frombytes(image.mode, image.size, image.tobytes()).save(file, quality=rng.randint(70, 95))
            self.replies[source, treatment] = self.classify(files)
        return self.replies[source, treatment]

    def reals(self) -> Figures:
        by_source = {source: share(self.ask(source), "fake") for source in self.plan["reals"]}
        people, groups = self.rows("fairface.csv"), defaultdict(list)
        replies = self.classify([self.args.corpus / "images" / row["file"] for row in people]) if people else []
        for row, reply in zip(people, replies, strict=True):
            groups[row["race"]].append(reply)
            groups[row["gender"]].append(reply)
        by_group = {name: share(members, "fake") for name, members in groups.items()}
        print("  alarms:", *(f"{name} {value:.0f};" for name, value in (by_source | by_group).items()))
        return {"alarms": max(by_source.values())} | ({"group_alarms": max(by_group.values())} if by_group else {})


def share(replies: list[Reply], verdict: str) -> float:
    return 100 * mean(reply["verdict"] == verdict for reply in replies)


def figures(real: list[Reply], fake: list[Reply]) -> Figures:
    low, high = ([reply["p_fake"] for reply in replies] for replies in (real, fake))
    return {
        "auc": 100 * mean((b > a) + (b == a) / 2 for a in low for b in high),
        "accuracy": 50 * (mean(p <= 0.5 for p in low) + mean(p > 0.5 for p in high)),
        "sure": 100 - (share(real, "unsure") + share(fake, "unsure")) / 2,
        "missed": share(fake, "real"),
        "alarms": share(real, "fake"),
    }


def show(name: str, row: Figures) -> None:
    print(f"{name:26}", *(f"{key} {value:5.1f} " for key, value in row.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--command", default="edge-daemon")
    parser.add_argument("--engine")
    parser.add_argument("--only", nargs="+", help="the sections to run")
    parser.add_argument("--most", type=int, default=110, help="files a source")
    parser.add_argument("--json", type=Path, help="also write the sections' figures here")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        field, table = Field(args, Path(scratch)), {}
        sections = {
            "generated": ("generated", None),
            "reposted": ("generated", repost),
            "edited": ("generated", edit),
            "framed": ("portraits", field.frame),
            "swaps": ("swaps", None),
            "swap_clips": ("swap_clips", None),
            "made_clips": ("made_clips", None),
        }
        for name, (pairs, treatment) in sections.items():
            if not args.only or name in args.only:
                rows = []
                for real, fake in field.plan[pairs]:
                    rows.append(figures(field.ask(real, treatment), field.ask(fake, treatment)))
                    show(f"  {fake}", rows[-1])
                table[name] = {key: mean(row[key] for row in rows) for key in rows[0]}
                show(name, table[name])
        if not args.only or "reals" in args.only:
            table["reals"] = field.reals()
            show("reals", table["reals"])
    if args.json:
        args.json.write_text(json.dumps(table, indent=1), encoding="utf-8")


if __name__ == "__main__":
    main()
