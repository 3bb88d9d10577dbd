"""Find a function's highest points to full precision, whether they are round, kinked or at an edge.

The search for modes only needs to come within a standard deviation, and ranks by mass. A point
fit is published, so each of its climbs is finished here by a trust-region Newton method.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy

from bayesevidence.graph.algebra import apply
from bayesevidence.graph.expr import FLOAT, Expr, constant, in_order, linear
from bayesevidence.graph.program import Program
from bayesevidence.structure.integrand import SECOND, Integrand, Reduction
from bayesevidence.structure.modes import ascend, nowhere_positive, starting_points
from bayesevidence.target import Target

Slope = Callable[[np.ndarray], np.ndarray]
LARGEST_SHAPE = 1e6
SHAPE_LIMIT = "the limit on shapes"
ROUNDINGS = 10.0 ** -np.arange(8)  # Widths over which kinks are rounded, in standard deviations.


@dataclass(frozen=True)
class Peak:
    """Where a climb ended. The frame's columns are one standard deviation long.

    `reached` is false on an endless slope or against a wall. `rounded` is false where the top is
    not locally a parabola, as at the edge of a parameter's range, or on a ridge.
    """

    point: np.ndarray
    frame: np.ndarray
    value: float
    reached: bool = False
    rounded: bool = False


def slope_of(integrand: Integrand, frame: np.ndarray, width: float) -> Slope:
    """The gradient at many points, in the frame's units."""
    if integrand.has_gradient:
        return lambda points: integrand.with_gradient(points)[1] @ frame
    steps = width * np.stack([frame.T, -frame.T])

    def by_differences(points: np.ndarray) -> np.ndarray:
        values = integrand((points[:, None, None] + steps).reshape(-1, integrand.dim))
        up, down = np.moveaxis(values.reshape(len(points), 2, -1), 1, 0)
        return (up - down) / (2 * width)

    return by_differences


def curvature(slope: Slope, point: np.ndarray, frame: np.ndarray, width: float) -> np.ndarray:
    """Minus the Hessian, in the frame's units."""
    down, up = np.split(slope(point + width * np.vstack([-frame.T, frame.T])), 2)
    bend = np.nan_to_num((down - up) / (2 * width), posinf=0.0, neginf=0.0).clip(-1e100, 1e100)
    return (bend + bend.T) / 2


def newton_climb(
    integrand: Integrand, start: np.ndarray, frame: np.ndarray, width: float
) -> np.ndarray:
    slope = slope_of(integrand, frame, width)

    def loss(step: np.ndarray) -> tuple[float, np.ndarray]:
        point = (start + frame @ step)[None]
        value, slopes = integrand(point)[0], slope(point)[0]
        usable = abs(value) < 1e100 and (np.abs(slopes) < 1e100).all()
        return (-value, -slopes) if usable else (1e100, np.zeros_like(step))

    found = scipy.optimize.minimize(
        loss,
        np.zeros(integrand.dim),
        jac=True,
        hess=lambda step: curvature(slope, start + frame @ step, frame, width),
        method="trust-exact",
        options={"gtol": max(1e-8, width**3), "maxiter": 60, "max_trust_radius": 1e12},
    )
    return start + frame @ found.x


def polished(integrand: Integrand, rough: Peak, width: float) -> Peak:
    """Finish a smooth climb, taking differences over `width` standard deviations."""
    point, frame = rough.point, rough.frame
    for _ in range(4):
        point = newton_climb(integrand, point, frame, width)
        slope = slope_of(integrand, frame, width)
        left = np.linalg.norm(slope(point[None]))
        bends, axes = np.linalg.eigh(curvature(slope, point, frame, width))
        frame = frame @ (axes / np.sqrt(np.maximum(np.abs(bends), 1e-2)))
        if bends.min() > 0.1 and bends.max() < 10 and left < 1e-3:
            break
    value = integrand(point[None])[0]
    falls = (value - integrand(point + 0.1 * np.vstack([frame.T, -frame.T]))) / (0.1**2 / 2)
    # A scale that has shrunk to rounding error only seems to have a best value.
    resolved = (np.linalg.norm(frame, axis=1) > 1e-13 * np.abs(point)).all()
    reached = bool(left < max(1e-2, width) and resolved and np.isfinite(value))
    return Peak(point, frame, value, reached, reached and bool((abs(falls - 1) < 0.6).all()))


