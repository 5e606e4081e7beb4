"""Every engine beside the baseline, from 128 px to 48 MP; then the default engine in float, and a Pi 4 estimate."""

import itertools

import numpy as np
from baseline import Baseline
from safetensors.numpy import load_file

from edge_daemon import config
from edge_daemon.cli.output import table
from edge_daemon.engines import hub
from edge_daemon.engines.bundles import Bundle
from edge_daemon.features import graphs
from edge_daemon.features.layout import DETAIL_LAYERS
from edge_daemon.features.network import Network
from edge_daemon.lab.timing import bench
from edge_daemon.lab.timing.photos import CASES, photo

PI_RESNET18_MS = 175  # float, on one thread: the middle of ncnn's published 159 to 191 ms for a Pi 4


def median(call, argument, count):
    return bench.milliseconds(call, itertools.repeat(argument, count))["p50"]


def network_ms(network):
    return median(network, np.zeros(network.input.shape, np.uint8), 100)


def float_penalty():
    """What the default engine's two networks would cost more in float. Time does not depend on the weights' values."""
    weights = load_file(hub.RESNET18.pull(config.load()))
    weights, inputs = {name: each for name, each in weights.items() if not name.startswith("layer4")}, 6
    for number, (width, _) in enumerate(DETAIL_LAYERS):
        weights[f"convs.{number}.weight"], inputs = np.full((width, inputs, 3, 3), 1e-3), width
        weights |= {
            f"norms.{number}.{name}": np.ones(width) for name in ("weight", "bias", "running_mean", "running_var")
        }
    penalty = 0
    for name, build in (("scene", graphs.scene), ("detail", graphs.detail)):
        shipped, graph = Network(Bundle(None, "edge").read(f"{name}.onnx")), graphs.Graph(weights)
        plain = Network(
            graph.model(
                [*shipped.input.shape[:3], 3 if name == "scene" else 6], [graph.mean(each) for each in build(graph)]
            )
        )
        penalty += network_ms(plain) - network_ms(shipped)
    return penalty


results = {engine: bench.run(config.load(engine=engine), 100, True, lambda *_: None) for engine in config.ENGINES}
for result in results.values():
    print(f"\n{result['machine']}; ms")
    table(bench.table(result))
    print(", ".join(f"{name} {value:.4g}" for name, value in result["figures"].items()))

baseline, penalty = Baseline(), float_penalty()
slowdown = PI_RESNET18_MS / network_ms(baseline.network)
rows = [["new image", "baseline", "edge", "ratio", "edge in float", "float ratio", "Pi 4 estimate"]]
for name, case in CASES.items():
    plain = median(baseline, photo(*case), 1 if "MP" in name else 9)
    ours = results["edge"]["cases"][name]["library"]["p50"]
    figures = plain, ours, plain / ours, ours + penalty, plain / (ours + penalty), (ours + penalty) * slowdown
    rows.append([name, *(f"{each:.1f}" for each in figures)])
print(
    f"\nThe library against the baseline, ms. The estimate is the float time times {slowdown:.1f}, not a measurement."
)
table(rows)
