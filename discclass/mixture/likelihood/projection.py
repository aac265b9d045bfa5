"""Fitting the amplitude of every template to every row of a block, by two matrix products.

With A = TᵀV⁻¹T, B = TᵀV⁻¹x and C = xᵀV⁻¹x, χ²(c) = C − 2cB + c²A. The best amplitude is ĉ = B / A, and there
χ² = C − B² / A. Templates are scaled to a brightness of 1, and amplitudes are in a `unit` near each row's noise, so
that float32 cannot overflow. The misfit M is χ² + `NoiseModel.misfit_offset`, which is ν, or 1 for a Gaussian.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from discclass.mixture.noise import NoiseModel
from discclass.numerics import Array, invert_symmetric, iter_slices
from discclass.photometry import PhotometryBatch, stack_covariance

TEMPLATE_NOISE_BLOCK_SIZE = 2**15


@dataclass(slots=True)
class WeightedRows:
    """Rows under the noise of one class, with V⁻¹ laid out for the matrix products. The first axis is the rows."""

    linear: Array  # (rows, bands): V⁻¹x × unit, to multiply T
    quadratic: Array  # (rows, products): V⁻¹ × unit², to multiply `compute_template_products`
    misfit_at_zero: Array  # C + the noise model's offset: the misfit at c = 0
    band_count: Array
    unit: Array
    ln_norm: Array  # ln of the density's constant, in all the row's bands
    photometry: PhotometryBatch | None  # with the inflated V; needed only for templates that have noise

    @classmethod
    def from_photometry(cls, rows: PhotometryBatch, noise: NoiseModel) -> Self:
        weight, present, ones = 1 / rows.variance, rows.present, np.ones(rows.flux.shape[1])
        if rows.covariance is None:
            quadratic, linear = weight, weight * rows.flux
            ln_det = np.log(np.where(present, rows.variance, 1)) @ ones
        else:
            precision, ln_det = invert_symmetric(stack_covariance(rows.covariance, rows.variance))
            np.einsum("bbn->bn", precision)[~present.T] = 0
            quadratic = np.ascontiguousarray(precision[np.triu_indices(len(precision))].T)
            linear = np.einsum("abn,nb->na", precision, rows.flux, order="C")
        unit, band_count = (weight @ ones) ** -0.5, present @ ones
        misfit_at_zero = np.einsum("nb,nb->n", linear, rows.flux) + noise.misfit_offset
        ln_norm = noise.compute_ln_norm(band_count) - ln_det / 2
        return cls(
            linear * unit[:, None], quadratic * unit[:, None] ** 2, misfit_at_zero, band_count, unit, ln_norm, rows
        )

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, indices: Array | slice) -> WeightedRows:
        return WeightedRows(
            *(
                matrix[indices] if isinstance(indices, slice) else matrix.take(indices, 0)
                for matrix in (self.linear, self.quadratic)
            ),
            self.misfit_at_zero[indices],
            self.band_count[indices],
            self.unit[indices],
            self.ln_norm[indices],
            None if self.photometry is None else self.photometry[indices],
        )

    def astype(self, dtype: Any) -> Self:
        """Return the rows with the arrays of the matrix products in this precision."""
        with np.errstate(over="ignore"):
            arrays = {
                name: getattr(self, name).astype(dtype)
                for name in ("linear", "quadratic", "misfit_at_zero", "band_count")
            }
        return replace(self, **arrays)


@dataclass(slots=True)
class Projection:
    """The parabola M(c) = misfit + precision (c − amplitude)² of each pair, as (templates, rows)."""

    amplitude: Array  # ĉ, of either sign
    precision: Array  # A
    misfit: Array  # χ² at ĉ, plus the noise model's offset
    ln_det: Array | None = None  # what template noise adds to ln |V|

    def compute_positive_misfit(self) -> Array:
        """Return the lowest misfit over c ≥ 0."""
        if self.amplitude.min(initial=0) >= 0:
            return self.misfit
        excess = np.square(self.amplitude.clip(-np.inf, 0))
        excess *= self.precision
        return np.add(excess, self.misfit, out=excess)


def inflate_variance(rows: PhotometryBatch, error_scale: Array, tolerance: Array) -> PhotometryBatch:
    """Return the photometry with V → S V S + diag(τ x)². Using the observed flux x gives all templates one V."""
    variance = rows.variance * error_scale**2 + (tolerance * rows.flux) ** 2
    covariance = None if rows.covariance is None else rows.covariance * np.outer(error_scale, error_scale)
    return PhotometryBatch(rows.flux, variance, covariance)


def compute_template_products(flux: Array, is_correlated: bool) -> Array:
    """Return T_b² for (templates, bands) fluxes; or T_a T_b over the upper triangle, doubled off the diagonal."""
    # A template without flux in any of a row's bands must still give A > 0.
    squares = flux**2
    squares += (squares @ np.full(flux.shape[1], 1e-16) + 1e-30)[:, None]
    if not is_correlated:
        return squares
    first, second = np.triu_indices(flux.shape[1])
    return np.where(first == second, squares[:, first], 2 * flux[:, first] * flux[:, second])


def project_rows(rows: WeightedRows, flux: Array, products: Array, noise: NoiseModel) -> Projection:
    """Fit noiseless templates, given as (templates, bands) `flux` and its `products`, in the rows' precision."""
    dtype = rows.linear.dtype
    precision = products.astype(dtype, copy=False) @ rows.quadratic.T
    # To save memory traffic, `misfit` holds B, then B² / A, then M.
    misfit = flux.astype(dtype, copy=False) @ rows.linear.T
    amplitude = misfit / precision
    misfit *= amplitude
    np.subtract(rows.misfit_at_zero, misfit, out=misfit)
    if rows.misfit_at_zero.max() > 1e12:  # rounding could make χ² negative
        np.maximum(misfit, noise.misfit_offset, out=misfit)
    return Projection(amplitude, precision, misfit)


