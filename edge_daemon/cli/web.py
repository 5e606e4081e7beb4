"""web, and its tokens."""

from typing import Any

import click

from .. import config, systemd
from ..store.tokens import Role, Tokens
from . import options
from .output import say, table


@click.group(invoke_without_command=True)
@click.option("--listen", "web_listen", metavar="HOST:PORT", help="[default: 127.0.0.1:8080]")
@click.option("--tls-cert", "web_tls_cert", metavar="FILE", help="The certificate chain, in PEM.")
@click.option("--tls-key", "web_tls_key", metavar="FILE", help="Its private key.")
@click.option("--behind-proxy", "web_behind_proxy", is_flag=True, default=None, help="A proxy in front provides TLS.")
@options.finding
@click.pass_context
def web(context: click.Context, **flags: Any) -> None:
    """Serve the HTTP API and the operator's console.

    It asks a running daemon. Beyond loopback it needs TLS, its own or a proxy's.
    """
    if context.invoked_subcommand is None:
        from ..web import server

        flags["web_behind_proxy"] = flags["web_behind_proxy"] or None
        settings = config.load(**flags)
        systemd.start_logging(settings.log_level)
        server.run(settings, config.find_file(flags["config"]), lambda: options.addresses(settings, flags), say)


@web.group()
def token() -> None:
    """Add, list and revoke the tokens that HTTP needs."""


@token.command()
@click.argument("name")
@click.option(
    "--operator", is_flag=True, help="It may change things, and sign in to the console.  [default: it only asks]"
)
@options.settings("state_dir")
def add(name: str, operator: bool, **flags: Any) -> None:
    """Make a token, and print it. Only its hash is kept."""
    say(Tokens(config.load(**flags).state_dir).add(name, Role.OPERATOR if operator else Role.DEVICE))


@token.command()
@click.argument("name")
@options.settings("state_dir")
def revoke(name: str, **flags: Any) -> None:
    """Shut a token out at once."""
    Tokens(config.load(**flags).state_dir).revoke(name)
    say(f"revoked '{name}'")


@token.command("list")
@options.settings("state_dir")
def list_tokens(**flags: Any) -> None:
    """List the tokens."""
    table([("NAME", "ROLE"), *((each.name, each.role) for each in Tokens(config.load(**flags).state_dir).read())])
