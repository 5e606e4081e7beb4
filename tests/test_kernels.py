"""The Numba kernels against scikit-image, SciPy and NumPy."""

import cv2
import numpy as np
import pytest
from scipy import stats
from skimage import data
from skimage.feature import graycomatrix, graycoprops, local_binary_pattern

from edge_daemon.features import adapter, physical, pooling, residual, views

rng = np.random.default_rng(0)
PLANES = {
    "photo": np.ascontiguousarray(data.camera()[100:212, 200:312]),
    "noise": rng.integers(0, 256, (40, 57), np.uint8),
    "few levels": rng.integers(0, 3, (33, 33), np.uint8),
    "flat": np.full((112, 112), 255, np.uint8),
}
planes = pytest.mark.parametrize("plane", PLANES.values(), ids=PLANES)


@planes
def test_illumination(plane):
    v = plane.astype(float)
    z = (v - v.mean()) / (v.std() + 1e-3)
    expected = [v.mean(), v.var(), (z**3).mean(), (z**4).mean(), *np.percentile(v, [0, 25, 50, 75, 100])]
    expected += [stats.entropy(np.bincount(plane.ravel())), *(np.abs(each).mean() for each in np.gradient(v))]
    np.testing.assert_allclose(physical.illumination(plane), expected, atol=1e-6)


@planes
def test_local_binary_patterns(plane):
    expected = np.bincount(local_binary_pattern(plane, 8, 1, "uniform").astype(int).ravel(), minlength=10) / plane.size
    # scikit-image interpolates in floating point, so it breaks a few exact ties the other way.
    np.testing.assert_allclose(physical.local_binary_patterns(np.pad(plane, 1)), expected, atol=0.01)


@planes
def test_cooccurrence(plane):
    matrix = graycomatrix(plane, [1], [0, np.pi / 2], 256, symmetric=True, normed=True)
    expected = [graycoprops(matrix, "entropy").mean()]
    for name in ("contrast", "dissimilarity", "homogeneity", "energy", "correlation"):
        expected += list(graycoprops(matrix, name).ravel())
    np.testing.assert_allclose(physical.cooccurrence(plane), expected, atol=1e-6)


def test_ocular():
    eyes, expected = [data.camera()[120:155, x : x + 55].copy() for x in (190, 250)], []
    for eye in eyes:
        sharpness = cv2.Laplacian(eye, cv2.CV_64F)[1:-1, 1:-1].var()
        expected += [sharpness, eye.mean(), eye.std(), (eye < eye.mean() / 2).mean(), eye.max()]
    gap = eyes[0].astype(float) - eyes[1][:, ::-1]
    np.testing.assert_allclose(physical.ocular(*eyes), [*expected, np.abs(gap).mean(), gap.std()], atol=1e-6)


def test_the_priors_are_those_by_quadrant():
    face, eyes = np.ascontiguousarray(data.astronaut()[60:124, 190:254]), ((10, 20, 15, 10), (40, 20, 15, 10))
    grey, value = cv2.cvtColor(face, cv2.COLOR_RGB2GRAY), cv2.cvtColor(face, cv2.COLOR_RGB2HSV)[..., 2]
    found = physical.priors(face, eyes)
    np.testing.assert_allclose(found[12:24], physical.illumination(value[:32, 32:].copy()), rtol=1e-5)
    np.testing.assert_allclose(found[90:100], physical.local_binary_patterns(np.pad(grey, 1)[32:, :34].copy()), 1e-5)
    np.testing.assert_allclose(found[100:111], physical.cooccurrence(grey[32:, :32].copy()), rtol=1e-5)
    assert found.shape == (144,)


def test_the_physical_kernels_release_the_gil():
    options = [each.targetoptions for each in vars(physical).values() if hasattr(each, "targetoptions")]
    assert len(options) == 5
    assert all(each["nogil"] for each in options)


def test_pooling():
    maps = rng.integers(0, 256, (1, 11, 11, 5), np.uint8)
    np.testing.assert_allclose(pooling.moments(maps, True), np.r_[maps.mean((0, 1, 2)), maps.std((0, 1, 2))], rtol=1e-5)
    expected = [maps.mean((0, 1, 2))] * 6 + [maps[0, 3:8, 3:8].mean((0, 1))]
    np.testing.assert_allclose(pooling.by_region([maps] * 6), np.ravel(expected), rtol=1e-5)


def test_triples():
    x = rng.integers(-3, 4, (3, 2, 64, 64)).astype(np.int16)
    for order in (1, 2):
        codes = []
        for axis in (2, 1):
            steps = np.diff(x[0], order, axis).clip(-2, 2) + 2
            a, b, c = (np.roll(steps, -shift, axis)[:, :60:2, :60] for shift in range(3))
            codes.append(25 * a + 5 * b + c)
        expected = np.bincount(np.ravel(codes), minlength=125) / np.size(codes)
        np.testing.assert_allclose(residual.triples(x)[0, order - 1], expected, atol=1e-6)


def test_an_eight_bit_matrix_keeps_its_values():
    packed = adapter.pack("m", matrix := rng.standard_normal((20, 300)))
    np.testing.assert_allclose(packed["m_levels"] * packed["m_steps"][:, None], matrix, atol=0.02)


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (64, 64), (700, 333), (2000, 1500)])
def test_a_strided_image_is_seen_as_its_copy_is(shape):
    turned = rng.integers(0, 256, (*shape, 3), np.uint8).transpose(1, 0, 2)[::-1, :, ::-1]
    for view in (lambda x: views.square(x, 176), lambda x: views.tiles(x, 4), views.content):
        np.testing.assert_array_equal(view(turned), view(turned.copy()))
