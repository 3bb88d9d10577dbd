"""Some elements of an expression, at a cost that does not depend on how many others there are.

`take` selects after the arithmetic. Here a backward pass finds which elements of each node are
needed, and a forward pass rebuilds the graph with those alone.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import apply, fold
from bayesevidence.graph.elementwise import FUNCTIONS
from bayesevidence.graph.expr import Call, Expr

SORTED_SHARE = 0.05  # So few of an array's places are sorted sooner than it is scanned.
Request = tuple[Expr, np.ndarray]  # An expression, and places in its flattened array.


def among(indices: Sequence[np.ndarray], size: int) -> np.ndarray:
    """The places below `size` that any index holds, in order. NumPy's `unique` is far slower."""
    if sum(each.size for each in indices) < SORTED_SHARE * size:
        places = np.sort(np.concatenate(indices))
        return places[np.diff(places, prepend=-1) > 0]
    is_held = np.zeros(size, bool)
    for index in indices:
        is_held[index] = True
    return np.flatnonzero(is_held)


def conditions(check: Expr) -> list[Expr]:
    """What a checked density requires, element by element where that is possible."""
    found = []
    pending = [check.args[1]]
    while pending:
        valid = pending.pop()
        while valid.op == "take" and valid.size == valid.args[0].size == 1:
            valid = valid.args[0]
        over_all = valid.op == "reduce" and valid.data[0] == "all"
        if valid.op == "and":
            pending.extend(valid.args)
        else:
            found.append(
                valid.args[0] if over_all and valid.args[0].shape == check.shape else valid
            )
    return found


def is_elementwise(expr: Expr) -> bool:
    if expr.op == "call":
        return expr.data.is_elementwise
    return expr.op in FUNCTIONS or expr.op == "broadcast"


