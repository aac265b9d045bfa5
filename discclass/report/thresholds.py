"""The lowest probability threshold that gives a requested purity, found exactly in bounded memory.

Purity is not monotonic in the threshold, and the rows may not fit in memory for a sort. Each pass over the rows fills
a histogram of P. Bins that could still contain the answer are subdivided for the next pass; two or three passes are
typical.
"""

from typing import Any

import numpy as np

from discclass.numerics import Array

INITIAL_BIN_COUNT = 2**12
MAX_NEW_EDGES = 2**14  # for each pass
MAX_BINS_TO_SPLIT = 2**10
MAX_ASINH_LOGIT = 7.4  # beyond this, P rounds to 0 or 1 in float64


def compute_rank_bins(probability: Array, bin_count: int) -> Array:
    """Return bin indices that are uniform in asinh(logit P), and so resolve P near 0 and near 1."""
    with np.errstate(divide="ignore"):
        level = np.arcsinh(np.log(probability) - np.log1p(-probability))
    return (((level / MAX_ASINH_LOGIT).clip(-1, 1) + 1) * (bin_count - 1) / 2).astype(int)


def _sum_from_top(values: Array) -> Array:
    return values[::-1].cumsum()[::-1]


class ThresholdSearch:
    """The search for one class. Call `add` for every chunk and then `finish_pass`, until `is_finished`."""

    def __init__(self, purity: float) -> None:
        self.purity = purity
        self.is_finished = False
        self.selection: dict[str, Any] | None = None  # None where no threshold gives the purity
        logits = np.sinh(np.linspace(-MAX_ASINH_LOGIT, MAX_ASINH_LOGIT, INITIAL_BIN_COUNT))
        self._reset_bins(np.exp(-np.logaddexp(0, -logits)))

    def _reset_bins(self, edges: Array) -> None:
        self._edges = np.unique(edges)
        bin_count = len(self._edges) + 1
        self._sums = np.zeros((4, bin_count))
        self._minimum, self._maximum = np.full(bin_count, np.inf), np.full(bin_count, -np.inf)

    def add(self, probability: Array, membership: Array) -> None:
        """Add a chunk. `membership` is 0 or 1 for a measured purity, and P itself for a predicted one."""
        if self.is_finished:
            return
        bins = np.searchsorted(self._edges, probability, side="right")
        raises_purity = membership >= self.purity
        weights = (None, membership, raises_purity, membership * raises_purity)
        self._sums += [np.bincount(bins, weight, len(self._minimum)) for weight in weights]
        np.minimum.at(self._minimum, bins, probability)
        np.maximum.at(self._maximum, bins, probability)

    def finish_pass(self) -> None:
        """Record the best threshold so far, and subdivide the bins that could contain a lower one."""
        if self.is_finished:
            return
        occupied = self._sums[0] > 0
        rows, members, pure_rows, pure_members = self._sums[:, occupied]
        minimum, maximum = self._minimum[occupied], self._maximum[occupied]
        selected, selected_members = _sum_from_top(rows), _sum_from_top(members)
        passing = np.flatnonzero(selected_members / selected >= self.purity)
        lowest = passing[0] if len(passing) else len(rows)
        if len(passing):
            self.selection = {
                "threshold": float(minimum[lowest]),
                "selected": int(selected[lowest]),
                "purity": float(selected_members[lowest] / selected[lowest]),
                "completeness": float(selected_members[lowest] / selected_members[0]),
            }
        # A cut inside a bin is purest if it takes only those of the bin's rows that raise the purity.
        with np.errstate(invalid="ignore"):
            upper_bound = (np.r_[selected_members[1:], 0] + pure_members) / (np.r_[selected[1:], 0] + pure_rows)
        undecided = np.flatnonzero(((upper_bound >= self.purity) & (minimum < maximum))[:lowest])[:MAX_BINS_TO_SPLIT]
        self.is_finished = not len(undecided)
        if not self.is_finished:
            self._split_bins(minimum[undecided], maximum[undecided])

    def _split_bins(self, minimum: Array, maximum: Array) -> None:
        # Non-negative floats sort as their bit patterns do, so integer steps can separate any two of them.
        low, high = np.abs(minimum).view(np.int64), maximum.view(np.int64)
        part_count = MAX_NEW_EDGES // len(low)
        steps = np.maximum((high - low) // part_count, 1)
        new_edges = np.maximum(high - steps * np.arange(part_count)[:, None], low).view(float)
        self._reset_bins(np.r_[self._edges, new_edges.ravel()])
