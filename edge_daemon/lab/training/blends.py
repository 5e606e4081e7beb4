"""Face swaps made from real faces, so that a swap differs from its twin by the swap alone.

Old tools paste a blurred face into a sharp picture. Today's restore the face, so that it is cleaner than its
surroundings. Both are made here, and real faces get either treatment all over: what is left to learn is the mismatch.
"""

import cv2
import numpy as np

from ...imaging import degrade

Face = tuple[np.ndarray, np.ndarray]  # pixels, and (7, 2): the box's corner, its size, and five landmarks


def _mask(shape: tuple[int, ...], points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A soft outline of the inner face, the whole face, or the mouth and chin."""
    corner, size, marks = points[0], points[1], points[2:]
    eyes, mouth, middle = marks[:2].mean(0), marks[3:].mean(0), corner + size / 2
    down = mouth - eyes
    if rng.random() < 0.1:
        centre, radii = mouth, size * rng.uniform([0.3, 0.2], [0.48, 0.3])
    else:
        centre = (middle + (eyes + mouth) / 2) / 2 + down * rng.uniform(-0.05, 0.2)
        radii = size * rng.uniform([0.36, 0.32], [0.52, 0.48])
    angles = np.linspace(0, 2 * np.pi, 14, endpoint=False)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    ring = np.sign(circle) * np.abs(circle) ** rng.uniform(0.6, 1) * radii * rng.uniform(0.92, 1.06, (14, 1))
    axis = down / (np.linalg.norm(down) + 1e-6)
    outline = centre + ring @ np.array([[axis[1], -axis[0]], axis])
    mask = cv2.fillPoly(np.zeros(shape[:2], np.float32), [outline.astype(np.int32)], 1.0)
    width = max(3, int(size[0] * rng.uniform(0.03, 0.2))) | 1
    return cv2.blur(cv2.blur(mask, (width, width)), (width // 2 | 1,) * 2)[..., None]


def soften(rgb: np.ndarray, face: float, rng: np.random.Generator) -> np.ndarray:
    """As if a face of `face` pixels had been made at a lower resolution."""
    scale = min(0.8, rng.uniform(36, 100) / face)
    small = cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return degrade.resize(small, rgb.shape[1], rgb.shape[0], rng)


def restore(rgb: np.ndarray, face: float, rng: np.random.Generator) -> np.ndarray:
    """Smooth skin and crisp edges."""
    smooth, amount = cv2.bilateralFilter(rgb, 5, rng.uniform(10, 40), 3), rng.uniform(0.3, 1.3)
    return cv2.addWeighted(smooth, 1 + amount, cv2.GaussianBlur(smooth, (0, 0), face / 110), -amount, 0)


def roughen(rgb: np.ndarray, face: float, rng: np.random.Generator) -> np.ndarray:
    """As a poor camera would have seen it."""
    if rng.random() < 0.7:
        rgb = soften(rgb, face * 0.8, rng)
    if rng.random() < 0.5:
        noise = rng.standard_normal((*rgb.shape[:2], 1), np.float32) * rng.uniform(2, 7)
        rgb = (rgb + noise).clip(0, 255).astype(np.uint8)
    return degrade.recompress(rgb, int(rng.integers(30, 85))) if rng.random() < 0.6 else rgb


def _donated(host: Face, donor: Face, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """The donor on the host's landmarks, in the host's light."""
    (rgb, points), (other, theirs) = host, donor
    matrix = cv2.estimateAffinePartial2D(
        theirs[2:].astype(np.float32), points[2:].astype(np.float32), method=cv2.LMEDS
    )[0]
    if matrix is None:
        return None
    laid = cv2.warpAffine(other, matrix, rgb.shape[1::-1], flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
    width, weight = max(3, int(points[1, 0] * rng.uniform(0.2, 0.6))), mask + np.float32(0.02)
    gap = (
        cv2.blur((rgb.astype(np.float32) - laid) * weight, (width, width)) / cv2.blur(weight, (width, width))[..., None]
    )
    return (laid + gap).clip(0, 255).astype(np.uint8)


def swap(host: Face, donor: Face | None, rng: np.random.Generator) -> np.ndarray:
    """The host with the donor's face, or without one with an altered copy of its own."""
    rgb, points = host
    face, mask = float(points[1, 1]), _mask(rgb.shape, points, rng)
    inner = _donated(host, donor, mask, rng) if donor else None
    way = rng.choice(["soft", "restored", "level"], p=[0.4, 0.45, 0.15])
    if inner is None:
        centre = points[0] + points[1] / 2
        matrix = np.diag(rng.uniform(0.96, 1.04, 2))
        shift = centre - matrix @ centre + rng.normal(0, 0.012, 2) * face
        inner = cv2.warpAffine(
            rgb,
            np.column_stack([matrix, shift]),
            rgb.shape[1::-1],
            flags=cv2.INTER_CUBIC,
            borderMode=cv2.BORDER_REFLECT,
        )
        inner = degrade.relight(inner, rng, 1 if way == "level" else rng.uniform(0, 0.8))
    if way == "soft":
        inner = soften(inner, face, rng)
    elif way == "restored":
        chosen = rng.random()
        inner = restore(inner, face, rng) if chosen < 0.65 else inner
        rgb = roughen(rgb, face, rng) if chosen > 0.3 else rgb
    return cv2.convertScaleAbs(rgb + mask * (inner.astype(np.float32) - rgb))


def evenly(face: Face, rng: np.random.Generator) -> np.ndarray:
    """One of a swap's treatments, on the whole picture."""
    return (soften, restore, roughen)[rng.integers(3)](face[0], float(face[1][1, 1]), rng)
