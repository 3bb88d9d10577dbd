"""Cholesky factors of large precision matrices, with a sparse head and a dense corner.

The order is by multiple minimum degree (Liu 1985). Each round eliminates coordinates that meet few
others and not each other, until what is left is so full that LAPACK is quicker. That puts the
larger factor of a crossed design, the leaves of a nested one and most of a map in the head.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.linalg import blas, lapack

from bayesevidence.budget import spend
from bayesevidence.numerics.banded import OVERFLOW

DENSE_SPEED = 25  # Multiplications by LAPACK in the time of one in a sparse column.
DEGREE_SLACK = 1.6  # A round takes degrees up to this multiple of a low one, plus two.
LOW_QUANTILE = 0.1
N_PASSES = 3  # To fill a round with coordinates that do not meet.
SMALLEST_CORNER = 24
SINGLE_FROM = 500  # Rows of a corner.
SINGLE_ERROR = 5e-7
MAX_PAIRS = 2e8  # Multiplications in the head.
ROUND_WORK = 20  # Rough nanoseconds for each entry that a round handles.


def apart(pattern: sparse.csr_array, ranks: np.ndarray) -> np.ndarray:
    """Marks coordinates that do not meet, the lowest finite ranks first (Luby 1986)."""
    chosen = np.zeros(ranks.size, bool)
    for _ in range(N_PASSES):
        lowest = np.minimum.reduceat(ranks[pattern.indices], pattern.indptr[:-1])
        chosen |= (ranks == lowest) & (ranks < np.inf)
        ranks = np.where(pattern @ chosen, np.inf, ranks)
    return chosen


@dataclass(frozen=True)
class SparseLayout:
    """An `order` of coordinates, and the pattern of the factor's first columns, its `head`."""

    order: np.ndarray
    head: sparse.csc_array

    @classmethod
    def of(cls, pattern: sparse.csr_array) -> Self:
        """For a symmetric pattern of Booleans, with a full diagonal."""
        n = pattern.shape[0]
        left = np.arange(n)
        ties = np.random.default_rng(0).random(n)
        eliminated = []
        columns = [sparse.csr_array((0, n), dtype=bool)]
        n_pairs = 0.0
        while left.size > SMALLEST_CORNER:
            degree = np.diff(pattern.indptr)
            low = degree <= DEGREE_SLACK * np.quantile(degree, LOW_QUANTILE) + 2
            repays = DENSE_SPEED * degree.astype(float) ** 2 < 2.0 * left.size**2
            chosen = apart(pattern, np.where(low & repays, degree + ties[left], np.inf))
            n_pairs += (degree[chosen] ** 2.0).sum() / 2
            if not chosen.any() or n_pairs > MAX_PAIRS:
                break
            spend(ROUND_WORK * pattern.nnz + (degree[chosen] ** 2.0).sum())
            own = pattern[chosen]
            eliminated.append(left[chosen])
            columns.append(
                sparse.csr_array((own.data, left[own.indices], own.indptr), (own.shape[0], n))
            )
            coupling = own[:, ~chosen]
            pattern = pattern[~chosen][:, ~chosen] + coupling.T.tocsr() @ coupling
            left = left[~chosen]
        order = np.concatenate([*eliminated, left])
        head = sparse.vstack(columns, format="csr")[:, order].T
        head.sort_indices()
        return cls(order, head)

    @property
    def n_head(self) -> int:
        return self.head.shape[1]

    @property
    def n_corner(self) -> int:
        return self.order.size - self.n_head

    @property
    def size(self) -> int:
        """The numbers that one factor holds."""
        return self.head.nnz + self.n_corner**2

    @cached_property
    def work(self) -> float:
        """The cost of one factorisation."""
        n_pairs = (np.diff(self.head.indptr) ** 2.0).sum() / 2
        return n_pairs + 15 * self.head.nnz + self.n_corner**3 / (4 * DENSE_SPEED) + 2 * self.size

    @property
    def solve_work(self) -> float:
        """The cost of whitening or colouring one vector of many."""
        return self.head.nnz / 2 + self.n_corner**2 / 16 + 6 * self.order.size

    def places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Where a factor keeps these entries, which are on or below the diagonal of the order."""
        n = self.order.size
        entries = self.head.tocoo()
        in_head = np.searchsorted(entries.col.astype(int) * n + entries.row, columns * n + rows)
        in_corner = self.head.nnz + (columns - self.n_head) * self.n_corner + rows - self.n_head
        return np.where(columns < self.n_head, in_head, in_corner)

    @cached_property
    def diagonal(self) -> np.ndarray:
        return self.places(*[np.arange(self.order.size)] * 2)

    @cached_property
    def columns(self) -> tuple[np.ndarray, np.ndarray]:
        """The head's starts and rows, as the loops take them."""
        return self.head.indptr.astype(np.uint32), self.head.indices.astype(np.uint32)

    @cached_property
    def tails(self) -> tuple[np.ndarray, np.ndarray]:
        """For each row, the spans of the earlier columns from that row down."""
        entries = self.head.tocoo()
        below = np.flatnonzero(entries.row > entries.col)
        below = below[np.argsort(entries.row[below], kind="stable")]
        row_starts = np.searchsorted(entries.row[below], np.arange(self.order.size + 1))
        spans = np.c_[below, self.head.indptr[entries.col[below] + 1]]
        return row_starts.astype(np.uint32), spans.astype(np.uint32)


