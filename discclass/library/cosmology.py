"""The effects of redshift: distance, volume and intergalactic absorption."""

import numpy as np

from discclass.numerics import Array

HUBBLE_DISTANCE = 4283.0  # Mpc, for H0 = 70 km/s/Mpc
MATTER_DENSITY = 0.3
STERADIANS_PER_SQUARE_DEGREE = (np.pi / 180) ** 2
LYMAN_ALPHA = 1215.67
LYMAN_LIMIT = 911.8
# Optical depths of Ly α, Ly β, ... in the forest, relative to Ly α (Inoue et al. 2014, table 2).
LYMAN_SERIES_DEPTHS = np.array([1, 0.278, 0.133, 0.078, 0.052, 0.037, 0.027, 0.021, 0.017, 0.014, 0.011, 0.009])
LYMAN_SERIES_WAVELENGTHS = LYMAN_LIMIT / (1 - 1 / np.arange(2, 2 + len(LYMAN_SERIES_DEPTHS)) ** 2)


def compute_comoving_distance(redshift: Array) -> Array:
    """Return D = D_H ∫ dz / E(z) in Mpc, for flat ΛCDM. astropy.cosmology alone takes 0.8 s to import."""
    nodes, weights = np.polynomial.legendre.leggauss(24)
    one_plus_z = 1 + redshift[:, None] * (nodes + 1) / 2
    expansion = np.sqrt(MATTER_DENSITY * one_plus_z**3 + 1 - MATTER_DENSITY)
    return HUBBLE_DISTANCE * redshift * (weights / 2 / expansion).sum(1)


def compute_shells(redshifts: Array) -> tuple[Array, Array]:
    """Describe the shell of space around each redshift of an increasing grid.

    Returns the comoving volume in Mpc³ per deg², and m − M = 5 log(D_L / 10 pc) − 2.5 log(1 + z), which applies to
    f_ν at the redshifted wavelength.
    """
    half_step = np.gradient(redshifts) / 2 if len(redshifts) > 1 else 0.005
    inner, outer = (compute_comoving_distance(np.maximum(redshifts + sign * half_step, 0)) for sign in (-1, 1))
    mean_distance = 0.75 * (outer**4 - inner**4) / (outer**3 - inner**3)
    modulus = 5 * np.log10(mean_distance * 1e5) + 2.5 * np.log10(1 + redshifts)
    return STERADIANS_PER_SQUARE_DEGREE * (outer**3 - inner**3) / 3, modulus


def compute_igm_depths(observed: Array, redshift: float) -> tuple[Array, Array]:
    """Return the mean optical depths of thin and of thick absorbers at `observed` wavelengths in Å.

    These follow Inoue et al. (2014). Thin absorbers give the Lyman forest and part of the Lyman continuum. The
    continuum uses their formulas for absorbers at 2 < z < 4.7 at every redshift.
    """
    source = 1 + redshift
    absorber = observed / LYMAN_SERIES_WAVELENGTHS[:, None]  # 1 + z of the gas that absorbs in each line
    lyman_alpha_depth = np.maximum.reduce([1.69e-2 * absorber**1.2, 2.354e-3 * absorber**3.7, 1.026e-4 * absorber**5.5])
    forest = LYMAN_SERIES_DEPTHS @ np.where((absorber > 1) & (absorber < source), lyman_alpha_depth, 0)
    threshold = np.minimum(observed / LYMAN_LIMIT, source)
    nearest = np.maximum(threshold, 1)  # 1 + z of the nearest gas that the light can ionise
    thin = 2.55e-2 * threshold**2.1 * (source**1.6 - nearest**1.6)
    thick = 4.70e-2 * (source**3 - nearest**3) - 1.78e-2 * threshold**-0.3 * (source**3.3 - nearest**3.3)
    return forest + thin, np.maximum(thick, 0)


def compute_igm_transmission(observed: Array, redshift: float) -> Array:
    """Return the mean transmission exp(−τ) at `observed` wavelengths in Å."""
    transmission = np.ones_like(observed)
    absorbed = observed < LYMAN_ALPHA * (1 + redshift)
    transmission[absorbed] = np.exp(-np.add(*compute_igm_depths(observed[absorbed], redshift)))
    return transmission


def draw_igm_transmission(observed: Array, redshift: float, count: int, rng: np.random.Generator) -> Array:
    """Return the transmission of `count` random lines of sight, with shape (count, len(observed)).

    The depth of thin absorbers has a log-normal scatter. Thick absorbers are a Poisson process, and the first one
    removes all light below its Lyman limit.
    """
    thin, thick = (depth.astype(np.float32) for depth in compute_igm_depths(observed, redshift))
    scale = rng.lognormal(0, np.interp(redshift, [2, 4, 6], [0.25, 0.15, 0.18]), (count, 1)).astype(np.float32)
    return (thick <= rng.exponential(size=(count, 1))) * np.exp(-np.minimum(scale * thin, 30))
