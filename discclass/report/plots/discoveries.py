"""Plots of the classes that `discover` found."""

from functools import partial

import numpy as np
from matplotlib.patches import Ellipse

from discclass.discovery.observations import Observations
from discclass.numerics import Array
from discclass.products.discovery_file import EXPLAINED, DiscoveredModel
from discclass.report.discoveries import compute_influences
from discclass.report.plots.figure import (
    COLOURS,
    Axes,
    Panel,
    add_legend,
    draw_class_bars,
    draw_density,
    format_label,
    get_colour,
    get_line_style,
)


def _draw_evidence(model: DiscoveredModel, axes: Axes) -> None:
    search = model.found
    axes.bar(search.counts, search.posterior, color=get_colour(1))
    is_shown = np.abs(search.counts - search.counts[search.posterior.argmax()]) <= 3
    for count, posterior, evidence in zip(
        search.counts[is_shown],
        search.posterior[is_shown],
        (search.ln_evidence - search.ln_evidence.max())[is_shown],
        strict=True,
    ):
        axes.annotate(
            f"{evidence:.0f}", (count, posterior), xytext=(0, 3), textcoords="offset points", ha="center", fontsize=8
        )
    axes.set_xticks(search.counts[is_shown])
    axes.set(
        xlabel="Number of classes, J", ylabel="p(J | x)", title="Number of classes, with ln evidence over the best"
    )
    axes.set(xlim=(search.counts[is_shown][0] - 0.8, search.counts[is_shown][-1] + 0.8), ylim=(0, 1.1))


def _draw_weights(model: DiscoveredModel, axes: Axes) -> None:
    draw_class_bars(axes, model.class_names, model.alpha)
    axes.set(xlabel="Weight", title="Classes")


def _draw_ellipses(model: DiscoveredModel, pair: Array, rows: Observations | None, axes: Axes) -> None:
    attributes, (means, covariances) = model.attributes, model.compute_moments()
    if rows is not None:
        draw_density(axes, *rows.real[:, pair].T)
    for owner, mean, covariance in zip(
        model.discovery.owner, means[:, pair], covariances[:, pair][:, :, pair], strict=True
    ):
        if model.class_names[owner] != EXPLAINED and owner < len(COLOURS):
            variances, directions = np.linalg.eigh(covariance)
            angle = np.degrees(np.arctan2(directions[1, 0], directions[0, 0]))
            axes.add_patch(
                Ellipse(
                    mean, *(3 * np.sqrt(variances)), angle=angle, fill=False, linewidth=1.3, **get_line_style(owner)
                )
            )
            # On the ellipse, since classes often share a centre.
            label_position = mean + (-1) ** owner * 1.5 * np.sqrt(variances[1]) * directions[:, 1]
            box = {"facecolor": "white", "edgecolor": get_colour(owner), "pad": 1.2, "linewidth": 0.6}
            axes.annotate(
                format_label(model.class_names[owner]), label_position, ha="center", va="center", fontsize=7, bbox=box
            )
    if rows is None:
        axes.autoscale_view()
    subject = "Classes" if len(model.alpha) <= len(COLOURS) else f"The first {len(COLOURS)} classes"
    colour_count = len(attributes.real_names) - len(attributes.real)
    x, y = (
        "ln " * int(attributes.is_logarithmic[index])
        + format_label(attributes.real_names[index])
        + " (mag)" * int(index < colour_count)
        for index in pair
    )
    axes.set(xlabel=x, ylabel=y, title=f"{subject} at 1.5σ" + " and the data (grey)" * (rows is not None))


def _draw_densities(model: DiscoveredModel, rows: Observations | None, axes: Axes) -> None:
    """Draw each class's density, for a model with one real attribute."""
    mean, spread = (values[:, 0] for values in compute_influences(model)[:2])
    x = np.linspace((mean - 3.5 * spread).min(), (mean + 3.5 * spread).max(), 400)
    if rows is not None and np.isfinite(rows.real).any():
        axes.hist(rows.real[np.isfinite(rows.real)], 60, range=(x[0], x[-1]), density=True, color="0.85")
    for index, name in enumerate(model.class_names):
        curve = np.exp(-0.5 * ((x - mean[index]) / spread[index]) ** 2) / (spread[index] * np.sqrt(2 * np.pi))
        axes.plot(x, model.alpha[index] * curve, label=format_label(name), **get_line_style(index))
    name = "ln " * int(model.attributes.is_logarithmic[0]) + format_label(model.attributes.real_names[0])
    axes.set(xlabel=name, ylabel="Density", title="Classes" + " and the data (grey)" * (rows is not None))
    add_legend(axes)


def build_discovery_panels(model: DiscoveredModel, rows: Observations | None) -> list[Panel]:
    by_influence = np.argsort(-(model.alpha @ compute_influences(model)[3])[: len(model.attributes.real_names)])
    pairs = (
        [by_influence[start : start + 2] for start in sorted({0, min(2, len(by_influence) - 2)})]
        if len(by_influence) > 1
        else []
    )
    return [
        *(partial(_draw_ellipses, model, pair, rows) for pair in pairs),
        *[partial(_draw_densities, model, rows)] * (len(by_influence) == 1),
        partial(_draw_weights, model),
        partial(_draw_evidence, model),
    ]
