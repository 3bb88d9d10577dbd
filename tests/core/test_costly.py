"""The short cuts that costly integrands take, each against the long way."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize, stats
from scipy.special import logsumexp

from bayesevidence.backends import bridge, kriging, surrogate
from bayesevidence.elimination.groups import Groups
from bayesevidence.graph import expr as ex
from bayesevidence.graph.gradient import gradient
from bayesevidence.graph.jacobian import TooDenseError, jacobian_products
from bayesevidence.graph.program import Program
from bayesevidence.models.problem import read_model
from bayesevidence.numerics import sinh_arcsinh
from bayesevidence.numerics.proposals import Mixture
from bayesevidence.numerics.quasi_newton import quasi_newton_ascent
from bayesevidence.planner import plans
from bayesevidence.planner.job import Chains
from bayesevidence.settings import Settings

RNG = np.random.default_rng(4)
SUBJECT, ITEM = (each.ravel() for each in np.indices((20, 10)))
X = RNG.normal(size=200)
Y = RNG.normal(size=20)[SUBJECT] + 0.5 * RNG.normal(size=10)[ITEM] + RNG.normal(size=200)


def predictor():
    chol = pm.LKJCholeskyCov("chol", n=2, eta=2, sd_dist=pm.Exponential.dist(1))[0]
    line = (chol @ pm.Normal("z", shape=(2, 20))).T
    item = pm.Normal("item", 0, pm.HalfNormal("item_sd"), shape=10)
    fixed = np.c_[np.ones(200), X] @ pm.Normal("b", shape=2)
    return fixed + line[SUBJECT, 0] + line[SUBJECT, 1] * X + item[ITEM]


LIKELIHOODS = {
    "normal": lambda eta: pm.Normal("y", eta, pm.HalfNormal("sd") * (1 + X**2), observed=Y),
    "logit": lambda eta: pm.Bernoulli("y", logit_p=eta, observed=Y > 0),
    "probit": lambda eta: pm.Bernoulli("y", pm.math.invprobit(eta), observed=Y > 0),
    "counts": lambda eta: pm.NegativeBinomial(
        "y", mu=pt.exp(eta), alpha=pm.HalfNormal("alpha"), observed=np.round(Y**2)
    ),
    "student": lambda eta: pm.StudentT("y", 4, mu=eta, observed=Y),
    "mixture": lambda eta: pm.NormalMixture("y", [0.8, 0.2], eta[:, None], [1, 3], observed=Y),
    "branches": lambda eta: pm.Normal("y", pt.switch(eta > 0, pt.sqrt(eta), eta), observed=Y),
    "a number as condition": lambda eta: pm.Normal("y", pt.switch(eta, 2 * eta, 0), observed=Y),
    "stacked": lambda eta: pm.Normal("y", pt.concatenate([eta[:50], eta[50:] ** 2]), observed=Y),
}


def slope_of(define):
    with pm.Model() as model:
        define()
    target = read_model(model, RNG).target
    inputs = [each.input for each in target.variables if each.family == "Normal"]
    return target, inputs, ex.concat(gradient([target.density], [ex.constant(1.0)], inputs))


@pytest.mark.parametrize("name", LIKELIHOODS)
def test_sparse_hessian_products_match_differences(name):
    rng = np.random.default_rng(0)
    target, inputs, slope = slope_of(lambda: LIKELIHOODS[name](predictor()))
    directions = rng.normal(size=(3, target.dim)) * (rng.random((3, target.dim)) < 0.3)
    directions *= np.isin(range(target.dim), np.r_[*(x.data for x in inputs)])
    values, which, places = jacobian_products(
        slope, {x: directions[:, x.data] for x in inputs}, 1e8
    )
    shape = (len(directions), slope.size)
    products = ex.reshape(ex.scatter(ex.take(values, which), places, shape[0] * shape[1]), shape)
    point = target.start + 0.4 * rng.normal(size=target.dim)
    up, down = (Program([slope])(point + step * directions)[0] for step in (1e-7, -1e-7))
    found = Program([products])(point[None])[0][0]
    np.testing.assert_allclose(found, (up - down) / 2e-7, rtol=1e-4, atol=1e-4)


def test_a_dense_hessian_is_declined():
    design = np.random.default_rng(0).normal(size=(200, 40))
    _, (x,), slope = slope_of(lambda: LIKELIHOODS["logit"](design @ pm.Normal("b", shape=40)))
    with pytest.raises(TooDenseError):
        jacobian_products(slope, {x: np.eye(40)}, 1e5)


def test_crossed_effects_against_their_covariance(check, integrate):
    a, b = (np.equal.outer(each, each) for each in (SUBJECT, ITEM))
    # A balanced design's two matrices share their eigenvectors.
    axes = np.linalg.eigh(a + np.pi * b)[1]
    first, second, y = np.diag(axes.T @ a @ axes), np.diag(axes.T @ b @ axes), axes.T @ Y

    def joint(s, t):
        sd = np.sqrt(1 + s[..., None] ** 2 * first + t[..., None] ** 2 * second)
        return (
            stats.norm.logpdf(y, 0, sd).sum(-1)
            + stats.halfnorm.logpdf(s)
            + stats.halfnorm.logpdf(t)
        )

    with pm.Model() as model:
        subject = pm.HalfNormal("s") * pm.Normal("subject", shape=20)[SUBJECT]
        pm.Normal(
            "y", subject + pm.Normal("item", 0, pm.HalfNormal("t"), shape=10)[ITEM], observed=Y
        )
    check(model, integrate(joint, (0, 4, 60), (0, 4, 60)))


def test_the_sinh_arcsinh_transform_inverts_and_has_the_right_jacobian():
    rng = np.random.default_rng(0)
    points = np.c_[np.log(np.abs(rng.normal(size=4000))), rng.laplace(size=4000)]
    fitted = sinh_arcsinh.IDENTITY.fitted(points, np.zeros(4000), np.arange(points.shape[1]))
    inside = fitted.inward(points)
    assert abs(stats.skew(inside[:, 0])) < 0.2 and stats.kurtosis(inside[:, 1]) < 3 / 2
    np.testing.assert_allclose(fitted.outward(inside.copy()), points, atol=1e-9)
    slopes = (fitted.inward(points + 1e-6) - fitted.inward(points - 1e-6)) / 2e-6
    np.testing.assert_allclose(
        fitted.inward_with_jacobian(points)[1], -np.log(slopes).sum(1), atol=1e-6
    )


def test_a_distant_sample_does_not_crush_the_proposal():
    points = 1e6 + 1e-6 * np.random.default_rng(0).laplace(size=(2000, 1))
    proposal = Mixture(np.zeros((1, 1)), np.ones((1, 1, 1)), np.ones(1))
    assert proposal.with_fitted_margins(points, np.zeros(2000)).scales.item() > 0.05


def separate_scales():
    """Five scales that may each be zero, with a posterior that factorises."""
    y, sd = Y[:30].reshape(6, 5), (np.arange(8000) + 0.5)[:, None, None] / 1000
    joint = stats.norm.logpdf(y, 0, np.hypot(1, sd)).sum(1) + stats.halfnorm.logpdf(sd[:, 0])
    with pm.Model() as model:
        pm.Normal("y", 0, pt.sqrt(1 + pm.HalfNormal("sd", shape=5) ** 2), observed=y)
    return model, (logsumexp(joint, 0) - np.log(1000)).sum()


def test_a_surrogate_leaves_the_error_honest():
    model, truth = separate_scales()
    job = Settings(marginalize=False).job(read_model(model, RNG), np.random.default_rng(0))
    runs = [plans.estimate(job, surrogate.ESTIMATOR) for _ in range(10)]
    scores = np.array([(run.log_evidence - truth) / run.mcse for run in runs])
    assert np.abs(scores).max() < 3.5 and abs(scores.mean()) < 1
    assert max(run.mcse for run in runs) < 0.01


def test_a_poor_surrogate_adds_no_bias(monkeypatch, check):
    marginal = surrogate.Surrogate.__call__
    monkeypatch.setattr(surrogate, "repays", lambda integrand: True)
    monkeypatch.setattr(
        surrogate.Surrogate,
        "__call__",
        lambda s, x: marginal(s, x) + 0.2 + 0.2 * np.sin(3 * x[:, 0]),
    )
    assert "surrogate" in check(*separate_scales(), within=0.03, marginalize=False).description


def test_a_laplace_correction_that_varies_with_the_scale(check, integrate):
    """Binary pairs, for which Laplace's error runs from nothing to over a nat."""
    y = np.random.default_rng(1).random((15, 2)) < np.random.default_rng(2).beta(1, 1, (15, 1))
    z, weights = np.polynomial.hermite_e.hermegauss(80)

    def joint(sd):
        chances = stats.logistic.cdf((sd[:, None] * z)[..., None, None] * (2 * y - 1)).prod(-1)
        return np.log(weights @ chances / weights.sum()).sum(-1) + stats.halfnorm.logpdf(sd)

    with pm.Model() as model, pytest.MonkeyPatch.context() as patch:
        pm.Bernoulli("y", logit_p=pm.Normal("u", 0, pm.HalfNormal("sd"), shape=(15, 1)), observed=y)
        patch.setattr(Groups, "find", lambda target: None)
        assert "Laplace" in check(model, integrate(joint, (0, 6, 60)), 0.03).description


