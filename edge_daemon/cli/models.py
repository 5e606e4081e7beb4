"""The models on this machine."""

from pathlib import Path
from typing import Any

import click

from .. import config, engines
from ..config import MB
from ..engines.bundles import Bundle
from ..errors import ModelError
from . import options
from .output import say, table


@click.group(invoke_without_command=True)
@click.pass_context
def models(context: click.Context) -> None:
    """List, pull, verify and import models."""
    if context.invoked_subcommand is None:
        _survey({})


def _survey(flags: dict[str, Any]) -> bool:
    """Print each model's state, and return whether none is damaged."""
    settings, rows = config.load(**flags), []
    for engine in (*config.ENGINES, "finder"):
        own = settings.model if engine == settings.engine and settings.model and not settings.model.is_file() else None
        try:
            bundle = Bundle(own, engine)
            rows.append((engine, f"{bundle.verify() / MB:.1f} MB", "verified", str(bundle.folder)))
        except ModelError as error:
            rows.append((engine, "", "DAMAGED", str(error)))
    for engine in config.ENGINES:
        for download in engines.needs(engine).downloads:
            path = download.path(settings)
            state = "verified" if download.present(settings) else "DAMAGED" if path.exists() else "not pulled"
            rows.append((download.repository, f"{download.size / MB:.1f} MB", state, f"{path} (for {engine})"))
    table([("MODEL", "SIZE", "STATE", "WHERE"), *rows])
    return all(row[2] != "DAMAGED" for row in rows)


@models.command("list")
@options.settings("state_dir", "engine", "model")
def list_models(**flags: Any) -> None:
    """List the models."""
    _survey(flags)


@models.command()
@options.settings("state_dir", "engine", "model")
def verify(**flags: Any) -> int:
    """Check every model against its checksum, and exit with 2 if one is damaged."""
    return 0 if _survey(flags) else 2


@models.command()
@options.settings("state_dir", "engine", "hub")
def pull(**flags: Any) -> None:
    """Fetch what the chosen engine needs; if it needs nothing, what the decoupled engine does."""
    settings = config.load(**flags)
    for download in engines.needs(settings.engine).downloads or engines.needs("decoupled").downloads:
        say(f"{download.pull(settings)} is verified")


@models.command("import-fsd")
@click.argument("file", type=click.Path(path_type=Path, exists=True, dir_okay=False))
@click.option("--out", "-o", type=options.PATH, help="The ONNX file to write.  [default: FILE's name + .onnx]")
def import_fsd(file: Path, out: Path | None) -> None:
    """Convert an official FSD checkpoint to ONNX, without running its pickled code."""
    from ..lab.training.checkpoints import fsd_to_onnx

    out = out or Path(f"{file.stem}.onnx")
    if out.exists() and out.samefile(file):
        raise click.UsageError("--out would overwrite the checkpoint")
    out.write_bytes(fsd_to_onnx(file))
    say(f"wrote {out}; serve it with --engine fsd --model {out}")
