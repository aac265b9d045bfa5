"""Extra columns: a histogram for each class, which varies smoothly with brightness."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass import limits
from discclass.mixture.brightness import choose_knots
from discclass.numerics import Array, normalise

MAX_BIN_COUNT = 36
MAX_CATEGORICAL_VALUES = 12  # a numeric column with no more distinct values is categorical
MIN_ATOM_SHARE = 0.02  # a value that this share of the rows has exactly is a category of its own
# At each knot, the class's histogram over all brightnesses counts as POOLED_ROWS rows. In that histogram, the one
# of all classes counts as SHARED_ROWS.
POOLED_ROWS = 40.0
SHARED_ROWS = 5.0


def find_categories(values: Array) -> Array:
    """Return the sorted values that are categories: all words, or the numbers that many rows have exactly."""
    known = values[values != ""] if values.dtype.kind == "U" else values[np.isfinite(values)]
    distinct, counts = np.unique(known, return_counts=True)
    if values.dtype.kind == "U" or len(distinct) <= MAX_CATEGORICAL_VALUES:
        return distinct
    return distinct[counts >= max(MIN_ATOM_SHARE * len(known), 5)]


def match_categories(categories: Array, values: Array, default: Array | int) -> Array:
    """Return the index of each value among the sorted `categories`, or else `default`."""
    if not len(categories):
        return np.full(len(values), default)
    index = np.minimum(np.searchsorted(categories, values), len(categories) - 1)
    return np.where(categories[index] == values, index, default)


@dataclass(frozen=True)
class Feature:
    """Its cells are the categories, then the bins between the edges, then one for any value not seen in the fit."""

    name: str
    is_discrete: bool  # whether its values are words
    categories: Array  # sorted
    edges: Array
    knots: Array  # ln brightness
    probability: Array  # (classes, knots, cells)
    background_probability: Array | None = None  # (1, knots, cells); without it, outliers follow their class

    @classmethod
    def from_values(
        cls, name: str, values: Array, ln_brightness: Array, class_count: int, max_bin_count: int = MAX_BIN_COUNT
    ) -> Self:
        """Choose cells that suit the values, and start with every class alike."""
        categories, edges, is_discrete = find_categories(values), np.zeros(0), values.dtype.kind == "U"
        limits.check_limit(f"categories in feature {name}", len(categories), limits.CATEGORIES, "is it an identifier?")
        if not is_discrete and len(continuous := values[np.isfinite(values) & ~np.isin(values, categories)]):
            bin_count = int(np.clip(np.sqrt(len(continuous)) / 2, 2, max_bin_count))
            edges = np.unique(np.quantile(continuous, np.linspace(0, 1, bin_count + 1)))
        knots, cell_count = choose_knots(ln_brightness), len(categories) + max(len(edges) - 1, 0) + 1
        return cls(
            name, is_discrete, categories, edges, knots, np.full((class_count, len(knots), cell_count), 1 / cell_count)
        )

    def _locate(self, values: Array, ln_brightness: Array) -> tuple[Array, Array, Array]:
        """Return each row's cell (-1 where missing), the knot below it, and the weight of the knot above."""
        first_bin, unseen = len(self.categories), self.probability.shape[2] - 1
        cell = first_bin + np.searchsorted(self.edges[1:-1], values, "right") if unseen > first_bin else unseen
        cell = match_categories(self.categories, values, cell)
        position = np.interp(ln_brightness, self.knots, np.arange(len(self.knots)))
        knot = np.minimum(position.astype(int), len(self.knots) - 2)
        return (
            np.where(values == "" if values.dtype.kind == "U" else ~np.isfinite(values), -1, cell),
            knot,
            position - knot,
        )

    def compute_ln_density(self, values: Array, ln_brightness: Array) -> tuple[Array, Array]:
        """Return the (classes, rows) ln density for explained rows, and that for outliers; 0 where missing."""
        cell, knot, upper_weight = self._locate(values, ln_brightness)
        cell_width = np.r_[np.ones(len(self.categories)), np.diff(self.edges), 1][cell]

        def interpolate(table: Array) -> Array:
            probability = (1 - upper_weight) * table[:, knot, cell] + upper_weight * table[:, knot + 1, cell]
            return np.where(cell < 0, 0, np.log(probability / cell_width))

        ln_density = interpolate(self.probability)
        return ln_density, ln_density if self.background_probability is None else interpolate(
            self.background_probability
        )

    def compute_statistics(self, values: Array, ln_brightness: Array, membership: Array) -> Array:
        """Return the rows in each cell, shaped as `probability`, from their (classes, rows) memberships."""
        cell, knot, upper_weight = self._locate(values, ln_brightness)
        _, knot_count, cell_count = self.probability.shape
        index = np.r_[knot, knot + 1] * cell_count + np.tile(np.maximum(cell, 0), 2)
        weight = np.r_[1 - upper_weight, upper_weight] * np.tile(cell >= 0, 2)
        counts = [np.bincount(index, weight * np.tile(share, 2), knot_count * cell_count) for share in membership]
        return np.reshape(counts, self.probability.shape)

    def update(self, statistics: Array) -> Self:
        counts = statistics.copy()
        bins = counts[..., len(self.categories) : -1]
        if bins.shape[2] > 1:
            padded = np.concatenate([bins[..., :1], bins, bins[..., -1:]], axis=2)
            bins[:] = 0.7 * bins + 0.15 * (padded[..., :-2] + padded[..., 2:])
        pooled = normalise(counts.sum(1) + SHARED_ROWS * normalise(counts.sum((0, 1)) + 0.5), 1)
        return replace(self, probability=normalise(counts + POOLED_ROWS * pooled[:, None], 2))
