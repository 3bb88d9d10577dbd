"""Ten-fold cross-validation against ten runs of pm.sample, in CPU seconds.

The baseline is ten times one run of two chains, after an untimed run has filled the compiler's
cache. Run with OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1.
"""

import logging
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

import bayesevidence as be

RNG = np.random.default_rng(0)


def linear() -> pm.Model:
    x = RNG.normal(size=(1000, 5))
    with pm.Model() as model:
        mean = x @ pm.Normal("b", 0, 5, shape=5)
        pm.Normal("y", mean, pm.HalfNormal("sigma", 2), observed=RNG.normal(x.sum(1)))
    return model


def logistic() -> pm.Model:
    x = RNG.normal(size=(500, 6))
    with pm.Model() as model:
        odds = x @ pm.Normal("b", 0, 10, shape=6)
        pm.Bernoulli("y", logit_p=odds, observed=RNG.logistic(x.sum(1) / 2) > 0)
    return model


def robust() -> pm.Model:
    x = RNG.normal(size=50)
    with pm.Model() as model:
        mean, sigma = pm.Normal("a", 0, 5) + pm.Normal("b", 0, 5) * x, pm.HalfCauchy("sigma", 2)
        pm.StudentT("y", nu=3, mu=mean, sigma=sigma, observed=2 * x + RNG.standard_t(2, 50))
    return model


def gaussian_process() -> pm.Model:
    x = RNG.uniform(0, 10, 60)
    with pm.Model() as model:
        kernel = pm.HalfNormal("size", 2) ** 2 * pm.gp.cov.ExpQuad(1, ls=pm.Gamma("length", 3, 2))
        y, sigma = RNG.normal(np.sin(x), 0.3), pm.HalfNormal("sigma", 1)
        pm.gp.Marginal(cov_func=kernel).marginal_likelihood("y", x[:, None], y, sigma=sigma)
    return model


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def report(name: str, model: pm.Model) -> None:
    def sample(n: int) -> None:
        with warnings.catch_warnings(action="ignore"):
            options = {"progressbar": False, "compute_convergence_checks": False}
            pm.sample(n, tune=n, model=model, chains=2, cores=1, random_seed=0, **options)

    result, ours = timed(lambda: be.criteria.cross_validate(model, progressbar=False))
    sample(5)
    theirs = 10 * timed(lambda: sample(1000))[1]
    print(
        f"{name:18} {ours:6.2f} s against {theirs:6.1f} s: ratio {ours / theirs:.3f}, "
        f"mcse {result.mcse:.3f}, {result.n_refits} refits",
        flush=True,
    )


if __name__ == "__main__":
    logging.getLogger("pymc").setLevel(logging.ERROR)
    be.criteria.cross_validate(robust())  # Imports are not timed.
    for build in (linear, logistic, robust, gaussian_process):
        report(build.__name__, build())
