"""Samples of a catalogue's rows for plots."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from discclass.api.predictors import TemplatePredictor
from discclass.catalog.batches import Batch, ResolvedLayout
from discclass.catalog.reader import BatchReader
from discclass.io.source import TableSource
from discclass.io.table import Table
from discclass.io.writers.fits import encode_text_cells
from discclass.numerics import Array
from discclass.records import get_class_indices
from discclass.report.plots.classified import ClassifiedRows

MAX_SAMPLE_ROWS = 25_000
MAX_SAMPLE_VALUES = 2**20
RANGE_COUNT = 50


@dataclass(frozen=True)
class CatalogSampler:
    """Reads ranges of consecutive rows, evenly spaced through a table, since catalogues are often sorted."""

    source: TableSource
    table: Table
    layout: ResolvedLayout[Any]
    catalog_count: int = 1  # that share MAX_SAMPLE_ROWS

    def read_batches(self) -> Iterator[Batch[Any]]:
        reader, row_count = BatchReader.from_table(self.source, self.table, self.layout), self.table.length
        sample_size = min(MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES // self.layout.width) // self.catalog_count
        length = max(1, sample_size // RANGE_COUNT)
        for start in range(0, row_count, max(length, -(-row_count // RANGE_COUNT))):
            yield reader.read_rows(start, min(start + length, row_count))[0]

    def read_rows(self) -> Any:
        """Return the sample as the layout's row type, or None if the table is empty."""
        pieces = [batch.rows for batch in self.read_batches()]
        return pieces[0].concatenate(pieces) if pieces else None


def classify_sample(
    predictor: TemplatePredictor, source: TableSource, alpha: Array, catalog_count: int = 1
) -> list[ClassifiedRows]:
    """Classify a sample of `source` with the (classes,) priors `alpha`, and return it in pieces."""
    class_cells = encode_text_cells(predictor.model.class_names).tolist()
    pieces = []
    for batch in CatalogSampler(source, *predictor.open(source), catalog_count).read_batches():
        columns = predictor.compute_columns(batch, alpha)
        class_index = get_class_indices(columns["CLASS"], class_cells, len(batch.usable_count))
        template = np.where(class_index >= 0, columns["TEMPLATE"], -1)
        rows = ClassifiedRows(batch.rows, class_index, columns["MEAN_MAG"], template, columns["AMPLITUDE"])
        pieces.append(rows[batch.usable_count > 0])
    return pieces
