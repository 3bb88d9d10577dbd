"""Pictures of point nulls and restricted models."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from bayesevidence.comparison.point_null import PointNull
from bayesevidence.comparison.restricted import Restricted
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas
from bayesevidence.plots.rows import name_rows
from bayesevidence.results.display import format_exp


def plot_point_null(
    result: PointNull,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The Savage–Dickey picture: prior and posterior densities, marked at the null.

    The two marks come from the integrals, not from the curves. With several tested elements,
    each of the first six gets its marginal densities, without marks.

    Parameters
    ----------
    result : PointNull
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        Styles for "prior", "posterior", "null", "at_null" and "legend"; False hides one.
    **pc_kwargs
        Passed to the PlotCollection.
    """
    if not isinstance(result, PointNull):
        raise EvidenceError(f"Pass what point_null returned, not a {type(result).__name__}.")
    count = len(result.densities)
    canvas = Canvas(backend, visuals, rows=count, size=(8, 1.5 + 2.5 * count), **pc_kwargs)
    title = f"BF = {format_exp(result.log_bf, 3)} against {result.denominator}"
    if result.savage_dickey_log_bf != result.log_bf:
        title += " (not the density ratio)"
    for place, (name, densities) in enumerate(result.densities.items()):
        panel = canvas.panel(place, xlabel=name, ylabel="Density", title="" if place else title)
        panel.vline("null", result.null[name], label="null")
        heights = {
            "prior": result.prior_density,
            "posterior": result.prior_density * math.exp(min(-result.savage_dickey_log_bf, 700)),
        }
        for key, color, dashes in (("prior", PALETTE[1], "C1"), ("posterior", PALETTE[0], "C0")):
            panel.line(
                key, densities.index, densities[key], color=color, linestyle=dashes, label=key
            )
            if len(result.null) == 1 and math.isfinite(heights[key]):
                label = f"{key} at the null: {heights[key]:.3g}"
                panel.points("at_null", result.null[name], heights[key], color=color, label=label)
    return canvas.finish()


def plot_restricted(
    result: Restricted,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The region's prior and posterior probability, on a log scale. Their gap is the Bayes factor.

    Parameters
    ----------
    result : Restricted
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        Styles for "probability", "change" and "value"; False hides one.
    **pc_kwargs
        Passed to the PlotCollection.
    """
    if not isinstance(result, Restricted):
        raise EvidenceError(f"Pass what restricted returned, not a {type(result).__name__}.")
    logs = np.array([result.log_prior_probability, result.log_posterior_probability])
    at, canvas = logs / np.log(10), Canvas(backend, visuals, size=(7, 2.6), **pc_kwargs)
    title = f"BF = {format_exp(result.log_bf, 3)} for {result.numerator}"
    panel = canvas.panel(xlabel="Probability of the region (log₁₀)", title=title)
    panel.line("change", at, [0, -1], color="B2", linestyle="C1")
    for row, color in enumerate((PALETTE[1], PALETTE[0])):
        panel.points("probability", at[row], -row, color=color)
        panel.text(
            "value", at[row], 0.25 - row, format_exp(logs[row], 3), horizontal_align="center"
        )
    name_rows(panel, ["prior", "posterior"])
    span = max(-at.min(), 0.5)
    panel.limits("x", -1.15 * span, 0.1 * span)
    return canvas.finish()
