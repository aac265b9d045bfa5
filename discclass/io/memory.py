"""Tables in memory: astropy tables, pandas data frames, Arrow tables and dictionaries of arrays."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from discclass.errors import UsageError
from discclass.io.metadata import decode_metadata, get_comments
from discclass.io.table import TEXT, Column, Table, apply_mask
from discclass.numerics import Array


def _is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """As `isinstance`, without importing the module: no instance exists before it is imported."""
    module = sys.modules.get(module_name)
    return module is not None and isinstance(value, tuple(getattr(module, name) for name in class_names))


def is_memory_table(value: object) -> bool:
    """Return whether `MemoryTable.from_object` accepts `value`."""
    return (
        isinstance(value, Mapping)
        or (isinstance(value, np.ndarray) and value.dtype.names is not None)
        or _is_instance(value, "astropy.table", "Table")
        or _is_instance(value, "pandas", "DataFrame")
        or _is_instance(value, "pyarrow", "Table", "RecordBatch")
    )


def _iterate_columns(table: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(table, np.ndarray):
        yield from ((name, table[name]) for name in table.dtype.names or ())
        return
    if _is_instance(table, "pandas", "DataFrame"):
        # A named index, such as an object identifier, is data.
        for level, name in enumerate(table.index.names):
            if name is not None and name not in table.columns:
                yield str(name), table.index.get_level_values(level).to_series()
    for name, values in table.items():
        if _is_instance(values, "astropy.coordinates", "SkyCoord"):
            yield from ((f"{name}.{key}", component) for key, component in values.to_table().items())
        else:
            yield str(name), values


def _convert_objects(cells: Any) -> Any:
    """Return Python objects, or a pandas column, as an Arrow array. Objects of mixed types become text."""
    import pyarrow as pa

    try:
        return pa.array(cells, from_pandas=True)
    except pa.ArrowException, OverflowError, TypeError, ValueError:
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.large_string())


def _unmask_cell(cell: Any) -> Any:
    """Arrow would ignore the mask of a cell, and takes no matrix. As lists, masked values are None."""
    is_unsupported = isinstance(cell, np.ndarray) and (cell.ndim != 1 or np.ma.is_masked(cell))
    return cell.tolist() if is_unsupported else cell


def _normalize_values(values: Any) -> Any:
    """Return a column as a NumPy array of numbers or text, masked or not, or else as an Arrow array."""
    if _is_instance(values, "pyarrow", "Array", "ChunkedArray"):
        return values
    if _is_instance(values, "pandas", "Series", "Index", "Categorical"):
        is_numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"
        return values.to_numpy() if is_numeric else _convert_objects(values)
    if _is_instance(values, "astropy.time", "Time", "TimeDelta"):
        values = values.value
    if isinstance(values, list | tuple):
        return _convert_objects([_unmask_cell(cell) for cell in values])
    mask = np.asarray(getattr(values, "mask", False))
    array = np.asarray(getattr(values, "unmasked", values))
    if array.dtype.names:
        return _convert_objects([str(cell) for cell in array.tolist()])
    if array.dtype.kind in "OT":
        return _normalize_values(np.ma.array(array, object, mask=mask).tolist())
    return apply_mask(array, np.broadcast_to(mask, array.shape))


def _split_unit(values: Any) -> tuple[Any, str]:
    """Return the values and the unit of a column, which may be a list of astropy Quantities."""
    if isinstance(values, list | tuple) and values and _is_instance(values[0], "astropy.units", "Quantity"):
        values = sys.modules["astropy.units"].Quantity(values)
    unit = getattr(values, "unit", None)
    return values, str(unit) if _is_instance(unit, "astropy.units", "UnitBase", "FunctionUnitBase") else ""


def _describe_array(name: str, values: Array, unit: str) -> Column:
    dtype = values.dtype.newbyteorder("=") if values.dtype.kind in "biufcS" else TEXT
    column = Column(name, dtype, values.shape[1:], unit)
    if dtype.kind not in "iu" or not np.ma.is_masked(values):
        return column
    present = np.ma.compressed(values)
    return column.make_nullable((int(present.min()), int(present.max())) if present.size else (1, 1))


def _describe_arrow_array(field: Any, values: Any, units: dict[str, str]) -> Column:
    from discclass.io import arrow

    column = arrow.describe_field(field, arrow.find_shapes(values), units)
    if column.dtype.kind not in "iu" or column.is_variable_length:
        return column
    return replace(_describe_array(column.name, arrow.to_numpy(Path(), values, column), ""), unit=column.unit)


class MemoryTable(Table):
    """Columns held as NumPy or Arrow arrays. They are not copied, and `read` returns copies."""

    is_cheap_to_open = False

    def __init__(
        self,
        path: Path,
        name: str,
        number: int,
        columns: Sequence[Column],
        arrays: Sequence[Any],
        metadata: Mapping[str, Any] | None = None,
        comments: Sequence[str] = (),
    ) -> None:
        self._arrays = arrays
        length = len(arrays[0]) if arrays else 0
        for column, values in zip(columns, arrays, strict=True):
            if len(values) != length:
                raise UsageError(
                    f"{path}: column {column.name} has {len(values)} rows, and {columns[0].name} has {length}"
                )
        super().__init__(path, name, number, length, columns, metadata, comments)

    @classmethod
    def from_object(cls, table: Any, path: Path, name: str = "", number: int = 1) -> MemoryTable:
        """Wrap a table for which `is_memory_table` holds. `path` labels it in messages."""
        if _is_instance(table, "pyarrow", "Table", "RecordBatch"):
            from discclass.io.arrow import read_schema_units

            units = read_schema_units(path, table.schema)
            columns = [_describe_arrow_array(*pair, units) for pair in zip(table.schema, table.columns, strict=True)]
            return cls(path, name, number, columns, table.columns, decode_metadata(table.schema.metadata))
        columns, arrays = [], []
        for key, given in _iterate_columns(table):
            given, unit = _split_unit(given)
            values = _normalize_values(given)
            if not isinstance(values, np.ndarray):
                import pyarrow as pa

                columns.append(_describe_arrow_array(pa.field(key, values.type), values, {key: unit}))
            elif values.ndim:
                columns.append(_describe_array(key, values, unit))
            else:
                raise UsageError(f"{path}: column {key} is a single value; give an array with a value for each row")
            arrays.append(values)
        metadata = table.meta if _is_instance(table, "astropy.table", "Table") else {}
        return cls(path, name, number, columns, arrays, metadata, get_comments(metadata))

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        return [self._to_numpy(self._arrays[index][start:stop], self._stored_columns[index]) for index in indices]

    def _to_numpy(self, values: Any, column: Column) -> Array:
        if not isinstance(values, np.ndarray):
            from discclass.io.arrow import to_numpy

            return to_numpy(self.path, values, column)
        if values.dtype.kind in "biufcS":
            return values.copy()
        return apply_mask(np.strings.encode(np.ma.getdata(values).astype(str)), np.ma.getmaskarray(values))
