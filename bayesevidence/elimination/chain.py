"""Integrate out a Gaussian random walk or AR(1) series on a lattice, under any likelihood.

If each other term reads one value, the density is Π_i N(x_i; a_i x_{i-1} + b_i, s_i²) × f_i(x_i),
and the forward filter sums it over every path through a lattice (Kitagawa 1987). So it sees all the
modes and plateaus that Student t errors, contamination or a folded link give a series, which no
Gaussian proposal does.
"""

import contextlib
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from bayesevidence.budget import SECOND, spend
from bayesevidence.elimination.base import Elimination, columns
from bayesevidence.elimination.latent_field import latent_field
from bayesevidence.elimination.predictive import Predictive, Rows
from bayesevidence.elimination.running_sums import in_positions
from bayesevidence.elimination.trees import pairs_read
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph import expr as ex
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.dependence import degrees
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.program import Program
from bayesevidence.graph.sums import Addends, decompose, recomposed, weighted_sum
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.target import Target, Variable
from bayesevidence.wording import counted

SHORTEST = 8
# The filter sees modes that a Gaussian proposal can miss, which is worth so many times the work.
# Where there provably is one mode, it is there in case that proposal fails.
THOROUGH = 100.0
FALLBACK = 0.1
FEWEST_NODES = 96
MAX_NODES = 4096
MAX_WORK = SECOND / 4  # At one point.
NODE_WORK = 80  # Rough nanoseconds to carry one node's mass to the next site.
REACH = 8.0  # Standard deviations of a step. The check reaches twice as far.
FINER = 1.5  # Times the nodes, at each refinement.
MOST_FINER = 3.0  # Times more again, in the check.
FIRST_TOLERANCE = 0.02  # Nats.
LEAST_TOLERANCE = 0.005  # It is cheaper to correct a smaller error than to refine it away.
# The window is found from paths that are drawn at this temperature, which brings out light modes.
SURVEY_POWER = 0.4
N_SURVEY_PATHS = 24
N_SURVEY_NODES = 512
# A tail of the posterior is taken to have steps so many times smaller, and this share of the mass.
TIGHTENING = 0.35
TAIL_SHARE = 0.1
N_TUNED = 3  # Points at which a fold's lattice is chosen.
N_PEAK_ZOOMS = 14
HIDDEN = 2.0  # Nats above the highest node.
MAX_ZOOMS = 8
PRIOR_REACH = 6.0  # Standard deviations.
MARGIN = 0.15  # Of a window's width, on each side.
LOOSENINGS = (3.0, 12.0)  # Of the steps, to see where paths would go if their scale were larger.


@dataclass(frozen=True)
class Lattice:
    """At each site, `size` nodes that are `step` apart, from `first` on."""

    first: np.ndarray
    step: float
    size: int

    @classmethod
    def across(cls, low: np.ndarray, high: np.ndarray, size: int) -> "Lattice":
        """Sites share their nodes where they overlap, so a small step need not leave its node."""
        step = float(np.max(high - low)) / size
        return cls(step * np.floor((low + high) / 2 / step - size / 2), step, size)

    @property
    def last(self) -> np.ndarray:
        return self.first + self.step * self.size

    @property
    def nodes(self) -> np.ndarray:
        """Shaped (node, site)."""
        return self.first + self.step * np.arange(self.size)[:, None]

    def shifted(self, rng: np.random.Generator) -> "Lattice":
        return replace(self, first=self.first + self.step * rng.random())

    def resized(self, size: float, margin: float = 0.0) -> "Lattice":
        extra = margin * self.step * self.size
        return self.across(self.first - extra, self.last + extra, int(size))


