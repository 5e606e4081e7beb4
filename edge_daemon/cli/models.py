"""The models on this machine."""

from pathlib import Path
from typing import Any

import click

from .. import config
from ..config import MB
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
    from ..engines.bundles import Bundle
    from ..engines.hub import RESNET18

    settings, rows, sound = config.load(**flags), [], True
    for engine in config.ENGINES:
        own = settings.model if engine == settings.engine and settings.model and not settings.model.is_file() else None
        try:
            bundle = Bundle(own, engine)
            rows.append((engine, f"{bundle.verify() / MB:.1f} MB", "verified", str(bundle.folder)))
        except ModelError as error:
            sound = False
            rows.append((engine, "", "DAMAGED", str(error)))
    path = RESNET18.path(settings)
    state = "verified" if RESNET18.intact(path) else "DAMAGED" if path.exists() else "not pulled"
    rows.append(
        (RESNET18.repository, f"{RESNET18.size / MB:.1f} MB", state, f"{path} (for decoupled, and for training)")
    )
    table([("MODEL", "SIZE", "STATE", "WHERE"), *rows])
    return sound and state != "DAMAGED"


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
@options.settings("state_dir", "hub")
def pull(**flags: Any) -> None:
    """Fetch the ResNet-18 that the decoupled engine needs."""
    from ..engines.hub import RESNET18

    say(f"{RESNET18.pull(config.load(**flags))} is verified")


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
