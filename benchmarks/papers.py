"""The decoupled paper's tables on a labelled set: its two settings, six heads and ablations. Needs torch.

    python benchmarks/papers.py CORPUS      (what `edge-daemon corpus` wrote)

The adapter, PCA and ZCA are fitted anew for each setting, on its train rows. Episodes are `edge-daemon evaluate`'s.
"""

import json
import sys
from pathlib import Path

import numpy as np

from edge_daemon import config, labels
from edge_daemon.cli.output import table
from edge_daemon.engines.decoupled.engine import ResidualNorm
from edge_daemon.heads import pool
from edge_daemon.lab.evaluation.episodes import draw
from edge_daemon.lab.training import adapter, loop

GANS = {"attngan", "biggan", "cyclegan", "progan", "stylegan", "stylegan2"}
# setting: (which generators it trains on, the one that stops training, its pairs of real and generated test sources)
SETTINGS = {
    "A": (lambda label: label != "stylegan2", "stylegan", [("ffhq_1024_jpg", "stylegan2_tpdne")]),
    "B": (
        GANS.__contains__,
        "stylegan2",
        [("ffhq_140k", "sdxl_sfhq_256"), ("ffhq_140k", "flux_sfhq_256"), ("ffhq_1024_jpg", "sd21_sdfd")],
    ),
}
SHOTS, EPISODES = (1, 3, 5, 10), 20

taught = set(json.loads(Path(sys.argv[1], "decoupled.json").read_text()))
asked = {source for _, _, pairs in SETTINGS.values() for pair in pairs for source in pair}
items = [
    item for item in labels.dataset(Path(sys.argv[1])) if item.source in (asked if item.split == "test" else taught)
]
x, _ = adapter.reservoirs(items, config.load())
groups, sources = [item.group for item in items], np.array([item.source for item in items])


def accuracy(vectors, pairs, head, shots):
    scores, rng, kind = [], np.random.default_rng(shots), pool.KINDS[head]
    for pair in pairs * EPISODES:
        sides = [[n for n in np.flatnonzero(sources == source) if items[n].split == "test"] for source in pair]
        support = [number for side in sides for number in draw(groups, side, shots, rng)]
        arrays, used = kind.fit(vectors[support], np.repeat([False, True], shots)), {groups[n] for n in support}
        for fake, side in enumerate(sides):
            scores.append(
                np.mean([(kind.margin(arrays, vectors[n]) > 0) == fake for n in side if groups[n] not in used])
            )
    return f"{100 * np.mean(scores):.1f}"


for name, (trains_on, validation, pairs) in SETTINGS.items():
    rows = [
        n for n, item in enumerate(items) if item.split == "train" and (item.label == "real" or trains_on(item.label))
    ]
    learned = ResidualNorm(adapter.meta_train(x[rows], [items[n] for n in rows], validation, 500, loop.Run(42)))
    z, adapted = learned.standardise(x), learned(x)
    variances, axes = np.linalg.eigh(np.cov(z[rows].T))
    kept = np.searchsorted(np.cumsum(variances[::-1]), 0.95 * variances.sum()) + 1
    features = {
        "physical only": z[:, :144],
        "deep only": z[:, 144:400],
        "raw": z,
        "PCA": z @ axes[:, -kept:],
        "ZCA": z @ (axes / np.sqrt(variances.clip(0) + 1e-2)) @ axes.T,
    }
    cases = [(f"gφ, {head}", adapted, head) for head in pool.KINDS]
    cases += [(f"{kind}, {head}", each, head) for kind, each in features.items() for head in ("forest", "svm")]
    lines = [[f"setting {name}", *(f"K={k}" for k in SHOTS)]]
    for title, vectors, head in cases:
        lines.append([title, *(accuracy(np.ascontiguousarray(vectors, np.float32), pairs, head, k) for k in SHOTS)])
    table(lines)
