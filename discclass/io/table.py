"""The interface of every input format: named columns, read by ranges of rows."""

import itertools
import math
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from json import JSONDecodeError
from pathlib import Path
from typing import Any

import numpy as np

from discclass.errors import DiscclassError, format_suggestions
from discclass.numerics import Array

# Spellings of a missing value in a column of numbers.
EMPTY_CELLS = ("", "--", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N")
TEXT = np.dtype("S")
MASK_SUFFIX = ".mask"


class MissingColumnError(DiscclassError):
    """A table lacks a required column."""


@dataclass(frozen=True)
class Column:
    """The description of one column.

    Attributes:
        dtype: Type of one element. Text is UTF-8 bytes, with itemsize 0 where the input fixes no width.
        shape: Shape of the value in one row; () for a scalar and for a variable-length column.
        unit: As the input spells it; empty if it has none.
        null: For integers that may be masked, a value of `dtype` that a writer can store in their place.
        is_variable_length: The column is read as an object array that holds a 1-D array of `dtype` for each row.
    """

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    unit: str = ""
    null: int | None = None
    is_variable_length: bool = False

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "S"

    def make_nullable(self, value_range: tuple[int, int] | None = None) -> Column:
        """Return an integer column with a `null` outside its values, in a wider type if that needs one.

        `value_range` is the minimum and maximum of the values; by default, those of the type.
        """
        if self.dtype.kind not in "iu" or self.is_variable_length:
            return self
        bounds, size = np.iinfo(self.dtype), self.dtype.itemsize
        low, high = value_range or (bounds.min, bounds.max)
        # FITS stores the other integer types with an offset, and its readers disagree on the null of those.
        if self.dtype.name in ("uint8", "int16", "int32", "int64"):
            if low > bounds.min and self.dtype.kind == "i":
                return replace(self, null=bounds.min)
            if high < bounds.max:
                return replace(self, null=bounds.max)
        if high >= 2**63:
            return replace(self, null=0 if low > 0 else bounds.max)
        dtype = np.dtype(f"i{min(2 * size, 8)}")
        return replace(self, dtype=dtype, null=np.iinfo(dtype).min)

    def create_missing_values(self, row_count: int) -> Array:
        """Return `row_count` rows that are all masked, or empty in a variable-length column."""
        if self.is_variable_length:
            return to_object_array([np.empty(0, self.dtype)] * row_count)
        values = np.zeros((row_count, *self.shape), self.dtype)
        return np.ma.array(values, mask=True) if row_count else values


@dataclass(frozen=True)
class Field:
    """A column, or one element of a vector column."""

    column: Column
    element: int | None = None

    def __str__(self) -> str:
        return self.column.name + ("" if self.element is None else f"[{self.element}]")

    def extract(self, block: dict[str, Array]) -> Array:
        """Return the field's values, shape (rows,), from a block that `Table.read` returned."""
        values = block[self.column.name]
        return values.reshape(len(values), math.prod(self.column.shape))[:, self.element or 0]


@contextmanager
def translate_read_errors(path: Path, *format_errors: type[Exception]) -> Generator[None]:
    """Turn an error about the file at `path` into a `DiscclassError` that names it. Other exceptions pass through.

    `format_errors` are the exception types with which the format's library reports invalid content.
    """
    try:
        yield
    except (OSError, EOFError, JSONDecodeError, *format_errors) as error:
        # Libraries report invalid content as an OSError without an errno.
        if isinstance(error, OSError) and error.errno:
            raise DiscclassError(f"cannot read {path}: {error.strerror}") from error
        cause = " ".join(str(error).split())[:300] or type(error).__name__
        raise DiscclassError(f"cannot read {path}, which may be damaged: {cause}") from error
    except UnicodeDecodeError as error:
        raise DiscclassError(f"{path} has text that is not UTF-8; save it as UTF-8") from error


class Table(ABC):
    """One table of an input. Its file stays open until the last reference to one of its tables is dropped.

    Attributes:
        path: The input, or a label for a table in memory.
        name: The name of the HDU or HDF5 object; empty if the format has none.
        number: The position among the tables of the input, from 1. In FITS, the HDU number.
        length: The number of rows.
        columns: By name. The second column of a repeated name is NAME_2.
        metadata: Key-value metadata: Parquet schema metadata, HDF5 attributes, or the `meta` of ECSV and astropy.
        comments: The comment and title lines above the rows of a text file, without their `#`.
    """

    format_errors: tuple[type[Exception], ...] = ()  # see `translate_read_errors`
    is_cheap_to_open = True  # False if opening parses or decompresses the whole input
    file_owner: object = None  # closes the file when it is garbage collected

    def __init__(
        self,
        path: Path,
        name: str,
        number: int,
        length: int,
        columns: Iterable[Column],
        metadata: Mapping[str, Any] | None = None,
        comments: Sequence[str] = (),
    ) -> None:
        self.path, self.name, self.number, self.length = path, name, number, length
        self.metadata, self.comments = dict(metadata or {}), list(comments)
        self.columns: dict[str, Column] = {}
        self._stored_columns = list(columns)
        self._indices: dict[str, int] = {}
        self._mask_indices: dict[str, int] = {}
        self._repeats: dict[str, list[int]] = {}
        stored_by_name = {column.name: column for column in self._stored_columns}
        for index, column in enumerate(self._stored_columns):
            # astropy stores the mask of column NAME as a column NAME.mask.
            masked = stored_by_name.get(column.name.removesuffix(MASK_SUFFIX), column)
            if masked.name != column.name and column.dtype.kind == "b" and masked.shape == column.shape:
                self._mask_indices[masked.name] = index
                continue
            key = column.name or f"col{index + 1}"
            if key in self.columns:
                self._repeats.setdefault(key, []).append(index)
                candidates = (f"{key}_{count}" for count in itertools.count(2))
                key = next(name for name in candidates if name not in self.columns and name not in stored_by_name)
            self.columns[key], self._indices[key] = replace(column, name=key), index
        for key in self._mask_indices:
            if self.columns[key].null is None:
                self.columns[key] = self.columns[key].make_nullable()

    @abstractmethod
    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        """Return rows `start` to `stop`, at least one, of the columns at `indices` of those given to `__init__`."""

    def read(self, names: Iterable[str], start: int = 0, stop: int | None = None) -> dict[str, Array]:
        """Return rows `start` to `stop` of the named columns, masked where a value is absent. Thread-safe.

        Each array has shape (rows, *column.shape).
        """
        names = list(dict.fromkeys(names))
        stop = self.length if stop is None else min(stop, self.length)
        if start >= stop or not names:
            return {name: self.columns[name].create_missing_values(0) for name in names}
        indices = {self._indices[name] for name in names}
        indices.update(self._mask_indices[name] for name in names if name in self._mask_indices)
        indices.update(index for name in names for index in self._repeats.get(name, ()))
        with translate_read_errors(self.path, *self.format_errors):
            arrays = dict(zip(sorted(indices), self._read_columns(sorted(indices), start, stop), strict=True))
        if any(len(values) != stop - start for values in arrays.values()):
            raise DiscclassError(f"{self.path} is damaged: it has fewer rows than it declares")
        return {name: self._assemble_column(self.columns[name], arrays) for name in names}

    def _assemble_column(self, column: Column, arrays: dict[int, Array]) -> Array:
        values = arrays[self._indices[column.name]]
        if not all(_are_equal(values, arrays[index]) for index in self._repeats.get(column.name, ())):
            raise DiscclassError(f"{self.path} has two columns named '{column.name}' that differ; rename one")
        if column.name in self._mask_indices:
            values = np.ma.array(values, mask=arrays[self._mask_indices[column.name]])
        return values if column.is_text or column.is_variable_length else values.astype(column.dtype, copy=False)

    def create_excerpt(self, names: Iterable[str], start: int, stop: int) -> Table:
        """Return a table that pickles cheaply, and from which rows `start` to `stop` of these columns can be read."""
        return TableExcerpt(self, self.read(names, start, stop), start)

    def find_column(self, name: str) -> Column | None:
        """Return the column of that name in any letter case, or of that number counted from 1, or None."""
        if name in self.columns:
            return self.columns[name]
        matches = [column for key, column in self.columns.items() if key.lower() == name.lower()]
        if len(matches) > 1:
            spellings = " or ".join(column.name for column in matches)
            raise DiscclassError(f"{self.path}: '{name}' could be {spellings}; write it in its exact case")
        if not matches and name.isdecimal() and 1 <= int(name) <= len(self.columns):
            return list(self.columns.values())[int(name) - 1]
        return matches[0] if matches else None

    def get_column(self, name: str) -> Column:
        """As `find_column`, but raise `MissingColumnError` if there is none."""
        if column := self.find_column(name):
            return column
        raise MissingColumnError(f"{self.path} has no column '{name}' ({format_suggestions(name, self.columns)})")

    def get_field(self, text: str) -> Field:
        """Return the field that `text` names: NAME, or NAME[I] for element I of a vector, counted from 0."""
        indexed = None if self.find_column(text) else re.fullmatch(r"(.+)\[(\d+)\]", text)
        column = self.get_column(indexed[1] if indexed else text)
        if column.is_variable_length:
            raise self._create_variable_length_error(column.name)
        size = math.prod(column.shape)
        if int(indexed[2]) >= size if indexed else size != 1:
            raise DiscclassError(
                f"{self.path}: column {column.name} holds {size} values in each row; "
                f"name one, from {column.name}[0] to {column.name}[{size - 1}]"
            )
        return Field(column, int(indexed[2]) if indexed else None)

    def parse_numbers(self, values: Array, name: object, first_row: int) -> Array:
        """Return `values` as float64, with NaN where masked. `name` and `first_row` locate them in an error."""
        if values.dtype.kind == "O":
            raise self._create_variable_length_error(name)
        if values.dtype.kind != "S":
            with np.errstate(invalid="ignore"):
                return np.ma.filled(values.astype(float), np.nan)
        cells = np.strings.strip(np.ma.filled(values, b""))
        cells = np.where(np.isin(cells, np.array(EMPTY_CELLS, "S")), b"nan", cells)
        try:
            return cells.astype(float)
        except ValueError:
            row, cell = next((index[0], cell) for index, cell in np.ndenumerate(cells) if not is_number(cell))
            raise DiscclassError(
                f"{self.path}: column {name} has '{cell.decode(errors='replace')}' in row {first_row + row}, "
                "which is not a number; use a decimal point, and an empty cell for a missing value"
            ) from None

    def _create_variable_length_error(self, name: object) -> DiscclassError:
        return DiscclassError(
            f"{self.path}: column {name} holds variable-length arrays, which can only be copied with --keep"
        )


class TableExcerpt(Table):
    """A block that was read from `table`, starting at `first_row`, under the row numbers of that table."""

    is_cheap_to_open = False

    def __init__(self, table: Table, block: dict[str, Array], first_row: int) -> None:
        super().__init__(table.path, table.name, table.number, table.length, [table.columns[name] for name in block])
        self._arrays, self._first_row = list(block.values()), first_row

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        return [self._arrays[index][start - self._first_row : stop - self._first_row] for index in indices]


def _are_equal(first: Array, second: Array) -> bool:
    # Comparing the text makes NaN equal to NaN, and a masked value equal to a masked one.
    return str(first.tolist()) == str(second.tolist())


def is_number(cell: str | bytes) -> bool:
    try:
        float(cell)
    except ValueError:
        return False
    return True


def to_lowercase_text(values: Array) -> Array:
    """Return any scalar column as lower-case text, empty where missing. Whole numbers have no decimal point."""
    distinct, inverse = np.unique(np.ma.getdata(values), return_inverse=True)
    if values.dtype.kind == "S":
        words = [unicodedata.normalize("NFKC", cell.decode(errors="replace")).strip().lower() for cell in distinct]
    else:
        words = ["" if cell != cell else str(cell).lower().removesuffix(".0") for cell in distinct.tolist()]
    return np.where(np.ma.getmaskarray(values), "", np.array(words, str)[inverse])


def to_object_array(rows: Sequence[Any]) -> Array:
    """Return a 1-D object array of `rows`, even if they are arrays of equal length."""
    return np.fromiter(rows, object, len(rows))


def apply_mask(values: Array, mask: Array) -> Array:
    """Return a masked array if any of `mask` is set, and otherwise `values` itself."""
    return np.ma.array(values, mask=mask) if mask.any() else values


def concatenate_rows(parts: Sequence[Array]) -> Array:
    """Concatenate arrays along the rows, keeping any masks."""
    if len(parts) == 1:
        return parts[0]
    return np.ma.concatenate(parts) if any(map(np.ma.isMaskedArray, parts)) else np.concatenate(parts)


def split_row_range(boundaries: Array, start: int, stop: int) -> Generator[tuple[int, int, int]]:
    """Yield (index, start, stop) for each part of a table that has rows in the range, with rows counted in the part.

    Part i holds the rows from `boundaries[i]` to `boundaries[i + 1]`.
    """
    for index in range(np.searchsorted(boundaries, start, "right") - 1, np.searchsorted(boundaries, stop)):
        first, last = int(boundaries[index]), int(boundaries[index + 1])
        if first < last:
            yield index, max(start, first) - first, min(stop, last) - first
