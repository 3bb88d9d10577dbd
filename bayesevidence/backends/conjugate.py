"""Conjugate closed forms, recognised from the density itself.

Once Gaussian variables are integrated out, a conjugate posterior is an exponential family
(Diaconis and Ylvisaker 1979): a product of gamma kernels, whose integrals are Γ(a) / b^a, and of
beta and Dirichlet kernels, whose integrals are Π Γ(a) / Γ(Σ a). Their exponents are read off a few
evaluations, and the match is then checked across the whole posterior, so that a near miss is never
taken for one.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from bayesevidence.backends.base import Estimate, Estimator, Forecast
from bayesevidence.elimination.dirichlet import log_dirichlet_integral, log_shares
from bayesevidence.errors import UnsuitableError
from bayesevidence.graph.dependence import KINKED, degrees, has_kink
from bayesevidence.graph.expr import Expr, in_order, sources_of
from bayesevidence.graph.sums import decompose
from bayesevidence.integrand import Integrand
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.target import Target, Variable
from bayesevidence.wording import listed

if TYPE_CHECKING:
    from bayesevidence.planner.job import Job

MAX_DIM = 2_000
# For a positive variable x, the power of x whose posterior would be a gamma.
GAMMA_POWERS = {"Gamma": 1, "Exponential": 1, "InverseGamma": -1, "HalfNormal": 2}
SATURATING = {
    "exp",
    "expm1",
    "logsumexp",
    "logaddexp",
    "sigmoid",
    "softplus",
    "erf",
    "ndtr",
    "log_ndtr",
}
MAX_POWER = 4
LEAST_SHAPE = 1e-8  # A smaller one is lost in rounding.
MAX_READINGS = 4
# The density must match the kernels to within so many nats, and this share of its size.
TOLERANCE = 1e-8
RELATIVE_TOLERANCE = 1e-11
LOOSEST = 1e-3  # Far from the true mode the density is so small that anything would match.
CHECKED_REACH = 4  # Standard deviations.
FIRST_CHECKS = 4
LAST_CHECKS = (24, 512)  # The fewest and the most, within the time that follows.
CHECK_SECONDS = 0.02


@dataclass(frozen=True, eq=False)
class Kernel:
    """exp(exponents · statistics(u)) over one variable's coordinates, in independent rows.

    With a `power`, each row is a gamma kernel in exp(power × u). Without, it is a Dirichlet.
    """

    name: str
    columns: np.ndarray
    power: float = 0.0
    centred: bool = False

    def statistics(self, theta: np.ndarray) -> np.ndarray:
        u = theta[..., self.columns]
        if self.power:
            return np.concatenate([self.power * u, -np.exp(self.power * u)], axis=-1)
        return log_shares(u, self.centred)

    def log_integral(self, exponents: np.ndarray) -> float:
        if self.power:
            shape, rate = exponents.T
            return float(
                (special.gammaln(shape) - shape * np.log(rate) - np.log(abs(self.power))).sum()
            )
        return float(log_dirichlet_integral(exponents, self.centred).sum())

    def is_proper(self, exponents: np.ndarray) -> bool:
        """A shape within rounding error of zero is that of a divergent integral."""
        shapes = exponents[:, :1] if self.power else exponents
        return bool((exponents > 0).all() and (shapes > LEAST_SHAPE).all())

    def locate(self, exponents: np.ndarray, z: np.ndarray) -> np.ndarray:
        """Coordinates that lie about z standard deviations from the mode."""
        shape = exponents[:, :1] if self.power else exponents
        logs = np.log(shape) + z[..., : shape.shape[1]] / np.sqrt(1 + shape)
        if self.power:
            return (logs - np.log(exponents[:, 1:])) / self.power
        return (logs - (logs.mean(-1, keepdims=True) if self.centred else logs[..., -1:]))[..., :-1]


def not_conjugate(names: list[str]) -> UnsuitableError:
    return UnsuitableError(f"The model is not conjugate in {listed(names)}. Use method='auto'.")


def kernel_of(variable: Variable, integrand: Integrand) -> Kernel:
    columns = np.searchsorted(integrand.coordinates, variable.coordinates)
    if np.isin(variable.coordinates, integrand.coordinates).all():
        if variable.transform == "log" and variable.family in GAMMA_POWERS:
            return Kernel(variable.name, columns[:, None], GAMMA_POWERS[variable.family])
        if variable.family in ("Beta", "Uniform") and variable.transform in ("logodds", "interval"):
            return Kernel(variable.name, columns[:, None])
        if variable.family == "Dirichlet" and variable.transform == "simplex":
            return Kernel(
                variable.name, columns.reshape(-1, variable.input.shape[-1]), centred=True
            )
    raise not_conjugate([variable.name])


def can_hide(node: Expr, degree: dict[Expr, float]) -> bool:
    """Whether it can be flat at all the points that are checked, and not elsewhere.

    A mixture, a bump, a hinge or a user's function can. Logs, low powers and matrix algebra cannot.
    """
    name = node.data[0] if node.op == "reduce" else node.op
    if name in SATURATING:
        return max(degree[arg] for arg in node.args) > 1
    if name == "pow":
        exponent = node.args[1].bounds
        return not max(-exponent.low, exponent.high) <= MAX_POWER
    if name == "call":
        return node.data.core is None or node.data.is_elementwise
    return has_kink(node)


def irregular(target: Target) -> list[str]:
    """Variables that enter the likelihood in a way that can hide between the points checked."""
    leaves = decompose(target.likelihood_terms())[0]
    order = in_order(each.expr for each in leaves)
    degree = degrees(order, target.sources)
    # A simplex's own transform is a softmax, and its bounds are not known.
    simplexes = sources_of(each.input for each in target.variables if each.family == "Dirichlet")
    sources = 0
    for node in order:
        if node.sources and can_hide(node, degree):
            sources |= node.sources & ~(0 if node.op in KINKED else simplexes)
    return [each.name for each in target.variables if each.input.sources & sources]


def read_exponents(integrand: Integrand, kernel: Kernel, theta: np.ndarray) -> np.ndarray:
    """Solve for each row's exponents from how the density changes as that row alone moves."""
    n_rows, k = kernel.columns.shape
    moves = np.vstack([np.eye(k), -np.ones(k)]) / 2
    probes = np.tile(theta, (n_rows, k + 1, 1))
    row = np.arange(n_rows)
    probes[row[:, None, None], np.arange(k + 1)[:, None], kernel.columns[:, None]] += moves
    values = integrand.raw(np.vstack([theta, probes.reshape(-1, theta.size)]))
    change = kernel.statistics(probes)[row, :, row] - kernel.statistics(theta)[:, None]
    scale = np.abs(change).max(1, keepdims=True)
    rises = (values[1:] - values[0]).reshape(n_rows, -1, 1)
    solved = np.linalg.pinv(np.nan_to_num(change / scale)) @ rises
    return solved[..., 0] / scale[:, 0]


