from dataclasses import fields

import numpy as np
import pytest
from astropy.table import Table

import discclass
from discclass.errors import DiscclassError
from discclass.library.empirical import build_shared_templates
from tests.helpers import ROOT, verify_fits


def test_a_saved_library_is_read_back_whole(tmp_path):
    library = discclass.synthetic_library({"g": "sdss2010-g", "W2": "wise_w2"}, ["star", "qso"])
    discclass.save(library, tmp_path / "library.fits")
    loaded = discclass.load_library(tmp_path / "library.fits")
    for name in (field.name for field in fields(library) if field.name != "filters"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(library, name))
    assert [curve.pivot for curve in loaded.filters] == [curve.pivot for curve in library.filters]
    assert repr(loaded) == "<Library of 414 templates (207 star, 207 qso) in bands g, W2>"
    verify_fits(tmp_path / "library.fits")


def test_a_format_1_library_has_flags_from_its_class_names():
    library = discclass.load_library(ROOT / "tests/products/format_1/library.fits")
    np.testing.assert_array_equal(library.extragalactic, library.classes != "star")
    assert np.isnan(library.sky_density).all() and (library.types == "").all()


@pytest.mark.parametrize("suffix", ["csv", "fits", "parquet"])
def test_a_table_from_another_program_is_a_library(tmp_path, suffix):
    columns = {"Class": ["Star", "AGN"], "type": ["Dwarf", "blazar"], "Point_Source": [False, True]}
    Table(columns | {"G": [1.0, 2.0], "R": [3.0, 4.0]}).write(tmp_path / f"other.{suffix}")
    library = discclass.load_library(tmp_path / f"other.{suffix}")
    assert (library.bands, library.class_names) == (["G", "R"], ["star", "agn"])
    assert library.types.tolist() == ["dwarf", "blazar"] and library.flux.tolist() == [[1, 3], [2, 4]]
    np.testing.assert_array_equal([library.point_source, library.extragalactic], [[0, 1], [0, np.nan]])


@pytest.mark.parametrize(("column", "value"), [("POINT_SOURCE", 2), ("SKY_DENSITY", -1)])
def test_impossible_metadata_is_refused(tmp_path, column, value):
    Table({"CLASS": ["a"], column: [value], "g": [1.0]}).write(tmp_path / "bad.csv")
    with pytest.raises(DiscclassError, match=column):
        discclass.load_library(tmp_path / "bad.csv")


def test_empirical_templates_are_cluster_means_with_noise(run_command):
    rng = np.random.default_rng(0)
    labels, ratio = np.repeat(["a", "b"], [300, 100]), np.repeat([0.5, 2], [300, 100])
    flux = np.c_[np.ones(400), ratio] * rng.uniform(500, 1000, (400, 1)) + rng.normal(0, 5, (400, 2))
    columns = {"flux_x": flux[:, 0], "flux_y": flux[:, 1], "flux_err_x": [5.0] * 400, "flux_err_y": [5.0] * 400}
    Table(columns | {"class": labels}).write("rows.csv")
    run_command("templates --from-catalog rows.csv --label class --bands x,y --unit nJy --size 10 -o empirical.fits")
    library = discclass.load_library("empirical.fits")
    assert len(library) <= 20 and (library.error > 0).all()
    assert [library.weight[library.classes == name].sum() for name in "ab"] == [300, 100]
    np.testing.assert_allclose(
        library.flux[:, 1] / library.flux[:, 0], np.where(library.classes == "a", 0.5, 2), rtol=0.05
    )


def test_a_library_from_a_model_has_its_corrected_fluxes(run_command):
    path = ROOT / "tests/products/format_1/model.fits"
    run_command(f"templates --from-model {path} --classes star -o corrected.fits")
    templates = Table.read(path, "TEMPLATES")
    expected = templates["FLUX"][templates["CLASS"] == "star"]
    np.testing.assert_allclose(discclass.load_library("corrected.fits").flux, expected, rtol=1e-6)


def test_classes_share_cluster_centres_only_where_they_overlap():
    rng = np.random.default_rng(0)
    # The flux ratio of class a spans 1 to 2, and that of the rarer class b spans 1.5 to 3.
    ratio, labels = np.r_[rng.uniform(1, 2, 12_000), rng.uniform(1.5, 3, 1500)], np.repeat(["a", "b"], [12_000, 1500])
    flux = 1000 * np.c_[np.ones(len(ratio)), ratio]
    a, b = build_shared_templates(labels, ["x", "y"], flux, np.ones_like(flux), 0)
    ratio_a, ratio_b = (library.flux[:, 1] / library.flux[:, 0] for library in (a, b))
    assert ratio_a.max() < 2.05 and ratio_b.min() > 1.45 and np.sum(ratio_b > 2) > 100
    assert np.isin(ratio_b[ratio_b < 1.98], ratio_a).all()
    np.testing.assert_allclose([a.weight.sum(), b.weight.sum()], [12_000, 1500], rtol=0.05)
