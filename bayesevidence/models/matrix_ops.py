"""Translate PyTensor's linear algebra and running sums into operations on whole batches."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import scipy
from scipy import sparse

from bayesevidence.graph import apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.expr import Call, Expr
from bayesevidence.models.compat import class_of
from bayesevidence.numerics import linalg
from bayesevidence.numerics.banded import band_order

SHORT_SUM = 12
LARGE_SIDE = 250
NARROW_BAND = 0.04  # As a share of the side. A wider one is no quicker than the whole matrix.
# Rough nanoseconds to factor a matrix: for each entry, and for each entry and row.
ENTRY_WORK = 30
PRODUCT_WORK = 0.1
SPECTRUM_COST = 4  # In such factorisations.
EXPONENTIAL_COST = 20


def cholesky(matrix: Expr, lower: bool, pullback: Any) -> Expr:
    def run(x: np.ndarray) -> np.ndarray:
        return linalg.cholesky(x) if lower else linalg.cholesky(x.mT).mT

    work = matrix.size * (3 + matrix.shape[-1] / 50)
    call = Call(run, pullback, core=(2, 2), work=work, name="cholesky")
    return Expr("call", [matrix], matrix.shape, data=call)


def where_defined(function: Callable, invertible: bool = False) -> Callable[..., np.ndarray]:
    """The function of a stack of matrices, with NaN for any that would make LAPACK refuse all."""

    def run(matrices: np.ndarray, *rest: np.ndarray) -> np.ndarray:
        usable = np.isfinite(matrices).all((-2, -1))
        if usable.all():
            with contextlib.suppress(np.linalg.LinAlgError):
                return function(matrices, *rest)
        if invertible:
            usable &= np.linalg.slogdet(matrices).sign != 0
        usable = usable[..., None, None]
        found = function(np.where(usable, matrices, np.eye(matrices.shape[-1])), *rest)
        return np.where(usable, found, np.nan)

    return run


def factoring_work(matrix: Expr) -> float:
    return matrix.size * (ENTRY_WORK + PRODUCT_WORK * matrix.shape[-1])


def of_matrix(function: Callable, matrix: Expr, ndim: int, pullback: Any, cost: float = 1) -> Expr:
    """A function that takes each square matrix to `ndim` such axes, at `cost` factorisations."""
    shape = matrix.shape[: matrix.ndim - 2 + ndim]

    def run(x: np.ndarray) -> np.ndarray:
        return function(x).reshape(x.shape[:2] + shape)

    work = cost * factoring_work(matrix)
    return Expr("call", [matrix], shape, data=Call(run, pullback, core=(2, ndim), work=work))


def symmetric(x: np.ndarray, lower: bool) -> np.ndarray:
    """The symmetric matrices of which LAPACK would read this triangle."""
    return np.where(np.tri(x.shape[-1], dtype=bool) == lower, x, x.mT)


def eigenvalues(matrix: Expr, lower: bool) -> Expr:
    """Those of symmetric matrices. Each has the derivative v v' in its eigenvector v."""
    values = where_defined(lambda x: np.linalg.eigvalsh(symmetric(x, lower))[..., None])
    vectors = where_defined(lambda x: np.linalg.eigh(symmetric(x, lower)).eigenvectors)
    side = matrix.shape[-1]
    # An entry of the triangle that is read stands for its reflection too.
    uses = np.tri(side) + np.tri(side, k=-1)

    def pullback(args: Sequence[Expr], adjoint: Expr, position: int) -> Expr:
        axes = of_matrix(vectors, args[0], 2, None, SPECTRUM_COST)
        scaled = axes * ex.reshape(adjoint, (*adjoint.shape[:-1], 1, side))
        return ex.matmul(scaled, ex.transpose(axes)) * ex.constant(uses if lower else uses.T)

    return of_matrix(values, matrix, 1, pullback, SPECTRUM_COST)


