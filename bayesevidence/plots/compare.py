"""The picture of a comparison table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas
from bayesevidence.plots.rows import error_bars, name_rows, probability_bars, row_labels
from bayesevidence.results.bayes_factor import ratio_kind
from bayesevidence.results.table import COLUMNS

MARKERS = {"exact": "C0", "estimate": "C4", "approximation": "C3", "lower_bound": "C2"}


def plot_compare(
    table: pd.DataFrame,
    *,
    max_models: int = 20,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each model's log Bayes factor against the best, and its posterior probability.

    Parameters
    ----------
    table : ComparisonTable
    max_models : int
        How many of the first rows to draw.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        A style, or False, for "point_estimate", "error_bar", "ref_line", "threshold",
        "posterior", "prior", "value", "xlabel", "title" or "legend".
    **pc_kwargs
        `figure_kwargs`, and arguments of `arviz_plots.PlotCollection`.
    """
    if not isinstance(table, pd.DataFrame) or not set(COLUMNS) <= set(table.columns):
        raise EvidenceError("plot_compare takes the table that compare returns, with all columns.")
    rows = table.head(max_models)
    at = -np.arange(len(rows))
    longest = max(map(len, row_labels(rows)), default=0)
    size = (10 + 0.08 * min(longest, 80), 2.2 + 0.35 * len(rows))
    canvas = Canvas(backend, visuals, cols=2, size=size, **pc_kwargs)
    caveat = " (approximate)" if ratio_kind(table["kind"].unique()) == "approximation" else ""
    shown = f", first {len(rows)} of {len(table)}" if len(rows) < len(table) else ""

    left = canvas.panel(0, xlabel="log BF against the best (nats)", title=f"Evidence{shown}")
    left.vline("ref_line", 0, linestyle="C0")
    left.vline("threshold", -np.log(10), label="BF = 1/10", linestyle="C2")
    for index, (kind, marker) in enumerate(MARKERS.items()):
        if (chosen := (rows["kind"] == kind).to_numpy()).any():
            style = {"marker": marker, "color": PALETTE[index], "label": kind.replace("_", " ")}
            left.points("point_estimate", rows["log_bf"][chosen], at[chosen], **style)
    error_bars(left, rows["log_bf"], rows["log_bf_mcse"])
    name_rows(left, row_labels(rows))

    right = canvas.panel(1, xlabel="Probability", title=f"Posterior probability{caveat}")
    probability_bars(right, rows["weight"], rows["prior"], rows["weight_mcse"])
    return canvas.finish()
