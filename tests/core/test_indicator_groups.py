"""Groups that hold indicators beside continuous values, against closed forms and quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

from bayesevidence.elimination.conjugate_groups import ConjugateGroups
from bayesevidence.elimination.groups import Groups
from bayesevidence.elimination.state_sums import StateSum
from bayesevidence.elimination.tabulated_groups import TabulatedGroups
from bayesevidence.errors import UnsuitableError
from bayesevidence.planner import choice
from bayesevidence.settings import Settings

RNG = np.random.default_rng(0)
COUNTS = RNG.binomial(12, np.where(RNG.random(80) < 0.4, RNG.beta(16, 4, 80), RNG.beta(2, 6, 80)))
DOSES = np.array([0.3, 1.0, 3.0])
N_PEOPLE = 12
RATES = RNG.uniform(0.4, 1, (N_PEOPLE, 1)) * -np.expm1(-RNG.uniform(1, 2, (N_PEOPLE, 1)) * DOSES)
HITS = RNG.binomial(10, RATES)


def target_of(model):
    return Settings().read(model, np.random.default_rng(0)).target


def point_at(target, **values):
    """The initial point, with these unconstrained values."""
    point = target.start.copy()
    for each in target.variables:
        point[each.input.data] = values.get(each.name, point[each.input.data])
    return point[None]


def two_rates():
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Uniform("share"), shape=COUNTS.size)
        mean = pm.Uniform("mean")
        high = pm.Beta("high", 20 * mean, 20 * (1 - mean), shape=COUNTS.size)
        low = pm.Beta("low", 2, 6, shape=COUNTS.size)
        pm.Binomial("k", 12, pt.switch(pt.eq(z, 1), high, low), observed=COUNTS)
    return model


def test_a_mixture_of_beta_binomials_is_summed_in_closed_form(check, integrate):
    def log_likelihood(share, mean):
        share, mean = share[..., None], mean[..., None]
        high = stats.betabinom.pmf(COUNTS, 12, 20 * mean, 20 * (1 - mean))
        return np.log(share * high + (1 - share) * stats.betabinom.pmf(COUNTS, 12, 2, 6)).sum(-1)

    result = check(two_rates(), integrate(log_likelihood, (0, 1, 120), (0, 1, 120)))
    assert "160 conjugate values" in result.description
    assert "80 discrete values" in result.description


def test_summed_groups_are_merged_and_have_a_gradient_and_draws():
    target = target_of(two_rates())
    groups = Groups.find(ConjugateGroups.find(target).apply())
    (integral,) = groups.integrals
    assert isinstance(integral.working, StateSum)
    assert integral.working.counts.size == np.unique(COUNTS).size
    point = point_at(target, share=-0.3, mean=1.2)
    np.testing.assert_allclose(groups.marginal(point), integral.marginal(point))
    np.testing.assert_allclose(groups.gradient(point), super(Groups, groups).gradient(point), 1e-6)
    z = target.constrain(groups.draw(np.repeat(point, 4000, 0), np.random.default_rng(0))[0])["z"]
    mean = special.expit(1.2)
    odds = stats.betabinom.pmf(COUNTS, 12, 20 * mean, 20 * (1 - mean)) * np.exp(-0.3)
    chance = odds / (odds + stats.betabinom.pmf(COUNTS, 12, 2, 6))
    np.testing.assert_allclose(z.mean(0), chance, atol=0.03)


def test_identical_groups_with_an_indicator_are_merged_under_quadrature(check, integrate):
    with pm.Model() as model:
        z = pm.Bernoulli("z", pm.Uniform("share"), shape=COUNTS.size)
        pm.Binomial("k", 12, logit_p=pm.Normal("u", shape=z.shape) + 2 * z - 1, observed=COUNTS)
    (integral,) = Groups.find(target_of(model)).integrals
    assert integral.merged.n_groups == np.unique(COUNTS).size
    u, weights = np.polynomial.hermite_e.hermegauss(80)
    low, high = (
        stats.binom.pmf(COUNTS[:, None], 12, special.expit(u + shift)) @ weights / weights.sum()
        for shift in (-1, 1)
    )
    truth = integrate(lambda p: np.log(low + p[:, None] * (high - low)).sum(1), (0, 1, 200))
    check(model, truth, within=3e-3)


def test_zero_exposures_inside_a_product_leave_rates_conjugate(check, integrate):
    rng = np.random.default_rng(1)
    exposure = rng.random((6, 5)) * (rng.random((6, 5)) < 0.7)
    x = rng.normal(size=(6, 1))
    y = rng.poisson(3 * exposure * np.exp(0.4 * x))
    with pm.Model() as model:
        rates = pm.Gamma("rates", 2, 1, shape=5)
        pm.Poisson("y", exposure * (rates * pt.exp(pm.Normal("b") * x)), observed=y)

    def joint(b):
        scale = exposure * np.exp(b[:, None, None] * x)
        shapes = 2 + y.sum(0)
        rows = (special.xlogy(y, scale) - special.gammaln(y + 1)).sum((1, 2))
        gammas = special.gammaln(shapes) - shapes * np.log(1 + scale.sum(1))
        return stats.norm.logpdf(b) + rows + gammas.sum(1)

    assert "5 conjugate values" in check(model, integrate(joint, (-4, 4, 300))).description


def dose_response(scale=None, clipped=False, trials=10, covariate=0.0):
    """Some people guess. The others have a ceiling from one of two populations, and a rate."""
    with pm.Model() as model:
        scale = scale or pm.HalfNormal("scale")
        guesses = pm.Bernoulli("guesses", 0.2, shape=N_PEOPLE)
        kind = pm.Bernoulli("kind", 0.4, shape=N_PEOPLE)
        ceiling = pm.Normal("ceiling", pm.Normal("mean") + 0.5 * kind + covariate, scale)
        rate = pm.Gamma("rate", 4, 3, shape=N_PEOPLE)
        ceiling = pt.clip(ceiling, 0.05, 1) if clipped else pt.sigmoid(ceiling)
        p = ceiling[:, None] * (1 - pt.exp(-rate[:, None] * DOSES))
        p = pt.switch(pt.eq(guesses, 1)[:, None], 0.5, p)
        pm.Binomial("hits", trials, p, observed=HITS * trials // 10)
    return model


def dose_response_masses(mean, scale, clipped=False):
    """Each person's mass as a guesser, that by (kind, ceiling), and the ceilings."""
    noise = np.linspace(-8, 8, 2001 if clipped else 101)
    rate = np.linspace(0.02, 12, 600)
    ceiling = mean + np.array([[0], [0.5]]) + scale * noise
    top = ceiling.clip(0.05, 1) if clipped else special.expit(ceiling)
    p = top[..., None, None] * -np.expm1(-rate[:, None] * DOSES)
    logs = np.log(p) @ HITS.T + np.log1p(-p) @ (10 - HITS).T
    by_rate = stats.gamma.pdf(rate, 4, scale=1 / 3) * (rate[1] - rate[0])
    weights = np.outer([0.6, 0.4], stats.norm.pdf(noise) * (noise[1] - noise[0]))
    masses = 0.8 * weights[..., None] * (by_rate @ np.exp(logs)) * special.comb(10, HITS).prod(1)
    return 0.2 * stats.binom.pmf(HITS, 10, 0.5).prod(1), masses, ceiling


