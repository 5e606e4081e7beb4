"""A model on disk: a folder of files, and a `model.json` that holds their checksums and the model's constants."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..errors import ModelError
from ..files import replacing

FORMAT = 2
# What the keys that format 2 added were for every model of format 1 that has blocks.
_FORMAT_1 = {
    "finder": "haar",
    "experts": {
        "picture": {
            "adapter": "adapter.npz",
            "head": "head.npz",
            "blocks": [
                ["scene", {"kind": "centre_means", "network": "scene.onnx"}],
                ["detail", {"kind": "detail", "network": "detail.onnx"}],
                ["residual", {"kind": "residual_statistics"}],
                ["priors", {"kind": "priors", "centre": 176}],
            ],
        }
    },
}
_HERE = Path(__file__).parents[1]
SHIPPED = _HERE / "models" if (_HERE / "models").is_dir() else _HERE.parent / "models"  # in a wheel, or in a checkout


class Bundle:
    def __init__(self, folder: Path | None, engine: str) -> None:
        self.folder = folder or SHIPPED / engine
        self._advice = "copy or train it again" if folder else "reinstall edge-daemon"
        try:
            self.info: dict[str, Any] = json.loads((self.folder / "model.json").read_bytes())
            self.checksum: str = self.info.pop("checksum")
        except OSError as error:
            raise ModelError(
                f"{self.folder} is not a model folder: cannot read its model.json ({error.strerror})"
            ) from None
        except (ValueError, KeyError, TypeError, AttributeError):
            self.checksum, self.info = "", {}
        if self.checksum != _checksum(self.info):
            raise ModelError(f"{self.folder / 'model.json'} is damaged: {self._advice}")
        if self.info["engine"] != engine:
            raise ModelError(f"{self.folder} is a model for the {self.info['engine']} engine, not for {engine}")
        if self.info["format"] > FORMAT:
            raise ModelError(f"{self.folder} needs a newer edge-daemon")
        if self.info["format"] == 1:
            self.info |= _FORMAT_1

    def read(self, name: str) -> bytes:
        try:
            data = (self.folder / name).read_bytes()
        except OSError as error:
            raise ModelError(f"cannot read {self.folder / name} ({error.strerror}): {self._advice}") from None
        if hashlib.sha256(data).hexdigest() != self.info["files"][name]:
            raise ModelError(f"{self.folder / name} is damaged: {self._advice}")
        return data

    def verify(self) -> int:
        """Check every file, and return their size."""
        return sum(len(self.read(name)) for name in self.info["files"])


def checksum(model: Path | None, engine: str) -> str:
    """Names a model by its content: a folder, or a bare network's file."""
    if model and model.is_file():
        with model.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return Bundle(model, engine).checksum


def write(folder: Path, engine: str, files: Mapping[str, bytes], **info: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        with replacing(folder / name, 0o644) as file:
            file.write(data)
    checksums = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    info = json.loads(json.dumps({"format": FORMAT, "engine": engine, "files": checksums, **info}))
    with replacing(folder / "model.json", 0o644) as file:
        file.write(json.dumps(info | {"checksum": _checksum(info)}, indent=1).encode() + b"\n")


def _checksum(info: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(info, sort_keys=True).encode()).hexdigest()
