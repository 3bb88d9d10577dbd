import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

from bayesevidence import EvidenceError
from bayesevidence.criteria import sic


def as_matrix(stencil, shape):
    images = np.eye(np.prod(shape)).reshape(-1, *shape)
    return np.array([ndimage.convolve(image, stencil, mode="wrap").ravel() for image in images]).T


def test_unbiased_on_a_blurred_square():
    truth, blur = np.pad(np.ones((16, 16)), 8), np.outer([0.2, 0.6, 0.2], [0.2, 0.6, 0.2])
    blurred = ndimage.convolve(truth, blur, mode="wrap")

    def path(image):
        return sic.restore_image(image, blur, [0.05], noise_variance=0.01)

    impulse = np.eye(1, 1024).reshape(32, 32)
    risk = np.sum((path(blurred).solve(0.05) - truth) ** 2)
    risk += 0.01 * 1024 * np.sum(path(impulse).solve(0.05) ** 2)
    assert risk == pytest.approx(35.682, abs=5e-4)
    draws = blurred + np.random.default_rng(0).normal(0, 0.1, (500, 32, 32))
    scores = [path(image).scores["sic"].item() + 256 for image in draws]
    assert np.mean(scores) == pytest.approx(risk, abs=3 * stats.sem(scores))


@pytest.mark.parametrize("blur", [[[0.1, 0.2, 0], [0, 0.5, 0.2]], [[0.5, 0.5]]])
def test_matches_dense_algebra_with_lopsided_and_singular_blurs(blur):
    image = np.random.default_rng(0).normal(size=(5, 6))
    h, y = as_matrix(blur, (5, 6)), image.ravel()
    r = as_matrix([[0, 1, 0], [1, -4, 1], [0, 1, 0]], (5, 6))
    g, inverse = np.linalg.solve(h.T @ h + 0.3 * r.T @ r, h.T), np.linalg.pinv(h)
    path = sic.restore_image(image, blur, [0.3], noise_variance=0.2, roughness="laplacian")
    essential = y @ g.T @ (g - 2 * inverse) @ y + 0.4 * np.trace(g @ inverse.T)
    assert_allclose(path.solve(0.3).ravel(), g @ y)
    assert_allclose(path.scores["sic"], essential)
    full = sic.image_filter(image, blur, np.fft.fft2(g[:, 0].reshape(5, 6)), noise_variance=0.2)
    assert_allclose(full.sic, essential + np.sum((inverse @ y) ** 2) - 0.2 * np.sum(inverse**2))


def test_eight_bit_images_do_not_overflow():
    image = np.random.default_rng(0).integers(256, size=(8, 8))
    paths = [sic.restore_image(image.astype(t), [[1, 2]], noise_variance=9) for t in ("u1", "f8")]
    assert_allclose(paths[0].scores, paths[1].scores)


@pytest.mark.parametrize(
    ("blur", "message"), [(np.ones((9, 1)), "fit inside"), ([1], "fit inside"), ([[0]], "zero")]
)
def test_bad_blurs_are_refused(blur, message):
    with pytest.raises(EvidenceError, match=message):
        sic.restore_image(np.ones((4, 4)), blur, noise_variance=1)
