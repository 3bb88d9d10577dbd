"""Products of a sparse Jacobian with constant directions, as an expression.

Running the graph once for each direction costs rows × directions. This is sparse forward-mode
automatic differentiation (Griewank and Walther 2008): derivatives travel as constant sparse
matrices, so the cost is that of the entries that are not zero, and sums over rows with constant
weights are done once and for all.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from bayesevidence.graph import FUNCTIONS, Expr, Shape, apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import narrowed
from bayesevidence.graph.expr import selection_matrix, summation_matrix
from bayesevidence.graph.gradient import through_reduction
from bayesevidence.graph.signature import hashed

MAX_NODES = 1500  # A longer graph, such as an unrolled loop, takes seconds to trace.
MAX_TERMS = 40  # An array with more has them collapsed into one.
JOINED_UP_TO = 512  # Values of a term that shares its product with others.
PRODUCT_ENTRIES = 1000  # The fixed cost of one sparse product, in entries.
DENSE_SHARE = 0.25  # Of nonzeros, above which a dense product is quicker.
MANY_ROWS = 500  # Enough to repay a search for the distinct ones.
MOST_DISTINCT = 0.6
ONE = ex.constant(1.0)


class TooDenseError(Exception):
    """The Jacobian is not sparse, or passes through an operation that hides its pattern."""


@dataclass(frozen=True)
class Term:
    """Part of an array's derivatives.

    Entry (i, k) of `matrix` times `values[which[k]]` adds to the derivative of the array's flat
    element i along direction `directions[k]`. All of it is multiplied by `pending`, which gathers
    elementwise partials so that they meet the entries only once, and by the scalar `scale`, which
    waits until they are added up.
    """

    matrix: sparse.csr_array
    directions: np.ndarray
    which: np.ndarray
    values: Expr = ONE
    pending: Expr = ONE
    scale: Expr = ONE

    def times(self, factor: Expr | float, masks: bool = False) -> "Term":
        """With a further factor, whose zeros override NaN if it `masks`."""
        partial = narrowed(apply("to_float", factor))
        partial = ex.reshape(partial, ()) if partial.size == 1 else partial
        if partial.size == 1 and partial.sources and not masks:
            return replace(self, scale=self.scale * partial)
        both = (partial, self.pending) if masks else (self.pending, partial)
        return replace(self, pending=apply("chain", *both))

    def settled(self, shape: Shape) -> "Term":
        """With nothing pending, for an array of this shape."""
        factor = self.pending
        if factor is ONE:
            return self
        if not factor.sources:
            matrix = self.matrix.copy()
            matrix.data *= np.repeat(np.broadcast_to(factor.data, shape), np.diff(matrix.indptr))
            matrix.eliminate_zeros()
            return replace(self, matrix=matrix, pending=ONE)
        index = ex.spread(factor, shape).ravel()
        entries = self.matrix.tocoo()
        keys, column = np.unique(
            entries.col.astype(int) * factor.size + index[entries.row], return_inverse=True
        )
        old, which = np.divmod(keys, factor.size)
        if self.values is not ONE:
            pairs, which = np.unique(self.which[old] * factor.size + which, return_inverse=True)
            mine, its = np.divmod(pairs, factor.size)
            factor = apply("chain", ex.take(factor, its), ex.take(self.values, mine))
        matrix = sparse.csr_array((entries.data, (entries.row, column)), (index.size, keys.size))
        return Term(matrix, self.directions[old], which, factor, scale=self.scale)


def merged(terms: list[Term]) -> list[Term]:
    """Terms that reached an array by different elementwise paths, as one."""
    found: dict[int, Term] = {}
    for term in terms:
        key = id(term.matrix)
        if (other := found.get(key)) and other.scale is term.scale:
            term = replace(term, pending=other.pending + term.pending)
        elif other:
            first, second = (apply("chain", each.pending, each.scale) for each in (other, term))
            term = replace(term, pending=first + second, scale=ONE)
        found[key] = term
    return list(found.values())


def distinct_rows(matrix: sparse.csr_array) -> tuple[sparse.csr_array, np.ndarray]:
    """The rows that differ, and which each one is. A factorial design has few."""
    every = np.arange(matrix.shape[0])
    if every.size < MANY_ROWS:
        return matrix, every
    matrix.sum_duplicates()
    twin = sparse.csr_array((hashed(matrix.data), matrix.indices, matrix.indptr), matrix.shape)
    keys = twin @ np.random.default_rng(0).random(matrix.shape[1])
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    repays = first.size < MOST_DISTINCT * every.size and not (matrix[first[which]] != matrix).nnz
    return (matrix[first], which) if repays else (matrix, every)


def collapsed(terms: list[Term], shape: Shape, n_directions: int) -> Term:
    """The sum of the terms, with one value for each distinct derivative that is not zero."""
    by_scale: dict[tuple[Expr, int], list[tuple[np.ndarray, sparse.coo_array, Term]]] = {}
    for number, term in enumerate(terms):
        term = term.settled(shape)
        each = term.matrix.tocoo()
        place = each.row.astype(int) * n_directions + term.directions[each.col]
        is_large = term.values.size > JOINED_UP_TO
        by_scale.setdefault((term.scale, is_large * (number + 1)), []).append((place, each, term))
    places = []
    parts: list[Expr] = []
    origins = []
    for (scale, _), group in by_scale.items():
        values = [term.values for *_, term in group]
        place, rows = np.unique(np.concatenate([x[0] for x in group]), return_inverse=True)
        starts = ex.starts_of(values)
        columns = [
            start + term.which[x.col] for start, (_, x, term) in zip(starts, group, strict=False)
        ]
        entries = np.concatenate([x.data for _, x, _ in group])
        gather = sparse.csr_array(
            (entries, (rows, np.concatenate(columns))), (place.size, starts[-1])
        )
        places.append(place)
        gather, which = distinct_rows(gather)
        origins.append(ex.starts_of(parts)[-1] + which)
        is_dense = gather.nnz > DENSE_SHARE * math.prod(gather.shape)
        part = ex.linear(gather.toarray() if is_dense else gather, ex.concat(values))
        parts.append(part if scale is ONE else apply("chain", part, scale))
    used, where = np.unique(np.concatenate(places), return_inverse=True)
    every = ex.concat(parts)
    sources = selection_matrix(np.concatenate(origins), every.size)
    adder, which = distinct_rows(selection_matrix(where, used.size).T.tocsr() @ sources)
    matrix = selection_matrix(used // n_directions, math.prod(shape)).T.tocsr()
    return Term(matrix, used % n_directions, which, ex.linear(adder, every))


class ForwardMode:
    """Carries terms through the graph, within an allowance of matrix entries."""

    def __init__(self, allowance: float) -> None:
        self.allowance = allowance

    def mixed(self, matrix: sparse.csr_array, terms: list[Term], shape: Shape) -> list[Term]:
        """The terms of a constant matrix times a flattened array of this shape."""
        results = []
        for term in terms:
            term = term.settled(shape)
            self.allowance -= np.diff(term.matrix.indptr)[matrix.indices].sum() + PRODUCT_ENTRIES
            if self.allowance < 0:
                raise TooDenseError
            results.append(replace(term, matrix=matrix @ term.matrix))
        return [term for term in results if term.matrix.nnz]

    def through(self, expr: Expr, position: int, terms: list[Term]) -> list[Term]:
        """One argument's part in the derivatives of `expr`."""
        op = expr.op
        arg = expr.args[position]
        if op == "take":
            return self.mixed(selection_matrix(expr.data, arg.size), terms, arg.shape)
        if op == "linear" and expr.data.size < self.allowance:
            return self.mixed(sparse.csr_array(expr.data), terms, arg.shape)
        if op == "concat":
            start = ex.starts_of(expr.args)[position]
            placing = sparse.eye_array(expr.size, arg.size, k=-start, format="csr")
            return self.mixed(placing, terms, arg.shape)
        if op == "reduce" and expr.data[0] in ("sum", "logsumexp"):
            if expr.data[0] == "logsumexp":
                shares = through_reduction(expr, ex.constant(np.ones(expr.shape)))
                terms = [term.times(shares) for term in terms]
            return self.mixed(summation_matrix(arg.shape, expr.data[1]), terms, arg.shape)
        if op == "matmul":
            return self.through_product(expr, position, terms)
        if op != "broadcast" and not (op in FUNCTIONS and FUNCTIONS[op].partials):
            raise TooDenseError
        partial = 1.0 if op == "broadcast" else FUNCTIONS[op].partial(expr, position)
        if partial is None:
            return []
        if arg.size != expr.size:
            terms = self.mixed(
                selection_matrix(ex.spread(arg, expr.shape), arg.size), terms, arg.shape
            )
        masks = op == "switch" or (op == "chain" and position == 1)
        return terms if partial == 1 else [term.times(partial, masks) for term in terms]

    def through_product(self, expr: Expr, position: int, terms: list[Term]) -> list[Term]:
        left, right = expr.args
        arg = expr.args[position]
        shape = (*expr.shape[:-1], left.shape[-1], expr.shape[-1])
        if math.prod(shape) > self.allowance:
            raise TooDenseError
        places = [ex.positions(left.shape)[..., None], ex.positions(right.shape)[..., None, :, :]]
        terms = self.mixed(
            selection_matrix(np.broadcast_to(places[position], shape), arg.size), terms, arg.shape
        )
        other = ex.take(expr.args[1 - position], places[1 - position])
        return self.mixed(
            summation_matrix(shape, (len(shape) - 2,)), [t.times(other) for t in terms], shape
        )


