"""Read structure off the graph: polynomial degree, and which elements touch which coordinates.

Both answers may overstate a dependence but never miss one, whichever branch a point takes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from bayesevidence.graph import FUNCTIONS, Expr, Shape, apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.expr import (
    in_order,
    keepdims,
    positions,
    selection_matrix,
    starts_of,
    summation_matrix,
)
from bayesevidence.graph.sums import Addends

DENSE_SHARE = 0.6  # A matrix with more nonzeros is taken to mix every element with every other.
KINKED = {"maximum", "minimum", "max", "min", "abs", "sign", "to_int"}
MAX_LISTED = 3  # In a concatenation, a part's shared coordinates stay its own if they are so few.


def degrees(order: Sequence[Expr], sources: int) -> dict[Expr, float]:
    """Each node's degree as a polynomial in the given inputs; infinite if it is not one."""
    found: dict[Expr, float] = {}
    for expr in order:
        op = expr.op
        args = [found[arg] for arg in expr.args]
        if not expr.sources & sources:
            degree = 0.0
        elif op == "input":
            degree = 1.0
        elif op in FUNCTIONS:
            degree = FUNCTIONS[op].degree(*args)
        elif op in ("take", "broadcast", "concat", "linear") or expr.is_sum:
            degree = max(args)
        elif op == "matmul":
            degree = sum(args)
        elif op == "call" and expr.data.linear_in is not None:
            degree = args.pop(expr.data.linear_in)
            degree = math.inf if any(args) else degree
        else:
            degree = math.inf if any(args) else 0.0
        found[expr] = degree
    return found


def has_kink(node: Expr) -> bool:
    """Whether its values in one region may say nothing of those in another."""
    if node.op in ("gt", "ge"):
        a, b = (arg.bounds for arg in node.args)
        return not (a.low >= b.high or a.high <= b.low)
    return (node.data[0] if node.op == "reduce" else node.op) in KINKED


@dataclass(frozen=True)
class SparsityPattern:
    """The coordinates behind an array's elements.

    `shared` marks those behind every element. `local`, elements by coordinates, holds the
    rest. Keeping them apart keeps the analysis linear in the size of the model.
    """

    shared: np.ndarray
    local: sparse.csr_array | None = None

    def rows(self, index: np.ndarray) -> "SparsityPattern":
        return (
            self if self.local is None else SparsityPattern(self.shared, self.local[index.ravel()])
        )

    def pooled(self) -> "SparsityPattern":
        """As if every element depended on all that any does."""
        if self.local is None:
            return self
        shared = self.shared.copy()
        shared[self.local.indices] = True
        return SparsityPattern(shared)

    def mixed(self, matrix: sparse.sparray) -> "SparsityPattern":
        """Elements combined by the pattern of a matrix."""
        if self.local is None:
            return self
        return SparsityPattern(self.shared, sparse.csr_array(matrix.astype(bool) @ self.local))

    def over(self, shape: Shape, axes: Sequence[int], result: Shape) -> "SparsityPattern":
        """Pool along `axes` of an array of `shape`, then broadcast to `result`."""
        kept = keepdims(shape, axes)
        if self.local is None or shape == kept == result:
            return self
        if math.prod(kept) == 1:
            return self.pooled()
        pattern = self if kept == shape else self.mixed(summation_matrix(shape, axes))
        return pattern if kept == result else pattern.rows(np.broadcast_to(positions(kept), result))


def union(parts: Sequence[SparsityPattern]) -> SparsityPattern:
    distinct = list(
        {id(part.local): part.local for part in parts if part.local is not None}.values()
    )
    shared = np.logical_or.reduce([part.shared for part in parts])
    return SparsityPattern(shared, sum(distinct[1:], distinct[0]) if distinct else None)


