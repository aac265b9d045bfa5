"""Plots of a result's probabilities and scores."""

from functools import partial

import numpy as np

from discclass.numerics import Array
from discclass.products.model_file import TemplateModel
from discclass.report.formatting import Summary
from discclass.report.plots.classified import draw_counts
from discclass.report.plots.figure import (
    MAGNITUDE_LABEL,
    Axes,
    Panel,
    add_legend,
    draw_class_bars,
    format_label,
    get_line_style,
    get_marker_style,
    set_log_scale,
)
from discclass.report.results import ResultStatistics
from discclass.report.scores import MAGNITUDE_BIN_COUNT, MeasuredScores

POSTERIOR_BIN_COUNT = 20
MIN_ROWS_PER_POINT = 10
PURITY_MARKER = {"marker": "*", "markersize": 12, "markeredgecolor": "black", "markeredgewidth": 0.5}


def _draw_posteriors(statistics: ResultStatistics, axes: Axes) -> None:
    edges, threshold = np.linspace(0, 1, POSTERIOR_BIN_COUNT + 1), statistics.predicted.threshold
    for index, name in enumerate(statistics.class_names):
        counts = statistics.predicted.by_probability[index, 0].reshape(POSTERIOR_BIN_COUNT, -1).sum(1)
        style = get_line_style(index) | {"baseline": None, "linewidth": 1.5}
        axes.stairs(np.maximum(counts, 0.5), edges, label=format_label(name), **style)
    axes.axvline(threshold, ymax=0.85, color="0.3", linestyle=":")
    set_log_scale(axes)
    axes.set(xlabel="Posterior probability of the class", ylabel="Rows", title=f"Posteriors; line at P = {threshold}")
    axes.margins(y=0.25)
    add_legend(axes, loc="upper center", ncols=3, columnspacing=1)


def _draw_class_totals(statistics: ResultStatistics, axes: Axes) -> None:
    draw_class_bars(axes, statistics.class_names, statistics.predicted.by_magnitude.sum(1))
    axes.set(xlabel="Rows", title="Most probable class")


def _draw_purity_curve(axes: Axes, name: str, index: int, rows: Array, members: Array) -> None:
    """Draw purity against completeness, from histograms in P of the rows and of the members among them."""
    selected, selected_members = rows[rows > 0][::-1].cumsum(), members[rows > 0][::-1].cumsum()
    if members.any():
        completeness, purity = selected_members / selected_members[-1], selected_members / selected
        axes.plot(completeness, purity, label=format_label(name), **get_line_style(index))


def _mark_selection(axes: Axes, scores: Summary | None, prefix: str, style: dict[str, object]) -> None:
    if scores and None not in (point := (scores[f"{prefix}completeness"], scores[f"{prefix}purity"])):
        axes.plot(*point, **style)


def _finish_purity_axes(axes: Axes, title: str, at_purity: Summary | None) -> None:
    if at_purity:
        axes.axhline(at_purity["purity"], color="0.3", linestyle=":")
        for index, selection in enumerate(at_purity["classes"].values()):
            _mark_selection(axes, selection, "", get_marker_style(index) | PURITY_MARKER)
    axes.set(xlabel="Completeness", ylabel="Purity", title=title, xlim=(0, 1.03), ylim=(0, 1.03))
    add_legend(axes, loc="lower left")


def _draw_predicted_purity(statistics: ResultStatistics, axes: Axes) -> None:
    summary = statistics.summary
    for index, name in enumerate(statistics.class_names):
        _draw_purity_curve(axes, name, index, *statistics.predicted.by_probability[index])
        _mark_selection(axes, summary["classes"][name], "predicted_", get_marker_style(index))
    at_purity = None if statistics.measured else summary.get("at_purity")
    _finish_purity_axes(axes, f"Predicted; markers at P ≥ {summary['threshold']}", at_purity)


def _format_selection(measured: MeasuredScores) -> str:
    return "the most probable class" if measured.threshold is None else f"P ≥ {measured.threshold}"


