"""The options that name a catalogue's columns, through `fit`, `classify` and `classify_arrays`."""

from pathlib import Path

import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn
from astropy.utils.masked import Masked
from hypothesis import given, settings
from hypothesis import strategies as st

import discclass
from discclass.photometry import Flag
from tests.helpers import BANDS, build_catalog, read_probabilities, read_table

NAN = np.nan


def get_fluxes_and_errors(table):
    return [np.array([table[prefix + band] for band in BANDS], float).T for prefix in ("flux_", "flux_err_")]


def test_flags_mark_rows_and_none_is_dropped(cli):
    flux, error = np.full((7, 5), 1e4), np.full((7, 5), 500.0)
    flux[1], flux[2, 0], flux[3, 0], flux[5, 1:], error[6, 0] = NAN, -99, -300, NAN, -500
    build_catalog(BANDS, flux, error, bad_g=[0, 0, 0, 0, 4, 0, 0]).write("odd.fits")
    assert "--negative-error-limit" in cli("classify odd.fits -m model.fits --bad 'bad_{band}' -o r.fits")
    result = read_table("r.fits")
    expected = [0, Flag.NO_DATA | Flag.MISSING, Flag.MISSING, Flag.NEGATIVE, Flag.BAD, Flag.MISSING, Flag.MISSING]
    assert (result["FLAGS"] & ~Flag.OUTLIER.value).tolist() == expected
    assert result["NBANDS"].tolist() == [5, 0, 4, 5, 4, 1, 4] and not np.ma.filled(result["CLASS"], "")[1]
    np.testing.assert_allclose(read_probabilities("r.fits").sum(1), 1, rtol=1e-5)


def test_a_diagonal_covariance_equals_errors(small_cli):
    table = read_table("short.fits")
    error = get_fluxes_and_errors(table)[1]
    table["C"] = np.nan_to_num(error[:, :, None] * np.eye(5) * error[:, None])
    table.write("c.fits")
    small_cli("fit c.fits -t small_library.fits --covariance C -o m.fits")
    small_cli("classify c.fits -m m.fits -o with.fits")
    small_cli("classify c.fits -m m.fits --error 'flux_err_{band}' -o without.fits")
    np.testing.assert_allclose(read_probabilities("with.fits"), read_probabilities("without.fits"), atol=1e-3)


def test_cuts_select_the_rows_to_fit_only(small_cli):
    assert "Used 100 of 300" in small_cli("fit short.fits -t small_library.fits --where 'id < 100' -o m.fits")
    small_cli("classify short.fits -m m.fits -o r.fits")
    assert len(read_table("r.fits")) == 300


def test_a_feature_in_another_unit_gives_the_same_result(small_cli):
    table = read_table("short.fits")
    table["size"].unit = "arcsec"
    table.write("arcsec.fits")
    table["size"] = table["size"].astype(float).to("deg")
    table.write("deg.fits")
    small_cli("fit arcsec.fits -t small_library.fits --feature size -o m.fits")
    for name in ("arcsec", "deg"):
        small_cli(f"classify {name}.fits -m m.fits -o r_{name}.fits")
    np.testing.assert_allclose(read_probabilities("r_deg.fits"), read_probabilities("r_arcsec.fits"), atol=1e-5)
    columns = discclass.classify_arrays(
        discclass.load_model("m.fits"), *get_fluxes_and_errors(table), [table["size"].quantity]
    )
    np.testing.assert_allclose(columns["P_STAR"], read_table("r_arcsec.fits")["P_STAR"], atol=1e-5)


def test_one_tile_of_a_fit_may_lack_the_size(small_cli):
    table = read_table("short.fits")
    del table["size"]
    table.write("sizeless.fits")
    small_cli("fit short.fits sizeless.fits -t small_library.fits --size size -o m.fits")
    model = discclass.load_model("m.fits")
    assert model.report["rows_used"] == 600 and "lacks the model's size" in "".join(model.report["notes"])
    small_cli("classify short.fits -m m.fits -o r.fits")
    columns = discclass.classify_arrays(model, *get_fluxes_and_errors(table), size=read_table("short.fits")["size"])
    np.testing.assert_allclose(columns["P_STAR"], read_table("r.fits")["P_STAR"], atol=1e-5)


def test_labels_that_are_placeholders_or_other_spellings(small_cli):
    table = read_table("short.fits")
    table["label"] = np.where(table["id"] < 30, np.where(table["id"] < 10, "Stars", "galaxy"), "unknown")
    table.write("labelled.fits")
    command = "fit labelled.fits -t small_library.fits --label label -o m.fits"
    assert "--map stars=star" in small_cli(command, 1)
    assert "30 have labels" in small_cli(f"{command} --map stars=star")


