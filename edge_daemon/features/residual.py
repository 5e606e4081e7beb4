"""Statistics of the fine residual in tiles of native pixels, where generators and cameras differ most."""

from typing import Any

import numpy as np

from .jit import array, kernel
from .layout import TILE

_BLOCK, _LAGS = 32, 4


def _folding() -> np.ndarray:
    """A number for each of the 125 triples of clipped differences, shared by those that differ by sign or direction."""
    triples = [(a, b, c) for a in range(-2, 3) for b in range(-2, 3) for c in range(-2, 3)]
    kinds = [min((a, b, c), (c, b, a), (-a, -b, -c), (-c, -b, -a)) for a, b, c in triples]
    return np.array([sorted(set(kinds)).index(kind) for kind in kinds])


def _bands() -> np.ndarray:
    """Averages a block's cosine spectrum over 8 rings, each split into what lies near an axis and what does not."""
    v, u = np.mgrid[:_BLOCK, :_BLOCK]
    ring = np.digitize(np.hypot(u, v), [1, 4, 8, 12, 16, 21, 26, 32]) - 1
    band = np.where(ring < 0, -1, 2 * ring + (np.minimum(u, v) > 0.42 * np.maximum(u, v))).ravel()
    members = (band[:, None] == np.arange(16)).astype(np.float32)
    return members / members.sum(0)


_FOLDING, _BANDS = _folding(), _bands()
_KINDS = int(_FOLDING.max()) + 1
_COSINES = (np.cos(np.pi * np.outer(np.arange(_BLOCK), np.arange(_BLOCK) + 0.5) / _BLOCK) / 4).astype(np.float32)
_ACROSS = np.ascontiguousarray(_COSINES.T)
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


@kernel(array("int16", 4), brief=True)
def _blocks(planes: np.ndarray) -> np.ndarray:
    halves = planes.reshape(-1, _BLOCK, 2, _BLOCK)
    out = np.empty((len(halves), 2, _BLOCK, _BLOCK), np.float32)
    for n in range(len(halves)):
        for y in range(_BLOCK):
            for side in range(2):
                for x in range(_BLOCK):
                    out[n, side, y, x] = halves[n, y, side, x]
    return out


@kernel(array("float32", 3), array("float32", 3), array("int64", 1), array("float32", 3), array("float32", 5))
def _gathered(shares: np.ndarray, bands: np.ndarray, order: np.ndarray, lags: np.ndarray, folded: np.ndarray) -> Any:
    cooccurrences, spectra = np.zeros((3, 2, _KINDS), np.float32), np.zeros((3, 2, 16), np.float32)
    peaks, across = np.zeros((3, 2, 5, 5), np.float32), np.empty((8, 5), np.complex64)
    for plane, kind, triple in np.ndindex(shares.shape):
        cooccurrences[plane, kind, _FOLDING[triple]] += shares[plane, kind, triple]
    for plane, rank, band in np.ndindex(bands.shape):  # the smooth half of the blocks, and the busy half
        spectra[plane, 2 * rank // len(order), band] += bands[plane, order[rank], band] * 2 / len(order)
    for n, plane, kind in np.ndindex(folded.shape[:3]):
        across[:] = 0
        for y, u, x in np.ndindex(8, 5, 8):
            across[y, u] += _PERIODIC[u, x] * folded[n, plane, kind, y, x]
        for v, u in np.ndindex(5, 5):
            wave = np.complex64(0)
            for y in range(8):
                wave += _PERIODIC[v, y] * across[y, u]
            peaks[plane, kind, v, u] += np.sqrt(wave.real**2 + wave.imag**2) / len(folded)
    correlations, periodic = np.empty((3, 15), np.float32), np.empty((3, 2, 15), np.float32)
    for plane in range(3):
        energy, at = lags[plane, 0, 0] + 1000, 0
        levels = np.log(peaks[plane] / np.float32(np.sqrt(energy / len(folded))) + np.float32(0.05))
        for v in range(5):
            for u in range(v, 5):
                correlations[plane, at] = (lags[plane, v, u] + lags[plane, u, v]) / energy
                for kind in range(2):
                    periodic[plane, kind, at] = levels[kind, v, u] + levels[kind, u, v]
                at += 1
    return np.concatenate((np.sqrt(cooccurrences.ravel()), spectra.ravel(), correlations.ravel(), periodic.ravel()))


def statistics(tiles: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """Co-occurrences, spectra, autocorrelation and 8-periodic peaks. None depends on where a JPEG's grid lies."""
    planes = _planes(tiles)
    # Many small products: for a large one BLAS would start threads, which then spin on the caller's other cores.
    spectra = _COSINES @ _blocks(planes) @ _ACROSS
    bands = np.log(np.square(spectra).reshape(-1, 4, _BLOCK**2) @ _BANDS + 0.02).reshape(3, -1, 16)
    return _gathered(triples(planes), bands, bands[0].sum(1).argsort(kind="stable"), *_structure(residuals))
