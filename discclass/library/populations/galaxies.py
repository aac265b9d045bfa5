"""The built-in galaxies: star-forming, passive and quenched dwarfs, from z = 0 to 12.

The number with a given spectrum is Φ(M_V, z) p(u − r | M_V, z) p(spectrum | u − r, z), in rest-frame quantities.
The parameters are round values between published luminosity functions (Faber et al. 2007; Marchesini et al. 2012;
Bouwens et al. 2021) and colour-magnitude relations (Baldry et al. 2004), adjusted to published number counts.
"""

from typing import NamedTuple

import numpy as np

from discclass.library.atlas import (
    WAVELENGTH,
    build_smooth_modes,
    compute_line_profiles,
    compute_mean_flux,
    compute_normal_density,
    read_atlas,
)
from discclass.library.cosmology import LYMAN_LIMIT, compute_shells
from discclass.library.populations.dust import (
    compute_magellanic_depth,
    compute_milky_way_depth,
    compute_starburst_depth,
)
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

# Columns: z; Schechter M*_V (AB), log φ* (Mpc⁻³) and α; the mean u − r of faint galaxies, its excess at M*, and
# its standard deviation at M*.
EVOLUTION = {
    "star_forming": [
        (0.0, -21.0, -2.42, -1.36, 1.05, 0.85, 0.30),
        (0.5, -21.4, -2.48, -1.38, 0.90, 0.75, 0.30),
        (1.0, -21.8, -2.60, -1.40, 0.72, 0.68, 0.30),
        (2.0, -22.3, -2.85, -1.45, 0.55, 0.62, 0.30),
        (3.0, -22.5, -3.10, -1.55, 0.45, 0.55, 0.28),
        (4.0, -22.4, -3.28, -1.65, 0.40, 0.45, 0.26),
        (6.0, -22.0, -3.68, -1.85, 0.30, 0.35, 0.24),
        (8.0, -21.6, -4.25, -2.05, 0.20, 0.30, 0.22),
        (12.0, -21.0, -5.40, -2.20, 0.10, 0.20, 0.20),
    ],
    "passive": [
        (0.0, -21.3, -2.58, -0.70, 1.95, 0.50, 0.13),
        (0.5, -21.7, -2.65, -0.50, 1.85, 0.45, 0.14),
        (1.0, -22.1, -2.92, -0.30, 1.75, 0.35, 0.16),
        (2.0, -22.6, -3.55, -0.10, 1.60, 0.25, 0.18),
        (3.0, -22.9, -4.25, 0.00, 1.50, 0.15, 0.18),
        (5.0, -23.0, -5.50, 0.00, 1.35, 0.10, 0.16),
        (12.0, -23.0, -11.0, 0.00, 1.30, 0.10, 0.16),
    ],
    # Satellites and dwarfs between bursts: the upturn of the red luminosity function (Drory et al. 2009).
    "quenched_dwarf": [
        (0.0, -19.5, -2.80, -1.45, 1.65, 0.25, 0.36),
        (0.5, -19.8, -2.80, -1.45, 1.55, 0.25, 0.36),
        (1.0, -20.0, -3.10, -1.45, 1.35, 0.25, 0.30),
        (3.0, -20.0, -4.00, -1.45, 1.20, 0.20, 0.25),
        (12.0, -20.0, -8.00, -1.45, 1.10, 0.20, 0.25),
    ],
}
FAINTEST_ABSOLUTE_MAGNITUDE = -10.0
CONTINUUM_SCATTER = (0.06, 0.03, 0.05)  # in ln f_ν, for each type of EVOLUTION
ESCAPE_FRACTION = 0.03  # of the Lyman continuum
# Wavelength in Å, and flux relative to H β in metal-rich and in metal-poor gas.
NEBULAR_LINES = [
    (3728, 2.8, 1.6),  # [O II]
    (3870, 0.1, 0.5),  # [Ne III]
    (3970, 0.2, 0.3),  # H ε, [Ne III]
    (4103, 0.26, 0.26),  # H δ
    (4342, 0.47, 0.47),  # H γ
    (4863, 1.0, 1.0),  # H β
    (4960, 0.15, 2.0),  # [O III]
    (5008, 0.45, 6.0),  # [O III]
    (5877, 0.11, 0.11),  # He I
    (6565, 2.86, 2.86),  # H α
    (6585, 1.1, 0.1),  # [N II]
    (6725, 0.9, 0.25),  # [S II]
    (9071, 0.2, 0.2),  # [S III]
    (9533, 0.5, 0.5),  # [S III]
    (10860, 0.35, 0.45),  # He I, Pa γ
    (12822, 0.16, 0.16),  # Pa β
    (18756, 0.33, 0.33),  # Pa α
    (40523, 0.08, 0.08),  # Br α
]
# L(H β) / L_ν(ultraviolet) = 6.2e12 Hz at a constant star formation rate (Kennicutt 1998), divided by c in Å/s.
H_BETA_PER_ULTRAVIOLET = 6.2e12 / 2.998e18
TILT_MODE = np.log(np.clip(WAVELENGTH, 1200, 22_000) / 5500).astype(np.float32)
SPECTRUM_COUNTS = {"synthetic": 700, "observed": 400, "passive": 200, "quenched_dwarf": 200}


