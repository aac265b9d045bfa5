"""Stellar spectra from the ultraviolet to 5 µm: observed or model spectra, corrected to published colours.

In the tables that these functions return, MAGNITUDE is the absolute AB magnitude at 5500 Å and DENSITY is the number
per pc³ in the thin disc at the Sun.
"""

import itertools
import pickletools
from pathlib import Path

import h5py
import numpy as np
from astropy.io import fits
from astropy.table import Table

from discclass.library.atlas import WAVELENGTH, compute_black_body, compute_line_profiles
from discclass.library.data.resampling import Photometer, join_spectra, normalise_spectrum, resample_spectrum
from discclass.library.populations.stars import DWARFS, METALLICITIES
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG

SDSS = [f"sdss2010-{band}" for band in "ugriz"]
TWOMASS = ["twomass-J", "twomass-H", "twomass-Ks"]
WISE = ["wise2010-W1", "wise2010-W2"]
# Type: T_eff, then u − g, g − r, r − i, i − z, z − J, J − H, H − Ks, Ks − W1 and W1 − W2 in each survey's own system,
# read from the stellar locus of Davenport et al. (2014).
LOCUS = {
    "F5V": (6550, 1.08, 0.28, 0.08, 0.00, 0.77, 0.245, 0.040, 0.032, -0.016),
    "F8V": (6180, 1.16, 0.39, 0.13, 0.025, 0.835, 0.314, 0.049, 0.037, -0.022),
    "G2V": (5770, 1.33, 0.455, 0.15, 0.042, 0.86, 0.338, 0.057, 0.038, -0.030),
    "G8V": (5480, 1.59, 0.565, 0.19, 0.073, 0.912, 0.390, 0.070, 0.041, -0.040),
    "K2V": (5100, 1.97, 0.74, 0.257, 0.12, 0.995, 0.485, 0.088, 0.047, -0.053),
    "K3V": (4830, 2.23, 0.885, 0.305, 0.155, 1.04, 0.535, 0.100, 0.051, -0.056),
    "K4V": (4600, 2.42, 1.03, 0.36, 0.188, 1.08, 0.583, 0.112, 0.057, -0.055),
    "K5V": (4400, 2.53, 1.17, 0.44, 0.228, 1.125, 0.630, 0.124, 0.062, -0.047),
    "K7V": (4100, 2.59, 1.30, 0.555, 0.30, 1.17, 0.659, 0.149, 0.079, -0.016),
    "M0V": (3850, 2.60, 1.39, 0.69, 0.375, 1.21, 0.657, 0.175, 0.098, 0.022),
    "M1V": (3660, 2.59, 1.42, 0.85, 0.46, 1.247, 0.644, 0.197, 0.113, 0.061),
    "M2V": (3560, 2.59, 1.42, 1.03, 0.55, 1.294, 0.627, 0.216, 0.125, 0.103),
    "M3V": (3430, 2.57, 1.415, 1.23, 0.65, 1.352, 0.611, 0.232, 0.137, 0.140),
    "M4V": (3210, 2.56, 1.44, 1.49, 0.80, 1.454, 0.600, 0.258, 0.161, 0.174),
    "M5V": (3060, 2.56, 1.55, 1.81, 0.99, 1.59, 0.591, 0.297, 0.194, 0.205),
    "M6V": (2810, 2.56, 1.60, 2.12, 1.16, 1.71, 0.597, 0.326, 0.208, 0.216),
    "M7V": (2680, 2.56, 1.65, 2.55, 1.40, 1.88, 0.612, 0.360, 0.223, 0.227),
}
SDSS_TO_AB = np.array([-0.04, 0, 0, -0.02, 0.02, 0, 0, 0, 0])  # u_AB = u − 0.04 and z_AB = z + 0.02
# [Fe/H]: rows of the solar-metallicity g − i, then changes in u − g, g − r, r − i, i − z, z − J and J − H. They are
# round values after Ivezić et al. (2008) and Yuan et al. (2015), and for M subdwarfs Bochanski et al. (2013).
METAL_POOR_COLOUR_CHANGES = {
    -0.7: [
        (-0.3, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0),
        (0.35, -0.13, -0.012, 0.012, 0.012, 0.01, 0.0),
        (0.75, -0.23, -0.012, 0.012, 0.014, 0.01, 0.0),
        (1.3, -0.20, -0.012, 0.012, 0.014, 0.01, -0.01),
        (2.3, -0.08, 0.01, 0.0, 0.0, -0.02, -0.06),
    ],
    -2.0: [
        (-0.3, 0.05, 0.0, 0.0, 0.0, 0.0, 0.0),
        (0.35, -0.24, -0.025, 0.025, 0.03, 0.04, 0.02),
        (0.75, -0.50, -0.03, 0.03, 0.04, 0.04, 0.01),
        (1.3, -0.50, -0.03, 0.03, 0.04, 0.02, -0.06),
        (2.3, -0.15, 0.25, -0.10, -0.04, -0.12, -0.18),
    ],
}
# Type, with L0 = 10, T0 = 20 and Y0 = 30; T_eff, M_J and W1 − W2 (Pecaut & Mamajek 2013, table of 2022); MKO K − W1
# (Skrzypek et al. 2015); dwarfs per 1000 pc³ in one subtype (after Kirkpatrick et al. 2021).
ULTRACOOL_SEQUENCE = np.array(
    [
        (7, 2680, 10.70, 0.24, 0.17, 2.5),
        (8, 2570, 11.05, 0.26, 0.19, 2.2),
        (10, 2270, 11.76, 0.27, 0.32, 0.9),
        (12, 2060, 12.47, 0.28, 0.41, 0.7),
        (15, 1710, 13.46, 0.32, 0.65, 0.5),
        (17, 1530, 14.31, 0.41, 0.77, 0.45),
        (19, 1370, 14.82, 0.57, 0.79, 0.35),
        (22, 1220, 14.52, 0.99, 0.65, 0.25),
        (25, 1160, 14.88, 1.70, 0.54, 0.8),
        (27, 825, 15.83, 2.40, 0.70, 1.8),
        (28, 680, 17.30, 2.80, 0.90, 4.0),
        (29, 560, 18.51, 3.20, 1.20, 4.0),
    ]
)
SPECTRA_PER_SUBTYPE = 9
# Type: the T_eff of its model, then M_J, M_W2 and W1 − W2 (Vega), and dwarfs per 1000 pc³.
Y_DWARFS = {"Y0": (450, 20.15, 14.7, 3.6, 4.0), "Y1": (400, 22.7, 15.3, 4.1, 3.0), "Y2": (400, 23.6, 15.9, 4.7, 2.0)}
BALMER_LINES = (6565, 4863, 4342, 4103, 3971, 3890)
HELIUM_LINES = (3889, 4027, 4389, 4473, 4923, 5017, 5877, 6680)
# Per pc³ per year today (Liebert et al. 2005). It falls with look-back time, for a local total of 0.005 per pc³.
WHITE_DWARF_BIRTH_RATE, BIRTH_RATE_TIMESCALE = 1e-12, 6e9
GRAVITY_FRACTIONS = {7.0: 0.01, 7.5: 0.12, 8.0: 0.70, 8.5: 0.14, 9.0: 0.03}  # by log g