def fit(integrand: Integrand, kernels: list[Kernel]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The mode and the exponents. Reading them again at the mode removes rounding error."""
    theta = integrand.start.copy()
    for attempt in range(MAX_READINGS):
        fits = [read_exponents(integrand, kernel, theta) for kernel in kernels]
        before = theta.copy()
        for kernel, exponents in zip(kernels, fits, strict=True):
            proper = kernel.is_proper(exponents)
            if not np.isfinite(exponents).all() or (attempt > 1 and not proper):
                raise not_conjugate([kernel.name])
            # Far from the mode, rounding can hide the smaller exponent altogether.
            guess = np.where(proper | (exponents > LEAST_SHAPE), exponents, 1.0)
            theta[kernel.columns] = kernel.locate(guess, np.zeros(exponents.shape))
        if np.abs(theta - before).max() < 1 and all(map(Kernel.is_proper, kernels, fits)):
            break
    return theta, fits


def kernels_of(integrand: Integrand) -> list[Kernel]:
    """The kernel that each remaining variable would have, if the model is conjugate."""
    names = integrand.names
    return [kernel_of(each, integrand) for each in integrand.target.variables if each.name in names]


def run(job: "Job") -> Iterator[Estimate]:
    integrand = job.integrand
    names = integrand.names
    kernels = kernels_of(integrand)
    if suspects := [name for name in irregular(job.target) if name in names]:
        raise not_conjugate(suspects)
    job.require_smooth("The conjugate method", MAX_DIM)
    with np.errstate(all="ignore"):
        mode, exponents = fit(integrand, kernels)
        fits = dict(zip(kernels, exponents, strict=True))

        def mismatch(n: int, moved: list[Kernel]) -> tuple[np.ndarray, float, bool]:
            """Points around the mode, the density less the kernels there, and whether it varies."""
            points = np.tile(mode, (n, 1))
            reach = np.linspace(0, CHECKED_REACH, n)[:, None, None]
            for kernel in moved:
                z = reach * job.rng.standard_normal((n, *fits[kernel].shape))
                points[:, kernel.columns] = kernel.locate(fits[kernel], z)
            model = sum((each.statistics(points) * fits[each]).sum((1, 2)) for each in kernels)
            values = integrand.raw(points)
            rest = values - model
            tolerance = TOLERANCE + RELATIVE_TOLERANCE * (np.abs(model) + np.abs(values))
            matches = np.abs(rest - rest[0]) < tolerance
            return points, rest[0], not (matches & (tolerance < LOOSEST)).all()

        # A few points turn most models away; many are needed to accept one.
        for n in (FIRST_CHECKS, int(np.clip(job.affordable(CHECK_SECONDS), *LAST_CHECKS))):
            points, constant, differs = mismatch(n, kernels)
            if differs:
                culprits = [each.name for each in kernels if mismatch(FIRST_CHECKS, [each])[2]]
                raise not_conjugate(culprits or names)
    log_evidence = constant + sum(map(Kernel.log_integral, kernels, exponents))
    yield Estimate(
        log_evidence=float(log_evidence),
        mcse=0.0,
        method="conjugate",
        kind="exact",
        how="in closed form",
        # Those within about two standard deviations.
        sample=WeightedSample.equal(points[: n // 2]),
    )


def job_for(job: "Job") -> "Job":
    """Groups that quadrature would do, such as a rate for each subject, may be conjugate too."""
    if job.target.discrete.any():
        raise not_conjugate([each.name for each in job.target.variables if each.support])
    return job if job.integrand.exact else job.unreduced


def forecast(job: "Job") -> Forecast | None:
    if not job.is_smooth(MAX_DIM) or job.integrand.maps:
        return None
    try:
        kernels_of(job.integrand)
    except UnsuitableError:
        return None
    # A few points turn most other models away. An elimination ties together the scales that it
    # leaves, so several are seldom conjugate.
    chance = 0.3 if job.integrand.dim == 1 or not job.integrand.eliminations else 0.03
    return Forecast(8 * job.integrand.dim * job.integrand.work, chance)


ESTIMATOR = Estimator(
    name="a conjugate closed form", run=run, forecast=forecast, method="conjugate", job_for=job_for
)
