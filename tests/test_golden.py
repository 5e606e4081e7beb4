"""Each shipped engine's scores, tied to its fingerprint.

Caches and stored features are trusted for as long as the fingerprint stays. So a change that moves a score must move
the fingerprint too (`CODE_REVISION` in engines/base.py), and only then will `python tests/test_golden.py` record it.
"""

import json
from pathlib import Path

import pytest
from support import FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, photo, saved

from edge_daemon import Detector, config

GOLDEN = Path(__file__).with_name("golden.json")
TOLERANCE = 0.01  # in p_fake: processors round 8-bit networks differently


def measure(engine):
    queries = [*REAL_QUERIES, *FAKE_QUERIES, saved(photo()), saved(photo("coffee").resize((1500, 1000)))]
    with Detector(in_memory=True, engine=engine) as library:
        library.enroll({"real": REALS[:6], "sd-vae": FAKES[:6]})
        profiles = ["default"] if engine == "decoupled" else ["default", "built-in"]
        scores = [round(library.classify(query, profile)["p_fake"], 4) for profile in profiles for query in queries]
        return {"model": library.ping()["model"], "p_fake": scores}


@pytest.mark.parametrize("engine", config.ENGINES)
def test_a_fingerprint_always_gives_the_same_scores(engine):
    golden, now = json.loads(GOLDEN.read_text())[engine], measure(engine)
    assert now["model"] == golden["model"], "the fingerprint changed: run `python tests/test_golden.py`"
    assert now["p_fake"] == pytest.approx(golden["p_fake"], abs=TOLERANCE), "scores moved: raise CODE_REVISION"


if __name__ == "__main__":
    recorded = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
    for name in config.ENGINES:
        if (fresh := measure(name))["model"] != recorded.get(name, {}).get("model"):
            recorded[name] = fresh
    GOLDEN.write_text(json.dumps(recorded, indent=1) + "\n")
