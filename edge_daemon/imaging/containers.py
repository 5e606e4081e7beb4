"""Telling a clip from a still, and a whole clip from one cut short, by the file's own structure."""

import os
import re
from pathlib import Path
from typing import BinaryIO

from ..files import start_of

_NOT_VIDEO = (
    b"avif",
    b"avis",
    b"heic",
    b"heix",
    b"hevc",
    b"heim",
    b"heis",
    b"mif1",
    b"msf1",
    b"crx ",
    b"M4A ",
    b"M4B ",
)
_MP4_STARTS = (b"ftyp", b"moov", b"mdat", b"wide")
_MATROSKA, _SEGMENT = b"\x1aE\xdf\xa3", b"\x18S\x80g"
_MJPEG_START = 2**22


def is_video(path: Path) -> bool:
    start = start_of(path, 1024)
    return starts_a_video(start_of(path, _MJPEG_START) if _is_bare_jpeg(start) else start)


def starts_a_video(data: bytes) -> bool:
    """MP4, MOV, WebM, Matroska, AVI, MPEG-TS or a camera's bare MJPEG stream."""
    if _is_bare_jpeg(start := data[:1024]):
        return _repeats(start[:16], data[:_MJPEG_START])
    return (
        (start[4:8] in _MP4_STARTS and start[8:12] not in _NOT_VIDEO)
        or start[:4] == _MATROSKA
        or start[8:12] == b"AVI "
        or start[0:940:188] == b"GGGGG"
    )


def _is_bare_jpeg(start: bytes) -> bool:
    return start[:3] == b"\xff\xd8\xff" and b"Exif\0" not in start and b"MPF\0" not in start


def _repeats(opening: bytes, data: bytes) -> bool:
    """Whether two more frames follow the first, each starting as it does. A photo's thumbnails lie inside it."""
    if data.rfind(opening[1:], 2) < 0:  # the quickest way through a photo
        return False
    return len(re.findall(rb"\xff\xd9[^\xff]{0,200}" + re.escape(opening), data)) >= 2


def cut_short(file: BinaryIO) -> bool:
    """Whether the container promises more bytes than there are. A count of frames would not tell: it is often wrong."""
    size, start = os.fstat(file.fileno()).st_size, os.pread(file.fileno(), 256, 0)
    if start[8:12] == b"AVI ":
        return size < 8 + int.from_bytes(start[4:8], "little") < 2**32 - 1
    if start[:4] == _MATROSKA and 0 < (at := start.find(_SEGMENT) + 4) < 240:
        length = 9 - start[at].bit_length()
        unknown = 2 ** (7 * length) - 1  # as a live recording writes it
        promised = int.from_bytes(start[at : at + length]) & unknown
        return promised != unknown and at + length + promised > size
    at = 0
    while start[4:8] in _MP4_STARTS and at + 8 <= size:
        box = os.pread(file.fileno(), 16, at)
        if (length := int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4])) < 8:
            break
        if (at := at + length) > size:
            return box[4:8] in (b"mdat", b"moov", b"moof")
    return False
