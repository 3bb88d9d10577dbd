"""Pieces of plots that have one row per model or term, at heights 0, -1, -2 and so on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayesevidence.plots.canvas import PALETTE, Panel


def row_labels(frame: pd.DataFrame) -> list[str]:
    """The rows' names, marking those with a warning."""
    return [f"{name}{' (doubtful)' * bool(doubt)}" for name, doubt in frame["warning"].items()]


def name_rows(panel: Panel, names: Sequence[object]) -> None:
    """Put the rows' names on the vertical axis."""
    panel.ticks("y", -np.arange(len(names)), names)
    panel.limits("y", 0.4 - len(names), 0.6)


def error_bars(panel: Panel, value: pd.Series, mcse: pd.Series) -> None:
    """Horizontal bars of two numerical standard errors, where there are any."""
    if (mcse > 0).any():
        at, low, high = -np.arange(len(value)), value - 2 * mcse, value + 2 * mcse
        panel.segments("error_bar", low, at, high, at, color="B1", label="± 2 mcse")


def probability_bars(panel: Panel, posterior: pd.Series, prior: pd.Series, mcse: pd.Series) -> None:
    """Posterior probabilities as horizontal bars, with their values, errors and priors."""
    at = -np.arange(len(posterior))
    panel.bars("posterior", at, posterior, horizontal=True, color=PALETTE[5], label="posterior")
    panel.segments("prior", prior, at - 0.42, prior, at + 0.42, color=PALETTE[1], label="prior")
    error_bars(panel, posterior, mcse)
    for row, value in enumerate(posterior):
        text = "< 0.001" if value < 0.001 else "> 0.999" if 0.999 < value < 1 else f"{value:.3f}"
        panel.text("value", 1.04, -row, text, horizontal_align="left")
    panel.ticks("x", [0, 0.25, 0.5, 0.75, 1], ["0", "0.25", "0.5", "0.75", "1"])
    panel.limits("x", 0, 1.25)
    name_rows(panel, [""] * len(posterior))
