"""A smooth staircase along some axes, to add to a log density that is too low in its tails."""

from dataclasses import dataclass, field

import numpy as np
from scipy import special

STEEPNESS = 5.0  # Of the logistic curve, over the gap between two places.


@dataclass(frozen=True)
class Tilt:
    """Σ height × expit(slope × (θ[axis] - middle)), over its steps."""

    axes: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    steps: np.ndarray = field(default_factory=lambda: np.zeros((3, 0)))

    def __len__(self) -> int:
        return self.axes.size

    def through(self, axis: int, places: np.ndarray, rises: np.ndarray) -> "Tilt":
        """Raised by about so much at each place after the first, and level beyond the last."""
        gaps = np.diff(places)
        apart = gaps != 0
        heights = np.diff(rises[apart], prepend=0)
        new = [heights, STEEPNESS / gaps[apart], (places[:-1] + gaps / 2)[apart]]
        return Tilt(np.append(self.axes, np.full(heights.size, axis)), np.hstack([self.steps, new]))

    def _shares(self, theta: np.ndarray) -> np.ndarray:
        _, slopes, middles = self.steps
        return special.expit(slopes * (theta[:, self.axes] - middles))

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        return self._shares(theta) @ self.steps[0]

    def gradient(self, theta: np.ndarray) -> np.ndarray:
        heights, slopes, _ = self.steps
        shares = self._shares(theta)
        rises = heights * slopes * shares * (1 - shares)
        return rises @ (self.axes[:, None] == np.arange(theta.shape[1]))
