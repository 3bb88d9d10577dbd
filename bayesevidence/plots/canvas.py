"""A thin layer over arviz-plots' backends, so that each plot says only what to draw.

A plot function reads::

    canvas = Canvas(backend, visuals, **pc_kwargs)
    panel = canvas.panel(xlabel="Prior scale", ylabel="log BF (nats)", xlog=True)
    panel.line("curve", scales, log_bf, label="H1 against H0", color=PALETTE[0])
    panel.hline("reference", 0)
    return canvas.finish()

The first argument of each mark is its key in the user's `visuals`, where a dict restyles it and
False hides it. Styles are arviz-plots' own (color, alpha, width, size, and linestyle or marker
as "C0", "C1", ...; the colour "B1" is the foreground). All text is drawn literally.
"""

from collections.abc import Iterable, Mapping
from html import escape
from importlib import import_module
from typing import Any

import numpy as np
import xarray as xr
from arviz_base import rcParams
from arviz_plots import PlotCollection
from numpy.typing import ArrayLike

from bayesevidence.errors import EvidenceError

# Okabe and Ito's colours, which stay distinct with the common kinds of colour blindness.
PALETTE = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#999999", "#F0E442")
BACKENDS = ("matplotlib", "bokeh", "plotly", "none")
DOTS_PER_INCH = 100


def series_style(index: int) -> dict[str, str]:
    """The colour and line style of the index-th of any number of lines."""
    dash, color = divmod(index, len(PALETTE))
    return {"color": PALETTE[color], "linestyle": f"C{dash}"}


class Canvas:
    """A figure with a grid of panels and one legend. `size` is the default, in inches."""

    def __init__(
        self,
        backend: str | None,
        visuals: Mapping[str, Any] | None,
        *,
        rows: int = 1,
        cols: int = 1,
        size: tuple[float, float] | None = None,
        sharex: bool = False,
        sharey: bool = False,
        **pc_kwargs: Any,
    ) -> None:
        self.backend = backend or rcParams["plot.backend"]
        if self.backend not in BACKENDS:
            raise EvidenceError(f"Unknown backend {backend!r}. Choose from: {', '.join(BACKENDS)}.")
        self.draw = import_module(f"arviz_plots.backend.{self.backend}")
        self.visuals = dict(visuals or {})
        self.legend_entries: dict[str, dict[str, Any]] = {}
        self._panels: list[Panel] = []
        self._pc_kwargs = pc_kwargs
        options = {"sharex": sharex, "sharey": sharey, **pc_kwargs.pop("figure_kwargs", {})}
        figsize = options.pop("figsize", None) or size or (3 + 4.5 * cols, 1 + 3 * rows)
        if self.backend == "matplotlib":
            options.setdefault("layout", "constrained")
        elif options.setdefault("figsize_units", "inches") == "inches":
            figsize = tuple(int(DOTS_PER_INCH * length) for length in figsize)
            options["figsize_units"] = "dots"
        self._figure, self._targets = self.draw.create_plotting_grid(
            rows * cols, rows, cols, figsize=figsize, squeeze=False, **options
        )

    def panel(
        self,
        index: int = 0,
        *,
        xlabel: str = "",
        ylabel: str = "",
        title: str = "",
        xlog: bool = False,
        ylog: bool = False,
    ) -> "Panel":
        """Label the index-th panel, counting along rows, and return it to draw on."""
        panel = Panel(self, self._targets.flat[index], xlog, ylog)
        for function, text in {"xlabel": xlabel, "ylabel": ylabel, "title": title}.items():
            if text:
                panel.caption(function, text)
        self._panels.append(panel)
        return panel

    def style(self, name: str, defaults: Mapping[str, Any]) -> dict[str, Any] | None:
        """A mark's style after the user's changes, or None if they hid it."""
        chosen = self.visuals.get(name, True)
        return None if chosen is False else {**defaults, **({} if chosen is True else chosen)}

    def literal(self, text: object) -> str:
        """Text that the backend will not read as mathematics or markup."""
        if self.backend == "matplotlib":
            return str(text).replace("$", r"\$")
        if self.backend == "plotly":
            return escape(str(text), quote=False).replace("$", "&#36;")
        if self.backend == "bokeh":
            # Bokeh typesets whatever lies between these pairs; a zero-width space parts them.
            return str(text).replace("$$", "$\u200b$").replace("\\", "\\\u200b")
        return str(text)

    def finish(self, legend_title: str | None = None) -> PlotCollection:
        """Add log-axis ticks and the legend, and return the figure."""
        for panel in self._panels:
            panel.mark_log_axes()
        row_index, col_index = np.indices(self._targets.shape).reshape(2, -1)
        grid = {"plot": self._targets.ravel(), "row_index": row_index, "col_index": col_index}
        viz = xr.Dataset({key: ("panel", values) for key, values in grid.items()})
        viz["figure"] = np.array(self._figure, dtype=object)
        viz = viz.squeeze() if row_index.size == 1 else viz.assign_coords(panel=viz["panel"])
        collection = PlotCollection(
            xr.Dataset(), viz_dt=xr.DataTree(viz), backend=self.backend, **self._pc_kwargs
        )
        style = self.style("legend", {"title": legend_title and self.literal(legend_title)})
        if self.legend_entries and style is not None:
            # matplotlib drops labels that start with an underscore.
            labels = [" " * name.startswith("_") + name for name in self.legend_entries]
            entries = list(self.legend_entries.values())
            self.draw.legend(collection, entries, labels, update_visuals=False, **style)
        return collection


