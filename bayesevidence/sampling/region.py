"""The probability that a target gives to a region, however small it is.

A common region is counted in draws. A rare one is a ratio of two integrals, P = Z(region) / Z.
Outside the region the log density is replaced by a steep slope towards it. Adaptive tempering (Del
Moral, Doucet and Jasra 2006) then first brings particles down that slope, much as subset simulation
does (Au and Beck 2001), and next to the truncated density. A mixture fitted to them is the proposal
for importance sampling. Alternatives that are joined by | are each reached on their own.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from bayesevidence.backends import importance, smc
from bayesevidence.backends.base import Estimate, Estimator
from bayesevidence.errors import BudgetError, EvidenceError, UnsuitableError, ZeroDensityError
from bayesevidence.graph.expr import Call, Expr
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.particles import DOF
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import normalised
from bayesevidence.planner.job import Job
from bayesevidence.planner.plans import estimate, states_of
from bayesevidence.sampling.draws import affordable_draws, batch_deviations, posterior_draws
from bayesevidence.target import Target, Variable
from bayesevidence.wording import listed

N_PILOT = 4096
LEAST_PILOT = 1024  # Where draws are costly.
MARGIN = 3  # How far past the target error each probability goes.
SLACK = 1.3  # For the noise in an error, and in the number of draws that it calls for.
GOOD_ENOUGH = 2  # Times the error that was wanted. Two such errors are still within the target.
FEWEST_INSIDE = 30  # Draws. Fewer give no error to speak of.
ROUGH = 0.3  # Nats. A larger error is worse than a warning.
COUNTING_SECONDS = 2
LONGEST_COUNT = 20  # Nominal seconds.
MAX_COUNTED = 2**20
MAX_STORED = 2**23  # Numbers in one set of draws.
# Outside the region, the log density falls so steeply that it has no mass at the least distance.
STEEPNESS = 1e60
DISTANCES = 1e-30, 1e200  # The least and the greatest.
SCALES = (1.0, 3.0, 10.0, 100.0)  # Multiples of the target's own spread, at which particles start.
RETRY_FACTOR = 8  # So many times more particles look again for a region that was not found.
# Enough particles that a separate piece with a thousandth of the mass keeps some.
PARTICLES = 1000, 8000
PARTICLES_PER_DIMENSION = 50
PARTICLE_SECONDS = 3
EVALUATIONS_PER_PARTICLE = 200
MAX_COMPONENTS = 8
COMPONENT_OVERHEAD = 40  # In d dimensions, a component is fitted to d × (d + this) particles.
EM_STEPS = 4
NO_POINT = "No point of the region has a positive density."


@dataclass(frozen=True)
class Region:
    """A set of points.

    Attributes
    ----------
    sources
        The inputs that decide whether a point is inside.
    test
        For each point, whether it is inside, and a guess at how far it is from each piece.
    n_pieces
        How many alternatives the region has. They may overlap.
    rounded_ties
        Marks the points at which two sides of a comparison are equal only through rounding.
    """

    sources: int
    test: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
    n_pieces: int = 1
    rounded_ties: Callable[[np.ndarray], np.ndarray] = lambda points: np.zeros(len(points), bool)

    def piece(self, number: int) -> "Region":
        def test(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            inside, distances = self.test(points)
            return inside & (distances[:, number] == 0), distances[:, [number]]

        return Region(self.sources, test) if self.n_pieces > 1 else self

    def variables(self, target: Target) -> list[Variable]:
        """Those that decide whether a point is inside."""
        return [each for each in target.variables if each.input.sources & self.sources]


@dataclass(frozen=True)
class Probability:
    """A log probability and its standard error.

    If it was counted, `deviations` has each batch's part in that error, by the sample's size and
    the batch's number. Their products give the covariance of two counts in the same draws.
    """

    log_value: float
    mcse: float
    method: str
    warnings: tuple[str, ...] = ()
    deviations: dict[tuple[int, int], float] = field(default_factory=dict)


class EmptyRegionError(EvidenceError):
    """No point with a positive density was found in the region."""

    code = "empty-region"


class Counter:
    """Finds the probabilities of several regions from the same draws of a job's target.

    `draw` draws from that target, and gives `per_evaluation` draws for the cost of its density.
    """

    def __init__(
        self,
        job: Job,
        regions: Sequence[Region],
        draw: Callable[[Job, int], WeightedSample],
        per_evaluation: int = 1,
    ) -> None:
        self.job = job
        self.draw = draw
        self.wanted = job.target_error / MARGIN
        n_pilot = min(per_evaluation * affordable_draws(job, LEAST_PILOT, N_PILOT), N_PILOT)
        self.pilot = self.draws = draw(job, n_pilot)
        for region in regions:
            _refuse_rounded_ties(job, region, self.pilot)
        storable = job.effort * min(MAX_STORED / job.target.dim, MAX_COUNTED)
        # However costly the density, so many draws cost less than the fewest particles would.
        break_even = min(PARTICLES[0] * EVALUATIONS_PER_PARTICLE / 2, job.affordable(LONGEST_COUNT))
        affordable = max(job.affordable(COUNTING_SECONDS), break_even)
        self.cap = min(storable, per_evaluation * affordable)
        errors = np.array([_counted(self.pilot, each).mcse for each in regions])
        # Costly draws are not made again for an error that would be accepted anyway.
        too_large = errors > self.wanted * (1 if n_pilot == N_PILOT else GOOD_ENOUGH)
        needed = SLACK * n_pilot * (errors[too_large] / self.wanted) ** 2
        if (needed < self.cap).any():
            self.draws = draw(job, math.ceil(needed[needed < self.cap].max()))

    @cached_property
    def most_draws(self) -> WeightedSample:
        return self.draw(self.job, max(int(self.cap), N_PILOT))

    def probability(self, region: Region) -> Probability:
        """Raises EmptyRegionError if no point with a positive density is found in the region."""
        counted = _counted(self.draws, region)
        if counted.mcse < GOOD_ENOUGH * self.wanted and not counted.warnings:
            return counted
        try:
            integrated = _integrated(self.job, region, self.pilot.resampled(N_PILOT, self.job.rng))
        except BudgetError:
            if counted.mcse == math.inf:
                raise
            return counted
        except (UnsuitableError, EmptyRegionError):
            if (counted := _counted(self.most_draws, region)).mcse == math.inf:
                raise
            return counted
        return min(counted, integrated, key=lambda p: (p.mcse > ROUGH, bool(p.warnings), p.mcse))

    def rough_share(self, region: Region) -> float:
        return float(self.pilot.mean(region.test(self.pilot.points)[0]))

    def upper_bound(self, reason: str) -> Probability:
        """For a region that can be neither counted nor integrated."""
        doubt = f"Too few draws fell inside, so the value is only an upper bound. {reason}"
        log_value = math.log(min(2 * FEWEST_INSIDE / self.most_draws.ess, 1.0))
        return Probability(log_value, 0.0, "counting draws", (doubt,))


def probability(
    job: Job, region: Region, draw: Callable[[Job, int], WeightedSample]
) -> Probability:
    """The share of the job's target that lies in the region. `draw` draws from that target."""
    return Counter(job, [region], draw).probability(region)


