"""watch."""

import os
import signal
import sys
import time
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import config, systemd
from . import asking, options
from .output import say, say_json

if TYPE_CHECKING:
    from ..client.remote import Client
    from ..watch.source import Source


def _print_event(event: dict[str, Any]) -> None:
    clock = time.strftime("%H:%M:%S", time.localtime(event["time"]))
    if "verdict" not in event:
        say(
            f"{clock}  {event['event']}: the {event['what']}" + (f" ({event['message']})" if "message" in event else "")
        )
    else:
        what = f"face {event['track']} {event['event']}" if "track" in event else "the whole picture"
        say(f"{clock}  {asking.summary(event)}  {what}")


@click.command()
@click.argument("sources", metavar="SOURCE", nargs=-1)
@asking.question
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too.")
@click.option(
    "--fps", type=click.FloatRange(0.01, 1000), default=5, show_default=True, help="Frames to judge a second, at most."
)
@click.option("--name", help="The source's name in events and in the history.")
@click.option("--existing", is_flag=True, help="Judge the files that a folder holds already, too.")
@options.finding
def watch(
    sources: tuple[str, ...],
    profile: str | None,
    faces: bool,
    require_face: bool,
    as_json: bool,
    fps: float,
    name: str | None,
    existing: bool,
    **flags: Any,
) -> None:
    """Follow a camera, a stream or a folder.

    SOURCE is a camera such as /dev/video0, an RTSP or MJPEG address, a video, or a folder. An address with a password
    is better put into EDGE_DAEMON_WATCH, where other users cannot see it. It asks a running daemon, and waits for one.
    """
    from ..client.remote import Redialling
    from ..watch.source import Kind, Source

    if len(named := sources or [*filter(None, [os.environ.get("EDGE_DAEMON_WATCH")])]) != 1:
        raise click.UsageError("name one source")
    source, settings = Source.of(named[0]), config.load(**flags)
    question, as_json = asking.Question(profile, faces, require_face), as_json or not sys.stdout.isatty()
    daemon = Redialling(lambda: options.addresses(settings, flags), key=settings.key, timeout=30)
    systemd.start_logging(settings.log_level)
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))  # every line is flushed, and a silent stream cannot be woken
    if source.kind is Kind.FOLDER:
        from ..watch.folder import Folder

        asker = lru_cache(1)(lambda client: asking.asker(client, question, flags))

        def judge(path: Path) -> asking.Reply:
            return daemon.ask(lambda client: asking.attempt(asker(client), path))

        for path, reply in Folder(Path(source.place), config.bookmarks(), existing).replies(judge):
            say_json(reply | {"path": str(path)}) if as_json else asking.print_reply(str(path), reply)
    else:
        _stream(source, name or source.shown, fps, question, daemon.ask, say_json if as_json else _print_event)


def _stream(
    source: "Source",
    name: str,
    fps: float,
    question: asking.Question,
    ask: Callable[[Callable[["Client"], asking.Reply]], asking.Reply],
    show: Callable[[asking.Reply], None],
) -> None:
    from ..watch.feed import Feed, Shot
    from ..watch.stream import Stream

    def judge(shot: Shot) -> asking.Reply:
        fields = question._asdict()
        return ask(lambda client: client.classify(shot.image, **fields, video=True, cache=False, reference=name))

    with Feed(source, fps) as feed:
        for event in Stream(name, judge).events(feed):
            show(event)
