"""FSD's prototypical network."""

from ..needs import Needs

NEEDS = Needs(bare_network=True)
