"""The summary of results of any size, computed in streaming passes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from discclass.errors import DiscclassError, format_list
from discclass.numerics import Array
from discclass.photometry import Flag
from discclass.report.result_set import ResultSet, split_into_chunks
from discclass.report.scores import NO_CLASS, MeasuredScores, PredictedScores, ResultRows
from discclass.report.thresholds import ThresholdSearch
from discclass.report.truth import ClassGroups, TruthSource

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class ResultStatistics:
    """The summary of a set of results, with the histograms that its plots need."""

    class_names: list[str]
    predicted: PredictedScores
    measured: MeasuredScores | None
    summary: dict[str, Any]


def _read_chunks(results: ResultSet, truth: TruthSource | None) -> Iterator[tuple[ResultRows, Array | None]]:
    """One pass: yield each chunk of rows with its labels."""
    if truth:
        truth.start_pass()
    for part in results:
        read_labels = truth.create_reader(part) if truth else None
        for start, stop in split_into_chunks(part.table.length):
            yield part.read_rows(start, stop, results.class_names), read_labels(start, stop) if read_labels else None


def _has_data(rows: ResultRows) -> Array:
    return rows.flags & Flag.NO_DATA.value == 0


def _select_scored_rows(rows: ResultRows, labels: Array | None, groups: ClassGroups) -> tuple[ResultRows, Array | None]:
    """Return the rows that have a label, by group; or, without labels, the rows that have data."""
    if labels is None:
        return rows[_has_data(rows)], None
    return groups.merge_classes(rows[labels != ""]), groups.rename_labels(labels[labels != ""])


def _add_to_searches(searches: dict[str, ThresholdSearch], rows: ResultRows, labels: Array | None) -> None:
    for (name, search), probability in zip(searches.items(), rows.posterior.T, strict=False):
        search.add(probability, probability if labels is None else labels == name)


def _finish_pass(searches: dict[str, ThresholdSearch]) -> bool:
    """Return whether every search has finished."""
    for search in searches.values():
        search.finish_pass()
    return all(search.is_finished for search in searches.values())


def _diagnose_labels(measured: MeasuredScores, truth: TruthSource, results: ResultSet) -> list[str]:
    true_names, class_names = measured.true_names, measured.class_names
    unknown = [name for name in true_names if name not in class_names]
    if truth.index and not true_names and any(results.row_counts):
        raise DiscclassError(f"no value of {truth.index.key} matches a labelled row of {truth.catalog}")
    if len(unknown) < len(true_names):
        return [f"Not classes of the model, so counted as wrong: {format_list(unknown)}. See --map."] * bool(unknown)
    if unknown and results.first.is_template_result:
        raise DiscclassError(
            f"no value of {truth.labels.column} ({format_list(unknown)}) is a class ({format_list(class_names)}); "
            "give each its class with --map VALUE=CLASS,..., or several with VALUE=CLASS+CLASS"
        )
    return []


def compute_result_statistics(
    results: ResultSet, truth: TruthSource | None, threshold: float | None, purity: float | None
) -> ResultStatistics:
    """Count and score the rows of `results`.

    Args:
        results: The results, treated as one.
        truth: The true classes, for measured scores.
        threshold: The cut on P. If None, predicted scores use 0.5 and measured scores use CLASS.
        purity: If given, find the lowest threshold of each class that gives this purity.
    """
    class_names = results.class_names
    groups = ClassGroups.from_labels(truth.labels if truth else None, class_names)
    predicted = PredictedScores(len(class_names), DEFAULT_THRESHOLD if threshold is None else threshold)
    measured = MeasuredScores(groups.names, threshold) if truth else None
    searches = {name: ThresholdSearch(purity) for name in groups.names} if purity is not None else {}
    flag_counts, unexplained_count = np.zeros(len(Flag), int), 0
    if truth:
        for part in results:
            truth.check_alignment(part)
    for rows, labels in _read_chunks(results, truth):
        flag_counts += [np.count_nonzero(rows.flags & flag.value) for flag in Flag]
        rows_with_data = rows[_has_data(rows)]
        unexplained_count += int(np.count_nonzero(rows_with_data.class_index == NO_CLASS))
        predicted.add(rows_with_data)
        scored_rows, scored_labels = _select_scored_rows(rows, labels, groups)
        if measured and scored_labels is not None:
            measured.add(scored_rows, scored_labels)
        _add_to_searches(searches, scored_rows, scored_labels)
    diagnoses = results.diagnoses + (_diagnose_labels(measured, truth, results) if measured and truth else [])
    while not _finish_pass(searches):
        for rows, labels in _read_chunks(results, truth):
            _add_to_searches(searches, *_select_scored_rows(rows, labels, groups))

    flags = {str(flag.name).lower(): int(count) for flag, count in zip(Flag, flag_counts, strict=True)}
    summary: dict[str, Any] = {
        "kind": "result",
        "files": [str(source.path) for source in results.sources if source.is_file],
        "rows": sum(results.row_counts),
        "threshold": predicted.threshold,
        "classes": {
            name: predicted.summarise_class(index)
            | {"alpha": float(results.alpha[index]), "alpha_fit": float(results.alpha_fit[index])}
            for index, name in enumerate(class_names)
        },
        "unclassified": {"no_data": flags["no_data"], "unexplained": unexplained_count},
        "flags": flags,
    }
    if measured:
        summary["truth"] = measured.summarise()
    if searches:
        selections = {name: search.selection for name, search in searches.items()}
        summary["thresholds"] = {name: each["threshold"] if each else None for name, each in selections.items()}
        summary["at_purity"] = {"purity": purity, "measured": truth is not None, "classes": selections}
    if diagnoses:
        summary["diagnoses"] = diagnoses
    return ResultStatistics(class_names, predicted, measured, summary)
