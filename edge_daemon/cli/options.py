"""The options that commands share, and the choice between a daemon and this process."""

import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import config
from ..client import discovery
from ..config import Settings
from ..errors import ConfigError, StateLocked, Unreachable

if TYPE_CHECKING:
    from ..client.api import Api
    from ..client.remote import Client

PATH = click.Path(path_type=Path, readable=False)
FOLDER = click.Path(path_type=Path, exists=True, file_okay=False)
Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

_OPTIONS: dict[str, Decorator] = {
    "config": click.option("--config", metavar="FILE", help="The YAML settings."),
    "state_dir": click.option("--state-dir", metavar="DIR", help="Where profiles and the cache live."),
    "endpoint": click.option(
        "--endpoint", metavar="URI", multiple=True, callback=lambda _, __, uris: uris or None, help="The query socket."
    ),
    "control": click.option("--control", metavar="URI", help="The control socket."),
    "key": click.option("--key", metavar="FILE", help="This client's CURVE key, for a daemon on another machine."),
    "engine": click.option("--engine", metavar="|".join(config.ENGINES), help="The engine.  [default: edge]"),
    "model": click.option("--model", metavar="PATH", help="A folder that `train` wrote, or an ONNX file for fsd."),
    "head": click.option(
        "--head", metavar="NAME", help="The classifier, for an engine that has a choice.  [default: auto]"
    ),
    "hub": click.option("--hub", metavar="DIR", help="A folder that stands in for the Hugging Face hub."),
    "false_alarm_rate": click.option(
        "--false-alarm-rate", metavar="RATE", help="Share of real images that may be called fake.  [default: 2%]"
    ),
    "miss_rate": click.option(
        "--miss-rate", metavar="RATE", help="Share of fakes that may be called real.  [default: 5%]"
    ),
    "workers": click.option("--workers", metavar="N", help="Extraction threads.  [default: the cores, up to 4]"),
}
_OF_A_DAEMON = ("engine", "model", "head", "false_alarm_rate", "miss_rate")

as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
dry_run = click.option("--dry-run", is_flag=True, help="Only report what would happen.")


def settings(*names: str) -> Decorator:
    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for name in reversed(("config", *names)):
            command = _OPTIONS[name](command)
        return command

    return decorate


finding = settings("state_dir", "endpoint", "control", "key")
working = settings("state_dir", "endpoint", "control", "key", *_OF_A_DAEMON)


def daemon(chosen: Settings, flags: dict[str, Any], patience: float = 600) -> "Client | None":
    """The daemon at an explicit address, or the one that holds the state."""
    found = discovery.running_daemon(chosen)
    # The addresses in the file are the daemon's own, so only a flag or a variable names another daemon.
    named = config.gather(None, {name: flags.get(name) for name in ("endpoint", "control")})
    if not (found or named.endpoint or named.control or chosen.key):
        return None
    from ..client.remote import Client

    if named.endpoint or named.control or chosen.key:
        endpoints = named.endpoint or (chosen.endpoint if not named.control else None)
        control = named.control or (found[1] if found and found[0] in named.endpoint else None)
        return Client(endpoints, control, key=chosen.key, timeout=120, connect_timeout=3)
    assert found
    deadline = time.monotonic() + patience
    while True:  # it holds the lock while it warms up
        try:
            with Client(found[0], timeout=120, connect_timeout=0.5) as probe:
                probe.ping()
            return Client(*found, timeout=120, connect_timeout=30)
        except Unreachable:
            if not (found := discovery.running_daemon(chosen)):
                return None
            if time.monotonic() > deadline or not os.access(chosen.state_dir / "lock", os.R_OK):
                raise


def addresses(chosen: Settings, flags: dict[str, Any]) -> tuple[tuple[str, ...], str | None]:
    """Where the daemon is, or else where it will be."""
    named = config.gather(None, {name: flags.get(name) for name in ("endpoint", "control")})
    if named.endpoint or named.control:
        return named.endpoint or (chosen.control_address,), named.control
    if found := discovery.running_daemon(chosen):
        return (found[0],), found[1]
    return chosen.query_addresses, chosen.control_address


def running(flags: dict[str, Any]) -> "Client":
    chosen = config.load(**flags)
    if not (client := daemon(chosen, flags)):
        raise Unreachable(f"no daemon is running on {chosen.state_dir}: start one with `edge-daemon serve`")
    return client


def backend(flags: dict[str, Any]) -> "Api":
    chosen = config.load(**flags)
    if client := daemon(chosen, flags):
        if asked := [name for name in _OF_A_DAEMON if flags.get(name)]:
            _check_agreement(asked, chosen, client.status())
        return client
    from ..service.detector import Detector

    try:
        return Detector(chosen)
    except StateLocked:  # a daemon started meanwhile
        return running(flags)


def _check_agreement(asked: list[str], chosen: Settings, status: dict[str, Any]) -> None:
    """A flag cannot change a running daemon, but may name what it has. A model is known by its content."""
    for name in asked:
        if name == "model":
            from ..engines.bundles import checksum

            same = checksum(chosen.model, status["engine"]) == status["model_checksum"]
        else:
            same = getattr(chosen, name) == status[name]
        if not same:
            raise ConfigError(
                f"a daemon is running with settings of its own, so --{name.replace('_', '-')} cannot apply"
            )
