"""How many of the test rows' faces the finder finds: as they are, and shrunk into a wide frame.

python benchmarks/finder.py CORPUS

The boxes that it is held to are model-labelled, so some of its misses and false boxes are the labels' own faults.
"""

import sys
from pathlib import Path

import numpy as np

from edge_daemon import config, labels
from edge_daemon.engines.composed import shipped_finder
from edge_daemon.features import views
from edge_daemon.lab.training import store
from edge_daemon.lab.training.finder import labelled


def overlap(a, b):
    shared = (np.minimum(np.add(a[:2], a[2:]), np.add(b[:2], b[2:])) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / (a[2] * a[3] + b[2] * b[3] - shared)


find, faces, rng = shipped_finder(config.load())[0], labelled(Path(sys.argv[1])), np.random.default_rng(0)
items = labels.dataset(Path(sys.argv[1]), "test")
scenes = [
    views.resize(store.upright(item), 1280, 720)
    for item in items
    if item.path not in faces and item.source == "scenery_photos"
]
found, false, framed = [], 0, {0.1: [], 0.15: [], 0.3: []}
for number, item in enumerate(items):
    rgb, truth = store.upright(item), faces.get(item.path, np.empty((0, 7, 2)))[:, :2].reshape(-1, 4)
    boxes, short = find(rgb), min(rgb.shape[:2])
    found += [any(overlap(box, face) > 0.4 for box in boxes) for face in truth if max(face[2:]) >= short / 10]
    false += sum(all(overlap(box, face) < 0.2 for face in truth) for box in boxes)
    if len(truth) == 1 and truth[0, 3] >= short / 3 and number % 5 == 0:
        for share, outcomes in framed.items():
            scale, frame = share * 720 / truth[0, 3], scenes[number % len(scenes)].copy()
            small = views.resize(rgb, *(round(length * scale) for length in rgb.shape[1::-1]))[:720, :1280]
            top, left = (
                rng.integers(room - length + 1) for room, length in zip((720, 1280), small.shape, strict=False)
            )
            frame[top : top + len(small), left : left + small.shape[1]] = small
            outcomes.append(any(overlap(box, truth[0] * scale + [left, top, 0, 0]) > 0.4 for box in find(frame)))
print(f"{np.mean(found):.1%} of {len(found)} faces found; {false / len(items):.3f} false boxes an image")
for share, outcomes in framed.items():
    print(f"at {share:.0%} of a 1280x720 frame's height: {np.mean(outcomes):.1%} of {len(outcomes)}")
