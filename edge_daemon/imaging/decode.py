"""The one place where bytes become pixels: upright 8-bit RGB, whatever the container."""

import io
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import BadImage, TooLarge
from ..protocol import Bytes, Raw

Image.MAX_IMAGE_PIXELS = None  # the limit is ours, and is checked before any decoding
warnings.filterwarnings("ignore", module=r"PIL\.")  # about damaged metadata, which must not reach a log

HAS_HEIC = find_spec("pillow_heif") is not None

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_FOREIGN = {
    b"%PDF": "a PDF",
    b"PK\x03\x04": "a ZIP archive",
    b"<": "HTML, SVG or XML text",
    b"version https://git-lfs": "a Git LFS pointer",
}
_SIGNATURES = {
    rb"\xff\xd8\xff": "JPEG",
    rb"\x89PNG": "PNG",
    rb"GIF8": "GIF",
    rb"II\*\0|MM\0\*": "TIFF",
    rb"RIFF....WEBP": "WebP",
    rb"....ftypavi[fs]": "AVIF",
    rb"....ftyphei[cx]": "HEIC",
    rb"BM....\0\0\0\0": "BMP",
}
_STRIP = 2**19  # pixels converted at a time
_MAX_SCANS = 500  # a progressive JPEG has about ten, and each costs a pass over the image


@dataclass(frozen=True)
class Picture:
    rgb: np.ndarray  # (height, width, 3); may be a rotated view
    header: Image.Image | None  # for its metadata


class _Budget:
    """Lets large images into memory one at a time. Small ones never wait."""

    _SMALL, _TOTAL = 4_000_000, 50_000_000

    def __init__(self) -> None:
        self._turn, self._changed, self._held = threading.Lock(), threading.Condition(), 0

    @contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        if pixels <= self._SMALL:
            yield
            return
        with self._turn, self._changed:
            self._changed.wait_for(lambda: not self._held or self._held + pixels <= self._TOTAL)
            self._held += pixels
        try:
            yield
        finally:
            with self._changed:
                self._held -= pixels
                self._changed.notify_all()


_budget = _Budget()


@contextmanager
def opened(data: Bytes, max_megapixels: float = 100, raw: Raw | None = None) -> Iterator[Picture]:
    """Decode an image. Its share of the memory budget is held until the block ends."""
    if raw:
        _check_size(raw.width, raw.height, max_megapixels)
        if len(data) != (wanted := raw.width * raw.height * 3):
            raise BadImage(f"a {raw.width}x{raw.height} frame has {wanted} bytes, not {len(data)}")
        pixels = np.frombuffer(data, np.uint8).reshape(raw.height, raw.width, 3)
        yield Picture(pixels[..., ::-1] if raw.order == "bgr" else pixels, None)
        return
    data = bytes(data)
    image = header(data)
    _check_size(*image.size, max_megapixels)
    with _budget.holding(image.width * image.height):
        try:
            rgb = _upright(_jpeg(image, data) if image.format in ("JPEG", "MPO") else _rgb(image), image)
        except MemoryError:
            raise TooLarge(f"there is not enough memory for a {image.width}x{image.height} image") from None
        except Exception as error:  # decoders report damage with exceptions of every type
            raise BadImage(f"the {image.format} file is truncated or damaged: {str(error)[:200]}") from None
        image.close()
        yield Picture(rgb, image)


def pixels(data: Bytes, max_megapixels: float = 100) -> np.ndarray:
    with opened(data, max_megapixels) as picture:
        return picture.rgb


def _check_size(width: int, height: int, max_megapixels: float) -> None:
    if width * height > max_megapixels * 1e6:
        raise TooLarge(f"{width}x{height} pixels is past the limit of {max_megapixels:g} megapixels")


@cache
def _heif() -> tuple[str, ...]:
    if not HAS_HEIC:
        return ()
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def header(data: bytes) -> Image.Image:
    """The file opened, but not decoded."""
    heic = data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS
    try:
        return Image.open(io.BytesIO(data), formats=(*(_heif() if heic else ()), *_FORMATS))
    except UnidentifiedImageError:
        raise BadImage(_unidentified(data, heic)) from None
    except Exception as error:
        raise BadImage(f"the file's header is truncated or damaged: {str(error)[:200]}") from None


def _unidentified(data: bytes, heic: bool) -> str:
    if not data:
        return "the file is empty"
    if heic and not _heif():
        return "this is a HEIC file, which needs the 'heic' extra"
    if name := next((name for start, name in _SIGNATURES.items() if re.match(start, data, re.DOTALL)), None):
        return f"the {name} file's header is truncated or damaged"
    what = next(
        (f"this is {name}, " for start, name in _FOREIGN.items() if data[:64].lstrip().startswith(start)), "this is "
    )
    return f"{what}not a JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF image"


def _jpeg(image: Image.Image, data: bytes) -> np.ndarray:
    if image.info.get("progressive") and data.count(b"\xff\xda", 0, len(data)) > _MAX_SCANS + len(data) // 20_000:
        raise ValueError(f"it has more than {_MAX_SCANS} scans")
    if image.mode != "CMYK":
        try:
            return simplejpeg.decode_jpeg(data, "RGB", fastdct=False, fastupsample=False, strict=True)
        except ValueError as error:
            if "premature end" in str(error).lower() and "JPEG file" not in str(error):
                raise  # a scan stops short, and Pillow would paint the rest grey
    return _rgb(image)  # CMYK, rare samplings, and the harmless flaws of some cameras


def _rgb(image: Image.Image) -> np.ndarray:
    image.load()
    peak = 65535.0
    if image.mode in ("I", "F"):  # no fixed range
        highest = float(np.nanmax(np.asarray(image)))
        peak = next((limit for limit in (1.0, 255.0, 65535.0) if highest <= limit), highest)
    rows = max(1, _STRIP // image.width)
    if image.height <= rows:
        return _convert(image, peak)
    rgb = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, rows):
        rgb[top : top + rows] = _convert(image.crop((0, top, image.width, min(top + rows, image.height))), peak)
    return rgb


def _convert(strip: Image.Image, peak: float) -> np.ndarray:
    if strip.mode.startswith(("I", "F")):  # Pillow would clip these to white
        grey = np.nan_to_num(np.asarray(strip, np.float32)).clip(0, peak) * (255 / peak)
        return np.repeat(grey.round().astype(np.uint8)[..., None], 3, 2)
    if strip.has_transparency_data:  # what a viewer sees, on white
        strip = Image.alpha_composite(Image.new("RGBA", strip.size, "white"), strip.convert("RGBA"))
    return np.asarray(strip if strip.mode == "RGB" else strip.convert("RGB"))


def _upright(rgb: np.ndarray, image: Image.Image) -> np.ndarray:
    orientation = 1
    with suppress(Exception):  # damaged metadata does not spoil the picture
        orientation = int(image.getexif().get(ExifTags.Base.Orientation, 1))
    if orientation in (5, 6, 7, 8):
        rgb = rgb.transpose(1, 0, 2)
    return rgb[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
