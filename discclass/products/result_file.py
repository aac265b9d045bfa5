"""Writing a result in any format, and reading one in a binary format or in memory."""

import importlib
import json
import shlex
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from discclass import __version__
from discclass.errors import DiscclassError
from discclass.io.fits import FitsTable
from discclass.io.source import TableSource, to_source
from discclass.io.table import Table, translate_read_errors
from discclass.io.writers.atomic import open_atomic_output
from discclass.io.writers.checksum import is_checksum_valid
from discclass.io.writers.fits import FitsWriter, to_card_value, unescape_text
from discclass.io.writers.formats import META_KEY, PROVENANCE_KEY, TableWriter
from discclass.numerics import Array
from discclass.products.container import (
    FORMAT_VERSION,
    Output,
    Product,
    check_format_version,
    check_product_kind,
    format_current_time,
    get_kind_of_tables,
    write_product,
)


@dataclass(frozen=True)
class Provenance:
    """What a result records besides its rows.

    Attributes:
        record: The input, model, options and kept columns.
        classes: The arrays CLASS, ALPHA (the priors used) and ALPHA_FIT (the model's), each of shape (classes,).
        fingerprint: A digest of everything that the result depends on.
        input_id: A digest of the input's absolute path.
        flux_unit: The unit of the densities in LNL; None for a model from `discover`.
        templates: The columns of the model's relevances, which only FITS stores.
    """

    record: dict[str, Any]
    classes: dict[str, Array]
    fingerprint: str = ""
    input_id: str = ""
    flux_unit: str | None = None
    templates: Mapping[str, Array] = field(default_factory=dict)

    def to_json(self, column_names: list[str], row_count: int, command: Iterable[str] = ()) -> str:
        """Serialize for the formats other than FITS. The column names and row count reveal later edits."""
        content = {
            "creator": f"discclass {__version__}",
            "format_version": FORMAT_VERSION,
            "date": format_current_time(),
            "command": shlex.join(command)[:20_000],
            "record": self.record,
            "classes": {name: values.tolist() for name, values in self.classes.items()},
            "fingerprint": self.fingerprint,
            "input_id": self.input_id,
            "flux_unit": self.flux_unit,
            "columns": column_names,
            "row_count": row_count,
        }
        return json.dumps(content)

    @classmethod
    def from_json(cls, path: Path, text: str) -> tuple[Provenance, list[str], int]:
        """Invert `to_json`: return the provenance, and the column names and row count that were written."""
        with translate_read_errors(path, KeyError, TypeError):
            content = json.loads(text)
            check_format_version(path, content["format_version"])
            classes = {name: np.array(content["classes"][name]) for name in ("CLASS", "ALPHA", "ALPHA_FIT")}
            provenance = cls(
                content["record"], classes, content["fingerprint"], content["input_id"], content["flux_unit"]
            )
            return provenance, content["columns"], content["row_count"]


def write_result(
    output: Output, writer: TableWriter, chunks: Iterable[Any], row_count: int, provenance: Provenance
) -> None:
    """Write a result atomically from `chunks` that `writer` encoded, which hold `row_count` rows in all."""
    if not isinstance(writer, FitsWriter):
        text = provenance.to_json([column.name for column in writer.columns], row_count, output.command)
        with open_atomic_output(output.path) as file:
            writer.write_file(file, chunks, row_count, text)
        return
    cards = {
        "MADEFROM": (provenance.fingerprint, "digest of input, model, options"),
        "INPUTID": (provenance.input_id, "digest of the path of the input"),
    }
    if provenance.flux_unit is not None:
        cards["FLUXUNIT"] = (provenance.flux_unit, "of the densities in LNL")
    kept = provenance.record["kept"]
    escaped = [profile.column.name for profile in writer.profiles if profile.needs_escaping]
    stored_names = {
        "kept": list(map(to_card_value, kept)),
        "escaped": [to_card_value(name) for name in escaped if name in kept],
    }
    with write_product(output, "result", cards) as product:
        writer.write_file(product.file, chunks, row_count, "")
        product.write_table("CLASSES", provenance.classes)
        if provenance.templates:
            product.write_table("TEMPLATES", provenance.templates)
        product.write_record(provenance.record | stored_names)


