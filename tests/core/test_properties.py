"""Invariances that any evidence must have, on randomly drawn problems."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import bayesevidence as be

SEEDS = range(4)


def problem(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(5, 60)
    x = rng.normal(size=n)
    return x, rng.normal() * x + rng.standard_t(4, n), rng


def robust(x, y, unit=1.0, reparameterised=False, spare=False):
    with pm.Model() as model:
        if reparameterised:
            slope = 2 * unit * pm.math.probit(pm.Uniform("quantile"))
            sd = unit * pt.sqrt(pm.Gamma("variance", 0.5, 0.5))
        else:
            slope, sd = pm.Normal("slope", 0, 2 * unit), pm.HalfNormal("sd", unit)
        if spare:
            pm.Dirichlet("weights", pm.HalfCauchy("spare", sd) * np.ones(4))
        pm.StudentT("y", 4, mu=slope * x, sigma=sd, observed=y * unit)
    return be.evidence(model, random_seed=0).log_evidence


@pytest.mark.parametrize("seed", SEEDS)
def test_invariances(seed):
    x, y, rng = problem(seed)
    value, order, unit = robust(x, y), rng.permutation(x.size), 10 ** rng.uniform(-6, 6)
    assert robust(x, y, reparameterised=True) == pytest.approx(value, abs=2e-4)
    assert robust(x[order], y[order]) == pytest.approx(value, abs=1e-6)
    assert robust(x, y, spare=True) == pytest.approx(value, abs=2e-4)
    assert robust(x, y, unit) == pytest.approx(value - x.size * np.log(unit), abs=2e-4)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("method", ["quadrature", "importance", "smc", "monte_carlo"])
def test_backends_agree_with_the_closed_form(method, seed, check):
    rng = np.random.default_rng(seed)
    (a, b), n = rng.gamma(2, 2, 2), rng.integers(1, 30)
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", a, b), observed=rng.poisson(a / b, n))
        pm.Binomial("heads", n, pm.Beta("p", b, a), observed=rng.binomial(n, b / (a + b)))
    exact = be.evidence(model, method="conjugate", random_seed=seed).log_evidence
    check(model, exact, 0.1, method=method, target_error=0.03, random_seed=seed)


@pytest.mark.parametrize("seed", range(6))
def test_rounding_error_far_out_is_not_taken_for_a_mode(seed, check, integrate):
    successes = np.random.default_rng(0).binomial(20, 0.15, 40)
    with pm.Model() as model:
        mean, size = pm.Uniform("mean"), pm.Pareto("size", 1.5, 1)
        rate = pm.Beta("rate", mean * size, (1 - mean) * size, shape=40)
        pm.Binomial("y", 20, rate, observed=successes)

    def joint(mean, log_size):
        a, b = (each[..., None] * np.exp(log_size[..., None]) for each in (mean, 1 - mean))
        return stats.betabinom.logpmf(successes, 20, a, b).sum(-1) + np.log(1.5) - 1.5 * log_size

    check(model, integrate(joint, (0.02, 0.4, 60), (0, 14, 80)), random_seed=seed)
