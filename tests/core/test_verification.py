"""Traps that are removed exactly, and the checks that find and repair what is left."""

import itertools
import math

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.backends.base import Estimate
from bayesevidence.modes import search
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.planner import job as jobs
from bayesevidence.planner.verification import verified
from bayesevidence.settings import Settings
from bayesevidence.verify.restarts import second_mode

QUIET = {"random_seed": 0, "progressbar": False}
normal = stats.norm.logpdf


def job_of(model, seed=0, **settings):
    rng = np.random.default_rng(seed)
    return Settings(**settings).job(Settings().read(model, rng), rng)


def over_a_scale(log_likelihood, prior):
    """The evidence, from the likelihood at each value of one scale."""
    u, step = np.linspace(-12, 5, 341, retstep=True)
    values = [log_likelihood(each) for each in np.exp(u)]
    return special.logsumexp(values + prior.logpdf(np.exp(u)) + u) + np.log(step)


@pytest.mark.parametrize("noise", [1.0, 0.02])
@pytest.mark.parametrize("family", ["Laplace", "Logistic"])
def test_a_centred_funnel_with_weak_or_strong_data(family, noise, check):
    """The rotation couples the values, so that they are not integrated as groups."""
    rng = np.random.default_rng(1)
    rotation = stats.ortho_group.rvs(5, random_state=rng)
    seen = 2 + 0.5 * rng.normal(size=5)
    with pm.Model() as model:
        b = getattr(pm, family)("b", 2, pm.HalfNormal("scale"), shape=5)
        pm.Normal("y", rotation @ b, noise, observed=rotation @ seen)

    def given(scale):
        # The narrower of the two densities supplies the nodes.
        p = (np.arange(4000)[:, None] + 0.5) / 4000
        prior = getattr(stats, family.lower())(2, scale)
        values = (
            normal(seen, prior.ppf(p), noise)
            if scale < noise
            else prior.logpdf(stats.norm.ppf(p, seen, noise))
        )
        return (special.logsumexp(values, 0) - np.log(p.size)).sum()

    check(model, over_a_scale(given, stats.halfnorm), within=0.015)


def test_a_funnel_within_an_independent_part():
    def build(*names):
        with pm.Model() as model:
            for name in names:
                effects = pm.ZeroSumNormal(name, pm.HalfNormal(f"{name} sd"), shape=3)
                pm.Poisson(f"{name} y", pm.math.exp(effects), observed=[0, 1, 3])
        return be.evidence(model, **QUIET).log_evidence

    assert build("a", "b") == pytest.approx(2 * build("a"), abs=0.01)


def test_a_centred_random_walk_is_the_same_as_its_innovations(check):
    def build(centred):
        with pm.Model() as model:
            drift = pm.Exponential("drift", 1)
            if centred:
                walk = pm.GaussianRandomWalk(
                    "walk", sigma=drift, init_dist=pm.Normal.dist(), shape=5
                )
            else:
                z = pm.Normal("z", shape=5)
                walk = pt.concatenate([z[:1], drift * z[1:]]).cumsum()
            pm.Binomial("y", 10, logit_p=walk, observed=[8, 7, 8, 9, 8])
        return model

    truth = be.evidence(build(False), method="monte_carlo", target_error=0.002, **QUIET)
    check(build(True), truth.log_evidence, within=0.01, method="importance")


@pytest.mark.parametrize("spike", [1e-8, 0.1])
def test_a_spike_and_slab_regression_is_exact(spike, check):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=(10, 4)), rng.normal(size=10)
    with pm.Model() as model:
        b = pm.NormalMixture("b", w=[0.7, 0.3], mu=0, sigma=[spike, 2], shape=4)
        pm.Normal("y", x @ b, 1, observed=y)
    states = np.array(list(itertools.product([0, 1], repeat=4)))
    covariances = [np.eye(10) + x * np.where(each, 2, spike) ** 2 @ x.T for each in states]
    each = np.array([stats.multivariate_normal.logpdf(y, cov=cov) for cov in covariances])
    each += np.log(np.where(states, 0.3, 0.7)).sum(1)
    assert check(model, special.logsumexp(each), within=1e-6).kind == "exact"
    if spike < 1e-3:
        draws = be.posterior(model, **QUIET).posterior["b"].to_numpy()[0]
        assert (abs(draws) > 1e-6).mean(0) == pytest.approx(
            special.softmax(each) @ states, abs=0.04
        )


