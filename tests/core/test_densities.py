"""Models that are easy to misread get PyMC's density, or are refused by name."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse, special, stats

import bayesevidence as be
from bayesevidence.graph import FUNCTIONS
from bayesevidence.models.compat import VERSION

Y = np.array([-0.4, 0.2, 1.1, 0.8, 1.9])
PATH = np.eye(5, k=1) + np.eye(5, k=-1)
QUIET = {"random_seed": 0, "progressbar": False}
OLD = VERSION < (6, 4)


def over_normal(log_likelihood):
    """The log integral of a likelihood under a standard normal prior."""
    grid = np.linspace(-8, 8, 3201)
    terms = [np.sum(log_likelihood(z)) for z in grid] + stats.norm.logpdf(grid)
    return special.logsumexp(terms) + np.log(grid[1] - grid[0])


def joint(y, cov):
    return stats.multivariate_normal.logpdf(y, cov=cov)


LIFETIMES = {
    "exponential": (lambda s: pm.Exponential.dist(1 / s), stats.expon(), 90),
    "Weibull": (lambda s: pm.Weibull.dist(1.5, s), stats.weibull_min(1.5), 25),
    "gamma": (lambda s: pm.Gamma.dist(3, 1 / s), stats.gamma(3), 90),
    "log-normal": (lambda s: pm.LogNormal.dist(pt.log(s), 0.1), stats.lognorm(0.1), 90),
    "logistic": (lambda s: pm.Logistic.dist(0, s), stats.logistic(), 90),
}


@pytest.mark.parametrize("name", LIFETIMES)
def test_a_survivor_far_into_the_tail(name, check):
    dist, unit, end = LIFETIMES[name]
    times = unit.ppf((np.arange(300) + 0.5) / 300)
    with pm.Model() as model:
        scale = pt.exp(0.1 * pm.Normal("z"))
        pm.Censored("t", dist(scale), lower=None, upper=end, observed=np.r_[times, end])

    def log_likelihood(z):
        scale = np.exp(0.1 * z)
        return (unit.logpdf(times / scale) - 0.1 * z).sum() + unit.logsf(end / scale)

    check(model, over_normal(log_likelihood))


@pytest.mark.parametrize("spelling", ["rows", "pair", "weighted"])
def test_a_softmax_that_would_overflow(spelling, check):
    value = 400 + np.array([[0, 1.0], [-1, 0], [1, 0], [0.5, 0]] * 3)
    choice = np.array([1, 1, 0, 1] * 3)
    bias = np.array([1, 2.0]) if spelling == "weighted" else np.ones(2)
    with pm.Model() as model:
        beta = pm.LogNormal("beta")
        if spelling == "pair":
            first, second = pt.exp(beta * value[:, 0]), pt.exp(beta * value[:, 1])
            pm.Bernoulli("choice", second / (first + second), observed=choice)
        else:
            weight = bias * pt.exp(beta * value)
            pm.Categorical("choice", weight / weight.sum(-1, keepdims=True), observed=choice)
    logits = np.log(bias)
    rows = np.arange(12)
    check(
        model,
        over_normal(lambda z: special.log_softmax(np.exp(z) * value + logits, 1)[rows, choice]),
    )


def test_complex_numbers(check):
    turn = np.exp(-1j * np.linspace(0.2, 3, 6))
    power = np.array([2.7, 1.9, 0.8, 0.9, 0.2, 0.4])
    with pm.Model() as model:
        transfer = 1 - pt.tanh(pm.Normal("z")) * turn
        pm.Exponential("power", (transfer * transfer.conj()).real, observed=power)
    check(
        model, over_normal(lambda z: stats.expon.logpdf(power, 0, abs(1 - np.tanh(z) * turn) ** -2))
    )


@pytest.mark.parametrize(
    ("prior", "mass"),
    [
        (
            lambda: pm.Truncated("k", pm.Geometric.dist(0.4), upper=4),
            lambda k: stats.geom.pmf(k, 0.4) * (k <= 4),
        ),
        (
            lambda: pm.Truncated("k", pm.Poisson.dist(2), lower=1.5),
            lambda k: stats.poisson.pmf(k, 2) * (k > 1),
        ),
        (lambda: pm.Categorical("k", logit_p=np.arange(3.0)), lambda k: np.exp(k) * (k < 3)),
        (lambda: pt.dot(pm.Bernoulli("k", 0.5, shape=2), np.array([1, 2])), lambda k: k < 4),
    ],
)
@pytest.mark.filterwarnings("ignore:Scan return signature")
def test_discrete_priors_are_summed(prior, mass, check):
    with pm.Model() as model:
        pm.Normal("y", prior(), 1, observed=1.7)
    k = np.arange(40)
    check(model, np.log(np.average(stats.norm.pdf(1.7, k), weights=mass(k))))


@pytest.mark.filterwarnings("ignore:Scan return signature")
def test_a_fractional_bound_leaves_a_truncated_count_unnormalised():
    with pm.Model(), pytest.raises(be.EvidenceError, match=r"counts is not normalised.*whole"):
        pm.Truncated("counts", pm.Poisson.dist(pm.Gamma("r", 2, 1)), lower=0.5, observed=[1, 2, 1])
        be.evidence(**QUIET)


@pytest.mark.filterwarnings("ignore:Data in", "ignore:invalid value encountered in cast")
def test_imputed_responses_drop_out_whatever_their_distribution(check):
    seen = np.minimum(Y, 1.1)
    with pm.Model() as model:
        latent = pm.Normal.dist(pm.Normal("mu"), 1)
        pm.Censored("y", latent, lower=None, upper=1.1, observed=np.r_[np.nan, seen])
    check(
        model,
        over_normal(lambda z: np.where(Y < 1.1, stats.norm.logpdf(Y, z), stats.norm.logsf(1.1, z))),
    )


@pytest.mark.filterwarnings("ignore:Data in")
def test_values_missing_from_a_vector(check):
    with pm.Model(), pytest.raises(be.EvidenceError, match="missing from a Dirichlet"):
        pm.Dirichlet("y", pm.LogNormal("a") * np.ones(3), observed=np.array([0.2, np.nan, np.nan]))
        be.evidence(**QUIET)
    with pm.Model() as model:
        pm.MvNormal(
            "y", pm.Normal("mu") * np.ones(2), np.eye(2) + 1, observed=[[0.3, 1], [np.nan, 0.5]]
        )
    check(model, joint([0.3, 1, 0.5], np.array([[3, 2, 1], [2, 3, 1], [1, 1, 3]])))
    with pytest.raises(be.EvidenceError, match="y_unobserved"):
        be.evidence(model, method="monte_carlo", **QUIET)


@pytest.mark.parametrize(
    ("length", "index"),
    [
        (3, lambda: pm.DiscreteUniform("k", 1, 3)),
        (2000, lambda: pm.DiscreteUniform("k", 0, 2000)),
        (6, lambda: pm.Poisson("k", 2)),
        (3, lambda: pt.floor(pm.Uniform("u", 0, 3.1)).astype(int)),
    ],
)
def test_an_index_that_can_leave_its_array(length, index):
    with pm.Model(), pytest.raises(be.EvidenceError, match=r"density of y .*IndexError"):
        pm.Normal("y", pt.as_tensor(np.linspace(0, 1, length))[index()], 1, observed=Y)
        be.evidence(**QUIET)


@pytest.mark.parametrize("n_seen", [1, 3])
def test_inputs_left_at_other_rows(n_seen):
    with pm.Model(), pytest.raises(be.EvidenceError, match=r"density of y.*pm\.set_data"):
        x = pm.Data("x", np.ones(n_seen))
        pm.Normal("y", pm.Normal("b") * x, 1, observed=pm.Data("seen", Y[:n_seen]), shape=x.shape)
        pm.set_data({"x": np.arange(7.0)})
        be.evidence(**QUIET)


def test_an_operation_that_borrows_a_name_runs_as_written_and_is_noted(check):
    class Sum(pt.Op):
        itypes, otypes = (pt.dvector,), (pt.dscalar,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(inputs[0].mean())

    class Dot(Sum):
        def perform(self, node, inputs, outputs):
            raise KeyError("no such table")

    with pm.Model() as model:
        pm.Normal("y", Sum()(pm.Normal("b") * pt.ones(3)), 1, observed=Y)
    assert "one point at a time" in check(model, joint(Y, np.eye(5) + 1)).notes[0]
    with pm.Model(), pytest.raises(be.EvidenceError, match="no such table"):
        pm.Normal("y", Dot()(pm.Normal("b") * pt.ones(3)), 1, observed=Y)
        be.evidence(**QUIET)


def test_crossed_bounds_and_empty_subgroups(check):
    with pm.Model() as model:
        mean = pt.clip(pt.as_tensor(-9.0), pm.Normal("floor"), 0) * np.ones(5)
        pm.Normal("y", mean[np.flatnonzero(Y > 9)].inc(pm.Normal("extra")), 1, observed=Y)
    check(model, joint(Y, np.eye(5) + 1))


def test_sparse_matrices(check):
    with pm.Model() as model:
        pm.Normal("y", pm.CAR("x", np.zeros(5), sparse.csr_matrix(PATH), 0.7, 1.0), 1, observed=Y)
    check(model, joint(Y, np.eye(5) + np.linalg.inv(np.diag(PATH.sum(1)) - 0.7 * PATH)))
    with pm.Model() as model:
        scaled = pytensor.sparse.as_sparse(sparse.csr_matrix(PATH)) * pm.Normal("rho")
        pm.Normal("y", pytensor.sparse.dot(scaled, pt.ones((5, 1)))[:, 0], 1, observed=Y)
    check(model, joint(Y, np.eye(5) + np.outer(PATH.sum(1), PATH.sum(1))))


@pytest.mark.filterwarnings("ignore:.*experimental")
def test_named_dimensions(check):
    import pymc.dims as pmd

    y = np.array([Y, Y[::-1]])
    coords = {"row": range(2), "kind": range(5)}
    with pm.Model(coords=coords) as model:
        effect = pmd.ZeroSumNormal("effect", core_dims="kind")
        pmd.Normal("y", effect, 1, observed=pmd.as_xtensor(y, dims=("row", "kind")))
    check(model, joint(y.ravel(), np.kron(np.ones((2, 2)), np.eye(5) - 0.2) + np.eye(10)))
    with pm.Model(coords=coords) as model:
        shares = pmd.Dirichlet("w", a=pmd.as_xtensor(np.ones(5), dims=("kind",)), core_dims="kind")
        seen = pmd.as_xtensor(np.array([4, 4]), dims=("row",))
        pmd.Categorical("y", p=shares, core_dims="kind", observed=seen)
    check(model, np.log(1 / 5 * 2 / 6))
    with pm.Model(coords=coords) as model:
        scale = pmd.LogNormal("scale", 0, 1)
        pmd.Normal("y", 0, scale, observed=pmd.as_xtensor(Y, dims=("kind",)))
    check(model, over_normal(lambda z: stats.norm.logpdf(Y, 0, np.exp(z))))
    with pm.Model(coords=coords), pytest.raises(be.EvidenceError, match="on single points"):
        mu = pmd.Censored("mu", pmd.Normal.dist(0, 1), lower=0, upper=None)
        pmd.Normal("y", mu, 1, observed=pmd.as_xtensor(Y, dims=("kind",)))
        be.evidence(**QUIET)


def test_a_total_size_counts_only_if_it_exceeds_the_rows(check):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=Y, total_size=5)
    check(model, joint(Y, np.eye(5) + 1))
    with pm.Model(), pytest.raises(be.EvidenceError, match="total_size"):
        pm.Normal("y", pm.Normal("mu"), 1, observed=Y, total_size=6)
        be.evidence(**QUIET)


def test_a_prior_that_is_an_expression(check):
    with pm.Model() as model:
        pm.Normal("y", model.register_rv(3 * pm.Normal.dist(), "mu", initval=0.0), 1, observed=Y)
    assert "mu" in check(model, joint(Y, np.eye(5) + 9)).priors


@pytest.mark.parametrize(
    ("wrong", "how"),
    [
        (lambda x: special.erf(1.01 * x), "differs from PyMC's"),
        (lambda x: np.where(x > 1.5, np.nan, special.erf(x)), "is not finite where PyMC's is"),
        (lambda x: np.where(x > 1.5, np.inf, special.erf(x)), "is not finite where PyMC's is"),
    ],
)
@pytest.mark.parametrize("call", [be.evidence, be.prior_to_posterior])
def test_any_mistranslation_is_refused_by_name(wrong, how, call, monkeypatch):
    monkeypatch.setitem(FUNCTIONS, "erf", replace(FUNCTIONS["erf"], evaluate=wrong))
    with pm.Model() as model:
        pm.Normal("y", pt.erf(pm.Normal("z")), 1, observed=Y)
    with pytest.raises(be.EvidenceError, match=rf"density of y.*({how}.*Erf|is NaN)"):
        call(model, random_seed=0)


def test_pymcs_rounding_error_is_no_mismatch(check):
    """Here 1 - p rounds to a multiple of 1e-16 in PyMC, while ours is exact."""
    with pm.Model() as model:
        x = 8 + 0.05 * pm.Normal("z")
        pm.Bernoulli("y", 0.5 + 0.5 * pt.erf(x / np.sqrt(2)), observed=0)
    check(model, stats.norm.logsf(8 / np.hypot(1, 0.05)))


def test_distribution_functions_that_old_releases_get_wrong(check):
    times = np.array([0.6, 1.4, 0.9, 2.0, 2.0])
    with pm.Model() as model:
        wald = pm.Wald.dist(pm.LogNormal("mu"), 3.0)
        pm.Censored("t", wald, lower=None, upper=2.0, observed=times)
    with pm.Model() as uncensored:
        pm.Wald("t", pm.LogNormal("mu"), 3.0, observed=times)

    def law(z):
        return stats.invgauss(np.exp(z) / 3, scale=3)

    grid = np.linspace(-8, 8, 3201)[:, None]
    terms = law(grid).logpdf(times)
    prior = stats.norm.logpdf(grid[:, 0]) + np.log(0.005)
    check(uncensored, special.logsumexp(terms.sum(1) + prior))
    if OLD:
        with pytest.raises(be.EvidenceError, match=r"function of Wald.*Upgrade"):
            be.evidence(model)
    else:
        terms[:, 3:] = law(grid).logsf(2.0)
        check(model, special.logsumexp(terms.sum(1) + prior))


@pytest.mark.skipif(VERSION >= (6, 0), reason="PyMC 6 builds it from Wishart")
def test_wishart_bartlett_has_the_wrong_degrees_of_freedom():
    with pm.Model(), pytest.raises(be.EvidenceError, match="two degrees of freedom"):
        pm.MvNormal("y", np.zeros(2), pm.WishartBartlett("cov", np.eye(2), 6), observed=Y[:2])
        be.evidence()


def test_lkj_correlations_have_their_textbook_marginal(check, integrate):
    with pm.Model() as model:
        x = pm.LKJCorr("x", n=3, eta=1)
        pm.Normal("y", x[0] if x.ndim == 1 else x[1, 0], 0.3, observed=0.9)
    if OLD and VERSION >= (6, 0):
        with pytest.raises(be.EvidenceError, match="not the LKJ"):
            be.evidence(model)
        return
    beta = stats.beta(1.5, 1.5, -1, 2)
    check(
        model,
        integrate(lambda r: beta.logpdf(r) + stats.norm.logpdf(0.9, r, 0.3), (-1, 1, 400)),
        0.01,
    )


def test_threads_leave_no_setting_changed():
    models = {}
    for shift in range(6):
        with pm.Model() as models[str(shift)]:
            pm.StudentT("y", nu=4, mu=pm.Normal("mu", shift), sigma=pm.HalfNormal("s"), observed=Y)

    def call(name):
        return be.compare({name: models[name], "other": models["0"]}, **QUIET)["log_evidence"][name]

    alone = [call(name) for name in models]
    before = list(warnings.filters), pytensor.config.traceback__limit
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(call, [*models] * 2)) == alone * 2
    finally:
        sys.setswitchinterval(interval)
    assert (list(warnings.filters), pytensor.config.traceback__limit) == before


@pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning")
def test_a_solve_that_is_singular_far_out(check):
    with pm.Model() as model:
        matrix = np.eye(5) * pt.exp(pm.Normal("z")) + 0.3
        pm.Normal("y", pt.linalg.solve(matrix, Y), 1, observed=Y)

    def log_likelihood(z):
        return stats.norm.logpdf(Y, np.linalg.solve(np.eye(5) * np.exp(z) + 0.3, Y))

    check(model, over_normal(log_likelihood))


def test_a_logistic_function_written_out_twice(check):
    x = np.array([-90.0, -40, 3, 50, 200])
    y = np.array([1, 0, 1, 1, 0])
    with pm.Model() as model:
        z = pm.Normal("z") / 200 + 0.5
        pm.Bernoulli("y", pt.exp(z * x) / (1 + pt.exp(z * x)), observed=y)
    check(model, over_normal(lambda z: special.log_expit((2 * y - 1) * (z / 200 + 0.5) * x)))


@pytest.mark.parametrize("is_exposed", [lambda mu: pt.neq(mu, 0), lambda mu: mu.astype(bool)])
def test_a_rate_times_a_zero_exposure_is_zero(is_exposed, check):
    with pm.Model() as model:
        mu = pm.Exponential("rate", 1) * np.array([0.0, 2.0])
        pm.Poisson("y", pt.switch(is_exposed(mu), mu, 0.1), observed=[1, 3])
    check(model, stats.poisson.logpmf(1, 0.1) + stats.geom.logpmf(4, 1 / 3))


def test_a_zero_exposure_excuses_no_mistranslation(monkeypatch):
    wrong = replace(FUNCTIONS["erf"], evaluate=lambda x: special.erf(1.1 * x))
    monkeypatch.setitem(FUNCTIONS, "erf", wrong)
    with pm.Model() as model:
        pm.Poisson("y", (2 + pt.erf(pm.Normal("z"))) * np.array([0.0, 1.5]), observed=[0, 9])
    with pytest.raises(be.EvidenceError, match="differs from PyMC's"):
        be.evidence(model, random_seed=0)
