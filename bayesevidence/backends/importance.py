"""Importance sampling from an adapted mixture, on randomised Sobol points.

The proposal starts from the modes and gains components wherever the weights show it to be
thin. Pilot draws only shape it; the estimate comes from fresh ones.
"""

import math

import numpy as np

from bayesevidence.backends.finish import finished
from bayesevidence.backends.job import Estimate, Job
from bayesevidence.backends.mixture import Mixture, Sobol
from bayesevidence.backends.weights import effective_size, log_mean, resample, tail_diagnostics
from bayesevidence.structure.integrand import SECOND, counted, log_sum
from bayesevidence.structure.modes import MAX_DIM

N_COPIES = 16  # Independent randomisations, whose spread gives the error.
MAX_STORED = 2**24  # Numbers kept in memory.
Sample = tuple[np.ndarray, np.ndarray, np.ndarray]  # Points, log weights, log densities.


def weigh(job: Job, proposal: Mixture, uniform: np.ndarray) -> Sample:
    points = proposal.transform(uniform.reshape(-1, uniform.shape[-1]))
    values = job.integrand(points)
    return points, values - proposal.log_density(points), values


def pooled(samples: list[Sample]) -> Sample:
    """Several samples as one, each counting for its effective size."""
    usable = [sample for sample in samples if np.isfinite(sample[1]).any()]
    weights = [w - log_sum(w) + math.log(effective_size(w)) for _, w, _ in usable]
    points, values = (np.concatenate([sample[part] for sample in usable]) for part in (0, 2))
    return points, np.concatenate(weights), values


def improved(proposal: Mixture, sample: Sample, n_new: int, rng: np.random.Generator) -> Mixture:
    points, log_weights, values = sample
    # Flatten weights that rest on too few draws to fit anything to.
    for _ in range(30):
        if effective_size(log_weights) > min(
            3 * proposal.dim + 20, np.isfinite(log_weights).sum() / 4
        ):
            break
        log_weights = 0.7 * log_weights
    if n_new:
        # Drawn in proportion to their part in the variance of the weights.
        neglected = np.unique(
            resample(log_weights + values - proposal.log_density(points), n_new, rng)
        )
        proposal = proposal.with_components_at(points[neglected])
    return proposal.fitted(points, log_weights, 4 if n_new else 2).with_best_tails(
        points, log_weights, values
    )


def adapt(job: Job, proposal: Mixture, samples: list[Sample]) -> Mixture:
    """Refit until the proposal is efficient, or stops improving."""
    d, best, best_efficiency, stale, spent = proposal.dim, proposal, -1.0, 0, 0
    for step in range(16):
        wanted = max(256, 32 * d, d * d, 16 * d * len(proposal.shares))
        n = 2 ** math.ceil(math.log2(min(wanted, max(job.affordable(1), 16 * d, 128), 2**15)))
        job.report(f"Adapting the proposal (round {step + 1})")
        samples.append(weigh(job, proposal, Sobol(d + 2, 1, job.rng).next(n)))
        efficiency, spent = effective_size(samples[-1][1]) / n, spent + n
        stale = 0 if efficiency > 1.1 * best_efficiency else stale + 1
        if efficiency > best_efficiency:
            best, best_efficiency = proposal, efficiency
        if (
            (step and best_efficiency > 0.6)
            or stale > 2
            or not best_efficiency
            or spent > job.affordable(6)
        ):
            break
        n_new = min(1 + step, 4) if step and efficiency < 0.5 and d <= 40 else 0
        proposal = improved(proposal, pooled(samples[-3:]), n_new, job.rng)
    return best


def sample(job: Job, proposal: Mixture) -> tuple[Sample, float, float]:
    """Double the draws until the error is small; give them, the log mean weight and its error."""
    sobol, parts, n = Sobol(proposal.dim + 2, N_COPIES, job.rng), [], 0
    sums = np.full(N_COPIES, -np.inf)
    work = job.integrand.work + proposal.work
    first = 2 ** int(np.clip(math.log2(SECOND / 50 / work / N_COPIES), 5, 8))
    while True:
        more = n or first
        parts.append(weigh(job, proposal, sobol.next(more)))
        n, sums = n + more, np.logaddexp(sums, log_sum(parts[-1][1].reshape(N_COPIES, -1), 1))
        mean, mcse = log_mean(sums - math.log(n))
        spent = n * N_COPIES * work / SECOND
        # Go well past the target while that is nearly free.
        wanted = job.target_error / (100 if spent < 0.02 else 4 if spent < 0.5 else 1.5)
        if (
            mcse < wanted
            or spent > 15 * job.effort
            or n * N_COPIES * (proposal.dim + 2) > MAX_STORED * job.effort / 2
        ):
            points, log_weights, values = (
                np.concatenate(each) for each in zip(*parts, strict=True)
            )
            return (points, log_weights, values), mean, mcse
        job.report(f"Importance sampling (error {mcse:.2g})")


def integrate(job: Job, proposal: Mixture) -> Estimate:
    """Adapt a first proposal and sample from it, starting over if a few draws dominate."""
    pilots: list[Sample] = []
    for _ in range(3):
        proposal = adapt(job, proposal, pilots)
        drawn, log_evidence, mcse = sample(job, proposal)
        diagnostics, dominated = tail_diagnostics(drawn[1])
        if not dominated or not np.isfinite(log_evidence) or len(drawn[0]) > job.affordable(5):
            break
        heaviest = np.argsort(drawn[1])[-(2**16) :]
        pilots = [(drawn[0][heaviest], drawn[1][heaviest], drawn[2][heaviest])]
        proposal = improved(proposal, pilots[0], 4, job.rng)
    warning = (
        f"A few draws dominate the importance weights (Pareto k = {diagnostics.get('pareto_k', math.inf):.2f}, "
        f"effective size {diagnostics['ess']:.0f}), so the error may be far larger than stated. "
        "Try method='bridge' or 'smc'."
    )
    return Estimate(
        log_evidence=log_evidence,
        mcse=mcse,
        method="importance",
        how="by importance sampling",
        warnings=(warning,) if dominated else (),
        diagnostics=diagnostics | {"n_components": len(proposal.shares)},
        points=drawn[0],
        log_weights=drawn[1],
    )


@finished
def estimate(job: Job) -> Estimate:
    job.require_smooth("Importance sampling", MAX_DIM)
    modes = job.modes
    result = integrate(job, Mixture.around(modes))
    unfinished = "New modes were still being found when the search ended, so some mass may be missing. Try method='smc'."
    changes = {
        "how": result.how + (f" around {counted(len(modes), 'mode')}" if len(modes) > 1 else ""),
        "warnings": result.warnings + (() if modes.complete else (unfinished,)),
        "diagnostics": result.diagnostics | {"n_modes": len(modes)},
    }
    return Estimate(**vars(result) | changes)