@dataclass(frozen=True)
class ResultFile:
    """A result that is open for reading.

    Attributes:
        path: The file, or a label for a result in memory.
        table: The result rows. Kept text is UTF-8; in FITS, CLASS has backslash escapes.
        is_edited: Returns whether another program has added or changed columns, rows or tables.
        verify_checksum: Reads the whole file in blocks, and raises DiscclassError if it is damaged.
    """

    path: Path
    table: Table
    provenance: Provenance
    is_edited: Callable[[], bool] = bool
    verify_checksum: Callable[[], None] = lambda: None

    @property
    def record(self) -> dict[str, Any]:
        return self.provenance.record

    @property
    def classes(self) -> dict[str, Array]:
        return self.provenance.classes

    @property
    def is_template_result(self) -> bool:
        """Whether the model came from `fit` rather than from `discover`."""
        return self.provenance.flux_unit is not None


class _UnescapedTable(Table):
    """A FITS table in which the named text columns read as the UTF-8 that they were before escaping."""

    def __init__(self, table: Table, escaped_names: list[str]) -> None:
        super().__init__(table.path, table.name, table.number, table.length, table.columns.values())
        self._table, self._escaped_names = table, escaped_names

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        names = list(self._table.columns)
        block = self._table.read([names[index] for index in indices], start, stop)
        for name in block.keys() & self._escaped_names:
            cells = [unescape_text(cell).encode() for cell in np.ma.getdata(block[name]).ravel().tolist()]
            block[name] = np.array(cells, "S").reshape(block[name].shape)
        return list(block.values())


def _open_fits_result(path: Path, tables: list[Table]) -> ResultFile:
    product = Product(path, "result", tables)
    header, table = product.header, product.get_table("RESULT")
    flux_unit = header.get("FLUXUNIT")
    provenance = Provenance(
        product.record, product.read_table("CLASSES"), header.get("MADEFROM", ""), header.get("INPUTID", ""), flux_unit
    )

    def is_edited() -> bool:
        return product.is_edited() or list(table.columns)[-1] != "FLAGS"

    def verify_checksum() -> None:
        for name in product.tables:
            product.verify_checksum(name)

    escaped_names = product.record.get("escaped")
    rows = _UnescapedTable(table, escaped_names) if escaped_names else table
    return ResultFile(path, rows, provenance, is_edited, verify_checksum)


def _import_format(path: Path) -> ModuleType:
    with path.open("rb") as file:
        return importlib.import_module(f"discclass.io.writers.{'parquet' if file.read(4) == b'PAR1' else 'hdf5'}")


def _is_edited(path: Path, column_names: list[str], row_count: int) -> bool:
    with translate_read_errors(path):
        module = _import_format(path)
        with translate_read_errors(path, *module.READ_ERRORS), path.open("rb") as file:
            return module.read_layout(file) != (column_names, row_count)


def _verify_file_checksum(path: Path, is_edited: Callable[[], bool]) -> None:
    if is_edited():  # on purpose, so the checksum no longer applies
        return
    module = _import_format(path)
    with translate_read_errors(path, *module.READ_ERRORS), path.open("rb") as file:
        offset = module.find_checksum(file)
        if offset is None or not is_checksum_valid(file, offset):
            raise DiscclassError(f"{path} is damaged or was modified: its checksum is wrong; make it again")


def open_result(result: Path | TableSource) -> ResultFile:
    """Open a result file, or a table that `classify` returned, without reading its rows."""
    source = to_source(result)
    path, tables = source.path, source.tables
    if not source.is_file and isinstance(text := tables[0].metadata.get(META_KEY), str):
        return ResultFile(path, tables[0], Provenance.from_json(path, text)[0])
    check_product_kind(path, None if path.is_dir() else get_kind_of_tables(tables), "result")
    if isinstance(tables[0], FitsTable):
        return _open_fits_result(path, tables)
    table = next(table for table in tables if PROVENANCE_KEY in table.metadata)
    provenance, column_names, row_count = Provenance.from_json(path, table.metadata[PROVENANCE_KEY])
    is_edited = partial(_is_edited, path, column_names, row_count)
    return ResultFile(path, table, provenance, is_edited, partial(_verify_file_checksum, path, is_edited))
