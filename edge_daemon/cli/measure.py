"""evaluate and bench."""

from importlib import import_module
from pathlib import Path
from typing import Any

import click

from .. import config, labels
from . import options
from .output import complain, progress, say, say_json, table


def _shots(context: click.Context, parameter: click.Parameter, text: str) -> list[int]:
    if not all(part.strip().isdecimal() for part in text.split(",")):
        raise click.BadParameter("give whole numbers, such as 0,1,3,5,10")
    return [int(part) for part in text.split(",")]


@click.command()
@click.argument("folder", type=options.FOLDER)
@click.option(
    "--shots",
    default="0,1,3,5,10",
    show_default=True,
    callback=_shots,
    metavar="K,...",
    help="Examples to enrol a class.",
)
@click.option(
    "--episodes",
    type=click.IntRange(1),
    default=20,
    show_default=True,
    help="Draws of the examples, for each generator.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True, help="Seeds those draws.")
@click.option("--html", type=options.PATH, metavar="FILE", help="Also write a self-contained report.")
@click.option("--cache/--no-cache", default=True, help="Keep the images' features, so that the next run is quick.")
@options.as_json
@click.option("--profile", metavar="NAME", help="Score this live profile beside the built-in one, and enrol nothing.")
@options.settings(
    "state_dir",
    "endpoint",
    "control",
    "key",
    "engine",
    "model",
    "head",
    "hub",
    "false_alarm_rate",
    "miss_rate",
    "workers",
)
def evaluate(
    folder: Path,
    shots: list[int],
    episodes: int,
    seed: int,
    html: Path | None,
    cache: bool,
    profile: str | None,
    as_json: bool,
    **flags: Any,
) -> None:
    """Measure how well an engine works on your images.

    FOLDER has one subfolder a label, GenImage's layout, 0_real and 1_fake, or an index.csv.
    Where it has splits, the test images are used. No profile is changed.
    """
    settings, items = config.load(**flags), labels.dataset(folder, "test")
    if profile:
        if html:
            raise click.UsageError("--html reports on episodes, so it does not go with --profile")
        return _evaluate_profile(items, profile, as_json, flags)
    if html and not html.parent.is_dir():
        raise click.BadParameter(f"{html.parent} is not a folder", param_hint="--html")
    # A missing extra is named before the work.
    report = import_module("edge_daemon.lab.evaluation.report") if html else None
    from .. import engines
    from ..lab import evaluation
    from ..lab.evaluation.images import extract
    from ..service.extraction import Extractor

    engine = engines.load(settings)
    with progress("extracting") as advance:
        images, skipped = extract(
            items, Extractor(engine, settings), settings, advance, config.feature_cache() if cache else None
        )
    for note in skipped:
        complain(note, "skipped")
    with progress("episodes", unit="episodes") as advance:
        result = evaluation.evaluate(images, engine, shots, episodes, seed, settings, advance)
    if skipped:
        result["notes"].append(f"{len(skipped)} unreadable or duplicate files were left out")
    if as_json:
        say_json(result | {"skipped": skipped})
    else:
        for title, rows in evaluation.tables(result).items():
            say(title)
            table(rows)
            say("")
        say(*(f"note: {note}" for note in result["notes"]))
    if html and report:
        html.write_text(report.render(result, images, engine, folder.resolve().name), "utf-8", "replace")


def _evaluate_profile(items: list[labels.Item], profile: str, as_json: bool, flags: dict[str, Any]) -> None:
    from ..lab.evaluation import live

    with options.backend(flags) as api, progress("classifying") as advance:
        result = live.compare(api, items, profile, advance)
    for note in result["skipped"]:
        complain(note, "skipped")
    if as_json:
        return say_json(result)
    table(live.table(result))
    say("", f"{result['own_examples']} of the profile's own examples were left out", *result["notes"])


@click.command()
@click.option(
    "--count",
    type=click.IntRange(3),
    default=50,
    show_default=True,
    help="Images of each small size; fewer of the large.",
)
@click.option("--large/--no-large", default=True, show_default=True, help="Include 12 and 48 megapixels.")
@options.as_json
@options.settings("engine", "model", "head", "hub", "workers")
def bench(count: int, large: bool, as_json: bool, **flags: Any) -> None:
    """Time this machine, by stage and by interface.

    It runs a daemon of its own on a temporary state, and leaves yours alone.
    """
    from ..lab.timing import bench as timing

    with progress("timing", unit="cases") as advance:
        result = timing.run(config.load(**flags), count, large, advance)
    if as_json:
        return say_json(result)
    say(result["machine"], "", "Milliseconds an image; the stages are medians")
    table(timing.table(result))
    say("")
    table([(name.replace("_", " "), f"{value:.4g}") for name, value in result["figures"].items()])


@click.command()
@click.argument("manifest", type=options.FOLDER)
@click.argument("out", type=options.PATH)
@click.option("--clones", type=options.PATH, metavar="DIR", help="For the repositories.  [default: OUT/.clones]")
@click.option("--fetch/--no-fetch", default=True, help="Fetch from GitHub what the clones lack.")
def corpus(manifest: Path, out: Path, clones: Path | None, fetch: bool) -> int:
    """Rebuild the public corpus that the shipped models used.

    MANIFEST is the project's `corpus` folder. Many of the images are for non-commercial use only.
    """
    from ..lab.corpus import rebuild

    with progress("rebuilding", unit="repositories") as advance:
        missing = rebuild(manifest, out, clones or out / ".clones", fetch, advance)
    for repository, count in missing.most_common():
        complain(f"{count} files could not be had from {repository}, and are left out")
    say(f"wrote {out}")
    return 2 if missing else 0
