"""Enumeration: sum over every combination of a few discrete coordinates, m(θ) = Σ_k p(θ, k)."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesevidence.budget import spend
from bayesevidence.elimination.base import Elimination
from bayesevidence.graph import Expr, Program
from bayesevidence.graph.sums import addends, weighted_sum
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.target import Target, Variable
from bayesevidence.wording import counted, listed

MAX_STATES = 2**16
MAX_COORDINATES = 16
STATE_WORK = 20  # Rough nanoseconds to set up one state.
CHUNK = 2**18  # Points × states × coordinates that are held at once.
N_RANGE_DRAWS = 1000  # Prior draws that show the range of an unbounded count.
MAX_FIRST_STATES = 1000  # To either side of their median.
LEAST_MARGIN = 4  # States beyond that range.
MAX_SCOUTS = 48
FARTHEST_SCOUT = 1e9  # Further out, differences of log-gamma functions are lost in rounding.
RUGGED = ("Mixture", "CustomDist", "Potential", "StudentT", "Cauchy")
N_SCANNED = 400  # States to either side: so many in a row, and as many further and further apart.
MAX_SCANNED = 2**21
RISING = 0.1  # Nats from one state to the next, which shows a second peak however low they are.
MAX_SLICES = 32
SPILLING = 8  # How much dearer a sum is for going on in the tails.
NEGLIGIBLE = 9.0  # Nats below the sum.
TAILS_CHECK = "the tail of each sum"
Tables = Callable[[np.ndarray, "States"], Iterator[np.ndarray]]


def rugged_terms(target: Target, x: Variable) -> list[Expr]:
    """Those that may have a peak far from the draws of a count, with nothing rising on the way."""
    rows = [
        each.log_likelihood
        for each in target.observations
        if each.family in RUGGED and each.log_likelihood.sources & x.input.sources
    ]
    if x.input.size == 1:
        rows = [weighted_sum([addends(each)]) for each in rows]
    terms = [x.log_prior] * (x.family in RUGGED) + rows
    return [each for each in terms if max(each.size, x.input.size) * N_SCANNED < MAX_SCANNED]


def remote_peaks(target: Target, columns: np.ndarray, middle: np.ndarray) -> np.ndarray:
    """States at the local maxima of those terms, however rare the prior's draws are there."""
    steps = np.union1d(np.geomspace(1, FARTHEST_SCOUT, N_SCANNED).round(), range(1, N_SCANNED))
    found = [np.zeros((0, middle.size))]
    for x in target.variables:
        own = np.flatnonzero(np.isin(columns[0], x.coordinates))
        for column, term in itertools.product(own, rugged_terms(target, x) if own.size else []):
            line = middle[column] + np.r_[-steps[::-1], 0, steps]
            least, greatest = target.support[columns[0, column]]
            line = line[(line >= least) & (line <= greatest)]
            values = np.broadcast_to(line[:, None], (1, line.size, x.input.size))
            (heights,) = Program([term], x.coordinates)(target.start[None], values)
            heights = heights.reshape(line.size, -1)
            is_peak = (heights[1:-1] > heights[:-2]) & (heights[1:-1] >= heights[2:])
            tops = np.where(is_peak, heights[1:-1], -np.inf).max(1)
            peaks = line[1:-1][np.argsort(-tops)[: min(is_peak.any(1).sum(), MAX_SCOUTS)], None]
            found.append(np.where(np.arange(middle.size) == column, peaks, middle))
    return np.vstack(found)


