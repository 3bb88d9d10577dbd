"""Posteriors and priors with mass that a shortcut would never visit."""

import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.backends import tempered_importance
from bayesevidence.planner import plans
from bayesevidence.planner.job import Job
from bayesevidence.settings import Settings

QUIET = {"random_seed": 0, "progressbar": False}


@pytest.mark.parametrize("spelling", ["mixture", "logaddexp"])
def test_clusters_count_both_labellings(spelling, check):
    rng = np.random.default_rng(0)
    label = np.arange(16) % 2
    y = rng.normal(0, 4, (2, 7))[label] + rng.normal(0, 0.5, (16, 7))
    with pm.Model() as model:
        share = pm.Beta("share", 1, 1)
        means = [pm.Normal(name, 0, 5, shape=7) for name in "ab"]
        parts = [pm.MvNormal.dist(each, cov=0.25 * np.eye(7)) for each in means]
        weights = pt.stack([share, 1 - share])
        if spelling == "mixture":
            pm.Mixture("y", weights, parts, observed=y)
        else:
            terms = [pt.log(weights[k]) + pm.logp(parts[k], y) for k in (0, 1)]
            pm.Potential("y", pt.logaddexp(*terms))
    # The clusters lie so far apart that no other assignment of the rows counts.
    column = stats.multivariate_normal(np.zeros(8), 0.25 * np.eye(8) + 25).logpdf
    truth = math.log(2) + special.betaln(9, 9) + sum(column(y[label == k].T).sum() for k in (0, 1))
    roles = {each.name: "likelihood" for each in model.potentials}
    check(model, truth, within=0.03, potentials=roles)


@pytest.mark.parametrize("likelihood", ["zero-inflated", "softmax"])
def test_other_sums_of_exponentials_keep_their_field(likelihood):
    rng = np.random.default_rng(0)
    first, second = rng.integers(15, size=(2, 200))
    with pm.Model() as model:
        effects = [pm.Normal(k, 0, pm.HalfNormal(f"{k}_sd"), shape=(15, 3)) for k in "ab"]
        eta = effects[0][first] + effects[1][second]
        if likelihood == "softmax":
            pm.Categorical("y", logit_p=eta, observed=rng.integers(3, size=200))
        else:
            psi = pt.sigmoid(pm.Normal("psi"))
            pm.ZeroInflatedPoisson("y", psi, pt.exp(eta), observed=rng.poisson(1, (200, 3)))
    assert "Laplace proposal" in be.explain(model).steps[0]


def robust_prior(d, narrow):
    """Half informative and half vague, with its log evidence."""
    y = np.full(d, 0.1)
    with pm.Model() as model:
        parts = [pm.MvNormal.dist(np.zeros(d), cov=sd**2 * np.eye(d)) for sd in (narrow, 1.0)]
        pm.Normal("y", pm.Mixture("b", [0.5, 0.5], parts), 2, observed=y)
    by_part = [stats.norm.logpdf(y, 0, math.hypot(sd, 2)).sum() for sd in (narrow, 1.0)]
    return model, special.logsumexp(by_part, b=0.5)


def test_a_mode_on_a_wide_shoulder(check):
    check(*robust_prior(5, 0.15), within=0.03)


@pytest.mark.parametrize("seed", range(2))
def test_tempering_keeps_a_narrow_mode_that_the_search_found(seed):
    model, truth = robust_prior(4, 0.01)
    rng = np.random.default_rng(seed)
    job = Settings().job(Settings().read(model, rng), rng)
    found = plans.estimate(job, tempered_importance.ESTIMATOR)
    assert abs(found.log_evidence - truth) < min(4 * found.mcse, 0.03)


@pytest.mark.parametrize("unit", [1e9, 1e13, 1e20])
def test_huge_units_do_not_look_conjugate(unit, check):
    z = np.random.default_rng(5).normal(size=15)

    def model(unit):
        with pm.Model() as built:
            mean = pm.Normal("mean", 0, 5 * unit)
            pm.Normal("y", mean, pm.HalfNormal("sd", 3 * unit), observed=unit * z)
        return built

    check(model(unit), be.evidence(model(1), **QUIET).log_evidence - z.size * math.log(unit))


def test_the_chance_of_an_order_under_a_random_scale():
    centres = np.linspace(-2, 2, 7)
    with pm.Model() as model:
        scale = pm.HalfNormal("scale")
        cuts = pm.Normal("cuts", centres, scale, transform=pm.distributions.transforms.ordered)
        pm.Normal("y", cuts, 0.5, observed=centres)
    # Given the scale, the order is a Markov chain, which is run here on a grid.
    scales = stats.halfnorm.ppf((np.arange(200) + 0.5) / 200)[:, None]
    edges = np.linspace(-14, 14, 5601)
    before = 1.0
    for centre in centres:
        ending = np.diff(stats.norm.cdf(edges, centre, scales)) * before
        before = ending.cumsum(1) - ending / 2
    mass = Settings().read(model, np.random.default_rng(0)).mass
    assert abs(mass.log_mass - np.log(ending.sum(1).mean())) < 3 * mass.mcse < 0.015


