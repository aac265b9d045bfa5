import numpy as np
import pytest
from astropy.table import Table

import discclass
from discclass.errors import DiscclassError
from discclass.library.templates import compute_luminosity_function
from discclass.library.thinning import fit_double_power_laws, partition_points
from discclass.photometry import LN_FLUX_PER_MAG, flux_to_magnitude, magnitude_to_flux

SDSS = {band: f"sdss2010-{band}" for band in "ugriz"}


@pytest.fixture(scope="module")
def optical():
    return discclass.synthetic_library(SDSS)


@pytest.fixture(scope="module")
def infrared():
    curves = {"V": "bessell-V", "i": "hsc2017-i", "J": "twomass-J", "K": "vista_vircam_Ks"}
    return discclass.synthetic_library(curves | {"W1": "wise2010-W1", "W2": "wise2010-W2"})


def compute_counts(library, band, magnitudes):
    """Sources per deg² per magnitude, with shape (templates, magnitudes)."""
    amplitudes = magnitude_to_flux(np.array(magnitudes)) / library.flux[:, [library.bands.index(band)]]
    return LN_FLUX_PER_MAG * library.sky_density[:, None] * compute_luminosity_function(library.luminosity, amplitudes)


def compute_cumulative_counts(library, band, limits):
    edges = np.arange(8, 28, 0.1)
    return np.interp(limits, edges + 0.1, 0.1 * compute_counts(library, band, edges + 0.05).sum(0).cumsum())


def compute_colour(library, blue, red):
    return -np.diff(flux_to_magnitude(library.select_bands([blue, red]).flux))[:, 0]


@pytest.mark.parametrize(
    ("band", "expected"), [("i", [3.01, 3.44, 4.21, 4.86, 5.08]), ("K", [3.64, 4.03, 4.56, 5.0, 5.22])]
)
def test_galaxy_counts_match_weaver_2022(infrared, band, expected):
    counts = compute_counts(infrared.select_classes(["galaxy"]), band, [19.25, 20.25, 22.25, 24.25, 25.25])
    np.testing.assert_allclose(np.log10(counts.sum(0)), expected, atol=0.15)


@pytest.mark.parametrize(
    ("low", "high", "limits", "expected"), [(0.3, 2.2, [17.1, 18.1, 19.1], [0.08, 0.80, 5.28]), (3, 5, [20.2], [1.37])]
)
def test_quasar_counts_match_richards_2006(optical, low, high, limits, expected):
    quasars = optical[(optical.classes == "qso") & (optical.redshift > low) & (optical.redshift < high)]
    np.testing.assert_allclose(compute_cumulative_counts(quasars, "i", limits), expected, rtol=0.25)


def test_star_counts_match_bahcall_and_soneira_1980(infrared):
    """Their equation B1, at l = 90° and b = 55°."""
    limits = np.arange(16, 23, 2)
    gamma = np.clip(0.36 - 0.04 * (limits - 12), 0.04, 0.36)
    disc = 925 * 10 ** (0.035 * (limits - 15.75)) / (1 + 10 ** (-0.132 * (limits - 15.75))) ** 3
    halo = 1050 * 10 ** (0.087 * (limits - 17.5)) / (1 + 10 ** (-0.18 * (limits - 17.5))) ** 2.5
    expected = disc / np.sin(np.radians(55)) ** (3 - 5 * gamma) + halo
    np.testing.assert_allclose(
        compute_cumulative_counts(infrared.select_classes(["star"]), "V", limits), expected, rtol=0.3
    )


@pytest.mark.parametrize("class_name", ["star", "galaxy", "qso"])
def test_counts_do_not_depend_on_the_other_bands(optical, class_name):
    alone = discclass.synthetic_library({"r": "sdss2010-r"}, [class_name])
    expected, actual = (
        compute_counts(library, "r", np.arange(17, 26)).sum(0)
        for library in (alone, optical.select_classes([class_name]))
    )
    np.testing.assert_allclose(actual, expected, rtol=0.15)


def test_fainter_galaxies_are_more_distant_and_less_often_passive(optical):
    galaxies = optical.select_classes(["galaxy"])
    counts = compute_counts(galaxies, "i", [17, 20, 22, 24])
    np.testing.assert_allclose(galaxies.redshift @ counts / counts.sum(0), [0.14, 0.35, 0.6, 1.05], rtol=0.2)
    assert (np.diff((galaxies.types == "passive") @ counts / counts.sum(0)) < 0).all()


