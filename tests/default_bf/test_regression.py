"""Regression model spaces against one least-squares fit and one quadrature per model."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence import EvidenceError, EvidenceWarning
from bayesevidence.default_bf import regression
from bayesevidence.default_bf.g_prior import GPrior

LOG_G = np.arange(-30, 90, 0.01)
G = np.exp(LOG_G)


def simulate(n=40, p=3, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, p)) + rng.normal(size=(n, 1))
    data = pd.DataFrame(x + 3).add_prefix("x")
    data["f"] = rng.permutation(np.resize(["low", "mid", "top"], n))
    return data.assign(y=0.6 * x[:, 0] + 0.7 * (data["f"] == "top") + rng.normal(size=n))


def log_terms(log_prior, unexplained, n, p):
    given_g = (n - 1 - p) / 2 * np.log1p(G) - (n - 1) / 2 * np.log1p(G * unexplained)
    return given_g + log_prior + LOG_G + np.log(0.01)


def log_prior_of_g(prior, n):
    return {
        "jzs": stats.invgamma(0.5, scale=n / 16).logpdf(G),
        "hyper-g": np.log(0.5) - 1.5 * np.log1p(G),
    }[prior]


@pytest.mark.parametrize("prior", ["jzs", "hyper-g"])
def test_the_fixed_grid_holds_at_extremes(prior):
    rng = np.random.default_rng(2)
    for _ in range(150):
        p = round(10 ** rng.uniform(0, 2.5))
        n = p + 1 + round(10 ** rng.uniform(0, 5))
        unexplained = special.expit(rng.uniform(-25, 8))
        truth = special.logsumexp(log_terms(log_prior_of_g(prior, n), unexplained, n, p))
        found = GPrior(prior, n / 16 if prior == "jzs" else 3).log_bf(np.array([unexplained]), n, p)
        assert found[0] == pytest.approx(truth, abs=1e-6)


@pytest.mark.parametrize("prior", ["jzs", "hyper-g"])
def test_every_model_and_the_average_match_direct_fits(prior):
    data, n = simulate(), 40
    dummies = pd.get_dummies(data["f"], drop_first=True).to_numpy(float)
    x = np.column_stack([data["x0"], dummies, data["x1"], data[["x0"]].to_numpy() * dummies])
    columns = {"x0": [0], "f": [1, 2], "x1": [3], "x0:f": [4, 5]}
    centred, y = x - x.mean(axis=0), data["y"].to_numpy() - data["y"].mean()
    log_bf, first, second, variances, log_prior, s = {}, [], [], [], [], G / (1 + G)
    for terms in (terms for size in range(5) for terms in combinations(columns, size)):
        if "x0:f" in terms and not {"x0", "f"} <= set(terms):
            continue
        used = np.array([column for term in terms for column in columns[term]], dtype=int)
        inverse = np.zeros((6, 6))
        inverse[np.ix_(used, used)] = np.linalg.inv(centred[:, used].T @ centred[:, used])
        estimate = inverse @ centred.T @ y
        r_squared = y @ centred @ estimate / (y @ y)
        terms_of_g = log_terms(log_prior_of_g(prior, n), 1 - r_squared, n, len(used))
        log_bf[" + ".join(terms) or "intercept only"] = special.logsumexp(terms_of_g)
        given, noise = special.softmax(terms_of_g), y @ y * (1 - s * r_squared) / (n - 3)
        first.append(given @ s * estimate)
        second.append(given @ s**2 * np.outer(estimate, estimate) + given @ (s * noise) * inverse)
        variances.append(given @ noise)
        log_prior.append(special.betaln(1 + len(terms), 2 + 4 - len(terms)))
    weight = special.softmax(np.add(list(log_bf.values()), log_prior))
    mean, noise = weight @ first, weight @ variances
    covariance = np.tensordot(weight, second, 1) - np.outer(mean, mean)

    table = regression("y ~ x0 * f + x1", data, prior, model_prior=(1, 2))
    assert len(table) == 10
    assert table["log_evidence"].isna().all()
    np.testing.assert_allclose(table["log_bf_null"][list(log_bf)], list(log_bf.values()), atol=1e-6)
    np.testing.assert_allclose(table["weight"][list(log_bf)], weight, rtol=1e-5)
    coefficients = table.coefficients()
    np.testing.assert_allclose(coefficients["mean"].iloc[1:], mean, rtol=1e-5)
    np.testing.assert_allclose(coefficients["sd"].iloc[1:] ** 2, np.diag(covariance), rtol=1e-5)
    intercept = data["y"].mean() - x.mean(axis=0) @ mean
    assert coefficients["mean"]["Intercept"] == pytest.approx(intercept, rel=1e-5)
    assert coefficients["probability"]["x1"] == pytest.approx(
        be.inclusion(table)["probability"]["x1"]
    )
    new = table.predict(data.iloc[[7]].drop(columns="y")).loc[7]
    variance = centred[7] @ covariance @ centred[7] + noise / n
    expected = [intercept + x[7] @ mean, np.sqrt(variance), np.sqrt(variance + noise)]
    np.testing.assert_allclose(new, expected, rtol=1e-5)


def test_fixed_g_has_a_closed_form():
    data = simulate()
    unexplained = 1 - data["y"].corr(data["x0"]) ** 2
    truth = 19 * np.log(41) - 19.5 * np.log1p(40 * unexplained)
    assert regression("y ~ .", data, "g")["log_bf_null"]["x0"] == pytest.approx(truth)


def test_terms_that_always_stay_form_the_null():
    data = simulate()
    free, kept = regression("y ~ .", data), regression("y ~ .", data, always=["f", "x1"])
    assert len(kept) == 4
    truth = free.bayes_factor("x0 + x1 + f", "x1 + f").log_bf
    assert kept["log_bf_null"]["x0 + x1 + f"] == pytest.approx(truth)


def test_nearly_collinear_columns_keep_their_precision():
    data = simulate().assign(year=np.arange(1980, 2020))
    raw = regression("y ~ year + I(year**2) + I(year**3)", data)["log_bf_null"]
    orthogonal = regression("y ~ poly(year, 3)", data)["log_bf_null"]["poly(year, 3)"]
    assert raw["year + I(year ** 2) + I(year ** 3)"] == pytest.approx(orthogonal, abs=1e-7)


@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ .", {"model_prior": "beta-binomial"}), ("y ~ . + (x0 + x1 + f)**2", {"always": "x2"})],
)
def test_search_agrees_with_enumeration_within_its_errors(formula, options):
    data = simulate(60, 9)
    exact = regression(formula, data, **options)
    found = regression(formula, data, method="mcmc", draws=60_000, random_seed=3, **options)
    truth, estimate = be.inclusion(exact), be.inclusion(found)
    assert estimate["probability_mcse"].max() < 0.01
    assert estimate["log_bf"].notna().sum() >= 8
    for column in ("probability", "log_bf"):
        error = (estimate[column] - truth[column]).abs()
        assert not (error > 4 * estimate[f"{column}_mcse"] + 1e-12).any()
    top = exact.index[:5]
    np.testing.assert_allclose(found["weight"][top], exact["weight"][top], rtol=0.03)
    np.testing.assert_allclose(found["log_bf_null"][top], exact["log_bf_null"][top], atol=1e-7)
    np.testing.assert_allclose(found.predict(), exact.predict(), atol=0.02)


def test_a_short_search_of_a_large_space_warns_and_repeats():
    with pytest.warns(EvidenceWarning, match="chains disagree"):
        first, second = (
            regression("y ~ .", simulate(60, 30), draws=10_000, random_seed=1) for _ in range(2)
        )
    assert first["warning"].all()
    assert first["weight"].sum() < 0.5
    pd.testing.assert_frame_equal(first.searched_inclusion, second.searched_inclusion)


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.convert_dtypes(),
        lambda data: data.astype(object),
        lambda data: data.astype({"y": str}),
        lambda data: data.to_dict("list"),
        lambda data: data.iloc[::-1].set_index(np.zeros(40)),
        lambda data: data.reindex(range(43)),
        lambda data: data.assign(f=pd.Categorical(data["f"], ["top", "unused", "low", "mid"])),
        lambda data: data.assign(x0=data["x0"] * 1e200, x1=data["x1"] + 1e6, y=data["y"] * 1e-200),
        lambda data: data.set_axis(["a.b", "cost ($)", "C", "class", " y "], axis=1),
        lambda data: data.set_axis([0, 1, 2, 3, "y"], axis=1),
        lambda data: data.assign(f=data["f"].mask(data.index < 9, " " + data["f"])),
        lambda data: data.assign(**{"Unnamed: 5": np.nan}),
    ],
)
def test_the_form_of_the_data_does_not_matter(change):
    clean, table = regression("y ~ .", simulate()), regression("y ~ .", change(simulate()))
    np.testing.assert_allclose(table["log_bf_null"], clean["log_bf_null"], atol=1e-7)


def test_a_column_named_1_is_not_the_intercept():
    data = simulate()
    table = regression("y ~ `1` + x1", data.rename(columns={"x0": 1}), always=1)
    assert set(table.index) == {"1", "1 + x1"}
    truth = regression("y ~ x0 + x1", data, always="x0").coefficients().loc["x0"]
    np.testing.assert_allclose(table.coefficients().loc["1"], truth)


def test_all_models_share_the_complete_rows():
    data = simulate()
    holed = data.assign(x1=data["x1"].mask(data.index == 0), f=data["f"].mask(data.index == 1, " "))
    with pytest.warns(EvidenceWarning, match="2 of 40.*'x1'.*'f'"):
        table = regression("y ~ .", holed)
    assert "Dropped 2" in repr(table)
    np.testing.assert_allclose(table["log_bf"], regression("y ~ .", data.iloc[2:])["log_bf"])
    assert not regression("y ~ x0", holed).notes


@pytest.mark.parametrize(
    ("formula", "columns", "message"),
    [
        ("y ~ .", {"k": 2.5}, "'k' is constant"),
        ("y ~ .", {"k": "same"}, "'k' is constant"),
        ("y ~ .", {"y": 1}, "'y' is constant"),
        ("y ~ .", {"k": np.nan}, "'k' has no values"),
        ("y ~ .", {"k": lambda d: d.x0 - d.x2}, "'k' is collinear with 'x0', 'x2'"),
        ("y ~ .", {"k": lambda d: d.y + d.x1}, "perfectly by 'x1', 'k'"),
        ("y ~ .", {"k": lambda d: d.x0.map("{:.1f}%".format)}, "'k' holds numbers as text"),
        ("y ~ .", {"k": lambda d: d.x0.astype(object).mask(d.index == 3, "n/a")}, "'n/a'"),
        ("y ~ .", {"f": lambda d: d.f.mask(d.index == 3, "Top ")}, "'f' has levels that differ"),
        ("y ~ .", {"k": lambda d: "row" + d.index.astype(str)}, "39 for 'k'"),
        ("y ~ .", {"Unnamed: 0": range(40)}, "row number"),
        ("y ~ np.log(x0 - 3)", {}, "not a finite number in row"),
        ("y ~ X0", {}, "no column 'X0'"),
        ("f ~ x0", {}, "'f' must hold numbers"),
        ("y ~ x0 - 1", {}, "intercept"),
        ("y ~ x0 + (1 | f)", {}, "random="),
        ("y ~ f:x0 + f:x1", {}, "share 'f'"),
        ("y ~ 1", {}, "no term to test"),
    ],
)
def test_bad_data_name_the_column(formula, columns, message):
    with pytest.raises(EvidenceError, match=message):
        regression(formula, simulate().assign(**columns))


def test_a_level_in_one_row_is_queried():
    data = simulate()
    data.loc[0, "f"] = "lwo"
    with pytest.warns(EvidenceWarning, match="'lwo' in one row"):
        regression("y ~ f", data)


def test_bad_options_and_new_rows():
    data = simulate()
    with pytest.raises(EvidenceError, match="takes scale=, not g="):
        regression("y ~ .", data, g=10)
    with pytest.raises(EvidenceError, match="not among the terms"):
        regression("y ~ x0", data, always="x1")
    with pytest.raises(EvidenceError, match="level 'new'"):
        regression("y ~ f", data).predict({"f": ["new"]})