def dose_response_likelihood(mean, scale, clipped=False):
    guessing, masses, _ = dose_response_masses(mean, scale, clipped)
    return np.log(guessing + masses.sum((0, 1))).sum()


def test_indicators_do_not_count_against_a_groups_continuous_values():
    target = target_of(dose_response())
    groups = Groups.find(target)
    assert groups.sets[0].members.shape == (N_PEOPLE, 4)
    points = np.repeat(point_at(target, mean=0.4, scale=np.log(0.7)), 4, 0)
    rng = np.random.default_rng(0)
    groups.tune(points, rng, 1e-4)
    corrected = groups.marginal(points) + groups.draw(points, rng)[1]
    assert corrected == pytest.approx(dose_response_likelihood(0.4, 0.7), abs=1e-3)


@pytest.mark.parametrize("scale", [2.0, 0.7, 0.08, 0.01, 0.001])
def test_a_table_serves_wide_and_narrow_priors(scale):
    target = target_of(dose_response())
    table = TabulatedGroups.find(target)
    point = point_at(target, mean=0.4, scale=np.log(scale))
    assert table.marginal(point) == pytest.approx(dose_response_likelihood(0.4, scale), abs=1e-4)


@pytest.mark.parametrize("scale", [0.7, 0.01])
def test_draws_from_a_table(scale):
    target = target_of(dose_response())
    table = TabulatedGroups.find(target)
    point = point_at(target, mean=0.4, scale=np.log(scale))
    drawn, log_weights = table.quick_draw(np.repeat(point, 640, 0), np.random.default_rng(0))
    assert np.abs(log_weights).max() < 1e-3
    values = target.constrain(drawn)
    guessing, masses, ceiling = dose_response_masses(0.4, scale)
    totals = guessing + masses.sum((0, 1))
    np.testing.assert_allclose(values["guesses"].mean(0), guessing / totals, atol=0.07)
    noise = (values["ceiling"] - 0.4 - 0.5 * values["kind"]) / scale
    for power in (1, 2):
        moments = ((ceiling - [[0.4], [0.9]]) / scale)[..., None] ** power
        expected = (guessing * (power - 1) + (masses * moments).sum((0, 1))) / totals
        assert (noise**power).mean() == pytest.approx(expected.mean(), abs=0.06)


def test_shifted_tables_correct_the_error_at_a_kink():
    target = target_of(dose_response(clipped=True))
    table = TabulatedGroups.find(target)
    points = np.repeat(point_at(target, mean=0.6, scale=np.log(0.3)), 150, 0)
    estimates = table.marginal(points) + table.draw(points, np.random.default_rng(0))[1]
    error = np.log(np.exp(estimates - dose_response_likelihood(0.6, 0.3, clipped=True)).mean())
    assert abs(error) < 4 * stats.sem(estimates)


def test_a_table_gives_no_value_where_it_cannot_resolve_the_prior():
    target = target_of(dose_response())
    points = np.vstack([point_at(target, scale=np.log(each)) for each in (1e-9, 1.0, 1e5)])
    assert np.isnan(TabulatedGroups.find(target).marginal(points)).tolist() == [True, False, True]


def test_a_table_declines_sharp_likelihoods_and_priors_that_differ():
    target = target_of(dose_response(trials=10**5))
    with pytest.raises(UnsuitableError, match="No one lattice"):
        TabulatedGroups.find(target).marginal(target.start[None])
    assert not TabulatedGroups.find(target_of(dose_response(covariate=np.arange(N_PEOPLE) / 9)))


def test_the_evidence_from_a_table(check, integrate, monkeypatch):
    monkeypatch.setattr(choice, "ELIMINATIONS", [TabulatedGroups])
    likelihood = np.vectorize(dose_response_likelihood)
    truth = integrate(lambda mean: stats.norm.logpdf(mean) + likelihood(mean, 0.6), (-3, 5, 50))
    assert "from a table" in check(dose_response(scale=0.6), truth).description
