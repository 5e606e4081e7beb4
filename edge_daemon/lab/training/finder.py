"""`edge-daemon train finder`: the face finder, from the boxes and landmarks of a `faces.csv`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from torch.nn import functional as F

from ... import labels
from ...errors import BadRequest
from ...features import architectures, graphs, views
from ...features.finder import CELL, SIDE, UNIT
from ...imaging import degrade
from ...labels import Item
from . import networks, store
from .loop import Run, fit, warm_cosine

TABLE = "faces.csv"
_MARKS = ("right_eye", "left_eye", "nose", "right_mouth", "left_mouth")
COLUMNS = ("x", "y", "width", "height", *(f"{mark}_{axis}" for mark in _MARKS for axis in "xy"))
_MIRRORED = [1, 0, 2, 4, 3]
_KEPT = 224  # pixels on the short side
_BATCH, _NECK = 32, 96
_SMALLEST = 11  # a face of fewer pixels is neither taught nor held against the network

Scene = tuple[np.ndarray, np.ndarray]  # pixels, and (faces, 7, 2): the corner, the size and the landmarks


def labelled(folder: Path) -> dict[Path, np.ndarray]:
    """Each file's faces: (faces, 7, 2). A file of the set that is not listed has none."""
    faces, root = defaultdict(list), labels.image_root(folder)
    for row in labels.table(folder / TABLE, ("file", *COLUMNS)):
        try:
            faces[root / row["file"]].append([float(row[column]) for column in COLUMNS])
        except ValueError:
            raise BadRequest(f"{folder / TABLE}: a face of {row['file']} has a value that is not a number") from None
    return {path: np.reshape(rows, (-1, 7, 2)) for path, rows in faces.items()}


class Collages:
    """Pictures pasted over one another, at every scale, so that faces are of all sizes and lie anywhere."""

    def __init__(self, items: Sequence[Item], faces: Mapping[Path, np.ndarray], file: Path) -> None:
        def shrunk(item: Item) -> Iterator[Scene]:
            rgb = store.upright(item)
            scale = min(1, _KEPT / min(rgb.shape[:2]))
            size = (max(1, round(length * scale)) for length in rgb.shape[1::-1])
            yield views.resize(rgb, *size), faces.get(item.path, np.empty(0)) * scale

        stored = store.mapped(file, items, shrunk)
        self._scenes = [(rgb, numbers.reshape(-1, 7, 2)) for _, rgb, numbers in stored]
        kinds = [(item.source, bool(numbers.size)) for item, _, numbers in stored]
        sizes, peopled = Counter(kinds), np.array([has for _, has in kinds])
        odds = np.array([sizes[kind] ** -0.4 for kind in kinds])
        self._peopled, self._any = np.cumsum(odds * peopled), np.cumsum(odds * np.where(peopled, 0.4, 1))

    def draw(self, rng: np.random.Generator) -> Scene:
        canvas, faces = np.full((SIDE, SIDE, 3), rng.integers(256), np.uint8), np.empty((0, 7, 2))
        extra = rng.choice(4, p=[0.35, 0.25, 0.2, 0.2])
        for layer in range(1 + extra):
            odds = self._peopled if layer or (not extra and rng.random() < 0.6) else self._any
            rgb, own = self._scenes[np.searchsorted(odds, rng.random() * odds[-1])]
            if layer:
                height, centre = own[0, 1, 1], own[0, 0] + own[0, 1] / 2
                scale, place = np.exp(rng.uniform(np.log(13), np.log(70))) / height, rng.uniform(10, SIDE - 10, 2)
                start = np.maximum(centre - height * rng.uniform(0.6, 2.2, 2), 0).astype(int)
                end = np.maximum((centre + height * rng.uniform(0.6, 2.2, 2)).astype(int), start + 1)
                rgb, own, centre = (
                    rgb[start[1] : end[1], start[0] : end[0]],
                    _moved(own, np.eye(2), -start),
                    centre - start,
                )
            else:
                scale = SIDE / min(rgb.shape[:2]) * np.exp(rng.triangular(-0.5, 0, 0.5))
                slack = np.abs(np.array(rgb.shape[1::-1]) * scale - SIDE) / 2
                centre, place = np.array(rgb.shape[1::-1]) / 2, SIDE / 2 + rng.uniform(-1, 1, 2) * slack
            if rgb.size:
                faces = _paste(canvas, faces, (rgb, own), scale, centre, place, rng)
        return _worn(canvas, faces, rng), faces


def _moved(faces: np.ndarray, matrix: np.ndarray, shift: np.ndarray) -> np.ndarray:
    centres, sizes = (faces[:, 0] + faces[:, 1] / 2) @ matrix.T + shift, faces[:, 1] * np.linalg.norm(matrix[0])
    marks = (faces[:, 2:] @ matrix.T + shift)[:, _MIRRORED if np.linalg.det(matrix) < 0 else slice(None)]
    return np.concatenate([(centres - sizes / 2)[:, None], sizes[:, None], marks], 1)


