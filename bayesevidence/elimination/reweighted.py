"""Integrate out each subject's parameters, where its likelihood is costly and its prior Gaussian.

The likelihood is evaluated once, at a table of draws for each subject, and `marginal` only
reweights those. Stochastic expectation-maximisation finds where the table belongs. `draw` corrects
it without bias by fresh draws, as in importance sampling squared (Tran et al. 2021).
"""

import contextlib
import math
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special

from bayesevidence.budget import SECOND
from bayesevidence.elimination.base import DIFFERENCE, Elimination, Reduced, chunks, columns
from bayesevidence.elimination.partition import find_groups
from bayesevidence.elimination.subjects import Population, Subjects
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.sums import Addends
from bayesevidence.numerics import linalg
from bayesevidence.numerics.likelihood_table import DRAW_WORK, Control, LikelihoodTable
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.newton import along
from bayesevidence.numerics.quasi_newton import quasi_newton_ascent
from bayesevidence.numerics.rqmc import Sobol
from bayesevidence.target import Target
from bayesevidence.wording import counted, listed

SIZES = (2, 8)  # The fewest and the most coordinates of a subject.
FEWEST_SUBJECTS = 4
LEAST_WORK = 10e-6 * SECOND  # Of the whole likelihood, and of one subject's.
LEAST_OWN_WORK = 250
# With so many values that are not log-concave, Gaussian rules are poor however cheap they are.
AWKWARD_FROM = 3
PREFERENCE = 2.5
N_FITTING = 256  # Draws for each subject: in a round of fitting, and for each coordinate at last.
N_PER_COORDINATE = 384
MAX_TABLE = 2**21  # Draws in all.
MAX_ROUNDS = 16
STEPS_PER_ROUND = 10
SETTLED = 1.0  # Nats that a round may gain.
ENOUGH_DRAWS = 12  # Effective ones, for the worst subject.
WIDENING = 1.5  # Of the population that a table is fitted to.
LOGISTIC_SCALE = 0.6  # That of a logistic distribution with about a unit variance.
FROM_PRIOR = 8  # One draw in so many comes from the population, to bound the weights.
LEAST_PRECISION = 0.5  # Of a proposal, relative to the population's.
# Nats by which the control may change one subject. Far from its table it would have no limit.
MAX_CONTROL = 2.0
N_RESTARTS = 3
RESTART_ROUNDS = 7
MODERATE = 2.0  # Restarts stay this near the initial point, on a transformed scale.
RIVAL_WITHIN = 8.0  # Nats.
DRAWS = (32, 512)  # The fewest and the most for each subject, at a point that is completed.
N_TRIALS = 12
WANTED_VARIANCE = 0.06**2


class Fit(NamedTuple):
    """A table, the point that it suits, and the log density there."""

    table: LikelihoodTable
    point: np.ndarray
    height: float


