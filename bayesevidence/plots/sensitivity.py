"""The evidence or a Bayes factor across priors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection

from bayesevidence.comparison.prior_grid import BOUNDARIES, is_logarithmic
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas, series_style

MAX_CURVES = 8


def plot_sensitivity(
    result: xr.Dataset,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The log Bayes factor, or without one the log evidence, along the grid's last dimension.

    A grid of two dimensions gets a curve for up to eight values of the first, evenly spaced.

    Parameters
    ----------
    result : xarray.Dataset
        From `sensitivity`. Transpose it to swap the dimensions' roles.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        Styles for "curve", "points", "error", "doubtful", "even", "boundary" and "legend"; False
        hides one.
    **pc_kwargs
        Passed to the PlotCollection.
    """
    if not isinstance(result, xr.Dataset) or "log_evidence" not in result or not result.dims:
        raise EvidenceError("Pass the Dataset that sensitivity returned.")
    has_bf = "log_bf" in result
    value, error = ("log_bf", "log_bf_mcse") if has_bf else ("log_evidence", "mcse")
    *others, name = result[value].dims
    axis = result[name].to_numpy()
    x = axis if axis.dtype.kind in "fiu" else np.arange(axis.size)
    canvas = Canvas(backend, visuals, size=(8.5, 4.2), **pc_kwargs)
    panel = canvas.panel(
        xlabel=result[name].attrs.get("long_name", str(name)),
        ylabel=f"log {'Bayes factor' if has_bf else 'evidence'} (nats)"
        + ", approximate" * (result.attrs.get("kind") == "approximation"),
        xlog=is_logarithmic(axis),
    )
    if x is not axis:
        panel.ticks("x", x, axis)
    if has_bf:
        panel.hline("even", 0, color="B1", linestyle="C0", label="BF = 1")
        low, high = float(result[value].min()), float(result[value].max())
        for level in BOUNDARIES[(np.clip(BOUNDARIES, low - 0.5, high + 0.5) == BOUNDARIES)]:
            if level:
                panel.hline("boundary", level, label="Jeffreys's grades")
    curves = [result]
    if others:
        picked = np.unique(np.linspace(0, result.sizes[others[0]] - 1, MAX_CURVES).round())
        curves = [result.isel({others[0]: int(i)}) for i in picked]
    for place, curve in enumerate(curves):
        style, y, mcse = series_style(place), curve[value].to_numpy(), curve[error].to_numpy()
        held = curve[others[0]].item() if others else None
        text = f"{held:.3g}" if isinstance(held, float) else held
        panel.line("curve", x, y, label=f"{others[0]} = {text}" if others else None, **style)
        panel.points("points", x, y, color=style["color"], size=12)
        if (mcse > 0).any():
            label = None if others else "± 2 mcse"
            panel.band("error", x, y - 2 * mcse, y + 2 * mcse, color=style["color"], label=label)
        if (doubtful := ~curve["reliable"].to_numpy()).any():
            panel.points("doubtful", x[doubtful], y[doubtful], color=PALETTE[1], label="doubtful")
    return canvas.finish()