@pytest.mark.parametrize("shape", [0.001, 0.05])
def test_a_long_tail_that_meets_no_wall_is_integrated(shape, check):
    y = np.random.default_rng(3).normal(size=8)
    with pm.Model() as model:
        spread = pm.Gamma("variance", shape, shape) ** 0.5
        pm.Normal("y", spread * pm.Normal("z", shape=8), 1, observed=y)
    u, step = np.linspace(-20, 14, 3401, retstep=True)
    limit = stats.norm.logpdf(y).sum()
    ratios = stats.norm.logpdf(y, 0, np.sqrt(1 + np.exp(u))[:, None]).sum(1) - limit
    weights = stats.gamma.pdf(np.exp(u), shape, scale=1 / shape) * np.exp(u) * step
    check(model, limit + np.log1p(weights @ np.expm1(ratios)))


@pytest.mark.parametrize(
    "weights, means",
    [([0.7, 0.3], [0, 3000]), ([0.9999, 0.0001], [0, 3000]), ([0.7, 0.3], [3, 3000])],
)
def test_a_sum_crosses_a_gap_in_a_counts_prior(weights, means, check):
    with pm.Model() as model:
        if means[0]:
            count = pm.Mixture("count", weights, pm.Poisson.dist(means))
        else:
            count = pm.ZeroInflatedPoisson("count", weights[1], means[1])
        pm.Normal("y", count, 1000, observed=2000)
    counts = np.arange(4000)
    prior = stats.poisson.pmf(counts[:, None], means) @ weights
    check(model, math.log(prior @ stats.norm.pdf(2000, counts, 1000)), 1e-6)


@pytest.mark.parametrize("seed", [1, 3])
def test_groups_with_several_modes_are_not_left_to_one_search(seed, check):
    rng = np.random.default_rng(1)
    y = rng.normal(0, 1, (12, 1)) + rng.normal(0, 0.1, (12, 3))
    y[:2] = [-1, 1.5, 7], [4, 4.1, 0]
    with pm.Model() as model:
        u = pm.Normal("u", pm.Normal("m", 0, 2), pm.HalfNormal("t", 2), shape=12)
        parts = [
            pm.Normal.dist(u[:, None], 0.1, shape=y.shape),
            pm.Normal.dist(0, 5, shape=y.shape),
        ]
        pm.Mixture("y", [0.95, 0.05], parts, observed=y)
    u, du = np.linspace(-12, 12, 900, retstep=True)
    m, dm = np.linspace(-6, 6, 60, retstep=True)
    t, dt = np.linspace(0.2, 8, 60, retstep=True)
    rows = 0.95 * stats.norm.pdf(y, u[:, None, None], 0.1) + 0.05 * stats.norm.pdf(y, 0, 5)
    # A group of contaminants alone is possible wherever its effect lies.
    floor = (0.05 * stats.norm.pdf(y, 0, 5)).prod(1)
    groups = floor + du * stats.norm.pdf(u, m[:, None, None], t[:, None]) @ (rows.prod(2) - floor)
    prior = stats.norm.logpdf(m[:, None], 0, 2) + stats.halfnorm.logpdf(t, 0, 2)
    truth = special.logsumexp(np.log(groups).sum(-1) + prior) + math.log(dm * dt)
    check(model, truth, 0.01, random_seed=seed)


@pytest.mark.parametrize("seed", range(3))
def test_a_mode_past_the_edge_of_a_plateau_is_found(seed):
    """Forgetting stops at time 5, and nearly all of the prior puts that after the last trial."""
    rng = np.random.default_rng(5)
    time = np.linspace(0.1, 10, 300)
    height, decay = rng.normal([[[1.5]], [[-1]]], 0.4, (2, 12, 1))
    recalled = 0.75 * special.expit(height) * np.exp(-np.exp(decay) * np.minimum(time, 5))
    with pm.Model() as model:
        own = pm.Normal("mean", 0, 2, shape=2) + 0.4 * pm.Normal("z", shape=(12, 2))
        lag = pt.minimum(time, pm.Uniform("stop", 0, 5000))
        p = 0.25 + 0.75 * pt.sigmoid(own[:, :1]) * pt.exp(-pt.exp(own[:, 1:]) * lag)
        pm.Bernoulli("y", p, observed=rng.random(recalled.shape) < 0.25 + recalled)
    rng = np.random.default_rng(seed)
    job = Job(target=Settings().read(model, rng).target, rng=rng, marginalize=False)
    stops = job.target.constrain(job.integrand.embed(job.modes.points))["stop"]
    assert np.abs(stops - 5).min() < 1.5


