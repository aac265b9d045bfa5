"""The packed public spectra, and the interface of a built-in population of sources."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from astropy.io import fits

from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

ATLAS_FILE = Path(__file__).parent / "data" / "spectra.fits"
WAVELENGTH = np.geomspace(100.0, 330_000.0, 2700)  # Å, rest frame
MILLIMAG = 1e-3 * LN_FLUX_PER_MAG
SECOND_RADIATION_CONSTANT = 1.4388e8  # hc / k, in Å K


class Population(Protocol):
    """Rest-frame spectra of one class, and the number of sources that each represents at each grid redshift."""

    names: Array  # (spectra,)
    types: Array  # (spectra,)

    def compute_spectra(self, spectrum_index: Array, cells: slice) -> Array:
        """Return f_ν on `WAVELENGTH[cells]`, with shape (len(spectrum_index), cells)."""
        ...

    def compute_counts(self, spectrum_index: Array, redshift_index: Array, magnitude: Array) -> Array:
        """Return sources per deg² per magnitude. The arguments broadcast together.

        `magnitude` is the apparent AB magnitude that corresponds to f_ν = 1 in the spectrum.
        """
        ...


def read_atlas(name: str) -> dict[str, Array]:
    """Return ln f_ν on WAVELENGTH, zero at 5500 Å, by spectrum name, from the extension `name`."""
    table = read_atlas_table(name)
    return dict(zip(table["NAME"].tolist(), table["LN_FNU"], strict=True))


def read_atlas_table(name: str) -> dict[str, Array]:
    """Return the columns of the extension `name`, with LN_FNU in natural logarithms."""
    table = fits.getdata(ATLAS_FILE, name)
    columns = {column: np.array(table[column]) for column in table.names}
    return columns | {"NAME": np.array(table["NAME"].tolist()), "LN_FNU": np.float32(MILLIMAG) * table["LN_FNU"]}


def compute_mean_flux(f_nu: Array, blue: float, red: float) -> Array:
    """Average spectra of shape (..., WAVELENGTH) between the wavelengths `blue` and `red`, in Å."""
    return f_nu[..., slice(*np.searchsorted(WAVELENGTH, [blue, red]))].mean(-1)


def compute_black_body(temperature: float) -> Array:
    """Return ln f_ν, zero at 5500 Å, where f_ν ∝ λ⁻³ / (exp(hc / λkT) − 1) and `temperature` is in K."""
    x = SECOND_RADIATION_CONSTANT / (WAVELENGTH * temperature)
    ln_flux = -3 * np.log(WAVELENGTH) - x - np.log(-np.expm1(-x))
    return ln_flux - np.interp(5500, WAVELENGTH, ln_flux)


def compute_line_profiles(lines: Sequence[tuple[float, float, float]]) -> Array:
    """Return the flux of Gaussian lines relative to the continuum, from (centre, σ, equivalent width) in Å."""
    centre, sigma, equivalent_width = np.array(lines).T[:, :, None]
    sigma = np.hypot(sigma, 0.002 * centre)  # the grid cannot sample a narrower line
    return (equivalent_width * compute_normal_density(WAVELENGTH, centre, sigma)).sum(0)


def compute_normal_density(value: Array, mean: Array | float, sigma: Array | float) -> Array:
    """Return the density of N(mean, sigma²) at `value`."""
    return np.exp(-0.5 * ((value - mean) / sigma) ** 2) / (sigma * (2 * np.pi) ** 0.5)


def build_smooth_modes(blue: float, red: float, count: int) -> Array:
    """Return `count` cosines in ln λ between `blue` and `red` Å, constant outside, with amplitudes 1, 1/2, 1/3, ...

    Random combinations of them, added to ln f_ν, model the scatter that a few reference spectra lack.
    """
    phase = np.pi * np.clip(np.log(WAVELENGTH / blue) / np.log(red / blue), 0, 1)
    order = np.arange(1, count + 1)[:, None]
    return (np.cos(order * phase) / order).astype(np.float32)
