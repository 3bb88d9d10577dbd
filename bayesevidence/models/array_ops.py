"""Translate PyTensor's operations that rearrange, reduce and multiply arrays.

A rule takes a node and its arguments. It gives the result, a list if there may be several, or None
if it does not apply.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor.subtensor as subtensor
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from bayesevidence.graph import Expr, sources_of
from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import apply, fold
from bayesevidence.models.compat import Apply, class_of
from bayesevidence.models.operations import perform
from bayesevidence.models.scalar_ops import as_kind

REDUCTIONS = {"Add": "sum", "Mul": "prod", "AND": "all", "OR": "any", "Maximum": "max"}
REDUCTIONS |= {"Minimum": "min", "ScalarMaximum": "max", "ScalarMinimum": "min"}
MAX_CHOICES = 64  # Among more that vary, an index is looked up point by point.


def performed(node: Apply, *args: Any) -> np.ndarray:
    """A node's first output, given arrays or constant expressions."""
    return np.asarray(perform(node, map(data_of, args))[0])


def data_of(arg: Any) -> Any:
    return arg.data if isinstance(arg, Expr) else arg


def moved(node: Apply, x: Expr, *rest: Expr) -> Expr | list[Expr] | None:
    """An operation that only moves its first argument's elements: see where it sends them."""
    if sources_of(rest):
        return looked_up(node, x, *rest) if "Subtensor" in class_of(node.op) else None
    if not x.sources:
        return None
    indices = perform(node, [ex.positions(x.shape), *map(data_of, rest)])
    return [ex.take(x, np.asarray(index)) for index in indices]


def looked_up(node: Apply, x: Expr, *rest: Expr) -> Expr | None:
    """Indexing by a discrete parameter, as a choice among the rows that it can pick."""
    index, *others = (arg for arg in rest if arg.sources)
    if others or index.dtype.kind != "i":
        return from_table(node, x, *rest)

    def pick(source: np.ndarray, value: Any) -> np.ndarray:
        value = np.broadcast_to(value, index.shape)
        return performed(node, source, *(value if arg is index else arg for arg in rest))

    places = ex.positions(x.shape)
    first = pick(places, 0)
    moved_by = np.array(np.unravel_index(pick(places, -1).flat[0] - first.flat[0], x.shape))
    axis = moved_by.argmax()
    length = moved_by[axis] + 1
    result = ex.take(x, first)
    if length == 1:
        return result
    if length > MAX_CHOICES:
        return from_table(node, x, *rest)
    # Which element of the index decides each element of the result.
    shape = (*x.shape[:axis], index.size, *x.shape[axis + 1 :])
    labels = np.broadcast_to(np.indices(shape, sparse=True)[axis], shape)
    choice = ex.take(index, pick(labels, ex.positions(index.shape)))
    choice = apply("switch", apply("gt", 0, choice), choice + length, choice)
    for row in range(1, length):
        result = apply("switch", apply("eq", choice, row), ex.take(x, pick(places, row)), result)
    return result


def from_table(node: Apply, x: Expr, *indices: Expr) -> Expr | None:
    """With an index for every axis, as in a transition matrix. Each element reads only its own."""
    if len(indices) != x.ndim or any(each.dtype.kind != "i" for each in indices):
        return None
    shape = np.broadcast_shapes(*(each.shape for each in indices))
    zeros = (np.zeros(each.shape, int) for each in indices)
    if performed(node, ex.positions(x.shape), *zeros).shape != shape:
        return None
    place = ex.constant(0)
    for index, length in zip(indices, x.shape, strict=True):
        place = place * length + apply("switch", apply("gt", 0, index), index + length, index)
    if not x.sources:
        table = x.data.ravel()
        call = ex.Call(lambda at: table.take(at, mode="clip"), core=(0, 0), work=2 * place.size)
        return Expr("call", [place], shape, x.dtype, call, x.bounds)
    if x.size > MAX_CHOICES:
        return None
    result = ex.take(x, np.zeros(shape, int))
    for each in range(1, x.size):
        result = apply("switch", apply("eq", place, each), ex.take(x, np.array(each)), result)
    return result


def assigned(node: Apply, x: Expr, y: Expr, *rest: Expr) -> Expr | None:
    """Setting or incrementing part of an array."""
    op = node.op
    if sources_of(rest) or not sources_of([x, y]):
        return None
    places = ex.positions(x.shape)
    if op.set_instead_of_inc:
        return ex.take(
            ex.concat([x, y]), performed(node, places, x.size + ex.positions(y.shape), *rest)
        )
    if getattr(op, "ignore_duplicates", False):
        return None
    reader = getattr(subtensor, class_of(op).replace("Inc", ""))
    reader = reader(op.idx_list) if "idx_list" in (reader.__props__ or ()) else reader()
    index = performed(reader.make_node(node.inputs[0], *node.inputs[2:]), places, *rest)
    return x + typed(
        ex.reshape(ex.scatter(ex.broadcast(y, index.shape), index, x.size), x.shape), node
    )


def typed(result: Expr, node: Apply) -> Expr:
    return as_kind(result, node.outputs[0].dtype)


def join(node: Apply, *args: Expr) -> Expr:
    axis, parts = (
        (node.op.axis, args) if hasattr(node.op, "axis") else (int(args[0].data), args[1:])
    )
    starts = ex.starts_of(parts)
    index = [start + ex.positions(part.shape) for start, part in zip(starts, parts, strict=False)]
    return typed(ex.take(ex.concat(parts), np.concatenate(index, axis)), node)