class ModelGrid:
    """The solar-metallicity atmospheres of one ucdmcmc file, from 0.5 to 6 µm."""

    def __init__(self, sources: Path, name: str) -> None:
        directory = sources / "ucdmcmc/models"
        self.wavelength = 1e4 * np.loadtxt(directory / "wave_JWST-NIRSPEC-PRISM.csv", skiprows=1)
        with h5py.File(directory / f"models_{name}_JWST-NIRSPEC-PRISM.h5") as file:
            self.parameters = dict(
                zip(file["models/block0_items"][:].astype(str), file["models/block0_values"][:].T, strict=True)
            )
            # pandas pickled the flux arrays. Their buffers are read from the opcodes, and nothing is executed.
            opcodes = pickletools.genops(file["models/block1_values"][0].tobytes())
            self.f_lambda = np.array([np.frombuffer(data) for _, data, _ in opcodes if isinstance(data, bytearray)])

    def get_spectrum(self, temperature: float, log_gravity: float = 5.0) -> Array:
        """Return ln f_ν of the nearest model."""
        distance = np.abs(self.parameters["teff"] - temperature) + 100 * np.abs(self.parameters["logg"] - log_gravity)
        distance += 1e4 * (np.abs(self.parameters["z"]) + np.abs(self.parameters.get("enrich", 0)))
        return resample_spectrum(self.wavelength, self.f_lambda[distance.argmin()])


