"""Prequential evidence of PyMC models, against closed forms and grids."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.numerics.sample import WeightedSample
from bayesevidence.sequential import mixability_gap, prequential
from bayesevidence.sequential.population import best_redrawn

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(90), RNG.normal(size=(90, 2))])
Y = X @ [1.0, 0.5, 0.0] + RNG.normal(size=90)


def regression(centred=True):
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 3, 2))
        if centred:
            beta = pm.Normal("beta", 0, 2 * sigma, shape=3)
        else:
            beta = 2 * sigma * pm.Normal("z", shape=3)
        pm.Normal("y", X @ beta, sigma, observed=Y)
    return model


def exact_regression():
    family = be.sequential.ConjugateRegression(
        X[:, 1:], Y, prior_variance=4, noise_shape=3, noise_scale=2, models="full"
    )
    return family.prequential()[2]


def on_a_grid(log_prior, log_likelihood):
    """Running log evidence, from a grid's prior weights and a grid-by-observations table."""
    joint = special.log_softmax(log_prior)[:, None] + np.cumsum(log_likelihood, axis=1)
    return special.logsumexp(joint, axis=0)


def assert_within_error(result, cumulative):
    assert result.reliable
    assert np.all(np.abs(result.cumulative - cumulative) < 5 * result.cumulative_mcse + 2e-3)
    assert result.cumulative_mcse.max() <= 0.1


@pytest.mark.parametrize("centred", [True, False])
def test_conjugate_regression_is_exact(centred):
    result, truth = prequential(regression(centred), random_seed=0), exact_regression()
    assert (result.method, result.kind, result.mcse) == ("conjugate", "exact", 0)
    np.testing.assert_allclose(result.log_predictive, truth.log_predictive, atol=1e-8)
    np.testing.assert_allclose(result.expected_log_likelihood, truth.expected_log_likelihood)
    np.testing.assert_array_equal(result.observed, Y)
    assert result.data == truth.data


@pytest.mark.parametrize(("slope", "offset", "noise"), [(0, 1e6, 1), (10, 0, 0.01)])
def test_data_far_larger_than_their_noise_stay_exact(slope, offset, noise):
    year = np.linspace(1950, 2020, 90)
    y = offset + slope * year + noise * Y
    with pm.Model() as model:
        sigma = pm.math.sqrt(pm.InverseGamma("variance", 0.01, 0.01))
        beta = pm.Normal("beta", 0, 1e6 * sigma, shape=2)
        pm.Normal("y", beta[0] + beta[1] * year, sigma, observed=y)
    result = prequential(model, random_seed=0)
    truth = be.sequential.ConjugateRegression(
        year, y, prior_variance=1e12, noise_shape=0.01, noise_scale=0.01
    ).prequential()[1]
    assert result.kind == "exact"
    np.testing.assert_allclose(result.log_predictive, truth.log_predictive, atol=1e-5)


def test_groups_with_their_own_conjugate_variances_are_exact():
    group = np.arange(12) % 2
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 2, shape=2)
        mean = pm.Normal("mean", 0, tau=tau, shape=2)
        pm.Normal("y", mean[group], tau=tau[group], observed=Y[:12])
    result = prequential(model, random_seed=0)

    def log_evidence(y):
        return stats.multivariate_t(shape=(np.eye(y.size) + 1) * 2 / 3, df=6).logpdf(y)

    truth = [log_evidence(Y[:n:2]) + log_evidence(Y[1:n:2]) for n in range(2, 13)]
    assert result.kind == "exact"
    np.testing.assert_allclose(result.cumulative[1:], truth)


def test_particles_match_the_closed_form_with_honest_errors():
    truth, model = exact_regression(), regression()
    results = [prequential(model, method="smc", random_seed=seed) for seed in range(4)]
    scores = [(r.log_predictive - truth.log_predictive) / r.term_mcse for r in results]
    assert 0.6 < np.std(scores) < 1.6
    for result in results:
        assert (result.method, result.kind) == ("smc", "estimate")
        assert_within_error(result, truth.cumulative)
        assert mixability_gap(result) == pytest.approx(mixability_gap(truth), rel=0.1)


