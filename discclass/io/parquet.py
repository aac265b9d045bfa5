"""Parquet files."""

import math
import threading
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from discclass.io import arrow
from discclass.io.metadata import decode_metadata
from discclass.io.table import Column, Table, translate_read_errors
from discclass.numerics import Array

BATCH_ROWS = 2**15
RETAINED_BATCH_COUNT = 8
SHAPE_SAMPLE_ROWS = 256
FORMAT_ERRORS = (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError)


def _count_leaves(arrow_type: pa.DataType) -> int:
    """Return the number of Parquet columns that store an Arrow field."""
    arrow_type = getattr(arrow_type, "storage_type", arrow_type)
    return sum(_count_leaves(arrow_type.field(index).type) for index in range(arrow_type.num_fields)) or 1


class ParquetTable(Table):
    """A Parquet file can be entered only at a row group, which may be huge, so all reads share one forward cursor.

    Attributes:
        untyped_names: The columns whose writer had only nulls, and so recorded no type.
    """

    format_errors = FORMAT_ERRORS

    def __init__(self, path: Path, file: IO[bytes] | Path) -> None:
        # Pre-buffering would start Arrow's I/O threads, after which a fork is unsafe.
        self._file = pq.ParquetFile(file, buffer_size=2**20, pre_buffer=False)
        metadata, schema = self._file.metadata, self._file.schema_arrow
        self._groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
        self._group_starts = np.cumsum([0] + [group.num_rows for group in self._groups])
        self._leaf_starts = np.cumsum([0] + [_count_leaves(field.type) for field in schema]).tolist()
        self.untyped_names = {field.name for field in schema if pa.types.is_null(field.type)}
        self._lock = threading.Lock()
        self._cursor_indices: list[int] = []
        self._cursor_row = 0
        self._batches: Iterator[Any] = iter(())
        self._recent_batches: deque[tuple[int, Any]] = deque(maxlen=RETAINED_BATCH_COUNT)
        # The key-value metadata of the file includes what a writer adds after the schema.
        key_values = {key: value for key, value in (metadata.metadata or {}).items() if key != b"ARROW:schema"}
        units = arrow.read_schema_units(path, schema.with_metadata(key_values))
        columns = [self._describe_field(index, field, units) for index, field in enumerate(schema)]
        super().__init__(path, "", 1, int(self._group_starts[-1]), columns, decode_metadata(key_values))

    def _iterate_batches(self, indices: list[int], first_group: int, batch_rows: int) -> Iterator[Any]:
        # By position, since a name may be repeated or contain the dot that addresses a nested field.
        leaves = [leaf for index in indices for leaf in range(*self._leaf_starts[index : index + 2])]
        reader = self._file.reader
        # One row group at a time, or pyarrow retains all that it has read.
        return (
            batch
            for group in range(first_group, len(self._groups))
            for batch in reader.iter_batches(batch_rows, [group], column_indices=leaves, use_threads=False)
        )

    def _describe_field(self, index: int, field: pa.Field, units: dict[str, str]) -> Column:
        is_list = arrow.is_list_type(getattr(field.type, "storage_type", field.type))
        column = arrow.describe_field(field, self._find_shapes(index) if is_list else [()], units)
        if column.dtype.kind not in "iu":
            return column
        statistics = [group.column(self._leaf_starts[index]).statistics for group in self._groups if group.num_rows]
        if not all(entry is not None and entry.has_null_count for entry in statistics):
            return column.make_nullable() if field.nullable else column
        if not any(entry.null_count for entry in statistics):
            return column
        filled = [entry for entry in statistics if entry.num_values]
        if not filled or not all(entry.has_min_max for entry in filled):
            return column.make_nullable()
        return column.make_nullable((min(entry.min for entry in filled), max(entry.max for entry in filled)))

    def _find_shapes(self, index: int) -> set[tuple[int, ...]]:
        """Return the shapes in a list column. The first rows decide if they account for its count of elements."""
        element_count = sum(group.column(self._leaf_starts[index]).num_values for group in self._groups)
        shapes: set[tuple[int, ...]] = set()
        for batch in self._iterate_batches([index], 0, SHAPE_SAMPLE_ROWS):
            shapes |= arrow.find_shapes(batch.column(0))
            if len(shapes) > 1 or any(math.prod(shape) * self._group_starts[-1] == element_count for shape in shapes):
                break
        return shapes

    def _seek(self, indices: list[int], row: int) -> None:
        group = int(np.searchsorted(self._group_starts, row, "right")) - 1
        earliest_row = self._recent_batches[0][0] if self._recent_batches else self._cursor_row
        if indices != self._cursor_indices or row < earliest_row or self._group_starts[group] > self._cursor_row:
            self._cursor_indices, self._cursor_row = indices, int(self._group_starts[group])
            self._recent_batches.clear()
            self._batches = self._iterate_batches(indices, group, BATCH_ROWS)

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        with self._lock:
            self._seek(indices, start)
            batches = list(self._recent_batches)
            while self._cursor_row < stop:
                if (batch := next(self._batches, None)) is None:
                    raise EOFError("it has fewer rows than it declares")
                self._recent_batches.append((self._cursor_row, batch))
                self._cursor_row += batch.num_rows
                if self._cursor_row > start:
                    batches.append(self._recent_batches[-1])
        parts = [batch[max(start - first, 0) : stop - first] for first, batch in batches if first < stop]
        return [
            arrow.to_numpy(self.path, pa.chunked_array([part.column(position) for part in parts]), column)
            for position, column in enumerate(self._stored_columns[index] for index in indices)
        ]


def read_tables(path: Path, file: IO[bytes] | None = None) -> list[ParquetTable]:
    """Return the table of the Parquet file at `path`, or of its decompressed copy `file`."""
    with translate_read_errors(path, *FORMAT_ERRORS):
        return [ParquetTable(path, file if file and isinstance(file.name, int) else path)]