def kinks(expr: Expr) -> list[Expr]:
    """The absolute values and signs behind an expression."""
    return [
        node
        for node in in_order([expr])
        if node.op in ("abs", "sign") and node.sources and node.dtype == FLOAT
    ]


def spreads(nodes: list[Expr], integrand: Integrand, peak: Peak) -> list[tuple[np.ndarray, ...]]:
    """Each kink's argument at the peak, and its standard deviation there."""
    points = integrand.embed(np.vstack([peak.point, peak.point + 1e-3 * peak.frame.T]))
    return [
        (values[0], 1e3 * np.sqrt(((values[1:] - values[0]) ** 2).sum(0)) + 1e-100)
        for values in Program([node.args[0] for node in nodes])(points)
    ]


def near_kinks(expr: Expr, integrand: Integrand, peak: Peak) -> list[Expr]:
    """The kinks that lie within a few standard deviations of the peak."""
    nodes = kinks(expr)
    found = zip(nodes, spreads(nodes, integrand, peak), strict=True)
    return [node for node, (at, spread) in found if (np.abs(at) < 4 * spread).any()]


def with_rounded_kinks(target: Target, widths: dict[Expr, np.ndarray]) -> Target:
    """The same density with √(x² + width²) in place of |x|."""
    new: dict[Expr, Expr] = {}
    for node in in_order([target.density]):
        args = [new.get(arg, arg) for arg in node.args]
        if node in widths:
            size = apply("sqrt", apply("add", apply("square", args[0]), widths[node] ** 2))
            new[node] = size if node.op == "abs" else apply("div", args[0], size)
        elif any(arg in new for arg in node.args):
            new[node] = Expr(node.op, args, node.shape, node.dtype, node.data, node.facts)
    bare = without_priors(target, {each.name for each in target.variables})
    return replace(bare, observations=(), penalties={"": new[target.density]}, log_prior_mass=0.0)


def without_priors(target: Target, names: set[str], *, jacobians_only: bool = False) -> Target:
    """The target with these variables free of their Jacobians, and by default their priors."""
    zero = constant(0.0)
    variables = tuple(
        replace(each, log_jacobian=zero, log_prior=each.log_prior if jacobians_only else zero)
        if each.name in names
        else each
        for each in target.variables
    )
    return replace(target, variables=variables)


def with_shape_limits(target: Target, sources: int) -> Target:
    """Add a gentle penalty on huge arguments of log Γ that depend on these sources alone.

    Densities such as Student's subtract one log Γ from another. Far out that leaves only rounding
    error, whose spikes a climb would take for peaks.
    """
    sizes = [
        np.abs(each.values * 1.0).max(initial=each.trials)
        for each in target.observations
        if each.values is not None
    ]
    limit, total = LARGEST_SHAPE + 1e3 * max(sizes, default=0.0), constant(0.0)
    for node in in_order(part.expr for part in target.terms):
        if node.op == "gammaln" and node.sources and not node.sources & ~sources:
            excess = apply("maximum", apply("sub", apply("div", node.args[0], limit), 1.0), 0.0)
            weights = np.full((1, node.size), -1e-6 / node.size)
            total = apply("add", total, linear(weights, apply("square", excess)))
    return (
        replace(target, penalties=target.penalties | {SHAPE_LIMIT: total})
        if total.sources
        else target
    )


