"""The compiled loops of `sparse_cholesky`. Only large models import them, and so Numba.

Column k of the sparse head holds `values[starts[k]:starts[k + 1]]` in those `rows`, with the
diagonal first. Indices are unsigned, which spares Numba a check for negative ones.
"""

import numba
import numpy as np

FEW_COLUMNS = 8  # With fewer, a loop across them costs more than it does.

compiled = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})


@compiled
def factorise_head(
    stack: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    row_starts: np.ndarray,
    tails: np.ndarray,
) -> None:
    """Overwrite each matrix's head with its factor, and its corner with the Schur complement.

    `tails[row_starts[k]:row_starts[k + 1]]` are the spans of the earlier columns from row k down.
    """
    n_head = starts.size - 1
    n = row_starts.size - 1
    scratch = np.empty(n)
    for matrix in range(len(stack)):
        values = stack[matrix]
        for k in range(n):
            if k < n_head:
                column = scratch
                for at in range(starts[k], starts[k + 1]):
                    column[rows[at]] = values[at]
            else:
                # The corner's column is dense, so it is updated where it lies.
                start = np.int64(starts[-1]) + (k - n_head) * (n - n_head) - n_head
                column = values[start : start + n]
            for tail in range(row_starts[k], row_starts[k + 1]):
                multiple = values[tails[tail, 0]]
                for at in range(tails[tail, 0], tails[tail, 1]):
                    column[rows[at]] -= multiple * values[at]
            if k < n_head:
                scale = 1 / np.sqrt(column[k])
                for at in range(starts[k], starts[k + 1]):
                    values[at] = scale * column[rows[at]]


@compiled
def forward(values: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """Forward substitution through the head, in each column of x."""
    width = x.shape[1]
    for k in range(starts.size - 1):
        below = range(starts[k] + np.uint32(1), starts[k + 1])
        scale = 1 / values[starts[k]]
        for j in range(width):
            x[k, j] *= scale
        if width < FEW_COLUMNS:
            for j in range(width):
                known = x[k, j]
                for at in below:
                    x[rows[at], j] -= values[at] * known
        else:
            for at in below:
                row, value = rows[at], values[at]
                for j in range(width):
                    x[row, j] -= value * x[k, j]


@compiled
def backward(values: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """Back substitution through the head's transpose, in each column of x."""
    width = x.shape[1]
    for k in range(starts.size - 2, -1, -1):
        below = range(starts[k] + np.uint32(1), starts[k + 1])
        if width < FEW_COLUMNS:
            for j in range(width):
                left = x[k, j]
                for at in below:
                    left -= values[at] * x[rows[at], j]
                x[k, j] = left
        else:
            for at in below:
                row, value = rows[at], values[at]
                for j in range(width):
                    x[k, j] -= value * x[row, j]
        scale = 1 / values[starts[k]]
        for j in range(width):
            x[k, j] *= scale