@pytest.mark.parametrize("method", ["auto", "smc"])
def test_rows_with_equal_times_are_one_step(method):
    when = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(90)[::-1] // 10, "D")
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 2, 3), 1.5, observed=Y)
    result = prequential(model, order=when, method=method, random_seed=0)
    truth = [
        stats.multivariate_normal.logpdf(Y[-n:], np.full(n, 2), 9 + 2.25 * np.eye(n))
        for n in range(10, 91, 10)
    ]
    assert_within_error(result, truth)
    first = stats.norm.logpdf(Y[-10:], 2, 1.5).sum() - 10 * 9 / 2.25 / 2
    assert result.expected_log_likelihood[0] == pytest.approx(first, rel=0.1)
    np.testing.assert_array_equal(result.observed[:10], Y[-10:])


def test_counts_and_categories_side_by_side_are_exact():
    counts, kinds, group = np.array([3, 0, 7, 2]), np.array([2, 2, 0, 1]), np.array([0, 1, 0, 1])
    with pm.Model() as model:
        pm.Poisson("counts", pm.Gamma("rate", 2, 1, shape=2)[group], observed=counts)
        pm.Categorical("kinds", pm.Dirichlet("p", np.ones(3)), observed=kinds)
    result = prequential(model, random_seed=0)
    truth = stats.nbinom.pmf(counts, [2, 2, 5, 2], [1 / 2, 1 / 2, 2 / 3, 2 / 3])
    assert result.method == "conjugate"
    np.testing.assert_allclose(np.exp(result.log_predictive), truth * [1 / 3, 2 / 4, 1 / 5, 1 / 6])
    digammas = special.digamma([2, 1, 3]) @ [3, 1, -1]
    assert result.expected_log_likelihood[0] == pytest.approx(digammas - 2 - np.log(6))


def test_a_vague_prior_and_an_outlier_are_taken_in_fractions():
    y = np.r_[Y[:15], 14.0, Y[15:25]]
    with pm.Model() as model:
        pm.Logistic("y", pm.Laplace("mu", 0, 1e4), 0.5, observed=y)
    grid = np.linspace(-12, 14, 4001)
    truth = on_a_grid(0 * grid, stats.logistic.logpdf(y, grid[:, None], 0.5)) + np.log(26 / 2e4)
    assert_within_error(prequential(model, random_seed=0), truth)


def test_unbounded_discrete_parameters_are_moved(monkeypatch):
    # With no fresh draws allowed, every renewal falls back on Markov moves.
    monkeypatch.setattr("bayesevidence.backends.importance.DEFAULT_UP_TO", -1)
    y = np.array([9, 12, 8, 11, 10, 13])
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 30), 0.5, observed=y)
    result, n = prequential(model, random_seed=0), np.arange(200)
    assert result.diagnostics["n_moves"] > 0
    truth = on_a_grid(stats.poisson.logpmf(n, 30), stats.binom.logpmf(y, n[:, None], 0.5))
    assert_within_error(result, truth)


def test_an_observation_that_only_the_far_tail_allows():
    y = np.array([0.5, 0.9, 0.7, 14.0, 3.0])
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Exponential("top", 1), observed=y)
    highest, n = np.maximum.accumulate(y), np.arange(1, 6)
    truth = np.log(special.expn(n, highest) * highest ** (1.0 - n))
    assert_within_error(prequential(model, random_seed=0), truth)


@pytest.mark.parametrize("kind", ["ar", "walk", "gaussian process"])
def test_series_are_split_into_conditionals(kind):
    y, grid = Y[:12], np.linspace(0.5, 3, 2001)[:, None]
    start, first = pm.Normal.dist(0, 2), np.full(grid.shape, stats.norm.logpdf(y[0], 0, 2))
    with pm.Model() as model:
        sigma = pm.Uniform("sigma", 0.5, 3)
        if kind == "ar":
            pm.AR("y", [0.3, 0.5], sigma, constant=True, init_dist=start, observed=y)
            table = np.hstack([first, stats.norm.logpdf(y[1:], 0.3 + 0.5 * y[:-1], grid)])
        elif kind == "walk":
            pm.GaussianRandomWalk("y", 0.1, sigma, init_dist=start, observed=y)
            table = np.hstack([first, stats.norm.logpdf(np.diff(y), 0.1, grid)])
        else:
            correlation = 0.6 ** np.abs(np.arange(12) - np.arange(12)[:, None])
            pm.MvNormal("y", 0, sigma**2 * correlation, observed=y)
            later = stats.norm.logpdf(y[1:], 0.6 * y[:-1], 0.8 * grid)
            table = np.hstack([stats.norm.logpdf(y[0], 0, grid), later])
    assert_within_error(prequential(model, random_seed=0), on_a_grid(0 * grid[:, 0], table))


