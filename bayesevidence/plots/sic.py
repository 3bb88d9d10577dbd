"""Criteria along a path of penalties."""

from collections.abc import Mapping
from typing import Any

from arviz_plots import PlotCollection

from bayesevidence.criteria.sic.path import PenaltyPath
from bayesevidence.plots.canvas import PALETTE, Canvas

_AXIS_LABELS = {
    "sic": "SIC (squared error)",
    "corrected_sic": "Corrected SIC (squared error)",
    "regularised_sic": "Regularised SIC (squared error)",
    "loo": "Leave-one-out (squared error)",
    "evidence": "Minus log evidence (nats)",
}


def plot_penalty_path(
    result: PenaltyPath,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot each criterion against the penalty, with its choice marked. Lower is better.

    Parameters
    ----------
    result : PenaltyPath
        From `ridge`, `lasso`, `kernel_ridge` or `restore_image` in ``be.criteria.sic``.
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : dict, optional
        Restyle or hide "curve" or "chosen".
    **pc_kwargs
        Passed to the PlotCollection.

    Returns
    -------
    PlotCollection
    """
    count = result.scores.shape[1]
    rows, cols = (2, 2) if count == 4 else (1, count)
    canvas = Canvas(backend, visuals, rows=rows, cols=cols, **pc_kwargs)
    for k, (name, best) in enumerate(result.best.items()):
        scores = result.scores[name]
        panel = canvas.panel(
            k, xlabel="Penalty", ylabel=_AXIS_LABELS[name], title=f"Chooses {best:.3g}", xlog=True
        )
        panel.line("curve", scores.index, scores, label="Score")
        panel.points("chosen", best, scores[best], color=PALETTE[1], label="Lowest")
        # A score can explode at one end of the path, which would flatten its minimum.
        lowest, span = scores.min(), 4 * (scores.median() - scores.min())
        if 0 < 3 * span < scores.max() - lowest:
            panel.limits("y", lowest - span / 20, lowest + span)
    return canvas.finish()
