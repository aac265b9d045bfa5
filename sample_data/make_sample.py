"""Write the simulated sample catalogue, as FITS and as HDF5: python make_sample.py [DIRECTORY]

It is a whole field at high Galactic latitude, with the class fractions and the depth of SDSS to r = 22.5. Sources are
drawn from the built-in spectra at redshifts off the library's grid. They then get the faults of real ones: scatter and
a tilt in colour, zero points that are off, missing bands, and a few corrupt measurements.
"""

import sys
from pathlib import Path

import numpy as np
from astropy.table import Table

import discclass
from discclass.library.templates import Library, compute_luminosity_function
from discclass.photometry import magnitude_to_flux

BANDS = "ugriz"
ROW_COUNT = 4000
DEPTHS = np.array([22.3, 23.3, 23.1, 22.5, 21.0])  # 5σ, AB
ZERO_POINT_ERRORS = np.array([0.05, -0.01, 0.0, 0.01, -0.02])  # mag
COLOUR_SCATTER = {"star": 0.02, "galaxy": 0.04, "qso": 0.05}  # in ln flux
R_MAGNITUDES = np.arange(15, 22.5, 0.05)
FIELD_CENTRE, FIELD_SIDE = (180.0, 30.0), 0.5  # deg


def draw_sources(library: Library, row_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, bands) true fluxes and the classes of sources drawn in proportion to the sky's counts."""
    amplitudes = magnitude_to_flux(R_MAGNITUDES) / (library.flux[:, 2:3] + 1e-9)
    counts = library.sky_density[:, None] * compute_luminosity_function(library.luminosity, amplitudes)
    template, magnitude = np.unravel_index(
        rng.choice(counts.size, row_count, p=counts.ravel() / counts.sum()), counts.shape
    )
    return library.flux[template] * amplitudes[template, magnitude, None], library.classes[template]


def simulate_catalog(seed: int = 1) -> Table:
    rng, curves = np.random.default_rng(seed), {band: f"sdss2010-{band}" for band in BANDS}
    library = discclass.synthetic_library(curves, redshifts={"galaxy": "0.023:1.4:0.047", "qso": "0.21:4.5:0.083"})
    flux, classes = draw_sources(library, ROW_COUNT, rng)
    scatter = np.array([COLOUR_SCATTER[name] for name in classes])
    mismatch = rng.normal(size=flux.shape) + rng.normal(size=(ROW_COUNT, 1)) * np.linspace(-1, 1, len(BANDS))
    flux *= np.exp(scatter[:, None] * mismatch) * 10 ** (-0.4 * ZERO_POINT_ERRORS)
    galaxy_radius = rng.lognormal(0.25 * np.log(flux[:, 2] / 4e4), 0.45)
    size = np.where(classes == "galaxy", np.hypot(0.6, galaxy_radius), 0.6)
    size *= np.exp(rng.normal(size=ROW_COUNT) * np.hypot(0.03, 400 / flux[:, 2]))
    error = np.hypot(magnitude_to_flux(DEPTHS) / 5, 0.01 * flux)
    flux += error * rng.normal(size=flux.shape)
    flux *= np.where(rng.random(flux.shape) < 0.004, rng.lognormal(0, 1, flux.shape), 1)
    is_missing = rng.random(flux.shape) < [0.05, 0.01, 0.01, 0.01, 0.03]
    flux[is_missing] = error[is_missing] = np.nan

    table = Table({"id": np.arange(ROW_COUNT, dtype=np.int32)}, meta={"ORIGIN": "simulated"})
    for index, band in enumerate(BANDS):
        for name, values in ((f"flux_{band}", flux), (f"flux_err_{band}", error)):
            table[name] = values[:, index].astype(np.float32)
            table[name].unit = "nJy"
    table["size"], table["class"] = size.astype(np.float32), classes.astype("S")
    table["size"].unit = "arcsec"
    table["known"] = np.where(rng.random(ROW_COUNT) < 0.05, table["class"], b"")
    for name, centre in zip(("ra", "dec"), FIELD_CENTRE, strict=True):
        table[name] = centre + FIELD_SIDE * (rng.random(ROW_COUNT) - 0.5)
        table[name].unit = "deg"
    return table


if __name__ == "__main__":
    output_directory = Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent
    catalog = simulate_catalog()
    catalog.write(output_directory / "catalog.fits", overwrite=True)
    catalog.write(output_directory / "catalog.hdf5", path="catalog", serialize_meta=True, overwrite=True)
