"""Plots of catalogues and of template libraries."""

from functools import partial

import numpy as np

from discclass.library.templates import Library
from discclass.numerics import normalise
from discclass.photometry import PhotometryBatch
from discclass.report.plots.colours import ColourPlane, select_colour_planes
from discclass.report.plots.figure import (
    Axes,
    Panel,
    add_legend,
    add_scatter_legend,
    compute_axis_limits,
    draw_density,
    format_label,
    get_colour,
    get_line_style,
    get_marker_style,
    set_band_axis,
    set_log_scale,
)

# Of each class. Over data, fewer templates are drawn, as open markers, so that the data stay visible.
MAX_TEMPLATES_ALONE = 700
MAX_TEMPLATES_OVER_DATA = 200


def _draw_data_colours(plane: ColourPlane, rows: PhotometryBatch, axes: Axes) -> None:
    draw_density(axes, *plane.project_rows(rows))
    plane.label_axes(axes, "Data")


def _sample_templates(templates: Library, count: int) -> Library:
    """Sample systematically by √relevance. The most relevant alone would leave false gaps in a locus."""
    if len(templates) <= count:
        return templates
    cumulative = np.sqrt(templates.weight).cumsum()
    return templates[np.unique(np.searchsorted(cumulative, cumulative[-1] * (np.arange(count) + 0.5) / count))]


def _draw_template_colours(plane: ColourPlane, library: Library, rows: PhotometryBatch | None, axes: Axes) -> None:
    points = []
    for index, name in enumerate(library.class_names):
        templates = library[library.classes == name]
        templates = _sample_templates(templates, MAX_TEMPLATES_OVER_DATA if rows else MAX_TEMPLATES_ALONE)
        points.append(plane.project_fluxes(templates.flux))
        areas = 3 + 25 * templates.weight / (templates.weight.max() + 1e-300)
        style = {"facecolors": "none", "linewidths": 0.6} if rows else {"alpha": 0.6, "linewidths": 0}
        style |= get_marker_style(index)
        axes.scatter(*points[-1], areas, label=format_label(name), zorder=3 - index / 100, **style)
    if rows:
        draw_density(axes, *plane.project_rows(rows))
    else:
        x, y = np.hstack(points)
        axes.set(xlim=compute_axis_limits(x), ylim=compute_axis_limits(y))
    plane.label_axes(axes, "Data (grey) and a sample of the templates" if rows else "Templates, sized by relevance")
    add_scatter_legend(axes, loc="upper left")


def _draw_redshifts(library: Library, axes: Axes) -> None:
    for index, name in enumerate(library.class_names):
        templates = library[(library.classes == name) & (library.redshift > 0)]
        if len(templates):
            templates = templates[templates.redshift.argsort()]
            weights = normalise(templates.weight)
            edges = np.linspace(0, np.interp(0.999, weights.cumsum(), templates.redshift), 21)
            density = np.histogram(templates.redshift, edges, weights=weights)[0] / edges[1]
            axes.stairs(density, edges, label=format_label(name), linewidth=1.5, **get_line_style(index))
    axes.set(xlabel="Redshift", ylabel="Relevance per unit redshift", title="Relevances by redshift")
    add_legend(axes)


def _draw_template_shapes(library: Library, axes: Axes) -> None:
    for index, name in enumerate(library.class_names):
        flux = library.flux[library.classes == name]
        low, median, high = np.quantile(flux / (np.abs(flux).mean(1, keepdims=True) + 1e-300), [0.1, 0.5, 0.9], axis=0)
        axes.plot(median, label=format_label(name), **get_line_style(index))
        axes.fill_between(range(len(median)), low, high, color=get_colour(index), alpha=0.15, linewidth=0)
    set_band_axis(axes, library.bands)
    axes.set(ylabel="Flux over the mean of the bands", title="Templates: median, 10th to 90th percentile")
    add_legend(axes)


def build_library_panels(library: Library, rows: PhotometryBatch | None = None) -> list[Panel]:
    """Return the templates in colour space, over `rows` if given, and their distribution in redshift."""
    planes = select_colour_planes(library.bands)
    panels: list[Panel] = [partial(_draw_template_colours, plane, library, rows) for plane in planes]
    if (library.redshift > 0).any():
        panels.append(partial(_draw_redshifts, library))
    if not rows or not planes:
        panels.append(partial(_draw_template_shapes, library))
    return panels


def _draw_signal_to_noise(bands: list[str], rows: PhotometryBatch, axes: Axes) -> None:
    ratios = np.ma.masked_invalid(np.where(rows.present, rows.flux / np.sqrt(rows.variance), np.nan))
    axes.plot(np.maximum(np.ma.median(ratios, axis=0).filled(0), 0.1), **get_marker_style(1))
    set_log_scale(axes)
    set_band_axis(axes, bands)
    axes.set(ylabel="Median flux / error", title="Signal-to-noise ratio", ylim=(0.1, None))


def build_catalog_panels(bands: list[str], rows: PhotometryBatch) -> list[Panel]:
    colour_panels = [partial(_draw_data_colours, plane, rows) for plane in select_colour_planes(bands)]
    return [*colour_panels, partial(_draw_signal_to_noise, bands, rows)]
