"""What the default engine's networks cost in 8 bits and in float, and from that an estimate for a Pi 4.

`edge-daemon bench` gives the times by stage and by interface.
"""

import itertools

import numpy as np
from safetensors.numpy import load_file
from skimage import data

from edge_daemon import Detector, config
from edge_daemon.cli.output import table
from edge_daemon.engines import hub
from edge_daemon.engines.bundles import Bundle
from edge_daemon.features import architectures, floats, graphs
from edge_daemon.features.finder import SIDE
from edge_daemon.features.layout import FACE_SIDE, PICTURE_SIDE
from edge_daemon.features.network import Network
from edge_daemon.imaging import degrade
from edge_daemon.lab.timing import bench, photos

PI_RESNET18_MS = 175  # float, on one thread: the middle of ncnn's published 159 to 191 ms for a Pi 4


def median(model, shape):
    return bench.milliseconds(Network(model), itertools.repeat(np.zeros(shape, np.uint8), 100))["p50"]


edge, rows = Bundle(None, "edge"), [["network", "G multiply-adds", "8 bits, ms", "float, ms"]]
for name, model, shape in (
    ("finder", Bundle(None, "finder").read("finder.onnx"), (1, SIDE, SIDE, 3)),
    ("picture", edge.read("trunk.onnx"), (1, PICTURE_SIDE, PICTURE_SIDE, 3)),
    ("detail", edge.read("detail.onnx"), (4, 62, 62, 6)),
    ("face", edge.read("face.onnx"), (1, FACE_SIDE, FACE_SIDE, 3)),
):
    figures = graphs.multiply_adds(model, shape[1]) / 1e9, median(model, shape), median(floats.twin(model), shape)
    rows.append([name, *(f"{figure:.2f}" for figure in figures)])
table(rows)

graph, shape = graphs.Graph(load_file(hub.RESNET18.pull(config.load()))), (1, 224, 224, 3)
pooled = graph.mean(architectures.resnet(graph, graphs.on_bytes(graph))[-1])
slowdown = PI_RESNET18_MS / median(graph.model(shape, [pooled]), shape)
pictures = {
    "no face": photos.photo("JPEG", 256, 256),
    "one face": degrade.encode(data.astronaut()[:256, 90:346], "JPEG"),
}
with Detector(in_memory=True, workers=1, precision="float") as library:
    for title, jpeg in pictures.items():
        plain = bench.milliseconds(library.classify, itertools.islice(photos.variants(jpeg), 100))["p50"]
        print(f"256 px JPEG, {title}: {plain:.1f} ms in float; times {slowdown:.1f} is {plain * slowdown:.0f}")
