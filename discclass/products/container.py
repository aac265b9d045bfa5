"""The FITS container of libraries, models and results: a primary header, tables, and a JSON record of the rest."""

import json
import os
import shlex
import warnings
import zlib
from collections.abc import Generator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits

from discclass import __version__
from discclass.errors import DiscclassError
from discclass.io.fits import FitsTable
from discclass.io.source import TableSource, open_tables, to_source
from discclass.io.table import Table, translate_read_errors
from discclass.io.writers.atomic import open_atomic_output
from discclass.io.writers.columns import escape_text
from discclass.io.writers.fits import (
    CHECKSUM_MODULUS,
    Schema,
    encode_text_cells,
    sum_words,
    to_card_value,
    unescape_text,
    write_hdu,
)
from discclass.io.writers.formats import PROVENANCE_KEY
from discclass.numerics import Array

FORMAT_VERSION = 2
RECORD_LINE_LENGTH = 2000
CHECKSUM_BLOCK_BYTES = 2**22

# A file that a product was made from: its path as it was typed, and a digest of it.
Reference = tuple[str, str]


class NotAProductError(DiscclassError):
    """A readable table is not a discclass product of the expected kind."""


@dataclass(frozen=True)
class Output:
    """Where a product goes, whether it may replace any file, and the command to record in it."""

    path: Path
    overwrite: bool = False
    command: tuple[str, ...] = ()


