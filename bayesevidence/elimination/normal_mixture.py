"""Recognise a mixture of normals in which each component has a mean and a scale of its own.

The priors are read from the density at chosen points, and the reading is then checked at others.
The weights must break a stick at beta-distributed places, as Dirichlet weights and a truncated
Dirichlet process both do (Connor and Mosimann 1969).
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from bayesevidence.elimination.dirichlet import LEAST_LOG_SHARE, log_shares
from bayesevidence.graph import Expr, evaluate
from bayesevidence.graph.dependence import components_of
from bayesevidence.numerics.logs import log_gamma_draws, log_sum_exp
from bayesevidence.numerics.partitions import LOG_2PI, ClusterPrior, Clusters, Partitions
from bayesevidence.target import Target, Variable

MAX_COMPONENTS = 64
REACH = 30.0  # Of the rules, on the unconstrained scale.
N_FINE = 1201
LEAST_DENSITY = 4.0  # Nodes for each unit of that scale.
RESOLUTION = 1.2  # Their spacing among plausible scales, in the largest cluster's posterior spread.
NEGLIGIBLE = 1e-12  # A node's share of a prior.
MASS_TOLERANCE = 1e-4
TOLERANCE = 1e-6  # Nats, between the reading and the model.
N_CHECKED = 8
N_SIZES = 12
TOUCHING = -700.0  # The log of the gap between ordered means that are as good as equal.


def log_sticks(u: np.ndarray) -> np.ndarray:
    """The log shares that each break takes and leaves, from a simplex's coordinates."""
    shares = log_shares(u)
    later = np.logaddexp.accumulate(shares[:, ::-1], axis=1)[:, ::-1]
    return np.stack([shares[:, :-1], later[:, 1:]]) - later[:, :-1]


