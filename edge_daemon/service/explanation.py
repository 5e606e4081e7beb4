"""Why an image got its verdict. Every figure here is the real pipeline's score for some input."""

import numpy as np

from ..engines.base import FACE, PICTURE
from ..errors import BadImage
from ..features import views
from ..features.evidence import MIN_SIDE
from ..features.layout import Box
from ..heads.base import Head
from ..protocol import BUILT_IN_PROFILE, Bytes, Reply
from ..replies import Answer, Face, Reason, Verdict
from ..store.profiles import Example
from . import drawing, learning
from .extraction import Extractor
from .profiles import Profile, Profiles
from .records import Features, Record

_WINDOWS = 7  # along a side, at most
_NEAREST = 4

_UNJUDGED = "The scene looks like a photo, but a face in it could not be judged."
_BECAUSE = {
    Reason.TOO_SMALL: "The picture is too small to judge.",
    Reason.BLANK: "The picture is almost blank.",
    Reason.TOO_DEGRADED: "The picture is too blurred or enlarged to judge.",
    Reason.UNFAMILIAR: "The picture is unlike those that the detector knows.",
    Reason.BORDERLINE: "The evidence is too weak to say either way.",
    Reason.FACE_IN_DOUBT: "The scene looks like a photo, but the marked face cannot be cleared.",
    Reason.DECLARED_AI: "It looks like a photo, but the file itself says that AI made it.",
}


def explain(
    data: Bytes, answer: Answer, record: Record, profile: Profile, extractor: Extractor, profiles: Profiles
) -> Reply:
    heads, at = profile.panel.heads, _deciding_face(answer, record, profile)
    face = None if at is None else answer.faces[at]
    name, features = (PICTURE, record.picture) if at is None else (FACE, record.faces[at].features)
    assert isinstance(features, Features)
    with extractor.decoder.opened(data) as picture:
        rgb, (left, top) = views.content_at(picture.rgb)
        scale = picture.scale

        def inside(box: list[int]) -> Box:
            return box[0] // scale - left, box[1] // scale - top, box[2] // scale, box[3] // scale

        regions = _regions(rgb, extractor, heads[PICTURE])
        boxes = [inside(face.box)] if face else extractor.engine.finder(rgb)
        contributions = extractor.engine.experts[name].contributions(rgb, boxes, heads[name])
        marked = [
            (inside(each.box), each, each is face) for each in answer.faces if each.reason is not Reason.NOT_JUDGED
        ]
        scene = drawing.scene(rgb, [] if face else regions, marked)
        close_up = views.square(views.around(rgb, boxes[0], 0.25), drawing.CLOSE_UP) if face else None
    nearest, summary = _nearest(features, profile, extractor, profiles), _summary(answer, face)
    thumbnails = [(example.label, _thumbnail(example, extractor, profiles)) for example, _ in nearest]
    return {
        "summary": summary,
        "decided_by": name,
        "face": at,
        "regions": [
            {"box": [scale * n for n in (x + left, y + top, side, side)], "logit": logit}
            for x, y, side, logit in regions
        ],
        "contributions": contributions,
        "nearest": [{"id": e.id, "label": e.label, "name": e.name, "distance": distance} for e, distance in nearest],
        "frames": [drawing.page(answer, summary, scene, close_up, contributions, thumbnails)],
    }


def _deciding_face(answer: Answer, record: Record, profile: Profile) -> int | None:
    """The face that made the picture fake, kept it from being real, or else is more suspicious than the scene."""
    judged = [at for at, face in enumerate(record.faces) if isinstance(face.features, Features)]
    if FACE not in profile.panel.heads or not judged or answer.verdict is Verdict.REAL:
        return None
    at = max(judged, key=lambda at: (answer.faces[at].verdict is Verdict.FAKE, answer.faces[at].p_fake))
    if answer.verdict is Verdict.FAKE:
        return at if answer.faces[at].verdict is Verdict.FAKE else None
    return at if answer.reason is Reason.FACE_IN_DOUBT and answer.faces[at].verdict is not Verdict.REAL else None


def _summary(answer: Answer, face: Face | None) -> str:
    if answer.reason:
        return _BECAUSE[answer.reason] if face or answer.reason is not Reason.FACE_IN_DOUBT else _UNJUDGED
    if answer.verdict is Verdict.REAL:
        return "The scene and its faces look like a camera's." if answer.faces else "It looks like a camera's picture."
    if face and answer.generator == "faceswap":
        return "The marked face looks swapped in."
    like = f", like {answer.generator}'s" if answer.generator not in (None, "fake") else ""
    return (
        f"The marked face looks made or altered by AI{like}." if face else f"The whole picture looks made by AI{like}."
    )


def _regions(rgb: np.ndarray, extractor: Extractor, head: Head) -> list[drawing.Region]:
    """Overlapping square windows (x, y, side), each with the logit that it gets as an image of its own."""
    short = min(rgb.shape[:2])
    side = min(short, max(MIN_SIDE, min(short, max(rgb.shape[:2]) // 3)))
    ys, xs = (
        np.unique(np.linspace(0, n - side, min(_WINDOWS, -(-3 * (n - side) // side) + 1)).astype(int)).tolist()
        for n in rgb.shape[:2]
    )

    def logit(window: np.ndarray) -> float:
        return head.score(extractor.features(PICTURE, window, extractor.engine.finder(window)).vector).logit

    return [(x, y, side, logit(rgb[y : y + side, x : x + side])) for y in ys for x in xs]


def _nearest(seen: Features, profile: Profile, extractor: Extractor, profiles: Profiles) -> list[tuple[Example, float]]:
    examples = [] if profile.name == BUILT_IN_PROFILE else profiles.examples(profile.name)
    enrolled = profiles.features(examples)[0]
    if not (rows := learning.seen_by(seen.expert, enrolled)):
        return []
    nearness = extractor.engine.experts[seen.expert].nearness
    vectors = np.array([enrolled[row].views[seen.expert][0].vector for row in rows])
    distances = np.linalg.norm(nearness(vectors) - nearness(seen.vector), axis=1)
    return [(examples[rows[at]], float(distances[at])) for at in np.argsort(distances)[:_NEAREST]]


def _thumbnail(example: Example, extractor: Extractor, profiles: Profiles) -> np.ndarray:
    try:
        with extractor.decoder.opened(profiles.original(example)) as picture:
            return views.square(picture.rgb, drawing.THUMB)
    except BadImage as error:
        raise BadImage(f"{example.name}: {error}") from None
