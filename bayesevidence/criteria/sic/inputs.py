"""Checks shared by every form of the criterion."""

from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import check_array

from bayesevidence.errors import EvidenceError

# Forgives matrices that were computed in single precision.
MATRIX_TOLERANCE = 1e-5


def read_array(values: Any, name: str, ndim: tuple[int, ...]) -> np.ndarray:
    """A finite, real, non-empty float array with one of the allowed numbers of dimensions."""
    if np.ma.is_masked(values):
        raise EvidenceError(f"{name} has masked values. Drop or fill them.")
    try:
        array = check_array(
            [values] if isinstance(values, Real) else values,
            dtype=np.float64,
            ensure_2d=False,
            allow_nd=True,
        )
    except (TypeError, ValueError) as error:
        raise EvidenceError(f"{name} must hold finite numbers only. {error}") from None
    if array.ndim not in ndim:
        allowed = " or ".join(map(str, ndim))
        raise EvidenceError(f"{name} must have {allowed} dimensions, but has shape {array.shape}.")
    return array


def read_response(y: Any, inputs: Any) -> np.ndarray:
    """One response for each row of `inputs`."""
    response = read_array(y, "y", (1, 2))
    n_rows = len(inputs)
    if response.shape not in ((n_rows,), (n_rows, 1)):
        raise EvidenceError(
            f"y needs {n_rows} values, one per row, but has shape {response.shape}."
        )
    if isinstance(inputs, pd.DataFrame) and not inputs.index.equals(
        y.index if isinstance(y, pd.Series | pd.DataFrame) else inputs.index
    ):
        raise EvidenceError("y's index differs from the rows'. Align them, or pass y.to_numpy().")
    return response.ravel()


def read_grid(values: ArrayLike, name: str) -> np.ndarray:
    """Distinct positive candidates, smallest first."""
    grid = np.unique(read_array(values, name, (1,)))
    if grid[0] <= 0:
        raise EvidenceError(f"{name} must all be positive, but include {grid[0]:g}.")
    return grid


def read_noise_variance(value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise EvidenceError(f"noise_variance must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def read_symmetric(values: ArrayLike, name: str) -> np.ndarray:
    matrix = read_array(values, name, (2,))
    if matrix.shape[0] != matrix.shape[1]:
        raise EvidenceError(f"{name} must be a square matrix, but has shape {matrix.shape}.")
    if np.abs(matrix - matrix.T).max() > MATRIX_TOLERANCE * np.abs(matrix).max():
        raise EvidenceError(f"{name} must be symmetric, as a matrix of inner products is.")
    return (matrix + matrix.T) / 2


def check_semidefinite(eigenvalues: np.ndarray, matrix: np.ndarray, name: str) -> None:
    if eigenvalues.min() < -MATRIX_TOLERANCE * np.linalg.norm(matrix):
        raise EvidenceError(
            f"{name} has the negative eigenvalue {eigenvalues.min():.3g}, so it does not measure "
            "a squared error. It must be positive semi-definite."
        )
