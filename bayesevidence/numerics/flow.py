"""A normalising flow θ = T(z), learned from a density's gradients (Rezende and Mohamed 2015).

Its layers follow the shapes that hierarchical posteriors have. In order, from z to θ:

1. a sinh-arcsinh transform of each margin;
2. a dense linear map;
3. a shift and a scale along each principal axis, as functions of a few *hubs*, such as scales;
4. a fixed Gaussian approximation;
5. the same shifts and scales along the model's own axes;
6. another transform of each margin.

With w(z) = f(T(z)) |T'(z)| / N(z), the flow is perfect where ∇ log w vanishes. Each step moves it
along that gradient, the path derivative, so the noise falls as the fit improves. Weighing the draws
by w minimises KL(f ‖ q) in place of KL(q ‖ f), and so covers the tails (Vaitl et al. 2022).
Arrays are shaped (coordinate, draw).
"""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from bayesevidence.budget import spend
from bayesevidence.numerics import linalg
from bayesevidence.numerics.gaussian_fit import shortened
from bayesevidence.numerics.particles import next_step
from bayesevidence.numerics.quasi_newton import WithGradient
from bayesevidence.numerics.weights import normalised

REACH = 4.0  # Standard deviations of a hub, beyond which its effects level off.
POWER_RANGE = (-2.5, 1.0)  # Of the log of a tail's power.
DENSE_RATE = 0.06
MAX_DENSE_STEP = 0.3
REFRESH_EVERY = 4  # Steps, between inversions of the dense map.
# For the Adam optimiser. The floor makes it plain gradient ascent once gradients are small.
RATE = 0.04
HUB_RATE = 0.5  # Relative, for terms that vary with the hubs.
MEMORIES = (0.8, 0.95)
FLOOR = 0.2
WARM_UP = 5  # Steps.
DEFENCE = 0.3  # Over the root of the number of hubs, it is added to the log of their powers.
EVEN = 0.25  # The share of a batch's weight that is spread evenly.
KEPT = 0.5  # The share of a batch that stays effective when it is weighed.
# Rough nanoseconds: for one pass of a batch, and for each coordinate and matrix entry of a draw.
PASS_WORK = 150_000
COORDINATE_WORK = 40
ENTRY_WORK = 0.1
CHUNK = 2**14  # Numbers in the draws that are mapped at once.


class Pass(NamedTuple):
    """One layer's work on a batch.

    `back` takes the gradient of a log density at the outputs to that at the inputs, Jacobian
    included. `learn` takes ∇ log w the other way, and moves the layer along it at a given rate.
    """

    outputs: np.ndarray
    log_volumes: np.ndarray | float
    back: Callable[[np.ndarray], np.ndarray]
    learn: Callable[[np.ndarray, float], np.ndarray]


class Layer(ABC):
    @abstractmethod
    def __call__(self, x: np.ndarray) -> Pass: ...


class Linear(Layer):
    """y = A x. Its natural gradient is A times the symmetric part of E[∇ log w xᵀ]."""

    def __init__(self, matrix: np.ndarray, rate: float = 0.0) -> None:
        self.matrix = matrix
        self.rate = rate
        self._n_steps = 0
        self.refresh()

    def refresh(self) -> None:
        spend(len(self.matrix) ** 3 * ENTRY_WORK)
        self.inverse = np.linalg.inv(self.matrix)
        self.log_volume = np.linalg.slogdet(self.matrix)[1]

    def __call__(self, x: np.ndarray) -> Pass:
        y = self.matrix @ x

        def learn(slopes: np.ndarray, rate: float) -> np.ndarray:
            lifted = self.inverse.T @ slopes
            if self.rate:
                change = (slopes @ x.T + x @ slopes.T) / 2
                size = np.linalg.norm(change @ change) ** 0.5  # Just above its largest eigenvalue.
                step = rate * min(self.rate, MAX_DENSE_STEP / size)
                self.matrix = self.matrix + step * self.matrix @ change
                self._n_steps += 1
                if not self._n_steps % REFRESH_EVERY:
                    self.refresh()
            return lifted

        return Pass(y, self.log_volume, lambda gradients: self.matrix.T @ gradients, learn)


class Adaptive(Layer):
    """A layer whose `parameters` start at zero, and learn by Adam at their own `rates`."""

    def __init__(self, shape: tuple[int, ...], rates: np.ndarray) -> None:
        self.parameters = np.zeros(shape)
        self.rates = RATE * rates
        self._means = np.zeros(shape)
        self._squares = np.zeros(shape)
        self._n_steps = 0

    def ascend(self, gradient: np.ndarray, rate: float) -> None:
        gradient = np.nan_to_num(gradient, posinf=0.0, neginf=0.0)
        self._n_steps += 1
        first, second = ((1 - memory) / (1 - memory**self._n_steps) for memory in MEMORIES)
        self._means += first * (gradient - self._means)
        self._squares += second * (gradient**2 - self._squares)
        self.parameters += rate * self.rates * self._means / (np.sqrt(self._squares) + FLOOR)


