"""The networks of an `edge` model, each trained or converted into ONNX. Finished steps are kept in the work folder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...config import Settings
from ...engines import hub
from ...features import architectures, graphs, views
from ...features.finder import Finder
from ...features.layout import PICTURE_SIDE, TILES
from ...labels import ALTERED, REAL, Item
from . import decoders, detail, faces, networks, store
from . import samples as sampling
from .loop import Run
from .samples import Sample, Split

_MOST = 800  # images of one source that the picture expert learns from


@dataclass(frozen=True)
class Workshop:
    items: Sequence[Item]
    split: Split
    work: Path
    settings: Settings
    run: Run

    def pictures(self) -> list[Item]:
        """A swap is real but for its face, so it is no lesson for the picture expert."""
        return sampling.capped([item for item in self.items if item.label not in ALTERED], _MOST)

    def asked(self, most: int) -> list[Item]:
        """Held-out images to calibrate on."""
        return sampling.capped([item for item in self.items if self.split.held(item)], most, a_group=4)

    def twins(self, count: int) -> list[Sample]:
        reals = [item for item in self.pictures() if item.label == REAL and not self.split.held(item)]
        folder = self.work / f"twins-{store.identity(reals, self.run.seed, count)}"
        with self.run.first():
            decoders.make_all(reals, count, folder, self.run.seed, self.run.device)
        return sampling.twins(reals, folder)

    def trunk(self) -> bytes:
        """MobileNetV4-small with its stock weights. Tuned on so few sources, it would learn the sources."""
        with self.run.first():
            weights = networks.stock(
                hub.MOBILENET.pull(self.settings), ("blocks.4", "conv_head", "norm_head", "classifier")
            )
        typical = [views.square(rgb, PICTURE_SIDE)[None] for rgb in self._typical()]
        return networks.to_onnx(weights, _trunk_maps, typical, any_size=True)

    def detail_network(self, steps: int, twins: int) -> bytes:
        items = [item for item in self.pictures() if not self.split.held(item)]
        with self.run.first():
            samples = sampling.load(items, self.work)
        checkpoint = self._checkpoint("detail", items, steps, twins)
        weights = detail.train([*samples, *self.twins(twins)], steps, checkpoint, self.run)
        typical = [views.residuals(views.tiles(rgb, TILES)) for rgb in self._typical()]
        return networks.to_onnx(weights, detail.outputs, typical)

    def crops(self, finder: Finder, finder_name: str) -> list[faces.Crop]:
        with self.run.first():
            return faces.crops(self.items, finder, self.work / f"faces-{store.identity(self.items, finder_name)}.bin")

    def face_network(self, crops: Sequence[faces.Crop], steps: int) -> bytes:
        crops = [crop for crop in crops if not self.split.held(crop.item)]
        with self.run.first():
            stock = hub.RESNET18.pull(self.settings)
        checkpoint = self._checkpoint("faces", [crop.item for crop in crops], steps)
        weights = faces.train(crops, stock, steps, checkpoint, self.run)
        batch = faces.Lessons(crops).batch(200, np.random.default_rng(self.run.seed))
        return networks.to_onnx(weights, faces.outputs, [np.ascontiguousarray(view[None]) for view, *_ in batch])

    def _typical(self) -> list[np.ndarray]:
        items = self.pictures()
        return [views.centre(store.picture(item), 1024).copy() for item in items[:: len(items) // 150 + 1]]

    def _checkpoint(self, name: str, items: Sequence[Item], *recipe: int) -> Path:
        return self.work / f"{name}-{store.identity(items, *recipe, self.run.seed, self.run.world)}.pt"


def _trunk_maps(graph: graphs.Graph) -> list[str]:
    """Every map down to a sixteenth of the size, where the signal is, and one of each later block."""
    maps = architectures.mobilenet(graph, graphs.on_bytes(graph))[0]
    return graph.channels_last([*maps[:16], *maps[17::2]])