def project_one_template_each(rows: WeightedRows, flux: Array, is_correlated: bool, noise: NoiseModel) -> Projection:
    """Fit template n of the (rows, bands) `flux` to row n. The arrays of the result have shape (1, rows)."""
    precision = np.einsum("nq,nq->n", rows.quadratic, compute_template_products(flux, is_correlated))[None]
    amplitude = np.einsum("nb,nb->n", rows.linear, flux) / precision
    return Projection(
        amplitude, precision, np.maximum(rows.misfit_at_zero - amplitude**2 * precision, noise.misfit_offset)
    )


def project_with_template_noise(
    rows: WeightedRows, flux: Array, variance: Array, amplitude: Array, noise: NoiseModel
) -> Projection:
    """Fit templates whose own `variance`, scaled to the (templates, rows) `amplitude`, adds to each pair's V.

    `flux` and `variance` are (bands, templates, 1), or (bands, 1, rows) for one template each.
    """
    assert rows.photometry is not None
    band_count, template_count = flux.shape[:2]
    row_size = template_count * band_count ** (1 if rows.photometry.covariance is None else 2)
    flux = np.broadcast_to(flux, (band_count, template_count, len(rows)))
    added_variance = variance * (amplitude * rows.unit) ** 2
    blocks = [
        _compute_noisy_products(rows.photometry[block], flux[..., block], added_variance[..., block])
        for block in iter_slices(len(rows), 1 + TEMPLATE_NOISE_BLOCK_SIZE // row_size)
    ]
    precision, overlap, norm, ln_det = (np.hstack(arrays) for arrays in zip(*blocks, strict=True))
    precision, overlap = precision * rows.unit**2 + 1e-30, overlap * rows.unit
    misfit = np.maximum(norm - overlap**2 / precision, 0) + noise.misfit_offset
    noiseless_ln_det = 2 * (noise.compute_ln_norm(rows.band_count) - rows.ln_norm)
    return Projection(overlap / precision, precision, misfit, ln_det - noiseless_ln_det)


def _compute_noisy_products(rows: PhotometryBatch, flux: Array, added_variance: Array) -> tuple[Array, ...]:
    """Return A, B, C and ln |V| of each pair, from arrays of shape (bands, templates, rows)."""
    observed, present = rows.flux.T[:, None], rows.present.T[:, None]
    template = flux * present
    if rows.covariance is None:
        variance = np.where(present, rows.variance.T[:, None] + added_variance, 1)
        weighted_template, weighted_row, ln_det = template / variance, observed / variance, np.log(variance).sum(0)
    else:
        matrices = np.repeat(stack_covariance(rows.covariance, rows.variance)[:, :, None], flux.shape[1], 2)
        np.einsum("bbjn->bjn", matrices)[:] += added_variance * present
        precision, ln_det = invert_symmetric(matrices)
        weighted_template, weighted_row = (precision * template).sum(1), (precision * observed).sum(1)
    return (
        (weighted_template * template).sum(0),
        (weighted_row * template).sum(0),
        (weighted_row * observed).sum(0),
        ln_det,
    )