def _draw_measured_purity(measured: MeasuredScores, summary: Summary, axes: Axes) -> None:
    for index, (name, scores) in enumerate(summary["truth"]["classes"].items()):
        _draw_purity_curve(axes, name, index, measured.by_rank[index].sum(0), measured.by_rank[index, 1])
        _mark_selection(axes, scores, "", get_marker_style(index))
    _finish_purity_axes(axes, f"Measured; markers at {_format_selection(measured)}", summary.get("at_purity"))


def _draw_roc(measured: MeasuredScores, summary: Summary, axes: Axes) -> None:
    for index, (name, scores) in enumerate(summary["truth"]["classes"].items()):
        if scores["auc"] is not None:
            counts = measured.by_rank[index][:, measured.by_rank[index].any(0)][:, ::-1].cumsum(1)
            rates = np.c_[[0, 0], counts / counts[:, -1:]]
            axes.plot(*rates, label=f"{format_label(name)}, AUC {scores['auc']:.3f}", **get_line_style(index))
    axes.set(xlabel="False positive rate", ylabel="True positive rate", title="ROC, against the truth")
    add_legend(axes, loc="lower right")


def _draw_reliability(measured: MeasuredScores, _summary: Summary, axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], color="0.7", linewidth=1)
    for index, name in enumerate(measured.class_names):
        rows, probability_sums, members = measured.calibration[index][:, measured.calibration[index, 0] > 0]
        # Half a row on each side keeps the error bar of a pure bin above zero.
        fraction = (members + 0.5) / (rows + 1)
        errors = np.sqrt(fraction * (1 - fraction) / rows)
        style = get_marker_style(index) | {"markersize": 4, "linewidth": 1}
        axes.errorbar(probability_sums / rows, members / rows, errors, label=format_label(name), **style)
    axes.set(xlabel="Posterior probability", ylabel="Fraction truly in the class", title="Reliability")
    axes.set_ylim(-0.03, 1.03)
    add_legend(axes, loc="upper left")


def _draw_scores_by_magnitude(measured: MeasuredScores, summary: Summary, axes: Axes) -> None:
    for index, (name, scores) in enumerate(summary["truth"]["classes"].items()):
        for key, denominator, style in (
            ("purity", "selected", {"label": format_label(name)}),
            ("completeness", "rows", {"linestyle": "--", "markerfacecolor": "white"}),
        ):
            bins = [row for row in scores["by_magnitude"] if row[denominator] >= MIN_ROWS_PER_POINT]
            values = np.array([row[key] for row in bins])
            errors = np.abs(np.reshape([row[f"{key}_interval"] for row in bins], (-1, 2)).T - values)
            style = get_marker_style(index) | style | {"markersize": 4, "elinewidth": 0.7}
            axes.errorbar([row["from"] + 0.5 for row in bins], values, errors, **style)
    title = f"Purity (solid) and completeness (dashed)\nat {_format_selection(measured)}"
    axes.set(xlabel=MAGNITUDE_LABEL, ylabel="Fraction", title=title, ylim=(0, 1.03))
    add_legend(axes, loc="best")


def build_summary_panels(statistics: ResultStatistics, model: TemplateModel | None) -> list[Panel]:
    """Return the posteriors, counts and predicted purity. `model` supplies the sky's expected counts."""
    counts = statistics.predicted.by_magnitude[:, :MAGNITUDE_BIN_COUNT]
    return [
        partial(_draw_posteriors, statistics),
        partial(draw_counts, model, statistics.class_names, counts)
        if counts.any()
        else partial(_draw_class_totals, statistics),
        partial(_draw_predicted_purity, statistics),
    ]


def build_score_panels(statistics: ResultStatistics) -> list[Panel]:
    """Return the panels that compare with the true classes, if there are any."""
    if not statistics.measured or "classes" not in statistics.summary["truth"]:
        return []
    drawers = (_draw_measured_purity, _draw_scores_by_magnitude, _draw_reliability, _draw_roc)
    return [partial(draw, statistics.measured, statistics.summary) for draw in drawers]
