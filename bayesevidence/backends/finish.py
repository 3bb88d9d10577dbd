"""Turn an integral over the outer coordinates into the evidence.

The inner integrals may be approximate. Their error, averaged over the posterior, is measured
and removed here, and what is left of it is added to `mcse`.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bayesevidence.backends.job import Estimate, Job, UnsuitableError, short_of_target
from bayesevidence.backends.weights import log_mean, resample, tail_diagnostics
from bayesevidence.structure.integrand import SECOND, Integrand, counted, listed
from bayesevidence.structure.modes import nowhere_positive

Backend = Callable[[Job], Estimate]


class UndefinedDensityError(UnsuitableError):
    """The density is NaN somewhere that matters."""


def refuse_if_undefined(job: Job, outer: Estimate) -> None:
    """Walk from the posterior towards each NaN, and see whether the density had died out first."""
    integrand = job.integrand
    if not integrand.undefined:
        return
    typical = outer.points[resample(outer.log_weights, 32, job.rng)]
    bad, integrand.undefined = np.concatenate(integrand.undefined), []
    distances = (((bad[:, None] - typical) / (typical.std(0) + 1e-300)) ** 2).sum(-1)
    nearest = np.argsort(distances.min(1))[:8]
    bad, good = bad[nearest], typical[distances[nearest].argmin(1)]
    height = integrand.raw(good)
    floor = np.nanmedian(integrand.raw(typical)) - 8
    for _ in range(12):
        middle = np.where(integrand.discrete, bad, (good + bad) / 2)
        values = integrand.raw(middle)
        defined = values < np.inf
        good[defined], height[defined], bad[~defined] = (
            middle[defined],
            values[defined],
            middle[~defined],
        )
    if not (height > floor).any():
        return
    # The neck of a funnel is dense yet holds no mass, so see whether draws really come near.
    draws = outer.points[
        resample(outer.log_weights, int(np.clip(job.affordable(0.2), 256, 8192)), job.rng)
    ]
    low, high = np.quantile(draws, [0.16, 0.84], axis=0)
    nudges = 0.2 * (high - low) * job.rng.standard_normal(draws.shape)
    nudges[:, integrand.discrete] = job.rng.integers(-1, 2, nudges[:, integrand.discrete].shape)
    if not (integrand.raw(draws + nudges) < np.inf).all():
        raise undefined_at(integrand, bad[np.argmax(height)])


def undefined_at(integrand: Integrand, theta: np.ndarray) -> UndefinedDensityError:
    point = integrand.embed(theta[None])
    names = listed(
        integrand.target.undefined_terms(point[0])
        or integrand.target.names(integrand.reduction.inner)
        or [each.name for each in integrand.target.observations]
    )
    values = integrand.target.constrain(point)
    outer = integrand.target.names(integrand.coordinates)[:4]
    place = ", ".join(
        f"{name}={np.array2string(values[name][0], precision=4, threshold=4)}" for name in outer
    )
    return UndefinedDensityError(
        f"The density of {names} is NaN or infinite where the posterior has "
        f"mass{place and f' (near {place})'}. Restrict the priors to where the model is defined, "
        "or rescale the model so that it does not overflow."
    )


def inner_errors(job: Job, outer: Estimate) -> np.ndarray:
    """Log ratios of the true to the working integrand, at enough draws from the posterior."""
    integrand, errors = job.integrand, np.zeros(0)
    work = integrand.reduction.completion_work
    while True:
        theta = outer.points[resample(outer.log_weights, max(8, errors.size), job.rng)]
        found = integrand.complete(theta, job.rng)[1]
        if not (found < np.inf).all():
            raise undefined_at(integrand, theta[np.argmin(found < np.inf)])
        errors = np.concatenate([errors, found])
        spread, mcse, spent = errors.std(), log_mean(errors)[1], errors.size * work
        # A few draws can show that an error is negligible, but not how large it is.
        enough = errors.size >= 128 or spread < job.target_error / 3
        precise = mcse < job.target_error / (100 if spent < SECOND / 100 else 1.5)
        if (
            enough and (precise or spent > 10 * job.effort * SECOND)
        ) or spent > 60 * job.effort * SECOND:
            return errors
        if (
            errors.size == 16
            and spread > 100 * job.inner_tolerance
            and integrand.reduction.refine()
        ):
            return np.zeros(0)
        job.report(f"Correcting the inner integrals (error {mcse:.2g})")


def at_a_point(job: Job) -> Estimate:
    """With nothing left to integrate, the integrand's one value."""
    theta = np.zeros((1, 0))
    job.integrand.raw(theta)
    job.calibrate(np.zeros((4, 0)))
    (value,) = job.integrand.raw(theta)
    if not np.isfinite(value):
        raise (
            nowhere_positive(job.integrand) if value < 0 else undefined_at(job.integrand, theta[0])
        )
    summed = job.target.discrete.any() or not job.integrand.reduction.exact
    return Estimate(
        log_evidence=value, mcse=0.0, method="quadrature" if summed else "conjugate", kind="exact"
    )


def finished(outer_integral: Backend) -> Backend:
    """Make a backend from a function that integrates `job.integrand` as it stands."""

    @functools.wraps(outer_integral)
    def backend(job: Job) -> Estimate:
        integrand, errors = job.integrand, np.zeros(0)
        while not errors.size:
            outer = outer_integral(job) if integrand.dim else at_a_point(job)
            if not np.isfinite(outer.log_evidence):
                raise nowhere_positive(integrand)
            refuse_if_undefined(job, outer)
            errors = inner_errors(job, outer) if integrand.reduction.inner.size else np.zeros(2)
            # Counts cut off too early hide any amount of mass, however steady the error looks.
            if errors.size and abs(errors.mean()) > 0.5 and integrand.reduction.refine():
                errors = np.zeros(0)
        return corrected(job, outer, errors)

    return backend


def corrected(job: Job, outer: Estimate, errors: np.ndarray) -> Estimate:
    integrand, diagnostics, warnings = job.integrand, dict(outer.diagnostics), outer.warnings
    rounding = 1e-7 + 1e-13 * abs(outer.log_evidence)
    if not (integrand.reduction.exact and np.abs(errors).max() < rounding):
        shift, inner_mcse = log_mean(errors)
        diagnostics |= {"inner_correction": shift, "inner_mcse": inner_mcse}
        if errors.std() > 0.3 and tail_diagnostics(errors)[1]:
            names = listed(job.target.names(integrand.reduction.inner))
            warnings += (
                f"The integral over {names} rests on a few draws. Try method='bridge' with "
                "marginalize=False.",
            )
        mcse = math.hypot(outer.mcse, inner_mcse)
        outer = replace(outer, log_evidence=outer.log_evidence + shift, mcse=mcse, kind="estimate")
    parts = list(integrand.reduction.parts)
    if integrand.dim:
        names = listed(job.target.names(integrand.coordinates))
        parts.append(f"{counted(integrand.dim, 'parameter')} ({names}) {outer.how}")
    return replace(
        outer,
        how=", ".join(parts) or "no free variables, so the likelihood itself",
        warnings=warnings or short_of_target(outer.mcse, job),
        diagnostics=diagnostics | {"n_evaluations": integrand.n_evaluations},
    )
