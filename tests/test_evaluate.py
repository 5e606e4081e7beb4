import base64
import importlib
import io
import os
import re
import shutil

import numpy as np
import pytest
from PIL import Image
from support import FAKES, REALS, lines, run

from edge_daemon.lab.cache import FeatureCache
from edge_daemon.lab.evaluation.episodes import draw

SMALL = ["--shots", "0,1,3", "--episodes", 4, "--no-cache"]


@pytest.fixture
def dataset(folder):
    """JPEG photos beside two folders of PNG fakes, and a file that is no image."""
    for label, paths in (("Real", REALS), ("one", FAKES[:5]), ("<b>two $x$", FAKES[5:])):
        (folder / "set" / label).mkdir(parents=True)
        for path in paths:
            Image.open(path).save(folder / "set" / label / (path.stem + ".JPG" if label == "Real" else path.name))
    (folder / "set/one/broken.png").write_bytes(b"")
    return folder / "set"


def test_the_figures_are_seeded_and_agree_with_classify(dataset, detector):
    (result,) = lines(run("evaluate", dataset, "--json", *SMALL))
    env = os.environ | {"XDG_CACHE_HOME": str(dataset.parent / "cache")}
    for _ in range(2):  # the second reads the features that the first kept
        assert lines(run("evaluate", dataset, "--json", *SMALL[:-1], env=env)) == [result]
    assert [(row["shots"], row["view"]) for row in result["results"]] == [
        (shots, view) for shots in (0, 1, 3) for view in ("found", "reposted")
    ]
    assert all(row["interval"][0] <= row["accuracy"] <= row["interval"][1] for row in result["results"])
    assert "format and size alone" in result["notes"][0]
    assert len(result["skipped"]) == 1
    np.testing.assert_allclose(np.sum(result["attribution"]["confusion"], 1), 1)

    real, fake = ([detector.classify(path)["p_fake"] for path in paths] for paths in (dataset.glob("Real/*"), FAKES))
    assert result["results"][0]["accuracy"] == pytest.approx(np.mean([np.less(real, 0.5), np.greater(fake, 0.5)]))


def test_the_report_is_one_file_in_which_labels_stay_text(dataset, folder):
    assert "Cross-generator" in run("evaluate", dataset, "--html", folder / "report.html", *SMALL).out
    page = (folder / "report.html").read_text()
    assert "&lt;b&gt;two" in page
    assert "<b>two" not in page
    assert len(sources := re.findall(r'(?:src|href)="(.{5})', page)) >= 5
    assert set(sources) == {"data:"}
    charts = [
        Image.open(io.BytesIO(base64.b64decode(each))) for each in re.findall(r"data:image/png;base64,([^\"]+)", page)
    ]
    assert len(charts) == 5
    for chart in charts:  # axes and text are grey, so colour is data
        assert (np.ptp(np.asarray(chart.convert("RGB")), axis=2) > 60).sum() > 100
    assert not re.search(r"<b>(real|one)</b>", page)


@pytest.mark.parametrize("engine", [["fsd"], ["decoupled", "--head", "svm"]])
def test_the_other_engines(dataset, engine):
    (result,) = lines(run("evaluate", dataset, "--json", *SMALL, "--engine", *engine))
    assert {row["shots"] for row in result["results"]} == ({0, 1, 3} if engine == ["fsd"] else {1, 3})


def test_a_live_profile_is_scored_beside_the_built_in_one_without_its_own_examples(dataset, start):
    client = start().client
    client.enroll(
        {"real": sorted(dataset.glob("Real/*"))[:4], "one": [dataset / "one" / path.name for path in FAKES[:3]]}, "door"
    )
    (result,) = lines(run("evaluate", dataset, "--json", "--profile", "door"))
    assert (result["own_examples"], list(result["results"])) == (7, ["door", "built-in"])
    for name, figures in result["results"].items():
        verdicts = [client.classify(path, name)["verdict"] for path in FAKES[5:]]
        assert figures["labels"]["<b>two $x$"] == {each: verdicts.count(each) for each in ("real", "unsure", "fake")}
    assert "no profile 'default'" in run("evaluate", dataset, "--profile", "default", status=2).err


def test_kept_features_are_voided_by_a_change_of_code_and_not_of_comments(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    made = []
    for number, source in enumerate(("x = 1", "x = 1  # the same", "x = 2")):
        (folder / f"code{number}.py").write_text(source)
        kept = FeatureCache(folder / "kept", "recipe", importlib.import_module(f"code{number}"))
        made.append(kept.get("image", lambda number=number: bytes([number])))
    assert made == [b"\0", b"\0", b"\2"]


def test_one_class_is_refused(dataset):
    shutil.rmtree(dataset / "Real")
    assert "labelled 'real'" in run("evaluate", dataset, status=2).err


def test_a_support_set_always_leaves_a_group_to_ask_about():
    rng = np.random.default_rng(0)
    for _ in range(300):
        groups, shots = rng.integers(rng.integers(1, 12), size=20).tolist(), int(rng.integers(1, 11))
        if support := draw(groups, range(20), shots, rng):
            assert len(set(support)) == shots
            assert set(groups) - {groups[number] for number in support}
