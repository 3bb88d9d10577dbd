"""Many groups' likelihoods on one lattice in two dimensions, and their integrals against priors.

Along each axis the nodes are centre + scale × sinh(t), for evenly spaced t. A prior that is too
narrow for them is given closer nodes, at which the likelihood is interpolated.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from bayesevidence.budget import spend
from bayesevidence.graph.program import DENSE_WORK

N_AXES = 2
REACH = 5.0  # Of t.
MARGIN = 0.4  # In t. It leaves room to interpolate, and finds mass just beyond that reach.
QUARTILES_APART = 1.35  # Standard deviations.
# The second difference of a log density at its peak, which is (spacing / sd)². The product of two
# such normal densities is integrated to 3e-4.
MAX_BEND = 1.1
STENCIL = np.arange(-2, 4)  # The nodes that a polynomial passes through, from the one just below.
# Nats below its peak, at which a factor is held, so that a product of three does not underflow.
FLOOR = 220.0


def placed_at(values: np.ndarray) -> np.ndarray:
    """A centre and a scale for each row of values, shaped (2, axis)."""
    low, middle, high = np.quantile(values, [0.25, 0.5, 0.75], axis=1)
    return np.array([middle, (high - low) / QUARTILES_APART])


def scaled(logs: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Values as shares of the greatest, and its log. What is undefined counts as nothing."""
    logs = np.where(logs < np.inf, logs, -np.inf)
    top = logs.max(axis, keepdims=True)
    return np.exp(np.fmax(logs - top, -FLOOR)), top.squeeze(axis)


def is_smooth(masses: np.ndarray) -> np.ndarray:
    """Whether each peak along the last axis spans several nodes."""
    around = (masses.argmax(-1)[..., None] + [-1, 0, 1]).clip(0, masses.shape[-1] - 1)
    before, peak, after = np.moveaxis(np.take_along_axis(masses, around, -1), -1, 0)
    return before * after > math.exp(-MAX_BEND) * peak**2


def drawn_index(weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One row for each column, in proportion to the weights."""
    totals = weights.cumsum(0)
    return (totals < rng.random(totals.shape[1:]) * totals[-1]).sum(0)


@dataclass(frozen=True)
class Lattice:
    """The trapezoid rule in t along both axes.

    Attributes
    ----------
    placement
        The axes' centres and scales.
    n_nodes
        Of a table, along each axis and within `REACH`.
    n_between
        The priors' nodes for each of the table's.
    shift
        Of each axis, in spacings. A random one makes a sum unbiased.
    """

    placement: np.ndarray
    n_nodes: int
    n_between: int = 1
    reach: float = REACH
    shift: np.ndarray | float = 0.0

    @property
    def spacing(self) -> float:
        return 2 * REACH / self.n_nodes

    @property
    def length(self) -> int:
        """Of a table's axis."""
        return 2 * round(self.reach / self.spacing)

    @cached_property
    def _t(self) -> np.ndarray:
        steps = np.arange(self.length * self.n_between) / self.n_between
        return (steps - self.length / 2 + self.shift) * self.spacing

    @cached_property
    def nodes(self) -> np.ndarray:
        """The priors' nodes, shaped (axis, node)."""
        centres, scales = self.placement[..., None]
        return centres + scales * np.sinh(self._t)

    @property
    def table_nodes(self) -> np.ndarray:
        return self.nodes[:, :: self.n_between]

    @property
    def log_weights(self) -> np.ndarray:
        return np.log(self.spacing / self.n_between * self.placement[1, :, None] * np.cosh(self._t))

    def around(self, is_needed: np.ndarray, rng: np.random.Generator) -> Self:
        """A randomly shifted lattice that reaches a little past these nodes (axis, node)."""
        t = np.where(is_needed, self._t, np.nan)
        low = np.nanmin(t, 1, keepdims=True)
        high = np.nanmax(t, 1, keepdims=True)
        shift = (low + high) / 2 / self.spacing + rng.random(low.shape)
        return replace(self, reach=(high - low).max() / 2 + MARGIN, shift=shift)

    @cached_property
    def _lagrange(self) -> sparse.csr_array:
        """Takes values at the table's nodes to the priors', by Lagrange's polynomials."""
        below, part = np.divmod(np.arange(self.length * self.n_between), self.n_between)
        powers = np.vander(np.arange(self.n_between) / self.n_between, STENCIL.size)
        weights = (powers @ np.linalg.inv(np.vander(STENCIL)))[part]
        columns = (below[:, None] + STENCIL).clip(0, self.length - 1)
        starts = STENCIL.size * np.arange(below.size + 1)
        return sparse.csr_array((weights.ravel(), columns.ravel(), starts))

    def pooled(self, weights: np.ndarray, length: int) -> np.ndarray:
        """The priors' weights (point, node), as weights on a table's axis of this length."""
        if length == 1:
            return weights.sum(1, keepdims=True)
        return weights if self.n_between == 1 else weights @ self._lagrange


@dataclass(frozen=True)
class Table:
    """Likelihoods (node, node, group) as shares of each group's greatest, whose log is `top`.

    An axis along which they are all level has one entry.
    """

    shares: np.ndarray
    top: np.ndarray

    def integrals(self, lattice: Lattice, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Against each point's priors along the two axes, shaped (point, group)."""
        spend(len(first) * self.shares.size * DENSE_WORK)
        sums = np.tensordot(lattice.pooled(first, self.shares.shape[0]), self.shares, 1)
        return (lattice.pooled(second, self.shares.shape[1])[:, None] @ sums)[:, 0]

    def draw(
        self, lattice: Lattice, priors: np.ndarray, groups: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Values (group, axis) for these groups, given one point's priors (axis, node).

        The likelihood picks a node of the table, and the prior one of its own that lie nearest.
        """
        half = lattice.n_between // 2
        cells = np.roll(priors, half, axis=1).reshape(N_AXES, -1, lattice.n_between)
        first, second = cells.sum(-1)
        shares = np.broadcast_to(self.shares[..., groups], (first.size, second.size, groups.size))
        spend(shares.size)
        columns = drawn_index(second[:, None] * np.einsum("i,ijg->jg", first, shares), rng)
        rows = drawn_index(first[:, None] * shares[:, columns, np.arange(groups.size)], rng)
        places = [
            chosen * lattice.n_between - half + drawn_index(own[chosen].T, rng)
            for chosen, own in zip((rows, columns), cells, strict=True)
        ]
        return np.take_along_axis(lattice.nodes, np.array(places), 1).T

    def peaks(self) -> tuple[np.ndarray, np.ndarray]:
        """Each group's best node (axis, group), and whether each axis resolves them all.

        A broad prior keeps a peak off the far end of a plateau, where nodes are sparse.
        """
        lengths = self.shares.shape[:N_AXES]
        first, second = (np.cosh(REACH * np.linspace(-1, 1, n)) ** -2 for n in lengths)
        shares = self.shares * np.outer(first, second)[..., None]
        groups = np.arange(self.top.size)
        rows, columns = np.divmod(shares.reshape(-1, groups.size).argmax(0), second.size)
        lines = shares[:, columns, groups].T, shares[rows, :, groups]
        return np.array([rows, columns]), np.array([is_smooth(each).all() for each in lines])
