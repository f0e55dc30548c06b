"""Drawing a plot with matplotlib.

Margins are set by hand: an automatic layout would draw each plot twice.
"""

import math
import warnings
from textwrap import fill
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from robustcheck.reporting.plots import PERCENT, Chart, Plot, Shading
from robustcheck.reporting.views import shortened

# Okabe and Ito's colours, without the yellow that white hides. Markers and dashes tell lines apart as well.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^DvPX<>*hp"
_STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e3e3e3",
    "text.parse_math": False,
    "text.hinting": "no_hinting",
}
_LETTER = 0.075  # inches


def draw(plot: Plot) -> Image.Image:
    # A name in a script that the font lacks is no reason to fail a run under -W error.
    with matplotlib.rc_context(), warnings.catch_warnings(action="ignore"):
        matplotlib.rcParams.update(
            {k: v for k, v in matplotlib.rcParamsDefault.items() if k != "backend"} | _STYLE
        )
        canvas = FigureCanvasAgg(_figure(plot))
        canvas.draw()  # type: ignore[no-untyped-call]
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")  # type: ignore[no-untyped-call]


def _figure(plot: Plot) -> Figure:
    across = min(plot.across, len(plot.panels))
    down = math.ceil(len(plot.panels) / across)
    left, width, above, height, below = np.max([_measures(each, plot.across) for each in plot.panels], axis=0)
    names = list(
        dict.fromkeys(line.name for each in plot.panels if isinstance(each, Chart) for line in each.lines)
    )
    total_width = max(5.5, across * (left + width) + (1.0 if plot.scale else 0.25))
    entry_width = 0.6 + _LETTER * max((len(shortened(name, 50)) for name in names), default=0)
    legend_columns = max(1, int(total_width / entry_width))
    caption = fill(shortened(plot.caption, 200), int(total_width / 0.095))
    title_height = 0.2 + 0.2 * len(caption.splitlines())
    top = title_height + 0.2 * math.ceil(len(names) / legend_columns)
    total_height = top + down * (above + height + below)
    figure = Figure((total_width, total_height), dpi=100)

    def place(x: float, y: float, wide: float, high: float) -> Axes:
        box = (x / total_width, 1 - (y + high) / total_height, wide / total_width, high / total_height)
        return figure.add_axes(box)

    handles: dict[str, Any] = {}
    for at, panel in enumerate(plot.panels):
        row, column = divmod(at, across)
        axes = place(
            column * (left + width) + left, top + row * (above + height + below) + above, width, height
        )
        axes.set_title(
            "\n".join(shortened(line, int(width / _LETTER) + 6) for line in panel.title.splitlines())
        )
        if isinstance(panel, Chart):
            handles |= _chart(axes, panel, names)
        else:
            shading = _shading(axes, panel, is_index=plot.scale.startswith("index"))
    if plot.scale:
        figure.colorbar(
            shading,
            place(across * (left + width) + 0.2, top + above, 0.15, max(1.8, min(height, 3))),
            label=plot.scale,
        )
    figure.text(0.15 / total_width, 1 - 0.12 / total_height, caption, va="top", size=10.5, weight="bold")
    if names:
        corner = (0.1 / total_width, 1 - (title_height - 0.08) / total_height)
        labels = [shortened(name, 50) for name in handles]
        figure.legend(
            handles.values(),
            labels,
            loc="upper left",
            bbox_to_anchor=corner,
            ncols=legend_columns,
            frameon=False,
            borderaxespad=0,
        )
    return figure


def _measures(panel: Chart | Shading, across: int) -> tuple[float, ...]:
    """In inches: the margin to its left, its width, the margin above, its height and the margin below."""
    longest = _LETTER * max((len(shortened(name, 22)) for name in panel.rows or []), default=0)
    if isinstance(panel, Shading):
        is_square = bool(panel.y_label)
        width, height = (
            (0.36 if is_square else 0.5) * len(panel.columns),
            (0.3 if is_square else 0.24) * len(panel.rows),
        )
        turned = 0.72 * _LETTER * max(len(shortened(name, 22)) for name in panel.columns)
        return (
            longest + 0.3 + 0.25 * is_square,
            max(2.2, width),
            0.35 + 0.2 * is_square,
            max(1.8, height),
            0.55 + turned,
        )
    if panel.rows:
        return longest + 0.3, 5.5, 0.15, max(1.2, len(panel.rows) * (0.2 + 0.06 * len(panel.lines))), 0.6
    return (0.65, 1.65, 0.35, 1.5, 0.5) if across > 2 else (0.85, 3.7, 0.35, 2.4, 0.55)


def _chart(axes: Axes, chart: Chart, names: list[str]) -> dict[str, Any]:
    handles = {}
    for turn, line in enumerate(chart.lines):
        at = names.index(line.name)
        colour = _COLOURS[at % len(_COLOURS)]
        look: Any = {
            "color": colour,
            "marker": _MARKERS[at % len(_MARKERS)],
            "markersize": 4,
            "linewidth": 1.3,
        }
        if chart.rows:
            heights = np.array(line.x) + 0.75 * ((turn + 0.5) / len(chart.lines) - 0.5)
            axes.hlines(heights, *np.transpose(line.band or []), color=colour, linewidth=1)
            (handles[line.name],) = axes.plot(line.y, heights, linestyle="", **look)
            continue
        dashes = "-" if at < len(_COLOURS) else "--"
        (handles[line.name],) = axes.plot(line.x, line.y, dashes, markevery=1 + len(line.x) // 25, **look)
        if line.band:
            faint = 0.2 if len(chart.lines) <= 4 else 0.08
            axes.fill_between(line.x, *np.transpose(line.band), color=colour, alpha=faint, linewidth=0)
    if chart.rows:
        axes.set_yticks(range(len(chart.rows)), [shortened(name, 22) for name in chart.rows])
        axes.set(
            xlabel=chart.y_label, ylim=(len(chart.rows) - 0.5, -0.5), xlim=(0, max(1, axes.get_xlim()[1]))
        )
        axes.hlines(
            np.arange(len(chart.rows)) - 0.5, *axes.get_xlim(), color=_STYLE["grid.color"], linewidth=0.8
        )
        axes.grid(axis="x")
    else:
        axes.set(xlabel=chart.x_label, ylabel=chart.y_label, ylim=chart.y_range)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]))
        if chart.y_range == PERCENT:
            axes.set_yticks([0, 25, 50, 75, 100])
        axes.grid(axis="y")
    return handles


def _shading(axes: Axes, shading: Shading, is_index: bool) -> Any:
    values = np.array(shading.values, float)
    image = axes.imshow(
        values, "cividis" if is_index else "Blues", vmin=0, vmax=1, aspect="auto", interpolation="none"
    )
    turned: Any = (
        {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        if max(map(len, shading.columns)) > 3
        else {}
    )
    axes.set_xticks(range(len(shading.columns)), [shortened(name, 22) for name in shading.columns], **turned)
    axes.set_yticks(range(len(shading.rows)), [shortened(name, 22) for name in shading.rows])
    axes.set(xlabel=shading.x_label, ylabel=shading.y_label)
    for (row, column), value in np.ndenumerate(values):
        if text := shading.texts[row][column]:
            ink = "white" if (value < 0.5 if is_index else value > 0.55) else "black"
            weight = "bold" if text.startswith("!") else "normal"
            axes.text(column, row, text, ha="center", va="center", size=8, color=ink, weight=weight)
    return image