def polished_at_kinks(integrand: Integrand, rough: Peak, nodes: list[Expr]) -> Peak:
    """Follow the top of the rounded function while the rounding shrinks to nothing."""
    scales = [spread for _, spread in spreads(nodes, integrand, rough)]
    point, frame, reached = rough.point, rough.frame, False
    for rounding in ROUNDINGS:
        widths = {node: rounding * scale for node, scale in zip(nodes, scales, strict=True)}
        smooth = Restricted(with_rounded_kinks(integrand.target, widths), integrand.coordinates)
        if rounding == ROUNDINGS[0]:
            first = polished(smooth, rough, 1e-4)
            point, frame, rough = first.point, first.frame, first
        else:
            before, point = point, newton_climb(smooth, point, frame, rounding / 100)
            reached = rough.reached and np.abs(smooth(np.stack([before, point])) @ [1, -1]) < 1e-3
    value = integrand(point[None])[0]
    zeroed = np.where(np.abs(point) < 1e-4 * np.linalg.norm(frame, axis=1), 0.0, point)
    if (at_zero := integrand(zeroed[None])[0]) >= value - 1e-9:
        point, value = zeroed, at_zero
    return Peak(point, frame, value, bool(reached), bool(reached) and rough.rounded)


class Restricted(Integrand):
    """A target's density along some of its coordinates, with the rest held at their start."""

    def __init__(self, target: Target, coordinates: np.ndarray) -> None:
        super().__init__(Reduction(target))
        self.coordinates, self.dim = coordinates, coordinates.size
        self.discrete, self.start = target.discrete[coordinates], target.start[coordinates]
        self._columns = np.flatnonzero(np.isin(target.coordinates, coordinates))

    def with_gradient(self, theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = super().with_gradient(theta)
        return values, slopes[:, self._columns]


def rough_peaks(integrand: Integrand, starts: np.ndarray, scale: np.ndarray) -> list[Peak]:
    """The distinct ends of climbs from these starts, highest first."""
    state = ascend(integrand, starts, np.diag(scale))
    points, frames = state.points[:, 0], state.frames[:, 0]
    sound = np.isfinite(points).all(1) & np.isfinite(frames).all((1, 2))
    values = np.where(sound, integrand(np.nan_to_num(points)), -np.inf)
    if not np.isfinite(values).any():
        raise nowhere_positive(integrand)
    ends = zip(points, frames, values, state.settled[:, 0], strict=True)
    return separate([Peak(*each) for each in ends])


def separate(found: list[Peak]) -> list[Peak]:
    """One of each peak, highest first. Two are the same if each lies close in the other's frame."""

    def within(a: Peak, b: Peak) -> bool:
        return bool(np.linalg.norm(np.linalg.lstsq(a.frame, b.point - a.point)[0]) < 1)

    kept: list[Peak] = []
    for peak in sorted(found, key=lambda each: -each.value):
        if peak.value > -np.inf and not any(within(peak, b) and within(b, peak) for b in kept):
            kept.append(peak)
    return kept


def highest_peaks(integrand: Integrand, rng: np.random.Generator) -> list[Peak]:
    """Finished climbs, highest first: every one that might be the highest true maximum."""
    d = integrand.dim
    climb_work = 12 * integrand.work * (6 * d if d > 8 else d * d + d + 6) + 3 * d**3
    n_starts = int(np.clip(SECOND / 5 / climb_work, 4, 48))
    found: list[Peak] = []
    with np.errstate(all="ignore"):
        for rough in rough_peaks(integrand, *starting_points(integrand, n_starts, rng)):
            tops = [peak.value for peak in found if peak.reached]
            if tops and (rough.value < max(tops) - 2 or len(tops) == 6):
                break
            # Where the function has no top, every climb ends somewhere else.
            if len(found) - len(tops) >= (6 if rough.reached else 2):
                continue
            nodes = near_kinks(integrand.target.density, integrand, rough)
            found.append(
                polished_at_kinks(integrand, rough, nodes)
                if nodes
                else polished(integrand, rough, 1e-4 if integrand.has_gradient else 1e-3)
            )
    return sorted(found, key=lambda peak: -peak.value)
