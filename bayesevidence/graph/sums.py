"""Weighted sums of a density's terms, taken as early as linearity allows.

Summing y * (X @ b) over a million rows leaves a product with the sufficient statistic X'y. What
cannot be summed early is a list of nonlinear *leaves*, which also shows where the Hessian is not
zero.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesevidence.graph import FUNCTIONS, Expr, apply
from bayesevidence.graph.algebra import FACTOR_DEPTH
from bayesevidence.graph.elementwise import LARGEST_PART
from bayesevidence.graph.expr import (
    broadcast,
    concat,
    constant,
    in_order,
    is_run,
    linear,
    reduce,
    reduced_positions,
    reshape,
    spread,
    starts_of,
    take,
)
from bayesevidence.graph.selection import conditions, only
from bayesevidence.graph.signature import repeats

MAX_SPLITS = 200  # For each term. A recursion that reuses its sums would expand exponentially.
FEW_USED = 0.7  # Below this share, a costly function is computed for the used elements alone.
# When the QR decomposition of a sum of squares repays its cost.
MANY_SQUARES = 200
MIN_COMPRESSION = 8
MAX_COLUMNS = 64
QR_ROWS = 2**14  # That are taken in at a time, so that no large array is made.
# Leaves of so many elements are searched for repeats, unless they are of a kind that has few.
MANY_ELEMENTS = 1000
UNREPEATED = ("input", "square")
MOST_DISTINCT = 0.6
MAX_HASHED = 500  # Nodes behind a leaf.
DENSE_SHARE = 0.25
SMALL_LEAF = 64  # Elements.
MANY_LEAVES = 60


@dataclass(frozen=True)
class Addends:
    """Adds `weights[i]` times flat element `columns[i]` of `expr` to output `rows[i]`."""

    expr: Expr
    rows: np.ndarray
    columns: np.ndarray
    weights: np.ndarray

    def where(self, keep: np.ndarray) -> "Addends":
        if keep.all():
            return self
        return Addends(self.expr, self.rows[keep], self.columns[keep], self.weights[keep])

    def places(self, arg: Expr) -> np.ndarray:
        """The elements of an elementwise argument that lie behind each addend."""
        if arg.size == self.expr.size:
            return self.columns
        if arg.size == 1:
            return np.broadcast_to(0, self.columns.shape)
        return spread(arg, self.expr.shape).ravel()[self.columns]

    def values(self, arg: Expr) -> np.ndarray:
        return picked(arg.data, self.places(arg))

    def by_row(self, terms: np.ndarray, n_rows: int) -> np.ndarray:
        """The sum in each output row of one term for each addend."""
        if n_rows == 1:
            return terms.sum(dtype=float, keepdims=True)
        return np.bincount(self.rows, terms, n_rows)

    def into(self, arg: Expr, factor: np.ndarray | float = 1.0) -> "Addends":
        is_same = np.isscalar(factor) and factor == 1
        weights = self.weights if is_same else self.weights * factor
        moved = Addends(arg, self.rows, self.places(arg), weights)
        return moved.where(weights != 0)


def picked(values: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Elements of the flattened array, which is not copied if it has only one."""
    if values.size == 1:
        return np.broadcast_to(values.ravel(), places.shape)
    return values.ravel()[places]


def addends(expr: Expr, weights: np.ndarray | float = 1.0, rows: np.ndarray | int = 0) -> Addends:
    """Every element of `expr` that has a weight and an output row (not -1)."""
    size = expr.size
    every = Addends(
        expr, np.broadcast_to(rows, size), np.arange(size), np.broadcast_to(weights, size)
    )
    return every.where((every.weights != 0) & (every.rows >= 0))


def distributed(scalar: Expr, depth: int = FACTOR_DEPTH) -> Expr | None:
    """The elements of a multiple of a sum, each times that factor, which shows them to be apart."""
    if scalar.is_sum:
        return scalar.args[0]
    if (
        scalar.op not in ("mul", "div", "neg", "take", "to_float")
        or scalar.args[0].size > 1
        or not depth
    ):
        return None
    for position, arg in enumerate(scalar.args[: 1 + (scalar.op == "mul")]):
        if inside := distributed(arg, depth - 1):
            args = [reshape(each, ()) for each in scalar.args]
            args[position] = inside
            return inside if scalar.op == "take" else apply(scalar.op, *args)
    return None