class GalaxySpectra(NamedTuple):
    names: list[str]
    types: list[str]
    f_nu: Array  # (spectra, WAVELENGTH)
    old_fraction: Array  # of the V-band light, from stars several Gyr old


def _compute_colour(f_nu: Array, blue: tuple[float, float], red: tuple[float, float] = (5500, 6900)) -> Array:
    return 2.5 * np.log10(compute_mean_flux(f_nu, *red) / compute_mean_flux(f_nu, *blue))


def _is_passive(ln_f_nu: Array) -> bool:
    """Apply the cut NUV − r > 4.6."""
    return bool(_compute_colour(np.exp(ln_f_nu), (1900, 2700)) > 4.6)


def _draw_uniform(rng: np.random.Generator, low: float, high: float, count: int) -> Array:
    return rng.uniform(low, high, (count, 1)).astype(np.float32)


def _draw_young_stars(cosmos: dict[str, Array], youth: Array, rng: np.random.Generator) -> Array:
    """Return dust-free f_ν with nebular lines. `youth` runs from 0 (COSMOS template SB0) to 1 (SB11)."""
    count = len(youth)
    sequence = np.exp([cosmos[f"SB{number}"] for number in range(12)])
    lower, fraction = np.divmod(10.999 * youth, 1)
    f_nu = (1 - fraction) * sequence[lower[:, 0].astype(int)] + fraction * sequence[lower[:, 0].astype(int) + 1]
    rich, poor = (
        compute_line_profiles([(line[0], 0, line[column] * line[0] ** 2) for line in NEBULAR_LINES]).astype(np.float32)
        for column in (1, 2)
    )
    metal_poverty = np.clip(youth + _draw_uniform(rng, -0.3, 0.4, count), 0, 1)
    ultraviolet = compute_mean_flux(f_nu, 1400, 2800)[:, None]
    h_beta = H_BETA_PER_ULTRAVIOLET * ultraviolet * np.exp(_draw_uniform(rng, -0.7, 0.7, count) + 0.5 * youth)
    lyman_alpha_width = youth * rng.exponential(25, (count, 1)).astype(np.float32)
    lyman_alpha = lyman_alpha_width * ultraviolet * compute_line_profiles([(1219, 0, 1)]).astype(np.float32)
    return f_nu + h_beta * (rich + metal_poverty * (poor - rich)) + lyman_alpha


