"""One integral to compute, and what the estimators that try it have in common."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import monte_carlo
from bayesevidence.budget import SECOND, OutOfBudgetError, current_budget
from bayesevidence.errors import SeveralModesError, UnsuitableError
from bayesevidence.integrand import Integrand
from bayesevidence.modes.ascent import local_modes
from bayesevidence.modes.coordinates import Coordinates
from bayesevidence.modes.gentle_start import as_hint, gentle_start
from bayesevidence.modes.search import MAX_DIM, find_modes, first_round, multistart
from bayesevidence.modes.spikes import refuse_spikes
from bayesevidence.modes.symmetry import exact_group
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.planner import choice
from bayesevidence.planner.attempts import SlowSearchError
from bayesevidence.progress import Report, silent
from bayesevidence.target import Target
from bayesevidence.wording import counted, listed

if TYPE_CHECKING:
    from bayesevidence.planner.plans import Plan

N_TUNING = 6  # Points at which inner integrals are tuned.
TUNING_SPREAD = 1.3  # Their distance from the mode, in standard deviations.
ROUNDING_MARGIN = 50  # How far below the target the noise of an inner integral must be.
MAX_REFITS = 2  # Of the reparameterisations, each followed by a new search.
SIGHTING_WIDTH = 0.1  # A first scale, which the optimiser corrects.
RESEARCH_UP_TO = 8  # Dimensions in which the mode is found again after tuning.


@dataclass(frozen=True)
class Chains:
    """Posterior draws as points, shaped (chain, draw, coordinate)."""

    points: np.ndarray
    n_divergent: int = 0


@dataclass(kw_only=True)
class Job:
    """A target to integrate. Estimators that are tried in turn share its integrand and modes.

    Attributes
    ----------
    effort
        Multiplies the budget, and the sizes that estimators choose.
    marginalize
        Whether to use eliminations.
    reparameterise
        Whether, along with those, θ may differ from the model's own coordinates.
    chains
        A fit that the user supplied.
    sample
        Runs NUTS, given the draws for each chain and the greatest depth of its trees.
    report
        Is told what is going on, for the progress bar.
    notes
        Gathers what a reader of the result should know.
    """

    target: Target
    rng: np.random.Generator
    target_error: float = 0.01
    effort: float = 1.0
    time_limit: float | None = None
    cores: int | None = None
    marginalize: bool = True
    reparameterise: bool = True
    chains: Chains | None = None
    sample: Callable[[int, int, np.random.Generator], Chains] | None = None
    report: Report = silent
    notes: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self.known_modes: Modes | None = None
        self.sightings = np.zeros((0, self.target.dim))  # Modes that other routes have seen.
        self.search_spent = 0.0
        self.search_allowance = math.inf
        self.n_repairs = 0
        self.reduced = self  # The job that this one is the `unreduced` or `whole` form of, if any.
        self._failure: UnsuitableError | None = None  # Of the search, which is not repeated.
        self.is_fixed = not self.marginalize  # Whether the integrand must be taken as it is.

    @cached_property
    def plan(self) -> "Plan":
        from bayesevidence.planner.plans import plan_for

        return plan_for(self)

    @cached_property
    def candidates(self) -> list[Integrand]:
        """The integrands that the planner may use, with the cheapest first."""
        return choice.ranked(self) if self.marginalize else [Integrand(self.target)]

    @cached_property
    def integrand(self) -> Integrand:
        return self.candidates[0]

    @cached_property
    def fixed_work(self) -> float:
        return choice.fixed_work(self)

    @cached_property
    def monte_carlo_work(self) -> float:
        return monte_carlo.piloted_work(self)

    def on(self, integrand: Integrand) -> "Job":
        """The same job, with this integrand and no other."""
        other = replace(self)
        other.candidates = [integrand]
        other.is_fixed = True
        return other

    @cached_property
    def unreduced(self) -> "Job":
        if not self.marginalize:
            return self
        other = replace(self, marginalize=False)
        other.reduced = self
        return other

    @cached_property
    def whole(self) -> "Job":
        """As `unreduced`, but with leave to reparameterise."""
        other = self.on(Integrand(self.target))
        other.reduced = self
        other.fixed_work = 0.0  # It starts from this job's modes.
        return other

    @property
    def modes(self) -> Modes:
        """The integrand's modes. The first call searches, and tunes the inner integrals."""
        if self.known_modes is None:
            budget = current_budget()
            before = budget.spent
            if self._failure:
                raise self._failure
            share = self.search_allowance / max(budget.remaining, 1)
            try:
                with budget.limited_to(share) if share < 1 else contextlib.nullcontext():
                    self.known_modes = self._search()
            except UnsuitableError as error:
                self._failure = error
                raise
            except OutOfBudgetError:
                if share < 1:
                    raise SlowSearchError(budget.spent - before) from None
                raise
            self.search_spent = budget.spent - before
        return self.known_modes

    @cached_property
    def symmetries(self) -> np.ndarray:
        """The linear maps that leave the integrand as it is."""
        with np.errstate(all="ignore"):
            return exact_group(self.integrand, self.modes)

    @cached_property
    def coordinates(self) -> Coordinates | None:
        """Reparameterises the integrand on first use, unless the model must be taken as it is."""
        allowed = self.marginalize and self.reparameterise
        if not allowed or self.integrand.is_substituted or self.integrand.maps:
            return None
        with np.errstate(all="ignore"):
            return Coordinates(self.integrand)

    def settle_coordinates(self) -> None:
        """Fit any reparameterisation now, for a caller that does not go on to ask for the modes."""
        if self.coordinates and self.integrand.maps and self.is_smooth(MAX_DIM):
            with contextlib.suppress(UnsuitableError):
                self.modes  # noqa: B018 - searches

    def _search(self) -> Modes:
        integrand = self.integrand
        self.require_smooth("A search for modes", MAX_DIM)
        self.report("Searching for modes")
        for each in integrand.eliminations:
            each.tolerate(self.target_error / ROUNDING_MARGIN)
        with np.errstate(all="ignore"):
            coordinates = self.coordinates
            integrand.start_from(integrand.start)
            hints = self._gently()
            if coordinates and coordinates.funnels:
                ends = multistart(integrand, first_round(integrand), self.rng)
                hints = coordinates.fit(ends.joined(hints) if hints else ends)
            modes = self._find_modes(hints)
            for _ in range(MAX_REFITS):
                if not coordinates or coordinates.limits_hold(modes.points[0]):
                    break
                modes = self._find_modes(coordinates.fit(modes))
            self.notes |= coordinates.notes if coordinates else set()
            self.notes |= refuse_spikes(integrand, modes, self.rng)
        if len(modes) > 1 and any(x.sampled and x.check for x in integrand.eliminations):
            # The inner values then change their shape, which one tuned sampler cannot follow.
            points = integrand.complete(modes.points, self.rng, quick=True)[0]
            raise SeveralModesError(listed(self.target.names(integrand.inner)), points)
        self._tune_near(modes)
        has_rules = not all(each.exact or each.sampled for each in integrand.eliminations)
        if has_rules and len(modes) == 1 and integrand.dim <= RESEARCH_UP_TO:
            # With many groups, a finer inner rule moves the mode by several standard deviations.
            again = local_modes(integrand, modes.points, modes.scales)
            modes = again if again.converged.any() else modes
        integrand.undefined = []
        return modes

    def _gently(self) -> Modes | None:
        """The mode that the initial point leads to, if the priors are so vague as to hide it."""
        integrand = self.integrand
        if not (found := gentle_start(integrand)):
            return None
        if self.coordinates and self.coordinates.funnels:
            self.coordinates.fit(as_hint(integrand, *found))
        hint = as_hint(integrand, *found)
        return local_modes(integrand, hint.points, hint.scales)

    def _find_modes(self, hints: Modes | None) -> Modes:
        integrand = self.integrand
        tune = None if integrand.exact else self._tune_near
        for point in self.sightings:
            hint = as_hint(integrand, point[None], np.full(integrand.dim, SIGHTING_WIDTH))
            hints = hints.joined(hint) if hints else hint
        modes = find_modes(
            integrand, self.rng, self.effort, hints, tune, lambda: self.unreduced.monte_carlo_work
        )
        integrand.start_from(modes.points[0])
        return modes

    def add_modes(self, places: Modes) -> None:
        """Make later estimates cover these places too."""
        modes = self.modes.joined(places)
        self.known_modes = modes[np.argsort(-modes.log_masses)]
        self.n_repairs += 1

    def _tune_near(self, modes: Modes) -> None:
        offsets = self.rng.standard_normal((N_TUNING, self.integrand.dim)) @ modes.scales[0].T
        offsets[0] = 0.0
        self.tune(modes.points[0] + TUNING_SPREAD * offsets)

    @property
    def inner_tolerance(self) -> float:
        """How far the inner integrals' error may vary. Beside sampling error, more is harmless."""
        return self.target_error / (100 if self.integrand.dim <= choice.FEW else 3)

    def tune(self, theta: np.ndarray) -> None:
        """Make the inner integrals accurate near these posterior points."""
        self.integrand.tune(theta[:N_TUNING], self.rng, self.inner_tolerance)

    def affordable(self, seconds: float) -> float:
        """How many evaluations fit into a nominal time, or into half of what is left to spend."""
        work = min(self.effort * seconds * SECOND, current_budget(self.effort).remaining / 2)
        return max(work / self.integrand.work, 1.0)

    def prior_sample(self, n: int) -> WeightedSample:
        from bayesevidence.sampling.draws import prior_draws

        return prior_draws(self, n)

    def is_smooth(self, max_dim: int) -> bool:
        """Whether something remains, all continuous, in at most so many dimensions."""
        return 0 < self.integrand.dim <= max_dim and not self.integrand.discrete.any()

    @property
    def may_be_unimodal(self) -> bool:
        return self.known_modes is None or len(self.known_modes) == 1

    def require_smooth(self, what: str, max_dim: int) -> None:
        """Refuse discrete coordinates, or too many."""
        integrand = self.integrand
        if integrand.discrete.any():
            names = listed(self.target.names(integrand.coordinates[integrand.discrete]))
            raise UnsuitableError(
                f"{what} cannot handle the discrete variables {names}. Use method='auto' or 'smc'."
            )
        if integrand.dim > max_dim:
            raise UnsuitableError(
                f"{what} handles at most {counted(max_dim, 'dimension')}, and this model has "
                f"{integrand.dim:,} ({listed(integrand.names)}). Use method='auto'."
            )
