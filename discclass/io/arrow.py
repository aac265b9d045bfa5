"""Conversion of Arrow columns to NumPy, for Parquet files, text files and tables in memory."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from discclass.errors import DiscclassError
from discclass.io.metadata import decode_metadata, get_unit_attribute, parse_astropy_units
from discclass.io.table import TEXT, Column, to_object_array, translate_read_errors
from discclass.numerics import Array

MAX_INT64_DIGITS = 18


def is_list_type(arrow_type: pa.DataType) -> bool:
    return hasattr(arrow_type, "value_field") and not pa.types.is_map(arrow_type)


def get_element_dtype(arrow_type: pa.DataType) -> np.dtype[Any]:
    """Return the NumPy type of the elements of a column. Types that NumPy lacks, such as dates, are read as text."""
    if isinstance(arrow_type, pa.BaseExtensionType):
        return get_element_dtype(arrow_type.storage_type)
    if is_list_type(arrow_type) or pa.types.is_dictionary(arrow_type):
        return get_element_dtype(arrow_type.value_type)
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        return np.dtype(str(arrow_type))
    if pa.types.is_floating(arrow_type):
        return np.dtype(f"f{arrow_type.byte_width}")
    if pa.types.is_decimal(arrow_type) and not arrow_type.scale:
        return np.dtype(np.int64) if arrow_type.precision <= MAX_INT64_DIGITS else TEXT
    return np.dtype(float) if pa.types.is_decimal(arrow_type) or pa.types.is_null(arrow_type) else TEXT


def _decode(values: Any) -> Any:
    """Return one contiguous array without dictionary encoding or an extension type."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_string_view(values.type) or pa.types.is_binary_view(values.type):
        values = values.cast(pa.large_binary())
    return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values


def find_shapes(values: Any) -> set[tuple[int, ...]]:
    """Return the shapes of the values that are not null. There are several if the lengths of lists vary."""
    values = _decode(values)
    if not is_list_type(values.type):
        return {()}
    lengths = values.value_lengths().drop_null().unique().to_pylist()
    # Two shapes are enough to show that the lengths vary.
    inner_shapes = list(find_shapes(values.flatten()))[:2] or [(0,)]
    return {(length, *shape) for length in lengths[:2] for shape in inner_shapes} if lengths else set()


def describe_field(field: pa.Field, shapes: Iterable[tuple[int, ...]], units: dict[str, str]) -> Column:
    """Return the column of an Arrow field, given `find_shapes` of its values and `read_schema_units`."""
    unit = units.get(field.name) or get_unit_attribute(field.metadata)
    column, shapes = Column(field.name, get_element_dtype(field.type), unit=unit), list(shapes)
    if len(shapes) > 1:
        return replace(column, is_variable_length=True)
    return replace(column, shape=shapes[0] if shapes else (getattr(field.type, "list_size", 0),))


def read_schema_units(path: Path, schema: pa.Schema) -> dict[str, str]:
    """Return the units that astropy or the VOParquet convention records in the metadata of a schema."""
    metadata, units = decode_metadata(schema.metadata), {}
    if votable := metadata.get("IVOA.VOTable-Parquet.content"):
        with translate_read_errors(path, ElementTree.ParseError):
            fields = ElementTree.fromstring(votable).findall(".//{*}FIELD")
        # The convention matches fields to columns by position.
        names = schema.names if len(fields) == len(schema) else [field.get("name", "") for field in fields]
        units = {name: field.get("unit", "") for name, field in zip(names, fields, strict=True)}
    if header := metadata.get("table_meta_yaml"):
        units |= {name: unit for name, unit in parse_astropy_units(path, header).items() if unit}
    return units


def _get_present_values(values: Any) -> Array:
    """Return the numbers that are not null. Unlike `to_numpy`, DLPack does not import pandas, which takes 0.3 s."""
    present = values.drop_null() if values.null_count else values
    if pa.types.is_boolean(present.type):
        return np.from_dlpack(present.cast(pa.uint8())).view(bool)
    return np.from_dlpack(present) if len(present) else np.empty(0, get_element_dtype(present.type))


def _insert_nulls(present: Array, values: Any) -> Array:
    """Return the rows of `present` at the positions where `values` is not null, and masked rows elsewhere."""
    if not values.null_count:
        return present
    padded = np.ma.array(np.zeros((len(values), *present.shape[1:]), present.dtype), mask=True)
    padded[_get_present_values(values.is_valid())] = present
    return padded


def _to_text(values: Any) -> Array:
    """Structs and maps become JSON."""
    if pa.types.is_nested(values.type):
        return np.array([json.dumps(cell, default=str).encode() for cell in values.to_pylist()], TEXT)
    if "binary" not in str(values.type):
        values = values.cast(pa.large_string()).cast(pa.large_binary())
    return np.array(values.to_pylist(), TEXT)


def _to_scalars(values: Any) -> Array:
    if (dtype := get_element_dtype(values.type)) == TEXT:
        return _insert_nulls(_to_text(values.drop_null()), values)
    return _insert_nulls(_get_present_values(values.cast(pa.from_numpy_dtype(dtype))), values)


def _to_variable_length(values: Any) -> Array:
    """Nested lists are flattened within each row."""
    row_ends = np.arange(1, len(values) + 1)
    while is_list_type(values.type):
        row_ends = np.cumulative_sum(values.value_lengths().fill_null(0).to_numpy(), include_initial=True)[row_ends]
        values = _decode(values.flatten())
    return to_object_array(np.split(_to_scalars(values), row_ends[:-1]))


def _to_vectors(values: Any, shape: tuple[int, ...]) -> Array:
    if not shape:
        return _to_scalars(values)
    elements = _to_vectors(_decode(values.flatten()), shape[1:])
    return _insert_nulls(elements.reshape(len(values) - values.null_count, *shape), values)


def to_numpy(path: Path, values: Any, column: Column) -> Array:
    """Return an Arrow array or chunked array in the shape of `column`, masked where null."""
    values = _decode(values)
    if column.is_variable_length:
        return _to_variable_length(values)
    if values.null_count == len(values):
        return column.create_missing_values(len(values))
    if find_shapes(values) - {column.shape}:
        raise DiscclassError(f"{path}: column {column.name} has lists of another shape than its first, {column.shape}")
    return _to_vectors(values, column.shape)