class GivenHubs(Adaptive):
    """y = m + x exp(g), where m and g are parabolas in the hubs, the first few x, before each."""

    def __init__(self, n_hubs: int, rates: np.ndarray) -> None:
        self.n_hubs = n_hubs
        earlier = HUB_RATE * np.tri(rates.size, n_hubs, -1)
        terms = np.hstack([np.ones((rates.size, 1)), earlier, earlier])
        super().__init__((2, *terms.shape), terms * rates[:, None])

    def __call__(self, x: np.ndarray) -> Pass:
        k = self.n_hubs
        hubs = REACH * np.tanh(x[:k] / REACH)
        terms = np.vstack([np.ones(x.shape[1]), hubs, (hubs**2 - 1) / 2])
        shifts, log_scales = self.parameters @ terms
        scales = np.exp(log_scales)
        scaled = x * scales

        def through_hubs(of_shifts: np.ndarray, of_log_scales: np.ndarray) -> np.ndarray:
            of_terms = self.parameters[0].T @ of_shifts + self.parameters[1].T @ of_log_scales
            return (of_terms[1 : 1 + k] + hubs * of_terms[1 + k :]) * (1 - (hubs / REACH) ** 2)

        def back(gradients: np.ndarray) -> np.ndarray:
            found = gradients * scales
            found[:k] += through_hubs(gradients, gradients * scaled + 1)
            return found

        def learn(slopes: np.ndarray, rate: float) -> np.ndarray:
            lifted = slopes / scales
            lifted[:k] = 0.0
            left = slopes[:k] - through_hubs(lifted, lifted * scaled)
            # The hubs' own block of the Jacobian is triangular, (draw, output, input).
            lines, bends = np.split(self.parameters[:, :k, 1:], 2, axis=-1)
            of_shifts, of_log_scales = lines[:, None] + bends[:, None] * hubs.T[:, None]
            block = of_shifts + of_log_scales * scaled[:k].T[..., None]
            block *= 1 - (hubs.T[:, None] / REACH) ** 2
            block[:, range(k), range(k)] = scales[:k].T
            lifted[:k] = linalg.solve_triangular(block.mT, left.T[..., None], lower=False)[..., 0].T
            self.ascend(np.array([lifted, lifted * scaled]) @ terms.T, rate)
            return lifted

        return Pass(shifts + scaled, log_scales.sum(0), back, learn)


class Margins(Adaptive):
    """y = b + c (exp(r a) - exp(-l a)) / (l + r), where a = arcsinh(x). l, r and c are in logs."""

    def __init__(self, rates: np.ndarray) -> None:
        super().__init__((4, rates.size, 1), rates[:, None])

    def __call__(self, x: np.ndarray) -> Pass:
        left, right, scale = np.exp(self.parameters[:3])
        a = np.arcsinh(x)
        cosh = np.sqrt(1 + x * x)
        up = np.exp(right * a) * (scale / (left + right))
        down = np.exp(-left * a) * (scale / (left + right))
        rise = right * up + left * down
        derivatives = rise / cosh

        def back(gradients: np.ndarray) -> np.ndarray:
            bend = (right**2 * up - left**2 * down) / rise
            return gradients * derivatives + (bend - x / cosh) / cosh

        def learn(slopes: np.ndarray, rate: float) -> np.ndarray:
            lifted = slopes / derivatives
            of_down, of_up, of_scale = (
                np.vecdot(lifted, each)[:, None] for each in (a * down, a * up, up - down)
            )
            of_left = left * (of_down - of_scale / (left + right))
            of_right = right * (of_up - of_scale / (left + right))
            self.ascend(np.array([of_left, of_right, of_scale, lifted.sum(1)[:, None]]), rate)
            self.parameters[:2] = self.parameters[:2].clip(*POWER_RANGE)
            return lifted

        return Pass(up - down + self.parameters[3], np.log(derivatives).sum(0), back, learn)


