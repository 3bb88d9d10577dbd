"""Integrate over several log g by randomised quasi-Monte Carlo."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import exprel, logsumexp
from scipy.stats import qmc

from bayesevidence.errors import EvidenceError

REPLICATES = 32
FIRST_POINTS, MAX_POINTS = 2**8, 2**13
BITS = 30
# Slices stop this many nats below the peak.
DEPTH = 16.0
# A little flatter than the target, so that the weights fall away towards the edges.
FLATTENING = 0.8

LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class _Slice:
    """A density that is log-linear between its nodes."""

    nodes: np.ndarray
    log_heights: np.ndarray

    def draw(self, uniform: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Points by the inverse distribution function, and their log densities."""
        widths, rises = np.diff(self.nodes), np.diff(self.log_heights)
        rises = np.where(np.abs(rises) < 1e-9, 1e-9, rises)
        masses = np.exp(self.log_heights[:-1]) * widths * exprel(rises)
        ends = np.cumsum(masses)
        cell = np.searchsorted(ends, uniform * ends[-1])
        share = (uniform * ends[-1] - (ends - masses)[cell]) / masses[cell]
        rise = np.log1p(share * np.expm1(rises)[cell])
        points = self.nodes[cell] + rise * (widths / rises)[cell]
        return points, self.log_heights[cell] + rise - np.log(ends[-1])


def integrate(
    log_bf: LogDensity, scales: np.ndarray, target_error: float, rng: np.random.Generator
) -> tuple[float, float]:
    """log E BF(g) for independent g ~ InvGamma(1/2, scales² / 2), and its standard error.

    The proposal is a product of slices through the mode, along axes that remove the local
    correlations. The error comes from independent digital shifts of one Sobol sequence.
    """

    def log_density(log_g: np.ndarray) -> np.ndarray:
        g = np.exp(log_g)
        log_prior = -(log_g + scales**2 / g).sum(axis=1) / 2
        return log_bf(g) + log_prior + np.log(scales / np.sqrt(2 * np.pi)).sum()

    # A narrow prior and a large effect make two modes, so climb from both sides.
    starts = [2 * np.log(scales)] + [np.zeros(len(scales))] * bool(scales.min() < 0.25)
    peaks = [_mode(log_density, start) for start in starts]
    mode, covariance = max(peaks, key=lambda peak: log_density(peak[0][None])[0])
    # Tightly known variances go first, so that the others' long tails lie along their own axes.
    order = np.argsort(np.diag(covariance))
    axes = np.empty_like(covariance)
    axes[:, order] = np.linalg.cholesky(covariance[np.ix_(order, order)]).T
    slices = [_slice(log_density, mode, axis) for axis in axes]
    shifts = rng.integers(2**BITS, size=(len(mode), REPLICATES, 1))
    log_sums, used, mcse = np.full(REPLICATES, -np.inf), 0, 0.0
    while True:
        points = _sobol(len(mode), max(2 * used, FIRST_POINTS))[:, None, used:]
        uniform = ((points ^ shifts) + 0.5) / 2**BITS
        steps, log_proposal = zip(*map(_Slice.draw, slices, uniform), strict=True)
        log_g = mode + np.reshape(steps, (len(mode), -1)).T @ axes
        log_weights = log_density(log_g).reshape(REPLICATES, -1) - sum(log_proposal)
        log_sums = np.logaddexp(log_sums, logsumexp(log_weights, axis=1))
        used += points.shape[-1]
        log_mean = logsumexp(log_sums) - np.log(REPLICATES)
        # Doubling at best halves the error; a larger fall is luck, and no reason to stop.
        mcse = max(np.exp(log_sums - log_mean).std(ddof=1) / np.sqrt(REPLICATES), mcse / 2)
        if mcse <= target_error or used >= MAX_POINTS:
            return float(log_mean - np.log(used) + np.linalg.slogdet(axes)[1]), float(mcse)


@lru_cache(maxsize=16)
def _sobol(dimensions: int, count: int) -> np.ndarray:
    """The first points as integers, dimensions by points. The shifts supply the randomness."""
    points = qmc.Sobol(dimensions, scramble=False, bits=BITS).random(count)
    return np.ascontiguousarray(points.T * 2**BITS, dtype=np.int64)


def _mode(log_density: LogDensity, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mode and the inverse curvature there, by Newton's method on batched differences."""
    d, h = len(start), 0.02
    i, j = np.triu_indices(d, 1)
    steps = h * np.eye(d)
    stencil = np.vstack([np.zeros(d), steps, -steps, steps[i] + steps[j], -steps[i] - steps[j]])
    lengths = 2.0 ** np.arange(2, -8, -1)[:, None]
    point = start
    for _ in range(200):
        values = log_density(point + stencil)
        up, down, pairs = np.split(values[1:] - values[0], [d, 2 * d])
        hessian = np.diag(up + down)
        mixed = pairs.reshape(2, -1).sum(axis=0) - (up + down)[i] - (up + down)[j]
        hessian[i, j] = hessian[j, i] = mixed / 2
        curvatures, vectors = np.linalg.eigh(-hessian / h**2)
        covariance = vectors / np.maximum(np.abs(curvatures), 0.1) @ vectors.T
        step = covariance @ (up - down) / (2 * h)
        candidates = point + lengths * step / max(np.abs(step).max(), 1)
        gains = log_density(candidates) - values[0]
        if gains.max() < 1e-3:
            return point, covariance
        point = candidates[gains.argmax()]
    raise EvidenceError(
        "The variances of the effects have no most probable value. Check for a response that "
        "the terms fit almost perfectly."
    )


def _slice(log_density: LogDensity, mode: np.ndarray, axis: np.ndarray) -> _Slice:
    nodes = 2.5 * np.sinh(np.linspace(-2, 2.8, 41))
    main = np.abs(axis).argmax()
    # Also cross the whole range in which a second mode could lie.
    across = (np.arange(-14, 6, 0.5) - mode[main]) / axis[main]
    nodes = np.union1d(nodes[np.abs(nodes * axis[main]) < 24], across)
    heights = log_density(mode + nodes[:, None] * axis)
    heights -= heights.max()
    kept = np.flatnonzero(heights > -DEPTH)
    kept = np.arange(max(kept[0] - 1, 0), min(kept[-1] + 2, len(nodes)))
    return _Slice(nodes[kept], FLATTENING * np.maximum(heights[kept], -2 * DEPTH))
