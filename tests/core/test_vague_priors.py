"""Priors with mass beyond the range of a double, and counts with no upper bound."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesevidence as be

RNG = np.random.default_rng(3)
COUNTS = RNG.poisson(5, 25)
NOISE = RNG.normal(size=12)
SUCCESSES = RNG.binomial(10, 0.3, 15)
STEPS = np.minimum.outer(np.arange(12), np.arange(12))


def under_a_vague_gamma(log_likelihood, limit, shape):
    """The evidence, where the likelihood tends to a limit as a Gamma(shape, shape) nears zero."""
    u, step = np.linspace(-15, 12, 1351, retstep=True)
    ratios = np.array([log_likelihood(each) for each in np.exp(u)]) - limit
    weights = stats.gamma.pdf(np.exp(u), shape, scale=1 / shape) * np.exp(u) * step
    return limit + np.log1p(weights @ np.expm1(ratios))


def centred_walk(small):
    start = pm.Normal.dist(3, 1)
    pm.Normal(
        "y",
        pm.GaussianRandomWalk("walk", sigma=small, init_dist=start, shape=12),
        1,
        observed=3 + NOISE,
    )


LIMITS = {
    "negative binomial": (
        lambda small: pm.NegativeBinomial("y", mu=5, alpha=1 / small, observed=COUNTS),
        lambda t: stats.nbinom.logpmf(COUNTS, 1 / t, 1 / (1 + 5 * t)).sum(),
        stats.poisson.logpmf(COUNTS, 5).sum(),
    ),
    "Student t": (
        lambda small: pm.StudentT("y", nu=1 / small, mu=0, sigma=1, observed=NOISE),
        lambda t: stats.t.logpdf(NOISE, 1 / t).sum(),
        stats.norm.logpdf(NOISE).sum(),
    ),
    "beta-binomial": (
        lambda small: pm.BetaBinomial(
            "y", n=10, alpha=0.3 / small, beta=0.7 / small, observed=SUCCESSES
        ),
        lambda t: stats.betabinom.logpmf(SUCCESSES, 10, 0.3 / t, 0.7 / t).sum(),
        stats.binom.logpmf(SUCCESSES, 10, 0.3).sum(),
    ),
    "centred walk": (
        centred_walk,
        lambda t: stats.multivariate_normal.logpdf(
            NOISE, cov=1 + t**2 * STEPS + np.eye(12), allow_singular=True
        ),
        stats.multivariate_normal.logpdf(NOISE, cov=1 + np.eye(12)),
    ),
}


@pytest.mark.parametrize("shape", [0.001, 0.1])
@pytest.mark.parametrize("name", LIMITS)
def test_a_tail_is_carried_by_its_limit(name, shape, check):
    build, log_likelihood, limit = LIMITS[name]
    with pm.Model() as model:
        build(pm.Gamma("small", shape, shape))
    result = check(model, under_a_vague_gamma(log_likelihood, limit, shape))
    assert "small" in result.notes[0]


def test_draws_from_beyond_the_limit_keep_their_share():
    build, log_likelihood, limit = LIMITS["negative binomial"]
    with pm.Model() as model:
        build(pm.Gamma("small", 0.01, 0.01))
    below = special.gammainc(0.01, 0.01 * 1e-4)
    share = below * np.exp(limit - under_a_vague_gamma(log_likelihood, limit, 0.01))
    draws = be.posterior(model, random_seed=0).posterior["small"]
    assert float((draws < 1e-4).mean()) == pytest.approx(share, abs=0.02)


def test_without_reparameterising_the_overflow_is_refused():
    with pm.Model() as model:
        pm.NegativeBinomial("y", mu=5, alpha=pm.InverseGamma("size", 0.001, 0.001), observed=COUNTS)
    with pytest.raises(be.EvidenceError, match="size runs on to values too large"):
        be.evidence(model, marginalize=False, random_seed=0)


@pytest.mark.parametrize("n_sites", [1, 2, 5])
def test_a_count_is_summed_as_far_as_the_posterior_goes(n_sites, check, integrate):
    """Each count is seen once, so it is Poisson with the product of the rate and the chance."""
    y = np.array([40, 52, 47, 38, 45])[:n_sites]
    with pm.Model() as model:
        total = pm.Poisson("total", pm.Gamma("rate", 4, 0.2), shape=n_sites)
        pm.Binomial("y", total, pm.Beta("p", 2, 2), observed=y)

    def joint(rate, p):
        prior = stats.gamma.logpdf(rate, 4, scale=5) + stats.beta.logpdf(p, 2, 2)
        return prior + stats.poisson.logpmf(y, (rate * p)[..., None]).sum(-1)

    check(model, integrate(joint, (10, 200, 300), (0, 1, 200)))


def test_overflow_in_a_link_is_not_taken_for_a_true_zero():
    """Under a tiny shape the mean can be e^400, and only one spelling squares it."""

    def build(by_moments):
        with pm.Model() as model:
            mean = pm.math.exp(pm.Normal("level", 0, 1000))
            spelling = {"mu": mean, "sigma": mean * 20} if by_moments else {"alpha": 0.0025}
            rate = {} if by_moments else {"beta": 0.0025 / mean}
            pm.Gamma("y", **spelling, **rate, observed=0.7)
        return model

    u, step = np.linspace(-30, 7000, 70_000, retstep=True)
    log_rate = np.log(0.0025) - u
    rows = 0.0025 * log_rate - 0.7 * np.exp(log_rate) - 0.9975 * np.log(0.7)
    truth = special.logsumexp(rows + stats.norm.logpdf(u, 0, 1000), b=step) - special.gammaln(
        0.0025
    )
    found = be.evidence(build(False), random_seed=0)
    assert found.log_evidence == pytest.approx(truth, abs=0.005)
    with pytest.raises(be.EvidenceError, match="level"):
        be.evidence(build(True), random_seed=0)


def test_a_contaminant_does_not_hide_the_mode_of_a_steep_link():
    """Almost everywhere in the prior the link is saturated, and guessing explains the data best."""
    rng = np.random.default_rng(0)
    x = np.tile(np.linspace(-100, 100, 15), (4, 1))
    y = rng.binomial(20, special.expit(0.03 * x))
    with pm.Model() as model:
        slope = pm.Normal("slope", 0, 1000, shape=(4, 1))
        guessed = pm.Bernoulli("guessed", 0.3, shape=x.shape)
        rate = pm.Beta("rate", 1, 1, shape=x.shape)
        p = pm.math.switch(guessed, rate, pm.math.invlogit(slope * x))
        pm.Binomial("y", 20, p, observed=y)
    b = np.r_[-np.geomspace(1e4, 1e-5, 2000), np.geomspace(1e-5, 1e4, 2000)]
    chances = special.expit((b[:, None, None] * x).clip(-30, 30))
    rows = 0.3 / 21 + 0.7 * stats.binom.pmf(y, 20, chances)
    masses = np.trapezoid(np.prod(rows, 2) * stats.norm.pdf(b, 0, 1000)[:, None], b, axis=0)
    result = be.evidence(model, random_seed=0, progressbar=False)
    assert result.reliable
    assert result.log_evidence == pytest.approx(np.log(masses).sum(), abs=0.01)


def test_a_power_law_that_outlasts_floating_point_is_refused():
    """A twentieth of this evidence lies beyond log odds of a million."""
    with pm.Model() as model:
        log_odds = pm.StudentT("log_odds", nu=pm.Exponential("nu", 1 / 30))
        pm.Binomial("y", 20, logit_p=log_odds, observed=20)
    with pytest.raises(be.EvidenceError, match="log_odds runs on to values too extreme"):
        be.evidence(model, random_seed=0)
