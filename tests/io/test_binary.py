"""FITS, HDF5 and Parquet files as other programs write them."""

import datetime
import decimal
import gzip
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.io import fits
from astropy.table import Table as AstropyTable

from discclass.errors import DiscclassError
from discclass.io.source import open_table, open_tables
from discclass.io.table import translate_read_errors
from tests.io.helpers import read_columns


@pytest.fixture(autouse=True)
def work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_fits(*columns, **cards):
    """Write t.fits, and then set `cards` in the header of its table without astropy's checks."""
    fits.BinTableHDU.from_columns(columns).writeto("t.fits")
    with Path("t.fits").open("r+b") as file:
        file.seek(2880)
        header = fits.Header.fromfile(file)
        data = file.read()
        header.update(cards)
        file.seek(2880)
        file.write(header.tostring().encode() + data)


def test_fits_scaled_and_null_values_match_astropy():
    write_fits(
        fits.Column("scaled", "I", array=np.array([1, -5, 7], "i2")),
        fits.Column("nulled", "J", null=-1, array=[3, -1, 5]),
        fits.Column("bits", "11X", array=np.eye(3, 11, dtype=bool)),
        fits.Column("cube", "6E", dim="(3,2)", array=np.arange(18).reshape(3, 2, 3)),
        fits.Column("words", "4A", dim="(2,2)", array=[["ab", "c"]] * 3),
        TSCAL1=0.5,
        TZERO1=10,
    )
    expected = AstropyTable.read("t.fits", character_as_bytes=False)
    assert read_columns("t.fits") == {name: expected[name].tolist() for name in expected.colnames}


def test_fits_text_ends_at_a_nul():
    write_fits(fits.Column("name", "8A", array=np.array([b"ab\0junk", b"c \0d", b"\0x", b"complete"])))
    assert read_columns("t.fits") == {"name": ["ab", "c", "", "complete"]}


def test_fits_variable_length_columns():
    rows = [[1, 2, 3], [], [4]]
    write_fits(
        fits.Column("epochs", "PJ()", array=np.array([np.array(row, "i4") for row in rows], object)),
        fits.Column("times", "QD()", array=np.array([np.array(row, float) for row in rows], object)),
        fits.Column("note", "PA()", array=np.array(["abc", "", "d"], object)),
    )
    assert read_columns("t.fits") == {"epochs": rows, "times": rows, "note": ["abc", "", "d"]}
    table = open_table("t.fits")
    assert table.columns["epochs"].is_variable_length and table.columns["epochs"].dtype == np.int32
    with pytest.raises(DiscclassError, match="variable-length"):
        table.get_field("times")


def test_fits_repeated_and_missing_names_do_not_matter():
    columns = [fits.Column(name, "E", array=[index]) for index, name in enumerate("abcd")]
    write_fits(*columns, TTYPE2="a", TTYPE3="")
    assert read_columns("t.fits", ["a_2", "col3", "d"]) == {"a_2": [1], "col3": [2], "d": [3]}


def test_fits_with_more_than_999_columns():
    """As TOPCAT writes them: column 999 is a container of the rest."""
    cards = [("XTENSION", "BINTABLE"), ("BITPIX", 8), ("NAXIS", 2), ("NAXIS1", 2002), ("NAXIS2", 2), ("PCOUNT", 0)]
    cards += [("GCOUNT", 1), ("TFIELDS", 999), ("XT_ICOL", 999), ("XT_NCOL", 1001), ("TFORM999", "6B")]
    for number in range(1, 1002):
        prefix = "HIERARCH XT " if number >= 999 else ""
        cards += [(f"{prefix}TTYPE{number}", f"c{number}"), (f"{prefix}TFORM{number}", "I")]
    headers = fits.PrimaryHDU().header.tostring() + fits.Header(cards).tostring()
    with Path("t.fits").open("wb") as file:
        file.write(headers.encode() + np.arange(2002, dtype=">i2").tobytes().ljust(5760, b"\0"))
    assert read_columns("t.fits", ["c1", "c1001"]) == {"c1": [0, 1001], "c1001": [1000, 2001]}


def test_fits_tile_compressed_table_is_refused_by_name():
    column = fits.Column("f", "QB()", array=np.array([np.zeros(5, "u1")], object))
    write_fits(column, ZTABLE=True, ZNAXIS1=4, ZNAXIS2=100, ZFORM1="1E", ZCTYP1="GZIP_2")
    with pytest.raises(DiscclassError, match=r"tile-compressed.*funpack"):
        read_columns("t.fits")


def test_colfits_is_told_from_one_row_of_vectors():
    columns = {"name": ["a", "bc", "d"], "f": [1.0, 2, 3], "e": [4.0, 5, 6], "v": [[1, 2], [3, 4], [5, 6]]}
    AstropyTable({name: [values] for name, values in columns.items()}).write("columns.fits")
    assert read_columns("columns.fits") == columns
    assert open_table("columns.fits").read(["v"], 1, 2)["v"].tolist() == [[3, 4]]
    AstropyTable({"f": [columns["f"]], "e": [columns["e"]]}).write("row.fits")
    assert read_columns("row.fits")["f"] == [columns["f"]]


