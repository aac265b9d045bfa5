"""The output formats of a result, and their common interface."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO, Any, Protocol

from discclass.errors import UsageError
from discclass.io.table import Column
from discclass.io.writers.atomic import NON_FITS_SUFFIXES
from discclass.io.writers.columns import Block, ColumnProfile

# The keys are both the values of --format and file suffixes.
FORMATS = {
    "fits": "fits",
    "parquet": "parquet",
    "pq": "parquet",
    "hdf5": "hdf5",
    "h5": "hdf5",
    "ecsv": "ecsv",
    "csv": "csv",
}
# Where the provenance is stored: in the `meta` that astropy reads, and in the metadata of Parquet and HDF5. Only the
# second marks a file as a result, because astropy copies the first into whatever the user derives from it.
META_KEY, PROVENANCE_KEY = "RECORD", "discclass"
TEXT_FORMATS = ("ecsv", "csv")
# The module and class of each writer, which is imported on first use.
WRITERS = {
    "fits": ("fits", "FitsWriter"),
    "parquet": ("parquet", "ParquetWriter"),
    "hdf5": ("hdf5", "Hdf5Writer"),
    "ecsv": ("text", "EcsvWriter"),
    "csv": ("text", "CsvWriter"),
}


class TableWriter(Protocol):
    """Writes one table in two steps, so that workers do the conversion. It is built from a list of ColumnProfile."""

    columns: list[Column]  # as they are stored

    def encode_chunk(self, block: Block) -> Any:
        """Convert some rows, given as arrays by column name, to a picklable chunk."""

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        """Write the chunks, which hold `row_count` rows in all, and the JSON `provenance` if the format has room."""


def select_format(path: Path, format_name: str | None) -> str:
    """Return the format that `format_name` or the suffix of `path` names, which must agree; by default FITS."""
    if format_name is not None and format_name not in FORMATS:
        raise UsageError(f"--format {format_name}: choose one of {', '.join(FORMATS)}")
    by_suffix = FORMATS.get(path.suffix.lower()[1:])
    if not by_suffix and path.suffix.lower() in NON_FITS_SUFFIXES:
        raise UsageError(f"{path}: end the name of a result in one of .{', .'.join(FORMATS)}")
    if format_name and by_suffix not in (None, FORMATS[format_name]):
        raise UsageError(f"--format {format_name} contradicts the suffix of {path}; leave it out")
    return by_suffix or FORMATS[format_name or "fits"]


def create_writer(format_name: str, profiles: Sequence[ColumnProfile]) -> TableWriter:
    module_name, class_name = WRITERS[format_name]
    return getattr(importlib.import_module(f"discclass.io.writers.{module_name}"), class_name)(profiles)
