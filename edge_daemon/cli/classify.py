"""classify, explain and submit."""

import csv
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import click

from .. import files
from ..client.text import cell
from ..errors import BadImage
from . import asking, options
from .asking import Reply
from .output import complain, progress, say, say_json

_IN_FLIGHT = 4
_COLUMNS = (
    "path",
    "verdict",
    "p_fake",
    "generator",
    "reason",
    "faces",
    "fake_faces",
    "declares_ai",
    "error",
    "image_id",
    "profile",
    "model",
)


def _each(paths: Iterable[Path], ask: Callable[[Path], Reply]) -> Iterator[tuple[Path, Reply]]:
    """Replies in the order of the paths, a few at a time."""

    pending: deque[Future[tuple[Path, Reply]]] = deque()
    pool = ThreadPoolExecutor(_IN_FLIGHT)
    try:
        for path in files.walk(paths):
            pending.append(pool.submit(lambda path: (path, asking.attempt(ask, path)), path))
            if len(pending) > 2 * _IN_FLIGHT:
                yield pending.popleft().result()
        if not pending:
            raise BadImage("no images were found")
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _row(path: str, reply: Reply) -> list[str]:
    if not reply["ok"]:
        values = {"error": f"{reply['error']['code']}: {reply['error']['message']}"}
    else:
        faces = reply["faces"] if "faces" in reply else reply["tracks"]
        values = reply | {
            "p_fake": f"{reply['p_fake']:.4f}",
            "faces": len(faces),
            **reply.get("provenance", {}),
            "generator": reply["generator"],
        }
        if judged := [face for face in faces if face["reason"] != "not_judged"]:
            values["fake_faces"] = str(sum(face["verdict"] == "fake" for face in judged))
    return [cell(path if column == "path" else values.get(column)) for column in _COLUMNS]


@click.command()
@click.argument("paths", nargs=-1, type=options.PATH)
@asking.question
@click.option("--json", "as_json", is_flag=True, help="Print one JSON reply a line.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option(
    "--frames",
    type=click.IntRange(1, 10_000),
    default=asking.FRAMES,
    show_default=True,
    help="Frames to sample from a video.",
)
@click.option(
    "--only", multiple=True, type=click.Choice(["real", "unsure", "fake"]), help="Print only this verdict, and errors."
)
@click.option("--fail-on-fake", is_flag=True, help="Exit with 1 if an image is fake.")
@click.option("--fail-on-unsure", is_flag=True, help="Exit with 1 if an image is unsure.")
@options.working
def classify(
    paths: tuple[Path, ...],
    profile: str | None,
    as_json: bool,
    as_csv: bool,
    faces: bool,
    require_face: bool,
    frames: int,
    only: tuple[str, ...],
    fail_on_fake: bool,
    fail_on_unsure: bool,
    **flags: Any,
) -> int:
    """Judge images, videos or whole folders. '-' is standard input."""
    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    if not paths and sys.stdin.isatty():
        raise click.UsageError("name an image or a folder, or pipe an image in")
    counts = Counter[str]()
    status, rows = 0, csv.writer(sys.stdout, lineterminator="\n")
    with options.backend(flags) as api, progress("classifying", not sys.stdout.isatty()) as advance:
        ask = asking.asker(api, asking.Question(profile, faces, require_face), flags, frames)
        if as_csv:
            rows.writerow(_COLUMNS)
        for done, (path, reply) in enumerate(_each(paths or [Path("-")], ask), 1):
            counts[reply.get("verdict", "failed")] += 1
            if only and reply["ok"] and reply["verdict"] not in only:
                pass
            elif as_json:
                say_json(reply | {"path": str(path)})
            elif as_csv:
                rows.writerow(_row(str(path), reply))
            else:
                asking.print_reply(str(path), reply)
            if not reply["ok"]:
                status = 2
            elif (fail_on_fake and reply["verdict"] == "fake") or (fail_on_unsure and reply["verdict"] == "unsure"):
                status = max(status, 1)
            advance(done, 0)
    sys.stdout.flush()
    if counts.total() > 1:
        tally = ", ".join(f"{counts[name]} {name}" for name in ("fake", "unsure", "real", "failed") if counts[name])
        click.echo(f"{counts.total()} files: {tally}", err=True)
    return status


@click.command()
@click.argument("image", type=options.PATH)
@click.option("--out", "-o", type=options.PATH, help="The picture to write.  [default: IMAGE's name + .explained.png]")
@asking.profile_option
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
        say(f"{asking.summary(reply)}  {image}", f"wrote {out}")


@click.command()
@click.argument("paths", nargs=-1, required=True, type=options.PATH)
@options.finding
def submit(paths: tuple[Path, ...], **flags: Any) -> int:
    """Have the daemon extract images ahead of time."""
    status = 0
    with options.running(flags) as client, progress("submitting", not sys.stdout.isatty()) as advance:
        read = asking.reader(client)
        replies = _each(paths, lambda path: {"ok": True, "image_id": client.submit(read(path))})
        for done, (path, reply) in enumerate(replies, 1):
            if reply["ok"]:
                say(f"{reply['image_id']}  {path}")
            else:
                status = complain(f"{path}: {reply['error']['message']}")
            advance(done, 0)
    return status
