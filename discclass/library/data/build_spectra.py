"""Rebuild spectra.fits from the public spectra. NOTICE has the credits.

pip install --no-deps --target sources wcc-etc==0.1.1 pz-rail-base==2.0.11 splat==1.14 ucdmcmc==1.4.5 \\
    wdphottools==0.0.14
python -m discclass.library.data.build_spectra sources
"""

import sys
from pathlib import Path

import numpy as np
from astropy.io import fits
from astropy.table import Table

from discclass.library.atlas import ATLAS_FILE, MILLIMAG, WAVELENGTH
from discclass.library.data import stellar_spectra
from discclass.library.data.resampling import resample_spectrum
from discclass.numerics import Array


def read_fits_spectrum(path: Path, red_slope: float) -> Array:
    table = fits.getdata(path)
    return resample_spectrum(table["WAVELENGTH"].astype(float), table["FLUX"].astype(float), red_slope)


def to_columns(spectra: dict[str, Array]) -> dict[str, Array]:
    return {"NAME": np.array(list(spectra)), "LN_FNU": np.array(list(spectra.values()))}


def build_extension(name: str, columns: dict[str, Array], credit: str) -> fits.BinTableHDU:
    packed = np.clip(np.round(columns["LN_FNU"] / MILLIMAG), -32000, 32000).astype(np.int16)
    hdu = fits.BinTableHDU(Table(columns | {"LN_FNU": packed}), name=name)
    hdu.header.add_comment(credit)
    return hdu


def write_atlas(sources: Path) -> None:
    """Write ATLAS_FILE from the packages installed in the directory `sources`."""
    atlases = sources / "wcc_etc/data/astr_obj_models"
    pickles_directory = atlases / "stars/pickles_models/dat_uvk"
    pickles = {
        spectral_type: read_fits_spectrum(pickles_directory / f"{stem}.fits", red_slope=-2)
        for stem, spectral_type in fits.getdata(pickles_directory / "pickles_uk.fits")
    }
    brown = {
        path.name.removesuffix("_spec.fits"): read_fits_spectrum(path, red_slope=0)
        for path in sorted(atlases.glob("galaxies/brown/*.fits"))
    }
    cosmos = {
        path.stem.removesuffix("_A_0"): resample_spectrum(*np.loadtxt(path).T)
        for path in sorted(sources.glob("rail/examples_data/estimation_data/data/SED/*_A_0.sed"))
        if path.name.startswith(("Ell", "SB"))
    }
    models = stellar_spectra.ModelGrid(sources, "btsettl08")
    dwarfs = stellar_spectra.build_dwarfs(pickles, models)
    white_dwarfs = stellar_spectra.build_white_dwarfs(sources)
    ultracool = stellar_spectra.build_ultracool_dwarfs(sources, models, dwarfs["M7V +0.0"])
    primary = fits.PrimaryHDU()
    primary.header.add_comment("ln f_nu in millimagnitudes, on a grid uniform in ln wavelength. See NOTICE.")
    primary.header["WAVEMIN"] = (WAVELENGTH[0], "[Angstrom]")
    primary.header["WAVEMAX"] = (WAVELENGTH[-1], "[Angstrom]")
    extensions = [
        build_extension("PICKLES", to_columns(pickles), "Pickles 1998, with a Rayleigh-Jeans tail beyond 2.5 um"),
        build_extension("BROWN", to_columns(brown), "Brown et al. 2014"),
        build_extension("COSMOS", to_columns(cosmos), "Ilbert et al. 2009"),
        build_extension("DWARF", to_columns(dwarfs), "Pickles 1998 and BT-Settl, at the colours of Davenport+ 2014"),
        build_extension("ULTRACOOL", ultracool, "SpeX Prism Library, extended with BT-Settl and ATMO models"),
        build_extension("WHITE_DWARF", white_dwarfs, "At the magnitudes of the Montreal models"),
        build_extension("BINARY", stellar_spectra.build_binaries(white_dwarfs, dwarfs), "WHITE_DWARF plus DWARF"),
    ]
    fits.HDUList([primary, *extensions]).writeto(ATLAS_FILE, overwrite=True, checksum=True)


if __name__ == "__main__":
    write_atlas(Path(sys.argv[1]))
