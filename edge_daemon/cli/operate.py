"""Running the daemon and looking after it."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import config
from ..config import MB
from ..errors import EdgeDaemonError
from . import options
from .output import complain, say, say_json, table

if TYPE_CHECKING:
    from ..store.keys import Keys


@click.command()
@options.settings(
    "state_dir", "endpoint", "control", "engine", "model", "head", "hub", "false_alarm_rate", "miss_rate", "workers"
)
def serve(**flags: Any) -> None:
    """Run the daemon. SIGHUP reloads it, and SIGTERM finishes accepted work."""
    from .. import daemon

    daemon.run(lambda: config.load(**flags))


@click.command()
@options.as_json
@options.finding
def status(as_json: bool, **flags: Any) -> int:
    """Show what the daemon is doing, or compare several.

    With more than one --endpoint, it exits with 1 if the boards' models, rates or profiles differ.
    """
    if len(endpoints := config.gather(None, {"endpoint": flags["endpoint"]}).endpoint) > 1:
        return _compare(endpoints, as_json, flags)
    with options.running(flags) as client:
        now = client.status()
    if as_json:
        say_json(now)
        return 0
    queue, cache, heat = now["queue"], now["cache"], now["temperature_c"]
    rows = [
        ("name", now["board"]),
        ("engine", f"{now['engine']}, model {now['model']}, version {now['version']}, up {now['uptime_s']:.0f} s"),
        (
            "profiles",
            ", ".join(
                f"{name} (revision {revision}) {now['profile_hashes'][name]}"
                for name, revision in now["profiles"].items()
            )
            or "none enrolled",
        ),
        ("queue", f"{queue['requests']} requests, {queue['bytes'] / MB:.0f} of {queue['capacity'] / MB:.0f} MB"),
        ("workers", now["workers"]),
        (
            "cache",
            f"{cache['entries']} images, {cache['bytes'] / MB:.1f} MB, {now['hits']} hits, {now['misses']} misses",
        ),
        *(
            (name, ", ".join(f"{count} {key}" for key, count in now[name].items()) or "none")
            for name in ("verdicts", "errors")
        ),
        (
            "board",
            f"{now['resident_bytes'] / MB:.0f} MB resident, "
            + ("no temperature sensor" if heat is None else f"{heat:.0f} °C"),
        ),
        *(
            (f"{stage} time", f"p50 {ms['p50']:.2f} ms, p99 {ms['p99']:.2f} ms")
            for stage, ms in now["latency_ms"].items()
        ),
    ]
    table(rows)
    return 0


def _compare(endpoints: tuple[str, ...], as_json: bool, flags: dict[str, Any]) -> int:
    boards, failed = {}, False
    for endpoint in endpoints:
        try:
            with options.running(flags | {"endpoint": [endpoint]}) as client:
                boards[endpoint] = client.status()
        except EdgeDaemonError as error:
            failed = bool(complain(str(error)))
    keys = ("engine", "model", "false_alarm_rate", "miss_rate")
    rows = {key.replace("_", " "): [now[key] for now in boards.values()] for key in keys}
    for name in sorted({name for now in boards.values() for name in now["profile_hashes"]}):
        rows[f"profile {name}"] = [now["profile_hashes"].get(name, "missing") for now in boards.values()]
    differing = [subject for subject, values in rows.items() if len(set(values)) > 1]
    if as_json:
        say_json({"boards": boards, "differing": differing})
    else:
        lines = [(subject, *values, "DIFFERS" if subject in differing else "") for subject, values in rows.items()]
        table([("", *boards, ""), ("board", *(now["board"] for now in boards.values()), ""), *lines])
    return 2 if failed else int(bool(differing))


@click.command()
@options.finding
def reload(**flags: Any) -> None:
    """Have the daemon read its settings and model again."""
    with options.running(flags) as client:
        reply = client.request({"op": "reload"})
    say(f"reloaded: {reply['engine']} engine, model {reply['model']}")
    for warning in reply["warnings"]:
        complain(warning, "warning")


@click.command("check-config")
@click.argument("file", required=False)
@options.as_json
@options.settings()
def check_config(file: str | None, as_json: bool, **flags: Any) -> None:
    """Check the settings, and print them as they apply."""
    from .. import engines
    from ..daemon import listeners
    from ..imaging import manifests

    settings = config.load(file or flags["config"])
    engines.check(settings)
    listeners.check(settings)
    manifests.trust_list(settings.trust_list)
    values = asdict(settings) | {"endpoint": ", ".join(settings.query_addresses), "control": settings.control_address}
    values = {name: str(value) if isinstance(value, Path) else value for name, value in values.items()}
    if as_json:
        say_json(values)
    else:
        table([(f"{name}:", "" if value is None else value) for name, value in values.items()])


@click.command()
@options.settings("state_dir", "endpoint", "control", "key", "engine", "model", "hub")
@options.as_json
def doctor(as_json: bool, **flags: Any) -> int:
    """Check the installation, and say how to mend it."""
    from .doctor import examine

    findings = list(examine(flags))
    if as_json:
        say_json([finding._asdict() for finding in findings])
    for finding in () if as_json else findings:
        say(
            f"{finding.level:8}{finding.subject}: {finding.text}",
            *([f"        to mend: {finding.remedy}"] if finding.remedy else []),
        )
    return 2 if any(finding.level == "FAULT" for finding in findings) else 0


@click.command()
@options.working
def purge(**flags: Any) -> None:
    """Erase the cached records and the history."""
    with options.backend(flags) as api:
        say(f"purged {api.purge()['purged']} records")


@click.group()
def keys() -> None:
    """Make, add and revoke the CURVE keys that TCP needs."""


def _keys(flags: dict[str, Any]) -> "Keys":
    from ..store.keys import Keys

    return Keys(config.load(**flags).state_dir)


@keys.command()
@options.settings("state_dir")
def make(**flags: Any) -> None:
    """Make the daemon's key pair if it has none, and print its public key."""
    say(_keys(flags).make())


@keys.command()
@click.argument("name")
@click.option("--public-key", metavar="Z85", help="The key of a client that made its own pair.")
@click.option("--out", type=options.PATH, help="Where to write the new pair.  [default: NAME.key]")
@options.settings("state_dir")
def add(name: str, public_key: str | None, out: Path | None, **flags: Any) -> None:
    """Admit a client. Without --public-key, make it a key file."""
    file = None if public_key else out or Path(f"{Path(name).name}.key")
    _keys(flags).add(name, public_key, file)
    say(f"admitted '{name}'" + (f"; move {file} to that device, and keep it secret" if file else ""))


@keys.command()
@click.argument("name")
@options.settings("state_dir")
def revoke(name: str, **flags: Any) -> None:
    """Shut a client out at once, also from a connection that it has open."""
    _keys(flags).revoke(name)
    say(f"revoked '{name}'")


@keys.command("list")
@options.settings("state_dir")
def list_keys(**flags: Any) -> None:
    """List the admitted clients."""
    table([("CLIENT", "PUBLIC KEY"), *_keys(flags).read()["clients"].items()])
