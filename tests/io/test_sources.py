"""Tables in memory, directories of Parquet files, and the lifetime of open files."""

import pickle

import astropy.units as u
import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.coordinates import SkyCoord
from astropy.table import MaskedColumn, QTable
from astropy.table import Table as AstropyTable
from astropy.time import Time
from astropy.utils.masked import Masked

from discclass.errors import DiscclassError, UsageError
from discclass.io import dataset
from discclass.io.source import TableSource, open_table, to_sources
from tests.io.helpers import read_columns


def list_open_files(directory):
    return [file.path for file in psutil.Process().open_files() if file.path.startswith(str(directory))]


def write_parquet(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize(
    "table",
    [
        AstropyTable({"f": MaskedColumn([1.5, 0], mask=[False, True], unit="uJy")}),
        QTable({"f": Masked([1.5, 0] * u.uJy, [False, True])}),
        {"f": Masked([1.5, 0] * u.uJy, [False, True])},
        pa.table([[1.5, None]], pa.schema([pa.field("f", pa.float64(), metadata={"unit": "uJy"})])),
    ],
)
def test_units_and_masks_in_memory(table):
    [source] = to_sources(table)
    assert not source.is_file and source.list_files() == []
    assert open_table(source).columns["f"].unit == "uJy"
    assert read_columns(pickle.loads(pickle.dumps(source))) == {"f": [1.5, None]}


def test_dictionary_of_columns():
    columns = {"list": [1, None], "vector": [[1.0, 2.0], [3.0, 4.0]], "ragged": [[1], [2, 3]], "text": ["é", None]}
    assert read_columns(columns) == columns
    arrays = {
        "swapped": np.array([1, 2], ">i4"),
        "matrix": np.ma.masked_equal(np.eye(2), 0),
        "rows": [np.array([1.0, 2.0]), np.ma.masked_equal([3.0, 4.0], 4)],
        "cells": [1.5, np.ma.masked],
        "matrices": [np.eye(2), np.eye(2)],
        "quantities": [1 * u.Jy, 500 * u.mJy],
        "position": SkyCoord([1, 2], [3, 4], unit="deg"),
        "time": Time([58000.0, 58001.0], format="mjd"),
        "mixed": [{}, 3],
    }
    assert read_columns(arrays) == {
        "swapped": [1, 2],
        "matrix": [[1, None], [None, 1]],
        "rows": [[1, 2], [3, None]],
        "cells": [1.5, None],
        "matrices": [[[1, 0], [0, 1]]] * 2,
        "quantities": [1, 0.5],
        "position.ra": [1, 2],
        "position.dec": [3, 4],
        "time": [58000, 58001],
        "mixed": ["{}", "3"],
    }


def test_data_frame():
    frame = pd.DataFrame(
        {"n": pd.array([2**62 + 1, None], "Int64"), 3.6: pd.Categorical(["a", None]), "unit": [1.5, 2.5]},
        index=pd.Index([7, 5], name="id"),
    )
    assert read_columns(frame) == {"id": [7, 5], "n": [2**62 + 1, None], "3.6": ["a", None], "unit": [1.5, 2.5]}


def test_reading_cannot_change_the_callers_arrays():
    flux = np.array([1.5, 2.5])
    open_table({"f": flux}).read(["f"])["f"][:] = 0
    assert flux.tolist() == [1.5, 2.5]


def test_several_catalogues_are_labelled_by_position(tmp_path):
    sources = to_sources([{"f": [1]}, tmp_path, pd.DataFrame({"f": [2]})])
    assert list(map(str, sources)) == ["<table 1>", str(tmp_path), "<table 3>"]


@pytest.mark.parametrize(
    ("catalogs", "message"),
    [(3, "not int"), ([], "at least one"), ({"f": [1, 2], "e": [1]}, "e has 1 rows"), ({"f": 1.5}, "single value")],
)
def test_invalid_catalogue_arguments(catalogs, message):
    with pytest.raises(UsageError, match=message):
        to_sources(catalogs)


def test_hive_partitions_are_one_table_in_natural_order(tmp_path):
    write_parquet(tmp_path / "tract=10/field=a%20b/part-0.parquet", f=[4.5], n=[4])
    write_parquet(tmp_path / "tract=2/field=007/part-10.parquet", f=[2.5, 3.5], n=pa.array([2, None], pa.uint8()))
    write_parquet(tmp_path / "tract=2/field=007/part-5.parquet", f=pa.array([], pa.float64()))
    write_parquet(tmp_path / "tract=2/field=007/part-2", f=pa.array([1.5], pa.float32()))
    write_parquet(tmp_path / f"tract={dataset.HIVE_NULL}/field=c/part-0.parquet", f=[5.5], n=[5])
    write_parquet(tmp_path / "_temporary/part-0.parquet", f=[0.0])
    (tmp_path / "README").write_text("not data")
    assert read_columns(tmp_path) == {
        "f": [1.5, 2.5, 3.5, 4.5, 5.5],
        "n": [None, 2, None, 4, 5],
        "tract": [2, 2, 2, 10, None],
        "field": ["007", "007", "007", "a b", "c"],
    }
    assert [path.name for path in TableSource(tmp_path).list_files()[:3]] == [
        "part-2",
        "part-5.parquet",
        "part-10.parquet",
    ]
    excerpt = pickle.loads(pickle.dumps(open_table(tmp_path).create_excerpt(["f"], 2, 4)))
    assert excerpt.read(["f"], 2, 4)["f"].tolist() == [3.5, 4.5]


def test_hats_catalogue_without_its_margins_and_metadata(tmp_path):
    for name in ("main", "margin"):
        write_parquet(tmp_path / name / "dataset/Norder=1/Dir=0/Npix=10.parquet", f=[2.5], Norder=[1])
        write_parquet(tmp_path / name / "dataset/Norder=1/Dir=0/Npix=9.parquet", f=[1.5], Norder=[1])
        for extra in ("dataset/_metadata", "dataset/_common_metadata", "dataset/data_thumbnail.parquet", "s.parquet"):
            write_parquet(tmp_path / name / extra, f=[0.0])
        (tmp_path / name / "hats.properties").write_text("obs_collection=test\n")
    (tmp_path / "collection.properties").write_text("hats_primary_table_url=main\n")
    for directory in (tmp_path, tmp_path / "main", tmp_path / "main/dataset"):
        assert read_columns(directory) == {"f": [1.5, 2.5], "Norder": [1, 1], "Dir": [0, 0]}


def test_columns_that_differ_between_files_matter_only_if_read(tmp_path):
    write_parquet(tmp_path / "1.parquet", f=[1.5], x=[1], id=[2**60 + 1], note=pa.nulls(1), epochs=[[1, 2]])
    write_parquet(tmp_path / "2.parquet", f=[2.5], x=["a"], id=[1.0], note=["b"], epochs=[[3]])
    expected = {"f": [1.5, 2.5], "note": [None, "b"], "epochs": [[1, 2], [3]]}
    assert read_columns(tmp_path, expected) == expected
    for name in ("x", "id"):
        with pytest.raises(DiscclassError, match=f"column {name} differs"):
            read_columns(tmp_path, [name])


def test_a_directory_keeps_few_files_open_and_notices_changes(tmp_path):
    with pytest.raises(DiscclassError, match="without Parquet files"):
        open_table(tmp_path)
    for index in range(20):
        write_parquet(tmp_path / f"{index}.parquet", n=[index])
    with TableSource(tmp_path) as source:
        table = open_table(source)
    assert table.read(["n"])["n"].tolist() == list(range(20))
    assert len(list_open_files(tmp_path)) <= dataset.MAX_OPEN_FILE_COUNT
    write_parquet(tmp_path / "3.parquet", n=[30, 31])
    with pytest.raises(DiscclassError, match=r"3\.parquet changed"):
        table.read(["n"])
    with pytest.raises(DiscclassError, match="changed"):
        open_table(source)


@pytest.mark.parametrize("suffix", ["fits", "h5", "parquet", "csv"])
def test_close_releases_the_file_and_a_change_is_noticed(tmp_path, suffix):
    path, options = tmp_path / f"t.{suffix}", {"path": "t"} if suffix == "h5" else {}
    AstropyTable({"f": [1.5, 2.5]}).write(path, **options)
    with TableSource(path) as source:
        assert read_columns(source) == {"f": [1.5, 2.5]} and list_open_files(tmp_path)
    assert not list_open_files(tmp_path)
    worker_source = pickle.loads(pickle.dumps(source))
    AstropyTable({"f": [3.5, 4.5]}).write(path, overwrite=True, **options)
    for stale_source in (source, worker_source):
        with pytest.raises(DiscclassError, match="changed while it was being read"):
            read_columns(stale_source)
