"""Predicted and measured scores of a result, from histograms that are filled chunk by chunk."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from discclass import limits
from discclass.numerics import Array
from discclass.records import RowArrays, get_class_indices
from discclass.report.thresholds import compute_rank_bins

RANK_BIN_COUNT = 2**16  # for the ROC and purity-completeness curves
PROBABILITY_BIN_COUNT = 100
CALIBRATION_BIN_COUNT = 10
MAGNITUDE_BIN_COUNT = 40  # one magnitude wide, from 0; one more bin holds the rows without a magnitude
NO_CLASS = -1


@dataclass(frozen=True)
class ResultRows(RowArrays):
    """The columns of a result that scores are computed from."""

    posterior: Array  # (rows, classes)
    class_index: Array  # (rows,): of CLASS, or NO_CLASS where it is empty
    magnitude: Array  # (rows,): AB, NaN where unknown
    flags: Array  # (rows,)


def divide_or_none(numerator: Any, denominator: Any) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_binomial_interval(successes: float, trials: float) -> list[float] | None:
    """Return the 68% Wilson interval of successes / trials, or None without trials."""
    from astropy.stats import binom_conf_interval

    return binom_conf_interval(int(successes), int(trials), interval="wilson").tolist() if trials else None


def _compute_uniform_bins(probability: Array, bin_count: int) -> Array:
    return np.minimum((probability * bin_count).astype(int), bin_count - 1)


def _compute_magnitude_bins(magnitude: Array) -> Array:
    clipped = np.nan_to_num(magnitude).clip(0, MAGNITUDE_BIN_COUNT - 1)
    return np.where(np.isfinite(magnitude), clipped, MAGNITUDE_BIN_COUNT).astype(int)


def _sum_by_bin(bins: Array, bin_count: int, *weights: Array | None) -> list[Array]:
    return [np.bincount(bins, weight, bin_count) for weight in weights]


class PredictedScores:
    """Counts, and the purity and completeness that the posteriors predict for the cut P >= `threshold`."""

    def __init__(self, class_count: int, threshold: float) -> None:
        self.threshold = threshold
        self.by_probability = np.zeros((class_count, 2, PROBABILITY_BIN_COUNT))  # rows and ΣP
        self.selected = np.zeros((class_count, 2))  # rows and ΣP at or above the threshold
        self.by_magnitude = np.zeros((class_count, MAGNITUDE_BIN_COUNT + 1))  # rows whose CLASS it is

    def add(self, rows: ResultRows) -> None:
        """Add a chunk of rows that have data."""
        magnitude_bins = _compute_magnitude_bins(rows.magnitude)
        for index, probability in enumerate(rows.posterior.T):
            bins, is_selected = _compute_uniform_bins(probability, PROBABILITY_BIN_COUNT), probability >= self.threshold
            self.by_probability[index] += _sum_by_bin(bins, PROBABILITY_BIN_COUNT, None, probability)
            self.selected[index] += np.count_nonzero(is_selected), probability[is_selected].sum()
            self.by_magnitude[index] += np.bincount(magnitude_bins, rows.class_index == index, MAGNITUDE_BIN_COUNT + 1)

    def summarise_class(self, index: int) -> dict[str, Any]:
        (selected, selected_probability), expected = self.selected[index], self.by_probability[index, 1].sum()
        return {
            "count": int(self.by_magnitude[index].sum()),
            "expected": float(expected),
            "selected": int(selected),
            "predicted_purity": divide_or_none(selected_probability, selected),
            "predicted_completeness": divide_or_none(selected_probability, expected),
        }


def _summarise_selection(sums: Array) -> dict[str, Any]:
    selected, members, selected_members, selected_probability, probability = sums
    return {
        "rows": int(members),
        "selected": int(selected),
        "purity": divide_or_none(selected_members, selected),
        "purity_interval": compute_binomial_interval(selected_members, selected),
        "predicted_purity": divide_or_none(selected_probability, selected),
        "completeness": divide_or_none(selected_members, members),
        "completeness_interval": compute_binomial_interval(selected_members, members),
        "predicted_completeness": divide_or_none(selected_probability, probability),
    }


class MeasuredScores:
    """Scores against true classes.

    A class's sample is the rows with P >= `threshold`, or those whose CLASS it is if `threshold` is None.
    """

    def __init__(self, class_names: list[str], threshold: float | None) -> None:
        class_count, self.class_names, self.threshold = len(class_names), class_names, threshold
        self.confusion: Counter[tuple[str, int]] = Counter()  # by true class and index of CLASS
        self.by_rank = np.zeros((class_count, 2, RANK_BIN_COUNT))  # non-members and members
        self.calibration = np.zeros((class_count, 3, CALIBRATION_BIN_COUNT))  # rows, ΣP and members
        self.squared_error = np.zeros(class_count)
        self.by_magnitude = np.zeros((class_count, 5, MAGNITUDE_BIN_COUNT + 1))  # the sums of _summarise_selection

    def add(self, rows: ResultRows, truth: Array) -> None:
        """Add a chunk of rows. `truth` is (rows,) class names, none of them empty."""
        names, name_indices = np.unique(truth, return_inverse=True)
        name_count = len({*names.tolist(), *self.true_names})
        limits.check_limit("distinct true classes", name_count, limits.CLASSES, "--truth names a column of classes")
        for index, name in enumerate(names.tolist()):
            assigned, counts = np.unique(rows.class_index[name_indices == index], return_counts=True)
            self.confusion.update({(name, int(each)): int(count) for each, count in zip(assigned, counts, strict=True)})
        true_index = get_class_indices(names, self.class_names, len(names))[name_indices]
        magnitude_bins = _compute_magnitude_bins(rows.magnitude)
        for index, probability in enumerate(rows.posterior.T):
            is_member = true_index == index
            is_selected = rows.class_index == index if self.threshold is None else probability >= self.threshold
            rank_bins = compute_rank_bins(probability, RANK_BIN_COUNT)
            self.by_rank[index] += _sum_by_bin(rank_bins, RANK_BIN_COUNT, ~is_member, is_member)
            bins = _compute_uniform_bins(probability, CALIBRATION_BIN_COUNT)
            self.calibration[index] += _sum_by_bin(bins, CALIBRATION_BIN_COUNT, None, probability, is_member)
            self.squared_error[index] += ((probability - is_member) ** 2).sum()
            weights = (is_selected, is_member, is_selected & is_member, is_selected * probability, probability)
            self.by_magnitude[index] += _sum_by_bin(magnitude_bins, MAGNITUDE_BIN_COUNT + 1, *weights)

    @property
    def true_names(self) -> list[str]:
        """The true classes seen so far: the model's first, in its order."""
        seen = {name for name, _ in self.confusion}
        return [name for name in self.class_names if name in seen] + sorted(seen - set(self.class_names))

    def _summarise_class(self, index: int) -> dict[str, Any]:
        (non_members, members), by_magnitude = self.by_rank[index], self.by_magnitude[index]
        row_counts, probability_sums, member_counts = self.calibration[index]
        # AUC: the probability that a member outranks a non-member, with ties counting half.
        outranked = members @ (non_members.cumsum() - non_members / 2)
        return {
            "auc": divide_or_none(outranked, members.sum() * non_members.sum()),
            "brier": divide_or_none(self.squared_error[index], row_counts.sum()),
            "calibration_error": divide_or_none(np.abs(probability_sums - member_counts).sum(), row_counts.sum()),
            **_summarise_selection(by_magnitude.sum(1)),
            "calibration": [
                {
                    "rows": int(row_count),
                    "mean_probability": divide_or_none(probability_sum, row_count),
                    "true_fraction": divide_or_none(member_count, row_count),
                }
                for row_count, probability_sum, member_count in self.calibration[index].T
            ],
            "by_magnitude": [
                {"from": magnitude, "to": magnitude + 1, **_summarise_selection(sums)}
                for magnitude, sums in enumerate(by_magnitude.T[:MAGNITUDE_BIN_COUNT])
                if sums[:2].any()
            ],
        }

    def summarise(self) -> dict[str, Any]:
        """Return the `truth` part of the summary. It has no `classes` if no true class is a class of the model."""
        row_count = self.confusion.total()
        columns = {name: index for index, name in enumerate(self.class_names)} | {"": NO_CLASS}
        confusion = {
            true: {name: self.confusion[true, index] for name, index in columns.items()} for true in self.true_names
        }
        majority_count = sum(max((row[name] for row in confusion.values()), default=0) for name in self.class_names)
        summary = {
            "rows": row_count,
            "threshold": self.threshold,
            "confusion": confusion,
            "majority_purity": divide_or_none(majority_count, row_count),
        }
        if not set(self.true_names) & set(self.class_names):
            return summary
        return summary | {
            "accuracy": sum(self.confusion[name, columns[name]] for name in self.class_names) / row_count,
            "brier": float(self.squared_error.sum() / row_count),
            "classes": {name: self._summarise_class(index) for index, name in enumerate(self.class_names)},
        }
