"""Putting published spectra on the atlas grid, joining them, and correcting their colours."""

import numpy as np

from discclass.library.atlas import WAVELENGTH
from discclass.library.filters import BandIntegrator
from discclass.library.named_filters import load_named_filter
from discclass.library.standards import compute_vega_offset
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

LN_WAVELENGTH = np.log(WAVELENGTH)


def normalise_spectrum(ln_f_nu: Array) -> Array:
    """Shift ln f_ν to zero at 5500 Å."""
    return ln_f_nu - np.interp(5500, WAVELENGTH, ln_f_nu)


def resample_spectrum(wavelength: Array, f_lambda: Array, red_slope: float = -2) -> Array:
    """Return ln of the mean f_ν in each cell of the atlas grid, zero at 5500 Å.

    Beyond the last positive sample the spectrum continues as f_ν ∝ λ^red_slope, and before the first as λ^8.
    """
    is_positive = f_lambda > 0
    ln_wavelength, f_nu = np.log(wavelength[is_positive]), (f_lambda * wavelength**2)[is_positive]
    offsets = (np.arange(16) - 7.5) / 16 * (LN_WAVELENGTH[1] - LN_WAVELENGTH[0])
    samples = np.interp(LN_WAVELENGTH[:, None] + offsets, ln_wavelength, f_nu, f_nu[:20].mean(), f_nu[-20:].mean())
    ln_f_nu = np.log(samples.mean(1))
    ln_f_nu += red_slope * np.maximum(LN_WAVELENGTH - ln_wavelength[-1], 0)
    ln_f_nu += 8 * np.minimum(LN_WAVELENGTH - ln_wavelength[0], 0)
    return normalise_spectrum(ln_f_nu)


def join_spectra(blue: Array, red: Array, start: float, stop: float) -> Array:
    """Join two spectra in ln f_ν, scaled to the same mean flux between `start` and `stop` Å and blended there."""
    overlap = slice(*np.searchsorted(WAVELENGTH, [start, stop]))
    offset = np.log(np.exp(blue[overlap]).sum() / np.exp(red[overlap]).sum())
    red_weight = np.interp(WAVELENGTH, [start, stop], [0, 1])
    return (1 - red_weight) * blue + red_weight * (red + offset)


class Photometer:
    """Synthetic magnitudes in named curves: AB for `ab_curves`, followed by Vega for `vega_curves`."""

    def __init__(self, ab_curves: list[str], vega_curves: list[str]) -> None:
        filters = [load_named_filter(name, name) for name in ab_curves + vega_curves]
        self.cells, self.weights = BandIntegrator("atlas", WAVELENGTH, filters).compute_weights(0)
        self.offsets = np.array([compute_vega_offset(f) if f.band in vega_curves else 0 for f in filters])
        self.ln_pivots = np.log([curve.pivot for curve in filters])

    def compute_magnitudes(self, ln_f_nu: Array) -> Array:
        """Return the magnitudes of a spectrum in which f_ν = 1 has AB magnitude 0."""
        return -2.5 * np.log10(np.exp(ln_f_nu[self.cells]) @ self.weights) - self.offsets

    def match_magnitudes(self, ln_f_nu: Array, magnitudes: Array) -> Array:
        """Add a piecewise linear function of ln λ to `ln_f_nu`, so that it has `magnitudes`."""
        for _ in range(12):
            excess = self.compute_magnitudes(ln_f_nu) - magnitudes
            ln_f_nu = ln_f_nu + LN_FLUX_PER_MAG * np.interp(LN_WAVELENGTH, self.ln_pivots, excess)
        return ln_f_nu

    def match_colours(self, ln_f_nu: Array, colours: Array) -> Array:
        """The same for the `colours` of adjacent bands. A colour that is NaN keeps its value."""
        colours = np.where(np.isnan(colours), -np.diff(self.compute_magnitudes(ln_f_nu)), colours)
        return self.match_magnitudes(ln_f_nu, -np.r_[0, np.cumsum(colours)])
