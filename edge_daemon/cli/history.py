"""history."""

import csv
import itertools
import sys
from datetime import datetime
from typing import Any

import click

from ..errors import BadRequest
from . import options
from .output import say, say_json, table

_MOMENT = click.DateTime(["%Y-%m-%d", "%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"])
_SHOWN = 50


@click.command()
@click.argument("text", required=False)
@click.option("--verdict", type=click.Choice(["real", "unsure", "fake"]))
@click.option("--profile", metavar="NAME")
@click.option("--since", type=_MOMENT, metavar="WHEN", help="Such as 2027-01-31, or '2027-01-31 18:00'.")
@click.option("--until", type=_MOMENT, metavar="WHEN")
@click.option("--limit", type=click.IntRange(1), help=f"[default: {_SHOWN}; with --json or --csv, all]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON entry a line.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@options.finding
def history(
    text: str | None,
    verdict: str | None,
    profile: str | None,
    since: datetime | None,
    until: datetime | None,
    limit: int | None,
    as_json: bool,
    as_csv: bool,
    **flags: Any,
) -> None:
    """Search past verdicts, newest first.

    TEXT is looked for in the reference, the image id and the client. The setting history_days turns the history on.
    """
    from ..client import trail

    if as_json and as_csv:
        raise click.UsageError("choose one of --json and --csv")
    moments = {name: when.timestamp() for name, when in (("since", since), ("until", until)) if when}
    with options.backend(flags) as api:
        if not api.history(limit=1)["enabled"]:
            raise BadRequest("no history is kept: set history_days, and restart the daemon")
        found = trail.entries(api, text=text, verdict=verdict, profile=profile, **moments)
        found = itertools.islice(found, limit or (None if as_json or as_csv else _SHOWN))
        if as_csv:
            csv.writer(sys.stdout, lineterminator="\n").writerows(
                itertools.chain([trail.COLUMNS], map(trail.row, found))
            )
            sys.stdout.flush()
        elif as_json:
            for entry in found:
                say_json(entry)
        elif rows := [_line(entry) for entry in found]:
            table([("TIME", "VERDICT", "P_FAKE", "PROFILE", "CLIENT", "IMAGE", "REFERENCE"), *rows])
        else:
            say("nothing matches")


def _line(entry: dict[str, Any]) -> tuple[str, ...]:
    when = datetime.fromtimestamp(entry["time"]).isoformat(" ", "seconds")
    about = entry["profile"], entry["client"], entry["image_id"][:12], entry["reference"] or ""
    return when, entry["verdict"], f"{entry['p_fake']:.2f}", *about
