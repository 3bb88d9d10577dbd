"""Sequential Monte Carlo with adaptive tempering.

Particles travel from a simple distribution that covers the prior to the posterior, along
base^(1 - β) × integrand^β. The error comes from the spread of independent runs.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from bayesevidence.backends.finish import finished
from bayesevidence.backends.job import Estimate, Job
from bayesevidence.backends.moves import HAMILTONIAN_FROM, Mover
from bayesevidence.backends.weights import effective_size, log_mean, resample
from bayesevidence.structure.integrand import log_sum
from bayesevidence.structure.modes import nowhere_positive

DOF = 3.0
KEPT = 0.75  # Share of the effective sample size that each step keeps.
MIN_RUNS = 12


class Base:
    """Independent Student-t coordinates as wide as the prior; discrete ones are rounded."""

    def __init__(self, job: Job) -> None:
        integrand = job.integrand
        draws = integrand.guess(int(np.clip(2**22 // job.target.dim, 64, 1000)), job.rng)
        low, self.centre, high = np.quantile(draws, [0.12, 0.5, 0.88], axis=0)
        self.discrete = integrand.discrete
        self.scale = np.maximum((high - low) / 2.4, np.where(self.discrete, 1.0, 1e-12))
        support = job.target.support[integrand.coordinates][self.discrete]
        self.least, self.greatest = support.T
        self.ends = self._cdf(self.least - 0.5), self._cdf(self.greatest + 0.5)

    def _cdf(self, x: np.ndarray) -> np.ndarray:
        return special.stdtr(DOF, (x - self.centre[self.discrete]) / self.scale[self.discrete])

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        z = rng.standard_t(DOF, (n, self.centre.size))
        z[:, self.discrete] = special.stdtrit(DOF, rng.uniform(*self.ends, (n, self.least.size)))
        points = self.centre + self.scale * z
        return np.where(self.discrete, np.round(points), points)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        z = ((points - self.centre) / self.scale)[:, ~self.discrete]
        constant = math.lgamma((DOF + 1) / 2) - math.lgamma(DOF / 2) - math.log(DOF * math.pi) / 2
        total = (
            constant - np.log(self.scale[~self.discrete]) - (DOF + 1) / 2 * np.log1p(z**2 / DOF)
        ).sum(1)
        counts = points[:, self.discrete]
        masses = (self._cdf(counts + 0.5) - self._cdf(counts - 0.5)) / (self.ends[1] - self.ends[0])
        with np.errstate(divide="ignore"):
            return total + np.log(masses * (counts >= self.least) * (counts <= self.greatest)).sum(
                1
            )

    def slope(self, points: np.ndarray) -> np.ndarray:
        z = (points - self.centre) / self.scale
        return -(DOF + 1) * z / (DOF + z**2) / self.scale


@dataclass(frozen=True)
class Run:
    log_evidence: float
    points: np.ndarray
    n_steps: int
    n_evaluations: int


def next_step(log_ratios: np.ndarray, remaining: float) -> float:
    """The largest rise in β that keeps enough of the effective sample size."""
    finite = log_ratios[np.isfinite(log_ratios)]

    def surplus(log_step: float) -> float:
        return effective_size(math.exp(log_step) * (finite - finite.max())) - KEPT * finite.size

    top = math.log(remaining)
    if surplus(top) >= 0:
        return remaining
    return math.exp(optimize.brentq(surplus, -700, top, xtol=0.01) if surplus(-700) > 0 else -700)


def run(job: Job, base: Base, n: int) -> Run:
    integrand, mover = job.integrand, Mover(job.integrand.discrete, job.rng)
    points, beta, log_evidence, n_steps = base.draw(n, job.rng), 0.0, 0.0, 0

    def tempered(theta: np.ndarray) -> np.ndarray:
        values = base.log_density(theta)
        inside = np.isfinite(values)
        values[inside] = (1 - beta) * values[inside] + beta * integrand(theta[inside])
        return values

    def with_gradient(theta: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = integrand.with_gradient(theta)
        return (1 - beta) * base.log_density(theta) + beta * values, (1 - beta) * base.slope(
            theta
        ) + beta * slopes

    use_gradient = integrand.dim >= HAMILTONIAN_FROM and integrand.has_gradient
    while beta < 1:
        log_ratios = integrand(points) - base.log_density(points)
        if not np.isfinite(log_ratios).any():
            raise nowhere_positive(integrand)
        step = next_step(log_ratios, 1 - beta)
        log_evidence += float(log_sum(step * log_ratios)) - math.log(n)
        beta, n_steps = 1.0 if step == 1 - beta else beta + step, n_steps + 1
        points = points[resample(step * log_ratios, n, job.rng)]
        points = mover.move(points, tempered, with_gradient if use_gradient else None)
    return Run(log_evidence, points, n_steps, mover.n_evaluations + 2 * n * n_steps)


def explore(job: Job, n: int) -> Run:
    """One run, which also tunes the inner integrals."""
    job.report("Tempering a first population")
    with np.errstate(all="ignore"):
        pilot = run(job, Base(job), n)
    job.calibrate(pilot.points[job.rng.permutation(n)[:6]])
    return pilot


@finished
def estimate(job: Job) -> Estimate:
    d, base = job.integrand.dim, Base(job)
    smallest = max(250, 10 * d)
    pilot = explore(job, smallest)
    per_particle = pilot.n_evaluations / smallest * (1 + (1000 + 100 * d) / job.integrand.work)
    affordable = job.affordable(40) / per_particle
    # Each step adds about (1 / KEPT - 1) / n to the variance.
    needed = 1.5 * pilot.n_steps * (1 / KEPT - 1) / job.target_error**2
    n = int(np.clip(min(needed, affordable) / MIN_RUNS, smallest, 2**22 // d))
    runs: list[Run] = []
    mcse = np.inf
    while len(runs) < MIN_RUNS or (mcse > job.target_error and len(runs) * n < affordable):
        job.report(f"Tempering, run {len(runs) + 1}")
        with np.errstate(all="ignore"):
            runs.append(run(job, base, n))
        values = np.array([each.log_evidence for each in runs])
        log_evidence, mcse = log_mean(values) if len(runs) > 1 else (values[0], np.inf)
    warning = (
        f"Independent SMC runs differ by {values.std():.1f} nats, so the error may be far larger "
        "than stated. Raise `effort`, or try method='bridge'."
    )
    return Estimate(
        log_evidence=log_evidence,
        mcse=mcse,
        method="smc",
        how="by sequential Monte Carlo",
        warnings=(warning,) if values.std() > 0.7 else (),
        diagnostics={
            "n_runs": len(runs),
            "n_particles": n,
            "n_steps": runs[0].n_steps,
            "run_sd": float(values.std()),
        },
        points=np.concatenate([each.points for each in runs]),
        log_weights=np.repeat(values, n),
    )