def split(part: Addends) -> list[Addends] | None:
    """The same sum in terms of the expression's arguments, if it is linear in them."""
    expr = part.expr
    op = expr.op
    args = expr.args
    if op in ("add", "sub"):
        return [part.into(args[0]), part.into(args[1], 1.0 if op == "add" else -1.0)]
    if op in ("neg", "broadcast", "check") or (op == "to_float" and args[0].is_sum):
        return [part.into(args[0], -1.0 if op == "neg" else 1.0)]
    if op == "mul" and not args[1].sources and args[1].bounds.finite:
        return [part.into(args[0], part.values(args[1]))]
    if op in ("mul", "div") and expr.size == 1 and (inside := distributed(expr)):
        return [
            replace(
                part, expr=reshape(reduce("sum", inside, tuple(range(inside.ndim))), expr.shape)
            )
        ]
    if op == "take":
        return [replace(part, expr=args[0], columns=picked(expr.data, part.columns))]
    if op == "switch" and not args[0].sources:
        chosen = part.values(args[0]).astype(bool)
        return [part.where(chosen).into(args[1]), part.where(~chosen).into(args[2])]
    if op == "concat":
        pieces = []
        start = 0
        for arg in args:
            piece = part.where((part.columns >= start) & (part.columns < start + arg.size))
            pieces.append(replace(piece, expr=arg, columns=piece.columns - start))
            start += arg.size
        return pieces
    if expr.is_sum and part.columns.size <= expr.size:
        behind = reduced_positions(expr)[part.columns]
        rows, weights = (np.repeat(each, behind.shape[1]) for each in (part.rows, part.weights))
        return [Addends(args[0], rows, behind.ravel(), weights)]
    return None


def without_repeats(valid: Expr) -> Expr:
    """A condition on a whole array, which looks only at the elements that differ."""
    is_whole = valid.op == "reduce" and valid.data[0] == "all" and valid.size == 1
    if is_whole and (few := distinct(valid.args[0])):
        return reshape(reduce("all", few[0], (0,)), valid.shape)
    return valid


def invalid_counts(part: Addends) -> Iterator[Addends]:
    """Counts of a checked density's invalid parameters, element by element where possible."""
    for valid in conditions(part.expr):
        invalid = apply("to_float", apply("not", without_repeats(valid)))
        yield Addends(invalid, part.rows, part.places(invalid), np.ones(part.rows.size))


def decompose(parts: Sequence[Addends]) -> tuple[list[Addends], list[Addends]]:
    """The leaves of a sum, and the counts of invalid parameters that make it minus infinity."""
    leaves: list[Addends] = []
    invalid: list[Addends] = []
    pending = list(parts)
    allowance = MAX_SPLITS * len(parts)
    while pending:
        part = pending.pop()
        if not part.columns.size:
            continue
        allowance -= 1
        pieces = split(part) if allowance > 0 else None
        if pieces is None:
            leaves.append(part)
            continue
        pending.extend(pieces)
        if part.expr.op == "check":
            invalid.extend(invalid_counts(part))
    return leaves, invalid


def coefficients(leaf: Addends, start: int, stop: int) -> np.ndarray:
    """What a leaf multiplies its input by in these rows, shaped (input, row).

    Its addends must be in the order of their rows.
    """
    expr = leaf.expr
    span = slice(*np.searchsorted(leaf.rows, [start, stop]))
    columns = leaf.columns[span]
    if not expr.sources:
        entries = expr.data.flat[columns][:, None]
    elif expr.op != "linear":
        entries = np.eye(expr.size)[columns]
    elif sparse.issparse(expr.data):
        entries = sparse.csr_array(expr.data)[columns].toarray()
    else:
        entries = expr.data[columns]
    rows = leaf.rows[span] - start
    terms = leaf.weights[span] * entries.T
    return np.array([np.bincount(rows, each, stop - start) for each in terms])


def compressed(part: Addends) -> Expr | None:
    """A long sum of squares of (y - X b) / σ, as |R (1, -b)|² / σ² with [y X] = QR."""
    (residual,) = part.expr.args
    scale = constant(1.0)
    if residual.op in ("div", "mul") and residual.args[1].size == 1:
        scale = apply(residual.op, 1.0, reshape(residual.args[1], ()))
        residual = residual.args[0]
    n = part.columns.size
    sign = np.sign(part.weights[0])
    roots = np.sqrt(sign * part.weights)
    leaves, invalid = decompose([Addends(residual, np.arange(n), part.columns, roots)])
    inputs = [leaf.expr.args[0] if leaf.expr.op == "linear" else leaf.expr for leaf in leaves]
    width = sum(each.size if each.sources else 1 for each in inputs)
    if invalid or np.isnan(roots).any() or width > min(n / MIN_COMPRESSION, MAX_COLUMNS):
        return None
    triangle = np.zeros((0, width))
    for start in range(0, n, QR_ROWS):
        columns = np.vstack([coefficients(leaf, start, min(start + QR_ROWS, n)) for leaf in leaves])
        if not np.isfinite(columns).all():
            return None
        triangle = np.linalg.qr(np.hstack([triangle.T, columns]).T, mode="r")
    vector = concat([each if each.sources else constant(1.0) for each in inputs])
    short = linear(triangle, vector) * scale
    return linear(np.full((1, width), sign), apply("square", short))


def distinct(expr: Expr) -> tuple[Expr, np.ndarray] | None:
    """Only the elements that differ, as those of the cells of a design, and which each one is."""
    if expr.op in UNREPEATED or min(expr.size, max(x.size for x in expr.args)) < MANY_ELEMENTS:
        return None
    if len(in_order([expr])) > MAX_HASHED or not (
        found := repeats(expr, MOST_DISTINCT * expr.size)
    ):
        return None
    first, which = found
    return only(expr, np.sort(first)), np.argsort(np.argsort(first))[which]