def dense_factor(matrix: np.ndarray, tolerance: float) -> np.ndarray | None:
    """The Cholesky factor, from and in the lower triangle. The matrix may be overwritten."""
    if len(matrix) >= SINGLE_FROM and tolerance:
        with np.errstate(all="ignore"):
            single = matrix.astype(np.float32)
            factor, info = lapack.spotrf(single, lower=1, clean=0, overwrite_a=1)
            # A pivot's rounding error grows as it cancels more of its diagonal entry.
            error = SINGLE_ERROR * np.linalg.norm(matrix.diagonal() / factor.diagonal() ** 2)
        if not info and error < tolerance:
            return factor
    factor, info = lapack.dpotrf(matrix, lower=1, clean=0, overwrite_a=1)
    return None if info else factor


class SparseFactor:
    """Cholesky factors L of a stack of matrices, whose entries in a `layout` are overwritten.

    A matrix that is not positive definite is marked in `failed`, and gets the identity. If a
    log determinant may be out by a `tolerance`, a large corner is factorised in single precision.
    """

    def __init__(self, layout: SparseLayout, stack: np.ndarray, tolerance: float = 0.0) -> None:
        from bayesevidence.numerics import sparse_loops

        self._loops = sparse_loops
        self.layout = layout
        self.stack = stack
        sparse_loops.factorise_head(stack, *layout.columns, *layout.tails)
        shape = (layout.n_corner,) * 2
        corners = [each[layout.head.nnz :].reshape(shape).T for each in stack]
        factors = [dense_factor(each, tolerance) for each in corners]
        self.corners = [own if x is None else x for own, x in zip(corners, factors, strict=True)]
        diagonal = stack[:, layout.diagonal]
        diagonal[:, layout.n_head :] = [each.diagonal() for each in self.corners]
        self.failed = np.array([each is None for each in factors])
        self.failed |= ~((diagonal > 0) & (diagonal**2 < OVERFLOW)).all(1)
        for row in np.flatnonzero(self.failed):
            self.corners[row] = corners[row]
        self.log_det = np.log(np.where(self.failed[:, None], np.nan, diagonal)).sum(1)
        stack[self.failed] = 0.0
        stack[np.ix_(self.failed, layout.diagonal)] = 1.0

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻¹ times vectors shaped (matrix, vector, coordinate)."""
        solved = self._by_coordinate(vectors)
        for values, corner, x in zip(self.stack, self.corners, solved, strict=True):
            self._loops.forward(values, *self.layout.columns, x)
            self._solve_corner(corner, x, transposed=False)
        return np.ascontiguousarray(solved.mT)

    def colour(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻ᵀ times the vectors, which turns standard normal draws into the Gaussian's."""
        solved = self._by_coordinate(vectors)
        for values, corner, x in zip(self.stack, self.corners, solved, strict=True):
            self._solve_corner(corner, x, transposed=True)
            self._loops.backward(values, *self.layout.columns, x)
        return np.ascontiguousarray(solved.mT)

    def _by_coordinate(self, vectors: np.ndarray) -> np.ndarray:
        spend(vectors[..., 0].size * self.layout.solve_work)
        return np.array(vectors.mT, float, order="C")

    def _solve_corner(self, corner: np.ndarray, x: np.ndarray, transposed: bool) -> None:
        tail = x[self.layout.n_head :]
        trsv, trsm = blas.get_blas_funcs(("trsv", "trsm"), (corner,))
        if tail.shape[1] == 1 and tail.size:
            tail[:, 0] = trsv(corner, tail[:, 0], lower=1, trans=transposed)
        elif tail.size:
            tail.T[:] = trsm(1.0, corner, tail.T, side=1, lower=1, trans_a=not transposed)
