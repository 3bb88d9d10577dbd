import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import bayesevidence as be
from bayesevidence.comparison.random_effects import exceedance

OUTLIER = pd.DataFrame({"a": [3, 2, 4, 3, 2, 3, 1, -25], "b": 0})


@pytest.mark.parametrize(
    "values", [OUTLIER, OUTLIER.sub(1e6 * np.arange(8), axis=0), OUTLIER.astype(str)]
)
def test_one_outlier_decides_fixed_but_not_random_effects(values):
    result = be.group_compare(values)
    assert result.fixed_effects.loc["a", "weight"] == pytest.approx(0.00091, abs=5e-6)
    np.testing.assert_allclose(result.alpha, [7.8218, 2.1782], atol=5e-5)
    assert result.exceedance["a"] == pytest.approx(0.9732, abs=5e-5)
    assert result.omnibus_risk == pytest.approx(0.3299, abs=5e-5)
    assert result.protected_exceedance["a"] == pytest.approx(0.8171, abs=5e-5)


@pytest.mark.parametrize("alpha", [(1, 1), (0.05, 0.3), (7.8, 2.2), (5000, 5100), (1, 300)])
def test_exceedance_of_two_is_a_beta_tail(alpha):
    assert exceedance(np.array(alpha, float))[0] == pytest.approx(
        stats.beta(*alpha).sf(0.5), abs=1e-9
    )


def test_exceedance_of_many_matches_simulation():
    alpha = np.array([3.0, 5.0, 1.0, 4.5])
    winners = np.random.default_rng(0).dirichlet(alpha, 400_000).argmax(axis=1)
    np.testing.assert_allclose(exceedance(alpha), np.bincount(winners) / winners.size, atol=0.003)


@pytest.mark.parametrize("spread", [0.01, 1.0, 100.0])
def test_the_fit_solves_the_variational_equations(spread):
    values = np.random.default_rng(1).normal(0, spread, size=(3000, 4))
    values[0, 0] = -np.inf
    alpha = be.group_compare(values).alpha.to_numpy()
    assigned = special.softmax(values + special.digamma(alpha), axis=1)
    np.testing.assert_allclose(alpha, 1 + assigned.sum(axis=0), rtol=1e-8)


def test_errors_match_the_spread_of_refits():
    rng = np.random.default_rng(2)
    refits = [be.group_compare(OUTLIER + rng.normal(0, 0.1, (8, 2))) for _ in range(150)]
    spread = np.std([refit.protected_exceedance["a"] for refit in refits])
    reported = be.group_compare(OUTLIER, mcse=0.1).mcse.loc["a", "protected_exceedance"]
    assert reported == pytest.approx(spread, rel=0.3)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (OUTLIER[["a"]], "two or more models"),
        (OUTLIER.replace(4, np.nan), "model 'a' for subject 2"),
        (OUTLIER.assign(Subject_ID=range(8)), "set_index"),
        (OUTLIER.assign(site="north"), "model 'site'"),
        (OUTLIER.rename({7: "Total:"}), "look like summaries"),
        (OUTLIER * 0 - np.inf, "zero evidence"),
    ],
)
def test_bad_input_names_the_cause(values, message):
    with pytest.raises(be.EvidenceError, match=message):
        be.group_compare(values)