def build_dwarfs(pickles: dict[str, Array], models: ModelGrid) -> dict[str, Array]:
    """Return ln f_ν of each type of DWARFS at each of METALLICITIES."""
    photometer = Photometer(SDSS, TWOMASS + WISE)
    # Metal-weak minus metal-rich spectra of one type: about 1 dex of line blanketing.
    blanketing = np.mean([pickles[f"w{name}"] - pickles[f"r{name}"] for name in ("F8V", "G0V", "G5V")], axis=0)
    blanketing = np.convolve(blanketing, np.ones(3) / 3, "same") * ((WAVELENGTH > 3300) & (WAVELENGTH < 5500))
    spectra = {}
    for name in DWARFS:
        solar = pickles.get(name, pickles["M6V"])
        if name in LOCUS:
            temperature, *colours = LOCUS[name]
            infrared = models.get_spectrum(temperature) if temperature <= 4600 else compute_black_body(temperature)
            solar = photometer.match_colours(join_spectra(solar, infrared, 21_000, 22_500), colours + SDSS_TO_AB)
        colours = -np.diff(photometer.compute_magnitudes(solar))
        g_minus_i = colours[1] + colours[2]
        spectra[f"{name} +0.0"] = solar
        for metallicity in METALLICITIES[:-1]:
            table = np.transpose(METAL_POOR_COLOUR_CHANGES[metallicity])
            changes = np.r_[[np.interp(g_minus_i, table[0], row) for row in table[1:]], 0, 0, 0]
            weak_lined = solar + min(-metallicity, 1.4) * np.interp(g_minus_i, [0, 0.4], [0, 1]) * blanketing
            spectra[f"{name} {metallicity:+.1f}"] = photometer.match_colours(weak_lined, colours + changes)
    return {name: normalise_spectrum(ln_f_nu) for name, ln_f_nu in spectra.items()}


def _build_table(rows: list[tuple[str, Array, float]]) -> dict[str, Array]:
    """Return columns from rows of name, absolute ln f_ν (f_ν = 1 is AB magnitude 0) and density."""
    names, spectra, densities = zip(*rows, strict=True)
    return {
        "NAME": np.array(names),
        "LN_FNU": np.array([normalise_spectrum(ln_f_nu) for ln_f_nu in spectra]),
        "MAGNITUDE": np.array([-np.interp(5500, WAVELENGTH, ln_f_nu) / LN_FLUX_PER_MAG for ln_f_nu in spectra]),
        "DENSITY": np.array(densities),
    }


