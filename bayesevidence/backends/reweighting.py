"""Integrate a model from what was learnt about its neighbours on a grid of priors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayesevidence.backends import importance
from bayesevidence.backends.finish import finished
from bayesevidence.backends.job import Estimate, Job, UnsuitableError
from bayesevidence.backends.mixture import Mixture, Sobol
from bayesevidence.backends.weights import effective_size, log_mean, tail_diagnostics
from bayesevidence.structure.integrand import log_sum

N_COPIES = 16
MIN_EFFICIENCY = 0.2
MAX_DRAWS = 2**11  # For each copy.


@dataclass(frozen=True)
class Sketch:
    """A one-component fit to a posterior with one mode, over these coordinates."""

    coordinates: np.ndarray
    shape: Mixture


def sketch(job: Job, result: Estimate) -> Sketch | None:
    """What a finished job can pass on, if its posterior is simple enough to be sure of."""
    usable = result.method in ("quadrature", "importance") and not result.warnings
    if not usable or not job.integrand.dim or len(job.modes) > 1:
        return None
    some = slice(None, None, 1 + len(result.points) // 4096)
    shape = Mixture.around(job.modes).fitted(result.points[some], result.log_weights[some])
    return Sketch(job.integrand.coordinates, shape)


def _overlap(sketches: Sequence[Sketch]) -> bool:
    """Posteriors far apart could have a mode between them that none of them shows."""
    centres = np.concatenate([each.shape.centres for each in sketches])
    distances = np.array(
        [
            np.linalg.norm(np.linalg.solve(each.shape.frames[0], (centres - centre).T), axis=0)
            for each, centre in zip(sketches, centres, strict=True)
        ]
    )
    return bool(np.minimum(distances, distances.T).max() < 4 + math.sqrt(centres.shape[1]))


def reweighted(job: Job, sketches: Sequence[Sketch | None]) -> Estimate | None:
    """Importance sampling from the neighbours' posteriors, or None unless it passes every check."""
    known = [each for each in sketches if each]
    if not known or len(known) < len(sketches):
        return None
    if any(not np.array_equal(each.coordinates, job.integrand.coordinates) for each in known):
        return None
    if job.integrand.discrete.any() or not _overlap(known):
        return None
    proposal = Mixture(
        np.concatenate([each.shape.centres for each in known]),
        np.concatenate([each.shape.frames for each in known]),
        np.full(len(known), 1 / len(known)),
        known[0].shape.dof,
    )
    if not job.integrand.reduction.exact:
        job.calibrate(np.vstack([proposal.centres.mean(0), proposal.draw(5, job.rng)]))
    try:
        result = finished(lambda job: _sample(job, proposal))(job)
    except UnsuitableError:
        return None
    return None if result.warnings else result


def _sample(job: Job, proposal: Mixture) -> Estimate:
    sobol, parts, n = Sobol(proposal.dim + 2, N_COPIES, job.rng), [], 0
    sums, mcse = np.full(N_COPIES, -np.inf), math.inf
    while mcse > job.target_error / 3:
        more = n or 64
        parts.append(importance.weigh(job, proposal, sobol.next(more)))
        if n >= MAX_DRAWS or effective_size(parts[-1][1]) < MIN_EFFICIENCY * more * N_COPIES:
            raise UnsuitableError("The neighbours' posteriors are too different.")
        n, sums = n + more, np.logaddexp(sums, log_sum(parts[-1][1].reshape(N_COPIES, -1), 1))
        mean, mcse = log_mean(sums - math.log(n))
    points, log_weights, _ = (np.concatenate(each) for each in zip(*parts, strict=True))
    diagnostics, dominated = tail_diagnostics(log_weights)
    if dominated:
        raise UnsuitableError("A few draws dominate the weights.")
    return Estimate(
        log_evidence=mean,
        mcse=mcse,
        method="reweighting",
        how="by reweighting draws from neighbouring priors' posteriors",
        diagnostics=diagnostics,
        points=points,
        log_weights=log_weights,
    )
