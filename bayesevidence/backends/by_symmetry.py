"""Integrate one copy of a posterior that symmetries repeat, and count the others.

Let the linear maps g form a group G that leaves f as it is. With a Gaussian t at the best mode, the
shares r(θ) = t(θ) / Σ t(gθ) add up to one over the copies of θ. So ∫ f = |G| ∫ f r, and f r has its
mass in one copy. This is a partition of unity (compare Veach and Guibas 1995).
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends.base import Estimate
from bayesevidence.budget import spend
from bayesevidence.errors import UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.modes import Modes

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

Run = Callable[["Job"], Iterator[Estimate | None]]
CHUNK = 2**18  # Numbers in the images that are held at once.
# The border between copies may cut through a lesser mode. So draws around each mode show how much
# of it lies in the copy that is integrated, and it is kept if that is this share of the whole.
N_AROUND = 64
LEAST_SHARE = 1e-3


class Folded:
    """The density |G| f r. Each map in the `group` is a matrix that multiplies θ from the right."""

    def __init__(self, integrand: Integrand, group: np.ndarray, mode: Modes) -> None:
        self.integrand = integrand
        self.n_copies = len(group)
        whitening = np.linalg.inv(mode.scales).T
        self._maps = np.hstack(group @ whitening)
        self._centre = mode.points @ whitening
        self.work = 4 * self._maps.shape[1] + self._maps.size / 10

    def _offsets(self, theta: np.ndarray) -> np.ndarray:
        spend(len(theta) * self.work)
        return (theta @ self._maps).reshape(len(theta), self.n_copies, -1) - self._centre

    def log_shares(self, theta: np.ndarray) -> np.ndarray:
        """log r(gθ) for each map, of which the first is the identity."""
        chunks = np.array_split(theta, 1 + len(theta) * self._maps.shape[1] // CHUNK)
        logs = np.vstack([-np.vecdot(z, z) / 2 for z in map(self._offsets, chunks)])
        return logs - log_sum_exp(logs, 1)[:, None]

    def is_copy_of_best(self, theta: np.ndarray) -> np.ndarray:
        offsets = self._offsets(theta)
        return np.vecdot(offsets, offsets).min(1) < 1

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        return self.integrand(theta) + self.log_shares(theta)[:, 0] + math.log(self.n_copies)

    def with_gradient(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, gradients = self.integrand.with_gradient(theta)
        log_shares = self.log_shares(theta)
        pulls = (np.exp(log_shares) - np.eye(self.n_copies)[0])[..., None] * self._offsets(theta)
        values = values + log_shares[:, 0] + math.log(self.n_copies)
        return values, gradients + pulls.reshape(len(theta), -1) @ self._maps.T


def one_copy(job: "Job") -> "Job":
    """The job of integrating one copy, once the search for modes has shown that there are more."""
    if not job.known_modes or len(job.known_modes) == 1 or len(job.symmetries) == 1:
        return job
    integrand = job.integrand
    folded = Folded(integrand, job.symmetries, job.modes[0])
    with_gradient = folded.with_gradient if integrand.gradient_repays else None
    own = job.on(integrand.with_density(folded, integrand.work + folded.work, with_gradient))
    modes = job.modes
    noise = np.random.default_rng(0).standard_normal((N_AROUND, integrand.dim))
    around = np.vstack(modes.points[:, None] + noise @ modes.scales.mT)
    inside = np.exp(folded.log_shares(around)[:, 0]).reshape(len(modes), -1).mean(1)
    shares = inside * np.exp(modes.log_masses - modes.log_masses.max())
    is_cut = (shares > LEAST_SHARE) & ~folded.is_copy_of_best(modes.points)
    own.known_modes = modes[is_cut | (inside > 1 / 2) | (shares == shares.max())]
    return own


def counting_copies(run: Run) -> Run:
    """The same estimator on one copy, if the search for modes shows that there are several."""

    def on_one_copy(job: "Job") -> Iterator[Estimate | None]:
        with contextlib.suppress(UnsuitableError):  # The estimator may need no modes.
            job.modes  # noqa: B018 - searches
        if (own := one_copy(job)) is job:
            yield from run(job)
            return
        group = job.symmetries
        copies = f", counting {len(group)} symmetric copies"
        for found in run(own):
            if found:
                points = found.sample.points.copy()
                chosen = job.rng.integers(len(group), size=len(points))
                for number, each in enumerate(group):
                    points[chosen == number] @= each
                sample = replace(found.sample, points=points, log_densities=None)
                diagnostics = found.diagnostics | {"n_modes": len(job.modes)}
                found = replace(
                    found, how=found.how + copies, sample=sample, diagnostics=diagnostics
                )
            yield found

    return on_one_copy
