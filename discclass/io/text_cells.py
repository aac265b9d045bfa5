"""The types of the columns of delimited text, and the conversion of their cells."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from discclass.errors import DiscclassError
from discclass.io import arrow
from discclass.io.table import EMPTY_CELLS, TEXT, Column, apply_mask, to_object_array, translate_read_errors
from discclass.numerics import Array

compute: Any = pyarrow.compute  # its functions are generated at import, so type checkers do not see them

# A noncharacter that replaces each byte that is not UTF-8, which is an error only in a column that is read.
INVALID_BYTE_MARK = "\uffff"
NAN_CELLS = ("nan", "NaN", "NAN")
INTEGER = r"^[-+]?[0-9]+$"
LEADING_ZERO = r"^\s*0[0-9]"
# Fortran writes 1.0D-3 in double precision, and omits the letter before an exponent of three digits: 0.7-100.
FORTRAN_NUMBER = r"^([-+]?[0-9]*\.[0-9]*)(?:[dD]([-+]?[0-9]+)|([-+][0-9]{3}))$"


def _trim_cells(cells: Any, missing_cells: tuple[str, ...]) -> Any:
    """Return cells without padding, null where missing."""
    strings = compute.utf8_trim_whitespace(cells)
    is_missing = compute.is_in(strings, pa.array(missing_cells))
    return compute.if_else(is_missing, None, strings) if compute.any(is_missing).as_py() else strings


def _parse_floats(strings: Any) -> Any:
    try:
        return strings.cast(pa.float64())
    except pa.ArrowInvalid:
        strings = compute.replace_substring(strings, "−", "-")
        return compute.replace_substring_regex(strings, FORTRAN_NUMBER, r"\1e\2\3").cast(pa.float64())


def _parse_integers(strings: Any) -> Any:
    """Return int64, or uint64 for larger values. Raises ArrowInvalid if neither holds them."""
    digits = compute.utf8_ltrim(strings, "+")
    try:
        return digits.cast(pa.int64())
    except pa.ArrowInvalid:
        return digits.cast(pa.uint64())


class ColumnScanner:
    """Finds the type that holds every cell of a column without loss, and converts cells to it.

    Args:
        dtype: The declared type, or None to infer int64, uint64, float64 or text. A column that does not parse as
            its declared type is text, so that it causes an error only if numbers are read from it.
    """

    def __init__(self, dtype: np.dtype[Any] | None = None) -> None:
        self._declared_dtype = dtype
        self._kind = "i" if dtype is None or dtype.kind == "u" else dtype.kind  # "i", "f", "b" or "S"
        self._value_range: tuple[int, int] | None = None  # of the integers
        self._has_missing_cells = False
        self._has_identifiers = False  # digits that a number would not preserve: 007, or more than 64 bits
        self._has_decimal_point = False  # then leading zeros are only padding

    def scan(self, cells: Any) -> None:
        """Update the type with one block of cells."""
        if self._kind == "S":
            return
        if self._declared_dtype is None and not self._has_decimal_point:
            self._has_decimal_point = bool(compute.any(compute.match_substring(cells, ".")).as_py())
            self._has_identifiers |= bool(compute.any(compute.match_substring_regex(cells, LEADING_ZERO)).as_py())
        try:
            if self._kind == "i":
                self._scan_integers(_trim_cells(cells, EMPTY_CELLS + NAN_CELLS))
            if self._kind != "i":
                self._parse_cells(cells)
        except pa.ArrowInvalid:
            self._kind = "S"

    def _scan_integers(self, strings: Any) -> None:
        self._has_missing_cells |= strings.null_count > 0
        if strings.null_count == len(strings):
            return
        if not compute.all(compute.match_substring_regex(strings, INTEGER)).as_py():
            self._kind = "f"
            return
        try:
            extremes = [*compute.min_max(_parse_integers(strings)).as_py().values(), *(self._value_range or ())]
            self._value_range = min(extremes), max(extremes)
        except pa.ArrowInvalid:
            self._has_identifiers = True

    def _get_dtype(self) -> np.dtype[Any]:
        declared = self._declared_dtype
        if self._kind == "S" or (self._has_identifiers and not self._has_decimal_point):
            return TEXT
        if self._kind != "i":
            return declared if declared is not None and declared.kind == self._kind else np.dtype(float)
        if self._value_range is None:
            return np.dtype(float) if declared is None else declared
        low, high = self._value_range
        candidates = [np.dtype(dtype) for dtype in (declared, np.int64, np.uint64) if dtype is not None]
        return next((dtype for dtype in candidates if np.iinfo(dtype).min <= low <= high <= np.iinfo(dtype).max), TEXT)

    def describe(self, name: str, unit: str) -> Column:
        """Return the column, once every block is scanned."""
        column = Column(name, self._get_dtype(), unit=unit)
        self._kind = "i" if column.dtype.kind == "u" else column.dtype.kind
        return column.make_nullable(self._value_range) if self._has_missing_cells else column

    def _parse_cells(self, cells: Any) -> Any:
        if self._kind == "i":
            return _parse_integers(_trim_cells(cells, EMPTY_CELLS + NAN_CELLS))
        strings = _trim_cells(cells, EMPTY_CELLS)
        return strings.cast(pa.bool_()) if self._kind == "b" else _parse_floats(strings)

    def convert(self, path: Path, cells: Any, column: Column) -> Array:
        """Return cells as values of the `column` that `describe` returned, masked where missing."""
        if not column.is_text:
            return arrow.to_numpy(path, self._parse_cells(cells), column)
        if compute.any(compute.match_substring(cells, INVALID_BYTE_MARK)).as_py():
            raise DiscclassError(f"{path}: column {column.name} is not UTF-8 text; save the file as UTF-8")
        # In a column of text, NA is a word.
        return arrow.to_numpy(path, _trim_cells(cells, ("",)), column)


class JsonArrayScanner(ColumnScanner):
    """A column of ECSV whose cells are JSON arrays of `dtype`. `shape` is None if their length varies."""

    def __init__(self, dtype: np.dtype[Any], shape: tuple[int, ...] | None) -> None:
        super().__init__(TEXT)
        self._column = Column("", dtype, shape or (), is_variable_length=shape is None)

    def scan(self, cells: Any) -> None:
        if self._column.dtype.kind in "iu":
            self._has_missing_cells |= bool(compute.any(compute.match_substring_regex(cells, "null|^$")).as_py())

    def describe(self, name: str, unit: str) -> Column:
        column = replace(self._column, name=name, unit=unit)
        return column.make_nullable() if self._has_missing_cells else column

    def convert(self, path: Path, cells: Any, column: Column) -> Array:
        def to_array(elements: Array) -> Array:
            is_missing = np.equal(elements, np.array(None))
            filled = np.where(is_missing, "" if column.is_text else 0, elements)
            values = np.strings.encode(filled.astype(str)) if column.is_text else filled.astype(column.dtype)
            return apply_mask(values, is_missing)

        with translate_read_errors(path, ValueError, OverflowError):
            rows = [json.loads(cell) if cell else None for cell in cells.to_pylist()]
            if column.is_variable_length:
                return to_object_array([to_array(np.array(row or [], object).ravel()) for row in rows])
            missing_row = np.full(column.shape, None).tolist()
            elements = np.array([missing_row if row is None else row for row in rows], object)
            return to_array(elements.reshape(len(rows), *column.shape))


def _parse_ecsv_type(name: str) -> np.dtype[Any]:
    with suppress(TypeError):
        if (dtype := np.dtype(name)).kind in "biuf" and dtype.itemsize <= 8:
            return dtype
    return TEXT


def create_ecsv_scanner(description: dict[str, Any]) -> ColumnScanner:
    """Return the scanner for a column of an ECSV header, by its `datatype` and a `subtype` such as float64[3]."""
    if not (array := re.fullmatch(r"(\w+)\[(.+)\]", str(description.get("subtype")))):
        return ColumnScanner(_parse_ecsv_type(str(description.get("datatype"))))
    shape = None if "null" in array[2] else tuple(map(int, re.findall(r"\d+", array[2])))
    return JsonArrayScanner(_parse_ecsv_type(array[1]), shape)
