"""Try an approximate inner integral in the tails, where an error keeps the posterior away.

The correction of an inner integral is a mean over the working posterior. If the approximation is
far out where a scale is large, as Laplace's often is, then few draws go there to show it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import normalised

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

# Shares of the mass beyond places on an axis. The first place only begins the tail. Each of the
# others is tried, and stands for a band of the mass.
TAILS = np.array([1e-1, 1e-2, 1e-3, 1e-4, 1e-5])
BANDS = np.sqrt(TAILS[:-1] * TAILS[1:])
MAX_AXES = 6
# A sampled log ratio may differ from the bulk's by chance: by so many nats, and of its spreads.
NOISE = 0.3
NOISE_SPREADS = 2
MARGIN = 5  # How far below the target an error must be, to be left as it is.
N_SUSPECTS = 2  # Tails, which get so many trials. All do, if that takes no more than this work.
N_TRIALS = 6
FREE_WORK = SECOND / 40
BROKEN = 1.5  # A spread of log ratios at which their mean is far above what a few of them show.
MAX_UNSEEN = 8.0  # Nats that this is taken to hide.
HUGE = 100.0


@dataclass(frozen=True)
class Tail:
    """At these `places` along an `axis`, after the first, the log density needs these `rises`.

    That changes the log evidence by about `error`. If the inner sampler `is_broken` there, it may
    need any amount more.
    """

    axis: int
    places: np.ndarray
    rises: np.ndarray
    error: float
    is_broken: bool = False

    def matters(self, target_error: float) -> bool:
        return self.is_broken or self.error > target_error / MARGIN


def extended(trail: np.ndarray, axis: int) -> np.ndarray:
    """Points into a tail. Where the sample has run out, they go on at the pace that they began."""
    pace = trail[1, axis] - trail[0, axis]
    for row in np.flatnonzero(np.diff(trail[:, axis]) == 0) + 1:
        trail[row, axis] = trail[row - 1, axis] + pace / 2
    return trail


def worst_tail(job: "Job", sample: WeightedSample, bulk: np.ndarray) -> Tail:
    """The tail that errs most. `bulk` has the log ratios at typical points."""
    integrand = job.integrand
    axes = np.append(integrand.scales, np.setdiff1d(np.arange(integrand.dim), integrand.scales))
    axes = axes[:MAX_AXES]
    weights = normalised(sample.log_weights)
    upwards = np.argsort(sample.points[:, axes].T)
    orders = np.vstack([upwards, upwards[:, ::-1]])
    chosen = np.array([each[np.searchsorted(weights[each].cumsum(), TAILS)] for each in orders])
    trails = [
        extended(sample.points[rows], axis)
        for rows, axis in zip(chosen, [*axes, *axes], strict=True)
    ]

    def rises(theta: np.ndarray) -> np.ndarray:
        log_ratios = integrand.complete(np.concatenate(theta), job.rng, quick=integrand.sampled)[1]
        # An error that the bulk shares is measured there, and corrected.
        return np.fmax(log_ratios - np.median(bulk), -HUGE).clip(max=HUGE).reshape(theta.shape[:2])

    noise = NOISE + NOISE_SPREADS * np.fmin(bulk.std(), BROKEN)

    def error_of(rises: np.ndarray) -> np.ndarray:
        """A sampled ratio is mostly below its mean, so only one that is too high is a sign."""
        clear = (rises - noise).clip(0) if integrand.sampled else rises
        return np.abs(np.expm1(clear)) @ BANDS

    def summary(number: int, trials: np.ndarray) -> Tail:
        axis = axes[number % axes.size]
        means = np.logaddexp.reduce(trials) - np.log(len(trials))
        spreads = trials.std(0) * integrand.sampled
        unseen = np.where(
            spreads > BROKEN, (trials.max(0).clip(0) + spreads).clip(max=MAX_UNSEEN), 0.0
        )
        return Tail(
            axis,
            trails[number][:, axis],
            means.clip(0) if integrand.sampled else means,
            float(error_of(means)),
            bool(error_of(unseen) > job.target_error),
        )

    points = np.array(trails)[:, 1:]
    affordable = FREE_WORK / (integrand.draw_work * points[..., 0].size) * integrand.sampled
    n_first = int(np.clip(affordable, 1, N_TRIALS))
    first = rises(np.repeat(points, n_first, 0)).reshape(len(points), n_first, -1)
    # A sampler that has broken down gives ratios that are mostly far too low.
    suspicions = error_of(np.abs(first) if integrand.sampled else first).max(1)
    found = []
    for number in np.argsort(-suspicions)[:N_SUSPECTS]:
        trials = first[number]
        if suspicions[number] > job.target_error / MARGIN and n_first < N_TRIALS:
            trials = np.vstack([trials, rises(np.repeat(points[[number]], N_TRIALS - n_first, 0))])
        found.append(summary(number, trials))
    return max(found, key=lambda each: (each.is_broken, each.error))
