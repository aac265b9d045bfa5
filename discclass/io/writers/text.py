"""Writing CSV and ECSV in chunks. Text is always quoted, and floats have the digits that restore them exactly."""

import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from discclass.io.table import TEXT
from discclass.io.writers.arrow import to_arrow
from discclass.io.writers.astropy_header import format_astropy_header
from discclass.io.writers.columns import Block, ColumnProfile, decode_text, serialize_cells
from discclass.io.writers.formats import META_KEY
from discclass.numerics import Array

ECSV_SIGNATURE = "# %ECSV 1.0"
# A spreadsheet evaluates these even in quotes. Signed numbers and sexagesimal angles hold no function or reference.
FORMULA = re.compile(r"""\s*(?:[=@]|[+-](?![-+\s\d.,:°'"]*(?:(?<=\d)[dhmseE][-+\s\d.,:]*)*$))""")


def guard_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate."""
    return f"'{text}" if FORMULA.match(text) else text


class CsvWriter:
    """See `discclass.io.writers.formats.TableWriter`. CSV has no place for units or provenance."""

    guards_formulas = True

    def __init__(self, profiles: Sequence[ColumnProfile]) -> None:
        self.columns = [profile.column for profile in profiles]

    def _convert_column(self, values: Array) -> pa.Array:
        if values.ndim > 1 or values.dtype.kind == "O":
            return to_arrow(serialize_cells(values))
        if values.dtype.kind == "S" and self.guards_formulas:
            cells = [guard_formula(decode_text(cell)).encode() for cell in np.ma.filled(values, b"").tolist()]
            return to_arrow(np.array(cells, TEXT))
        # ECSV spells booleans as Python does, and Arrow does not format half precision.
        dtype = TEXT if values.dtype.kind == "b" else "f4" if values.dtype == "f2" else values.dtype
        return to_arrow(values.astype(dtype, copy=False))

    def _format_rows(self, arrays: list[pa.Array]) -> bytes:
        sink = io.BytesIO()
        table = pa.RecordBatch.from_arrays(arrays, [column.name for column in self.columns])
        pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
        return sink.getvalue()

    def encode_chunk(self, block: Block) -> bytes:
        return self._format_rows([self._convert_column(block[column.name]) for column in self.columns])

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        file.write(
            self._format_rows([self._convert_column(np.array([column.name.encode()])) for column in self.columns])
        )
        file.writelines(chunks)


class EcsvWriter(CsvWriter):
    """See `discclass.io.writers.formats.TableWriter`."""

    guards_formulas = False

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        header = format_astropy_header(self.columns, {META_KEY: provenance}, delimiter=",")
        file.write("".join([f"{ECSV_SIGNATURE}\n# ---\n", *(f"# {line}\n" for line in header)]).encode())
        super().write_file(file, chunks, row_count, provenance)
