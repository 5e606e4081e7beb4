"""A steady verdict from frames that flicker."""

import pickle
import random

from edge_daemon import Tracker

SCORES = {"real": 0.05, "leaning": 0.3, "suspect": 0.7, "fake": 0.95}


def frame(*looks, left=0):
    def judged(look):
        verdict = look if look in ("real", "fake") else "unsure"
        about = {
            "reason": "borderline" if verdict == "unsure" else None,
            "generator": "faceswap" * (look == "fake") or None,
        }
        return {"verdict": verdict, "p_fake": SCORES[look]} | about

    faces = [judged(look) | {"box": [left + 400 * at, 50, 100, 120]} for at, look in enumerate(looks) if look]
    return judged(max(filter(None, looks), key=SCORES.get, default="real")) | {"faces": faces}


def story(frames, fps=5):
    tracker, told = Tracker(), []
    for number, each in enumerate(frames):
        told += [(number / fps, event) for event in tracker.update(each, number / fps) if "track" in event]
    return [(time, event["event"], event["track"], event["verdict"]) for time, event in told]


def test_a_real_face_that_flickers_stays_real():
    rng = random.Random(0)
    looks = ["real"] * 3 + rng.choices(["real", "leaning", "suspect"], [10, 9, 1], k=3000)
    looks[100::200] = ["fake"] * len(looks[100::200])
    assert story(map(frame, looks)) == [(0.4, "appeared", 1, "real")]


def test_a_swap_that_begins_midway_is_reported_within_two_seconds_and_stays():
    for fps in (2, 5, 30):
        looks = ["real"] * 20 * fps + ["fake", "suspect"] * 5 * fps + ["suspect"] * 5 * fps
        time, _, _, verdict = story(map(frame, looks), fps)[-1]
        assert verdict == "fake"
        assert 20 < time <= 22


def test_a_verdict_does_not_outlive_its_evidence():
    assert story(map(frame, ["fake"] * 10 + ["real"] * 60))[-1] == (12, "changed", 1, "real")
    assert story(map(frame, ["real"] * 10 + ["leaning"] * 60))[-1] == (12, "changed", 1, "unsure")
    time, _, _, verdict = story(map(frame, ["real"] * 50 + ["suspect"] * 10))[-1]
    assert (verdict, time < 12) == ("unsure", True)


def test_faces_come_and_go_and_a_blink_of_the_finder_is_no_news():
    frames = [frame("real", left=10 * n) for n in range(5)] + [frame()] * 3 + [frame("real", "fake")] * 5
    frames += [frame(None, "fake", "real")] * 2 + [frame(None, "fake")] * 15
    assert [each[1:] for each in story(frames)] == [
        ("appeared", 1, "real"),
        ("appeared", 2, "fake"),
        ("left", 1, "real"),
    ]


def test_a_sure_event_agrees_with_its_score_and_memory_is_flat():
    rng, tracker, sizes, verdicts = random.Random(0), Tracker(), [], set()
    for number in range(6000):
        if number % 40 == 0:
            odds = [rng.random() ** 3 for _ in range(5)]
        for event in tracker.update(frame(*rng.choices([None, *SCORES], odds, k=2)), number / 5):
            assert event["verdict"] == "unsure" or (event["p_fake"] > 0.5) == (event["verdict"] == "fake")
            verdicts.add(event["verdict"])
        if number % 100 == 0:
            sizes.append(len(pickle.dumps(tracker)))
    assert len(verdicts) == 3
    assert max(sizes[30:]) < 1.2 * max(sizes[:30])
    assert {event["event"] for event in tracker.finish()} <= {"left"}
    assert tracker.finish() == []