class States:
    """The values that some discrete coordinates can take.

    `columns` is groups by coordinates; the groups share their states. An unbounded count is
    first cut off well past its prior's draws, and `sums` goes on wherever that leaves mass out.
    Remote draws from the prior, and remote peaks, are kept as `scouts`, the last of the states.
    Each group stands for `counts` identical ones.
    """

    def __init__(self, target: Target, columns: np.ndarray, counts: np.ndarray | int = 1) -> None:
        self.columns = columns
        self.counts = counts
        support = target.support[columns]
        self.ends = self.limits = np.stack([support[..., 0].min(0), support[..., 1].max(0)])
        self.scouts = np.zeros((0, columns.shape[1]))
        if not np.isfinite(self.ends).all():
            n = max(16, N_RANGE_DRAWS // len(columns))
            seen = np.vstack([target.guess(n, np.random.default_rng(0)), target.start])[:, columns]
            seen = seen.reshape(-1, columns.shape[1]).round()
            # Under a vague prior a few draws are huge, and `sums` goes on if it must.
            middle = np.round(np.median(seen, axis=0))
            reach = MAX_FIRST_STATES ** (1 / columns.shape[1])
            near = np.stack([seen.min(0), seen.max(0)]).clip(middle - reach, middle + reach).round()
            self.ends = np.where(np.isfinite(self.limits), self.limits, self._padded(near, 0.25))
            far = np.unique(self._beyond(seen[np.abs(seen).max(1) < FARTHEST_SCOUT]), axis=0)
            peaks = self._beyond(remote_peaks(target, columns, middle))
            self.scouts = np.unique(np.vstack([far[:: 1 + len(far) // MAX_SCOUTS], peaks]), axis=0)

    def _padded(self, ends: np.ndarray, fraction: float) -> np.ndarray:
        margin = np.ceil(fraction * (ends[1] - ends[0])) + LEAST_MARGIN
        return np.clip(ends + [[-1], [1]] * margin, *self.limits)

    def _beyond(self, values: np.ndarray) -> np.ndarray:
        return values[((values < self.ends[0]) | (values > self.ends[1])).any(1)]

    @property
    def count(self) -> float:
        return math.prod((self.ends[1] - self.ends[0] + 1).tolist()) + len(self.scouts)

    @property
    def whole(self) -> bool:
        """Whether nothing is cut off."""
        return bool((self.ends == self.limits).all())

    @property
    def typical_count(self) -> float:
        """The states that a sum visits, on average over a search and a grid."""
        return self.count * (1 if self.whole else SPILLING)

    def wider(self) -> "States":
        if self.whole:
            return self
        other = copy.copy(self)
        other.ends = self._padded(self.ends, 1.0)
        other.scouts = other._beyond(self.scouts)
        return other

    def sums(
        self, tables: Tables, points: np.ndarray, most: int
    ) -> Iterator[tuple[np.ndarray, "States", np.ndarray]]:
        """Some rows of the points, a range of states that holds their mass, and their log sums.

        `tables` gives log masses shaped (point, state, group), a chunk of the points at a time.
        A sum is NaN if it still leaves mass out at `most` states.
        """
        rows = np.arange(len(points))
        states = self
        while rows.size:
            totals = []
            spills = []
            for masses in tables(points[rows], states):
                total = log_sum_exp(masses, 1)
                spills.append(states._spills(masses, total))
                totals.append((total * self.counts).sum(1))
            found = np.concatenate(totals)
            spilt = np.concatenate(spills)
            if spilt.any() and states.wider().count > most:
                yield rows, states, np.where(spilt & (found > -np.inf), np.nan, found)
                return
            if not spilt.all():
                yield rows[~spilt], states, found[~spilt]
            rows = rows[spilt]
            states = states.wider() if rows.size else states

    def total(self, tables: Tables, points: np.ndarray, most: int) -> np.ndarray:
        """The log sums alone, in the order of the points."""
        totals = np.empty(len(points))
        for rows, _, found in self.sums(tables, points, most):
            totals[rows] = found
        return totals

    def _spills(self, masses: np.ndarray, total: np.ndarray) -> np.ndarray:
        """Whether each point's terms, at a cut or beyond it, are heavy or are rising again."""
        if self.whole:
            return np.zeros(len(masses), bool)
        values = self.values(np.arange(int(self.count)))[:, None]
        from_cut = np.where(self.ends != self.limits, (values - self.ends) * [[1], [-1]], np.inf)
        inside = from_cut.min((1, 2))
        last, before, remote = (
            masses[:, chosen].max(1, initial=-np.inf)
            for chosen in (inside == 0, inside == 1, inside < 0)
        )
        # The tail beyond a cut may be as long as the range before it.
        is_heavy = np.maximum(last, remote) + math.log(self.count) >= total - NEGLIGIBLE
        is_rising = last > before + RISING
        # A rare state of a bounded value may put the count's mass far out, beneath the others.
        bounded = values[:, 0, np.isfinite(self.limits).all(0)]
        for own in np.unique(bounded, axis=0)[: MAX_SLICES * bool(bounded.size)]:
            last, before = (
                masses[:, (inside == step) & (bounded == own).all(1)].max(1, initial=-np.inf)
                for step in (0, 1)
            )
            is_rising |= last > before + RISING
        return (is_heavy | is_rising).any(1)

    def values(self, index: np.ndarray) -> np.ndarray:
        """The numbered states, along a new last axis."""
        if not self.columns.size:
            return np.zeros((*index.shape, 0))
        lengths = (self.ends[1] - self.ends[0] + 1).astype(int)
        in_range = np.indices(lengths).reshape(lengths.size, -1).T
        return np.vstack([self.ends[0] + in_range, self.scouts])[index]

    def expand(self, points: np.ndarray) -> np.ndarray:
        """Each point in every state, state by state within point."""
        count = int(self.count)
        expanded = np.repeat(points, count, axis=0)
        if self.columns.size:
            expanded[:, self.columns] = np.tile(self.values(np.arange(count)), (len(points), 1))[
                :, None
            ]
        return expanded


class Enumeration(Elimination):
    """Sums over the joint states of all the discrete coordinates."""

    def __init__(self, target: Target, states: States) -> None:
        super().__init__(target, states.columns[0])
        self.states = states
        self.exact = states.whole
        self.check = "" if states.whole else TAILS_CHECK
        names = listed(target.names(self.inner))
        self.description = f"{counted(self.inner.size, 'discrete value')} ({names}) by summing"

    @classmethod
    def find(cls, target: Target) -> Self | None:
        discrete = target.coordinates[target.discrete[target.coordinates]]
        if not 0 < discrete.size <= MAX_COORDINATES:
            return None
        states = States(target, discrete[None])
        return cls(target, states) if states.count <= MAX_STATES else None

    @property
    def work(self) -> float:
        shared = self._density.work - self._density.work_per_value
        return shared + self.states.typical_count * (self.local.work - shared + STATE_WORK)

    @property
    def draw_work(self) -> float:
        return self.work * (1 + (not self.exact) * self.states.wider().count / self.states.count)

    @property
    def differentiable(self) -> bool:
        return self.exact and bool(self.joint_gradient)

    @cached_property
    def _density(self) -> Program:
        """What does not depend on the state, such as a covariance's factor, is computed once."""
        return Program([self.local.density], varied=self.inner)

    @cached_property
    def _gradient(self) -> Program:
        return Program(self.joint_gradient.outputs, varied=self.inner)

    def _tables(
        self, points: np.ndarray, states: States
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """A chunk at a time: its points, their states, and the log densities (point, state)."""
        values = states.values(np.arange(int(states.count))).astype(float)
        step = max(1, CHUNK // (len(values) * points.shape[1]))
        for start in range(0, len(points), step):
            chunk = points[start : start + step]
            spend(STATE_WORK * len(chunk) * len(values))
            each = np.broadcast_to(values, (len(chunk), *values.shape))
            yield chunk, each, self._density(chunk, each)[0][..., 0]

    def _masses(self, points: np.ndarray, states: States) -> Iterator[np.ndarray]:
        return (table[..., None] for *_, table in self._tables(points, states))

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return self.states.total(self._masses, points, MAX_STATES)

    def gradient(self, points: np.ndarray) -> np.ndarray:
        means = []
        for chunk, values, table in self._tables(points, self.states):
            chances = special.softmax(table, 1)[..., None]
            by_state = self._gradient(chunk, values)[0]
            means.append(np.where(chances > 0, chances * by_state, 0.0).sum(1))
        return np.concatenate(means)

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """From a wider range than `marginal` sums over, which shows what that cuts off."""
        if self.exact:
            return self._draw(points, self.states, rng)[0], np.zeros(len(points))
        drawn = points.copy()
        cut_off = np.empty(len(points))
        for rows, states, totals in self.states.sums(self._masses, points, MAX_STATES):
            drawn[rows], wider = self._draw(points[rows], states.wider(), rng)
            cut_off[rows] = wider - totals
        return drawn, cut_off

    def _draw(
        self, points: np.ndarray, states: States, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points with states drawn from this range, and their log sums over it."""
        drawn = []
        totals = []
        for chunk, values, table in self._tables(points, states):
            chosen = np.argmax(table + rng.gumbel(size=table.shape), 1)
            drawn.append(chunk.copy())
            drawn[-1][:, self.inner] = values[0, chosen]
            totals.append(log_sum_exp(table, 1))
        return np.concatenate(drawn), np.concatenate(totals)