def test_hdf5_user_block_attributes_and_unusual_columns():
    with h5py.File("t.h5", "w", userblock_size=1024) as file:
        file.attrs["origin"], file["t/f"], file["t/note"] = "test", [1.5, 2.5], ["é", "b"]
        file["t/f"].attrs["units"] = "uJy"
        file["t/link"], file["t/scalar"] = h5py.SoftLink("/nowhere"), 3
        file.create_dataset("t/references", (2,), h5py.ref_dtype)
        epochs = file.create_dataset("t/epochs", (2,), h5py.vlen_dtype("i4"))
        epochs[0] = [1, 2, 3]
    assert read_columns("t.h5") == {"epochs": [[1, 2, 3], []], "f": [1.5, 2.5], "note": ["é", "b"]}
    table = open_table("t.h5")
    assert (table.columns["f"].unit, table.metadata) == ("uJy", {"origin": "test"})


@pytest.mark.parametrize("mode", ["r", "r+"])
def test_hdf5_file_that_is_open_in_this_process(mode):
    AstropyTable({"f": [1.5]}).write("t.h5", path="t")
    with h5py.File("t.h5", mode) as file:
        assert read_columns("t.h5") == {"f": [1.5]}
        assert file["t"]["f"].tolist() == [1.5]


def test_hdf5_pandas_frames():
    with h5py.File("fixed.h5", "w") as file:
        frame = file.create_group("frame")
        frame.attrs.update(pandas_type="frame", nblocks=2)
        frame["axis0"], frame["axis1"] = np.array(["f", "note", "e"], "S"), [7, 8]
        frame["axis1"].attrs["name"] = "id"
        frame["block0_items"], frame["block0_values"] = np.array(["f", "e"], "S"), [[1.5, 0.1], [2.5, 0.2]]
        frame["block1_items"] = np.array(["note"], "S")
        frame.create_dataset("block1_values", (1,), h5py.vlen_dtype("u1"))
    assert read_columns("fixed.h5", ["id", "f", "e"]) == {"id": [7, 8], "f": [1.5, 2.5], "e": [0.1, 0.2]}
    with pytest.raises(DiscclassError, match="column note as a Python pickle"):
        read_columns("fixed.h5")
    with h5py.File("table.h5", "w") as file:
        file["frame/table"] = np.zeros(2, [("index", "i8"), ("values_block_0", "f8", 2)])
        file["frame/table"].attrs["values_block_0_kind"] = "(lp0\nVf\np1\naVe\np2\na."
    with pytest.raises(DiscclassError, match=r"pandas.*pickle"):
        read_columns("table.h5")


def test_hdf5_booleans_of_pytables():
    record_type = h5py.h5t.create(h5py.h5t.COMPOUND, 9)
    record_type.insert(b"f", 0, h5py.h5t.IEEE_F64LE)
    record_type.insert(b"flag", 8, h5py.h5t.STD_B8BE)
    records, space = np.array([(1.5, 1), (2.5, 0)], "<f8,u1"), h5py.h5s.create_simple((2,))
    with h5py.File("t.h5", "w") as file:
        h5py.h5d.create(file.id, b"t", record_type, space).write(space, space, records, record_type)
    assert read_columns("t.h5") == {"f": [1.5, 2.5], "flag": [1, 0]}


def test_hdf5_filter_that_is_not_installed_is_named():
    with h5py.File("t.h5", "w") as file:
        dataset = file.create_dataset("f", (2,), "f8", chunks=(2,), compression=32001, allow_unknown_filter=True)
        dataset.id.write_direct_chunk((0,), b"compressed")
    with pytest.raises(DiscclassError, match="filter 32001, which is not installed"):
        read_columns("t.h5")


def test_parquet_reads_any_range_in_any_order():
    values = np.arange(200_000)
    pq.write_table(
        pa.table({"n": values, "odd": pa.array(values, mask=values % 2 == 0)}), "t.pq", row_group_size=90_000
    )
    table = open_table("t.pq")
    for start in (0, 40_000, 30_000, 199_990, 5, 85_000):
        block = table.read(["n", "odd"], start, start + 50_000)
        np.testing.assert_array_equal(block["n"], values[start : start + 50_000])
        np.testing.assert_array_equal(block["odd"].mask, block["n"] % 2 == 0)


