"""Integrate out a block of latent Gaussian variables.

Where the log density f is quadratic in the block, with mode û and precision P, one Newton step and
a Cholesky factor give the integral exactly (Lindley and Smith 1972):

    log m(θ) = f(θ, û) - log |P| / 2 + n log(2π) / 2.
"""

import contextlib
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.elimination.base import Elimination, chunks, columns, open_variables
from bayesevidence.elimination.gaussian_predictive import gaussian_predictive
from bayesevidence.elimination.precision import (
    BandedPrecision,
    Derivatives,
    LogDetGradient,
    Precision,
    banded_layout,
)
from bayesevidence.elimination.predictive import Predictive, Rows
from bayesevidence.elimination.sparse_precision import SparsePrecision
from bayesevidence.elimination.warm_start import WarmStart
from bayesevidence.graph import expr as ex
from bayesevidence.graph.dependence import degrees
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.jacobian import TooDenseError
from bayesevidence.graph.program import Program
from bayesevidence.numerics.banded import OVERFLOW, Factor, Layout
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.low_rank import Root
from bayesevidence.target import Target, Variable
from bayesevidence.wording import counted, listed

Weighed = tuple[np.ndarray, np.ndarray]  # Draws (point, draw, coordinate), and their log weights.

MAX_MATRIX = 2**26  # Stored entries of one precision matrix.
MAX_BANDED = 2**24
# A sparse factor must load compiled code, so it is tried only where a band costs this much.
SPARSE_FROM = 150e-6 * SECOND
FEWEST_FOR_SPARSE = 150
SPARSE_GAIN = 1.5
LONG_STEP = 1e4  # Standard deviations. Rounding leaves the end of such a step short of the mode.
DRAW_WORK = 40  # Rough nanoseconds to draw one coordinate.


def quadratic_block(target: Target) -> list[Variable]:
    """As many variables as can be found in which, together, the log density is quadratic."""
    order = ex.in_order([target.density])
    block = []
    sources = 0
    for variable in open_variables(target):
        alone = degrees(order, variable.input.sources)[target.density]
        if alone == 2 and degrees(order, sources | variable.input.sources)[target.density] == 2:
            block.append(variable)
            sources |= variable.input.sources
    return block


def quickest(banded: BandedPrecision, n_neighbours: int) -> Precision:
    """The banded precision, unless a sparse one gains enough to make up for having no gradient."""
    if banded.layout.work > SPARSE_FROM and banded.order.size >= FEWEST_FOR_SPARSE:
        with contextlib.suppress(TooDenseError):
            found = SparsePrecision(banded.derivatives)
            work = found.work * max(SPARSE_GAIN, n_neighbours / 4)
            if banded.size > MAX_BANDED or work < banded.layout.work or work < banded.work:
                return found
    return banded