def _paste(
    canvas: np.ndarray,
    faces: np.ndarray,
    scene: Scene,
    scale: float,
    centre: np.ndarray,
    place: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw a scene with its `centre` at `place`, turned and perhaps mirrored. Returns the faces that can be seen."""
    rgb, own = scene
    if scale < 0.8:
        rgb = views.resize(rgb, *(max(1, round(length * scale)) for length in rgb.shape[1::-1]))
        own, centre, scale = own * scale, centre * scale, 1
    angle = rng.normal(0, 0.25) if rng.random() < 0.35 else 0
    matrix = scale * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    matrix[:, 0] *= rng.choice([-1, 1])
    shift = place - matrix @ centre
    cv2.warpAffine(rgb, np.column_stack([matrix, shift]), (SIDE, SIDE), canvas, borderMode=cv2.BORDER_TRANSPARENT)

    def within(points: np.ndarray) -> np.ndarray:
        return np.asarray(((points >= 0) & (points < rgb.shape[1::-1])).all(-1))

    covered = within((faces[:, 2:] - shift) @ np.linalg.inv(matrix).T).sum(1) >= 3
    return np.concatenate([faces[~covered], _moved(own[within(own[:, 0] + own[:, 1] / 2)], matrix, shift)])


def _worn(rgb: np.ndarray, faces: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    for corner, size in faces[rng.random(len(faces)) < 0.12, :2]:  # a hand, a mask, a microphone
        start = corner + size * rng.uniform(-0.1, 0.7, 2)
        ends = (point.astype(int).tolist() for point in (start, start + size * rng.uniform(0.25, 0.6, 2)))
        cv2.rectangle(rgb, *ends, rng.integers(256, size=3).tolist(), -1)  # type: ignore[call-overload]
    rgb = degrade.relight(rgb, rng, 2)
    if rng.random() < 0.12:
        rgb = degrade.grey(rgb)
    return cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.4, 1.2)) if rng.random() < 0.15 else rgb


def _targets(faces: np.ndarray) -> np.ndarray:
    """(cells, cells, 17): whether a face is centred there, that cell's weight, its box's weight, and the 14 values."""
    cells = SIDE // CELL
    target, grid = np.zeros((cells, cells, 17), np.float32), CELL * (np.mgrid[:cells, :cells].T + 0.5)
    target[..., 1] = 1
    for face in sorted(faces, key=lambda face: -face[1, 1]):
        size = np.maximum(face[1], 1)
        offsets = (centre := face[0] + size / 2) - grid
        distance = (np.abs(offsets) / np.maximum(size / 7, CELL * 0.6)).max(-1)
        target[(distance < 2) & (target[..., 0] == 0), 1] = 0
        if size.max() >= _SMALLEST and (near := distance <= 1).any() and (np.abs(centre - SIDE / 2) < SIDE / 2).all():
            target[near, :3] = 1, near.sum() ** -0.5, near.sum() ** -0.5
            target[near, 3:5] = 4 * offsets[near] / size
            target[near, 5:] = *np.log(size / UNIT), *(4 * (face[2:] - centre) / size).ravel()
    return target


def _float_maps(graph: graphs.Graph) -> list[str]:
    return graph.channels_last(map(graph.real, architectures.finder(graph, graphs.on_bytes(graph))))


def _described(items: Sequence[Item], faces: Mapping[Path, np.ndarray]) -> list[Item]:
    """An image with no row has no face, unless it is of a collection of swaps, where every image has one."""
    swaps = {item.collection for item in items if item.label in labels.ALTERED}
    return [item for item in items if item.path in faces or item.collection not in swaps]


def train(
    items: Sequence[Item], faces: Mapping[Path, np.ndarray], stock: Path, steps: int, work: Path, run: Run
) -> bytes:
    items = _described(items, faces)
    if not any(item.path in faces for item in items):
        raise BadRequest(f"{TABLE} lists no face in any training image")
    name = f"finder-{store.identity(items, [faces.get(item.path, np.empty(0)).tobytes() for item in items])}"
    with run.first():
        collages = Collages(items, faces, work / f"{name}.bin")
    torch.manual_seed(run.seed)
    weights = networks.stock(stock, ("blocks.3", "blocks.4", "conv_head", "norm_head", "classifier"))
    weights |= networks.fresh_conv("neck", "neck_bn", 96, _NECK, 1)
    for head, width, gain, bias in (("score", 1, 1.5, -5), ("box", 4, 0.5, 0), ("marks", 10, 0.3, 0)):
        weights |= networks.fresh_conv(head, f"{head}_bn", _NECK, 4 * width, 1, gain, bias)
    net = run.place(networks.Trainable(weights))

    def by_cell(x: torch.Tensor) -> torch.Tensor:
        count, _, side, _ = x.shape
        return (
            x.float().view(count, 2, 2, -1, side, side).permute(0, 4, 1, 5, 2, 3).reshape(count, 2 * side, 2 * side, -1)
        )

    def loss(rng: np.random.Generator) -> torch.Tensor:
        scenes = [collages.draw(rng) for _ in range(_BATCH)]
        target = torch.from_numpy(np.stack([_targets(own) for _, own in scenes])).to(run.device)
        with run.autocast():
            logits, boxes, marks = map(by_cell, architectures.finder(net, run.pixels([rgb for rgb, _ in scenes]) / 255))
        truth, weight, shape_weight = target[..., :3].unbind(-1)
        wrong = F.binary_cross_entropy_with_logits(logits[..., 0], truth, reduction="none")
        focal = wrong * (logits[..., 0].sigmoid() - truth).abs() * weight
        shape = (boxes - target[..., 3:7]).abs() @ boxes.new_tensor([0.5, 0.5, 1, 1])
        shape += 0.1 * (marks - target[..., 7:]).abs().sum(-1)
        return (focal.sum() + (shape * shape_weight).sum()) / shape_weight.sum().clamp(1)

    optimizer = torch.optim.AdamW(net.parameters(), 3e-3, weight_decay=0.02, fused=True)
    checkpoint = work / f"{name}-{steps}-{run.seed}-{run.world}.pt"
    fit("finder", net, loss, warm_cosine(optimizer, steps), steps, run, checkpoint)
    rng = np.random.default_rng(run.seed)
    return networks.to_onnx(net.arrays(), _float_maps, [collages.draw(rng)[0][None] for _ in range(200)], any_size=True)
