"""The training commands, at toy sizes. They need the 'train' extra."""

import argparse
import json
import os
import sys
from dataclasses import replace

import dill
import numpy as np
import pytest
from PIL import Image
from support import FAKE_QUERIES, FAKES, REAL_QUERIES, REALS, SUPPORT, photo, run, saved

from edge_daemon import Detector, config, engines, labels
from edge_daemon.engines.bundles import Bundle
from edge_daemon.features.finder import Finder
from edge_daemon.features.network import Network

torch = pytest.importorskip("torch")
pytest.importorskip("av")

from edge_daemon.engines import hub
from edge_daemon.features import architectures, views
from edge_daemon.lab.training import (
    calibration,
    detail,
    finder,
    fsd,
    loop,
    networks,
)


@pytest.fixture
def dataset(folder):
    """GenImage's layout. The val images are unreadable, so that any use of them fails."""
    for generator, turn in (("a", 0), ("b", 180), ("c", 90)):
        for kind, paths in (("nature", REALS), ("ai", FAKES)):
            for split in ("train", "val"):
                (folder / "set" / generator / split / kind).mkdir(parents=True)
            (folder / "set" / generator / "val" / kind / "x.png").touch()
            for path in paths:
                for left in (0, 16, 32):
                    crop = Image.open(path).rotate(turn).crop((left, left, left + 160, left + 160))
                    crop.save(folder / "set" / generator / "train" / kind / f"{left}-{path.name}")
    return folder / "set"


def marked(image):
    """A generator whose trace the shipped model has never seen."""
    return image.quantize(12, dither=Image.Dither.NONE).convert("RGB")


def test_train_learns_a_generator_and_another_adapter_reuses_the_features(folder):
    rng = np.random.default_rng(0)
    for label, treat in (("real", Image.Image.copy), ("poster", marked)):
        (folder / "set" / label).mkdir(parents=True)
        for number in range(50):
            left, top = rng.integers(50, size=2).tolist()
            treat(Image.open(REALS[number % 10]).crop((left, top, left + 140, top + 140))).save(
                folder / f"set/{label}/{number}.png"
            )
    options = ["--out", folder / "model", "--steps", 2, "--twins", 0, "--adapter-steps", 60]
    run("train", folder / "set", *options)
    with Detector(in_memory=True, model=folder / "model") as library:
        replies = [
            [library.classify(saved(treat(Image.open(path)))) for path in REAL_QUERIES]
            for treat in (Image.Image.copy, marked)
        ]
    assert max(reply["p_fake"] for reply in replies[0]) < 0.5 < min(reply["p_fake"] for reply in replies[1])
    assert list(replies[1][0]["generators"]) == ["poster"]

    kept = {path: path.stat().st_size for path in folder.glob("model.work/features/*")}
    run("train", folder / "set", *options[:-1], 3)
    assert {path: path.stat().st_size for path in folder.glob("model.work/features/*")} == kept


def test_a_blend_changes_the_face_and_the_face_network_learns(folder):
    from edge_daemon.lab.training import blends, faces

    rgb, rng = np.asarray(photo().crop((130, 20, 330, 220))), np.random.default_rng(0)
    points = np.array([[50, 45], [90, 110], [73, 82], [116, 84], [95, 107], [76, 124], [114, 126]], float)
    for _ in range(20):
        changed = np.abs(blends.swap((rgb, points), None, rng).astype(int) - rgb).mean(2)
        assert changed[100:140, 80:110].mean() > 0.5
    item = labels.Item(folder, "real", "camera", "one")
    crops = [
        faces.Crop(item, rgb, points),
        faces.Crop(replace(item, label="poster"), np.asarray(marked(Image.fromarray(rgb[::-1]))), points),
    ]
    weights = faces.train(crops, hub.RESNET18.pull(config.load()), 24, folder / "face.pt", loop.Run())
    typical = [views.resize(crop.rgb, 128, 128)[None] for crop in crops]
    real, fake = (Network(networks.to_onnx(weights, faces.outputs, typical * 2))(x)[0][0] for x in typical)
    assert fake[faces.GENERATED] - fake[faces.REAL_FACE] > real[faces.GENERATED] - real[faces.REAL_FACE] + 0.5


def test_train_finder_writes_a_finder_from_a_table_of_boxes(folder):
    (folder / "set/real").mkdir(parents=True)
    for name in ("astronaut", "coffee"):
        photo(name).save(folder / f"set/real/{name}.png")
    columns = ["file", *finder.COLUMNS]
    (folder / "set/faces.csv").write_text(
        f"{','.join(columns)}\nreal/astronaut.png,180,65,90,110,203,102,246,104,225,127,206,144,244,146\n"
    )
    run("train", "finder", folder / "set", "--out", folder / "finder", "--steps", 70)
    rows = Finder(Network(Bundle(folder / "finder", "finder").read("finder.onnx"))).detect(
        np.asarray(photo()), confidence=0.01
    )
    best = rows[rows[:, -1].argmax()]
    assert best[:2] + best[2:4] / 2 == pytest.approx([225, 120], abs=40)


