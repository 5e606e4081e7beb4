"""The decoupled paper's 144 physical values: illumination (48), texture (84) and eyes (12)."""

import cv2
import numpy as np

from .jit import array, kernel
from .layout import Box

WIDTH = 144

_PLANE = array("uint8", 2)


def _uniform_codes() -> np.ndarray:
    """An 8-bit pattern's count of ones if it has at most two transitions around the circle, else 9."""
    bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    return np.where((bits != np.roll(bits, 1, 1)).sum(1) <= 2, bits.sum(1), 9).astype(np.uint8)


_UNIFORM = _uniform_codes()


@kernel(_PLANE)
def illumination(value: np.ndarray) -> np.ndarray:
    """Mean, variance, skewness, kurtosis, five quantiles, entropy and the two mean absolute gradients."""
    height, width = value.shape
    counts, down, across = np.zeros(256, np.int32), 0, 0
    for y in range(height):
        row, above, below = value[y], value[max(y - 1, 0)], value[min(y + 1, height - 1)]
        for x in range(width):
            counts[row[x]] += 1
        steps = 0
        for x in range(width):
            steps += abs(np.int32(below[x]) - np.int32(above[x]))
        down += steps * (2 if y == 0 or y == height - 1 else 1)
        for x in range(width - 2):
            across += abs(np.int32(row[x + 2]) - np.int32(row[x]))
        across += 2 * (abs(np.int32(row[1]) - np.int32(row[0])) + abs(np.int32(row[-1]) - np.int32(row[-2])))

    out, size = np.zeros(12), height * width
    for level in range(256):
        out[0] += level * counts[level] / size
    for level in range(256):
        if counts[level]:
            share, offset = counts[level] / size, level - out[0]
            out[1] += share * offset**2
            out[2] += share * offset**3
            out[3] += share * offset**4
            out[9] -= share * np.log(share)
    out[2] /= (np.sqrt(out[1]) + 1e-3) ** 3
    out[3] /= (np.sqrt(out[1]) + 1e-3) ** 4
    for quarter in range(5):
        rank, seen, low = quarter * (size - 1) / 4, 0, -1
        for level in range(256):
            seen += counts[level]
            if low < 0 and seen > np.floor(rank):
                low = level
            if seen > np.ceil(rank):
                out[4 + quarter] = low + (level - low) * (rank - np.floor(rank))
                break
    out[10], out[11] = down / (2 * size), across / (2 * size)
    return out


