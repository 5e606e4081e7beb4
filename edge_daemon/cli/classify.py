"""classify, explain and submit."""

import csv
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from .. import files
from ..errors import BadImage, BadRequest, EdgeDaemonError, NotReady, TooLarge, UnknownProfile
from . import options
from .output import cell, complain, progress, say, say_json

Reply = dict[str, Any]

_IN_FLIGHT = 4
_COLUMNS = ("path", "verdict", "p_fake", "generator", "reason", "faces", "fake_faces", "declares_ai", "error")
_MARKS = {"real": ".", "unsure": "?", "fake": "F"}

profile_option = click.option(
    "--profile", metavar="NAME", help="The profile.  [default: 'default', or else the built-in one]"
)


def _each(paths: Iterable[Path], ask: Callable[[Path], Reply]) -> Iterator[tuple[Path, Reply]]:
    """Replies in the order of the paths, a few at a time. A file's own failure is its reply."""

    def attempt(path: Path) -> tuple[Path, Reply]:
        try:
            return path, ask(path)
        except (NotReady, UnknownProfile, BadRequest):
            raise
        except EdgeDaemonError as error:
            return path, {"ok": False, "error": {"code": error.code, "message": str(error)}}

    pending: deque[Future[tuple[Path, Reply]]] = deque()
    with ThreadPoolExecutor(_IN_FLIGHT) as pool:
        for path in files.walk(paths):
            pending.append(pool.submit(attempt, path))
            if len(pending) > 2 * _IN_FLIGHT:
                yield pending.popleft().result()
        if not pending:
            raise BadImage("no images were found")
        while pending:
            yield pending.popleft().result()


def _summary(reply: Reply) -> str:
    note = reply["generator"] or (reply["reason"] or "").replace("_", " ")
    return f"{reply['verdict']:6}  p_fake {reply['p_fake']:.2f}  {note:14}"


def _print_text(path: str, reply: Reply) -> None:
    if not reply["ok"]:
        complain(f"{path!r}: {reply['error']['message']}" if "\n" in path else f"{path}: {reply['error']['message']}")
        return
    say(
        f"{_summary(reply)}  {path}"
        + ("  (declares that AI made it)" if reply.get("provenance", {}).get("declares_ai") else "")
    )
    for face in reply.get("faces", ()):
        if "verdict" in face:
            say(f"  {_summary(face)}face at {face['box'][0]},{face['box'][1]}, {face['box'][2]} px")
    if timeline := reply.get("timeline"):
        marks = "".join(_MARKS[frame["verdict"]] for frame in timeline)
        say(f"  {timeline[0]['time']:.1f} s [{marks}] {timeline[-1]['time']:.1f} s   (. real, ? unsure, F fake)")


def _row(path: str, reply: Reply) -> list[str]:
    if not reply["ok"]:
        values = {"error": f"{reply['error']['code']}: {reply['error']['message']}"}
    else:
        faces = reply.get("faces", ())
        values = reply | {
            "p_fake": f"{reply['p_fake']:.4f}",
            "faces": len(faces),
            **reply.get("provenance", {}),
            "generator": reply["generator"],
        }
        values["fake_faces"] = (
            str(sum(face.get("verdict") == "fake" for face in faces)) if faces and "verdict" in faces[0] else ""
        )
    return [cell(path if column == "path" else values.get(column)) for column in _COLUMNS]


@click.command()
@click.argument("paths", nargs=-1, type=options.PATH)
@profile_option
@click.option("--json", "as_json", is_flag=True, help="Print one JSON reply a line.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--faces", is_flag=True, help="Search thoroughly for faces, and judge each one too.")
@click.option(
    "--frames", type=click.IntRange(1, 10_000), default=16, show_default=True, help="Frames to sample from a video."
)
@click.option("--fail-on-fake", is_flag=True, help="Exit with 1 if an image or a face is fake.")
@click.option("--fail-on-unsure", is_flag=True, help="Exit with 1 if an image is unsure.")
@options.working
def classify(
    paths: tuple[Path, ...],
    profile: str | None,
    as_json: bool,
    as_csv: bool,
    faces: bool,
    frames: int,
    fail_on_fake: bool,
    fail_on_unsure: bool,
    **flags: Any,
) -> int:
    """Judge images, videos or whole folders. '-' is standard input."""
    from ..client import clips as video
    from ..protocol import MAX_FRAME

    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if not paths and sys.stdin.isatty():
        raise click.UsageError("name an image or a folder, or pipe an image in")
    status, rows = 0, csv.writer(sys.stdout, lineterminator="\n")
    with options.backend(flags) as api, progress("classifying", not sys.stdout.isatty()) as advance:

        def ask(path: Path) -> Reply:
            if str(path) == "-":
                if len(data := sys.stdin.buffer.read(MAX_FRAME + 1)) > MAX_FRAME:
                    raise TooLarge("standard input is larger than any image may be")
                return api.classify(data, profile, faces=faces)
            return (
                video.classify(api, path, profile, frames, faces)
                if video.is_video(path)
                else api.classify(path, profile, faces=faces)
            )

        if as_csv:
            rows.writerow(_COLUMNS)
        for done, (path, reply) in enumerate(_each(paths or [Path("-")], ask), 1):
            if as_json:
                say_json(reply | {"path": str(path)})
            elif as_csv:
                rows.writerow(_row(str(path), reply))
            else:
                _print_text(str(path), reply)
            if not reply["ok"]:
                status = 2
            elif (fail_on_fake and video.verdict_of(reply) == "fake") or (
                fail_on_unsure and reply["verdict"] == "unsure"
            ):
                status = max(status, 1)
            advance(done, 0)
    sys.stdout.flush()
    return status


@click.command()
@click.argument("image", type=options.PATH)
@click.option("--out", "-o", type=options.PATH, help="The picture to write.  [default: IMAGE's name + .explained.png]")
@profile_option
@options.as_json
@options.working
def explain(image: Path, out: Path | None, profile: str | None, as_json: bool, **flags: Any) -> None:
    """Draw why an image got its verdict.

    The picture shows where the evidence lies, what each kind of feature added, and the nearest enrolled examples.
    """
    out = out or Path(f"{image.stem}.explained.png")
    if out.exists() and out.samefile(image):
        raise click.UsageError("--out would overwrite the image")
    with options.backend(flags) as api:
        reply = api.explain(image, profile)
    out.write_bytes(reply.pop("picture"))
    if as_json:
        say_json(reply | {"path": str(image), "picture": str(out)})
    else:
        say(f"{_summary(reply)}  {image}", f"wrote {out}")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.finding
def submit(paths: tuple[Path, ...], **flags: Any) -> int:
    """Have the daemon extract images ahead of time."""
    status = 0
    with options.running(flags) as client, progress("submitting", not sys.stdout.isatty()) as advance:
        for done, (path, reply) in enumerate(
            _each(paths, lambda path: {"ok": True, "image_id": client.submit(path)}), 1
        ):
            if reply["ok"]:
                say(f"{reply['image_id']}  {path}")
            else:
                status = complain(f"{path}: {reply['error']['message']}")
            advance(done, 0)
    return status