def test_a_rare_and_remote_component_of_a_count_is_summed(check):
    with pm.Model() as model:
        cases = pm.Mixture("cases", [1 - 1e-5, 1e-5], pm.Poisson.dist([3, 100]))
        pm.Normal("assay", cases, 15, observed=80)
    k = np.arange(300)
    prior = stats.poisson.pmf(k[:, None], [3, 100]) @ [1 - 1e-5, 1e-5]
    check(model, np.log(prior @ stats.norm.pdf(80, k, 15)))


def test_a_rare_state_that_raises_a_count_is_summed(check):
    with pm.Model() as model:
        cases = pm.Poisson("cases", 3 + 97 * pm.Bernoulli("outbreak", 1e-5))
        pm.Normal("assay", cases, 15, observed=80)
    k = np.arange(300)
    prior = stats.poisson.pmf(k[:, None], [3, 100]) @ [1 - 1e-5, 1e-5]
    check(model, np.log(prior @ stats.norm.pdf(80, k, 15)))


def test_a_count_follows_data_that_a_contaminant_hides(check):
    y = np.tile([79.0, 80, 80, 81], 4)
    with pm.Model() as model:
        means = pt.stack([pm.Poisson("count", 10), 0.0])
        pm.NormalMixture("y", [0.9, 0.1], means, np.array([1, 100.0]), observed=y)
    k = np.arange(300)
    rows = np.log(0.9 * stats.norm.pdf(y, k[:, None]) + 0.1 * stats.norm.pdf(y, 0, 100))
    check(model, special.logsumexp(stats.poisson.logpmf(k, 10) + rows.sum(1)))


@pytest.mark.parametrize("seed", [1, 3])
def test_prior_draws_do_not_hide_a_late_change_point(seed, check):
    time = np.arange(200)
    y = np.random.default_rng(3).poisson(np.where(time >= 180, 9, 3))
    with pm.Model() as model:
        is_after = time >= pm.Geometric("change", 0.1)
        rates = pm.Gamma("rates", 2, 0.5, shape=2)
        pm.Poisson("y", pt.switch(is_after, rates[1], rates[0]), observed=y)

    def segment(part):
        shape = 2 + part.sum()
        return np.log(0.25) + special.gammaln(shape) - shape * np.log(0.5 + part.size)

    splits = [segment(y[:k]) + segment(y[k:]) + stats.geom.logpmf(k, 0.1) for k in range(1, 500)]
    check(model, special.logsumexp(splits) - special.gammaln(y + 1).sum(), 0.03, random_seed=seed)


def test_a_rare_slab_among_selected_predictors(check):
    """Given the number m of slabs that are included, the predictor is normal."""
    with pm.Model() as model:
        included = pm.Bernoulli("included", 0.5, shape=3)
        slopes = pm.NormalMixture("slopes", w=[0.98, 0.02], mu=0, sigma=[0.001, 1.5], shape=3)
        shape = pm.Uniform("shape", 1, 16)
        pm.NegativeBinomial("y", mu=pm.math.exp(2 * included @ slopes), alpha=shape, observed=6)
    shares = (np.arange(2000) + 0.5) / 2000
    m = np.arange(4)
    means = np.exp(3 * np.sqrt(m)[:, None, None] * stats.norm.ppf(shares)[:, None])
    shapes = 1 + 15 * shares[10::20]
    given = stats.nbinom.pmf(6, shapes, shapes / (shapes + means)).mean((1, 2))
    check(model, np.log(stats.binom.pmf(m, 3, 0.01) @ given), 0.02)


def test_a_search_from_no_further_start():
    """No mode is found once the zeros are unmixed, which left nothing to map to a funnel."""
    with pm.Model() as model:
        effects = pm.ZeroSumNormal("effects", sigma=pm.HalfNormal("spread", 2), shape=6)
        means = pm.math.exp(pm.Normal("intercept", 0.5, 0.5) + effects[[0, 0, 3, 3, 3, 4, 4, 4]])
        counts = [0, 10, 2, 1, 3, 0, 0, 0]
        pm.ZeroInflatedPoisson("y", psi=pm.Beta("psi", 8, 2), mu=means, observed=counts)
    for seed in range(3):
        result = be.evidence(model, random_seed=seed, progressbar=False)
        # With an indicator for each zero, another route gives -14.847 ± 0.005.
        assert result.log_evidence == pytest.approx(-14.847, abs=0.04)
