"""The verdict policy, on opinions whose meaning is known."""

import random

import pytest

from edge_daemon import verdicts
from edge_daemon.client.tracking import through
from edge_daemon.replies import Moment, Reason
from edge_daemon.verdicts import Limits, Opinion, Sighting

REAL, DOUBTFUL, FAKE = -4, 0.5, 5


def opinion(logit, name="sdxl", doubt=None):
    return Opinion(logit, Limits(-2, 2), doubt, {name: 1.0}, name)


def face(logit, sizeable=True, left=0):
    return Sighting((left, 0, 100, 100), sizeable, logit if isinstance(logit, Reason) else opinion(logit, "faceswap"))


def judged(picture, *faces, **options):
    reply = verdicts.judge_picture(opinion(picture), faces, **options)
    return reply.verdict, reply.reason or reply.generator


@pytest.mark.parametrize(
    ("picture", "faces", "expected"),
    [
        (REAL, [], ("real", None)),
        (DOUBTFUL, [], ("unsure", "borderline")),
        (FAKE, [face(REAL)], ("fake", "sdxl")),
        (REAL, [face(REAL), face(FAKE)], ("fake", "faceswap")),
        (REAL, [face(FAKE, sizeable=False)], ("fake", "faceswap")),
        (REAL, [face(DOUBTFUL)], ("unsure", "face_in_doubt")),
        (REAL, [face(DOUBTFUL, sizeable=False)], ("real", None)),
        (REAL, [face(REAL), face(Reason.NOT_JUDGED)], ("unsure", "face_in_doubt")),
        (REAL, [face(Reason.TOO_SMALL, sizeable=False)], ("real", None)),
    ],
)
def test_one_verdict_covers_the_picture_and_its_faces(picture, faces, expected):
    assert judged(picture, *faces) == expected


def test_a_fake_face_decides_even_where_the_picture_cannot_be_judged():
    assert verdicts.judge_picture(opinion(REAL, doubt=Reason.TOO_SMALL), [face(FAKE)]).verdict == "fake"


def test_a_declaration_takes_real_away_and_leaves_the_score():
    plain, declared = (verdicts.judge_picture(opinion(REAL), [], declares_ai=flag) for flag in (False, True))
    assert (declared.verdict, declared.reason, declared.p_fake) == ("unsure", "declared_ai", plain.p_fake)
    assert judged(FAKE, declares_ai=True) == ("fake", "sdxl")


def test_a_required_face_must_be_one_that_can_be_judged():
    assert judged(FAKE, face(Reason.TOO_SMALL), require_face=True) == ("unsure", "no_face")
    assert judged(REAL, face(REAL), require_face=True) == ("real", None)


def test_a_crowd_does_not_multiply_the_false_alarms():
    rng = random.Random(0)

    def alarms(people):
        crowds = ([face(rng.gauss(-2, 2)) for _ in range(people)] for _ in range(1500))
        return sum(judged(REAL, *crowd)[0] == "fake" for crowd in crowds)

    assert 0 < alarms(12) <= 1.5 * alarms(1)


def moments(*frames):
    judged = (verdicts.judge_picture(opinion(picture), faces) for picture, faces in frames)
    return [
        Moment(time=at, **{key: getattr(each, key) for key in each.__struct_fields__}) for at, each in enumerate(judged)
    ]


def clip(timeline):
    return verdicts.judge_clip(timeline, [trail.sightings for trail in through(timeline)])


def test_a_sure_verdict_always_agrees_with_p_fake():
    rng, seen = random.Random(0), set()
    for _ in range(600):
        centre = rng.uniform(-8, 3)
        frames = [
            (
                rng.gauss(centre, 2),
                [face(rng.gauss(centre, 3), rng.random() < 0.5, 300 * n) for n in range(rng.randrange(3))],
            )
            for _ in range(rng.randint(1, 12))
        ]
        for reply in (*moments(*frames), whole := clip(moments(*frames))):
            assert reply.verdict == "unsure" or (reply.p_fake > 0.5) == (reply.verdict == "fake")
        seen.add(whole.verdict)
    assert len(seen) == 3


def test_a_face_that_is_fake_while_it_is_there_makes_the_clip_fake():
    host, guest = face(REAL), face(FAKE, left=500)
    timeline = moments(*[(REAL, [host])] * 12, *[(REAL, [guest, host])] * 4)
    assert [trail.frames for trail in through(timeline)] == [16, 4]
    assert (clip(timeline).verdict, clip(timeline).generator) == ("fake", "faceswap")


def test_one_bad_frame_of_a_real_face_is_no_alarm():
    assert clip(moments(*[(REAL, [face(REAL)])] * 15, (REAL, [face(FAKE)]))).verdict == "real"
