"""Closed forms, against formulas written independently of the library."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import betaln, gammaln

import bayesevidence as be

RNG = np.random.default_rng(0)
COUNTS, EXPOSURE = np.array([3, 0, 7, 2, 5]), np.array([1.0, 0.5, 2.5, 1.0, 3.0])
X, Y = RNG.normal(size=(12, 3)), RNG.normal(2, 1, 12)


def beta_bernoulli():
    pm.Bernoulli("y", pm.Uniform("p", 0, 1), observed=COUNTS > 2)
    return betaln(4, 3)


def beta_geometric():
    pm.Geometric("y", pm.Beta("p", 2, 3), observed=COUNTS + 1)
    return betaln(7, 3 + COUNTS.sum()) - betaln(2, 3)


def beta_negative_binomial():
    pm.NegativeBinomial("y", n=4, p=pm.Beta("p", 2, 3), observed=[6])
    return stats.betanbinom.logpmf(6, 4, 2, 3)


def a_beta_for_each_row():
    pm.Binomial("y", 9, pm.Beta("p", 0.5, EXPOSURE), observed=COUNTS)
    return stats.betabinom.logpmf(COUNTS, 9, 0.5, EXPOSURE).sum()


def gamma_poisson_with_exposure():
    pm.Poisson("y", pm.Gamma("rate", 2, 3, shape=5) * EXPOSURE, observed=COUNTS)
    return stats.nbinom.logpmf(COUNTS, 2, 3 / (3 + EXPOSURE)).sum()


def gamma_exponential():
    pm.Exponential("y", pm.Exponential("rate", 2), observed=EXPOSURE)
    return np.log(2) + gammaln(6) - 6 * np.log(2 + EXPOSURE.sum())


def dirichlet_categorical():
    pm.Categorical("y", pm.Dirichlet("p", [1, 2, 3]), observed=[0, 2, 2, 1])
    return np.log(1 / 6 * 3 / 7 * 4 / 8 * 2 / 9)


def dirichlet_rows():
    table = np.array([[3, 0, 7], [2, 5, 3]])
    pm.Multinomial("y", 10, pm.Dirichlet("p", np.full((2, 3), 0.7)), observed=table)
    return stats.dirichlet_multinomial.logpmf(table, [0.7] * 3, 10).sum()


def normal_known_variance():
    pm.Normal("y", pm.Normal("mu", 1, 3), 2, observed=Y)
    return stats.multivariate_normal(np.ones(12), 9 + 4 * np.eye(12)).logpdf(Y)


def g_prior_regression():
    variance, shape = pm.InverseGamma("variance", 3, 2), 12 * np.linalg.inv(X.T @ X)
    beta = pm.MvNormal("beta", np.zeros(3), cov=variance * shape)
    pm.Normal("y", X @ beta, variance**0.5, observed=Y)
    return stats.multivariate_t(shape=2 / 3 * (np.eye(12) + X @ shape @ X.T), df=6).logpdf(Y)


def independent_product():
    return beta_geometric() + gamma_part() + normal_part()


def gamma_part():
    pm.Poisson("count", pm.Gamma("rate", 2, 3), observed=4)
    return stats.nbinom.logpmf(4, 2, 0.75)


def normal_part():
    tau = pm.Gamma("tau", 2, 5)
    pm.Normal("z", pm.Normal("mu", 0, tau=tau), tau=tau, observed=Y)
    return stats.multivariate_t(shape=2.5 * (np.eye(12) + 1), df=4).logpdf(Y)


@pytest.mark.parametrize(
    "define",
    [
        *(beta_bernoulli, beta_geometric, beta_negative_binomial, a_beta_for_each_row),
        *(gamma_poisson_with_exposure, gamma_exponential, dirichlet_categorical, dirichlet_rows),
        *(normal_known_variance, g_prior_regression, independent_product),
    ],
)
@pytest.mark.parametrize("method", ["conjugate", "auto"])
def test_closed_forms_are_recognised(define, method, check):
    with pm.Model() as model:
        truth = define()
    # PyMC 5 holds some constants, such as a rate of 3, in single precision.
    result = check(model, truth, 1e-6, method=method)
    assert (result.method, result.kind, result.mcse) == ("conjugate", "exact", 0)


NEAR_MISSES = {
    "offset": lambda: pm.Poisson("y", pm.Gamma("x", 2, 1) + 1e-4, observed=COUNTS),
    "shrunk": lambda: pm.Binomial("y", 9, 0.9999 * pm.Beta("x", 2, 2), observed=COUNTS),
    "capped": lambda: pm.Poisson("y", pm.math.minimum(pm.Gamma("x", 2, 1), 5.5), observed=COUNTS),
    "scale": lambda: pm.Normal("y", 0, pm.Gamma("x", 2, 1), observed=Y),
    "unscaled": lambda: pm.Normal("y", pm.Normal("m", 0, 100), tau=pm.Gamma("x", 2, 1), observed=Y),
    "logistic": lambda: pm.Bernoulli("y", logit_p=pm.Normal("x"), observed=COUNTS > 2),
}


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_misses_are_refused_by_name(name):
    with pm.Model():
        NEAR_MISSES[name]()
        with pytest.raises(be.EvidenceError, match="not conjugate in x"):
            be.evidence(method="conjugate", random_seed=0)


@pytest.mark.parametrize(
    "hinge",
    [
        lambda gap: pm.math.maximum(gap, 0),
        lambda gap: (gap + abs(gap)) / 2,
        lambda gap: pm.math.switch(gap > 0, gap, 0),
    ],
)
def test_a_hinge_that_is_flat_over_most_of_the_prior_is_not_conjugate(hinge, check, integrate):
    x = np.linspace(0, 10, 30)
    y = np.maximum(x - 6, 0) + np.random.default_rng(0).normal(0, 0.5, 30)
    with pm.Model() as model:
        pm.Normal("y", hinge(x - pm.HalfNormal("knot", 1000)), 0.5, observed=y)

    def density(knot):
        rows = stats.norm.logpdf(y, np.maximum(x - knot[:, None], 0), 0.5)
        return rows.sum(1) + stats.halfnorm.logpdf(knot, 0, 1000)

    check(model, integrate(density, (4, 8, 400)))
