"""Photon-counting AB photometry through filter curves."""

import numpy as np

from discclass.errors import DiscclassError
from discclass.library.cosmology import compute_igm_transmission
from discclass.numerics import Array
from discclass.photometry import Filter

# A spectrum may miss this fraction of a filter's response: far wings and leaks, worth 1 mmag.
MAX_UNCOVERED_RESPONSE = 1e-3
SPEED_OF_LIGHT = 2.99792458e18  # Å/s
NJY_PER_CGS = 1e32


def convert_to_f_nu(wavelength: Array, f_lambda: Array) -> Array:
    """Convert f_λ in erg/s/cm²/Å at `wavelength` in Å to f_ν in nJy."""
    return f_lambda * wavelength**2 / SPEED_OF_LIGHT * NJY_PER_CGS


class BandIntegrator:
    """Quadrature weights for spectra on the rest-frame grid `wavelength` (Å), taken as constant in each cell."""

    def __init__(self, name: str, wavelength: Array, filters: list[Filter]) -> None:
        self.name, self.filters = name, filters
        self.edges = np.r_[wavelength[0], np.sqrt(wavelength[1:] * wavelength[:-1]), wavelength[-1]]
        self.cumulative_responses = [curve.compute_cumulative_response() for curve in filters]
        self.limits = np.array([min(c.wavelength[0] for c in filters), max(c.wavelength[-1] for c in filters)])

    def compute_weights(self, redshift: float) -> tuple[slice, Array]:
        """Return the cells that the filters cover at `redshift`, and their weights with shape (cells, bands)."""
        edges = self.edges * (1 + redshift)
        first, last = np.searchsorted(edges, self.limits)
        first, last = max(first - 1, 0), min(last, len(edges) - 1)
        weights = np.diff([np.interp(edges[first : last + 1], *curve) for curve in self.cumulative_responses]).T
        for band_index in np.flatnonzero(weights.sum(0) < 1 - MAX_UNCOVERED_RESPONSE):
            curve = self.filters[band_index]
            raise DiscclassError(
                f"spectrum {self.name} spans {edges[0]:.0f}-{edges[-1]:.0f} Å "
                f"at z = {redshift:g} and does not cover filter {curve.band} ({curve.source}, "
                f"{curve.wavelength[0]:.0f}-{curve.wavelength[-1]:.0f} Å); "
                "extend the spectrum, narrow --redshifts or leave the band out"
            )
        return slice(first, last), weights


def compute_band_fluxes(name: str, wavelength: Array, f_nu: Array, filters: list[Filter], redshifts: Array) -> Array:
    """Return ⟨f_ν⟩ = ∫ f_ν(λ / (1 + z)) e^−τ R d ln λ / ∫ R d ln λ, with shape (spectra, redshifts, bands).

    `f_nu` has shape (spectra, wavelength), `wavelength` is in Å in the rest frame, τ is the mean intergalactic
    optical depth, and `name` identifies the spectra in error messages.
    """
    integrator = BandIntegrator(name, wavelength, filters)
    fluxes = np.empty((len(f_nu), len(redshifts), len(filters)))
    for redshift_index, redshift in enumerate(redshifts):
        cells, weights = integrator.compute_weights(redshift)
        transmission = compute_igm_transmission(wavelength[cells] * (1 + redshift), redshift)
        fluxes[:, redshift_index] = f_nu[:, cells] @ (weights * transmission[:, None])
    return fluxes
