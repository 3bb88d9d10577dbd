"""The nodes of the graph, and the operations that move or add up their elements."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from bayesevidence import graph
from bayesevidence.numerics.logs import log_sum_exp

Shape = tuple[int, ...]
FLOAT = np.dtype(float)
INT = np.dtype(np.int64)
BOOL = np.dtype(bool)
# A constant matrix is stored sparse if it is larger than this, with fewer nonzeros than this.
SMALL_MATRIX = 4096
SPARSE_SHARE = 0.1
REDUCERS: dict[str, Callable] = {
    "sum": np.add.reduce,
    "prod": np.multiply.reduce,
    "max": np.maximum.reduce,
    "min": np.minimum.reduce,
    "all": np.all,
    "any": np.any,
    "logsumexp": log_sum_exp,
}


@dataclass(frozen=True, slots=True)
class Bounds:
    """What holds for every element at every point, in exact arithmetic."""

    low: float = -math.inf
    high: float = math.inf
    positive: bool = False
    finite: bool = False


UNKNOWN = Bounds()
FINITE = Bounds(finite=True)


def operator(op: str, order: int = 1) -> Callable[..., "Expr"]:
    """A method that applies an elementwise operation, reflected if `order` is -1."""
    return lambda *operands: graph.apply(op, *operands[::order])


class Expr:
    """An array that depends on the parameters, or a constant.

    `sources` has one bit for each input that the value depends on. `data` holds what the
    operation needs besides its arguments: a value, an index, a matrix, axes or a `Call`.
    """

    __slots__ = ("args", "bounds", "data", "dtype", "op", "shape", "size", "sources")
    __add__ = operator("add")
    __sub__ = operator("sub")
    __rsub__ = operator("sub", -1)
    __mul__ = operator("mul")
    __truediv__ = operator("div")
    __rtruediv__ = operator("div", -1)
    __neg__ = operator("neg")

    def __init__(
        self,
        op: str,
        args: Sequence["Expr"],
        shape: Shape,
        dtype: np.dtype = FLOAT,
        data: Any = None,
        bounds: Bounds = UNKNOWN,
    ) -> None:
        self.op = op
        self.args = tuple(args)
        self.shape = shape
        self.dtype = dtype
        self.data = data
        self.bounds = bounds
        self.size = math.prod(shape)
        self.sources = sources_of(args)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_sum(self) -> bool:
        """Whether this adds up its argument along some axes."""
        return self.op == "reduce" and self.data[0] == "sum"


def sources_of(exprs: Iterable[Expr]) -> int:
    """The bits of the inputs that any of the expressions depends on."""
    sources = 0
    for expr in exprs:
        sources |= expr.sources
    return sources


@dataclass(frozen=True)
class Call:
    """An operation that the graph does not look into.

    Attributes
    ----------
    run
        Takes the arguments, with two leading batch axes on those that are not constant.
    pullback
        Gives one argument's adjoint from the arguments, the result's adjoint and its position.
    linear_in
        Position of an argument in which the operation is linear.
    core
        For each argument and then the result, how many trailing axes are mixed together.
        The axes before them broadcast.
    work
        Rough nanoseconds for one point.
    complement
        For a probability, the operation that gives one minus it without cancellation.
    point_by_point
        Whether `run` loops over the points in Python.
    spends
        Whether `run` debits the budget itself.
    thread_safe
        PyTensor's own operations keep state, and users' functions may too.
    """

    run: Callable[..., np.ndarray]
    pullback: Callable[[Sequence[Expr], Expr, int], Expr] | None = None
    linear_in: int | None = None
    core: Shape | None = None
    work: float = 0.0
    name: str = ""
    complement: "Call | None" = None
    point_by_point: bool = False
    spends: bool = False
    thread_safe: bool = True

    @property
    def is_elementwise(self) -> bool:
        return self.core is not None and not any(self.core)


def widen(value: Any) -> np.ndarray:
    """The value in double precision, whatever precision the model was written in."""
    array = np.asarray(value)
    return array.astype(
        {"f": FLOAT, "i": INT, "u": INT}.get(array.dtype.kind, array.dtype), copy=False
    )


def constant(value: Any, bounds: Bounds | None = None) -> Expr:
    """Giving the `bounds` saves a pass over the array."""
    array = widen(value)
    if not bounds and array.size and array.dtype.kind in "fib":
        low, high = (float(array.min()), float(array.max())) if array.ndim else (float(array),) * 2
        bounds = Bounds(low, high, low > 0, math.isfinite(low + high)) if low <= high else None
    return Expr("constant", (), array.shape, array.dtype, array, bounds or UNKNOWN)


def parameter(start: int, shape: Shape, bit: int) -> Expr:
    """The coordinates of a point from `start` on, as an array."""
    expr = Expr("input", (), shape, data=slice(start, start + math.prod(shape)), bounds=FINITE)
    expr.sources = 1 << bit
    return expr


def positions(shape: Shape) -> np.ndarray:
    """Each element's place in the flattened array."""
    return np.arange(math.prod(shape)).reshape(shape)


