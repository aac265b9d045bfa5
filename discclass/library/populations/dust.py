"""Dust curves on the atlas grid, as optical depth per unit of E(B − V)."""

import numpy as np

from discclass.library.atlas import WAVELENGTH
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

WAVENUMBER = 1e4 / np.maximum(WAVELENGTH, 900)  # 1/µm


def compute_milky_way_depth() -> Array:
    """Return the mean Galactic curve for R_V = 3.1, interpolated between round values of A_λ / A_V."""
    wavenumber = [0, 0.22, 0.46, 0.8, 1.25, 1.82, 2.27, 2.8, 3.7, 4.6, 5.5, 6.5, 10]
    relative_extinction = [0, 0.035, 0.11, 0.28, 0.58, 1, 1.32, 1.58, 2.0, 3.1, 2.5, 2.6, 5]
    return (LN_FLUX_PER_MAG * 3.1 * np.interp(WAVENUMBER, wavenumber, relative_extinction)).astype(np.float32)


def compute_magellanic_depth() -> Array:
    """Return the Small Magellanic Cloud's curve, A_λ = 1.39 E(B − V) (λ / µm)^−1.2 (Richards et al. 2003)."""
    return (LN_FLUX_PER_MAG * 1.39 * WAVENUMBER**1.2).astype(np.float32)


def compute_starburst_depth() -> Array:
    """Return the attenuation curve of Calzetti et al. (2000), continued as a power law beyond 1.6 µm."""
    x = np.maximum(WAVENUMBER, 1 / 1.6)
    polynomial = np.where(x > 1 / 0.63, np.polyval([0.011, -0.198, 1.509, -2.156], x), 1.040 * x - 1.857)
    return (LN_FLUX_PER_MAG * (2.659 * polynomial + 4.05) * (WAVENUMBER / x) ** 1.8).astype(np.float32)
