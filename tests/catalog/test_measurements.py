"""Size, astrometry, and the units of features and attributes."""

from dataclasses import fields

import numpy as np
import pytest

from discclass.catalog.attributes import AttributeLayout
from discclass.catalog.calibration import Target
from discclass.catalog.layout import RECORD_KEYS, Layout
from discclass.discovery.attributes import Attributes
from discclass.errors import DiscclassError, UsageError
from tests.catalog.tables import BANDS, create_fluxes, expand_columns, open_columns, read_columns

NAN = np.nan
SDSS = expand_columns(BANDS, {"modelMag_{band}": 18.0, "modelMagErr_{band}": 0.02}) | {"psfMag_r": 18.5}
FLUXES = create_fluxes()
PARALLAX = {"parallax": "plx", "parallax_error": "e_plx"}


def read_fluxes(columns, units=None, **options):
    return read_columns(FLUXES | columns, units, unit="nJy", **options)


@pytest.mark.parametrize(
    ("survey", "columns", "expected"),
    [
        ("sdss", {"psfMag_r": 18.5, "cModelMag_r": 18.25, "modelMag_r": 18.0}, 0.25),
        ("sdss", {"psfMag_r": -9999.0, "modelMag_r": 18.0}, NAN),
        ("sdss", {"psfFlux": [[1, 1, 10.0, 1, 1]], "modelFlux": [[1, 1, 100.0, 1, 1]]}, 2.5),
        ("legacy-north", {"shape_r": 0.7, "type": "REX"}, 0.7),
        ("legacy-north", {"shapeexp_r": 0.0, "shapedev_r": 1.5}, 1.5),
        ("legacy-north", {"type": "PSF "}, 0),
        ("lsst", {"i_psfFlux": NAN, "i_cModelFlux": NAN, "r_psfFlux": 10.0, "r_cModelFlux": 100.0}, 2.5),
        ("lsst", {"z_psfMag": 22.5, "z_cModelMag": 22.0, "i_psfMag": 22.0}, 0.5),
        ("lsst", {"i_psfFlux": -1.0, "i_cModelFlux": -2.0}, NAN),
        ("des", {"spread_model_i": 0.01}, 0.01),
        ("des", {"bdf_t": -9.999e9}, NAN),
        ("des", {"ext_mash": -9}, NAN),
        ("hsc", {"i_psfflux_mag": 23.0, "i_cmodel_mag": 22.0}, 1),
        ("panstarrs", {"iPSFMag": 20.0, "iKronMag": 19.0}, 1),
        ("gaia", {"phot_bp_rp_excess_factor": 1.216845, "bp_rp": 1.0}, 0),
        ("euclid", {"mumax_minus_mag": -2.7}, -2.7),
        ("roman", {"is_extended_f158": True}, 1),
    ],
)
def test_presets_supply_their_size(survey, columns, expected):
    bands = [*"ugriz", "BP", "RP", "VIS", "Y", "J", "H", "F158"]
    reading = read_columns(
        create_fluxes(bands=bands) | columns, survey=survey, unit="nJy", flux="flux_{band}", error="flux_err_{band}"
    )
    assert reading.rows.size.item() == pytest.approx(expected, abs=1e-5, nan_ok=True)


@pytest.mark.parametrize(
    ("options", "has_size"),
    [
        ({}, True),
        ({"no_size": True}, False),
        ({"features": ["psfMag_r-modelMag_r"]}, False),
        ({"features": ["modelMag_r"]}, True),
    ],
)
def test_options_replace_the_size_of_a_preset(options, has_size):
    fitted = read_columns(SDSS, survey="sdss", **options)
    assert bool(fitted.resolved.remembered.size) == (fitted.read_again(SDSS).rows.size is not None) == has_size


def test_a_remembered_size_may_be_absent_and_a_named_one_may_not():
    fitted = read_fluxes({"radius": 2.0}, size="radius")
    without = fitted.read_again(FLUXES)
    assert without.rows.size is None and "classified without it" in without.resolved.notes[0]
    assert not fitted.read_again(FLUXES | {"radius": 2.0}, no_size=True).resolved.notes
    assert fitted.read_again(FLUXES | {"other": 3.0}, size="other").rows.size == 3
    with pytest.raises(DiscclassError, match="no column 'radius'"):
        fitted.read_again(FLUXES, size="radius")
    with pytest.raises(UsageError, match="fitted without it"):
        read_fluxes({}).read_again(FLUXES | {"radius": 2.0}, size="radius")