def add_up(part: Addends, n_rows: int) -> Expr:
    """One leaf's contribution to each output row."""
    expr = part.expr
    columns = part.columns
    if not expr.sources:
        return constant(part.by_row(part.weights * part.values(expr), n_rows))
    if expr.size == 1:
        factor = part.by_row(part.weights, n_rows)
        # Rows that it does not enter stay finite, whatever it is.
        return apply("chain", constant(factor), reshape(apply("to_float", expr), (1,)))
    if (
        expr.op == "square"
        and n_rows == 1
        and columns.size > MANY_SQUARES
        and (short := compressed(part))
    ):
        return short
    if few := distinct(expr):
        expr, columns = few[0], few[1][columns]
    used = np.flatnonzero(np.bincount(columns, minlength=expr.size))
    if used.size < expr.size:
        columns = np.searchsorted(used, columns)
        costly = expr.op in FUNCTIONS and FUNCTIONS[expr.op].work > 1
        if costly and len(expr.args) == 1 and used.size < FEW_USED * expr.size:
            expr = apply(expr.op, take(expr.args[0], used))
        else:
            expr = take(expr, used)
    if n_rows == 1:
        matrix = np.bincount(columns, part.weights, expr.size)[None]
    elif columns.size == n_rows and is_run(part.rows):
        return take(expr, columns) * constant(part.weights)
    else:
        matrix = sparse.csr_array((part.weights, (part.rows, columns)), (n_rows, expr.size))
        if expr.bounds.finite and matrix.nnz > DENSE_SHARE * n_rows * expr.size > SMALL_LEAF:
            matrix = matrix.toarray()
    return linear(matrix @ expr.data, expr.args[0]) if expr.op == "linear" else linear(matrix, expr)


def joined(expr: Expr, parts: Sequence[Addends]) -> Addends:
    """All these addends, as elements of one expression."""
    if len(parts) == 1:
        return replace(parts[0], expr=expr)
    fields = zip(*((part.rows, part.columns, part.weights) for part in parts), strict=True)
    return Addends(expr, *map(np.concatenate, fields))


def with_rows(parts: Sequence[Addends], rows: np.ndarray) -> list[Addends]:
    """The same addends with other output rows, which are given end to end."""
    pieces = np.split(rows, np.cumsum([part.rows.size for part in parts], dtype=int))
    return [replace(part, rows=own) for part, own in zip(parts, pieces, strict=False)]


def add_all(parts: Sequence[Addends], n_rows: int) -> Expr:
    merged: dict[Expr, list[Addends]] = {}
    for part in parts:
        merged.setdefault(part.expr, []).append(part)
    leaves = [joined(expr, same) for expr, same in merged.items()]
    small = [each for each in leaves if each.expr.sources and each.expr.size <= SMALL_LEAF]
    sizes = []
    if len(small) > MANY_LEAVES:
        # A model that was written in a loop, whose leaves are best added in one product.
        exprs = [each.expr for each in small]
        moved = (
            replace(x, columns=x.columns + s) for x, s in zip(small, starts_of(exprs), strict=False)
        )
        stack = joined(apply("to_float", concat(exprs)), list(moved))
        stacked = set(exprs)
        leaves = [stack, *(each for each in leaves if each.expr not in stacked)]
        finite = apply("switch", apply("isinf", stack.expr), 0.0, apply("abs", stack.expr))
        sizes = [add_up(replace(stack, expr=finite, weights=np.abs(stack.weights)), n_rows)]
    sums = [add_up(each, n_rows) for each in leaves]
    total = constant(0.0)
    # Constants first, so that they fold into one.
    for each in sorted(sums, key=lambda expr: expr.sources):
        total = total + each
    # Unchecked, rounding error far out can pass for a mode higher than the real one.
    large = [each for each in sums + sizes if each.bounds.high >= LARGEST_PART]
    if len(sums + sizes) > 1 and large and total.sources:
        total = apply("guard", total, *large)
    return broadcast(total, (n_rows,))


@np.errstate(all="ignore")
def recomposed(
    leaves: list[Addends], invalid: list[Addends], n_rows: int, rows: np.ndarray | None = None
) -> Expr:
    """The sum that `decompose` took apart. Both lists may be given new `rows`, end to end."""
    if rows is not None:
        moved = with_rows(leaves + invalid, rows)
        leaves, invalid = moved[: len(leaves)], moved[len(leaves) :]
    return apply("check", add_all(leaves, n_rows), apply("eq", add_all(invalid, n_rows), 0.0))


@np.errstate(all="ignore")
def weighted_sum(parts: Sequence[Addends], n_rows: int = 1) -> Expr:
    """A vector holding the sum for each output row."""
    return recomposed(*decompose(parts), n_rows)
