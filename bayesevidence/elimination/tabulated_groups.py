"""Integrate out groups of indicators and two continuous values, from one table of likelihoods.

If the other parameters θ enter only through priors that all groups share, a group's integral is

    Σ_states exp(offset(θ)) Σ_ij a_i(θ) L_ij b_j(θ),

where a and b are the priors along two axes, and L is the group's likelihood on their lattice. L is
computed once, as in fixed-point quadrature (Bock and Aitkin 1981), so a point costs a matrix
product. No modes are needed, which suits mixtures, plateaus and kinks.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.elimination.base import Elimination, chunks
from bayesevidence.elimination.discrete import States
from bayesevidence.elimination.likelihood_lattice import (
    N_AXES,
    Lattice,
    Table,
    is_smooth,
    placed_at,
    scaled,
)
from bayesevidence.elimination.partition import GroupSet, find_groups
from bayesevidence.elimination.shared_grid import MAX_EDGE
from bayesevidence.elimination.state_sums import in_each_state
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph import Expr, Program
from bayesevidence.graph import expr as ex
from bayesevidence.graph.program import DENSE_WORK
from bayesevidence.graph.signature import same_rows, signatures
from bayesevidence.graph.sums import Addends, weighted_sum
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.target import Target
from bayesevidence.wording import counted, listed

N_NODES = (96, 192)  # Of the coarse and the fine table, along each axis.
N_BETWEEN = (8, 64, 512)  # Nodes for a narrow prior, for each of the fine table's.
MAX_ENTRIES = 2**24  # In one table.
NEGLIGIBLE = 20.0  # Nats below any integral, at which a node is left out of a shifted table.
N_PRIOR_DRAWS = 200  # They give the first centres and scales.
MAX_ZOOMS = 6
LARGEST_ZOOM = 8
DEEPEST = (
    200.0  # Nats below the product of its factors' peaks, where an integral nears their floor.
)
ENTRY_WORK = 15  # Rough nanoseconds to scale and store one entry of a table or a prior.
POINTS_PER_SHIFT = 64  # Where draws need not give independent corrections.
N_TUNING = 6
LOOSER = 5  # Multiplies the tolerance, as the fine table costs four times as much.
LARGER_BLOCK = 16  # Than is usual, since each block reads the whole table.

# The nodes' masses (state, axis, point, node) as shares of the greatest, and its log.
Priors = tuple[np.ndarray, np.ndarray]


class StateTerms:
    """The terms of one state: an offset for each group, the two priors, and the likelihoods."""

    def __init__(self, parts: dict[int, GroupSet], nodes: list[Expr]) -> None:
        """`parts` is keyed by the sources of the axes that its terms belong to."""
        n_groups = parts[0].counts.size
        self.offsets = Program([weighted_sum(parts[0].terms, n_groups)])
        firsts = (parts[x.sources].merged(np.zeros(n_groups, int)) for x in nodes)
        self.priors = [
            Program([weighted_sum(each.terms)], np.array([x.data.start]))
            for each, x in zip(firsts, nodes, strict=True)
        ]
        self.likelihood = parts[ex.sources_of(nodes)].terms

    @classmethod
    def of(cls, target: Target, groups: GroupSet, nodes: list[Expr]) -> Self | None:
        """None unless whatever reads both θ and an axis is the same for all groups."""
        both = ex.sources_of(nodes)
        terms: dict[int, list[Addends]] = {0: [], both: []} | {x.sources: [] for x in nodes}
        for term in groups.terms:
            axes = term.expr.sources & both
            if axes and (axes == both or not is_shared(term, groups.counts.size, target.dim)):
                if term.expr.sources != axes:
                    return None
                axes = both
            terms[axes].append(term)
        return cls({key: replace(groups, terms=own) for key, own in terms.items()}, nodes)


def is_shared(term: Addends, n_groups: int, dim: int) -> bool:
    inputs = np.random.default_rng(0).random((2, dim))
    return not same_rows([term], n_groups, inputs).any()


def log_sums(lattice: Lattice, shares: np.ndarray, tables: list[Table]) -> np.ndarray:
    """The log integrals (state, point, group), as if each factor's greatest value were one."""
    sums = [table.integrals(lattice, *own) for table, own in zip(tables, shares, strict=True)]
    # Far into a likelihood's tail, interpolation can dip below zero.
    return np.log(np.abs(sums))


