"""Sum over a discrete change point by cumulative sums, in time linear in the rows.

If each row's log density is aᵢ while the change point k is below some kᵢ, and bᵢ from there on,

    log p(y | θ, k) = Σ_{kᵢ ≤ k} bᵢ + Σ_{kᵢ > k} aᵢ,

so two evaluations of the rows give it for every k (compare Carlin, Gelfand and Smith 1992).
"""

from dataclasses import replace
from typing import Self

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.elimination.base import Elimination, chunks, open_variables
from bayesevidence.graph import FUNCTIONS, Expr, Program
from bayesevidence.graph import expr as ex
from bayesevidence.graph.selection import substituted
from bayesevidence.graph.sums import Addends, decompose, recomposed
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.target import Target, Variable
from bayesevidence.wording import counted

FEWEST_STATES = 17  # Fewer are enumerated.
MAX_STATES = 10**7
STATE_WORK = 20  # Rough nanoseconds for one state's sums.
NEVER = -1  # In place of the state at which an element changes.
MONOTONE = {"input", "take", "broadcast", "to_int", "to_float", "neg", "add", "sub", "mul"}


def is_threshold(node: Expr) -> bool:
    """Whether this compares constants with something that only rises or falls with one input."""
    if node.op not in ("gt", "ge") or node.size == 1:
        return False
    varying = [each for each in ex.in_order([node]) if each.sources]
    return (
        all(each.op in MONOTONE for each in varying[:-1])
        and all(sum(bool(arg.sources) for arg in each.args) <= 1 for each in varying)
        and all(each.args[0].size == 1 for each in varying if each.op == "take")
    )


def changes(exprs: list[Expr], x: Expr, states: np.ndarray) -> dict[Expr, np.ndarray]:
    """The state at which each element changes, for the nodes whose elements change only once."""
    found: dict[Expr, np.ndarray] = {}
    for node in ex.in_order(exprs):
        args = [arg for arg in node.args if arg.sources & x.sources]
        if node.sources == x.sources and is_threshold(node):
            found[node] = first_changed(node, x, states)
        elif not (args and all(arg in found for arg in args)):
            continue
        elif node.op == "take":
            found[node] = found[args[0]].ravel()[node.data]
        elif node.op == "concat":
            found[node] = np.hstack([found.get(arg, np.full(arg.size, NEVER)) for arg in node.args])
        elif node.op in FUNCTIONS or node.op == "broadcast":
            spread = np.array([np.broadcast_to(found[arg], node.shape) for arg in args])
            if ((spread == spread.max(0)) | (spread == NEVER)).all():
                found[node] = spread.max(0)
    return found


def first_changed(threshold: Expr, x: Expr, states: np.ndarray) -> np.ndarray:
    """How many states leave each element as it is in the first, by bisection.

    Every element is given a change point of its own, so that all are bisected at once.
    """

    def at(values: np.ndarray | float, node: Expr = threshold) -> np.ndarray:
        if node is x or not node.sources:
            return np.asarray(values) if node is x else node.data
        if node.op in ("take", "broadcast"):
            return at(values, node.args[0])
        return FUNCTIONS[node.op].evaluate(*(at(values, arg) for arg in node.args))

    low = np.zeros(threshold.shape, int)
    high = np.full(threshold.shape, states.size)
    while (low < high).any():
        middle = np.minimum((low + high) // 2, states.size - 1)
        same = at(states[middle]) == at(states[0])
        low = np.where(same, middle + 1, low)
        high = np.where(same, high, middle)
    return low


class ChangePoint(Elimination):
    """Sums over one discrete value that the rows are only compared with."""

    def __init__(self, target: Target, variable: Variable) -> None:
        super().__init__(target, variable.coordinates)
        x = variable.input
        least, greatest = target.support[self.inner[0]]
        self.states = np.arange(least, greatest + 1)
        self.description = f"{counted(1, 'change point')} ({variable.name}) by cumulative sums"
        parts = decompose(self.local.terms)
        found = changes([part.expr for some in parts for part in some], x, self.states)
        # What does not simply step, such as the prior, is evaluated in every state.
        leaves, invalid = ([part for part in some if part.expr not in found] for some in parts)
        self._others = Program([recomposed(leaves, invalid, 1)], self.inner)
        stepping = [[part for part in some if part.expr in found] for some in parts]

        def by_change(value: float) -> Expr:
            """With x at this value, the sum of the rows that change at each state."""
            held = {x: ex.constant(np.full(x.shape, value))}
            exprs = iter(substituted([part.expr for some in stepping for part in some], held))
            leaves, invalid = (
                [replace(part, expr=next(exprs), rows=place(part)) for part in some]
                for some in stepping
            )
            simpler, more = decompose(leaves)
            return recomposed(simpler, invalid + more, self.states.size + 1)

        def place(part: Addends) -> np.ndarray:
            return np.ravel(found[part.expr])[part.columns].clip(0)

        self.is_stepping = any(stepping)
        self._sides = Program([by_change(least), by_change(greatest)] if self.is_stepping else [])

    @classmethod
    def find(cls, target: Target) -> Self | None:
        scalars = (each for each in open_variables(target, discrete=True) if each.input.size == 1)
        for each in sorted(scalars, key=lambda each: -np.ptp(target.support[each.input.data])):
            fits = FEWEST_STATES <= np.ptp(target.support[each.input.data]) + 1 <= MAX_STATES
            if fits and (found := cls(target, each)).is_stepping:
                return found
        return None

    @property
    def work(self) -> float:
        return self._sides.work + self.states.size * (self._others.work_per_value + STATE_WORK)

    def _table(self, points: np.ndarray) -> np.ndarray:
        """The log density in each state."""
        spend(len(points) * self.states.size * STATE_WORK)
        before, after = self._sides(points)
        states = np.broadcast_to(self.states[:, None], (len(points), self.states.size, 1))
        others = self._others(points, states)[0][..., 0]
        return others + after[:, :-1].cumsum(1) + before[:, :0:-1].cumsum(1)[:, ::-1]

    def marginal(self, points: np.ndarray) -> np.ndarray:
        tables = map(self._table, chunks(points, self.states.size))
        return np.concatenate([log_sum_exp(table, 1) for table in tables])

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        drawn = points.copy()
        for chunk in chunks(drawn, self.states.size):
            table = self._table(chunk)
            chosen = np.argmax(table + rng.gumbel(size=table.shape), 1)
            chunk[:, self.inner] = self.states[chosen, None]
        return drawn, np.zeros(len(points))
