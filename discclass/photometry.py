"""The photometric types and conventions that every package shares. Magnitudes are AB, and their fluxes in nJy."""

from dataclasses import dataclass
from enum import IntFlag

import numpy as np

from discclass.numerics import Array, invert_symmetric
from discclass.records import RowArrays


@dataclass(frozen=True)
class PhotometryBatch(RowArrays):
    """Some rows of a catalogue: x_n and V_n of equation 1, in the model's flux unit, and their other measurements.

    A missing band has flux 0 and infinite variance.
    """

    flux: Array  # (rows, bands)
    variance: Array  # (rows, bands)
    covariance: Array | None = None  # (rows, bands, bands); only what is off the diagonal counts
    features: tuple[Array, ...] = ()  # numbers with NaN where missing, or words with ""
    label: Array | None = None  # class names, "" where unlabelled
    sampled: Array | None = None  # False for a row that is here only for its label
    size: Array | None = None  # (rows,): a measure of extent, NaN where missing
    astrometry: Array | None = None  # (rows, 3): parallax in mas and proper motion in mas/yr, NaN where missing
    astrometry_error: Array | None = None  # (rows, 3)

    @property
    def present(self) -> Array:
        return np.isfinite(self.variance)


class Flag(IntFlag):
    """The bits of a result's FLAGS column."""

    NO_DATA = 1
    MISSING = 2
    NON_DETECTION = 4
    BAD = 8
    NEGATIVE = 16
    OUTLIER = 32
    BAD_COVARIANCE = 64


NJY_ZEROPOINT = 31.4
LN_FLUX_PER_MAG = 0.4 * np.log(10)


def magnitude_to_flux(magnitude: Array | float) -> Array:
    return np.exp(LN_FLUX_PER_MAG * (NJY_ZEROPOINT - np.asarray(magnitude)))


def flux_to_magnitude(flux: Array | float) -> Array:
    """NaN where the flux is not positive."""
    return NJY_ZEROPOINT - np.log(np.where(np.greater(flux, 0), flux, np.nan)) / LN_FLUX_PER_MAG


@dataclass(frozen=True)
class Filter:
    """The response curve of one band. `source` is the name of the curve, or of its file."""

    band: str
    source: str
    wavelength: Array  # Å, increasing
    response: Array  # for each photon

    def compute_cumulative_response(self) -> tuple[Array, Array]:
        """A fine grid, and ∫ R d ln λ up to each point of it, ending at 1."""
        grid = np.union1d(self.wavelength, np.geomspace(self.wavelength[0], self.wavelength[-1], 2000))
        response = np.interp(grid, self.wavelength, self.response)
        total = np.r_[0, np.cumsum((response[1:] + response[:-1]) * np.diff(np.log(grid)))]
        return grid, total / total[-1]

    @property
    def pivot(self) -> float:
        """√⟨λ²⟩ in Å, at which ⟨f_ν⟩ = ⟨f_λ⟩ λ² / c."""
        grid, total = self.compute_cumulative_response()
        return float(np.sqrt(np.diff(total) @ (grid[1:] * grid[:-1])))


def stack_covariance(covariance: Array, variance: Array) -> Array:
    """Return (bands, bands, rows) matrices with `variance` on the diagonal; a missing band gets a variance of 1."""
    matrices = np.ascontiguousarray(covariance.transpose(1, 2, 0))
    np.einsum("bbn->bn", matrices)[:] = np.where(np.isfinite(variance), variance, 1).T
    return matrices


def is_positive_definite(rows: PhotometryBatch) -> Array:
    if rows.covariance is None:
        return np.ones(len(rows), bool)
    matrices = stack_covariance(rows.covariance, rows.variance)
    spread = np.sqrt(np.einsum("bbn->bn", matrices))
    symmetric = (np.abs(matrices - matrices.transpose(1, 0, 2)) <= 1e-4 * spread * spread[:, None]).all((0, 1))
    return symmetric & np.isfinite(invert_symmetric(matrices)[1])
