"""Telling what a file is, and opening it without decoding it."""

import io
import re
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec

from PIL import Image, PngImagePlugin, TiffImagePlugin, UnidentifiedImageError

from ..errors import BadImage, TooLarge
from . import avif, jpeg

warnings.filterwarnings("ignore", module=r"PIL\.")  # about damaged metadata, which must not reach a log
PngImagePlugin.MAX_TEXT_CHUNK = max(PngImagePlugin.MAX_TEXT_CHUNK, 2**25)  # editors write megabytes of XMP and ICC

HAS_HEIC = find_spec("pillow_heif") is not None

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_HEIC_BRANDS = (b"heic", b"heix", b"hevc", b"heim", b"heis", b"mif1", b"msf1")
_RAW = "a camera's raw file"
_FOREIGN = {
    rb"\s*%PDF": "a PDF",
    rb"PK\x03\x04": "a ZIP archive",
    rb"(\xef\xbb\xbf)?\s*<": "HTML, SVG or XML text",
    rb"version https://git-lfs": "a Git LFS pointer",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL image",
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": "a JPEG 2000 image",
    rb"II\xbc": "a JPEG XR image",
    rb"8BPS": "a Photoshop document",
    rb"v/1\x01": "an OpenEXR image",
    rb"qoif": "a QOI image",
    rb"II\*\0....CR|IIR[OS]|MMOR|IIU\0|FUJIFILMCCD|....ftypcrx |FOVb": _RAW,
    rb"....ftypM4[AB] |ID3|fLaC|OggS|RIFF....WAVE": "sound",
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
_SUBFILE_TYPE, _DNG_VERSION = 254, 50706


def admit(megapixels: float) -> None:
    """Pillow refuses twice its own limit. That stays on, since only it can stop an AVIF that understates its size."""
    if Image.MAX_IMAGE_PIXELS is not None:
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, int(megapixels * 1e6 / 2) + 1)


def header(data: bytes, max_megapixels: float = 100) -> Image.Image:
    """The file opened, but not decoded."""
    if foreign := _match(_FOREIGN, data) or _raw_tiff(data):
        raise BadImage(_not_an_image(foreign))
    brands = data[8 : min(int.from_bytes(data[:4]), 256)] if data[4:8] == b"ftyp" else b""
    heic = brands[:4] in _HEIC_BRANDS and b"avif" not in brands and b"avis" not in brands
    if heic and not HAS_HEIC:
        raise BadImage("this is a HEIC file, which needs the 'heic' extra")
    try:
        readable = avif.mended(data) if brands and not heic else data
        return Image.open(io.BytesIO(readable), formats=_heif() if heic else _FORMATS)
    except UnidentifiedImageError:
        raise BadImage(_unidentified(data)) from None
    except Image.DecompressionBombError:
        raise TooLarge(f"the picture is past the limit of {max_megapixels:g} megapixels") from None
    except MemoryError:
        raise
    except Exception as error:
        raise BadImage(f"the file's header is truncated or damaged: {str(error)[:200]}") from None


@cache
def _heif() -> tuple[str, ...]:
    import pillow_heif

    pillow_heif.register_heif_opener()
    return ("HEIF",)


def _match(names: dict[bytes, str], data: bytes) -> str | None:
    return next((name for start, name in names.items() if re.match(start, data[:64], re.DOTALL)), None)


def _raw_tiff(data: bytes) -> str | None:
    """DNG, NEF, ARW and their kin are TIFFs whose first image is a preview, which must not be judged for the photo."""
    if data[:4] in (b"II*\0", b"MM\0*"):
        with suppress(Exception):  # Pillow will name the damage
            tags, file = TiffImagePlugin.ImageFileDirectory_v2(data[:8]), io.BytesIO(data)
            file.seek(tags.next)
            tags.load(file)
            if _DNG_VERSION in tags or tags.get(_SUBFILE_TYPE, 0) & 1:
                return f"{_RAW} (DNG, NEF or the like) or a TIFF that starts with a preview"
    return None


def _not_an_image(what: str | None) -> str:
    start = f"this is {what}, which is not supported:" if what else "this is"
    return f"{start} not a JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF image"


def _unidentified(data: bytes) -> str:
    if not data:
        return "the file is empty"
    name = _match(_SIGNATURES, data)
    if name == "JPEG" and (kind := jpeg.unsupported(data)):
        return f"this is {kind}, which is not supported"
    if name == "TIFF":
        return "the TIFF file's header is truncated or damaged, or its kind of pixel is not supported"
    return f"the {name} file's header is truncated or damaged" if name else _not_an_image(None)
