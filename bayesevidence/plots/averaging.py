"""Model-averaged predictions beside the best model's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas


def plot_average(
    result: xr.DataTree,
    x: ArrayLike | None = None,
    *,
    var_name: str | None = None,
    prob: float = 0.9,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The mean and a central interval of the averaged predictions, and of the best model's.

    Parameters
    ----------
    result : xarray.DataTree
        From `average`. For its parameters, use ArviZ's plots.
    x : array_like, optional
        Where each prediction goes along the axis, which a Series also names. By default, its row.
    var_name : str, optional
        The observed variable. By default, the first.
    prob : float
        The interval's probability.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        Styles for "average", "interval", "best", "best_interval", "observed" and "legend"; False
        hides one.
    **pc_kwargs
        Passed to the PlotCollection.
    """
    groups = getattr(result, "children", {})
    group = "predictions" if "predictions" in groups else "posterior_predictive"
    if f"best_{group}" not in groups:
        raise EvidenceError("Pass what average returned, with predictions.")
    names = [str(name) for name in result[group].data_vars]
    name = names[0] if var_name is None else var_name
    if name not in names or not 0 < prob < 1:
        raise EvidenceError(f"`var_name` must be one of {names}, and `prob` between 0 and 1.")
    mixed, best = (
        result[key][name].to_numpy().reshape(result[key].sizes["draw"], -1).astype(float)
        for key in (group, f"best_{group}")
    )
    at = np.arange(mixed.shape[1]) if x is None else np.ravel(x)
    if at.size != mixed.shape[1] or at.dtype.kind not in "fiub":
        raise EvidenceError(f"`x` needs a number for each of the {mixed.shape[1]} predictions.")
    order, levels = np.argsort(at), [(1 - prob) / 2, (1 + prob) / 2]
    canvas = Canvas(backend, visuals, size=(8.5, 4.2), **pc_kwargs)
    xlabel = "Row" if x is None else str(getattr(x, "name", None) or "x")
    panel = canvas.panel(xlabel=xlabel, ylabel=str(name))
    at, mixed, best = at[order], mixed[:, order], best[:, order]
    panel.band("interval", at, *np.quantile(mixed, levels, axis=0), label=f"average, {prob:.0%}")
    panel.line("average", at, mixed.mean(0), label="average, mean")
    winner = result.attrs["best"]
    panel.line("best", at, best.mean(0), color=PALETTE[1], label=f"{winner} alone, mean")
    for edge in np.quantile(best, levels, axis=0):
        label = f"{winner} alone, {prob:.0%}"
        panel.line("best_interval", at, edge, color=PALETTE[1], linestyle="C1", label=label)
    if group == "posterior_predictive":
        observed = result["observed_data"][name].to_numpy().ravel()[order]
        panel.points("observed", at, observed, color="B1", size=12, label="observed")
    return canvas.finish()
