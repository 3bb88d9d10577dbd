"""Every public result comes back from a file whole, and prints within a terminal's width."""

import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr

import bayesevidence as be
from bayesevidence import criteria, default_bf, sequential
from bayesevidence.criteria import sic
from bayesevidence.results import display

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.normal(size=(30, 3)), columns=["y", "a", "b 2"]).assign(g=list("uvw") * 10)
Y, X = DATA["y"].to_numpy(), DATA[["a", "b 2"]].to_numpy()
SCORES = pd.DataFrame({"simple": -1.0, "rich": np.linspace(-2, 0.2, 60)})
QUIET = {"random_seed": 0, "progressbar": False}


def normal(scale=1.0, y=Y):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, scale), 1, observed=y)
    return model


def line(slope=True):
    with pm.Model() as model:
        mean = pm.Normal("mu") + (pm.Normal("b") * X[:, 0] if slope else 0)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=Y)
    return model


def pair():
    return {"narrow": normal(), "wide": normal(3.0)}


RESULTS = {
    "evidence": lambda: be.evidence(normal(), **QUIET),
    "compare": lambda: be.compare(pair(), **QUIET),
    "report": lambda: be.report(be.compare(pair(), **QUIET), "latex"),
    "point_null": lambda: be.point_null(normal(), {"mu": 0}, random_seed=0),
    "restricted": lambda: be.restricted(normal(), lambda p: p["mu"] > 0, random_seed=0),
    "sensitivity": lambda: be.sensitivity(normal, {"scale": [1, 9]}, against={"mu": 0}, **QUIET),
    "average": lambda: be.average(pair(), draws=50, random_seed=0),
    "recovery": lambda: be.recovery(pair(), simulations=2, **QUIET),
    "subjects": lambda: be.subject_evidences(
        {"m": lambda y: normal(y=y), "w": lambda y: normal(3.0, y)}, {1: Y[:9], 2: Y[9:]}, **QUIET
    ),
    "criteria": lambda: be.compare_criteria(pair(), ["aic", "bic"], **QUIET),
    "cross_validate": lambda: criteria.cross_validate(normal(), **QUIET),
    "psis_loo": lambda: criteria.psis_loo(normal()),
    "point_fit": lambda: criteria.maximum_likelihood(normal()),
    "f_test": lambda: criteria.f_test(line(slope=False), line()),
    "ttest": lambda: default_bf.ttest(Y, X[:, 0]),
    "meta_ttest": lambda: default_bf.meta_ttest([1.0, 2.0], [20, 30]),
    "correlation": lambda: default_bf.correlation(Y, X[:, 0]),
    "proportion": lambda: default_bf.proportion(3, 10),
    "contingency": lambda: default_bf.contingency([[3, 5], [6, 2]]),
    "anova": lambda: default_bf.anova("y ~ g", DATA, random_seed=0),
    "regression": lambda: default_bf.regression("y ~ scale(a) + np.exp(`b 2`) + g", DATA),
    "search": lambda: default_bf.regression(
        "y ~ .", DATA, method="mcmc", draws=50_000, random_seed=0
    ),
    "ridge": lambda: sic.ridge(X, Y),
    "lasso": lambda: sic.lasso(X, Y),
    "kernel_ridge": lambda: sic.kernel_ridge(X @ X.T + np.eye(30), Y, noise_variance=1),
    "image": lambda: sic.restore_image(Y.reshape(5, 6), np.ones((1, 3)) / 3, noise_variance=1),
    "risk": lambda: sic.linear(X, Y, np.linalg.pinv(X)),
    "prequential": lambda: sequential.prequential(normal(), **QUIET),
    "switch": lambda: sequential.switch(SCORES),
    "catch_up": lambda: sequential.catch_up(SCORES),
    "convexity": lambda: sequential.convexity_test(SCORES),
    "members": lambda: sequential.temper_members([-1.0, -2.0], 0.5),
    "safe_bayes": lambda: sequential.ConjugateRegression(
        X, Y, prior_variance=1, noise_scale=1
    ).safe_bayes(),
}


