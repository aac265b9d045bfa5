"""FITS tables. astropy parses the headers; rows are read here, since a memory map would grow without bound."""

import math
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits

from discclass.errors import DiscclassError
from discclass.io.memory import MemoryTable
from discclass.io.table import TEXT, Column, Table, apply_mask, to_object_array, translate_read_errors
from discclass.numerics import Array

BYTES_PER_READ = 2**22
ELEMENT_TYPES = {
    **{"L": "u1", "X": "u1", "B": "u1", "A": "S1", "I": ">i2", "J": ">i4", "K": ">i8"},
    **{"E": ">f4", "D": ">f8", "C": ">c8", "M": ">c16"},
}
DESCRIPTOR_TYPES = {"P": ">u4", "Q": ">u8"}  # of the (length, heap offset) of a variable-length array
MAX_STANDARD_COLUMN_COUNT = 999
# Without a marker, one row of fewer vectors than this is taken for one object, not for a column-oriented table.
MIN_COLFITS_COLUMN_COUNT = 4
# What astropy raises for a header that breaks the standard.
HEADER_ERRORS = (ValueError, KeyError, TypeError, AttributeError, AssertionError, IndexError, fits.VerifyError)


def sign_shift(dtype: np.dtype[Any]) -> int:
    """Return the TZERO that turns a stored integer into the type of the other signedness."""
    return -128 if dtype.itemsize == 1 else 2 ** (8 * dtype.itemsize - 1)


def flip_sign(values: Array) -> Array:
    """Add or subtract `sign_shift` exactly, by flipping the top bit."""
    size, kind = values.dtype.itemsize, "u" if values.dtype.kind == "i" else "i"
    return (values.astype(f"u{size}") ^ (1 << 8 * size - 1)).view(f"{kind}{size}")


def _decode_text(stored: Array) -> Array:
    """A string ends at its first NUL, and trailing spaces are padding."""
    codes = np.ascontiguousarray(stored)[..., None].view(np.uint8)
    cut = codes * np.logical_and.accumulate(codes != 0, axis=-1)
    return np.strings.rstrip(cut.view(stored.dtype)[..., 0]).astype(stored.dtype)


@dataclass(frozen=True)
class StoredColumn:
    """How one column of a binary table is stored, from its TTYPE, TFORM, TDIM, TSCAL, TZERO and TNULL."""

    name: str
    unit: str
    code: str  # a key of ELEMENT_TYPES
    repeat: int
    cell_type: np.dtype[Any]  # of the value in one row, with its shape
    offset: int  # bytes from the start of a row
    size: int  # bytes in a row
    is_in_heap: bool
    scale: float
    zero: float
    null: int | None

    @classmethod
    def from_keywords(cls, keywords: dict[str, Any], offset: int) -> StoredColumn:
        """`keywords` are the column's, without their number. Raises ValueError if one is invalid."""
        if not (form := re.match(r"(\d*)([PQ]?)([LXBAIJKEDCM])", str(keywords["TFORM"]).strip().upper())):
            raise ValueError(f"invalid column format {keywords['TFORM']!r}")
        repeat, descriptor, code = int(form[1] or 1), form[2], form[3]
        element = np.dtype(DESCRIPTOR_TYPES[descriptor] if descriptor else ELEMENT_TYPES[code])
        count = 2 * repeat if descriptor else math.ceil(repeat / 8) if code == "X" else repeat
        shape: tuple[int, ...] = tuple(map(int, re.findall(r"\d+", str(keywords["TDIM"]))))[::-1]
        if descriptor or code == "X" or not shape or math.prod(shape) > count:
            shape = (count,) if count != 1 or code in "AX" else ()
        size = count * element.itemsize
        if code == "A" and not descriptor:
            *outer_shape, width = shape or (1,)
            element, shape = (np.dtype(f"S{width}"), tuple(outer_shape)) if width else (element, (0,))
        return cls(
            name=str(keywords["TTYPE"] or "").strip(),
            unit=str(keywords["TUNIT"] or "").strip(),
            code=code,
            repeat=repeat,
            cell_type=np.dtype((element, shape)),
            offset=offset,
            size=size,
            is_in_heap=bool(descriptor and repeat),
            scale=float(keywords["TSCAL"] or 1),
            zero=float(keywords["TZERO"] or 0),
            null=keywords["TNULL"] if isinstance(keywords["TNULL"], int) and code in "BIJK" else None,
        )

    def decode(self, stored: Array) -> Array:
        """Return the physical values of an array of stored ones, masked where null."""
        if self.code == "A":
            return _decode_text(stored)
        if self.code == "L":
            return apply_mask(stored == ord("T"), stored == 0)
        if self.code == "X":
            return np.unpackbits(stored, axis=-1, count=None if self.is_in_heap else self.repeat).astype(bool)
        values = stored.astype(stored.dtype.newbyteorder("="))
        is_shifted = values.dtype.kind in "iu" and self.scale == 1 and self.zero == sign_shift(values.dtype)
        if is_shifted:
            values = flip_sign(values)
        elif (self.scale, self.zero) != (1, 0):
            values = values.astype(np.result_type(values, np.float64)) * self.scale + self.zero
        if self.null is None:
            return values
        # The standard compares TNULL with the stored value; astropy writes that of unsigned types as a physical one.
        bounds = np.iinfo(stored.dtype)
        is_physical = is_shifted and not bounds.min <= self.null <= bounds.max
        return np.ma.array(values, mask=(values if is_physical else stored) == self.null)

    def describe(self) -> Column:
        if self.is_in_heap and self.code == "A":
            return Column(self.name, TEXT, unit=self.unit)
        sample = self.decode(np.zeros(1, ELEMENT_TYPES[self.code] if self.is_in_heap else self.cell_type))
        column = Column(self.name, sample.dtype, () if self.is_in_heap else sample.shape[1:], self.unit)
        if self.is_in_heap:
            return replace(column, is_variable_length=True)
        if self.null is None or sample.dtype.kind not in "iu":
            return column
        bounds = np.iinfo(sample.dtype)
        is_usable_null = not self.zero and bounds.min <= self.null <= bounds.max
        return replace(column, null=self.null) if is_usable_null else column.make_nullable()


