"""Choose the coordinates in which an integrand's modes are sought and its integral is taken."""

from dataclasses import replace

import numpy as np

from bayesevidence.integrand import Integrand
from bayesevidence.modes.search import MAX_DIM, distinct
from bayesevidence.numerics.modes import Modes
from bayesevidence.reparameterisation.funnels import NonCentred, non_centred
from bayesevidence.reparameterisation.tails import Limit, vague_tails

MAX_TAILS = 32
N_CARRIED = 6  # Modes.
MAX_FITS = 12  # Each takes its differences across the widths that the last one found.
SAME_WIDTH = 0.1  # On a log scale.
SAME_LIMIT = 4.0  # On a log scale.


def funnels(integrand: Integrand) -> list[NonCentred]:
    """A map for each variable that is left to integrate along with what sets its scale."""
    if integrand.dim > MAX_DIM:
        return []
    target = integrand.target
    free = [x for x in target.variables if np.isin(x.coordinates, integrand.coordinates).all()]
    sources = sum(each.input.sources for each in free)
    found = (non_centred(each, target) for each in free if not each.log_prior.sources & ~sources)
    return [each for each in found if each]


class Coordinates:
    """Fits an integrand's reparameterisations, at first blindly and then at its mode."""

    def __init__(self, integrand: Integrand) -> None:
        self.integrand = integrand
        self.funnels = funnels(integrand)
        self.tails = vague_tails(integrand.target, integrand.coordinates)[:MAX_TAILS]
        self.limits: list[Limit] = []
        integrand.maps = tuple(self.funnels)
        if self.tails:
            # At the initial point itself, a non-centred effect is zero whatever its scale.
            offsets = integrand.guess(1, np.random.default_rng(0))[0] - integrand.start
            aside = np.where(integrand.discrete, 0.0, offsets.clip(-1, 1) / 2)
            self._fit_limits(integrand.embed((integrand.start + aside)[None]))

    @property
    def notes(self) -> set[str]:
        names = self.integrand.target.names(np.array([each.column for each in self.limits], int))
        note = (
            "The prior of {} has a long tail in which the likelihood levels off. The evidence "
            "includes that whole tail. Posterior draws from beyond the range of floating point "
            "are set to the last value that can be computed."
        )
        return {note.format(name) for name in names}

    def fit(self, modes: Modes) -> Modes | None:
        """Fit every map at the best of some modes, and give those in the new coordinates."""
        integrand = self.integrand
        modes = distinct(modes)[0]
        modes = modes[np.argsort(-modes.log_masses)[:N_CARRIED]]
        if not len(points := integrand.embed(modes.points)):
            return None
        for attempt in range(1, MAX_FITS):
            before = [each.log_volumes(points[:1]) for each in self.funnels]
            density = integrand.reduced.log_density
            self.funnels = [each.fitted(density, points[0]) for each in self.funnels]
            after = [each.log_volumes(points[:1]) for each in self.funnels]
            if attempt > 1 and np.allclose(before, after, atol=SAME_WIDTH):
                break
        self._fit_limits(points[:1])
        return replace(modes, points=integrand.theta_of(points))

    def limits_hold(self, mode: np.ndarray) -> bool:
        """Whether the limits are found in the same places from this mode."""
        before = self.limits
        maps = self.integrand.maps
        self._fit_limits(self.integrand.embed(mode[None]))
        same = agree(before, self.limits)
        self.limits = before
        self.integrand.maps = maps
        return same

    def _fit_limits(self, point: np.ndarray) -> None:
        integrand = self.integrand
        integrand.maps = tuple(self.funnels)
        working = point[0].copy()
        working[integrand.coordinates] = integrand.theta_of(point)[0]
        found = (
            tail.fitted(
                lambda points: integrand.raw(points[:, integrand.coordinates]),
                working,
                integrand.origin[tail.column],
            )
            for tail in self.tails
        )
        self.limits = [each for each in found if each]
        integrand.maps = (*self.limits, *self.funnels)


def agree(first: list[Limit], second: list[Limit]) -> bool:
    return len(first) == len(second) and all(
        (a.column, a.sign) == (b.column, b.sign) and abs(a.last - b.last) <= SAME_LIMIT
        for a, b in zip(first, second, strict=True)
    )
