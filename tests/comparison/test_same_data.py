import numpy as np
import pytest
from scipy import special, stats

import bayesevidence as be

Y = np.random.default_rng(0).beta(3, 5, size=40)


@pytest.mark.parametrize(
    "other",
    [
        {"response": Y[::-1]},
        Y.astype(np.float32),
        Y.reshape(8, 5),
        {"treated": Y[25:], "control": Y[:25]},
        np.ma.masked_equal(np.append(Y, -99), -99),
        np.append(Y, np.nan),
        (Y + 7) - 7,
    ],
)
def test_the_same_data_in_another_form_are_accepted(make_evidence, other):
    assert be.bayes_factor(make_evidence(-1.0, y=Y), make_evidence(-3.0, y=other)).log_bf == 2


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (Y[1:], "40 values and 'b' observes 39.*missing value"),
        (np.append(Y[1:], Y[0] + 1e-6), "not the same ones"),
        (np.log(Y), "transforms={'b': 'log'}"),
        (np.exp(Y), "transforms={'a': 'log'}"),
        (stats.zscore(Y), "transforms={'b': 'linear'}"),
    ],
)
def test_other_data_are_refused_with_the_fix(make_evidence, other, message):
    with pytest.raises(be.EvidenceError, match=message):
        be.compare({"a": make_evidence(y=Y), "b": make_evidence(y=other)})


@pytest.mark.parametrize(("offset", "scale"), [(1e8, 1.0), (0.0, 1e-12)])
def test_the_check_does_not_depend_on_units(make_evidence, offset, scale):
    first, second = (make_evidence(y=offset + scale * y) for y in (Y[:20], Y[20:]))
    with pytest.raises(be.EvidenceError, match="not the same ones"):
        be.bayes_factor(first, second)


def test_a_mass_is_not_a_density(make_evidence):
    models = {"normal": make_evidence(y=[1.0, 4.0]), "poisson": make_evidence(y=[1, 4], discrete=1)}
    with pytest.raises(be.EvidenceError, match="'poisson' gives a probability mass"):
        be.compare(models)
    assert "declared to be the same" in repr(be.compare(models, assume_same_data=True))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("transform", ["log", np.log, {"y": "log"}])
def test_normal_on_log_y_equals_lognormal_on_y(make_evidence, tmp_path, transform, dtype):
    on_y = make_evidence(stats.lognorm(1).logpdf(Y).sum(), y=Y)
    on_log = make_evidence(stats.norm.logpdf(np.log(Y)).sum(), y=np.log(Y).astype(dtype))
    be.save(on_log, tmp_path / "log.nc")
    models = {"log": be.load(tmp_path / "log.nc"), "raw": on_y}
    table = be.compare(models, transforms={"log": transform})
    np.testing.assert_allclose(table["log_evidence"], on_y.log_evidence, atol=1e-5)
    np.testing.assert_allclose(be.compare(table.evidences)["log_bf"], 0, atol=1e-5)
    with pytest.raises(be.EvidenceError, match="declared transform"):
        be.compare(table.evidences, transforms={"log": transform})


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("log1p", np.log1p),
        ("log2", np.log2),
        ("log10", np.log10),
        ("sqrt", np.sqrt),
        ("logit", special.logit),
        ("linear", lambda y: 3 - 250 * y),
    ],
)
def test_named_jacobians_match_numerical_ones(make_evidence, name, function):
    models = {"raw": make_evidence(y=Y), "named": make_evidence(y=function(Y))}
    models["numerical"] = models["named"]
    table = be.compare(models, transforms={"named": name, "numerical": function})
    assert table.bayes_factor("named", "numerical").log_bf == pytest.approx(0, abs=1e-6)
    assert abs(table.bayes_factor("named", "raw").log_bf) > 1


def test_every_model_may_be_transformed(make_evidence):
    models = {"log": make_evidence(y=np.log(Y)), "root": make_evidence(y=np.sqrt(Y))}
    table = be.compare(models, transforms={"log": "log", "root": "sqrt"})
    assert table.loc["root", "log_evidence"] == pytest.approx(-np.log(2 * np.sqrt(Y)).sum())


@pytest.mark.parametrize(
    ("function", "declared", "message"),
    [
        (np.sqrt, "log", "even after the declared transform"),
        (np.sqrt, "linear", "does not turn"),
        (np.sqrt, "cube", "Unknown transform.*log1p"),
        (lambda y: (y - 0.4) ** 2, None, "one-to-one"),
        (lambda y: np.round(y, 1), None, "one-to-one"),
        (stats.zscore, None, "whole sample"),
    ],
)
def test_wrong_declarations_are_refused(make_evidence, function, declared, message):
    models = {"a": make_evidence(y=Y), "b": make_evidence(y=function(Y))}
    with pytest.raises(be.EvidenceError, match=message):
        be.compare(models, transforms={"b": declared or function})
