"""Integrate each state of a discrete choice on its own, and add the results.

Summing first would lay one state's narrow posterior on another's wide prior, a shape that
neither a search nor a grid handles well.
"""

import math
from dataclasses import replace

import numpy as np

from bayesevidence.backends import auto
from bayesevidence.backends.job import Estimate, Job, short_of_target
from bayesevidence.backends.weights import normalised
from bayesevidence.errors import ZeroDensityError
from bayesevidence.structure.discrete import Enumeration
from bayesevidence.structure.integrand import listed, log_sum

MAX_SEPARATE = 16


def estimate(job: Job) -> Estimate:
    """The default route, for callers that need no posterior points."""
    target, reduction = job.target, job.integrand.reduction
    if not isinstance(reduction, Enumeration) or not job.integrand.dim:
        return auto.estimate(job)
    states = reduction.states
    chosen = [
        each
        for each in target.variables
        if np.isin(each.coordinates, states.columns).all() and each.support
    ]
    if (
        not states.whole
        or states.count > MAX_SEPARATE
        or sum(each.input.size for each in chosen) < states.columns.size
    ):
        return auto.estimate(job)
    rest = [each.name for each in target.variables if each not in chosen]
    priors = target.penalties | {each.name: each.log_prior for each in chosen}
    results, failure = [], None
    for point in states.expand(target.start[None]):
        given = replace(target.over(rest, at=point), penalties=priors)
        try:
            results.append(auto.estimate(replace(job, target=given, chains=None, sample=None)))
        except ZeroDensityError as error:
            failure = error
    if failure and not results:
        raise failure
    values = np.array([each.log_evidence for each in results])
    shares = normalised(values)
    best = results[int(np.argmax(values))]
    doubts = [
        doubt
        for each, share in zip(results, shares, strict=True)
        if share > 1e-6
        for doubt in each.doubts
    ]
    mcse = math.hypot(*(share * each.mcse for each, share in zip(results, shares, strict=True)))
    names = listed([each.name for each in chosen])
    return Estimate(
        log_evidence=float(log_sum(values)),
        mcse=mcse,
        method=best.method,
        kind="exact" if all(each.kind == "exact" for each in results) else "estimate",
        how=f"{best.how}, in each of the {states.count:.0f} states of {names}",
        warnings=tuple(dict.fromkeys(doubts)) or short_of_target(mcse, job),
        diagnostics=best.diagnostics,
    )
