"""The survey presets, alone and combined."""

import numpy as np
import pytest

from discclass.catalog.layout import Layout
from discclass.catalog.surveys import PRESETS, get_survey
from discclass.errors import DiscclassError, UsageError
from discclass.library.reading import load_filter
from discclass.photometry import Flag, magnitude_to_flux
from tests.catalog.tables import BANDS, convert_table, create_fluxes, expand_columns, open_columns, read_columns

SDSS = expand_columns(BANDS, {"modelMag_{band}": 17.0, "modelMagErr_{band}": 0.02})
DES = expand_columns("griz", {"mag_auto_{band}": 20.0, "magerr_auto_{band}": 0.02})
PANSTARRS = expand_columns("grizy", {"{band}KronMag": 17.0, "{band}KronMagErr": 0.02})
TWOMASS = expand_columns("jhk", {"{band}_m": 15.0, "{band}_msigcom": 0.05})
WISE = expand_columns(["w1", "w2"], {"{band}mpro": 14.0, "{band}sigmpro": 0.05})
GAIA = expand_columns(["g", "bp", "rp"], {"phot_{band}_mean_flux": 1e4, "phot_{band}_mean_flux_error": 100.0})
LEGACY = expand_columns(["g", "r", "z", "w1", "w2"], {"flux_{band}": 1.0, "flux_ivar_{band}": 100.0})


def approx_magnitudes(**magnitudes):
    return pytest.approx(magnitudes, abs=2e-3, nan_ok=True)


@pytest.mark.parametrize(
    ("name", "form"), [(name, form) for name, survey in PRESETS.items() for form in survey.all_forms]
)
def test_every_form_is_read(name, form):
    bands, columns = list(PRESETS[name].filters), {}
    for option, pattern in form.items():
        value = {"flux": 1e3, "mag": 20.0, "bad": 0, "snr": 20.0}.get(option, 0.1)
        columns |= expand_columns(bands, {pattern: value if "{band}" in pattern else np.full((1, len(bands)), value)})
    reading = read_columns(columns, survey=name)
    assert reading.batch.usable_count.tolist() == [len(bands)]
    assert reading.resolved.remembered.value_pattern == form.get("flux", form.get("mag"))


@pytest.mark.parametrize("name", PRESETS)
def test_every_curve_exists(name):
    assert all(load_filter(band, curve).pivot > 3000 for band, curve in PRESETS[name].filters.items())


def test_sdss_offsets_apply_to_its_own_columns_only():
    expected = approx_magnitudes(u=16.96, g=17, r=17, i=17, z=17.02)
    assert read_columns(SDSS, survey="sdss").magnitudes == expected
    fluxes = {"petroFlux": np.full((1, 5), 10**2.2), "E": np.ones((1, 5))}
    assert read_columns(fluxes, survey="sdss", flux="petroFlux", error="E").magnitudes == expected
    assert read_columns(SDSS, survey="sdss", ab_offset="u=0").magnitudes["u"] == pytest.approx(17, abs=1e-3)
    assert read_columns(create_fluxes(), survey="sdss", unit="nJy").rows.flux.tolist() == [[1000] * 5]


@pytest.mark.parametrize("options", [{}, {"survey": "sdss"}])
def test_a_format_1_model_does_not_receive_the_offsets(options):
    fitted = read_columns(SDSS, survey="sdss")
    assert fitted.read_again(SDSS, **options).magnitudes == fitted.magnitudes
    record = {"survey": "sdss", "mag": "modelMag_{band}", "error": "modelMagErr_{band}", "dereddened": False}
    layout = Layout.from_record(record).apply_overrides(Layout(**options))
    reading = convert_table(open_columns(SDSS | {"psfMag_r": 17.0}), layout, fitted.resolved.photometry.target)
    assert reading.magnitudes == approx_magnitudes(**dict.fromkeys(BANDS, 17)) and reading.rows.size is None


