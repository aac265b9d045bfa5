"""The files that surveys and other tools write."""

import shlex

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.io import ascii, fits, votable
from astropy.table import Table

import discclass
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.catalog.surveys import get_survey
from discclass.catalog.values import ValueKind
from discclass.io.source import open_table
from discclass.library.reading import load_filter
from tests.catalog.tables import convert_table
from tests.helpers import read_probabilities, read_table

pytestmark = pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyWarning")

REFERENCE_READERS = {
    "sweep-320m005-330p000.fits": lambda path: Table(fits.getdata(path)),
    "photoObj-001000-1-0100.fits": lambda path: Table(fits.getdata(path)),
    "GAIA-DR1_1334+3754_r46.cat": lambda path: Table(fits.getdata(path, 2)),
    "sdss_310.csv": lambda path: ascii.read(path, format="csv", comment="#"),
    "match_alh2.csv": lambda path: ascii.read(path, format="csv"),
    "test_dc2_training_9816.hdf5": lambda path: Table(
        {name: data[:] for name, data in h5py.File(path, locking=False)["photometry"].items()}
    ),
    "rubin_dm_dc2_example.pq": lambda path: Table(
        {name: np.array(data) for name, data in pq.read_table(path).to_pydict().items()}
    ),
    "hdfn_fs99_eazy.cat": lambda path: ascii.read(path, format="commented_header"),
    "bd24.in": lambda path: ascii.read(path, format="no_header"),
    "1712337806100O-result.ecsv": Table.read,
    "sextractor3.dat": lambda path: ascii.read(path, format="sextractor"),
    "kang2010.xml": lambda path: votable.parse_single_table(path).to_table(use_names_over_ids=True),
    "viz.xml": lambda path: votable.parse(path).get_table_by_index(1).to_table(use_names_over_ids=True),
}
TABLES = {"GAIA-DR1_1334+3754_r46.cat": "2", "viz.xml": "2"}


@pytest.mark.parametrize("name", REFERENCE_READERS)
def test_values_match_a_direct_read(shared, name):
    table, expected = (
        open_table(shared / "formats" / name, TABLES.get(name)),
        REFERENCE_READERS[name](shared / "formats" / name),
    )
    assert table.length == len(expected) and list(table.columns) == expected.colnames
    for column, actual in table.read(table.columns).items():
        mask = np.ma.getmaskarray(expected[column])
        np.testing.assert_array_equal(np.ma.getmaskarray(actual), mask)
        unmasked = np.asarray(expected[column])[~mask]
        if actual.dtype.kind == "S":
            unmasked = np.strings.rstrip(np.strings.encode(unmasked.astype(str)))
        np.testing.assert_array_equal(np.ma.getdata(actual)[~mask], unmasked)


@pytest.mark.parametrize(
    ("name", "expected", "has_limits"),
    [
        ("formats/sweep-320m005-330p000.fits", "--survey legacy", False),
        ("formats/photoObj-001000-1-0100.fits", "--survey sdss", False),
        ("formats/sdss_310.csv", "--survey sdss", False),
        ("formats/test_dc2_training_9816.hdf5", "--survey lsst", True),
        ("formats/rubin_dm_dc2_example.pq", "--survey lsst", False),
        ("formats/1712337806100O-result.ecsv", "--survey gaia", False),
        ("formats/hdfn_fs99_eazy.cat", "--flux 'f_{band}' --error 'e_{band}' --zeropoint MAG", False),
        ("formats/match_alh2.csv", "--mag '{band}' --error 'e_{band}' -o", True),
        ("formats/bd24.in", "--mag 2,4,6,8,10,12,14,16,18,20 --error 3,5,7,9,11,13,15,17,19,21", True),
        ("formats/kang2010.xml", "--mag '{band}mag' --mag-system vega --default-error", False),
        ("surveys/sdss_gaia.fits", "--survey sdss --parallax parallax", False),
        ("surveys/red_sources.fits", "--error 'mag_err_{band}' -o", False),
        ("surveys/combo17.fits", "--flux 'flux_{band}' --error 'flux_err_{band}' -o", False),
    ],
)
def test_the_suggested_options_read_the_file(shared, name, expected, has_limits):
    summary, table = discclass.describe(shared / name), open_table(shared / name)
    assert expected in summary["commands"][-1]
    words = shlex.split(summary["commands"][-1].replace("MAG", "25"))[3:]
    options = {flag[2:].replace("-", "_"): value for flag, value in zip(words[::2], words[1::2], strict=True)}
    layout = Layout.from_record(options | {"default_error": float(options.get("default_error", 0)) or None})
    bands = summary["photometry"]["bands"]
    curves = get_survey(layout.survey or "2mass", table).filters
    filters = [load_filter(band, curves[band]) for band in bands] if set(bands) <= set(curves) else []
    batch = convert_table(table, layout, Target(bands, filters, "nJy")).batch
    assert np.mean(batch.usable_count > 1) > 0.3
    assert batch.kind_counts[:, ValueKind.NON_DETECTION].any() == has_limits


def test_the_gaia_archive_file_needs_only_its_preset(cli, shared):
    path = shared / "formats/1712337806100O-result.ecsv"
    cli(f"fit {path} --survey gaia -o m.fits")
    cli(f"classify {path} -m m.fits -o r.fits")
    assert discclass.load_model("m.fits").layout.proper_motion == "pmra,pmdec"
    assert read_table("r.fits").colnames[:3] == ["source_id", "ra", "dec"]
    np.testing.assert_allclose(read_probabilities("r.fits").sum(1), 1, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "message"),
    [("GAIA-DR1_1334+3754_r46.cat", "one band"), ("sextractor3.dat", "one band"), ("viz.xml", "--table")],
)
def test_files_without_colours_are_told_so(cli, shared, name, message):
    assert message in cli(f"inspect {shared / 'formats' / name}")


@pytest.mark.parametrize(
    ("name", "options", "reference"),
    [
        *[
            (f"flux_sentinel_{value}.csv", "--unit uJy", "u_missing")
            for value in ("1e20", "minus_100", "minus_9.999e9")
        ],
        ("magnitude_sentinel_zero.csv", "--mag 'mag_{band}' --mag-system ab", "u_missing"),
        ("limit_letter_u.csv", "--mag 'mag_{band}' --mag-system ab --limit 'qual_{band}'", "u_limit"),
        ("unit_mag_ab.ecsv", "--mag 'mag_{band}'", ""),
    ],
)
def test_placeholders_classify_as_their_references(cli, shared, name, options, reference):
    reference_name = f"reference_{reference}".rstrip("_")
    cli(f"classify {shared}/cases/{reference_name}.csv -m model.fits --unit uJy -o expected.fits")
    cli(f"classify {shared}/cases/{name} -m model.fits {options} -o actual.fits")
    np.testing.assert_array_equal(read_table("actual.fits")["NBANDS"], read_table("expected.fits")["NBANDS"])
    np.testing.assert_allclose(read_probabilities("actual.fits"), read_probabilities("expected.fits"), atol=2e-3)
