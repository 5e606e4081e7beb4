"""A profile as one file: a ZIP of its originals, each named by its SHA-256, and a manifest with their labels."""

import hashlib
import json
import os
import tempfile
import zipfile
import zlib
from pathlib import Path

import msgspec

from ..errors import BadRequest, TooLarge
from ..protocol import MAX_CONTROL_HEADER, MAX_PROFILE_BYTES, Reply
from .api import Api, Progress

FORMAT = 1


class _Entry(msgspec.Struct):
    id: str
    label: str
    name: str


class _Manifest(msgspec.Struct):
    format: int
    profile: str
    examples: list[_Entry]


def export_profile(api: Api, profile: str, path: Path) -> int:
    reply = api.request({"op": "export", "profile": profile})
    manifest = _Manifest(FORMAT, profile, msgspec.convert(reply["examples"], list[_Entry]))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:  # an older backup stays until this one is whole
        with (partial := Path(folder, "profile.zip")).open("wb") as file:
            partial.chmod(0o600)
            with zipfile.ZipFile(file, "w") as archive:
                archive.writestr("manifest.json", msgspec.json.encode(manifest))
                for entry, data in zip(manifest.examples, reply["frames"], strict=True):
                    archive.writestr(f"images/{entry.id}", _checked(entry, data))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    return len(manifest.examples)


def import_profile(
    api: Api,
    path: Path,
    profile: str | None = None,
    *,
    replace: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Reply:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.getinfo("manifest.json").file_size > MAX_CONTROL_HEADER:
                raise TooLarge(f"the manifest of {path} is larger than any profile's")
            fields = json.loads(archive.read("manifest.json"))
            if fields["format"] > FORMAT:
                raise BadRequest(
                    f"{path} has format {fields['format']}, and this edge-daemon reads up to {FORMAT}: upgrade it"
                )
            manifest = msgspec.convert(fields, _Manifest)
            if sum(archive.getinfo(f"images/{entry.id}").file_size for entry in manifest.examples) > MAX_PROFILE_BYTES:
                raise TooLarge(f"{path} holds more than a profile's {MAX_PROFILE_BYTES >> 20} MB")
            frames = [_checked(entry, archive.read(f"images/{entry.id}")) for entry in manifest.examples]
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise BadRequest(f"{path} is damaged, or is not an exported profile: {error}") from None
    header = {"op": "import", "profile": profile or manifest.profile, "replace": replace, "dry_run": dry_run}
    columns = {
        "labels": [entry.label for entry in manifest.examples],
        "names": [entry.name for entry in manifest.examples],
    }
    return api.request(header | columns, frames, progress)


def _checked(entry: _Entry, data: bytes) -> bytes:
    if hashlib.sha256(data).hexdigest() != entry.id:
        raise BadRequest(f"the example {entry.name or entry.id} is damaged: its checksum differs")
    return data
