"""The picture that `explain` gives, for someone who knows photographs and not models."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..features import views
from ..features.layout import Box
from ..labels import REAL
from ..replies import Answer, Face, Verdict

Region = tuple[int, int, int, float]  # x, y, side, logit

THUMB, CLOSE_UP = 98, 200
_MAP, _PANEL, _GAP, _TOP = 560, 440, 20, 96  # pixels
_FAKE, _REAL, _UNSURE, _INK, _FAINT = (214, 69, 40), (38, 110, 190), (200, 140, 0), (30, 30, 30), (110, 110, 110)
_COLOURS = {Verdict.FAKE: _FAKE, Verdict.REAL: _REAL, Verdict.UNSURE: _UNSURE}
_PLAIN_NAMES = {
    "scene": "Overall look",
    "embedding": "Overall look",
    "image network": "Overall look",
    "siglip": "Content and style",
    "dino": "Shapes and materials",
    "detail": "Fine grain",
    "residual": "Sensor noise",
    "face": "Seams and skin",
    "face network": "Look of the face",
    "priors": "Light, texture, eyes",
    "illumination": "Light",
    "texture": "Texture",
    "eyes": "Eyes",
}


def scene(rgb: np.ndarray, regions: Sequence[Region], faces: Sequence[tuple[Box, Face, bool]]) -> Image.Image:
    """The picture, tinted by its regions' scores if there are any, with its faces framed; the deciding one boldly."""
    scale = _MAP / max(rgb.shape[:2])
    height, width = (max(1, round(length * scale)) for length in rgb.shape[:2])
    shown = views.resize(rgb, width, height)
    if regions:
        total, weight = np.zeros((height, width)), np.full((height, width), 1e-3)
        for x, y, side, logit in regions:
            down, across = (
                np.exp(-np.square((np.arange(n) / scale - at - side / 2) / (side / 3)))
                for n, at in ((height, y), (width, x))
            )
            total += logit * np.outer(down, across)
            weight += np.outer(down, across)
        lean, grey = np.tanh(total / weight / 3)[..., None], shown.mean(2, keepdims=True)
        shown = (grey + 0.6 * np.abs(lean) * (np.where(lean > 0, _FAKE, _REAL) - grey)).astype(np.uint8)
    image = Image.fromarray(shown)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(13)
    for (x, y, wide, tall), face, decided in faces:
        frame, colour = [scale * float(n) for n in (x, y, x + wide, y + tall)], _COLOURS[face.verdict]
        pen.rectangle(frame, outline=colour, width=5 if decided else 2)
        corner = frame[0], max(0, frame[1] - 17)
        pen.rectangle((*corner, corner[0] + pen.textlength(face.verdict, font) + 8, corner[1] + 17), colour)
        pen.text((corner[0] + 4, corner[1]), face.verdict, "white", font)
    return image


def page(
    answer: Answer,
    summary: str,
    shown: Image.Image,
    close_up: np.ndarray | None,
    contributions: Mapping[str, float],
    thumbnails: Sequence[tuple[str, np.ndarray]],
) -> bytes:
    clues = {_PLAIN_NAMES.get(name, name): value for name, value in contributions.items() if name != "starting point"}
    panel = _TOP + (0 if close_up is None else CLOSE_UP + 48) + 26 * len(clues) + 240
    sheet = Image.new("RGB", (max(shown.width, 300) + _PANEL + 3 * _GAP, max(_TOP + shown.height + 60, panel)), "white")
    pen = ImageDraw.Draw(sheet)

    def write(x: float, y: float, text: str, size: int = 15, colour: tuple[int, int, int] = _INK) -> None:
        pen.text((x, y), text, colour, ImageFont.load_default(size))

    chance = min(max(round(100 * answer.p_fake), 1), 99)
    write(_GAP, 16, f"{answer.verdict.capitalize()}: {chance}% likely to be fake", 26, _COLOURS[answer.verdict])
    write(_GAP, 54, summary[:100], 17)
    sheet.paste(shown, (_GAP, _TOP))
    legend = (
        "Each face is judged by itself." if close_up is not None else "Red areas look generated, and blue ones real."
    )
    write(_GAP, _TOP + shown.height + 8, legend, 14, _FAINT)

    left, y = sheet.width - _PANEL - _GAP, _TOP
    if close_up is not None:
        write(left, y, "The face that decided", 17)
        sheet.paste(Image.fromarray(close_up), (left, y + 28))
        y += CLOSE_UP + 48
    write(left, y, "What spoke for and against", 17)
    middle, unit, top = left + 300, 125 / max(1.0, *map(abs, clues.values())), y + 48
    write(middle - 40, y + 28, "real", 14, _REAL)
    write(middle + 12, y + 28, "fake", 14, _FAKE)
    y += 22
    for name, value in clues.items():
        y += 26
        write(left, y + 4, name)
        ends = middle + min(0, value * unit), middle + max(0, value * unit)
        pen.rectangle((ends[0], y + 5, ends[1], y + 21), _FAKE if value > 0 else _REAL)
    pen.line((middle, top, middle, y + 26), _INK)

    if thumbnails:
        write(left, y + 50, "The most similar of your examples", 17)
    for number, (label, thumbnail) in enumerate(thumbnails):
        sheet.paste(Image.fromarray(thumbnail), (x := left + number * (THUMB + 12), y + 80))
        write(x, y + 84 + THUMB, label[:13], 14, _REAL if label == REAL else _FAKE)
    file = io.BytesIO()
    sheet.save(file, "PNG", compress_level=3)
    return file.getvalue()
