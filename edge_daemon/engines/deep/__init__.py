"""The default engine's experts, with the middle layers of two foundation models beside them."""

from ..hub import DINO, SIGLIP
from ..needs import Needs

NEEDS = Needs(downloads=(SIGLIP, DINO))
