"""Pretrained weights from the Hugging Face hub, or from a folder that stands in for it, pinned by checksum."""

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from ..config import Settings
from ..errors import ModelError
from ..files import create, replacing

_FILE = "model.safetensors"


def _checksum(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


@dataclass(frozen=True)
class Pretrained:
    repository: str
    sha256: str
    size: int

    def path(self, settings: Settings) -> Path:
        return settings.downloads / f"{self.repository.split('/')[1]}.safetensors"

    def present(self, settings: Settings) -> bool:
        return _checksum(self.path(settings)) == self.sha256

    def pull(self, settings: Settings) -> Path:
        """The verified file, fetched if it is missing or damaged."""
        target = self.path(settings)
        if self.present(settings):
            return target
        try:
            target.parent.parent.mkdir(parents=True, exist_ok=True)
            create(target.parent, folder=True)
            with tempfile.TemporaryDirectory(dir=target.parent) as folder:
                source = self._from_folder(settings.hub) if settings.hub else self._from_hub(Path(folder))
                source.open("rb").close()
                if _checksum(source) != self.sha256:
                    raise ModelError(
                        f"the {_FILE} of {self.repository} does not have the pinned checksum {self.sha256}"
                    )
                with replacing(target, 0o644) as file:
                    self._install(source, file, target)
        except OSError as error:
            raise ModelError(
                f"cannot fetch {self.repository} ({error}). Offline, put its {_FILE} into a folder and run "
                "`edge-daemon models pull --hub FOLDER`"
            ) from None
        return target

    def _install(self, source: Path, file: BinaryIO, target: Path) -> None:
        with source.open("rb") as original:
            shutil.copyfileobj(original, file)

    def _from_folder(self, hub: Path) -> Path:
        places = [hub / self.repository, hub / self.repository.split("/")[1], hub]
        return next((place / _FILE for place in places if (place / _FILE).exists()), places[0] / _FILE)

    def _from_hub(self, folder: Path) -> Path:
        """With the hub's own library, which knows its tokens, mirrors, offline mode and cache."""
        os.environ.setdefault("HF_HUB_DISABLE_XET", "1")  # its buffers are larger than a board's memory
        import huggingface_hub

        cached = huggingface_hub.try_to_load_from_cache(self.repository, _FILE)
        if isinstance(cached, str) and _checksum(Path(cached)) == self.sha256:
            return Path(cached)
        try:
            return Path(huggingface_hub.hf_hub_download(self.repository, _FILE, local_dir=folder))
        except Exception as error:  # its own errors, and those of its HTTP library
            offline = huggingface_hub.constants.HF_HUB_OFFLINE
            raise OSError("HF_HUB_OFFLINE is set" if offline else str(error).strip().partition("\n")[0]) from None


@dataclass(frozen=True)
class Converted(Pretrained):
    """Kept only as the 8-bit ONNX that is made of it, with that file's checksum beside it."""

    architecture: str  # its name in `features.transformers`

    def path(self, settings: Settings) -> Path:
        return super().path(settings).with_suffix(".onnx")

    def present(self, settings: Settings) -> bool:
        note = self.path(settings).with_suffix(".sha256")
        return os.path.isfile(note) and note.read_bytes() == self._note(_checksum(self.path(settings)))

    def _install(self, source: Path, file: BinaryIO, target: Path) -> None:
        from safetensors import safe_open

        from ..features import transformers

        with safe_open(source, "np") as weights:
            file.write(model := transformers.convert(getattr(transformers, self.architecture), weights.get_tensor))
        with replacing(target.with_suffix(".sha256"), 0o644) as note:
            note.write(self._note(hashlib.sha256(model).hexdigest()))

    def _note(self, checksum: str | None) -> bytes:
        return f"{checksum} from {self.sha256}\n".encode()


RESNET18 = Pretrained(
    "timm/resnet18.tv_in1k", "694f673df6520a3158624e8a89af086f59923ee4cd7436fe5bc3bc71d295ad81", 46_807_446
)
RESNET50 = Pretrained(
    "timm/resnet50.a1_in1k", "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb", 102_469_840
)
MOBILENET = Pretrained(
    "timm/mobilenetv4_conv_small.e2400_r224_in1k",
    "7a7102ec18f62bbfb555b6fe829bbb5af749516b84174926c29ffdfdfc03aec4",
    15_223_016,
)
SIGLIP = Converted(
    "google/siglip2-base-patch16-224",
    "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
    1_500_800_904,
    "SIGLIP",
)
DINO = Converted(
    "facebook/dinov2-small", "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1", 88_249_960, "DINO"
)
