"""The fast integrator: a class's templates share one likelihood for the brightness.

The templates that fit a well-measured row agree on its brightness. So each basis function φ_b is integrated once for
the row, against the likelihood of a mean template, and the priors of all the templates are one matrix product:

    β_j L_j ≈ shape(M_j) / shape(M_mean) × Σ_b β_j mix_jb ∫ L_mean(u) φ_b(u) du

Where the templates disagree somewhat, the integrals are also taken with L_mean shifted up and down in u, and each
template's prior is interpolated to its own best amplitude.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass.mixture.likelihood.integrators import Block, Terms
from discclass.mixture.likelihood.projection import WeightedRows
from discclass.mixture.noise import NoiseModel
from discclass.mixture.priors import AmplitudePrior, GaussianBasis
from discclass.numerics import Array, iter_slices
from discclass.records import RowArrays

MIN_STEP = 0.0024  # in u
WING_STEP = 0.2
MAX_EXPANSION_WIDTH = 0.1  # the standard deviation of c over ĉ
MIN_EXPANSION_POWER = 7  # ν + bands, below which the tails of a t hold much of its variance
EXPANSION_TOLERANCE = 1e-4
MAX_WING_RATIO = 200.0  # beyond it, the peak may lie where a function ends
GRID_BLOCK_SIZE = 2**16
# The shift in units of the scatter of the templates' amplitudes, and the limit of extrapolation in units of the shift.
SHIFT_OVER_SCATTER, MAX_EXTRAPOLATION = 1.7, 2.0
MIN_SHIFT = 0.15


@dataclass(frozen=True)
class MeanTemplateFit(RowArrays):
    """For each row, the fit of the class's templates averaged with their posterior weights."""

    amplitude: Array  # ĉ as a brightness, of either sign
    error: Array  # 1 / √A
    misfit: Array  # at ĉ
    band_count: Array
    relative_width: Array  # the standard deviation of c over ĉ, up to 1
    amplitude_scatter: Array  # the standard deviation of ĉ among the templates, over its mean

    @property
    def positive_misfit(self) -> Array:
        return self.misfit + (np.minimum(self.amplitude, 0) / self.error) ** 2

    def choose_steps(self, noise: NoiseModel, step: float) -> Array:
        """Return `step` for each row, halved until the trapezium rule in u resolves the peak."""
        # With few bands, the peak of a t is sharper than its variance suggests.
        sharpness = np.maximum(1, 2 / np.sqrt(np.maximum(noise.dof + self.band_count - 3, 1)))
        # A rising prior moves the peak to a higher c, where it is narrower in u.
        width = self.relative_width / (1 + self.relative_width)
        return np.ldexp(step, np.floor(np.log2(width / (step * sharpness))).clip(max=0).astype(int))


def _expand_about_peak(basis: GaussianBasis, fit: MeanTemplateFit, noise: NoiseModel) -> tuple[Array, Array]:
    """Return the integrals to second order in the relative width s, and ln of a factor for each row.

    With c = ĉ (1 + δ), the weight du / dc = 1 / c has a mean of (1 + s²) / ĉ. Under it, u has a mean of
    ln ĉ − 1.5 s² and a variance of s².
    """
    variance = np.minimum(fit.relative_width**2, 0.1)
    amplitude = np.maximum(fit.amplitude, fit.error)
    u = basis.clip_to_interior(np.log(amplitude)) - 1.5 * variance
    ln_factor = noise.compute_ln_peak_width(fit.misfit, fit.band_count) + np.log(fit.error / amplitude) + variance
    return basis.evaluate(u, variance), ln_factor


def _can_expand(basis: GaussianBasis, class_mix: Array, fit: MeanTemplateFit, noise: NoiseModel) -> Array:
    """The expansion errs by about s⁴ times the prior's mass in the likelihood's wings, over its density at the peak."""
    grid = basis.build_grid(WING_STEP)
    density = basis.evaluate(grid) @ class_mix + 1e-30
    wings = (1 + 4 * np.expm1(grid - grid[:, None]) ** 2) ** -3.5 @ density * WING_STEP
    ratio = np.exp(np.interp(np.log(np.maximum(fit.amplitude, fit.error)), grid, np.log(wings / density)))
    width = fit.relative_width
    has_light_tails = noise.dof + fit.band_count >= MIN_EXPANSION_POWER
    return (
        (width < MAX_EXPANSION_WIDTH)
        & has_light_tails
        & (np.square(np.square(width)) * ratio < EXPANSION_TOLERANCE)
        & (ratio < MAX_WING_RATIO)
    )


