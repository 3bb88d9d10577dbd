"""Fold operations on large constant matrices that are mostly one value, as a map's adjacency is.

PyMC's CAR checks, scales and multiplies its matrix as a dense one, in dozens of steps. Here each
step costs only as much as the entries that differ, and a matrix is filled in if something reads it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from bayesevidence.graph import expr as ex
from bayesevidence.graph.expr import Expr, Shape
from bayesevidence.graph.selection import among
from bayesevidence.models.array_ops import REDUCTIONS, axes_of
from bayesevidence.models.compat import Apply, Elemwise, class_of, classes
from bayesevidence.models.matrix_ops import LARGE_SIDE, is_large_square, sparse_eigenvalues
from bayesevidence.models.scalar_ops import elementwise

SPARSE_SHARE = 0.02  # Of a constant matrix's entries.
BLIND_TO_REPEATS = ("all", "any", "max", "min")


class SparseConstant(Expr):
    """A square matrix, perhaps with leading axes of length one.

    `values` holds the usual entry, and then those at `places` in the flattened matrix.
    """

    __slots__ = ("dense", "places", "values")
    dense: np.ndarray | None

    def __init__(
        self, shape: Shape, places: np.ndarray, values: np.ndarray, dense: np.ndarray | None = None
    ) -> None:
        few = ex.constant(values)
        super().__init__("constant", (), shape, few.dtype, dense, few.bounds)
        self.places = places
        self.values = few.data

    @property
    def data(self) -> np.ndarray:
        if self.dense is None:
            self.dense = np.full(self.shape, self.values[0])
            self.dense.flat[self.places] = self.values[1:]
        return self.dense

    @data.setter
    def data(self, dense: np.ndarray | None) -> None:
        self.dense = dense

    @property
    def matrix(self) -> sparse.csr_array | None:
        """As SciPy's, if the usual entry is zero and all are finite."""
        if self.values[0] or not self.bounds.finite:
            return None
        entries = self.values[1:].astype(float), np.divmod(self.places, self.shape[-1])
        matrix = sparse.csr_array(entries, self.shape[-2:])
        matrix.eliminate_zeros()
        return matrix

    def at(self, places: np.ndarray) -> np.ndarray:
        """The `values` that it has for these sorted places, which include its own."""
        values = np.full(places.size + 1, self.values[0])
        values[1 + np.searchsorted(places, self.places)] = self.values[1:]
        return values


def among_zeros(
    shape: Shape, places: np.ndarray, entries: np.ndarray, dense: np.ndarray | None = None
) -> SparseConstant:
    return SparseConstant(shape, places, np.insert(entries, 0, 0), dense)


def constant(value: Any) -> Expr:
    """A constant, which remembers its entries if it is a large matrix with few of them."""
    array = ex.widen(value)
    if is_large_square(array) and array.dtype.kind in "fib":
        is_entry = array != 0
        if np.count_nonzero(is_entry) < SPARSE_SHARE * array.size:
            places = np.flatnonzero(is_entry)
            return among_zeros(array.shape, places, array.flat[places], array)
    return ex.constant(array)


def diagonal(entries: np.ndarray) -> Expr | None:
    n = entries.size
    return among_zeros((n, n), (n + 1) * np.arange(n), entries) if n >= LARGE_SIDE else None


def entry_by_entry(node: Apply, args: Sequence[Expr]) -> Expr | None:
    matrices = [x for x in args if isinstance(x, SparseConstant)]
    others_are_scalars = len(matrices) == sum(x.size != 1 for x in args)
    if not others_are_scalars or len({x.shape for x in matrices}) > 1 or len(node.outputs) > 1:
        return None
    places = among([x.places for x in matrices], matrices[0].size)
    if places.size == matrices[0].size:
        return None
    few = [x.at(places) if isinstance(x, SparseConstant) else x.data.ravel() for x in args]
    values = elementwise(node, list(map(ex.constant, few)), None).data
    return SparseConstant(matrices[0].shape, places, values)


def shuffled(x: SparseConstant, order: Sequence) -> Expr | None:
    """With the axes in this order, if the matrix's own stay last."""
    side = x.shape[-1]
    shape = (1,) * (len(order) - 2) + (side, side)
    if list(order[-2:]) == [x.ndim - 2, x.ndim - 1]:
        dense = None if x.dense is None else x.dense.reshape(shape)
        return SparseConstant(shape, x.places, x.values, dense)
    if list(order[-2:]) == [x.ndim - 1, x.ndim - 2]:
        rows, columns = np.divmod(x.places, side)
        return SparseConstant(shape, columns * side + rows, x.values)
    return None


def product_or_spectrum(core: Any, args: Sequence[Expr]) -> Expr | None:
    found = (x.matrix if isinstance(x, SparseConstant) else None for x in args)
    matrices = [each for each in found if each is not None]
    if len(matrices) < len(args):
        return None
    first, *second = matrices
    lead = (1,) * (max(x.ndim for x in args) - 2)
    if class_of(core) == "Dot":
        product = (first @ second[0]).tocoo()
        places = np.ravel_multi_index(product.coords, product.shape)
        is_float = any(x.dtype == ex.FLOAT for x in args)
        has_zeros = places.size < args[0].size
        shape = lead + first.shape
        return among_zeros(shape, places, product.data) if is_float and has_zeros else None
    if any((each != sparse.eye_array(each.shape[0])).nnz for each in second):
        return None
    lower = sparse.tril(first if core.lower else first.T)
    whole = sparse.csr_array(lower + sparse.tril(lower, -1).T)
    return ex.constant(sparse_eigenvalues(whole).reshape(*lead, -1))


def folded(node: Apply, args: Sequence[Expr]) -> Expr | None:
    """The result of an operation on constants, if it makes or reads such a matrix."""
    op = node.op
    core = getattr(op, "core_op", op)
    name = class_of(core)
    if name == "Eye" and args[0].data == args[1].data and not args[2].data:
        return diagonal(np.ones(args[0].data, op.dtype))
    if name == "AllocDiag" and args[0].ndim == 1 and not core.offset:
        return diagonal(args[0].data)
    if not any(isinstance(x, SparseConstant) for x in args):
        return None
    if isinstance(op, Elemwise):
        return entry_by_entry(node, args)
    if name in ("Dot", "Eigvalsh"):
        return product_or_spectrum(core, args)
    x = args[0]
    if isinstance(x, SparseConstant) and class_of(op) == "DimShuffle":
        return shuffled(x, op.new_order)
    if isinstance(x, SparseConstant) and "CAReduce" in classes(op):
        reduction = REDUCTIONS.get(class_of(op.scalar_op), "")
        if reduction in BLIND_TO_REPEATS and len(axes_of(x, op.axis)) == x.ndim:
            return ex.reduce(reduction, ex.constant(x.values), (0,))
    return None
