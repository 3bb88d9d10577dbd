"""Axis search: look along each axis for narrow modes that no gradient leads to.

Under a vague prior, a mixture component that explains no data leaves the likelihood flat almost
everywhere. The best mode found is then as wide as the prior in that coordinate.
"""

import numpy as np

from bayesevidence.budget import SECOND
from bayesevidence.graph.dependence import is_log_sum_exp
from bayesevidence.graph.expr import Expr, concat, in_order, rewritten
from bayesevidence.graph.program import Program
from bayesevidence.integrand import Integrand
from bayesevidence.modes.ascent import local_modes
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.newton import BLOCK
from bayesevidence.numerics.quasi_newton import quasi_newton_ascent
from bayesevidence.target import Target, Variable

Start = tuple[np.ndarray, np.ndarray]  # A point and a scale matrix.

STARTS_PER_AXIS = 4
MAX_SURROGATE_DIM = 30
# The work for all the axes, where the likelihood is flat at the mode and where it is not.
FLAT_WORK = 0.3 * SECOND
USUAL_WORK = 0.003 * SECOND
MIN_POINTS = 100  # On an axis. Fewer would find nothing that the multistart did not.
MAX_POINTS = 40_000
FLAT = 1e-9  # Nats.
MAX_PLATEAUS = 4
EDGE_DEPTHS = (1.0, 4.0, 16.0)  # Nats by which the likelihood has changed.
REACH = 12  # Standard deviations of the prior.


def in_likelihood(target: Target) -> list[Variable]:
    """The variables that the likelihood reads."""
    sources = concat([each.log_likelihood for each in target.observations]).sources
    return [each for each in target.variables if each.input.sources & sources]


def mixes(target: Target) -> set[Expr]:
    """The nodes of the likelihood that add up a mixture's components."""
    nodes = set(in_order(each.log_likelihood for each in target.observations))
    nodes -= set(in_order(each.value for each in target.variables))
    return set(filter(is_log_sum_exp, nodes))


def has_components(target: Target) -> bool:
    """Whether a part of the model may lie idle: a mixture's component, or a discrete state."""
    return bool(target.discrete.any() or mixes(target))


def unmixed(target: Target) -> Integrand:
    """A surrogate density in which every component must explain every row, so none lies idle."""
    sums = mixes(target)

    def added(node: Expr, twin: Expr) -> Expr:
        if node not in sums:
            return twin
        if node.op == "logaddexp":
            return Expr("add", twin.args, node.shape)
        return Expr("reduce", twin.args, node.shape, data=("sum", node.data[1]))

    program = Program(rewritten([target.density], added))
    plain = Integrand(target)
    return plain.with_density(lambda theta: program(plain.embed(theta))[0][:, 0], program.work)


def surrogate_starts(integrand: Integrand, mode: Modes, draws: np.ndarray) -> list[Start]:
    """The modes of densities with no plateau: mixtures unmixed, and discrete variables fixed."""
    target = integrand.target
    large = (~target.discrete[target.coordinates]).sum() > MAX_SURROGATE_DIM
    if large or not uninformed_axes(mode, draws).size or not has_components(target):
        return []
    smooth = [each.name for each in target.variables if not each.support]
    held = [target.start]
    if target.discrete.any():
        least = np.where(np.isfinite(target.support[:, 0]), target.support[:, 0], target.start)
        held = [np.where(target.discrete, least + state, target.start) for state in (0, 1)]
    starts = []
    for point in held:
        surrogate = unmixed(target.over(smooth, at=point))
        start = integrand.embed(mode.points[None])[:, surrogate.coordinates]
        ends = surrogate.embed(local_modes(surrogate, start, np.eye(surrogate.dim)).points)
        starts += [(end, mode.scales / 100) for end in integrand.theta_of(ends)]
    return starts


def uninformed_axes(mode: Modes, draws: np.ndarray) -> np.ndarray:
    """The axes along which a mode is at least a fifth as wide as the prior's draws."""
    low, high = np.quantile(draws, [0.16, 0.84], axis=0)
    return np.flatnonzero(mode.widths > (high - low) / 10)


def likelihood_changes(integrand: Integrand, whole: np.ndarray, theta: np.ndarray) -> np.ndarray:
    """From a whole point to each θ, with the inner values held."""
    points = integrand.embed(theta)
    points[:, integrand.inner] = whole[:, integrand.inner]
    values = integrand.target.log_likelihood(np.vstack([whole, points]))
    return np.abs(values[1:] - values[0])


