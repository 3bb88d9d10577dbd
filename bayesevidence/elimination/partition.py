"""Find small groups of coordinates that are independent given the rest."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from bayesevidence.graph.dependence import reads
from bayesevidence.graph.expr import Expr, broadcast, parameter, sources_of
from bayesevidence.graph.selection import select, substituted
from bayesevidence.graph.sums import Addends
from bayesevidence.target import Target

MAX_GROUP = 3  # Coordinates in a group. Beside continuous ones, as many again may be discrete.
MIN_GROUPS = 3
MIN_COUNTS = 2  # Groups that are unbounded counts, whose joint states would be too many.
MAX_REMOVALS = 60


@dataclass(frozen=True)
class GroupSet:
    """Groups of one kind.

    `members` is groups by coordinates, and `terms` adds up by group. Each group stands for `counts`
    identical ones.
    """

    members: np.ndarray
    terms: list[Addends]
    counts: np.ndarray

    def with_exprs(self, exprs: list[Expr]) -> list[Addends]:
        return [replace(part, expr=expr) for part, expr in zip(self.terms, exprs, strict=True)]

    def at_shared_values(self, inputs: list[Expr]) -> tuple[list[Expr], "GroupSet"]:
        """A scalar in the first place of each input, and the groups with it for every element."""
        scalars = [parameter(x.data.start, (), x.sources.bit_length() - 1) for x in inputs]
        shared = {x: broadcast(each, x.shape) for x, each in zip(inputs, scalars, strict=True)}
        exprs = substituted([part.expr for part in self.terms], shared)
        return scalars, replace(self, terms=self.with_exprs(exprs))

    def merged(self, labels: np.ndarray) -> "GroupSet":
        """One group for each label, in a graph that computes no other."""
        _, first, counts = np.unique(labels, return_index=True, return_counts=True)
        row = np.full(len(labels), -1)
        row[first] = np.arange(first.size)
        kept = [
            replace(part, rows=row[part.rows]).where(row[part.rows] >= 0) for part in self.terms
        ]
        exprs = select([(part.expr, part.columns) for part in kept])
        terms = [
            replace(part, expr=expr, columns=np.arange(expr.size))
            for part, expr in zip(kept, exprs, strict=True)
        ]
        return GroupSet(self.members[first], terms, counts.astype(float))


def components(
    neighbours: sparse.csr_array, kept: np.ndarray, is_finite: np.ndarray, fewest: int, most: int
) -> np.ndarray | None:
    """Remove the best-connected coordinates from `kept` until small components remain.

    Those that take finitely many values are counted apart, since they add no axis to a quadrature.
    """
    if (np.diff(neighbours.indptr) > MAX_REMOVALS + 2 * most).sum() > MAX_REMOVALS:
        return None
    for _ in range(MAX_REMOVALS):
        index = np.flatnonzero(kept)
        if index.size < fewest:
            break
        graph = neighbours[index][:, index]
        labels = connected_components(graph, directed=False)[1]
        sizes = np.maximum(*(np.bincount(labels, each[index]) for each in (is_finite, ~is_finite)))
        degree = np.diff(graph.indptr) * (sizes[labels] > most)
        if not degree.any():
            return labels
        kept[index[np.argmax(degree)]] = False
    return None


def incidence(target: Target, terms: list[Addends]) -> tuple[np.ndarray, sparse.csr_array]:
    """The coordinates that may belong to a group, and which of them each addend reads."""
    shared, touches = reads(terms, target.sources, target.dim)
    kept = np.isin(np.arange(target.dim), target.coordinates) & ~shared
    # Rows that touch very many coordinates would make the graph of neighbours quadratic.
    kept[touches[np.diff(touches.indptr) > MAX_REMOVALS].indices] = False
    # A scalar parent is no group, since given its children it is a funnel. Nor does a scalar join
    # counts, which are far better summed one at a time.
    parents = sources_of(x.log_prior for x in target.variables if x.input.size > 1)
    counted = np.isinf(target.support[kept]).any()
    for each in target.variables:
        if each.input.size == 1 and not each.support and (counted or each.input.sources & parents):
            kept[each.input.data] = False
    index = np.flatnonzero(kept)
    return index, touches[:, index]


def tabulated(
    target: Target, index: np.ndarray, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each group's coordinates, padded with -1, and the number of its kind.

    Groups of one kind have equally many continuous coordinates, and the same discrete variables.
    """
    owner = np.zeros(target.dim, int)
    for number, variable in enumerate(target.variables):
        owner[variable.input.data] = number + 2 if variable.support else 1
    order = np.lexsort((index, -owner[index], labels))
    place = np.arange(index.size) - np.searchsorted(labels[order], labels[order])
    table = np.full((labels.max() + 1, place.max() + 1), -1)
    table[labels[order], place] = index[order]
    codes = np.where(table < 0, 0, owner[table]) @ (owner.max() + 1.0) ** np.arange(table.shape[1])
    return table, np.unique(codes, return_inverse=True)[1]


def find_groups(target: Target, most: int = MAX_GROUP) -> tuple[list[GroupSet], list[Addends]]:
    """The sets of groups of at `most` so many coordinates, and the terms that belong to none."""
    terms = [part for part in target.terms if part.columns.size]
    index, touches = incidence(target, terms)
    inside = np.ones(index.size, bool)
    fewest = MIN_COUNTS if np.isinf(target.support[index]).any() else MIN_GROUPS
    is_finite = np.isfinite(target.support[index]).all(1)
    labels = components(sparse.csr_array(touches.T @ touches), inside, is_finite, fewest, most)
    if labels is None:
        return [], terms
    # Rows of one variable that were too long, and have only been trimmed, are no groups.
    for variable in target.variables:
        n_out, n_in = np.bincount(inside[np.isin(index, variable.coordinates)], minlength=2)
        if MIN_GROUPS <= n_out < n_in <= most * n_out:
            return [], terms
    table, kind_of = tabulated(target, index[inside], labels)

    touches = touches[:, inside]
    touched = np.diff(touches.indptr) > 0
    label_of_row = np.full(touched.size, -1)
    label_of_row[touched] = labels[touches.indices[touches.indptr[:-1][touched]]]
    by_term = np.split(label_of_row, np.cumsum([part.columns.size for part in terms])[:-1])
    sets = []
    grouped = np.zeros(len(table) + 1, bool)  # The last place serves the label -1.
    for kind in np.flatnonzero(np.bincount(kind_of) >= fewest):
        chosen = np.flatnonzero(kind_of == kind)
        row = np.full(len(table) + 1, -1)
        row[chosen] = np.arange(chosen.size)
        grouped[chosen] = True
        own = [
            replace(part, rows=row[label]).where(row[label] >= 0)
            for part, label in zip(terms, by_term, strict=True)
        ]
        members = table[chosen][:, table[chosen[0]] >= 0]
        sets.append(GroupSet(members, [x for x in own if x.columns.size], np.ones(chosen.size)))
    return sets, [part.where(~grouped[label]) for part, label in zip(terms, by_term, strict=True)]
