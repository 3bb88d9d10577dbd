"""Integrate single-valued groups on one grid that they all share (Bock and Aitkin 1981).

What depends on a group only through its value, such as an item's response curve, is then computed
once for each node and not once for each group. No modes are needed either. The grid vouches for
itself at each point, which it can because each group's density is log-concave.
"""

import copy
import math
from typing import Self

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.elimination.base import chunks
from bayesevidence.elimination.partition import GroupSet
from bayesevidence.graph import expr as ex
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.selection import substituted
from bayesevidence.graph.sums import weighted_sum
from bayesevidence.numerics.modes import Modes
from bayesevidence.target import Target

SPACING = 1.0  # In standard deviations of the narrowest group.
REACH = 6.0  # In each group's own.
TYPICAL_NODES = 30
MAX_NODES = 200
# Where the grid fails, one is tried with so many times the nodes, and this much more on each side.
LARGER_NODES = 5
LARGER_REACH = 0.3
MASS_WORK = 5  # Rough nanoseconds to add up and check one node of one group.
# A normal density's sum of squared shares is this at a spacing of 1.4, where the error is 1e-4.
MAX_CONCENTRATION = 0.395
MAX_EDGE = 2e-5  # The share of the first and last nodes.


class SharedGrid:
    """The trapezoid rule for groups that are the elements of one variable, x."""

    def __init__(self, target: Target, groups: GroupSet, x: ex.Expr) -> None:
        self.target = target
        self.counts = groups.counts
        node = ex.parameter(x.data.start, (), x.sources.bit_length() - 1)
        exprs = substituted([part.expr for part in groups.terms], {x: ex.broadcast(node, x.shape)})
        self.density = weighted_sum(groups.with_exprs(exprs), self.counts.size)
        self._varied = np.array([x.data.start])
        self._density = Program([self.density], self._varied)
        self.nodes = np.zeros(0)
        self._larger: SharedGrid | None = None

    @classmethod
    def of(cls, target: Target, groups: GroupSet) -> Self | None:
        first = groups.members[0, 0]
        x = next(each.input for each in target.variables if first in each.coordinates)
        inside = (groups.members >= x.data.start) & (groups.members < x.data.stop)
        return cls(target, groups, x) if inside.all() and groups.counts.sum() == x.size else None

    @property
    def work(self) -> float:
        per_node = self._density.work_per_value + MASS_WORK * self.counts.size
        return self._density.work + (self.nodes.size or TYPICAL_NODES) * per_node

    def cover(self, modes: Modes) -> None:
        """Span these modes, finely enough for the narrowest."""
        places = modes.points[modes.converged]
        widths = modes.widths[modes.converged]
        if places.size:
            low = (places - REACH * widths).min()
            high = (places + REACH * widths).max()
            n = math.ceil((high - low) / (SPACING * widths.min())) + 1
            self.nodes = np.linspace(low, high, min(n, MAX_NODES))
            self._larger = larger = copy.copy(self)
            larger._larger = None
            margin = LARGER_REACH * (high - low)
            larger.nodes = np.linspace(low - margin, high + margin, LARGER_NODES * self.nodes.size)

    def _shares(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' shares (point, node, group), and the log integrals, or NaN if unresolved."""
        spend(len(points) * self.nodes.size * self.counts.size * MASS_WORK)
        (shares,) = self._density(points, self._values(points))
        top = shares.max(1, keepdims=True)
        shares -= top
        total = np.exp(shares, out=shares).sum(1, keepdims=True)
        shares /= total
        resolved = np.einsum("png,png->pg", shares, shares) < MAX_CONCENTRATION
        resolved &= shares[:, 0] + shares[:, -1] < MAX_EDGE
        logs = (top + np.log(total * (self.nodes[1] - self.nodes[0])))[:, 0] @ self.counts
        return shares, np.where(resolved.all(1), logs, np.nan)

    def _values(self, points: np.ndarray) -> np.ndarray:
        return np.broadcast_to(self.nodes[:, None], (len(points), self.nodes.size, 1))

    def _chunks(self, points: np.ndarray) -> list[np.ndarray]:
        return chunks(points, self.nodes.size * self.counts.size)

    def marginal(self, points: np.ndarray) -> np.ndarray:
        """The sum of the groups' log integrals, or NaN where the grid does not suit them all."""
        logs = np.concatenate([self._shares(chunk)[1] for chunk in self._chunks(points)])
        if self._larger and (missed := np.isnan(logs)).any():
            logs[missed] = self._larger.marginal(points[missed])
        return logs

    def gradient(self, points: np.ndarray, program: Program) -> np.ndarray:
        """Its gradient by Fisher's identity, with NaN in the same places."""
        means = []
        for chunk in self._chunks(points):
            shares, logs = self._shares(chunk)
            (gradients,) = program(chunk, np.dstack([self._values(chunk), shares * self.counts]))
            means.append(gradients.sum(1) + 0 * logs[:, None])
        found = np.concatenate(means)
        if self._larger and (missed := np.isnan(found).any(1)).any():
            found[missed] = self._larger.gradient(points[missed], program)
        return found

    def gradient_program(self, neighbours: list[ex.Expr]) -> Program:
        return weighted_gradient(self.target, self.density, self._varied, neighbours)


def weighted_gradient(
    target: Target, density: ex.Expr, varied: np.ndarray, neighbours: list[ex.Expr]
) -> Program:
    """Computes the gradient of the groups' densities, each times a weight that follows `varied`."""
    weights = ex.parameter(target.dim, density.shape, target.unused_bit)
    varied = np.append(varied, target.dim + np.arange(density.size))
    return Program([ex.concat(gradient([density], [weights], neighbours))], varied)