@dataclass(frozen=True)
class Steps:
    """x_i is normal around slopes_i x_{i-1} + shifts_i. The first site's entries are not used."""

    slopes: np.ndarray
    shifts: np.ndarray
    sds: np.ndarray

    @classmethod
    def of(cls, pull: np.ndarray, diagonal: np.ndarray, links: np.ndarray) -> "Steps":
        """From exp(pull·x - xᵀ P x / 2), where `links` is the subdiagonal of P."""
        pulls, pivots, below = pull.tolist(), diagonal.tolist(), links.tolist()
        for i in range(len(pulls) - 1, 1, -1):
            slope = -below[i] / (pivots[i] or math.nan)
            pivots[i - 1] += slope * below[i]
            pulls[i - 1] += slope * pulls[i]
        precisions = np.array([1.0, *pivots[1:]])
        return cls(-links / precisions, pulls / precisions, precisions**-0.5)

    def mean_paths(self, starts: np.ndarray) -> np.ndarray:
        gains = np.cumprod([1.0, *self.slopes[1:]])
        drift = [0.0]
        for slope, shift in zip(self.slopes[1:].tolist(), self.shifts[1:].tolist(), strict=True):
            drift.append(slope * drift[-1] + shift)
        return starts[:, None] * gains + drift

    def on(self, lattice: Lattice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """In the lattice's own units."""
        shifts = self.slopes * np.roll(lattice.first, 1) + self.shifts - lattice.first
        return self.slopes, shifts / lattice.step, self.sds / lattice.step


class Chain(Elimination):
    """Integrates out one series."""

    exact = False
    sums_paths = True
    check = "a finer and wider lattice"

    def __init__(
        self,
        target: Target,
        variable: Variable,
        series: Target,
        links: list[Addends],
        sites: ex.Expr,
    ) -> None:
        """`sites` has the other terms of each value, and then those that read none.

        They and the `links` belong to the `series`, in which the variable may be its running sum.
        """
        super().__init__(target, variable.coordinates)
        self._series = series
        is_plain = is_concave(self.local.terms, variable.input.sources)
        self.preference = FALLBACK if is_plain else THOROUGH
        self.name = variable.name
        values = counted(self.inner.size, "value")
        self.description = f"{values} of a series ({self.name}) by a forward filter"
        linked = weighted_sum(links)
        self._steps_vary = bool(linked.sources & ~variable.input.sources)
        self._links = Program([linked], self.inner)
        self._score = Program(gradient([linked], [ex.constant(1.0)], [variable.input]), self.inner)
        self._sites = Program([sites], self.inner)
        self._lattice: Lattice | None = None

    @classmethod
    def find(cls, target: Target) -> Self | None:
        for variable in latent_field(target):
            x = variable.input
            if len(x.shape) != 1 or x.size < SHORTEST:
                continue
            series = in_positions(target, x) or target
            terms = [term for term in series.terms if term.expr.sources & x.sources]
            if found := split(terms, variable, target.dim):
                return cls(target, variable, series, *found)
        return None

    def _work(self, size: float) -> float:
        own = size * (self._sites.work_per_value + NODE_WORK * self.inner.size)
        return own + sum(x.work_per_call for x in (self._links, self._score, self._sites))

    @property
    def work(self) -> float:
        return self._work(self._lattice.size if self._lattice else 2 * FEWEST_NODES)

    @property
    def draw_work(self) -> float:
        return (2 + 2 * FINER**2) * self.work

    def _steps(self, point: np.ndarray) -> Steps:
        """Values that are three apart do not interact, so three probes give the precision."""
        sites = np.arange(self.inner.size)
        probes = sites % 3 == np.arange(-1, 3)[:, None]
        pull, *moved = self._score(point[None], 1.0 * probes[None])[0][0]
        products = pull - np.array(moved)
        return Steps.of(pull, products[sites % 3, sites], products[(sites - 1) % 3, sites])

    def _filtered(
        self, point: np.ndarray, steps: Steps, lattice: Lattice, reach: float, power: float = 1.0
    ) -> tuple[float, np.ndarray]:
        """The log integral, and the filter's masses, (site, node)."""
        from bayesevidence.numerics.lattice_loops import forward

        spend(NODE_WORK * lattice.size * self.inner.size)
        nodes = lattice.nodes
        values = self._sites(point[None], nodes[None])[0][0]
        tables = np.ascontiguousarray(np.fmax(values[:, :-1], -np.inf).T)
        # What the links leave of the first value is a parabola. Pivots would lose it in rounding.
        knots = np.array([0, lattice.size // 2, lattice.size - 1])
        heights = self._links(point[None], steps.mean_paths(nodes[knots, 0])[None])[0][0, :, 0]
        if not np.isfinite(heights + values[0, -1] + steps.sds.sum()).all():
            return (-np.inf if values[0, -1] == -np.inf else np.nan), tables
        tables[0] += np.polyval(np.polyfit(knots, heights, 2), np.arange(lattice.size))
        tops = tables.max(1, keepdims=True)
        tables = np.exp(power * (tables - tops))
        volume = math.log(lattice.step) + np.log(math.sqrt(2 * math.pi) * steps.sds[1:]).sum()
        total = forward(tables, *steps.on(lattice), reach)
        return total + tops.sum() + values[0, -1] + volume, tables

    def _paths(
        self, masses: np.ndarray, steps: Steps, lattice: Lattice, n: int, rng: np.random.Generator
    ) -> np.ndarray:
        from bayesevidence.numerics.lattice_loops import backward

        spend(n * masses.size * NODE_WORK / 16)
        nodes = backward(masses, *steps.on(lattice), 2 * REACH, rng.random((n, self.inner.size)))
        return lattice.first + lattice.step * nodes

    def _on(self, lattice: Lattice, points: np.ndarray) -> np.ndarray:
        return np.array([self._filtered(x, self._steps(x), lattice, REACH)[0] for x in points])

    @np.errstate(all="ignore")
    def marginal(self, points: np.ndarray) -> np.ndarray:
        if not self._lattice:
            # A forecast needs only rough values, and must not fail.
            self._lattice = self._across_prior
            with contextlib.suppress(UnsuitableError):
                self._surveyed(self.target.start[None])
        return self._on(self._lattice, points)

    @np.errstate(all="ignore")
    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """From a finer and wider lattice, which is shifted at random."""
        corrections = -self.marginal(points)
        assert self._lattice is not None
        finer = self._lattice.resized(FINER * (1 + 2 * MARGIN) * self._lattice.size, MARGIN)
        drawn = points.copy()
        for row, point in enumerate(drawn):
            steps = self._steps(point)
            # The sum is unbiased if a step spans a node, which tiny steps cannot afford.
            more = np.clip(np.nan_to_num(finer.step / steps.sds[1:].min()), 1, MOST_FINER)
            lattice = finer.resized(more * finer.size).shifted(rng)
            value, masses = self._filtered(point, steps, lattice, 2 * REACH)
            corrections[row] += value
            if np.isfinite(value):
                point[self.inner] = self._values(self._paths(masses, steps, lattice, 1, rng))[0]
        return drawn, corrections

    @np.errstate(all="ignore")
    def paths(self, point: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
        """n draws of the series at one point, from the working lattice."""
        assert self._lattice is not None
        steps = self._steps(point)
        lattice = self._lattice.shifted(rng)
        masses = self._filtered(point, steps, lattice, REACH)[1]
        return self._values(self._paths(masses, steps, lattice, n, rng))

    def _values(self, paths: np.ndarray) -> np.ndarray:
        """The variable's own, which may be the steps of these paths."""
        return paths if self._series is self.target else np.diff(paths, prepend=0.0)

    def predictive(self, rows: Rows) -> Predictive:
        return PathDraws(self, rows.places)

    @cached_property
    def _across_prior(self) -> Lattice:
        draws = self._series.guess(64, np.random.default_rng(0))[:, self.inner]
        low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
        reach = PRIOR_REACH * (high - low) / 2
        return Lattice.across(middle - reach, middle + reach, N_SURVEY_NODES)

    def _visited(self, point: np.ndarray, loosening: float) -> np.ndarray:
        """Tempered paths, on a lattice that zooms in from the prior's range, or out from it."""
        steps = self._steps(point)
        steps = replace(steps, sds=steps.sds * loosening / math.sqrt(SURVEY_POWER))
        lattice = self._across_prior
        paths = np.zeros((0, self.inner.size))
        for _ in range(MAX_ZOOMS):
            value, masses = self._filtered(point, steps, lattice, REACH, SURVEY_POWER)
            if not np.isfinite(value):
                break
            paths = self._paths(masses, steps, lattice, N_SURVEY_PATHS, np.random.default_rng(0))
            room = min((paths - lattice.first).min(), (lattice.last - paths).min()) / lattice.step
            width = np.ptp(paths, axis=0).max() / lattice.step
            if room < MARGIN * width:
                lattice = lattice.resized(N_SURVEY_NODES, 1.0)
            elif width < N_SURVEY_NODES / 16:
                ends = paths.min(0), paths.max(0)
                extra = (4 + width) * lattice.step
                lattice = Lattice.across(ends[0] - extra, ends[1] + extra, N_SURVEY_NODES)
            else:
                break
        return paths

    def _probed(self, lattice: Lattice, points: np.ndarray) -> np.ndarray:
        """The log integrals, and a share of one with smaller steps, which err the most."""
        steps = self._steps(points[0])
        tighter = replace(steps, sds=steps.sds * (TIGHTENING if self._steps_vary else 1))
        in_tail = self._filtered(points[0], tighter, lattice, REACH)[0]
        return np.append(self._on(lattice, points), TAIL_SHARE * in_tail)

    def _hides_peak(self, point: np.ndarray) -> bool:
        """Whether a site's factor is far higher between the nodes, which two lattices can miss."""
        lattice = self._lattice
        assert lattice is not None
        nodes = lattice.nodes
        tops = []
        for zoom in range(N_PEAK_ZOOMS):
            values = np.fmax(self._sites(point[None], nodes[None])[0][0, :, :-1], -np.inf)
            tops.append(values.max(0))
            best = np.take_along_axis(nodes, values.argmax(0)[None], 0)
            nodes = best + lattice.step * np.arange(-4, 5)[:, None] / 4 ** (zoom + 1)
        return bool((tops[-1] - tops[0] > HIDDEN).any())

    def _surveyed(self, points: np.ndarray, tolerance: float = FIRST_TOLERANCE) -> None:
        """Set a lattice that covers the series at these points, and is fine enough for them."""
        looser = [self._visited(points[0], each) for each in LOOSENINGS if self.neighbours]
        paths = np.vstack([self._visited(each, 1.0) for each in points] + looser)
        if not len(paths):
            raise UnsuitableError(f"The filter finds no possible path for {self.name}.")
        self._lattice = Lattice.across(paths.min(0), paths.max(0), FEWEST_NODES)
        self._lattice = self._lattice.resized(FEWEST_NODES, MARGIN)
        coarse = self._probed(self._lattice, points)
        while True:
            fine = self._probed(self._lattice.resized(FINER * self._lattice.size), points)
            if not ((np.abs(fine - coarse) > tolerance).any() or self._hides_peak(points[0])):
                return
            if not self.refine():
                raise UnsuitableError(f"The filter for {self.name} needs too fine a lattice.")
            coarse = fine

    @np.errstate(all="ignore")
    def start_from(self, point: np.ndarray) -> None:
        self._surveyed(point[None])

    @np.errstate(all="ignore")
    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        self._surveyed(points, max(tolerance, LEAST_TOLERANCE))

    def refine(self) -> bool:
        assert self._lattice is not None
        size = FINER * self._lattice.size
        if affordable := size <= MAX_NODES and self._work(size) < MAX_WORK:
            self._lattice = self._lattice.resized(size)
        return affordable


class PathDraws(Predictive):
    """Rows that depend on a series, of which one pass of the filter gives many draws."""

    how = "a series, drawn by forward filtering and backward sampling"
    draws_per_fit = 48

    def __init__(self, chain: Chain, places: np.ndarray) -> None:
        super().__init__(chain.target, places)
        self.chain = chain

    def complete(
        self, target: Target, outer: WeightedSample, rng: np.random.Generator
    ) -> WeightedSample:
        """Every θ with its first path, then every θ with its second, and so on."""
        chain = self.chain.on(target)
        if chain is None:
            raise UnsuitableError(f"The fold leaves nothing to filter in {self.chain.name}.")
        chain.tune(outer.points[:N_TUNED], rng, FIRST_TOLERANCE)
        log_weights = np.fmax(outer.log_weights + chain.apply().log_density(outer.points), -np.inf)
        points = np.repeat(outer.points[None], self.draws_per_fit, axis=0)
        for fit in np.flatnonzero(log_weights > -np.inf):
            points[:, fit, chain.inner] = chain.paths(outer.points[fit], self.draws_per_fit, rng)
        log_weights = np.tile(log_weights, self.draws_per_fit)
        return WeightedSample(
            points.reshape(log_weights.size, -1), log_weights, outer.warnings
        ).scaled_to(1.0)


def split(
    terms: list[Addends], variable: Variable, dim: int
) -> tuple[list[Addends], ex.Expr] | None:
    """The quadratic terms that link neighbours, and the rest by site, if there are no others."""
    x = variable.input
    leaves, invalid = decompose(terms)
    parts = leaves + invalid
    pairs = pairs_read(parts, x.sources, columns([x]), dim)
    if pairs is None:
        return None
    gaps = pairs[:, 1] - pairs[:, 0]
    if gaps.max() != 1 or np.unique(pairs[gaps == 1, 0]).size < x.size - 1:
        return None
    ends = np.cumsum([part.rows.size for part in parts])[:-1]
    is_link = [each.any() for each in np.split(gaps, ends)]
    links = [part for part, link in zip(parts, is_link, strict=True) if link]
    found = degrees(ex.in_order(part.expr for part in links), x.sources)
    if any(is_link[len(leaves) :]) or any(found[part.expr] != 2 for part in links):
        return None
    rows = [own for own, link in zip(np.split(pairs[:, 0], ends), is_link, strict=True) if not link]
    others = [part for part, link in zip(leaves, is_link, strict=False) if not link]
    return links, recomposed(others, invalid, x.size + 1, np.concatenate(rows))
