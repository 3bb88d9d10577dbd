"""Contingency tables against SciPy's compound distributions."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesevidence import EvidenceError, EvidenceWarning
from bayesevidence.default_bf import contingency

# Children's choice of doll (Hraba and Grant 1970).
DOLLS = [[50, 48], [21, 41]]
TABLE = np.array([[4, 0, 7], [2, 9, 3]])


def log_mass(counts, a):
    return stats.dirichlet_multinomial.logpmf(counts, np.full(len(counts), a), sum(counts))


@pytest.mark.parametrize(
    ("sampling", "log_bf"),
    [
        ("poisson", 1.264460549),
        ("joint", 0.982894704),
        ("rows", 0.6342271943),
        ("columns", 0.5960059814),
        ("hypergeometric", 0.1479426794),
    ],
)
def test_dolls_match_bayesfactor(sampling, log_bf):
    assert contingency(DOLLS, sampling).log_bf == pytest.approx(log_bf, abs=1e-8)


@pytest.mark.parametrize("a", [1, 2.5])
def test_a_wider_table_matches_the_definitions(a):
    rows, columns = TABLE.sum(axis=1), TABLE.sum(axis=0)
    given_margins = stats.random_table(rows, columns).logpmf(TABLE)
    null = given_margins + log_mass(columns, 2 * a - 1)
    joint = log_mass(TABLE.ravel(), a) - null - log_mass(rows, 3 * a - 2)
    rate = 6 * a / 25
    totals = stats.nbinom.logpmf(25, [6 * a, 6 * a - 2], rate / (1 + rate))
    expected = {
        "rows": sum(log_mass(row, a) for row in TABLE) - null,
        "joint": joint,
        "poisson": joint + totals[0] - totals[1],
    }
    for sampling, truth in expected.items():
        assert contingency(TABLE, sampling, concentration=a).log_bf == pytest.approx(truth)


def test_both_margins_fixed():
    tables = np.array([[k, 4 - k, 6 - k, 5 + k] for k in range(5)])
    masses = np.exp([log_mass(table, 2) for table in tables])
    truth = masses[3] / masses.sum() / stats.hypergeom.pmf(3, 15, 4, 6)
    result = contingency(tables[3].reshape(2, 2), "hypergeometric", concentration=2)
    assert result.bf == pytest.approx(truth)


def test_totals_and_empty_categories_are_caught():
    with pytest.raises(EvidenceError, match="'All' holds totals"):
        contingency(pd.crosstab(pd.Series(list("aabb")), pd.Series(list("xyxx")), margins=True))
    with pytest.warns(EvidenceWarning, match="equal the totals"):
        contingency([[1, 2, 3], [4, 1, 5], [5, 3, 8]])
    with pytest.warns(EvidenceWarning, match="row 2 has no counts"):
        assert not contingency([*DOLLS, [0, 0]]).reliable


@pytest.mark.parametrize(
    ("table", "sampling", "message"),
    [
        ([[0.2, 0.8], [0.5, 0.5]], "joint", "whole number"),
        ([[1, 2, 3]], "joint", "at least 2 rows"),
        (TABLE, "hypergeometric", "2 × 2"),
        (TABLE, "fixed", "Choose from"),
    ],
)
def test_bad_tables(table, sampling, message):
    with pytest.raises(EvidenceError, match=message):
        contingency(table, sampling)
