import numpy as np
import pandas as pd
import pytest

import bayesevidence as be
from bayesevidence.results.table import comparison_table

TERMS = {"null": [], "a": ["a"], "b": ["b"], "a+b": ["a", "b"], "a*b": ["a", "b", "a:b"]}
EVIDENCES = np.array([1.0, 6.0, 2.0, 8.0, 3.0])


def table_of(log_values, **options):
    return comparison_table(list(TERMS), log_values, **options)


def test_across_all_models():
    result = be.inclusion(table_of(np.log(EVIDENCES)), TERMS)
    np.testing.assert_allclose(result["probability"], [17 / 20, 13 / 20, 3 / 20])
    np.testing.assert_allclose(result["prior"], [3 / 5, 3 / 5, 1 / 5])
    expected = [(17 / 3) / (3 / 2), (13 / 7) / (3 / 2), (3 / 17) / (1 / 4)]
    np.testing.assert_allclose(np.exp(result["log_bf"]), expected)


def test_across_matched_models():
    result = be.inclusion(table_of(np.log(EVIDENCES)), TERMS, matched=True)
    np.testing.assert_allclose(np.exp(result["log_bf"]), [14 / 3, 10 / 7, 3 / 8])


def test_errors_match_simulation():
    rng = np.random.default_rng(0)
    mcse = np.array([0.01, 0.02, 0.03, 0.0, 0.05])
    noisy = EVIDENCES * np.exp(rng.normal(0, mcse, size=(50_000, 5)))
    share = noisy[:, [1, 3, 4]].sum(axis=1) / noisy.sum(axis=1)
    row = be.inclusion(table_of(np.log(EVIDENCES), mcse=mcse), TERMS).loc["a"]
    assert row["probability_mcse"] == pytest.approx(share.std(), rel=0.02)
    assert row["log_bf_mcse"] == pytest.approx(np.log(share / (1 - share)).std(), rel=0.02)


def test_huge_factors_stay_finite_and_constant_terms_are_undefined(make_evidence):
    models = {
        "with": make_evidence(0.0, diagnostics={"terms": ["x", "a:b"]}),
        "without": make_evidence(-1e4, diagnostics={"terms": ["b:a"]}),
    }
    result = be.inclusion(be.compare(models))
    assert result.loc["x", "log_bf"] == pytest.approx(1e4)
    assert result.loc["a:b", "probability"] == 1
    assert np.isnan(result.loc["a:b", "log_bf"])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (None, "Say which terms"),
        ({"null": []}, "Missing"),
        ({**TERMS, "a+b": "a + b"}, "must be a list"),
        (pd.DataFrame({"a": "no"}, index=list(TERMS)), "only True and False"),
        ({name: [] for name in TERMS}, "No model has any term"),
    ],
)
def test_bad_terms_are_refused(terms, message):
    with pytest.raises(be.EvidenceError, match=message):
        be.inclusion(table_of(np.zeros(5)), terms)