def _refuse_rounded_ties(job: Job, region: Region, draws: WeightedSample) -> None:
    """They would all be counted on one side."""
    if (share := draws.mean(region.rounded_ties(draws.points))) > job.target_error / MARGIN:
        names = listed([each.name for each in region.variables(job.target)])
        raise EvidenceError(
            f"In {share:.1%} of the draws of {names}, the two sides of a comparison round to the "
            "same number, so it cannot be decided. Compare them before the link function, or use "
            "a prior that is less vague.",
            code="vague-prior",
        )


def _counted(draws: WeightedSample, region: Region) -> Probability:
    """The weighted share of the draws that lie inside."""
    weights = normalised(draws.log_weights)
    inside = region.test(draws.points)[0]
    share = min(float(weights @ inside), 1.0)
    if np.count_nonzero(weights * inside) < FEWEST_INSIDE:
        return Probability(-math.inf, math.inf, "counting draws")
    deviations = batch_deviations(draws, inside) / share
    # The last term allows for one more draw outside, where there were none.
    error = math.hypot(*deviations, weights @ weights / share)
    by_batch = {(len(draws), batch): float(each) for batch, each in enumerate(deviations)}
    return Probability(math.log(share), error, "counting draws", draws.warnings, by_batch)


def tested(
    integrand: Integrand, region: Region, theta: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The region's test, of an integrand's own points."""
    chunks = np.array_split(theta, 1 + len(theta) * integrand.target.dim // MAX_STORED)
    inside, shortfall = zip(*(region.test(integrand.embed(each)) for each in chunks), strict=True)
    return np.concatenate(inside), np.concatenate(shortfall)


def truncated(integrand: Integrand, region: Region) -> Integrand:
    """The integrand, with no mass outside the region. If it is smooth, a slope leads there."""
    steepness = np.inf if integrand.discrete.any() else STEEPNESS

    def log_density(theta: np.ndarray) -> np.ndarray:
        inside, distance = tested(integrand, region, theta)
        values = -steepness * np.nan_to_num(distance, nan=np.inf).min(1).clip(*DISTANCES)
        values[inside] = integrand.raw(theta[inside])
        return values

    return integrand.with_density(log_density, integrand.work)


def pinned(target: Target, variables: list[Variable]) -> Target:
    """The same density, with a term that keeps the search for structure off these variables."""
    opaque = Call(lambda *values: np.zeros(values[0].shape[:2]))
    pin = Expr("call", [each.input for each in variables], (), data=opaque)
    return replace(target, penalties=target.penalties | {"(pinned)": pin})


def _summed(job: Job, region: Region) -> Estimate:
    """With the region as a term of the density, which suits variables that are summed over."""
    target = job.target
    read = region.variables(target)

    def log_indicator(*values: np.ndarray) -> np.ndarray:
        lead = np.broadcast_shapes(*(each.shape[:2] for each in values))
        points = np.tile(target.start, (*lead, 1))
        for variable, value in zip(read, values, strict=True):
            points[..., variable.input.data] = value.reshape(*value.shape[:2], -1)
        return np.where(region.test(points.reshape(-1, target.dim))[0], 0.0, -np.inf).reshape(lead)

    term = Expr("call", [each.input for each in read], (), data=Call(log_indicator))
    inside = replace(target, penalties=target.penalties | {"the region": term})
    return estimate(replace(job, target=inside, chains=None, sample=None))


def _exposed(job: Job, region: Region) -> Job:
    """The job with whatever the region ignores still integrated out."""
    read = region.variables(job.target)
    job = replace(job, target=pinned(job.target, read), chains=None, sample=None)
    if any(np.isin(each.coordinates, job.integrand.inner).any() for each in read):
        return job.unreduced
    job.settle_coordinates()
    return job


def _wide(job: Job, typical: np.ndarray) -> Mixture:
    """The prior's spread mixed with the target's own at several scales, as a base for tempering."""
    fit = Mixture.covering(typical, 1, job.rng)
    k = len(SCALES)
    scales = np.multiply.outer(SCALES, fit.scales[0])
    near = Mixture(np.repeat(fit.centres, k, 0), scales, np.full(k, 1 / k), DOF)
    far = smc.across_the_prior(job)
    return near.joined(far.centre[None], np.diag(far.scale)[None], share=1 / 2)


def _covering(points: np.ndarray, values: np.ndarray, rng: np.random.Generator) -> Mixture:
    """A mixture that gains a component wherever particles are worst covered.

    A plain fit would overlook a small, distant piece of the region.
    """
    n, d = points.shape
    proposal = Mixture.covering(points, 1, rng)
    for _ in range(min(n // (d * (d + COMPONENT_OVERHEAD)), MAX_COMPONENTS - 1)):
        worst = np.argmax(values - proposal.log_density(points))
        proposal = proposal.with_components_at(points[[worst]]).fitted(
            points, np.zeros(n), EM_STEPS
        )
    return proposal


def _sampled(job: Job, region: Region, typical: np.ndarray) -> Estimate:
    whole = _exposed(job, region).integrand
    integrand = truncated(whole, region)
    d = integrand.dim
    if d > importance.DEFAULT_UP_TO:
        raise UnsuitableError(
            f"The region is rare, and {d:,} parameters remain to integrate over, which is more "
            f"than {importance.DEFAULT_UP_TO}. Make the compared elements variables of their own."
        )
    typical = integrand.theta_of(typical)

    def proposal_for(job: Job, piece: Region) -> Mixture | None:
        job = job.on(truncated(whole, piece))
        affordable = job.affordable(PARTICLE_SECONDS) / EVALUATIONS_PER_PARTICLE
        n = int(np.clip(max(affordable, PARTICLES_PER_DIMENSION * d), *PARTICLES))
        base = _wide(job, typical)
        for size in (n, RETRY_FACTOR * n):
            points = smc.explore(job, size, base=base).points
            if tested(whole, piece, points)[0].all():
                return _covering(points, whole(points), job.rng)
        return None

    def run(job: Job) -> Iterator[Estimate]:
        """Particles would all go to the piece that is easiest to reach, so each gets its own."""
        job.tune(typical)
        found = (proposal_for(job, region.piece(number)) for number in range(region.n_pieces))
        if not (proposals := [each for each in found if each]):
            raise ZeroDensityError(NO_POINT)
        centres, scales, shares = (
            np.concatenate([getattr(each, name) for each in proposals])
            for name in ("centres", "scales", "shares")
        )
        joint = replace(proposals[0], centres=centres, scales=scales, shares=shares / shares.sum())
        return importance.estimates(job, joint)

    own = Estimator(name="importance sampling in the region", run=run)
    inside = replace(job, target=whole.target, chains=None, sample=None).on(integrand)
    return estimate(inside, smc.ESTIMATOR if integrand.discrete.any() else own)


def _sampled_by_state(job: Job, region: Region, typical: np.ndarray) -> list[Estimate]:
    """One state's narrow posterior would be lost on another's wide prior."""
    if not (jobs := states_of(job)):
        return [_sampled(job, region, typical)]
    parts = []
    for each in jobs:
        with suppress(ZeroDensityError):
            own = posterior_draws(each, N_PILOT).resampled(N_PILOT, job.rng)
            parts.append(_sampled(each, region, own))
    if not parts:
        raise ZeroDensityError(NO_POINT)
    return parts


def _integrated(job: Job, region: Region, typical: np.ndarray) -> Probability:
    """The ratio of the integral over the region to the whole."""
    discrete = all(each.support for each in region.variables(job.target))
    try:
        parts = [_summed(job, region)] if discrete else _sampled_by_state(job, region, typical)
    except ZeroDensityError as error:
        raise EmptyRegionError(str(error)) from error
    whole = estimate(job)
    values = np.array([each.log_evidence for each in parts])
    return Probability(
        min(float(log_sum_exp(values) - whole.log_evidence), 0.0),
        math.hypot(*(normalised(values) * [each.mcse for each in parts]), whole.mcse),
        "integrating over the region",
        tuple(doubt for each in (*parts, whole) for doubt in each.doubts),
    )