def _parse_columns(header: fits.Header) -> list[StoredColumn]:
    # TOPCAT describes the columns from XT_ICOL = 999 on with HIERARCH XT keywords.
    is_wide = header.get("XT_ICOL") == MAX_STANDARD_COLUMN_COUNT
    columns, offset = [], 0
    for number in range(1, header["XT_NCOL" if is_wide else "TFIELDS"] + 1):
        prefix = "XT " if is_wide and number >= MAX_STANDARD_COLUMN_COUNT else ""
        keywords = {
            key: header.get(f"{prefix}{key}{number}")
            for key in ("TTYPE", "TFORM", "TUNIT", "TDIM", "TSCAL", "TZERO", "TNULL")
        }
        if header.get("ZTABLE"):
            keywords["TFORM"] = header[f"ZFORM{number}"]
        columns.append(StoredColumn.from_keywords(keywords, offset))
        offset += columns[-1].size
    return columns


def _find_colfits_length(path: Path, primary: fits.Header, columns: list[StoredColumn]) -> int | None:
    """Return the row count if the single row of a table holds a whole column in each cell, as TOPCAT's colfits."""
    is_marked = primary.get("COLFITS") or ".colfits" in path.name.lower()
    lengths = {column.cell_type.shape[:1] for column in columns}
    if len(lengths) != 1 or lengths == {()} or any(column.is_in_heap or column.code == "X" for column in columns):
        return None
    is_product = str(primary.get("CREATOR")).startswith("discclass ")
    return lengths.pop()[0] if is_marked or (len(columns) >= MIN_COLFITS_COLUMN_COUNT and not is_product) else None