def jacobian_products(
    output: Expr, directions: Mapping[Expr, np.ndarray], allowance: float
) -> tuple[Expr, np.ndarray, np.ndarray]:
    """The distinct derivatives of a vector, which each nonzero one is, and the places of those.

    The places are in a flattened array (direction, element).
    `directions` holds, for each input, an array shaped (direction, element of that input).
    """
    n = next(iter(directions.values())).shape[0]
    forward = ForwardMode(allowance)
    found = dict[Expr, list[Term]]()
    for x, rows in directions.items():
        found[x] = [Term(sparse.csr_array(rows.T), np.arange(n), np.zeros(n, int))]
    if len(order := ex.in_order([output])) > MAX_NODES:
        raise TooDenseError
    with np.errstate(all="ignore"):
        for expr in order:
            terms = [
                term
                for position, arg in enumerate(expr.args)
                if found.get(arg) and expr.dtype == ex.FLOAT
                for term in forward.through(expr, position, found[arg])
            ]
            if terms := merged(terms):
                found[expr] = (
                    terms if len(terms) <= MAX_TERMS else [collapsed(terms, expr.shape, n)]
                )
        if output not in found:
            raise TooDenseError
        whole = collapsed(found[output], output.shape, n)
    places = whole.directions * output.size + whole.matrix.tocoo().row
    return whole.values, whole.which, places
