"""Carry the tail of a vague prior beyond the range of a double, by the likelihood's limit."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesevidence.graph.program import Program
from bayesevidence.reparameterisation.base import LogDensity, by_differences
from bayesevidence.target import Target

# A prior is vague if its log density is still this high, this far from the initial point.
VAGUE_DENSITY = -10.0
VAGUE_DISTANCE = 14.0
DISTANCES = np.r_[0:42:2, 50, 70, 100, 150, 200]  # Along a log scale. Squares are finite this far.
FLAT = 2e-3  # Nats between two of them.
# Second differences across so narrow a step show only rounding error, which may be this large.
NARROW = 1e-6
ROUGH = (1e-4, 1e-11)  # Absolute, and relative to the log density.


@dataclass(frozen=True)
class Limit:
    """Carries the tail of a vague prior on a log scale u, where the rest has reached a limit.

    Half of a Gamma(0.001, 0.001) lies below the smallest double. Its own density is exact in logs,
    and every other term is evaluated no farther out than `last`. With d = sign × (v - onset),
    u = v + sign × exp(d) draws the tail in to a bump of unit width, which is found like any mode.
    """

    column: int
    element: int
    prior: Program
    sign: int
    onset: float = 0.0
    last: float = 0.0

    def log_prior(self, points: np.ndarray) -> np.ndarray:
        return self.prior(points)[0][:, self.element]

    def outward(self, points: np.ndarray) -> np.ndarray:
        u = points[:, self.column]
        depth = self.sign * (u - self.onset)
        u += self.sign * np.exp(depth)
        factor = np.logaddexp(0, depth) + np.fmax(self.log_prior(points), -np.inf)
        u[self.sign * (u - self.last) > 0] = self.last
        return factor - self.log_prior(points)

    def inward(self, points: np.ndarray) -> None:
        u = points[:, self.column]
        u -= self.sign * special.wrightomega(self.sign * (u - self.onset))

    def pulled_back(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return by_differences(self.outward, points, gradients, np.array([self.column]))

    def fitted(self, log_density: LogDensity, point: np.ndarray, start: float) -> "Limit | None":
        """Follow the other terms outwards, to see if they level off before rounding sets in."""
        line = np.tile(point, (DISTANCES.size, 1))
        line[:, self.column] = start + self.sign * DISTANCES

        def others(offset: float) -> np.ndarray:
            moved = line.copy()
            moved[:, self.column] += offset
            return log_density(moved) - self.log_prior(moved)

        values = others(0.0)
        flat = np.abs(np.diff(values, prepend=np.inf)) < FLAT
        if not flat.any():
            return None
        roughness = np.abs(others(NARROW) - 2 * values + others(-NARROW))
        smooth = roughness < ROUGH[0] + ROUGH[1] * np.abs(values)
        first = np.argmax(smooth)
        end = first + np.argmin(np.append(smooth[first:], False))
        if not flat[end - 1]:
            return None
        onset = np.flatnonzero(~flat[:end])[-1]
        last = max(end - 2, onset + 1)
        return replace(self, onset=line[onset, self.column], last=line[last, self.column])


def vague_tails(target: Target, coordinates: np.ndarray) -> list[Limit]:
    """A `Limit` to be fitted for each end of a log or log-odds scale where the prior has mass."""
    found = []
    for variable in target.variables:
        free = np.isin(variable.coordinates, coordinates)
        if variable.transform in ("log", "logodds") and free.any():
            if not (prior := variable.own_density()):
                continue
            ends = np.tile(target.start, (2, 1))
            ends[:, variable.input.data] += [[-VAGUE_DISTANCE], [VAGUE_DISTANCE]]
            sides, elements = np.nonzero((prior(ends)[0] > VAGUE_DENSITY) & free)
            found += [
                Limit(variable.coordinates[element], element, prior, 2 * side - 1)
                for side, element in zip(sides.tolist(), elements.tolist(), strict=True)
            ]
    return found
