"""Some elements of a likelihood, at a cost that does not depend on how many others there are."""

import functools

import numpy as np
from scipy import sparse

from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import apply
from bayesevidence.graph.elementwise import FUNCTIONS
from bayesevidence.graph.expr import Expr

MAX_DEPTH = 100  # Deeper than this, elements are computed and then selected.


def only(whole: Expr, elements: np.ndarray) -> Expr:
    """The same values as `take`, with the selection made before the arithmetic where possible."""
    known: dict[tuple[Expr, bytes], Expr] = {}

    def select(expr: Expr, index: np.ndarray, depth: int) -> Expr:
        if not expr.sources or expr.size <= index.size or depth > MAX_DEPTH:
            return ex.take(expr, index)
        key = expr, index.tobytes()
        if key not in known:
            known[key] = rebuilt(expr, index, depth + 1)
        return known[key]

    def rebuilt(expr: Expr, index: np.ndarray, depth: int) -> Expr:
        def behind(arg: Expr) -> Expr:
            if arg.size == 1:
                return ex.reshape(arg, ())
            places = np.unravel_index(index, expr.shape)[expr.ndim - arg.ndim :]
            return select(arg, np.ravel_multi_index(places, arg.shape, mode="clip"), depth)

        def condition(valid: Expr) -> Expr:
            """A check on every element's parameters becomes one on each element's own."""
            while valid.op == "take" and valid.size == valid.args[0].size == 1:
                valid = valid.args[0]
            if valid.op == "and":
                return functools.reduce(functools.partial(apply, "and"), map(condition, valid.args))
            over_all = valid.op == "reduce" and valid.data[0] == "all"
            return behind(
                valid.args[0] if over_all and valid.args[0].shape == expr.shape else valid
            )

        if expr.op == "take":
            return select(expr.args[0], expr.data.ravel()[index], depth)
        if expr.op == "linear":
            matrix = sparse.csr_array(expr.data) if sparse.issparse(expr.data) else expr.data
            return ex.linear(matrix[index], expr.args[0])
        if expr.op == "broadcast":
            part = behind(expr.args[0])
        elif expr.op == "check":
            part = apply("check", behind(expr.args[0]), condition(expr.args[1]))
        elif expr.op in FUNCTIONS:
            part = apply(expr.op, *map(behind, expr.args))
        else:
            part = ex.take(expr, index)
        return ex.broadcast(part, index.shape)

    with np.errstate(all="ignore"):
        return select(whole, elements, 0) if elements.size else ex.constant(np.zeros(0))
