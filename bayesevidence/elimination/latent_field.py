"""Integrate out variables with a Gaussian prior, under any smooth likelihood.

The marginal is Laplace's approximation, as in INLA (Rue, Martino and Chopin 2009). `draw` corrects
it without bias, by whichever of three samplers has the least variance for its cost: importance
sampling from that Gaussian, the same with its branches integrated, or annealing from it.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesevidence.elimination import field_annealing
from bayesevidence.elimination.base import columns, open_variables
from bayesevidence.elimination.field_quadrature import Branches
from bayesevidence.elimination.field_rivals import Rivals
from bayesevidence.elimination.gaussian import GaussianBlock, Weighed, antithetic
from bayesevidence.elimination.warm_start import WarmStart
from bayesevidence.errors import SeveralModesError
from bayesevidence.graph import expr as ex
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.dependence import degrees, mixture_sums, sparsity_patterns
from bayesevidence.graph.program import Program
from bayesevidence.numerics.low_rank import Root
from bayesevidence.target import Target, Variable
from bayesevidence.wording import listed

FEWEST_FOR_LAPLACE = 13  # With fewer coordinates in all, importance sampling needs no help.
RIDGES = (0.01, 0.1, 1.0, 10.0)  # Multiples of the diagonal, to make a precision definite.
MAX_FACTORISATIONS = 30
# Squared lengths of Newton steps at which to stop, for the steps that share one factorisation.
TOLERANCES = (1e-2, 1e-3, 1e-3)
BACKTRACKING = 0.3 ** np.arange(12)
FAR = 0.5  # Nats for each value, below the density at the last mode.
SHRINKING = 0.6
MAX_SHRINKINGS = 20
MAX_REFITS = 20
SHORT_STEP = 1e-5
N_TUNING_DRAWS = 256
SHIFT_FRACTIONS = (0.0, 0.5, 1.0)  # Of the step to the mean, which an exponential tail overshoots.
MAX_SLOPE = 0.2  # Limits the widening to 1.3 times.
SLOPE_ERRORS = 2.5
N_TRIAL_DRAWS = 24  # That compare the samplers.
MAX_TURNS = 16
LONGER_FROM = 0.5  # The variance of log weights above which longer annealing is tried.
MAX_DRAWS = 64  # Of a field, at each point that is completed.
# The variances of the correction at one point: that is sought, that will do if the draws cost more
# than a few fits, as more points then serve better, and that will do for a quick draw.
WANTED_VARIANCE = 0.033**2
DEAR_VARIANCE = 0.08**2
CHEAP_FITS = 4
QUICK_VARIANCE = 0.05
MAX_FITS = 12  # The draws at a point may cost as much as so many fits.


def latent_field(target: Target) -> list[Variable]:
    """Variables that are jointly Gaussian under the prior, leaving out those that scale others."""
    priors = [part.expr for part in target.prior_terms() if part.expr.sources]
    order = ex.in_order([*priors, *(part.expr for part in target.terms)])
    block = []
    sources = 0
    linear: list[ex.Expr] = []
    for variable in open_variables(target):
        found = degrees(order, sources | variable.input.sources)
        gaussian = found[variable.log_prior] == 2 and all(found[term] <= 2 for term in priors)
        if gaussian and all(found[expr] == 1 for expr in linear):
            block.append(variable)
            sources |= variable.input.sources
            linear = [expr for expr in order if found[expr] == 1]
    return block


def has_rival_components(target: Target, block: Sequence[Variable]) -> bool:
    """Whether two components of a mixture each read coordinates of the block that no other does.

    Either could then explain any row, so the block has several modes. A zero-inflated count has
    only one such component.
    """
    sources = sum(variable.input.sources for variable in block)
    for node in mixture_sums([term.expr for term in target.terms], sources):
        terms = ex.concat(node.args)
        if node.op == "logaddexp":
            component = np.repeat([0, 1], [each.size for each in node.args])
        else:
            places = np.indices(node.args[0].shape)[list(node.data[1])]
            component = np.unique(places.reshape(len(places), -1), axis=1, return_inverse=True)[1]
        (reach,) = sparsity_patterns([terms], sources, target.dim)
        if reach.local is not None:
            rows, read = reach.local.nonzero()
            readers, read = np.unique([component[rows], read], axis=1)
            if np.unique(readers[np.bincount(read)[read] == 1]).size > 1:
                return True
    return False


@dataclass(frozen=True)
class Sampler:
    """Draws a field around its modes. One draw costs `work`, and holds it `width` times over."""

    run: Callable[[np.ndarray, Root, int, np.random.Generator], Weighed]
    work: float
    width: int = 1


class LatentField(GaussianBlock):
    """Integrates out variables with a Gaussian prior, under any smooth likelihood."""

    how = "by a Laplace proposal and importance sampling"
    exact = False
    sampled = True
    n_factorisations = 4
    n_draws = n_quick_draws = MAX_DRAWS
    _tuned: Sampler | None = None
    _reference_height = -math.inf
    _has_no_rival = False

    @staticmethod
    def block_of(target: Target) -> list[Variable]:
        block = latent_field(target) if target.coordinates.size >= FEWEST_FOR_LAPLACE else []
        smooth = np.count_nonzero(~target.discrete[target.coordinates])
        # Its noise is worth having only if it takes most of the coordinates away.
        worthwhile = 2 * sum(each.input.size for each in block) > smooth
        sources = ex.sources_of(each.input for each in block)
        worthwhile &= degrees(ex.in_order([target.density]), sources)[target.density] > 2
        return block if worthwhile and not has_rival_components(target, block) else []

    @cached_property
    def check(self) -> str:  # type: ignore[override]
        proved = is_concave(self.local.terms, self.derivatives.sources)
        return "" if proved else "restarts of the latent field"

    def climbed(
        self, points: np.ndarray, starts: np.ndarray | None = None, shrink: bool = False
    ) -> tuple[np.ndarray, Root, np.ndarray]:
        """The fit from the field in `starts`. Shrinking helps a random start and spoils others."""
        if starts is None:
            return self._fit(points)
        field = copy.copy(self)
        field._reference_height = self._reference_height if shrink else -math.inf
        return field._fit(points, starts[:, self.inner])

    def squared_distances(self, mode: np.ndarray, factor: Root, points: np.ndarray) -> np.ndarray:
        """In standard deviations. The change in the score is the precision times the step."""
        (scores,) = self._score(np.vstack([mode, mode + SHORT_STEP * (points - mode)]))
        return (factor.whiten((scores[None, 1:] - scores[0]) / SHORT_STEP)[0] ** 2).sum(1)

    def start_from(self, point: np.ndarray) -> None:
        """From a distant start, one fit may run out of steps before it reaches the mode."""
        before = -np.inf
        self._warm_start = None
        for _ in range(MAX_REFITS):
            (mode,), _, (marginal,) = self._fit(point[None])
            if np.isfinite(marginal):
                self._reference = mode[self.inner]
                (self._reference_height,) = self.local.log_density(mode[None])
            if not abs(marginal - before) > TOLERANCES[0]:
                break
            before = marginal

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        self.start_from(points[0])
        self._warm_start = WarmStart.fitted(
            lambda each: self._fit(each)[0][:, self.inner], points, columns(self.neighbours)
        )
        mode, factor, _ = self._fit(points[:1])
        if self.check and not self._has_no_rival:
            rivals = Rivals(self, points[:1], rng)
            if len(found := np.vstack([rivals.modes(), rivals.plateau(), rivals.shoulder()])):
                names = listed(self.target.names(self.inner))
                raise SeveralModesError(names, np.vstack([mode, found]))
            self._has_no_rival = True
        self._choose_sampler(mode, factor, self._fit_proposal(mode, factor, rng), rng)

    def _fit_proposal(self, mode: np.ndarray, factor: Root, rng: np.random.Generator) -> float:
        """Move it from the mode to the mean, and widen it. Gives the variance of its log weights.

        By Stein's lemma the mean lies about one Newton step on the average score away. The log
        weight of a pair rises as b |z|² if the variance should be 1 / (1 - 2b).
        """
        noise = antithetic((1, N_TUNING_DRAWS, self.inner.size), rng)
        (scores,) = self._scores(mode, mode[:, None, self.inner] + factor.colour(noise))
        step = factor.whiten(scores.mean(1, keepdims=True))[0, 0]
        self._widening = 1.0
        tried = []
        for fraction in SHIFT_FRACTIONS:
            self._shift = fraction * np.nan_to_num(step)
            tried.append((self._weighed(mode, factor, noise)[1][0], self._shift))
        ratios, self._shift = max(tried, key=lambda each: np.fmax(each[0].mean(), -np.inf))
        pairs = np.logaddexp(*np.split(ratios, 2))
        covariance = np.cov((noise[0, : pairs.size] ** 2).sum(1), pairs)
        slope = np.nan_to_num(covariance[0, 1] / covariance[0, 0])
        # Among thousands of values, a widening that is only noise would spoil the annealing.
        error = np.nan_to_num(np.sqrt(covariance[1, 1] / covariance[0, 0] / pairs.size))
        self._widening = (1 - 2 * np.clip(slope - SLOPE_ERRORS * error, 0, MAX_SLOPE)) ** -0.5
        return 2 * covariance[1, 1]

    def _choose_sampler(
        self, mode: np.ndarray, factor: Root, plain_variance: float, rng: np.random.Generator
    ) -> None:
        variances = {self._plain: np.fmin(plain_variance, np.inf)}

        def tried(sampler: Sampler, paired: bool) -> float:
            ratios = sampler.run(mode, factor, N_TRIAL_DRAWS, rng)[1][0]
            variance = 2 * np.logaddexp(*np.split(ratios, 2)).var() if paired else ratios.var()
            variances[sampler] = np.fmin(variance, np.inf)
            return variances[sampler]

        if not plain_variance < MAX_DRAWS * WANTED_VARIANCE:
            if branches := self._branches:
                tried(Sampler(self._by_branches, branches.work, branches.n_nodes), paired=True)
            n_turns = 1
            while tried(self._annealing(n_turns), paired=False) > LONGER_FROM:
                n_turns *= 4
                if n_turns > MAX_TURNS or min(variances.values()) < LONGER_FROM:
                    break
        self._tuned = best = min(variances, key=lambda x: np.expm1(variances[x]) * x.work)
        aims = np.array([WANTED_VARIANCE, DEAR_VARIANCE, QUICK_VARIANCE])
        wanted, dear, quick = np.expm1(variances[best]) / 2 / aims
        # Draws that cost less than the fit that they share are worth having anyway.
        free = self.work / best.work / 2
        most = np.clip(MAX_FITS * free, 1, MAX_DRAWS / 2)
        n_pairs = np.array([max(dear, min(wanted, CHEAP_FITS * free)), quick]).clip(free, None)
        self.n_draws, self.n_quick_draws = 2 * np.ceil(n_pairs.clip(1, most)).astype(int)

    @cached_property
    def _scores(self) -> Program:
        return Program(self._score.outputs, self.inner)

    @cached_property
    def _branches(self) -> Branches | None:
        if not self.precision.is_triangular:
            return None
        return Branches.of(self.local, self.inner, self.derivatives.sources)

    @cached_property
    def _plain(self) -> Sampler:
        return Sampler(super()._sampled, super()._work_per_draw)

    def _annealing(self, n_turns: int) -> Sampler:
        solves = 2 * self.precision.solve_work + field_annealing.KICK_WORK * self.inner.size
        turn = field_annealing.N_KICKS * (self._scores.work_per_value + solves)
        return Sampler(partial(self._by_annealing, n_turns), self._plain.work + n_turns * turn)

    def _by_annealing(
        self, n_turns: int, modes: np.ndarray, factor: Root, n: int, rng: np.random.Generator
    ) -> Weighed:
        def score(noise: np.ndarray) -> np.ndarray:
            (scores,) = self._scores(modes, self._fields(modes, factor, noise))
            return self._widening * factor.whiten(scores)

        noise = rng.standard_normal((len(modes), n, self.inner.size))
        noise, rise = field_annealing.annealed(noise, score, n_turns, rng)
        draws, ratios = self._weighed(modes, factor, noise)
        return draws, ratios - rise

    def _by_branches(
        self, modes: np.ndarray, factor: Root, n: int, rng: np.random.Generator
    ) -> Weighed:
        branches = self._branches
        assert branches is not None
        noise = antithetic((len(modes), n, self.inner.size), rng) * branches.is_sampled
        integrals, draws = branches.integrate(
            modes, factor, self._fields(modes, factor, noise), rng
        )
        constant = branches.is_sampled.sum() * math.log(2 * math.pi * self._widening**2)
        return draws, integrals - factor.log_det[:, None] + ((noise**2).sum(-1) + constant) / 2

    def _sampled(
        self, modes: np.ndarray, factor: Root, n: int, rng: np.random.Generator
    ) -> Weighed:
        return (self._tuned or self._plain).run(modes, factor, n, rng)

    @property
    def _work_per_draw(self) -> float:
        return (self._tuned or self._plain).work

    @property
    def _draw_width(self) -> int:
        return (self._tuned or self._plain).width

    def _factor_near_mode(self, points: np.ndarray) -> Root:
        """Newton's method. A factor costs more than a step, so it serves for several."""
        rows = np.arange(len(points))
        heights = self._shrink_if_far(points)
        for _ in range(MAX_FACTORISATIONS):
            factor = self.precision.factor(points[rows], RIDGES)
            active = np.ones(rows.size, bool)
            for tolerance in TOLERANCES:
                step, squared = self._step(points[rows], factor)
                active[active] = self._backtrack(
                    points, heights, rows[active], step[active], squared[active]
                )
                active &= squared > tolerance
                if not active.any():
                    return self.precision.factor(points, RIDGES)
            rows = rows[active]
        return self.precision.factor(points, RIDGES)

    def _shrink_if_far(self, points: np.ndarray) -> np.ndarray:
        """Scale down a start that a far larger scale multiplies, and give its log density.

        Newton's method would come down the wall of an exponential by one unit a step.
        """
        heights = self.local.log_density(points)
        rows = np.flatnonzero(~(heights > self._reference_height - FAR * self.inner.size))
        for _ in range(MAX_SHRINKINGS):
            if not rows.size:
                break
            trial = points[rows]
            trial[:, self.inner] *= SHRINKING
            reached = self.local.log_density(trial)
            better = (reached > heights[rows]) | ~np.isfinite(heights[rows])
            rows = rows[better]
            points[rows] = trial[better]
            heights[rows] = reached[better]
        return heights

    def _backtrack(
        self,
        points: np.ndarray,
        heights: np.ndarray,
        rows: np.ndarray,
        step: np.ndarray,
        squared: np.ndarray,
    ) -> np.ndarray:
        """Take as much of each row's step as leads uphill, and tell which rows moved."""
        waiting = np.arange(rows.size)
        for fraction in BACKTRACKING:
            trial = points[rows[waiting]]
            trial[:, self.inner] += fraction * step[waiting]
            reached = self.local.log_density(trial)
            # The rise from a very short step is lost in rounding.
            better = (reached > heights[rows[waiting]]) | (squared[waiting] < TOLERANCES[-1] / 10)
            moved = rows[waiting[better]]
            points[moved] = trial[better]
            heights[moved] = reached[better]
            waiting = waiting[~better]
            if not waiting.size:
                break
        return ~np.isin(np.arange(rows.size), waiting)