def _build_synthetic(cosmos: dict[str, Array], brown: dict[str, Array], rng: np.random.Generator) -> GalaxySpectra:
    """Combine young stars, their gas, dust and an old population."""
    count = SPECTRUM_COUNTS["synthetic"]
    youth = _draw_uniform(rng, 0, 1, count)
    young = _draw_young_stars(cosmos, youth, rng)
    reddening = np.minimum(rng.exponential(0.15, (count, 1)), 0.9).astype(np.float32)
    # Attenuation curves are steeper in galaxies with little dust (Salim et al. 2018).
    steepness = _draw_uniform(rng, 0, 1, count) * np.exp(-reddening / 0.3)
    bump = _draw_uniform(rng, 0, 0.5, count) * (1 - steepness)
    curves = np.array([compute_starburst_depth(), compute_magellanic_depth(), compute_milky_way_depth()])
    transmission = np.exp(-(reddening * np.c_[1 - steepness - bump, steepness, bump]) @ curves)
    old_fraction = np.maximum(_draw_uniform(rng, -0.6, 0.7, count), 0)
    old = np.exp([cosmos[f"Ell{number}"] for number in range(1, 5)])[rng.integers(4, size=count)]
    attenuated = young * transmission
    old *= np.sqrt(transmission)
    old *= old_fraction / (1 - old_fraction) * (compute_mean_flux(attenuated, 5000, 6000))[:, None]
    # NGC 6090 absorbs about as much f_ν in the ultraviolet as it emits at 5500 Å.
    dust = np.maximum(np.exp(brown["ngc_6090"]) - np.exp(cosmos["Ell3"]), 0) * (WAVELENGTH > 26_000)
    absorbed = compute_mean_flux(young - attenuated, 1400, 2800)[:, None]
    names = [f"SB{11 * y:.1f} ebv {e:.2f} old {o:.2f}" for y, e, o in np.c_[youth, reddening, old_fraction]]
    return GalaxySpectra(
        names,
        ["star_forming"] * count,
        attenuated + old + 0.7 * absorbed * dust,
        (old_fraction + 0.3 * (1 - youth))[:, 0],
    )


def _build_observed(spectra: dict[str, Array], rng: np.random.Generator) -> GalaxySpectra:
    """Tilt nearby galaxies by λ^tilt in f_ν, mostly toward the blue as for lower metallicity and less dust."""
    count = SPECTRUM_COUNTS["observed"]
    names = np.resize(list(spectra), count)
    tilt = _draw_uniform(rng, -0.55, 0.15, count)
    f_nu = np.exp(np.array([spectra[name] for name in names]) + tilt * TILT_MODE)
    old_fraction = np.clip(0.5 * (_compute_colour(f_nu, (3250, 3850)) - 0.4), 0.1, 0.9)
    labels = [f"{name} tilt {value:+.2f}" for name, value in zip(names, tilt[:, 0], strict=True)]
    return GalaxySpectra(labels, ["star_forming"] * count, f_nu, old_fraction)


def _build_passive(spectra: dict[str, Array], cosmos: dict[str, Array], rng: np.random.Generator) -> GalaxySpectra:
    """Add A and F stars to old populations, as after recent quenching, and traces of star formation and dust."""
    count = SPECTRUM_COUNTS["passive"]
    names = np.resize(list(spectra), count)
    pickles = read_atlas("PICKLES")
    turnoff = np.exp([pickles[name] for name in ("A3V", "A7V", "F2V")])[rng.integers(3, size=count)]
    turnoff_fraction = np.maximum(_draw_uniform(rng, -0.4, 0.8, count), 0) ** 2
    f_nu = (1 - turnoff_fraction) * np.exp([spectra[name] for name in names]) + turnoff_fraction * turnoff
    f_nu += 0.04 * _draw_uniform(rng, 0, 1, count) ** 4 * np.exp(cosmos["SB5"])
    f_nu *= np.exp(-_draw_uniform(rng, -0.04, 0.04, count) * compute_starburst_depth())
    labels = [f"{name} young {part:.2f}" for name, part in zip(names, turnoff_fraction[:, 0], strict=True)]
    return GalaxySpectra(labels, ["passive"] * count, f_nu, 0.9 - turnoff_fraction[:, 0])


def _build_quenched_dwarfs(cosmos: dict[str, Array], rng: np.random.Generator) -> GalaxySpectra:
    """Mix metal-poor old stars with those of a recent burst: a strong Balmer break, a blue continuum and no lines."""
    count = SPECTRUM_COUNTS["quenched_dwarf"]
    dwarfs = read_atlas("DWARF")
    components = [
        cosmos["Ell1"],
        cosmos["Ell1"] - 0.8 * TILT_MODE,
        dwarfs["A3V -0.7"],
        dwarfs["F5V -0.7"],
        cosmos["SB4"],
    ]
    fractions = rng.dirichlet([0.8, 1.0, 0.6, 0.6, 0.25], count).astype(np.float32)
    labels = ["old {:.2f} metal-poor {:.2f} A {:.2f} F {:.2f} young {:.2f}".format(*row) for row in fractions]
    return GalaxySpectra(labels, ["quenched_dwarf"] * count, fractions @ np.exp(components), fractions[:, :2].sum(1))


