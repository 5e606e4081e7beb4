"""The fast half of the pipeline: a profile's heads give their opinions of a record, for the verdict policy."""

import math
from collections.abc import Mapping

from .. import verdicts
from ..engines.base import FACE, PICTURE
from ..heads.base import Head, Score
from ..replies import Picture, Reason
from ..verdicts import Kind, Opinion, Sighting
from .records import Features, FoundFace, Record


class Panel:
    """One head for each expert, with its thresholds at the operator's error rates."""

    def __init__(self, heads: Mapping[str, Head], false_alarm_rate: float, miss_rate: float) -> None:
        self.heads, self.false_alarm_rate = heads, false_alarm_rate
        self._limits = {name: head.limits(false_alarm_rate, miss_rate) for name, head in heads.items()}

    def judge(self, record: Record, video: bool = False, require_face: bool = False) -> Picture:
        score = self._score(record.picture)
        setting = Kind.ART if score.drawn else Kind.VIDEO if video else None
        sightings = [self._sighting(face, setting) for face in record.faces]
        subject = self._subject(record.faces, sightings)
        if subject:
            score = score._replace(logit=self.heads[PICTURE].with_face(score.logit, subject.logit))
        picture = self._opinion(record.picture, score, setting, portrait=subject is not None)
        return verdicts.judge_picture(picture, sightings, record.provenance.get("declares_ai", False), require_face)

    def reference_groups(self) -> list[tuple[str, bool]]:
        """The groups of the model's reference images, each with whether they are fake."""
        return [group for head in self.heads.values() if head.reference for group in head.reference.groups]

    def on_reference(self) -> list[float]:
        """The share of each of those groups that its expert calls fake."""
        shares = []
        for name, head in self.heads.items():
            if reference := head.reference:
                limit = max(self._limits[name][Kind.PHOTO].fake, verdicts.FACE_PRIOR if name == FACE else 0)
                alarms = head.logits(reference.vectors) > limit
                shares += [float(alarms[reference.members == at].mean()) for at in range(len(reference.groups))]
        return shares

    def _subject(self, faces: list[FoundFace], sightings: list[Sighting]) -> Opinion | None:
        """The face expert's opinion of a portrait's face."""
        if FACE not in self.heads or not faces:
            return None
        at = max(range(len(faces)), key=lambda number: faces[number].share)
        opinion = sightings[at].opinion
        sound = isinstance(opinion, Opinion) and not opinion.doubt
        return opinion if isinstance(opinion, Opinion) and sound and faces[at].share >= verdicts.PORTRAIT else None

    def _sighting(self, face: FoundFace, setting: Kind | None) -> Sighting:
        if isinstance(face.features, Reason):
            return Sighting(face.box, face.counts, face.features)
        return Sighting(face.box, face.counts, self._opinion(face.features, self._score(face.features), setting))

    def _score(self, features: Features) -> Score:
        score = self.heads[features.expert].score(features.vector)
        if not math.isfinite(score.logit):
            raise ArithmeticError("the head's output is not finite")
        return score

    def _opinion(self, features: Features, score: Score, setting: Kind | None, portrait: bool = False) -> Opinion:
        names, of_face = self.heads[features.expert].generators, features.expert == FACE
        kind = features.evidence.kind(of_face, portrait) if setting is None else setting
        return Opinion(
            score.logit,
            self._limits[features.expert][kind],
            features.evidence.doubt(of_face) or (None if score.familiar else Reason.UNFAMILIAR),
            dict(zip(names, score.shares.tolist(), strict=True)),
            names[score.shares.argmax()] if score.fits else None,
        )
