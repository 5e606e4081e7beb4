"""Reading the history, page by page, and its rows as CSV."""

from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from ..protocol import Reply
from .api import Api
from .text import cell

COLUMNS = (
    "time",
    "verdict",
    "p_fake",
    "generator",
    "reason",
    "reference",
    "image_id",
    "profile",
    "revision",
    "model",
    "client",
)


def entries(api: Api, **search: Any) -> Iterator[Reply]:
    """All that match, newest first."""
    before = None
    while True:
        page = api.history(**search | {"before": before, "limit": 1000})
        yield from page["entries"]
        if not (before := page["next"]):
            return


def row(entry: Reply) -> list[str]:
    shown = {
        "time": datetime.fromtimestamp(entry["time"], UTC).isoformat(timespec="seconds"),
        "p_fake": f"{entry['p_fake']:.4f}",
    }
    return [cell((entry | shown)[column]) for column in COLUMNS]
