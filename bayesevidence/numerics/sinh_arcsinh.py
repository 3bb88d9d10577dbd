"""The sinh-arcsinh transform of each margin, so that an elliptical proposal can follow its tails.

The log of a scale that may be zero has one long tail and one short one. A Cauchy prior leaves
polynomial tails along one axis. No ellipse fits either. With a = arcsinh((θ - centre) / scale),
the transform is (exp(right × a) - exp(-left × a)) / (left + right), which has a power for each
tail (Jones and Pewsey 2009).
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.numerics.weights import effective_size, normalised

LEAST_POWER = 0.05
GREATEST_POWER = 2.5
NEEDED_GAIN = 2.0  # Nats over the whole sample, for a coordinate to be transformed at all.
MAX_NEWTON_STEPS = 50
TOLERANCE = 1e-6  # Of a Newton step. The next would be its square.
MAX_ANGLE = 200  # Its sinh can still be squared.
SCALE_IN_DEVIATIONS = 1.6  # Mean absolute deviations.
NEGLIGIBLE = 1e-3  # A weight, relative to a typical one.
MAX_FITTED = 2**20  # Numbers in the sample that a fit uses.
FIT_WORK = 40  # Rough nanoseconds for each of them.
N_BINS = 64
# A pattern search for the two powers.
STEPS = (0.5, 0.4, 0.3, 0.2, 0.1, 0.05)
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1], [1, -1], [-1, 1]])[..., None]


def skewed_sinh(a: np.ndarray, left: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, ...]:
    """The value and the derivative, which is one at zero. Powers of one give sinh."""
    up = np.exp(right * a) / (left + right)
    down = np.exp(-left * a) / (left + right)
    return up - down, right * up + left * down


def skewed_arcsinh(v: np.ndarray, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The inverse of `skewed_sinh`. In this form Newton's method converges from anywhere."""
    near = np.where(v > 0, right, left)
    far = left + right - near
    size = (left + right) * np.abs(v)
    a = np.log1p(size) / near
    for _ in range(MAX_NEWTON_STEPS):
        rest = np.exp(-far * a)
        step = (near * a - np.log(size + rest)) / (near + far * rest / (size + rest))
        a -= step
        if not (np.abs(step) > TOLERANCE).any():
            break
    return np.copysign(a, v)


def binned(x: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A histogram of each column: the weighted mean in each bin, and its mass."""
    shape = (N_BINS, x.shape[1])
    places = (x - x.min(0)) * ((N_BINS - 1) / (np.ptp(x, axis=0) + 1e-300))
    cells = (np.nan_to_num(places).round().astype(int) * shape[1] + np.arange(shape[1])).ravel()
    masses, totals = (
        np.bincount(cells, (weights[:, None] * each).ravel(), math.prod(shape)).reshape(shape)
        for each in (np.ones(x.shape), x)
    )
    return totals / (masses + 1e-300), masses


@dataclass(frozen=True)
class SinhArcsinh:
    """Maps some `columns` so that far from `centre` they grow as the `left` and `right` powers."""

    columns: np.ndarray
    centre: np.ndarray
    scale: np.ndarray
    left: np.ndarray
    right: np.ndarray

    @classmethod
    def logarithmic(
        cls, columns: np.ndarray, centre: np.ndarray, scale: np.ndarray
    ) -> "SinhArcsinh":
        """Turns polynomial tails into nearly exponential ones."""
        return cls(columns, centre, scale, *np.full((2, columns.size), LEAST_POWER))

    def _angles(self, points: np.ndarray) -> np.ndarray:
        return np.arcsinh((points[:, self.columns] - self.centre) / self.scale)

    def outward(self, points: np.ndarray) -> np.ndarray:
        """From the proposal's space to the model's, in place."""
        if self.columns.size:
            offsets = (points[:, self.columns] - self.centre) / self.scale
            angles = skewed_arcsinh(offsets, self.left, self.right).clip(-MAX_ANGLE, MAX_ANGLE)
            points[:, self.columns] = self.centre + self.scale * np.sinh(angles)
        return points

    def inward_with_jacobian(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points in the proposal's space, and the log Jacobian of `outward` there."""
        if not self.columns.size:
            return points, np.zeros(len(points))
        angles = self._angles(points)
        offsets, slopes = skewed_sinh(angles, self.left, self.right)
        points = points.copy(order="K")
        points[:, self.columns] = self.centre + self.scale * offsets
        return points, np.log(np.cosh(angles) / slopes).sum(1)

    def inward(self, points: np.ndarray) -> np.ndarray:
        return self.inward_with_jacobian(points)[0]

    def fitted(
        self, points: np.ndarray, log_weights: np.ndarray, columns: np.ndarray
    ) -> "SinhArcsinh":
        """Make these margins as nearly normal as possible. Logarithmic ones stay as they are."""
        kept = np.maximum(self.left, self.right) == LEAST_POWER
        columns = np.setdiff1d(columns, self.columns[kept])
        weights = normalised(log_weights)
        size = effective_size(log_weights)
        useful = np.flatnonzero(weights > NEGLIGIBLE / size)
        useful = useful[:: 1 + useful.size * columns.size // MAX_FITTED]
        x = points[useful][:, columns]
        spend(x.size * FIT_WORK)
        weights = normalised(log_weights[useful])
        centre = weights @ x
        scale = SCALE_IN_DEVIATIONS * weights @ np.abs(x - centre) + 1e-300
        angles, masses = binned(np.arcsinh((x - centre) / scale), weights)

        def score(powers: np.ndarray) -> np.ndarray:
            v, derivative = skewed_sinh(angles, powers[..., :1, :], powers[..., 1:, :])
            mean, square, log_slope = ((masses * x).sum(-2) for x in (v, v**2, np.log(derivative)))
            return log_slope - np.log(square - mean**2) / 2

        powers = identity = np.ones((2, columns.size))
        with np.errstate(all="ignore"):
            for step in STEPS:
                trials = (powers + step * MOVES).clip(2 * LEAST_POWER, GREATEST_POWER)
                best = np.argmax(np.nan_to_num(score(trials), nan=-np.inf), axis=0)
                powers = np.take_along_axis(trials, best[None, None], 0)[0]
            worth = size * (score(powers) - score(identity)) > NEEDED_GAIN
        new = SinhArcsinh(columns, centre, scale, *powers)
        return replace(
            self,
            **{
                name: np.append(old[kept], getattr(new, name)[worth])
                for name, old in vars(self).items()
            },
        )


IDENTITY = SinhArcsinh.logarithmic(np.zeros(0, int), np.zeros(0), np.zeros(0))