def test_presets_use_their_own_dust_coefficients():
    des = read_columns(DES | {"ebv_sfd98": 0.1}, survey="des")
    assert des.magnitudes == approx_magnitudes(g=19.6814, r=19.786, i=19.8431, z=19.8804, Y=np.nan)
    legacy = read_columns(LEGACY | {"ebv": 1.0}, survey="legacy-south")
    assert legacy.magnitudes["W1"] == pytest.approx(22.5 - 0.184)
    record = {"survey": "des", "dereddened": True, "ebv_coefficients": "g=3,r=3,i=3,z=3"}
    layout = Layout.from_record(record).apply_overrides(Layout())
    original = convert_table(open_columns(DES | {"ebv_sfd98": 0.1}), layout, des.resolved.photometry.target)
    assert original.magnitudes["r"] == pytest.approx(19.7)


@pytest.mark.parametrize("survey", ["des", "delve"])
def test_delve_columns_are_dereddened(survey):
    columns = DES | expand_columns("griz", {"extinction_{band}": 0.25})
    assert read_columns(columns, survey=survey).magnitudes["r"] == pytest.approx(19.75)


@pytest.mark.parametrize(
    ("value", "error"),
    [("bdf_mag_{band}_corrected", "bdf_mag_err_{band}"), ("mag_auto_{band}_dered", "magerr_auto_{band}")],
)
def test_dereddened_columns_are_not_dereddened_again(value, error):
    fitted = read_columns(expand_columns("griz", {value: 20.0, error: 0.02}) | {"ebv_sfd98": 0.1}, survey="des")
    assert fitted.magnitudes["r"] == pytest.approx(20) and "already corrected" in fitted.resolved.notes[0]
    assert fitted.read_again(DES | {"ebv_sfd98": 0.1}, survey="des").magnitudes["r"] == pytest.approx(19.786)


def test_a_dereddened_model_needs_the_extinction_columns():
    fitted = read_columns(DES | {"ebv_sfd98": 0.1}, survey="des")
    with pytest.raises(DiscclassError, match="--no-extinction"):
        fitted.read_again(DES)
    assert fitted.read_again(DES, no_extinction=True).magnitudes["r"] == pytest.approx(20)


def test_panstarrs_says_that_it_is_not_dereddened():
    assert "--ebv" in read_columns(PANSTARRS, survey="panstarrs").resolved.notes[0]


@pytest.mark.parametrize(("release", "name"), [(9010, "south"), (9011, "north"), (11010, "south"), (11011, "north")])
def test_release_selects_the_half_of_the_legacy_surveys(release, name):
    assert get_survey("legacy,2mass", open_columns({"RELEASE": release})).name == f"legacy-{name},2mass"


@pytest.mark.parametrize("release", [9011, 11011, 12345])
def test_a_legacy_model_refuses_other_and_unknown_releases(release):
    fitted = read_columns(LEGACY | {"release": 9010}, survey="legacy")
    for options in ({}, {"survey": "legacy"}):
        with pytest.raises(DiscclassError, match="RELEASE"):
            fitted.read_again(LEGACY | {"release": release}, **options)
    assert fitted.read_again(LEGACY | {"release": release}, survey="legacy-south").batch.usable_count == 5


def test_gaia_fluxes_and_magnitudes_agree():
    fluxes = read_columns(GAIA, dict.fromkeys(GAIA, "electron / s"), survey="gaia")
    assert fluxes.magnitudes == approx_magnitudes(BP=15.354, G=15.801, RP=15.104)
    vega = {"phot_g_mean_mag": 15.6874, "phot_bp_mean_mag": 15.3385, "phot_rp_mean_mag": 14.7479}
    vega |= expand_columns(["g", "bp", "rp"], {"phot_{band}_mean_flux_over_error": 100.0})
    magnitudes = read_columns(vega, survey="gaia")
    np.testing.assert_allclose(magnitudes.rows.flux, fluxes.rows.flux, rtol=1e-3)
    np.testing.assert_allclose(magnitudes.rows.variance, fluxes.rows.variance, rtol=1e-3)


def test_roman_prefers_psf_matched_fluxes():
    columns = expand_columns(["f129", "f158"], {"segment_{band}_flux": 100.0, "segment_{band}_flux_err": 1.0})
    reading = read_columns(columns | {"segment_f129m_flux": 80.0, "segment_f129m_flux_err": 1.0}, survey="roman")
    assert reading.rows.flux[reading.rows.present].tolist() == [80, 100]


def test_jwst_takes_the_bands_that_the_pattern_finds():
    columns = expand_columns(["f115w", "f200w", "f444w"], {"f_{band}": 1.0, "e_{band}": 0.1})
    assert read_columns(columns, survey="jwst", flux="f_{band}", error="e_{band}", unit="uJy").batch.usable_count == 3


