"""From examples to a head for each expert."""

from collections.abc import Mapping, Sequence

import numpy as np

from .. import verdicts
from ..engines.base import FACE, PICTURE, Engine
from ..heads.base import TELLING, Head, Support
from ..labels import ALTERED, REAL
from .records import Enrolled

ENOUGH = 5  # examples of a class, from which their validation means something
_BEHIND = 0.2  # of held-out balanced accuracy: an expert so far behind the other does not see what makes these fake


def built_in(engine: Engine) -> dict[str, Head] | None:
    heads = {name: expert.built_in for name, expert in engine.experts.items() if expert.built_in}
    return heads if len(heads) == len(engine.experts) else None


def seen_by(expert: str, examples: Sequence[Enrolled]) -> list[int]:
    return [number for number, example in enumerate(examples) if expert in example.views]


def fit(engine: Engine, examples: Sequence[Enrolled], labels: Sequence[str]) -> dict[str, Head]:
    """Every expert learns from the reals, and from the fakes that it can see to be fake.

    A camera's frame with a swapped face is a real picture: taught as a fake one, it would raise false alarms.
    """
    fake, faced = np.array(labels) != REAL, np.array([FACE in example.views for example in examples])

    def fitted(name: str, untaught: np.ndarray) -> Head:
        expert, rows = engine.experts[name], seen_by(name, examples)
        if not rows:
            assert expert.built_in
            return expert.built_in
        vectors = np.array([[view.vector for view in examples[row].views[name]] for row in rows])
        return expert.head(expert.fit(Support(vectors, [labels[row] for row in rows], ~untaught[rows])))

    swapped = faced & np.isin(labels, ALTERED)
    untaught = {name: swapped & (name == PICTURE) for name in engine.experts}
    heads = {name: fitted(name, untaught[name]) for name in engine.experts}
    if min((faced & fake).sum(), (faced & ~fake).sum()) >= ENOUGH:
        picture = accuracy(heads[PICTURE].held_out[faced], fake[faced]) or 0
        face = accuracy(heads[FACE].held_out, fake[faced]) or 0
        if abs(picture - face) >= _BEHIND and (picture < face or not swapped.any()):
            weaker = PICTURE if picture < face else FACE
            untaught[weaker] = faced & fake
            heads[weaker] = fitted(weaker, untaught[weaker])

    logits = {PICTURE: _of_pictures(heads, examples)} | ({FACE: heads[FACE].held_out} if faced.any() else {})
    vouches = not confused(held_out(heads, examples), fake)
    for name, own in logits.items():
        rows = seen_by(name, examples)
        taught = ~untaught[name][rows]
        heads[name] = heads[name].validated(own[taught], fake[rows][taught], vouches)
    return heads


def _of_pictures(heads: Mapping[str, Head], examples: Sequence[Enrolled]) -> np.ndarray:
    """The examples' held-out logits as whole pictures, in which a portrait's face has its vote."""
    logits = heads[PICTURE].held_out.astype(float)
    for at, row in enumerate(seen_by(FACE, examples)):
        if examples[row].share >= verdicts.PORTRAIT:
            logits[row] = heads[PICTURE].with_face(logits[row], heads[FACE].held_out[at])
    return logits


def held_out(heads: Mapping[str, Head], examples: Sequence[Enrolled]) -> np.ndarray:
    """Each example's merged logit, from heads that were fitted without it; NaN where that cannot be had."""
    logits = _of_pictures(heads, examples)
    for at, row in enumerate(seen_by(FACE, examples)):
        logits[row] = verdicts.merged_logit(logits[row], [heads[FACE].held_out[at]])
    return logits


def confused(logits: np.ndarray, fake: np.ndarray) -> bool:
    """Whether these held-out logits show that the real and the fake examples cannot be told apart."""
    found = accuracy(logits, fake)
    return found is not None and found < TELLING and bool(min(fake.sum(), (~fake).sum()) >= ENOUGH)


def accuracy(logits: np.ndarray, fake: np.ndarray) -> float | None:
    """Balanced over the classes that there are; None if one of them has no known logit."""
    known = np.isfinite(logits)
    recalls = [((logits[side] > 0) == fake[side]).mean() for side in (known & fake, known & ~fake) if side.any()]
    return float(np.mean(recalls)) if len(recalls) == len(set(fake)) else None
