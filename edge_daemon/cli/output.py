"""Printing. Names come from users, so they are kept from acting on a terminal or a spreadsheet."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from ..client.text import plain


def say(*lines: object) -> None:
    for line in lines:
        click.echo(plain(line))


def say_json(value: Any) -> None:
    click.echo(json.dumps(value))


def complain(message: str, level: str = "error") -> int:
    for line in message.split("\n"):
        click.echo(f"{level}: {plain(line)}", err=True)
    return 2


def table(rows: Sequence[Sequence[object]]) -> None:
    texts = [[plain(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        click.echo("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())


@contextmanager
def progress(title: str, wanted: bool = True, unit: str = "images") -> Iterator[Callable[[int, int], None]]:
    """A callback (done, total) that draws a bar on a terminal. A total of 0 is an unknown one."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from tqdm import tqdm

    with tqdm(desc=title, unit=f" {unit}", leave=False, delay=0.2) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total or None
            bar.update(done - bar.n)

        yield update