def test_a_magnitude_of_wise_without_an_error_is_a_limit_at_two_sigma():
    reading = read_columns(WISE | {"w2sigmpro": np.nan}, survey="wise")
    assert reading.batch.flags[0] == Flag.NON_DETECTION
    assert reading.rows.variance[0, 1] ** 0.5 == pytest.approx(magnitude_to_flux(17.339) / 2)


def test_combined_surveys_keep_their_own_systems():
    columns = PANSTARRS | TWOMASS | WISE | GAIA
    fitted = read_columns(columns, survey="panstarrs,2mass,wise,gaia")
    infrared = {"J": 15.894, "H": 16.374, "Ks": 16.84, "W1": 16.699, "W2": 17.339}
    assert fitted.magnitudes == approx_magnitudes(
        **dict.fromkeys("grizy", 17), **infrared, BP=15.354, G_gaia=15.801, RP=15.104
    )
    for options in ({}, {"survey": "wise,gaia,2mass,panstarrs"}):
        assert fitted.read_again(columns, **options).magnitudes == fitted.magnitudes
    assert fitted.read_again(PANSTARRS, bands=["g", "r"]).batch.usable_count == 2
    with pytest.raises(UsageError, match="other filters"):
        fitted.read_again(columns, survey="panstarrs")


def test_combined_surveys_remember_their_columns():
    psf = expand_columns("grizy", {"{band}PSFMag": 18.0, "{band}PSFMagErr": 0.02})
    fitted = read_columns(psf | WISE, survey="panstarrs,wise")
    assert fitted.read_again(psf | PANSTARRS | WISE).magnitudes == fitted.magnitudes


def test_combined_surveys_share_the_dust_of_one():
    columns = SDSS | WISE | expand_columns(BANDS, {"extinction_{band}": 0.4239})
    fitted = read_columns(columns, survey="sdss,wise", curves=True)
    assert fitted.magnitudes["W1"] == pytest.approx(16.699 - 0.0184, abs=1e-3)
    assert fitted.read_again(columns).magnitudes == pytest.approx(fitted.magnitudes)
    legacy = read_columns(LEGACY | WISE | {"ebv": 1.0}, survey="legacy-south,wise", curves=True)
    assert list(legacy.magnitudes) == [*"griz", "W1", "W2"]
    assert legacy.magnitudes["W1"] == pytest.approx(16.699 - 0.184)


def test_combined_surveys_take_generic_columns_and_options():
    bands = [*BANDS, "W1", "W2"]
    assert read_columns(create_fluxes(bands=bands), survey="sdss,wise", unit="uJy").rows.flux[0] == pytest.approx(1e6)
    mixed = read_columns(create_fluxes() | WISE, survey="sdss,wise", unit="nJy", ab_offset="W1=0")
    assert (mixed.magnitudes["u"], mixed.magnitudes["W1"]) == pytest.approx((23.9, 14))
    columns = expand_columns(bands, {"mag_{band}": 15.0, "mag_err_{band}": 0.1})
    assumed = read_columns(columns, survey="sdss,wise", mag="mag_{band}", no_extinction=True)
    assert assumed.magnitudes["W1"] == pytest.approx(17.699) and "Vega" in assumed.resolved.notes[0]
    assert read_columns(columns, survey="sdss,wise", mag="mag_{band}", mag_system="ab").magnitudes[
        "W1"
    ] == pytest.approx(15)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"survey": "sdss,lsst"}, "both read column flux_u"),
        ({"survey": "sdss,sdss"}, "twice"),
        ({"survey": "sdss,wize"}, "nearest: wise"),
        ({"survey": "sdss,2mass"}, "lacks the 2mass photometry"),
        ({"survey": "des,delve"}, "every filter of delve"),
    ],
)
def test_invalid_combinations_are_refused(options, message):
    with pytest.raises(DiscclassError, match=message):
        read_columns(create_fluxes(), unit="nJy", **options)


def test_a_layout_survives_its_record():
    layout = read_columns(
        PANSTARRS | WISE | {"iPSFMag": 17.1}, survey="panstarrs,wise", depth="g=22"
    ).resolved.remembered
    assert Layout.from_record(layout.to_record()) == layout