@kernel(_PLANE)
def local_binary_patterns(padded: np.ndarray) -> np.ndarray:
    """Histogram of the rotation-invariant uniform patterns (8 points, radius 1) inside a one-pixel border."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    counts, codes = np.zeros(256, np.int32), np.empty(width, np.uint8)
    side, corner = np.int32(2071), np.int32(5000)  # bilinear weights of a diagonal point, in ten-thousandths
    for y in range(height):
        above, row, below = padded[y], padded[y + 1], padded[y + 2]
        for x in range(width):
            centre = np.int32(row[x + 1])
            east, north = np.int32(row[x + 2]) - centre, np.int32(above[x + 1]) - centre
            west, south = np.int32(row[x]) - centre, np.int32(below[x + 1]) - centre
            code = (east >= 0) | (north >= 0) << 2 | (west >= 0) << 4 | (south >= 0) << 6
            code |= (side * (north + east) + corner * (np.int32(above[x + 2]) - centre) >= 0) << 1
            code |= (side * (north + west) + corner * (np.int32(above[x]) - centre) >= 0) << 3
            code |= (side * (south + west) + corner * (np.int32(below[x]) - centre) >= 0) << 5
            code |= (side * (south + east) + corner * (np.int32(below[x + 2]) - centre) >= 0) << 7
            codes[x] = code
        for x in range(width):
            counts[codes[x]] += 1
    out = np.zeros(10)
    for code in range(256):
        out[_UNIFORM[code]] += counts[code] / (height * width)
    return out


@kernel(_PLANE)
def cooccurrence(grey: np.ndarray) -> np.ndarray:
    """Of the symmetric 256-level matrices across and down: mean entropy, then for each the contrast,
    dissimilarity, homogeneity, energy and correlation. Only the cells in use are visited."""
    height, width = grey.shape
    out, counts, cells = np.zeros(11), np.zeros(65536, np.uint16), np.empty(height * width + 1, np.uint16)
    logs = np.log(np.arange(1.0, 65.0))
    for down in range(2):
        used, pairs = 0, (height - down) * (width - 1 + down)
        for y in range(height - down):
            here, there = grey[y], grey[y + down, 1 - down :]
            for x in range(width - 1 + down):
                cell = np.uint16(np.uint16(min(here[x], there[x])) << 8 | max(here[x], there[x]))
                cells[used] = cell
                used += counts[cell] == 0
                counts[cell] += 1
        energy = entropy = mean = power = 0.0
        gaps = np.zeros(256)
        for cell in cells[:used]:
            low, high, count = np.int64(cell >> 8), np.int64(cell & 255), np.int64(counts[cell])
            counts[cell] = 0
            entry = count * 2 if low == high else count  # off the diagonal, a pair fills two cells
            gaps[high - low] += count
            energy += count * entry
            entropy += count * (logs[entry - 1] if entry <= 64 else np.log(entry))
            mean += count * (low + high)
            power += count * (low * low + high * high)
        for gap in range(256):
            out[1 + down] += gaps[gap] * gap * gap / pairs
            out[3 + down] += gaps[gap] * gap / pairs
            out[5 + down] += gaps[gap] / (1 + gap * gap) / pairs
        variance = power / (2 * pairs) - (mean / (2 * pairs)) ** 2
        out[0] += (np.log(2.0 * pairs) - entropy / pairs) / 2
        out[7 + down] = np.sqrt(energy / 2) / pairs
        out[9 + down] = 1 - out[1 + down] / (2 * variance) if variance > 1e-9 else 1.0
    return out


@kernel(_PLANE, _PLANE)
def ocular(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each eye its sharpness, mean, deviation, pupil share and highlight; then how the two differ, mirrored."""
    out, (height, width) = np.zeros(12), left.shape
    size = height * width
    for number, eye in enumerate((left, right)):
        total = power = edge = edge_power = dark = peak = 0
        for y in range(height):
            for x in range(width):
                level = np.int64(eye[y, x])
                total, power, peak = total + level, power + level * level, max(peak, level)
                if 0 < y < height - 1 and 0 < x < width - 1:
                    laplacian = (
                        np.int64(eye[y - 1, x])
                        + np.int64(eye[y + 1, x])
                        + np.int64(eye[y, x - 1])
                        + np.int64(eye[y, x + 1])
                        - 4 * level
                    )
                    edge, edge_power = edge + laplacian, edge_power + laplacian * laplacian
        for y in range(height):
            for x in range(width):
                dark += 2 * size * np.int64(eye[y, x]) < total
        inner, at = (height - 2) * (width - 2), 5 * number
        out[at], out[at + 1] = edge_power / inner - (edge / inner) ** 2, total / size
        out[at + 2], out[at + 3], out[at + 4] = np.sqrt(size * power - total * total) / size, dark / size, peak
    total = power = 0
    for y in range(height):
        for x in range(width):
            gap = np.int64(left[y, x]) - np.int64(right[y, width - 1 - x])
            out[10] += abs(gap) / size
            total, power = total + gap, power + gap * gap
    out[11] = np.sqrt(size * power - total * total) / size
    return out


@kernel(array("uint8", 3), _PLANE)
def _quadrants(face: np.ndarray, grey: np.ndarray) -> np.ndarray:
    half, out = len(face) // 2, np.empty(132, np.float32)
    value, padded = np.empty((half, half), np.uint8), np.zeros((len(face) + 2, len(face) + 2), np.uint8)
    for y in range(len(face)):
        for x in range(len(face)):
            padded[y + 1, x + 1] = grey[y, x]
    for number in range(4):
        top, left = number // 2 * half, number % 2 * half
        for y in range(half):
            for x in range(half):
                pixel = face[top + y, left + x]
                value[y, x] = max(pixel[0], pixel[1], pixel[2])
        patterns = local_binary_patterns(padded[top : top + half + 2, left : left + half + 2].copy())
        matrix = cooccurrence(grey[top : top + half, left : left + half].copy())
        for at, each in enumerate(illumination(value)):
            out[12 * number + at] = each
        for at in range(21):
            out[48 + 21 * number + at] = patterns[at] if at < 10 else matrix[at - 10]
    return out


def priors(face: np.ndarray, eyes: tuple[Box, Box]) -> np.ndarray:
    """The 144 values of a square RGB crop of at most 500 pixels, by quadrant. The two eye boxes have one size."""
    grey = cv2.cvtColor(face, cv2.COLOR_RGB2GRAY)
    pair = (grey[y : y + height, x : x + width].copy() for x, y, width, height in eyes)
    return np.concatenate([_quadrants(face, grey), ocular(*pair)], dtype=np.float32)
