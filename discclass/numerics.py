"""Small numerical functions that several packages share."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Array = np.ndarray[Any, np.dtype[Any]]


def log_sum_exp(terms: Array, axis: int = -1) -> Array:
    """As scipy.special.logsumexp, which takes longer to import than a small tile takes to classify."""
    peak = terms.max(axis, keepdims=True)
    peak[~np.isfinite(peak)] = 0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(terms - peak).sum(axis)) + peak.squeeze(axis)


def log_sum_exp_by_index(terms: Array, indices: Array, length: int) -> Array:
    """Return ln Σ exp(terms) for each of `length` indices."""
    peak = np.full(length, -1e300)
    np.maximum.at(peak, indices, terms)
    return (
        safe_log(np.bincount(indices, np.exp((terms - peak[indices]).clip(-80, 0).astype(np.float32)), length)) + peak
    )


def safe_log(values: Array | float) -> Array:
    """Return ln, with -inf for zero and no warning."""
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(values))


def normalise(values: Array, axis: int | None = None) -> Array:
    """Scale to sum to 1 along the axis; all zeros stay zeros."""
    total = values.sum(axis, keepdims=True)
    return values / np.where(total > 0, total, 1)


def iter_slices(count: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, count)) for start in range(0, count, size))


def find_column_maxima(values: Array) -> tuple[Array, Array]:
    """Return the index and the value of each column's maximum. numpy's argmax would first transpose the array."""
    maxima = values.max(0)
    indices = np.arange(len(values), dtype=np.min_scalar_type(len(values)))[:, None]
    return ((values == maxima) * indices).max(0).astype(int), maxima


def compute_t_density(z: Array, dof: int) -> Array:
    """Return the density of a standard Student t."""
    norm = math.gamma((dof + 1) / 2) / (math.gamma(dof / 2) * math.sqrt(dof * math.pi))
    return norm * np.exp(-(dof + 1) / 2 * np.log(1 + z * z / dof))


def invert_symmetric(matrices: Array) -> tuple[Array, Array]:
    """Return inverses and ln determinants of symmetric matrices stacked as (d, d, ...), by the sweep operator.

    ln |V| is NaN where V is not positive definite. For small d this is ten times as fast as LAPACK.
    """
    swept, ln_det = matrices.copy(), np.zeros(matrices.shape[2:])
    with np.errstate(all="ignore"):
        for band in range(len(swept)):
            pivot, column = swept[band, band].copy(), swept[band].copy()
            ln_det += np.log(np.where(pivot > 1e-12 * matrices[band, band], pivot, np.nan))
            ratio = column / pivot
            for other in range(len(swept)):
                swept[other] -= column[other] * ratio
            swept[band], swept[:, band], swept[band, band] = ratio, ratio, -1 / pivot
    return np.negative(swept, out=swept), ln_det


QUANTILES = (0.158655, 0.841345)


def compute_beta_interval(mean: Array, variance: Array, row_count: Array | int) -> Array:
    """Return the central 68% interval of the Beta distribution with these moments, no narrower than half a row."""
    from scipy.special import betaincinv

    min_error = 0.5 / (row_count + 1)
    mean = np.clip(mean, np.where(variance < min_error**2, min_error, 1e-30), 1 - min_error)
    size = np.maximum(mean * (1 - mean) / np.maximum(variance, min_error**2) - 1, 0.1)
    return np.nan_to_num([betaincinv(mean * size, (1 - mean) * size, quantile) for quantile in QUANTILES])