def axes_of(x: Expr, axis: Any) -> tuple[int, ...]:
    return normalize_axis_tuple(range(x.ndim) if axis is None or not x.ndim else axis, x.ndim)


def reduced(name: str, x: Expr, axis: Any) -> Expr:
    axes = axes_of(x, axis)
    if name == "sum" and x.op == "exp" and x.data == axes:
        return ex.reduce("max", ex.constant(np.ones(x.shape)), axes)
    if name == "all" and x.op == "concat" and x.dtype == ex.BOOL:
        # Kept apart, conditions can be tied to the elements that they concern.
        return fold("and", (reduced(name, part, None) for part in x.args))
    return ex.reduce(name, x, axes)


def log_softmax(node: Apply, x: Expr) -> Expr:
    kept = ex.keepdims(x.shape, axes_of(x, node.op.axis))
    return x - ex.reshape(reduced("logsumexp", x, node.op.axis), kept)


def softmax(node: Apply, x: Expr) -> Expr:
    """It keeps its axes, so that the check of a categorical's probabilities costs nothing."""
    shares = apply("exp", log_softmax(node, x))
    if shares.op != "exp" or not x.bounds.finite:
        return shares
    bounds = ex.Bounds(0.0, 1.0, positive=True, finite=True)
    return Expr("exp", shares.args, shares.shape, data=axes_of(x, node.op.axis), bounds=bounds)


def dot(node: Apply, *args: Expr) -> Expr | None:
    return typed(product(*args), node) if sources_of(args) else None


def product(left: Expr, right: Expr) -> Expr:
    """A dot product. A constant that is not of a numeric type is a sparse matrix."""
    n_rows = math.prod(left.shape[:-1])
    n_columns = math.prod(right.shape[1:])
    if left.dtype == object:
        result = ex.linear(sparse.kron(left.data, sparse.eye_array(n_columns), "csr"), right)
    elif right.dtype == object:
        result = ex.linear(sparse.kron(sparse.eye_array(n_rows), right.data.T, "csr"), left)
    elif min(left.ndim, right.ndim) > 1:
        return ex.matmul(left, right)
    elif inner := right.shape[0]:
        result = ex.matmul(ex.reshape(left, (n_rows, inner)), ex.reshape(right, (inner, n_columns)))
    else:
        result = ex.constant(np.zeros(n_rows * n_columns))
    return ex.reshape(result, left.shape[:-1] + right.shape[1:])


def checked(node: Apply, value: Expr, *conditions: Expr) -> Expr:
    """PyMC's parameter checks make a density zero. Other failed assertions leave it undefined."""
    valid = fold("and", (as_kind(each, "bool") for each in conditions))
    if getattr(node.op, "can_be_replaced_by_ninf", False):
        return apply("check", value, valid)
    if not valid.sources and not valid.data:
        raise node.op.exc_type(node.op.msg)
    return apply("switch", valid, value, np.nan) if valid.sources else value


def either_branch(node: Apply, condition: Expr, *branches: Expr) -> list[Expr]:
    first = list(branches[: node.op.n_outs])
    second = list(branches[node.op.n_outs :])
    if not condition.sources:
        return first if condition.data else second
    return [
        apply("switch", as_kind(condition, "bool"), *pair)
        for pair in zip(first, second, strict=True)
    ]


def unchanged(node: Apply, x: Expr, *rest: Expr) -> Expr:
    return x


# By the operation's class, or a class that it derives from.
RULES: dict[str, Callable] = {
    "Join": join,
    "IfElse": either_branch,
    "Dot": dot,
    "StructuredDot": dot,
    "CheckAndRaise": checked,
    "MakeVector": lambda node, *args: typed(ex.concat(args), node),
    "Alloc": lambda node, x, *shape: ex.broadcast(x, tuple(int(n.data) for n in shape)),
    "AllocEmpty": lambda node, *shape: ex.constant(
        np.zeros([n.data for n in shape], node.op.dtype)
    ),
    "Shape": lambda node, x: ex.constant(np.array(x.shape, int)),
    "Shape_i": lambda node, x: ex.constant(x.shape[node.op.i]),
    "CAReduce": lambda node, x: (
        reduced(name, x, node.op.axis)
        if (name := REDUCTIONS.get(class_of(node.op.scalar_op)))
        else None
    ),
    "LogSumExp": lambda node, x: reduced("logsumexp", x, node.op.axis),
    "LogAddExp": lambda node, *args: fold("logaddexp", args),
    "LogSoftmax": log_softmax,
    "Softmax": softmax,
    **dict.fromkeys(("ScalarFromTensor", "TensorFromScalar", "SpecifyShape", "ViewOp"), unchanged),
    **dict.fromkeys(("TypeCastingOp", "DeepCopyOp", "SpecifyAssumptions"), unchanged),
    **dict.fromkeys(("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1"), moved),
    **dict.fromkeys(("DimShuffle", "Reshape", "Split", "ExtractDiag", "Repeat"), moved),
    **dict.fromkeys(("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1"), assigned),
}
# These hold for complex numbers too.
REARRANGING = {moved, unchanged, join, RULES["Shape"], RULES["Alloc"]}