class TabulatedGroups(Elimination):
    """Integrates out such groups. Where no table resolves the priors, `marginal` is NaN."""

    exact = False
    check = "a lattice over each group's whole range"

    def __init__(
        self,
        target: Target,
        states: States,
        smooth: np.ndarray,
        nodes: list[Expr],
        terms: list[StateTerms],
        rest: list[Addends],
    ) -> None:
        super().__init__(target, np.hstack([states.columns, smooth]).ravel(), rest)
        self.states = states
        self.smooth = smooth
        self.nodes = nodes
        self.terms = terms
        self.n_groups = len(smooth)
        self.level = 0
        self._tables: dict[int, list[Table]] = {}
        # States that differ only in their priors share a table.
        self._table_of = self._distinct_likelihoods()
        varied = np.array([x.data.start for x in nodes])
        self._likelihoods = {
            state: Program([weighted_sum(terms[state].likelihood, self.n_groups)], varied)
            for state in set(self._table_of)
        }
        names = listed(target.names(self.inner))
        self.description = f"{counted(self.inner.size, 'group effect')} ({names}) from a table"

    def _distinct_likelihoods(self) -> list[int]:
        """For each state, the first that has the same likelihood."""
        inputs = np.random.default_rng(0).random(self.target.dim)
        keys = [signatures(each.likelihood, self.n_groups, inputs).tobytes() for each in self.terms]
        return list(map(keys.index, keys))

    @classmethod
    @np.errstate(all="ignore")
    def find(cls, target: Target) -> Self | None:
        if not any(each.support and each.input.size > 1 for each in target.variables):
            return None
        sets, rest = find_groups(target)
        if len(sets) != 1:
            return None
        (groups,) = sets
        discrete = target.discrete[groups.members[0]]
        smooth = groups.members[:, ~discrete]
        inputs = [x.input for x in target.variables if x.name in target.names(smooth.ravel())]
        inputs.sort(key=lambda x: x.data.start)
        is_pair = [x.size for x in inputs] == [len(smooth)] * N_AXES == [len(x) for x in smooth.T]
        fits = N_NODES[1] ** N_AXES * len(smooth) <= MAX_ENTRIES
        if not (discrete.any() and is_pair and fits):
            return None
        states = States(target, groups.members[:, discrete])
        nodes, at_nodes = groups.at_shared_values(inputs)
        by_state = in_each_state(target, at_nodes, states) or []
        found = [StateTerms.of(target, replace(groups, terms=each), nodes) for each in by_state]
        terms = [each for each in found if each]
        suits = terms and len(terms) == len(found)
        return cls(target, states, smooth, nodes, terms, rest) if suits else None

    def _shape(self, state: int, n: int) -> list[int]:
        """The lengths of the axes of this state's table."""
        (likelihood,) = self._likelihoods[self._table_of[state]].outputs
        return [n if likelihood.sources & x.sources else 1 for x in self.nodes]

    @property
    def work(self) -> float:
        n = N_NODES[self.level]
        entries = sum(math.prod(self._shape(state, n)) for state in range(len(self.terms)))
        priors = sum(x.work_per_value + ENTRY_WORK for each in self.terms for x in each.priors)
        return DENSE_WORK * entries * self.n_groups + n * priors

    @property
    def draw_work(self) -> float:
        n = N_NODES[self.level]
        return sum(
            math.prod(self._shape(state, n)) * (each.work_per_value + ENTRY_WORK * self.n_groups)
            for state, each in self._likelihoods.items()
        )

    @cached_property
    def _lattices(self) -> list[Lattice]:
        """From coarse to fine. They start on the prior, and close in on the likelihoods."""
        draws = self.target.guess(N_PRIOR_DRAWS, np.random.default_rng(0))[:, self.smooth]
        placement = placed_at(draws.reshape(-1, N_AXES).T)
        for _ in range(MAX_ZOOMS):
            coarse, fine = (Lattice(placement, n) for n in N_NODES)
            found = (each.peaks() for each in self._tabulated(coarse))
            if not (rough := [(peaks, is_fine) for peaks, is_fine in found if not is_fine.all()]):
                return [coarse, fine, *(replace(fine, n_between=n) for n in N_BETWEEN)]
            peaks, is_fine = rough[0]
            closer = placed_at(np.take_along_axis(coarse.nodes, peaks, 1))
            closer[1] = closer[1].clip(placement[1] / LARGEST_ZOOM, placement[1])
            placement = np.where(is_fine, placement, closer)
        names = listed(self.target.names(self.smooth.ravel()))
        raise UnsuitableError(f"No one lattice resolves every group's likelihood of {names}.")

    def _tabulated(self, lattice: Lattice) -> list[Table]:
        """One table for each state."""
        tables = {}
        for state, likelihood in self._likelihoods.items():
            shape = self._shape(state, lattice.length)
            lines = (each[:n] for each, n in zip(lattice.table_nodes, shape, strict=True))
            nodes = np.stack(np.meshgrid(*lines, indexing="ij"), -1).reshape(1, -1, N_AXES)
            spend(ENTRY_WORK * math.prod(shape) * self.n_groups)
            shares, top = scaled(likelihood(self.target.start[None], nodes)[0][0], 0)
            tables[state] = Table(shares.reshape(*shape, -1), top)
        return [tables[each] for each in self._table_of]

    def _kept_tables(self, lattice: Lattice) -> list[Table]:
        if lattice.n_nodes not in self._tables:
            self._tables[lattice.n_nodes] = self._tabulated(lattice)
        return self._tables[lattice.n_nodes]

    def _priors(self, points: np.ndarray, lattice: Lattice) -> Priors:
        values = np.repeat(lattice.nodes[:, None, :, None], len(points), axis=1)
        spend(ENTRY_WORK * values.size * len(self.terms))
        logs = [
            [prior(points, own)[0][..., 0] for prior, own in zip(each.priors, values, strict=True)]
            for each in self.terms
        ]
        return scaled(np.array(logs) + lattice.log_weights[:, None], -1)

    def _masses(
        self, points: np.ndarray, lattice: Lattice, priors: Priors, tables: list[Table]
    ) -> np.ndarray:
        """The log integrals, shaped (state, point, group)."""
        shares, tops = priors
        logs = log_sums(lattice, shares, tables)
        offsets = np.array([each.offsets(points)[0] for each in self.terms])
        masses = logs + offsets + tops.sum(1)[..., None] + [each.top[None] for each in tables]
        is_floored = np.take_along_axis(logs, masses.argmax(0)[None], 0) < -DEEPEST
        return np.where(is_floored, np.nan, masses)

    def _resolved(self, points: np.ndarray) -> Iterator[tuple[np.ndarray, Lattice, Priors]]:
        """Some rows of the points, the first lattice that resolves their priors, and those."""
        is_left = np.ones(len(points), bool)
        for lattice in self._lattices[self.level :]:
            if not is_left.any():
                return
            width = max(lattice.length * self.n_groups, lattice.nodes.size * len(self.terms))
            for rows in chunks(np.flatnonzero(is_left), width / LARGER_BLOCK):
                shares, tops = self._priors(points[rows], lattice)
                is_inside = shares[..., [0, -1]].sum(-1) < MAX_EDGE * shares.sum(-1)
                is_covered = (is_inside | (tops == -np.inf)).all((0, 1))
                is_good = is_covered & is_smooth(shares).all((0, 1))
                is_left[rows] = is_covered & ~is_good
                if is_good.any():
                    yield rows[is_good], lattice, (shares[:, :, is_good], tops[..., is_good])

    @np.errstate(all="ignore")
    def marginal(self, points: np.ndarray) -> np.ndarray:
        totals = np.full(len(points), np.nan)
        for rows, lattice, priors in self._resolved(points):
            masses = self._masses(points[rows], lattice, priors, self._kept_tables(lattice))
            totals[rows] = log_sum_exp(masses, 0).sum(1)
        return totals

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(points, rng, 1)

    def quick_draw(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._draw(points, rng, POINTS_PER_SHIFT)

    @np.errstate(all="ignore")
    def _draw(
        self, points: np.ndarray, rng: np.random.Generator, n_sharing: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """From lattices that are shifted at random, each over the priors of so many points."""
        drawn = points.copy()
        totals = np.full(len(points), np.nan)
        for resolved, fixed, (shares, _) in self._resolved(points):
            least = log_sums(fixed, shares, self._kept_tables(fixed)).min(-1)
            is_needed = (shares >= np.exp(least.clip(max=0) - NEGLIGIBLE)[:, None, :, None]).any(0)
            for start in range(0, resolved.size, n_sharing):
                some = slice(start, start + n_sharing)
                rows = resolved[some]
                lattice = fixed.around(is_needed[:, some].any(1), rng)
                tables = self._tabulated(lattice)
                priors = self._priors(points[rows], lattice)
                masses = self._masses(points[rows], lattice, priors, tables)
                totals[rows] = log_sum_exp(masses, 0).sum(1)
                states = np.argmax(masses + rng.gumbel(size=masses.shape), 0)
                drawn[rows[:, None, None], self.states.columns] = self.states.values(states)
                for at, state in itertools.product(range(rows.size), range(len(tables))):
                    groups = np.flatnonzero(states[at] == state)
                    values = tables[state].draw(lattice, priors[0][state, :, at], groups, rng)
                    drawn[rows[at], self.smooth[groups]] = values
        return drawn, totals - self.marginal(points)

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        """Take the fine table if a shift of the coarse one matters, as it does beside a kink."""
        if not self.level:
            errors = self.draw(points[:N_TUNING], rng)[1]
            self.level = int((np.abs(errors) > LOOSER * tolerance).any())

    def refine(self) -> bool:
        was_coarse = not self.level
        self.level = 1
        return was_coarse