class Panel:
    """One pair of axes. A `label` puts the mark in the legend."""

    def __init__(self, canvas: Canvas, target: Any, xlog: bool, ylog: bool) -> None:
        self.canvas, self.target = canvas, target
        # Only matplotlib's backend has log axes, so draw logarithms and label the ticks.
        self._log_extents: dict[str, list[float]] = {
            axis: [] for axis, is_log in {"x": xlog, "y": ylog}.items() if is_log
        }

    def line(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """A curve; NaN leaves a gap."""
        self._mark(name, "line", (self._at("x", x), self._at("y", y)), style)

    def points(self, name: str, x: ArrayLike, y: ArrayLike, **style: Any) -> None:
        """Markers."""
        self._mark(name, "scatter", (self._at("x", x), self._at("y", y)), style)

    def band(self, name: str, x: ArrayLike, low: ArrayLike, high: ArrayLike, **style: Any) -> None:
        """The area between two curves."""
        xs, lows, highs = np.broadcast_arrays(
            self._at("x", x), self._at("y", low), self._at("y", high)
        )
        self._mark(name, "fill_between_y", (xs, lows, highs), {"alpha": 0.25, **style})

    def segments(
        self, name: str, x0: ArrayLike, y0: ArrayLike, x1: ArrayLike, y1: ArrayLike, **style: Any
    ) -> None:
        """Straight lines from (x0, y0) to (x1, y1), such as error bars."""
        ends = np.broadcast_arrays(*map(np.atleast_1d, (x0, x1, np.nan, y0, y1, np.nan)))
        xs, ys = np.stack(ends[:3], axis=-1), np.stack(ends[3:], axis=-1)
        self.line(name, xs.ravel(), ys.ravel(), **style)

    def rectangles(
        self, name: str, x0: ArrayLike, y0: ArrayLike, x1: ArrayLike, y1: ArrayLike, **style: Any
    ) -> None:
        """Filled boxes with opposite corners (x0, y0) and (x1, y1): bars, or cells of a map."""
        for left, low, right, high in np.broadcast(x0, y0, x1, y1):
            self.band(name, [left, right], low, high, **{"alpha": 1.0, **style})

    def bars(
        self,
        name: str,
        at: ArrayLike,
        length: ArrayLike,
        *,
        thickness: float = 0.7,
        horizontal: bool = False,
        **style: Any,
    ) -> None:
        """Bars from zero, centred on the positions `at`."""
        low, high = np.subtract(at, thickness / 2), np.add(at, thickness / 2)
        corners = (0, low, length, high) if horizontal else (low, 0, high, length)
        self.rectangles(name, *corners, **style)

    def hline(self, name: str, y: float, **style: Any) -> None:
        """A horizontal reference line."""
        style = {"color": "B2", "linestyle": "C1", "width": 1, **style}
        self._mark(name, "hline", (self._at("y", y).item(),), style)

    def vline(self, name: str, x: float, **style: Any) -> None:
        """A vertical reference line."""
        style = {"color": "B2", "linestyle": "C1", "width": 1, **style}
        self._mark(name, "vline", (self._at("x", x).item(),), style)

    def text(self, name: str, x: float, y: float, text: str, **style: Any) -> None:
        """An annotation; `horizontal_align` is "left", "center" or "right"."""
        place = (self._at("x", x).item(), self._at("y", y).item(), self.canvas.literal(text))
        self._mark(name, "text", place, {"color": "B1", **style})

    def caption(self, function: str, text: str) -> None:
        """Set the "xlabel", "ylabel" or "title", which are also their keys in `visuals`."""
        if (style := self.canvas.style(function, {"text": self.canvas.literal(text)})) is not None:
            getattr(self.canvas.draw, function)(style.pop("text"), self.target, **style)

    def ticks(self, axis: str, at: ArrayLike, labels: Iterable[object], **style: Any) -> None:
        """Name positions along the "x" or "y" axis."""
        texts = [self.canvas.literal(label) for label in labels]
        draw_ticks = getattr(self.canvas.draw, f"{axis}ticks")
        draw_ticks(self._at(axis, at).tolist(), texts, self.target, **style)

    def limits(self, axis: str, low: float, high: float) -> None:
        """Fix the range of the "x" or "y" axis. Call it after drawing."""
        if axis in self._log_extents:
            self._log_extents[axis] = []
        getattr(self.canvas.draw, f"{axis}lim")(tuple(self._at(axis, [low, high])), self.target)

    def mark_log_axes(self) -> None:
        """Put round values, in the data's own units, along each log axis."""
        for axis, extent in self._log_extents.items():
            if extent:
                values = _log_ticks(min(extent), max(extent))
                self.ticks(axis, values, [f"{value:g}" for value in values])

    def _at(self, axis: str, values: ArrayLike) -> np.ndarray:
        places = np.atleast_1d(np.asarray(values, dtype=float))
        if axis in self._log_extents:
            places = np.log10(np.where(places > 0, places, np.nan))
            if (finite := places[np.isfinite(places)]).size:
                self._log_extents[axis] += [finite.min(), finite.max()]
        return places

    def _mark(self, name: str, function: str, data: tuple, defaults: dict[str, Any]) -> None:
        if (style := self.canvas.style(name, {"color": PALETTE[0], **defaults})) is None:
            return
        label = style.pop("label", None)
        getattr(self.canvas.draw, function)(*data, self.target, **style)
        if label is not None:
            entry = _legend_entry(function, style, self.canvas.backend)
            self.canvas.legend_entries.setdefault(self.canvas.literal(label), entry)


def _legend_entry(function: str, style: dict[str, Any], backend: str) -> dict[str, Any]:
    """Legends hold only lines, so areas show as thick ones; matplotlib's can carry markers."""
    entry = {key: value for key, value in style.items() if key in ("color", "linestyle", "width")}
    if function == "fill_between_y":
        entry["width"] = 8
    if backend == "matplotlib":
        entry["alpha"] = style.get("alpha")
        if function == "scatter":
            entry |= {"marker": style.get("marker", "o"), "linestyle": "none"}
    return entry


def _log_ticks(low: float, high: float) -> np.ndarray:
    """At most about eight round values between 10**low and 10**high."""
    decades = np.arange(np.floor(low), np.ceil(high) + 1)
    for steps in ([1], [1, 3], [1, 2, 5], range(1, 10)):
        logs = np.add.outer(decades, np.log10(steps)).ravel()
        logs = logs[(logs >= low - 1e-9) & (logs <= high + 1e-9)]
        if logs.size >= 4:
            return 10 ** logs[:: -(-logs.size // 8)]
    return np.unique([float(f"{value:.3g}") for value in np.logspace(low, high, 4)])
