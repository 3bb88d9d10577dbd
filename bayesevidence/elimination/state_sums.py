"""Sum over each group's few discrete states in one expression: Σ_groups log Σ_states exp(terms).

With a state written into the graph as constants, each `switch` on it keeps one branch, and whatever
depends on the state and the data alone is computed once and for all.
"""

from collections.abc import Callable
from typing import Self

import numpy as np

from bayesevidence.elimination.discrete import States
from bayesevidence.elimination.partition import GroupSet
from bayesevidence.graph import Expr, Program, apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.algebra import fold
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.selection import substituted
from bayesevidence.graph.sums import Addends, weighted_sum
from bayesevidence.target import Target

MAX_WRITTEN_STATES = 8  # Each is a copy of the graph.
MAX_WRITTEN_NODES = 2000  # In all the copies.


@np.errstate(all="ignore")
def in_each_state(target: Target, groups: GroupSet, states: States) -> list[list[Addends]] | None:
    """The groups' terms, state by state, if the states are few and make up whole variables."""
    exprs = [part.expr for part in groups.terms]
    names = target.names(states.columns.ravel())
    inputs = [each.input for each in target.variables if each.name in names]
    is_whole = states.whole and sum(x.size for x in inputs) == states.columns.size
    if not is_whole or states.count > MAX_WRITTEN_STATES:
        return None
    if states.count * len(ex.in_order(exprs)) > MAX_WRITTEN_NODES:
        return None
    fixed = (
        {x: ex.constant(point[x.data].reshape(x.shape)) for x in inputs}
        for point in states.expand(target.start[None])
    )
    return [groups.with_exprs(substituted(exprs, each)) for each in fixed]


class StateSum:
    """That sum, for groups that are discrete throughout."""

    def __init__(self, densities: list[Expr], counts: np.ndarray) -> None:
        """`densities` holds each state's log density, group by group."""
        self.densities = densities
        self.counts = counts
        self._by_group = fold("logaddexp", densities)
        self._total = Program([ex.linear(counts[None], self._by_group)])

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, target: Target, groups: GroupSet, states: States) -> Self | None:
        """`states` has the columns of every group, even of those that were merged away."""
        if not (terms := in_each_state(target, groups, states)):
            return None
        return cls([weighted_sum(each, groups.counts.size) for each in terms], groups.counts)

    @property
    def marginal_work(self) -> float:
        return self._total.work

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return self._total(points)[0][:, 0]

    @np.errstate(all="ignore")
    def differentiated(self, neighbours: list[Expr]) -> Callable[[np.ndarray], np.ndarray]:
        """The gradient of `marginal` in these inputs, by Fisher's identity."""
        counts = ex.constant(self.counts)
        chances = [apply("exp", each - self._by_group) * counts for each in self.densities]
        program = Program([ex.concat(gradient(self.densities, chances, neighbours))])
        return lambda points: program(points)[0]
