"""One-step predictives with latent values integrated out, against dense algebra and grids."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

from bayesevidence import EvidenceWarning
from bayesevidence.graph.program import Program
from bayesevidence.models.problem import read_model
from bayesevidence.sequential import prequential, safe_bayes
from bayesevidence.sequential.filters import gaussian
from bayesevidence.sequential.filters.collapsed import Collapsed, collapsed
from bayesevidence.sequential.steps import read_steps
from bayesevidence.settings import Settings

RNG = np.random.default_rng(0)
N, GROUPS = 48, 14
GROUP, X, Y = RNG.permutation(N) % GROUPS, RNG.normal(size=N), RNG.normal(size=N)
COUNTS = RNG.poisson(np.exp(RNG.normal(size=GROUPS))[GROUP])
INDICATORS, WIDE = np.eye(GROUPS)[GROUP], RNG.normal(size=(N, 60))
TIED = RNG.integers(20, size=N)


def steps_of(model, order=None, potentials=None):
    rng = np.random.default_rng(0)
    problem = read_model(model, rng, potentials=potentials)
    return collapsed(
        problem, read_steps(problem, order), Settings().job(problem, rng, target=problem.target)
    )


def scores_at(steps, taus, rate, start=0):
    points = np.tile(steps.target.start, (len(taus), 1))
    points[:, steps.target.coordinates] = np.log(taus)[:, None]
    return np.array(Program(steps.at(rate).scores(start, steps.count))(points))


def intercepts(tau):
    mean = pm.Normal("effect", pm.Normal("mu", 1, 2), tau, shape=GROUPS)[GROUP]
    return mean, lambda t: (1, 4 + t**2 * INDICATORS @ INDICATORS.T)


def slopes(tau):
    a, b = (pm.Normal(name, shape=GROUPS)[GROUP] for name in "ab")
    same, products = INDICATORS @ INDICATORS.T, np.outer(X, X)
    mean = a + (tau * b + pm.Normal("slope")) * X
    return mean, lambda t: (0, same + (t**2 * same + 1) * products)


def walk(tau):
    level = pm.GaussianRandomWalk("level", 0, tau, init_dist=pm.Normal.dist(), steps=GROUPS - 1)
    return level[GROUP], lambda t: (0, 1 + t**2 * np.minimum.outer(GROUP, GROUP))


def wide(tau):
    mean = pm.Normal("level", 0, 3) + WIDE @ pm.Normal("beta", 0, tau, shape=60)
    return mean, lambda t: (0, 9 + t**2 * WIDE @ WIDE.T)


def gaussian_scores(mean, covariance, noise, step, rate):
    """Condition on one step after another."""
    mean, scores = mean + np.zeros(N), []
    for now in (step == each for each in np.unique(step)):
        residual, within = Y[now] - mean[now], covariance[np.ix_(now, now)]
        total = within + np.eye(now.sum()) * noise**2 / rate
        marginal = stats.multivariate_normal.logpdf(residual, cov=total)
        marginal += now.sum() * ((1 - rate) * np.log(2 * np.pi * noise**2) - np.log(rate)) / 2
        expected = stats.norm.logpdf(residual, 0, noise).sum() - within.trace() / noise**2 / 2
        scores.append((marginal / rate, expected))
        gain = np.linalg.solve(total, covariance[now]).T
        mean, covariance = mean + gain @ residual, covariance - gain @ covariance[now]
    return np.transpose(scores)


@pytest.mark.parametrize("route", [gaussian.Banded, gaussian.Dense])
@pytest.mark.parametrize("latent", [intercepts, slopes, walk, wide])
def test_gaussian_blocks(latent, route, monkeypatch):
    monkeypatch.setattr(gaussian.Block, "cheaper_route", lambda *arguments: route)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        mean, moments = latent(tau)
        pm.Normal("y", mean, 0.5 + tau, observed=Y)
    taus = np.array([0.5, 0.51, 0.01, 2.0, 30.0])
    for order, rate, start in (np.arange(N), 1.0, 0), (TIED, 0.3, 4):
        truth = np.stack([gaussian_scores(*moments(t), 0.5 + t, order, rate) for t in taus], 1)
        found = scores_at(steps_of(model, order), taus, rate, start)
        np.testing.assert_allclose(found, truth[..., start:], rtol=1e-7)


def group_scores(log_prior, table, step, rate):
    """From the same nodes for every group, and a table of nodes by observations."""
    weights, scores = np.tile(special.log_softmax(log_prior), (GROUPS, 1)), []
    for now in (step == each for each in np.unique(step)):
        added = INDICATORS[now].T @ table[:, now].T
        gain = special.logsumexp(weights + rate * added, axis=1).sum() / rate
        scores.append((gain, np.sum(np.exp(weights) * added)))
        weights = special.log_softmax(weights + rate * added, axis=1)
    return np.transpose(scores)


def poisson_groups():
    with pm.Model() as model:
        effect = pm.Normal("effect", 0, pm.Uniform("tau", 0.2, 2), shape=GROUPS)
        pm.Poisson("y", pm.math.exp(effect[GROUP]), observed=COUNTS)
    return model


def poisson_scores(tau, rate):
    z = np.linspace(-8, 8, 401)
    table = stats.poisson.logpmf(COUNTS, np.exp(tau * z[:, None]))
    return group_scores(-(z**2) / 2, table, np.arange(N), rate)


@pytest.mark.parametrize("kind", ["heavy tails", "pairs", "labels"])
def test_groups(kind):
    z = np.linspace(-7, 7, 71)
    with pm.Model() as model:
        tau = pm.HalfNormal("tau")
        if kind == "heavy tails":
            u, z = pm.StudentT("u", 4, sigma=tau, shape=GROUPS)[GROUP], np.linspace(-99, 99, 4001)
            log_prior, mean = stats.t.logpdf(z, 4), 1.5 * z[:, None]
        elif kind == "pairs":
            u = (
                pm.Normal("a", shape=GROUPS)[GROUP]
                + pm.Normal("b", 0, tau, shape=GROUPS)[GROUP] * X
            )
            a, b = (each.reshape(-1, 1) for each in np.meshgrid(z, z))
            log_prior, mean = -(a**2 + b**2).ravel() / 2, a + 1.5 * b * X
        else:
            u = tau * pm.Categorical("label", [0.2, 0.5, 0.3], shape=GROUPS)[GROUP]
            log_prior, mean = np.log([0.2, 0.5, 0.3]), 1.5 * np.arange(3)[:, None]
        pm.Logistic("y", u, 1, observed=Y)
    table = stats.logistic.logpdf(Y, mean)
    for order, rate, start in (np.arange(N), 1.0, 0), (TIED, 0.3, 4):
        found = scores_at(steps_of(model, order), np.full(32, 1.5), rate, start).mean(1)
        np.testing.assert_allclose(
            found, group_scores(log_prior, table, order, rate)[:, start:], atol=0.02
        )


@pytest.fixture(scope="module")
def on_a_grid():
    """At each rate, the running log evidence and each step's expected log likelihood."""
    taus, results = np.linspace(0.2, 2, 41)[:-1] + 0.0225, {}
    for rate in (1, 0.3):
        gains, expected = np.stack([poisson_scores(tau, rate) for tau in taus], 1)
        path = np.cumsum(np.pad(rate * gains, ((0, 0), (1, 0))), axis=1)
        means = (special.softmax(path, axis=0)[:, :-1] * expected).sum(0)
        results[rate] = special.logsumexp(path, axis=0)[1:] - np.log(taus.size), means
    return results


