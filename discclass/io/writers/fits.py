"""Writing FITS binary tables in chunks, with checksums. astropy can only checksum a table that it holds whole."""

import math
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits

from discclass.errors import DiscclassError
from discclass.io.fits import flip_sign, sign_shift
from discclass.io.table import Column
from discclass.io.writers.columns import Block, ColumnProfile, escape_cells, escape_text, fill_masked, serialize_cells
from discclass.numerics import Array

BLOCK_BYTES = 2880
CHECKSUM_MODULUS = 2**32 - 1  # a ones' complement sum is a sum modulo this
TYPE_CODES = {"b1": "L", "u1": "B", "i2": "I", "i4": "J", "i8": "K", "f4": "E", "f8": "D", "c8": "C", "c16": "M"}
MAX_CARD_VALUE_LENGTH = 68
MAX_COLUMN_COUNT = 999
DESCRIPTOR_DTYPE = np.dtype([("length", ">i8"), ("offset", ">i8")])  # of a variable-length array in the heap
NUMBER_TEXT_DTYPE = np.dtype("S72")  # holds a number of any type that FITS lacks


def unescape_text(cell: bytes) -> str:
    return cell.decode("unicode_escape")


def encode_text_cells(words: Iterable[str]) -> Array:
    """Return an array of escaped bytes, as a FITS text column holds them."""
    return np.array([escape_text(word) for word in words], "S")


def to_column_name(word: str) -> str:
    """Return `word` in letters, digits and underscores, as the FITS standard recommends."""
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", word) if not unicodedata.combining(char))
    ascii_text = "".join(char if char.isascii() else f"U{ord(char):X}" for char in unaccented)
    return re.sub(r"\W", "_", ascii_text)[:56]


def to_card_value(text: str) -> str:
    """Escape `text` and truncate it to fit one header card, in which a quote takes two characters."""
    text = escape_text(text)[:MAX_CARD_VALUE_LENGTH]
    return text[: MAX_CARD_VALUE_LENGTH - text.count("'")]


def has_offset(dtype: np.dtype[Any]) -> bool:
    """FITS has unsigned 8-bit and signed wider integers. It stores the other types with an offset, TZERO."""
    return dtype.kind in "iu" and dtype.str[1:] not in TYPE_CODES


def _to_stored(values: Array, null: int | None = None) -> Array:
    if values.dtype.kind == "b":
        return np.ma.filled(np.ma.where(values, ord("T"), ord("F")), 0).astype("u1")
    data = fill_masked(values, null)
    return flip_sign(data) if has_offset(data.dtype) else data.astype("f4") if data.dtype == "f2" else data


def _get_stored_dtype(column: Column) -> np.dtype[Any]:
    if column.is_text:
        return np.dtype(f"S{max(column.dtype.itemsize, 1)}")
    return _to_stored(np.zeros(0, column.dtype)).dtype.newbyteorder(">")


@dataclass(frozen=True)
class Schema:
    """The columns of a binary table."""

    columns: list[Column]

    @classmethod
    def from_arrays(cls, arrays: Block, units: Mapping[str, str]) -> Schema:
        return cls([Column(name, array.dtype, array.shape[1:], units.get(name, "")) for name, array in arrays.items()])

    @property
    def record_dtype(self) -> np.dtype[Any]:
        return np.dtype(
            [
                (
                    column.name,
                    DESCRIPTOR_DTYPE if column.is_variable_length else _get_stored_dtype(column),
                    column.shape,
                )
                for column in self.columns
            ]
        )

    def encode_rows(self, block: Block) -> tuple[Array, bytes]:
        """Return the records, and the heap of their variable-length arrays, with offsets counted from its start."""
        records, heap = np.empty(len(block[self.columns[0].name]), self.record_dtype), b""
        for column in self.columns:
            values = block[column.name]
            if not column.is_variable_length:
                records[column.name] = _to_stored(values, column.null)
                continue
            dtype, lengths = _get_stored_dtype(column), np.array([len(row) for row in values], int)
            records[column.name]["length"] = lengths
            records[column.name]["offset"] = len(heap) + (lengths.cumsum() - lengths) * dtype.itemsize
            elements = np.concatenate([np.empty(0, column.dtype), *fill_masked(values)], dtype=column.dtype)
            heap += _to_stored(elements).astype(dtype).tobytes()
        return records, heap

    def build_header(self, name: str, row_count: int) -> fits.Header:
        cards: list[tuple[str, object]] = [
            *[("XTENSION", "BINTABLE"), ("BITPIX", 8), ("NAXIS", 2), ("NAXIS1", self.record_dtype.itemsize)],
            *[("NAXIS2", row_count), ("PCOUNT", 0), ("GCOUNT", 1), ("TFIELDS", len(self.columns)), ("EXTNAME", name)],
        ]
        for number, column in enumerate(self.columns, 1):
            stored = _get_stored_dtype(column)
            axes = (*column.shape, stored.itemsize) if column.is_text else column.shape
            code = "A" if column.is_text else "L" if column.dtype.kind == "b" else TYPE_CODES[stored.str[1:]]
            keywords = {
                "TTYPE": to_card_value(column.name),
                "TFORM": f"1Q{code}" if column.is_variable_length else f"{math.prod(axes)}{code}",
                "TUNIT": to_card_value(column.unit) or None,
                "TDIM": f"({','.join(map(str, axes[::-1]))})" if len(axes) > 1 or column.shape == (1,) else None,
                "TZERO": sign_shift(column.dtype) if has_offset(column.dtype) else None,
                "TNULL": column.null,
            }
            cards += [(f"{key}{number}", value) for key, value in keywords.items() if value is not None]
        return fits.Header(cards)


