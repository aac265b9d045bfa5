"""The division of rows into blocks, each with the cheapest evaluator that applies to it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from discclass.discovery.components import Components, get_diagonals
from discclass.discovery.deconvolution import CholeskyEvaluator, DiagonalNoiseEvaluator, SweepEvaluator
from discclass.discovery.likelihood import (
    DiagonalEvaluator,
    GaussianEvaluator,
    ImputingEvaluator,
    MomentFunction,
    SharedPatternEvaluator,
)
from discclass.discovery.observations import StandardisedRows
from discclass.numerics import Array

MAX_BLOCK_ROWS = 2**13
BLOCK_VALUE_COUNT = 2**13  # for each component, in the temporary arrays of a block
CHOLESKY_BLOCK_VALUE_COUNT = 2**17  # in the error covariances of a block
MAX_SWEEP_ATTRIBUTES = 8  # LAPACK is faster above this
MAX_PATTERN_ATTRIBUTES = 16  # above this, the D² / 2 products stored for each row take too much memory
MIN_PATTERN_ROWS = 200


@dataclass(frozen=True)
class Block:
    """Rows that are evaluated together: their indices in the sample, and their columns of StandardisedRows."""

    row_indices: Array
    evaluator: GaussianEvaluator
    one_hot: Array
    label_index: Array
    sampled: Array

    def evaluate(self, components: Components, candidates: Array | None = None) -> tuple[Array, MomentFunction]:
        """As `GaussianEvaluator.evaluate`, with the discrete attributes included in the density."""
        ln_density, sum_moments = self.evaluator.evaluate(components, candidates)
        if self.one_hot.size:
            ln_density += np.log(components.probability) @ self.one_hot.T
        return ln_density, sum_moments


def _split_indices(indices: Array, max_length: int) -> list[Array]:
    return np.array_split(indices, -(-len(indices) // max(max_length, 1))) if len(indices) else []


def _select_noisy_evaluators(real: Array, noise: Array, is_diagonal: bool) -> Iterator[tuple[Array, GaussianEvaluator]]:
    size = real.shape[1]
    if is_diagonal and np.count_nonzero(noise) == np.count_nonzero(get_diagonals(noise)):
        evaluator_type, max_length = DiagonalNoiseEvaluator, BLOCK_VALUE_COUNT // max(size, 1)
    elif size <= MAX_SWEEP_ATTRIBUTES:
        evaluator_type, max_length = SweepEvaluator, BLOCK_VALUE_COUNT // size**2
    else:
        evaluator_type, max_length = CholeskyEvaluator, CHOLESKY_BLOCK_VALUE_COUNT // size**2
    for indices in _split_indices(np.arange(len(real)), max_length):
        yield indices, evaluator_type(real[indices], noise[indices])


def _select_noiseless_evaluators(real: Array, is_diagonal: bool) -> Iterator[tuple[Array, GaussianEvaluator]]:
    if is_diagonal:
        for indices in _split_indices(np.arange(len(real)), MAX_BLOCK_ROWS):
            yield indices, DiagonalEvaluator(real[indices])
        return
    size, is_missing = real.shape[1], ~np.isfinite(real)
    missing_count, is_remaining = is_missing.sum(1), np.ones(len(real), bool)
    if size <= MAX_PATTERN_ATTRIBUTES:
        pattern = is_missing @ 2 ** np.arange(size)
        for common_pattern in np.flatnonzero(np.bincount(pattern) >= MIN_PATTERN_ROWS):
            for indices in _split_indices(np.flatnonzero(pattern == common_pattern), MAX_BLOCK_ROWS):
                is_remaining[indices] = False
                yield indices, SharedPatternEvaluator(real[indices])
    # A block is padded to its largest missing count, so rows are grouped by it: up to 4, to 8, to 16 and so on.
    padded_count = 2 ** np.ceil(np.log2(np.maximum(missing_count, 4))).astype(int)
    for count in np.unique(padded_count[is_remaining]):
        group = np.flatnonzero(is_remaining & (padded_count == count))
        for indices in _split_indices(group, BLOCK_VALUE_COUNT // max(size, count**2 // 2)):
            yield indices, ImputingEvaluator(real[indices])


def create_blocks(rows: StandardisedRows, group: Array) -> list[Block]:
    """Return blocks that cover `rows` once, for covariances with the (D,) attribute groups `group`."""
    is_diagonal = len(np.unique(group)) == len(group)
    if rows.noise is None:
        evaluators = _select_noiseless_evaluators(rows.real, is_diagonal)
    else:
        evaluators = _select_noisy_evaluators(rows.real, rows.noise, is_diagonal)
    return [
        Block(indices, evaluator, rows.one_hot[indices], rows.label_index[indices], rows.sampled[indices])
        for indices, evaluator in evaluators
    ]
