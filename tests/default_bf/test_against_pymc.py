"""One test of each family against `evidence` on the same models written in PyMC.

Wide proper priors stand in for the improper ones that both models share.
"""

import numpy as np
import pymc as pm
import pytest

import bayesevidence as be

RNG = np.random.default_rng(5)
X = RNG.normal(size=24)
GROUP = np.arange(24) % 3
Y = 0.4 + 0.5 * X + 0.6 * (GROUP == 0) + 0.8 * RNG.normal(size=24)


def assert_agrees(log_bf, build):
    logs = []
    for alternative in (True, False):
        with pm.Model() as model:
            build(alternative)
        logs.append(be.evidence(model, random_seed=1).log_evidence)
    assert logs[0] - logs[1] == pytest.approx(log_bf, abs=0.01)


def spread(name):
    return pm.math.exp(pm.Normal(name, 0, 10))


def linear_model(columns, scale):
    def build(alternative):
        mean, sigma = pm.Normal("mean", 0, 100), spread("log_sigma")
        if alternative:
            g = pm.InverseGamma("g", 0.5, scale**2 / 2)
            mean += columns @ pm.Normal("effects", 0, sigma * g**0.5, shape=columns.shape[1])
        pm.Normal("y", mean, sigma, observed=Y)

    return build


def test_ttest():
    def build(alternative):
        sigma = spread("log_sigma")
        delta = pm.Cauchy("delta", 0, 0.5**0.5) if alternative else 0
        pm.Normal("y", delta * sigma, sigma, observed=Y)

    assert_agrees(be.default_bf.ttest(Y).log_bf, build)


def test_correlation():
    def build(alternative):
        rho = 2 * pm.Beta("share", 3, 3) - 1 if alternative else 0
        mean_x, mean_y = pm.Normal("mean_x", 0, 100), pm.Normal("mean_y", 0, 100)
        sd_x, sd_y = spread("log_sd_x"), spread("log_sd_y")
        pm.Normal("x", mean_x, sd_x, observed=X)
        given_x = mean_y + rho * sd_y * (X - mean_x) / sd_x
        pm.Normal("y", given_x, sd_y * (1 - rho**2) ** 0.5, observed=Y)

    assert_agrees(be.default_bf.correlation(X, Y).log_bf, build)


def test_proportion():
    def build(alternative):
        p = pm.math.sigmoid(pm.Logistic("log_odds", 0, 0.5)) if alternative else 0.5
        pm.Binomial("k", 25, p, observed=18)

    assert_agrees(be.default_bf.proportion(18, 25).log_bf, build)


def test_contingency():
    def build(alternative):
        p = pm.Beta("p", 1, 1, shape=2 if alternative else ())
        pm.Binomial("k", [98, 62], p, observed=[50, 21])

    assert_agrees(be.default_bf.contingency([[50, 48], [21, 41]], "rows").log_bf, build)


def test_regression():
    table = be.default_bf.regression("y ~ x", {"y": Y, "x": X})
    standard = (X - X.mean())[:, None] / X.std()
    assert_agrees(table["log_bf_null"]["x"], linear_model(standard, 2**0.5 / 4))


def test_anova():
    table = be.default_bf.anova("y ~ C(a)", {"y": Y, "a": GROUP}, random_seed=0)
    assert_agrees(table["log_bf_null"]["C(a)"], linear_model(np.eye(3)[GROUP], 0.5))
