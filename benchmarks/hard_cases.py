"""Verdicts, with nothing enrolled, on the photos that detectors tend to flag.

python benchmarks/hard_cases.py FOLDER      (any layout that `edge-daemon evaluate` takes; its test split)
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter, ImageFont, ImageOps

from edge_daemon import Detector, config, labels
from edge_daemon.cli.output import table
from edge_daemon.engines.composed import shipped_finder
from edge_daemon.imaging import decode, degrade

A_SOURCE, (FIND, _) = 10, shipped_finder(config.load())


def jpeg(image, quality=92):
    return degrade.encode(np.asarray(image), "JPEG", quality=quality)


def night(image):
    dark = 150 * (np.asarray(image) / 255) ** 1.6 + np.random.default_rng(0).normal(0, 6, (*image.size[::-1], 3))
    return jpeg(cv2.fastNlMeansDenoisingColored(np.uint8(dark.clip(0, 255)), None, 10, 10, 5, 11))


def smoothed_skin(image):
    rgb = np.asarray(image)
    skin = cv2.inRange(cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb), (60, 135, 80), (255, 175, 130))
    smooth = cv2.bilateralFilter(cv2.bilateralFilter(rgb, 9, 45, 7), 9, 45, 7)
    return jpeg(Image.composite(Image.fromarray(smooth), image, Image.fromarray(skin).filter(ImageFilter.BoxBlur(3))))


def screenshot(image):
    page, picture = Image.new("RGB", (720, 1280), "white"), ImageOps.contain(image, (680, 760))
    page.paste(picture, (20, 220))
    pen = ImageDraw.Draw(page)
    pen.rectangle((0, 0, 720, 90), (30, 90, 170))
    for y in (30, 120, 160, *range(picture.height + 245, 1250, 42)):
        pen.text(
            (20, y),
            f"Seen on the way home at 18:{y % 60:02}, and shared with everyone",
            "black",
            ImageFont.load_default(25),
        )
    return degrade.encode(np.asarray(page), "PNG", compress_level=1)


KINDS = {
    "untouched": lambda image: degrade.encode(np.asarray(image), "BMP"),
    "denoised night shot": night,
    "smoothed skin": smoothed_skin,
    "screenshot with text": screenshot,
    "letterboxed frame": lambda image: jpeg(ImageOps.pad(ImageOps.contain(image, (1280, 540)), (1280, 720)), 85),
    "enlarged thumbnail": lambda image: jpeg(ImageOps.contain(ImageOps.contain(image, (128, 128)), (640, 640))),
    "messenger copy": lambda image: jpeg(ImageOps.contain(image, (min(1600, max(image.size)),) * 2), 60),
    "messenger copy, enlarged": lambda image: jpeg(ImageOps.contain(image, (1600, 1600)), 60),
}


def shares(verdicts):
    return [f"{100 * verdicts[name] / max(1, verdicts.total()):.1f}" for name in ("real", "unsure", "fake")]


def measure(items, library):
    by_source, images = defaultdict(list), {False: [], True: []}
    for item in items:
        by_source[item.source].append(item)
    for item in (item for each in by_source.values() for item in each[:A_SOURCE]):
        images[item.label != labels.REAL].append(Image.fromarray(decode.pixels(item.path.read_bytes())))
    portraits = {fake: [x for x in each if FIND(np.asarray(x))] for fake, each in images.items()}

    rows = [["%", "photos", "real", "unsure", "fake", "fakes", "real", "unsure", "fake"]]
    for name, treat in KINDS.items():
        rows.append([name])
        for each in (portraits if treat is smoothed_skin else images).values():
            rows[-1] += [len(each), *shares(Counter(library.classify(treat(image))["verdict"] for image in each))]
    table(rows)


if __name__ == "__main__":
    with Detector(in_memory=True) as detector:
        measure(labels.dataset(Path(sys.argv[1]), "test"), detector)
