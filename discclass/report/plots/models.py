"""Plots of the models that `fit` makes."""

from functools import partial

import numpy as np

from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG
from discclass.products.model_file import TemplateModel
from discclass.report.models import compute_magnitude_distributions
from discclass.report.plots.classified import ClassifiedRows, build_classified_panels, draw_counts
from discclass.report.plots.figure import (
    MAGNITUDE_LABEL,
    Axes,
    Panel,
    add_legend,
    format_label,
    get_marker_style,
    set_band_axis,
    set_log_scale,
)
from discclass.report.plots.libraries import build_library_panels
from discclass.report.scores import MAGNITUDE_BIN_COUNT

MIN_PLOTTED_SHARE = 1e-4


def _draw_magnitude_distributions(model: TemplateModel, magnitudes: Array, shares: Array, axes: Axes) -> None:
    for index, name in enumerate(model.class_names):
        density = shares[index] / abs(magnitudes[0] - magnitudes[1])
        axes.plot(magnitudes, density, label=format_label(name), markersize=4, **get_marker_style(index))
    occupied = magnitudes[shares.sum(0) > MIN_PLOTTED_SHARE]
    set_log_scale(axes)
    axes.set(xlabel=MAGNITUDE_LABEL, ylabel="Share of sources per magnitude", title="Fitted magnitude distributions")
    axes.set(xlim=(occupied.min() - 0.5, occupied.max() + 0.5), ylim=(MIN_PLOTTED_SHARE, 1))
    add_legend(axes, loc="upper left")


def _draw_by_band(model: TemplateModel, values: Array, errors: Array, axes: Axes) -> None:
    """Draw (classes, bands) `values` with error bars, each class shifted a little from the others."""
    axes.axhline(0, color="0.7", linewidth=1)
    for index, name in enumerate(model.class_names):
        x = np.arange(values.shape[1]) + 0.4 * ((index + 0.5) / len(values) - 0.5)
        style = get_marker_style(index) | {"linestyle": "", "markersize": 4}
        axes.errorbar(x, values[index], errors[index], label=format_label(name), **style)
    set_band_axis(axes, model.library.bands)
    axes.margins(y=0.2)
    add_legend(axes, ncols=3, loc="upper center", columnspacing=0.8, handletextpad=0.2)


def _draw_offsets(model: TemplateModel, axes: Axes) -> None:
    _draw_by_band(model, model.compute_offsets(), model.mixture.tolerance / LN_FLUX_PER_MAG, axes)
    axes.set(ylabel="Fitted − library (mag)", title="Offsets, with the tolerance as bars")


def _compute_quantiles(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, [0.16, 0.5, 0.84]) if len(finite) else np.full(3, np.nan)


def _draw_residuals(model: TemplateModel, rows: ClassifiedRows, axes: Axes) -> None:
    mixture, rows = model.mixture, rows[rows.template >= 0]
    observed, class_index = rows.photometry, mixture.classes[rows.template]
    variance = observed.variance * mixture.error_scale**2 + (mixture.tolerance[class_index] * observed.flux) ** 2
    residuals = (observed.flux - rows.amplitude[:, None] * mixture.flux[rows.template]) / np.sqrt(variance)
    residuals[~observed.present] = np.nan
    low, median, high = np.array(
        [
            [_compute_quantiles(band[class_index == index]) for band in residuals.T]
            for index in range(len(model.class_names))
        ]
    ).transpose(2, 0, 1)
    _draw_by_band(model, median, np.stack([median - low, high - median], 1), axes)
    axes.set(ylabel="(Data − best template) / σ", title="Residuals: median, 16th to 84th percentile")


def build_model_panels(model: TemplateModel, rows: ClassifiedRows | None) -> list[Panel]:
    """Return the panels of a model. `rows` is a sample of a catalogue, if one is available."""
    panels = build_library_panels(model.build_corrected_library(), rows.photometry if rows else None)
    if rows:
        panels += build_classified_panels(model, rows)
    if rows and np.isfinite(rows.magnitude).any():
        edges = (np.arange(len(model.class_names) + 1), np.arange(MAGNITUDE_BIN_COUNT + 1))
        counts = np.histogram2d(rows.class_index, rows.magnitude, edges)[0]
        panels.append(partial(draw_counts, model, model.class_names, counts))
    elif distributions := compute_magnitude_distributions(model):
        panels.append(partial(_draw_magnitude_distributions, model, *distributions))
    panels.append(partial(_draw_offsets, model))
    if rows:
        panels.append(partial(_draw_residuals, model, rows))
    return panels