def proposed(
    centre: np.ndarray, root: np.ndarray, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sobol draws (point, draw, subject, k) of the population's noise, and their log density.

    Most are logistic, with this centre and triangular root, and the rest standard normal.
    """
    *lead, k = centre.shape
    sets = (
        Sobol(k, math.prod(lead), rng).next(n).reshape(*lead, n, k).swapaxes(1, 2) for _ in "ab"
    )
    n_wide = n // FROM_PRIOR
    near = along(root[:, None], LOGISTIC_SCALE * special.logit(next(sets)))
    noise = np.hstack([centre[:, None] + near, special.ndtri(next(sets)[:, :n_wide])])
    inverse = linalg.solve_triangular(root, np.eye(k)) / LOGISTIC_SCALE
    offsets = np.abs(along(inverse[:, None], noise - centre[:, None]))
    logistic = linalg.log_diagonal(inverse)[:, None] - (
        offsets + 2 * np.log1p(np.exp(-offsets))
    ).sum(-1)
    return noise, np.logaddexp(math.log(n) + logistic, math.log(n_wide) + log_normal(noise))


def log_normal(noise: np.ndarray) -> np.ndarray:
    return -(np.vecdot(noise, noise) + noise.shape[-1] * math.log(2 * math.pi)) / 2


def posterior_of(table: LikelihoodTable, population: Population) -> tuple[np.ndarray, ...]:
    """The centre and root of each subject's noise, and how many draws they rest on.

    The smoothed population is divided out of the table's moments, which leaves a Gaussian
    likelihood as in expectation propagation, and the true population is multiplied in.
    """
    own, centre, mean, smoothed, sizes = table.site(population.mean, population.root)
    root = table.standardised(population.mean, population.root)[1]
    sizes_along, axes = np.linalg.eigh(np.nan_to_num(np.eye(table.k) + root.mT @ own @ root))
    covariance = axes / np.maximum(sizes_along, LEAST_PRECISION)[..., None, :] @ axes.mT
    pull = along(root.mT, along(own + smoothed, centre - mean))
    return along(covariance, pull), linalg.cholesky(covariance), sizes


class ReweightedSubjects(Elimination):
    """Integrates out groups whose costly likelihoods share no parameter."""

    exact = False
    sampled = True

    def __init__(self, target: Target, subjects: Subjects, rest: list[Addends]) -> None:
        super().__init__(target, subjects.members.ravel(), rest)
        self.subjects = subjects
        self.n_draws = 2 * DRAWS[0]
        n_draws = min(N_PER_COORDINATE * subjects.k, MAX_TABLE / subjects.n)
        self._table_draws = 2 ** round(math.log2(n_draws))
        self._table: LikelihoodTable | None = None
        names = listed(target.names(self.inner))
        self.description = f"{counted(self.inner.size, 'group effect')} ({names}) by reweighting"
        if not is_concave(subjects.likelihood_terms, subjects.sources):
            self.check = "restarts of the population, and draws from it for each group"
            self.preference = PREFERENCE if subjects.k >= AWKWARD_FROM else 1.0

    @classmethod
    def find(cls, target: Target) -> Self | None:
        if target.discrete[target.coordinates].any():
            return None
        if isinstance(target, Reduced) and target.factors:
            return None
        sets, rest = find_groups(target, SIZES[1])
        if len(sets) != 1:
            return None
        n, k = sets[0].members.shape
        suits = k >= SIZES[0] and FEWEST_SUBJECTS <= n <= MAX_TABLE / N_FITTING
        is_costly = target.work > max(LEAST_WORK, n * LEAST_OWN_WORK)
        if not (suits and (is_costly or k >= AWKWARD_FROM)):
            return None
        subjects = Subjects.of(target, sets[0])
        if not (subjects and (found := cls(target, subjects, rest)).neighbours):
            return None
        if not (is_costly or found.check):
            return None
        # A table follows the population's posterior, so no part of that may be held from outside.
        is_free = np.isin(columns(found.neighbours), target.coordinates).all()
        return found if is_free and found._reduced.value_and_gradient else None

    @cached_property
    def _reduced(self) -> Reduced:
        return self.apply()

    @property
    def work(self) -> float:
        return self.subjects.population_work + 2 * DRAW_WORK * self.subjects.n * self._table_draws

    @property
    def gradient_work(self) -> float:
        return self.work + columns(self.neighbours).size * self.subjects.population_work

    @property
    def draw_work(self) -> float:
        return 3 * self.work + self.n_draws * self.subjects.likelihood_work

    @property
    def table(self) -> LikelihoodTable:
        if self._table is None:
            rng = np.random.default_rng(0)
            fit = self._fitted(self.target.start, MAX_ROUNDS, rng)
            if self.check:
                fit = self._best_of_restarts(fit, rng)
            self._table = self._tabulated(fit.point, fit.table, self._table_draws, rng, True)[0]
        return self._table

    def _tabulated(
        self,
        point: np.ndarray,
        earlier: LikelihoodTable | None,
        n: int,
        rng: np.random.Generator,
        controlled: bool = False,
    ) -> tuple[LikelihoodTable, float]:
        """A table for points near this one, and the fewest earlier draws that guided a subject."""
        subjects = self.subjects
        population = subjects.population(point[None]).widened(WIDENING)
        centre = np.zeros(population.mean.shape)
        root = np.broadcast_to(np.eye(subjects.k), population.root.shape)
        sizes = np.zeros(1)
        if earlier:
            centre, root, sizes = posterior_of(earlier, population)
        noise, log_densities = proposed(centre, root, n, rng)
        log_likelihoods = subjects.log_likelihood(point[None], population, noise)[1]
        scales = (population.root @ root)[0]
        usable = np.isfinite(log_likelihoods).any(1).all() and np.isfinite(scales).all()
        if not (usable and np.linalg.det(scales).all()):
            names = listed(self.target.names(self.inner))
            raise UnsuitableError(f"No values of {names} were found that suit every group's data.")
        x = linalg.solve_triangular(root[0], (noise[0] - centre).transpose(1, 2, 0)).mT
        # Draws of x have a density |root| q, and each subject's Gaussian is taken in those units.
        log_volumes = -(log_densities + linalg.log_diagonal(root))[0].T
        centres = (population.mean + along(population.root, centre))[0]
        table = LikelihoodTable(centres, scales, x, log_likelihoods[0].T + log_volumes)
        if controlled:
            table.control = Control(table, log_volumes, population.mean, population.root)
        return table, sizes.min()

    def _fitted(
        self, point: np.ndarray, n_rounds: int, rng: np.random.Generator, known: Fit | None = None
    ) -> Fit:
        """Alternate new tables with steps uphill. Gives the `known` fit if it comes to that."""
        outer = columns([each.input for each in self._reduced.variables])
        program = self._reduced.value_and_gradient
        assert program is not None
        point = point.copy()

        def with_gradient(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            point[outer] = theta[0]
            values, gradients = program(point[None])
            return np.fmax(values[:, 0], -np.inf), gradients

        table = None
        try:
            for _ in range(n_rounds):
                self._table, support = self._tabulated(
                    point, table, N_FITTING // (1 + bool(known)), rng
                )
                table = self._table
                (before,) = self._reduced.log_density(point[None])
                scale = np.full(outer.size, self.subjects.n**-0.5)
                (point[outer],), (height,) = quasi_newton_ascent(
                    with_gradient, point[None, outer], scale, max_steps=STEPS_PER_ROUND
                )
                if known:
                    self._table = known.table
                    if self._reduced.log_density(point[None]) > known.height - 3 - outer.size:
                        return known
                if height < before + SETTLED and support > ENOUGH_DRAWS:
                    break
        finally:
            self._table = None
        assert table is not None
        return Fit(table, point, height)

    def _best_of_restarts(self, fit: Fit, rng: np.random.Generator) -> Fit:
        """From the fit's reflection, and from the prior. One table covers one mode."""
        target = self.target
        starts = np.vstack([2 * target.start - fit.point, target.guess(N_RESTARTS, rng)])
        for span in (each.input.data for each in target.variables if each.transform):
            start = target.start[span]
            starts[0, span] = fit.point[span]
            starts[:, span] = starts[:, span].clip(start - MODERATE, start + MODERATE)
        for start in starts:
            with contextlib.suppress(UnsuitableError):
                other = self._fitted(start, RESTART_ROUNDS, rng, fit)
                if other is not fit and other.height > fit.height - RIVAL_WITHIN:
                    break
        else:
            return fit
        names = listed(target.names(self.inner))
        raise UnsuitableError(f"The population of {names} has several modes. Use method='auto'.")

    def _chunks(self, points: np.ndarray) -> list[np.ndarray]:
        return chunks(points, self.table.size / 8)

    def marginal(self, points: np.ndarray) -> np.ndarray:
        coefficients, known, totals = self._closed_parts(points)

        def logs(table: LikelihoodTable) -> np.ndarray:
            return np.vstack([table.shares(chunk)[0] for chunk in self._chunks(coefficients)])

        totals += logs(self.table).sum(1)
        if control := self.table.control:
            totals += MAX_CONTROL * np.tanh((known - logs(control.table)) / MAX_CONTROL).sum(1)
        return totals

    def _closed_parts(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The population's coefficients, the controls' log integrals, and the prior's log mass."""
        table = self.table
        population = self.subjects.population(points)
        gaussian = population.mean, population.root
        coefficients = table.coefficients(*gaussian)
        known = table.control.log_integrals(*gaussian) if table.control else coefficients[..., 0]
        return coefficients, known, population.log_mass

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """By Fisher's identity, with the Gaussians' coefficients differenced."""
        steps = DIFFERENCE * (np.arange(self.target.dim) == columns(self.neighbours)[:, None])
        table = self.table
        gradients = []
        for chunk in self._chunks(points):
            moved = np.concatenate([chunk[None], chunk + steps[:, None]])
            parts = self._closed_parts(np.concatenate(moved))
            coefficients, known, totals = (x.reshape(*moved.shape[:2], *x.shape[1:]) for x in parts)
            totals += np.vecdot(coefficients, table.means(table.shares(coefficients[0])[1])).sum(2)
            if table.control:
                logs, shares = table.control.table.shares(coefficients[0])
                slopes = 1 - np.tanh((known[0] - logs) / MAX_CONTROL) ** 2
                tabulated = np.vecdot(coefficients, table.control.table.means(shares))
                totals += np.vecdot(known - tabulated, slopes)
            gradients.append((totals[1:] - totals[0]).T / DIFFERENCE)
        return np.concatenate(gradients)

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._best_of(self.n_draws, points, rng)

    def quick_draw(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        return self._best_of(max(self.n_draws // 8, FROM_PRIOR), points, rng)

    def _best_of(
        self, n: int, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One of each subject's draws, chosen by weight, and the log correction to `marginal`."""
        drawn = points.copy()
        totals = []
        for chunk in chunks(drawn, max(self.table.size / 64, n * self.inner.size / 4)):
            population = self.subjects.population(chunk)
            centre, root, _ = posterior_of(self.table, population)
            noise, log_densities = proposed(centre, root, n, rng)
            z, log_likelihoods = self.subjects.log_likelihood(chunk, population, noise)
            log_weights = np.fmax(log_likelihoods + log_normal(noise) - log_densities, -np.inf)
            best = np.argmax(log_weights + rng.gumbel(size=log_weights.shape), 1)
            chunk[:, self.subjects.members] = np.take_along_axis(z, best[:, None, :, None], 1)[:, 0]
            totals.append(population.log_mass + log_sum_exp(log_weights, 1).sum(1))
        return drawn, np.concatenate(totals) - self.marginal(points)

    def tune(self, points: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        """Take enough draws to make the correction's variance small."""
        variance = self._best_of(DRAWS[0], np.repeat(points[:1], N_TRIALS, 0), rng)[1].var(ddof=1)
        wanted = np.clip(DRAWS[0] * (np.fmin(variance, 1e3) / WANTED_VARIANCE) ** 0.75, *DRAWS)
        self.n_draws = 2 ** round(math.log2(wanted))
