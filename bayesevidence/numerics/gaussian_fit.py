"""A Gaussian fitted to posterior draws and their gradients, in any number of dimensions."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.numerics.quasi_newton import WithGradient

LEAST_VARIANCE = 1e-14
# With few draws for the dimension, the covariance needs a ridge, and mild departures from the
# diagonal are noise. Each limit is on the log of a variance, by the draws for each dimension.
AMPLE_DRAWS = 20
ENOUGH_DRAWS = 2
NOISE_IF_ENOUGH = 0.5
NOISE_IF_FEW = 1.2
LEAST_RIDGE = 1e-10
RIDGE_WITH_GRADIENTS = 1e-3
TRUST = 5.0  # The weight of a batch of gradients, against one for the Gaussian so far.
SPARE_PAIRS = 16  # Of draws in a batch, beyond one for each dimension.
LONGEST = 4.0  # Gradients are cut to this multiple of their median length.
MAX_MATCHES = 40
LEAST_GAIN = 0.3  # Nats. A step that gains less is stale.
MAX_STALE = 2


@dataclass(frozen=True)
class Gaussian:
    """A diagonal scale, stretched by `widths` along a few orthonormal `axes` (the rows)."""

    mean: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    widths: np.ndarray

    @classmethod
    def standard(cls, dim: int) -> "Gaussian":
        return cls(np.zeros(dim), np.ones(dim), np.zeros((0, dim)), np.zeros(0))

    @property
    def work(self) -> float:
        """Rough nanoseconds to map one point and its gradient."""
        return self.axes.size / 4 + 15 * self.mean.size

    def stretch(self, z: np.ndarray, power: float) -> np.ndarray:
        spend(len(z) * self.work / 2)
        return z + (z @ self.axes.T * (self.widths**power - 1)) @ self.axes

    def whitened(self, points: np.ndarray) -> np.ndarray:
        return self.stretch((points - self.mean) / self.scale, -1)

    def coloured(self, z: np.ndarray) -> np.ndarray:
        return self.mean + self.scale * self.stretch(z, 1)

    def whitened_density(self, z: np.ndarray) -> np.ndarray:
        """The log density of the points whose whitened coordinates these are."""
        volume = np.log(self.scale).sum() + np.log(self.widths).sum()
        return -((z**2).sum(1) + z.shape[1] * math.log(2 * math.pi)) / 2 - volume

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        return self.coloured(rng.standard_normal((n, self.mean.size)))


def square_root(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, LEAST_VARIANCE * values.max()) ** 0.5) @ vectors.T


def fit(draws: np.ndarray, gradients: np.ndarray | None) -> Gaussian:
    """The Gaussian closest in Fisher divergence, or without gradients the one with equal moments.

    For a Gaussian posterior the gradients cancel the draws' sampling noise exactly, which is
    what keeps the fit good in hundreds of dimensions.
    """
    n, d = draws.shape
    rank = min(d, 2 * n)
    spend(rank * (rank**2 + n * d) / 4)
    mean = draws.mean(0)
    scale = draws.std(0) if gradients is None else np.sqrt(draws.std(0) / gradients.std(0))
    x = (draws - mean) / scale
    g = x if gradients is None else (gradients - gradients.mean(0)) * scale
    basis = np.eye(d) if d == rank else np.linalg.qr(np.vstack([x, g]).T)[0]
    enough = n > ENOUGH_DRAWS * d
    ridge = LEAST_RIDGE if enough else 1.0 if gradients is None else RIDGE_WITH_GRADIENTS

    def covariance_of(rows: np.ndarray) -> np.ndarray:
        rows = rows @ basis
        return rows.T @ rows / n + ridge * np.eye(rank)

    covariance = covariance_of(x)
    if gradients is not None:
        # The geometric mean of the draws' covariance and the gradients' inverse covariance.
        root = square_root(covariance_of(g))
        inverse = np.linalg.inv(root)
        covariance = inverse @ square_root(root @ covariance @ root) @ inverse
    variances, axes = np.linalg.eigh(covariance)
    variances = variances.clip(LEAST_VARIANCE)
    noise = 0.0 if n > AMPLE_DRAWS * d else NOISE_IF_ENOUGH if enough else NOISE_IF_FEW
    kept = np.abs(np.log(variances)) > noise
    gaussian = Gaussian(mean, scale, (basis @ axes[:, kept]).T, np.sqrt(variances[kept]))
    if gradients is None:
        return gaussian
    shift = scale * gaussian.stretch(scale * gradients.mean(0, keepdims=True), 2)[0]
    return replace(gaussian, mean=mean + shift)


class Match(NamedTuple):
    """A Gaussian with this square `root` of its covariance. `level` is its median log weight."""

    centre: np.ndarray
    root: np.ndarray
    level: float = -math.inf


def matched(
    f: WithGradient, start: Match, rng: np.random.Generator, to_beat: float = -math.inf
) -> Match:
    """Fit by "batch and match" (Cai et al. 2024), for as long as the fit may yet beat a level.

    Each step draws from the Gaussian, and moves it part of the way to the one whose gradients match
    the density's there. It needs no mode, so kinks and funnels do it no harm.
    """
    centre, root, _ = start
    d = centre.size
    best = Match(centre, root)
    n_stale = 0
    for n_left in range(MAX_MATCHES, 0, -1):
        spend(d**3)
        z = rng.standard_normal((d + SPARE_PAIRS, d))
        z = np.vstack([z, -z])
        values, gradients = f(centre + z @ root.T)
        log_volume = np.linalg.slogdet(root)[1] + d * math.log(2 * math.pi) / 2
        level = float(np.median(values + (z**2).sum(1) / 2) + log_volume)
        needed = max(LEAST_GAIN, (to_beat - level) / n_left)
        n_stale = 0 if level > best.level + needed else n_stale + 1
        best = Match(centre, root, level) if level > best.level else best
        gradients = shortened(gradients @ root)
        if n_stale > MAX_STALE or not gradients.any():
            break
        mean = gradients.mean(0)
        pull = TRUST * np.atleast_2d(np.cov(gradients.T)) + TRUST / (1 + TRUST) * np.outer(
            mean, mean
        )
        spread = np.linalg.cholesky(np.eye(d) + TRUST * np.cov(z.T))
        # The new covariance Σ solves Σ pull Σ + Σ = spread spreadᵀ.
        sizes, axes = np.linalg.eigh(spread.T @ pull @ spread)
        change = spread @ axes * np.sqrt(2 / (1 + np.sqrt(1 + 4 * sizes.clip(0))))
        centre = centre + root @ change @ (change.T @ mean) * TRUST / (1 + TRUST)
        root = root @ change
    return best


def shortened(gradients: np.ndarray) -> np.ndarray:
    """With each row cut to a moderate length, or zero if it is undefined."""
    lengths = np.linalg.norm(gradients, axis=1)
    usable = np.isfinite(lengths)
    longest = LONGEST * np.median(lengths[usable]) + math.ulp(1) if usable.any() else 1.0
    return np.where(usable[:, None], gradients * (longest / np.fmax(lengths, longest))[:, None], 0)