@pytest.fixture
def reload(tmp_path):
    def round_trip(value):
        for _ in range(2):
            be.save(value, tmp_path / "result.nc")
            value = be.load(tmp_path / "result.nc")
        return value

    return round_trip


def assert_same(loaded, original):
    if isinstance(original, xr.Dataset | xr.DataArray | xr.DataTree):
        xr.testing.assert_identical(loaded, original)
        return
    assert type(loaded) is type(original)
    if isinstance(original, pd.DataFrame):
        pd.testing.assert_frame_equal(loaded, original, check_exact=True)
        for name in ("attrs", *original._metadata):
            assert_same(getattr(loaded, name), getattr(original, name))
    elif isinstance(original, pd.Series):
        pd.testing.assert_series_equal(loaded, original, check_exact=True)
    elif dataclasses.is_dataclass(original):
        for field in dataclasses.fields(original):
            assert_same(getattr(loaded, field.name), getattr(original, field.name))
    elif isinstance(original, dict):
        assert_same(list(loaded.items()), list(original.items()))
    elif isinstance(original, list | tuple):
        for parts in zip(loaded, original, strict=True):
            assert_same(*parts)
    else:
        np.testing.assert_array_equal(loaded, original)
        if isinstance(original, str):
            assert getattr(loaded, "__dict__", None) == getattr(original, "__dict__", None)


@pytest.mark.parametrize("name", RESULTS)
def test_a_loaded_result_is_whole(reload, name):
    result = RESULTS[name]()
    loaded = reload(result)
    assert_same(loaded, result)
    if isinstance(result, sic.PenaltyPath):
        assert_same(loaded.solve(0.3), result.solve(0.3))
    if name in ("ttest", "correlation"):
        assert_same(loaded.sequential(), result.sequential())
        assert loaded.credible_interval() == result.credible_interval()
    if isinstance(result, default_bf.RegressionTable):
        assert_same(loaded.coefficients(), result.coefficients())
        assert_same(loaded.predict(DATA[:4]), result.predict(DATA[:4]))
        assert_same(be.inclusion(loaded), be.inclusion(result))


def test_a_loaded_empirical_bayes_keeps_its_surface(reload):
    result = be.empirical_bayes(line(), over=["sigma", "b"], restarts=3)
    loaded = reload(result)
    assert repr(loaded) == repr(result)
    for axes in ([0], [1], [0, 1], [1, 0]):
        for found, expected in zip(loaded.surface(axes), result.surface(axes), strict=True):
            np.testing.assert_allclose(found, expected)
    assert "white-space:pre;font-family:monospace" in result._repr_html_()


def test_a_tempered_model_is_the_one_thing_left_out(reload):
    result = sequential.temper(normal(), 0.5, **QUIET)
    loaded = reload(result)
    assert loaded.log_evidence == result.log_evidence
    with pytest.raises(be.EvidenceError, match="saved files hold none"):
        loaded.model_for(loaded.selected)


@pytest.mark.parametrize("term", ["I(a.abs())", "np.cumsum(a)", "I([v for v in a][0] + a)"])
def test_a_loaded_formula_runs_only_arithmetic(reload, term):
    result = default_bf.regression(f"y ~ {term}", DATA)
    loaded = reload(result)
    assert_same(loaded.coefficients(), result.coefficients())
    with pytest.raises(be.EvidenceError, match="more than arithmetic"):
        loaded.predict()


@pytest.mark.parametrize("name", ["switch", "catch_up", "convexity", "safe_bayes"])
def test_sentences_are_wrapped(name):
    assert max(map(len, repr(RESULTS[name]()).splitlines())) <= 100


def test_numbers_stay_on_one_line_in_html():
    assert 'nowrap">4.38e-15</span> &lt;' in display.text_html("BF = 4.38e-15 <")
    for name in ("anova", "criteria"):
        assert "<td>" not in RESULTS[name]()._repr_html_()
