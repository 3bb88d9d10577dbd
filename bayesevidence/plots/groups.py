"""The picture of a comparison across subjects."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection
from scipy.special import betaincinv

from bayesevidence.comparison.groups import GroupComparison
from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import PALETTE, Canvas
from bayesevidence.plots.rows import name_rows, probability_bars


def plot_group_compare(
    result: GroupComparison,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw the models' frequencies, the subjects behind them, and protected exceedance.

    Parameters
    ----------
    result : GroupComparison
    backend, visuals, **pc_kwargs
        As in `plot_compare`, with the further visuals "subjects" and "interval".
    """
    if not isinstance(result, GroupComparison):
        raise EvidenceError("plot_group_compare takes what group_compare returns.")
    models = result.to_frame().index
    at = -np.arange(len(models))
    canvas = Canvas(backend, visuals, cols=2, size=(11, 2.2 + 0.55 * len(models)), **pc_kwargs)

    title = f"Frequency among {len(result.assignment)} subjects"
    left = canvas.panel(0, xlabel="Share of the population, or probability", title=title)
    assignment = result.assignment[models].to_numpy()
    heights = at - np.linspace(0.15, 0.4, len(assignment))[:, None]
    style = {"color": PALETTE[6], "alpha": 0.6, "size": 9, "label": "each subject"}
    left.points("subjects", assignment.ravel(), heights.ravel(), **style)
    alpha = result.alpha.loc[models].to_numpy()
    low, high = betaincinv(alpha, alpha.sum() - alpha, [[0.025], [0.975]])
    left.segments("interval", low, at, high, at, label="95% interval")
    left.points("point_estimate", result.frequency.loc[models], at, label="frequency")
    left.limits("x", -0.03, 1.03)
    name_rows(left, list(models))

    right = canvas.panel(
        1, xlabel="Probability of being most frequent", title="Protected exceedance"
    )
    chance = pd.Series(1 / len(models), models)
    errors = result.mcse.loc[models, "protected_exceedance"]
    probability_bars(right, result.protected_exceedance.loc[models], chance, errors)
    return canvas.finish()