class FitsTable(Table):
    """A binary table HDU.

    Attributes:
        file: The open file.
        primary: The primary header of the file.
        extent: The size and the offset in bytes of the HDU, with its header and padding.
        checksummed: Whether the header has a CHECKSUM.
    """

    def __init__(self, path: Path, file: IO[bytes], hdu: fits.BinTableHDU, number: int, primary: fits.Header) -> None:
        with translate_read_errors(path, *HEADER_ERRORS):
            header, location, name = hdu.header, hdu.fileinfo(), hdu.name
            self._is_tile_compressed = bool(header.get("ZTABLE"))
            prefix = "Z" if self._is_tile_compressed else ""
            self._row_bytes, length = int(header[f"{prefix}NAXIS1"]), int(header[f"{prefix}NAXIS2"])
            self._layout = _parse_columns(header)
            row_data_bytes = header["NAXIS1"] * header["NAXIS2"]
            self._data_offset = location["datLoc"]
            self._heap_offset = self._data_offset + int(header.get("THEAP", row_data_bytes))
            self._data_end = self._data_offset + row_data_bytes + header.get("PCOUNT", 0)
            colfits_length = _find_colfits_length(path, primary, self._layout) if length == 1 else None
        self.file, self.primary, self.checksummed = file, primary, "CHECKSUM" in header
        self.extent = (self._data_offset + location["datSpan"] - location["hdrLoc"], location["hdrLoc"])
        if sum(column.size for column in self._layout) != self._row_bytes or length < 0:
            raise DiscclassError(f"{path} is damaged: the columns of HDU {number} do not fill its rows")
        if self._data_end > os.fstat(file.fileno()).st_size:
            raise DiscclassError(f"{path} is truncated: it ends inside HDU {number}; copy or download it again")
        self._is_column_oriented = colfits_length is not None
        if colfits_length is not None:
            length = colfits_length
            self._layout = [
                replace(column, cell_type=np.dtype((column.cell_type.base, column.cell_type.shape[1:])))
                for column in self._layout
            ]
        super().__init__(path, name, number, length, [column.describe() for column in self._layout])

    def _read_bytes(self, offset: int, size: int) -> bytes:
        if offset + size > self._data_end or len(data := os.pread(self.file.fileno(), size, offset)) < size:
            raise EOFError(f"HDU {self.number} refers to data past its end")
        return data

    def _read_cells(self, columns: list[StoredColumn], start: int, stop: int) -> list[Array]:
        arrays = [np.empty(stop - start, column.cell_type) for column in columns]
        if self._is_column_oriented:
            for column, array in zip(columns, arrays, strict=True):
                offset = self._data_offset + column.offset + start * column.cell_type.itemsize
                array[:] = np.frombuffer(self._read_bytes(offset, array.nbytes), column.cell_type)
            return arrays
        step = max(1, BYTES_PER_READ // max(self._row_bytes, 1))
        for first in range(start, stop, step):
            count = min(step, stop - first)
            data = self._read_bytes(self._data_offset + first * self._row_bytes, count * self._row_bytes)
            for column, array in zip(columns, arrays, strict=True):
                cells = np.ndarray(count, column.cell_type, data, column.offset, (self._row_bytes,))
                array[first - start : first - start + count] = cells
        return arrays

    def _read_heap(self, column: StoredColumn, descriptors: Array) -> Array:
        element, rows = np.dtype(ELEMENT_TYPES[column.code]), []
        for length, offset in descriptors[:, :2].tolist():
            size = math.ceil(length / 8) if column.code == "X" else length * element.itemsize
            data = self._read_bytes(self._heap_offset + offset, size) if size else b""
            rows.append(data if column.code == "A" else column.decode(np.frombuffer(data, element))[:length])
        return _decode_text(np.array(rows, TEXT)) if column.code == "A" else to_object_array(rows)

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        if self._is_tile_compressed:
            raise DiscclassError(
                f"{self.path}: HDU {self.number} is a tile-compressed table, which is not supported; "
                "decompress it with funpack"
            )
        columns = [self._layout[index] for index in indices]
        return [
            self._read_heap(column, cells) if column.is_in_heap else column.decode(cells)
            for column, cells in zip(columns, self._read_cells(columns, start, stop), strict=True)
        ]


def _load_ascii_table(path: Path, hdu: fits.TableHDU, number: int) -> Table:
    from astropy.table import Table as AstropyTable

    with translate_read_errors(path, *HEADER_ERRORS):
        table = AstropyTable.read(hdu, unit_parse_strict="silent")
    return MemoryTable.from_object(table, path, hdu.name, number)


def read_tables(path: Path, file: IO[bytes]) -> list[Table]:
    """Return the binary and ASCII tables of a FITS file."""
    tables: list[Table] = []
    with os.fdopen(os.dup(file.fileno()), "rb") as duplicate:
        with translate_read_errors(path, *HEADER_ERRORS):
            hdus = fits.open(duplicate, memmap=False, lazy_load_hdus=False)
            primary = hdus[0].header
        with hdus:
            for number, hdu in enumerate(hdus):
                if type(hdu) is fits.BinTableHDU:
                    tables.append(FitsTable(path, file, hdu, number, primary))
                elif type(hdu) is fits.TableHDU:
                    tables.append(_load_ascii_table(path, hdu, number))
    return tables
