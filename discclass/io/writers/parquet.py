"""Writing Parquet in chunks, with the metadata that astropy needs to restore units, masks and text widths."""

import math
import os
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from discclass.io.table import TEXT, Column
from discclass.io.writers.arrow import get_arrow_type, to_arrow
from discclass.io.writers.astropy_header import format_astropy_header
from discclass.io.writers.checksum import MARKER, PLACEHOLDER, write_checksum
from discclass.io.writers.columns import Block, ColumnProfile, add_mask_columns, split_masks
from discclass.io.writers.formats import META_KEY, PROVENANCE_KEY
from discclass.numerics import Array

# The footer, which is held in memory, grows with the number of row groups.
ROW_GROUP_BYTES = 2**24
READ_ERRORS = (pa.ArrowException, UnicodeDecodeError)


def _convert_column(values: Array, column: Column) -> pa.Array:
    """As in astropy, an array of several dimensions is flattened within each row."""
    if not column.shape and not column.is_variable_length:
        return to_arrow(values)
    if column.shape and (size := math.prod(column.shape)):
        return pa.FixedSizeListArray.from_arrays(to_arrow(values.ravel()), size)
    offsets = np.cumulative_sum([row.size for row in values], dtype=np.int32, include_initial=True)
    elements = np.concatenate([np.empty(0, column.dtype), *values], axis=None, dtype=column.dtype)
    return pa.ListArray.from_arrays(to_arrow(offsets), to_arrow(elements))


def _create_field(column: Column) -> pa.Field:
    arrow_type = get_arrow_type(column.dtype)
    if column.shape or column.is_variable_length:
        arrow_type = pa.list_(arrow_type, (column.shape and math.prod(column.shape)) or -1)
    return pa.field(column.name, arrow_type, metadata={"unit": column.unit} if column.unit else None)


def find_checksum(file: IO[bytes]) -> int | None:
    """Return the offset of the checksum field, which is in the footer."""
    size = os.fstat(file.fileno()).st_size
    start = max(0, size - 8 - int.from_bytes(os.pread(file.fileno(), 4, size - 8), "little"))
    index = os.pread(file.fileno(), size - start, start).rfind(MARKER)
    return None if index < 0 else start + index


def read_layout(file: IO[bytes]) -> tuple[list[str], int]:
    """Return the stored column names and the row count."""
    footer = pq.read_metadata(file)
    return footer.schema.to_arrow_schema().names, footer.num_rows


class ParquetWriter:
    """See `discclass.io.writers.formats.TableWriter`."""

    def __init__(self, profiles: Sequence[ColumnProfile]) -> None:
        self.profiles, self.columns = profiles, add_mask_columns(profiles)

    def encode_chunk(self, block: Block) -> list[pa.Array]:
        arrays = split_masks(self.profiles, block)
        return [_convert_column(arrays[column.name], column) for column in self.columns]

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        fields = [_create_field(column) for column in self.columns]
        metadata = {
            "table_meta_yaml": "\n".join(format_astropy_header(self.columns, {META_KEY: provenance})),
            PROVENANCE_KEY: provenance,
        }
        for column in self.columns:
            if get_arrow_type(column.dtype) == pa.string():
                metadata[f"table::len::{column.name}"] = str(np.empty(0, column.dtype).astype(TEXT).itemsize)
        schema = pa.schema(fields, metadata)
        # Dictionaries and compression gain little on floats, and this process does all the writing.
        text_names = [column.name for column in self.columns if column.is_text]
        with pq.ParquetWriter(file, schema, use_dictionary=text_names, compression="none") as writer:
            batches, size = [], 0
            for chunk in chunks:
                batches.append(pa.RecordBatch.from_arrays(chunk, schema=schema))
                if (size := size + batches[-1].nbytes) >= ROW_GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(batches))
                    batches, size = [], 0
            if batches:
                writer.write_table(pa.Table.from_batches(batches))
            writer.add_key_value_metadata({"discclass_checksum": PLACEHOLDER.decode()})
        file.flush()
        offset = find_checksum(file)
        assert offset is not None
        write_checksum(file, offset)
