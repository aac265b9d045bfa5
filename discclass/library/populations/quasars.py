"""The built-in quasars: a disc continuum, broad lines, hot dust, reddening and a host galaxy, to z = 8."""

import numpy as np

from discclass.library.atlas import (
    WAVELENGTH,
    build_smooth_modes,
    compute_black_body,
    compute_line_profiles,
    compute_mean_flux,
    compute_normal_density,
    read_atlas,
)
from discclass.library.cosmology import compute_shells
from discclass.library.populations.dust import compute_magellanic_depth
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

# Centre, σ and equivalent width in Å, from table 2 of Vanden Berk et al. (2001), with weak neighbours merged.
ULTRAVIOLET_LINES = [
    (985, 9, 6.6),  # C III, N III
    (1033, 8, 9.8),  # Ly β, O VI
    (1117, 8, 3.7),  # Fe III
    (1216, 19, 92.9),  # Ly α
    (1240, 3, 1.1),  # N V
    (1305, 5, 1.7),  # O I, Si II
    (1337, 5, 0.6),  # C II
    (1398, 12, 8.9),  # Si IV, O IV]
    (1546, 14, 23.8),  # C IV
    (1645, 12, 1.0),  # He II, O III]
    (1906, 24, 21.2),  # C III]
    (2075, 30, 5.1),  # Fe III
    (2800, 35, 32.3),  # Mg II
]
OPTICAL_LINES = [
    (2964, 23, 5.2),  # Fe II
    (3225, 30, 6.0),  # Fe II
    (3427, 5, 1.6),  # [Ne V]
    (3730, 3, 1.6),  # [O II]
    (3870, 5, 1.4),  # [Ne III]
    (4103, 19, 5.1),  # H δ
    (4346, 20, 12.6),  # H γ
    (4565, 62, 19.9),  # Fe II
    (4853, 40, 46.2),  # H β
    (4960, 4, 3.5),  # [O III]
    (5008, 6, 13.2),  # [O III]
    (5306, 75, 21.5),  # Fe II
    (5877, 23, 5.0),  # He I
    (6565, 47, 194.5),  # H α
]
# Round values, after Glikman et al. (2006): He I with Pa γ, Pa β and Pa α.
INFRARED_LINES = [(10860, 90, 60), (12820, 90, 25), (18756, 130, 40)]
# Blends that those equivalent widths count as continuum: the 1600 Å shelf, Fe II and the Balmer continuum.
PSEUDO_CONTINUUM = (
    [1480, 1590, 1670, 1720, 1800, 2000, 2230, 2450, 2650, 2850, 3050, 3250, 3650, 4000],
    [0.00, 0.16, 0.14, 0.06, 0.05, 0.02, 0.06, 0.24, 0.17, 0.28, 0.18, 0.24, 0.19, 0.00],
)
# Columns: z; M*_1450 (AB), log Φ* (Mpc⁻³ mag⁻¹), and the faint and bright slopes of a double power law.
LUMINOSITY_FUNCTION = [
    (0.0, -20.70, -5.89, -1.43, -3.50),  # to z = 2.2: Palanque-Delabrouille et al. (2013), as M_g(z = 2) + 1.38
    (0.5, -22.40, -5.89, -1.43, -3.50),
    (1.0, -23.67, -5.89, -1.43, -3.50),
    (1.5, -24.51, -5.89, -1.43, -3.50),
    (2.2, -24.98, -5.89, -1.43, -3.50),
    (3.0, -25.65, -6.38, -1.29, -3.51),  # Ross et al. (2013), luminosity and density evolution
    (3.9, -25.36, -6.58, -1.30, -3.11),  # Akiyama et al. (2018)
    (5.0, -25.05, -7.00, -1.22, -2.90),  # Niida et al. (2020)
    (6.0, -24.90, -7.96, -1.23, -2.73),  # Matsuoka et al. (2018)
    (8.0, -24.90, -9.52, -1.23, -2.73),  # falling by 0.78 dex per unit of z (Wang et al. 2019)
]
SPECTRUM_COUNT = 900
# The host's flux over the nucleus's at 5100 Å. A source with a brighter host is counted as a galaxy.
HOST_RATIO_RANGE = (0.02, 1.5)
HOST_SCATTER = 0.8  # in ln of that ratio, at one luminosity
LINE_SCATTER = 0.4  # in ln of the ultraviolet equivalent widths, at one luminosity
LINE_SAMPLING_SCATTER = 0.6  # the same over all luminosities
BROAD_ABSORPTION_FRACTION = 0.13


