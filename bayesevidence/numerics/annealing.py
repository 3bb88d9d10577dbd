"""Annealed importance sampling between a Gaussian and the posterior, where the two barely overlap.

A path visits q^(1 - β) p^β for evenly spaced β, and its mean log p / q takes the place of one
point's (Neal 2001). Paths from both ends obey the same identity as the points do, so the same
bridge joins them, with less variance.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.numerics.gaussian_fit import Gaussian
from bayesevidence.numerics.mcmc import WithGradient, leapfrog

TURN = 1.3  # Radians for each move. A quarter turn would draw a Gaussian afresh.
ANGLE_JITTER = (0.8, 1.2)
LEAPFROG_STEPS = (2, 3, 4, 6, 9, 14)  # Tried in turn.
ACCEPTANCE = 0.55  # The rate at which a number of steps is enough.
N_TUNING = 100  # Draws.
MAX_GRADIENT = 1e6
CHUNK = 2**15  # Numbers in the paths that are followed at once.
State = tuple[np.ndarray, ...]  # Whitened points, their log ratios, and those ratios' gradients.


@dataclass(frozen=True)
class Annealer:
    """Hamiltonian moves whose drift follows the Gaussian exactly (Beskos et al. 2011).

    Only the ratio of the density to the Gaussian then limits their steps.
    """

    with_gradient: WithGradient
    gaussian: Gaussian
    rng: np.random.Generator
    n_leapfrog_steps: int = 1

    def _ratio(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        gaussian = self.gaussian
        values, gradients = self.with_gradient(gaussian.coloured(z))
        gradients = np.nan_to_num(gaussian.stretch(gaussian.scale * gradients, 1) + z)
        return values - gaussian.whitened_density(z), gradients.clip(-MAX_GRADIENT, MAX_GRADIENT)

    def _state(self, points: np.ndarray) -> State:
        z = self.gaussian.whitened(points)
        return z, *self._ratio(z)

    @np.errstate(all="ignore")
    def _move(self, state: State, beta: float) -> float:
        """Update the state in place, and give the acceptance rate."""
        z, ratios, gradients = state
        angle = TURN / self.n_leapfrog_steps * self.rng.uniform(*ANGLE_JITTER, (len(z), 1))
        cos = np.cos(angle)
        sin = np.sin(angle)
        *new, energy = leapfrog(
            self._ratio,
            z,
            gradients,
            self.rng.standard_normal(z.shape),
            beta * angle,
            lambda x, p: (cos * x + sin * p, cos * p - sin * x),
            self.n_leapfrog_steps,
        )
        energy += (new[0] ** 2 - z**2).sum(1) / 2 - beta * (new[1] - ratios)
        accepted = energy < self.rng.standard_exponential(len(z))
        for present, proposed in zip(state, new, strict=True):
            present[accepted] = proposed[accepted]
        return accepted.mean()

    def tuned(self, draws: np.ndarray) -> "Annealer":
        """With the fewest steps at which most moves from these posterior draws are accepted."""
        state = self._state(draws[:: 1 + len(draws) // N_TUNING])
        for n_steps in LEAPFROG_STEPS:
            annealer = replace(self, n_leapfrog_steps=n_steps)
            if annealer._move(state, 1.0) > ACCEPTANCE:
                break
        return annealer

    def paths(
        self, points: np.ndarray, n_steps: int, from_posterior: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Where a path from each point ends, and the mean log ratio along it."""
        betas = np.arange(1, n_steps) / n_steps
        totals = []
        ends = []
        for chunk in np.array_split(points, math.ceil(points.size / CHUNK)):
            state = self._state(chunk)
            totals.append(state[1].copy())
            for beta in betas[:: -1 if from_posterior else 1]:
                self._move(state, beta)
                totals[-1] += state[1]
            ends.append(self.gaussian.coloured(state[0]))
        return np.vstack(ends), np.concatenate(totals) / n_steps
