"""enroll, and the commands that list and change profiles."""

import os
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .. import config, files, labels
from ..errors import BadRequest, TooLarge
from . import options
from .output import complain, progress, say, say_json, table

if TYPE_CHECKING:
    from ..client.api import Api

name_argument = click.argument("name", default="default")
replace_option = click.option("--replace", is_flag=True, help="Start the profile afresh instead of adding to it.")


class _ManyPaths(click.Command):
    """Lets --real and --fake each take all the paths that follow, as a shell's wildcard gives them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        spread, option = list[str](), None
        for argument in args:
            if argument.startswith("-"):
                option = name if (name := argument.split("=")[0]) in ("--real", "--fake") else None
            elif option and spread[-1] != option:
                spread.append(option)
            spread.append(argument)
        return super().parse_args(ctx, spread)


def _labels(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in counts.items()) or "no examples"


def _examples(api: "Api", profile: str, given: tuple[str, ...]) -> list[str]:
    """A file that is still there is known by its content, under whatever path it was enrolled."""
    from ..protocol import MAX_FRAME, image_id

    known = {example["id"] for example in api.examples(profile)}
    ids = (image_id(files.read(Path(text), MAX_FRAME)) if os.path.isfile(text) else text for text in given)
    return [own if own in known else text for own, text in zip(ids, given, strict=True)]


def _report(reply: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return say_json(reply)
    state = "would hold" if reply["dry_run"] else f"is at revision {reply['revision']}, with"
    say(f"profile '{reply['profile']}' {state} {_labels(reply['labels'])}")
    if reply.get("cv_accuracy") is not None:
        say(f"cross-validated accuracy: {reply['cv_accuracy']:.0%} ({reply['head']} head)")
    for kind in ("better", "worse"):
        say(*(f"{kind}: {text}" for text in reply.get(kind, ())))
    if reply.get("reference") and not reply["worse"]:
        say("nothing got noticeably worse on the model's reference images")
    for warning in reply["warnings"]:
        complain(warning, "warning")


@click.command(cls=_ManyPaths)
@click.argument("folder", required=False, type=options.PATH)
@click.option("--real", multiple=True, type=options.PATH, metavar="PATH...", help="Real photos, or folders of them.")
@click.option(
    "--fake", multiple=True, type=options.PATH, metavar="PATH...", help="Generated images, or folders of them."
)
@click.option("--generator", metavar="NAME", help="What made the --fake images.")
@click.option("--profile", default="default", show_default=True, metavar="NAME", help="The profile.")
@replace_option
@click.option("--force", is_flag=True, help="Enrol even if a whole label looks wrong.")
@options.dry_run
@options.as_json
@options.working
def enroll(
    folder: Path | None,
    real: tuple[Path, ...],
    fake: tuple[Path, ...],
    generator: str | None,
    profile: str,
    replace: bool,
    force: bool,
    dry_run: bool,
    as_json: bool,
    **flags: Any,
) -> None:
    """Teach a profile from about 10 examples a label.

    Each subfolder of FOLDER is a label: 'real', or a generator's name ('fake' if it is unknown).
    Either every image is enrolled or none is, and a running daemon uses the result at once.
    """
    from ..protocol import MAX_PROFILE_BYTES

    if bool(folder) == bool(real or fake):
        raise click.UsageError("give either a FOLDER, or --real and --fake")
    if generator is not None and (not fake or labels.canonical_label(generator) == labels.REAL):
        raise click.UsageError("--generator names what made the --fake images, and cannot be 'real'")
    examples = defaultdict(list)
    for item in labels.dataset(folder, "train") if folder else ():
        examples[item.label].append(item.path)
    for label, paths in ((labels.REAL, real), (generator or labels.FAKE, fake)):
        if paths and not (found := list(files.walk(paths))):
            raise BadRequest(f"there are no images in {', '.join(map(str, paths))}")
        examples[label] += found if paths else []
    size = sum(path.stat().st_size for paths in examples.values() for path in paths if path.is_file())
    if size > MAX_PROFILE_BYTES:  # before reading any of it
        raise TooLarge(
            f"these files take {size // config.MB} MB, and a profile holds at most {MAX_PROFILE_BYTES // config.MB} MB"
        )
    with options.backend(flags) as api, progress("enrolling") as advance:
        reply = api.enroll(examples, profile, replace=replace, dry_run=dry_run, strict=not force, progress=advance)
    _report(reply, as_json)


@click.group()
def profile() -> None:
    """List, change, roll back, export and import profiles."""


@profile.command("list")
@options.as_json
@options.working
def list_profiles(as_json: bool, **flags: Any) -> None:
    """List the profiles."""
    with options.backend(flags) as api:
        found = api.profiles()
    if as_json:
        say_json(found)
    elif found:
        table(
            [
                ("PROFILE", "REVISION", "HASH", "EXAMPLES"),
                *((each["profile"], each["revision"], each["profile_hash"], _labels(each["labels"])) for each in found),
            ]
        )
    else:
        say("nothing is enrolled")


@profile.command()
@name_argument
@options.as_json
@options.working
def show(name: str, as_json: bool, **flags: Any) -> None:
    """List a profile's examples, with their ids."""
    with options.backend(flags) as api:
        found = api.examples(name)
    if as_json:
        say_json(found)
    else:
        table([("ID", "LABEL", "NAME"), *((each["id"][:12], each["label"], each["name"]) for each in found)])