def test_a_pass_over_the_other_parameters(on_a_grid):
    result, (cumulative, expected) = prequential(poisson_groups(), random_seed=0), on_a_grid[1]
    assert result.reliable and result.diagnostics["n_redraws"] < 6
    assert np.all(np.abs(result.cumulative - cumulative) < 4 * result.cumulative_mcse + 1e-3)
    assert result.mcse < 0.002
    assert np.all(np.abs(result.expected_log_likelihood - expected) < 5 * result.expected_mcse)


@pytest.mark.filterwarnings("ignore:The losses at rates")  # They differ by about two errors.
def test_safe_bayes_tempers_before_integrating(on_a_grid):
    safe = safe_bayes(poisson_groups(), rates=[1, 0.3], n_unscored=0, random_seed=0)
    truth = [-on_a_grid[rate][1].sum() for rate in (1, 0.3)]
    assert np.all(np.abs(safe.losses["r-log"] - truth) < 4 * safe.losses_mcse["r-log"] + 0.01)


def test_groups_that_share_nothing():
    with pm.Model() as model:
        pm.Poisson("y", pm.LogNormal("rate", shape=GROUPS)[GROUP], observed=COUNTS)
        pm.Normal("x", observed=X)
    result = prequential(model, random_seed=0)
    truth = poisson_scores(1.0, 1.0)[0] + stats.norm.logpdf(X)
    np.testing.assert_allclose(result.log_predictive, truth, atol=2e-3)


def test_values_whose_prior_is_reweighted_stay_in_the_particles():
    with poisson_groups() as model:
        pm.Potential("pull", -(model["effect"] ** 2))
    assert not isinstance(steps_of(model, potentials={"pull": "prior"}), Collapsed)


@pytest.mark.parametrize(("width", "left"), [(10, ["tau"]), (1e6, ["tau", "mu"])])
def test_a_mean_too_vague_to_factor_stays_in_the_particles(width, left):
    with pm.Model() as model:
        tau = pm.Uniform("tau", 0.01, 0.0101)
        effect = pm.Normal("effect", pm.Normal("mu", 0, width), tau, shape=GROUPS)
        pm.Normal("y", effect[GROUP], 1, observed=Y)
    assert [each.name for each in steps_of(model).target.variables] == left


def test_a_prior_that_the_lattice_cannot_cover_warns(monkeypatch):
    monkeypatch.setattr("bayesevidence.sequential.filters.groups.MAX_RADIUS", 9)
    with pm.Model() as model:
        pm.Logistic("y", pm.Normal("level", 0, 100, shape=GROUPS)[GROUP], 1, observed=Y)
    with pytest.warns(EvidenceWarning, match="level is too much wider"):
        assert not prequential(model, random_seed=0).reliable


def test_a_wall_within_each_group_leaves_no_bias():
    with pm.Model() as model:
        top = pm.Gamma("top", 2, pm.HalfNormal("tau"), shape=GROUPS)
        pm.Uniform("y", 0, top[GROUP], observed=np.abs(Y))
    highest, counts = (np.abs(Y)[:, None] * INDICATORS).max(0), INDICATORS.sum(0).astype(int)
    truth = np.log(special.expn(counts - 1, highest) * highest ** (2.0 - counts)).sum()
    ratios = np.exp(scores_at(steps_of(model), np.ones(2000), 1.0)[0].sum(1) - truth)
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.05
