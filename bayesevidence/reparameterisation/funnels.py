"""Partial non-centring, which removes the funnel between some values and their scale.

Let the prior of x have precision Q and mean μ, which other variables move, and let a fixed
Gaussian, exp(g·x - h·x² / 2), stand in for the likelihood. With P = Q + h = L Lᵀ, write

    x = P⁻¹ (Q μ + g) + L⁻ᵀ z.

Then z stays near a standard normal as the scale varies. Without data this is the non-centred form,
and with much data the centred one (Papaspiliopoulos, Roberts and Sköld 2007).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from bayesevidence.elimination.base import columns
from bayesevidence.elimination.gaussian import GaussianBlock
from bayesevidence.graph import apply
from bayesevidence.graph import expr as ex
from bayesevidence.graph.dependence import degrees
from bayesevidence.graph.program import Program
from bayesevidence.reparameterisation.base import LogDensity, by_differences
from bayesevidence.target import Target, Variable

LOCATION_SCALE = {
    *("Normal", "LogNormal", "Laplace", "StudentT", "Cauchy", "Logistic"),
    *("Gumbel", "Moyal", "SkewNormal", "AsymmetricLaplace"),
}
N_DRAWS = 16  # From the prior, to see whether a scale varies.
LEAST_RANGE = 1.0  # Of its log among them.
STEP = 0.5  # In standard deviations, to find the likelihood's curvature.


@dataclass(frozen=True)
class NonCentred(ABC):
    """The map for one `variable`. h is the `precision`, and g the `pull`."""

    target: Target
    variable: Variable
    precision: np.ndarray
    pull: np.ndarray

    @abstractmethod
    def outward(self, points: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def inward(self, points: np.ndarray) -> None: ...

    @abstractmethod
    def _in_noise(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        """The gradients in z, from those in x."""

    def pulled_back(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        found = by_differences(self.outward, points, gradients, self._parents)
        found[:, self.variable.input.data] = self._in_noise(points, gradients)
        return found

    @cached_property
    def _parents(self) -> np.ndarray:
        sources = self.variable.log_prior.sources & ~self.variable.input.sources
        return columns([x.input for x in self.target.variables if x.input.sources & sources])

    @cached_property
    def prior(self) -> Target:
        """The variable's own prior, given its parents."""
        alone = self.target.over([self.variable.name])
        return replace(alone, observations=(), weights=1.0, penalties={})

    def log_volumes(self, points: np.ndarray) -> np.ndarray:
        """The mean log width of the values at each point."""
        return self.outward(points.copy()) / self.variable.input.size

    def fitted(self, log_density: LogDensity, mode: np.ndarray) -> "NonCentred":
        """With the Gaussian that matches the other terms' slopes and curvatures at a mode."""
        own = self.variable.coordinates
        step = STEP * np.exp(self.log_volumes(mode[None]))
        moves = step * (np.arange(mode.size) == own[:, None])
        points = np.vstack([mode, mode + moves, mode - moves])
        rest = log_density(points) - self.prior.log_density(points)
        up, down = (rest[1:] - rest[0]).reshape(2, -1)
        precision = -(up + down) / step**2
        pull = precision * mode[own] + (up - down) / (2 * step)
        usable = (precision > 0) & np.isfinite(pull)
        return replace(
            self, precision=np.where(usable, precision, 0), pull=np.where(usable, pull, 0)
        )


class Independent(NonCentred):
    """For independent values of any location and scale, as if normal with a peak as high."""

    @cached_property
    def _programs(self) -> tuple[Program, Program | None]:
        """For the prior's location, and for its density."""
        x = self.variable.input
        subtracted = (
            node.args[1]
            for node in ex.in_order([self.variable.log_prior])
            if node.op == "sub" and node.args[0] is x and not node.args[1].sources & x.sources
        )
        location = ex.broadcast(next(subtracted, ex.constant(0.0)), x.shape)
        return Program([ex.reshape(location, (x.size,))]), self.variable.own_density()

    def _standard(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The centre and the width of each value."""
        locate, density = self._programs
        assert density is not None
        at_peak = points.copy()
        at_peak[:, self.variable.input.data] = location = locate(points)[0]
        root = np.exp(density(at_peak)[0]) * math.sqrt(2 * math.pi)
        root = np.where(root > 0, root, 1.0)  # Where the prior is invalid, any map will do.
        width = 1 / np.hypot(root, np.sqrt(self.precision))
        return location + width * (width * (self.pull - self.precision * location)), width

    def outward(self, points: np.ndarray) -> np.ndarray:
        centre, width = self._standard(points)
        x = points[:, self.variable.input.data]
        x[:] = centre + width * x
        return np.log(width).sum(1)

    def inward(self, points: np.ndarray) -> None:
        centre, width = self._standard(points)
        x = points[:, self.variable.input.data]
        x[:] = (x - centre) / width

    def _in_noise(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        return self._standard(points)[1] * gradients[:, self.variable.input.data]


class Joint(NonCentred):
    """For jointly Gaussian values, such as a random walk or zero-sum effects."""

    @cached_property
    def _block(self) -> GaussianBlock:
        x = ex.reshape(self.variable.input, self.pull.shape)
        stand_in = x * ex.constant(self.pull) - apply("square", x) * ex.constant(self.precision / 2)
        return GaussianBlock(replace(self.prior, penalties={"": stand_in}), [self.variable])

    def outward(self, points: np.ndarray) -> np.ndarray:
        inner = self._block.inner
        modes, factor = self._block.conditional(points)
        x = modes[:, inner] + factor.colour(points[:, None, inner])[:, 0]
        points[:, inner] = np.where(factor.failed[:, None], points[:, inner], x)
        return np.where(factor.failed, 0.0, -factor.log_det)

    def inward(self, points: np.ndarray) -> None:
        points[:, self._block.inner] = self._block.whitened(points)

    def _in_noise(self, points: np.ndarray, gradients: np.ndarray) -> np.ndarray:
        inner = self._block.inner
        factor = self._block.conditional(points)[1]
        return factor.whiten(gradients[:, None, inner])[:, 0, np.argsort(inner)]


def non_centred(variable: Variable, target: Target) -> NonCentred | None:
    """None unless the variable's prior has a scale that other variables move."""
    x = variable.input
    if variable.support or not variable.log_prior.sources & ~x.sources:
        return None
    nothing = np.zeros(x.size)
    found: NonCentred = Independent(target, variable, nothing, nothing)
    if variable.family not in LOCATION_SCALE or variable.transform not in ("", "log"):
        density = found.prior.density
        if degrees(ex.in_order([density]), x.sources)[density] != 2:
            return None
        found = Joint(target, variable, nothing, nothing)
    volumes = found.log_volumes(target.guess(N_DRAWS, np.random.default_rng(0)))
    return None if np.ptp(volumes) < LEAST_RANGE else found
