"""Observed values that a likelihood would alter or cannot score, and Bambi's columns."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import special

import bayesevidence as be
from bayesevidence.models.problem import read_model

pytestmark = pytest.mark.filterwarnings(
    "ignore::FutureWarning:bambi", "ignore:.*'str' dtypes are included", "ignore:The intercept is"
)
SHARES = np.array([0.3, 0.0, 0.6, 0.2])


def read(model):
    return read_model(model, np.random.default_rng(0))


@pytest.mark.parametrize(
    "likelihood",
    [
        lambda a: pm.Gamma("y", a, 1, observed=SHARES),
        lambda a: pm.Weibull("y", a, 1, observed=SHARES),
        lambda a: pm.Beta("y", 2, a, observed=1 - SHARES),
        lambda a: pm.Kumaraswamy("y", a, 2, observed=SHARES),
        lambda a: pm.Dirichlet("y", a * np.ones(2), observed=np.c_[SHARES, 1 - SHARES]),
        lambda a: pm.Truncated("y", pm.Gamma.dist(a, 1), upper=1, observed=SHARES),
        lambda a: pm.Censored("y", pm.Weibull.dist(a, 1), None, 0.6, observed=SHARES),
    ],
)
def test_a_value_at_an_open_end_is_refused(likelihood):
    with pm.Model() as model:
        likelihood(pm.Exponential("a", 1))
    with pytest.raises(be.EvidenceError, match=r"y is exactly [01] at position 1"):
        be.evidence(model)


def test_a_zero_that_has_a_density_is_kept():
    with pm.Model() as model:
        pm.Gamma("y", 1, pm.Exponential("rate", 1), observed=SHARES)
    truth = special.gammaln(5) - 5 * np.log(1 + SHARES.sum())
    assert be.evidence(model, random_seed=0).log_evidence == pytest.approx(truth, abs=0.01)
    with pm.Model() as hurdle:
        pm.HurdleGamma("y", 0.5, pm.Exponential("a", 1), 1, observed=SHARES)
    assert read(hurdle).target.n_observations == 4


def test_fractions_in_data_under_a_count_likelihood():
    with pm.Model() as model:
        pm.Poisson("visits", pm.Exponential("rate", 1), observed=pm.Data("n", [1.0, 2.0]))
    truth = special.gammaln(4) - 4 * np.log(3) - np.log(2)
    assert be.evidence(model).log_evidence == pytest.approx(truth)
    for value in (2.5, 2 - 1e-12):
        pm.set_data({"n": [1.0, value]}, model=model)
        with pytest.raises(be.EvidenceError, match=f"visits .* whole numbers.* {value}"):
            be.evidence(model)


@pytest.fixture
def bmb():
    return pytest.importorskip("bambi")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"y": rng.gamma(9, 1, 36), "x": rng.normal(40, 9, 36).round(1), "w": 2})
    return frame.assign(g=["north", "south", "west"] * 12, rating=rng.integers(1, 6, 36))


def altered(column, value):
    return column.astype(object).mask(column.index.isin([3, 9]), value).infer_objects()


@pytest.mark.parametrize("term", ["g", "C(g)", "x:g", "(1|g)", "(x|g)"])
@pytest.mark.parametrize("level", ["north ", "North", "#NULL!", " "])
def test_bambi_levels(bmb, data, term, level):
    model = bmb.Model(f"y ~ {term}", data.assign(g=altered(data.g, level)))
    with pytest.raises(be.EvidenceError, match=r"'g' has (the level|levels that differ)"):
        read(model)


@pytest.mark.parametrize(
    ("formula", "options", "columns", "message"),
    [
        ("y ~ x", {}, {"x": lambda d: d.x.astype(str).str.replace(".", ",")}, "'x' holds numbers"),
        ("y ~ x", {}, {"x": lambda d: altered(d.x.astype(str), "<5")}, "as text, such as '<5'"),
        ("y ~ scale(x)", {}, {"x": lambda d: altered(d.x, -999)}, "'x' holds -999"),
        ("y ~ x", {}, {"y": lambda d: altered(d.y, 99)}, "'y' holds 99"),
        ("g ~ x", {"family": "categorical"}, {"g": lambda d: altered(d.g, "West")}, "differ"),
        ("y ~ x", {"family": "negativebinomial"}, {}, "whole numbers"),
        ("y ~ x", {"family": "zero_inflated_poisson"}, {}, "whole numbers"),
        ("weighted(y, w) ~ x", {"family": "poisson"}, {}, "whole numbers"),
        ("weighted(y, x) ~ g", {}, {}, "weights .* not whole"),
        ("y ~ x", {"family": "gamma"}, {"y": lambda d: altered(d.y, 0)}, "exactly 0 at position 3"),
        ("y ~ x", {"family": "beta"}, {"y": lambda d: altered(d.y / 30, 1)}, "exactly 1"),
        (
            "y ~ g",
            {},
            {"g": lambda d: pd.Categorical(d.g, ["north", "south", "west", "east"], ordered=True)},
            "'east', which no row has",
        ),
        (
            "rating ~ x",
            {"family": "cumulative"},
            {"rating": lambda d: pd.Categorical(d.rating, range(1, 7), ordered=True)},
            "level '6', which no row has",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning:bambi")
def test_bambi_columns(bmb, data, formula, options, columns, message):
    model = bmb.Model(formula, data.assign(**columns), **options)
    with pytest.raises((be.EvidenceError, be.EvidenceWarning), match=message):
        read(model)


def test_formulas_that_dropped_different_rows(bmb, data):
    data.loc[3, "x"] = data.loc[9, "rating"] = np.nan
    model = bmb.Model(bmb.Formula("y ~ x", "sigma ~ rating"), data, dropna=True)
    with pytest.raises(be.EvidenceError, match="different rows"):
        read(model)


@pytest.mark.parametrize(
    ("formula", "options", "columns"),
    [
        ("y ~ rating", {}, {"rating": lambda d: d.rating.astype(str)}),
        (
            "y ~ rating",
            {},
            {"rating": lambda d: d.rating.clip(upper=4).astype(str).replace("4", "4+")},
        ),
        ("y ~ C(rating) + S(g) + bs(x, df=4)", {}, {}),
        ("y ~ (1|g:rating)", {}, {}),
        ("y ~ (1|x)", {}, {"x": lambda d: d.x.astype(str)}),
        ("g['west'] ~ x", {"family": "bernoulli"}, {}),
        ("p(rating, 5) ~ x", {"family": "binomial"}, {}),
        ("counts(rating, w) ~ x", {"family": "multinomial"}, {}),
        ("weighted(rating, w) ~ g", {"family": "poisson"}, {}),
        ("y ~ x", {"family": "hurdle_gamma"}, {"y": lambda d: altered(d.y, 0)}),
        (
            "rating ~ x",
            {"family": "sratio"},
            {"rating": lambda d: pd.Categorical(d.rating, ordered=True)},
        ),
    ],
)
def test_valid_bambi_models_pass(bmb, data, formula, options, columns):
    problem = read(bmb.Model(formula, data.assign(**columns), **options))
    assert problem.target.n_observations == 36