def rows_of(linear: Expr, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Those rows of a product's matrix, without the columns that are zero, and those kept."""
    is_sparse = sparse.issparse(linear.data)
    rows = (sparse.csr_array(linear.data) if is_sparse else linear.data)[index]
    used = among([rows.indices], rows.shape[1]) if is_sparse else np.flatnonzero(rows.any(0))
    return rows[:, used], used


def behind(expr: Expr, index: np.ndarray) -> list[Request]:
    """The elements of its arguments that these elements of a node are computed from."""
    args = expr.args
    if is_elementwise(expr):
        args = (args[0], *conditions(expr)) if expr.op == "check" else args
        if index.size == expr.size:
            return [(arg, ex.positions(arg.shape)) for arg in args]
        places = np.unravel_index(index, expr.shape)
        return [
            (
                arg,
                np.ravel_multi_index(places[expr.ndim - arg.ndim :], arg.shape, mode="clip")
                if arg.size > 1
                else np.zeros((), int),
            )
            for arg in args
        ]
    if expr.op == "take":
        return [(args[0], expr.data.ravel()[index])]
    if expr.op == "linear":
        return [(args[0], rows_of(expr, index)[1])]
    if expr.op == "concat":
        starts = ex.starts_of(args)
        pieces = np.split(index, np.searchsorted(index, starts[1:-1]))
        return [
            (arg, piece - start) for arg, piece, start in zip(args, pieces, starts, strict=False)
        ]
    if expr.op == "reduce" and index.size < expr.size:
        return [(args[0], ex.reduced_positions(expr)[index])]
    return [(arg, ex.positions(arg.shape)) for arg in args]


def rebuilt(expr: Expr, index: np.ndarray, args: list[Expr], anchor: Expr) -> Expr:
    """These elements of a node, given those that are `behind` them."""
    shape = expr.shape if index.size == expr.size else index.shape
    if expr.op == "take":
        return args[0]
    if expr.op == "broadcast":
        return ex.broadcast(args[0], shape)
    if expr.op == "linear":
        return ex.linear(rows_of(expr, index)[0], args[0])
    if expr.op == "concat":
        return ex.concat(args)
    if expr.op == "check":
        return ex.broadcast(apply("check", args[0], fold("and", args[1:])), shape)
    if expr.op in FUNCTIONS:
        return ex.broadcast(apply(expr.op, *args), shape)
    # The other operations expect an argument that varied to go on having batch axes.
    args = [
        varying(new, anchor) if old.sources else new
        for old, new in zip(expr.args, args, strict=True)
    ]
    if index.size == expr.size and expr.op == "reduce" and args[0].op == "broadcast":
        # Along the axes that remain, equal elements need be reduced only once.
        name, axes = expr.data
        inner = args[0].args[0]
        least = tuple(
            n if axis in axes else inner.shape[axis] for axis, n in enumerate(args[0].shape)
        )
        return ex.broadcast(ex.reduce(name, ex.broadcast(inner, least), axes), shape)
    if index.size < expr.size and expr.op == "reduce":
        return ex.reduce(expr.data[0], args[0], (1,))
    if index.size < expr.size and is_elementwise(expr):
        return Expr(
            "call",
            [ex.broadcast(arg, shape) for arg in args],
            shape,
            expr.dtype,
            replace(expr.data, work=expr.data.work * index.size / expr.size),
            expr.bounds,
        )
    whole = Expr(expr.op, args, expr.shape, expr.dtype, expr.data, expr.bounds)
    return whole if index.size == expr.size else ex.take(whole, index)


def varying(expr: Expr, anchor: Expr) -> Expr:
    """The same values, with the batch axes of the `anchor` if they are constant."""
    if expr.sources:
        return expr
    repeated = Call(
        lambda x: np.broadcast_to(expr.data, x.shape[:2] + expr.shape),
        lambda *_: ex.constant(np.zeros(anchor.shape)),
    )
    return Expr("call", [anchor], expr.shape, expr.dtype, repeated, expr.bounds)


def select(requests: Sequence[Request], inputs: Mapping[Expr, Expr] | None = None) -> list[Expr]:
    """What `take` gives for each request. `inputs` maps inputs to expressions to use instead."""
    inputs = inputs or {}
    order = [each for each in ex.in_order(expr for expr, _ in requests) if each.sources]
    asked: dict[Expr, list[np.ndarray]] = {}
    for expr, index in requests:
        asked.setdefault(expr, []).append(index.ravel())
    needed: dict[Expr, np.ndarray] = {}
    wants: dict[Expr, list[Request]] = {}
    for expr in reversed(order):
        if expr in asked and (index := among(asked.pop(expr), expr.size)).size:
            needed[expr] = index
            wants[expr] = behind(expr, index)
            for arg, places in wants[expr]:
                asked.setdefault(arg, []).append(places.ravel())
    built: dict[Expr, Expr] = {}

    def taken(expr: Expr, index: np.ndarray) -> Expr:
        if expr.sources and index.size:
            is_whole = needed[expr].size == expr.size
            places = np.asarray(index if is_whole else np.searchsorted(needed[expr], index))
            # Taking all of a broadcast would turn it into a gather, and hide that it repeats.
            is_all = places.shape == built[expr].shape and ex.is_run(places)
            return built[expr] if is_all else ex.take(built[expr], places)
        return expr if expr.dtype == object else ex.take(expr, index)

    replaced = ex.in_order(inputs.get(each, each) for each in order if each.op == "input")
    anchor = next((each for each in replaced if each.op == "input"), ex.parameter(0, (0,), 0))
    with np.errstate(all="ignore"):
        for expr in order:
            if expr in needed and expr.op == "input":
                index = needed[expr]
                built[expr] = ex.take(
                    inputs.get(expr, expr),
                    ex.positions(expr.shape) if index.size == expr.size else index,
                )
            elif expr in needed:
                built[expr] = rebuilt(
                    expr, needed[expr], [taken(*each) for each in wants[expr]], anchor
                )
        return [taken(*request) for request in requests]


def only(expr: Expr, index: np.ndarray) -> Expr:
    """`select` for one expression."""
    return select([(expr, index)])[0]


def substituted(exprs: Sequence[Expr], inputs: Mapping[Expr, Expr]) -> list[Expr]:
    """The same expressions of other inputs, simplified afresh."""
    return select([(each, ex.positions(each.shape)) for each in exprs], inputs)
