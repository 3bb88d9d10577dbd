"""Recognise where a user's own formula breaks down, far outside the prior.

A series that is cut short, or a floor under a logarithm, is right wherever its author expected to
go. Much farther out it can rise without end, though the distribution that it stands for does not.
And a ratio such as (exp(θx) - 1) / θ is only rounding error once θ is small enough.
"""

import numpy as np

from bayesevidence.graph import Program
from bayesevidence.graph import expr as ex
from bayesevidence.integrand import Integrand
from bayesevidence.modes.ascent import ascend
from bayesevidence.numerics.modes import Modes
from bayesevidence.target import Target
from bayesevidence.wording import listed

OWN_FORMULAS = ("CustomDist", "Potential")
# Nats below the mode: of the prior at such a point, and of the density on the way to it.
IMPLAUSIBLE = 100.0
VALLEY_DEPTH = 1000.0
BOUNDLESS = 1e10  # A log density at which only rounding can have stopped the rise.
ON_THE_WAY = np.geomspace(1e-4, 0.9, 30)
REMOTE = 20.0  # Nats below the prior at its initial point, or below the density at the mode.
LAST_DIGITS = 1 + 4 * np.finfo(float).eps
ROUNDED = ("exp", "pow", "div", "add")  # Operations whose last digits are changed.
UNSTABLE = 0.1  # Nats.


def runaways(
    integrand: Integrand, mode: Modes, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Which points rival a regular mode only because such a formula fails there."""
    target = integrand.target
    names = [each.name for each in target.observations if each.family in OWN_FORMULAS]
    found = (values > mode.values - REMOTE) & bool(names)
    if not found.any():
        return found
    unbounded = is_unbounded(integrand, mode, points, values)
    found[found] = is_rounding_error(target, integrand.embed(points[found]))
    if (found := found | unbounded).any():
        how = "grows without bound" if unbounded.any() else "is lost in rounding error"
        integrand.notes.add(
            f"The formula for {listed(names)} {how} far outside the prior. That region is left "
            "out of the integral."
        )
    return found


def nudged(_: ex.Expr, step: ex.Expr) -> ex.Expr:
    is_rounded = step.op in ROUNDED and np.dtype(step.dtype).kind == "f"
    return step * LAST_DIGITS if is_rounded else step


@np.errstate(all="ignore")
def is_rounding_error(target: Target, points: np.ndarray) -> np.ndarray:
    """Whether each point is remote, with a likelihood that hangs on the last digits of a step."""
    priors = target.log_prior(np.vstack([target.start, points]))
    found = priors[1:] < priors[0] - REMOTE
    if found.any():
        rows = ex.concat([each.log_likelihood for each in target.observations])
        before, after = Program([rows, *ex.rewritten([rows], nudged)])(points[found])
        found[found] = np.abs(after - before).sum(1) > UNSTABLE
    return found


def is_unbounded(
    integrand: Integrand, mode: Modes, points: np.ndarray, values: np.ndarray
) -> np.ndarray:
    """Whether each point lies above the mode, beyond a deep valley, on an endless slope."""
    found = values > mode.values
    if not found.any():
        return found
    priors = integrand.target.log_prior(integrand.embed(np.vstack([mode.points, points])))
    found &= priors[1:] < priors[0] - IMPLAUSIBLE
    for row in np.flatnonzero(found):
        path = mode.points + ON_THE_WAY[:, None] * (points[row] - mode.points)
        found[row] = integrand(path).min() < mode.values - VALLEY_DEPTH
    if found.any():
        ends = ascend(integrand, points[found], mode.scales)
        found[found] = ~ends.converged | (ends.values > BOUNDLESS)
    return found