def spread(expr: Expr, shape: Shape) -> np.ndarray:
    """For each element of `shape`, the element of `expr` that broadcasts to it."""
    return np.broadcast_to(positions(expr.shape), shape)


def broadcast(expr: Expr, shape: Shape) -> Expr:
    if expr.shape == shape:
        return expr
    if 0 in shape:
        return constant(np.zeros(shape, expr.dtype))
    if not expr.sources:
        return constant(np.broadcast_to(expr.data, shape), expr.bounds)
    inner = expr.args[0] if expr.op == "broadcast" else expr
    inner = padded(inner, len(shape))
    if inner.shape == shape:
        return inner
    return Expr("broadcast", (inner,), shape, expr.dtype, bounds=expr.bounds)


def reshape(expr: Expr, shape: Shape) -> Expr:
    return expr if expr.shape == shape else take(expr, positions(shape))


def padded(expr: Expr, ndim: int) -> Expr:
    """With leading axes of length one, up to this many axes."""
    return reshape(expr, (1,) * (ndim - expr.ndim) + expr.shape)


def keepdims(shape: Shape, axes: Sequence[int]) -> Shape:
    """The shape with length one along the axes."""
    return tuple(1 if axis in axes else length for axis, length in enumerate(shape))


def is_run(index: np.ndarray) -> bool:
    """Whether the index counts up in ones, so that a slice can stand for it."""
    flat = index.ravel()
    if flat.size < 2:
        return bool(flat.size)
    return flat[-1] - flat[0] == flat.size - 1 and bool((flat[1:] > flat[:-1]).all())


def is_running_sum(node: Expr) -> bool:
    return node.op == "call" and node.data.name == "cumsum" and node.ndim == 1


def is_matrix_algebra(node: Expr) -> bool:
    return node.op == "call" and max(node.data.core or [0]) > 1


def starts_of(parts: Iterable[Expr]) -> np.ndarray:
    """Where each part begins when they are placed end to end, and then where the last ends."""
    return np.cumsum([0, *(part.size for part in parts)])


def take(expr: Expr, index: np.ndarray) -> Expr:
    """Elements of the flattened array. Every slice, transpose and gather is one of these."""
    if not expr.sources:
        return constant(expr.data.ravel()[index])
    if not index.size:
        return constant(np.zeros(index.shape, expr.dtype))
    if expr.op == "take":
        return take(expr.args[0], expr.data.ravel()[index])
    if expr.op == "broadcast":
        return take(expr.args[0], spread(expr.args[0], expr.shape).ravel()[index])
    if index.shape == expr.shape and is_run(index):
        return expr
    if expr.size == 1 < index.size:
        return broadcast(reshape(expr, (1,) * index.ndim), index.shape)
    if expr.op == "concat":
        starts = starts_of(expr.args)
        first, last = np.searchsorted(starts, [index.min(), index.max()], side="right") - 1
        if first == last:
            return take(expr.args[first], index - starts[first])
    if expr.op in ("exp", "sigmoid") and index.size < expr.size:
        # Keeps the transform on the outside, where a later logarithm can undo it.
        return Expr(expr.op, (take(expr.args[0], index),), index.shape, bounds=expr.bounds)
    return Expr("take", (expr,), index.shape, expr.dtype, np.asarray(index), expr.bounds)


def hull(parts: Iterable[Expr]) -> Bounds:
    """The interval hull: what holds for a value that comes from any one of the parts."""
    bounds = [part.bounds for part in parts]
    return Bounds(
        min(each.low for each in bounds),
        max(each.high for each in bounds),
        all(each.positive for each in bounds),
        all(each.finite for each in bounds),
    )


def concat(parts: Sequence[Expr]) -> Expr:
    """The parts, flattened, end to end."""
    parts = [reshape(part, (part.size,)) for part in parts if part.size]
    if len(parts) == 1:
        return parts[0]
    if not any(part.sources for part in parts):
        return constant(np.concatenate([part.data for part in parts] or [np.zeros(0)]))
    dtype = np.result_type(*{part.dtype for part in parts})
    return Expr("concat", parts, (sum(part.size for part in parts),), dtype, bounds=hull(parts))


def reduce(name: str, expr: Expr, axes: tuple[int, ...]) -> Expr:
    """Apply one of the `REDUCERS` along the axes."""
    shape = tuple(length for axis, length in enumerate(expr.shape) if axis not in axes)
    count = math.prod(expr.shape[axis] for axis in axes)
    dtype = BOOL if name in ("all", "any") else INT if expr.dtype == BOOL else expr.dtype
    if count == 1 and dtype == expr.dtype:
        return reshape(expr, shape)
    if not expr.sources:
        return constant(REDUCERS[name](expr.data, axes))
    bounds = expr.bounds
    if name == "sum":
        bounds = Bounds(count * bounds.low, count * bounds.high, bounds.positive, bounds.finite)
    elif name not in ("max", "min"):
        bounds = FINITE if bounds.finite else UNKNOWN
    return Expr("reduce", (expr,), shape, dtype, (name, axes), bounds)


