"""Fold the K! labellings of exchangeable categories into one, where the labels are sampled.

Let t(θ) say how near a point's labels are to a reference, and r(θ) = t(θ) / Σ t(gθ) over the
permutations g. The shares r(gθ) add up to one, so if f(gθ) = f(θ) then ∫ f = K! ∫ f r, and f r has
its mass in one labelling. This is a partition of unity (compare Veach and Guibas 1995).
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.integrand import Integrand
from bayesevidence.modes.symmetry import IMPLIED, axes_of
from bayesevidence.numerics.logs import log_sum_exp

MAX_LABELS = 6
MAX_CHOICES = 32  # Of the variables that labels index.
N_COMPARED = 8  # Points at which a symmetry is tried.
EXACT = 1e-6
SMOOTHING = 0.05  # Added to each label's share in the reference.
N_ALIGNMENTS = 3
CHUNK = 2**20

# The axes of θ that hold a variable, in its shape, and which of those dimensions the labels index.
Indexed = tuple[np.ndarray, tuple[int, ...]]


def indexed_choices(integrand: Integrand, k: int) -> Iterator[tuple[Indexed, ...]]:
    """Ways in which continuous variables may have a dimension for the labels, the fullest first."""
    options: list[list[Indexed | None]] = []
    for x in integrand.target.variables:
        if x.support or not np.isin(x.coordinates, integrand.coordinates).all():
            continue
        axes = axes_of(integrand, x)
        if found := tuple(np.flatnonzero(np.equal(axes.shape, k)).tolist()):
            dimensions = dict.fromkeys([found, *((each,) for each in found)])
            options.append([*((axes, each) for each in dimensions), None])
    for choice in itertools.islice(itertools.product(*options), MAX_CHOICES):
        yield tuple(each for each in choice if each)


@dataclass(frozen=True)
class Labels:
    """The `axes` of θ that hold labels from zero, and the log `shares` of each in a reference."""

    integrand: Integrand
    axes: np.ndarray
    indexed: tuple[Indexed, ...]
    permutations: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, integrand: Integrand, particles: np.ndarray) -> Self | None:
        """With the particles as the reference, if every permutation leaves the density as it is."""
        least, greatest = integrand.target.support[integrand.coordinates].T
        some = particles[:: 1 + len(particles) // N_COMPARED]
        heights = integrand(some)
        for k in np.unique(greatest[(least == 0) & (greatest < MAX_LABELS)]).astype(int) + 1:
            axes = np.flatnonzero((least == 0) & (greatest == k - 1))
            every = np.array(list(itertools.permutations(range(k))))
            # One exchange and one rotation generate all the others.
            generators = (np.r_[1, 0, 2:k], np.roll(range(k), 1))
            for indexed in indexed_choices(integrand, k) if k > 1 else ():
                found = cls(integrand, axes, indexed, every, np.zeros((axes.size, k)))
                images = (found._permuted(some, each) for each in generators)
                if all(np.allclose(integrand(x), heights, rtol=0, atol=EXACT) for x in images):
                    return found._fitted(particles)
        return None

    @property
    def work(self) -> float:
        return 5 * (self.permutations.size + self.shares.size)

    def _permuted(self, theta: np.ndarray, new: np.ndarray) -> np.ndarray:
        """With label i renamed `new[i]`."""
        image = theta.copy()
        image[:, self.axes] = new[theta[:, self.axes].astype(int)]
        for axes, dimensions in self.indexed:
            values = np.where(axes == IMPLIED, 0.0, theta[:, axes])
            values = np.where(axes == IMPLIED, -values.sum(-1, keepdims=True), values)
            for dimension in dimensions:
                values = values.take(np.argsort(new), 1 + dimension)
            image[:, axes[axes != IMPLIED]] = values[:, axes != IMPLIED]
        return image

    def _is_label(self, theta: np.ndarray) -> np.ndarray:
        return theta[:, self.axes, None] == np.arange(self.shares.shape[1])

    def _nearness(self, theta: np.ndarray) -> np.ndarray:
        """log t(gθ) for each permutation, of which the first is the identity."""
        spend(len(theta) * self.work)
        totals = self._is_label(theta).mT @ self.shares
        return totals[:, range(totals.shape[1]), self.permutations].sum(-1)

    def _fitted(self, particles: np.ndarray) -> Self:
        aligned = particles[[np.argmax(self.integrand(particles))]]
        for _ in range(N_ALIGNMENTS):
            fit = replace(self, shares=np.log(self._is_label(aligned).mean(0) + SMOOTHING))
            aligned = fit.aligned(particles)
        return fit

    def _each_permuted(self, theta: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        images = theta.copy()
        for each in np.unique(chosen):
            images[chosen == each] = self._permuted(theta[chosen == each], self.permutations[each])
        return images

    def aligned(self, theta: np.ndarray) -> np.ndarray:
        """Each point in its labelling that is nearest to the reference."""
        return self._each_permuted(theta, self._nearness(theta).argmax(1))

    def shuffled(self, theta: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Each point in a random labelling, which turns draws from f r into draws from f."""
        return self._each_permuted(theta, rng.integers(len(self.permutations), size=len(theta)))

    def folded(self, theta: np.ndarray) -> np.ndarray:
        """The log of K! f r."""
        n = len(self.permutations)
        chunks = map(
            self._nearness, np.array_split(theta, 1 + len(theta) * self.permutations.size // CHUNK)
        )
        log_shares = np.concatenate([each[:, 0] - log_sum_exp(each, 1) for each in chunks])
        return self.integrand(theta) + log_shares + math.log(n)
