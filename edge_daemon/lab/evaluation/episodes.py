"""Seeded few-shot episodes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ...config import Settings
from ...engines.base import Engine
from ...labels import REAL
from ...service import learning
from ...service.panel import Panel
from .images import VIEWS, Extracted

QUERIES = 200  # of one label in one episode, at most


@dataclass(frozen=True)
class Answers:
    """What one head said of some images."""

    images: np.ndarray  # their numbers in the set
    p_fake: np.ndarray
    verdicts: np.ndarray


@dataclass(frozen=True)
class Episode:
    generator: str  # the one enrolled
    answers: dict[tuple[str, str], Answers]  # by view and label


def draw(groups: Sequence[str], numbers: Sequence[int], shots: int, rng: np.random.Generator) -> list[int] | None:
    """`shots` of the numbers, spread over groups but leaving at least one group whole; None if there are too few."""
    members = defaultdict(list)
    for number in rng.permutation(numbers).tolist():
        members[groups[number]].append(number)
    usable = [list(members.values())[at] for at in rng.permutation(len(members))][
        : max(len(members) * 2 // 3, min(shots, len(members) - 1))
    ]
    for each in range(2, shots + 3):  # as few from one group as will do
        if len(support := [number for group in usable for number in group[:each]][:shots]) == shots:
            return support
    return None


class Trials:
    """Draws episodes from an evaluation set."""

    def __init__(self, images: Sequence[Extracted], engine: Engine, settings: Settings, seed: int) -> None:
        self.images, self._engine, self._seed = images, engine, seed
        self._rates = settings.false_alarm_rate, settings.miss_rate
        self._groups = [image.item.group for image in images]
        self.by_label: dict[str, list[int]] = defaultdict(list)
        for number, image in enumerate(images):
            self.by_label[image.item.label].append(number)
        self.generators = sorted(self.by_label.keys() - {REAL})

    def detection(self, shots: int, count: int, cross: bool) -> Iterator[Episode]:
        """Enrol one generator beside the reals, then ask about the rest; with `cross`, about every generator."""
        if shots == 0:
            if heads := learning.built_in(self._engine):
                panel = Panel(heads, *self._rates)
                answers = {
                    (view, label): self._ask(panel, numbers, view)
                    for label, numbers in self.by_label.items()
                    for view in VIEWS
                }
                yield from (Episode(generator, answers) for generator in self.generators)
            return
        for number, generator in enumerate(self.generators):
            for episode in range(count):
                rng = np.random.default_rng([self._seed, shots, number, episode])
                if enrolled := self._enrol([REAL, generator], shots, rng):
                    panel, queries = enrolled
                    asked = [(view, label) for view in VIEWS for label in (REAL, generator)]
                    asked += [("found", label) for label in self.generators if cross and label != generator]
                    yield Episode(
                        generator,
                        {
                            (view, label): self._ask(panel, queries[label], view)
                            for view, label in asked
                            if queries[label]
                        },
                    )

    def attribution(self, shots: int, count: int) -> tuple[list[str], np.ndarray]:
        """Enrol together every generator that has enough images. Returns them, and how often each is named as each."""
        names = [
            name for name in self.generators if draw(self._groups, self.by_label[name], shots, np.random.default_rng(0))
        ]
        confusion = np.zeros((len(names), len(names)))
        for episode in range(count if len(names) > 1 else 0):
            if enrolled := self._enrol([REAL, *names], shots, np.random.default_rng([self._seed, episode])):
                panel, queries = enrolled
                for row, name in enumerate(names):
                    for number in queries[name]:
                        shares = panel.judge(self.images[number].found).generators
                        confusion[row, np.argmax([shares.get(each, 0) for each in names])] += 1
        return names, confusion

    def _enrol(
        self, labels: list[str], shots: int, rng: np.random.Generator
    ) -> tuple[Panel, dict[str, list[int]]] | None:
        drawn = [draw(self._groups, self.by_label[label], shots, rng) for label in labels]
        support = [number for numbers in drawn for number in numbers or ()]
        used = {self._groups[number] for number in support}
        queries = {
            label: [number for number in rng.permutation(numbers).tolist() if self._groups[number] not in used][
                :QUERIES
            ]
            for label, numbers in self.by_label.items()
        }
        if not all(drawn) or not all(queries[label] for label in labels[:2]):
            return None
        chosen = [self.images[number] for number in support]
        heads = learning.fit(self._engine, [image.enrolled for image in chosen], [image.item.label for image in chosen])
        return Panel(heads, *self._rates), queries

    def _ask(self, panel: Panel, numbers: list[int], view: str) -> Answers:
        replies = [panel.judge(self.images[number].view(view)) for number in numbers]
        p_fake, verdicts = zip(*((reply.p_fake, str(reply.verdict)) for reply in replies), strict=True)
        return Answers(np.array(numbers), np.array(p_fake), np.array(verdicts))
