"""Pictures of model recovery and design analysis."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from bayesevidence.comparison.prior_grid import is_logarithmic
from bayesevidence.comparison.recovery_result import Recovery
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas, series_style
from bayesevidence.plots.rows import name_rows


def plot_recovery(
    result: Recovery,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """The confusion matrix at the largest sample size, the design curves, and the calibration.

    Bars are two standard errors of the simulation.

    Parameters
    ----------
    result : Recovery
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : mapping, optional
        Styles for "cell", "value", "compelling", "misleading", "points", "error_bar",
        "calibration", "diagonal" and "legend"; False hides one.
    **pc_kwargs
        Passed to the PlotCollection.
    """
    if not isinstance(result, Recovery):
        raise EvidenceError(f"Pass what recovery returned, not a {type(result).__name__}.")
    cols, sizes = 2 + result.from_priors, result.runs["n"].to_numpy()
    canvas = Canvas(backend, visuals, cols=cols, size=(2.5 + 3.8 * cols, 3.9), **pc_kwargs)

    confusion = result.confusion.loc[sizes[-1]]
    panel = canvas.panel(0, xlabel="Most probable", ylabel="True model", title=f"n = {sizes[-1]}")
    for (row, column), share in np.ndenumerate(confusion.to_numpy()):
        corners = (column - 0.48, -row - 0.48, column + 0.48, -row + 0.48)
        panel.rectangles("cell", *corners, color=PALETTE[5], alpha=0.05 + 0.95 * share)
        panel.text("value", column, -row, f"{share:.2f}", horizontal_align="center")
    panel.ticks("x", np.arange(len(confusion)), confusion.columns)
    name_rows(panel, list(confusion.index))

    title = f"Chance of BF ≥ {result.threshold:g}"
    panel = canvas.panel(
        1, xlabel="Sample size", ylabel="Probability", title=title, xlog=is_logarithmic(sizes)
    )
    for place, (truth, rows) in enumerate(result.design.groupby("truth", sort=False)):
        color = series_style(place)["color"]
        for outcome, dashes in (("compelling", "C0"), ("misleading", "C1")):
            y, error = rows[outcome].to_numpy(), 2 * rows[f"{outcome}_se"].to_numpy()
            label = f"{outcome}, {truth} true"
            panel.line(outcome, sizes, y, color=color, linestyle=dashes, label=label)
            panel.points("points", sizes, y, color=color, size=14)
            ends = (y - error).clip(0), (y + error).clip(max=1)
            panel.segments("error_bar", sizes, ends[0], sizes, ends[1], color=color, width=0.8)
    panel.limits("y", -0.03, 1.03)

    if result.from_priors:
        title = f"Calibration (p = {result.calibration_p_value:.2g})"
        panel = canvas.panel(2, xlabel="Posterior probability", ylabel="Share true", title=title)
        x, y, se = (result.calibration[name].to_numpy() for name in ("stated", "observed", "se"))
        panel.line("diagonal", [0, 1], [0, 1], color="B2", linestyle="C1")
        ends = (y - 2 * se).clip(0), (y + 2 * se).clip(max=1)
        panel.segments("error_bar", x, ends[0], x, ends[1], color="B1", width=0.8)
        panel.points("calibration", x, y, color="B1", size=14)
    return canvas.finish()
