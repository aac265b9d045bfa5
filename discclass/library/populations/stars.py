"""The built-in stars: dwarfs of any metallicity, giants, white dwarfs and brown dwarfs, in a model of the Galaxy.

The discs and the halo are those of Jurić et al. (2008), seen at Galactic latitude 55° and longitude 90°. Space
densities are round values from the census of the solar neighbourhood.
"""

from typing import NamedTuple

import numpy as np

from discclass.library.atlas import WAVELENGTH, build_smooth_modes, read_atlas_table
from discclass.library.cosmology import STERADIANS_PER_SQUARE_DEGREE
from discclass.library.populations.dust import compute_milky_way_depth
from discclass.numerics import Array

LATITUDE = np.radians(55)
SOLAR_RADIUS = 8000.0  # pc
THIN_DISC, THICK_DISC, HALO, YOUNG_DISC = range(4)
# Local density relative to the thin disc, and the mean and standard deviation of [Fe/H] (Ivezić et al. 2008).
COMPONENTS = {THIN_DISC: (1.0, -0.15, 0.2), THICK_DISC: (0.07, -0.7, 0.25), HALO: (0.0025, -1.5, 0.4)}
METALLICITIES = (-2.0, -0.7, 0.0)  # [Fe/H] of the atlas's dwarf sequences
# Type: M_V at solar metallicity, thin-disc stars per 1000 pc³ from this type to the next, and the fraction of those
# that an old population retains. Blue stragglers are the few above its turn-off.
DWARFS = {
    "B0V": (-3.9, 0.001, 0.0),
    "B3V": (-1.2, 0.02, 0.0),
    "B8V": (0.0, 0.06, 0.01),
    "A0V": (1.0, 0.1, 0.03),
    "A3V": (1.7, 0.15, 0.05),
    "A7V": (2.2, 0.2, 0.05),
    "F0V": (2.6, 0.3, 0.06),
    "F2V": (3.0, 0.6, 0.6),
    "F5V": (3.4, 1.3, 1.6),
    "F8V": (4.0, 1.5, 1.0),
    "G2V": (4.8, 2.4, 0.7),
    "G8V": (5.3, 2.8, 0.7),
    "K2V": (6.1, 1.6, 0.7),
    "K3V": (6.5, 1.5, 0.7),
    "K4V": (7.0, 1.5, 0.7),
    "K5V": (7.4, 2.0, 0.7),
    "K7V": (8.1, 2.6, 0.8),
    "M0V": (8.8, 3.8, 0.8),
    "M1V": (9.6, 5.5, 0.8),
    "M2V": (10.3, 8.5, 0.8),
    "M3V": (11.2, 15.0, 0.7),
    "M4V": (12.6, 14.0, 0.6),
    "M5V": (14.2, 8.0, 0.5),
    "M6V": (16.3, 4.0, 0.5),
    "M7V": (17.7, 0.0, 0.0),
}
DWARF_STEP_COUNT = 110  # random dwarfs of each component between two types
# Pickles spectra, TYPE, M_V, and stars per 1000 pc³ in each component, shared among those spectra.
EVOLVED_STARS = [
    ("F5IV F8IV G0IV G2IV G5IV G8IV K0IV K1IV", "subgiant", 3.2, {THIN_DISC: 0.25, THICK_DISC: 0.03}),
    ("G5III G8III K0III rK0III K1III rK1III K2III K3III", "giant", 0.9, {THIN_DISC: 0.2}),
    ("K4III K5III M0III M1III M2III M3III", "giant", -0.4, {THIN_DISC: 0.03, THICK_DISC: 0.001}),
    ("M4III M5III M6III M7III M8III M9III M10III", "giant", 0.0, {THIN_DISC: 0.002}),
    ("G0III wG5III wG8III wK0III wK1III wK2III wK3III wK4III", "giant", 0.8, {THICK_DISC: 0.025, HALO: 1e-4}),
    ("B9III A0III A0IV A3III A47IV A5III A7III F0III", "horizontal_branch", 0.65, {THICK_DISC: 3e-4, HALO: 5e-5}),
    ("O5V O9V B0V B1V B3V B57V", "hot_subdwarf", 4.2, {THIN_DISC: 4e-4, THICK_DISC: 2e-4, HALO: 1e-5}),
    ("B2II B5II F0II G5II K34II M3II B0I B5I A0I F0I F8I G2I K2I M2I", "supergiant", -4.5, {YOUNG_DISC: 2e-4}),
]
# The probability of each regime of E(B − V) that remains in the fluxes, and its mean. Each is exponential.
REDDENING_PROBABILITIES, REDDENING_MEANS = np.array([0.9, 0.09, 0.01]), np.array([0.008, 0.07, 0.35])
REDDENING_SAMPLING_PROBABILITIES = np.array([0.7, 0.18, 0.12])
# M stars with a u-band excess from activity, flares or a faint companion, and its mean in ln f_ν.
ACTIVE_FRACTION, MEAN_ULTRAVIOLET_EXCESS = 0.25, 0.45


