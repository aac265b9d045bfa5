"""Opening an input of any format, and selecting a table in it."""

import copy
import importlib
import math
import os
import re
import stat
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import IO, Any

from discclass.errors import DiscclassError, UsageError, format_list, format_suggestions
from discclass.io.dataset import DatasetTable, list_parquet_files
from discclass.io.files import FileState, check_unchanged, decompress_file, detect_compression, get_file_state
from discclass.io.memory import MemoryTable, is_memory_table
from discclass.io.table import MissingColumnError, Table, translate_read_errors

AnyPath = str | PathLike[str]

# The modules of `discclass.io`. Each is imported on first use, since a job array pays for imports on every tile.
FORMAT_SIGNATURES = {
    rb"SIMPLE *=": "fits",
    rb"PAR1[^ -~\s]": "parquet",
}  # not a text header that starts with those words
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
TEXT_MEMORY_FACTOR = 16
ARROW_MEMORY_BYTES = 2**27


class _FileOwner:
    """Closes a file when the last of its tables is garbage collected, so never during a read on another thread."""

    def __init__(self, file: IO[bytes]) -> None:
        weakref.finalize(self, file.close)


def _detect_format(file: IO[bytes]) -> str:
    first_bytes = os.pread(file.fileno(), 16, 0)
    for signature, name in FORMAT_SIGNATURES.items():
        if re.match(signature, first_bytes):
            return name
    # HDF5 data may follow a user block of 512 × 2ⁿ bytes.
    size = os.fstat(file.fileno()).st_size
    offsets = [0, *(2**power for power in range(9, size.bit_length()))]
    return "hdf5" if any(os.pread(file.fileno(), 8, offset) == HDF5_SIGNATURE for offset in offsets) else "text"


def _open_file(path: Path) -> list[Table]:
    file: IO[bytes] = path.open("rb")
    owner = _FileOwner(file)
    if compression := detect_compression(file):
        file = decompress_file(path, compression)
        owner = _FileOwner(file)
    with warnings.catch_warnings(action="ignore"):
        tables: list[Table] = importlib.import_module(f"discclass.io.{_detect_format(file)}").read_tables(path, file)
    if not tables:
        raise DiscclassError(f"{path} holds no table; if it should, it may be truncated")
    for table in tables:
        table.file_owner = owner
        table.is_cheap_to_open &= not compression
    return tables


