"""Text tables as people and programs write them."""

import importlib
import tracemalloc

import astropy.units as u
import numpy as np
import pytest
from astropy.table import MaskedColumn, QTable
from astropy.table import Table as AstropyTable

from discclass import limits
from discclass.errors import DiscclassError
from discclass.io import delimited
from discclass.io.source import open_table
from tests.io.helpers import read_columns

PLAIN = "id,f,e\n1,1.5,0.1\n2,2.5,0.2\n3,3.5,0.3\n"
EXPECTED = {"id": [1, 2, 3], "f": [1.5, 2.5, 3.5], "e": [0.1, 0.2, 0.3]}


@pytest.fixture
def write_text(tmp_path):
    def write(text):
        path = tmp_path / "table.txt"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


SAME_TABLE = {
    "semicolons": PLAIN.replace(",", ";"),
    "padded pipes": PLAIN.replace(",", " | "),
    "tabs": PLAIN.replace(",", "\t"),
    "runs of whitespace": " " + PLAIN.replace(",", " \t  ").replace("\n", " \n "),
    "tabs and spaces": "id\tf e\n1\t1.5 0.1\n2\t2.5 0.2\n3\t3.5 0.3\n",
    "CRLF": PLAIN.replace("\n", "\r\n"),
    "CR": PLAIN.replace("\n", "\r"),
    "byte order mark": "\ufeff" + PLAIN,
    "no final line break": PLAIN.rstrip(),
    "blank lines": "\n" + PLAIN.replace("\n", "\n\n  \n"),
    "title": "My catalogue, version 2\n\n" + PLAIN,
    "title with as many words": "Catalogue of 2024\n" + PLAIN.replace(",", " "),
    "spreadsheet title": "My catalogue,,\n,,\n" + PLAIN,
    "comments": "#Table1\n" + PLAIN.replace("\n2", "\n# a note, in 2 parts\n2") + "# end\n",
    "comment that is not UTF-8": PLAIN.replace("\n2", "\n# Ångström\n2").encode("latin-1"),
    "commented header": "# Made in May, by hand, twice.\n#" + PLAIN,
    "commented header and units": "# id f e\n# - uJy uJy\n" + PLAIN.replace(",", " ")[7:],
    "separator after the comment sign": "#\t" + PLAIN.replace(",", "\t"),
    "repeated header": PLAIN.replace("\n3", "\nid,f,e\n3"),
    "all quoted": '"' + PLAIN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "quoted after a space": 'id, f, e, t\n1, 1.5, 0.1, "a, b"\n2, 2.5, 0.2, "c"\n3, 3.5, 0.3, ""\n',
    "pandas index": "\tid\tf\te\n0\t1\t1.5\t0.1\n1\t2\t2.5\t0.2\n2\t3\t3.5\t0.3\n",
    "R row names": 'id,f,e\n"1",1,1.5,0.1\n"2",2,2.5,0.2\n"3",3,3.5,0.3\n',
    "R row names and spaces": '"id" "f" "e"\n"a" 1 1.5 0.1\n"b" 2 2.5 0.2\n"c" 3 3.5 0.3\n',
    "separator ends the rows": PLAIN.replace("\n", ",\n").replace("e,", "e"),
    "separator ends the header": PLAIN.replace("e", "e,"),
    "name like the start of FITS": "SIMPLE," + PLAIN.replace("\n", "\n0,").removesuffix("0,"),
    "name like the start of Parquet": "PAR1," + PLAIN.replace("\n", "\n0,").removesuffix("0,"),
    "numeric names": "id,f,e,3.6,4.5,5.8,8.0\n" + PLAIN[7:].replace("\n", ",1,2,3,4\n"),
    "units and dashes": "#Title: x\n\nid\tf\te\n \tmag\tmag\n---\t---\t---\n" + PLAIN[7:].replace(",", "\t"),
    "units": PLAIN.replace("e\n", "e\n,[uJy],[uJy]\n"),
    "Fortran exponents": "id f e\n1 0.15D+01 1.0d-1\n2 0.25+001 2.0-001\n3 +3.5 .3\n",
    "unused repeated name": "id,f,e,x,x\n" + PLAIN[7:].replace("\n", ",1,2\n"),
    "unused text with separators": "id,f,e,x\n" + PLAIN[7:].replace("\n", ",a;b|c 1 2 3 4 5 6 7 8\n"),
    "unused text with line breaks": "id,f,e,x\n" + PLAIN[7:].replace("\n", ',"a\n# b,,,\n""c"""\n'),
    "unused text with a quote": "id,f,e,x\n" + PLAIN[7:].replace("\n", ',5" away\n'),
    "unused text that is not UTF-8": ("id,f,e,x\n" + PLAIN[7:].replace("\n", ",é\n")).encode("latin-1"),
}


