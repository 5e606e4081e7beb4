"""Pretrained weights from the Hugging Face hub, or from a folder that stands in for it, pinned by checksum."""

import hashlib
import os
import shutil
import tempfile
import urllib.request
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from typing import IO

from ..config import Settings
from ..errors import ModelError
from ..files import create

_FILE = "model.safetensors"


@dataclass(frozen=True)
class Pretrained:
    repository: str
    sha256: str
    size: int

    def path(self, settings: Settings) -> Path:
        return settings.downloads / f"{self.repository.split('/')[1]}.safetensors"

    def intact(self, path: Path) -> bool:
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest() == self.sha256
        except OSError:
            return False

    def pull(self, settings: Settings) -> Path:
        """The verified file, fetched if it is missing or damaged."""
        from tqdm import tqdm

        if self.intact(target := self.path(settings)):
            return target
        try:
            target.parent.parent.mkdir(parents=True, exist_ok=True)
            create(target.parent, folder=True)
            with self._open(settings) as source, tempfile.TemporaryDirectory(dir=target.parent) as folder:
                partial = Path(folder, _FILE)
                with (
                    partial.open("wb") as file,
                    tqdm.wrapattr(file, "write", self.size, desc=self.repository, disable=None) as counted,
                ):
                    shutil.copyfileobj(source, counted)
                if not self.intact(partial):
                    raise ModelError(
                        f"the {_FILE} of {self.repository} does not have the pinned checksum {self.sha256}"
                    )
                partial.chmod(0o644)
                partial.replace(target)
        except (OSError, HTTPException) as error:
            raise ModelError(
                f"cannot fetch {self.repository} ({error}). Offline, put its {_FILE} into a folder and run "
                "`edge-daemon models pull --hub FOLDER`"
            ) from None
        return target

    def _open(self, settings: Settings) -> IO[bytes]:
        if settings.hub:
            places = [settings.hub / self.repository, settings.hub / self.repository.split("/")[1], settings.hub]
            return next((place / _FILE for place in places if (place / _FILE).exists()), places[0] / _FILE).open("rb")
        host = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        response: IO[bytes] = urllib.request.urlopen(f"{host}/{self.repository}/resolve/main/{_FILE}", timeout=120)
        return response


RESNET18 = Pretrained(
    "timm/resnet18.tv_in1k", "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81", 46_807_446
)
RESNET50 = Pretrained(
    "timm/resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb", 102_469_840
)
