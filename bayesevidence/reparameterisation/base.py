"""What every reparameterisation provides.

It maps whole points `outward`, from working coordinates to the model's own, and gives the log
factor by which the density changes. The integral is the same however well a map is fitted.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

LogDensity = Callable[[np.ndarray], np.ndarray]
STEP = 1e-7  # Relative, to differentiate a map.
CHUNK = 2**19  # Numbers in the points that are held at once.


class Reparameterisation(Protocol):
    def outward(self, points: np.ndarray) -> np.ndarray:
        """Change the points in place, and give each one's log factor."""

    def inward(self, points: np.ndarray) -> None:
        """Change them back."""

    def pulled_back(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradients at these working points, from those at their images, with the factor's."""


def by_differences(
    outward: Callable[[np.ndarray], np.ndarray],
    points: np.ndarray,
    gradients: np.ndarray,
    axes: np.ndarray,
) -> np.ndarray:
    """The chain rule along these axes, with differences of the map alone, which is cheap."""
    images = points.copy()
    factors = outward(images)
    found = gradients.copy()
    size = max(CHUNK // points.size, 1)
    for some in (axes[start : start + size] for start in range(0, axes.size, size)):
        steps = STEP * (1 + np.abs(points.T[some]))
        moved = points + steps[..., None] * (np.arange(points.shape[1]) == some[:, None, None])
        more = outward(moved.reshape(-1, points.shape[1])).reshape(steps.shape)
        found[:, some] = ((np.vecdot(moved - images, gradients) + more - factors) / steps).T
    return found
