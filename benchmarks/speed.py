"""What the default engine's networks cost in 8 bits and in float, and from that an estimate for a Pi 4.

`edge-daemon bench` gives the times by stage and by interface.
"""

import itertools

import numpy as np
from safetensors.numpy import load_file

from edge_daemon import Detector, config
from edge_daemon.cli.output import table
from edge_daemon.engines import hub
from edge_daemon.engines.bundles import Bundle
from edge_daemon.features import architectures, graphs
from edge_daemon.features.network import Network
from edge_daemon.lab.timing import bench, photos
from edge_daemon.lab.training import detail, networks

PI_RESNET18_MS = 175  # float, on one thread: the middle of ncnn's published 159 to 191 ms for a Pi 4


def median(network, shape):
    return bench.milliseconds(network, itertools.repeat(np.zeros(shape, np.uint8), 100))["p50"]


def in_float(weights, build, shape):
    """Time does not depend on the weights' values."""
    graph = graphs.Graph(weights)
    return median(Network(graph.model(shape, [graph.mean(each) for each in build(graph)])), shape)


def resnet(graph):
    return architectures.resnet(graph, graphs.on_bytes(graph))[-1:]


def mobilenet(graph):
    return architectures.mobilenet(graph, graphs.on_bytes(graph))[0]


stock18, stock4 = (each.pull(config.load()) for each in (hub.RESNET18, hub.MOBILENET))
edge, finder = Bundle(None, "edge"), Bundle(None, "finder")
cases = {  # the shipped network, its input, and its float twin
    "finder": (
        finder.read("finder.onnx"),
        (1, 160, 160, 3),
        networks.stock(stock4, ("blocks.3", "blocks.4")),
        mobilenet,
    ),
    "picture": (edge.read("trunk.onnx"), (1, 256, 256, 3), networks.stock(stock4, ("blocks.4",)), mobilenet),
    "detail": (
        edge.read("detail.onnx"),
        (4, 62, 62, 6),
        detail.fresh(),
        lambda g: architectures.detail(g, graphs.on_residuals(g)),
    ),
    "face": (edge.read("face.onnx"), (1, 128, 128, 3), networks.stock(stock18, ("layer4",)), resnet),
    "face, trunk": (edge.read("trunk.onnx"), (1, 128, 128, 3), networks.stock(stock4, ("blocks.4",)), mobilenet),
}
rows, penalty = [["network", "G multiply-adds", "8 bits, ms", "float, ms"]], {}
for name, (model, shape, weights, build) in cases.items():
    quick, plain = median(Network(model), shape), in_float(weights, build, shape)
    rows.append([name, f"{graphs.multiply_adds(model, shape[1]) / 1e9:.2f}", f"{quick:.2f}", f"{plain:.2f}"])
    penalty[name] = plain - quick
table(rows)

slowdown = PI_RESNET18_MS / in_float(load_file(stock18), resnet, (1, 224, 224, 3))
with Detector(in_memory=True) as library:
    for title, boxes, unused in (("no face", [], ("face", "face, trunk")), ("one face", [(60, 60, 130, 130)], ())):
        fresh = itertools.islice(photos.variants(photos.photo("JPEG", 256, 256)), 100)
        ours = bench.milliseconds(lambda data, boxes=boxes: library.classify(data, boxes=boxes), fresh)["p50"]
        ours += float(rows[1][2])  # the search that `boxes` spared
        plain = ours + sum(each for name, each in penalty.items() if name not in unused)
        print(
            f"256 px JPEG, {title}: {ours:.1f} ms, {plain:.1f} in float; times {slowdown:.1f} is {plain * slowdown:.0f}"
        )
