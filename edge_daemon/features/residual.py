"""Statistics of the fine residual in tiles of native pixels, where generators and cameras differ most."""

import numpy as np

from .jit import array, kernel
from .layout import TILE

_BLOCK, _LAGS = 32, 4


def _folding() -> np.ndarray:
    """Merges the 125 triples of clipped differences that are the same but for sign or direction."""
    triples = [(a, b, c) for a in range(-2, 3) for b in range(-2, 3) for c in range(-2, 3)]
    kinds = [min((a, b, c), (c, b, a), (-a, -b, -c), (-c, -b, -a)) for a, b, c in triples]
    return np.array([[kind == each for each in sorted(set(kinds))] for kind in kinds], np.float32)


def _bands() -> np.ndarray:
    """Averages a block's cosine spectrum over 8 rings, each split into what lies near an axis and what does not."""
    v, u = np.mgrid[:_BLOCK, :_BLOCK]
    ring = np.digitize(np.hypot(u, v), [1, 4, 8, 12, 16, 21, 26, 32]) - 1
    band = np.where(ring < 0, -1, 2 * ring + (np.minimum(u, v) > 0.42 * np.maximum(u, v))).ravel()
    members = (band[:, None] == np.arange(16)).astype(np.float32)
    return members / members.sum(0)


_FOLDING, _BANDS = _folding(), _bands()
_COSINES = (np.cos(np.pi * np.outer(np.arange(_BLOCK), np.arange(_BLOCK) + 0.5) / _BLOCK) / 4).astype(np.float32)
_PERIODIC = np.exp(-2j * np.pi * np.outer(np.arange(5), np.arange(8)) / 8).astype(np.complex64)


@kernel(array("uint8", 4), brief=True)
def _planes(tiles: np.ndarray) -> np.ndarray:
    """G, R-G and B-G."""
    out = np.empty((3, len(tiles), TILE, TILE), np.int16)
    for n in range(len(tiles)):
        for y in range(TILE):
            for x in range(TILE):
                green = np.int16(tiles[n, y, x, 1])
                out[0, n, y, x] = green
                out[1, n, y, x] = np.int16(tiles[n, y, x, 0]) - green
                out[2, n, y, x] = np.int16(tiles[n, y, x, 2]) - green
    return out


@kernel(array("int16", 4))
def triples(planes: np.ndarray) -> np.ndarray:
    """Shares of three neighbouring first and second differences, clipped to ±2: (plane, order, 125)."""
    counts = np.zeros((3, 2, 125), np.int32)
    size = TILE * (TILE - 4)
    clipped, codes = np.empty(TILE * TILE, np.uint8), np.empty(size, np.uint8)
    for plane in range(3):
        for n in range(planes.shape[1]):
            flat = planes[plane, n].ravel()
            for step in (1, TILE):
                one, two, next_one, next_two = flat[step:], flat[2 * step :], clipped[step:], clipped[2 * step :]
                for order in range(2):
                    for i in range(size + 2 * step):
                        difference = one[i] - flat[i] if order == 0 else two[i] - 2 * one[i] + flat[i]
                        clipped[i] = min(max(difference, -2), 2) + 2
                    for i in range(size):
                        codes[i] = 25 * clipped[i] + 5 * next_one[i] + next_two[i]
                    bins = counts[plane, order]
                    for y in range(0, TILE - 4, 2):
                        for code in codes[y * TILE : (y + 1) * TILE - 4]:
                            bins[code] += 1
    return (counts / (planes.shape[1] * (TILE - 4) ** 2)).astype(np.float32)


@kernel(array("uint8", 4))
def _structure(residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each plane's autocorrelation at short lags, and each tile's mean residual and energy by position modulo 8."""
    count, side = residuals.shape[0], 56
    lags, folded = np.zeros((3, _LAGS + 1, _LAGS + 1), np.float32), np.zeros((count, 3, 2, 8, 8), np.float32)
    plane = np.zeros((TILE, TILE), np.float32)
    flat = plane.ravel()
    for n in range(count):
        for c in range(3):
            for y in range(side):
                for x in range(side):
                    value = np.float32(residuals[n, y, x, 2 * c]) - np.float32(64)
                    plane[y, x] = value
                    folded[n, c, 0, y & 7, x & 7] += value
                    folded[n, c, 1, y & 7, x & 7] += abs(value)
            for dy in range(_LAGS + 1):
                for dx in range(_LAGS + 1):
                    shifted, total = flat[dy * TILE + dx :], np.float32(0)
                    for i in range(side * TILE):
                        total += flat[i] * shifted[i]
                    lags[c, dy, dx] += total
    return lags, folded


def statistics(tiles: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Co-occurrences, spectra, autocorrelation and 8-periodic peaks. None depends on where a JPEG's grid lies."""
    planes = _planes(tiles)
    cooccurrences = np.sqrt(triples(planes).reshape(6, 125) @ _FOLDING)

    blocks = planes.reshape(3, -1, _BLOCK, TILE).astype(np.float32)
    spectra = ((_COSINES @ blocks).reshape(-1, _BLOCK) @ _COSINES.T).reshape(3, -1, _BLOCK, 2, _BLOCK)
    bands = np.log(np.square(spectra).transpose(0, 1, 3, 2, 4).reshape(3, -1, _BLOCK**2) @ _BANDS + 0.02)
    bands = bands[:, np.argsort(bands[0].sum(1), kind="stable")].reshape(3, 2, -1, 16).mean(2)  # smooth and busy halves

    lags, folded = _structure(residuals)
    energy = lags[:, :1, :1] + 1000
    peaks = np.abs(_PERIODIC @ folded @ _PERIODIC.T).mean(0) / np.sqrt(energy[..., None] / len(tiles))
    upper = np.triu_indices(5)
    symmetric = [
        (each + each.swapaxes(-1, -2))[..., upper[0], upper[1]] for each in (lags / energy, np.log(peaks + 0.05))
    ]
    return np.concatenate([part.ravel() for part in (cooccurrences, bands, *symmetric)], dtype=np.float32)