@pytest.mark.parametrize("case", SAME_TABLE)
def test_layouts_give_the_same_columns(write_text, case):
    assert read_columns(write_text(SAME_TABLE[case]), EXPECTED) == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#id,f,e,g\n1,,,\n2,,,\n3,1.5,2.5,3.5\n", [None, None, 1.5]),
        ("id,f,e\na,,\n,,\nb,1.5,2\n,,\n", [None, None, 1.5, None]),
        ("id\tf\te\n\t\t\na\t\t1\nb\t1.5\t\n", [None, None, 1.5]),
        ("id,f,e\n--,--,--\n1,NA,N/A\n2,1.5,null\n", [None, None, 1.5]),
        ("id,f,e\n#1,0.5,1\n# a comment\nb,1.5,2\n#3,2.5,3\n", [0.5, 1.5, 2.5]),
        ("id f e\n#1 0.5 1\nb 1.5 2\n", [1.5]),
        ("id,f,e\n0,1,2\n1,3,4\n2,5,6\n", [1, 3, 5]),
        ("#id,f,e,g,h\na,1,2,3,lost\nb,2,2,3,4\nc,3,2,3,4\n", [1, 2, 3]),
        ("id,f,e\n", []),
        ("# id f e\n", []),
    ],
)
def test_every_line_after_the_header_is_a_row(write_text, text, expected):
    assert read_columns(write_text(text))["f"] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a 1.5 2\nb 2.5 3\n", [1.5, 2.5]),
        ("A filter\n# 2 columns\n1 1.5 2\n2 2.5 3\n", [1.5, 2.5]),
        ("a,,\n#b,0.5,1\nc,1.5,2\nd,2.5,3\n", [None, 0.5, 1.5, 2.5]),
        ("a 1.5 INDEF\nb 2.5 1\nc 3.5 2\nd 4.5 3\ne 5.5 INDEF\n", [1.5, 2.5, 3.5, 4.5, 5.5]),
    ],
)
def test_no_row_is_taken_for_a_header(write_text, text, expected):
    assert read_columns(write_text(text))["col2"] == expected


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1237645879551066262", "nan", ""], [1237645879551066262, None, None]),
        (["18446744073709551615", "1"], [2**64 - 1, 1]),
        (["123456789012345678901234", "1"], ["123456789012345678901234", "1"]),
        (["-1", "18446744073709551615"], ["-1", "18446744073709551615"]),
        (["17", "00017"], ["17", "00017"]),
        (["007", "010.5"], [7.0, 10.5]),
        (['"10.10"', '"10.1"'], ["10.10", "10.1"]),
        (["1", "0x1F", "1D3"], ["1", "0x1F", "1D3"]),
        (["NA", "US", ""], ["NA", "US", None]),
        (["0.701455-100", "1"], [0.701455e-100, 1.0]),
    ],
)
@pytest.mark.parametrize("block_bytes", [8, 2**20])
def test_types_preserve_values(write_text, monkeypatch, cells, expected, block_bytes):
    monkeypatch.setattr(delimited, "MAX_BLOCK_BYTES", block_bytes)
    values = read_columns(write_text("f,kept\n" + "".join(f"1.5,{cell}\n" for cell in cells)))["kept"]
    assert values == expected and list(map(type, values)) == list(map(type, expected))


@pytest.mark.parametrize("separator", [",", " "])
def test_any_range_is_read_across_blocks(write_text, monkeypatch, separator):
    monkeypatch.setattr(delimited, "MAX_BLOCK_BYTES", 100)
    notes = [f"line {index}\nof, {'two' * (index % 50)}" for index in range(300)]
    rows = "".join(f'{index}{separator}"{note}"\n' for index, note in enumerate(notes))
    table = open_table(write_text(f"n{separator}note\n{rows}"))
    for start in (0, 290, 17, 100):
        block = table.read(["n", "note"], start, start + 33)
        assert block["n"].tolist() == list(range(300))[start : start + 33]
        assert block["note"].astype(str).tolist() == [note.strip() for note in notes[start : start + 33]]


