"""Pictures of what an evidence is, and of how well each method finds it."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from arviz_plots import PlotCollection

from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas, series_style
from bayesevidence.plots.compare import MARKERS
from bayesevidence.plots.rows import error_bars, name_rows
from bayesevidence.results.evidence import Evidence

READABLE_LOG = 9.0  # A likelihood whose log is further from zero is drawn relative to its peak.
CLOSE_UP = 0.05  # Nats either side of the truth.


def plot_bayes_rule(
    result: xr.Dataset,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the prior, the likelihood with its average (the evidence), and the posterior.

    Parameters
    ----------
    result : xarray.Dataset
        From `prior_to_posterior`.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        A style, or False, for "prior", "likelihood", "evidence", "posterior" or "legend".
    **pc_kwargs
        `figure_kwargs`, and arguments of `arviz_plots.PlotCollection`.
    """
    if not isinstance(result, xr.Dataset) or "log_posterior" not in result:
        raise EvidenceError("plot_bayes_rule takes what prior_to_posterior returns.")
    (name,) = result["log_posterior"].dims
    peak = float(result["log_likelihood"].max())
    unit = 0.0 if abs(peak) < READABLE_LOG else peak
    height = "Likelihood / its peak" if unit else "p(data | parameter)"
    canvas = Canvas(backend, visuals, cols=3, size=(11, 3.2), **pc_kwargs)
    for index, term in enumerate(("prior", "likelihood", "posterior")):
        is_density = term != "likelihood"
        curve = np.exp(result[f"log_{term}"] - (0.0 if is_density else unit))
        panel = canvas.panel(
            index, xlabel=str(name), ylabel="Density" if is_density else height, title=term.title()
        )
        panel.band(term, result[name], 0, curve, color=PALETTE[index])
        panel.line(term, result[name], curve, color=PALETTE[index])
        if not is_density:
            level = np.exp(float(result["log_evidence"]) - unit)
            panel.hline("evidence", level, color="B1", label="evidence")
    return canvas.finish()


def plot_data_space(
    result: pd.DataFrame,
    *,
    observed: float | None = None,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each model's evidence as a distribution over the data sets that might have been seen.

    Parameters
    ----------
    result : DataFrame
        Log evidences with a column per model and a row per data set, such as the `log_evidence`
        of `subject_evidences`. The index places each data set by a number, and names the axis.
    observed : float, optional
        Where to mark the data set that was seen.
    backend, visuals, **pc_kwargs
        As in `plot_bayes_rule`, with the visuals "curve", "best", "observed" and "legend".
    """
    if (
        not isinstance(result, pd.DataFrame)
        or result.empty
        or not all(map(pd.api.types.is_numeric_dtype, [result.index, *result.dtypes]))
        or result.isna().any(axis=None)
    ):
        raise EvidenceError(
            "plot_data_space takes a DataFrame of log evidences with none missing, a column per "
            "model, and a numeric index that places each data set."
        )
    logs = result.sort_index()
    peak = float(logs.to_numpy().max())
    unit = 0.0 if abs(peak) < READABLE_LOG else peak
    canvas = Canvas(backend, visuals, size=(9, 4), **pc_kwargs)
    panel = canvas.panel(
        xlabel=str(logs.index.name or "Data set"),
        ylabel="Evidence / the highest" if unit else "Evidence, p(data | model)",
        title="Dots mark the model with the highest evidence",
    )
    for index, (name, column) in enumerate(logs.items()):
        heights, style = np.exp(column - unit), series_style(index)
        panel.line("curve", logs.index, heights, label=str(name), **style)
        if (wins := column == logs.max(axis="columns")).any():
            panel.points("best", logs.index[wins], heights[wins], color=style["color"])
    if pd.api.types.is_integer_dtype(logs.index):
        counts = logs.index[:: 1 + len(logs) // 12]
        panel.ticks("x", counts, counts)
    if observed is not None:
        panel.vline("observed", observed, color="B1", label="observed")
    return canvas.finish()


def plot_fit_and_complexity(
    result: pd.DataFrame,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each model's fit, and the complexity that takes it down to the log evidence.

    Parameters
    ----------
    result : DataFrame
        From `fit_and_complexity`.
    backend, visuals, **pc_kwargs
        As in `plot_bayes_rule`, with the visuals "fit", "complexity", "evidence", "best" and
        "legend".
    """
    if not isinstance(result, pd.DataFrame) or not {"fit", "log_evidence"} <= set(result.columns):
        raise EvidenceError("plot_fit_and_complexity takes what fit_and_complexity returns.")
    at, fit, evidence = -np.arange(len(result)), result["fit"], result["log_evidence"]
    canvas = Canvas(backend, visuals, size=(9, 1.8 + 0.35 * len(result)), **pc_kwargs)
    panel = canvas.panel(xlabel="Nats (higher is better)", title="Log evidence = fit − complexity")
    style = {"color": PALETTE[4], "alpha": 0.45, "label": "complexity"}
    panel.rectangles("complexity", evidence, at - 0.25, fit, at + 0.25, **style)
    panel.points("fit", fit, at, color=PALETTE[2], marker="C4", label="fit")
    panel.points("evidence", evidence, at, label="log evidence")
    panel.vline("best", evidence.max(), label="highest evidence")
    name_rows(panel, list(result.index))
    return canvas.finish()


def plot_methods(
    result: Mapping[Any, Evidence],
    truth: Evidence | float,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the error of several evidences of one model, in full and close up.

    Parameters
    ----------
    result : mapping
        From names, such as the methods', to what `evidence` returned.
    truth : Evidence or float
        The log evidence that errors are measured from.
    backend, visuals, **pc_kwargs
        As in `plot_bayes_rule`, with the visuals "point_estimate", "error_bar", "truth" and
        "legend".
    """
    found = list(result.values()) if isinstance(result, Mapping) else []
    if not found or not all(isinstance(each, Evidence) for each in found):
        raise EvidenceError("plot_methods takes a dict from names to what evidence returns.")
    level = truth.log_evidence if isinstance(truth, Evidence) else truth
    if not isinstance(level, Real) or not np.isfinite(float(level)):
        raise EvidenceError(f"`truth` must be an Evidence or a finite number, not {truth!r}.")
    error = pd.Series([each.log_evidence - level for each in found])
    mcse, kinds = pd.Series([each.mcse for each in found]), np.array([each.kind for each in found])
    names = [f"{name}{' (doubtful)' * (not each.reliable)}" for name, each in result.items()]
    canvas = Canvas(backend, visuals, cols=2, size=(11, 2 + 0.33 * len(found)), **pc_kwargs)
    for column, title in enumerate(("Every method", "Close up")):
        panel = canvas.panel(column, xlabel="Log evidence − truth (nats)", title=title)
        panel.vline("truth", 0, label="truth")
        for index, (kind, marker) in enumerate(MARKERS.items()):
            if (rows := np.flatnonzero(kinds == kind)).size:
                style = {"marker": marker, "color": PALETTE[index], "label": kind.replace("_", " ")}
                panel.points("point_estimate", error[rows], -rows, **style)
        error_bars(panel, error, mcse)
        name_rows(panel, [""] * len(names) if column else names)
    panel.limits("x", -CLOSE_UP, CLOSE_UP)
    return canvas.finish()
