"""Pictures of the criteria side by side, of empirical Bayes, and of a linear model's residuals."""

from collections.abc import Mapping, Sequence
from typing import Any

import contourpy
import numpy as np
import pandas as pd
from arviz_plots import PlotCollection
from scipy.special import ndtri

from bayesevidence.criteria.linear_models import LinearModelCheck
from bayesevidence.criteria.table import LABELS, CriteriaTable
from bayesevidence.criteria.type_two import EmpiricalBayes
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas
from bayesevidence.plots.rows import name_rows

DROPS = (0.5, 1, 2, 4, 8)  # Contours, in nats below the maximum.


def plot_criteria(
    result: pd.DataFrame,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw how each criterion shares its weight among the models, and name its choice.

    Parameters
    ----------
    result : CriteriaTable
        From `compare_criteria`.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : dict, optional
        Restyle or hide "weight" or "choice".
    **pc_kwargs
        Passed to the PlotCollection.
    """
    if not isinstance(result, pd.DataFrame) or (table := CriteriaTable(result)).choice.empty:
        raise EvidenceError(
            "plot_criteria takes a table from compare_criteria, with some criterion that every "
            "model has."
        )
    weights, choice = table.weights, table.choice
    if len(weights) > len(PALETTE):
        leaders = weights.max(axis="columns").nlargest(len(PALETTE) - 1).index
        others = weights.drop(leaders).sum().to_frame(f"{len(weights) - len(leaders)} others").T
        weights = pd.concat([weights.loc[leaders], others])
    at, ends = -np.arange(len(choice)), weights.cumsum()
    canvas = Canvas(backend, visuals, size=(9, 1.8 + 0.45 * len(choice)), **pc_kwargs)
    title = "The criteria agree" if choice.nunique() == 1 else "The criteria disagree"
    panel = canvas.panel(xlabel="Weight, and the model chosen", title=title)
    for row, (name, color) in enumerate(zip(weights.index, PALETTE, strict=False)):
        left, right = ends.iloc[row] - weights.iloc[row], ends.iloc[row]
        panel.rectangles("weight", left, at - 0.35, right, at + 0.35, color=color, label=str(name))
    for height, name in zip(at, choice, strict=True):
        panel.text("choice", 1.02, float(height), str(name), horizontal_align="left")
    panel.ticks("x", [0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    panel.limits("x", 0, 1.06 + 0.02 * max(len(str(name)) for name in choice))
    name_rows(panel, [LABELS[name].removeprefix("the ") for name in choice.index])
    return canvas.finish("Model")


def plot_empirical_bayes(
    result: EmpiricalBayes,
    *,
    names: Sequence[str] | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the objective over one or two hyperparameters, with its optima marked.

    Parameters
    ----------
    result : EmpiricalBayes
    names : list of str, optional
        One or two columns of `optima`; by default the first. Others stay at their best values.
    backend, visuals, **pc_kwargs
        As in `plot_criteria`, with the visuals "curve", "best" and "others".
    """
    if not isinstance(result, EmpiricalBayes):
        raise EvidenceError("plot_empirical_bayes takes what empirical_bayes returns.")
    known = list(result.optima.columns[:-2])
    names = known[:2] if names is None else [names] if isinstance(names, str) else list(names)
    if not (0 < len(set(names)) == len(names) <= 2 and set(names) <= set(known)):
        raise EvidenceError(f"`names` must be one or two of {known}, not {names}.")
    flat = len(names) == 1
    ticks, heights = result.surface([known.index(name) for name in names])
    logs = [bool(each.min() > 0 and each.max() > 10 * each.min()) for each in ticks]
    canvas = Canvas(backend, visuals, size=(8, 4.5), **pc_kwargs)
    label = "Log evidence" + " + log hyperprior" * result.method.endswith("MAP") + " (nats)"
    panel = canvas.panel(
        xlabel=names[0],
        ylabel=label if flat else names[1],
        title="" if flat else label,
        xlog=logs[0],
        ylog=not flat and logs[1],
    )
    if flat:
        panel.line("curve", ticks[0], np.where(heights > result.maximum - 12, heights, np.nan))
    else:
        contours = contourpy.contour_generator(
            ticks[0], ticks[1], heights, line_type="ChunkCombinedNan"
        )
        for drop, color in zip(DROPS, (PALETTE[i] for i in (0, 5, 2, 4, 6)), strict=True):
            if (line := contours.lines(result.maximum - drop)[0][0]) is not None:
                panel.line("curve", *np.transpose(line), color=color, label=f"{drop:g} below best")
    optima = result.optima
    shown = np.all([optima[n].between(*t[[0, -1]]) for n, t in zip(names, ticks, strict=True)], 0)
    x, y = optima[names[0]], optima.iloc[:, -2] if flat else optima[names[1]]
    best = np.arange(len(optima)) == 0
    for key, rows, color, text in (
        ("best", shown & best, PALETTE[1], "best optimum"),
        ("others", shown & ~best, "B1", "other optima"),
    ):
        if rows.any():
            panel.points(key, x[rows], y[rows], color=color, label=text)
    return canvas.finish()


def plot_linear_model_check(
    result: LinearModelCheck,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw standardised residuals against fitted values, normal quantiles, row and leverage.

    Parameters
    ----------
    result : LinearModelCheck
    backend, visuals, **pc_kwargs
        As in `plot_criteria`, with the visuals "residuals" and "reference".
    """
    if not isinstance(result, LinearModelCheck):
        raise EvidenceError("plot_linear_model_check takes what check_linear_model returns.")
    residuals, p = result.residuals, result.tests["p_value"]
    quantiles = ndtri((pd.Series(residuals).rank() - 0.5) / np.isfinite(residuals).sum())
    views = {
        "Fitted value": (result.fitted, ["linearity", "equal variance"]),
        "Normal quantile": (quantiles, ["normality"]),
        "Row": (np.arange(residuals.size), ["independence"]),
        "Leverage": (result.leverage, ["no outliers"]),
    }
    canvas = Canvas(backend, visuals, rows=2, cols=2, **pc_kwargs)
    for index, (label, (x, tests)) in enumerate(views.items()):
        title = ", ".join(f"{name} p = {p[name]:.2g}" for name in tests)
        panel = canvas.panel(index, xlabel=label, ylabel="Standardised residual", title=title)
        panel.points("residuals", x, residuals, alpha=0.7)
        ends = np.array([np.nanmin(x), np.nanmax(x)])
        panel.line("reference", ends, ends * (x is quantiles), color="B2", linestyle="C1")
    return canvas.finish()