@pytest.mark.parametrize(
    "mask",
    [np.ma.array, lambda values, mask: MaskedColumn(values, mask=mask), lambda values, mask: Masked(values, mask)],
)
def test_arrays_honour_masks_and_units(sample_products, sample, mask):
    model, (flux, error) = discclass.load_model(sample_products / "model.fits"), get_fluxes_and_errors(sample[:50])
    is_masked = np.arange(flux.size).reshape(flux.shape) % 7 == 0
    expected = discclass.classify_arrays(model, np.where(is_masked, NAN, flux), error)
    results = [
        discclass.classify_arrays(model, mask(flux, mask=is_masked), error),
        discclass.classify_arrays(model, Masked(flux / 1e3 * units.uJy, is_masked), error / 1e9 * units.Jy),
    ]
    for actual in results:
        np.testing.assert_array_equal(actual["NBANDS"], expected["NBANDS"])
        np.testing.assert_allclose(actual["P_STAR"], expected["P_STAR"], atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"flux": np.ones((2, 4))}, r"shape \(rows, 5\)"),
        ({"flux": np.ones((2, 5)) * units.m}, "cannot be converted"),
        ({"error": np.ones((3, 5))}, "length|rows"),
        ({"features": [np.ones(2)]}, "expected 0"),
        ({"parallax": np.ones(2), "parallax_error": np.ones(2)}, "fitted without it"),
    ],
)
def test_invalid_arrays_are_refused(sample_products, changes, message):
    arguments = {"flux": np.ones((2, 5)), "error": np.ones((2, 5))} | changes
    with pytest.raises(discclass.DiscclassError, match=message):
        discclass.classify_arrays(discclass.load_model(sample_products / "model.fits"), **arguments)


@settings(max_examples=20)
@given(st.lists(st.tuples(st.floats(), st.floats(), st.floats(width=32), st.floats(0, 1e6)), min_size=5, max_size=5))
def test_any_numbers_give_probabilities(sample_products, cells):
    model, cells = discclass.load_model(sample_products / "model.fits"), np.array(cells).T
    result = discclass.classify_arrays(model, cells[0::2], cells[1::2])
    np.testing.assert_allclose(sum(result[f"P_{name.upper()}"] for name in model.class_names), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("nowhere.fits", 1, "nowhere.fits"),
        ("short.fits --flux 'flx_{band}'", 1, "nearest: flux_u"),
        ("short.fits --bands g,rr", 2, "nearest: r"),
        ("short.fits --feature sise", 1, "nearest: size"),
        ("short.fits --unit furlongs", 2, "furlongs"),
        ("short.fits --unit m", 1, "'m'"),
        ("short.fits --unit Jy", 1, "no survey"),
        ("short.fits --mag 'flux_{band}' --error 'flux_err_{band}'", 1, "--flux"),
        ("short.fits --flux a --mag b", 2, "only one"),
        ("short.fits --where 'id < 0'", 1, "nothing to fit"),
        ("short.fits --depth u=0.5", 2, "AB magnitudes"),
        ("catalog.fits --label id", 1, "limit"),
        ("short.fits --tolerance stars=0.1", 2, "nearest: star"),
        ("short.fits --amplitude gamma:1", 2, "SHAPE,SCALE"),
        ("short.fits --config bad.toml", 2, "nearest: jobs"),
        ("short.fits --max-iterations 2", 1, "--allow-unconverged"),
        ("short.fits --start model.fits", 2, "--start"),
        ("short.fits --start newer.fits", 1, "upgrade"),
        ("unitless.fits", 1, "no unit"),
        ("unitless.fits --mag 'flux_{band}' --error 'flux_err_{band}'", 1, "look like fluxes"),
        ("magnitudes.fits --unit uJy", 1, "look like magnitudes"),
        ("empty_band.fits", 1, "band z has no usable value"),
        ("truncated.fits", 1, "truncated"),
    ],
)
def test_invalid_input_is_refused(small_cli, options, status, message):
    flux, path = np.abs(get_fluxes_and_errors(read_table("short.fits"))[0]), options.split()[-1]
    tables = {
        "unitless.fits": build_catalog(BANDS, flux, 100.0, None),
        "magnitudes.fits": build_catalog(BANDS, 31.4 - 2.5 * np.log10(flux), 0.1, None),
        "empty_band.fits": build_catalog(BANDS, flux * [1, 1, 1, 1, NAN], 100.0),
    }
    if (name := options.split()[0]) in tables:
        tables[name].write(name)
    Path("truncated.fits").write_bytes(Path("catalog.fits").read_bytes()[:50_000])
    Path("bad.toml").write_text("jbos = 2")
    if path == "newer.fits":
        Path("model.fits").rename(path)
        fits.setval(path, "FORMATV", value=99)
    assert message in small_cli(f"fit {options} -t small_library.fits -o out.fits", status)
    assert not Path("out.fits").exists()


def test_words_in_text_files_are_kept_as_typed(cli):
    columns = {"brick": ["11", "00001", "0002e002"], "name": ["NA", "b", "c"]}
    build_catalog(BANDS, np.full((3, 5), 1e4), 100.0, **columns).write("k.csv")
    cli("classify k.csv -m model.fits --unit nJy --keep brick,name -o r.fits")
    assert read_table("r.fits")["brick", "name"].as_array().tolist() == list(zip(*columns.values(), strict=True))


def test_a_tile_does_not_replace_the_result_of_another_of_its_name(cli, sample, monkeypatch):
    for name, row_count in (("north", 5), ("south", 6), ("work", 1)):
        Path(name).mkdir()
        sample[:row_count].write(f"{name}/t.fits")
    monkeypatch.chdir("work")
    cli("classify ../north/t.fits -m ../model.fits --output-dir out")
    assert "--overwrite" in cli("classify ../south/t.fits -m ../model.fits --output-dir out", 1)
    assert len(read_table("out/t.fits")) == 5


def test_a_changed_catalogue_is_not_taken_for_the_one_classified(small_cli):
    small_cli("classify short.fits -m model.fits -o r.fits")
    read_table("short.fits")[::-1].write("short.fits", overwrite=True)
    assert "--catalog" in small_cli("inspect r.fits --row 1", 1)
