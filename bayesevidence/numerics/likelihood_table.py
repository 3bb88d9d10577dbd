"""Many likelihoods, each kept as a weighted sample, to be integrated against any Gaussian.

∫ ℓ(v) N(v; μ, Σ) dv ≈ Σ w N(v; μ, Σ), over draws v with weights w = ℓ / (n q) from a proposal q
(Hogg, Myers and Bovy 2010). In the proposal's units, Σ is widened by h⁴ (Σ + h² I)⁻¹. That keeps
the sum smooth where Σ is narrower than the bandwidth h, and changes little where it is wider.

Few draws count under a narrow Σ, so the sum is noisy there. The same sum for a Gaussian g that
resembles ℓ has much the same error, and a known value. Their ratio is a ratio control variate.
"""

import math

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.numerics import linalg
from bayesevidence.numerics.newton import HUGE, along

BANDWIDTH = 0.2
DRAW_WORK = 3  # Rough nanoseconds to reweight one draw.
FLOOR = -1e30  # Stands for a log weight of minus infinity.


def statistics(x: np.ndarray) -> np.ndarray:
    """One, x and its products, along the last axis."""
    padded = np.concatenate([np.ones_like(x[..., :1]), x], -1)
    first, second = np.triu_indices(padded.shape[-1])
    return padded[..., first] * padded[..., second]


class LikelihoodTable:
    """Draws `centres + scales x`, for x shaped (likelihood, draw, k), with their `log_weights`.

    The weights are for integrals over x. Gaussians are shaped (point, likelihood, ...).
    """

    def __init__(
        self, centres: np.ndarray, scales: np.ndarray, x: np.ndarray, log_weights: np.ndarray
    ) -> None:
        self.control: Control | None = None
        self.centres = centres
        self.scales = scales
        self.inverses = np.linalg.inv(scales)
        self.x = x
        self.k = x.shape[-1]
        self.tops = np.fmax(log_weights, FLOOR).max(1)
        relative = np.fmax(log_weights - self.tops[:, None], FLOOR)
        # Single precision is three times as quick, and x is standardised.
        self._rows = np.dstack([statistics(x), relative]).mT.astype(np.float32, order="C")

    @property
    def size(self) -> int:
        return self._rows[:, 0].size

    def standardised(self, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A Gaussian in the units of x."""
        return along(self.inverses, mean - self.centres), self.inverses @ root

    def smoothed(self, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
        """Its mean in those units, and its precision and log determinant with the bandwidth."""
        mean, root = self.standardised(mean, root)
        covariance = root @ root.mT
        floor = linalg.sweep_inverse(covariance + BANDWIDTH**2 * np.eye(self.k))[0]
        return mean, *linalg.sweep_inverse(covariance + BANDWIDTH**4 * floor)

    def coefficients(self, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
        """Those of the `statistics`, in the smoothed Gaussian's log density."""
        mean, precision, log_det = self.smoothed(mean, root)
        pull = along(precision, mean)
        constant = -(np.vecdot(pull, mean) + log_det + self.k * math.log(2 * math.pi)) / 2
        first, second = np.triu_indices(self.k)
        squares = -precision[..., first, second] / (1 + (first == second))
        return np.dstack([constant, pull, squares])

    def shares(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log integrals, and the draws' parts in them, shaped (likelihood, point, draw)."""
        spend(len(coefficients) * self.size * DRAW_WORK)
        # The constant is added later, in double precision.
        own = np.dstack(
            [0 * coefficients[..., 0], coefficients[..., 1:], np.ones(coefficients.shape[:2])]
        )
        parts = own.swapaxes(0, 1).astype(np.float32) @ self._rows
        tops = parts.max(-1, keepdims=True)
        parts -= tops
        totals = np.exp(parts, out=parts).sum(-1, keepdims=True)
        parts /= totals
        logs = (tops.astype(float) + np.log(totals))[..., 0].T + self.tops + coefficients[..., 0]
        return logs.clip(-HUGE), parts

    def means(self, parts: np.ndarray) -> np.ndarray:
        """Those of the `statistics`, shaped (point, likelihood, statistic)."""
        return (parts @ self._rows[:, :-1].mT).swapaxes(0, 1).astype(float)

    def moments(self, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean and covariance of x in each product, and the effective number of draws.

        Few draws give too narrow a covariance, so it is shrunk towards a part of the proposal's.
        """
        parts = self.shares(self.coefficients(mean, root))[1]
        means = self.means(parts)
        sizes = 1 / np.vecdot(parts, parts).T.astype(float)
        centre = means[..., 1 : self.k + 1]
        squares = np.zeros((*centre.shape, self.k))
        first, second = np.triu_indices(self.k)
        squares[..., first, second] = squares[..., second, first] = means[..., self.k + 1 :]
        covariance = squares - centre[..., None] * centre[..., None, :]
        doubt = (self.k / (self.k + sizes))[..., None, None] ** 2
        return centre, (1 - doubt) * covariance + doubt * np.eye(self.k) / 3, sizes

    def site(self, mean: np.ndarray, root: np.ndarray) -> tuple[np.ndarray, ...]:
        """The precision of a Gaussian for each ℓ, as in expectation propagation, in the units of x.

        With it come the product's centre, the smoothed Gaussian's mean and precision, and the
        effective number of draws.
        """
        centre, covariance, sizes = self.moments(mean, root)
        mean, precision, _ = self.smoothed(mean, root)
        return linalg.sweep_inverse(covariance)[0] - precision, centre, mean, precision, sizes


class Control:
    """For each likelihood in a table, g(x) = exp(pull·x - xᵀ precision x / 2) and its own table."""

    def __init__(
        self, table: LikelihoodTable, log_volumes: np.ndarray, mean: np.ndarray, root: np.ndarray
    ) -> None:
        """It is fitted under one Gaussian. `log_volumes` are the draws' weights if ℓ were one."""
        own, centre, mean, precision, _ = (each[0] for each in table.site(mean, root))
        sizes, axes = np.linalg.eigh(np.nan_to_num(own))
        self.precision = axes * sizes.clip(0)[..., None, :] @ axes.mT
        self.pull = along(self.precision + precision, centre) - along(precision, mean)
        x = table.x
        heights = np.vecdot(self.pull[:, None] - x @ self.precision / 2, x)
        self.table = LikelihoodTable(table.centres, table.scales, x, heights + log_volumes)

    def log_integrals(self, mean: np.ndarray, root: np.ndarray) -> np.ndarray:
        """∫ g N, in closed form."""
        mean, root = self.table.standardised(mean, root)
        pulled = along(self.precision, mean)
        slope = along(root.mT, self.pull - pulled)
        inverse, log_det = linalg.sweep_inverse(
            np.eye(self.table.k) + root.mT @ self.precision @ root
        )
        spread = np.vecdot(slope, along(inverse, slope)) - log_det
        return np.vecdot(self.pull - pulled / 2, mean) + spread / 2
