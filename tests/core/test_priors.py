"""The audit: every prior is normalised, or refused by name."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from scipy import stats

import bayesevidence as be
from bayesevidence.models import families
from bayesevidence.models.compat import VERSION
from bayesevidence.models.problem import read_model
from bayesevidence.models.validity import can_be_invalid
from bayesevidence.sampling.draws import prior_draws
from bayesevidence.settings import Settings

PATH = np.array([[0, 1, 0], [1, 0, 1], [0, 1, 0]])
ORDERED = {"transform": transforms.ordered}
NORMAL, EXPONENTIAL = pm.Normal.dist, pm.Exponential.dist

PRIORS = {
    "ordered": lambda: pm.Normal("x", shape=4, **ORDERED),
    "ordered rows": lambda: pm.Normal("x", [[0], [5]], shape=(2, 3), **ORDERED),
    "ordered, unequal": lambda: pm.Normal("x", [1, 0, 2], [1, 2, 0.5], **ORDERED),
    "descending": lambda: pm.Normal("x", [1, 0], transform=transforms.Ordered(ascending=False)),
    "ordered, positive": lambda: pm.Gamma("x", [2, 3], 1, **ORDERED),
    "ordered, with a parent": lambda: pm.Normal("x", pm.Normal("m", 1) * np.arange(2), **ORDERED),
    "ordered simplex": lambda: pm.Dirichlet("x", np.full(3, 2), **ORDERED),
    "log of a normal": lambda: pm.Normal("x", -1, transform=transforms.log),
    "interval": lambda: pm.Normal("x", transform=transforms.Interval(0.5, 2)),
    "narrowed uniform": lambda: pm.Uniform("x", 0, 4, default_transform=transforms.Interval(1, 2)),
    "no transform": lambda: pm.Beta("x", 0.5, 0.5, default_transform=None),
    "circular": lambda: pm.VonMises("x", 3, 2),
    "lkj": lambda: pm.LKJCholeskyCov("x", n=3, eta=2, sd_dist=EXPONENTIAL(1))[0],
    "lkj, signed": lambda: pm.LKJCholeskyCov("x", n=2, eta=2, sd_dist=NORMAL())[0],
    "lkj correlations": lambda: pm.LKJCorr("x", n=2 if (6, 0) <= VERSION < (6, 4) else 3, eta=2),
    "car": lambda: pm.CAR("x", np.zeros(3), PATH, pm.Beta("alpha", 2, 2), pm.Gamma("tau", 3, 1)),
    "icar": lambda: pm.ICAR("x", PATH),
    "custom density": lambda: pm.CustomDist("x", logp=lambda value: -(value**4)),
    "custom, derived": lambda: pm.CustomDist("x", dist=lambda size: 2 * NORMAL(size=size) + 1),
    "scale that can be negative": lambda: pm.Normal("x", 0, pm.Normal("s", 1, 1, initval=1)),
    "truncated": lambda: pm.Truncated("x", pm.Gamma.dist(2, 1), lower=1, upper=3),
    "mixture": lambda: pm.Mixture("x", [0.3, 0.7], [NORMAL(-3, 0.5), pm.Laplace.dist(2, 1)]),
    "logit-normal": lambda: pm.LogitNormal("x", 0, 1),
    "stick-breaking": lambda: pm.StickBreakingWeights("x", 2, 2),
    "vague gamma": lambda: pm.Gamma("x", 0.001, 0.001),
}


@pytest.mark.parametrize("name", PRIORS)
def test_the_prior_is_normalised(name, check):
    """Data that say nothing about the parameters have their own likelihood as evidence."""
    with pm.Model() as model:
        pm.Normal("y", 1e-12 * pt.tanh(PRIORS[name]().sum()), 1, observed=0.3)
    check(model, stats.norm.logpdf(0.3), 0.02)


def test_ordering_is_recorded_and_matches_sorted_draws(check):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=3, **ORDERED), 1, observed=[-1.0, 0.5, 0.2])
    draws = np.sort(np.random.default_rng(0).normal(size=(10**6, 3)))
    truth = np.log(stats.norm.pdf([-1, 0.5, 0.2], draws).prod(1).mean())
    result = be.evidence(model, random_seed=0)
    assert result.log_evidence == pytest.approx(truth, abs=0.003)
    assert result.diagnostics["log_prior_mass"] == pytest.approx(-np.log(6), abs=1e-12)
    assert "prior density of x" in result.notes[0]

    rng = np.random.default_rng(0)
    problem = read_model(model, rng)
    points = prior_draws(Settings().job(problem, rng, target=problem.target), 20_000).resampled(
        20_000, rng
    )
    np.testing.assert_allclose(
        problem.target.constrain(points)["x"].mean(0), draws.mean(0), atol=0.03
    )


def test_prior_draws_reach_a_tail_that_forward_simulation_rounds_away():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 0.001, 0.001), observed=3)
    rng = np.random.default_rng(0)
    logs = prior_draws(Settings().job(read_model(model, rng), rng), 20_000).resampled(20_000, rng)
    assert (logs < -100).mean() == pytest.approx(
        stats.gamma.cdf(np.exp(-100), 0.001, scale=1000), abs=0.01
    )


REFUSED = {
    "improper": lambda: pm.Flat("x"),
    "has an improper": lambda: pm.HalfFlat("x"),
    "may be improper": lambda: pm.CustomDist("x", logp=lambda value: -pt.log1p(pt.abs(value))),
    "disconnected": lambda: pm.ICAR("x", np.kron(np.eye(2, dtype=int), PATH)),
    "power of sigma": lambda: pm.ICAR("x", PATH, sigma=pm.HalfNormal("s")),
    "single points": lambda: pm.Censored("x", NORMAL(), lower=0, upper=None),
    "on single points": lambda: pm.HurdleGamma("x", 0.5, alpha=2, beta=1),
    "after clipping": lambda: pm.CustomDist(
        "x", dist=lambda size: pt.clip(NORMAL(size=size), 0, 1)
    ),
}


@pytest.mark.filterwarnings("ignore:No safe default transform")
@pytest.mark.parametrize("reason", REFUSED)
def test_priors_without_a_proper_density_are_refused(reason):
    with pm.Model():
        pm.Normal("y", REFUSED[reason]().sum(), 1, observed=0.3)
        with pytest.raises(be.EvidenceError, match=rf"(?s)\bx\b.*{reason}"):
            be.evidence(random_seed=0)


def test_an_unused_flat_prior_is_still_refused():
    with pm.Model():
        pm.Flat("spare")
        pm.Normal("y", pm.Normal("mu"), 1, observed=0.3)
        with pytest.raises(be.EvidenceError, match="spare"):
            be.evidence()


def test_a_potential_needs_its_role(check):
    with pm.Model() as model:
        mu = pm.Normal("mu")
        pm.Potential("pull", -1.5 * mu**2)
        pm.Normal("y", mu, 1, observed=0.3)
    for roles in (None, {"pull": "both"}, {"other": "prior"}):
        with pytest.raises(be.EvidenceError, match="potential pull"):
            be.evidence(model, potentials=roles)
    truth = stats.norm.logpdf(0.3, 0, 1.25**0.5)
    check(model, truth, 1e-8, potentials={"pull": "prior"})
    check(model, truth - np.log(2), 1e-8, potentials={"pull": "likelihood"})


def test_a_potential_can_make_a_flat_prior_proper(check):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("prior", -(mu**2) / 2)
        pm.Normal("y", mu, 1, observed=0.3)
    check(model, stats.norm.logpdf(0.3, 0, 2**0.5), 1e-8, potentials={"prior": "prior"})


@pytest.mark.parametrize(
    "data", [{}, {"observed": [0.3], "total_size": 9}, {"observed": np.zeros(0)}]
)
def test_models_without_whole_data_are_refused(data):
    with pm.Model():
        pm.Normal("y", pm.Normal("mu"), 1, **data)
        with pytest.raises(be.EvidenceError, match=r"Nothing is observed|total_size|empty"):
            be.evidence()


SCALARS = {
    "AsymmetricLaplace": {"kappa": 2, "mu": 1, "b": 2},
    "Beta": {"alpha": 0.4, "beta": 3},
    "Cauchy": {"alpha": 1, "beta": 2},
    "ExGaussian": {"mu": 1, "sigma": 2, "nu": 3},
    "Gumbel": {"mu": 1, "beta": 2},
    "HalfCauchy": {"beta": 2},
    "HalfStudentT": {"nu": 3, "sigma": 2},
    "InverseGamma": {"alpha": 2, "beta": 3},
    "Kumaraswamy": {"a": 2, "b": 3},
    "Moyal": {"mu": 1, "sigma": 2},
    "Pareto": {"alpha": 2, "m": 3},
    "Rice": {"nu": 2, "sigma": 3},
    "SkewNormal": {"mu": 1, "sigma": 2, "alpha": 3},
    "SkewStudentT": {"a": 2, "b": 3, "mu": 1, "sigma": 2},
    "Triangular": {"lower": 0, "c": 1, "upper": 3},
    "TruncatedNormal": {"mu": 1, "sigma": 2, "lower": 2},
    "Wald": {"mu": 2, "lam": 3},
    "Weibull": {"alpha": 2, "beta": 3},
    "BetaBinomial": {"n": 7, "alpha": 2, "beta": 3},
    "DiscreteWeibull": {"q": 0.8, "beta": 1.2},
    "Geometric": {"p": 0.1},
    "HyperGeometric": {"N": 20, "k": 8, "n": 6},
    "NegativeBinomial": {"mu": 5, "alpha": 0.7},
}


@pytest.mark.parametrize("name", SCALARS)
def test_trusted_families_do_have_mass_one(name, check):
    assert name in families.NORMALISED
    with pm.Model() as model:
        pm.Normal("y", 1e-12 * pt.tanh(getattr(pm, name)("x", **SCALARS[name])), 1, observed=0.3)
    assert "log_prior_mass" not in check(model, stats.norm.logpdf(0.3)).diagnostics


@pytest.mark.filterwarnings("ignore")
def test_known_masses_are_not_integrated():
    import pymc.dims as pmd
    from pytensor.xtensor import as_xtensor

    with pm.Model(coords={"row": range(3)}) as named:
        mean = pmd.ZeroSumNormal("u", core_dims="row") + pmd.Beta("b", 2, 2)
        pmd.Normal("y", mean, pmd.HalfNormal("s"), observed=as_xtensor(np.ones(3), dims=("row",)))
    with pm.Model() as imputed:
        counts = np.ma.masked_equal([0, 3, 9, 1], 9)
        pm.ZeroInflatedPoisson("y", 0.7, pm.LogNormal("rate"), observed=counts)
    for model in (named, imputed):
        assert read_model(model, np.random.default_rng(0)).mass.names == ()


@pytest.mark.parametrize("units", [np.ones(3), np.array([2e4, 1, 1])])
def test_a_covariance_that_is_indefinite_in_part_of_its_prior(units, check, integrate):
    y = np.array([0.5, 1, -0.3])
    with pm.Model() as model:
        shared = pm.Uniform("shared", -1, 1)
        covariance = (np.eye(3) * (1 - shared) + shared) * np.outer(units, units)
        pm.Normal("y", pm.MvNormal("x", np.zeros(3), covariance), units, observed=y * units)

    def density(values):
        return np.array(
            [stats.multivariate_normal.logpdf(y, cov=np.eye(3) * (2 - v) + v) for v in values]
        )

    check(model, integrate(density, (-0.5, 1, 50)) - np.log(1.5 * units.prod()))


def test_a_range_that_is_empty_at_one_value_of_its_parent(check):
    with pm.Model() as model:
        second = pm.DiscreteUniform("second", pm.DiscreteUniform("first", 0, 3) + 1, 3)
        pm.Bernoulli("y", second / 4, observed=1)
    check(model, np.log(np.mean([2, 2.5, 3]) / 4))


def test_a_rarely_negative_scale_is_seen_beside_many_values():
    with pm.Model() as model:
        effects = pm.Normal("u", 0, pm.Normal("scale", 1, 0.4), shape=40_000)
        pm.Normal("y", effects, 1, observed=np.resize([-1.4, 1.4], 40_000))
    found = be.evidence(model, random_seed=0).diagnostics["log_prior_mass"]
    assert found == pytest.approx(stats.norm.logcdf(2.5), abs=1e-3)


@pytest.mark.filterwarnings("ignore::pymc.exceptions.ImputationWarning")
def test_a_missing_response_does_not_rescale_the_prior(check, integrate):
    with pm.Model() as model:
        pm.Bernoulli("y", pm.Normal("p", 0.5, 0.5), observed=np.ma.masked_equal([1, 0, -1, 1], -1))
    check(
        model,
        integrate(lambda p: np.log(p**2 * (1 - p)) + stats.norm.logpdf(p, 0.5, 0.5), (0, 1, 30)),
    )


def test_a_rounded_prior_that_pymc_takes_for_continuous_is_refused():
    def whole_days(size):
        return pt.floor(pm.Exponential.dist(0.5, size=size))

    with pm.Model() as model:
        pm.Normal("y", pm.CustomDist("delay", dist=whole_days, initval=1.0), 0.2, observed=1.3)
    with pytest.raises(be.EvidenceError, match="delay takes whole numbers"):
        be.evidence(model)


@pytest.mark.parametrize("log", [pt.log, lambda x: pt.log10(x) * np.log(10)])
def test_a_mean_that_is_nan_in_part_of_its_prior(log, check, integrate):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", log(pm.Normal("median", 1, 1))), 0.5, observed=0.3)

    def density(u):
        return (
            u
            + stats.truncnorm.logpdf(np.exp(u), -1, np.inf, 1)
            + stats.norm.logpdf(0.3, u, 1.25**0.5)
        )

    check(model, integrate(density, (-12, 3, 200)), 0.005)


def test_one_nan_component_rules_out_the_whole_mixture(check, integrate):
    with pm.Model() as model:
        means = pt.stack([pt.log(pm.Normal("median", 1, 1)), 0])
        pm.Normal("y", pm.NormalMixture("x", w=[0.5, 0.5], mu=means, sigma=1), 0.5, observed=0.1)

    def density(u):
        both = stats.norm.pdf(0.1, u, 1.25**0.5) + stats.norm.pdf(0.1, 0, 1.25**0.5)
        return u + stats.truncnorm.logpdf(np.exp(u), -1, np.inf, 1) + np.log(both / 2)

    check(model, integrate(density, (-20, 3, 300)), 0.005)


def test_nan_in_a_branch_that_is_not_taken_costs_no_mass(check, integrate):
    with pm.Model() as model:
        u = pm.Normal("u", 0.5, 1)
        pm.Normal("y", pm.Normal("x", pt.switch(u > 0, pt.sqrt(u), u)), 0.5, observed=-0.4)

    def density(u):
        mean = np.where(u > 0, abs(u) ** 0.5, u)
        return stats.norm.logpdf(u, 0.5) + stats.norm.logpdf(-0.4, mean, 1.25**0.5)

    check(model, integrate(density, (-7, 8, 2000)), 0.005)


@pytest.mark.parametrize("bounds", [{"lower": 0}, {"upper": 1}, {"lower": 0, "upper": 1}])
def test_a_truncated_normal_is_valid_under_any_parents(bounds):
    with pm.Model() as model:
        mu, sigma = pm.Uniform("mu", 0, 5), pm.HalfNormal("sigma", 1)
        x = pm.TruncatedNormal("x", mu, sigma, **bounds, shape=3)
        pm.Normal("y", x, 0.5, observed=[0.3, 0.1, 0.8])
    reading = read_model(model, np.random.default_rng(0)).reading
    assert not can_be_invalid(reading.variables[x], reading)


@pytest.mark.skipif(not families.MENDED, reason="LKJCorr had another form and constant")
def test_an_lkj_prior_whose_shape_may_be_near_zero(check):
    with pm.Model() as model:
        factor = pm.LKJCorr("factor", n=2, eta=pm.Gamma("eta", 2, 2))
        pm.Normal("y", factor[1, 0], 0.5, observed=0.9)
    shares = (np.arange(700) + 0.5) / 700
    eta = stats.gamma.ppf(shares, 2, scale=0.5)[:, None]
    correlations = 2 * stats.beta.ppf(shares, eta, eta) - 1
    check(model, np.log(stats.norm.pdf(0.9, correlations, 0.5).mean()), 0.01)


def test_a_vector_of_interpolated_values(check):
    with pm.Model() as model:
        chances = pm.Interpolated("chances", np.array([0.0, 1]), np.array([0.0, 2]), shape=3)
        pm.Bernoulli("y", chances, observed=[1, 1, 0])
    check(model, np.log(2 / 3 * 2 / 3 / 3))


def test_a_parent_that_cannot_be_simulated_may_give_a_negative_scale(check, integrate):
    def density(value):
        return pm.logp(pm.Normal.dist(20, 20), value)

    with pm.Model() as model:
        scale = pm.CustomDist("scale", logp=density, initval=20.0)
        pm.Normal("y", pm.Normal("x", 0, scale), 10, observed=25)

    def joint(s):
        return stats.truncnorm.logpdf(s, -1, np.inf, 20, 20) + stats.norm.logpdf(
            25, 0, np.hypot(s, 10)
        )

    check(model, integrate(joint, (0, 150, 200)), 0.005)
