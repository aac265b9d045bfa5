"""HDF5 tables: a compound dataset, a group with a dataset for each column, or a pandas frame in fixed format."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from discclass.errors import DiscclassError
from discclass.io.metadata import decode_metadata, get_unit_attribute, parse_astropy_header
from discclass.io.table import TEXT, Column, Table, to_object_array, translate_read_errors
from discclass.numerics import Array

ASTROPY_HEADER_SUFFIX = ".__table_column_meta__"
BYTES_PER_READ = 2**24
# h5py maps the errors of the HDF5 library to these, and to OSError.
FORMAT_ERRORS = (KeyError, RuntimeError, ValueError)
PICKLED_NONE = "N."


def _describe_column(name: str, dtype: np.dtype[Any], shape: tuple[int, ...] = (), unit: str = "") -> Column | None:
    """Return None for a type that is neither numbers nor text, such as an object reference."""
    element, shape = dtype.base, shape + dtype.shape
    if element.kind in "biufcS":
        return Column(name, np.dtype(element.newbyteorder("=").str), shape, unit)
    if h5py.check_string_dtype(element):
        return Column(name, TEXT, shape, unit)
    element = h5py.check_vlen_dtype(element)
    if element is None or element.kind not in "biufc" or shape:
        return None
    return Column(name, element.newbyteorder("="), unit=unit, is_variable_length=True)


def _convert_values(values: Array, column: Column) -> Array:
    if column.is_variable_length:
        return to_object_array([row.astype(column.dtype) for row in values])
    return values.astype(column.dtype)


def _read_rows(path: Path, dataset: h5py.Dataset, start: int, stop: int) -> Array:
    """Return `dataset[start:stop]`."""
    settings, stored_type = dataset.id.get_create_plist(), dataset.id.get_type()
    try:
        if not stored_type.detect_class(h5py.h5t.BITFIELD) or dataset.dtype.hasobject:
            return dataset[start:stop]
        # PyTables stores booleans as bit fields, which h5py cannot convert, so they are read as stored.
        values, selection = np.empty((stop - start, *dataset.shape[1:]), dataset.dtype), dataset.id.get_space()
        selection.select_hyperslab((start, *[0] * (dataset.ndim - 1)), (stop - start, *dataset.shape[1:]))
        dataset.id.read(h5py.h5s.create_simple((stop - start, *dataset.shape[1:])), selection, values, stored_type)
    except OSError:
        for code, _, _, name in map(settings.get_filter, range(settings.get_nfilters())):
            if not h5py.h5z.filter_avail(code):
                raise DiscclassError(
                    f"{path} is compressed with the HDF5 filter {name.decode() or code}, which is not installed; "
                    "set HDF5_PLUGIN_PATH to its directory, or write the file with gzip compression"
                ) from None
        raise
    return values


def _read_attributes(*objects: h5py.HLObject) -> dict[str, Any]:
    """Return the attributes of all `objects`, except those of a type that NumPy lacks."""
    attributes = {}
    for hdf5_object in objects:
        for key in hdf5_object.attrs:
            with suppress(OSError, TypeError):
                attributes[key] = hdf5_object.attrs[key]
    return decode_metadata(attributes)


def _has_rows(item: object) -> bool:
    """Return whether `item` is a dataset with one or more axes, of a type that NumPy has."""
    with suppress(TypeError):
        return isinstance(item, h5py.Dataset) and bool(item.shape) and item.dtype is not None
    return False


class CompoundTable(Table):
    """A one-dimensional dataset of records, as astropy and PyTables write."""

    format_errors = FORMAT_ERRORS

    def __init__(self, path: Path, number: int, dataset: h5py.Dataset) -> None:
        self._dataset = dataset
        metadata, units = _read_attributes(dataset.file, dataset), {}
        if (header := dataset.file.get(dataset.name + ASTROPY_HEADER_SUFFIX)) is not None:
            descriptions, meta = parse_astropy_header(path, b"\n".join(header[:]).decode())
            units = {description["name"]: description.get("unit", "") for description in descriptions}
            metadata = meta | metadata
        columns = [_describe_column(name, dataset.dtype[name], (), units.get(name, "")) for name in dataset.dtype.names]
        super().__init__(path, dataset.name.lstrip("/"), number, len(dataset), filter(None, columns), metadata)

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        columns = [self._stored_columns[index] for index in indices]
        step, parts = max(1, BYTES_PER_READ // self._dataset.dtype.itemsize), []
        for first in range(start, stop, step):
            # Whole records are read much faster than selected fields, which HDF5 converts one by one.
            records = _read_rows(self.path, self._dataset, first, min(first + step, stop))
            parts.append([_convert_values(records[column.name], column) for column in columns])
        return [np.concatenate(column_parts) for column_parts in zip(*parts, strict=True)]


class GroupTable(Table):
    """The datasets of a group that have its most common length."""

    format_errors = FORMAT_ERRORS

    def __init__(self, path: Path, number: int, group: h5py.Group, datasets: list[tuple[Column, h5py.Dataset]]) -> None:
        [(length, _)] = Counter(len(dataset) for _, dataset in datasets).most_common(1)
        columns, self._datasets = zip(*(pair for pair in datasets if len(pair[1]) == length), strict=True)
        name, metadata = group.name.lstrip("/") or "/", _read_attributes(group.file, group)
        super().__init__(path, name, number, length, columns, metadata)

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        return [
            _convert_values(_read_rows(self.path, self._datasets[index], start, stop), self._stored_columns[index])
            for index in indices
        ]


def _find_column_datasets(group: h5py.Group) -> list[tuple[Column, h5py.Dataset]]:
    datasets = []
    for name in group:
        if _has_rows(dataset := group.get(name)) and not name.endswith(ASTROPY_HEADER_SUFFIX):
            unit = get_unit_attribute(_read_attributes(dataset))
            if column := _describe_column(name, dataset.dtype, dataset.shape[1:], unit):
                datasets.append((column, dataset))
    return datasets


def _create_pickle_error(path: Path, subject: str) -> DiscclassError:
    return DiscclassError(
        f"{path}: pandas stored {subject} as a Python pickle, which is never loaded because it can run code; "
        "write the frame with to_parquet, or with to_hdf(format='table', data_columns=True)"
    )


class PandasFrameTable(Table):
    """`DataFrame.to_hdf` in its default format: for each type, a block of shape (rows, columns) and its names."""

    format_errors = FORMAT_ERRORS

    def __init__(self, path: Path, number: int, group: h5py.Group) -> None:
        locations: dict[str, tuple[h5py.Dataset, int | None]] = {}  # the dataset, and the index on its second axis
        index = group.get("axis1")
        if index is not None and (name := _read_attributes(index).get("name", PICKLED_NONE)) != PICKLED_NONE:
            locations[str(name)] = (index, None)
        names = list(locations) + self._read_names(path, group, "axis0")
        for block in range(group.attrs["nblocks"]):
            for position, name in enumerate(self._read_names(path, group, f"block{block}_items")):
                values = group[f"block{block}_values"]
                locations[name] = (values, position if values.ndim == 2 else None)
        self._locations = [locations[name] for name in names]
        rows = group["axis1_label0"] if index is None else index
        # pandas stores an empty array as a placeholder of one element, with the true shape as an attribute.
        length = 0 if "shape" in rows.attrs else len(rows)
        columns = [Column(name, self._get_dtype(locations[name][0])) for name in names]
        super().__init__(path, group.name.lstrip("/"), number, length, columns)

    @staticmethod
    def _read_names(path: Path, group: h5py.Group, key: str) -> list[str]:
        if key not in group:
            raise DiscclassError(f"{path}: pandas columns with a MultiIndex are not supported; flatten their names")
        if group[key].dtype.kind == "O":
            raise _create_pickle_error(path, "column names of mixed types")
        return [
            name.decode() if isinstance(name, bytes) else str(name)
            for name in _read_rows(path, group[key], 0, len(group[key])).tolist()
        ]

    @staticmethod
    def _get_time_type(dataset: h5py.Dataset) -> str | None:
        value_type = str(_read_attributes(dataset).get("value_type"))
        return value_type if value_type.startswith("datetime64[") else None

    def _get_dtype(self, dataset: h5py.Dataset) -> np.dtype[Any]:
        if dataset.dtype.kind == "O" or self._get_time_type(dataset):
            return TEXT
        return np.dtype(bool) if dataset.id.get_type().get_class() == h5py.h5t.BITFIELD else np.dtype(dataset.dtype.str)

    def _read_columns(self, indices: list[int], start: int, stop: int) -> list[Array]:
        arrays, blocks = [], {}
        for index in indices:
            (dataset, position), column = self._locations[index], self._stored_columns[index]
            if dataset.dtype.kind == "O":
                raise _create_pickle_error(self.path, f"column {column.name}")
            if dataset.name not in blocks:
                blocks[dataset.name] = _read_rows(self.path, dataset, start, stop)
            values = blocks[dataset.name] if position is None else blocks[dataset.name][:, position]
            arrays.append(values.view(self._get_time_type(dataset) or values.dtype).astype(column.dtype))
        return arrays


def _open_file(source: Path | IO[bytes]) -> h5py.File:
    # Cluster file systems often cannot lock. But if this process has the file open already, the setting must match.
    for locking in (False, None, True):
        with suppress(OSError):
            return h5py.File(source, "r", locking=locking)
    return h5py.File(source, "r", locking=False)


def _has_pickled_names(item: h5py.HLObject) -> bool:
    """Return whether `item` is a pandas frame in table format with blocks of columns, whose names are pickles."""
    return "values_block_0_kind" in item.attrs


def _find_tables(path: Path, items: Sequence[Any]) -> list[Table]:
    tables: list[Table] = []
    for item in items:
        number = len(tables) + 1
        if isinstance(item, h5py.Group):
            if "nblocks" in item.attrs and "pandas_type" in item.attrs:
                tables.append(PandasFrameTable(path, number, item))
            elif datasets := _find_column_datasets(item):
                tables.append(GroupTable(path, number, item, datasets))
        elif _has_rows(item) and item.dtype.names and item.ndim == 1 and not _has_pickled_names(item):
            tables.append(CompoundTable(path, number, item))
    return tables


def read_tables(path: Path, file: IO[bytes]) -> list[Table]:
    """Return the tables of the HDF5 file at `path`, or of its decompressed copy `file`."""
    with translate_read_errors(path, *FORMAT_ERRORS):
        root = _open_file(file if isinstance(file.name, int) else path)
        names = ["/"]
        root.visit(names.append)
        # PyTables keeps its indices in groups named _i_*, and pandas its categories in a group named meta.
        items = [root[name] for name in names if "/_i_" not in f"/{name}" and not _is_pandas_metadata(root, name)]
        tables = _find_tables(path, items)
        if not tables and any(map(_has_pickled_names, items)):
            raise _create_pickle_error(path, "the column names of its table format")
    return tables


def _is_pandas_metadata(root: h5py.File, name: str) -> bool:
    parent, separator, _ = f"{name}/".partition("/meta/")
    return bool(separator) and "pandas_type" in root[parent].attrs