class Galaxies:
    """The `Population` of galaxies on the grid `redshifts`. Spectra have f_ν = 1 in the rest-frame V band."""

    def __init__(self, redshifts: Array) -> None:
        rng = np.random.default_rng(0)
        brown, cosmos = read_atlas("BROWN"), read_atlas("COSMOS")
        passive = {name: ln_f_nu for name, ln_f_nu in (brown | cosmos).items() if _is_passive(ln_f_nu)}
        parts = [
            _build_synthetic(cosmos, brown, rng),
            _build_observed({name: ln_f_nu for name, ln_f_nu in brown.items() if name not in passive}, rng),
            _build_passive(passive, cosmos, rng),
            _build_quenched_dwarfs(cosmos, rng),
        ]
        self.names, self.types, self.f_nu, old_fraction = (
            np.concatenate(column) for column in zip(*parts, strict=True)
        )
        self.type_index = np.array([list(EVOLUTION).index(name) for name in self.types])
        modes = build_smooth_modes(1200, 50_000, 8)
        mode_weight = rng.normal(0, np.take(CONTINUUM_SCATTER, self.type_index)[:, None], (len(self.names), len(modes)))
        self.f_nu *= np.exp(mode_weight.astype(np.float32) @ modes)
        self.f_nu /= compute_mean_flux(self.f_nu, 5100, 6000)[:, None]
        self.f_nu[:, WAVELENGTH < LYMAN_LIMIT] *= ESCAPE_FRACTION
        self.colour = _compute_colour(self.f_nu, (3250, 3850))
        volume, modulus = compute_shells(redshifts)
        self.modulus = modulus.astype(np.float32)
        # Shape (parameters, types, redshifts).
        self.parameters = np.array(
            [
                [np.interp(redshifts, table[0], row) for row in table[1:]]
                for table in map(np.transpose, EVOLUTION.values())
            ],
            np.float32,
        ).swapaxes(0, 1)
        # Among spectra of one type and colour, those with old stars become rarer with redshift.
        preference = np.exp(-old_fraction[:, None] * 1.5 * np.minimum(redshifts - 0.5, 4))
        # Equivalent widths of H α above about 100 (1 + z)^1.8 Å are rare (Fumagalli et al. 2012).
        line_excess = compute_mean_flux(self.f_nu, 6490, 6650) / compute_mean_flux(self.f_nu, 6350, 6480) - 1
        preference /= 1 + (160 * line_excess[:, None] / (100 * (1 + redshifts) ** 1.8)) ** 2
        kernel = compute_normal_density(self.colour[:, None], self.colour, 0.12)
        kernel *= self.type_index[:, None] == self.type_index
        colour_interval = np.minimum(preference / (kernel @ preference), 0.03)
        self.effective_volume = (colour_interval * volume).astype(np.float32)

    def compute_spectra(self, spectrum_index: Array, cells: slice) -> Array:
        return self.f_nu[spectrum_index, cells]

    def compute_counts(self, spectrum_index: Array, redshift_index: Array, magnitude: Array) -> Array:
        knee, log_density, slope, faint_colour, colour_excess, scatter = self.parameters[
            :, self.type_index[spectrum_index], redshift_index
        ]
        absolute = magnitude - self.modulus[redshift_index]
        ln_x = np.float32(LN_FLUX_PER_MAG) * np.clip(knee - absolute, -20, 10)  # x = L / L*
        # A Schechter function with (1 + x / 12)^−12 for exp(−x), since observed bright ends are power laws.
        density = 10**log_density * np.exp((1 + slope) * ln_x - 12 * np.log1p(np.exp(ln_x) / 12))
        density *= absolute < FAINTEST_ABSOLUTE_MAGNITUDE
        # The transition is 0 for dwarfs, 1 at L* and 1.6 for the brightest.
        transition = 1.6 / (1 + 0.6 * np.exp(-0.7 * ln_x))
        mean, sigma = faint_colour + colour_excess * transition, scatter * (0.8 + 0.2 * transition)
        colour = self.colour[spectrum_index]
        # The second component is the red tail that dust produces.
        probability = 0.92 * compute_normal_density(colour, mean, sigma)
        probability += 0.08 * compute_normal_density(colour, mean + 1.5 * sigma, 1.6 * sigma)
        return LN_FLUX_PER_MAG * self.effective_volume[spectrum_index, redshift_index] * density * probability
