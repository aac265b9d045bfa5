"""What all plots share: a print style, a palette for colour-blind readers, panel layout and saving."""

import io
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, LogNorm
from matplotlib.figure import Figure

from discclass import __version__
from discclass.errors import escape_unprintable
from discclass.io.writers.atomic import open_atomic_output
from discclass.numerics import Array

Axes = Any
Panel = Callable[[Axes], object]

# Okabe and Ito's palette. Past its end the line styles and markers change too.
COLOURS = ("#D55E00", "#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
LINE_STYLES = ("-", "--", ":", "-.")
MARKERS = "os^Dv"
GREYS = LinearSegmentedColormap.from_list("rows", ["0.85", "0.15"])
MAX_LEGEND_ENTRIES = 12
MAX_BAND_LABELS = 12
MAX_LABEL_LENGTH = 40
MIN_ROWS_FOR_HISTOGRAM = 500
MAGNITUDE_LABEL = "Mean magnitude (AB)"
STYLE: Any = {
    "text.parse_math": False,  # users' names stay text
    "text.usetex": False,
    "font.size": 10,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "savefig.dpi": 150,
}


class NotebookFigure(Figure):
    """A Figure that Jupyter displays even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def get_colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def get_line_style(index: int) -> dict[str, Any]:
    return {"color": get_colour(index), "linestyle": LINE_STYLES[index // len(COLOURS) % len(LINE_STYLES)]}


def get_marker_style(index: int) -> dict[str, Any]:
    return {"color": get_colour(index), "marker": MARKERS[index % len(MARKERS)]}


def format_label(name: str) -> str:
    """Make a user's name printable. A leading underscore would hide it from the legend."""
    return " " * name.startswith("_") + escape_unprintable(name)[:MAX_LABEL_LENGTH]


def add_legend(axes: Axes, **options: Any) -> Any:
    entry_count = len(axes.get_legend_handles_labels()[0])
    return axes.legend(**options) if 0 < entry_count <= MAX_LEGEND_ENTRIES else None


def add_scatter_legend(axes: Axes, **options: Any) -> None:
    """Add a legend whose markers are legible however small or transparent the plotted points are."""
    for handle in getattr(add_legend(axes, handletextpad=0.3, **options), "legend_handles", []):
        handle.set_alpha(1)
        if hasattr(handle, "set_sizes"):
            handle.set_sizes([30])


def set_log_scale(axes: Axes) -> None:
    """Make the y axis logarithmic. matplotlib's own tick labels need math text, which STYLE disables."""
    axes.set_yscale("log")
    axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
    axes.yaxis.set_minor_formatter("")


def set_band_axis(axes: Axes, bands: list[str]) -> None:
    step = -(-len(bands) // MAX_BAND_LABELS)
    rotation = 60 * (max(map(len, bands)) > 3)
    axes.set_xticks(range(0, len(bands), step), map(format_label, bands[::step]), rotation=rotation)
    axes.set_xlabel("Band")


def draw_class_bars(axes: Axes, class_names: list[str], values: Array) -> None:
    positions = range(len(class_names))
    axes.barh(positions, values, color=[COLOURS[index] if index < len(COLOURS) else "0.6" for index in positions])
    axes.set_yticks(positions, map(format_label, class_names), fontsize=min(10, 200 / len(class_names)))
    axes.invert_yaxis()


def compute_axis_limits(values: Array, margin: float = 0.15) -> tuple[float, float]:
    """Return limits that enclose 99% of the finite values, widened by `margin` of their range."""
    finite = values[np.isfinite(values)]
    low, high = np.quantile(finite, [0.005, 0.995]) if len(finite) else (0, 1)
    padding = margin * (high - low) or 0.5
    return low - padding, high + padding


def draw_density(axes: Axes, x: Array, y: Array) -> None:
    """Draw rows as a grey histogram, which stays legible for any number of them, or as points if they are few."""
    is_finite, limits = np.isfinite(x + y), (compute_axis_limits(x), compute_axis_limits(y))
    if is_finite.sum() > MIN_ROWS_FOR_HISTOGRAM:
        bins = int(np.clip(0.7 * np.sqrt(is_finite.sum()), 50, 160))
        axes.hist2d(x[is_finite], y[is_finite], bins, range=limits, cmin=1, cmap=GREYS, norm=LogNorm(), rasterized=True)
    else:
        axes.plot(x, y, ".", color="0.55", markersize=3)
    axes.set(xlim=limits[0], ylim=limits[1])


def build_figure(panels: Sequence[Panel]) -> Figure:
    """Lay out the panels in rows of up to three."""
    column_count = 2 if len(panels) == 4 else min(len(panels), 3)
    row_count = -(-len(panels) // column_count)
    size = (7.5, 4.8) if len(panels) == 1 else (4.3 * column_count, 3.8 * row_count)
    with matplotlib.rc_context(STYLE):
        figure = NotebookFigure(size, layout="constrained")
        for number, draw_panel in enumerate(panels, 1):
            draw_panel(figure.add_subplot(row_count, column_count, number))
    return figure


def save_figure(figure: Figure, path: Path) -> None:
    """Write the figure atomically, in the format of the suffix, marked so that a rerun may replace it."""
    image_format = path.suffix[1:].lower()
    metadata = {"Software" if image_format == "png" else "Creator": f"made by discclass {__version__}"}
    with matplotlib.rc_context(STYLE), open_atomic_output(path) as file:
        figure.savefig(file, format=image_format, metadata=metadata)
