"""Asking about one file, and printing the answer: what `classify` and `watch` share."""

import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from .. import config, files
from ..errors import BadRequest, EdgeDaemonError, NotReady, TooLarge, UnknownProfile
from ..imaging import containers
from .output import complain, say

if TYPE_CHECKING:
    from ..client.api import Api

Reply = dict[str, Any]

FRAMES = 16
_MARKS = {"real": ".", "unsure": "?", "fake": "F"}

profile_option = click.option(
    "--profile", metavar="NAME", help="The profile.  [default: 'default', or else the built-in one]"
)


class Question(NamedTuple):
    profile: str | None
    faces: bool
    require_face: bool


def question(command: Callable[..., Any]) -> Callable[..., Any]:
    """The options that make a `Question`."""
    smaller = "Search for smaller faces too, down to a thirtieth of the picture."
    command = click.option("--require-face", is_flag=True, help="A picture with no face to judge is unsure.")(command)
    return profile_option(click.option("--faces", is_flag=True, help=smaller)(command))


def asker(api: "Api", asked: Question, flags: dict[str, Any], frames: int = FRAMES) -> Callable[[Path], Reply]:
    read, trust, fields = reader(api), cache(lambda: config.load(**flags).trust_list), asked._asdict()

    def ask(path: Path) -> Reply:
        if containers.is_video(path):
            from ..service import clips

            return clips.classify(api, path, frames=frames, trust=trust(), reference=str(path), **fields)
        return api.classify(read(path), reference=str(path), **fields)

    return ask


def attempt(ask: Callable[[Path], Reply], path: Path) -> Reply:
    """A file's own failure is its reply."""
    try:
        return ask(path)
    except (NotReady, UnknownProfile, BadRequest):
        raise
    except EdgeDaemonError as error:
        return {"ok": False, "error": {"code": error.code, "message": str(error)}}


def reader(api: "Api") -> Callable[[Path], bytes]:
    """Reads a file, unless it is larger than the daemon takes. Only a large file makes it ask what that is."""
    limit = cache(lambda: int(api.status()["max_image_mb"] * config.MB))

    def read(path: Path) -> bytes:
        if str(path) == "-":
            if len(data := sys.stdin.buffer.read(limit() + 1)) > limit():
                raise TooLarge(f"standard input is larger than the limit of {limit() / config.MB:g} MB")
            return data
        return files.read(path, config.MB if os.path.isfile(path) and path.stat().st_size <= config.MB else limit())

    return read


def summary(reply: Reply) -> str:
    note = reply["generator"] or (reply["reason"] or "").replace("_", " ")
    return f"{reply['verdict']:6}  p_fake {reply['p_fake']:.2f}  {note:14}"


def print_reply(path: str, reply: Reply) -> None:
    if not reply["ok"]:
        complain(f"{path!r}: {reply['error']['message']}" if "\n" in path else f"{path}: {reply['error']['message']}")
        return
    declared, notes = reply["provenance"], ""
    if declared.get("declares_ai"):
        notes = "  (declares that AI made it)"
    elif declared.get("c2pa", {}).get("validation") == "Unread":
        notes = f"  (has a C2PA manifest that was not read: {declared['c2pa']['problems'][0]})"
    say(f"{summary(reply)}  {path}{notes}")
    for face in reply.get("faces", ()):
        if face["reason"] not in ("not_judged", "too_small"):
            say(f"  {summary(face)}face at {face['box'][0]},{face['box'][1]}, {face['box'][2]} px")
    if left := sum(face["reason"] in ("not_judged", "too_small") for face in reply.get("faces", ())):
        say(f"  {left} face{'s' if left > 1 else ''} not judged")
    for track in reply.get("tracks", ()):
        if track["frames"] > 1 and track["reason"] not in ("not_judged", "too_small"):
            say(f"  {summary(track)}face from {track['start']:.1f} s to {track['end']:.1f} s")
    if timeline := reply.get("timeline"):
        marks = "".join(_MARKS[frame["verdict"]] for frame in timeline)
        say(f"  {timeline[0]['time']:.1f} s [{marks}] {timeline[-1]['time']:.1f} s   (. real, ? unsure, F fake)")
