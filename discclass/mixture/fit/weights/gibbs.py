"""Marginalising over the relevances (section 4): a Gibbs sampler that assigns rows to templates in turn."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from discclass.mixture.fit.weights.matrix import LikelihoodMatrix, Slab
from discclass.mixture.fit.weights.solver import FixedTotals
from discclass.numerics import Array, normalise

CHAIN_COUNT = 4
KEPT_SWEEPS = 200  # of each chain, after as many again for warming up
STORED_DRAWS = 128
MAX_THINNING = 64
MAX_R_HAT = 1.03
MIN_EFFECTIVE_SIZE = 200
SEGMENT_SIZE = 64


@dataclass(frozen=True)
class Chains:
    draws: Array  # (chains, sweeps, columns) of w
    sweep_count: int
    r_hat: Array  # of α, then of the heaviest weights
    effective_size: Array
    converged: bool


def _assign_rows(weights: Array, seed: tuple[int, ...], slab: Slab) -> Array:
    """Rows given to each column in each chain. A segment of columns is drawn first, then a column in it."""
    likelihood = slab.likelihood
    (column_count, row_count), row_indices = likelihood.shape, np.arange(likelihood.shape[1])
    # Keyed by the slab's content, the stream does not depend on which worker has it.
    rng = np.random.default_rng([*seed, row_count, int(abs(slab.ln_scale) * 10) % 2**63])
    size = min(SEGMENT_SIZE, column_count)
    totals = np.array(
        [weights[:, start : start + size] @ likelihood[start : start + size] for start in range(0, column_count, size)]
    )

    def draw_index(shares: Array) -> Array:
        cumulative = np.cumsum(shares, 0)
        return (cumulative < cumulative[-1] * rng.random(cumulative.shape[1:], np.float32)).sum(0)

    counts = []
    for chain, segment in zip(weights, draw_index(totals), strict=True):
        candidates = size * segment + np.arange(size)[:, None]
        clipped = np.minimum(candidates, column_count - 1)
        shares = likelihood.take(clipped * row_count + row_indices) * chain[clipped] * (candidates < column_count)
        counts.append(np.bincount(size * segment + draw_index(shares), minlength=column_count))
    return np.array(counts)


def compute_diagnostics(draws: Array) -> tuple[Array, Array]:
    """Split R-hat and effective sample size (Gelman et al. 2013, section 11.4-5), for (chains, sweeps, quantities)."""
    halves = np.concatenate(np.split(draws, 2, axis=1))
    chains, length = halves.shape[:2]
    centred = halves - halves.mean(1, keepdims=True)
    within = centred.var(1, ddof=1).mean(0) + 1e-300
    pooled = within * (length - 1) / length + halves.mean(1).var(0, ddof=1)
    covariance = (
        np.fft.irfft(np.abs(np.fft.rfft(centred, 2 * length, axis=1)) ** 2, axis=1)[:, :length].mean(0) / length
    )
    correlation = 1 - (within - covariance) / pooled
    pairs = correlation[0::2] + correlation[1::2]
    autocorrelation_time = 2 * (pairs * np.cumprod(pairs > 0, 0)).sum(0) - 1
    constant = np.ptp(draws, axis=(0, 1)) < 1e-7
    return np.where(constant, 1, np.sqrt(pooled / within)), chains * length / np.where(
        constant, 1, np.maximum(autocorrelation_time, 1)
    )


def sample_weights(
    matrix: LikelihoodMatrix,
    classes: Array,
    alpha_prior: Array | None,
    beta_prior: Array,
    start: Array,
    seed: int,
    advance: Callable[[int], object],
) -> Chains:
    """Sample w under Dirichlet priors on α and β; None fixes α at its start. The run doubles until α has mixed."""
    rng, class_count = np.random.default_rng(seed), int(classes.max()) + 1
    class_totals, membership = FixedTotals(classes, np.ones(class_count)), classes[:, None] == np.arange(class_count)

    def draw_weights(counts: Array) -> Array:
        alpha = (
            (start @ membership)[None]
            if alpha_prior is None
            else normalise(rng.gamma(counts @ membership + alpha_prior), 1)
        )
        beta = [class_totals.rescale(gammas + 1e-200) for gammas in rng.gamma(counts + beta_prior)]
        return alpha[:, classes] * beta

    # Chains start further apart than the posterior is wide.
    weights = draw_weights(np.tile(start * matrix.row_count / 16, (CHAIN_COUNT, 1)))
    heaviest, sweep_count, thinning = np.argsort(-start)[:20], 0, 1
    kept: list[Array] = []
    while True:
        while sweep_count < 2 * KEPT_SWEEPS * thinning:
            floored = np.maximum(weights, 1e-18).astype(np.float32)
            weights, sweep_count = (
                draw_weights(matrix.sum_slabs(partial(_assign_rows, floored, (seed, sweep_count)))),
                sweep_count + 1,
            )
            if sweep_count % thinning == 0:
                kept = [*kept[1 - KEPT_SWEEPS :], weights.astype(np.float32)]
            advance(1)
        draws = np.stack(kept, axis=1).astype(float)
        r_hat, effective_size = compute_diagnostics(np.concatenate([draws @ membership, draws[:, :, heaviest]], axis=2))
        alpha_columns = slice(class_count)
        converged = bool(
            r_hat[alpha_columns].max() < MAX_R_HAT and effective_size[alpha_columns].min() > MIN_EFFECTIVE_SIZE
        )
        if converged or thinning == MAX_THINNING:
            return Chains(draws, sweep_count, r_hat, effective_size, converged)
        thinning *= 2
