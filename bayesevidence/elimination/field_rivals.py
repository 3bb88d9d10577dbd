"""Look for mass that one Gaussian misses, in a latent field that is not provably log-concave.

A rival mode may differ from the known one in a single stretch, as when a series follows a run of
outliers or changes sign half way. It may matter only at other values of the field's scale. And a
plateau, such as chance level in a learning curve, holds mass with no mode at all.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import scipy

from bayesevidence.elimination.base import Reduced, columns
from bayesevidence.numerics.lines import PLACES, along_axes
from bayesevidence.numerics.low_rank import Root

if TYPE_CHECKING:
    from bayesevidence.elimination.latent_field import LatentField

N_RESTARTS = 12
MAX_MOVED = 4  # Of the other parameters.
QUANTILES = (0.05, 0.5, 0.85, 0.995)  # Of their priors.
RIVAL_WITHIN = 7  # Nats below the mass of the known mode.
VALLEY_DEPTH = 0.1  # Nats.
EAGER = 1e4  # A power of the likelihood, beside which the prior hardly counts.
N_WIDTH_DRAWS = 24
MAX_STRETCHES = 16
WAIST = 0.25  # A stretch ends where two points' gap falls to this share of its greatest.
N_PRIOR_DRAWS = 256
UNREACHED = 12.0  # A log importance weight, over the typical one, that no run would come across.
LEAST_MISSED = 0.002
MAX_SCANNED = 100  # Values, each of which takes a line of evaluations.
OUT_OF_REACH = 5.0  # Standard deviations.
LEAST_SHOULDER = 0.01


def spliced(mode: np.ndarray, others: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """The mode, and copies that each take one stretch from another point that differs there."""
    gaps = np.abs(others - mode) / widths
    differs = gaps > np.maximum(WAIST * gaps.max(1, keepdims=True), 1)
    labels = scipy.ndimage.label(differs, [[0, 0, 0], [1, 1, 1], [0, 0, 0]])[0]
    rows = {(span.start, span.stop): row for row, span in scipy.ndimage.find_objects(labels)}
    longest = sorted(rows, key=lambda span: span[0] - span[1])[:MAX_STRETCHES]
    copies = np.repeat(mode, 1 + len(longest), axis=0)
    for each, (start, stop) in zip(copies[1:], longest, strict=True):
        each[start:stop] = others[rows[start, stop], start:stop]
    return copies


class Rivals:
    """The searches around a field whose posterior peaks at `point`."""

    def __init__(self, field: "LatentField", point: np.ndarray, rng: np.random.Generator) -> None:
        self.field = field
        self.rng = rng
        self.mode, self.factor, self.marginal = field.climbed(point)
        self.level = self.marginal + self._log_outer(self.mode)

    def _under_power(self, power: float) -> "LatentField":
        target = self.field.target
        priors = {term.expr for term in target.prior_terms()}
        terms = [
            term if term.expr in priors else replace(term, weights=term.weights * power)
            for term in target.terms
            if power or term.expr in priors
        ]
        return self.field.on(Reduced.of(target, terms))

    def _log_outer(self, points: np.ndarray) -> np.ndarray:
        return self.field.target.log_density(points) - self.field.local.log_density(points)

    def _draws(self, factor: Root, n: int) -> tuple[np.ndarray, np.ndarray]:
        """Offsets from a Gaussian's centre, and the noise that they were made from."""
        noise = self.rng.standard_normal((1, n, self.field.inner.size))
        offsets = np.zeros((n, self.mode.size))
        offsets[:, self.field.inner] = factor.colour(noise)[0]
        return offsets, noise[0]

    def _ends(
        self, modes: np.ndarray, starts: np.ndarray, shrink: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The ends of runs that a valley parts from their modes, and their masses over `level`."""
        field = self.field
        modes = np.broadcast_to(modes, starts.shape)
        ends, _, marginals = field.climbed(modes, starts, shrink)
        lower = np.minimum(field.local.log_density(ends), field.local.log_density(modes))
        apart = field.local.log_density((ends + modes) / 2) < lower - VALLEY_DEPTH
        return ends[apart], (marginals + self._log_outer(ends) - self.level)[apart]

    def _beside(self, mode: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The modes that single stretches of these points lead to."""
        widths = self._draws(self.field.climbed(mode, mode)[1], N_WIDTH_DRAWS)[0].std(0)
        return self._ends(mode, spliced(mode, ends, np.where(widths > 0, widths, np.inf)))

    def _elsewhere(self) -> np.ndarray:
        """The mode, with each scale and other bounded parameter in turn far out in its prior."""
        target = self.field.target
        bounded = columns([x.input for x in target.variables if x.transform])
        moved = np.intersect1d(bounded, columns(self.field.neighbours))[:MAX_MOVED]
        draws = target.guess(N_PRIOR_DRAWS, self.rng)[:, moved]
        points = np.repeat(self.mode, len(QUANTILES) * moved.size, axis=0)
        values = np.quantile(draws, QUANTILES, axis=0).ravel()
        points[np.arange(len(points)), np.tile(moved, len(QUANTILES))] = values
        return points

    def modes(self) -> np.ndarray:
        """Restart from the prior, from the reflection, and from a fit that trusts every row."""
        field, mode = self.field, self.mode
        bases = field.climbed(np.vstack([mode, self._elsewhere()]))[0]
        eager = self._under_power(EAGER).climbed(bases, bases)[0]
        found = [
            self._ends(mode, field.target.guess(N_RESTARTS, self.rng), shrink=True),
            self._ends(mode, np.vstack([-mode, eager[0]])),
        ]
        found.append(self._beside(mode, np.vstack([-mode, *(ends for ends, _ in found)])))
        ends, masses = self._ends(bases, eager)
        if len(ends):
            best = ends[[np.argmax(np.fmax(masses, -np.inf))]]
            found += [(ends, masses), self._beside(field.climbed(best)[0], best)]
        return np.vstack([ends[masses > -RIVAL_WITHIN] for ends, masses in found])

    def plateau(self) -> np.ndarray:
        """Draws from the field's prior that hold mass where its proposal never goes."""
        field = self.field
        centre, factor, _ = self._under_power(0.0).climbed(self.mode)
        offsets, noise = self._draws(factor, N_PRIOR_DRAWS)
        points = centre + offsets
        heights = field.local.log_density(points) + field.inner.size * math.log(2 * math.pi) / 2
        log_masses = heights - self.marginal - factor.log_det + (noise**2).sum(1) / 2
        squared = field.squared_distances(self.mode, self.factor, points)
        log_weights = heights - self.marginal - self.factor.log_det + squared / 2
        log_masses = np.where(log_weights > UNREACHED, log_masses, -np.inf)
        missed = np.exp(np.minimum(log_masses, 1)).mean() > LEAST_MISSED
        return points[[np.argmax(log_masses)] if missed else []]

    def shoulder(self) -> np.ndarray:
        """A point far along one value's axis, if such places hold much of the mass."""
        field = self.field
        if field.inner.size > MAX_SCANNED:
            return self.mode[:0]
        widths = self._draws(self.factor, N_PRIOR_DRAWS)[0].std(0)
        steps = np.diag(widths)[field.inner]
        lines, shares = along_axes(field.local.log_density, self.mode[0], steps)
        shares = (shares * (np.abs(PLACES) > OUT_OF_REACH)).ravel()
        return np.concatenate(lines)[[shares.argmax()] if shares.sum() > LEAST_SHOULDER else []]
