"""Writing HDF5 in chunks, as one compound dataset in astropy's layout."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

import h5py
import numpy as np

from discclass.errors import DiscclassError
from discclass.io.table import Column
from discclass.io.writers.astropy_header import format_astropy_header
from discclass.io.writers.checksum import PLACEHOLDER, write_checksum
from discclass.io.writers.columns import Block, ColumnProfile, add_mask_columns, split_masks
from discclass.io.writers.formats import META_KEY, PROVENANCE_KEY
from discclass.numerics import Array

TABLE_NAME, HEADER_NAME, CHECKSUM_NAME = "RESULT", "RESULT.__table_column_meta__", "CHECKSUM"
# HDF5 packs smaller datasets together early in the file. This one must be last, to identify a file whose start is lost.
CHECKSUM_DTYPE = "S4096"
READ_ERRORS = (KeyError, RuntimeError, TypeError, ValueError)


def find_checksum(file: IO[bytes]) -> int | None:
    """Return the offset of the checksum field."""
    with h5py.File(file, "r") as root:
        return root[CHECKSUM_NAME].id.get_offset() if CHECKSUM_NAME in root else None


def read_layout(file: IO[bytes]) -> tuple[list[str], int]:
    """Return the stored column names, followed by those of any other objects in the file, and the row count."""
    with h5py.File(file, "r") as root:
        other_names = [name for name in root if name not in (TABLE_NAME, HEADER_NAME, CHECKSUM_NAME)]
        return [*root[TABLE_NAME].dtype.names, *other_names], len(root[TABLE_NAME])


def _describe_member(column: Column) -> tuple[str, Any, tuple[int, ...]]:
    return column.name, h5py.vlen_dtype(column.dtype) if column.is_variable_length else column.dtype, column.shape


class Hdf5Writer:
    """See `discclass.io.writers.formats.TableWriter`."""

    def __init__(self, profiles: Sequence[ColumnProfile]) -> None:
        self.profiles, self.columns = profiles, add_mask_columns(profiles)
        self.record_dtype = np.dtype([_describe_member(column) for column in self.columns])

    def encode_chunk(self, block: Block) -> Array:
        arrays = split_masks(self.profiles, block)
        records = np.empty(len(arrays[self.columns[0].name]), self.record_dtype)
        for name, values in arrays.items():
            records[name] = values
        return records

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        with h5py.File(file, "w") as root:
            root[HEADER_NAME] = np.array(format_astropy_header(self.columns, {META_KEY: provenance}), "S")
            try:
                dataset = root.create_dataset(TABLE_NAME, (row_count,), self.record_dtype)
            except ValueError:
                raise DiscclassError(
                    f"HDF5 cannot hold these {len(self.columns)} columns in one table; keep fewer, or write Parquet"
                ) from None
            dataset.attrs[PROVENANCE_KEY] = provenance
            start = 0
            for records in chunks:
                dataset[start : start + len(records)] = records
                start += len(records)
            offset = root.create_dataset(CHECKSUM_NAME, data=np.array(PLACEHOLDER, CHECKSUM_DTYPE)).id.get_offset()
        write_checksum(file, offset)
