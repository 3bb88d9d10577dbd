"""Integrate the outer branches of a latent field by quadrature, and sample only what joins them.

Write the field as û + L⁻ᵀ z, where L is the Cholesky factor of its precision. A value then depends
only on its own z and those of its ancestors in the elimination tree (Liu 1990). The largest factor
of a crossed design, and every level of a nested one, hang from that tree in short branches. Given
the rest they are independent, so each is a one-dimensional integral inside its parent's.

Each integral has its own randomly shifted nodes, so their product is unbiased. The noise of the
branches, which otherwise grows exponentially with their number, all but vanishes.
"""

from typing import Self

import numpy as np
from scipy import sparse, special

from bayesevidence.budget import SECOND, spend
from bayesevidence.graph.dependence import reads
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import decompose, recomposed
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.low_rank import Root
from bayesevidence.target import Target

# Evenly spaced u give the nodes z = SPAN (u - 1/2) + TAIL_SCALE logit(u), in standard deviations.
# They are nearly even in the bulk, where the trapezoid rule excels, and reach any distance.
N_NODES = 4
SPAN = 3.0
TAIL_SCALE = 0.85
MAX_DEPTH = 3
# A level of the tree is integrated if it has so many values, and this share of those left.
FEWEST_IN_LEVEL = 6
LEAST_SHARE = 0.25
MAX_WORK = SECOND / 4  # For one draw.
MAX_NUMBERS = 2**24
VALUE_WORK = 12  # Rough nanoseconds to place and add up one value at one node.


def parents_of(rows: np.ndarray, columns: np.ndarray, n: int) -> np.ndarray:
    """The elimination tree of a pattern with these entries above its diagonal. A root has n."""
    parents = [n] * n
    ancestors = [n] * n
    for key in np.unique(columns * n + rows).tolist():
        column, node = divmod(key, n)
        while node < column:
            above = ancestors[node]
            ancestors[node] = column
            if above == n:
                parents[node] = column
            node = above
    return np.array(parents)


def heights_of(parents: np.ndarray) -> np.ndarray:
    """The longest way down from each node to a leaf, up to `MAX_DEPTH`."""
    heights = np.zeros(parents.size + 1, int)
    for height in range(MAX_DEPTH):
        heights[parents[heights[:-1] >= height]] = height + 1
    return heights[:-1]


