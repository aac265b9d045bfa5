"""Gaussian densities and moments of rows without a full error covariance.

Every evaluator holds the real attributes of some rows. They give the same results at different costs;
`blocks.create_blocks` selects one for each row.
"""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from discclass.discovery.components import Components, get_diagonals
from discclass.numerics import Array, invert_symmetric

LN_TWO_PI = np.log(2 * np.pi)

# Maps responsibilities r, (K, N), to Σ r E[x], (K, D), and Σ r E[x xᵀ], (K, D, D), where x is the true value.
MomentFunction = Callable[[Array], tuple[Array, Array]]


class GaussianEvaluator(Protocol):
    def evaluate(self, components: Components, candidates: Array | None, /) -> tuple[Array, MomentFunction]:
        """Return the (K, N) ln densities of the observed values, and a function that sums the moments.

        Where the (K, N) mask `candidates` is False, the density is not needed and may be returned as -inf.
        """


class DiagonalEvaluator:
    """For diagonal Σ and no errors. It costs K D a row."""

    def __init__(self, real: Array) -> None:
        values = np.nan_to_num(real.T)
        self.powers = np.vstack([np.isfinite(real.T), values, values**2])  # (3 D, N)

    def evaluate(self, components: Components, _candidates: Array | None) -> tuple[Array, MomentFunction]:
        mean, variance = components.mean, get_diagonals(components.covariance)
        constant = LN_TWO_PI + np.log(variance) + mean**2 / variance
        ln_density = np.hstack([-0.5 * constant, mean / variance, -0.5 / variance]) @ self.powers

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            present, first, squares = np.split(responsibility @ self.powers.T, 3, axis=1)
            missing = responsibility.sum(1, keepdims=True) - present
            squares += missing * (variance + mean**2)
            return first + missing * mean, squares[:, None] * np.eye(mean.shape[1])

        return ln_density, sum_moments


class SharedPatternEvaluator:
    """For many rows without errors that lack the same attributes, or none.

    The ln density is linear in (1, x, x xᵀ), so one matrix product evaluates all rows and components.
    """

    def __init__(self, real: Array) -> None:
        self.observed = np.flatnonzero(np.isfinite(real[0]))
        self.pairs = np.triu_indices(len(self.observed))
        self.pair_factor = np.where(self.pairs[0] == self.pairs[1], -0.5, -1)
        values = real.T[self.observed]
        self.powers = np.vstack([np.ones(len(real)), values, values[self.pairs[0]] * values[self.pairs[1]]])

    def evaluate(self, components: Components, _candidates: Array | None) -> tuple[Array, MomentFunction]:
        observed, size = self.observed, len(self.observed)
        is_complete, cross_covariance = size == components.mean.shape[1], components.covariance[:, observed]
        marginal = components
        if not is_complete:
            marginal = Components(
                components.weight, components.mean[:, observed], cross_covariance[..., observed], components.probability
            )
        linear = np.matvec(marginal.precision, marginal.mean)
        constant = marginal.ln_determinant + np.vecdot(linear, marginal.mean) + size * LN_TWO_PI
        quadratic = marginal.precision[:, *self.pairs] * self.pair_factor
        ln_density = np.hstack([-0.5 * constant[:, None], linear, quadratic]) @ self.powers

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            sums = responsibility @ self.powers.T
            count, first, second = sums[:, :1], sums[:, 1 : size + 1], np.empty_like(marginal.precision)
            second[:, *self.pairs] = second[:, *self.pairs[::-1]] = sums[:, size + 1 :]
            if is_complete:
                return first, second
            # E[x] = μ + B (x_o − μ_o) and Cov[x] = Σ − B Σ_o·, with B = Σ_·o Σ_oo⁻¹.
            regression = cross_covariance.mT @ marginal.precision
            offset = first - count * marginal.mean
            scatter = second - first[:, :, None] * marginal.mean[:, None] - marginal.mean[:, :, None] * offset[:, None]
            conditional = components.covariance - regression @ cross_covariance
            scatter = regression @ scatter @ regression.mT + count[:, :, None] * conditional
            return uncentre_moments(components.mean, count[:, 0], np.matvec(regression, offset), scatter)

        return ln_density, sum_moments


class ImputingEvaluator:
    """For rows without errors that each lack their own attributes m. It costs K (D² + |m|³) a row.

    With Λ = Σ⁻¹ and residuals d that are 0 where missing, the missing residuals have covariance Λ_mm⁻¹ and mean
    −Λ_mm⁻¹ (Λ d)_m, and ln det Σ_oo = ln det Σ + ln det Λ_mm.
    """

    def __init__(self, real: Array) -> None:
        self.is_present, self.values = np.isfinite(real.T), np.nan_to_num(real.T)
        missing_count = (~self.is_present).sum(0)
        self.normalisation = LN_TWO_PI * self.is_present.sum(0)
        self.incomplete = np.flatnonzero(missing_count)
        # (M, incomplete rows) missing attributes, padded with observed ones to the largest count M.
        self.missing = np.argsort(self.is_present[:, self.incomplete], axis=0)[: missing_count.max()]
        is_missing = ~self.is_present[self.missing, self.incomplete]
        self.pair_mask = (is_missing[:, None] & is_missing)[..., None]
        self.padding = (np.eye(len(is_missing))[..., None] * ~is_missing)[..., None]
        self.pair_index = self.missing[:, None] * len(self.values) + self.missing  # into a flat (D, D) matrix

    def evaluate(self, components: Components, _candidates: Array | None) -> tuple[Array, MomentFunction]:
        precision, incomplete, component_count = components.precision, self.incomplete, len(components)
        residual = (self.values - components.mean[:, :, None]) * self.is_present  # (K, D, N)
        missing_precision = precision.reshape(component_count, -1).T[self.pair_index]  # (M, M, rows, K)
        conditional, ln_determinant = invert_symmetric(missing_precision * self.pair_mask + self.padding)
        conditional *= self.pair_mask
        gradient = (precision @ residual[:, :, incomplete]).transpose(1, 2, 0)[self.missing, np.arange(len(incomplete))]
        residual.transpose(1, 2, 0)[self.missing, incomplete] -= np.einsum("abnk,bnk->ank", conditional, gradient)
        # The χ² of the completed residuals is that of the observed ones, and is stable for nearly singular Σ.
        deviance = np.einsum("kan,kan->kn", precision @ residual, residual) + components.ln_determinant[:, None]
        deviance[:, incomplete] += ln_determinant.T

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            weighted = residual * responsibility[:, None]
            scatter = weighted @ residual.mT
            flat_index = self.pair_index[..., None] + np.arange(component_count) * precision[0].size
            terms = conditional * responsibility[:, incomplete].T
            scatter += np.bincount(flat_index.ravel(), terms.ravel(), scatter.size).reshape(scatter.shape)
            return uncentre_moments(components.mean, responsibility.sum(1), weighted.sum(2), scatter)

        return -0.5 * (deviance + self.normalisation), sum_moments


def uncentre_moments(mean: Array, count: Array, offset: Array, scatter: Array) -> tuple[Array, Array]:
    """Return Σ r x and Σ r x xᵀ, given `count` Σ r, `offset` Σ r (x − μ) and `scatter` Σ r (x − μ)(x − μ)ᵀ."""
    first = count[:, None] * mean + offset
    second = scatter + first[:, :, None] * mean[:, None] + mean[:, :, None] * offset[:, None]
    # Asymmetry from rounding would grow with each EM step.
    return first, (second + second.mT) / 2