def _sum_on_grid(basis: GaussianBasis, step: float, fit: MeanTemplateFit, noise: NoiseModel) -> Array:
    """Return the integrals by the trapezium rule."""
    grid = basis.build_grid(step)
    functions = np.float32(step) * basis.evaluate(grid)
    # In units of the central brightness, and limited, so that squares stay within float32.
    centre = np.exp(basis.centres.mean())
    brightness = (np.exp(grid) / centre).astype(np.float32)[:, None]
    columns = (centre / fit.error).clip(1e-15, 1e15), (fit.amplitude / fit.error).clip(-1e15, 1e15), fit.misfit
    inverse_error, signal, misfit, min_misfit = np.array([*columns, fit.positive_misfit]).clip(max=1e30).astype("f4")
    integrals = np.empty((len(fit), len(basis.centres)), np.float32)
    for block in iter_slices(len(fit), 1 + GRID_BLOCK_SIZE // len(grid)):
        grid_misfit = np.square((brightness * inverse_error[block] - signal[block]).clip(-1e16, 1e16))
        grid_misfit += misfit[block]
        integrals[block] = (
            noise.compute_shape_ratio(grid_misfit, min_misfit[block], fit.band_count[block]).T @ functions
        )
    return integrals


@dataclass(frozen=True)
class BasisIntegrals:
    """∫ φ_b(u) L(u) du / max L = values × exp(ln_factor), for each row's likelihood L under its mean template."""

    basis: GaussianBasis
    class_mix: Array  # (functions,): the weight of each basis function, summed over the templates
    fit: MeanTemplateFit
    values: Array  # (rows, functions)
    ln_factor: Array  # (rows,)
    ln_class_integral: Array  # (rows,): ln of that integral for the class's whole prior
    is_accurate: Array  # (rows,): False where the peak is too sharp for a grid and cannot be expanded

    @classmethod
    def from_fit(cls, basis: GaussianBasis, class_mix: Array, fit: MeanTemplateFit, noise: NoiseModel) -> Self:
        values, ln_factor = _expand_about_peak(basis, fit, noise)
        is_expanded, steps = _can_expand(basis, class_mix, fit, noise), fit.choose_steps(noise, basis.coarsest_step)
        on_grid = ~is_expanded & (steps >= MIN_STEP)
        for step in np.unique(steps[on_grid]):
            indices = np.flatnonzero(on_grid & (steps == step))
            summed = _sum_on_grid(basis, step, fit[indices], noise)
            total = summed @ np.ones(summed.shape[1], np.float32)
            values[indices], ln_factor[indices] = (summed / total[:, None]).clip(1e-12, 1), np.log(total)
        ln_class_integral = np.log(values @ (class_mix / class_mix.sum()) + 1e-37) + ln_factor
        return cls(basis, class_mix, fit, values, ln_factor, ln_class_integral, is_expanded | on_grid)


class BasisIntegrator:
    """The rows of `is_shifted` get each template's prior at its own amplitude. Arrays cover the whole batch."""

    def __init__(self, integrals: BasisIntegrals, rows: WeightedRows, noise: NoiseModel, is_shifted: Array) -> None:
        self.noise, self.integrals, self.is_shifted = noise, integrals.values, is_shifted
        peak, reduced = (noise.compute_ln_shape(integrals.fit.misfit, rows.band_count - lost) for lost in (0, 1))
        self.ln_factor = integrals.ln_factor + rows.ln_norm + peak - reduced  # of all else that the templates share
        if is_shifted.any():
            # These arrays cover the shifted rows only.
            fit, self.shifted_index = integrals.fit[is_shifted], np.cumsum(is_shifted) - 1
            shift = np.maximum(SHIFT_OVER_SCATTER * fit.amplitude_scatter, MIN_SHIFT)
            self.shift, self.mean_amplitude = np.array([shift, fit.amplitude / rows.unit[is_shifted]], np.float32)
            moved = [
                replace(fit, amplitude=scale * fit.amplitude, error=scale * fit.error)
                for scale in np.exp([-shift, shift])
            ]
            shifted = BasisIntegrals.from_fit(
                integrals.basis, integrals.class_mix, MeanTemplateFit.concatenate(moved), noise
            )
            scale = np.exp(shifted.ln_factor - np.tile(integrals.ln_factor[is_shifted], 2)).astype(np.float32)
            self.shifted_integrals = (shifted.values * scale[:, None]).reshape(2, len(fit), -1)

    def compute_terms(self, block: Block, prior: AmplitudePrior | None) -> Terms:
        assert block.mix is not None
        indices, dimension_count = block.row_indices, block.rows.band_count - 1
        values = block.mix @ self.integrals.take(indices, 0).T
        if len(columns := self.is_shifted[indices].nonzero()[0]):
            # ln of the prior is interpolated by a parabola through the shifts x = −1, 0 and 1.
            index, central = self.shifted_index[indices[columns]], values.take(columns, 1)
            below, above = np.log(block.mix @ self.shifted_integrals.take(index, 1).mT / (central + 1e-30) + 1e-3)
            ratio = np.abs(block.projection.amplitude.take(columns, 1), dtype=np.float32) / self.mean_amplitude[index]
            x = (np.log(ratio + 1e-6) / self.shift[index]).clip(-MAX_EXTRAPOLATION, MAX_EXTRAPOLATION)
            values[:, columns] = central * np.exp((0.5 * x * (above - below + x * (above + below))).clip(-8, 8))
        values *= self.noise.compute_shape_ratio(block.positive_misfit, block.min_misfit, dimension_count)
        return Terms(values, self.noise.compute_ln_shape(block.min_misfit, dimension_count) + self.ln_factor[indices])
