"""The default engine. All of its weights are in the wheel."""

from ..needs import Needs

NEEDS = Needs()