class StarSample(NamedTuple):
    """Stars whose ln f_ν is a weighted sum of four atlas spectra. Every field has one row per star."""

    names: Array
    types: Array
    atlas_index: Array  # (stars, 4)
    atlas_weight: Array  # (stars, 4)
    absolute_magnitude: Array  # AB, at f_ν = 1
    density: Array  # per pc³ at the Sun
    component: Array
    scatter: Array  # amplitude of the smooth random modes in ln f_ν


def _repeat_spectra(
    atlas: dict[str, Array],
    atlas_index: Array,
    type_name: str,
    absolute_magnitude: Array | float,
    density: Array | float,
    component: int,
    repeat_count: int,
    scatter: float = 0.015,
) -> StarSample:
    """Return `repeat_count` stars for each of the spectra `atlas_index`, which share its `density`."""
    index, absolute_magnitude, density = (
        np.repeat(values, repeat_count) for values in np.broadcast_arrays(atlas_index, absolute_magnitude, density)
    )
    return StarSample(
        atlas["NAME"][index],
        np.full(len(index), type_name),
        np.repeat(index[:, None], 4, 1),
        np.full((len(index), 4), 0.25),
        absolute_magnitude,
        density / repeat_count,
        np.full(len(index), component),
        np.full(len(index), scatter),
    )


def _draw_dwarfs(index_by_name: dict[str, int], component: int, rng: np.random.Generator) -> StarSample:
    """Interpolate the main sequence in spectral type and metallicity."""
    type_names = list(DWARFS)
    magnitudes, densities, old_fractions = np.transpose(list(DWARFS.values()))
    position = (np.arange((len(DWARFS) - 1) * DWARF_STEP_COUNT) + 0.5) / DWARF_STEP_COUNT
    relative_density, mean_metallicity, metallicity_scatter = COMPONENTS[component]
    metallicity = np.clip(rng.normal(mean_metallicity, metallicity_scatter, len(position)), -2.4, 0.4)
    type_index, later = position.astype(int), position % 1
    metal_index = (metallicity > METALLICITIES[1]).astype(int)
    richer = (metallicity - np.take(METALLICITIES, metal_index)) / np.diff(METALLICITIES)[metal_index]
    grid = np.array([[index_by_name[f"{name} {value:+.1f}"] for value in METALLICITIES] for name in type_names])
    corners = [(0, 0), (0, 1), (1, 0), (1, 1)]
    solar_magnitude = np.interp(position, np.arange(len(DWARFS)), magnitudes)
    density = 1e-3 * relative_density * densities[type_index] / DWARF_STEP_COUNT
    components = np.full(len(position), component)
    if component == THIN_DISC:
        components[solar_magnitude < rng.uniform(3.0, 5.0, len(position))] = YOUNG_DISC
    else:
        density *= old_fractions[type_index]
    if component == THICK_DISC:  # its turn-off is redder than the halo's
        density *= np.interp(solar_magnitude, [3.3, 3.9], [0.1, 1])
    names = [f"{type_names[i]}+{t:.1f} feh {m:+.1f}" for i, t, m in zip(type_index, later, metallicity, strict=True)]
    return StarSample(
        np.array(names),
        np.where(metallicity < -1, "subdwarf", "dwarf"),
        np.transpose([grid[type_index + i, metal_index + j] for i, j in corners]),
        np.transpose([(later if i else 1 - later) * (richer if j else 1 - richer) for i, j in corners]),
        solar_magnitude - 1.11 * metallicity - 0.18 * metallicity**2,  # Ivezić et al. (2008), equation A2
        density,
        components,
        np.full(len(position), 0.015),
    )


def _compute_relative_densities(distance: Array) -> Array:
    """Return each component's density at `distance` pc over that at the Sun, with shape (components, distances)."""
    height, radius = distance * np.sin(LATITUDE), np.hypot(SOLAR_RADIUS, distance * np.cos(LATITUDE))
    thin, thick, young = (
        np.exp(-height / scale_height - (radius - SOLAR_RADIUS) / scale_length)
        for scale_height, scale_length in ((300, 2600), (900, 3600), (120, 2600))
    )
    # The halo steepens beyond about 28 kpc (Deason et al. 2011).
    elliptical_radius = np.hypot(radius, height / 0.64)
    halo = (SOLAR_RADIUS / elliptical_radius) ** 2.77 / np.sqrt(1 + (elliptical_radius / 35_000) ** 4)
    return np.array([thin, thick, halo, young])


