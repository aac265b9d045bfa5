"""Panels of classified rows, which the plots of models and of results share."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from typing import Self

import numpy as np

from discclass.numerics import Array
from discclass.photometry import PhotometryBatch
from discclass.products.model_file import TemplateModel
from discclass.records import RowArrays
from discclass.report.models import compute_expected_fractions, compute_magnitude_distributions, compute_size_quantiles
from discclass.report.plots.colours import MIN_SIGNAL_TO_NOISE, ColourPlane, select_colour_planes
from discclass.report.plots.figure import (
    MAGNITUDE_LABEL,
    Axes,
    Panel,
    add_legend,
    add_scatter_legend,
    compute_axis_limits,
    format_label,
    get_colour,
    get_marker_style,
    set_log_scale,
)
from discclass.report.scores import MAGNITUDE_BIN_COUNT, NO_CLASS

SIZE_QUANTILES = (0.16, 0.5, 0.84)
BIN_CENTRES = np.arange(MAGNITUDE_BIN_COUNT) + 0.5


@dataclass(frozen=True)
class ClassifiedRows(RowArrays):
    """A sample of a catalogue's rows, with their results."""

    photometry: PhotometryBatch
    class_index: Array  # (rows,): in the model's classes, or NO_CLASS
    magnitude: Array  # (rows,): AB
    template: Array  # (rows,): index of the most probable template, or -1
    amplitude: Array  # (rows,): of that template

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        names = [field.name for field in fields(cls)[1:]]
        arrays = (np.concatenate([getattr(piece, name) for piece in pieces]) for name in names)
        return cls(PhotometryBatch.concatenate([piece.photometry for piece in pieces]), *arrays)


def _interpolate_sky_fractions(model: TemplateModel) -> dict[str, Array]:
    """Return the fraction of the sources at each of BIN_CENTRES that the sky's counts give each class that has any."""
    expected, fitted = compute_expected_fractions(model), compute_magnitude_distributions(model)
    if not expected or not fitted:
        return {}
    (magnitudes, shares), totals = expected, fitted[1].sum(0)
    order = np.argsort(magnitudes)
    order = order[totals[order] > 0]
    return {
        name: np.interp(BIN_CENTRES, magnitudes[order], share[order] / totals[order], np.nan, np.nan)
        for name, share in zip(model.class_names, shares, strict=True)
        if np.isfinite(share).any()
    }


def draw_counts(model: TemplateModel | None, class_names: list[str], counts: Array, axes: Axes) -> None:
    """Draw (classes, MAGNITUDE_BIN_COUNT) `counts`, and how the sky's counts would divide each bin's total."""
    sky_fractions = _interpolate_sky_fractions(model) if model else {}
    totals = np.where(counts.sum(0) > 0, counts.sum(0), np.nan)
    for index, name in enumerate(class_names):
        observed = np.where(counts[index] > 0, counts[index], np.nan)
        axes.plot(BIN_CENTRES, observed, label=format_label(name), markersize=4, **get_marker_style(index))
        if name in sky_fractions:
            axes.plot(BIN_CENTRES, totals * sky_fractions[name], "--", color=get_colour(index), linewidth=1.2)
    if sky_fractions:
        axes.plot([], [], "--", color="0.4", linewidth=1.2, label="from sky counts")
    set_log_scale(axes)
    axes.set(xlabel=MAGNITUDE_LABEL, ylabel="Rows per magnitude", title="Counts by class")
    axes.set_ylim(0.5, 5 * max(counts.sum(0).max(), 1))
    add_legend(axes, loc="upper left")


def _scatter_by_class(axes: Axes, class_names: list[str], class_index: Array, x: Array, y: Array) -> None:
    """Draw rare classes on top, with larger points, so that a common class does not hide them."""
    for index, name in [*enumerate(class_names), (NO_CLASS, "no class")]:
        is_drawn = (class_index == index) & np.isfinite(x + y)
        if count := int(is_drawn.sum()):
            axes.scatter(
                x[is_drawn],
                y[is_drawn],
                np.clip(150 / np.sqrt(count), 1.5, 9),
                color="black" if index == NO_CLASS else get_colour(index),
                alpha=float(np.clip(35 / np.sqrt(count), 0.3, 0.85)),
                linewidths=0,
                label=format_label(name),
                zorder=1 + 1 / count,
                rasterized=True,
            )
    axes.set(xlim=compute_axis_limits(x), ylim=compute_axis_limits(y))


def _draw_colours(class_names: list[str], plane: ColourPlane, rows: ClassifiedRows, axes: Axes) -> None:
    _scatter_by_class(axes, class_names, rows.class_index, *plane.project_rows(rows.photometry))
    plane.label_axes(axes, f"Rows by class, S/N > {MIN_SIGNAL_TO_NOISE} in these bands")
    add_scatter_legend(axes, loc="upper left")


def _draw_sizes(model: TemplateModel, rows: ClassifiedRows, size: Array, axes: Axes) -> None:
    _scatter_by_class(axes, model.class_names, rows.class_index, rows.magnitude, size)
    if learned := compute_size_quantiles(model, np.array(SIZE_QUANTILES)):
        magnitudes, quantiles = learned
        for name, style in (("point", "-"), ("extended", "--")):
            low, median, high = quantiles[name]
            axes.plot(magnitudes, median, style, color="black", linewidth=1.3, label=name)
            axes.plot(magnitudes, np.c_[low, high], style, color="black", linewidth=0.6)
    title = "Size by class" + "; fitted median and 68% range" * bool(learned)
    axes.set(
        xlabel=MAGNITUDE_LABEL,
        ylabel=format_label(model.layout.size or "Size"),
        title=title,
    )
    add_scatter_legend(axes, loc="upper right", ncols=2, columnspacing=0.8)


def build_classified_panels(model: TemplateModel, rows: ClassifiedRows) -> list[Panel]:
    """Return the rows in colour space and, if they have sizes, size against magnitude."""
    planes = select_colour_planes(model.library.bands)
    panels: list[Panel] = [partial(_draw_colours, model.class_names, plane, rows) for plane in planes]
    if (size := rows.photometry.size) is not None and np.isfinite(size + rows.magnitude).any():
        panels.append(partial(_draw_sizes, model, rows, size))
    return panels
