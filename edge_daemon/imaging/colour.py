"""From a file's own colour space to sRGB, so that the same colours get the same verdict."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_SRGB = ImageCms.createProfile("sRGB")
_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}
_LARGEST_KEPT = 2**20


def transform(image: Image.Image) -> ImageCms.ImageCmsTransform | None:
    """None where there is no profile, where it is sRGB's, or where it is broken or not for these pixels."""
    profile = image.info.get("icc_profile")
    if not profile or not isinstance(profile, bytes):
        return None
    mode = "CMYK" if image.mode == "CMYK" else "L" if Image.getmodebase(image.mode) == "L" else "RGB"
    return (_build if len(profile) <= _LARGEST_KEPT else _build.__wrapped__)(profile, mode)


@lru_cache(8)
def _build(data: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        profile = ImageCms.ImageCmsProfile(io.BytesIO(data))
        if _MODES.get(profile.profile.xcolor_space) != mode:
            return None
        flags = (
            ImageCms.Flags.NOCACHE | ImageCms.Flags.BLACKPOINTCOMPENSATION
        )  # without its cache, threads can share it
        built = ImageCms.buildTransform(profile, _SRGB, mode, "RGB", ImageCms.Intent.RELATIVE_COLORIMETRIC, flags=flags)
    except (OSError, ValueError, ImageCms.PyCMSError):  # viewers ignore such a profile too
        return None
    levels = np.arange(0, 256, 51, dtype=np.uint8)
    chart = Image.fromarray(np.stack(np.meshgrid(levels, levels, levels), -1).reshape(1, -1, 3)).convert(mode)
    moved = np.abs(np.asarray(built.apply(chart), int) - np.asarray(chart.convert("RGB")))
    return built if moved.mean() > 0.5 else None
