"""The normalising flow: its calculus, and its evidences against separate sums."""

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.integrand import Integrand
from bayesevidence.models.problem import read_model
from bayesevidence.modes.coordinates import Coordinates
from bayesevidence.numerics import flow, gaussian_fit
from bayesevidence.numerics.newton import jacobian

QUIET = {"random_seed": 0, "progressbar": False}


def funnel(theta):
    """A normalised density whose first coordinate is the log scale of the others."""
    log_scale, rest = theta[:, :1], theta[:, 1:] * np.exp(-theta[:, :1])
    values = stats.norm.logpdf(log_scale, 0, 0.7)[:, 0] + (stats.norm.logpdf(rest) - log_scale).sum(
        1
    )
    own = -log_scale / 0.49 + (rest**2 - 1).sum(1, keepdims=True)
    return values, np.hstack([own, -rest * np.exp(-log_scale)])


@pytest.fixture(scope="module")
def learned():
    found = flow.Flow(np.full(6, 0.5), np.eye(6) + 0.2, np.array([0, 3]))
    found.learn(funnel, 400, 64, True, np.random.default_rng(0))
    return found


def test_the_volume_and_the_gradient_match_differences(learned):
    for z in np.random.default_rng(1).normal(0, 1.5, (4, 6)):
        slopes = jacobian(lambda x: learned(x)[0], z, np.eye(6), 1e-6)
        assert learned(z[None])[1][0] == pytest.approx(np.linalg.slogdet(slopes)[1], abs=1e-6)
        rises = jacobian(lambda x: learned.pulled_back(funnel, x)[0], z, np.eye(6), 1e-6)
        np.testing.assert_allclose(learned.pulled_back(funnel, z[None])[1][0], rises, atol=1e-5)


def test_each_layer_lifts_a_gradient_by_its_inverse_transpose(learned):
    rng = np.random.default_rng(2)
    x, slopes = rng.normal(size=(2, 6, 1))
    for layer in learned._layers:
        matrix = jacobian(lambda v, f=layer: f(v.T.copy()).outputs.T, x[:, 0], np.eye(6), 1e-6)
        np.testing.assert_allclose(matrix @ layer(x).learn(slopes, 0.0), slopes, atol=1e-6)


def test_a_funnel_is_learned(learned):
    z = np.random.default_rng(3).normal(size=(4000, 6))
    log_weights = learned.pulled_back(funnel, z)[0] - stats.norm.logpdf(z).sum(1)
    assert log_weights.var() < 0.1
    assert special.logsumexp(log_weights) - np.log(4000) == pytest.approx(0, abs=0.02)


def test_gradients_are_matched_from_far_off():
    rng = np.random.default_rng(0)
    root = np.tril(rng.normal(size=(12, 12))) * 0.3 + np.diag(np.geomspace(0.5, 20, 12))
    truth = stats.multivariate_normal(np.arange(12), root @ root.T)

    def f(x):
        return truth.logpdf(x), np.linalg.solve(truth.cov, (truth.mean - x).T).T

    found = gaussian_fit.matched(f, gaussian_fit.Match(np.zeros(12), 0.01 * np.eye(12)), rng)
    whitened = np.linalg.solve(root, found.root)
    np.testing.assert_allclose(whitened @ whitened.T, np.eye(12), atol=0.1)
    assert found.level == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize("joint", [False, True])
def test_gradients_pass_through_non_centring_and_vague_tails(joint):
    with pm.Model() as model:
        scale = pm.Gamma("precision", 0.01, 0.01) ** 0.5
        if joint:
            x = pm.GaussianRandomWalk("x", sigma=scale, init_dist=pm.Normal.dist(), shape=5)
        else:
            x = pm.StudentT("x", nu=5, mu=pm.Normal("mean"), sigma=scale, shape=5)
        pm.Logistic("y", x, 1, observed=[1.0, 0.0, 2.0, -1.0, 0.5])
    rng = np.random.default_rng(0)
    integrand = Integrand(read_model(model, rng).target)
    with np.errstate(all="ignore"):
        Coordinates(integrand)
    assert len(integrand.maps) == 2
    point = rng.normal(0, 0.5, integrand.dim)
    values, gradients = integrand.with_gradient(point[None])
    assert values == pytest.approx(integrand(point[None]))
    rises = jacobian(integrand, point, np.eye(integrand.dim), 1e-5)
    np.testing.assert_allclose(gradients[0], rises, atol=1e-4)


def lasso(n_slopes):
    """Orthogonal columns hide from the planner that each slope can be integrated alone."""
    rng = np.random.default_rng(0)
    design = 4 * np.linalg.qr(rng.normal(size=(2 * n_slopes, n_slopes)))[0]
    y = design @ rng.laplace(0, 0.5, n_slopes) + rng.normal(size=2 * n_slopes)
    with pm.Model() as model:
        slopes = pm.Laplace("slopes", 0, pm.HalfNormal("scale"), shape=n_slopes)
        pm.Normal("y", design @ slopes, observed=y)
    scales = np.linspace(0.05, 2, 400)[:, None]
    pulls = design.T @ y
    halves = (
        (a := (side * pulls - 1 / scales) / 4) ** 2 / 2 + special.log_ndtr(a) for side in (1, -1)
    )
    each = np.logaddexp(*halves) + np.log(np.sqrt(2 * np.pi) / (8 * scales))
    logs = each.sum(1) + stats.halfnorm.logpdf(scales[:, 0]) + stats.norm.logpdf(y).sum()
    return model, special.logsumexp(logs, b=1.95 / 399)


@pytest.mark.parametrize("n_slopes", [20, 120])
def test_the_lasso(n_slopes, check):
    assert "flow" in check(*lasso(n_slopes), 0.03).description


def test_annealing_leaves_the_estimate_as_it_is(check, monkeypatch):
    monkeypatch.setattr("bayesevidence.backends.flow.MOST_VARIANCE", 0.0)
    assert "annealed" in check(*lasso(20), 0.03, method="flow").description


def test_annealing_that_cannot_finish_stops_early(monkeypatch):
    monkeypatch.setattr("bayesevidence.backends.flow.MOST_VARIANCE", 0.0)
    monkeypatch.setattr("bayesevidence.backends.flow.ANNEALED_VARIANCE", 1e-9)
    with pytest.raises(be.EvidenceError, match=r"Annealing .* needs more `effort`"):
        be.evidence(lasso(20)[0], method="flow", effort=0.04, **QUIET)


def test_unequal_modes_are_refused():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("root", 0.3, 2, shape=4) ** 2, 0.3, observed=np.full(4, 4.0))
    with pytest.raises(be.EvidenceError, match="single mode"):
        be.evidence(model, method="flow", marginalize=False, **QUIET)
