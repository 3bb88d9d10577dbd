"""Find every mode that holds mass, by climbing from draws across the prior.

No diagnostic of an estimate can see a mode that was never visited, so this runs every time.
"""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import optimize

from bayesevidence.errors import EvidenceError
from bayesevidence.structure.climb import (
    Derivatives,
    Function,
    Summits,
    along,
    climb,
    differences,
    log_volume,
)
from bayesevidence.structure.integrand import SECOND, Integrand, listed, log_sum

NEGLIGIBLE = 12.0  # Nats below the total.
MAX_DIM = 500


@dataclass(frozen=True)
class Modes:
    """Maxima with the most massive first, each with a frame whose columns are one sd long.

    `settled` is false if no climb reached a maximum, so that the best point seen stands in.
    `complete` is false if new modes were still turning up when the search ended.
    """

    points: np.ndarray
    frames: np.ndarray
    values: np.ndarray
    settled: bool = True
    complete: bool = True

    @property
    def log_masses(self) -> np.ndarray:
        """Each mode's Laplace approximation."""
        return (
            self.values + log_volume(self.frames) + self.points.shape[1] * math.log(2 * math.pi) / 2
        )

    def __len__(self) -> int:
        return len(self.points)


def gradient_differences(
    integrand: Integrand,
    f: Function,
    rows: np.ndarray,
    x: np.ndarray,
    frames: np.ndarray,
    delta: np.ndarray,
) -> Derivatives:
    """Like `climb.differences`, at a cost linear in the dimension."""
    d = x.shape[-1]
    steps = (frames * delta[..., None, None])[:, 0].mT
    values, slopes = integrand.with_gradient(
        np.concatenate([x, x + steps, x - steps], axis=1).reshape(-1, d)
    )
    slopes = slopes.reshape(len(x), -1, d) @ frames[:, 0]
    curvature = (slopes[:, d + 1 :] - slopes[:, 1 : d + 1]) / (2 * delta[..., None])
    walled = ~np.isfinite(curvature).all(-1, keepdims=True)
    curvature = np.where(walled, 100 * np.eye(d), curvature)
    return values[:: 2 * d + 1, None], slopes[:, :1], (curvature + curvature.mT)[:, None] / 2


def quasi_newton(integrand: Integrand, start: np.ndarray) -> np.ndarray:
    def loss(theta: np.ndarray) -> tuple[float, np.ndarray]:
        value, slope = integrand.with_gradient(theta[None])
        usable = np.isfinite(value[0]) and np.isfinite(slope).all()
        return (-value[0], -slope[0]) if usable else (1e100, np.zeros_like(theta))

    return optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 500}).x


def redundant(state: Summits, rows: np.ndarray) -> np.ndarray:
    """Climbs that are closing in on the same place as the highest one."""
    best = np.argmax(state.values[:, 0])
    try:
        offsets = np.linalg.solve(
            state.frames[best, 0], (state.points[rows, 0] - state.points[best, 0]).T
        )
    except np.linalg.LinAlgError:
        return np.zeros(rows.size, bool)
    return ((offsets**2).sum(0) < 4) & (rows != best) & state.settled[best, 0]


def ascend(
    integrand: Integrand, starts: np.ndarray, frames: np.ndarray, **options: float
) -> Summits:
    """Climb the integrand from each start. The results have one group."""
    d = integrand.dim
    use_gradient = d > 8 and integrand.has_gradient
    with np.errstate(all="ignore"):
        if use_gradient and d > 40:
            starts = np.array([quasi_newton(integrand, start) for start in starts])
        return climb(
            lambda rows, theta: integrand(theta.reshape(-1, d)).reshape(theta.shape[:3]),
            starts[:, None],
            np.broadcast_to(frames, (len(starts), d, d))[:, None],
            derivatives=partial(gradient_differences, integrand) if use_gradient else differences,
            abandon=redundant,
            max_steps=50 if d <= 40 else 15,
            **options,
        )