@pytest.mark.parametrize("n_groups", [4, 40])
def test_each_group_has_a_narrow_mode_far_from_its_other(n_groups, check, integrate):
    y = np.random.default_rng(0).uniform(4, 9, n_groups)
    with pm.Model() as model:
        root = pm.Normal("root", pm.Normal("centre", 0, 0.3), 2, shape=n_groups)
        pm.Normal("y", root**2, 0.001, observed=y)

    def joint(centre):
        both = np.logaddexp(*(normal(sign * y**0.5, centre[:, None], 2) for sign in (1, -1)))
        return (both - np.log(2 * y**0.5)).sum(1) + normal(centre, 0, 0.3)

    assert "in each group" in check(model, integrate(joint, (-2, 2, 80)), 2e-3).verification


def test_a_group_mode_that_matters_only_at_other_hyperparameters(check, integrate):
    """Every group is on the same side of the optimum, but the data cannot say which."""
    y = np.random.default_rng(0).normal(4, 0.3, 6)
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("centre", 1, 4), 0.3, shape=6)
        pm.Normal("y", z**2, 0.01, observed=y)

    def joint(centre):
        both = np.logaddexp(*(normal(sign * y**0.5, centre[:, None], 0.3) for sign in (1, -1)))
        return (both - np.log(2 * y**0.5)).sum(1) + normal(centre, 1, 4)

    check(model, integrate(joint, (-4, 4, 300)), 2e-3)


def test_groups_with_endless_aliases_are_flagged():
    y = np.random.default_rng(0).vonmises(0, 10, (6, 3))
    with pm.Model() as model:
        z = pm.Normal("z", pm.Normal("centre", 0, 15), 0.5, shape=(6, 1))
        pm.VonMises("y", z, 20, observed=y)
    with pytest.warns(be.EvidenceWarning, match="value of z can have over"):
        be.evidence(model, **QUIET)


def test_groups_that_are_possible_only_near_their_data(check, integrate):
    y = np.random.default_rng(0).normal(10, 1, (8, 1)) + np.array([-0.3, 0.1, 0.4])
    with pm.Model() as model:
        z = pm.Normal("z", 10, pm.HalfNormal("sd", 3), shape=(8, 1))
        pm.Uniform("y", z - 0.5, z + 0.5, observed=y)

    def joint(sd):
        high, low = (
            stats.norm.cdf(end, 10, sd[:, None]) for end in (y.min(1) + 0.5, y.max(1) - 0.5)
        )
        return np.log(high - low).sum(1) + stats.halfnorm.logpdf(sd, 0, 3)

    check(model, integrate(joint, (0.25, 8, 100)), 0.03)


def test_more_spikes_than_can_be_taken_one_by_one(check):
    rng = np.random.default_rng(0)
    rotation = stats.ortho_group.rvs(8, random_state=rng)
    seen = np.r_[3, 0.8, np.zeros(6)] + 0.3 * rng.normal(size=8)
    with pm.Model() as model:
        b = pm.NormalMixture("b", [0.7, 0.3], 0, [1e-3, 2], shape=8)
        pm.StudentT("y", nu=1e7 + 0.1, mu=rotation @ b, sigma=0.3, observed=rotation @ seen)
    each = np.logaddexp(
        np.log(0.7) + normal(seen, 0, 0.3), np.log(0.3) + normal(seen, 0, 4.09**0.5)
    )
    check(model, each.sum(), 0.02)


def test_two_continuous_change_points(check):
    """Between two rows the likelihood is flat, so each pair of gaps is a conjugate model."""
    y = np.random.default_rng(0).poisson(np.repeat([2, 9, 4], 8))
    with pm.Model() as model:
        segment = (np.arange(24)[:, None] >= pm.Uniform("change", 0, 24, shape=2)).sum(1)
        pm.Poisson("y", pm.Gamma("rate", 1, 0.2, shape=3)[segment], observed=y)
    each = [
        sum(poisson_gamma(part) for part in np.split(y, sorted(cuts)))
        for cuts in itertools.product(range(1, 25), repeat=2)
    ]
    check(model, special.logsumexp(each, b=1 / 24**2), 0.02)


def poisson_gamma(y):
    """The evidence of counts with one rate, under an exponential prior of rate 0.2."""
    total = y.sum() + 1
    log_integral = special.gammaln(total) - total * np.log(y.size + 0.2)
    return np.log(0.2) + log_integral - special.gammaln(y + 1).sum()


