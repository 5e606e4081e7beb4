"""Decoding JPEG, and telling damage from the harmless flaws of some cameras.

libjpeg paints on through both, and only warns. It is made to stop at its first warning, so a file that draws one is
rid of what is harmless and tried again: an early flaw must not hide later damage.
"""

import re
from collections.abc import Iterator

import numpy as np
import simplejpeg
from PIL import Image

_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")  # of a segment that has a length
_SCAN, _ADOBE, _END = 0xDA, 0xEE, b"\xff\xd9"
_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_MAX_SCANS = 500  # a progressive JPEG has about ten, and each costs a pass over the image
_MAX_SEGMENTS = 5000
_SLACK = 64  # bytes that some encoders leave after their data
_GAP = bytes(512)  # what a lost sector leaves


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each segment, up to the first scan's header."""
    at = 2
    for _ in range(_MAX_SEGMENTS):
        if not (found := _MARKER.search(data, at)):
            return
        at = found.end() + int.from_bytes(data[found.end() : found.end() + 2])
        yield found[0][1], found.start(), at
        if found[0][1] == _SCAN:
            return


def unsupported(data: bytes) -> str | None:
    for marker, start, _ in _segments(data):
        if marker in _FRAMES and (bits := data[start + 4 : start + 5]) in (b"\x0c", b"\x0e", b"\x10"):
            return f"a {bits[0]}-bit JPEG"
    return None


def in_one_pass(image: Image.Image, data: bytes) -> bool:
    """Whether its first scan holds everything. Otherwise libjpeg keeps all the coefficients until the last."""
    channels = next((data[start + 4] for marker, start, _ in _segments(data) if marker == _SCAN), 0)
    return not image.info.get("progressive") and channels == len(image.getbands())


def decode(image: Image.Image, data: bytes, scale: int) -> np.ndarray | None:
    """RGB, `scale` times smaller; or None for a sound file that Pillow must decode. ValueError for a damaged one."""
    size = {"min_width": -(-image.width // scale), "min_height": -(-image.height // scale)} if scale > 1 else {}
    if image.info.get("progressive") and data.count(b"\xff\xda") > _MAX_SCANS + len(data) // 20_000:
        raise ValueError(f"it has more than {_MAX_SCANS} scans")
    if _lost_sector(image, data):
        raise ValueError("a part of it is zeroed")
    try:
        return _strictly(image, data, size)
    except ValueError:
        data = _tidied(image, data)
    try:
        return _strictly(image, data, size)
    except ValueError as error:
        if "subsampling" in str(error):  # a rare one, which only Pillow's decoder takes
            return None
        spare = re.search(r"(\d+) extraneous bytes before marker 0x(..)", str(error))
        if not spare or not _is_padding(data, int(spare[1]), spare[2] == "d9"):
            raise
    return None if image.mode == "CMYK" else simplejpeg.decode_jpeg(data, "RGB", strict=False, **size)


def _strictly(image: Image.Image, data: bytes, size: dict[str, int]) -> np.ndarray | None:
    if image.mode == "CMYK":
        simplejpeg.decode_jpeg(data, "CMYK", min_factor=8, min_width=1, min_height=1, strict=True)
        return None
    return simplejpeg.decode_jpeg(data, "RGB", fastdct=False, fastupsample=False, strict=True, **size)


def _tidied(image: Image.Image, data: bytes) -> bytes:
    """Without metadata or stray bytes in its header, with a sequential scan's fixed fields, and with an end marker."""
    kept = [data[:2]]
    for marker, start, end in _segments(data):
        if marker == _SCAN:
            fields = data[end - 3 : end] if image.info.get("progressive") else b"\0\x3f\0"
            kept += [data[start : end - 3], fields, data[end:]]
        elif marker < 0xE0 or marker == _ADOBE:
            kept.append(data[start:end])
    return b"".join([*kept, _END])


def _is_padding(data: bytes, count: int, at_the_end: bool) -> bool:
    """Damage leaves spare bytes too, since the decoder loses its place. Those are many, and are not all alike."""
    scan = data[max(end for _, _, end in _segments(data)) :].partition(_END)[0]
    body = scan.rstrip(b"\xff").rstrip(scan.rstrip(b"\xff")[-1:])
    if at_the_end and count <= len(scan) - len(body) + _SLACK // 8:
        return True
    return count <= _SLACK


def _lost_sector(image: Image.Image, data: bytes) -> bool:
    """libjpeg may decode zeros without a word. An encoder writes so many in a row only for blocks that are flat."""
    segments = list(_segments(data))
    start = segments[-1][2] if segments else 0
    if data.find(_GAP, start) < 0:
        return False
    scans = data[segments[-1][1] :].partition(_END)[0].rstrip(b"\xff").rstrip(b"\0")
    if image.info.get("progressive"):  # only its scans of the blocks' means can be that plain
        headed = (scan for scan in scans.split(b"\xff\xda") if len(scan) > 20)
        return any(_GAP in scan and scan[int.from_bytes(scan[:2]) - 3 :][:1] != b"\0" for scan in headed)
    return _GAP in scans and not _flat_is_zeros(
        b"".join(data[s + 4 : e] for marker, s, e in segments if marker == 0xC4)
    )


def _flat_is_zeros(tables: bytes) -> bool:
    """Whether each Huffman table's code of zeros stands for "no change" or "end of block"."""
    at = 0
    while at + 17 < len(tables):
        if tables[at + 17]:
            return False
        at += 17 + sum(tables[at + 1 : at + 17])
    return at > 0