def test_a_longer_autoregression_scores_its_first_values_first():
    y = Y[:7]
    with pm.Model() as model:
        pm.AR("y", [0.4, -0.2], 0.9, init_dist=pm.Laplace.dist(0, [1, 2]), observed=y)
    later = stats.norm.logpdf(y[2:], 0.4 * y[1:-1] - 0.2 * y[:-2], 0.9)
    truth = np.r_[stats.laplace.logpdf(y[:2], 0, [1, 2]), later]
    np.testing.assert_allclose(prequential(model).log_predictive, truth)


def test_a_series_in_another_order_never_sees_its_future():
    y, when = Y[:8], np.array([3, 0, 7, 1, 6, 2, 5, 4])
    covariance = 0.8 ** np.abs(when - when[:, None])
    with pm.Model() as joint:
        pm.MvNormal("y", 0, covariance, observed=y)
    by_time = y[np.argsort(when)]
    truth = stats.norm.logpdf(by_time, np.r_[0, 0.8 * by_time[:-1]], np.r_[1, np.full(7, 0.6)])
    np.testing.assert_allclose(prequential(joint, order=when).log_predictive, truth)
    with pm.Model() as walk:
        pm.GaussianRandomWalk("y", init_dist=pm.Normal.dist(), observed=y)
    with pytest.raises(ValueError, match="another order"):
        prequential(walk, order=when)


def test_the_prior_is_normalised_and_potentials_are_scored():
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("positive", pm.math.switch(mu > 0, 0, -np.inf))
        pm.Potential("data", pm.logp(pm.Normal.dist(mu), Y[:8]).sum())
    result = prequential(
        model, potentials={"positive": "prior", "data": "likelihood"}, random_seed=0
    )
    grid = np.arange(0.0005, 8, 0.001)
    truth = on_a_grid(-(grid**2) / 2, stats.norm.logpdf(Y[:8], grid[:, None]))
    assert_within_error(result, truth)
    assert result.observed is None


def test_named_models_feed_switching_and_can_be_saved(tmp_path):
    with pm.Model() as fixed:
        pm.Normal("y", 1, 1, observed=Y)
    results = prequential({"fixed": fixed, "regression": regression()}, random_seed=0)
    np.testing.assert_allclose(results["fixed"].log_predictive, stats.norm.logpdf(Y, 1))
    assert be.sequential.switch(results).selected == "regression"
    be.save(results["regression"], tmp_path / "terms.nc")
    assert be.load(tmp_path / "terms.nc").log_evidence == results["regression"].log_evidence


def test_a_mass_is_never_set_against_a_density():
    with pm.Model() as mass:
        pm.Poisson("y", 2, observed=[1, 3])
    with pm.Model() as density:
        pm.Normal("y", 2, observed=[1, 3])
    with pytest.raises(be.EvidenceError, match="mass"):
        prequential({"mass": mass, "density": density})
    with pytest.raises(be.EvidenceError, match="mass"):
        be.sequential.switch([prequential(mass), prequential(density)])


def test_errors_name_the_cause():
    with pm.Model() as whole:
        pm.Multinomial("y", 6, pm.Dirichlet("p", np.ones(3)), observed=[1, 2, 3])
    with pytest.raises(be.EvidenceError, match="does not split"):
        prequential(whole)
    with pm.Model() as impossible:
        pm.Uniform("y", 0, pm.Uniform("top", 1, 2), observed=[0.5, 0.7, 3.0])
    for options, message in [
        ({}, "Observation 3 has zero probability"),
        ({"method": "bridge"}, "Unknown method"),
        ({"order": [1, 2]}, "3 rows"),
        ({"order": {"z": [1, 2, 3]}}, "order names"),
        ({"order": [1, np.nan, 3]}, "missing"),
        ({"order": ["9 May", "10 May", "1 June"]}, "numbers, dates"),
    ]:
        with pytest.raises(be.EvidenceError, match=message):
            prequential(impossible, random_seed=0, **options)


