"""Maximise an integrand from given starting points. All searches and point fits use this."""

from functools import partial, reduce

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.integrand import Integrand
from bayesevidence.numerics import newton
from bayesevidence.numerics.modes import Modes, invertible
from bayesevidence.numerics.quasi_newton import quasi_newton_ascent

DIFFERENCES_UP_TO = 8  # Dimensions in which d² values cost less than 2d gradients.
FEWEST_FOR_GRADIENTS = 4
NEWTON_UP_TO = 40  # Dimensions. Above it L-BFGS goes first, to save Hessians.
COSTLY_WORK = SECOND / 25  # Of a run, above which it does so in fewer too.
COSTLY_POINT = SECOND / 1000  # One such point costs more than another call does.
QUASI_NEWTON_SHARE = 0.25  # Of the usual work of Newton's method.
MAX_STEPS = 50
MAX_STEPS_LARGE = 10
FIRST_STEPS_LARGE = 6
CREEP = 0.02  # Nats in one step.
TYPICAL_STEPS = 12
AXIS_DIFFERENCES = partial(newton.differences, mixed=False)
# Steps without mixed derivatives: before the first ascent, between looks at the others, and looks.
FIRST_AXIS_STEPS = 6
AXIS_STEPS = 2
MAX_LOOKS = 9
SCALING_STEPS = 3  # Such steps before L-BFGS, which only needs their scales.
# A run is given up if it gains so few nats between two looks, and is so far below the first mode.
STALLED = 0.5
HOPELESS = 200.0
HILL_PROBES = np.array([0.0, 0.3, 0.6, 0.85])
ROUGH_TOLERANCE = 2.0  # Standard deviations.
SEARCH_DELTA = 0.5  # Wide differences, in standard deviations, step over roughness.


def derivatives(
    integrand: Integrand,
    f: newton.Function,
    rows: np.ndarray,
    x: np.ndarray,
    scales: np.ndarray,
    delta: np.ndarray,
) -> newton.Derivatives:
    """As `newton.differences`, but from 2d + 1 gradients where those are cheaper or more exact."""
    d = integrand.dim
    if not ((d > DIFFERENCES_UP_TO or delta.min() < SEARCH_DELTA) and integrand.has_gradient):
        return newton.differences(f, rows, x, scales, delta)
    steps = scales[:, 0].mT * delta[..., None]
    values, gradients = integrand.with_gradient(np.hstack([x, x + steps, x - steps]).reshape(-1, d))
    gradients = gradients.reshape(len(x), -1, d) @ scales[:, 0]
    curvature = (gradients[:, d + 1 :] - gradients[:, 1 : d + 1]) / (2 * delta[..., None])
    finite = np.isfinite(curvature).all(-1, keepdims=True)
    curvature = np.where(finite, curvature, newton.WALL_CURVATURE * np.eye(d))
    return values[:: 2 * d + 1, None], gradients[:, :1], (curvature + curvature.mT)[:, None] / 2


