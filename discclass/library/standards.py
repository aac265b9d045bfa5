"""The Vega offset and the Galactic extinction coefficient of a filter."""

import numpy as np
from astropy.io import fits

from discclass.library.atlas import WAVELENGTH
from discclass.library.filters import compute_band_fluxes, convert_to_f_nu
from discclass.library.named_filters import get_data_directory
from discclass.photometry import Filter, flux_to_magnitude

# m_AB − m_Vega by lower-case curve name: Bianchi (2011); Blanton & Roweis (2007); Cutri et al. (2012).
PUBLISHED_VEGA_OFFSETS = {
    name: offset
    for names, offset in {
        ("galex-fuv", "galex_fuv"): 2.223,
        ("galex-nuv", "galex_nuv"): 1.699,
        ("twomass-j", "twomass_j"): 0.91,
        ("twomass-h", "twomass_h"): 1.39,
        ("twomass-ks", "twomass_ks"): 1.85,
        ("wise2010-w1", "wise_w1"): 2.699,
        ("wise2010-w2", "wise_w2"): 3.339,
        ("wise2010-w3", "wise_w3"): 5.174,
        ("wise2010-w4", "wise_w4"): 6.620,
    }.items()
    for name in names
}
# The E(B − V) of catalogues is that of Schlegel et al. (1998), which Schlafly & Finkbeiner (2011) rescale.
SFD_SCALE = 0.86
R_V = 3.1


def compute_vega_offset(curve: Filter) -> float:
    """Return m_AB − m_Vega: the published value, or else the AB magnitude of the CALSPEC spectrum of Vega."""
    if curve.source.lower() in PUBLISHED_VEGA_OFFSETS:
        return PUBLISHED_VEGA_OFFSETS[curve.source.lower()]
    vega = fits.getdata(get_data_directory("sedpy") / "alpha_lyr_stis_011.fits")
    wavelength = vega["WAVELENGTH"].astype(float)
    f_nu = convert_to_f_nu(wavelength, vega["FLUX"])
    return flux_to_magnitude(compute_band_fluxes("Vega", wavelength, f_nu[None], [curve], np.zeros(1))).item()


def compute_extinction_coefficient(curve: Filter) -> float:
    """Return A_band / E(B − V) for a flat spectrum behind thin dust, by the law of Gordon et al. (2023)."""
    from astropy import units
    from dust_extinction.parameter_averages import G23

    law = G23(Rv=R_V)(np.clip(WAVELENGTH, 913, 319_000) * units.AA)
    return SFD_SCALE * R_V * compute_band_fluxes("dust", WAVELENGTH, law[None], [curve], np.zeros(1)).item()
