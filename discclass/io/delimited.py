"""Delimited text, streamed: pyarrow parses one block of lines at a time.

Opening a table scans the file once, to count the rows of each block and find the type of each column. A read then
parses only the blocks that hold its rows.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from discclass import limits
from discclass.errors import DiscclassError
from discclass.io.table import Table, split_row_range
from discclass.io.text_cells import INVALID_BYTE_MARK, ColumnScanner
from discclass.io.text_layout import QUOTED_CELL, WHITESPACE, TextLayout
from discclass.numerics import Array

MIN_BLOCK_BYTES = 2**20
# Each column of a block costs a few calls, so the blocks of wide tables are larger.
BLOCK_BYTES_PER_COLUMN = 2**13
MAX_BLOCK_BYTES = 2**24
QUOTED = QUOTED_CELL.encode()


@dataclass(frozen=True)
class TextBlock:
    """Whole lines of a file."""

    offset: int
    size: int


def read_lines(path: Path, file: IO[bytes], offset: int, size: int, separator: str | None = None) -> bytes:
    """Return about `size` bytes from `offset`, up to a line break or the end of the file.

    Given the `separator`, the line break is outside any quoted cell.
    """
    while True:
        data = os.pread(file.fileno(), size, offset)
        is_last = len(data) < size
        end = len(data) if is_last else _find_last_line_end(data, len(data))
        closed_end = _find_unclosed_quote(data[:end], separator) if separator and b'"' in data else end
        if closed_end < end:
            end = _find_last_line_end(data, closed_end + 1)
            if not end and (is_last or size >= limits.TEXT_LINE_BYTES):
                raise DiscclassError(
                    f"{path}: line {count_lines(file, offset) + 1} opens a quote that is never closed; close it"
                )
        if end or is_last:
            return data[:end]
        limits.check_limit(f"{path}, bytes in a line", size + 1, limits.TEXT_LINE_BYTES, "is it a text table?")
        size *= 2


def _find_last_line_end(data: bytes, stop: int) -> int:
    return data.rfind(b"\n", 0, stop) + 1 or data.rfind(b"\r", 0, stop - 1) + 1


def _find_unclosed_quote(data: bytes, separator: str) -> int:
    """Return the offset of a quote that starts a cell and is not closed, or the length of `data`."""
    boundary = b" \t" if separator == WHITESPACE else re.escape(separator.encode())
    # A quote inside a cell, as in 5", is an ordinary character.
    closed = re.match(rb'(?:[^"]++|(?<=[^%b\r\n])"|%b)*+' % (boundary, QUOTED), data)
    return closed.end() if closed else 0


def count_lines(file: IO[bytes], size: int) -> int:
    """Return the number of line breaks in the first `size` bytes."""
    offsets = range(0, size, MAX_BLOCK_BYTES)
    parts = (os.pread(file.fileno(), min(MAX_BLOCK_BYTES, size - offset), offset) for offset in offsets)
    return sum(part.count(b"\n") or part.count(b"\r") for part in parts)


def _collapse_whitespace(data: bytes, has_comments: bool) -> bytes:
    """Return the rows with one space between cells and, if `has_comments`, without what follows a `#`."""
    if b'"' not in data:
        rows = ((line.partition(b" # ")[0] if has_comments else line).split() for line in data.splitlines())
    else:
        # A quoted cell may contain line breaks.
        lines = re.findall(rb"[ \t]*#[ #][^\r\n]*|(?:[ \t]*+(?:%b(?!\S)|\S++))++" % QUOTED, data)
        rows = (re.findall(rb"%b(?!\S)|\S+" % QUOTED, line) for line in lines)
    return b"\n".join(
        [b" ".join(cells) for cells in rows if cells and not (has_comments and cells[0].startswith(b"#"))]
    )


class DelimitedTable(Table):
    """The rows of a text file from byte `offset` on. `scanners` has one entry for each column of `layout`."""

    is_cheap_to_open = False

    def __init__(
        self,
        path: Path,
        file: IO[bytes],
        offset: int,
        layout: TextLayout,
        scanners: Sequence[ColumnScanner],
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.path, self._file, self._layout, self._scanners = path, file, layout, scanners
        self._blocks: list[TextBlock] = []
        row_counts = [0]
        for block, data in self._iterate_blocks(offset):
            cells = self._parse_block(block, data, range(len(scanners)))
            for scanner, column_cells in zip(scanners, cells.columns, strict=True):
                scanner.scan(column_cells)
            self._blocks.append(block)
            row_counts.append(cells.num_rows)
        self._block_starts = np.cumsum(row_counts)
        columns = [
            scanner.describe(*labels) for scanner, *labels in zip(scanners, layout.names, layout.units, strict=True)
        ]
        super().__init__(path, "", 1, sum(row_counts), columns, metadata, layout.comments)

    def _iterate_blocks(self, offset: int) -> Iterator[tuple[TextBlock, bytes]]:
        size = min(max(MIN_BLOCK_BYTES, BLOCK_BYTES_PER_COLUMN * len(self._scanners)), MAX_BLOCK_BYTES)
        while data := read_lines(self.path, self._file, offset, size, self._layout.separator):
            yield TextBlock(offset, len(data)), data
            offset += len(data)

    def _normalize_lines(self, data: bytes) -> bytes:
        """Return the rows of a block as standard CSV in UTF-8."""
        if not data.isascii():
            data = re.sub("[\udc80-\udcff]", INVALID_BYTE_MARK, data.decode(errors="surrogateescape")).encode()
        separator, header = self._layout.separator, self._layout.header.encode()
        if header and header in data:
            data = re.sub(rb"(?<![^\r\n])%b(?![^\r\n])" % re.escape(header), b"", data)
        if separator == WHITESPACE:
            return _collapse_whitespace(data, not self._layout.is_ecsv)
        if b' "' in data:
            data = re.sub(rb"(?<![^%b\r\n]) *(%b)" % (re.escape(separator.encode()), QUOTED), rb"\1", data)
        return data

    def _parse_block(self, block: TextBlock, data: bytes, indices: Sequence[int]) -> pa.Table:
        """Return the cells of the columns at `indices`, as strings."""
        invalid_rows = []

        def handle_invalid_row(row: Any) -> str:
            # A line that starts with `#` and has a full set of cells is a row, and does not come here.
            if row.text.strip(f" \t\0\x1a{self._layout.separator}") and not row.text.lstrip().startswith("#"):
                invalid_rows.append(row)
                return "error"
            return "skip"

        keys = [str(index) for index in range(len(self._scanners))]
        lines = self._normalize_lines(data) + b"\n"
        # To watch for signals pyarrow would start a thread that never ends, after which a fork is unsafe.
        pa.enable_signal_handlers(False)
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(lines),
                pyarrow.csv.ReadOptions(column_names=keys, use_threads=False, block_size=len(lines) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self._layout.separator, newlines_in_values=True, invalid_row_handler=handle_invalid_row
                ),
                pyarrow.csv.ConvertOptions(
                    column_types={keys[index]: pa.string() for index in indices},
                    include_columns=[keys[index] for index in indices],
                ),
            )
        except pa.ArrowInvalid:
            if not invalid_rows:
                raise
            raise self._create_row_error(block, data, invalid_rows[0]) from None
        finally:
            pa.enable_signal_handlers(True)

    def _create_row_error(self, block: TextBlock, data: bytes, row: Any) -> DiscclassError:
        row_start = row.text.encode().splitlines()[0].strip()
        lines = (self._normalize_lines(line).strip() for line in data.splitlines())
        index = next((index for index, line in enumerate(lines) if line == row_start), None)
        location = "a line" if index is None else f"line {count_lines(self._file, block.offset) + index + 1}"
        return DiscclassError(
            f"{self.path}: {location} has {row.actual_columns} cells where the table has {row.expected_columns}; "
            "correct or remove it, or start it with # if it is a comment"
        )

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        parts = []
        for block_index, first, last in split_row_range(self._block_starts, start, stop):
            block = self._blocks[block_index]
            data = os.pread(self._file.fileno(), block.size, block.offset)
            parts.append(self._parse_block(block, data, indices)[first:last])
        cells = pa.concat_tables(parts).columns
        return [
            self._scanners[index].convert(self.path, column_cells, self._stored_columns[index])
            for index, column_cells in zip(indices, cells, strict=True)
        ]
