"""The picture of inclusion probabilities and Bayes factors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from arviz_plots import PlotCollection

from bayesevidence.errors import EvidenceError
from bayesevidence.plots.canvas import Canvas
from bayesevidence.plots.rows import error_bars, name_rows, probability_bars, row_labels


def plot_inclusion(
    result: pd.DataFrame,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Draw each term's inclusion Bayes factor, and its prior and posterior probability.

    Parameters
    ----------
    result : DataFrame
        From `inclusion`.
    backend, visuals, **pc_kwargs
        As in `plot_compare`.
    """
    if not isinstance(result, pd.DataFrame) or "probability_mcse" not in result:
        raise EvidenceError("plot_inclusion takes what inclusion returns: pass inclusion(table).")
    at = -np.arange(len(result))
    canvas = Canvas(backend, visuals, cols=2, size=(10.5, 2.2 + 0.35 * len(result)), **pc_kwargs)
    caveat = " (approximate)" if (result["kind"] == "approximation").any() else ""

    left = canvas.panel(0, xlabel="log inclusion BF (nats)", title=f"Evidence{caveat}")
    left.vline("ref_line", 0, linestyle="C0")
    for sign in (-1, 1):
        left.vline("threshold", sign * np.log(10), label="BF = 1/10, 10", linestyle="C2")
    left.points("point_estimate", result["log_bf"], at)
    error_bars(left, result["log_bf"], result["log_bf_mcse"])
    name_rows(left, row_labels(result))

    right = canvas.panel(1, xlabel="Probability", title=f"Inclusion probability{caveat}")
    probability_bars(right, result["probability"], result["prior"], result["probability_mcse"])
    return canvas.finish()