@dataclass(frozen=True)
class NormalMixture:
    """The variables of such a mixture, with the weighted log density of each row's `components`."""

    target: Target
    components: Expr
    y: np.ndarray
    weights: Variable
    means: Variable
    scales: Variable
    concentration: Variable | None
    least_density: float = LEAST_DENSITY

    @classmethod
    def find(cls, target: Target) -> Self | None:
        """From the graph alone. `partitions` tells whether the density really has this form."""
        if (
            len(target.observations) != 1
            or target.penalties
            or target.coordinates.size < target.dim
        ):
            return None
        (seen,) = target.observations
        term = seen.log_likelihood
        term = term.args[0] if target.is_capped and term.op == "minimum" else term
        components = components_of(term)
        if not components or seen.discrete or seen.values is None or seen.values.size != term.size:
            return None
        k = components.shape[1]
        read = [x for x in target.variables if x.input.sources & term.sources and not x.support]
        roles = [
            [x for x in read if x.transform in transforms and x.input.shape == (size,)]
            for transforms, size in (
                (["simplex"], k - 1),
                (["", "ordered"], k),
                (["log", "interval"], k),
            )
        ]
        others = [x for x in target.variables if x not in read]
        if len(read) != 3 or any(len(each) != 1 for each in roles) or k > MAX_COMPONENTS:
            return None
        (weights,), (means,), (scales,) = roles
        if others and (len(others) > 1 or others[0].input.size > 1 or others[0].support):
            return None
        parents = [(scales, []), (means, [scales]), (weights, others), *((x, []) for x in others)]
        if means.family != "Normal" or any(
            x.log_prior.sources & ~sum(each.input.sources for each in (x, *allowed))
            for x, allowed in parents
        ):
            return None
        return cls(
            target,
            components,
            seen.values.ravel().astype(float),
            weights,
            means,
            scales,
            next(iter(others), None),
        )

    def _at(self, variable: Variable, values: np.ndarray) -> np.ndarray:
        """The initial point, with all of a variable's coordinates at each of the values."""
        points = np.tile(self.target.start, (len(values), 1))
        points[:, variable.input.data] = values[:, None]
        return points

    def _with_means(self, points: np.ndarray, means: np.ndarray | float) -> np.ndarray:
        points = points.copy()
        own = points[:, self.means.input.data]
        own[:] = means
        if self.means.transform:
            own[:, 1:] = np.maximum(np.log(np.diff(own)), TOUCHING)
        return points

    def _log_scales(self, points: np.ndarray) -> np.ndarray:
        """From each component's height at its mean."""
        heights = evaluate(self.components, self._with_means(points, self.y[0]))[:, 0]
        return log_shares(points[:, self.weights.input.data]) - heights - LOG_2PI / 2

    def _fine(self, variable: Variable) -> np.ndarray:
        return self.target.start[variable.input.data].mean() + np.linspace(-REACH, REACH, N_FINE)

    def _rule(self, variable: Variable, extra: np.ndarray | float = 0.0) -> tuple[np.ndarray, ...]:
        """Nodes with so many `extra` in each unit, their widths, and each element's log weights."""
        fine = self._fine(variable)
        density = self.least_density + extra + 0 * fine
        count = np.append(0, np.cumsum((density[1:] + density[:-1]) / 2 * np.diff(fine)))
        nodes = np.interp(np.arange(0.5, count[-1]), count, fine)
        widths = 1 / np.interp(nodes, fine, density)
        program = variable.own_density()
        logs = program(self._at(variable, nodes))[0] if program else np.nan
        return nodes, widths, logs + np.log(widths)[:, None]

    @cached_property
    def _scale_rule(self) -> tuple[np.ndarray, ...]:
        """Closely spaced where a scale is plausible for these values."""
        fine = self._fine(self.scales)
        logs = self._log_scales(self._at(self.scales, fine))
        low, high = np.log([np.diff(np.unique(self.y)).min(), np.ptp(self.y)])
        plausible = special.expit(2 * (logs - low + 2)) * special.expit(2 * (high + 2 - logs))
        slopes = np.nan_to_num(np.abs(np.gradient(logs, fine, axis=0)) * plausible, posinf=0).max(1)
        return self._rule(self.scales, slopes * math.sqrt(2 * self.y.size) / RESOLUTION)

    @cached_property
    def _centres(self) -> np.ndarray:
        """The vertex of each mean's log prior."""
        at = self.y.mean() + self.y.std() * np.array([[-1.0], [0], [1]])
        points = self._with_means(np.tile(self.target.start, (3, 1)), at)
        low, middle, high = evaluate(self.means.log_prior, points)
        return at[1] + self.y.std() * (high - low) / (4 * middle - 2 * low - 2 * high)

    def _mean_variances(self, points: np.ndarray) -> np.ndarray:
        """From the height of each mean's prior at its centre."""
        centres = self._centres.mean() if self.means.transform else self._centres
        return np.exp(
            -2 * evaluate(self.means.log_prior, self._with_means(points, centres)) - LOG_2PI
        )

    @cached_property
    def _concentration_rule(self) -> tuple[np.ndarray, ...]:
        if not self.concentration:
            return np.zeros(1), np.zeros(1), np.zeros(1)
        nodes, widths, logs = self._rule(self.concentration, LEAST_DENSITY)
        kept = logs[:, 0] > math.log(MASS_TOLERANCE**2)
        return nodes[kept], widths[kept], logs[kept, 0]

    def _sticks(self) -> np.ndarray:
        """The beta shapes, by regression of the weights' log prior. NaN if that is not exact."""
        k = self.components.shape[1]
        u = np.random.default_rng(0).normal(size=(2 * k + N_CHECKED, k - 1))
        design = np.column_stack([*log_sticks(u), np.ones(len(u))])
        nodes = self._concentration_rule[0]
        points = np.repeat(self._at(self.concentration or self.weights, nodes), len(u), axis=0)
        points[:, self.weights.input.data] = np.tile(u, (nodes.size, 1))
        logs = evaluate(self.weights.log_prior + self.weights.log_jacobian, points)
        logs = np.nan_to_num(logs.reshape(nodes.size, -1).T)
        shapes = np.linalg.lstsq(design, logs)[0]
        exact = np.abs(design @ shapes - logs).max() < TOLERANCE
        return np.where(exact, shapes[:-1].reshape(2, k - 1, -1).transpose(0, 2, 1), np.nan)

    def _is_as_read(self) -> bool:
        """Whether the components and the means' priors are those normals.

        Under a vague prior every draw may be far too wide to show a difference between the rows, so
        other points have their means at the data and scales of every size.
        """
        rng = np.random.default_rng(0)
        points = self.target.guess(N_CHECKED + N_SIZES, rng)
        k = self.means.input.size
        at_data = np.sort(rng.normal(self.y.mean(), self.y.std(), (N_SIZES, k)))
        points[N_CHECKED:] = self._with_means(points[N_CHECKED:], at_data)
        sizes = (
            self.target.start[self.scales.input.data].mean()
            + np.linspace(-1, 1, N_SIZES) * REACH / 2
        )
        points[N_CHECKED:, self.scales.input.data] = sizes[:, None]
        means = evaluate(self.means.value, points)
        # Each component's spreads, with every scale at the value that its own one has.
        alone = [self._at(self.scales, u) for u in points[:, self.scales.input.data].T]
        logs = np.transpose([self._log_scales(x)[:, k] for k, x in enumerate(alone)])
        variances = np.transpose([self._mean_variances(x)[:, k] for k, x in enumerate(alone)])
        rows = ((self.y[:, None] - means[:, None]) / np.exp(logs[:, None])) ** 2 + LOG_2PI
        rows = (log_shares(points[:, self.weights.input.data]) - logs)[:, None] - rows / 2
        priors = -((means - self._centres) ** 2 / variances + np.log(variances) + LOG_2PI) / 2
        pairs = ((rows, self.components), (priors, self.means.log_prior))
        return all(
            np.allclose(ours, evaluate(x, points), TOLERANCE, TOLERANCE) for ours, x in pairs
        )

    @cached_property
    @np.errstate(all="ignore")
    def partitions(self) -> Partitions | None:
        """The sum over partitions that equals the evidence, if the model is as it seemed."""
        used = np.broadcast_to(self.target.weights, self.y.shape)
        y = self.y[used == 1]
        if not (np.isin(used, (0, 1)).all() and np.unique(y).size > 1 and self._is_as_read()):
            return None
        nodes, _, log_weights = self._scale_rule
        points = self._at(self.scales, nodes)
        variances = np.exp(2 * self._log_scales(points))
        columns = np.stack([log_weights, variances, self._mean_variances(points)], -1)
        # Rounding spoils the reading far out, where the prior has no mass.
        unusable = ~(np.isfinite(columns).all(-1) & (columns[..., 1:] > 0).all(-1))
        columns[unusable] = -np.inf, 1, 1
        sticks = self._sticks()
        log_chances = self._concentration_rule[2]
        log_masses = np.append(log_sum_exp(columns[..., 0], 0), log_sum_exp(log_chances))
        if not ((sticks > 0).all() and (np.abs(log_masses) < MASS_TOLERANCE).all()):
            return None
        used_nodes = columns[log_weights.max(1) > math.log(NEGLIGIBLE)]
        outline = np.vstack(
            [self._centres / y.std(), used_nodes[..., 0], *np.log(used_nodes[..., 1:].T).mT]
        )
        alike = np.isclose(outline.T[:, None], outline.T, TOLERANCE, TOLERANCE).all(-1).argmax(0)
        distinct, kinds = np.unique(alike, return_inverse=True)
        # Only if the labels are exchangeable is an ordered prior one part in K! of the whole.
        a, b = sticks
        symmetric = np.allclose(a, a[:, :1]) and np.allclose(b, a * np.arange(a.shape[1], 0, -1))
        if self.means.transform and not (distinct.size == 1 and symmetric):
            return None
        least = np.diff(np.unique(y)).min() ** 2 / (2 * math.pi)
        priors = [
            ClusterPrior(
                columns[:, k, 0], columns[:, k, 1], self._centres[k], columns[:, k, 2], least
            )
            for k in distinct
        ]
        return Partitions(y, priors, kinds, sticks, log_chances)

    @property
    def log_factor(self) -> float:
        """From the sum over partitions to the model's evidence."""
        orders = math.lgamma(self.components.shape[1] + 1) if self.means.transform else 0.0
        return -orders - self.target.log_prior_mass

    def points(
        self, clusters: Clusters, states: np.ndarray, nodes: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Posterior draws, given clusters (point, component) and the nodes of their scales."""
        assert self.partitions is not None
        points = np.tile(self.target.start, (len(states), 1))
        for variable, rule, chosen in (
            (self.scales, self._scale_rule, nodes),
            (self.concentration, self._concentration_rule, states[:, None]),
        ):
            if variable:
                jitter = rule[1][chosen] * rng.uniform(-0.5, 0.5, chosen.shape)
                points[:, variable.input.data] = rule[0][chosen] + jitter
        of_prior = 1 / self._mean_variances(points)
        of_data = clusters.counts * np.exp(-2 * self._log_scales(points))
        centres = (of_prior * self._centres + of_data * clusters.means) / (of_prior + of_data)
        means = centres + rng.standard_normal(centres.shape) / np.sqrt(of_prior + of_data)
        later = np.cumsum(clusters.counts[:, ::-1], 1)[:, ::-1]
        shapes = self.partitions.sticks[:, states] + [clusters.counts[:, :-1], later[:, 1:]]
        taken, left = special.log_softmax(log_gamma_draws(shapes, rng), 0)
        shares = np.c_[taken, 0 * states] + np.c_[0 * states, np.cumsum(left, 1)]
        if self.means.transform:
            order = np.argsort(means, 1)
            means, shares, points[:, self.scales.input.data] = (
                np.take_along_axis(each, order, 1)
                for each in (means, shares, points[:, self.scales.input.data])
            )
        shares = np.maximum(shares, LEAST_LOG_SHARE)
        points[:, self.weights.input.data] = (shares - shares.mean(1, keepdims=True))[:, :-1]
        return self._with_means(points, means)
