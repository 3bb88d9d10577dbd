"""What an estimator integrates: a target with some of its coordinates eliminated."""

import copy
import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayesevidence import threads
from bayesevidence.budget import spend
from bayesevidence.elimination.base import Elimination, columns
from bayesevidence.graph.expr import in_order
from bayesevidence.numerics.quasi_newton import WithGradient
from bayesevidence.numerics.tilt import Tilt
from bayesevidence.reparameterisation.base import LogDensity, Reparameterisation
from bayesevidence.target import Target

HEAVY_TAILED = {"Cauchy", "StudentT", "SkewStudentT", "MvStudentT", "Mixture", "CustomDist"}
POINT_WORK = 100  # Rough nanoseconds to hand over one point.
CHUNK = 2**19  # Numbers in the whole points that are held at once.
MAP_WORK = 50  # The same for each coordinate, to reparameterise it.
DIFFERENCE = 1e-6  # Relative, in place of a gradient that is undefined.
MAX_DIFFERENCED = 500
UNDEFINED_KEPT = (16, 256)  # Batches, and points of each.


class Substitute(NamedTuple):
    log_density: LogDensity
    work: float
    with_gradient: WithGradient | None


class Integrand:
    """A log density over the coordinates that some eliminations leave. Its points are called θ.

    Where the density is NaN or +inf it counts as zero, and the place is kept in `undefined`
    so that the result can be refused if that mattered.

    Attributes
    ----------
    reduced
        What the last elimination leaves of `target`.
    origin
        The whole point that gives every coordinate outside θ its value.
    maps
        Applied in turn, they take θ to the model's own coordinates. The search for modes sets them.
    tilt
        Added to the log density where an inner integral falls short, and taken from its correction.
    has_lost_tail
        Whether it falls short by more than a tilt can mend.
    unscanned
        The frequencies that this search could not afford to scan as finely as they need.
    """

    def __init__(self, target: Target, eliminations: tuple[Elimination, ...] = ()) -> None:
        self.target = target
        self.eliminations = eliminations
        self.reduced = eliminations[-1].apply() if eliminations else target
        self.origin = target.start
        self.coordinates = np.sort(self.reduced.coordinates)
        self.maps: tuple[Reparameterisation, ...] = ()
        self.tilt = Tilt()
        self.has_lost_tail = False
        self.undefined: list[np.ndarray] = []
        self.notes: set[str] = set()
        self.unscanned: set[str] = set()
        self.n_evaluations = 0
        self._is_warm = False
        self._substitute: Substitute | None = None

    def holding(self, coordinates: np.ndarray, values: np.ndarray | None = None) -> "Integrand":
        """The conditional density with these coordinates fixed, by default where they start."""
        held = copy.copy(self)
        held.maps = ()
        held.tilt = Tilt()
        held.coordinates = np.setdiff1d(self.coordinates, coordinates)
        if values is not None:
            held.origin = self.origin.copy()
            held.origin[coordinates] = values
        return held

    def with_density(
        self, log_density: LogDensity, work: float, with_gradient: WithGradient | None = None
    ) -> "Integrand":
        """Another density of θ, such as a surrogate or a truncation, with its cost at a point."""
        other = copy.copy(self)
        other._substitute = Substitute(log_density, work, with_gradient)
        return other

    @property
    def dim(self) -> int:
        return self.coordinates.size

    @property
    def start(self) -> np.ndarray:
        return self.theta_of(self.origin[None])[0]

    @property
    def discrete(self) -> np.ndarray:
        return self.target.discrete[self.coordinates]

    @property
    def names(self) -> list[str]:
        return self.target.names(self.coordinates)

    @cached_property
    def inner(self) -> np.ndarray:
        """The coordinates that are integrated out."""
        return np.concatenate([np.zeros(0, int), *(each.inner for each in self.eliminations)])

    @property
    def exact(self) -> bool:
        return all(each.exact for each in self.eliminations)

    @property
    def sampled(self) -> bool:
        return any(each.sampled for each in self.eliminations)

    @property
    def work(self) -> float:
        """Rough nanoseconds to evaluate one point."""
        return (
            POINT_WORK
            + MAP_WORK * self.dim * len(self.maps)
            + (self._substitute.work if self._substitute else self.reduced.work)
        )

    @property
    def draw_work(self) -> float:
        """Rough nanoseconds to `complete` one point."""
        return POINT_WORK + sum(each.draw_work for each in self.eliminations)

    @property
    def heavy(self) -> np.ndarray:
        """The coordinates whose priors may have polynomial tails."""
        marked = np.zeros(self.target.dim, bool)
        for each in self.target.variables:
            marked[each.input.data] = each.family in HEAVY_TAILED and not each.transform
        return np.flatnonzero(marked[self.coordinates])

    @property
    def scales(self) -> np.ndarray:
        """The axes of bounded variables that have a single value, as most scales do."""
        variables = self.target.variables
        single = columns([x.input for x in variables if x.transform and x.input.size == 1])
        return np.flatnonzero(np.isin(self.coordinates, single))

    @property
    def gradient_repays(self) -> bool:
        """Whether a gradient would be cheaper than differences. Forecasts assume that it exists."""
        reduced = self.reduced
        if (self._substitute and not self._substitute.with_gradient) or self.discrete.any():
            return False
        return not self.eliminations or reduced.gradient_work < self.dim * reduced.work

    @property
    def has_gradient(self) -> bool:
        """Whether there is a gradient that repays. Finding out differentiates the density."""
        return self.gradient_repays and self.reduced.value_and_gradient is not None

    @property
    def is_substituted(self) -> bool:
        return self._substitute is not None

    @property
    def _is_plain(self) -> bool:
        return not (self._substitute or self.maps or self.tilt)

    @property
    def is_log_concave(self) -> bool:
        """Whether it provably is. A marginal of a log-concave density is log-concave too."""
        return self._is_plain and self.target.is_log_concave

    @property
    def concave(self) -> np.ndarray:
        """Marks axes in which there is provably a single mode, wherever the others are."""
        concave = self.target.concave_coordinates
        return (
            np.isin(self.coordinates, concave) & np.isin(self.inner, concave).all() & self._is_plain
        )

    def embed(self, theta: np.ndarray) -> np.ndarray:
        """Whole points, with the other coordinates at the origin."""
        return self._mapped(theta)[0]

    def theta_of(self, points: np.ndarray) -> np.ndarray:
        """The inverse of `embed`."""
        if self.maps:
            points = points.copy()
        with np.errstate(all="ignore"):
            for each in reversed(self.maps) if len(points) else ():
                each.inward(points)
        return points[:, self.coordinates]

    def _mapped(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        """Whole points, and the log factor by which the density of θ differs from theirs."""
        if self.dim == self.target.dim and not self.maps:
            return theta, 0.0
        points = np.tile(self.origin, (len(theta), 1))
        points[:, self.coordinates] = theta
        with np.errstate(all="ignore"):
            return points, sum([each.outward(points) for each in self.maps], 0.0)

    def raw(self, theta: np.ndarray) -> np.ndarray:
        """The log density, NaN and all."""
        self.n_evaluations += len(theta)
        spend(len(theta) * POINT_WORK)

        def log_density(chunk: np.ndarray) -> np.ndarray:
            if self._substitute:
                return self._substitute.log_density(chunk)
            points, factor = self._mapped(chunk)
            return (
                self.reduced.log_density(points) + factor + (self.tilt(chunk) if self.tilt else 0)
            )

        with np.errstate(all="ignore"):
            values = self._shared(log_density, self._chunks(theta, self.work))
        return np.concatenate([np.zeros(0), *values])

    def __call__(self, theta: np.ndarray) -> np.ndarray:
        return self._defined(theta, self.raw(theta))

    def with_gradient(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where only the gradient is undefined, as behind a saturated link, differences serve."""
        if self._substitute and self._substitute.with_gradient:
            return self._substitute.with_gradient(theta)
        values, gradients = self._with_own_gradient(theta)
        if self.tilt:
            values = values + self.tilt(theta)
            gradients = gradients + self.tilt.gradient(theta)
        for row in np.flatnonzero(np.isfinite(values) & np.isnan(gradients).any(1)):
            axes = np.flatnonzero(np.isnan(gradients[row]))[:MAX_DIFFERENCED]
            steps = DIFFERENCE * (1 + np.abs(theta[row, axes]))
            moved = theta[row] + steps[:, None] * (np.arange(self.dim) == axes[:, None])
            gradients[row, axes] = (self.raw(moved) - values[row]) / steps
        return values, gradients

    def _with_own_gradient(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.n_evaluations += len(theta)
        program = self.reduced.value_and_gradient
        assert program is not None
        own = np.isin(columns([each.input for each in self.reduced.variables]), self.coordinates)
        chunks = self._chunks(theta, self.reduced.gradient_work) or [theta]
        parts = self._shared(lambda each: program(self.embed(each)), chunks)
        values, gradients = map(
            np.concatenate, zip(*((v, g[:, own]) for v, g in parts), strict=True)
        )
        if not self.maps:
            return self._defined(theta, values[:, 0]), gradients
        stages = [np.tile(self.origin, (len(theta), 1))]
        stages[0][:, self.coordinates] = theta
        whole = np.zeros(stages[0].shape)
        whole[:, self.coordinates] = gradients
        with np.errstate(all="ignore"):
            for each in self.maps:
                stages.append(stages[-1].copy())
                values[:, 0] += each.outward(stages[-1])
            for each, points in zip(self.maps[::-1], stages[-2::-1], strict=True):
                whole = each.pulled_back(points, whole)
        return self._defined(theta, values[:, 0]), whole[:, self.coordinates]

    def guess(self, n: int, rng: np.random.Generator) -> np.ndarray:
        theta = self.theta_of(self.target.guess(n, rng))
        return np.where(np.isfinite(theta), theta, 0.0)

    def complete(
        self, theta: np.ndarray, rng: np.random.Generator, quick: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whole points, with the inner coordinates drawn back, and their correcting log weights."""

        def completed(
            points: np.ndarray, rng: np.random.Generator
        ) -> tuple[np.ndarray, np.ndarray]:
            corrections = np.zeros(len(points))
            for each in reversed(self.eliminations):
                points, more = (each.quick_draw if quick else each.draw)(points, rng)
                corrections = corrections + more
            return points, corrections

        n = self._n_pieces(len(theta), self.draw_work)
        with np.errstate(all="ignore"):
            pieces = np.array_split(self.embed(theta), n)
            found = self._shared(completed, pieces, rng.spawn(n) if n > 1 else [rng])
        points, corrections = map(np.concatenate, zip(*found, strict=True))
        return points, corrections - self.tilt(theta)

    def start_from(self, theta: np.ndarray) -> None:
        """Start inner searches from their results at this point."""
        with np.errstate(all="ignore"):
            for each in self.eliminations:
                each.start_from(self.embed(theta[None])[0])

    def tune(self, theta: np.ndarray, rng: np.random.Generator, tolerance: float) -> None:
        """Make the inner integrals accurate near these points, of which the first is the mode."""
        points = self.embed(theta)
        with np.errstate(all="ignore"):
            for number, each in reversed(list(enumerate(self.eliminations))):
                each.tune(points, rng, tolerance)
                # An elimination that this one follows may need its coordinates.
                if not all(earlier.exact for earlier in self.eliminations[:number]):
                    points = each.draw(points, rng)[0]

    def refine(self) -> bool:
        """Move to more accurate inner integrals, if there are any."""
        return any([each.refine() for each in self.eliminations])

    def _n_pieces(self, n_points: int, work: float) -> int:
        return threads.n_pieces(n_points, work, self.target.program.work_per_call)

    def _chunks(self, theta: np.ndarray, work: float) -> list[np.ndarray]:
        width = self.dim if self._substitute else self.target.dim
        n = max(math.ceil(len(theta) * width / CHUNK), self._n_pieces(len(theta), work))
        return np.array_split(theta, min(n, len(theta))) if len(theta) else []

    def _shared(self, function: Callable, *pieces: list) -> list:
        """The first call stays on one thread, since it may fill caches."""
        safe = (
            self._is_warm and len(pieces[0]) > 1 and self._is_thread_safe and not self._substitute
        )
        results = threads.mapped(function, *pieces, safe=safe)
        self._is_warm = True
        return results

    @cached_property
    def _is_thread_safe(self) -> bool:
        nodes = in_order(term.expr for term in self.target.terms)
        return all(node.data.thread_safe for node in nodes if node.op == "call")

    def _defined(self, theta: np.ndarray, values: np.ndarray) -> np.ndarray:
        bad = ~(values < np.inf)
        if bad.any():
            n_batches, n_points = UNDEFINED_KEPT
            self.undefined = [*self.undefined, theta[bad][:n_points]][-n_batches:]
            values[bad] = -np.inf
        return values
