"""The training commands, at toy sizes. They need the 'train' extra."""

import argparse
import json
import os
import sys

import dill
import numpy as np
import pytest
from PIL import Image
from support import FAKE_QUERIES, FAKES, REALS, SUPPORT, lines, run

from edge_daemon import Detector, config, engines

torch = pytest.importorskip("torch")

from edge_daemon.lab.training import (
    export,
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


def test_train_writes_a_model_that_serves(dataset, folder):
    run("train", dataset, "--out", folder / "model", "--steps", 2, "--twins", 0)
    mine, shipped = (
        lines(run("classify", "--json", *model, FAKE_QUERIES[0]))[0] for model in (["--model", folder / "model"], [])
    )
    assert set(mine["generators"]) == {"a", "b", "c"}
    assert mine["model"] != shipped["model"]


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
    from edge_daemon.features import views
    from edge_daemon.features.network import Network

    torch.manual_seed(0)
    net = networks.Detail().eval()
    inputs = [views.residuals(views.tiles(np.asarray(Image.open(path)), 4)) for path in REALS]
    expected = net((loop.Run().pixels(list(inputs[0])) - 64) / 32)[-1].permute(0, 2, 3, 1).detach().numpy()
    found = Network(export.to_onnx(net, export.detail_maps, inputs))(inputs[0])[-1]
    assert np.corrcoef(found.ravel(), expected.ravel())[0, 1] > 0.99


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_import_fsd_matches_torch_and_runs_no_pickled_code(folder):
    torch.manual_seed(0)
    net = fsd.Paper()
    net.embed(torch.rand(4, 3, 64, 64) * 255)  # moves the batch norms' statistics
    checkpoint = {"model": net.eval().state_dict(), "optimizer": torch.optim.Adam(net.parameters()).state_dict()}
    checkpoint |= {"scaler": torch.amp.GradScaler(enabled=False), "args": argparse.Namespace(lr=1e-4, f=lambda: 0)}
    torch.save(checkpoint | {"trap": Trap(str(folder / "ran"))}, folder / "fsd.pth", pickle_module=dill)
    run("models", "import-fsd", folder / "fsd.pth", "--out", folder / "fsd.onnx")
    assert not (folder / "ran").exists()

    rgb = np.random.default_rng(0).integers(0, 256, (300, 260, 3), np.uint8)
    expected = net.embed(loop.Run().pixels([rgb[38:262, 18:242]]))[0].detach().numpy()
    found = engines.load(config.load(engine="fsd", model=folder / "fsd.onnx")).embed(rgb, ())
    assert found.shape == (1024,)
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert "not a torch checkpoint" in run("models", "import-fsd", REALS[0], cwd=folder, status=2).err
