"""The one place where a file's bytes become pixels: upright 8-bit sRGB, whatever the container."""

import mmap
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageCms

from ..config import MB, Settings
from ..errors import BadImage, TooLarge
from ..protocol import Bytes, Raw
from . import colour, formats, frames, jpeg, memory

_STRIP = 2**19  # pixels converted at a time
_AMPLE = 1200  # pixels on the short side that a large picture keeps


@dataclass(frozen=True)
class Picture:
    rgb: np.ndarray  # (height, width, 3); may be a rotated view
    header: Image.Image  # for its metadata
    scale: int  # of the file's pixels, along each side of one of these


def reduction(width: int, height: int) -> int:
    """By how much a large picture is shrunk before anything looks at it. A JPEG is decoded at that size at once."""
    return next(scale for scale in (8, 4, 2, 1) if min(width, height) >= scale * _AMPLE or scale == 1)


class Decoder:
    """Raises BadImage or TooLarge for what the same bytes would always meet, and MemoryError for a passing shortage."""

    def __init__(self, max_megapixels: float = 100, memory_mb: float = 4096) -> None:
        self._megapixels, self._capacity = max_megapixels, int(memory_mb * MB)
        self.fingerprint = f"{max_megapixels:g}/{memory_mb:g}/{formats.HAS_HEIC:d}"
        formats.admit(max_megapixels)

    @classmethod
    def of(cls, settings: Settings) -> "Decoder":
        return cls(settings.max_megapixels, settings.decode_mb)

    @contextmanager
    def opened(self, data: Bytes, reduced: bool = True) -> Iterator[Picture]:
        """Decode an image. Its share of the memory budget is held until the block ends."""
        data = bytes(data)
        # WebP's canvases are reserved as it is opened.
        with _blaming("", self._capacity if data[8:12] == b"WEBP" else 2 * len(data)):
            image = formats.header(data, self._megapixels)
            self._check_size(*image.size)
            cost = memory.cost(image, data)
        if cost > self._capacity and (image.format != "AVIF" or image.width * image.height * 15 > self._capacity):
            raise TooLarge(
                f"this {image.width}x{image.height} {image.format} takes {cost // MB} MB to decode, "
                f"past the limit of {self._capacity // MB} MB (decode_mb)"
            )
        with memory.BUDGET.holding(cost, self._capacity):
            with _blaming(f"{image.format} ", cost):
                scale = reduction(*image.size) if reduced else 1
                rgb = _upright(_rgb(image, data, scale), image)
            image.close()
            yield Picture(rgb, image, scale)

    def frame(self, data: Bytes, raw: Raw) -> frames.Pixels:
        self._check_size(raw.width, raw.height)
        return frames.view(data, raw)

    def pixels(self, data: Bytes, reduced: bool = False) -> np.ndarray:
        with self.opened(data, reduced) as picture:
            return picture.rgb

    def _check_size(self, width: int, height: int) -> None:
        if width * height > self._megapixels * 1e6:
            raise TooLarge(f"{width}x{height} pixels is past the limit of {self._megapixels:g} megapixels")


def pixels(data: Bytes, reduced: bool = False) -> np.ndarray:
    return Decoder(178).pixels(data, reduced)  # Pillow's own limit


@contextmanager
def _blaming(kind: str, cost: int) -> Iterator[None]:
    """Decoders report damage and a lack of memory alike, with exceptions of every type.

    So the file is blamed only if the memory that it needs can be had.
    """
    try:
        yield
    except (MemoryError, TooLarge):
        raise
    except Exception as error:
        try:
            mmap.mmap(-1, cost + 1, mmap.MAP_PRIVATE).close()
        except OSError:
            raise MemoryError from None
        if isinstance(error, BadImage):
            raise
        if "memory" in str(error).lower() and "text" not in str(error):
            raise MemoryError from None
        if kind == "AVIF " and "planes failed" in str(error):
            raise BadImage("the AVIF file is truncated or damaged, or holds far more pixels than it declares") from None
        raise BadImage(f"the {kind}file is truncated or damaged: {str(error)[:200]}") from None


def _rgb(image: Image.Image, data: bytes, scale: int) -> np.ndarray:
    rows, transform = max(1, _STRIP // image.width // scale) * scale, colour.transform(image)
    width, height = (length // scale for length in image.size)
    if image.format in ("JPEG", "MPO") and (rgb := jpeg.decode(image, data, scale)) is not None:
        rgb = rgb[:height, :width]
        for top in range(0, len(rgb), rows) if transform else ():
            rgb[top : top + rows] = _convert(Image.fromarray(rgb[top : top + rows]), 0, transform)
        return rgb
    image.load()
    peak = 65535.0
    if image.mode in ("I", "F"):  # no fixed range
        highest = float(np.nanmax(np.asarray(image)))
        peak = next((limit for limit in (1.0, 255.0, 65535.0) if highest <= limit), highest)
    if image.height <= rows:
        return _convert(image, peak, transform)
    rgb = np.empty((height, width, 3), np.uint8)
    for top in range(0, height * scale, rows):
        strip = _convert(image.crop((0, top, width * scale, min(top + rows, height * scale))), peak, transform)
        part = rgb[top // scale : (top + rows) // scale]
        part[:] = cv2.resize(strip, part.shape[1::-1], interpolation=cv2.INTER_AREA) if scale > 1 else strip
    return rgb


def _convert(strip: Image.Image, peak: float, transform: ImageCms.ImageCmsTransform | None) -> np.ndarray:
    if strip.mode.startswith(("I", "F")):  # Pillow would clip these to white
        grey = np.nan_to_num(np.asarray(strip, np.float32)).clip(0, peak) * (255 / peak)
        strip = Image.fromarray(grey.round().astype(np.uint8))
    if strip.has_transparency_data:  # what a viewer sees, on white
        strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
    if transform:
        strip = transform.apply(strip if strip.mode == transform.input_mode else strip.convert(transform.input_mode))
    return np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))


def _upright(rgb: np.ndarray, image: Image.Image) -> np.ndarray:
    orientation = 1
    with suppress(Exception):  # damaged metadata does not spoil the picture
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    if orientation in (5, 6, 7, 8):
        rgb = rgb.transpose(1, 0, 2)
    return rgb[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
