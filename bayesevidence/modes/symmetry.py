"""Find the copies of a mode under label switching and changes of sign.

A mixture of K exchangeable components has K! modes of equal mass (Stephens 2000), and a factor
model has two for each factor. A search may reach only some. So likely symmetries are tried at the
best mode, and those that leave the density nearly unchanged are applied until no new mode appears.
A copy that is not exact is optimised and weighed like any other mode, so it does no harm.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from bayesevidence.integrand import Integrand
from bayesevidence.modes.ascent import local_modes
from bayesevidence.modes.axis_search import has_components
from bayesevidence.numerics.modes import Modes
from bayesevidence.target import Variable

# A linear map of the last axis.
Symmetry = Callable[[np.ndarray], np.ndarray]

MAX_LABELS = 8
MAX_PAIRED = 6  # Variables, whose signs are also changed two at a time.
MAX_TRIED = 128
# Nats by which a copy may be lower. A mixture's components often have slightly different priors.
TOLERANCE = 0.5
MIXTURE_TOLERANCE = 12.0
MIRROR_TOLERANCE = 20.0
VALLEY_DEPTH = 0.5
EXACT = 1e-6
ROUNDING = 1e-12  # Relative to a log density.
N_COMPARED = 8  # Points of each kind at which a symmetry must be exact.
MAX_GROUP = 720
MOVED = 2.0  # Standard deviations.
ALIKE = 0.1
MAX_SEEN = 16
IMPLIED = -1  # Stands for the last share of a simplex, whose centred log is minus the others' sum.


def swapped(
    tables: list[np.ndarray], flips: np.ndarray, label: int, theta: np.ndarray
) -> np.ndarray:
    """With signs changed, and a label and the next exchanged in tables (label, axes)."""
    image = theta.copy()
    image[..., flips] *= -1
    for table in tables:
        first, second = table[label : label + 2]
        if second[0] == IMPLIED:
            image[..., first] = -theta[..., table[:-1]].sum(-2)
        else:
            image[..., first] = theta[..., second]
            image[..., second] = theta[..., first]
    return image


def axes_of(integrand: Integrand, variable: Variable) -> np.ndarray:
    """The axes of θ that hold a variable, in its shape. A simplex gets its implied share too."""
    axes = np.searchsorted(integrand.coordinates, variable.coordinates).reshape(
        variable.input.shape
    )
    if variable.transform == "simplex":
        return np.concatenate([axes, np.full((*axes.shape[:-1], 1), IMPLIED)], -1)
    return axes


def seen_flips(modes: Modes) -> Iterator[Symmetry]:
    """The changes of sign that take the first mode to others, as when each factor has its own."""
    best = modes[0]
    is_image = (np.abs(np.abs(modes.points) - np.abs(best.points)) < ALIKE * best.widths).all(1)
    flips = modes.points[is_image] * best.points < 0
    for each in np.unique(flips[flips.any(1)], axis=0)[:MAX_SEEN]:
        yield partial(swapped, [], np.flatnonzero(each), 0)


def candidates(integrand: Integrand, modes: Modes) -> Iterator[Symmetry]:
    """Exchanges of labels along axes of one length or among like variables, and changes of sign."""
    yield from seen_flips(modes)
    target = integrand.target
    initial = target.constrain(target.start[None])
    by_length: dict[tuple[int, int], list[np.ndarray]] = defaultdict(list)
    alike: dict[tuple, list[np.ndarray]] = defaultdict(list)
    signed = []
    odds = nothing = np.zeros(0, int)
    for each in target.variables:
        if not (each.input.size and np.isin(each.coordinates, integrand.coordinates).all()):
            continue
        axes = axes_of(integrand, each)
        alike[each.family, each.transform, initial[each.name].tobytes()].append(
            axes[axes != IMPLIED]
        )
        signed += [axes.ravel()] * (each.transform in ("", "interval"))
        odds = np.append(odds, axes) if each.transform in ("logodds", "interval") else odds
        for end in (0, -1) if axes.ndim else ():
            table = np.moveaxis(axes, -1 if each.transform == "simplex" else end, 0)
            by_length[len(table), end].append(table.reshape(len(table), -1))
    for same in alike.values():
        by_length[len(same), 0].append(np.array(same))
    pairs = itertools.combinations(signed[:MAX_PAIRED], 2)
    for axes in [*signed, *map(np.concatenate, pairs)]:
        yield partial(swapped, [], axes, 0)
    for (length, _), tables in by_length.items():
        if not 1 < length <= MAX_LABELS:
            continue
        for chosen in [tables, *([table] for table in tables if len(tables) > 1)]:
            for label in range(length - 1):
                yield partial(swapped, chosen, nothing, label)
            for axes in np.hstack(chosen):
                yield partial(swapped, [], axes[axes != IMPLIED], 0)
        if length == 2:
            # Two components may have the weights w and 1 - w.
            yield partial(swapped, tables, np.setdiff1d(odds, np.hstack(tables)), 0)


def symmetries(integrand: Integrand, modes: Modes) -> list[Symmetry]:
    """The candidates that take the first mode to a place of about its density, or another hill."""
    mode = modes[0]
    tried = list(itertools.islice(candidates(integrand, modes), MAX_TRIED))
    images = np.array([mode.points, *(each(mode.points) for each in tried)])
    first = np.sort(np.unique(images, axis=0, return_index=True)[1])
    distances = np.linalg.norm(
        np.linalg.solve(mode.scales, (images[first] - mode.points).T), axis=0
    )
    moved = first[distances > MOVED]
    if not moved.size:
        return []
    tolerance = MIXTURE_TOLERANCE if has_components(integrand.target) else TOLERANCE
    heights, halfway = integrand(
        np.vstack([images[moved], (images[moved] + mode.points) / 2])
    ).reshape(2, -1)
    # A prior that favours one sign leaves a lower mirror image, beyond a valley.
    is_mirror = (heights > mode.values - MIRROR_TOLERANCE) & (halfway < heights - VALLEY_DEPTH)
    return [tried[i - 1] for i in moved[is_mirror | (heights > mode.values - tolerance)]]


def images_of(integrand: Integrand, modes: Modes, maps: list[Symmetry]) -> Modes:
    """The modes that each symmetry takes these to."""
    points = np.vstack([each(modes.points) for each in maps])
    scales = np.vstack([each(modes.scales.mT).mT for each in maps])
    images = Modes(points, scales, integrand(points), np.ones(len(points), bool))
    # An exact copy needs no optimiser, which may not even converge on a step.
    exact = np.abs(images.values - np.tile(integrand(modes.points), len(maps))) < EXACT
    if exact.all():
        return images
    ends = local_modes(integrand, points[~exact], scales[~exact])
    return images[exact].joined(ends[ends.converged])


def exact_group(integrand: Integrand, modes: Modes) -> np.ndarray:
    """The matrices, starting with the identity, of symmetries that hold exactly. θ is on the left.

    They are tried near the first mode and across the prior. A generator that would make the group
    too large is left out.
    """
    d = integrand.dim
    mode = modes[0]
    rng = np.random.default_rng(0)
    near = mode.points + rng.standard_normal((N_COMPARED, d)) @ mode.scales.T
    points = np.vstack([near, integrand.guess(N_COMPARED, rng)])
    heights = integrand(points)
    generators: list[np.ndarray] = []
    group = np.eye(d)[None]
    # A map that leaves the mode in place would only cut it in two.
    maps = [
        each
        for each in itertools.islice(candidates(integrand, modes), MAX_TRIED)
        if np.linalg.norm(np.linalg.solve(mode.scales, each(mode.points) - mode.points)) > MOVED
    ]
    first = integrand(np.array([mode.points, *(each(mode.points) for each in maps)]))
    for each in itertools.compress(maps, np.isclose(first[1:], first[0], ROUNDING, EXACT)):
        if np.allclose(integrand(each(points)), heights, ROUNDING, EXACT):
            tried = [*generators, each(np.eye(d))]
            if len(group) < len(larger := generated(tried)) <= MAX_GROUP:
                generators, group = tried, larger
    return group if np.isfinite(heights[:N_COMPARED]).any() else group[:1]


def generated(generators: list[np.ndarray]) -> np.ndarray:
    """Every product of these matrices of whole numbers, or else somewhat more than `MAX_GROUP`."""
    found = [np.eye(len(generators[0]))]
    seen = {found[0].astype(int).tobytes()}
    for known in found:
        for product in (known @ each for each in generators if len(found) <= MAX_GROUP):
            if (key := product.astype(int).tobytes()) not in seen:
                seen.add(key)
                found.append(product)
    return np.array(found)
