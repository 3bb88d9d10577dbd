"""Predict held-out rows of independent groups, by quadrature over each group's latent values.

A fold changes only the groups that it holds rows of, each by the ratio of its integrals with and
without those rows. One table of log likelihoods, by node and row, gives every such integral.
"""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from bayesevidence.elimination.partition import GroupSet
from bayesevidence.elimination.predictive import RULED_OUT, Folds, Predictive, Scores
from bayesevidence.graph.expr import concat, take
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import Addends, weighted_sum
from bayesevidence.numerics import rules
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.target import Target

if TYPE_CHECKING:
    from bayesevidence.elimination.groups import GroupIntegral, Groups

TOLERANCE = 2e-3  # How far two rules may differ in a score, and in the sum of all.
MAX_WIDTH = 2**23  # Nodes times rows, at one point.
FLOOR = 10 * RULED_OUT  # Above it, a row can be subtracted from its group's sum without loss.


def priors_and_owners(target: Target, groups: GroupSet) -> tuple[list[Addends], np.ndarray]:
    """The groups' prior terms, and each observation's group, or -1."""
    owners = {x.log_likelihood: np.full(x.log_likelihood.size, -1) for x in target.observations}
    for part in groups.terms:
        if part.expr in owners:
            owners[part.expr][part.columns] = part.rows
    priors = [part for part in groups.terms if part.columns.size and part.expr not in owners]
    return priors, np.concatenate([owners[x.log_likelihood] for x in target.observations])


class GroupRows:
    """The rows of one set of groups, at each group's quadrature nodes.

    Leaving rows out only widens a group's posterior, so one wide rule serves every fold.
    A *cell* is the rows that one fold holds out of one group.
    """

    def __init__(self, target: Target, groups: GroupSet, integral: "GroupIntegral") -> None:
        priors, owners = priors_and_owners(target, groups)
        self.places = np.argsort(owners, kind="stable")[np.count_nonzero(owners < 0) :]
        self.groups, self.starts, self.sizes = np.unique(
            owners[self.places], return_index=True, return_counts=True
        )
        terms = [each.log_likelihood for each in target.observations]
        outputs = [weighted_sum(priors, integral.n_groups), take(concat(terms), self.places)]
        self.integral = integral
        self.program = Program(outputs, integral.varied)
        self.level = max(integral.level, rules.FIRST_LATTICE)

    def gaussian_level(self, level: int) -> int:
        """With one row to a group, only the whole integral is needed, and that is Gaussian."""
        return level if self.sizes.max(initial=0) > 1 else 0

    def width(self, level: int) -> int:
        integral = self.integral
        inner = rules.n_nodes(self.gaussian_level(level), integral.gaussian.shape[1])
        return int(
            integral.states.count * rules.n_nodes(level, integral.k) * inner * self.places.size
        )

    def hold_out(self, places: np.ndarray, folds: np.ndarray) -> bool:
        """Form cells from entries at these places in `Target.pointwise`, which are in these folds.

        The `entries` that are in this set, and their `rows` in it, are sorted by `cell`. Gives
        whether there are any.
        """
        rows = pd.Index(self.places).get_indexer(places)
        keys = folds * self.groups.size + np.searchsorted(self.starts, rows, "right") - 1
        keys[rows < 0] = -1
        self.entries = np.argsort(keys, kind="stable")[np.count_nonzero(rows < 0) :]
        self.rows = rows[self.entries]
        keys, self.firsts, self.cell, sizes = np.unique_all(keys[self.entries])
        self.group = keys % self.groups.size
        self.is_emptied = sizes == self.sizes[self.group]
        return bool(keys.size)

    def scores(self, points: np.ndarray, level: int) -> Scores:
        """Of each cell and each of its rows, given the rest of the group."""
        expanded, values, log_weights = self.integral.nodes(
            points, level, self.gaussian_level(level)
        )
        prior, rows = self.program(expanded, values)
        rows = np.fmax(rows, FLOOR).reshape(len(points), -1, self.places.size)
        prior = np.fmax(prior + log_weights, -np.inf).reshape(*rows.shape[:2], -1)
        masses = prior[..., self.groups] + np.add.reduceat(rows, self.starts, -1)
        whole = log_sum_exp(masses, 1)[:, self.group]
        rows = rows[..., self.rows]
        masses = masses[..., self.group] - np.add.reduceat(rows, self.firsts, -1)
        # A group with no rows left has only its prior, whose tails the rule need not reach.
        training = np.where(self.is_emptied, 0.0, log_sum_exp(masses, 1))
        with_row = log_sum_exp(masses[..., self.cell] + rows, 1)
        return whole - training, with_row - training[:, self.cell]

    def calibrate(self, points: np.ndarray) -> None:
        """Refine the rule until the next agrees. The cells on which they differ are `unsure`."""
        coarse: list[np.ndarray | float] = [np.inf, np.inf]
        first = min(self.level, rules.N_LEVELS - 2)
        for level in range(first, rules.N_LEVELS):
            if level > first + 1 and self.width(level) > MAX_WIDTH:
                break
            found = [self.scores(point[None], level) for point in points]
            fine = [np.concatenate(each) for each in zip(*found, strict=True)]
            gaps = [np.abs(a - b).mean(0) for a, b in zip(fine, coarse, strict=True)]
            worst = np.maximum(gaps[0], np.maximum.reduceat(gaps[1], self.firsts))
            self.unsure = ~(worst < TOLERANCE)
            # Rows that are alike have like errors, which add up.
            totals = [abs((a - b).mean(0).sum()) for a, b in zip(fine, coarse, strict=True)]
            if not self.unsure.any() and max(totals) < TOLERANCE:
                break
            self.level = level
            coarse = [*fine]


class LatentGroups(Predictive):
    """Rows in groups that are independent given the other parameters."""

    how = "independent groups, with their latent values integrated out"

    def __init__(self, groups: "Groups", places: np.ndarray) -> None:
        super().__init__(groups.target, places)
        self.inner = groups.inner
        pairs = zip(groups.sets, groups.integrals, strict=True)
        self.sets = [GroupRows(groups.target, *pair) for pair in pairs]
        self.width += sum(each.width(each.level) for each in self.sets)

    def calibrate(self, points: np.ndarray, folds: Folds) -> None:
        self._held = [x for x in self.sets if x.hold_out(self.places[folds.rows], folds.owners)]
        for each in self._held:
            each.calibrate(points)
        self.width = self.target.n_observations + sum(s.width(s.level) for s in self.sets)

    def scores(self, points: np.ndarray, folds: Folds) -> Scores:
        each = super().scores(points, folds)[1]
        # What each entry adds to its fold's score: a cell's first row carries the whole cell.
        shares = each.copy()
        for held in self._held:
            by_cell, by_row = held.scores(points, held.level)
            shares[:, held.entries] = 0.0
            shares[:, held.entries[held.firsts]] = np.where(held.unsure, np.nan, by_cell)
            each[:, held.entries] = np.where(held.unsure[held.cell], np.nan, by_row)
        return np.add.reduceat(shares, folds.starts, axis=1), each
