"""Sparse precision matrices, as a band with a dense border.

One layout covers independent effects (a diagonal), correlated slopes and random walks (a
narrow band), fixed and crossed effects (the border), and dense blocks (all border).
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from bayesevidence.numerics import linalg

DENSE_UP_TO = 4  # Coordinates for which a band saves nothing.
WIDER_BY_BLOCK = 2.5
MAX_VARIABLES = 8  # That are tried in turn as the last in the band.
# Rough nanoseconds for each stored entry, besides the dense products.
ENTRY_WORK = 20
BLOCK_ENTRY_WORK = 4
OVERFLOW = 1e140  # Its square is near the largest double.


@dataclass(frozen=True)
class Layout:
    """An ordering of coordinates whose first `n_band` meet only within `width` of each other.

    A band `in_blocks` is cut into independent pieces of `width + 1`, as correlated slopes are.
    """

    order: np.ndarray
    n_band: int
    width: int
    in_blocks: bool = False

    @property
    def n_colours(self) -> int:
        return min(2 * self.width + 1, self.n_band)

    @property
    def n_probes(self) -> int:
        return self.n_colours + self.order.size - self.n_band

    @property
    def work(self) -> float:
        """The cost of one factorisation."""
        border = self.order.size - self.n_band
        dense = self.n_band * (self.width + border) ** 2 + border**3 / 3
        per_entry = BLOCK_ENTRY_WORK if self.in_blocks else ENTRY_WORK
        return dense / 15 + per_entry * self.order.size * self.n_probes

    def probes(self) -> np.ndarray:
        """Directions whose products with the matrix reveal every entry."""
        place = np.arange(self.order.size)
        colour = np.where(
            place < self.n_band, place % (2 * self.width + 1), place - self.n_band + self.n_colours
        )
        return (colour == np.arange(self.n_probes)[:, None]).astype(float)


def band_order(pattern: sparse.csr_array, degree: np.ndarray) -> tuple[np.ndarray, int]:
    """An order that keeps a pattern near its diagonal, and the width of that band.

    Small blocks are put leaves first, so that a nested design keeps its shallow elimination tree.
    """
    rows, columns = pattern.nonzero()

    def with_width(order: np.ndarray) -> tuple[np.ndarray, int]:
        rank = np.argsort(order)
        return order, int(np.abs(rank[rows] - rank[columns]).max(initial=0))

    by_block = with_width(np.lexsort((degree, connected_components(pattern, directed=False)[1])))
    if by_block[1] <= 1:
        return by_block
    narrow = with_width(reverse_cuthill_mckee(pattern, symmetric_mode=True))
    return by_block if by_block[1] <= WIDER_BY_BLOCK * narrow[1] else narrow


def choose_layout(
    pattern: sparse.csr_array, hubs: np.ndarray, owners: np.ndarray, probe_work: float
) -> Layout:
    """The cheapest of several layouts.

    `hubs` marks coordinates that meet all others, and `owners` numbers their variables.
    """
    n = hubs.size
    dense = Layout(np.arange(n), 0, 0)
    if n <= DENSE_UP_TO or hubs.all():
        return dense
    degree = np.diff(pattern.indptr)
    typical = (np.bincount(owners, degree) / np.maximum(np.bincount(owners), 1))[owners]
    limits = np.unique(2 ** np.ceil(np.log2(np.maximum(degree, 1))))
    bands = [degree <= limit for limit in limits] + [
        typical <= each for each in np.unique(typical)[:MAX_VARIABLES]
    ]
    layouts = [dense]
    for mask in {(band & ~hubs).tobytes(): band & ~hubs for band in bands}.values():
        band = np.flatnonzero(mask)
        if band.size:
            within = pattern[band][:, band]
            order, width = band_order(within, degree[band])
            border = np.flatnonzero(~mask)
            border = border[np.lexsort((typical[border], hubs[border]))]
            rows, columns = np.argsort(order)[np.array(within.nonzero())] // (width + 1)
            in_blocks = not band.size % (width + 1) and bool((rows == columns).all())
            layouts.append(Layout(np.append(band[order], border), band.size, width, in_blocks))
    return min(layouts, key=lambda layout: layout.work + layout.n_probes * probe_work)


class Factor:
    """Cholesky factors L of a stack of precision matrices, from their products with the probes.

    A matrix that is not positive definite is marked in `failed`, and spoils no other.
    """

    def __init__(self, layout: Layout, products: np.ndarray) -> None:
        self.n_band = n_band = layout.n_band
        self._in_blocks = layout.in_blocks
        flat = products.reshape(len(products), -1)
        with np.errstate(over="ignore", invalid="ignore"):
            self.failed = ~(np.vecdot(flat, flat) < OVERFLOW**2)
        if self.failed.any():
            products = np.where(self.failed[:, None, None], layout.probes(), products)
        self.log_det = np.zeros(len(products))
        if n_band:
            self._factor_band(layout, products)
        border = products[:, layout.n_colours :]
        self.coupling = self._solve_band(border[..., :n_band], "N")
        corner = border[..., n_band:]
        self.corner = linalg.cholesky(
            corner - self.coupling @ self.coupling.mT if n_band else corner
        )
        self.log_det += linalg.log_diagonal(self.corner)
        self.failed |= ~np.isfinite(self.log_det)
        self.corner[self.failed] = np.eye(corner.shape[-1])
        self.coupling[self.failed] = 0.0

    def _factor_band(self, layout: Layout, products: np.ndarray) -> None:
        # The stack is one long banded matrix, which LAPACK factors in one call.
        n = self.n_band
        column = np.arange(n)[:, None]
        row = column + np.arange(layout.width + 1)
        band = products[:, column % layout.n_colours, np.minimum(row, n - 1)] * (row < n)
        done = 0
        while done < len(band):
            factor, info = lapack.dpbtrf(band[done:].reshape(-1, layout.width + 1).T, lower=1)
            good = (info - 1) // n if info else len(band) - done
            band[done : done + good] = factor.T[: good * n].reshape(good, n, layout.width + 1)
            done += good
            if info:
                self.failed[done] = True
                band[done] = row == column
                done += 1
        self.band = band
        self.log_det += np.log(band[..., 0]).sum(1)

    def _solve_band(self, right: np.ndarray, trans: str) -> np.ndarray:
        if not right.size:
            return np.zeros(right.shape)
        if self.band.shape[-1] == 1:
            return right / self.band[:, None, :, 0]
        if self._in_blocks and right.shape[1] > 2 * self.band.shape[-1]:
            inverses = self._block_inverses if trans == "N" else self._block_inverses.mT
            return (inverses @ self._by_block(right)).reshape(right.mT.shape).mT
        columns = right.transpose(1, 0, 2).reshape(right.shape[1], -1).T
        solved = lapack.dtbtrs(
            self.band.reshape(len(columns), -1).T, columns, uplo="L", trans=trans
        )[0]
        return solved.T.reshape(right.shape[1], len(right), -1).transpose(1, 0, 2)

    def _by_block(self, vectors: np.ndarray) -> np.ndarray:
        """A view shaped (matrix, block, coordinate, vector)."""
        return vectors.reshape(*vectors.shape[:2], -1, self.band.shape[-1]).transpose(0, 2, 3, 1)

    @cached_property
    def _block_inverses(self) -> np.ndarray:
        """L⁻¹ for each block. Small products are many times quicker than LAPACK's banded solver."""
        n_matrices, n, size = self.band.shape
        units = np.tile(np.eye(size), (n_matrices, 1, n // size))
        return self._by_block(self._solve_band(units, "N")).copy()

    def whiten(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻¹ times vectors shaped (matrix, vector, coordinate)."""
        head = self._solve_band(vectors[..., : self.n_band], "N")
        rest = vectors[..., self.n_band :] - head @ self.coupling.mT
        return np.dstack([head, linalg.solve_triangular(self.corner, rest.mT).mT])

    def colour(self, vectors: np.ndarray) -> np.ndarray:
        """L⁻ᵀ times the vectors, which turns standard normal draws into the Gaussian's."""
        tail = linalg.solve_triangular(
            self.corner.mT, vectors[..., self.n_band :].mT, lower=False
        ).mT
        return np.dstack(
            [self._solve_band(vectors[..., : self.n_band] - tail @ self.coupling, "T"), tail]
        )

    def _band_of_inverse(self) -> np.ndarray:
        width = self.band.shape[-1]
        pieces = self.band.reshape(-1, width, width) if self._in_blocks else self.band
        return band_of_inverse(pieces).reshape(self.band.shape)

    def trace_weights(self, layout: Layout) -> np.ndarray:
        """W such that tr(P⁻¹ A) = Σ W ∘ (probes A), for symmetric A with the layout's pattern."""
        n = self.n_band
        size = layout.order.size
        border = np.broadcast_to(np.eye(size - n, size, n), (len(self.corner), size - n, size))
        # P⁻¹ is the inverse of the band alone, plus low_rankᵀ low_rank.
        low_rank = self.colour(border)
        weights = np.zeros((len(self.corner), layout.n_probes, size))
        # No probe of the band tells apart the entries that it shares with the border.
        weights[:, layout.n_colours :] = (
            low_rank[..., n:].mT @ low_rank * (1 + (np.arange(size) < n))
        )
        inverse = self._band_of_inverse() if n else np.zeros((0, 0, 0))
        for offset in range(min(layout.width + 1, n)):
            first = np.arange(n - offset)
            second = first + offset
            entries = inverse[:, first, offset] + (
                low_rank[..., first] * low_rank[..., second]
            ).sum(1)
            weights[:, first % layout.n_colours, second] = entries
            weights[:, second % layout.n_colours, first] = entries
        return weights


def band_of_inverse(factors: np.ndarray) -> np.ndarray:
    """The band of (L Lᵀ)⁻¹, laid out as L is (Takahashi, Fagan and Chin 1973)."""
    n_matrices, n, width = factors.shape
    inverse = np.zeros_like(factors)
    inverse[..., 0] = factors[..., 0] ** -2.0
    below = factors[..., 1:] / factors[..., :1]
    window = np.zeros((n_matrices, width, width))
    for row in reversed(range(n if width > 1 else 0)):
        window[:, 1:, 1:] = window[:, :-1, :-1]
        inverse[:, row, 1:] = -np.einsum("mij,mj->mi", window[:, 1:, 1:], below[:, row])
        inverse[:, row, 0] -= np.einsum("mi,mi->m", inverse[:, row, 1:], below[:, row])
        window[:, 0] = window[:, :, 0] = inverse[:, row]
    return inverse
