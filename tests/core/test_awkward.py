"""Inputs that have broken other tools, each with its right value."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import stats
from scipy.special import betaln, logsumexp

import bayesevidence as be

Y = np.array([0.9, -0.4, 1.6, 0.3, 1.1, -0.2])


def normal_mean(y, prior_sd=2.0, noise=1.0):
    """The evidence of y ~ N(mu, noise) with mu ~ N(0, prior_sd)."""
    n, spread = y.size, np.hypot(prior_sd, noise / np.sqrt(y.size))
    about_mean = stats.norm.logpdf(y, y.mean(), noise).sum() + np.log(2 * np.pi * noise**2 / n) / 2
    return about_mean + stats.norm.logpdf(y.mean(), 0, spread)


@pytest.mark.parametrize("options", [{}, {"method": "importance", "marginalize": False}])
class TestWithAndWithoutStructure:
    def test_log_likelihood_near_minus_a_million(self, options, check):
        y = np.random.default_rng(0).normal(1, 45, 1000)
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=y)
        assert check(model, normal_mean(y), **options).log_evidence < -9e5

    def test_scales_sixteen_orders_apart(self, options, check):
        with pm.Model() as model:
            pm.Normal("small", pm.Normal("a", 0, 2e-8), 1e-8, observed=Y * 1e-8)
            pm.Normal("large", pm.Normal("b", 0, 2e8), 1e8, observed=Y * 1e8)
        check(model, 2 * normal_mean(Y), **options)

    def test_very_vague_prior(self, options, check):
        with pm.Model() as model:
            pm.Normal("y", pm.Normal("mu", 0, 1e12), 1, observed=Y + 1e6)
        check(model, normal_mean(Y + 1e6, 1e12), **options)

    def test_posterior_piled_against_a_bound(self, options, check):
        with pm.Model() as model:
            pm.Binomial("y", 10**6, pm.Beta("p", 0.3, 0.3), observed=10**6)
        check(model, betaln(10**6 + 0.3, 0.3) - betaln(0.3, 0.3), 0.01, **options)

    def test_matrix_valued_parameter(self, options, check):
        with pm.Model() as model:
            mean = pm.MatrixNormal("mean", np.zeros((2, 3)), rowcov=np.eye(2) + 1, colcov=np.eye(3))
            pm.Normal("y", mean, 1, observed=Y.reshape(2, 3))
        truth = stats.multivariate_normal(cov=np.kron(np.eye(2) + 1, np.eye(3)) + np.eye(6)).logpdf(
            Y
        )
        check(model, truth, 0.01, **options)


@pytest.mark.parametrize(
    "observed",
    [
        np.insert(Y, [1, 4], np.nan),
        np.ma.masked_equal(np.insert(Y, [1, 4], -99), -99),
        pd.Series(np.insert(Y, [1, 4], np.nan)),
    ],
)
def test_missing_observations(observed, check):
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=observed)
    assert check(model, normal_mean(Y), 1e-8).data.size == 6


def test_missing_counts(check):
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        pm.Poisson("y", pm.Gamma("rate", 2, 3), observed=np.ma.masked_equal([4, -1, -1], -1))
    check(model, stats.nbinom.logpmf(4, 2, 0.75), 1e-6)


def test_missing_predictors(check):
    with pm.Model() as model, pytest.warns(pm.exceptions.ImputationWarning):
        x = pm.Normal("x", 0, 1, observed=[0.5, np.nan, np.nan])
        pm.Normal("y", 2 * x, 1, observed=Y[:3])
    truth = stats.norm.logpdf([0.5, *Y[:3]], [0, 1, 0, 0], [1, 1, 5**0.5, 5**0.5]).sum()
    check(model, truth, 1e-8)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "float32"])
def test_typed_data(dtype, check):
    y = np.array([100, 120, 90, 127], dtype)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 200), 15, observed=y)
    check(model, normal_mean(y.astype(float), 200, 15), 1e-6)


def test_data_containers_with_named_dimensions_in_a_nested_model(check):
    with pm.Model(coords={"row": range(6), "term": ["a"]}) as model, pm.Model("inner"):
        x = pm.Data("x", np.ones((6, 1)), dims=("row", "term"))
        mean = x @ pm.Normal("mu", 0, pm.Data("sd", 2.0), dims="term")
        pm.Normal("y", mean, 1, observed=pm.Data("seen", Y, dims="row"), dims="row")
    assert "inner::mu" in check(model, normal_mean(Y), 1e-8).description
    pm.set_data({"inner::seen": Y + 1, "inner::sd": 5.0}, model=model)
    check(model, normal_mean(Y + 1, 5), 1e-8)


def test_single_precision(check, integrate):
    with pytensor.config.change_flags(floatX="float32"), pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("mu"), sigma=pm.HalfNormal("sd"), observed=Y)

        def joint(mu, sd):
            likelihood = stats.t.logpdf(Y, 4, mu[..., None], sd[..., None]).sum(-1)
            return likelihood + stats.norm.logpdf(mu) + stats.halfnorm.logpdf(sd)

        check(model, integrate(joint, (-5, 5, 200), (0, 6, 200)), 1e-4)


@pytest.mark.filterwarnings("ignore:.* module is experimental")
def test_models_written_with_dims(check):
    import pymc.dims as pmd

    with pm.Model(coords={"row": range(6)}) as model:
        tau = pmd.Gamma("tau", alpha=2, beta=5)
        mean = pmd.Normal("mu", 0, tau**-0.5, dims="row")
        pmd.Normal("y", mean, tau**-0.5, observed=pmd.as_xtensor(Y, dims=("row",)), dims="row")
    check(model, stats.multivariate_t(shape=5 * np.eye(6), df=4).logpdf(Y), 1e-6)


def test_huge_bayes_factor():
    y = Y + 4
    with pm.Model() as free:
        pm.Normal("y", pm.Normal("mu", 0, 2), 1, observed=y)
    with pm.Model() as null:
        pm.Normal("y", 0, 1, observed=y)
    result = be.bayes_factor(free, null)
    assert result.log_bf == pytest.approx(normal_mean(y) - stats.norm.logpdf(y).sum(), abs=1e-8)
    assert result.bf > 1e20


@pytest.mark.parametrize("d", [1, 3, 6])
def test_heavy_tails_that_the_data_do_not_tame(d, check, integrate):
    with pm.Model() as model:
        x = pm.Cauchy("x", 0, 2.5, shape=d)
        pm.Bernoulli("y", logit_p=x + 1e-9 * x.sum() + 1, observed=np.ones(d))
    one = integrate(
        lambda u: -np.logaddexp(0, -1 - 2.5 * np.tan(u)) - np.log(np.pi),
        (-np.pi / 2, np.pi / 2, 400),
    )
    check(model, d * one, 0.02)


@pytest.mark.parametrize("d", [1, 2, 3, 5])
def test_cusp_at_the_mode(d, check):
    with pm.Model() as model:
        x = pm.Laplace("x", 0, 0.3, shape=d)
        pm.Normal("y", x + 1e-9 * x.sum(), 1, observed=Y[:d])
    x = np.arange(-8, 8, 0.0005)[:, None]
    masses = stats.laplace.logpdf(x, 0, 0.3) + stats.norm.logpdf(Y[:d], x) + np.log(0.0005)
    check(model, logsumexp(masses, 0).sum(), 0.01)


def test_support_that_depends_on_the_parameters(check, integrate):
    with pm.Model() as model:
        pm.Uniform("y", -pm.Exponential("a", 1), pm.Exponential("b", 1), observed=Y)
    check(
        model,
        integrate(lambda a, b: -a - b - 6 * np.log(a + b), (0.4, 15, 200), (1.6, 15, 200)),
        0.01,
    )


@pytest.mark.parametrize("method", ["auto", "importance", "smc", "monte_carlo"])
def test_nan_where_the_posterior_has_mass_is_an_error(method):
    with pm.Model():
        pm.Normal("y", pt.sqrt(pm.Normal("x")), 1, observed=Y)
        with pytest.raises(be.EvidenceError, match="density of y is NaN"):
            be.evidence(method=method, random_seed=0, target_error=0.05)


def test_nan_where_the_posterior_has_none_is_harmless(check, integrate):
    with pm.Model() as model:
        pm.Normal("y", pt.sqrt(pm.Normal("x", 9, 5)), 0.5, observed=Y + 3)

    def joint(x):
        return stats.norm.logpdf(Y + 3, x[:, None] ** 0.5, 0.5).sum(1) + stats.norm.logpdf(x, 9, 5)

    check(model, integrate(joint, (0, 30, 200)))


def test_impossible_data_are_named():
    with pm.Model():
        pm.Exponential("waits", pm.Gamma("rate", 2, 2), observed=Y)
        with pytest.raises(be.EvidenceError, match=r"zero or undefined.*waits"):
            be.evidence(random_seed=0)


def test_nan_in_a_predictor_is_named():
    with pm.Model():
        pm.Normal("y", pm.Normal("b") * np.r_[np.nan, Y[1:]], pm.HalfNormal("s"), observed=Y)
        with pytest.raises(be.EvidenceError, match=r"undefined.*see y"):
            be.evidence(random_seed=0)


def test_badly_conditioned_polynomial(check):
    x = np.linspace(0, 30, 40)
    design, y = x[:, None] ** np.arange(7), np.sin(x / 5)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("b", shape=7), 0.1, observed=y)
    q, r = np.linalg.qr(np.vstack([design / 0.1, np.eye(7)]))
    padded = np.r_[y / 0.1, np.zeros(7)]
    misfit = ((padded - q @ (q.T @ padded)) ** 2).sum()
    check(
        model, -misfit / 2 - np.log(np.abs(np.diag(r))).sum() - 20 * np.log(2 * np.pi * 0.01), 1e-4
    )
