"""What a file says about its own origin. Anyone can write or strip it, so it never moves a score."""

import io
import json
import re
from contextlib import suppress
from importlib.util import find_spec
from typing import Any

from PIL import ExifTags, Image

from ..protocol import Bytes

HAS_C2PA = find_spec("c2pa") is not None

_AI_SOURCES = {"trainedalgorithmicmedia", "compositewithtrainedalgorithmicmedia", "compositesynthetic"}
_SOURCE_TYPE = re.compile(r"digitalsourcetype/(\w{1,60})", re.IGNORECASE)
_BARE_SOURCE_TYPE = re.compile(r"DigitalSourceType(?:=[\"']|>)\s{0,20}(\w{1,60})\s{0,20}[\"'<]")
_FRONT_ENDS = (  # (PNG text key or EXIF field, what its text holds, who writes that)
    ("parameters", "sui_image_params", "SwarmUI"),
    ("parameters", "Steps: ", "Stable Diffusion web UI"),
    ("parameters", '"sampler"', "Fooocus"),
    ("UserComment", "Sampler: ", "Stable Diffusion web UI"),
    ("prompt", "class_type", "ComfyUI"),
    ("workflow", '"nodes"', "ComfyUI"),
    ("invokeai_metadata", "{", "InvokeAI"),
    ("sd-metadata", "{", "InvokeAI"),
    ("Software", "NovelAI", "NovelAI"),
)
_C2PA_OFFLINE = {"verify": {"remote_manifest_fetch": False, "ocsp_fetch": False}}
_QUOTED = 300


def declared(header: Image.Image | None, data: Bytes) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if header is None:
        return found
    for read in (_iptc, _front_end, _c2pa):
        with suppress(Exception):  # damaged metadata declares nothing
            found |= read(header, data)
    if found:
        sources = [found.get("digital_source_type", ""), *found.get("c2pa", {}).get("digital_source_types", ())]
        found["declares_ai"] = "generator" in found or any(source.lower() in _AI_SOURCES for source in sources)
    return found


def _text(value: object) -> str:
    """EXIF's comment starts with eight bytes that name its encoding."""
    if not isinstance(value, bytes):
        return str(value)
    if value.startswith(b"UNICODE\0"):
        return value[8:].decode("utf-16-be", "replace")
    return value.removeprefix(b"ASCII\0\0\0").decode(errors="replace")


def _iptc(header: Image.Image, data: Bytes) -> dict[str, Any]:
    xmp = _text(header.info.get("xmp") or header.info.get("XML:com.adobe.xmp", ""))
    match = _SOURCE_TYPE.search(xmp) or _BARE_SOURCE_TYPE.search(xmp)
    return {"digital_source_type": match[1]} if match else {}


def _front_end(header: Image.Image, data: Bytes) -> dict[str, Any]:
    fields = dict(header.info)
    if "exif" in fields:
        fields["UserComment"] = header.getexif().get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.UserComment, "")
    for key, mark, name in _FRONT_ENDS:
        if mark in (text := _text(fields.get(key, ""))):
            return {"generator": {"software": name, "text": text[:_QUOTED]}}
    return {}


def _c2pa(header: Image.Image, data: Bytes) -> dict[str, Any]:
    if not HAS_C2PA or not ("APP11" in header.app if hasattr(header, "app") else b"jumdc2pa" in bytes(data)):
        return {}
    import c2pa

    kind = "image/jpeg" if header.format == "MPO" else Image.MIME[header.format or ""]
    with (
        c2pa.Context.from_dict(_C2PA_OFFLINE) as context,
        c2pa.Reader(kind, io.BytesIO(data), context=context) as reader,
    ):
        store = json.loads(reader.json())
    active = store["manifests"][store["active_manifest"]]
    assertions = json.dumps([manifest.get("assertions") for manifest in store["manifests"].values()])
    summary = {
        "signer": str(active.get("signature_info", {}).get("issuer", ""))[:_QUOTED],
        "validation": store.get("validation_state", "Unknown"),
        "digital_source_types": sorted(set(_SOURCE_TYPE.findall(assertions)))[:10],
    }
    return {"c2pa": summary}
