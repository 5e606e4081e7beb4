"""A camera's unencoded frame, as a view of its own bytes: none of them is copied or converted here."""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ..errors import BadImage
from ..protocol import Bytes, Raw

_PACKED = {  # bytes a pixel, and the first byte and the step of red, green and blue
    "rgb": (3, 0, 1),
    "bgr": (3, 2, -1),
    "rgba": (4, 0, 1),
    "bgra": (4, 2, -1),
    "grey": (1, 0, 0),
}
_DEPTHS = {"yuv420": 1, "nv12": 1, "yuyv": 2} | {order: depth for order, (depth, *_) in _PACKED.items()}
_COLOURS = {  # black's luma, then luma's gain, and what V adds to red, U and V to green, and U to blue
    "bt601": (16, 1.164, 1.596, -0.391, -0.813, 2.018),
    "bt709": (16, 1.164, 1.793, -0.213, -0.533, 2.112),
    "jpeg": (0, 1.0, 1.402, -0.344, -0.714, 1.772),
}
Matrix: TypeAlias = tuple[int, float, float, float, float, float]


@dataclass(frozen=True)
class Yuv:
    """Stands for an RGB array. It can be cropped, and `features` converts only the pixels that it looks at."""

    luma: np.ndarray  # (height, width, 3), all three the same bytes
    chroma: np.ndarray  # (rows, columns, 2), of the whole frame
    matrix: Matrix
    down: int  # 1 if two rows share their chroma, as two columns always do
    top: int = 0  # of `luma` in the frame
    left: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.luma.shape

    def __getitem__(self, part: tuple[slice, slice]) -> "Yuv":
        top, left = (each.indices(length)[0] for each, length in zip(part, self.shape, strict=False))
        return replace(self, luma=self.luma[part], top=self.top + top, left=self.left + left)


Pixels: TypeAlias = np.ndarray | Yuv  # (height, width, 3), upright


def view(data: Bytes, raw: Raw) -> Pixels:
    width, height, order = raw.width, raw.height, raw.order
    if order in ("yuv420", "nv12", "yuyv") and (width % 2 or (height % 2 and order != "yuyv")):
        raise BadImage(f"a {order} frame cannot be {width}x{height}: its pixels come in pairs")
    row = width * _DEPTHS[order]
    stride, lines = raw.stride or row, height * 3 // 2 if order in ("yuv420", "nv12") else height
    if stride < row or (order == "yuv420" and stride % 2):
        raise BadImage(f"a stride of {stride} bytes does not suit a {order} row of {row}")
    spare = (stride - row) // (2 if order == "yuv420" else 1)  # the last row's padding may be left out
    if not stride * lines - spare <= len(data) <= stride * lines:
        raise BadImage(
            f"a {width}x{height} {order} frame with a stride of {stride} has {stride * lines} bytes, not {len(data)}"
        )

    def plane(shape: tuple[int, ...], start: int, *steps: int) -> np.ndarray:
        return np.ndarray(shape, np.uint8, data, start, steps)

    if order in _PACKED:
        depth, start, step = _PACKED[order]
        return plane((height, width, 3), start, stride, depth, step)
    end = stride * height
    layout = {"yuyv": (1, stride, 4, 2), "nv12": (end, stride, 2, 1), "yuv420": (end, stride // 2, 1, end // 4)}[order]
    down = int(order != "yuyv")
    luma = plane((height, width, 3), 0, stride, _DEPTHS[order], 0)
    return Yuv(luma, plane((height >> down, width // 2, 2), *layout), _COLOURS[raw.colours], down)