def test_only_an_equivalent_size_replaces_a_remembered_one():
    fitted, magnitudes = read_columns(SDSS, survey="sdss"), {name: SDSS[name] for name in SDSS if name != "psfMag_r"}
    assert fitted.read_again(magnitudes | {"psfFlux_r": 1.0, "modelFlux_r": 10.0}).rows.size == pytest.approx(2.5)
    assert fitted.read_again(magnitudes | {"psfFlux_r": 1.0, "cModelFlux_r": 10.0}).rows.size is None


def test_sizes_and_features_are_converted_to_the_unit_of_the_fit():
    fitted = read_fluxes({"a": 1.0, "b": 1.0}, {"a": "arcsec", "b": "arcmin"}, size="a", features=["a", "b-a"])
    assert np.hstack(fitted.rows.features) == pytest.approx([1, 59 / 60])
    rows = fitted.read_again(FLUXES | {"a": 1.0, "b": 2.0}, {"a": "deg", "b": "deg"}).rows
    assert np.hstack([rows.size, *rows.features]) == pytest.approx([3600, 3600, 60])
    with pytest.raises(DiscclassError, match="'pix', which cannot be converted to 'arcsec'"):
        fitted.read_again(FLUXES | {"a": 1.0, "b": 1.0}, {"a": "pix"})


def test_attributes_and_their_errors_are_converted():
    attributes = Attributes(real=["a", "a-b"], errors={"a": "e_a", "b": "e_b"})

    def read_attributes(columns, units, layout):
        table = open_columns(columns, units)
        resolved = AttributeLayout.from_table(table, attributes, layout, Target([], [], ""))
        return resolved.remembered, resolved.convert_block(table, table.read(resolved.columns), 0).rows

    columns = {"a": 120.0, "b": 60.0, "e_a": 6.0, "e_b": 3.0}
    fitted, expected = read_attributes(columns, dict.fromkeys(columns, "arcsec"), Layout())
    other = {"a": 2.0, "b": 1 / 60, "e_a": 0.1, "e_b": 3000.0}
    _, actual = read_attributes(other, {"a": "arcmin", "b": "deg", "e_b": "mas"}, fitted.apply_overrides(Layout()))
    np.testing.assert_allclose(expected.noise[0], [[36, 36], [36, 45]])
    np.testing.assert_allclose(actual.noise, expected.noise)
    np.testing.assert_allclose(actual.real, expected.real)


def test_astrometry_is_read_in_mas():
    columns = {"plx": 0.01, "e_plx": 0.001, "a": 2.0, "b": 3.0, "e_a": 1.0, "e_b": 0.0}
    options = PARALLAX | {"proper_motion": "a,b", "proper_motion_error": "e_a,e_b"}
    fitted = read_fluxes(columns, {"plx": "arcsec"}, **options)
    np.testing.assert_allclose(
        [fitted.rows.astrometry[0], fitted.rows.astrometry_error[0]], [[10, 2, NAN], [1, 1, NAN]]
    )
    partial = fitted.read_again(FLUXES | {"plx": 5.0, "e_plx": 1.0})
    np.testing.assert_array_equal(partial.rows.astrometry[0], [5, NAN, NAN])
    assert "proper motion" in partial.resolved.notes[0] and fitted.read_again(FLUXES).rows.astrometry is None


@pytest.mark.parametrize(
    ("options", "units", "message"),
    [
        ({"parallax": "plx"}, {}, "--parallax-error"),
        ({"proper_motion": "plx", "proper_motion_error": "e_plx"}, {}, "two columns"),
        (PARALLAX, {"plx": "km"}, "cannot be converted"),
        (PARALLAX | {"no_astrometry": True}, {}, "only one"),
        ({"size": "max(plx)"}, {}, "2 columns"),
    ],
)
def test_invalid_options_are_refused(options, units, message):
    with pytest.raises(DiscclassError, match=message):
        read_fluxes({"plx": 1.0, "e_plx": 1.0}, units, **options)


def test_gaia_supplies_the_astrometry_of_the_fit():
    columns = create_fluxes(bands=["BP", "G", "RP"]) | {"parallax": 1.0, "parallax_error": 0.5}
    fitted = read_columns(columns, survey="gaia", unit="nJy")
    later = columns | dict.fromkeys(("pmra", "pmdec", "pmra_error", "pmdec_error"), 1.0)
    np.testing.assert_array_equal(fitted.read_again(later).rows.astrometry[0], [1, NAN, NAN])
    assert read_columns(columns, survey="gaia", unit="nJy", no_astrometry=True).rows.astrometry is None


def test_every_field_has_a_record_key():
    assert set(RECORD_KEYS) == {field.name for field in fields(Layout)}
