from dataclasses import replace

import numpy as np
import pytest
import speclite.filters
from astropy.cosmology import FlatLambdaCDM
from sedpy import observate

import discclass
from discclass.library.atlas import WAVELENGTH, read_atlas
from discclass.library.cosmology import compute_igm_transmission, compute_shells, draw_igm_transmission
from discclass.library.reading import load_filter
from discclass.library.standards import compute_extinction_coefficient, compute_vega_offset
from discclass.photometry import flux_to_magnitude

SPECLITE_CURVES = ("galex-nuv", "sdss2010-u", "sdss2010-r", "lsst2023-y", "twomass-J", "wise2010-W1")
SEDPY_CURVES = ("jwst_f444w", "roman_wfi_f158", "acs_wfc_f814w")


@pytest.mark.parametrize("redshift", [0, 0.3])
@pytest.mark.parametrize(
    ("atlas", "name", "step"),
    [("PICKLES", "A0V", 1), ("PICKLES", "M3V", 1), ("BROWN", "ugca_166", 1), ("BROWN", "ngc_4486", 40)],
)
def test_magnitudes_agree_with_speclite_and_sedpy(tmp_path, atlas, name, step, redshift):
    wavelength, f_lambda = WAVELENGTH[::step], (1e-8 * np.exp(read_atlas(atlas)[name]) / WAVELENGTH**2)[::step]
    np.savetxt(tmp_path / "s.dat", np.c_[wavelength, f_lambda])
    library = discclass.synthetic_library(
        {curve: curve for curve in SPECLITE_CURVES + SEDPY_CURVES},
        spectra={"x": [str(tmp_path / "s.dat")]},
        redshifts={"x": str(redshift)},
    )
    grid = np.geomspace(1000, 60_000, 40_000)
    observed = np.interp(grid / (1 + redshift), wavelength, f_lambda) / (1 + redshift) ** 2
    expected = [speclite.filters.load_filter(curve).get_ab_magnitude(observed, grid) for curve in SPECLITE_CURVES]
    expected += [observate.Filter(curve).ab_mag(grid, observed) for curve in SEDPY_CURVES]
    np.testing.assert_allclose(flux_to_magnitude(library.flux[0]), expected, atol=0.002)


def test_volumes_and_distance_moduli_agree_with_astropy():
    redshifts, cosmology = np.arange(0.5, 7, 0.01), FlatLambdaCDM(70, 0.3)
    volume, modulus = compute_shells(redshifts)
    expected_volume = 0.01 * cosmology.differential_comoving_volume(redshifts).to_value("Mpc3 / deg2")
    np.testing.assert_allclose(volume, expected_volume, rtol=3e-3)
    np.testing.assert_allclose(modulus, cosmology.distmod(redshifts).value - 2.5 * np.log10(1 + redshifts), atol=0.003)


def test_mean_intergalactic_transmission():
    redward, forest, ionising = compute_igm_transmission(np.array([4900.0, 4800.0, 3000.0]), 3)
    assert redward == 1 and forest == pytest.approx(0.68, abs=0.02) and 0.15 < ionising < 0.35
    assert (compute_igm_transmission(np.geomspace(500, 5000), 0) == 1).all()


def test_random_lines_of_sight_scatter_about_the_mean():
    observed = np.array([3000.0, 3500.0, 4800.0])
    transmission = draw_igm_transmission(observed, 3, 20_000, np.random.default_rng(0))
    np.testing.assert_allclose(transmission.mean(0), compute_igm_transmission(observed, 3), atol=0.015)
    assert 0.3 < np.mean(transmission[:, 0] == 0) < 0.7 and transmission[:, 2].std() > 0.03


@pytest.mark.parametrize(
    ("name", "expected"), [("twomass-J", 0.91), ("twomass_Ks", 1.85), ("wise2010-W2", 3.339), ("galex-nuv", 1.699)]
)
def test_vega_offsets_are_the_published_ones_and_agree_with_vega(name, expected):
    curve = load_filter("x", name)
    assert compute_vega_offset(curve) == expected
    tolerance = 0.06 if name.startswith("galex") else 0.015
    assert compute_vega_offset(replace(curve, source="file.dat")) == pytest.approx(expected, abs=tolerance)


@pytest.mark.parametrize(("band", "expected"), [("u", 4.239), ("g", 3.303), ("r", 2.285), ("z", 1.263)])
def test_extinction_coefficients_are_near_schlafly_and_finkbeiner_2011(band, expected):
    assert compute_extinction_coefficient(load_filter(band, f"sdss2010-{band}")) == pytest.approx(expected, rel=0.08)