def test_annealing_brings_a_short_fit_to_the_target():
    """Sixty skewed coordinates overlap little with any Gaussian. The draws are exact."""
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 1, 1, shape=60), observed=np.ones(60, int))
    rng = np.random.default_rng(0)
    chains = Chains(np.log(rng.gamma(2, 1 / 2, (2, 450, 60))))
    job = Settings(marginalize=False, target_error=0.025).job(
        read_model(model, rng), rng, chains=chains
    )
    assert bridge.bridge(replace(job, effort=1e-3), chains.points)[0].mcse > 0.035
    result = bridge.bridge(job, chains.points)[0]
    assert result.mcse < 0.025
    assert abs(result.log_evidence - 60 * np.log(1 / 4)) < 3 * result.mcse


def ridge():
    """Noise that may be zero, and trades off against the steps of a walk."""
    rng = np.random.default_rng(1)
    y = np.cumsum(rng.normal(0, 0.5, 150)) + rng.normal(0, 0.28, 150)
    with pm.Model() as model:
        step, noise = pm.HalfNormal("step"), pm.HalfNormal("noise")
        pm.Normal("y", np.tri(150) @ pm.Normal("moves", 0, step, shape=150), noise, observed=y)
    variances, axes = np.linalg.eigh(np.tri(150) @ np.tri(150).T)
    sds = (np.arange(100) + 0.5) / 100
    spreads = np.sqrt(sds[:, None, None] ** 2 * variances + sds[:, None] ** 2)
    priors = stats.halfnorm.logpdf(sds) - np.log(100)
    return model, logsumexp(
        stats.norm.logpdf(y @ axes, 0, spreads).sum(2) + priors + priors[:, None]
    )


