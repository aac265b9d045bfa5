"""Text tables. Delimited text and ECSV are streamed; astropy loads VOTable, IPAC, SExtractor and MRT whole."""

import codecs
import os
import re
from pathlib import Path
from typing import IO

from discclass import limits
from discclass.errors import DiscclassError
from discclass.io.delimited import DelimitedTable, read_lines
from discclass.io.memory import MemoryTable
from discclass.io.metadata import get_comments, parse_astropy_header
from discclass.io.table import TEXT, Table, translate_read_errors
from discclass.io.text_cells import ColumnScanner, create_ecsv_scanner
from discclass.io.text_layout import QUOTED_CELL, WHITESPACE, TextLayout, detect_layout, split_cells

SAMPLE_BYTES = 2**18
MIN_SAMPLE_ROW_COUNT = 20
# astropy's names of the formats that it parses, by a pattern for the start of a file.
ASTROPY_FORMATS = {
    "sextractor": rb"#\s+1\s+\w+.*\n#\s+\d+\s",
    "ipac": rb"\\\w*\s*\w|\|.*\|\s*\n\|[\s\w|]*\n\||\|.*\|\s*\n\|.*\|\s*\n ",
    "mrt": rb"Title:(?s:.*)\nByte-by-byte Description",
    "cds": rb"(?s:.*\n)?Byte-by-byte Description",
}


def _check_loadable(path: Path, file: IO[bytes]) -> int:
    size = os.fstat(file.fileno()).st_size
    limits.check_limit(f"{path}, bytes of text", size, limits.TEXT_BYTES, "convert it to FITS, HDF5, Parquet or CSV")
    return size


def _load_votable(path: Path, file: IO[bytes]) -> list[Table]:
    from astropy.io import votable

    _check_loadable(path, file)
    with (
        translate_read_errors(path, ValueError, votable.exceptions.VOWarning),
        os.fdopen(os.dup(file.fileno()), "rb") as duplicate,
    ):
        elements = list(votable.parse(duplicate, verify="ignore").iter_tables())
        tables = [element.to_table(use_names_over_ids=True) for element in elements]
    return [
        MemoryTable.from_object(table, path, element.name or element.ID or "", number)
        for number, (element, table) in enumerate(zip(elements, tables, strict=True), 1)
    ]


def _load_with_astropy(path: Path, file: IO[bytes], format_name: str) -> Table:
    from astropy.io import ascii

    data = os.pread(file.fileno(), _check_loadable(path, file), 0)
    with translate_read_errors(path):
        lines = [line.decode("utf-8-sig") for line in data.splitlines()]
    try:
        table = ascii.read(lines, format=format_name, guess=False)
    except (ValueError, IndexError, ascii.ipac.IpacFormatError) as error:
        cause = " ".join(str(error).split())[:300]
        raise DiscclassError(
            f"{path} starts as a table in {format_name.upper()} format, but is not one: {cause}"
        ) from None
    return MemoryTable.from_object(table, path)


def _read_first_lines(path: Path, file: IO[bytes], offset: int) -> list[bytes]:
    """Return any comments and at least MIN_SAMPLE_ROW_COUNT other lines, with their line breaks."""
    lines: list[bytes] = []
    row_count = 0
    while row_count < MIN_SAMPLE_ROW_COUNT and (data := read_lines(path, file, offset, SAMPLE_BYTES)):
        new_lines = data.splitlines(keepends=True)
        row_count += sum(line.lstrip()[:1] not in b"#" for line in new_lines)
        lines += new_lines
        offset += len(data)
        if b"\0" in data.rstrip(b"\0"):
            break
    return lines


def _join_quoted_lines(lines: list[bytes]) -> list[bytes]:
    """Return the lines, with those that a quoted cell spans joined into one."""
    quoted = rb"(?<![^,;|\s])%b(?![^,;|\s])" % QUOTED_CELL.encode()
    records = re.findall(rb"(?:[ \t]*#[^\r\n]*|(?:[^\"\r\n]++|%b|\")*+)(?:\r\n?|\n|\Z)" % quoted, b"".join(lines))
    return [record for record in records if record]


def _open_ecsv(path: Path, file: IO[bytes], offset: int, lines: list[bytes], texts: list[str]) -> Table:
    names_index = next((index for index, text in enumerate(texts) if text.strip()[:1] not in "#"), len(texts))
    header = "\n".join(text[2:] for text in texts[1:names_index] if not text.startswith("##"))
    descriptions, metadata = parse_astropy_header(path, header)
    delimiter = re.search(r"^delimiter: *['\"]?([,|;])", header, re.MULTILINE)
    separator = delimiter[1] if delimiter else WHITESPACE
    names = [description["name"] for description in descriptions]
    if names_index == len(texts) or split_cells(texts[names_index], separator) != [name.strip() for name in names]:
        raise DiscclassError(f"{path}: the line of column names does not match the columns of its ECSV header")
    units = [description.get("unit", "") for description in descriptions]
    layout = TextLayout(separator, names, units, names_index + 1, comments=get_comments(metadata), is_ecsv=True)
    offset += sum(map(len, lines[: layout.first_row_index]))
    return DelimitedTable(path, file, offset, layout, list(map(create_ecsv_scanner, descriptions)), metadata)


def _check_is_text(path: Path, start: bytes) -> None:
    if start.startswith(b"PK\x03\x04"):
        raise DiscclassError(f"{path} is a zip archive or an Excel workbook; extract it, or save the table as CSV")
    if b"\0" in start.rstrip(b"\0"):
        raise DiscclassError(f"{path} is not FITS, HDF5, Parquet or UTF-8 text; if it is text, save it as UTF-8")
    if not start.strip(b"\0 \t\r\n"):
        raise DiscclassError(f"{path} is empty")


def read_tables(path: Path, file: IO[bytes]) -> list[Table]:
    """Return the tables of a text file. Only a VOTable has more than one."""
    first_bytes = os.pread(file.fileno(), 2**14, 0)
    if b"<VOTABLE" in first_bytes:
        return _load_votable(path, file)
    offset = len(codecs.BOM_UTF8) if first_bytes.startswith(codecs.BOM_UTF8) else 0
    lines = _read_first_lines(path, file, offset)
    _check_is_text(path, start := b"".join(lines))
    for format_name, pattern in ASTROPY_FORMATS.items():
        if re.match(pattern, start):
            return [_load_with_astropy(path, file, format_name)]
    if b'"' in start:
        lines = _join_quoted_lines(lines)
    # Bytes that are not UTF-8 are an error only in a column that is read.
    texts = [line.decode(errors="replace").rstrip("\r\n") for line in lines]
    if start.startswith(b"# %ECSV"):
        return [_open_ecsv(path, file, offset, lines, texts)]
    layout = detect_layout(path, texts)
    offset += sum(map(len, lines[: layout.first_row_index]))
    scanners = [ColumnScanner(TEXT if index in layout.quoted_indices else None) for index in range(len(layout.names))]
    return [DelimitedTable(path, file, offset, layout, scanners)]
