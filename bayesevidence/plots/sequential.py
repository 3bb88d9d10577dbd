"""Evidence, model weights and losses as data accumulate."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from arviz_plots import PlotCollection

from bayesevidence.plots.canvas import PALETTE, Canvas, series_style
from bayesevidence.sequential.catching_up import CatchUp, catch_up
from bayesevidence.sequential.convexity import ConvexityTest
from bayesevidence.sequential.inputs import LogPredictives
from bayesevidence.sequential.learning_rate import SafeBayes
from bayesevidence.sequential.switching import Switch

_MAX_BINS = 1000
_MAX_MODELS = 8


def plot_catch_up(
    result: CatchUp | LogPredictives,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the log Bayes factor as data accumulate, with the catch-up marked.

    Parameters
    ----------
    result : CatchUp, or two models' log predictives
    backend : {"matplotlib", "bokeh", "plotly", "none"}, optional
    visuals : dict, optional
        Restyle or hide "curve", "error", "lag", "peak", "overtaken" or "reference".
    **pc_kwargs
        Passed to the PlotCollection.

    Returns
    -------
    PlotCollection
    """
    story = result if isinstance(result, CatchUp) else catch_up(result)
    canvas = Canvas(backend, visuals, size=(9, 4), **pc_kwargs)
    panel = canvas.panel(
        xlabel="Observations seen",
        ylabel="Log Bayes factor (nats)",
        title=f"{story.leader} against {story.chaser}",
    )
    shown = _extremes(story.log_bf)
    log_bf, error = story.log_bf[shown], 2 * story.mcse[shown]
    panel.hline("reference", 0)
    if story.peak_at is not None:
        end = story.overtaken_at or story.log_bf.size
        lag = (shown + 1 >= story.peak_at) & (shown + 1 <= end)
        label = f"{story.chaser} is catching up"
        ahead = np.maximum(log_bf[lag], 0)
        panel.band("lag", shown[lag] + 1, 0, ahead, color=PALETTE[4], label=label)
        label = f"Lead peaks at {story.peak_at:,}"
        panel.vline("peak", story.peak_at, color=PALETTE[1], label=label)
    if story.overtaken_at is not None:
        label = f"Overtaken at {story.overtaken_at:,}"
        panel.vline("overtaken", story.overtaken_at, color=PALETTE[2], linestyle="C2", label=label)
    if error.any():
        panel.band("error", shown + 1, log_bf - error, log_bf + error, label="± 2 numerical errors")
    panel.line("curve", shown + 1, log_bf)
    return canvas.finish()


def plot_switch(
    result: Switch,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the switch posterior over models, above the ordinary posterior.

    Long sequences are averaged over 1,000 stretches. Past eight models, the seven with the most
    weight are drawn and the rest are summed.

    Parameters
    ----------
    result : Switch
    backend, visuals, **pc_kwargs
        As in `plot_catch_up`. The lines' key in `visuals` is "posterior".

    Returns
    -------
    PlotCollection
    """
    tables = {
        f"Switching: {result.bits:,.1f} bits": result.posterior.to_numpy(),
        f"Model averaging: {result.bma_bits:,.1f} bits": result.bma_posterior.to_numpy(),
    }
    n_obs, n_models = result.posterior.shape
    weight = np.nansum([table.mean(axis=0) for table in tables.values()], axis=0)
    drawn = np.sort(np.argsort(-weight)[: _MAX_MODELS - (n_models > _MAX_MODELS)])
    starts = _bin_starts(n_obs)
    sizes = np.diff(starts, append=n_obs)
    seen = starts + (sizes + 1) / 2
    canvas = Canvas(backend, visuals, rows=2, size=(9, 5.5), sharex=True, sharey=True, **pc_kwargs)
    for row, (title, table) in enumerate(tables.items()):
        panel = canvas.panel(
            row, xlabel="Observations seen" * row, ylabel="Probability", title=title
        )
        means = np.add.reduceat(table, starts) / sizes[:, None]
        lines = [(result.posterior.columns[k], means[:, k]) for k in drawn]
        if drawn.size < n_models:
            lines.append(("All others", np.delete(means, drawn, axis=1).sum(axis=1)))
        for k, (name, values) in enumerate(lines):
            panel.line("posterior", seen, values, label=str(name), **series_style(k))
    return canvas.finish("Model")


def plot_safe_bayes(
    result: SafeBayes,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the cumulative loss at each learning rate, with the chosen rate marked.

    Parameters
    ----------
    result : SafeBayes
    backend, visuals, **pc_kwargs
        As in `plot_catch_up`. The keys in `visuals` are "curve", "error", "rates" and "chosen".

    Returns
    -------
    PlotCollection
    """
    rates, loss = result.losses.index, result.losses[result.loss].to_numpy()
    unit = "nats" if result.loss.endswith("log") else "squared units of y"
    canvas = Canvas(backend, visuals, **pc_kwargs)
    panel = canvas.panel(
        xlabel="Learning rate (1 is ordinary Bayes)",
        ylabel=f"Cumulative {result.loss.capitalize()} loss ({unit})",
        xlog=True,
    )
    if result.losses_mcse is not None:
        error = 2 * result.losses_mcse[result.loss].to_numpy()
        panel.band("error", rates, loss - error, loss + error, label="± 2 numerical errors")
    panel.line("curve", rates, loss)
    panel.points("rates", rates, loss)
    panel.vline("chosen", result.rate, color=PALETTE[1], label=f"Chosen rate {result.rate:.2g}")
    return canvas.finish()


def plot_convexity_test(
    result: ConvexityTest,
    *,
    backend: str | None = None,
    visuals: Mapping[str, Any] | None = None,
    **pc_kwargs: Any,
) -> PlotCollection:
    """Plot the convexity test's e-process against its threshold.

    Parameters
    ----------
    result : ConvexityTest
    backend, visuals, **pc_kwargs
        As in `plot_catch_up`. The keys in `visuals` are "curve", "threshold" and "rejected".

    Returns
    -------
    PlotCollection
    """
    canvas = Canvas(backend, visuals, size=(9, 4), **pc_kwargs)
    panel = canvas.panel(xlabel="Observations seen", ylabel="Log e-value (nats)")
    shown = _extremes(result.log_e)
    panel.line("curve", shown + 1, result.log_e[shown], label="Mixtures against best member")
    label = f"Threshold at level {result.alpha:g}"
    panel.hline("threshold", result.log_threshold, color=PALETTE[1], label=label)
    if result.rejected_at is not None:
        label = f"Rejected at {result.rejected_at:,}"
        panel.vline("rejected", result.rejected_at, color=PALETTE[2], linestyle="C2", label=label)
    return canvas.finish()


def _bin_starts(n_obs: int) -> np.ndarray:
    return np.unique(np.arange(_MAX_BINS) * n_obs // _MAX_BINS)


def _extremes(values: np.ndarray) -> np.ndarray:
    """Few enough positions to draw, keeping both ends and each stretch's peak and trough."""
    starts = _bin_starts(values.size)
    stretches = zip(starts, np.split(values, starts[1:]), strict=True)
    found = [start + at for start, part in stretches for at in (part.argmin(), part.argmax())]
    return np.unique([0, *found, values.size - 1])
