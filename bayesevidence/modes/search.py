"""Find every mode that holds mass, by multistart optimisation from draws across the prior.

No diagnostic of an estimate can see a mode that was never visited, so this runs unless the density
is provably log-concave. As in
Boender and Rinnooy Kan (1987, Mathematical Programming 37, 59-80), how often each mode is visited
tells when to stop. The rule itself is simpler than theirs: see `find_modes`.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesevidence.budget import SECOND, current_budget
from bayesevidence.elimination.gaussian import GaussianBlock
from bayesevidence.errors import ZeroDensityError
from bayesevidence.graph.curvature import is_concave
from bayesevidence.graph.expr import in_order, sources_of
from bayesevidence.integrand import Integrand
from bayesevidence.modes.ascent import (
    ascent_work,
    local_modes,
    screened_modes,
)
from bayesevidence.modes.axis_search import axis_starts, surrogate_starts
from bayesevidence.modes.periodogram import Periodogram, sine_arguments
from bayesevidence.modes.runaway import runaways
from bayesevidence.modes.symmetry import images_of, symmetries
from bayesevidence.numerics.logs import log_sum_exp
from bayesevidence.numerics.modes import Modes
from bayesevidence.numerics.newton import BLOCK, along
from bayesevidence.wording import listed

MAX_DIM = 500  # Above it, dense Hessians cost too much.
FIRST_STARTS = (6, 30)  # The fewest and the most in the first round.
FIRST_WORK = SECOND / 50
# The same where the likelihood is not concave in each parameter, as in nonlinear regression.
NONLINEAR_STARTS = 36
NONLINEAR_WORK = SECOND / 10
FEWEST_DRAWS = 8  # From the prior, that starts are chosen among.
MAX_WORK = 3 * SECOND
SCREENED_WORK = SECOND / 100  # Of one run. Dearer ones stop early near the first mode.
BY_LINES_WORK = SECOND / 10  # Dearer ones still, if the density is tame, are screened by lines.
LARGE_BLOCK = 200
MAX_SCALES = 8
MAX_STARTS = 4000  # In one round.
MAX_STARTS_ON_LINE = 200  # The quadrature that follows covers the whole prior anyway.
# Where there are several local modes, the best may have a small basin. So many starts are then run,
# if they fit into so much work. Two heights call for half as many, and exact copies for none.
SAME_HEIGHT = 0.1
RUGGED_STARTS = 200
RUGGED_WORK = SECOND / 2
LEVEL = 2.0
ENDLESS = 50
MAX_COPIES = 256
ENOUGH_VISITS = 8
RELEVANT_SHARE = 1e-3  # Of the mass. A lesser mode need not have been visited often.
MAX_UNSEEN_SHARE = 0.05
NEGLIGIBLE = 12.0  # Nats below the total mass, with half a nat more for each dimension.
SAME_MODE = 1.5  # A squared Mahalanobis distance.
VALLEY_DEPTH = 1.0  # Nats. An estimator crosses a shallower one by itself.
VALLEY_AT_STEPS = 0.1
N_HEAVIEST = 3  # Ends that are kept even without a valley.
VALLEY_PROBES = np.array([0.03, 0.2, 0.382, 0.5, 0.77])  # Uneven, in case the density is periodic.
MAX_VALLEYS = 200
MAX_CLIMBS = 3
MAX_AXIS_SEARCHES = 5


def starting_points(
    integrand: Integrand, n: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """High-density prior draws, their reflections and random draws; and a first scale matrix."""
    start = integrand.start
    work = max(FIRST_WORK, (n > FIRST_STARTS[0]) * n * ascent_work(integrand)) / 4
    affordable = int(np.clip(work / integrand.work, 2 * n, 64 * n))
    draws = integrand.guess(
        max(min(affordable, BLOCK // 4 // integrand.target.dim), n, FEWEST_DRAWS), rng
    )
    low, median, high = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    # Under a vague prior most draws are absurd, so half are pulled towards the initial point.
    offsets = draws[::2] - start
    pulled = start + offsets * 10 ** -rng.uniform(0, 3, (len(offsets), 1))
    draws = np.vstack([start, draws[1::2], pulled])
    values = integrand(draws)
    if not np.isfinite(values).any():
        draws = start + rng.standard_cauchy((min(1024, 8 * len(draws)), integrand.dim))
        values = integrand(draws)
    usable = np.flatnonzero(np.isfinite(values))
    if not usable.size:
        raise nowhere_positive(integrand)
    best = draws[usable[np.argsort(-values[usable])[: n // 3]]]
    others = draws[rng.permutation(usable)[: n - 2 * len(best)]]
    scale = np.diag(np.maximum((high - low) / 10, 1e-12))
    return np.vstack([best, 2 * median - best, others]), scale


def nowhere_positive(integrand: Integrand) -> ZeroDensityError:
    names = listed(integrand.target.undefined_terms(integrand.target.start))
    return ZeroDensityError(
        "The model's density is zero or undefined at every point "
        f"tried{names and f' (see {names})'}. Check that the data lie within the likelihood's "
        "support and that nothing is NaN; model.debug() helps. If only a small region is "
        "possible, set `initval` inside it."
    )


def has_only_scales(integrand: Integrand) -> bool:
    """Whether a large Gaussian block leaves only scales and weights: no period, range or rate."""
    target = integrand.target
    left = integrand.reduced.variables
    blocks = all(isinstance(each, GaussianBlock) for each in integrand.eliminations)
    if not (blocks and integrand.inner.size >= LARGE_BLOCK and all(x.transform for x in left)):
        return False
    outer = sources_of(each.input for each in left)
    nodes = in_order(term.expr for term in target.terms)
    return not any(
        node.op == "call" or (node.op in ("exp", "pow", "sigmoid", "gt") and node.size > MAX_SCALES)
        for node in nodes
        if node.sources and not node.sources & ~outer
        if node.op != "exp" or any(arg.args and arg.op != "take" for arg in node.args)
    )


def multistart(integrand: Integrand, n: int, rng: np.random.Generator) -> Modes:
    """Where the optimiser ends from n starting points across the prior."""
    # With fewer than three, the best draw would not be among them.
    starts, scale = starting_points(integrand, max(n, 3), rng)
    costly = ascent_work(integrand) > SCREENED_WORK
    screened = costly and n > 1
    if not screened:
        return local_modes(integrand, starts[:n], scale)
    by_lines = ascent_work(integrand) > BY_LINES_WORK and has_only_scales(integrand)
    return screened_modes(integrand, starts[:n], scale, by_lines)


def distinct(modes: Modes, visits: np.ndarray | float = 1.0) -> tuple[Modes, np.ndarray]:
    """One of each mode, highest first, with its total visits.

    Two are the same if each lies close by the other's scale, so a plateau absorbs no narrow mode.
    """
    inverses = np.linalg.inv(modes.scales)
    left = np.argsort(-modes.values)
    totals = np.zeros(len(modes)) + visits
    kept = []
    while left.size:
        first = left[0]
        left = left[1:]
        offsets = modes.points[left] - modes.points[first]
        distances = [(along(inverses[each], offsets) ** 2).sum(1) for each in (first, left)]
        same = np.maximum(*distances) < SAME_MODE
        totals[first] += totals[left[same]].sum()
        kept.append(first)
        left = left[~same]
    return modes[kept], totals[kept]


def separated(integrand: Integrand, modes: Modes, visits: np.ndarray) -> tuple[Modes, np.ndarray]:
    """Merge each mode into the nearest higher one if no valley lies between, as along a wall."""
    points = modes.points[:MAX_VALLEYS]
    if (n := len(points)) == 1:
        return modes, visits
    distances = (((points[:, None] - points) / (points.std(0) + 1e-300)) ** 2).sum(-1)
    higher = np.argmin(np.where(np.tri(n, k=-1, dtype=bool), distances, np.inf), axis=1)[1:]
    between = points[1:] + VALLEY_PROBES[:, None, None] * (points[higher] - points[1:])
    lowest = integrand(np.vstack(between)).reshape(between.shape[:2]).min(0)
    visits = visits.copy()
    depth = VALLEY_AT_STEPS if integrand.target.has_steps else VALLEY_DEPTH
    for mode in np.flatnonzero(lowest > modes.values[1:n] - depth)[::-1] + 1:
        visits[higher[mode - 1]] += visits[mode]
        visits[mode] = 0
    return modes[visits > 0], visits[visits > 0]


def merged(found: Modes, visits: np.ndarray, new: Modes, worth: float) -> tuple[Modes, np.ndarray]:
    """The modes so far and some new ones, each of which is `worth` so many visits."""
    return distinct(found.joined(new), np.append(visits, np.full(len(new), worth)))


def with_axis_search(
    integrand: Integrand, found: Modes, visits: np.ndarray, rng: np.random.Generator
) -> tuple[Modes, np.ndarray]:
    """Add what axis searches through the heaviest mode find, until it is no longer displaced."""
    draws = integrand.guess(int(np.clip(2**18 // integrand.target.dim, 16, 1000)), rng)
    periodogram = Periodogram(integrand, draws)
    for attempt in range(MAX_AXIS_SEARCHES):
        best = found[np.argmax(found.log_masses)]
        starts = axis_starts(integrand, best, draws, rng) + periodogram.starts(best)
        if not attempt:
            starts += surrogate_starts(integrand, best, draws)
        if not starts:
            break
        ends = local_modes(integrand, *map(np.array, zip(*starts, strict=True)))
        ends = ends[~runaways(integrand, best, ends.points, ends.values)]
        new = ends[ends.converged | (ends.log_masses > best.log_masses)]
        # An axis search is exhaustive, so its finds do not hint at others like them.
        found, visits = merged(found, visits, new, ENOUGH_VISITS)
        if found.log_masses.max() < best.log_masses + 1:
            break
    return found, visits


def with_copies(integrand: Integrand, found: Modes, visits: np.ndarray) -> tuple[Modes, np.ndarray]:
    """Add the images of the modes that matter under the symmetries of the best."""
    maps = symmetries(integrand, found[np.argsort(-found.log_masses)])
    least = found.log_masses.max() + math.log(RELEVANT_SHARE)
    n_known = 0
    while maps and n_known < (matter := found.log_masses > least).sum() <= MAX_COPIES:
        n_known = matter.sum()
        found, visits = merged(
            found, visits, images_of(integrand, found[matter], maps), 1 / len(maps)
        )
    return found, visits


def climbed_on(integrand: Integrand, ends: Modes) -> tuple[Modes, bool]:
    """Continue the highest run, which has not converged, and tell whether the search is lost.

    It is if a valley lies between that run and every other. On a cusp or at a wall none would.
    """
    for _ in range(MAX_CLIMBS):
        best = ends[[np.argmax(ends.values)]]
        further = local_modes(integrand, best.points, best.scales)
        if not (len(further) and further.values > best.values + 1):
            break
        ends = ends[ends.values < best.values].joined(further)
        if further.converged:
            return ends, False
    order = np.argsort(-ends.values)
    best, others = ends[order[0]], ends[order[1:]]
    between = others.points + VALLEY_PROBES[:, None, None] * (best.points - others.points)
    lowest = integrand(between.reshape(-1, integrand.dim)).reshape(between.shape[:2]).min(0)
    return ends, bool(len(others) and (lowest < others.values - VALLEY_DEPTH).all())


def is_nonlinear(integrand: Integrand) -> bool:
    """Whether the likelihood may have several modes in one parameter alone. Scales are trusted."""
    target = integrand.target
    terms = target.likelihood_terms()
    nodes = in_order(term.expr for term in terms)
    inside = sources_of(
        node
        for node in nodes
        if node.op in ("exp", "pow", "call") and any(arg.args for arg in node.args)
    )
    names = integrand.names
    return not all(
        is_concave(terms, each.input.sources)
        for each in target.variables
        if each.name in names and (each.transform != "log" or each.input.sources & inside)
    )


def first_round(integrand: Integrand, effort: float = 1.0) -> int:
    """How many starting points the search begins with: up to six for each axis that may matter."""
    fewest, most = FIRST_STARTS
    most = min(most, math.ceil(effort) * fewest * max(int((~integrand.concave).sum()), 1))
    return int(np.clip(effort * FIRST_WORK / ascent_work(integrand), fewest, most))


def search_work(integrand: Integrand) -> float:
    """The predicted work of `find_modes`, if the density has a single mode."""
    return first_round(integrand) * ascent_work(integrand) if integrand.dim else 0.0


def find_modes(
    integrand: Integrand,
    rng: np.random.Generator,
    effort: float = 1.0,
    hints: Modes | None = None,
    tune: Callable[[Modes], None] | None = None,
    alternative: Callable[[], float] = lambda: math.inf,
) -> Modes:
    """The modes, heaviest first. None is marked as converged if the highest point is no maximum.

    The number of starts doubles until every mode that matters has had `ENOUGH_VISITS`. A mode with
    v visits would be missed with a chance near exp(-v), so Σ share × exp(-v) gauges the mass of
    those that were missed. The search is `complete` if that is small.

    Runs start from the `hints` too.
    A coarse inner rule can make ripples that look like modes. So if the first round finds several,
    `tune` refines it near them, and the search begins again. It also ends once it has cost as much
    as an `alternative` that needs no modes.
    """
    if integrand.is_log_concave and (only := multistart(integrand, 1, rng)).converged.any():
        return only
    d = integrand.dim
    n = first_round(integrand, effort)
    more = min(int(effort * NONLINEAR_WORK / ascent_work(integrand)), NONLINEAR_STARTS)
    n = more if more > n and is_nonlinear(integrand) else n
    most = min(MAX_STARTS_ON_LINE if d == 1 else MAX_STARTS, BLOCK / d**2)
    affordable = effort * MAX_WORK / ascent_work(integrand)
    fewest_if_rugged = min(RUGGED_STARTS, effort * RUGGED_WORK / ascent_work(integrand))
    first = n
    extra = current_budget().remaining / 2 / ascent_work(integrand)
    found = Modes.none(d)
    visits = np.zeros(0)
    n_run = 0
    before = current_budget().spent
    while True:
        ends = multistart(integrand, n, rng)
        if hints and not n_run:
            ends = ends.joined(local_modes(integrand, hints.points, hints.scales))
        if len(regular := found.joined(ends[ends.converged])):
            best = regular[np.argmax(regular.log_masses)]
            ends = ends[~runaways(integrand, best, ends.points, ends.values)]
        # A run that never converged, yet stands highest, is on a cusp or an endless slope.
        highest = regular.values.max(initial=-np.inf)
        converged = not (ends.values > highest + 1).any()
        is_lost = False
        if not converged:
            ends, is_lost = climbed_on(integrand, ends)
            converged = bool(ends.converged[np.argmax(ends.values)])
            ends.converged[np.argmax(ends.values)] = True
        found, visits = merged(found, visits, ends[ends.converged], 1)
        if not len(found):
            raise nowhere_positive(integrand)
        if tune and len(found) > 1:
            tune(found)
            return find_modes(integrand, rng, effort, hints, None, alternative)
        if not n_run and (converged or sine_arguments(integrand.target)):
            found, visits = with_axis_search(integrand, found, visits, rng)
        if converged or integrand.target.has_steps:
            found, visits = with_copies(integrand, found, visits)
        # Runs along a ridge, a kink or a wall end in many places, which count as one.
        basins, basin_visits = separated(integrand, found, visits)
        log_shares = basins.log_masses - log_sum_exp(basins.log_masses)
        rarest = basin_visits[
            log_shares > min(math.log(RELEVANT_SHARE), log_shares.max() - 1)
        ].min()
        n_run += n
        n *= 2
        finished = len(basins) == 1 or not converged
        n_heights = np.count_nonzero(np.diff(np.sort(basins.values)) > SAME_HEIGHT)
        thorough = rarest >= ENOUGH_VISITS and n_run >= fewest_if_rugged * min(n_heights / 2, 1)
        spent = current_budget().spent - before
        outdone = spent > RUGGED_WORK / 2 and spent > alternative()
        # On a ridge that is thin and curved, every run ends somewhere else at the same height.
        level = basins.values > basins.values.max() - LEVEL
        endless = np.count_nonzero(level & (basin_visits == 1)) > max(ENDLESS, n_run / 2)
        complete = finished or np.exp(log_shares - basin_visits).sum() < MAX_UNSEEN_SHARE
        allowed = affordable
        if not complete and n_run == first and n > affordable - n_run:
            # An unfinished search leaves only dearer routes, so it gets a second round.
            n, allowed = first, extra
        if finished or thorough or outdone or endless or n > min(most, allowed - n_run):
            break
    if not integrand.target.has_steps:
        # A basin's highest point may be a spike beside its bulk.
        basins = distinct(basins.joined(found[np.argsort(-found.log_masses)[:N_HEAVIEST]]))[0]
    order = np.argsort(-basins.log_masses)
    order = order[basins.log_masses[order] >= log_sum_exp(basins.log_masses) - NEGLIGIBLE - d / 2]
    complete &= not is_lost
    return replace(basins[order], converged=np.full(order.size, converged), complete=complete)
