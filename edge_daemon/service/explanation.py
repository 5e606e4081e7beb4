"""Why an image got its verdict. Every figure here is the real pipeline's score for some input."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..features import faces, views
from ..features.evidence import MIN_SIDE
from ..heads.base import Head
from ..imaging import decode
from ..protocol import BUILT_IN_PROFILE, Bytes, Reply
from .extraction import Extractor
from .profiles import Profile, Profiles

_WINDOWS = 7  # along a side, at most
_NEAREST = 4
_MAP, _PANEL, _THUMB, _GAP = 560, 440, 98, 20  # pixels
_FAKE, _REAL, _INK, _FAINT = (214, 69, 40), (38, 110, 190), (30, 30, 30), (110, 110, 110)


def explain(data: Bytes, verdict: Reply, profile: Profile, extractor: Extractor, profiles: Profiles) -> Reply:
    engine = extractor.engine
    examples = [] if profile.name == BUILT_IN_PROFILE else profiles.examples(profile.name)
    vectors = np.array([enrolled.views[0].vector for enrolled in profiles.features(examples)[0]])
    with decode.opened(data, extractor.max_megapixels) as picture:
        rgb, (left, top) = views.content_at(picture.rgb)
        regions = _regions(rgb, extractor, profile.head)
        vector = extractor.features(rgb).vector
        contributions = engine.contributions(rgb, faces.find(rgb), profile.head)
        heat = _heat_map(rgb, regions)
    distances = np.linalg.norm(engine.nearness(vectors) - engine.nearness(vector), axis=1) if examples else np.empty(0)
    nearest = [(examples[at], float(distances[at])) for at in np.argsort(distances)[:_NEAREST]]
    thumbnails = [
        (e.label, views.square(decode.pixels(profiles.original(e), extractor.max_megapixels), _THUMB))
        for e, _ in nearest
    ]
    return {
        "regions": [{"box": [x + left, y + top, side, side], "logit": logit} for x, y, side, logit in regions],
        "contributions": contributions,
        "nearest": [{"id": e.id, "label": e.label, "name": e.name, "distance": distance} for e, distance in nearest],
        "frames": [_draw(heat, verdict, contributions, thumbnails)],
    }


def _regions(rgb: np.ndarray, extractor: Extractor, head: Head) -> list[tuple[int, int, int, float]]:
    """Overlapping square windows (x, y, side), each with the logit that it gets as an image of its own."""
    short = min(rgb.shape[:2])
    side = min(short, max(MIN_SIDE, min(short, max(rgb.shape[:2]) // 3)))
    ys, xs = (
        np.unique(np.linspace(0, n - side, min(_WINDOWS, -(-3 * (n - side) // side) + 1)).astype(int)).tolist()
        for n in rgb.shape[:2]
    )
    return [
        (x, y, side, head.score(extractor.features(rgb[y : y + side, x : x + side]).vector).logit)
        for y in ys
        for x in xs
    ]


def _heat_map(rgb: np.ndarray, regions: list[tuple[int, int, int, float]]) -> Image.Image:
    scale = _MAP / max(rgb.shape[:2])
    height, width = (max(1, round(length * scale)) for length in rgb.shape[:2])
    total, weight = np.zeros((height, width)), np.full((height, width), 1e-3)
    for x, y, side, logit in regions:
        down, across = (
            np.exp(-np.square((np.arange(n) / scale - at - side / 2) / (side / 3)))
            for n, at in ((height, y), (width, x))
        )
        total += logit * np.outer(down, across)
        weight += np.outer(down, across)
    lean = np.tanh(total / weight / 3)[..., None]
    grey = views.resize(rgb, width, height).mean(2, keepdims=True)
    return Image.fromarray(np.uint8(grey + 0.6 * np.abs(lean) * (np.where(lean > 0, _FAKE, _REAL) - grey)))


def _draw(
    heat: Image.Image, verdict: Reply, contributions: dict[str, float], thumbnails: list[tuple[str, np.ndarray]]
) -> bytes:
    page = Image.new(
        "RGB", (heat.width + _PANEL + 3 * _GAP, max(heat.height + 100, 310 + 26 * len(contributions))), "white"
    )
    pen = ImageDraw.Draw(page)

    def write(x: float, y: float, text: str, size: int = 15, colour: tuple[int, int, int] = _INK) -> None:
        pen.text((x, y), text, colour, ImageFont.load_default(size))

    note = verdict["generator"] or (verdict["reason"] or "").replace("_", " ")
    write(_GAP, 16, f"{verdict['verdict']}{f' ({note})' if note else ''},  p_fake {verdict['p_fake']:.2f}", 24)
    page.paste(heat, (_GAP, 60))
    write(_GAP, 68 + heat.height, "Each region scored alone: red looks generated, blue looks real.", 14, _FAINT)

    left, y = heat.width + 2 * _GAP, 60
    write(left, y, "What each kind of feature added to the logit", 17)
    middle, unit = left + 300, 125 / max(1.0, *map(abs, contributions.values()))
    for name, value in contributions.items():
        y += 26
        write(left, y + 6, name)
        write(left + 120, y + 6, f"{value:+.2f}", colour=_FAINT)
        pen.rectangle(
            (middle + min(0, value * unit), y + 7, middle + max(0, value * unit), y + 23), _FAKE if value > 0 else _REAL
        )
    pen.line((middle, 88, middle, y + 28), _INK)

    write(left, y + 55, "Nearest enrolled examples", 17)
    if not thumbnails:
        write(left, y + 85, "None: the built-in profile answered.", colour=_FAINT)
    for number, (label, thumbnail) in enumerate(thumbnails):
        page.paste(Image.fromarray(thumbnail), (x := left + number * (_THUMB + 12), y + 85))
        write(x, y + 89 + _THUMB, label[:13], 14, _REAL if label == "real" else _FAKE)
    file = io.BytesIO()
    page.save(file, "PNG", compress_level=3)
    return file.getvalue()
