"""Challenge an estimate with proposals that go where its sample does not.

Let q be a mixture fitted to the sample, and r a much wider one. In the region R where r > 20 q,
importance sampling from r measures the posterior mass E_r[f 1_R / r] / Z without the estimator's
help. If the sample's own share of R is clearly less, mass was missed. Dropping the largest weights
makes that measure a conservative one, so a false alarm is rare.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.base import Estimate
from bayesevidence.backends.monte_carlo import DRAW_WORK
from bayesevidence.budget import SECOND, current_budget
from bayesevidence.modes.ascent import local_modes
from bayesevidence.modes.runaway import runaways
from bayesevidence.modes.search import distinct
from bayesevidence.numerics.gaussian_fit import Match
from bayesevidence.numerics.lines import PLACES, along_axes
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import normalised
from bayesevidence.verify import scales

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

FROM_MODES = ("quadrature", "importance")  # The methods that cover every mode that is known.
DOF = 4.0
WIDENING = 4.0  # In every direction at once.
STRETCHES = (6.0, 40.0)  # Along one axis.
MAX_AXES = 12
N_PRIOR_DRAWS = 64  # They give the width of the prior.
DOMINANCE = math.log(20)
N_FITTED = 512
SPLIT_FROM = 10  # Dimensions in which a fit flatters its own points, so half are held out.
MAX_FITTED_MODES = 50
MAX_COMPARED = 4096  # Points of the sample.
# The fewest and the most draws, and their nominal time: to screen, and to confirm a suspicion.
SCREENING = (64, 4096, 0.003)
CONFIRMING = (512, 8192, 0.1)
DRAWS_PER_AXIS = 12  # In a few dimensions, so many will do for the fewest.
SHARE_OF_EFFORT = 0.1  # Screening may take this share of the evaluations so far, if that is more.
N_TIMED = 64
LEAST_ALLOWANCE = 2 * SECOND
OVERWHELMING = 200.0  # A log weight. Larger ones could overflow, and say no more.
# The check by draws from the prior: its work, its sizes, the share in each tail of an axis, and the
# standard errors by which that must be exceeded.
PRIOR_WORK = 0.002 * SECOND
FEWEST_PRIOR_DRAWS = 256
MOST_PRIOR_DRAWS = 4096
TAIL = 0.002
PRIOR_ERRORS = 1.5
FORESEEN = 2  # A density within this multiple of a surrogate's has been counted.
UNDERSTATED = 8.0  # Nats by which a Gaussian's median log weight may be below its mass.
N_SCANNED = 3
SCANNING_SECONDS = 0.1
N_SUSPECTS = 3
N_SUSPECTS_AFTER_A_MISS = 32
N_DROPPED = 2
# Mass is missed if it exceeds the sample's share by this factor, and then by the larger margin.
EXCESS = 1.5
LEAST_MISSED = 0.001
MISSED_ERRORS = 2


@dataclass(frozen=True)
class Missed:
    """Mass that an estimate left out: its `share`, where it lies, and the `name` that is astray."""

    share: float
    places: Modes
    name: str


def challengers(job: "Job", fit: Mixture) -> Mixture:
    """The main component widened, then stretched along single axes, and one across the prior."""
    integrand = job.integrand
    main = np.argmax(fit.shares)
    scale = fit.scales[main]
    rows = scale[job.rng.permutation(integrand.dim)[:MAX_AXES]]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    # The other coordinates follow the stretched one, as they do in the posterior.
    outer = (rows @ scale.T)[:, :, None] * rows[:, None]
    stretched = [scale + (stretch - 1) * each for stretch in STRETCHES for each in outer]
    draws = integrand.guess(N_PRIOR_DRAWS, job.rng)
    low, middle, high = np.quantile(draws, [0.16, 0.5, 0.84], axis=0)
    across = np.diag(np.hypot((high - low) / 2, np.linalg.norm(scale, axis=1)))
    roots = np.array([WIDENING * scale, *stretched])
    centres = np.tile(fit.centres[main], (len(roots), 1))
    around = Mixture(centres, roots, np.full(len(roots), 1 / len(roots)), DOF)
    return around.joined(middle[None], across[None], 1 / 3)


class Challenge:
    """Compares the mass that other proposals find with what an estimate's sample holds there."""

    def __init__(self, job: "Job", estimate: Estimate) -> None:
        self.job = job
        self.log_evidence = estimate.log_evidence
        self.surrogate = estimate.surrogate
        self.margin = max(LEAST_MISSED, MISSED_ERRORS * estimate.mcse)
        self.sample = sample = estimate.surrogate_sample or estimate.sample
        if job.integrand.dim > SPLIT_FROM:
            self.sample = sample[len(sample) // 2 :]
            sample = sample[: len(sample) // 2]
        typical = sample.resampled(N_FITTED, job.rng)
        self.typical = typical
        self.uncovered = modes = job.known_modes and job.known_modes[:MAX_FITTED_MODES]
        if modes and estimate.method in FROM_MODES:
            # A proposal can drift away from a mode as it adapts.
            is_lost = importance.lost_modes(modes, typical)
            self.uncovered = modes[is_lost]
            rough = Mixture.around(modes[~is_lost])
            self.fit = rough.fitted(typical, np.zeros(N_FITTED), 1)
        else:
            self.fit = Mixture.covering(typical, 1, job.rng)

    def masses(self, rival: Mixture, n: int) -> tuple[np.ndarray, np.ndarray]:
        """The rival's draws in its region and their parts of the evidence, the heaviest first."""
        points = rival.draw(n, self.job.rng)
        proposed = rival.log_density(points)
        inside = np.flatnonzero(proposed > self.fit.log_density(points) + DOMINANCE)
        values = self._as_many_as_affordable(points[inside])
        if values.size < inside.size:
            n = inside[values.size]
            inside = inside[: values.size]
        points = points[inside]
        if modes := self.job.known_modes:
            values[runaways(self.job.integrand, modes[0], points, values)] = -np.inf
        log_masses = np.minimum(values - proposed[inside] - self.log_evidence, OVERWHELMING)
        order = np.argsort(proposed[inside] - values)
        return points[order], np.exp(log_masses[order]) / n

    def _as_many_as_affordable(self, points: np.ndarray) -> np.ndarray:
        """Far out, an inner integral can cost many times its forecast, so a few go first."""
        budget = current_budget()
        before = budget.spent
        if self.job.integrand.exact or len(points) <= N_TIMED:
            return self.job.integrand(points)
        first = self.job.integrand(points[:N_TIMED])
        allowance = max(LEAST_ALLOWANCE, SHARE_OF_EFFORT * before)
        n = int(N_TIMED * allowance / max(budget.spent - before, 1))
        return np.append(first, self.job.integrand(points[N_TIMED:n]))

    def allowed(self, rival: Mixture) -> float:
        """The most mass in the rival's region that agrees with the sample."""
        sample = self.sample
        if len(sample) > MAX_COMPARED:
            sample = WeightedSample.equal(sample.resampled(MAX_COMPARED, self.job.rng))
        inside = rival.log_density(sample.points) > self.fit.log_density(sample.points) + DOMINANCE
        return EXCESS * float(sample.mean(inside)) + self.margin

    def n_draws(self, fewest: int, most: int, seconds: float) -> int:
        spent = SHARE_OF_EFFORT * self.job.integrand.n_evaluations
        return int(np.clip(max(self.job.affordable(seconds), spent), fewest, most))

    def suspects(self, rival: Mixture, points: np.ndarray) -> Mixture:
        """The components that drew these points, and the modes that the points lead to."""
        drew = np.unique(rival.nearest(points[:N_SUSPECTS]))
        ends = local_modes(self.job.integrand, points, self.fit.scales[np.argmax(self.fit.shares)])
        ends = distinct(ends[ends.converged])[0]
        centres = np.vstack([rival.centres[drew], ends.points])
        roots = np.vstack([rival.scales[drew], ends.scales])
        return Mixture(centres, roots, np.full(len(roots), 1 / len(roots)), DOF)

    def missed(self) -> Missed | None:
        rival = challengers(self.job, self.fit)
        if self.uncovered:
            rival = rival.joined(self.uncovered.points, self.uncovered.scales, 1 / 3)
        fewest, most, seconds = SCREENING
        n = self.n_draws(min(fewest, DRAWS_PER_AXIS * self.job.integrand.dim), most, seconds)
        points, masses = self.masses(rival, n)
        if self.job.n_repairs and self.job.affordable(CONFIRMING[2]) > CONFIRMING[0]:
            # A search that has missed one mode may have missed others as narrow.
            return self.confirmed(self.suspects(rival, points[:N_SUSPECTS_AFTER_A_MISS]))
        if masses.sum() < self.margin or masses.sum() < self.allowed(rival):
            return None
        if self.surrogate:
            foreseen = self.surrogate(points) - rival.log_density(points) - self.log_evidence
            if masses[masses * n > FORESEEN * np.exp(foreseen)].sum() < self.margin:
                return None
        return self.confirmed(self.suspects(rival, points[:N_SUSPECTS]))

    def missed_at_other_scales(self) -> Missed | None:
        main = np.argmax(self.fit.shares)
        bulk = Match(self.fit.centres[main], self.fit.scales[main], self.log_evidence)
        found = scales.rivals(self.job, bulk, self.typical)
        least = self.log_evidence + math.log(self.margin) - UNDERSTATED
        if not (heavy := [each for each in found if each.level > least]):
            return None
        centres, roots, levels = map(np.array, zip(*heavy, strict=True))
        dof = DOF * self.job.integrand.dim
        return self.confirmed(Mixture(centres, roots, normalised(levels / 2), dof))

    def missed_on_axes(self) -> Missed | None:
        """Where the axes are too many to stretch, scan each one through a few typical points.

        The conditional mass beyond the sample's tail has the marginal mass as its mean. Its median
        is taken, which errs low.
        """
        integrand = self.job.integrand
        n_scanned = N_SCANNED * PLACES.size * integrand.dim
        if integrand.dim <= MAX_AXES or n_scanned > self.n_draws(0, n_scanned, SCANNING_SECONDS):
            return None
        sample = self.sample.resampled(MAX_COMPARED, self.job.rng)
        widths = np.diff(np.quantile(sample, [0.16, 0.84], axis=0), axis=0)[0] / 2
        low, high = np.quantile(sample, [TAIL, 1 - TAIL], axis=0) + np.outer([-1, 1], widths)
        points = self.job.rng.choice(sample, N_SCANNED)
        shares = np.array([along_axes(integrand, x, np.diag(widths))[1] for x in points])
        places = points[..., None] + widths[:, None] * PLACES
        beyond = shares * ((places < low[:, None]) | (places > high[:, None]))
        counted = ((sample < low) | (sample > high)).mean(0)
        excess = (np.median(beyond.sum(2), 0) - EXCESS * counted).clip(0)
        if not excess.sum() > self.margin:
            return None
        axes = np.flatnonzero(excess > self.margin / integrand.dim)
        main = np.argmax(self.fit.shares)
        centres = np.tile(self.fit.centres[main], (axes.size, 1))
        heaviest = np.average(places[:, axes], (0, 2), beyond[:, axes])
        centres[np.arange(axes.size), axes] = heaviest
        roots = np.repeat(self.fit.scales[[main]], axes.size, 0)
        found = Mixture(centres, roots, excess[axes] / excess[axes].sum(), DOF)
        (name,) = self.job.target.names(integrand.coordinates[[excess.argmax()]])
        share = excess.sum() / (1 + excess.sum())
        return Missed(share, as_modes(found, excess[axes], self.log_evidence), name)

    def confirmed(self, rival: Mixture) -> Missed | None:
        points, masses = self.masses(rival, self.n_draws(*CONFIRMING))
        share = masses[N_DROPPED:].sum()
        if not share > self.allowed(rival):
            return None
        by_component = np.bincount(rival.nearest(points), masses, len(rival.shares))
        places = as_modes(rival, by_component, self.log_evidence)
        centre = self.fit.shares @ self.fit.centres
        widths = self.fit.shares @ np.linalg.norm(self.fit.scales, axis=2)
        astray = np.argmax(np.abs(points[0] - centre) / widths)
        (name,) = self.job.target.names(self.job.integrand.coordinates[[astray]])
        return Missed(share / (1 + share), places[by_component > share / len(places) / 2], name)


def missed_in_prior(job: "Job", estimate: Estimate) -> Missed | None:
    """Compare the sample's tail on each axis with the likelihood's average over the prior there.

    This uses the whole model, with nothing integrated out. Where the data are weak it sees into the
    neck of a funnel, which no proposal of fixed shape enters.
    """
    integrand = job.integrand
    target = job.target
    if (
        not (draw := target.forward_draw)
        or integrand.is_substituted
        or estimate.method == "monte_carlo"
    ):
        return None
    n = int(min(PRIOR_WORK / (target.work + DRAW_WORK * target.dim), MOST_PRIOR_DRAWS))
    if n < FEWEST_PRIOR_DRAWS:
        return None
    points = draw(n, job.rng)
    points = points[np.isfinite(points).all(1)]
    log_masses = np.fmax(target.log_likelihood(points) - estimate.log_evidence, -np.inf)
    masses = np.exp(np.minimum(log_masses, OVERWHELMING)) / n
    theta = integrand.theta_of(points)
    typical = (estimate.surrogate_sample or estimate.sample).resampled(MAX_COMPARED, job.rng)
    low, high = np.quantile(typical, [TAIL, 1 - TAIL], axis=0)
    beyond = np.hstack([theta < low, theta > high]) * masses[:, None]
    shares = np.sort(beyond, axis=0)[:-N_DROPPED].sum(0)
    ends = np.hstack([typical <= low, typical >= high]).mean(0)
    errors = np.sqrt((np.sort(beyond, axis=0)[:-N_DROPPED] ** 2).sum(0))
    excess = (
        shares
        - PRIOR_ERRORS * errors
        - EXCESS * ends
        - max(LEAST_MISSED, MISSED_ERRORS * estimate.mcse)
    )
    if not excess.max(initial=0) > 0:
        return None
    worst = int(np.argmax(excess))
    found = WeightedSample(theta, np.log(beyond[:, worst])).resampled(N_FITTED, job.rng)
    fit = Mixture.covering(found, 1, job.rng)
    (name,) = target.names(integrand.coordinates[[worst % integrand.dim]])
    return Missed(
        shares[worst] / (1 + shares[worst]),
        as_modes(fit, shares[[worst]], estimate.log_evidence),
        name,
    )


def as_modes(mixture: Mixture, shares: np.ndarray, log_evidence: float) -> Modes:
    """A mixture's components, as if they were modes with these shares of the evidence."""
    modes = Modes(
        mixture.centres, mixture.scales, np.zeros(shares.size), np.ones(shares.size, bool)
    )
    return replace(modes, values=np.log(shares) + log_evidence - modes.log_masses)


@np.errstate(all="ignore")
def missed_mass(job: "Job", estimate: Estimate) -> Missed | None:
    challenge = Challenge(job, estimate)
    return (
        challenge.missed()
        or missed_in_prior(job, estimate)
        or challenge.missed_at_other_scales()
        or challenge.missed_on_axes()
    )
