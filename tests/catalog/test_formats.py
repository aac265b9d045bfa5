"""One catalogue in every format, unit and magnitude system gives one result."""

import gzip
from pathlib import Path

import astropy.units as u
import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from discclass.library.reading import load_filter
from discclass.library.standards import compute_vega_offset
from tests.helpers import BANDS, build_catalog, read_probabilities, read_table, verify_fits

FAST_FIT = "-t library.fits --max-iterations 2 --allow-unconverged --jobs 1"


@pytest.fixture
def photometry(cli, sample):
    """The fluxes and errors in nJy, shape (rows, bands), of detected rows of the sample. clean.fits holds them."""
    flux, error = (
        np.array([sample[prefix + band] for band in BANDS], float).T[:100] for prefix in ("flux_", "flux_err_")
    )
    flux, error = (values[~(flux <= 0).any(1)] for values in (flux, error))
    build_catalog(BANDS, flux, error).write("clean.fits")
    return flux, error


@pytest.fixture
def assert_same_result(cli, photometry):
    """A function that asserts that `classify` with these arguments gives the posteriors of clean.fits."""
    cli("classify clean.fits -m model.fits -o expected.fits")

    def assert_same(arguments):
        cli(f"classify {arguments} -m model.fits -o actual.fits --overwrite")
        np.testing.assert_allclose(read_probabilities("actual.fits"), read_probabilities("expected.fits"), atol=1e-4)

    return assert_same


@pytest.mark.parametrize(
    ("name", "write_options", "options"),
    [
        ("a.fits.gz", {}, ""),
        ("a.hdf5", {"path": "deep/table", "serialize_meta": True}, ""),
        ("a.parquet", {}, ""),
        ("a.ecsv", {}, ""),
        ("a.csv", {}, "--unit nJy"),
        ("a.xml", {"format": "votable"}, ""),
        ("a.txt", {"format": "ascii.commented_header"}, "--zeropoint 31.4"),
        ("a.tsv", {"format": "ascii.tab"}, "--unit nJy"),
        ("a.tbl", {"format": "ascii.ipac"}, ""),
        ("a.dat", {"format": "ascii.no_header"}, "--unit nJy --flux 1,2,3,4,5 --error 6,7,8,9,10"),
    ],
)
def test_formats(photometry, assert_same_result, name, write_options, options):
    flux, error = photometry
    build_catalog(BANDS, flux, error).write(name, **write_options)
    assert_same_result(f"{name} {options}")


def test_vectors_and_groups(photometry, assert_same_result):
    flux, error = photometry
    Table({"F": flux, "W": np.nan_to_num(error**-2.0)}).write("v.fits")
    with h5py.File("v.h5", "w") as file:
        file["photometry/F"], file["photometry/W"], file["other/x"] = flux, error**-2.0, np.arange(3)
    pq.write_table(pa.table({"F": flux.tolist(), "W": (error**-2.0).tolist()}), "v.pq", row_group_size=70)
    for name in ("v.fits", "v.h5", "v.pq"):
        Path(f"{name}.gz").write_bytes(gzip.compress(Path(name).read_bytes()))
        for path in (name, f"{name}.gz"):
            assert_same_result(f"{path} --flux f --ivar w --unit nJy")


@pytest.mark.parametrize(
    ("unit", "njy"),
    [("uJy", 1e3), ("Jy", 1e9), ("nanomaggies", 3630.78055), ("nmgy", 3630.78055), ("erg/(s cm2 Hz)", 1e32)],
)
def test_units(photometry, assert_same_result, unit, njy):
    flux, error = photometry
    hdu = fits.table_to_hdu(build_catalog(BANDS, flux / njy, error / njy, None))
    hdu.writeto("no_units.fits")
    for column in hdu.columns:
        column.unit = unit
    hdu.writeto("with_units.fits")
    assert_same_result("with_units.fits")
    assert_same_result(f"no_units.fits --unit '{unit}'")