class TableSource:
    """One input: a file, a directory of Parquet files, or a table in memory.

    Its tables are opened on first use. An input on disk pickles without them, so that any worker can open its own.
    As a context manager it calls `close` on exit.

    Args:
        catalog: A path, an astropy Table, a pandas DataFrame, an Arrow table, a dict of arrays, or a `Table`.
        label: The `path` of a table in memory.

    Attributes:
        path: The input on disk or, if `is_file` is False, only a label for messages.
    """

    def __init__(self, catalog: Any, label: str = "<table>") -> None:
        self._memory_table: Table | None = None
        if isinstance(catalog, str | PathLike):
            self.path = Path(catalog)
        elif isinstance(catalog, Table):
            self.path, self._memory_table = catalog.path, catalog
        elif is_memory_table(catalog):
            self.path = Path(label)
            self._memory_table = MemoryTable.from_object(catalog, self.path)
        else:
            raise UsageError(
                "a catalogue must be a path, an astropy Table, a pandas DataFrame, an Arrow table or a dict of "
                f"arrays, not {type(catalog).__name__}"
            )
        self._tables: list[Table] | None = None
        self._file_state: FileState | None = None
        self._directory_digest: int | None = None
        self._lock = threading.Lock()

    def __str__(self) -> str:
        return str(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_tables": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __enter__(self) -> TableSource:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @property
    def is_file(self) -> bool:
        """Whether `path` names the input on disk, as a file or a directory."""
        return self._memory_table is None

    @property
    def tables(self) -> list[Table]:
        """Every table of the input. Raises `DiscclassError` if its file has changed since it was first opened."""
        if self._memory_table is not None:
            return [self._memory_table]
        with self._lock, translate_read_errors(self.path):
            mode = self.path.stat().st_mode
            if stat.S_ISDIR(mode):
                self._tables = self._tables or [self._open_directory()]
            elif stat.S_ISREG(mode):
                self._file_state = self._file_state or get_file_state(self.path)
                check_unchanged(self.path, self._file_state)
                self._tables = self._tables or _open_file(self.path)
            else:
                raise DiscclassError(f"{self.path} is not a regular file; a pipe or a device cannot be read")
            return self._tables

    def _open_directory(self) -> Table:
        table = DatasetTable(self.path)
        if self._directory_digest not in (None, table.state_digest):
            raise DiscclassError(f"{self.path} changed while it was being read; run again")
        self._directory_digest = table.state_digest
        return table

    def list_files(self) -> list[Path]:
        """Return the files on disk that hold the rows, in row order; none for a table in memory."""
        if not self.is_file:
            return []
        with translate_read_errors(self.path):
            return list_parquet_files(self.path) if self.path.is_dir() else [self.path]

    def close(self) -> None:
        """Release the tables, and with them the file. The next use opens the input again."""
        with self._lock:
            self._tables = None

    def make_path_absolute(self) -> TableSource:
        """Return the same input for workers that have another working directory."""
        if not self.is_file:
            return self
        source = copy.copy(self)
        source.path, source._tables = self.path.absolute(), self._tables
        return source


def to_source(source: Any) -> TableSource:
    """Return a source for a path or a table in memory, or `source` itself if it is one."""
    return source if isinstance(source, TableSource) else TableSource(source)


def to_sources(catalogs: Any) -> list[TableSource]:
    """Return a source for each catalogue that a public function was given: one path or table, or several."""
    if isinstance(catalogs, str | PathLike) or is_memory_table(catalogs) or not hasattr(catalogs, "__iter__"):
        return [to_source(catalogs)]
    sources = [
        catalog if isinstance(catalog, TableSource) else TableSource(catalog, f"<table {number}>")
        for number, catalog in enumerate(catalogs, 1)
    ]
    if not sources:
        raise UsageError("name at least one catalogue")
    return sources


def to_paths(paths: AnyPath | Sequence[AnyPath]) -> list[Path]:
    """Return one path, or several, as a list."""
    path_list = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
    if not path_list:
        raise UsageError("name at least one catalogue")
    return path_list


def open_tables(source: TableSource | Path) -> list[Table]:
    """Return every table of an input. A path is opened anew at each call."""
    return to_source(source).tables


def estimate_read_memory(path: Path, size: int) -> float:
    """Estimate the bytes of memory that reading an input of `size` bytes takes; infinite if it is compressed."""
    if path.is_dir():
        return ARROW_MEMORY_BYTES
    with suppress(OSError), path.open("rb") as file:
        if detect_compression(file):
            return math.inf
        return {"text": TEXT_MEMORY_FACTOR * size, "parquet": ARROW_MEMORY_BYTES}.get(_detect_format(file), 0)
    return 0


def format_table_title(table: Table) -> str:
    return f"{table.number} {table.name}".strip()


def open_table(path: TableSource | Path, name: str | None = None, check: Callable[[Table], object] = bool) -> Table:
    """Return the table of that name or number, or else the only one for which `check` raises no MissingColumnError."""
    tables = open_tables(path)
    if name is not None:
        named = [table for table in tables if table.name.strip("/").lower() == name.strip("/").lower()]
        matches = named or [table for table in tables if str(table.number) == name]
        if len(matches) != 1:
            suggestions = format_suggestions(name, map(format_table_title, named or tables))
            raise DiscclassError(f"{path} has no single table '{name}' ({suggestions})")
        return matches[0]
    if len(tables) == 1:
        return tables[0]
    suitable, errors_by_column_count = [], {}
    for table in tables:
        try:
            check(table)
            suitable.append(table)
        except MissingColumnError as error:
            errors_by_column_count[len(table.columns)] = str(error)
    if len(suitable) == 1:
        return suitable[0]
    titles = format_list(map(format_table_title, suitable or tables))
    if suitable:
        raise DiscclassError(
            f"{path} has {len(suitable)} tables with the required columns; select one with --table: {titles}"
        )
    widest_error = errors_by_column_count[max(errors_by_column_count)]
    raise MissingColumnError(f"{widest_error} in any of its {len(tables)} tables; --table names one: {titles}")
