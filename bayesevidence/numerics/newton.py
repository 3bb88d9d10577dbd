"""Newton's method with a line search, on many small problems at once.

Arrays are shaped (row, group, coordinate). The groups of a row are evaluated together, and rows
that have finished drop out. Each problem keeps a scale matrix S, whose columns are one standard
deviation long. Derivatives are taken along those columns, so no step depends on the units.

The step is |H|⁻¹ g, where g is the gradient and |H| is the Hessian with its eigenvalues made
positive: the saddle-free Newton method of Dauphin et al. (2014, arXiv:1406.2572). Throughout,
"curvature" is minus the Hessian.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from bayesevidence.budget import spend
from bayesevidence.numerics.modes import Modes

# From row numbers and points (row, probe, group, coordinate), to values (row, probe, group).
Function = Callable[[np.ndarray, np.ndarray], np.ndarray]
Derivatives = tuple[np.ndarray, np.ndarray, np.ndarray]  # Value, gradient and curvature.

STEP_LENGTHS = np.array([0.0, 1.0, 4.0, 0.25, 1 / 32])  # Tried by the line search.
KEPT = (0.4, 1.2)  # Shares of the promised gain, between which no other length need be tried.
BACKTRACK = 128  # Divides them when none gains anything, to carry on below the shortest.
# With a good scale, a step within this many widths of the differences needs no line search.
SAFE_LENGTH = 3
GOOD_CURVATURE = (0.4, 2.5)  # Eigenvalues this near to one show that the scale is good.
FAIR_CHANGE = 4.0  # A scale that changes by a smaller factor is fair.
# Differences across a scale that is far off mean little, so it changes by stages.
CURVATURE_LIMITS = (1e-2, 1e4)
WALL_CURVATURE = 100  # Assumed where the density vanishes on both sides, to shrink the scale.
HUGE = 1e100  # Replaces infinity, and can still be squared.
BLOCK = 2**23  # Numbers in one array of probes or scale matrices: 64 MB.


def along(scales: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Matrices times vectors, broadcasting. Short sums are faster written out than by matmul."""
    if scales.shape[-1] > 3:
        return (scales @ offsets[..., None])[..., 0]
    return functools.reduce(
        np.add, (scales[..., j] * offsets[..., j, None] for j in range(scales.shape[-1]))
    )


def jacobian(
    f: Callable[[np.ndarray], np.ndarray], point: np.ndarray, scale: np.ndarray, delta: float = 1e-3
) -> np.ndarray:
    """Central differences (f(x + δs) - f(x - δs)) / 2δ, with one row for each column s."""
    return (f(point + delta * scale.T) - f(point - delta * scale.T)) / (2 * delta)


def iteration_work(k: int, n_problems: int) -> float:
    """Rough nanoseconds of one iteration in k dimensions, without the function's own."""
    return 150_000 + n_problems * (100 * k + (k > 1) * 150 * k**2 + k**3 / 2)