def test_f_lambda_errors_in_another_unit_and_zero_points_by_band(photometry, assert_same_result):
    flux, error = photometry
    to_f_lambda = np.array(
        [u.nJy.to("erg/(s cm2 AA)", 1, u.spectral_density(load_filter(b, f"sdss2010-{b}").pivot * u.AA)) for b in BANDS]
    )
    build_catalog(BANDS, flux * to_f_lambda, error * to_f_lambda, "erg/(s cm2 AA)").write("lambda.fits")
    assert_same_result("lambda.fits")
    table = build_catalog(BANDS, flux, error)
    table["flux_err_r"] = table["flux_err_r"].to("mJy")
    table.write("mixed.fits")
    assert_same_result("mixed.fits")
    scale = 10 ** (0.4 * (np.array([25, 26, 25, 25, 24]) - 31.4))
    build_catalog(BANDS, flux * scale, error * scale, "count").write("counts.fits")
    assert_same_result("counts.fits --zeropoint 25,g=26,z=24")
    assert_same_result("counts.fits --zeropoint 25,26,25,25,24")


def test_magnitude_systems(photometry, assert_same_result):
    flux, error = photometry
    ab, ab_error = 31.4 - 2.5 * np.log10(flux), 2.5 / np.log(10) * error / flux
    vega = ab - [compute_vega_offset(load_filter(band, f"sdss2010-{band}")) for band in BANDS]
    maggies, b = flux / 10 ** (0.4 * 31.4), np.array([1.4, 0.9, 1.2, 1.8, 7.4]) * 1e-10
    asinh = -2.5 / np.log(10) * (np.arcsinh(maggies / (2 * b)) + np.log(b))
    Table(
        {
            "ab": ab,
            "vega": vega,
            "e": ab_error,
            "asinh": asinh,
            "e2": ab_error * maggies / np.hypot(maggies, 2 * b),
            "shifted": ab - 1,
        }
    ).write("m.fits")
    assert_same_result("m.fits --mag ab --error e")
    assert_same_result("m.fits --mag vega --error e --mag-system vega")
    assert_same_result("m.fits --mag shifted --error e --ab-offset 1")
    assert_same_result("m.fits --mag asinh --error e2 --mag-system asinh")
    assert_same_result("m.fits --mag asinh --error e2 --survey sdss")


def test_extinction(photometry, assert_same_result, cli):
    flux, error = photometry
    ebv = np.random.default_rng(0).uniform(0, 0.2, len(flux))
    extinction = np.outer(ebv, [4, 3, 2, 1.5, 1])
    dimming = 10 ** (-0.4 * extinction)
    build_catalog(BANDS, flux * dimming, error * dimming, ebv=ebv, A=extinction, T=dimming).write("dusty.fits")
    for options in ("--transmission T", "--extinction A", "--ebv ebv --ebv-coefficients 4,3,2,1.5,1"):
        assert_same_result(f"dusty.fits {options}")
    assert "Corrected for extinction with ebv" in cli(f"fit dusty.fits {FAST_FIT} --ebv ebv -o dusty_model.fits")
    assert "--no-extinction" in cli("classify clean.fits -m dusty_model.fits -o r.fits", 1)
    cli("classify clean.fits -m dusty_model.fits --no-extinction -o r.fits")
    cli("classify dusty.fits -m dusty_model.fits -o r2.fits")
    assert np.abs(read_probabilities("r.fits") - read_probabilities("r2.fits")).mean() < 0.01


def test_a_model_remembers_a_unit_only_where_it_applies(photometry, cli):
    flux, error = photometry
    build_catalog(BANDS, flux / 1e3, error / 1e3, "Jy").write("mislabelled.fits")
    cli(f"fit mislabelled.fits {FAST_FIT} --unit uJy -o m.fits")
    for name in ("mislabelled", "clean"):
        cli(f"classify {name}.fits -m m.fits -o {name}_result.fits")
    np.testing.assert_allclose(
        read_probabilities("mislabelled_result.fits"), read_probabilities("clean_result.fits"), atol=1e-4
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace(",", ";").replace(".", ","), "decimal point"),
        (lambda text: text[:-60], "cells"),
        (lambda text: "", "empty"),
    ],
)
def test_ambiguous_text_is_refused(photometry, cli, change, message):
    build_catalog(BANDS, *photometry).write("plain.csv")
    Path("saved.csv").write_text(change(Path("plain.csv").read_text()))
    assert message in cli("classify saved.csv --unit nJy -m model.fits -o r.fits", 1)