class Stars:
    """The `Population` of stars. Their counts do not depend on `redshifts`."""

    def __init__(self, redshifts: Array) -> None:
        rng = np.random.default_rng(2)
        tables = {name: read_atlas_table(name.upper()) for name in ("white_dwarf", "binary", "ultracool")}
        all_tables = [*tables.values(), read_atlas_table("DWARF"), read_atlas_table("PICKLES")]
        atlas = {column: np.concatenate([table[column] for table in all_tables]) for column in ("NAME", "LN_FNU")}
        index_by_name = {name: index for index, name in enumerate(atlas["NAME"].tolist())}
        samples = [_draw_dwarfs(index_by_name, component, rng) for component in COMPONENTS]
        for names, type_name, magnitude, densities in EVOLVED_STARS:
            index = np.array([index_by_name[name] for name in names.split()])
            samples += [
                _repeat_spectra(atlas, index, type_name, magnitude, 1e-3 * density / len(index), component, 10)
                for component, density in densities.items()
            ]
        for type_name, table in tables.items():
            index = np.array([index_by_name[name] for name in table["NAME"].tolist()])
            scatter = 0.08 if type_name == "ultracool" else 0.02
            samples += [
                _repeat_spectra(
                    atlas, index, type_name, table["MAGNITUDE"], table["DENSITY"] * fraction, component, count, scatter
                )
                for component, fraction, count in ((THIN_DISC, 1, 6), (THICK_DISC, 0.06, 2), (HALO, 0.002, 1))
            ]
        self.sample = StarSample(*(np.concatenate(column) for column in zip(*samples, strict=True)))
        self.names, self.types, self.ln_f_nu = self.sample.names, self.sample.types, atlas["LN_FNU"]
        count = len(self.names)
        # Reddened stars are oversampled, so that low latitudes are covered.
        regime = rng.choice(len(REDDENING_MEANS), count, p=REDDENING_SAMPLING_PROBABILITIES)
        weight = (REDDENING_PROBABILITIES / REDDENING_SAMPLING_PROBABILITIES)[regime]
        self.density = self.sample.density * weight / len(redshifts)
        excess_mode = np.interp(WAVELENGTH, [3600, 4200, 5500], [1, 0.25, 0]).astype(np.float32)
        self.modes = np.vstack([-compute_milky_way_depth(), excess_mode, build_smooth_modes(3000, 50_000, 6)])
        scatter = self.sample.scatter[:, None] * rng.normal(size=(count, len(self.modes) - 2))
        reddening = rng.exponential(REDDENING_MEANS[regime])
        is_active = np.strings.startswith(self.names, "M") & (rng.random(count) < ACTIVE_FRACTION)
        excess = is_active * rng.exponential(MEAN_ULTRAVIOLET_EXCESS, count)
        self.mode_weight = np.c_[reddening, excess, scatter].astype(np.float32)
        self.names = np.strings.add(self.names, np.strings.mod(" ebv %.3f", reddening))
        self.absolute_magnitude = self.sample.absolute_magnitude + rng.normal(0, 0.3, count)
        self.moduli = np.arange(-10, 26, 0.05)
        distance = 10 ** (1 + self.moduli / 5)
        # dN/dm = n Ω d³ ln(10) / 5
        self.volumes = _compute_relative_densities(distance) * distance**3 * STERADIANS_PER_SQUARE_DEGREE * 0.4605

    def compute_spectra(self, spectrum_index: Array, cells: slice) -> Array:
        spectra = self.ln_f_nu[:, cells][self.sample.atlas_index[spectrum_index]]
        ln_f_nu = np.einsum("sk,skw->sw", self.sample.atlas_weight[spectrum_index].astype(np.float32), spectra)
        return np.exp(ln_f_nu + self.mode_weight[spectrum_index] @ self.modes[:, cells])

    def compute_counts(self, spectrum_index: Array, redshift_index: Array, magnitude: Array) -> Array:
        modulus = magnitude - self.absolute_magnitude[spectrum_index]
        modulus_index = np.minimum(np.searchsorted(self.moduli, modulus - 0.025), len(self.moduli) - 1)
        volume = self.volumes[self.sample.component[spectrum_index], modulus_index]
        return self.density[spectrum_index] * volume * np.ones(np.shape(redshift_index))
