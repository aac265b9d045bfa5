"""What a writer must know about its columns before the first row, and conversions that several formats share."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discclass.io.table import TEXT, Column, Table, to_object_array
from discclass.numerics import Array

SCAN_BYTES = 2**23
MAX_SCAN_ROWS = 2**16
ASSUMED_CELL_BYTES = 256  # where the input declares no size

type Block = Mapping[str, Array]


def decode_text(cell: bytes) -> str:
    """Bytes that are not UTF-8 are spelled out as escapes rather than lost."""
    return cell.decode(errors="backslashreplace")


def escape_text(text: str) -> str:
    """Return printable ASCII, which is all that FITS allows, with Python's backslash escapes for the rest."""
    return text.encode("unicode_escape").decode()


def escape_cells(cells: Array) -> Array:
    """Apply `escape_text` to an array of UTF-8 bytes."""
    return np.array([escape_text(decode_text(cell)) for cell in cells.ravel().tolist()], TEXT).reshape(cells.shape)


def is_printable_ascii(cells: Array) -> bool:
    codes = np.frombuffer(cells.tobytes(), np.uint8)
    return np.count_nonzero((codes >= ord(" ")) & (codes <= ord("~"))) == np.strings.str_len(cells).sum()


def serialize_cells(values: Array) -> Array:
    """Return one text cell for each row: JSON for a vector, and empty for a masked scalar."""

    def encode_other(value: Any) -> str:
        return decode_text(value) if isinstance(value, bytes) else str(value)

    if values.ndim == 1 and values.dtype.kind != "O":
        return np.array(["" if value is None else str(value) for value in values.tolist()], TEXT)
    return np.array([json.dumps(row.tolist(), separators=(",", ":"), default=encode_other) for row in values], TEXT)


def fill_masked(values: Array, null: int | None = None) -> Array:
    """Return a plain array, with masked text empty, masked floats NaN, and other masked values `null` or 0."""
    if values.dtype.kind == "O":
        return to_object_array([fill_masked(row) for row in values])
    kind = values.dtype.kind
    return np.ma.filled(values, b"" if kind == "S" else np.nan if kind in "fc" else null or 0)


@dataclass
class ColumnProfile:
    """A column, and the facts about its values that `update` has seen.

    Attributes:
        column: With its name in the output.
        has_masked: Whether any integer or boolean is masked. Floats and text have NaN and "" for that.
        value_range: The minimum and maximum of the unmasked integers.
        cell_bytes: The size of the longest text, or of the longest variable-length array.
        escaped_bytes: The size of the longest text after `escape_cells`.
        needs_escaping: Whether any text is not printable ASCII.
        is_serialized: Whether values are written as `serialize_cells` of them, since no format holds their type.
    """

    column: Column
    has_masked: bool = False
    value_range: tuple[int, int] | None = None
    cell_bytes: int = 0
    escaped_bytes: int = 0
    needs_escaping: bool = False
    is_serialized: bool = False

    @property
    def row_bytes(self) -> int:
        return max(self.cell_bytes, self.column.dtype.itemsize) * math.prod(self.column.shape)

    @property
    def sized_column(self) -> Column:
        """The column with a fixed width, if it is text."""
        return replace(self.column, dtype=np.dtype(f"S{self.cell_bytes or 1}")) if self.column.is_text else self.column

    def convert_values(self, values: Array) -> Array:
        """Return input values in the type of `column`."""
        return serialize_cells(values) if self.is_serialized else values

    def update(self, values: Array) -> None:
        """Take account of more input values."""
        values = self.convert_values(values)
        if not values.size:
            return
        if self.column.is_variable_length:
            self.cell_bytes = max(self.cell_bytes, *(row.nbytes for row in values))
            self.has_masked |= self.column.dtype.kind in "biu" and any(map(np.ma.is_masked, values))
        elif self.column.is_text:
            cells = escaped = fill_masked(values)
            self.cell_bytes = max(self.cell_bytes, int(np.strings.str_len(cells).max()))
            if not is_printable_ascii(cells):
                self.needs_escaping, escaped = True, escape_cells(cells)
            elif b"\\" in cells.tobytes():
                escaped = escape_cells(cells)
            self.escaped_bytes = max(self.escaped_bytes, int(np.strings.str_len(escaped).max()))
        else:
            self.has_masked |= values.dtype.kind in "biu" and np.ma.is_masked(values)
            if values.dtype.kind in "iu" and len(present := np.ma.compressed(values)):
                ends = (int(present.min()), int(present.max()), *(self.value_range or ()))
                self.value_range = min(ends), max(ends)


def _scan_rows(table: Table, profiles: Mapping[str, ColumnProfile], start: int, stop: int) -> None:
    row_bytes = sum(profile.row_bytes or ASSUMED_CELL_BYTES for profile in profiles.values())
    step = int(np.clip(SCAN_BYTES // max(row_bytes, 1), 1, MAX_SCAN_ROWS))
    for first in range(start, stop, step) if profiles else ():
        for name, values in table.read(profiles, first, min(first + step, stop)).items():
            profiles[name].update(values)


def profile_columns(table: Table, output_names: Mapping[str, str], start: int, stop: int) -> dict[str, ColumnProfile]:
    """Profile rows `start` to `stop` of the columns that are the keys of `output_names`, reading those that need it."""
    profiles = {name: ColumnProfile(replace(table.columns[name], name=new)) for name, new in output_names.items()}

    def needs_scan(column: Column) -> bool:
        return column.dtype.kind in "Sb" or column.null is not None or column.is_variable_length

    _scan_rows(table, {name: profile for name, profile in profiles.items() if needs_scan(profile.column)}, start, stop)
    serialized = {
        name: ColumnProfile(Column(column.name, TEXT, unit=column.unit), is_serialized=True)
        for name, profile in profiles.items()
        if (column := profile.column).is_variable_length and (column.is_text or profile.has_masked)
    }
    _scan_rows(table, serialized, start, stop)
    return profiles | serialized


def add_mask_columns(profiles: Iterable[ColumnProfile]) -> list[Column]:
    """Return the stored columns, by astropy's convention for Parquet and HDF5: a mask follows as NAME.mask."""
    columns = []
    for profile in profiles:
        columns.append(column := profile.sized_column)
        if profile.has_masked:
            columns.append(Column(f"{column.name}.mask", np.dtype(bool), column.shape))
    return columns


def split_masks(profiles: Iterable[ColumnProfile], block: Block) -> dict[str, Array]:
    """Return plain arrays for the columns of `add_mask_columns`."""
    arrays = {}
    for profile in profiles:
        name = profile.column.name
        arrays[name] = fill_masked(block[name], profile.column.null)
        if profile.has_masked:
            arrays[f"{name}.mask"] = np.ma.getmaskarray(block[name])
    return arrays
