"""What a user stored with format 1 opens whole. Commit 5f4304d wrote the files in released/: never remake them."""

import json
import shutil

import pytest
from support import REAL_QUERIES, ROOT, lines, run

from edge_daemon import Client, Detector
from edge_daemon.lab.timing.process import free_port

RELEASED = ROOT / "tests/released"
EXAMPLES = [
    ("34748d548414", "real", "e/real/astronaut-1.jpg"),
    ("8e00ef8530a0", "real", "e/real/astronaut-2.jpg"),
    ("1175c48bdb12", "real", "e/real/brick-9.jpg"),
    ("20c6b6364812", "sd-vae", "e/sd-vae/astronaut-1.jpg"),
    ("e4b053faac58", "sd-vae", "e/sd-vae/astronaut-2.jpg"),
    ("40825295c037", "sd-vae", "e/sd-vae/brick-9.jpg"),
]
MODELS = {"edge": RELEASED / "models/edge", "fsd": RELEASED / "models/fsd", "decoupled": ROOT / "models/decoupled"}


@pytest.fixture
def state(folder):
    return shutil.copytree(RELEASED / "state", folder / "state")


def listed(api):
    return [(example["id"][:12], example["label"], example["name"]) for example in api.examples("door")]


def test_a_state_keeps_its_examples_and_its_rollback(state):
    with Detector() as library:
        assert listed(library) == EXAMPLES
        reply = library.classify(REAL_QUERIES[0], "door")
        assert (reply["revision"], list(reply["generators"])) == (2, ["sd-vae"])
        assert library.rollback("door")["labels"] == {"real": 3}


def test_an_export_imports(folder):
    run("profile", "import", RELEASED / "door.zip")
    with Detector() as library:
        assert listed(library) == EXAMPLES


def test_its_keys_admit_their_client(state, start):
    start(endpoint=f"tcp://0.0.0.0:{(port := free_port())}")
    with Client(f"tcp://127.0.0.1:{port}", key=RELEASED / "camera.key") as camera:
        assert camera.status()["profiles"] == {"door": 2}


@pytest.mark.parametrize("engine", MODELS)
def test_a_model_folder_gives_the_scores_that_it_gave(state, engine):
    options = ["--engine", engine, "--model", MODELS[engine], "--profile", "door"]
    scores = [reply["p_fake"] for reply in lines(run("classify", "--json", *options, ROOT / "examples/query"))]
    assert scores == pytest.approx(json.loads((RELEASED / "scores.json").read_text())[engine], abs=0.01)
