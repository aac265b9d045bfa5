"""A property test: a random table gives the same rows, P and kept values through every library and format."""

import csv
import datetime
import warnings
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from astropy.table import MaskedColumn
from astropy.table import Table as AstropyTable

import discclass
from discclass.catalog.layout import Layout
from tests.helpers import BANDS
from tests.io.helpers import to_lists

ODD_NAMES = ["3.6", "a b", "S/N", "g-r", "[Fe/H]", "#", "x,y", "nan", "z.1", "a;b"]
WORDS = ["NGC 1275", "a,b", "NA", "x;y|z", 'the "core"', "007", "it's", "10.10", "#1"]


def create_columns(rng, sample):
    """Return the photometry and the columns to keep, as masked arrays with gaps."""
    rows = sample[rng.choice(len(sample), rng.integers(3, 40), replace=False)]
    count = len(rows)

    def add_gaps(values):
        return np.ma.array(values, mask=np.append(False, rng.random(count - 1) < 0.25))

    photometry = {
        prefix + band: add_gaps(np.asarray(rows[prefix + band], float))
        for band in BANDS
        for prefix in ("flux_", "flux_err_")
    }
    kept = {
        "objid": add_gaps(rng.integers(2**60, 2**63, count)),
        "quality": add_gaps(rng.choice(np.array([0, 255, 63], "u1"), count)),
        "depth": add_gaps(rng.normal(size=count)),
        "name": add_gaps(np.append("first", rng.choice(WORDS, count - 1))),
    }
    return photometry, kept


def create_unused_columns(rng, count):
    """Return scalar columns with odd names, and columns of types that only some formats have."""
    kinds = [rng.random(count) < 0.5, rng.choice(WORDS, count), rng.normal(size=count), np.full(count, np.nan)]
    scalars = dict(zip(rng.choice(ODD_NAMES, len(kinds), replace=False).tolist(), kinds, strict=True))
    exotic = {
        "epochs": [list(range(length + 1)) for length in rng.integers(4, size=count)],
        "date": [datetime.date(2020, 1, day) for day in rng.integers(1, 28, count)],
        "record": [{"a": index} for index in range(count)],
        "remark": ["two\nlines, é"] * count,
    }
    return scalars, exotic


def write_hdf5_group(columns, path):
    with h5py.File(path, "w") as file:
        for name, values in columns.items():
            group_name = name.replace("/", "_")
            file[f"t/{group_name}"] = np.ma.getdata(values).astype("S" if values.dtype.kind == "U" else values.dtype)
            file[f"t/{group_name}.mask"] = np.ma.getmaskarray(values)


def write_directory(table, path):
    for part, start in enumerate(range(0, len(table), 3)):
        Path(path, f"part={part}").mkdir(parents=True)
        pq.write_table(table[start : start + 3], Path(path, f"part={part}", "0.parquet"))


def generate_catalogs(columns, exotic):
    """Yield a label and a catalogue, for each way to pass or write the columns."""
    astropy_table = AstropyTable({name: MaskedColumn(values) for name, values in columns.items()})
    astropy_table["quality"].fill_value = 7  # astropy writes it as the null of FITS, even if a row has that value
    # Where whitespace separates the cells, a line that starts with # is a comment.
    numbered_table = AstropyTable({"number": np.arange(len(astropy_table)), **astropy_table.columns})
    arrow_table = pa.table({name: pa.array(values) for name, values in (columns | exotic).items()})
    frame = arrow_table.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype(), pa.uint8(): pd.UInt8Dtype()}.get)
    yield from {"dict": columns | exotic, "astropy": astropy_table, "arrow": arrow_table, "pandas": frame}.items()
    writers = {
        "astropy.fits": astropy_table.write,
        "astropy.fits.gz": astropy_table.write,
        "astropy.h5": partial(astropy_table.write, path="t", serialize_meta=True),
        "astropy.parquet": astropy_table.write,
        "astropy.ecsv": astropy_table.write,
        "astropy.comma.ecsv": partial(astropy_table.write, delimiter=","),
        "astropy.csv": astropy_table.write,
        "astropy.tsv": partial(astropy_table.write, format="ascii.tab"),
        "astropy.txt": partial(numbered_table.write, format="ascii.commented_header"),
        "astropy.xml": partial(astropy_table.write, format="votable"),
        "pandas.csv": frame.to_csv,
        "pandas.csv.bz2": partial(frame.to_csv, index=False, na_rep="nan"),
        "pandas.csv.xz": partial(frame.to_csv, sep=";", quoting=csv.QUOTE_NONNUMERIC),
        "pandas.tsv": partial(frame.to_csv, sep="\t", index_label=False, lineterminator="\r\n"),
        "pandas.parquet": frame.to_parquet,
        "arrow.csv": partial(pyarrow.csv.write_csv, arrow_table.drop_columns(["epochs", "record"])),
        "arrow.parquet": partial(pq.write_table, arrow_table, row_group_size=7),
        "arrow.directory": partial(write_directory, arrow_table),
        "h5py.h5": partial(write_hdf5_group, columns),
    }
    for name, write in writers.items():
        with warnings.catch_warnings(action="ignore"):
            write(name)
        yield name, name


def normalize_missing(values):
    """Formats spell a gap in text or floats as empty text or NaN."""
    return [None if value in ("", "nan") or value != value else value for value in to_lists(values)]


@pytest.mark.parametrize("seed", range(2))
def test_every_route_gives_the_same_result(cli, sample, seed):
    rng = np.random.default_rng(seed)
    photometry, kept = create_columns(rng, sample)
    unused, exotic = create_unused_columns(rng, len(kept["name"]))
    columns = list((photometry | kept | unused).items())
    columns = dict(columns[index] for index in rng.permutation(len(columns)))
    library = AstropyTable.read("library.fits", 1)[::100]
    library.write("small_library.fits")
    cli("fit catalog.fits -t small_library.fits --sample 100 --plain --allow-unconverged -o small_model.fits")
    model = discclass.load_model("small_model.fits")
    classify = partial(
        discclass.classify, model=model, layout=Layout(unit="nJy"), execution=discclass.Execution(jobs=1)
    )
    expected = classify({name: values.filled(np.nan) for name, values in photometry.items()})
    for label, catalog in generate_catalogs(columns, exotic):
        classify(catalog, output="result.fits", keep=list(kept), overwrite=True)
        result = AstropyTable.read("result.fits", 1)
        for name in expected.colnames:
            if name in ("ROW", "NBANDS") or name.startswith("P_"):
                np.testing.assert_allclose(result[name], expected[name], atol=1e-6, err_msg=f"{label}: {name}")
        for name, values in kept.items():
            assert normalize_missing(result[name]) == normalize_missing(values), f"{label}: {name}"
