"""The summaries of a result and of one row, as text."""

from collections.abc import Iterator

from discclass.report.formatting import Summary, format_flag_counts, format_table

SELECTION_HEADINGS = ["true", "selected", "purity", "68% interval", "predicted", "compl.", "68% interval", "predicted"]


def _get_selection_cells(scores: Summary) -> list[object]:
    cells = [scores["rows"], scores["selected"]]
    for key in ("purity", "completeness"):
        interval = scores[f"{key}_interval"]
        cells += [scores[key], "{:.3f} to {:.3f}".format(*interval) if interval else None, scores[f"predicted_{key}"]]
    return cells


def _format_confusion(confusion: Summary) -> Iterator[str]:
    has_unclassified = any(row[""] for row in confusion.values())
    columns = [name for name in next(iter(confusion.values())) if name or has_unclassified]
    yield from format_table(
        ["", *(name or "no class" for name in columns)],
        ([true, *(row[name] for name in columns)] for true, row in confusion.items()),
    )


def _format_truth(truth: Summary) -> Iterator[str]:
    yield f"Against the true classes of {truth['rows']:,} rows (true class down, most probable across)"
    if not truth["rows"]:
        return
    yield from _format_confusion(truth["confusion"])
    if "classes" not in truth:
        yield f"{truth['majority_purity']:.1%} of the rows share the commonest true class of their own class"
        return
    classes = truth["classes"]
    yield f"Accuracy {truth['accuracy']:.4f}; Brier score over all classes {truth['brier']:.4f}"
    yield from format_table(
        ["class", "AUC", "Brier", "calibration error"],
        ([name, scores["auc"], scores["brier"], scores["calibration_error"]] for name, scores in classes.items()),
    )
    selection = "of the most probable class" if truth["threshold"] is None else f"at P >= {truth['threshold']}"
    yield f"Measured purity and completeness {selection}, beside those predicted for the same rows"
    lines = []
    for name, scores in classes.items():
        lines.append([name, "all", *_get_selection_cells(scores)])
        lines += [["", f"{row['from']} to {row['to']}", *_get_selection_cells(row)] for row in scores["by_magnitude"]]
    yield from format_table(["class", "magnitude", *SELECTION_HEADINGS], lines)


def _format_thresholds(at_purity: Summary) -> Iterator[str]:
    kind = "measured" if at_purity["measured"] else "predicted"
    yield f"Lowest thresholds that give a {kind} purity of {at_purity['purity']}"
    # Every digit of a threshold is shown, since a rounded one can select other rows.
    yield from format_table(
        ["class", "P >=", "selected", "purity", "completeness"],
        (
            [name, repr(each["threshold"]), each["selected"], each["purity"], each["completeness"]]
            if each
            else [name, "none", None, None, None]
            for name, each in at_purity["classes"].items()
        ),
    )


def format_result(summary: Summary, _brief: bool) -> Iterator[str]:
    file_count = len(summary["files"])
    yield (
        f"Result of {summary['rows']:,} rows{f' in {file_count:,} files' * (file_count > 1)}. Purity and completeness "
        f"are those that the posteriors predict at P >= {summary['threshold']}"
    )
    keys = ("count", "alpha", "selected", "predicted_purity", "predicted_completeness")
    yield from format_table(
        ["class", "most probable", "alpha", "selected", "purity", "completeness"],
        ([name, *(scores[key] for key in keys)] for name, scores in summary["classes"].items()),
    )
    if any(summary["unclassified"].values()):
        yield "Rows without a class: {no_data:,} with no data, {unexplained:,} that no template explains".format_map(
            summary["unclassified"]
        )
    yield format_flag_counts(summary["flags"])
    if "truth" in summary:
        yield from _format_truth(summary["truth"])
    if "at_purity" in summary:
        yield from _format_thresholds(summary["at_purity"])


def format_row(row: Summary) -> Iterator[str]:
    yield (
        f"Row {row['row']:,} of {row['catalog']}. The probability that no template explains it is {row['outlier']:.3f}"
    )
    keys = ("probability", "name", "redshift", "chi2")
    yield from format_table(
        ["class", "P", "best template", "redshift", "chi2"],
        ([name, *(best[key] for key in keys)] for name, best in row["classes"].items()),
    )