def test_leaving_out_the_row_beside_a_change_point():
    """Without that row the change may lie on either side of it, where no full draw goes."""
    y = np.random.default_rng(0).poisson(np.repeat([2, 14], 10))
    with pm.Model() as model:
        early = np.arange(20) < pm.DiscreteUniform("change", 0, 19)
        rates = pm.Exponential("rates", 0.2, shape=2)
        pm.Poisson("y", pt.where(early, rates[0], rates[1]), observed=y)

    def log_evidence(kept):
        sides = (
            [y[kept & side] for side in (early, ~early)] for early in np.tri(20, k=-1, dtype=bool)
        )
        return special.logsumexp([sum(map(poisson_gamma, each)) for each in sides])

    truth = sum(
        log_evidence(np.ones(20, bool)) - log_evidence(~row) for row in np.eye(20, dtype=bool)
    )
    found = be.criteria.cross_validate(model, "loo", draws=20_000, **QUIET)
    assert abs(found.elpd - truth) < 4 * found.mcse + 0.01 < 0.2


@pytest.mark.parametrize("spelling", ["vector", "scalars"])
def test_every_labelling_is_found_from_one(spelling):
    y = np.repeat([-6.0, 0, 5, 12], 10) + np.random.default_rng(0).normal(0, 0.3, 40)
    with pm.Model() as model:
        if spelling == "vector":
            means = pm.Normal("means", 0, 10, shape=4)
        else:
            means = pt.stack([pm.Normal(f"mean {k}", 0, 10) for k in range(4)])
        pm.NormalMixture("y", pm.Dirichlet("w", np.ones(4)), means, 0.3, observed=y)
    job = job_of(model)
    found, _ = search.with_copies(job.integrand, job.modes[:1], np.ones(1))
    assert (found.log_masses > found.log_masses.max() - 0.2).sum() == math.factorial(4)


def test_a_mode_that_the_search_missed_is_repaired(monkeypatch, check, integrate):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0.5, 2, shape=2) ** 2, 0.3, observed=[4.0, 4.0])
        pm.Normal("sum", model["root"].sum(), 5, observed=0.0)

    def joint(a, b):
        return sum(normal(x, 0.5, 2) + normal(4, x**2, 0.3) for x in (a, b)) + normal(0, a + b, 5)

    whole_search = jobs.find_modes
    monkeypatch.setattr(jobs, "find_modes", lambda *args: whole_search(*args)[:1])
    check(model, integrate(joint, (-3, 3, 400), (-3, 3, 400)), within=0.005)


@pytest.mark.parametrize("seed", range(3))
def test_a_shoulder_in_the_likelihood_is_repaired(seed, check):
    """Six values, seen either precisely or not. The mode belongs to the first way alone."""
    with pm.Model() as model:
        b = pm.Logistic("b", 0, 1, shape=6)
        parts = [pm.MvNormal.dist(b, cov=sd**2 * np.eye(6)) for sd in (0.05, 1.0)]
        pm.Mixture("y", w=[0.5, 0.5], comp_dists=parts, observed=np.zeros(6))
    z, weights = np.polynomial.hermite_e.hermegauss(60)
    each = [6 * np.log(weights @ stats.logistic.pdf(sd * z) / weights.sum()) for sd in (0.05, 1.0)]
    check(model, special.logsumexp(each, b=0.5), within=0.02, random_seed=seed)


def test_what_cannot_be_repaired_is_flagged_by_name():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0, 2) ** 2, 0.3, observed=4.0)
    job = job_of(model)
    one_side = WeightedSample.equal(job.rng.normal(2, 0.075, (2000, 1)))
    half = be.evidence(model, **QUIET).log_evidence - math.log(2)
    found = verified(job, Estimate(log_evidence=half, mcse=0.001, method="smc", sample=one_side))
    assert "other values of root" in found.problems["missed-mass"]


@pytest.mark.parametrize(("power", "expected"), [(2, "offset"), (1, None)])
def test_restarts_find_a_second_mode_in_many_dimensions(power, expected):
    with pm.Model() as model:
        offset = pm.Normal("offset", 0, 3)
        pm.Logistic("x", 0.01 * offset, 1, shape=600)
        pm.StudentT("y", nu=30, mu=offset**power, sigma=0.1, observed=[4.0])
        pm.Normal("z", model["x"], 1, observed=np.zeros(600))
    job = job_of(model, marginalize=False)
    draws = job.rng.normal(0, 0.8, (200, 601))
    draws[:, job.target.variables[0].coordinates] = job.rng.normal(4 ** (1 / power), 0.03, (200, 1))
    assert second_mode(job, draws) == expected