def distinct(points: np.ndarray, frames: np.ndarray, values: np.ndarray) -> Modes:
    """One of each mode."""
    kept, left = [], np.argsort(-values)
    while left.size:
        kept.append(left[0])
        offsets = along(np.linalg.pinv(frames[left[0]]), points[left] - points[left[0]])
        left = left[(offsets**2).sum(1) > 1.5]
    return Modes(points[kept], frames[kept], values[kept])


def starting_points(
    integrand: Integrand, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The best of many prior draws, their mirror images and some others; and the prior's scale."""
    affordable = int(np.clip(SECOND / 200 / integrand.work, 2 * n, 64 * n))
    draws = integrand.guess(max(min(affordable, 2**21 // integrand.target.dim), n, 16), rng)
    low, middle, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    # Under a vague prior most draws are absurd, so some are pulled towards the initial point.
    pulled = integrand.start + (draws[::2] - integrand.start) * 10 ** -rng.uniform(
        0, 3, (len(draws[::2]), 1)
    )
    draws = np.vstack([integrand.start, draws[1::2], pulled])
    values = integrand(draws)
    if not np.isfinite(values).any():
        jitter = rng.standard_cauchy((min(1024, 8 * len(draws)), integrand.dim))
        draws = integrand.start + jitter
        values = integrand(draws)
    usable = np.flatnonzero(np.isfinite(values))
    if not usable.size:
        raise nowhere_positive(integrand)
    best = draws[usable[np.argsort(-values[usable])[: n // 3]]]
    starts = np.vstack(
        [best, 2 * middle - best, draws[rng.permutation(usable)[: n - 2 * len(best)]]]
    )
    return starts, np.clip((high - low) / 10, 1e-12, None)


def nowhere_positive(integrand: Integrand) -> EvidenceError:
    names = listed(integrand.target.undefined_terms(integrand.target.start))
    return EvidenceError(
        f"The model's density is zero or undefined at every point tried{names and f' (see {names})'}. "
        "Check that the data lie within the likelihood's support and that nothing is NaN; "
        "model.debug() helps. If only a small region is possible, set `initval` inside it."
    )


def find_modes(integrand: Integrand, rng: np.random.Generator, effort: float = 1.0) -> Modes:
    """Search in growing rounds until one finds nothing new."""
    d = integrand.dim
    climb_work = (
        12 * integrand.work * (6 * d if d > 8 and integrand.has_gradient else d * d + d + 6)
        + 3 * d**3
    )
    n, spent = int(np.clip(effort * SECOND / 50 / climb_work, 6, 30)), 0.0
    found = Modes(np.zeros((0, d)), np.zeros((0, d, d)), np.zeros(0))
    while True:
        starts, scale = starting_points(integrand, n, rng)
        state = ascend(integrand, starts, np.diag(scale))
        ends = state.points[:, 0], state.frames[:, 0], state.values[:, 0]
        sound = (
            np.isfinite(ends[2])
            & np.isfinite(log_volume(np.nan_to_num(ends[1])))
            & np.isfinite(ends[0]).all(1)
        )
        best = np.argmax(np.where(sound, ends[2], -np.inf))
        reached = state.settled[:, 0] & sound
        # A climb that never settled, yet stands highest, is on a cusp or an endless slope.
        highest = max(found.values.max(initial=-np.inf), ends[2][reached].max(initial=-np.inf))
        settled = not ends[2][best] > highest + 1
        reached[best] |= not settled
        before = log_sum(found.log_masses) if len(found) else -np.inf
        pooled = zip((found.points, found.frames, found.values), ends, strict=True)
        found = distinct(*(np.concatenate([old, new[reached]]) for old, new in pooled))
        if not len(found):
            raise nowhere_positive(integrand)
        total = log_sum(found.log_masses)
        complete = len(found) == 1 or total - before < 1e-3
        spent, n = spent + n * climb_work, 2 * n
        if complete or not settled or n > 2000 or spent + n * climb_work > 4 * effort * SECOND:
            order = np.argsort(-found.log_masses)
            order = order[found.log_masses[order] > total - NEGLIGIBLE - d / 2]
            return Modes(
                found.points[order],
                found.frames[order],
                found.values[order],
                settled,
                complete or order.size == 1,
            )
