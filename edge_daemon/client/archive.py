"""A profile as one file: a ZIP of its originals, each named by its SHA-256, and a manifest with their labels."""

import hashlib
import io
import itertools
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import msgspec

from ..errors import BadRequest, TooLarge
from ..files import replacing
from ..protocol import MAX_CONTROL_HEADER, MAX_PROFILE_BYTES, Lazy, Reply
from .api import Api, Progress

FORMAT = 1
_BATCH = 2**24


class _Entry(msgspec.Struct):
    id: str
    label: str
    name: str


class _Manifest(msgspec.Struct):
    format: int
    profile: str
    examples: list[_Entry]


class _Pipe(io.RawIOBase):
    def __init__(self) -> None:
        self.written: list[bytes] = []

    def write(self, data: Any) -> int:
        self.written.append(bytes(data))
        return len(data)

    def drain(self) -> list[bytes]:
        written, self.written = self.written, []
        return written


def pieces(api: Api, profile: str, examples: list[Reply]) -> Iterator[bytes]:
    """The file as a stream. A few examples are fetched at a time, so that neither side holds the whole profile."""
    manifest, pipe = _Manifest(FORMAT, profile, msgspec.convert(examples, list[_Entry])), _Pipe()
    ends = itertools.accumulate(example["bytes"] for example in examples)
    with zipfile.ZipFile(pipe, "w") as archive:
        archive.writestr("manifest.json", msgspec.json.encode(manifest))
        for _, group in itertools.groupby(zip(ends, manifest.examples, strict=True), lambda pair: pair[0] // _BATCH):
            entries = [entry for _, entry in group]
            reply = api.request({"op": "export", "profile": profile, "examples": [entry.id for entry in entries]})
            for entry, data in zip(entries, reply["frames"], strict=True):
                archive.writestr(f"images/{entry.id}", _checked(entry, data))
            yield from pipe.drain()
    yield from pipe.drain()


def export_profile(api: Api, profile: str, path: Path) -> int:
    examples = api.examples(profile)
    with replacing(path) as file:  # an older backup stays until this one is whole
        file.writelines(pieces(api, profile, examples))
    return len(examples)


def import_profile(
    api: Api,
    file: Path | BinaryIO,
    profile: str | None = None,
    *,
    replace: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Reply:
    path = str(file) if isinstance(file, Path) else "the file"
    with _reading(path):
        archive = zipfile.ZipFile(file)
    with archive:
        with _reading(path):
            if archive.getinfo("manifest.json").file_size > MAX_CONTROL_HEADER:
                raise TooLarge(f"the manifest of {path} is larger than any profile's")
            fields = json.loads(archive.read("manifest.json"))
            if fields["format"] > FORMAT:
                raise BadRequest(
                    f"{path} has format {fields['format']}, and this edge-daemon reads up to {FORMAT}: upgrade it"
                )
            manifest = msgspec.convert(fields, _Manifest)
            entries = manifest.examples
            sizes = [archive.getinfo(f"images/{entry.id}").file_size for entry in entries]
        if sum(sizes) > MAX_PROFILE_BYTES:
            raise TooLarge(f"{path} holds more than a profile's {MAX_PROFILE_BYTES >> 20} MB")

        def read(number: int) -> bytes:
            with _reading(path):
                return _checked(entries[number], archive.read(f"images/{entries[number].id}"))

        header = {"op": "import", "profile": profile or manifest.profile, "replace": replace, "dry_run": dry_run}
        columns = {"labels": [entry.label for entry in entries], "names": [entry.name for entry in entries]}
        return api.request(header | columns, Lazy(sizes, read), progress)


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise BadRequest(f"{path} is damaged, or is not an exported profile: {error}") from None


def _checked(entry: _Entry, data: bytes) -> bytes:
    if hashlib.sha256(data).hexdigest() != entry.id:
        raise BadRequest(f"the example {entry.name or entry.id} is damaged: its checksum differs")
    return data