@functools.cache
def stencil(k: int, mixed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of axes i < j, and each probe as two positions in the list 0, +s₁, …, -s₁, …."""
    i, j = np.triu_indices(k, 1 if mixed else k)
    pairs = np.c_[i, j] + 1
    return i, j, np.vstack([np.outer(range(2 * k + 1), [1, 0]), pairs, pairs + k])


def differences(
    f: Function,
    rows: np.ndarray,
    x: np.ndarray,
    scales: np.ndarray,
    delta: np.ndarray,
    mixed: bool = True,
) -> Derivatives:
    """Derivatives in the scales' units, by finite differences of k² + k + 1 values.

    With D(s) = f(x + s) + f(x - s) - 2 f(x), the Hessian has δ² Hᵢᵢ = D(δsᵢ) and
    2 δ² Hᵢⱼ = D(δsᵢ + δsⱼ) - D(δsᵢ) - D(δsⱼ). Without the `mixed` derivatives it takes 2k + 1.
    """
    k = x.shape[-1]
    i, j, probes = stencil(k, mixed)
    delta = delta[..., None]
    steps = (scales * delta[..., None]).transpose(0, 3, 1, 2)
    steps = np.concatenate([np.zeros_like(x[:, None]), steps, -steps], axis=1)
    size = max(BLOCK // (x.size + 1), 2 * k + 1)
    blocks = (probes[start : start + size].T for start in range(0, len(probes), size))
    spend(5 * len(probes) * x.size)
    values = np.hstack([f(rows, x[:, None] + (steps[:, a] + steps[:, b])) for a, b in blocks])
    rise = (values[:, 1:] - values[:, :1]).transpose(0, 2, 1)
    up = rise[..., :k]
    down = rise[..., k : 2 * k]
    if not np.isfinite(rise).all():
        # Beside a wall, judge by the open side.
        enclosed = -WALL_CURVATURE / 2 * delta**2
        up, down = (
            np.where(np.isfinite(a), a, np.where(np.isfinite(b), -np.abs(b), enclosed))
            for a, b in ((up, down), (down, up))
        )
    second = up + down
    curvature = np.zeros(scales.shape)
    curvature[..., range(k), range(k)] = -second
    if i.size:
        diagonal = rise[..., 2 * k :].reshape(*x.shape[:2], 2, -1).sum(-2)
        curvature[..., i, j] = curvature[..., j, i] = np.nan_to_num(
            (second[..., i] + second[..., j] - diagonal) / 2, posinf=0.0, neginf=0.0
        )
    return values[:, 0], (up - down) / (2 * delta), curvature / delta[..., None] ** 2


def newton_step(gradient: np.ndarray, curvature: np.ndarray) -> Derivatives:
    """The change of scale, the step in the new scale, and whether the old scale was good."""
    if gradient.shape[-1] == 1:
        eigenvalues = curvature[..., 0]
        axes = np.ones_like(curvature)
    else:
        eigenvalues, axes = np.linalg.eigh(np.nan_to_num(curvature).clip(-HUGE, HUGE))
    sizes = np.maximum(np.abs(eigenvalues), CURVATURE_LIMITS[0])
    widths = np.minimum(sizes, CURVATURE_LIMITS[1]) ** -0.5
    step = along(axes.mT, gradient) / sizes / widths
    # Where the function curves upwards, leave even if it is level.
    step = np.where(eigenvalues < 0, np.copysign(np.maximum(np.abs(step), 1), step), step)
    good = (eigenvalues > GOOD_CURVATURE[0]) & (eigenvalues < GOOD_CURVATURE[1])
    return product(axes * widths[..., None, :], axes.mT), along(axes, step), good.all(-1)


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Matrix products. Matmul is slow on a large stack of 1 × 1 matrices."""
    return left * right if left.shape[-1] == 1 else left @ right


def line_search(
    f: Function,
    rows: np.ndarray,
    x: np.ndarray,
    step: np.ndarray,
    value: np.ndarray,
    promised: np.ndarray | None,
) -> np.ndarray:
    """Which of the `STEP_LENGTHS` leads highest.

    Given the gains that are `promised`, the whole step goes first and is taken if it keeps them.
    """
    values = np.full((len(x), STEP_LENGTHS.size, x.shape[1]), -np.inf)
    values[:, 0] = value

    def attempt(which: np.ndarray, lengths: slice) -> None:
        moves = STEP_LENGTHS[lengths, None, None] * step[which, None]
        values[which, lengths] = f(rows[which], x[which, None] + moves)

    if promised is None:
        attempt(np.arange(len(x)), slice(1, None))
    else:
        attempt(np.arange(len(x)), slice(1, 2))
        kept = (values[:, 1] - value) / promised
        if (short := np.flatnonzero((kept > KEPT[1]).any(1))).size:
            attempt(short, slice(2, 3))
        if (long := np.flatnonzero(~(kept > KEPT[0]).all(1))).size:
            attempt(long, slice(3, None))
    return np.argmax(np.where(values < np.inf, values, -np.inf), axis=1)


def newton_ascent(
    f: Function,
    points: np.ndarray,
    scales: np.ndarray,
    *,
    delta: float = 0.5,
    tolerance: float = 0.3,
    max_steps: int = 60,
    rescalings: float = math.inf,
    derivatives: Callable[..., Derivatives] = differences,
    is_costly: bool = False,
) -> Modes:
    """Maximise until the scale is good and the step is under `tolerance` standard deviations.

    `delta` is the width of the differences, also in standard deviations. The values returned are
    those before the last step. After so many `rescalings` a fair scale will do, since beside
    a steep wall none settles. A function that `is_costly` gets more calls, with fewer points.
    """
    shape = points.shape[:2]
    state = Modes(points.copy(), scales.copy(), np.zeros(shape), np.zeros(shape, bool))
    damping = np.ones(shape)
    rows = np.arange(len(points))
    for iteration in range(max_steps):
        spend(iteration_work(points.shape[2], rows.size * shape[1]))
        x = state.points[rows]
        scale = state.scales[rows]
        # Differences must stand clear of the rounding in a large value.
        width = np.clip(1e-6 * np.sqrt(np.abs(np.nan_to_num(state.values[rows]))), delta, 1e3)
        value, gradient, curvature = derivatives(f, rows, x, scale, width)
        finite = np.isfinite(value)
        change, step, good_scale = newton_step(np.nan_to_num(gradient), curvature)
        scale = np.where(finite[..., None, None], product(scale, change), scale)
        length = np.sqrt((step**2).sum(-1))
        step = np.where(finite[..., None], along(scale, step), 0.0)
        multiple = damping[rows]
        # After a line search has failed, the maximum may lie anywhere short of its shortest step.
        reach = length * np.minimum(multiple * STEP_LENGTHS.max(), 1)
        is_settled = good_scale
        if iteration >= rescalings:
            factors = np.diagonal(change, axis1=-2, axis2=-1)
            is_settled = ((factors > 1 / FAIR_CHANGE) & (factors < FAIR_CHANGE)).all(-1)
        done = is_settled & (reach < tolerance)
        active = finite & ~done
        safe = good_scale & (length < SAFE_LENGTH * delta) & (multiple == 1)

        unsafe = np.flatnonzero((active & ~safe).any(-1))
        if unsafe.size:
            promised = length[unsafe] ** 2 / 2 if is_costly else None
            scaled = multiple[unsafe, :, None] * step[unsafe]
            best = line_search(f, rows[unsafe], x[unsafe], scaled, value[unsafe], promised)
            divisor = np.where(length[unsafe] * multiple[unsafe] > tolerance / 4, BACKTRACK, 1)
            damping[rows[unsafe]] = np.where(best == 0, multiple[unsafe] / divisor, 1.0)
            multiple[unsafe] *= np.where(done[unsafe], 1.0, STEP_LENGTHS[best])
        state.points[rows] = x + multiple[..., None] * step
        state.scales[rows] = scale
        state.values[rows] = value
        state.converged[rows] = done & finite
        rows = rows[active.any(-1)]
        if not rows.size:
            break
    return state