def test_infrared_bands_reach_distant_sources_and_brown_dwarfs(infrared):
    assert infrared.select_classes(["galaxy"]).redshift.max() > 10
    assert infrared.select_classes(["qso"]).redshift.max() > 7.5
    w1_w2 = compute_colour(infrared, "W1", "W2") + 3.339 - 2.699
    for prefix, low, high in [("G", -0.1, 0.05), ("M4", 0.1, 0.25), ("L", 0.15, 0.8), ("T7", 2.1, 2.8), ("Y", 3.3, 5)]:
        assert low < np.median(w1_w2[np.strings.startswith(infrared.names, prefix)]) < high


def test_every_template_has_a_type_and_flags(optical):
    assert {"dwarf", "giant", "white_dwarf", "ultracool", "passive", "star_forming"} < set(optical.types)
    assert (optical.types != "").all()
    np.testing.assert_array_equal(optical.point_source, optical.classes != "galaxy")
    np.testing.assert_array_equal(optical.extragalactic, optical.classes != "star")


def test_size_follows_the_bands(optical):
    broad = discclass.synthetic_library({band: SDSS[band] for band in "grz"})
    assert 2000 <= len(broad) <= 2500 and 4500 < len(optical) < 5500


@pytest.mark.parametrize("curves", [{"fuv": "galex-fuv", "W4": "wise2010-W4"}, {"fuv": "galex-fuv"}])
def test_extreme_bands_have_positive_fluxes(curves):
    library = discclass.synthetic_library(curves)
    assert library.class_names == ["star", "galaxy", "qso"]
    assert (library.flux > 0).all() and np.isfinite(library.luminosity).all() and (library.sky_density > 0).all()


def test_redshift_grids_are_honoured():
    library = discclass.synthetic_library(SDSS, ["galaxy", "qso"], redshifts={"galaxy": "0:1:0.25", "qso": "2"})
    galaxies, quasars = (library.select_classes([name]) for name in ("galaxy", "qso"))
    assert set(galaxies.redshift) == {0, 0.25, 0.5, 0.75, 1} and set(quasars.redshift) == {2}
    assert np.isfinite(galaxies.sky_density).all() and np.isnan(quasars.sky_density).all()
    with pytest.raises(DiscclassError, match="visible"):
        discclass.synthetic_library({"u": "galex-fuv"}, ["galaxy"], redshifts={"galaxy": "10"})


def test_partition_stops_at_the_resolution_and_keeps_groups_apart():
    rng = np.random.default_rng(0)
    cluster, group = rng.integers(4, size=2000), rng.integers(2, size=2000)
    points = np.array([[0, 0], [1, 0], [0, 3], [7, 7]])[cluster] + rng.normal(0, 0.001, (2000, 2))
    cell_index = partition_points(points, np.ones(2000), group, 100, 0.01)
    assert cell_index.max() == 7 and len(np.unique(np.c_[cell_index, cluster, group], axis=0)) == 8
    assert partition_points(points, np.ones(2000), group, 100, 0).max() == 99


def test_double_power_laws_are_recovered():
    ln_flux = np.linspace(0, 15, 14)
    truth = np.array([[1, 0.4, 2.5, 1], [1, -0.5, 1.5, 1], [1, 0.6, 1.5, 30]])
    truth[:, 0] = np.exp([7, 9, 5])
    counts = compute_luminosity_function(truth, np.exp(ln_flux))
    fitted = fit_double_power_laws(ln_flux, counts)
    fitted[:, [0, 3]] = np.exp(fitted[:, [0, 3]])
    error = compute_luminosity_function(fitted, np.exp(ln_flux)) - counts
    assert (np.abs(error) < 0.05 * counts.sum(0)).all()


def test_the_stellar_locus_lies_on_real_stars(optical, shared):
    table = Table.read(shared / "surveys/sdss_field.fits")
    table = table[(table["class"] == "point") & (table["psfMag_r"] > 15) & (table["psfMag_r"] < 18)]
    magnitudes = np.array([table[f"psfMag_{band}"] - table[f"extinction_{band}"] for band in SDSS]).T
    observed = -np.diff(magnitudes + np.array([-0.04, 0, 0, 0, 0.02]))
    stars = optical.select_classes(["star"])
    colours, weight = -np.diff(flux_to_magnitude(stars.flux)), compute_counts(stars, "r", [17])[:, 0]
    for g_minus_i in (0.5, 0.8, 1.2, 1.8, 2.4):
        is_template, is_star = (np.abs(values[:, 1:3].sum(1) - g_minus_i) < 0.1 for values in (colours, observed))
        difference = np.average(colours[is_template], 0, weight[is_template]) - np.median(observed[is_star], 0)
        assert (np.abs(difference) < [0.1, 0.05, 0.05, 0.05]).all()
