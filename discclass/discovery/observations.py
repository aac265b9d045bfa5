"""The input rows, and their conversion to standardised arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from discclass.numerics import Array
from discclass.records import RowArrays, get_class_indices

MAX_STANDARD_SCORE = 1e8  # keeps squares of outliers finite
MAX_CHANCE_MATCHES = 0.01  # expected equal rows, below which an equal row is a duplicate
MAX_ROUNDED_FRACTION = 0.98  # an attribute with a lower fraction of distinct values is treated as rounded


@dataclass(frozen=True)
class Observations(RowArrays):
    """Rows in the attributes' own units.

    Attributes:
        real: (N, D) values, NaN where missing. A log-normal attribute is stored as its natural logarithm.
        noise: (N, D, D) covariance of the measurement errors, or None without errors.
        discrete: One (N,) text array for each discrete attribute, "" where missing.
        label: (N,) known class names, "" where unknown.
        sampled: (N,) False for a labelled row outside the uniform sample, which must not affect class weights.
    """

    real: Array
    noise: Array | None = None
    discrete: tuple[Array, ...] = ()
    label: Array | None = None
    sampled: Array | None = None

    def get_label_names(self) -> list[str]:
        """Return the distinct labels in sorted order."""
        return [] if self.label is None else list_categories(self.label)


@dataclass(frozen=True)
class StandardisedRows(RowArrays):
    """Rows as EM uses them.

    Attributes:
        real: (N, D) values with zero mean and unit variance, NaN where missing.
        noise: (N, D, D) error covariance in the same units, or None.
        one_hot: (N, C) indicators of the categories.
        label_index: (N,) component of a labelled row, otherwise -1. Labelled classes are the first components.
        sampled: (N,) 1 for a row of the uniform sample, otherwise 0.
    """

    real: Array
    noise: Array | None
    one_hot: Array
    label_index: Array
    sampled: Array

    @cached_property
    def labelled_class_count(self) -> int:
        return int(self.label_index.max(initial=-1)) + 1


@dataclass(frozen=True)
class Standardiser:
    """The mean and standard deviation of each real attribute, both (D,), and the categories of each discrete one."""

    mean: Array
    standard_deviation: Array
    categories: list[list[str]]

    @classmethod
    def from_rows(cls, rows: Observations) -> Self:
        real = np.ma.masked_invalid(rows.real)
        return cls(real.mean(0).filled(0), real.std(0).filled(0), [list_categories(column) for column in rows.discrete])

    @cached_property
    def category_attribute(self) -> Array:
        """(C,) index of the discrete attribute that each category belongs to."""
        return np.repeat(np.arange(len(self.categories)), [len(names) for names in self.categories]).astype(int)

    @property
    def covariance_scale(self) -> Array:
        """(D, D) factors from a standardised covariance to the attributes' own units."""
        return np.outer(self.standard_deviation, self.standard_deviation)

    def standardise_rows(self, rows: Observations, label_names: list[str]) -> StandardisedRows:
        """Convert `rows`. An unknown category counts as missing, and a label outside `label_names` as no label."""
        indicators = [values[:, None] == names for values, names in zip(rows.discrete, self.categories, strict=True)]
        return StandardisedRows(
            ((rows.real - self.mean) / self.standard_deviation).clip(-MAX_STANDARD_SCORE, MAX_STANDARD_SCORE),
            None if rows.noise is None else rows.noise / self.covariance_scale,
            np.hstack([np.zeros((len(rows), 0)), *indicators]),
            get_class_indices(rows.label, label_names, len(rows)),
            np.ones(len(rows)) if rows.sampled is None else rows.sampled.astype(float),
        )

    def compute_ln_jacobian(self, rows: Observations, is_logarithmic: Array) -> Array:
        """Return the (N,) terms that convert a standardised ln density to the attributes' own units."""
        return -np.nansum(np.log(self.standard_deviation) + rows.real * is_logarithmic, axis=1)


def list_categories(values: Array) -> list[str]:
    """Return the distinct non-empty strings of `values` in sorted order."""
    return np.setdiff1d(values, [""]).tolist()


def _compute_tie_probability(values: Array) -> float:
    """Return the probability that two of `values`, drawn without replacement, are equal."""
    counts = np.unique(values, return_counts=True)[1]
    return float((counts * (counts - 1)).sum() / max(len(values) * (len(values) - 1), 1))


def remove_duplicates(rows: Observations) -> Observations:
    """Keep one of each set of rows that are equal in every real attribute, unless rounding can explain the match."""
    if rows.real.shape[1] < 2:
        return rows
    is_present = np.isfinite(rows.real)
    values = np.ascontiguousarray(np.where(is_present, rows.real, np.inf))
    first_indices = np.unique(values.view(f"V{values.itemsize * values.shape[1]}"), return_index=True)[1]
    if len(first_indices) == len(rows):
        return rows
    tie_probability = [_compute_tie_probability(column[np.isfinite(column)]) for column in values[first_indices].T]
    is_kept = np.where(is_present, tie_probability, 1).prod(1) * len(first_indices) > MAX_CHANCE_MATCHES
    is_kept[first_indices] = True
    return rows[is_kept]


def dither_rounded_values(real: Array, is_logarithmic: Array, rng: np.random.Generator) -> Array:
    """Return `real` (N, D) with triangular noise of one rounding step added to each rounded attribute.

    Without it a class could collapse onto one repeated value, where its likelihood is unbounded.
    """
    real = real.copy()
    for values, is_log in zip(real.T, is_logarithmic, strict=True):
        is_present = np.isfinite(values)
        distinct, inverse = np.unique(values[is_present], return_inverse=True)
        if 1 < len(distinct) < MAX_ROUNDED_FRACTION * is_present.sum():
            linear = np.exp(distinct) if is_log else distinct
            step = np.quantile(np.diff(linear), 0.25) / (linear if is_log else np.ones(len(distinct)))
            values[is_present] += np.minimum(step, np.ptp(distinct))[inverse] * rng.triangular(-1, 0, 1, len(inverse))
    return real