def _read_spex_spectra(sources: Path) -> dict[int, list[tuple[str, Array]]]:
    """Return the name and ln f_ν of the SpeX prism spectra with the highest signal-to-noise ratio, by subtype."""
    directory = sources / "splat/resources/Spectra/Public/SPEX-PRISM"
    observations, objects = (
        Table.read((directory / name).read_text("latin-1").splitlines(), format="ascii.csv")
        for name in ("spectra.csv", "sources.csv")
    )
    objects = {row["SOURCE_KEY"]: row for row in objects if row["OBJECT_TYPE"] == "VLM"}
    candidates = {}
    for row in observations:
        source = objects.get(row["SOURCE_KEY"])
        if source is None or row["QUALITY_FLAG"] != "OK" or not (directory / f"{row['FILENAME']}.gz").exists():
            continue
        label = next((str(source[key]) for key in ("NIR_TYPE", "OPT_TYPE", "LIT_TYPE") if source[key]), "--")
        data = np.array(fits.getdata(directory / f"{row['FILENAME']}.gz"), float)
        if (
            label[0] not in "MLT"
            or not label[1:2].isdigit()
            or len(data) != 3
            or data[0, 0] > 0.7
            or data[0, -1] < 2.45
        ):
            continue
        in_z_band = (data[0] > 0.85) & (data[0] < 1.0) & (data[2] > 0)
        quality = np.nanmedian(data[1, in_z_band] / data[2, in_z_band]) if in_z_band.any() else 0
        by_source = candidates.setdefault(10 * "MLT".index(label[0]) + int(label[1]), {})
        if quality > by_source.get(row["SOURCE_KEY"], [0])[0]:
            by_source[row["SOURCE_KEY"]] = (quality, f"{label[:2]} {source['DESIGNATION']}", data)
    return {
        subtype: [
            (name, resample_spectrum(1e4 * data[0], data[1]))
            for _, name, data in sorted(by_source.values(), key=lambda entry: -entry[0])[:SPECTRA_PER_SUBTYPE]
        ]
        for subtype, by_source in sorted(candidates.items())
        if subtype >= ULTRACOOL_SEQUENCE[0, 0]
    }


def build_ultracool_dwarfs(sources: Path, models: ModelGrid, latest_dwarf: Array) -> dict[str, Array]:
    """Return observed M7 to T9 dwarfs, extended by models, and model Y dwarfs. `latest_dwarf` gives λ < 0.55 µm."""
    cold_models = ModelGrid(sources, "atmo20pp")
    photometer = Photometer([], ["twomass-J", "ukirt_wfcam_K", *WISE])
    rows = []
    for subtype, spectra in _read_spex_spectra(sources).items():
        temperature, j_magnitude, w1_w2, k_w1, density = (
            np.interp(subtype, ULTRACOOL_SEQUENCE[:, 0], column) for column in ULTRACOOL_SEQUENCE.T[1:]
        )
        optical = join_spectra(latest_dwarf, models.get_spectrum(temperature), 5200, 5600)
        infrared = (cold_models if subtype >= 23 else models).get_spectrum(temperature)
        start = np.interp(subtype, [12, 20, 25], [7000, 8000, 8400])  # the observations are noise below this
        for name, observed in spectra:
            ln_f_nu = join_spectra(join_spectra(optical, observed, start, start + 500), infrared, 21_000, 23_500)
            j, k, _, _ = photometer.compute_magnitudes(ln_f_nu)
            magnitudes = j_magnitude - np.cumsum([0, j - k, k_w1, w1_w2])
            rows.append((name, photometer.match_magnitudes(ln_f_nu, magnitudes), 1e-3 * density / len(spectra)))
    photometer = Photometer([], ["twomass-J", *WISE])
    for (name, (temperature, j, w2, w1_w2, density)), log_gravity in itertools.product(Y_DWARFS.items(), (4.0, 4.5)):
        model = cold_models.get_spectrum(temperature, log_gravity)
        ln_f_nu = photometer.match_magnitudes(model, np.array([j, w2 + w1_w2, w2]))
        rows.append((f"{name} logg {log_gravity}", ln_f_nu, 1e-3 * density / 2))
    return _build_table(rows)