@profile.command()
@click.argument("name")
@click.argument("ids", nargs=-1, metavar="[ID|PATH]...")
@click.option("--all", "whole", is_flag=True, help="Remove the whole profile.")
@options.dry_run
@options.as_json
@options.working
def remove(name: str, ids: tuple[str, ...], whole: bool, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Remove examples by id or by path, or with --all the profile."""
    if whole == bool(ids):
        raise click.UsageError("give either examples (paths, or the ids that `profile show` lists) or --all")
    with options.backend(flags) as api:
        _report(api.remove(name, _examples(api, name, ids) or None, dry_run=dry_run), as_json)


@profile.command()
@click.argument("name")
@click.argument("label")
@click.argument("ids", nargs=-1, required=True, metavar="ID|PATH...")
@options.dry_run
@options.as_json
@options.working
def relabel(name: str, label: str, ids: tuple[str, ...], dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Give examples another label."""
    with options.backend(flags) as api:
        _report(api.relabel(name, _examples(api, name, ids), label, dry_run=dry_run), as_json)


@profile.command()
@name_argument
@click.option("--redo", is_flag=True, help="Make the change that was undone again.")
@options.as_json
@options.working
def rollback(name: str, redo: bool, as_json: bool, **flags: Any) -> None:
    """Undo the last change."""
    with options.backend(flags) as api:
        _report(api.rollback(name, redo=redo), as_json)


@profile.command("export")
@click.argument("name")
@click.argument("file", type=options.PATH)
@options.working
def export_profile(name: str, file: Path, **flags: Any) -> None:
    """Write a profile to one checked file, for a backup or another board."""
    from ..client import archive

    with options.backend(flags) as api:
        say(f"wrote {archive.export_profile(api, name, file)} examples to {file}")


@profile.command("import")
@click.argument("file", type=options.PATH)
@click.option("--profile", "name", metavar="NAME", help="The profile.  [default: the name that it was exported under]")
@replace_option
@options.dry_run
@options.as_json
@options.working
def import_profile(file: Path, name: str | None, replace: bool, dry_run: bool, as_json: bool, **flags: Any) -> None:
    """Enrol the examples of an exported file."""
    from ..client import archive

    with options.backend(flags) as api, progress("importing") as advance:
        reply = archive.import_profile(api, file, name, replace=replace, dry_run=dry_run, progress=advance)
    _report(reply, as_json)