def through_call(expr: Expr, args: Sequence[SparsityPattern]) -> SparsityPattern:
    if expr.data.core is None:
        return union([arg.pooled() for arg in args])
    outer = expr.ndim - expr.data.core[-1]
    parts = []
    for pattern, arg, core in zip(args, expr.args, expr.data.core, strict=False):
        # Seen as (broadcast axes, one core axis) on both sides.
        batch = arg.shape[: arg.ndim - core]
        shape = (*(1,) * (outer - len(batch)), *batch, arg.size // max(math.prod(batch), 1))
        result = (*expr.shape[:outer], math.prod(expr.shape[outer:]))
        parts.append(pattern.over(shape, [outer], result))
    return union(parts)


def through(expr: Expr, args: Sequence[SparsityPattern]) -> SparsityPattern:
    op = expr.op
    first = expr.args[0]
    if op == "check":
        return args[0].over(first.shape, (), expr.shape)
    if all(arg.local is None for arg in args) and op != "concat":
        return union(args)
    if op == "take":
        return args[0].rows(expr.data)
    if op == "reduce":
        return args[0].over(first.shape, expr.data[1], keepdims(first.shape, expr.data[1]))
    if op == "linear":
        dense = (
            not sparse.issparse(expr.data)
            and np.count_nonzero(expr.data) > DENSE_SHARE * expr.data.size
        )
        return args[0].pooled() if dense else args[0].mixed(sparse.csr_array(expr.data))
    if op == "matmul":
        left = args[0].over(first.shape, [expr.ndim - 1], expr.shape)
        return union([left, args[1].over(expr.args[1].shape, [expr.ndim - 2], expr.shape)])
    if op == "call":
        return through_call(expr, args)
    if op == "concat":
        return stacked(expr.args, args)
    return union(
        [each.over(arg.shape, (), expr.shape) for each, arg in zip(args, expr.args, strict=True)]
    )


def stacked(parts: Sequence[Expr], patterns: Sequence[SparsityPattern]) -> SparsityPattern:
    """The sparsity pattern of arrays placed end to end."""
    shared = np.zeros_like(patterns[0].shared)
    blocks = []
    for part, pattern in zip(parts, patterns, strict=True):
        few = np.flatnonzero(pattern.shared)
        if few.size > MAX_LISTED:
            shared |= pattern.shared
            few = few[:0]
        starts = np.arange(part.size + 1) * few.size
        entries = (np.ones(starts[-1], bool), np.tile(few, part.size), starts)
        block = sparse.csr_array(entries, (part.size, shared.size))
        blocks.append(block if pattern.local is None else block + pattern.local)
    return SparsityPattern(shared, sparse.vstack(blocks, format="csr"))


def sparsity_patterns(outputs: Sequence[Expr], sources: int, dim: int) -> list[SparsityPattern]:
    """Which coordinates of the given inputs each output's elements depend on."""
    nothing = SparsityPattern(np.zeros(dim, bool))
    found: dict[Expr, SparsityPattern] = {}
    for expr in in_order(outputs):
        if not expr.sources & sources or expr.op == "stop_gradient":
            pattern = nothing
        elif expr.op == "input":
            own = np.arange(expr.data.start, expr.data.stop)
            pattern = SparsityPattern(nothing.shared, selection_matrix(own, dim, bool))
        else:
            pattern = through(expr, [found[arg] for arg in expr.args])
        found[expr] = pattern.pooled() if expr.size == 1 else pattern
    return [found[output] for output in outputs]


def reads(parts: Sequence[Addends], sources: int, dim: int) -> tuple[np.ndarray, sparse.csr_array]:
    """The coordinates of these inputs that any addend may read, and the others that each does."""
    exprs = [part.expr for part in parts]
    pattern = stacked(exprs, sparsity_patterns(exprs, sources, dim))
    assert pattern.local is not None
    rows = [start + part.columns for start, part in zip(starts_of(exprs), parts, strict=False)]
    return pattern.shared, pattern.local[np.concatenate(rows)]


def is_log_sum_exp(node: Expr) -> bool:
    return node.op == "logaddexp" or (node.op == "reduce" and node.data[0] == "logsumexp")


def mixture_sums(exprs: Sequence[Expr], sources: int) -> list[Expr]:
    """The log-sum-exps over terms that are nonlinear in these sources, unlike a softmax's."""
    order = in_order(exprs)
    sums = list(filter(is_log_sum_exp, order))
    degree = degrees(order, sources) if sums else {}
    return [node for node in sums if max(degree[each] for each in node.args) > 1]


def components_of(density: Expr) -> Expr | None:
    """The weighted log density of each component, shaped (value, component), if it is a mixture."""
    if density.op == "check" and (inner := components_of(density.args[0])):
        valid = ex.broadcast(density.args[1], density.shape)
        return apply("check", inner, ex.reshape(valid, (density.size, 1)))
    if not is_log_sum_exp(density):
        return None
    if density.op == "reduce":
        return ex.take(density.args[0], ex.reduced_positions(density))
    both = ex.concat([ex.broadcast(each, density.shape) for each in density.args])
    return ex.take(both, ex.positions((2, density.size)).T)