def _choose_stored_column(profile: ColumnProfile) -> Column:
    """Return the column in a type that holds every value, and whose null every FITS reader understands."""
    column = profile.sized_column
    if column.is_text:
        return replace(column, dtype=np.dtype(f"S{profile.escaped_bytes}")) if profile.needs_escaping else column
    if column.is_variable_length and has_offset(column.dtype):
        # astropy ignores TZERO in the heap. The doubles that hold uint64 are exact up to 2⁵³.
        return replace(column, dtype=np.promote_types(column.dtype, np.int16))
    if has_offset(column.dtype):
        # astropy compares TNULL with the values after adding TZERO, and the standard before.
        column = replace(column, null=None)
    if profile.has_masked and column.null is None:
        column = column.make_nullable(profile.value_range or (0, 0))
    is_storable = column.null is None if has_offset(column.dtype) else _get_stored_dtype(column).str[1:] in TYPE_CODES
    return column if is_storable else replace(column, dtype=NUMBER_TEXT_DTYPE, null=None)


class FitsWriter:
    """See `discclass.io.writers.formats.TableWriter`. It writes one HDU, RESULT, of a file that the caller began."""

    def __init__(self, profiles: Sequence[ColumnProfile]) -> None:
        if len(profiles) > MAX_COLUMN_COUNT:
            raise DiscclassError(
                f"the result would have {len(profiles)} columns, and FITS allows {MAX_COLUMN_COUNT}; "
                "keep fewer, or write Parquet"
            )
        self.profiles, self.columns = profiles, [_choose_stored_column(profile) for profile in profiles]
        if len({to_card_value(column.name) for column in self.columns}) < len(self.columns):
            raise DiscclassError(
                f"two kept columns have the same first {MAX_CARD_VALUE_LENGTH} characters, which is all that FITS "
                "holds of a name; keep one, or write Parquet"
            )

    def encode_chunk(self, block: Block) -> tuple[Array, bytes]:
        arrays = {}
        for profile, column in zip(self.profiles, self.columns, strict=True):
            values = block[column.name]
            if profile.needs_escaping:
                values = escape_cells(fill_masked(values))
            elif column.is_text and not profile.column.is_text:
                values = serialize_cells(values.ravel()).reshape(values.shape)
            elif not column.is_text and not column.is_variable_length:
                values = values.astype(column.dtype, copy=False)
            arrays[column.name] = values
        return Schema(self.columns).encode_rows(arrays)

    def write_file(self, file: IO[bytes], chunks: Iterable[Any], row_count: int, provenance: str) -> None:
        header = Schema(self.columns).build_header("RESULT", row_count)
        if escaped := [str(number) for number, profile in enumerate(self.profiles, 1) if profile.needs_escaping]:
            header.add_comment(f"Text with Python's backslash escapes is in columns {', '.join(escaped)}.")

        def iter_pieces() -> Iterator[bytes]:
            # The heap follows the last row, so it waits in a file on the same disk.
            with tempfile.TemporaryFile(dir=Path(file.name).parent) as heap_file:
                for records, heap in chunks:
                    for column in self.columns:
                        if column.is_variable_length:
                            records[column.name]["offset"] += heap_file.tell()
                    heap_file.write(heap)
                    yield records.tobytes()
                header["PCOUNT"] = heap_file.tell()
                heap_file.seek(0)
                yield from iter(partial(heap_file.read, 2**22), b"")

        write_hdu(file, header, iter_pieces())


def sum_words(data: bytes, offset: int = 0) -> int:
    """Return the ones' complement sum of 32-bit words, for `data` that starts `offset` bytes into its HDU."""
    word_count = len(data) // 4
    total = int(np.frombuffer(data, ">u4", word_count).sum(dtype=np.uint64))
    total += int.from_bytes(data[4 * word_count :].ljust(4, b"\0"))
    # A shift by whole bytes rotates the sum, which is a product modulo 2³² − 1.
    return _fold_carries(total * 256 ** (-offset % 4))


def _fold_carries(total: int) -> int:
    return total and (total - 1) % CHECKSUM_MODULUS + 1


def _encode_checksum(total: int) -> str:
    """Return the 16 characters that bring an HDU's sum to −0 (FITS standard 4.0, appendix J)."""
    codes_by_byte = []
    for byte in (CHECKSUM_MODULUS - total).to_bytes(4):
        codes = [ord("0") + byte // 4 + remainder for remainder in (byte % 4, 0, 0, 0)]
        for index in (0, 2):
            while not (chr(codes[index]) + chr(codes[index + 1])).isalnum():
                codes[index], codes[index + 1] = codes[index] + 1, codes[index + 1] - 1
        codes_by_byte.append(codes)
    text = bytes(code for word in zip(*codes_by_byte, strict=True) for code in word).decode()
    return text[-1] + text[:-1]


def _encode_header(header: fits.Header, data_sum: int) -> bytes:
    header["CHECKSUM"], header["DATASUM"] = "0" * 16, str(data_sum)
    header["CHECKSUM"] = _encode_checksum(_fold_carries(sum_words(header.tostring().encode()) + data_sum))
    return header.tostring().encode()


def write_hdu(file: IO[bytes], header: fits.Header, pieces: Iterable[bytes] = ()) -> None:
    """Write a header and its data. The header is written again at the end, with checksums and any changed values."""
    start, size, data_sum = file.tell(), 0, 0
    file.write(_encode_header(header, 0))
    for piece in pieces:
        file.write(piece)
        data_sum, size = _fold_carries(data_sum + sum_words(piece, size)), size + len(piece)
    file.write(bytes(-size % BLOCK_BYTES))
    end = file.tell()
    file.seek(start)
    file.write(_encode_header(header, data_sum))
    file.seek(end)