class Branches:
    """The values of a field that are integrated, by their height in the tree."""

    def __init__(
        self, levels: list[np.ndarray], parents: np.ndarray, density: Program, size: int
    ) -> None:
        """`density` adds up the terms of each value, level after level, and then all the rest."""
        self.levels = levels
        self.parents = parents
        self.density = density
        self.size = size
        self.is_sampled = ~np.isin(np.arange(size), np.concatenate(levels))
        self._starts = np.cumsum([0, *(each.size for each in levels)])
        self._adders = [
            sparse.csr_array(
                (np.ones(stop - start), (parents[start:stop] - stop, np.arange(stop - start))),
                (parents.size + 1 - stop, stop - start),
            )
            for start, stop in zip(self._starts, self._starts[1:], strict=False)
        ]

    @classmethod
    def of(cls, local: Target, inner: np.ndarray, sources: int) -> Self | None:
        """For a field with these coordinates, in the order of its Cholesky factor."""
        n = inner.size
        leaves, invalid = decompose(local.terms)
        shared, read = reads([*leaves, *invalid], sources, local.dim)
        read = sparse.csr_array(read[:, inner])
        read.sort_indices()
        counts = np.diff(read.indptr)
        deepest = np.full(counts.size, n)
        deepest[counts > 0] = read.indices[read.indptr[:-1][counts > 0]]
        parents = parents_of(np.repeat(deepest, counts), read.indices.astype(int), n)
        heights = heights_of(parents)
        heights[np.flatnonzero(np.append(shared[inner], True))[0] :] = MAX_DEPTH
        levels: list[np.ndarray] = []
        for height in range(MAX_DEPTH):
            level = np.flatnonzero(heights == height)
            n_nodes = N_NODES ** (height + 1)
            many = level.size >= max(FEWEST_IN_LEVEL, LEAST_SHARE * (heights >= height).sum())
            if not (many and n_nodes * local.work < MAX_WORK and n_nodes * n < MAX_NUMBERS):
                break
            levels.append(level)
        if not levels:
            return None
        chosen = np.concatenate(levels)
        place = np.full(n + 1, chosen.size)
        place[chosen] = np.arange(chosen.size)
        density = recomposed(leaves, invalid, chosen.size + 1, place[deepest])
        return cls(levels, place[parents[chosen]], Program([density], inner), n)

    @property
    def n_nodes(self) -> int:
        return N_NODES ** len(self.levels)

    @property
    def work(self) -> float:
        """For one draw of the other values."""
        return self.n_nodes * (self.density.work_per_value + VALUE_WORK * self.size)

    def integrate(
        self,
        points: np.ndarray,
        factor: Root,
        fields: np.ndarray,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log integral over the branches' z, around each of the `fields` (point, draw, value).

        With it come the fields once those z are drawn in proportion to the density.
        """
        depth = len(self.levels)
        lead = fields.shape[:2]
        spend(fields.size * self.n_nodes * VALUE_WORK)
        # Antithetic draws get nodes half a step apart, which cancels the rule's leading error.
        shifts = (rng.random((len(points), 1, 1, self.size)) + np.c_[[0.0, 0.5]][..., None]) % 1
        quantiles = (np.arange(N_NODES)[:, None] + shifts) / N_NODES
        nodes = SPAN * (quantiles - 1 / 2) + TAIL_SCALE * special.logit(quantiles)
        log_weights = np.log((SPAN + TAIL_SCALE / (quantiles * (1 - quantiles))) / N_NODES)
        # Each level has an axis of its own for its nodes, with the leaves' last.
        half = np.arange(lead[1]) * 2 // lead[1]
        values = fields
        for level in reversed(self.levels):
            own = np.zeros_like(nodes)
            own[..., level] = nodes[..., level]
            moves = factor.colour(own.reshape(len(points), -1, self.size)).reshape(own.shape)
            values = values[..., None, :] + widened(moves[:, half], values.ndim + 1)
        masses = self.density(points, values.reshape(len(points), -1, self.size))[0]
        masses = np.fmax(masses, -np.inf).reshape(*values.shape[:-1], -1)
        tables = []
        for level, adder in zip(self.levels, self._adders, strict=True):
            own = widened(log_weights[..., level][:, half], masses.ndim)
            tables.append(masses[..., : level.size] + own)
            messages = log_sum_exp(tables[-1], -2).reshape(-1, level.size)
            masses = masses[..., 0, level.size :]
            masses = masses + (adder @ messages.T).T.reshape(masses.shape)

        # From the top down, each value takes a node, given those that its ancestors took.
        z = np.zeros(fields.shape)
        taken = np.zeros((depth, *lead, self.parents.size + 1), int)
        point, draw, _ = np.ogrid[: lead[0], : lead[1], :1]
        for height, level in reversed(list(enumerate(self.levels))):
            own = np.arange(self._starts[height], self._starts[height + 1])
            taken[..., own] = taken[..., self.parents[own]]
            above = taken[:height:-1, ..., own]
            logs = tables[height][(point, draw, *above, slice(None), np.arange(level.size))]
            shares = special.softmax(logs, -1).cumsum(-1)[..., :-1]
            taken[height][..., own] = chosen = (shares < rng.random((*lead, level.size, 1))).sum(-1)
            z[..., level] = nodes[point, half[draw], chosen, level]
        return masses[..., 0], fields + factor.colour(z)


def widened(array: np.ndarray, ndim: int) -> np.ndarray:
    """With new axes after the first two, up to this many."""
    return np.expand_dims(array, tuple(range(2, 2 + ndim - array.ndim)))