def solve_factored(factors: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve L L' x = b, given the lower factors L."""
    return linalg.solve_triangular(factors.mT, linalg.solve_triangular(factors, right), False)


def solver_for(op: Any) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """What solves a stack of systems for matrices of right-hand sides, as this operation does."""
    kind = op.assume_a if class_of(op) == "Solve" else class_of(op)
    general = where_defined(np.linalg.solve, invertible=True)
    solvers = {
        "gen": general,
        "sym": lambda a, b: general(symmetric(a, op.lower), b),
        "pos": lambda a, b: solve_factored(linalg.cholesky(symmetric(a, op.lower)), b),
        "CholeskySolve": lambda a, b: solve_factored(a if op.lower else a.mT, b),
        "SolveTriangular": lambda a, b: linalg.solve_triangular(a, b, op.lower),
    }
    return None if getattr(op, "unit_diagonal", False) else solvers.get(kind)


def solved(op: Any, solver: Callable, matrix: Expr, right: Expr, pullback: Any) -> Expr:
    b_ndim = op.b_ndim
    shape = np.broadcast_shapes(matrix.shape[:-2], right.shape[:-b_ndim]) + right.shape[-b_ndim:]
    if not matrix.sources:
        inverse = ex.constant(solver(matrix.data, np.eye(matrix.shape[-1])))
        return ex.reshape(
            ex.matmul(inverse, ex.reshape(right, right.shape + (1,) * (2 - b_ndim))), shape
        )

    def run(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return solver(a, b[..., None])[..., 0] if b_ndim == 1 else solver(a, b)

    work = np.prod(shape) * (4 + matrix.shape[-1] / 2)
    work += factoring_work(matrix) if class_of(op) == "Solve" else 0
    return Expr(
        "call", [matrix, right], shape, data=Call(run, pullback, 1, (2, b_ndim, b_ndim), work)
    )


def block_diagonal(blocks: Sequence[Expr]) -> Expr:
    """Each element is taken from the blocks, or from a zero that is placed before them."""
    parts = [ex.constant(0.0), *blocks]
    starts = ex.starts_of(parts)[1:-1]
    places = [start + ex.positions(x.shape) for start, x in zip(starts, blocks, strict=True)]
    return ex.take(ex.concat(parts), scipy.linalg.block_diag(*places))


def on_diagonal(x: Expr, offset: int) -> Expr:
    """Matrices with the last axis on a diagonal, as in the derivative of every determinant."""
    places = np.diag(1 + np.arange(x.shape[-1]), offset)
    starts = ex.positions(x.shape)[..., :1, None]
    return ex.take(ex.concat([ex.constant(0.0), x]), np.where(places > 0, starts + places, 0))


def running(x: Expr, axis: int | None, function: Any, pullback: Any) -> Expr:
    x, axis = (ex.reshape(x, (x.size,)), -1) if axis is None else (x, axis % x.ndim - x.ndim)
    length = x.shape[axis]
    if function is np.cumsum and axis == -1 and length <= SHORT_SUM < x.size and x.bounds.low < 0:
        # Written out, its rows can be told apart, as for the thresholds of each item.
        triangles = sparse.kron(sparse.eye_array(x.size // length), np.tri(length), "csr")
        triangles.eliminate_zeros()
        return ex.reshape(ex.linear(triangles, x), x.shape)
    call = Call(
        lambda values: function(values, axis),
        pullback,
        linear_in=0 if function is np.cumsum else None,
        core=(-axis, -axis),
        work=3 * x.size,
        name=function.__name__,
    )
    bounds = ex.Bounds(0.0, np.inf, x.bounds.positive, True) if x.bounds.low >= 0 else ex.FINITE
    x = apply("to_int", x) if x.dtype == ex.BOOL else x
    return Expr("call", [x], x.shape, x.dtype, call, bounds if x.bounds.finite else ex.UNKNOWN)


def is_large_square(x: Expr | np.ndarray) -> bool:
    square = x.ndim > 1 and x.size == x.shape[-1] ** 2 == x.shape[-2] ** 2
    return square and x.shape[-1] >= LARGE_SIDE and x.dtype != object


def sparse_eigenvalues(matrix: sparse.csr_array) -> np.ndarray:
    """Those of a symmetric matrix, through a narrow band if it has one."""
    n = matrix.shape[0]
    order, width = band_order(matrix, np.diff(matrix.indptr))
    if width > NARROW_BAND * n:
        return np.linalg.eigvalsh(matrix.toarray())
    entries = sparse.tril(matrix[order][:, order]).tocoo()
    band = np.zeros((width + 1, n))
    band[entries.row - entries.col, entries.col] = entries.data
    return scipy.linalg.eigvals_banded(band, lower=True)


def batched(op: Any, args: Sequence[Expr], pullback: Any) -> Expr | None:
    """The result of `op`, if NumPy can compute it for a whole batch at once."""
    core = getattr(op, "core_op", op)
    name = class_of(core)
    if name == "Cholesky":
        return cholesky(args[0], core.lower, pullback)
    if solver := solver_for(core):
        return solved(core, solver, args[0], args[1], pullback)
    if name == "MatrixInverse":
        return of_matrix(where_defined(np.linalg.inv, invertible=True), args[0], 2, pullback)
    if name == "Det":
        return of_matrix(np.linalg.det, args[0], 0, pullback)
    if name == "Expm":
        return of_matrix(where_defined(scipy.linalg.expm), args[0], 2, pullback, EXPONENTIAL_COST)
    if name == "Eigvalsh" and all(each.dtype == object for each in args[1:]):
        return eigenvalues(args[0], core.lower)
    if name == "BlockDiagonal" and all(each.ndim == 2 for each in args):
        return block_diagonal(args)
    if name == "AllocDiag" and core.inner_inputs[0].ndim == 1:
        return on_diagonal(args[0], core.offset)
    if class_of(op) == "CumOp":
        return running(args[0], op.axis, np.cumsum if op.mode == "add" else np.cumprod, pullback)
    return None