def _draw_nuclei(ln_line_strength: Array, slope: Array, rng: np.random.Generator) -> Array:
    """Return f_ν of unreddened nuclei with a continuum f_ν ∝ ν^slope in the ultraviolet. Inputs are (spectra, 1)."""
    count = len(slope)
    ln_wavelength = np.log(WAVELENGTH / 3000)
    # The continuum steepens below 1100 Å (Lusso et al. 2015) and turns over in the optical (Temple et al. 2021).
    ln_shape = 1.2 * np.minimum(np.log(WAVELENGTH / 1100), 0) - 0.65 * np.maximum(np.log(WAVELENGTH / 6000), 0)
    disc = np.exp(ln_shape - slope * np.minimum(ln_wavelength, 1.2) + 0.3 * np.maximum(ln_wavelength - 1.2, 0))
    features = [
        compute_line_profiles([line for line in ULTRAVIOLET_LINES if line[0] < 1350]),
        compute_line_profiles([line for line in ULTRAVIOLET_LINES if 1350 < line[0] < 1700]),
        compute_line_profiles([line for line in ULTRAVIOLET_LINES if line[0] > 1700]),
        compute_line_profiles(OPTICAL_LINES + INFRARED_LINES),
        np.interp(WAVELENGTH, *PSEUDO_CONTINUUM),
    ]
    ln_strengths = ln_line_strength * [0.5, 1.1, 0.5, 0.2, 0.3] + rng.normal(0, [0.2, 0.1, 0.2, 0.3, 0.25], (count, 5))
    f_nu = disc * (1 + np.exp(ln_strengths) @ np.array(features))
    trough = compute_line_profiles([(centre, 0.015 * centre, 0.04 * centre) for centre in (1200, 1360, 1505)])
    trough_depth = rng.exponential(0.7, (count, 1)) * (rng.random((count, 1)) < BROAD_ABSORPTION_FRACTION)
    hot_dust = np.exp(compute_black_body(1250))
    warm_dust = (WAVELENGTH / 50_000) ** 1.1 * np.exp(-((35_000 / WAVELENGTH) ** 2))
    dust = 3.3 * hot_dust / hot_dust.max() + 4.5 * warm_dust
    return f_nu * np.exp(-trough_depth * trough) + rng.lognormal(0, 0.35, (count, 1)) * dust


class Quasars:
    """The `Population` of quasars on the grid `redshifts`. The nucleus has f_ν = 1 at 1450 Å before reddening."""

    def __init__(self, redshifts: Array) -> None:
        rng, count = np.random.default_rng(1), SPECTRUM_COUNT
        slope = rng.normal(-0.40, 0.25, count)
        self.ln_line_strength = rng.normal(0.2, LINE_SAMPLING_SCATTER, count)
        self.ln_host_ratio = rng.permutation(np.log(np.geomspace(*HOST_RATIO_RANGE, count)))
        reddening = rng.exponential(np.where(rng.random(count) < 0.15, 0.1, 0.012))
        nucleus = _draw_nuclei(self.ln_line_strength[:, None], slope[:, None], rng)
        nucleus /= compute_mean_flux(nucleus, 1430, 1470)[:, None]
        modes = build_smooth_modes(1000, 50_000, 8)
        scatter = rng.normal(0, 0.05, (count, len(modes))) @ modes
        nucleus *= np.exp(scatter - reddening[:, None] * compute_magellanic_depth())
        brown = read_atlas("BROWN")
        hosts = np.exp([brown[name] for name in ("ngc_5055", "ngc_4579", "ngc_5713", "ngc_7679")])
        host_flux = np.exp(self.ln_host_ratio) * compute_mean_flux(nucleus, 5050, 5200)
        hosts /= compute_mean_flux(hosts, 5050, 5200)[:, None]
        self.f_nu = (nucleus + host_flux[:, None] * hosts[np.arange(count) % len(hosts)]).astype(np.float32)
        values = np.c_[slope, np.exp(self.ln_line_strength), reddening, np.exp(self.ln_host_ratio)]
        self.names = np.array(["slope {:.2f} lines {:.1f} ebv {:.2f} host {:.2f}".format(*row) for row in values])
        self.types = np.where(reddening > 0.1, "reddened", "unobscured")
        self.volume, self.modulus = compute_shells(redshifts)
        table = np.transpose(LUMINOSITY_FUNCTION)
        self.parameters = np.array([np.interp(redshifts, table[0], row) for row in table[1:]])

    def compute_spectra(self, spectrum_index: Array, cells: slice) -> Array:
        return self.f_nu[spectrum_index, cells]

    def compute_counts(self, spectrum_index: Array, redshift_index: Array, magnitude: Array) -> Array:
        knee, log_density, faint_slope, bright_slope = self.parameters[:, redshift_index]
        absolute = magnitude - self.modulus[redshift_index]
        ln_x = LN_FLUX_PER_MAG * (knee - absolute)
        density = 10**log_density / (np.exp(-(1 + faint_slope) * ln_x) + np.exp(-(1 + bright_slope) * ln_x))
        # Fainter nuclei have stronger lines (Baldwin 1977) and relatively brighter hosts (Shen et al. 2011).
        lines, host = self.ln_line_strength[spectrum_index], self.ln_host_ratio[spectrum_index]
        line_weight = compute_normal_density(lines, np.clip(0.15 * (absolute + 26.5), -0.3, 0.6), LINE_SCATTER)
        line_weight /= compute_normal_density(lines, 0.2, LINE_SAMPLING_SCATTER)
        host_weight = compute_normal_density(host, np.maximum(-0.3 + 0.4 * (absolute + 21), -2.6), HOST_SCATTER)
        host_weight *= np.ptp(np.log(HOST_RATIO_RANGE))
        return self.volume[redshift_index] * density * line_weight * host_weight / SPECTRUM_COUNT
