"""Linear algebra on stacks of matrices, where one bad matrix gives NaN and spares the rest."""

import numpy as np
from scipy.linalg import lapack

FEW_ROWS = 4  # Up to here, substitution across the stack beats a LAPACK call for each matrix.


def cholesky(matrices: np.ndarray) -> np.ndarray:
    """Lower factors L, with L L' the matrix. Bisection finds the matrices that have none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        stack = matrices.reshape(-1, *matrices.shape[-2:])
        if len(stack) == 1:
            return np.full_like(matrices, np.nan)
        halves = [cholesky(half) for half in np.array_split(stack, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def solve_triangular(matrices: np.ndarray, right: np.ndarray, lower: bool = True) -> np.ndarray:
    """Substitution, for right-hand sides shaped (..., n, k). Leading axes broadcast."""
    lead = np.broadcast_shapes(matrices.shape[:-2], right.shape[:-2])
    n = matrices.shape[-1]
    solution = np.empty(lead + right.shape[-2:])
    # Loop over whichever is fewer: the rows, or the distinct matrices.
    if n <= FEW_ROWS or n * n * n < matrices.size:
        for row in range(n) if lower else reversed(range(n)):
            done = slice(0, row) if lower else slice(row + 1, n)
            known = np.einsum("...j,...jk->...k", matrices[..., row, done], solution[..., done, :])
            solution[..., row, :] = (right[..., row, :] - known) / matrices[..., row, row, None]
        return solution
    if matrices.shape[:-2] == right.shape[:-2] == lead and len(lead) == 1:
        for matrix, own, found in zip(matrices, right, solution, strict=True):
            found[:] = by_lapack(matrix, own, lower)
        return solution
    matrices = matrices.reshape((1,) * (solution.ndim - matrices.ndim) + matrices.shape)
    # With the rows first, all that shares a matrix is one block of columns.
    given = np.moveaxis(np.broadcast_to(right, solution.shape), -2, 0)
    found = np.moveaxis(solution, -2, 0)
    for at in np.ndindex(matrices.shape[:-2]):
        shared = zip(at, matrices.shape, strict=False)
        block = (slice(None), *(i if length > 1 else slice(None) for i, length in shared))
        columns = given[block]
        found[block] = by_lapack(matrices[at], columns.reshape(n, -1), lower).reshape(columns.shape)
    return solution


def by_lapack(matrix: np.ndarray, right: np.ndarray, lower: bool) -> np.ndarray:
    """It is given whichever of the matrix and its transpose needs no copy."""
    if matrix.flags.f_contiguous:
        solved, singular = lapack.dtrtrs(matrix, right, lower=lower)
    else:
        solved, singular = lapack.dtrtrs(matrix.T, right, lower=not lower, trans=1)
    return solved * np.nan if singular else solved


def log_diagonal(factors: np.ndarray) -> np.ndarray:
    """Log determinants of triangular matrices."""
    return np.log(np.diagonal(factors, axis1=-2, axis2=-1)).sum(-1)


def sweep_inverse(matrices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Inverses and log determinants of many small positive definite matrices.

    The sweep operator (Goodnight 1979) works on all of them at once, which is several times faster
    than one LAPACK call for each. The caller vouches that they are positive definite.
    """
    swept = np.ascontiguousarray(np.moveaxis(matrices, (-2, -1), (0, 1)))
    log_det = np.zeros(matrices.shape[:-2])
    for k in range(len(swept)):
        pivot = swept[k, k].copy()
        ratio = swept[k] / pivot
        swept -= swept[k].copy()[:, None] * ratio
        swept[k] = ratio
        swept[:, k] = ratio
        swept[k, k] = -1 / pivot
        log_det += np.log(pivot)
    return -np.moveaxis(swept, (0, 1), (-2, -1)), log_det
