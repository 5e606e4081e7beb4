"""What a file says about its own origin. Anyone can write or strip it, so it never moves a score."""

import io
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from ..protocol import Bytes
from . import manifests

_AI_SOURCES = {"trainedalgorithmicmedia", "compositewithtrainedalgorithmicmedia", "compositesynthetic"}
_BARE_SOURCE_TYPE = re.compile(r"DigitalSourceType(?:=[\"']|>)\s{0,20}(\w{1,60})\s{0,20}[\"'<]")
_QUOTE = r"(?:\\?\"|&quot;|&#34;|')"
_GB_FIELD = rf"{_QUOTE}%s{_QUOTE}\s{{0,9}}:\s{{0,9}}{_QUOTE}?([^\"'&\\,}}]{{0,100}})"
_GB_LABEL, _GB_PRODUCER = (re.compile(_GB_FIELD % name) for name in ("Label", "ContentProducer"))
_GB_MEANINGS = {"1": "generated", "2": "possibly generated", "3": "suspected to be generated"}
_TEXTS = ("parameters", "UserComment")  # where PNG and EXIF keep the same text
_FRONT_ENDS = (  # (PNG text keys or EXIF fields, what one of them holds, who writes that), the most particular first
    ((*_TEXTS, "Model"), r"sui_image_params", "SwarmUI"),
    (("prompt", "Model", "Make", "ImageDescription", "UserComment"), r"class_type", "ComfyUI"),
    (("workflow", "Model", "Make", "ImageDescription"), r'^(?i:workflow:)?\s*\{.*"nodes"', "ComfyUI"),
    ((*_TEXTS, "Software"), r'Fooocus v?\d|"metadata_scheme"|^\{.*"sampler"', "Fooocus"),
    (_TEXTS, r"Steps: \d+, ", "Stable Diffusion web UI"),
    (("invokeai_metadata", "sd-metadata"), r"\{", "InvokeAI"),
    (("Software",), r"NovelAI", "NovelAI"),
)
_EXIF_FIELDS = ("Make", "Model", "ImageDescription", "Software")
_QUOTED = 300
_CLIP_ENDS = 2**21  # bytes at each end of a clip, where containers keep their metadata


def declared(header: Image.Image, data: Bytes, trust: str = "") -> dict[str, Any]:
    """Of a still. `trust` holds the certificates, in PEM, whose signers are trusted."""
    kind = "image/jpeg" if header.format == "MPO" else Image.MIME.get(header.format or "", "")
    signed = b"jumdc2pa" in (
        b"".join(part for _, part in header.applist) if hasattr(header, "applist") else bytes(data)
    )
    fields = _guarded(lambda: _fields(header))
    xmp = fields.get("xmp") or fields.get("XML:com.adobe.xmp", "")
    return _summary(
        _source_type(xmp),
        _gb_45438(
            " ".join([fields.get("AIGC", ""), *(t for t in (xmp, fields.get("UserComment", "")) if "AIGC" in t)])
        ),
        _front_end(fields),
        {"c2pa": manifests.read(kind, io.BytesIO(data), trust)} if signed else {},
    )


def of_clip(path: Path, trust: Path | None = None) -> dict[str, Any]:
    with path.open("rb") as file:
        ends = file.read(_CLIP_ENDS)
        file.seek(max(len(ends), os.fstat(file.fileno()).st_size - _CLIP_ENDS))
        text = (ends + file.read(_CLIP_ENDS)).decode("latin-1")
        file.seek(0)
        kind, anchors = "video/avi" if ends[8:12] == b"AVI " else "video/mp4", manifests.trust_list(trust)
        signed = {"c2pa": manifests.read(kind, file, anchors)} if "jumdc2pa" in text else {}
    xmp = text.partition("<x:xmpmeta")[2].partition("</x:xmpmeta>")[0]
    graph = text[max(0, at - 20) :][:_QUOTED] if (at := text.find("class_type")) > 0 else ""
    label = text[at:][:4096] if (at := text.find("AIGC")) > 0 else ""
    return _summary(_source_type(xmp), _gb_45438(label), _front_end({"prompt": graph}), signed)


def _summary(*parts: dict[str, Any]) -> dict[str, Any]:
    if found := {key: value for part in parts for key, value in part.items()}:
        sources = [found.get("digital_source_type", ""), *found.get("c2pa", {}).get("digital_source_types", ())]
        by_source = any(source.lower() in _AI_SOURCES for source in sources)
        found["declares_ai"] = by_source or "generator" in found or "gb_45438" in found
    return found


def _guarded(read: Callable[[], dict[str, str]]) -> dict[str, str]:
    try:
        return read()
    except MemoryError:
        raise
    except Exception:  # damaged metadata declares nothing
        return {}


def _fields(header: Image.Image) -> dict[str, str]:
    def exif() -> dict[str, str]:
        tags = header.getexif()
        found = {name: _text(tags.get(ExifTags.Base[name], "")) for name in _EXIF_FIELDS}
        comments = (each.get(ExifTags.Base.UserComment) for each in (tags.get_ifd(ExifTags.IFD.Exif), tags))
        return found | {"UserComment": _text(next(filter(None, comments), ""))}

    own = {str(key): _text(value) for key, value in header.info.items() if key not in ("exif", "icc_profile")}
    return (_guarded(exif) if "exif" in header.info else {}) | own


def _text(value: object) -> str:
    """EXIF's comment starts with eight bytes that name its encoding. Writers disagree on UTF-16's byte order."""
    if not isinstance(value, bytes):
        return str(value)
    if value.startswith(b"UNICODE\0"):
        little = value[9::2].count(0) > value[8::2].count(0)
        return value[8:].decode("utf-16-le" if little else "utf-16-be", "replace")
    return value.removeprefix(b"ASCII\0\0\0").decode(errors="replace")


def _source_type(xmp: str) -> dict[str, Any]:
    match = manifests.SOURCE_TYPE.search(xmp) or _BARE_SOURCE_TYPE.search(xmp)
    return {"digital_source_type": match[1]} if match else {}


def _gb_45438(text: str) -> dict[str, Any]:
    """China's label for generated content: a JSON object under the name AIGC."""
    if not (label := _GB_LABEL.search(text)) or label[1] not in _GB_MEANINGS:
        return {}
    producer = _GB_PRODUCER.search(text)
    return {"gb_45438": {"label": _GB_MEANINGS[label[1]], "producer": producer[1] if producer else ""}}


def _front_end(fields: Mapping[str, str]) -> dict[str, Any]:
    for keys, mark, name in _FRONT_ENDS:
        for text in filter(None, map(fields.get, keys)):
            if re.search(mark, text, re.DOTALL):
                return {"generator": {"software": name, "text": text[:_QUOTED]}}
    return {}
