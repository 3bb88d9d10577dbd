"""Plateaus, steps, walls and arrays whose shape changes, each against its right value."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayesevidence as be

RNG = np.random.default_rng(5)
X, NOISE = np.linspace(0, 100, 200), RNG.normal(size=200)
SEEDS = range(3)


def with_one_slope(columns, y, prior_sd):
    """The evidence of y ~ N(slope × column, 1), for each row of `columns`."""
    precision = (columns**2).sum(-1) + prior_sd**-2
    fit = (columns @ y) ** 2 / precision - np.log(precision * prior_sd**2)
    return stats.norm.logpdf(y).sum() + fit / 2


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("d", [1, 3])
def test_an_outlier_component_does_not_hide_the_mode(d, seed, check):
    y = 300 + NOISE[: 15 * d].reshape(15, d)
    with pm.Model() as model:
        near = pm.MvNormal.dist(pm.Normal("mu", 0, 1000, shape=d), np.eye(d))
        pm.Mixture(
            "y", [0.9, 0.1], [near, pm.MvNormal.dist(np.zeros(d), 1e16 * np.eye(d))], observed=y
        )
    truth = 15 * np.log(0.9) + sum(with_one_slope(np.ones(15), column, 1000) for column in y.T)
    check(model, truth, 0.01, random_seed=seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_small_component_under_a_wide_uniform_prior(seed, check, integrate):
    y = np.r_[NOISE[:40], 6 + 0.3 * NOISE[40:44]]
    with pm.Model() as model:
        w, mu = pm.Beta("w", 1, 1), pm.Uniform("mu", -1000, 3000)
        pm.NormalMixture("y", pt.stack([w, 1 - w]), pt.stack([0, mu]), [1, 0.3], observed=y)

    def joint(w, mu):
        w, mu = w[..., None], mu[..., None]
        return np.log(w * stats.norm.pdf(y) + (1 - w) * stats.norm.pdf(y, mu, 0.3)).sum(-1)

    check(model, integrate(joint, (0, 1, 80), (4, 8, 80)) - np.log(4000), random_seed=seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_model_indicator_does_not_hide_the_other_state(seed, check):
    y = np.random.default_rng(0).poisson(2.4, 200)
    with pm.Model() as model:
        rate = pt.switch(pm.Bernoulli("free", 0.5), pm.Uniform("rate", 0, 1000), 2.0)
        pm.Poisson("y", rate, observed=y)
    free = gammaln(y.sum() + 1) - (y.sum() + 1) * np.log(200) - np.log(1000) - gammaln(y + 1).sum()
    truth = np.logaddexp(stats.poisson.logpmf(y, 2).sum(), free) - np.log(2)
    check(model, truth, random_seed=seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_narrow_box_at_an_unknown_place(seed, check):
    y = NOISE - 4 * (abs(X - 71.3) < 1)
    with pm.Model() as model:
        inside = abs(X - pm.Uniform("centre", 0, 100)) < 1
        pm.Normal("y", pm.Normal("depth", 0, 3) * inside, 1, observed=y)
    edges = np.unique(np.r_[X - 1, X + 1].clip(0, 100))
    columns = 1.0 * (abs(X - (edges[1:] + edges[:-1])[:, None] / 2) < 1)
    check(model, logsumexp(with_one_slope(columns, y, 3), b=np.diff(edges) / 100), random_seed=seed)


def test_slicing_by_a_discrete_parameter(check):
    design, y = NOISE[:60].reshape(20, 3), NOISE[:60:3] + NOISE[100:120]
    with pm.Model() as model:
        k, slopes = pm.DiscreteUniform("k", 1, 3), pm.Normal("slopes", shape=3)
        pm.Normal("y", pt.as_tensor(design)[:, :k] @ slopes[:k], 1, observed=y)
    each = [
        stats.multivariate_normal(cov=np.eye(20) + x @ x.T).logpdf(y)
        for x in (design[:, :k] for k in (1, 2, 3))
    ]
    check(model, logsumexp(each) - np.log(3), 0.01)


@pytest.mark.parametrize(
    "count", [lambda x, c: pt.nonzero(x > c)[0].shape[0], lambda x, c: pt.ones_like(x[x > c]).sum()]
)
def test_lengths_that_depend_on_a_parameter(count, check):
    x = np.linspace(-2, 2, 9)
    with pm.Model() as model:
        pm.Poisson("y", 1 + count(pt.as_tensor(x), pm.Normal("c")), observed=2)
    chances = np.diff(stats.norm.cdf(np.r_[-np.inf, x, np.inf]))
    check(model, np.log(chances @ stats.poisson.pmf(2, np.arange(10, 0, -1))))


def test_missing_cells_of_a_multivariate_normal(check):
    y, cov = NOISE[:18].reshape(6, 3).copy(), np.eye(3) + 0.5
    y[2, 0] = y[4, 1:] = np.nan
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.MvNormal("y", pm.Normal("mu", shape=3), cov=cov, observed=y)
    seen, whole = (
        ~np.isnan(y.ravel()),
        np.kron(np.eye(6), cov) + np.kron(np.ones((6, 6)), np.eye(3)),
    )
    check(model, stats.multivariate_normal(cov=whole[seen][:, seen]).logpdf(y.ravel()[seen]), 1e-8)


def test_censoring_written_as_a_transform_is_refused():
    with pm.Model():
        mu = pm.Normal("mu")
        pm.Normal("y", mu, observed=0.3)
        pm.Normal("late", mu, transform=pm.distributions.transforms.Interval(2, None), initval=3)
        with pytest.raises(be.EvidenceError, match=r"late.*pm\.Censored"):
            be.evidence()


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("spelling", ["labels", "by hand"])
def test_other_spellings_of_an_outlier_model(spelling, seed, check):
    y = NOISE[:60].reshape(20, 3) + np.array([30, 50, 80])
    with pm.Model() as model:
        mu = pm.Normal("mu", 0, 200, shape=3)
        if spelling == "labels":
            wild = pm.Bernoulli("wild", 0.1, shape=(20, 1))
            pm.Normal("y", pt.switch(wild, 0, mu), pt.switch(wild, 1e4, 1), observed=y)
        else:
            near = pt.exp(pm.logp(pm.Normal.dist(mu), y).sum(1))
            pm.Potential("rows", pt.log(0.9 * near + 0.1 * stats.norm.pdf(y, 0, 1e4).prod(1)))
    truth = 20 * np.log(0.9) + sum(with_one_slope(np.ones(20), column, 200) for column in y.T)
    check(model, truth, 0.01, random_seed=seed, potentials={"rows": "likelihood"})


@pytest.mark.parametrize("seed", SEEDS)
def test_a_spectral_line_under_a_vague_prior(seed, check, integrate):
    def profile(centre):
        return np.exp(-((600 + X - centre) ** 2) / 2)

    y = NOISE + 8 * profile(656)
    with pm.Model() as model:
        line = pm.Normal("height", 0, 10) * pt.exp(
            -((600 + X - pm.Normal("centre", 0, 1e4)) ** 2) / 2
        )
        pm.Normal("y", line, 1, observed=y)

    def joint(centre):
        return with_one_slope(profile(centre[:, None]), y, 10) + stats.norm.logpdf(centre, 0, 1e4)

    check(model, integrate(joint, (654, 658, 100)), random_seed=seed)
