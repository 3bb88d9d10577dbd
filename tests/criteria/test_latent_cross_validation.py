"""Cross-validation of non-Gaussian latent values, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from bayesevidence.criteria import cross_validate

RNG = np.random.default_rng(0)
GROUP = RNG.permutation(np.repeat(np.arange(7), [1, 1, 2, 3, 5, 8, 20]))
COUNTS = RNG.poisson(RNG.gamma(2, 3, 7)[GROUP])
SCHEMES = [
    {"scheme": "loo"},
    {"folds": 4},
    {"scheme": "logo", "groups": GROUP},
    {"scheme": "logo", "groups": GROUP, "joint": True},
    {"scheme": "subsampling", "repeats": 3},
]


@pytest.mark.parametrize("options", SCHEMES)
def test_counts_with_a_rate_for_each_group(options, by_hand):
    with pm.Model():
        rate = pm.Gamma("rate", 2, pm.LogNormal("beta", -1, 1), shape=7)
        pm.Poisson("y", rate[GROUP], observed=COUNTS)
        found = cross_validate(**options)
    nodes = np.linspace(-8, 6, 281)
    beta = np.exp(nodes)[:, None]

    def log_evidence(rows):
        shape = 2 + np.bincount(GROUP[rows], COUNTS[rows], 7)
        rates = beta + np.bincount(GROUP[rows], None, 7)
        groups = special.gammaln(shape) + 2 * np.log(beta) - shape * np.log(rates)
        constant = special.gammaln(COUNTS[rows] + 1).sum()
        return special.logsumexp(groups.sum(1) - (nodes + 1) ** 2 / 2) - constant

    assert "independent groups" in found.method
    np.testing.assert_allclose(found.pointwise, by_hand(found, log_evidence, 40), atol=4e-3)


@pytest.mark.parametrize("options", SCHEMES[:3])
def test_groups_with_their_own_mean_and_variance(options, by_hand):
    y = np.sqrt(COUNTS) - 2
    with pm.Model():
        tau = pm.Gamma("tau", 3, 2, shape=7)
        mean = pm.Normal("mean", 0, tau=tau, shape=7)
        pm.Normal("y", mean[GROUP], tau=tau[GROUP], observed=y)
        found = cross_validate(**options)

    def log_evidence(rows):
        parts = (y[rows][GROUP[rows] == group] for group in np.unique(GROUP[rows]))
        return sum(
            stats.multivariate_t(shape=(np.eye(each.size) + 1) * 2 / 3, df=6).logpdf(each)
            for each in parts
        )

    assert "independent groups" in found.method
    np.testing.assert_allclose(found.pointwise, by_hand(found, log_evidence, 40), atol=4e-3)


def test_a_label_for_each_group(by_hand):
    pair = np.arange(40) // 2
    with pm.Model():
        high = pm.Bernoulli("high", pm.Uniform("share"), shape=20)
        pm.Poisson("y", (3 + 4 * high)[pair], observed=COUNTS)
        found = cross_validate(folds=3)
    share, weights = special.roots_sh_legendre(12)

    def log_evidence(rows):
        low, high = (
            np.bincount(pair[rows], stats.poisson.logpmf(COUNTS[rows], rate), 20) for rate in (3, 7)
        )
        groups = np.logaddexp(np.log1p(-share)[:, None] + low, np.log(share)[:, None] + high)
        return special.logsumexp(groups.sum(1), b=weights)

    assert "independent groups" in found.method
    np.testing.assert_allclose(found.pointwise, by_hand(found, log_evidence, 40), atol=2e-3)


@pytest.mark.parametrize("options", SCHEMES[:2])
def test_a_random_walk_of_log_rates(options, by_hand):
    """The truth comes from a filter on a grid of states."""
    y, scales = np.random.default_rng(1).poisson(4, 16), np.linspace(-4.5, 1.5, 31)
    lower = np.tril(np.ones((16, 16)))
    with pm.Model():
        steps = pm.LogNormal("scale", -1.5, 0.5) * pm.Normal("z", shape=16)
        pm.Poisson("y", pm.math.exp(1.3 + lower @ steps), observed=y)
        found = cross_validate(**options, random_seed=0)
    states = np.linspace(-3, 3, 151)
    moves = special.softmax(
        -((states - states[:, None]) ** 2) / 2 / np.exp(2 * scales)[:, None, None], -1
    )
    likelihoods = stats.poisson.pmf(y[:, None], np.exp(1.3 + states))

    def log_evidence(rows):
        mass = np.tile(np.eye(151)[75], (31, 1, 1))
        for time in range(16):
            mass = mass @ moves * (likelihoods[time] if time in rows else 1.0)
        return special.logsumexp(-2 * (scales + 1.5) ** 2, b=mass.sum((1, 2)))

    expected = by_hand(found, log_evidence, 16)
    assert "field" in found.method
    assert abs(found.elpd - expected.sum()) < 3.5 * found.mcse < 0.4
    np.testing.assert_allclose(found.pointwise, expected, atol=0.1)


def test_the_errors_of_like_rows_do_not_add_up():
    """By symmetry, each row of a new group has a chance of one half."""
    rng = np.random.default_rng(1)
    group = np.repeat(np.arange(40), 30)
    y = rng.logistic(rng.normal(0, 2.5, 40)[group]) > 0
    with pm.Model() as model:
        effects = pm.Normal("effects", 0, pm.HalfNormal("scale", 3), shape=40)
        pm.Bernoulli("y", logit_p=effects[group], observed=y)
    found = cross_validate(model, "logo", groups=group, random_seed=0, progressbar=False)
    assert found.elpd == pytest.approx(-y.size * np.log(2), abs=0.003)