def test_an_interpolant_follows_a_curved_plateau_with_few_points():
    model, truth = ridge()
    job = Settings().job(read_model(model, RNG), np.random.default_rng(0))
    job.modes  # noqa: B018
    before = job.integrand.n_evaluations
    runs = [next(kriging.run(job)) for _ in range(12)]
    scores = np.array([(run.log_evidence - truth) / run.mcse for run in runs])
    assert np.abs(scores).max() < 3 and abs(scores.mean()) < 1
    assert job.integrand.n_evaluations - before < 12 * 120


def test_the_prior_is_a_baseline_where_scales_may_vanish():
    model, _ = separate_scales()
    job = Settings(marginalize=False).job(read_model(model, RNG), np.random.default_rng(0))
    fit = surrogate.SurrogateFit(job)
    fit.learn()
    assert fit.baselines == ["prior"]


def test_quasi_newton_runs_reach_the_end_of_a_curved_valley():
    def rosenbrock(x):
        return -optimize.rosen(x.T), -np.array([optimize.rosen_der(each) for each in x])

    starts = np.random.default_rng(0).uniform(0, 3, (5, 12))
    ends, _ = quasi_newton_ascent(rosenbrock, starts, np.ones(12), tolerance=1e-6)
    np.testing.assert_allclose(ends, 1, atol=1e-2)
    ends, _ = quasi_newton_ascent(
        rosenbrock, starts, np.eye(12), has_arrived=lambda x: x[:, 0] > -9
    )
    assert (ends == starts).all()