@np.errstate(all="ignore")
def ascend(
    integrand: Integrand,
    starts: np.ndarray,
    scales: np.ndarray,
    delta: float = SEARCH_DELTA,
    tolerance: float = 0.3,
    max_steps: int = MAX_STEPS,
    mixed: bool = True,
) -> Modes:
    """Where Newton's method ends from each start."""
    d = integrand.dim
    scales = np.broadcast_to(scales, (len(starts), d, d))
    batches = (
        newton.newton_ascent(
            lambda rows, theta: integrand(theta.reshape(-1, d)).reshape(theta.shape[:3]),
            starts[rows, None],
            scales[rows, None],
            delta=delta,
            tolerance=tolerance,
            max_steps=max_steps,
            derivatives=partial(derivatives, integrand) if mixed else AXIS_DIFFERENCES,
            is_costly=integrand.work > max(COSTLY_POINT, integrand.target.program.work_per_call),
        )
        for rows in np.array_split(range(len(starts)), 1 + scales.size // newton.BLOCK)
    )
    ends = reduce(Modes.joined, batches)[:, 0]
    # Across the crest of a sharp ridge, a scale shrinks at every step.
    ends.scales[~ends.converged] = invertible(ends.scales[~ends.converged])
    return ends


def by_gradients(integrand: Integrand) -> bool:
    """Whether to approach modes by L-BFGS, which saves most of Newton's Hessians."""
    d = integrand.dim
    if not (d >= FEWEST_FOR_GRADIENTS and integrand.gradient_repays):
        return False
    is_quick = d > DIFFERENCES_UP_TO or integrand.reduced.gradient_work < 0.75 * d * integrand.work
    return d > NEWTON_UP_TO or (is_quick and newton_work(integrand) > COSTLY_WORK)


@np.errstate(all="ignore")
def local_modes(integrand: Integrand, starts: np.ndarray, scales: np.ndarray) -> Modes:
    """The mode that each start leads to, within a standard deviation. Failures are dropped."""
    if by_gradients(integrand) and integrand.has_gradient:
        first = scales if scales.ndim == 2 else scales[0]
        starts = quasi_newton_ascent(integrand.with_gradient, starts, first)[0]
        ends = ascend(integrand, starts, scales, max_steps=FIRST_STEPS_LARGE)
        # Where it still gains nothing, it is at a kink, and more Hessians would be wasted.
        rising = np.flatnonzero(~ends.converged & (integrand(ends.points) > ends.values + CREEP))
        if rising.size:
            further = ascend(
                integrand, ends.points[rising], ends.scales[rising], max_steps=MAX_STEPS_LARGE
            )
            ends = ends[np.setdiff1d(range(len(ends)), rising).astype(int)].joined(further)
    else:
        most = FIRST_STEPS_LARGE + MAX_STEPS_LARGE if integrand.dim > NEWTON_UP_TO else MAX_STEPS
        ends = ascend(integrand, starts, scales, max_steps=most)
    return ends[np.isfinite(ends.log_masses + ends.points.sum(1))]


def rises_all_the_way(integrand: Integrand, starts: np.ndarray, mode: Modes) -> np.ndarray:
    """On the line from each start to the mode: the hill-valley test (Ursem 1999)."""
    points = starts + HILL_PROBES[:, None, None] * (mode.points - starts)
    values = integrand(np.vstack(points)).reshape(points.shape[:2])
    values = np.vstack([values, np.repeat(mode.values, len(starts))])
    return (values[1:] > values[:-1] - STALLED).all(0)


def screened_modes(
    integrand: Integrand, starts: np.ndarray, scale: np.ndarray, by_lines: bool = False
) -> Modes:
    """As `local_modes`, for a costly density on which most runs end at the same mode.

    The first run supplies a scale matrix. The others then need no mixed derivatives, and stop on
    entering its basin, as in multi-level single linkage (Rinnooy Kan and Timmer 1987). If screened
    `by_lines`, they are not run at all unless a valley lies between them and the first mode.
    """
    with_gradients = by_gradients(integrand) and integrand.has_gradient
    n_steps = SCALING_STEPS if with_gradients else FIRST_AXIS_STEPS
    rough = ascend(
        integrand, starts[:1], scale, SEARCH_DELTA, ROUGH_TOLERANCE, n_steps, mixed=False
    )
    first = local_modes(integrand, rough.points, rough.scales)
    if not (first.converged.any() or (len(first) and with_gradients)):
        return first.joined(local_modes(integrand, starts[1:], scale))
    # Far values would only slow the runs on axes that have a single mode given the others. Those
    # start from where the data put them and from where the prior does, in turn.
    moderate = np.resize(np.vstack([integrand.start, first.points]), starts[1:].shape)
    points = np.where(integrand.concave, moderate, starts[1:])
    if by_lines:
        points = points[~rises_all_the_way(integrand, points, first)]
    n_arrived = len(starts) - len(points)
    inverse = np.linalg.inv(first.scales[0])

    def has_arrived(points: np.ndarray) -> np.ndarray:
        return (((points - first.points) @ inverse.T) ** 2).sum(1) < 2 + integrand.dim / 2

    scales = first.scales
    values = np.full(len(points), -np.inf)
    if with_gradients:
        points, values = quasi_newton_ascent(
            integrand.with_gradient, points, scales[0], tolerance=STALLED, has_arrived=has_arrived
        )
        # At a kink the runs stall in many places, with no valley between them.
        is_lower = values < first.values + 2 * STALLED
        arrived = has_arrived(points) | (is_lower & rises_all_the_way(integrand, points, first))
        n_arrived += int(arrived.sum())
        points = points[~arrived & (values > first.values - HOPELESS)]
    for _ in range(MAX_LOOKS if len(points) and not with_gradients else 0):
        ends = ascend(integrand, points, scales, max_steps=AXIS_STEPS, mixed=False)
        arrived = has_arrived(ends.points)
        n_arrived += int(arrived.sum())
        is_hopeless = (ends.values < values + STALLED) & (ends.values < first.values - HOPELESS)
        elsewhere = ends[~(arrived | is_hopeless)]
        points = elsewhere.points
        scales = elsewhere.scales
        values = elsewhere.values
        if not len(points):
            break
    found = first[[0] * n_arrived]
    return found.joined(local_modes(integrand, points, scales)) if len(points) else found


def newton_work(integrand: Integrand) -> float:
    """The predicted work of `ascend` for one start. A gradient costs about three values."""
    d = integrand.dim
    evaluations = 6 * d if d > DIFFERENCES_UP_TO and integrand.gradient_repays else d * d + d + 6
    return TYPICAL_STEPS * (integrand.work * evaluations + 3000 * d) + 3 * d**3


def ascent_work(integrand: Integrand) -> float:
    """The predicted work of `local_modes` for one start."""
    return newton_work(integrand) * (QUASI_NEWTON_SHARE if by_gradients(integrand) else 1)
