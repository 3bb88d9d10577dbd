"""The precision of a large block, from its nonzero entries and a correction of low rank.

A sum over a whole field, as in a sum-to-zero constraint, makes every value meet every other. With
such sums held fixed the Hessian is sparse, and the rest has twice their number as its rank.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from bayesevidence.budget import spend
from bayesevidence.elimination.base import Reduced
from bayesevidence.elimination.precision import (
    MAX_ASSEMBLED,
    Derivatives,
    Precision,
    curved_leaves,
)
from bayesevidence.graph import apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.dependence import degrees, sparsity_patterns
from bayesevidence.graph.expr import Expr
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.jacobian import jacobian_products
from bayesevidence.graph.program import Program
from bayesevidence.graph.selection import only
from bayesevidence.numerics.low_rank import LowRankRoot, Root
from bayesevidence.numerics.sparse_cholesky import SparseFactor, SparseLayout

WIDE = 64  # Coordinates in each of a few sums, above which they are held fixed.
MAX_SUMS = 16
FEW_HUBS = 8  # Coordinates that meet all others. With more, a dense product finds their entries.


def wide_sums(derivatives: Derivatives) -> dict[Expr, np.ndarray]:
    """The few sums of many of the block's coordinates, each with those that it reads."""
    target = derivatives.target
    order = ex.in_order(curved_leaves(target.terms, derivatives.sources))
    degree = degrees(order, derivatives.sources)
    sums = [
        node
        for node in order
        if (node.is_sum or node.op == "linear") and degree[node] == 1
        if node.size <= MAX_SUMS and node.args[0].size > WIDE * node.size
    ]
    patterns = sparsity_patterns(sums, derivatives.sources, target.dim)
    read = (np.flatnonzero(each.pooled().shared) for each in patterns)
    wide = {node: own for node, own in zip(sums, read, strict=True) if own.size > WIDE * node.size}
    return wide if sum(node.size for node in wide) <= MAX_SUMS else {}


def with_sums_held(derivatives: Derivatives, sums: Sequence[Expr]) -> Derivatives:
    if not sums:
        return derivatives
    target = derivatives.target
    exprs = ex.rewritten(
        [term.expr for term in target.terms],
        lambda old, new: apply("stop_gradient", new) if old in sums else new,
    )
    terms = [replace(term, expr=expr) for term, expr in zip(target.terms, exprs, strict=True)]
    return Derivatives(Reduced.of(target, terms), derivatives.inputs)


def hubs_of(derivatives: Derivatives) -> np.ndarray:
    """Marks the coordinates that meet all others, such as the coefficients of a dense design."""
    target = derivatives.target
    leaves = curved_leaves(target.terms, derivatives.sources)
    patterns = sparsity_patterns(leaves, derivatives.sources, target.dim)
    return np.any([each.shared[derivatives.coordinates] for each in patterns], 0)


class SparsePrecision(Precision):
    """Raises `TooDenseError` if the nonzero entries cannot be read from the graph."""

    def __init__(self, derivatives: Derivatives) -> None:
        self._sums = wide_sums(derivatives)
        self.is_triangular = not self._sums
        held = with_sums_held(derivatives, list(self._sums))
        n = derivatives.coordinates.size
        hubs = hubs_of(held)
        hubs &= hubs.sum() > FEW_HUBS
        probed, traced = np.flatnonzero(hubs), np.flatnonzero(~hubs)
        scores = ex.concat(held.scores)
        values, which, places = jacobian_products(
            only(scores, traced) if probed.size else scores,
            held.by_input(ex.selection_matrix(traced, n)),
            MAX_ASSEMBLED,
        )
        # The entries that are traced through the graph, and then the whole rows of the hubs.
        rows = np.append(traced[places // traced.size], np.repeat(probed, n))
        columns = np.append(traced[places % traced.size], np.tile(np.arange(n), probed.size))
        pattern = sparse.csr_array((np.ones(rows.size, bool), (rows, columns)), (n, n))
        self.layout = layout = SparseLayout.of(
            pattern + pattern.T + sparse.eye_array(n, dtype=bool, format="csr")
        )
        super().__init__(derivatives, layout.order)
        self.size = layout.size
        rank = np.argsort(layout.order)
        rows, columns = rank[rows], rank[columns]
        lower = np.flatnonzero((rows >= columns)[: places.size])
        kept = np.append(lower, np.arange(places.size, rows.size))
        self._places = layout.places(*np.sort([rows[kept], columns[kept]], 0)[::-1])
        self._entries = Program([-only(values, which[lower])])
        self._hub_probes = -ex.selection_matrix(probed, n).toarray()
        self._hub_products = Program(
            [ex.concat(held.hessian_products)] if probed.size else [],
            derivatives.target.dim + derivatives.coordinates,
        )

    @cached_property
    def _slopes(self) -> Program:
        """Computes the gradient of a combination of the sums."""
        target = self.derivatives.target
        sums = ex.concat(list(self._sums))
        weights = ex.parameter(target.dim, sums.shape, target.unused_bit)
        slopes = gradient([sums], [weights], self.derivatives.inputs)
        return Program([self.ordered(slopes)], target.dim + np.arange(sums.size))

    @cached_property
    def _pins(self) -> np.ndarray:
        """A coordinate for each sum, whose precision is doubled in the sparse part.

        Without its constraint an intrinsic field is singular, and with one value pinned it is not.
        """
        rng = np.random.default_rng(0)
        pins = [rng.choice(read, node.size, replace=False) for node, read in self._sums.items()]
        return np.flatnonzero(np.isin(self.inner, np.concatenate([np.zeros(0, int), *pins])))

    @property
    def work(self) -> float:
        hubs = len(self._hub_probes) * self._hub_products.work
        low_rank = self._products.work + 3 * self.solve_work if self._sums else 0.0
        return self._entries.work + hubs + self.layout.work + 2 * self._pins.size * low_rank

    @property
    def solve_work(self) -> float:
        return self.layout.solve_work + 4 * self._pins.size * self.order.size

    def factor(self, points: np.ndarray, ridges: Sequence[float] = ()) -> Root:
        (entries,) = self._entries(points)
        if self._hub_probes.size:
            probes = np.broadcast_to(self._hub_probes, (len(points), *self._hub_probes.shape))
            (products,) = self._hub_products(points, probes)
            entries = np.hstack([entries, products.reshape(len(points), -1)])
        added = np.zeros((len(points), 1))
        root = self._root(points, entries, added)
        for ridge in ridges:
            if not (bad := root.failed & np.isfinite(entries).all(1)).any():
                break
            added[bad] += ridge
            root = self._root(points, entries, added)
        return root

    def _root(self, points: np.ndarray, entries: np.ndarray, ridges: np.ndarray) -> Root:
        layout = self.layout
        spend(len(points) * layout.work)
        stack = np.zeros((len(points), layout.size))
        stack[:, self._places] = entries
        diagonal = stack[:, layout.diagonal]
        added = ridges * (np.abs(diagonal) + np.abs(diagonal).mean(1, keepdims=True))
        diagonal[:, self._pins] *= 2
        stack[:, layout.diagonal] = diagonal + added
        factor = SparseFactor(layout, stack, self.tolerance)
        if not self._sums:
            return factor
        each = np.tile(np.eye(sum(node.size for node in self._sums)), (len(points), 1, 1))
        pinned = np.tile(np.arange(self.order.size) == self._pins[:, None], (len(points), 1, 1))
        directions = np.hstack([self._slopes(points, each)[0], pinned])
        return LowRankRoot(
            factor, directions, lambda x: added[:, None] * x - self._times(points, x)
        )
