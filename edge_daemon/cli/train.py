"""Training. Needs the 'train' extra, which a board never installs."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .. import config, labels
from . import options
from .output import say, table


class _EdgeByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = not args or args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["edge", *args])


@click.group(cls=_EdgeByDefault)
def train() -> None:
    """Train a model from labelled images.

    `train FOLDER` is `train edge FOLDER`. FOLDER has any layout that `evaluate` takes. Its test split is never read.
    An interrupted run resumes when the same command is given again. Under torchrun, training is data-parallel.
    """


def _common(command: Callable[..., Any]) -> Callable[..., Any]:
    for decorator in (
        options.settings("hub"),
        click.option("--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True),
        click.option("--seed", type=click.IntRange(0), default=0, show_default=True),
        click.option(
            "--out",
            "-o",
            required=True,
            type=options.PATH,
            metavar="DIR",
            help="The model folder to write, for --model.",
        ),
        click.argument("folder", type=options.FOLDER),
    ):
        command = decorator(command)
    return command


_work = click.option(
    "--work", type=options.PATH, metavar="DIR", help="For checkpoints and decoded images.  [default: OUT.work]"
)
_leave_out = click.option("--leave-out", multiple=True, metavar="LABEL", help="A generator not to train on.")


def _beside(out: Path) -> Path:
    return out.resolve().with_name(f"{out.resolve().name}.work")


def _count(name: str, default: int | None, text: str, least: int = 0) -> options.Decorator:
    return click.option(name, type=click.IntRange(least), default=default, show_default=True, help=text)


@train.command()
@_common
@_work
@click.option("--engine", type=click.Choice(["edge", "deep"]), default="edge", show_default=True)
@_count("--steps", 14_000, "Of the detail network.", least=1)
@_count("--face-steps", None, "Of the face network; 0 for no face expert.  [default: 47% of --steps]")
@_count("--adapter-steps", None, "Of each adapter.  [default: 15% of --steps]", least=1)
@_count("--twins", 400, "Fakes to make with each of two decoders.")
@click.option("--hold-out", multiple=True, metavar="SOURCE", help="A source to calibrate on.  [default: every fourth]")
@click.option("--finder", type=options.FOLDER, help="What `train finder` wrote.  [default: the shipped face finder]")
@click.option("--reuse", type=options.FOLDER, help="An edge model whose networks to keep, fitting only the adapters.")
@click.option("--ablate", is_flag=True, help="Also report the held-out figures without each block of features.")
def edge(
    folder: Path,
    out: Path,
    seed: int,
    device: str,
    work: Path | None,
    engine: str,
    steps: int,
    face_steps: int | None,
    adapter_steps: int | None,
    twins: int,
    hold_out: tuple[str, ...],
    finder: Path | None,
    reuse: Path | None,
    ablate: bool,
    **flags: Any,
) -> None:
    """Train the default engine's experts, or the deep engine's."""
    items, work = labels.dataset(folder, "train"), work or _beside(out)
    from ..lab.training import composed, frames, loop, parts, samples

    run = loop.Run.start(seed, device)
    with run.first():
        items += frames.of_clips(labels.clips(folder, "train"), work / "frames")
    face_steps = steps * 33 // 70 + (steps < 70) if face_steps is None else face_steps
    recipe = composed.Recipe(engine, steps, face_steps, adapter_steps or steps * 3 // 20 + 1, twins, hold_out)
    shop = parts.Workshop(items, samples.Split(items, hold_out), work, config.load(**flags), run)
    if report := composed.train(shop, recipe, out, finder, reuse, ablate):
        table([("AUC, %", *report["held_out"]), *((name, *row.values()) for name, row in report.items())])
        say(f"wrote {out}; serve it with --engine {engine} --model {out}")


@train.command("finder")
@_common
@_work
@_count("--steps", 9000, "Of 32 collages each.", least=1)
def train_finder(folder: Path, out: Path, seed: int, device: str, work: Path | None, steps: int, **flags: Any) -> None:
    """Train the face finder from FOLDER's faces.csv."""
    items = [item for item in labels.dataset(folder, "train") if item.boxed]
    from ..engines import bundles, hub
    from ..lab.training import finder, loop

    faces, run = finder.labelled(folder), loop.Run.start(seed, device)
    with run.first():
        stock = hub.MOBILENET.pull(config.load(**flags))
    model = finder.train(items, faces, stock, steps, work or _beside(out), run)
    if run.rank == 0:
        bundles.write(out, "finder", {"finder.onnx": model}, recipe={"steps": steps, "seed": seed})
        say(f"wrote {out}; build it into a model with `train --finder {out}`")


@train.command()
@_common
@_leave_out
@click.option(
    "--validate-on", metavar="LABEL", help="The generator that stops training early.  [default: the last by name]"
)
@click.option("--episodes", type=click.IntRange(1), default=500, show_default=True)
def adapter(
    folder: Path,
    out: Path,
    seed: int,
    device: str,
    leave_out: tuple[str, ...],
    validate_on: str | None,
    episodes: int,
    **flags: Any,
) -> None:
    """Meta-train the decoupled engine's adapter."""
    items = labels.relabel(labels.dataset(folder, "train"), (), leave_out)
    from ..lab.training import adapter, loop

    best = adapter.train(items, out, validate_on, episodes, config.load(**flags), loop.Run.start(seed, device))
    say(f"wrote {out}, as it was after {best} episodes; serve it with --engine decoupled --model {out}")


@train.command()
@_common
@_work
@_leave_out
@click.option(
    "--merge", multiple=True, metavar="NEW=A,B", help="Treat several generators as one, such as sd=sdv4,sdv5,wukong."
)
@click.option("--backbone", type=click.Choice(["board", "resnet50"]), default="board", show_default=True)
@click.option("--steps", type=click.IntRange(0), help="Episodes.  [default: 150 for board, 200000 for resnet50]")
@click.option(
    "--frozen-steps",
    type=click.IntRange(0),
    default=3000,
    show_default=True,
    help="Board: steps with the trunk frozen, first.",
)
@click.option(
    "--rate",
    type=click.FloatRange(0, min_open=True),
    help="Adam's learning rate.  [default: 1e-5 for board, 1e-4 for resnet50]",
)
def fsd(
    folder: Path,
    out: Path,
    seed: int,
    device: str,
    work: Path | None,
    leave_out: tuple[str, ...],
    merge: tuple[str, ...],
    backbone: str,
    steps: int | None,
    frozen_steps: int,
    rate: float | None,
    **flags: Any,
) -> None:
    """Train FSD's prototypical network."""
    items = labels.relabel(labels.dataset(folder, "train"), merge, leave_out)
    from ..lab.training import fsd, loop

    usual_steps, usual_rate = (150, 1e-5) if backbone == "board" else (200_000, 1e-4)
    steps, run = usual_steps if steps is None else steps, loop.Run.start(seed, device)
    recipe = fsd.Recipe(backbone, steps, frozen_steps, rate or usual_rate, rate_step=max(1, steps * 2 // 5))
    fsd.train(items, out, work or _beside(out), recipe, config.load(**flags), run)
    if run.rank == 0:
        say(f"wrote {out}; serve it with --engine fsd --model {out}")
