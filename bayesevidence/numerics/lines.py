"""The density along each axis through a point, to show shoulders that a proposal misses."""

import numpy as np
from scipy import special

from bayesevidence.numerics.rqmc import LogDensity

# In standard deviations: close together in the bulk, and ever further apart beyond it.
PLACES = 2 * np.sinh(np.linspace(-3.5, 3.5, 29))


def along_axes(
    log_density: LogDensity, point: np.ndarray, steps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Points on a line for each row of `steps`, and each one's share of its line's mass."""
    lines = point + PLACES[:, None] * steps[:, None]
    heights = np.fmax(log_density(np.vstack(lines)), -np.inf).reshape(lines.shape[:2])
    return lines, np.nan_to_num(special.softmax(heights + np.log(np.gradient(PLACES)), 1))
