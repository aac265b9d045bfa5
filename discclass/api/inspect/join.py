"""Writing many results as one table, in chunks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from discclass.errors import DiscclassError
from discclass.io.dataset import merge_columns
from discclass.io.table import Column, Table, concatenate_rows, split_row_range
from discclass.io.writers.atomic import check_writable, has_content
from discclass.io.writers.columns import profile_columns
from discclass.io.writers.formats import create_writer, select_format
from discclass.numerics import Array
from discclass.products.container import Output
from discclass.products.result_file import Provenance, open_result, write_result
from discclass.report.result_set import JOINED_FILES_KEY, ResultSet, find_class_indices, open_part

INDEX_COLUMN = "FILE_INDEX"
MAX_CHUNK_BYTES = 2**23


def _merge_result_columns(results: ResultSet) -> list[Column]:
    variants: dict[str, set[Column]] = {name: set() for name in results.first.table.columns}
    for part in results:
        if differences := sorted(variants.keys() ^ part.table.columns.keys()):
            raise DiscclassError(
                f"only one of {results.first.path} and {part.path} has the column {differences[0]}, so they cannot "
                "be written as one table; classify them with the same options"
            )
        for name, column in part.table.columns.items():
            variants[name].add(column)
    columns = []
    for name, column_variants in variants.items():
        if not (column := merge_columns(column_variants, True)):
            raise DiscclassError(f"column {name} differs in type, shape or unit between the results")
        columns.append(column)
    return columns


class _JoinedTable(Table):
    """The rows of every result in order, after a column that says which result each is from."""

    def __init__(self, results: ResultSet, path: Path) -> None:
        self._results, self._file_starts = results, np.cumsum([0, *results.row_counts])
        self._part_index, self._part = 0, results.first
        columns = _merge_result_columns(results)
        self.index_name = INDEX_COLUMN
        while self.index_name in (column.name.upper() for column in columns):
            self.index_name = f"JOINED_{self.index_name}"
        columns.insert(0, Column(self.index_name, np.dtype(np.int32)))
        super().__init__(path, "RESULT", 1, sum(results.row_counts), columns)

    def _read_part(self, part_index: int, names: list[str], start: int, stop: int) -> list[Array]:
        if part_index != self._part_index:
            self._part_index, self._part = part_index, open_part(self._results.sources[part_index])
        block = self._part.table.read([name for name in names if name != self.index_name], start, stop)
        block[self.index_name] = np.full(stop - start, part_index, np.int32)
        if "CLASS" in block:
            class_names = self._part.class_names
            block["CLASS"] = np.strings.encode([*class_names, ""])[find_class_indices(block["CLASS"], class_names)]
        return [block[name] for name in names]

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        names = list(self.columns)
        names = [names[index] for index in indices]
        ranges = split_row_range(self._file_starts, start, stop)
        pieces = [self._read_part(part_index, names, first, last) for part_index, first, last in ranges]
        return [concatenate_rows(column_pieces) for column_pieces in zip(*pieces, strict=True)]


def check_joined_output(output: Output, inputs: Sequence[Path]) -> None:
    """Raise DiscclassError unless `output` is new, may be overwritten, or is an unedited table of joined results."""
    select_format(output.path, None)
    check_writable(output.path, inputs)
    if output.overwrite or not has_content(output.path):
        return
    with suppress(DiscclassError):
        earlier = open_result(output.path)
        if JOINED_FILES_KEY in earlier.record and not earlier.is_edited():
            return
    raise DiscclassError(f"{output.path} exists; give --overwrite to replace it")


def _build_provenance(results: ResultSet, table: _JoinedTable) -> Provenance:
    """The model and the input are recorded only where every result has the same."""
    first = results.first
    record: dict[str, Any] = {key: first.record[key] for key in ("input", "table", "input_rows", "model", "options")}
    for part in results:
        if (part.record["input"], part.record["table"]) != (record["input"], record["table"]):
            record |= {"input": None, "input_rows": table.length}
        if not (part.record["model"] and record["model"] and part.record["model"][1] == record["model"][1]):
            record["model"] = None
    record["kept"] = [name for name in first.record["kept"] if name in table.columns]
    record[JOINED_FILES_KEY] = [str(source.path) for source in results.sources]
    classes = {"CLASS": np.array(results.class_names), "ALPHA": results.alpha, "ALPHA_FIT": results.alpha_fit}
    return Provenance(record, classes, flux_unit=first.flux_unit)


def write_joined_results(results: ResultSet, output: Output) -> None:
    """Write `results` as one result, in the format of the suffix of `output`."""
    table = _JoinedTable(results, output.path)
    profiles = profile_columns(table, {name: name for name in table.columns}, 0, table.length)
    writer = create_writer(select_format(output.path, None), list(profiles.values()))
    chunk_rows = max(1, MAX_CHUNK_BYTES // sum(profile.row_bytes for profile in profiles.values()))

    def encode_chunks() -> Iterator[Any]:
        for start in range(0, table.length, chunk_rows):
            block = table.read(profiles, start, start + chunk_rows)
            yield writer.encode_chunk({name: profile.convert_values(block[name]) for name, profile in profiles.items()})

    write_result(output, writer, encode_chunks(), table.length, _build_provenance(results, table))
