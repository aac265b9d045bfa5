"""A directory of Parquet files as one table: plain, hive-partitioned or HATS."""

import copy
import os
import re
import threading
from collections import Counter, OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import numpy as np

from discclass.errors import DiscclassError
from discclass.io.files import FileState, check_unchanged, get_file_state
from discclass.io.table import TEXT, Column, Table, concatenate_rows, split_row_range
from discclass.numerics import Array

if TYPE_CHECKING:
    from discclass.io.parquet import ParquetTable

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
HATS_PROPERTIES = ("hats.properties", "properties")
HATS_THUMBNAIL = "data_thumbnail.parquet"  # repeats rows of the catalogue
MAX_OPEN_FILE_COUNT = 4


def _find_data_directory(directory: Path) -> Path:
    """Return the directory of the rows. A HATS collection also has margins and indices, which repeat them."""
    if (collection := directory / "collection.properties").is_file():
        primary = re.search(r"^hats_primary_table_url\s*=\s*(.+?)\s*$", collection.read_text("utf-8"), re.MULTILINE)
        directory = directory / Path(primary[1]).name if primary else directory
    is_hats = (directory / "dataset").is_dir() and any((directory / name).is_file() for name in HATS_PROPERTIES)
    return directory / "dataset" if is_hats else directory


