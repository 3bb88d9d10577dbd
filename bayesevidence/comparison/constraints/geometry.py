"""Where linear conditions hold: whether anywhere, and which points of a sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy import optimize

from bayesevidence.comparison.constraints.encompassing import Encompassing, as_matrix
from bayesevidence.comparison.constraints.text import Condition
from bayesevidence.graph import Expr, Program
from bayesevidence.graph.expr import Bounds
from bayesevidence.sampling.region import Region

# In a condition's own unit.
TIED = 1e-12  # A contrast of discrete values that is so small is zero.
SLIVER = 1e-14  # Rounding can leave so thin a gap between hypotheses that meet.
LEAST_MARGIN = 1e-9  # Of the largest constant.
MAX_PIECES = 32
Conditions = Sequence[Condition]


class Polyhedra:
    """Decides by linear programming whether some conditions can hold together.

    It knows their elements' ranges and linear relations only, so a True may be wrong but a False
    is not.
    """

    def __init__(self, model: Encompassing, conditions: Conditions) -> None:
        elements = sorted({element for each in conditions for element in each.contrast.weights})
        self.relations = [Condition(each, "=") for each in model.relations(elements)]
        self.ranges = {name: model.bounds(name) for name in {name for name, _ in elements}}

    def allow(self, held: Conditions, failed: Sequence[Conditions] = ()) -> bool:
        """Whether some values meet all that is `held`, and break each set in `failed`."""
        if held and not _is_feasible([*self.relations, *held], self.ranges):
            return False
        if not failed:
            return True
        first, *rest = failed
        if not _is_feasible([*self.relations, *held, *first], self.ranges):
            return self.allow(held, rest)
        return any(
            self.allow([*held, *first[:place], opposite], rest)
            for place, condition in enumerate(first)
            for opposite in condition.opposites()
        )


def _is_feasible(conditions: Conditions, ranges: dict[str, Bounds]) -> bool:
    """A linear programme finds the widest margin by which the strict inequalities can hold."""
    elements, weights, constants = as_matrix([each.contrast for each in conditions])
    largest = abs(weights).max(axis=1).toarray().ravel()
    unit = np.abs(constants / largest).max() or 1.0
    is_equality = np.array([each.relation == "=" for each in conditions])
    is_strict = [each.is_strict for each in conditions]
    rows = np.column_stack([-weights.toarray() / largest[:, None], is_strict])
    limits = constants / largest / unit
    found = optimize.linprog(
        np.append(np.zeros(len(elements)), -1),
        A_ub=rows[~is_equality],
        b_ub=limits[~is_equality],
        A_eq=rows[is_equality],
        b_eq=limits[is_equality],
        bounds=[*((ranges[n].low / unit, ranges[n].high / unit) for n, _ in elements), (0, 1)],
    )
    return bool(found.success and -found.fun > LEAST_MARGIN)


def classified(model: Encompassing, conditions: Conditions) -> list[Condition]:
    """The conditions, each marked with whether it can tie, and with its unit."""
    marked = (replace(each, can_tie=model.can_tie(each.contrast)) for each in conditions)
    return [replace(each, unit=model.unit(each.contrast, each.can_tie)) for each in marked]


def _rounded_ties(program: Program, conditions: Conditions) -> Callable[[np.ndarray], np.ndarray]:
    """Marks the points at which a continuous contrast is exactly zero."""
    continuous = np.array([not each.can_tie for each in conditions])
    return lambda points: ((program(points)[0] == 0) & continuous).any(1)


def _failures(values: np.ndarray, conditions: Conditions) -> tuple[np.ndarray, np.ndarray]:
    """Whether each condition holds at each point, and by how much it fails (or, if < 0, holds)."""
    relations = np.array([each.relation for each in conditions])
    tied = np.abs(values) <= TIED * np.array([each.can_tie * each.unit for each in conditions])
    holds = np.where(tied, relations != ">", (values > 0) & (relations != "="))
    return holds, np.where(relations == "=", np.abs(values), -values)


def where_all_hold(values: Expr, conditions: Conditions) -> Region:
    """The region of a hypothesis, given its conditions' contrasts."""
    program = Program([values])

    def test(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        holds, failures = _failures(program(points)[0], conditions)
        return holds.all(1), failures.clip(0).sum(1, keepdims=True)

    return Region(values.sources, test, rounded_ties=_rounded_ties(program, conditions))


def where_none_holds(values: Expr, hypotheses: Sequence[Conditions], model: Encompassing) -> Region:
    """The complement of some hypotheses, with a piece for each condition that can fail in it."""
    conditions = [each for hypothesis in hypotheses for each in hypothesis]
    continuous = np.array([not each.can_tie for each in conditions])
    slivers = SLIVER * np.array([each.unit for each in conditions])
    starts = np.cumsum([0, *map(len, hypotheses[:-1])])
    polyhedra = Polyhedra(model, conditions)
    exits = [
        place
        for place, condition in enumerate(conditions)
        if any(polyhedra.allow([each], hypotheses) for each in condition.opposites())
    ]
    pieces = np.array_split(exits, min(len(exits), MAX_PIECES))
    program = Program([values])

    def test(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        holds, failures = _failures(program(points)[0], conditions)
        holds |= continuous & (failures < slivers)
        depths = np.where(holds, np.abs(failures), 0.0)
        outside = ~np.logical_and.reduceat(holds, starts, axis=1).any(1)
        to_leave = np.minimum.reduceat(depths, starts, axis=1).sum(1)
        return outside, np.stack([to_leave + depths[:, each].min(1) for each in pieces], 1)

    return Region(values.sources, test, len(pieces), _rounded_ties(program, conditions))