def test_the_only_table_with_the_columns_is_taken(photometry, assert_same_result, cli):
    flux, error = photometry
    good, other = fits.table_to_hdu(build_catalog(BANDS, flux, error)), fits.table_to_hdu(Table({"x": [1]}))
    good.name = "GOOD"
    fits.HDUList([fits.PrimaryHDU(), other, good]).writeto("one.fits")
    fits.HDUList([fits.PrimaryHDU(), other, good, fits.BinTableHDU(good.data[:5], name="FEW")]).writeto("two.fits")
    assert_same_result("one.fits")
    assert "2 GOOD, 3 FEW" in cli("classify two.fits -m model.fits -o r.fits", 1)
    assert_same_result("two.fits --table good")
    assert_same_result("two.fits --table 2")


@pytest.mark.parametrize(
    ("name", "write_options"),
    [("k.fits", {}), ("k.parquet", {}), ("k.h5", {"path": "t", "serialize_meta": True}), ("k.ecsv", {})],
)
def test_kept_columns_are_unchanged(cli, sample, name, write_options):
    kept = Table(
        {
            "big": np.array([2**63 - 1, 1237666339187720226, -5]),
            "unsigned": np.array([2**64 - 1, 0, 7], "u8"),
            "short": np.array([65535, 0, 7], "u2"),
            "single": np.array([0.1, np.inf, 3], "f4") * u.deg,
            "truth": [True, False, True],
            "words": ["a b", "it's", "longer words"],
            "vector": np.arange(6.0).reshape(3, 2),
            "gaps": MaskedColumn([1, 2, 3], mask=[False, True, False]),
            "row": [7, 8, 9],
        }
    )
    Table([*sample[:3].columns.values(), *kept.columns.values()]).write(name, **write_options)
    cli(f"classify {name} -m model.fits --keep {','.join(kept.colnames).upper()} -o r.fits")
    result = Table.read("r.fits", 1, character_as_bytes=False)
    assert result["ROW"].tolist() == [0, 1, 2] and result["single"].unit == u.deg
    result.rename_column("INPUT_ROW", "row")
    for column in kept.itercols():
        assert result[column.name].tolist() == column.tolist()
        assert result[column.name].dtype.newbyteorder("=") == column.dtype
    verify_fits("r.fits")


def test_spectra_in_vector_columns(cli):
    rng, pixels = np.random.default_rng(0), np.linspace(0, 1, 500)
    templates = 1 + 0.3 * np.sin(np.outer([20, 21, 50, 51], pixels))
    Table({"CLASS": list("aabb"), "FLUX": templates}).write("spectra_library.fits")
    template_indices = rng.integers(4, size=60)
    flux = templates[template_indices] * rng.uniform(5, 10, (60, 1)) + rng.normal(size=(60, 500))
    table = Table({"flux": flux, "ivar": 1.0 * (rng.random(flux.shape) > 0.1)}, units={"flux": "1e-17 erg/(s cm2 AA)"})
    table.write("spectra.fits")
    for options in ("", "--plain --amplitude gamma:2,4"):
        cli(f"fit spectra.fits -t spectra_library.fits --flux flux --ivar ivar {options} -o m.fits")
        cli("classify spectra.fits -m m.fits -o r.fits")
        assert read_table("r.fits")["TEMPLATE"].tolist() == template_indices.tolist()
    cli("templates --from-model m.fits -o again.fits")
    cli("inspect m.fits --row 3 --plot row.png")
    verify_fits("m.fits", "r.fits", "again.fits")