def flat_axes(integrand: Integrand, mode: Modes, whole: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Those of the axes that the likelihood depends on, and yet is flat along at the mode."""
    target = integrand.target
    used = [each.name for each in in_likelihood(target)]
    axes = axes[[target.names(integrand.coordinates[[axis]])[0] in used for axis in axes]]
    if not axes.size or not np.any(target.weights):
        return axes[:0]
    moved = mode.points + np.diag(mode.widths / 100)[axes]
    return axes[likelihood_changes(integrand, whole, moved) < FLAT]


def past_the_plateau(changes: np.ndarray, middle: int) -> list[int]:
    """On each side of a place on a line, the nearest at which the likelihood has begun to change.

    The other parameters suit the plateau, so a mode beyond its edge need not show on the line.
    """
    found = []
    for depth in EDGE_DEPTHS:
        beyond = np.flatnonzero((changes[1:-1] > depth) & np.isfinite(changes[1:-1])) + 1
        found += [*beyond[beyond < middle][-1:], *beyond[beyond > middle][:1]]
    return sorted(set(found))


def fitted_around(
    integrand: Integrand, points: np.ndarray, widths: np.ndarray, axis: int
) -> np.ndarray:
    """With the other coordinates optimised, or the first step would lead back to the plateau."""
    if not (len(points) and integrand.dim > 1 and integrand.has_gradient):
        return points
    held = np.where(np.arange(widths.size) == axis, 0.0, widths)
    return quasi_newton_ascent(integrand.with_gradient, points, held)[0]


def data_values(target: Target) -> np.ndarray:
    """The observations, and the constants that parameters are subtracted from."""
    nodes = in_order(each.log_likelihood for each in target.observations)
    arrays = [
        arg.data for each in nodes if each.op == "sub" for arg in each.args if not arg.sources
    ]
    arrays += [each.values for each in target.observations if each.values is not None]
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def line_of(
    integrand: Integrand, draws: np.ndarray, axis: int, n: int, rng: np.random.Generator
) -> np.ndarray:
    """Evenly across the prior, at every scale near the initial point, and at the data's values."""
    seen = data_values(integrand.target)
    seen = seen[:: 1 + 4 * seen.size // n]
    even = np.quantile(draws[:, axis], np.linspace(0, 1, n // 2))
    start = integrand.start[axis]
    near = start + (even[::2] - start) * 10 ** -rng.uniform(0, 4, even[::2].size)
    # On a transformed scale, the data's whole range may lie far into a tail of the prior.
    tails = start + even.std() * np.linspace(-REACH, REACH, n // 4)
    return np.unique(
        np.concatenate([even, near, tails, seen[(seen > even[0]) & (seen < even[-1])]])
    )


def narrow_maxima(line: np.ndarray, values: np.ndarray, width: float) -> list[int]:
    """A broad one would be the mode itself."""
    maxima = 1 + np.flatnonzero(values[1:-1] > np.maximum(values[:-2], values[2:]) + 1e-6)
    return [
        best
        for best in maxima[np.argsort(-values[maxima])[:STARTS_PER_AXIS]]
        if values[np.abs(line - line[best]) < width / 2].min() < values[best] - 1
    ]


def axis_starts(
    integrand: Integrand, mode: Modes, draws: np.ndarray, rng: np.random.Generator
) -> list[Start]:
    """Narrow maxima and plateaus' edges on the lines through a mode, given draws from the prior."""
    axes = uninformed_axes(mode, draws)
    if not axes.size:
        return []
    whole = integrand.complete(mode.points[None], rng, quick=True)[0]
    flat = flat_axes(integrand, mode, whole, axes)
    work = FLAT_WORK if flat.size or has_components(integrand.target) else USUAL_WORK
    n_points = work / (integrand.work + 200)
    plateaus = flat[:MAX_PLATEAUS]
    starts = []
    for axis in axes:
        n = int(min(n_points / axes.size, MAX_POINTS))
        n = max(n, MIN_POINTS) if axis in plateaus else n
        if n < MIN_POINTS:
            continue
        line = line_of(integrand, draws, axis, n, rng)
        points = np.tile(mode.points, (line.size, 1))
        points[:, axis] = line
        values = integrand(points)
        chosen = narrow_maxima(line, values, mode.widths[axis])
        if axis in plateaus:
            changes = likelihood_changes(integrand, whole, points)
            edges = past_the_plateau(changes, int(np.searchsorted(line, mode.points[axis])))
            points[edges] = fitted_around(integrand, points[edges], mode.widths, axis)
            chosen += edges
        for best in chosen:
            widths = mode.widths / 10
            widths[axis] = (line[best + 1] - line[best - 1]) / 2
            starts.append((values[best], points[best].copy(), widths))
    starts.sort(key=lambda each: -each[0])
    # Each start needs a scale matrix, so in hundreds of dimensions only the highest fit in memory.
    return [(point, np.diag(widths)) for _, point, widths in starts[: BLOCK // integrand.dim**2]]
