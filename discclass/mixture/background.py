"""B(x): a broad density for the rows that no template explains."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.mixture.noise import NoiseModel
from discclass.numerics import Array
from discclass.photometry import PhotometryBatch

VARIANCE_INFLATION = 2.0  # over the catalogue's own variances
MIN_VARIANCE = 0.2
NOISE = NoiseModel(dof=4.0)


def _compute_asinh_flux(rows: PhotometryBatch) -> tuple[Array, Array]:
    """Return y = ln((x + √(x² + 4σ²)) / 2), which is ln x for a detection, and each row's Σ ln dy/dx."""
    present = rows.present
    variance = np.where(present, rows.variance, 1)
    root = np.sqrt(rows.flux**2 + 4 * variance)
    # For x < 0 the sum would cancel, so use (x + root) (root − x) = 4σ².
    half_sum = 0.5 * (np.abs(rows.flux) + root)
    asinh_flux = np.log(np.where(rows.flux < 0, variance / half_sum, half_sum))
    return asinh_flux, -np.einsum("nb,nb->n", np.log(root), present)


@dataclass(frozen=True)
class Background:
    """The asinh fluxes y follow a multivariate t about `mean`, of scale colour_variance I + brightness_variance 11ᵀ."""

    share: float  # ε, the fraction of rows in the background
    mean: Array  # (bands,)
    brightness_variance: float
    colour_variance: float

    @classmethod
    def from_rows(cls, rows: PhotometryBatch, share: float) -> Self:
        asinh_flux = np.ma.array(_compute_asinh_flux(rows)[0], mask=~rows.present)
        mean = asinh_flux.mean(0).filled(asinh_flux.mean())
        brightness = (asinh_flux - mean).mean(1, keepdims=True)
        variances = (brightness.var(), (asinh_flux - mean - brightness).var())
        return cls(share, mean, *(max(VARIANCE_INFLATION * float(variance), MIN_VARIANCE) for variance in variances))

    def compute_ln_density(self, rows: PhotometryBatch) -> Array:
        """Return ln B(x) for each row, over the bands that it has."""
        asinh_flux, ln_jacobian = _compute_asinh_flux(rows)
        present, ones = rows.present, np.ones(len(self.mean))
        residual, band_count = (asinh_flux - self.mean) * present, present @ ones
        # The Sherman-Morrison formula gives the inverse and the determinant of the scale matrix.
        eigenvalue = self.colour_variance + band_count * self.brightness_variance
        chi2 = residual**2 @ ones - (residual @ ones) ** 2 * self.brightness_variance / eigenvalue
        misfit = chi2 / self.colour_variance + NOISE.misfit_offset
        ln_det = (band_count - 1) * np.log(self.colour_variance) + np.log(eigenvalue)
        return NOISE.compute_ln_norm(band_count) + NOISE.compute_ln_shape(misfit, band_count) - ln_det / 2 + ln_jacobian
