"""The operations that `Client` and `Detector` share. Each returns the reply of docs/protocol.md, or raises."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

from .. import files
from ..errors import EdgeDaemonError, TooLarge
from ..protocol import DEFAULT_PROFILE, MAX_FRAME, MAX_PROFILE_BYTES, Bytes, Reply


@dataclass(frozen=True)
class Frame:
    """A camera's unencoded frame. `pixels` is any buffer, such as a NumPy array.

    `order` is rgb, bgr, rgba, bgra, grey, yuv420, nv12 or yuyv. `stride` is the bytes from one row to the next, where
    rows are padded. `colours` is bt601, bt709 or jpeg, for the last three.
    """

    pixels: Bytes
    width: int
    height: int
    order: str = "rgb"
    stride: int | None = None
    colours: str | None = None


File: TypeAlias = Bytes | os.PathLike[str] | str
Progress: TypeAlias = Callable[[int, int], object]


class Api(ABC):
    @abstractmethod
    def request(self, header: dict[str, Any], frames: Sequence[Bytes] = (), progress: Progress | None = None) -> Reply:
        """Carry out one request. Files that come back with the reply are under its key `frames`."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def ping(self) -> Reply:
        return self.request({"op": "ping"})

    def status(self) -> Reply:
        return self.request({"op": "status"})

    def classify(
        self,
        image: File | Frame | None = None,
        profile: str | None = None,
        *,
        image_id: str | None = None,
        faces: bool = False,
        require_face: bool = False,
        boxes: Sequence[Sequence[float]] | None = None,
        video: bool = False,
        reference: str | None = None,
        via: str | None = None,
        cache: bool = True,
    ) -> Reply:
        """Judge an image (bytes, a path or a Frame), or one that is already known by its `image_id`.

        With `faces`, smaller faces are searched for too; `boxes` (x, y, width, height) take the search's place. With
        `require_face`, a picture with no face to judge is unsure. `video` says that it is a frame of compressed video.
        The history keeps `reference`, your own name for the image, and `via`, on whose behalf you ask.
        Turn `cache` off for an image that will not come again, such as a camera's frame.
        """
        fields, frames = (dict[str, Any](), []) if image is None else _image(image)
        fields |= {"faces": faces, "require_face": require_face, "video": video, "via": via}
        fields["reference"] = reference and files.printable(reference)[-256:]
        if not cache:
            fields["cache"] = False
        if boxes is not None:
            fields["boxes"] = [[float(value) for value in box] for box in boxes]
        return self.request({"op": "classify", "profile": profile, "image_id": image_id, **fields}, frames)

    def submit(self, image: File | Frame) -> str:
        """Have an image's features extracted ahead of time, and return its id."""
        fields, frames = _image(image)
        return str(self.request({"op": "submit", **fields}, frames)["image_id"])

    def enroll(
        self,
        examples: Mapping[str, Sequence[File]],
        profile: str = DEFAULT_PROFILE,
        *,
        replace: bool = False,
        dry_run: bool = False,
        strict: bool = False,
        progress: Progress | None = None,
    ) -> Reply:
        """Add examples by label, such as `{"real": [...], "sdxl": [...]}`: all of them, or none.

        With `strict`, a label that looks wrong as a whole is refused, and not only warned of.
        """
        pairs = [(label, file) for label, members in examples.items() for file in members]
        names = [files.printable(Path(file)) if isinstance(file, str | os.PathLike) else "" for _, file in pairs]
        header = {"op": "enroll", "profile": profile, "labels": [label for label, _ in pairs], "names": names}
        frames, room = [], MAX_PROFILE_BYTES
        for name, (_, file) in zip(names, pairs, strict=True):
            try:
                frames.append(_bytes(file))
                if (room := room - len(frames[-1])) < 0:
                    raise TooLarge(f"with it, the files are past a profile's {MAX_PROFILE_BYTES >> 20} MB")
            except EdgeDaemonError as error:
                raise type(error)(f"{name}: {error}") from None
        return self.request(header | {"replace": replace, "dry_run": dry_run, "strict": strict}, frames, progress)

    def profiles(self) -> list[Reply]:
        return list(self.request({"op": "profiles"})["profiles"])

    def examples(self, profile: str = DEFAULT_PROFILE) -> list[Reply]:
        return list(self.request({"op": "profiles", "profile": profile})["examples"])

    def remove(self, profile: str, examples: Sequence[str] | None = None, *, dry_run: bool = False) -> Reply:
        """Remove a whole profile, or the examples that are given by name or by the start of an id."""
        chosen = None if examples is None else list(examples)
        return self.request({"op": "remove", "profile": profile, "examples": chosen, "dry_run": dry_run})

    def relabel(self, profile: str, examples: Sequence[str], label: str, *, dry_run: bool = False) -> Reply:
        fields = {"profile": profile, "examples": list(examples), "label": label, "dry_run": dry_run}
        return self.request({"op": "relabel", **fields})

    def rollback(self, profile: str = DEFAULT_PROFILE, *, redo: bool = False) -> Reply:
        """Undo a profile's last change, or with `redo` make an undone one again."""
        return self.request({"op": "rollback", "profile": profile, "redo": redo})

    def explain(self, image: File, profile: str | None = None) -> Reply:
        """The verdict with its grounds, and under `picture` a PNG that shows them."""
        reply = self.request({"op": "explain", "profile": profile}, [_bytes(image)])
        reply["picture"] = reply.pop("frames")[0]
        return reply

    def history(self, **search: Any) -> Reply:
        """A page of past verdicts, newest first. The search's fields are those of docs/protocol.md."""
        return self.request({"op": "history", **search})

    def purge(self) -> Reply:
        """Forget every cached record and the history, in memory and on disk."""
        return self.request({"op": "purge"})


def _bytes(file: File) -> Bytes:
    if isinstance(file, str | os.PathLike):
        return files.read(Path(file), MAX_FRAME)
    view = memoryview(file)
    return file if isinstance(file, bytes) else view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def _image(image: File | Frame) -> tuple[dict[str, Any], list[Bytes]]:
    if isinstance(image, Frame):
        layout = {name: value for name, value in vars(image).items() if name != "pixels" and value is not None}
        return {"raw": layout}, [_bytes(image.pixels)]
    return {}, [_bytes(image)]