def _is_hidden(name: str) -> bool:
    """Writers keep metadata and unfinished output under such names. A partition key may start with `_`."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name) or name == HATS_THUMBNAIL


def _is_parquet(path: Path) -> bool:
    if path.name.lower().endswith(PARQUET_SUFFIXES):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


def _get_natural_sort_key(path: Path) -> list[tuple[list[str | int], str]]:
    """Sorts part-2 before part-10."""
    return [
        ([int(run) if index % 2 else run for index, run in enumerate(re.split(r"(\d+)", part))], part)
        for part in path.parts
    ]


def list_parquet_files(directory: Path) -> list[Path]:
    """Return the Parquet files at any depth below `directory`, in natural order."""

    def raise_error(error: OSError) -> None:
        raise error

    files, visited = [], set()
    for parent, subdirectories, names in _find_data_directory(directory).walk(
        on_error=raise_error, follow_symlinks=True
    ):
        is_repeat = (real_path := os.path.realpath(parent)) in visited
        visited.add(real_path)
        subdirectories[:] = [] if is_repeat else sorted(name for name in subdirectories if not _is_hidden(name))
        files += [parent / name for name in names if not (is_repeat or _is_hidden(name)) and _is_parquet(parent / name)]
    return sorted(files, key=_get_natural_sort_key)


def _parse_partition_keys(directory: Path, file: Path) -> dict[str, str]:
    pairs = (part.split("=", 1) for part in file.relative_to(directory).parent.parts if "=" in part)
    return {unquote(key): unquote(value) for key, value in pairs if value != HIVE_NULL}


def _describe_partition_key(name: str, values: list[str | None]) -> Column:
    if not all(value is None or re.fullmatch(r"0|-?[1-9]\d{0,17}", value) for value in values):
        return Column(name, TEXT)
    column = Column(name, np.dtype(np.int64))
    return column.make_nullable() if None in values else column


def merge_columns(variants: set[Column], is_in_every_file: bool) -> Column | None:
    """Return a column that holds the values of every file, or None if their types, shapes or units conflict."""
    first = min(variants, key=repr)
    if len(variants) == 1 and is_in_every_file:
        return first
    if len({(column.is_text, column.unit) for column in variants}) > 1:
        return None
    dtype = np.result_type(*(column.dtype for column in variants))
    if len({(column.shape, column.is_variable_length) for column in variants}) > 1:
        is_list = all(column.shape or column.is_variable_length for column in variants)
        return Column(first.name, dtype, (), first.unit, is_variable_length=True) if is_list else None
    merged = replace(first, dtype=dtype, null=None)
    is_nullable = not is_in_every_file or any(column.null is not None for column in variants)
    return merged.make_nullable() if is_nullable else merged


def _open_file(path: Path) -> ParquetTable:
    from discclass.io.parquet import read_tables

    return read_tables(path)[0]


@dataclass(frozen=True)
class DatasetFile:
    path: Path
    state: FileState
    partition_keys: dict[str, str]


class DatasetTable(Table):
    """The rows of the files in order. Partition keys are columns, and a column that a file lacks is masked there."""

    is_cheap_to_open = False

    def __init__(self, directory: Path) -> None:
        self._files = [
            DatasetFile(path, get_file_state(path), _parse_partition_keys(directory, path))
            for path in list_parquet_files(directory)
        ]
        if not self._files:
            raise DiscclassError(f"{directory} is a directory without Parquet files; name the catalogue files in it")
        self.state_digest = hash(tuple(file.state for file in self._files))  # of integers, so equal in every process
        self._open_tables: OrderedDict[int, ParquetTable] = OrderedDict()
        self._lock = threading.Lock()
        self._conflicts: set[str] = set()
        variants: dict[str, set[Column]] = {}
        file_counts = Counter[str]()
        lengths, metadata = [], None
        for table in (_open_file(file.path) for file in self._files):
            lengths.append(table.length)
            metadata = table.metadata if metadata is None else metadata
            for name, column in table.columns.items():
                variants.setdefault(name, set())
                if name not in table.untyped_names:
                    variants[name].add(column)
                    file_counts[name] += 1
        self._file_starts = np.cumsum([0, *lengths])
        columns = []
        for name, column_variants in variants.items():
            column_variants = column_variants or {Column(name, np.dtype(float))}
            merged = merge_columns(column_variants, file_counts[name] == len(self._files))
            columns.append(merged or min(column_variants, key=repr))
            if merged is None:
                self._conflicts.add(name)
        partition_keys = [file.partition_keys for file in self._files]
        for name in dict.fromkeys(name for keys in partition_keys for name in keys if name not in variants):
            columns.append(_describe_partition_key(name, [keys.get(name) for keys in partition_keys]))
        super().__init__(directory, "", 1, sum(lengths), columns, metadata)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_open_tables": OrderedDict(), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def create_excerpt(self, names: Iterable[str], start: int, stop: int) -> Table:
        """Return the table of just the files that hold these rows, which a worker reads for itself."""
        indices = [index for index, _, _ in split_row_range(self._file_starts, start, stop)] or [0]
        first, last = indices[0], indices[-1] + 1
        excerpt = copy.copy(self)
        excerpt._files = [replace(file, path=file.path.absolute()) for file in self._files[first:last]]
        excerpt._file_starts = self._file_starts[first : last + 1].copy()
        return excerpt

    def _get_table(self, file_index: int) -> ParquetTable:
        file = self._files[file_index]
        check_unchanged(file.path, file.state)
        with self._lock:
            table = self._open_tables.pop(file_index, None) or _open_file(file.path)
            self._open_tables[file_index] = table
            if len(self._open_tables) > MAX_OPEN_FILE_COUNT:
                self._open_tables.popitem(last=False)
        return table

    def _read_file(self, file_index: int, columns: list[Column], start: int, stop: int) -> list[Array]:
        table, keys = self._get_table(file_index), self._files[file_index].partition_keys
        stored_names = table.columns.keys() - table.untyped_names
        block = table.read([column.name for column in columns if column.name in stored_names], start, stop)
        arrays = []
        for column in columns:
            if column.name not in block and column.name in keys:
                values = np.full(stop - start, keys[column.name].encode()).astype(column.dtype)
            elif column.name not in block:
                values = column.create_missing_values(stop - start)
            elif column.is_variable_length:
                values = np.fromiter((row.ravel().astype(column.dtype) for row in block[column.name]), object)
            else:
                values = block[column.name]
                # Long identifiers would lose digits if other files store the column as floats.
                if values.dtype.kind in "iu" and column.dtype.kind == "f" and np.any(np.abs(values) > 2**53):
                    raise self._create_conflict_error(column.name)
            arrays.append(values)
        return arrays

    def _create_conflict_error(self, name: str) -> DiscclassError:
        return DiscclassError(
            f"{self.path}: column {name} differs in type, shape or unit between its files; "
            "give the files as separate catalogues"
        )

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        columns = [self._stored_columns[index] for index in indices]
        for column in columns:
            if column.name in self._conflicts:
                raise self._create_conflict_error(column.name)
        parts = [
            self._read_file(file_index, columns, first, last)
            for file_index, first, last in split_row_range(self._file_starts, start, stop)
        ]
        return [concatenate_rows(column_parts) for column_parts in zip(*parts, strict=True)]
