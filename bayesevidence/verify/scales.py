"""Look for mass at other values of a scale, where there are too many dimensions for wide proposals.

Given its scales, a hierarchy is often nearly Gaussian. So each scale is moved beyond the sample in
steps, held there by a narrow extra prior, and a Gaussian is matched to the density's gradients.
Those Gaussians then challenge the estimate, as do any that are matched at modes that were seen.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from bayesevidence.budget import SECOND, current_budget
from bayesevidence.numerics.gaussian_fit import Match, matched

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

FEWEST_DIM = 13
MAX_SCALES = 4
MAX_SIGHTINGS = 4
STEPS = np.array([0.4, 0.6, 1.0, 1.5])  # On the scale's log, from the edge of the sample.
WIDTH = 0.25  # Of the extra prior.
EDGE = 0.005  # The share of the sample beyond its edge.
PRIOR_EDGE = 0.001
N_PRIOR_DRAWS = 1000
HOPELESS = 25.0  # Nats below the evidence.
# Matching is paid for by this share of the work so far, or this work.
SHARE_OF_WORK = 0.4
LEAST_ALLOWANCE = SECOND
FIRST_WIDTH = 0.3  # Of the sample's, around a mode that was seen.


def walk(
    job: "Job", start: Match, axis: int, places: Iterable[float], floor: float
) -> Iterator[Match]:
    """Gaussians along one axis, each matched from the last, until they are hopelessly low."""
    for place in places:

        def held(theta: np.ndarray, place: float = place) -> tuple[np.ndarray, np.ndarray]:
            values, gradients = job.integrand.with_gradient(theta)
            offsets = (theta[:, axis] - place) / WIDTH
            gradients[:, axis] -= offsets / WIDTH
            return values - offsets**2 / 2, gradients

        # The other coordinates follow this one, as they do under the last Gaussian.
        slopes = start.root @ start.root[axis]
        variance = slopes[axis] + WIDTH**2
        # The extra prior cannot move a scale that the data fix closely.
        if slopes[axis] < (WIDTH / 2) ** 2:
            return
        centre = start.centre + slopes * (place - start.centre[axis]) / variance
        start = matched(held, Match(centre, start.root), job.rng, floor)
        if not start.level > floor:
            return
        yield start


def rivals(job: "Job", bulk: Match, typical: np.ndarray) -> Iterator[Match]:
    """Gaussians away from the `bulk`, whose level is the log evidence, and its `typical` points."""
    integrand = job.integrand
    if integrand.dim < FEWEST_DIM or not integrand.has_gradient:
        return
    for point in job.sightings[:MAX_SIGHTINGS]:
        (centre,) = integrand.theta_of(point[None])
        yield matched(integrand.with_gradient, Match(centre, FIRST_WIDTH * bulk.root), job.rng)
    budget = current_budget()
    limit = budget.spent + max(SHARE_OF_WORK * budget.spent, LEAST_ALLOWANCE)
    ends = np.quantile(integrand.guess(N_PRIOR_DRAWS, job.rng), [PRIOR_EDGE, 1 - PRIOR_EDGE], 0)
    edges = np.quantile(typical, [EDGE, 1 - EDGE], 0)
    # Upwards first: the way down usually leads only to a limit that the sample has reached.
    for side, sign in ((1, 1), (0, -1)):
        for axis in integrand.scales[:MAX_SCALES]:
            places = edges[side, axis] + sign * STEPS.cumsum()
            places = places[sign * (places - sign * STEPS - ends[side, axis]) < 0]
            affordable = itertools.takewhile(lambda _: budget.spent < limit, places)
            yield from walk(job, bulk, axis, affordable, bulk.level - HOPELESS)
