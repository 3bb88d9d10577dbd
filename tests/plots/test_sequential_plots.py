from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose

import bayesevidence as be
from bayesevidence.sequential import Prequential

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 10))
Y = X[:, 0] + RNG.normal(size=40)
FAMILY = be.sequential.ConjugateRegression(X, Y, prior_variance=1, noise_scale=1)


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def drawn(plot, result):
    """The axes and legend labels, once rendered."""
    plot(result, backend="none")
    figure = plot(result, backend="matplotlib").viz["figure"].item()
    figure.draw_without_rendering()
    return figure.axes, [text.get_text() for text in figure.legends[0].get_texts()]


def test_catch_up_is_marked_and_thinning_keeps_the_peak():
    steps = np.where(np.arange(50_000) < 12_345, 1.0, -1.0)
    models = {
        "$a^$": Prequential(log_predictive=steps - 2, term_mcse=0.1),
        "b": Prequential(log_predictive=np.full(50_000, -2)),
    }
    (axes,), labels = drawn(be.plots.plot_catch_up, models)
    x, y = axes.lines[-1].get_data()
    assert (x[y.argmax()], y.max(), x[-1]) == (12_345, 12_345, 50_000)
    assert x.size < 2100
    assert {"Lead peaks at 12,345", "Overtaken at 24,691", "± 2 numerical errors"} <= set(labels)


def test_switch_probabilities_sum_to_one_with_many_models():
    panels, labels = drawn(be.plots.plot_switch, be.sequential.switch(FAMILY.prequential()))
    assert labels[-1] == "All others"
    for axes in panels:
        assert_allclose(sum(line.get_ydata() for line in axes.lines), 1)


def test_safe_bayes_shows_its_loss():
    result = FAMILY.safe_bayes("i-log")
    (axes,), labels = drawn(
        be.plots.plot_safe_bayes, replace(result, losses_mcse=result.losses / 99)
    )
    assert_allclose(axes.lines[0].get_ydata(), result.losses["i-log"])
    assert f"Chosen rate {result.rate:.2g}" in labels


def test_e_process_shows_its_threshold():
    result = be.sequential.convexity_test(-((X.reshape(-1, 1) - [-1, 1]) ** 2) / 2)
    (axes,), labels = drawn(be.plots.plot_convexity_test, result)
    assert_allclose(axes.lines[0].get_ydata(), result.log_e)
    assert_allclose(axes.lines[1].get_ydata(), np.log(20))
    assert f"Rejected at {result.rejected_at}" in labels


def test_penalty_path_has_a_panel_per_criterion():
    path = be.criteria.sic.ridge(X, Y)
    panels, _ = drawn(be.plots.plot_penalty_path, path)
    for axes, name in zip(panels, path.scores, strict=True):
        assert_allclose(axes.lines[0].get_ydata(), path.scores[name])
        assert axes.get_title() == f"Chooses {path.best[name]:.3g}"
