"""The YAML header from which astropy restores units, masks and `meta` in ECSV, Parquet and HDF5."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from discclass.io.table import Column


class _ColumnReference(dict[str, str]):
    """Names the stored column that holds one attribute of an astropy column."""


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(
    _ColumnReference, lambda dumper, reference: dumper.represent_mapping("!astropy.table.SerializedColumn", reference)
)


def _describe_column(column: Column) -> dict[str, str]:
    description = {"name": column.name, "datatype": "string" if column.is_text else column.dtype.name}
    if column.shape or column.is_variable_length:
        shape = json.dumps(column.shape or [None], separators=(",", ":"))
        description |= {"datatype": "string", "subtype": description["datatype"] + shape}
    return description | ({"unit": column.unit} if column.unit else {})


def format_astropy_header(columns: Sequence[Column], meta: Mapping[str, Any], **entries: str) -> list[str]:
    """Return the lines of the header, in ASCII. A column NAME.mask is declared as the mask of NAME."""
    names = {column.name for column in columns}
    masked_columns = {
        column.name: {
            "__class__": "astropy.table.column.MaskedColumn",
            "__info__": {"unit": column.unit} if column.unit else {},
            "data": _ColumnReference(name=column.name),
            "mask": _ColumnReference(name=f"{column.name}.mask"),
        }
        for column in columns
        if f"{column.name}.mask" in names
    }
    header = {
        **entries,
        "datatype": [_describe_column(column) for column in columns],
        "meta": dict(meta) | ({"__serialized_columns__": masked_columns} if masked_columns else {}),
    }
    return yaml.dump(header, Dumper=_Dumper, default_flow_style=None, sort_keys=False, width=120).splitlines()
