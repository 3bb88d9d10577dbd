"""Pictures of default tests and of model spaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from bayesevidence.comparison.inclusion import inclusion
from bayesevidence.default_bf.effect_result import EffectBayesFactor
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas, Panel
from bayesevidence.plots.rows import name_rows, probability_bars
from bayesevidence.results.display import format_exp
from bayesevidence.results.table import ComparisonTable


def plot_prior_posterior(
    result: EffectBayesFactor,
    *,
    probability: float = 0.95,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the effect's prior and posterior under the alternative.

    Against a point null, the ratio of the two densities at that point is the Bayes factor.

    Parameters
    ----------
    result : EffectBayesFactor
        From `default_bf.ttest`, `correlation`, `proportion` and their relatives.
    probability : float
        The mass of the shaded credible interval.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        A style, or False, for "prior", "posterior", "credible_interval" or "null".
    **pc_kwargs
        `figure_kwargs`, and arguments of `arviz_plots.PlotCollection`.
    """
    _check(result)
    low, high = result.credible_interval(probability)
    test, tested = result.test, result.hypotheses
    centre, width = (part.item() for part in test.prior_peak())
    prior_range = test.from_line(centre + width * np.array([-2.5, 2.5]))[0]
    bulk = result.quantile([1e-4, 1 - 1e-4])
    shown = np.concatenate([prior_range, bulk, [tested.point]])
    # Points on both sides of each cut make the density's step vertical.
    cuts = np.ravel(tested.alternative)
    cuts = cuts[(cuts > shown.min()) & (cuts < shown.max())]
    grids = [np.linspace(ends.min(), ends.max(), 300) for ends in (shown, bulk, prior_range)]
    curves = result.density(np.unique(np.concatenate([*grids, cuts - 1e-9, cuts + 1e-9])))
    inside = curves.loc[low:high, "posterior"]

    canvas = Canvas(backend, visuals, size=(9, 4.5), **pc_kwargs)
    panel = canvas.panel(xlabel=test.name, ylabel="Density", title=_title(result))
    panel.line(
        "prior", curves.index, curves["prior"], label="prior", color=PALETTE[1], linestyle="C1"
    )
    panel.line("posterior", curves.index, curves["posterior"], label="posterior")
    label = f"{100 * probability:g}%: [{low:.3g}, {high:.3g}]"
    panel.band("credible_interval", inside.index, 0, inside, label=label)
    if tested.null:
        for end in np.clip(tested.null[0], shown.min(), shown.max()):
            panel.vline("null", end, label="null interval", linestyle="C2")
    elif (heights := result.density(tested.point).iloc[0])["prior"] > 0:
        panel.points("null", [tested.point] * 2, heights, label="at the null", color="B1")
    return canvas.finish()


def plot_robustness(
    result: EffectBayesFactor,
    *,
    scales: Any = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the Bayes factor against the prior's scale.

    Parameters
    ----------
    result : EffectBayesFactor
    scales : array_like, optional
    visuals : mapping, optional
        A style, or False, for "curve", "chosen", "maximum", "ref_line" or "threshold".
    backend, **pc_kwargs
        As in `plot_prior_posterior`.
    """
    _check(result)
    curve, chosen = result.robustness(scales).sort_index(), result.test.scale.item()
    canvas = Canvas(backend, visuals, size=(9, 4.5), **pc_kwargs)
    panel = _evidence_panel(canvas, result, f"Scale of the prior on {result.test.symbol}")
    panel.line("curve", curve.index, curve)
    panel.points("chosen", chosen, result.log_bf, label=f"scale used, {chosen:.3g}", color="B1")
    label = f"largest BF, {format_exp(curve.max())}"
    panel.points("maximum", curve.idxmax(), curve.max(), label=label, color=PALETTE[1], marker="C2")
    return canvas.finish()


def plot_sequential(
    result: EffectBayesFactor,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the Bayes factor as the observations accumulate, in the order given.

    Parameters
    ----------
    result : EffectBayesFactor
        From `default_bf.ttest` or `default_bf.correlation`.
    visuals : mapping, optional
        A style, or False, for "curve", "final", "ref_line" or "threshold".
    backend, **pc_kwargs
        As in `plot_prior_posterior`.
    """
    _check(result)
    curve = result.sequential()
    canvas = Canvas(backend, visuals, size=(9, 4.5), **pc_kwargs)
    panel = _evidence_panel(canvas, result, "Number of observations")
    panel.line("curve", curve.index, curve)
    panel.points("final", curve.index[-1], curve.iloc[-1], label="all the data", color="B1")
    return canvas.finish()


def plot_model_space(
    table: ComparisonTable,
    *,
    max_models: int = 20,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the terms of the most probable models, beside each term's inclusion probability.

    Each model is a column as wide as its posterior probability.

    Parameters
    ----------
    table : ComparisonTable
        From `default_bf.regression` or `default_bf.anova`.
    max_models : int
    visuals : mapping, optional
        A style, or False, for "included", "divider", "posterior", "prior" or "value".
    backend, **pc_kwargs
        As in `plot_prior_posterior`.
    """
    if getattr(table, "searched_inclusion", None) is not None:
        summary, terms = table.searched_inclusion, table.searched_terms
    else:
        summary, terms = inclusion(table), table.terms
    if max_models < 1:
        raise EvidenceError(f"max_models must be at least 1, not {max_models}.")
    summary = summary.sort_values("probability", ascending=False, kind="stable")
    weight = table["weight"].nlargest(max_models)
    edges = np.append(0, weight.cumsum())
    model, row = np.nonzero(terms.loc[weight.index, summary.index].to_numpy())

    canvas = Canvas(backend, visuals, cols=2, size=(11.5, 2.2 + 0.3 * len(summary)), **pc_kwargs)
    title = f"The {len(weight)} most probable of {len(table):,} models"
    left = canvas.panel(0, xlabel="Cumulative posterior probability", title=title)
    corners = edges[model], -row - 0.4, edges[model + 1], -row + 0.4
    left.rectangles("included", *corners, label="term in the model")
    left.segments("divider", edges, 0.5, edges, 0.5 - len(summary), color=PALETTE[6], width=0.6)
    left.limits("x", 0, edges[-1])
    name_rows(left, list(summary.index))
    right = canvas.panel(1, xlabel="Probability", title="Inclusion, over all models")
    probability_bars(right, summary["probability"], summary["prior"], summary["probability_mcse"])
    return canvas.finish()


def _check(result: object) -> None:
    if not isinstance(result, EffectBayesFactor):
        raise EvidenceError(
            "This plot takes the result of a default t-test, correlation or proportion as it "
            f"was returned, not a {type(result).__name__}."
        )


def _title(result: EffectBayesFactor) -> str:
    log_bf = np.asarray(result.log_bf).item()
    return f"{result.numerator} against {result.denominator}: BF = {format_exp(log_bf)}"


def _evidence_panel(canvas: Canvas, result: EffectBayesFactor, xlabel: str) -> Panel:
    panel = canvas.panel(xlabel=xlabel, ylabel="log BF for H1 (nats)", title=_title(result))
    panel.hline("ref_line", 0, linestyle="C0")
    for bound, dashes in (3, "C2"), (10, "C1"):
        for sign in (-1, 1):
            label = f"BF = 1/{bound}, {bound}"
            panel.hline("threshold", sign * np.log(bound), label=label, linestyle=dashes)
    return panel
