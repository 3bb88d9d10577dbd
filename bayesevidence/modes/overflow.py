"""Refuse a result whose posterior runs on beyond the range of floating point.

Half of a Gamma(0.001, 0.001) lies below the smallest double. Where the likelihood is flat there,
the density seems to end at a wall, and the mass behind it would be lost.
"""

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.errors import EvidenceError
from bayesevidence.graph import Program, apply
from bayesevidence.graph.expr import concat, in_order, reduce
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.numerics.weights import normalised

# Distances along a log scale from its initial value. No bound that a model states lies so far out.
DISTANCES = np.geomspace(30, 3000, 120)
MAX_LOST = 0.002  # Of the mass.
MAX_AXES = 8
N_ROUNDED = 4  # The last distances before a wall, at which rounding may already lower the density.
LARGE_EXPONENT = 150.0  # Beyond it, a few powers of the exponential overflow.
DILATIONS = np.linspace(0, 0.2, 9)  # Shares of a draw's distance from the median.
STILL_DENSE = 3.0  # Nats below the draw.
FEWEST_DECADES = 6  # Of distance from the median, at which no model states a bound.
MAX_IN_TAIL = 0.01  # Of the mass, by a bound that is rough and errs high.
BEYOND = np.geomspace(1, 100, 5)  # Multiples of that distance.
N_DRAWS = 2000
FEWEST_FAR = 8
MAX_WORK = SECOND / 5


def share_behind_wall(log_densities: np.ndarray) -> float:
    """The mass beyond a wall over that before it, if its decay were to continue."""
    wall = int(np.argmin(np.append(np.isfinite(log_densities), False)))
    if wall in (0, DISTANCES.size):
        return 0.0
    last = max(wall - 1 - N_ROUNDED, 0)
    decay = (log_densities[0] - log_densities[last]) / (DISTANCES[last] - DISTANCES[0] or 1)
    decay = max(decay, 1 / DISTANCES[-1])
    carried_on = log_densities[last] - decay * (DISTANCES[last:wall] - DISTANCES[last])
    before = np.append(log_densities[:last], carried_on)
    heights = np.exp(before - before.max())
    return float(heights[-1] / decay / (heights @ np.gradient(DISTANCES)[:wall]))


def refuse_if_overflowing(integrand: Integrand, sample: WeightedSample) -> None:
    """Follow each log scale on which the posterior lies far out, and see how its density ends."""
    on_log_scale = [v.coordinates for v in integrand.target.variables if v.transform == "log"]
    axes = np.flatnonzero(np.isin(integrand.coordinates, np.concatenate([[], *on_log_scale])))
    weights = normalised(sample.log_weights)
    for sign in (-1, 1):
        far = sign * (sample.points[:, axes] - integrand.start[axes]) > DISTANCES[0]
        shares = weights @ far
        for column in np.flatnonzero(shares > MAX_LOST)[:MAX_AXES]:
            axis = axes[column]
            line = np.tile(sample.points[np.argmax(weights * far[:, column])], (DISTANCES.size, 1))
            line[:, axis] = integrand.start[axis] + sign * DISTANCES
            if shares[column] * share_behind_wall(integrand.raw(line)) > MAX_LOST:
                (name,) = integrand.target.names(integrand.coordinates[[axis]])
                raise too_vague(name, "too large" if sign > 0 else "too small")
    refuse_overflowing_link(integrand, sample)
    refuse_endless_tail(integrand, sample)


def refuse_endless_tail(integrand: Integrand, sample: WeightedSample) -> None:
    """The same for a power law, as under a Student t whose degrees of freedom may be near zero.

    Beyond n decades there may be n times the mass of the last, since it can fall as 1 / log x.
    """
    if not np.ptp(sample.points, axis=0).max(initial=0) > 10**FEWEST_DECADES:
        return
    draws = sample.resampled(N_DRAWS, np.random.default_rng(0))
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    sample = sample.trimmed()
    weights = normalised(sample.log_weights)
    offsets = sample.points - middle
    decades = np.log10(1 + np.abs(offsets) / np.maximum(high - low, 1))
    for axis in np.flatnonzero(decades.max(0) > FEWEST_DECADES)[:MAX_AXES]:
        reach = decades[:, axis].max()
        in_last = weights * (decades[:, axis] > reach - 1)
        line = np.tile(sample.points[in_last.argmax()], (BEYOND.size, 1))
        line[:, axis] = middle[axis] + BEYOND * offsets[in_last.argmax(), axis]
        if reach * in_last.sum() > MAX_IN_TAIL and not np.isfinite(integrand.raw(line)).all():
            raise too_vague(integrand.target.names(integrand.coordinates[[axis]])[0], "too extreme")


def refuse_overflowing_link(integrand: Integrand, sample: WeightedSample) -> None:
    """The same where a predictor is exponentiated, by moving draws a little way outwards."""
    likelihood = in_order(each.log_likelihood for each in integrand.target.observations)
    log_scales = [each.input for each in integrand.target.variables if each.transform]
    exponents = [x.args[0] for x in likelihood if x.op == "exp" and x.args[0] not in log_scales]
    if not (exponents and integrand.dim):
        return
    program = Program([reduce("max", apply("abs", concat(exponents)), (0,))])
    draws = sample.resampled(N_DRAWS, np.random.default_rng(0))
    offsets = np.where(integrand.discrete, 0.0, draws - np.median(draws, axis=0))
    extremes = np.r_[offsets.argmin(0), offsets.argmax(0)][: 2 * N_DRAWS // 100]
    if not (program(integrand.embed(draws[extremes]))[0] > LARGE_EXPONENT).any():
        return
    far = np.flatnonzero(program(integrand.embed(draws))[0] > LARGE_EXPONENT)
    far = far[: int(np.clip(MAX_WORK / DILATIONS.size / integrand.work, FEWEST_FAR, N_DRAWS))]
    lines = draws[far] + DILATIONS[:, None, None] * offsets[far]
    values = integrand.raw(np.vstack(lines)).reshape(lines.shape[:2])
    is_finite = np.isfinite(values)
    at_wall = (is_finite[:-1] & ~is_finite[1:] & (values[:-1] > values[0] - STILL_DENSE)).any(0)
    if at_wall.sum() > MAX_LOST * N_DRAWS / 2:
        axis = np.abs(offsets[far[at_wall]]).mean(0).argmax()
        raise too_vague(integrand.target.names(integrand.coordinates[[axis]])[0], "too extreme")


def too_vague(name: str, how: str) -> EvidenceError:
    return EvidenceError(
        f"The posterior of {name} runs on to values {how} for floating point, because its prior is "
        "very vague and the data do not rule them out. Give it a prior on a plausible range, such "
        "as a half-normal or a log-normal for a scale.",
        code="vague-prior",
    )