def _compute_digest(source: TableSource) -> str:
    """Digest the size and up to 16 blocks of each file, which is quick at any size and gives the same for a copy."""
    paths, total_size, crc = source.list_files(), 0, 0
    block_count = max(1, 16 // max(len(paths), 1))
    for path in paths:
        total_size += (size := path.stat().st_size)
        with path.open("rb") as file:
            for index in range(block_count):
                crc = zlib.crc32(os.pread(file.fileno(), 2**14, size * index // block_count), crc)
    return f"{total_size}-{crc:08x}"


def create_file_reference(source: TableSource | Path) -> Reference:
    """Return what a product records of an input. A table in memory has a label and an empty digest."""
    source = to_source(source)
    with translate_read_errors(source.path):
        return str(source.path), _compute_digest(source) if source.is_file else ""


def resolve_file_reference(reference: Reference) -> Path | None:
    """Return the file or directory that a product records, or None if it has moved, changed or was in memory."""
    path, digest = Path(reference[0]), reference[1]
    try:
        is_unchanged = digest and (path.is_file() or path.is_dir()) and create_file_reference(path)[1] == digest
    except DiscclassError:
        return None
    return path if is_unchanged else None


def format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S")


def check_format_version(path: Path, version: object) -> None:
    if not isinstance(version, int) or version > FORMAT_VERSION:
        raise DiscclassError(
            f"{path} has format version {version}, and discclass {__version__} reads up to {FORMAT_VERSION}; "
            "upgrade discclass"
        )


def _summarize_extensions(path: Path) -> tuple[list[fits.Header], str]:
    """Return the header of every extension, and a digest of their names, sizes and data checksums."""
    with (
        translate_read_errors(path, fits.VerifyError),
        warnings.catch_warnings(action="ignore"),
        fits.open(path, memmap=False) as hdus,
    ):
        headers = [hdu.header for hdu in hdus[1:]]
        facts = [[header.get(key) for key in ("EXTNAME", "TFIELDS", "NAXIS2", "DATASUM")] for header in headers]
    return headers, f"{zlib.crc32(str(facts).encode()):08x}"


class ProductWriter:
    """Appends tables to a product. The record must come last."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file

    def write_table(self, name: str, columns: Mapping[str, Array], units: Mapping[str, str] | None = None) -> None:
        """Write a table of arrays that share their first axis, with `units` by column name."""
        arrays = {
            key: encode_text_cells(values.tolist()) if values.dtype.kind == "U" else values
            for key, values in columns.items()
        }
        schema = Schema.from_arrays(arrays, units or {})
        records, _ = schema.encode_rows(arrays)
        write_hdu(self.file, schema.build_header(name, len(records)), [records.tobytes()])

    def write_record(self, content: Mapping[str, Any]) -> None:
        """Write `content` as JSON, in the table RECORD."""
        # FITS drops trailing spaces from a cell.
        text = json.dumps(content, separators=(",", ":")).replace(" ", "\\u0020")
        lines = [text[start : start + RECORD_LINE_LENGTH] for start in range(0, len(text), RECORD_LINE_LENGTH)]
        self.write_table("RECORD", {"JSON": np.array(lines, "S")})


@contextmanager
def write_product(
    output: Output, kind: str, cards: Mapping[str, tuple[Any, str]] | None = None
) -> Generator[ProductWriter]:
    """Write a "library", "model" or "result" atomically. `cards` are (value, comment) for the primary header."""
    header = fits.PrimaryHDU().header
    header["EXTEND"] = True
    header["CREATOR"] = f"discclass {__version__}"
    header["PRODUCT"] = (kind, "library, model or result")
    header["FORMATV"] = (FORMAT_VERSION, "version of the file format")
    header["DATE"] = (format_current_time(), "UTC")
    header["NEXTEND"] = (0, "extensions written")
    header["CONTENTS"] = ("", "digest of the extensions written")
    for key, (value, comment) in (cards or {}).items():
        header[key] = (to_card_value(value)[:40] if isinstance(value, str) else value, comment)
    header.add_history(escape_text(shlex.join(output.command))[:20_000] or "made through the Python interface")
    with open_atomic_output(output.path) as file:
        write_hdu(file, header)
        yield ProductWriter(file)
        file.flush()
        extensions, header["CONTENTS"] = _summarize_extensions(Path(file.name))
        header["NEXTEND"] = len(extensions)
        file.seek(0)
        write_hdu(file, header)


def get_kind_of_tables(tables: list[Table]) -> str | None:
    """As `get_product_kind`, for the tables of a file that is open."""
    first = tables[0]
    if not isinstance(first, FitsTable):
        return "result" if any(PROVENANCE_KEY in table.metadata for table in tables) else None
    with translate_read_errors(first.path, fits.VerifyError):
        if not str(first.primary.get("CREATOR")).startswith("discclass "):
            return None
        check_format_version(first.path, first.primary.get("FORMATV"))
        return str(first.primary.get("PRODUCT"))


def get_product_kind(path: Path) -> str | None:
    """Return "library", "model" or "result", or None for any other table, and for a result in a text format."""
    return None if path.is_dir() else get_kind_of_tables(open_tables(path))


def check_product_kind(path: Path, actual_kind: str | None, kind: str) -> None:
    if actual_kind != kind:
        raise NotAProductError(f"{path} is {f'a {actual_kind}, ' if actual_kind else ''}not a discclass {kind}")


class Product:
    """A FITS file that discclass wrote. `table` verifies the checksum of what it reads.

    Attributes:
        header: The primary header.
        tables: By name.
        record: The content of the RECORD table.
    """

    def __init__(self, path: Path, kind: str, tables: list[Table] | None = None) -> None:
        tables = tables or open_tables(path)
        check_product_kind(path, get_kind_of_tables(tables), kind)
        self.path = path
        self.tables = {table.name: table for table in tables if isinstance(table, FitsTable)}
        # The record comes last, so a file that has it is not truncated.
        lines = self._read_table("RECORD").get("JSON", [])
        with translate_read_errors(path):
            self.record: dict[str, Any] = json.loads(b"".join(lines))
        self.header = self.tables["RECORD"].primary

    def get_table(self, name: str) -> FitsTable:
        if name not in self.tables:
            raise DiscclassError(f"{self.path} lacks its {name} table, so it is truncated or damaged; make it again")
        return self.tables[name]

    def verify_checksum(self, name: str) -> None:
        """Raise DiscclassError if the table `name` is absent or does not match its checksum."""
        table = self.get_table(name)
        size, start = table.extent
        blocks = (
            os.pread(table.file.fileno(), min(CHECKSUM_BLOCK_BYTES, size - offset), start + offset)
            for offset in range(0, size, CHECKSUM_BLOCK_BYTES)
        )
        # An editor that drops the checksum has changed the table on purpose.
        with translate_read_errors(self.path):
            if table.checksummed and sum(map(sum_words, blocks)) % CHECKSUM_MODULUS:
                raise DiscclassError(
                    f"{self.path} is damaged: the checksum of its {name} table is wrong; make it again"
                )

    def is_edited(self) -> bool:
        """Return whether another program has added or changed a table. Losing a table is not an edit."""
        extensions, digest = _summarize_extensions(self.path)
        if "CONTENTS" in self.header:
            return digest != self.header["CONTENTS"] and len(extensions) >= self.header.get("NEXTEND", 0)
        # Format 1 has no digest, but editors drop the checksums of what they change.
        return extensions[-1].get("EXTNAME") != "RECORD" or not all("DATASUM" in header for header in extensions)

    def _read_table(self, name: str) -> dict[str, Array]:
        self.verify_checksum(name)
        return self.tables[name].read(self.tables[name].columns)

    def read_table(self, name: str) -> dict[str, Array]:
        """Read a whole table, with text as str."""
        return {
            key: np.array(list(map(unescape_text, values.tolist())), str) if values.dtype.kind == "S" else values
            for key, values in self._read_table(name).items()
        }