def linear(matrix: Any, expr: Expr) -> Expr:
    """A constant matrix, dense or sparse, times the flattened array."""
    if not expr.sources:
        return constant(matrix @ expr.data.ravel())
    bounds = FINITE if expr.bounds.finite else UNKNOWN
    return Expr("linear", (reshape(expr, (expr.size,)),), matrix.shape[:1], FLOAT, matrix, bounds)


def called(run: Callable, args: Sequence[Expr], shape: Shape, work: float) -> Expr:
    """A NumPy function of the arguments, with no derivative. Constants are folded."""
    if not sources_of(args):
        return constant(run(*(arg.data for arg in args)))
    return Expr("call", args, shape, data=Call(run, work=work))


def selection_matrix(index: np.ndarray, size: int, dtype: type = float) -> sparse.csr_array:
    """The matrix that takes these elements from a vector of this size."""
    entries: tuple = np.ones(index.size, dtype), index.ravel(), np.arange(index.size + 1)
    return sparse.csr_array(entries, (index.size, size))


def summation_matrix(shape: Shape, axes: Sequence[int]) -> sparse.csr_array:
    """The matrix that sums a flattened array of this shape along the axes."""
    kept = positions(keepdims(shape, axes))
    return selection_matrix(np.broadcast_to(kept, shape), kept.size).T.tocsr()


def reduced_positions(reduction: Expr) -> np.ndarray:
    """For each element of a reduction, a row of the places in its argument that make it up."""
    axes = reduction.data[1]
    places = np.moveaxis(positions(reduction.args[0].shape), axes, range(-len(axes), 0))
    return places.reshape(reduction.size, -1)


def scatter(expr: Expr, index: np.ndarray, size: int) -> Expr:
    """Add each element into its place in a vector of zeros: the transpose of `take`."""
    if index.size == size and is_run(index):
        return reshape(expr, (size,))
    return linear(selection_matrix(index, size).T, expr)


def transpose(expr: Expr) -> Expr:
    """Swap the last two axes."""
    return take(expr, positions(expr.shape).mT) if expr.sources else constant(expr.data.mT)


def matmul(left: Expr, right: Expr) -> Expr:
    """The matrix product over the last two axes, of arrays with equally many axes."""
    shape = (
        *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]),
        left.shape[-2],
        right.shape[-1],
    )
    if left.shape[-1] == 1:
        return graph.apply("to_float", left * right)
    if not left.sources and math.prod(left.shape[:-2]) == 1 and right.size == right.shape[-2]:
        matrix = left.data.reshape(left.shape[-2:]).astype(float, copy=False)
        # Indicator columns are common, and a dense product would make them quadratic.
        if matrix.size > SMALL_MATRIX and np.count_nonzero(matrix) < SPARSE_SHARE * matrix.size:
            matrix = sparse.csr_array(matrix)
        elif matrix.shape[0] > matrix.shape[1]:
            matrix = np.asfortranarray(matrix)  # BLAS is much faster along the long side.
        return reshape(linear(matrix, right), shape)
    if not right.sources and math.prod(right.shape[:-2]) == 1 and left.size == left.shape[-1]:
        return reshape(matmul(transpose(right), transpose(left)), shape)
    bounds = FINITE if left.bounds.finite and right.bounds.finite else UNKNOWN
    return Expr("matmul", (left, right), shape, bounds=bounds)


def in_order(outputs: Iterable[Expr]) -> list[Expr]:
    """Every node behind the outputs, each after its arguments."""
    order = []
    seen = set()
    stack = [(output, False) for output in outputs]
    while stack:
        expr, expanded = stack.pop()
        if expanded:
            order.append(expr)
        elif expr not in seen:
            seen.add(expr)
            stack.append((expr, True))
            stack.extend((arg, False) for arg in expr.args)
    return order


def rewritten(outputs: Sequence[Expr], change: Callable[[Expr, Expr], Expr]) -> list[Expr]:
    """The outputs after `change(node, twin)`, where the twin reads the changed arguments."""
    twins: dict[Expr, Expr] = {}
    for node in in_order(outputs):
        args = [twins[arg] for arg in node.args]
        same = all(new is old for new, old in zip(args, node.args, strict=True))
        twin = node if same else Expr(node.op, args, node.shape, node.dtype, node.data, node.bounds)
        twins[node] = change(node, twin)
    return [twins[each] for each in outputs]


def unsummed(term: Expr) -> Expr:
    """The elements of a term that was added up."""
    while term.is_sum:
        term = term.args[0]
    return term