def test_a_formula_that_breaks_down_far_outside_the_prior(check, integrate):
    """Under the floor, the drift's term grows without bound."""
    t = stats.invgauss.rvs(0.3, scale=2.25, size=120, random_state=0)

    def log_density(t, bound, drift, xp=pt):
        kernel = xp.maximum(bound * xp.exp(-(bound**2) / (2 * t)), 1e-300)
        return xp.log(kernel) - xp.log(2 * np.pi * t**3) / 2 + bound * drift - drift**2 * t / 2

    with pm.Model() as model:
        pm.CustomDist(
            "t", pm.Gamma("bound", 4, 3), pm.Gamma("drift", 4, 2), logp=log_density, observed=t
        )

    def joint(bound, drift):
        rows = log_density(t, bound[..., None], drift[..., None], np).sum(-1)
        return (
            rows
            + stats.gamma.logpdf(bound, 4, scale=1 / 3)
            + stats.gamma.logpdf(drift, 4, scale=0.5)
        )

    truth = integrate(joint, (0.8, 2.4, 120), (1, 4, 120))
    for seed in range(6):
        check(model, truth, random_seed=seed)


def test_a_formula_that_is_only_rounding_error_far_outside_the_prior(check, integrate):
    """Below θ = 1e-16 the powers in Clayton's copula round to one, which gains two nats a row."""
    z = np.random.default_rng(1).multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 40)
    y = -special.log_ndtr(-z)

    def log_density(y, rate, theta, xp=pt):
        u = -xp.expm1(-rate * y)
        joined = xp.log((u ** -theta[..., None]).sum(-1) - 1)
        copula = xp.log1p(theta) - (1 + theta) * xp.log(u).sum(-1) - (2 + 1 / theta) * joined
        return copula + (xp.log(rate) - rate * y).sum(-1)

    with pm.Model() as model:
        parameters = pm.LogNormal("rate") * np.ones(2), pm.Exponential("theta", 0.5)
        pm.CustomDist("y", *parameters, logp=log_density, signature="(j),()->(j)", observed=y)

    def joint(rate, theta):
        rows = log_density(y, rate[..., None, None], theta[..., None], np).sum(-1)
        return rows + stats.lognorm.logpdf(rate, 1) + stats.expon.logpdf(theta, scale=2)

    truth = integrate(joint, (0.3, 3, 150), (0.001, 6, 150))
    for seed in range(8):
        check(model, truth, random_seed=seed)


def test_independent_parts_keep_their_own_prior_constants(check):
    """A uniform prior's height belongs to its own part, or forward draws would not match it."""
    with pm.Model() as model:
        x = pm.Uniform("x", -1e6, 1e6, shape=4)
        pm.Cauchy("y", x[:2].sum() * 1e-6, 1, observed=0.0)
        pm.Cauchy("z", x[2:].sum() * 1e-6, 1, observed=0.0)
    one = math.log(math.atan(2) - math.log(5) / 4) - math.log(math.pi)
    for part in job_of(model).plan.jobs:
        assert part.plan.result.log_evidence == pytest.approx(one, abs=1e-3)


def test_a_constraint_is_normalised_by_forward_draws():
    with pm.Model() as model:
        x = pm.Cauchy("x", 0, 1, shape=4)
        pm.Potential("order", pt.switch((pt.diff(x) > 0).all(), 0, -np.inf))
        pm.Normal("y", x, 1, observed=np.arange(4.0))
    mass = Settings(potentials={"order": "prior"}).read(model, np.random.default_rng(0)).mass
    assert abs(mass.log_mass + math.log(24)) < 3 * mass.mcse < 0.015


def test_a_logit_normal_prior_needs_no_integral_of_its_own(check, integrate):
    with pm.Model() as model:
        pm.Binomial("y", 10, pm.LogitNormal("p", 0, 1.5), observed=3)
    truth = integrate(
        lambda u: normal(u, 0, 1.5) + stats.binom.logpmf(3, 10, special.expit(u)), (-9, 9, 80)
    )
    assert "log_prior_mass" not in check(model, truth).diagnostics


@pytest.mark.parametrize("width", [1e-6, 1e-9])
def test_a_rare_region_keeps_a_thin_piece(width):
    """The two pieces are about equally probable before the data."""
    edge = stats.norm.isf(width)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("g", shape=2), 1, observed=[4.0, 1.0])

    def chance(first, second):
        return np.log(first.sf(edge) + 2 * width * second.pdf(0.5))

    truth = chance(stats.norm(2, 0.5**0.5), stats.norm(0.5, 0.5**0.5)) - chance(
        stats.norm, stats.norm
    )
    found = be.restricted(
        model, lambda p: (p["g"][:, 0] > edge) | (abs(p["g"][:, 1] - 0.5) < width), **QUIET
    )
    assert found.reliable
    assert found.log_bf == pytest.approx(truth, abs=0.02)