def test_parquet_and_arrow_columns_of_every_type():
    cases = {
        "struct": (pa.array([{"a": 1, "b": [2]}, None]), ['{"a": 1, "b": [2]}', None]),
        "struct.a": (pa.array([1.5, None], pa.float16()), [1.5, None]),
        "map": (pa.array([[("k", 1)], []], pa.map_(pa.string(), pa.int8())), ['[["k", 1]]', "[]"]),
        "date": (pa.array([datetime.date(2020, 1, 2), None]), ["2020-01-02", None]),
        "decimal": (pa.array([decimal.Decimal("1.5"), None]), [1.5, None]),
        "long_id": (pa.array([decimal.Decimal(10**19 + 1), None]), [str(10**19 + 1), None]),
        "category": (pa.array(["a", None]).dictionary_encode(), ["a", None]),
        "view": (pa.array(["a", None], pa.string_view()), ["a", None]),
        "flag": (pa.array([True, None]), [True, None]),
        "nothing": (pa.nulls(2), [None, None]),
        "vector": (pa.array([None, [1, None]]), [[None, None], [1, None]]),
        "tensor": (pa.FixedShapeTensorArray.from_numpy_ndarray(np.eye(2)), [[1, 0], [0, 1]]),
        "matrix": (pa.array([[[1, 2], [3, 4]]] * 2), [[[1, 2], [3, 4]]] * 2),
        "ragged": (pa.array([[1.5], [2.5, 3.5]]), [[1.5], [2.5, 3.5]]),
        "nested_ragged": (pa.array([[["a"], []], [["b", "c"]]]), [["a"], ["b", "c"]]),
    }
    table = pa.table({name: values for name, (values, _) in cases.items()}, metadata={"origin": "test"})
    pq.write_table(table, "t.pq")
    expected = {name: values for name, (_, values) in cases.items()}
    assert read_columns("t.pq") == read_columns(table) == expected
    assert open_table("t.pq").metadata == {"origin": "test"}


def test_parquet_list_that_varies_only_late_is_variable_length():
    rows = [[1.0, 2.0]] * 1000 + [[3.0]]
    pq.write_table(pa.table({"epochs": rows}), "t.pq")
    assert read_columns("t.pq") == {"epochs": rows}


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4"])
@pytest.mark.parametrize("write_statistics", [True, False])
def test_the_null_of_an_integer_column_is_none_of_its_values(dtype, write_statistics):
    values = [np.iinfo(dtype).min, None, np.iinfo(dtype).max]
    table = pa.table({"n": pa.array(values, pa.from_numpy_dtype(np.dtype(dtype)))})
    pq.write_table(table, "t.pq", write_statistics=write_statistics)
    for catalog in ("t.pq", table):
        assert read_columns(catalog) == {"n": values}
        assert open_table(catalog).columns["n"].null not in values


def test_voparquet_units():
    votable = """<VOTABLE xmlns="http://www.ivoa.net/xml/VOTable/v1.3"><RESOURCE><TABLE>
        <FIELD name="id" datatype="long"/><FIELD name="f" datatype="double" unit="uJy"/></TABLE></RESOURCE></VOTABLE>"""
    pq.write_table(pa.table({"id": [1], "f": [1.5]}, metadata={"IVOA.VOTable-Parquet.content": votable}), "t.pq")
    assert [column.unit for column in open_table("t.pq").columns.values()] == ["", "uJy"]


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
def test_reading_with_arrow_starts_no_thread():
    table = AstropyTable({"f": [1.5, 2.5], "note": ["a", "b"]})
    table.write("t.parquet")
    table.write("t.csv")
    script = """if True:
        import os, pyarrow, numpy
        from discclass.io.source import open_table
        threads = set(os.listdir("/proc/self/task"))
        for path in ("t.parquet", "t.csv", "."):
            open_table(path).read(["f", "note"])
        assert set(os.listdir("/proc/self/task")) == threads
    """
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.fits", {}),
        ("t.h5", {"path": "t", "serialize_meta": True}),
        ("t.parquet", {}),
        ("t.ecsv", {}),
        ("t.xml", {"format": "votable"}),
    ],
)
def test_damaged_files_raise_only_our_error(tmp_path, name, options):
    AstropyTable({"f": np.arange(50.0), "n": np.ma.masked_equal(np.arange(50), 3), "s": ["ab"] * 50}).write(
        name, **options
    )
    data, rng, refused_count = (tmp_path / name).read_bytes(), np.random.default_rng(0), 0
    # The HDF5 library itself can crash on arbitrary bytes, so those files are only truncated.
    for offset in rng.integers(8, len(data), 30):
        overwritten = data[:offset] + rng.choice([b"\0\0\0", b"9'=", b"\xff x"]).ljust(3, b"\0") + data[offset + 3 :]
        for content in [data[:offset]] if name == "t.h5" else [data[:offset], overwritten]:
            (tmp_path / "damaged").write_bytes(content)
            try:
                for table in open_tables("damaged"):
                    table.read(table.columns)
            except DiscclassError:
                refused_count += 1
    assert refused_count >= 10
    (tmp_path / "compressed").write_bytes(gzip.compress(data))
    assert read_columns("compressed") == read_columns(name)


@pytest.mark.parametrize("error_type", [TypeError, ValueError, KeyError])
def test_our_own_errors_are_not_blamed_on_the_file(tmp_path, error_type):
    with pytest.raises(error_type), translate_read_errors(tmp_path):
        raise error_type