def _sketch_white_dwarf(atmosphere: str, temperature: float) -> Array:
    """Return a black body with absorption lines, and for hydrogen a Balmer jump, of about the observed strength."""
    peak, lines, width = (13_000, BALMER_LINES, 55) if atmosphere == "DA" else (22_000, HELIUM_LINES, 14)
    strength = np.exp(-0.5 * (np.log(temperature / peak) / (0.7 if temperature > peak else 0.27)) ** 2)
    depth = compute_line_profiles([(centre, 0.6 * width, width) for centre in lines])
    if atmosphere == "DA":
        depth += np.interp(WAVELENGTH, [1500, 3700, 3950], [0, 0.6, 0])
    return compute_black_body(temperature) - strength * depth


def build_white_dwarfs(sources: Path) -> dict[str, Array]:
    """Return white dwarfs with the magnitudes of the Montreal models, in numbers proportional to cooling time."""
    photometer = Photometer(["galex-fuv", "galex-nuv", *SDSS], TWOMASS + WISE)
    columns = [41, 42, *range(25, 30), 10, 11, 12, 17, 18]  # of those bands in the tables
    edges = np.geomspace(4000, 90_000, 35)
    rows = []
    for atmosphere, fraction in (("DA", 0.78), ("DB", 0.22)):
        table = np.loadtxt(sources / f"WDPhotTools/wd_photometry/Table_{atmosphere}_13012021.txt", skiprows=2)
        for log_gravity, gravity_fraction in GRAVITY_FRACTIONS.items() if atmosphere == "DA" else [(8.0, 1.0)]:
            sequence = table[table[:, 1] == log_gravity]
            ages = np.interp(np.log(edges), np.log(sequence[:, 0]), sequence[:, -1])
            durations = BIRTH_RATE_TIMESCALE * np.diff(np.exp(-ages / BIRTH_RATE_TIMESCALE))
            for temperature, duration in zip(np.sqrt(edges[1:] * edges[:-1]), durations, strict=True):
                magnitudes = [np.interp(np.log(temperature), np.log(sequence[:, 0]), sequence[:, c]) for c in columns]
                magnitudes[0] = min(magnitudes[0], magnitudes[1] + 6)  # fainter is below any survey's limit
                ln_f_nu = photometer.match_magnitudes(
                    _sketch_white_dwarf(atmosphere, temperature), np.array(magnitudes)
                )
                kind = "DC" if atmosphere == "DB" and temperature < 11_000 else atmosphere
                density = WHITE_DWARF_BIRTH_RATE * max(duration, 1e5) * fraction * gravity_fraction
                rows.append((f"{kind} {temperature:.0f}K logg {log_gravity}", ln_f_nu, density))
    return _build_table(rows)


def build_binaries(white_dwarfs: dict[str, Array], dwarfs: dict[str, Array]) -> dict[str, Array]:
    """Return unresolved pairs: one white dwarf in five has an M dwarf companion."""
    companions, stride = ["M0V", "M1V", "M2V", "M3V", "M4V", "M5V", "M6V"], 3
    total_density = sum(DWARFS[name][1] for name in companions)
    primaries = [i for i, name in enumerate(white_dwarfs["NAME"]) if name.startswith("DA") and name.endswith("8.0")]
    rows = []
    for index, companion in itertools.product(primaries[7::stride], companions):
        magnitude, companion_density, _ = DWARFS[companion]
        ln_f_nu = np.logaddexp(
            white_dwarfs["LN_FNU"][index] - LN_FLUX_PER_MAG * white_dwarfs["MAGNITUDE"][index],
            dwarfs[f"{companion} +0.0"] - LN_FLUX_PER_MAG * magnitude,
        )
        density = 0.2 * stride * white_dwarfs["DENSITY"][index] / (0.78 * 0.7) * companion_density / total_density
        rows.append((f"{white_dwarfs['NAME'][index].removesuffix(' logg 8.0')} + {companion}", ln_f_nu, density))
    return _build_table(rows)