def test_modes_that_appear_with_later_data_are_found():
    # Sorted rows: the second cluster arrives only after the first has been learned.
    y = np.r_[Y[:12] / 3 - 4, Y[12:24] / 3 + 4]
    with pm.Model() as model:
        pm.NormalMixture("y", [0.3, 0.7], pm.Normal("mu", 0, 3, shape=2), 0.5, observed=y)
    grid = np.linspace(-12, 12, 301)
    each = stats.norm.logpdf(y, grid[:, None], 0.5)
    table = np.logaddexp(np.log(0.3) + each[:, None], np.log(0.7) + each).reshape(-1, y.size)
    truth = on_a_grid(-np.add.outer(grid**2, grid**2).ravel() / 18, table)
    assert_within_error(prequential(model, random_seed=0), truth)


def test_a_total_that_disagrees_with_the_evidence_warns(monkeypatch):
    def with_half_the_mass(*args):
        fresh = best_redrawn(*args)
        return fresh and WeightedSample(fresh.points, fresh.log_weights - np.log(2))

    monkeypatch.setattr("bayesevidence.sequential.particles.best_redrawn", with_half_the_mass)
    with pytest.warns(be.EvidenceWarning, match="total differs"):
        assert not prequential(regression(), method="smc", random_seed=0).reliable


def test_group_effects_match_the_marginal_normal():
    group = np.arange(24) // 4
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.Uniform("tau", 0, 3), shape=6)
        pm.Normal("y", effect[group], observed=Y[:24])
    same = group[:, None] == group
    roots = np.linalg.cholesky(np.eye(24) + np.arange(0.005, 3, 0.01)[:, None, None] ** 2 * same)
    table = stats.norm.logpdf(np.linalg.solve(roots, Y[:24])) - np.log(roots.diagonal(0, 1, 2))
    assert_within_error(prequential(model, random_seed=0), on_a_grid(np.zeros(300), table))


def test_the_gap_can_leave_out_the_first_steps():
    table = stats.norm.logpdf(Y[:20, None], [0, 1, 2])
    later = mixability_gap(table[5:], prior_probs=special.softmax(table[:5].sum(0)))
    assert mixability_gap(table, n_unscored=5) == pytest.approx(later)
    result = exact_regression()
    first = result.log_predictive[0] - result.expected_log_likelihood[0]
    assert mixability_gap(result, n_unscored=1) == pytest.approx(mixability_gap(result) - first)


def test_an_infinite_gap_is_not_reported_as_a_number():
    with pm.Model() as model:
        pm.Normal("y", 0, pm.HalfNormal("sigma"), observed=Y[:20])
    result, grid = prequential(model, random_seed=0), np.arange(0.005, 8, 0.01)[:, None]
    with pytest.raises(be.EvidenceError, match=r"n_unscored=[12] "):
        mixability_gap(result)
    table = stats.norm.logpdf(Y[:20, None], 0, grid.T)
    truth = mixability_gap(table, prior_probs=stats.norm.pdf(grid[:, 0]), n_unscored=3)
    assert mixability_gap(result, n_unscored=3) == pytest.approx(truth, rel=0.1)


@pytest.mark.filterwarnings("ignore::bayesevidence.EvidenceWarning")
@pytest.mark.parametrize("seed", [2, 3])
def test_totals_are_mended_where_particles_stay_at_an_old_level(seed):
    y = np.random.default_rng(2).normal(np.repeat([0, 8], [25, 40]))
    with pm.Model() as model:
        pm.StudentT("y", nu=4, mu=pm.Normal("level", 0, 10), sigma=1, observed=y)
    grid = np.arange(-50, 50, 0.01)[:, None]
    logs = stats.norm.logpdf(grid, 0, 10) + stats.t.logpdf(y - grid, 4).cumsum(1)
    found = be.sequential.prequential(model, random_seed=seed, progressbar=False)
    assert found.cumulative == pytest.approx(special.logsumexp(logs, 0, b=0.01), abs=0.05)
