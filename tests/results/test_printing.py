from dataclasses import dataclass

import numpy as np
import pytest

import bayesevidence as be
from bayesevidence.results.display import format_exp

HOSTILE = "<b>a & $b$</b>"


@pytest.mark.parametrize(
    ("bf", "jeffreys", "kass_raftery"),
    [
        (2, "weak", "weak"),
        (3.1, "weak", "positive"),
        (5, "substantial", "positive"),
        (25, "strong", "strong"),
        (50, "very strong", "strong"),
        (120, "decisive", "strong"),
        (200, "decisive", "very strong"),
    ],
)
def test_labels_follow_the_published_scales(bf, jeffreys, kass_raftery):
    result = be.BayesFactor(log_bf=np.log(bf), mcse=0.0)
    assert result.label == result.inverse().label == f"{jeffreys} evidence for H1"
    assert result.describe("kass_raftery") == f"{kass_raftery} evidence for H1"
    assert result.bf * result.inverse().bf == pytest.approx(1)


def test_arrays_get_a_label_each():
    result = be.BayesFactor(log_bf=np.array([-5.0, 0.0, np.nan, 2000.0]), mcse=0.0)
    assert list(result.label[:3]) == [
        "decisive evidence for H0",
        "no evidence either way",
        "undefined",
    ]
    assert "3.881e+868" in repr(result)


@pytest.mark.parametrize(
    ("log_value", "text"),
    [(1e4, "8.807e+4342"), (-1e4, "1.135e-4343"), (1000 * np.log(10) - 1e-9, "1e+1000"), (0, "1")],
)
def test_huge_numbers_are_written_out(log_value, text):
    assert format_exp(log_value) == text


def test_huge_gaps_never_print_as_inf(make_evidence):
    table = be.compare({"a": make_evidence(-1e6, 0.01), "b": make_evidence(-1e6 - 1e4, 0.01)})
    bf = table.bayes_factor("a", "b")
    assert bf.log_bf == 1e4
    assert bf.bf > 1e300
    for text in (repr(table), table._repr_html_(), repr(bf), bf._repr_html_(), be.report(table)):
        assert "8.807e+4342" in text
        assert "inf" not in text
        assert "nan" not in text.lower()


def test_names_stay_text(make_evidence):
    doubtful = make_evidence(warnings=(HOSTILE,), description=HOSTILE)
    with pytest.warns(be.EvidenceWarning):
        table = be.compare({HOSTILE: doubtful, "c_%": make_evidence(-1.0)})
    for result in (doubtful, table, table.bayes_factor(HOSTILE, "c_%")):
        html = result._repr_html_()
        assert "&lt;b&gt;a &amp; $b$&lt;/b&gt;" in html
        assert HOSTILE not in html
        assert "color" not in html
    assert r"a \& \$b\$" in table.to_latex()
    assert r"c\_\%" in table.to_latex()


@pytest.mark.parametrize(("kind", "mark"), [("approximation", "≈"), ("lower_bound", "≥")])
def test_approximations_never_look_exact(make_evidence, kind, mark):
    rough = make_evidence(-3.0, np.nan, kind=kind)
    table = be.compare({"rough": rough, "exact": make_evidence(-4.0)})
    assert f"{mark} -3.00" in repr(rough)
    assert "BF ≈ 2.718" in repr(table)
    assert table.bayes_factor("rough", "exact").kind == "approximation"
    assert table["weight_mcse"].isna().all()
    assert "approximately 2.718" in be.report(table)


def test_subclasses_keep_the_printed_form():
    @dataclass(frozen=True, kw_only=True)
    class WithCurve(be.BayesFactor):
        curve: tuple = ()

    assert repr(WithCurve(log_bf=1.0, mcse=0.0)) == repr(be.BayesFactor(log_bf=1.0, mcse=0.0))
