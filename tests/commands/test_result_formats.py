"""Results in every format and in memory, and the columns that --keep copies into them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy.table import MaskedColumn, Table

import discclass
from discclass.io.writers.text import guard_formula
from discclass.products.result_file import open_result
from tests.commands.pipeline_helpers import (
    BINARY_SUFFIXES,
    SUFFIXES,
    get_probabilities,
    read_result,
    small_products,  # noqa: F401
)
from tests.helpers import verify_fits

TEXT = ["10.10", "étoile 星", 'say "a,b"', "back\\slash", "#1", "two\nlines"]
NULLABLE = {
    "uint8": [0, 255, None, 1, 2, 3],
    "int8": [-128, 127, None, 1, 2, 3],
    "uint16": [0, 65535, None, 32768, 32767, 3],
    "uint32": [0, 2**32 - 1, None, 1, 2, 3],
    "int64": [1237645879551066262, 1237645879551066263, None, -1, 0, 3],
    "uint64": [0, 2**63 - 1, None, 1, 2, 3],
}


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr("discclass.api.tile.MIN_CHUNK_ROWS", 2)


def write_with_columns(sample, **columns):
    """Write six rows of the sample, with more Arrow columns, to in.parquet."""
    sample[:6].write("in.parquet")
    table = pq.read_table("in.parquet")
    for name, values in columns.items():
        table = table.append_column(name, values)
    pq.write_table(table, "in.parquet")


def to_text(column):
    return [cell.decode() if isinstance(cell, bytes) else cell for cell in column.tolist()]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_every_format_holds_the_same_result(cli, sample, suffix):
    sample[:300].write("in.fits")
    cli(f"classify in.fits -m model.fits --keep id,flux_r -o r.{suffix}")
    expected = discclass.classify("in.fits", "model.fits", keep=["id", "flux_r"])
    result = read_result(f"r.{suffix}")
    assert result.colnames == expected.colnames
    np.testing.assert_array_equal(get_probabilities(result), get_probabilities(expected))
    assert [cell or None for cell in to_text(result["CLASS"])] == expected["CLASS"].tolist()
    if suffix != "csv":
        assert (result["flux_r"].unit, result["MEAN_MAG"].unit) == (sample["flux_r"].unit, "mag")
        assert result["NBANDS"].dtype.str[1:] == "i2"
    if suffix not in ("fits", "csv"):
        assert json.loads(result.meta["RECORD"])["record"]["input"][0] == "in.fits"
    if suffix == "parquet":
        assert pd.read_parquet("r.parquet").columns.tolist() == expected.colnames
    if suffix in BINARY_SUFFIXES:
        assert json.loads(cli(f"inspect r.{suffix} --json"))["rows"] == 300


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_input_without_rows_gives_a_result_without_rows(cli, sample, suffix):
    sample[:0].write("in.fits")
    for _ in range(2):
        cli(f"classify in.fits -m model.fits --keep all -o r.{suffix}")
    result = read_result(f"r.{suffix}")
    assert len(result) == 0 and "P_STAR" in result.colnames


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_nullable_integers_read_back_as_they_went_in(cli, sample, suffix):
    write_with_columns(sample, **{name: pa.array(values, name) for name, values in NULLABLE.items()})
    cli(f"classify in.parquet -m model.fits --keep '*int*' -o r.{suffix}")
    result = read_result(f"r.{suffix}")
    assert {name: result[name].tolist() for name in NULLABLE} == NULLABLE


def test_integers_that_fits_cannot_mask_are_kept_as_digits(cli, sample):
    write_with_columns(sample, key=pa.array([0, 2**64 - 1, None, 1, 2, 3], pa.uint64()))
    cli("classify in.parquet -m model.fits --keep key -o r.fits")
    assert to_text(read_result("r.fits")["key"]) == ["0", str(2**64 - 1), "", "1", "2", "3"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_text_can_be_recovered(cli, sample, suffix):
    write_with_columns(sample, name=pa.array(TEXT), path=pa.array(["a\\b"] * 6))
    cli(f"classify in.parquet -m model.fits --keep name,path -o r.{suffix}")
    result = read_result(f"r.{suffix}")
    names = to_text(result["name"])
    if suffix == "fits":
        verify_fits("r.fits")
        names = [name.encode().decode("unicode_escape") for name in names]
        assert to_text(open_result(Path("r.fits")).table.read(["name"])["name"]) == TEXT
    assert names == TEXT and to_text(result["path"]) == ["a\\b"] * 6


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_arrays_are_kept(cli, sample, suffix):
    columns = {
        "epochs": [[1.5], [], [2.5, 3.25], [4.0], [5.0, 6.0, 7.0], [8.0]],
        "counts": [[1, 2], [3], [], [65535], [4], [5]],
        "pair": [[index, -index] for index in range(6)],
    }
    write_with_columns(
        sample,
        epochs=pa.array(columns["epochs"]),
        counts=pa.array(columns["counts"], pa.list_(pa.uint16())),
        pair=pa.array(columns["pair"], pa.list_(pa.int32(), 2)),
        tags=pa.array([["a", "é"], [], ["b"], ["c"], ["d"], ["e"]]),
    )
    cli(f"classify in.parquet -m model.fits --keep epochs,counts,pair,tags -o r.{suffix}")
    result = read_result(f"r.{suffix}")
    for name, expected in columns.items():
        assert [json.loads(row) if suffix == "csv" else row.tolist() for row in result[name]] == expected
    assert json.loads(result["tags"][0]) == ["a", "é"]
    if suffix == "fits":
        verify_fits("r.fits")


@pytest.mark.parametrize(
    ("text", "is_guarded"),
    [("=1+1", True), ("@SUM(A1)", True), ("+A1", True), ("-2+3+cmd|' /C x'!A0", True), (" =1", True), ("-D1", True)]
    + [(text, False) for text in ("-12:30:00.5", "+41 16 09", "-12d30m00s", "-1.5e-3", "--", "a=b", "")],
)
def test_only_formulas_are_guarded(text, is_guarded):
    assert guard_formula(text) == "'" * is_guarded + text


def test_csv_quotes_text_and_guards_formulas(cli, sample):
    write_with_columns(sample, name=pa.array(["=1+1", "007", "a", "b", "c", "d"]))
    for suffix, first_cell in (("csv", '"\'=1+1"'), ("ecsv", '"=1+1"')):
        cli(f"classify in.parquet -m model.fits --keep name -o r.{suffix}")
        rows = Path(f"r.{suffix}").read_text().splitlines()[-6:]
        assert [row.split(",")[0] for row in rows[:2]] == [first_cell, '"007"']


def test_keep_takes_all_and_wildcards(cli, sample):
    sample[:5].write("in.fits")

    def get_kept_names(keep):
        names = discclass.classify("in.fits", "model.fits", keep=keep).colnames
        return names[: names.index("ROW")]

    input_names = [name.upper().removeprefix("INPUT_") for name in get_kept_names("all")]
    assert input_names == [name.upper() for name in sample.colnames]
    assert get_kept_names(["FLUX_?", "flux_g"]) == [f"flux_{band}" for band in "ugriz"]
    assert "no column that matches 'psf*'" in cli("classify in.fits -m model.fits --keep 'psf*' -o r.fits", 1)


def test_a_table_and_a_model_in_memory_give_a_table(cli, sample):
    rows, model = sample[:50], discclass.load_model("model.fits")
    rows["count"] = MaskedColumn(np.arange(50), mask=np.arange(50) == 3, unit="ct")
    for band in "ugriz":
        rows[f"flux_{band}"][0] = np.nan
    rows.write("in.fits")
    result = discclass.classify(rows, model, keep="count")
    assert isinstance(result, Table) and result["count"].unit == "ct"
    assert result["count"].tolist() == rows["count"].tolist() and result["TEMPLATE"].mask[0]
    assert result["CLASS"].mask[0] and result["CLASS"][1] in model.class_names
    assert discclass.classify(rows, model, "r.parquet").written == [Path("r.parquet")]
    for other in (discclass.classify("in.fits", "model.fits"), read_result("r.parquet")):
        np.testing.assert_array_equal(get_probabilities(other), get_probabilities(result))
    with pytest.raises(discclass.DiscclassError, match="on disk"):
        discclass.classify(rows, model, output_dir="out")
    outcomes = [discclass.classify("in.fits", model, output_dir="out") for _ in range(2)]
    assert outcomes[0].written == outcomes[1].skipped == [Path("out/in.fits")]


def test_a_directory_is_one_catalog(cli, sample):
    for index in range(2):
        Path(f"dr1.0/part={index}").mkdir(parents=True)
        sample[20 * index : 20 * index + 20].write(f"dr1.0/part={index}/rows.parquet")
    command = "classify dr1.0 -m model.fits --keep id --format parquet --output-dir out"
    cli(command)
    assert read_result("out/dr1.0.parquet")["id"].tolist() == sample["id"][:40].tolist()
    assert "1 skipped" in cli(command)
    sample[40:45].write("dr1.0/part=1/rows2.parquet")
    assert "Classified 45 rows" in cli(command)
    assert "input directory" in cli("classify dr1.0 -m model.fits -o dr1.0/r.parquet", 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o r.xml", "end the name"),
        ("-o r.fits.gz", "end the name"),
        ("-o r.fits --format csv", "contradicts"),
        ("--output-dir out --format xls", "choose one of"),
        ("", "give -o"),
    ],
)
def test_unknown_formats_are_refused(cli, options, message):
    assert message in cli(f"classify catalog.fits -m model.fits {options}", 2)