class Flow:
    """Starts as the Gaussian with this `mean` and square `root` of its covariance.

    The first coordinates of z stand for the `hubs`.
    """

    def __init__(self, mean: np.ndarray, root: np.ndarray, hubs: np.ndarray) -> None:
        self.dim = d = mean.size
        self.n_hubs = k = hubs.size
        self._order = np.append(hubs, np.setdiff1d(np.arange(d), hubs))
        self._mean = mean[self._order, None]
        self._widths = np.linalg.norm(root[self._order], axis=1, keepdims=True)
        lower = np.linalg.qr((root[self._order] / self._widths).T, mode="r").T
        axes, lengths, _ = np.linalg.svd(lower[k:, k:])
        lower[k:, k:] = axes * lengths
        gaussian = Linear(lower)
        # A step along a model's own axis should be short beside its width given the others.
        rates = 1 / np.linalg.norm(gaussian.inverse, axis=0)
        rates /= np.linalg.norm(gaussian.inverse * rates, 2)
        self._first = Margins(np.ones(d))
        # Undoing the rotation keeps each coordinate of z as near as may be to one of θ.
        self._dense = Linear(scipy.linalg.block_diag(np.eye(k), axes.T), DENSE_RATE)
        self._layers = [
            *(self._first, self._dense, GivenHubs(k, np.ones(d))),
            *(gaussian, GivenHubs(k, rates), Margins(rates)),
        ]

    def defensive(self) -> "Flow":
        """With longer tails along the hubs, where a flow is most apt to fall short."""
        other = copy.deepcopy(self)
        other._first.parameters[:2, : self.n_hubs] += DEFENCE / max(self.n_hubs, 4) ** 0.5
        return other

    @staticmethod
    def work(dim: int) -> float:
        """The cost of mapping one draw."""
        return dim * (COORDINATE_WORK + 2 * dim * ENTRY_WORK)

    @classmethod
    def step_work(cls, dim: int, n_draws: int) -> float:
        """The cost of one step of learning, besides the density's."""
        return 4 * (PASS_WORK + n_draws * cls.work(dim)) + dim**3 * ENTRY_WORK

    def _passes(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Pass]]:
        passes = []
        for layer in self._layers:
            passes.append(layer(z))
            z = passes[-1].outputs
        theta = np.empty(z.shape[::-1])
        theta[:, self._order] = (self._mean + self._widths * z).T
        log_volumes = np.full(len(theta), np.log(self._widths).sum())
        for each in passes:
            log_volumes += each.log_volumes
        return theta, log_volumes, passes

    @np.errstate(all="ignore")
    def __call__(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """θ and log |T'(z)|, for z with the draws along its first axis."""
        spend(PASS_WORK + len(z) * self.work(self.dim))
        chunks = np.array_split(z, math.ceil(z.size / CHUNK))
        thetas, log_volumes = zip(
            *(self._passes(each.T.copy())[:2] for each in chunks), strict=True
        )
        return np.vstack(thetas), np.concatenate(log_volumes)

    def _pulled_back(
        self, f: WithGradient, z: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, list[Pass]]:
        theta, log_volumes, passes = self._passes(z)
        values, gradients = f(theta)
        gradients = gradients.T[self._order] * self._widths
        for each in reversed(passes):
            gradients = each.back(gradients)
        return values + log_volumes, gradients, passes

    @np.errstate(all="ignore")
    def pulled_back(self, f: WithGradient, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density of z that one of θ gives, and its gradient."""
        spend(2 * (PASS_WORK + len(z) * self.work(self.dim)))
        values, gradients, _ = self._pulled_back(f, z.T.copy())
        return np.fmax(values, -np.inf), gradients.T

    @np.errstate(all="ignore")
    def learn(
        self, f: WithGradient, n_steps: int, n_draws: int, weighed: bool, rng: np.random.Generator
    ) -> None:
        """Take steps at a rate that ends at zero, each on fresh antithetic draws."""
        for step in range(n_steps):
            spend(self.step_work(self.dim, n_draws))
            z = rng.standard_normal((self.dim, n_draws // 2))
            z = np.hstack([z, -z])
            values, gradients, passes = self._pulled_back(f, z)
            slopes = influences(gradients + z, values + (z**2).sum(0) / 2, weighed)
            rate = min((step + 1) / WARM_UP, 1, 2 * (1 - step / n_steps))
            for each in passes if slopes.any() else ():
                slopes = each.learn(slopes, rate)
        self._dense.refresh()


def influences(slopes: np.ndarray, log_weights: np.ndarray, weighed: bool) -> np.ndarray:
    """∇ log w at each draw, cut to a moderate length and times that draw's share of a mean."""
    usable = np.isfinite(log_weights)
    if not usable.any():
        return np.zeros(slopes.shape)
    relative = log_weights[usable] - log_weights[usable].max()
    power = next_step(relative, KEPT * relative.size, 1.0) if weighed else 0.0
    shares = np.zeros(usable.size)
    # A draw with no weight must still count, or nothing would draw the flow back from it.
    shares[usable] = (1 - EVEN) * normalised(power * relative) + EVEN / relative.size
    return shortened(slopes.T).T * shares