def test_train_adapter(dataset, folder):
    run("train", "adapter", dataset, "--out", folder / "model", "--episodes", 5, "--leave-out", "c")
    with Detector(in_memory=True, engine="decoupled", model=folder / "model") as library:
        assert library.enroll(SUPPORT)["labels"] == {"real": 10, "sd-vae": 10}
    assert json.loads((folder / "model/model.json").read_text())["recipe"]["images"] == 150


def test_train_fsd_under_torchrun_with_two_processes(dataset, folder):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    torchrun += ["--nproc-per-node", "2", "-m", "edge_daemon"]
    options = ["--out", folder / "model", "--steps", 2, "--frozen-steps", 20, "--merge", "ab=a,b"]
    done = run("train", "fsd", dataset, *options, command=torchrun, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert done.out.count("wrote") == 1
    with Detector(in_memory=True, engine="fsd", model=folder / "model") as library:
        assert set(library.classify(FAKE_QUERIES[0])["generators"]) == {"ab", "c"}


def test_a_resumed_run_ends_where_an_unbroken_one_does(folder):
    def train(checkpoint, limit):
        torch.manual_seed(0)
        model, steps = torch.nn.Linear(3, 1), iter(range(1, 999))
        schedule = loop.warm_cosine(torch.optim.Adam(model.parameters()), 260)

        def loss(rng):
            return model(torch.tensor(rng.standard_normal((8, 3), np.float32))).square().mean()

        loop.fit("toy", model, loss, schedule, 260, loop.Run(), checkpoint, lambda: next(steps) == limit)
        return model.weight

    train(folder / "checkpoint", 230)
    assert torch.equal(train(folder / "checkpoint", 61), train(None, 0))


def test_the_quantised_detail_network_follows_torch():
    torch.manual_seed(0)
    net = networks.Trainable(detail.fresh()).eval()
    inputs = [views.residuals(views.tiles(np.asarray(Image.open(path)), 4)) for path in REALS]
    expected = (
        architectures.detail(net, (loop.Run().pixels(list(inputs[0])) - 64) / 32)[-1]
        .permute(0, 2, 3, 1)
        .detach()
        .numpy()
    )
    found = Network(networks.to_onnx(net.arrays(), detail.outputs, inputs))(inputs[0])[-1]
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_import_fsd_matches_torch_and_runs_no_pickled_code(folder):
    torch.manual_seed(0)
    stock = networks.stock(hub.RESNET18.pull(config.load()), ("fc",))
    net = networks.Trainable(stock | networks.fresh_linear("fc", 512, 1024)).eval()
    weights = {name: torch.from_numpy(each) for name, each in net.arrays().items()}
    checkpoint = {"model": weights, "optimizer": torch.optim.Adam(net.parameters()).state_dict()}
    checkpoint |= {"scaler": torch.amp.GradScaler(enabled=False), "args": argparse.Namespace(lr=1e-4, f=lambda: 0)}
    torch.save(checkpoint | {"trap": Trap(str(folder / "ran"))}, folder / "fsd.pth", pickle_module=dill)
    run("models", "import-fsd", folder / "fsd.pth", "--out", folder / "fsd.onnx")
    assert not (folder / "ran").exists()

    rgb = np.random.default_rng(0).integers(0, 256, (300, 260, 3), np.uint8)
    expected = architectures.fsd(net, loop.Run().pixels([rgb[38:262, 18:242]]) / 255, 224)[0].detach().numpy()
    found = engines.load(config.load(engine="fsd", model=folder / "fsd.onnx")).experts["picture"].embed(rgb, ())
    assert found.shape == (1024,)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert "not a torch checkpoint" in run("models", "import-fsd", REALS[0], cwd=folder, status=2).err


def test_fsd_is_calibrated_to_wrong_both_classes_alike():
    fake = np.arange(4000) < 1000
    margins = np.random.default_rng(0).normal(np.where(fake, 4, 2))
    fitted = fsd.calibrated(margins, fake)
    assert (fitted["lean"], fitted["slope"]) == pytest.approx((3, 2), abs=0.2)


def test_the_limit_for_real_follows_the_harder_generators():
    sources = np.repeat(["hard", "easy", "unasked", "middling", "easier"], 4)
    scores = np.repeat([-2.0, 3.0, -9.0, 0.0, 5.0], 4) + np.tile([-4, 0, 0, 1], 5)
    assert set(sources[calibration.harder(np.flatnonzero(sources != "unasked"), scores, sources)]) == {
        "hard",
        "middling",
    }