def test_a_long_unused_cell_takes_no_memory_for_other_rows(write_text):
    path = write_text("f,note\n1.5," + "x" * 100_000 + "\n" + "2.5,short\n" * 20_000)
    read_columns(path, ["f"])  # so that imports are not counted
    tracemalloc.start()
    try:
        assert len(read_columns(path, ["f"])["f"]) == 20_001
        assert tracemalloc.get_traced_memory()[1] < 2e7
    finally:
        tracemalloc.stop()


def test_units_and_comments_are_exposed(write_text):
    table = open_table(write_text("A title\n# wavelength in nm\nw\tf\nnm\tuJy\n-----\t-----\n1\t2\n"))
    assert table.comments == ["A title", "wavelength in nm"]
    assert [column.unit for column in table.columns.values()] == ["nm", "uJy"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + "4,4.5\n", "line 5 has 2 cells where the table has 3"),
        (PLAIN.replace(",", " ") + "\n4  4.5\n", "line 6 has 2 cells"),
        ((PLAIN + "é,4.5\n").encode("latin-1"), "line 5 has 2 cells"),
        ("1 2 3\n" + "1 2 3 4\n" * 9, "line 1 has 3 cells"),
        (PLAIN + '4,"4.5,0.4\n5,5.5,0.5\n', "line 5 opens a quote"),
        ("a,b\n0,1.5,\n1,2.5,\n2,3.5,\n", "name the first column"),
        ("f,f\n1,2\n", "two columns named 'f'"),
        ("f,x\n1,é\n".encode("latin-1"), "column x is not UTF-8"),
        (PLAIN.encode("utf-16"), "save it as UTF-8"),
        (" \n\n", "is empty"),
    ],
)
def test_ambiguous_text_is_refused_with_its_cause(write_text, text, message):
    with pytest.raises(DiscclassError, match=message) as error:
        read_columns(write_text(text))
    assert "damaged" not in str(error.value)


@pytest.mark.parametrize("compression", ["gzip", "bz2", "lzma", "zstd"])
def test_compressed_files(write_text, monkeypatch, compression):
    data = importlib.import_module(f"compression.{compression}").compress(PLAIN.encode())
    assert read_columns(write_text(data)) == EXPECTED
    for damaged in (data[:-10], data[:6] + b"\xff" * 10 + data[16:]):
        with pytest.raises(DiscclassError, match="damaged"):
            read_columns(write_text(damaged))
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 10)
    with pytest.raises(DiscclassError, match="past the limit"):
        read_columns(write_text(data))


@pytest.mark.parametrize("format_name", ["mrt", "ipac", "fixed_width", "fixed_width_two_line", "tab", "rdb"])
def test_formats_that_astropy_writes(tmp_path, format_name):
    AstropyTable(EXPECTED).write(tmp_path / "table.txt", format=f"ascii.{format_name}")
    assert read_columns(tmp_path / "table.txt", EXPECTED) == EXPECTED


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_ecsv_keeps_types_units_and_metadata(tmp_path, delimiter):
    path = tmp_path / "table.ecsv"
    columns = {
        "code": ["007", "#8"],
        "f": np.array([1.5, 2.5], "f4") * u.uJy,
        "flag": MaskedColumn([True, False], mask=[False, True]),
        "vector": MaskedColumn([[1, 2], [3, 4]], mask=[[False, True], [False, False]]),
        "epochs": np.array([np.array([1.0]), np.array([2.0, 3.0])], object),
        "parallax": [12.25, 1.0],
    }
    QTable(columns, meta={"origin": "test"}).write(path, delimiter=delimiter)
    path.write_text(path.read_text().replace("12.25", "null"))
    assert read_columns(path) == {
        "f": [1.5, 2.5],
        "code": ["007", "#8"],
        "flag": [True, None],
        "vector": [[1, None], [3, 4]],
        "epochs": [[1.0], [2.0, 3.0]],
        "parallax": [None, 1.0],
    }
    table = open_table(path)
    assert (table.columns["f"].unit, table.columns["f"].dtype, table.metadata["origin"]) == ("uJy", "f4", "test")