def antithetic(shape: tuple[int, int, int], rng: np.random.Generator) -> np.ndarray:
    """Normal noise, with the second half of axis 1 the negative of the first, to cancel skew."""
    noise = rng.standard_normal((shape[0], shape[1] // 2, shape[2]))
    return np.concatenate([noise, -noise], axis=1)


class GaussianBlock(Elimination):
    """Integrates out variables in which the log density is quadratic."""

    how = "exactly"
    n_draws = n_quick_draws = 2  # For each point that is completed. They only check the arithmetic.
    n_factorisations = 1

    def __init__(
        self, target: Target, block: Sequence[Variable], layout: Layout | None = None
    ) -> None:
        """Given a `layout`, the precision is banded whatever its size."""
        self.variables = block
        inputs = [variable.input for variable in block]
        super().__init__(target, columns(inputs))
        self.derivatives = Derivatives(self.local, inputs)
        self.layout = layout or banded_layout(self.derivatives)
        banded = BandedPrecision(self.derivatives, self.layout)
        self.precision = banded if layout else quickest(banded, columns(self.neighbours).size)
        self.inner = self.precision.inner
        names = listed(target.names(self.inner))
        self.description = f"{counted(self.inner.size, 'Gaussian value')} ({names}) {self.how}"
        self._reference = target.start[self.inner]
        self._warm_start: WarmStart | None = None
        # The proposal's departure from the Laplace approximation, in its standard deviations.
        self._shift = np.zeros(self.inner.size)
        self._widening = 1.0

    @classmethod
    def find(cls, target: Target) -> Self | None:
        if not (block := cls.block_of(target)):
            return None
        found = cls(target, block)
        most = MAX_BANDED if isinstance(found.precision, BandedPrecision) else MAX_MATRIX
        return found if found.precision.size <= most else None

    @staticmethod
    def block_of(target: Target) -> list[Variable]:
        return quadratic_block(target)

    def on(self, target: Target) -> Self:
        return type(self)(target, self.variables)

    def tolerate(self, error: float) -> None:
        self.precision.tolerance = error

    def predictive(self, rows: Rows) -> Predictive | None:
        return gaussian_predictive(self, rows)

    @cached_property
    def _score(self) -> Program:
        return Program([self.precision.ordered(self.derivatives.scores)])

    @cached_property
    def _density(self) -> Program:
        return Program([self.local.density], varied=self.inner)

    @property
    def work(self) -> float:
        return (self.precision.work + self._score.work + self._density.work) * self.n_factorisations

    @property
    def _work_per_draw(self) -> float:
        return self._density.work_per_value + DRAW_WORK * self.inner.size

    @property
    def draw_work(self) -> float:
        return self.work + self.n_draws * self._work_per_draw

    @property
    def gradient_work(self) -> float:
        if isinstance(self.precision, BandedPrecision):
            return self.work + self.precision.gradient_work
        return 2 * columns(self.neighbours).size * self.work

    def marginal(self, points: np.ndarray) -> np.ndarray:
        return np.concatenate([self._fit(chunk)[2] for chunk in self._chunks(points)])

    def draw(self, points: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self._best_of(self.n_draws, points, rng)

    def quick_draw(
        self, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if self.neighbours or not self.exact:
            return self._best_of(self.n_quick_draws, points, rng)
        # The block depends on nothing else, so one factorisation serves every draw.
        mode, factor = self.conditional(points[:1])
        noise = rng.standard_normal((1, len(points), self.inner.size))
        drawn = points.copy()
        drawn[:, self.inner] = mode[:, self.inner] + factor.colour(noise)[0]
        return drawn, np.zeros(len(points))

    def _best_of(
        self, n: int, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """One of n draws at each point, chosen by weight, and the log of their mean weight."""
        completed = []
        corrections = []
        for chunk in self._chunks(points, n * self._draw_width):
            modes, factor, marginal = self._fit(chunk)
            draws, ratios = self._sampled(modes, factor, n, rng)
            ratios -= marginal[:, None]
            scores = np.nan_to_num(ratios, nan=-np.inf) + rng.gumbel(size=ratios.shape)
            modes[:, self.inner] = draws[np.arange(len(chunk)), np.argmax(scores, axis=1)]
            completed.append(modes)
            corrections.append(log_sum_exp(ratios, 1) - math.log(n))
        return np.concatenate(completed), np.concatenate(corrections)

    def _sampled(
        self, modes: np.ndarray, factor: Root, n: int, rng: np.random.Generator
    ) -> Weighed:
        return self._weighed(modes, factor, antithetic((len(modes), n, self.inner.size), rng))

    def _fields(self, modes: np.ndarray, factor: Root, noise: np.ndarray) -> np.ndarray:
        """The proposal's draws from standard normal noise."""
        return modes[:, None, self.inner] + factor.colour(self._shift + self._widening * noise)

    def _weighed(self, modes: np.ndarray, factor: Root, noise: np.ndarray) -> Weighed:
        draws = self._fields(modes, factor, noise)
        constant = self.inner.size * math.log(2 * math.pi * self._widening**2)
        proposal = factor.log_det[:, None] - ((noise**2).sum(-1) + constant) / 2
        return draws, self._density(modes, draws)[0][..., 0] - proposal

    def conditional(self, points: np.ndarray) -> tuple[np.ndarray, Root]:
        """The points with the block at its mode given the rest, and its precision there."""
        return self._fit(points)[:2]

    def whitened(self, points: np.ndarray) -> np.ndarray:
        """The block's offset from its mode, as the noise that the factor would colour into it."""
        return -self.conditional(points)[1].whiten(self._score(points)[0][:, None])[:, 0]

    @property
    def differentiable(self) -> bool:
        return not isinstance(self.precision, BandedPrecision) or bool(self._gradients)

    @cached_property
    def _gradients(self) -> tuple[LogDetGradient, Program]:
        """That of the log determinant, and that of f + v·score for the first extra inputs v."""
        assert isinstance(self.precision, BandedPrecision)
        derivatives = self.derivatives
        adjoints = [ex.constant(1.0), *derivatives.extra_inputs(0)]
        of_peak = gradient([self.local.density, *derivatives.scores], adjoints, self.neighbours)
        return (
            LogDetGradient(self.precision, self.neighbours),
            Program([ex.concat(of_peak)], self.target.dim + self.inner),
        )

    def gradient(self, points: np.ndarray) -> np.ndarray:
        """Unless f is quadratic, P also moves with the mode, and dû = P⁻¹ d(score)."""
        if not isinstance(self.precision, BandedPrecision):
            return super().gradient(points)
        of_log_det, of_peak = self._gradients
        gradients = []
        for chunk in self._chunks(points):
            modes, factor = self.conditional(chunk)
            assert isinstance(factor, Factor)
            outer, inner = of_log_det(modes, factor)
            shift = factor.colour(factor.whiten(inner[:, None]))
            gradients.append(outer + of_peak(modes, shift)[0][:, 0])
        return np.concatenate(gradients)

    @property
    def _draw_width(self) -> int:
        """How many values of the whole block one draw takes."""
        return 1

    def _chunks(self, points: np.ndarray, n_values: int = 0) -> list[np.ndarray]:
        return chunks(points, max(self.precision.size, self.inner.size * n_values) / 6)

    def _fit(
        self, points: np.ndarray, starts: np.ndarray | None = None
    ) -> tuple[np.ndarray, Root, np.ndarray]:
        """The block's mode at each point, its precision there, and the log integral."""
        points = points.copy()
        points[:, self.inner] = self._reference if starts is None else starts
        if self._warm_start and starts is None:
            points[:, self.inner] += self._warm_start.shifts(points)
        factor = self._factor_near_mode(points)
        step, squared = self._step(points, factor)
        points[:, self.inner] += step
        if (long := squared > LONG_STEP**2).any():
            points[:, self.inner] += self._step(points, factor)[0] * long[:, None]
        # Evaluated rather than extrapolated, so that rounding can only make it too low.
        peak = self.local.log_density(points)
        marginal = peak - factor.log_det + self.inner.size * math.log(2 * math.pi) / 2
        marginal[factor.failed & (peak != -np.inf)] = np.nan
        return points, factor, marginal

    def _factor_near_mode(self, points: np.ndarray) -> Root:
        """Move the points to within one Newton step of the mode, and factorise the precision."""
        return self.precision.factor(points)

    def _step(self, points: np.ndarray, factor: Root) -> tuple[np.ndarray, np.ndarray]:
        """Newton's step, and its squared length in standard deviations."""
        (score,) = self._score(points)
        score[factor.failed | ~(np.abs(score).max(1) < OVERFLOW)] = 0.0
        whitened = factor.whiten(score[:, None])
        return factor.colour(whitened)[:, 0], (whitened**2).sum((1, 2))
