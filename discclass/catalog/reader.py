"""Reading one table of a catalogue in chunks of rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discclass.catalog.batches import Batch, ResolvedLayout
from discclass.catalog.cuts import Cut
from discclass.catalog.quantities import Labels
from discclass.errors import DiscclassError
from discclass.io.source import TableSource
from discclass.io.table import Field, Table
from discclass.numerics import Array
from discclass.records import RowArrays

MIN_CHUNK_ROWS = 16
CHUNK_ROWS = 2**16
CHUNK_VALUES = 2**19


@dataclass(frozen=True)
class BatchReader[Rows: RowArrays]:
    """Reads ranges of rows of one table as batches.

    It pickles without its open file, so that a worker can read its own chunks. As a context manager it closes the
    source on exit.

    Attributes:
        table_number: The `Table.number` of the table in `source`.
        length: The number of rows of the table.
        reader: Converts columns to a batch.
        cuts: The conditions that a row must pass to be fitted.
        labels: How to interpret the labels, and their field.
    """

    source: TableSource
    table_number: int
    length: int
    reader: ResolvedLayout[Rows]
    cuts: Sequence[Cut] = ()
    labels: tuple[Labels, Field] | None = None

    @classmethod
    def from_table(
        cls,
        source: TableSource,
        table: Table,
        reader: ResolvedLayout[Any],
        cuts: Sequence[Cut] = (),
        labels: Labels | None = None,
    ) -> BatchReader[Any]:
        """Return a reader of `table`, which is one of the tables of `source`."""
        label_field = (labels, table.get_field(labels.column)) if labels else None
        return cls(source, table.number, table.length, reader, cuts, label_field)

    def __enter__(self) -> BatchReader[Rows]:
        return self

    def __exit__(self, *exception: object) -> None:
        self.source.close()

    def make_path_absolute(self) -> BatchReader[Rows]:
        """Return the same reader for workers that have another working directory."""
        return replace(self, source=self.source.make_path_absolute())

    def prepare_for_worker(self, start: int, stop: int, extra_columns: Sequence[str] = ()) -> BatchReader[Rows]:
        """Return a reader to send to another process, valid for rows `start` to `stop` and the `extra_columns`.

        If the worker would have to parse or decompress the whole input to reach these rows, or the input is in
        memory, the reader carries the rows with it.
        """
        table = self._get_table()
        if table.is_cheap_to_open:
            return self.make_path_absolute()
        names = [*self.reader.columns, *self._training_columns, *extra_columns]
        return replace(self, source=TableSource(table.create_excerpt(names, start, stop)))

    @property
    def chunk_rows(self) -> int:
        """The number of rows to read at once, for about CHUNK_VALUES values."""
        return int(np.clip(CHUNK_VALUES // self.reader.width, MIN_CHUNK_ROWS, CHUNK_ROWS))

    @property
    def _training_columns(self) -> list[str]:
        fields = [cut.field for cut in self.cuts] + ([self.labels[1]] if self.labels else [])
        return [field.column.name for field in fields]

    def iter_ranges(self, start: int, stop: int, step: int) -> Iterator[tuple[int, int]]:
        """Yield consecutive (start, stop) ranges of at most `step` rows."""
        return ((first, min(first + step, stop)) for first in range(start, stop, step))

    def _get_table(self) -> Table:
        table = next((table for table in self.source.tables if table.number == self.table_number), None)
        if table is None or table.length != self.length:
            raise DiscclassError(f"{self.source} changed while it was being read; run again")
        return table

    def read_rows(
        self, start: int, stop: int, extra_columns: Sequence[str] = ()
    ) -> tuple[Batch[Rows], dict[str, Array]]:
        """Return the batch of rows `start` to `stop`, and the columns that were read, which include `extra_columns`."""
        table = self._get_table()
        block = table.read([*self.reader.columns, *extra_columns], start, stop)
        return self.reader.convert_block(table, block, start), block

    def read_for_training(self, start: int, stop: int) -> tuple[Batch[Rows], Array, Array | None]:
        """Return the batch, a mask of its rows that have data and pass the cuts, and their labels or None."""
        batch, block = self.read_rows(start, stop, self._training_columns)
        is_eligible = np.logical_and.reduce([batch.usable_count > 0, *(cut.passes(block) for cut in self.cuts)])
        return batch, is_eligible, self.labels and self.labels[0].read(self.labels[1], block)
