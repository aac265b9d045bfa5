"""Column units and table metadata, as astropy stores them in ECSV, HDF5 and Parquet files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from discclass.io.table import translate_read_errors


def parse_astropy_header(path: Path, text: str) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return the column descriptions (name, datatype, unit, subtype) and the `meta` of a YAML table header.

    Every scalar is a string.
    """
    import yaml

    # BaseLoader builds only strings, lists and dictionaries, whatever the tags say.
    with translate_read_errors(path, yaml.YAMLError, KeyError, TypeError, AttributeError):
        header = yaml.load(text, yaml.BaseLoader)
        columns = [{**column, "name": column["name"]} for column in header["datatype"]]
        meta = header.get("meta") or {}
        # An ordered mapping is a list of one-item mappings.
        return columns, meta if isinstance(meta, dict) else {key: item[key] for item in meta for key in item}


def parse_astropy_units(path: Path, text: str) -> dict[str, str]:
    """Return the unit of each column of a YAML table header."""
    return {column["name"]: column.get("unit", "") for column in parse_astropy_header(path, text)[0]}


def decode_metadata(metadata: Mapping[Any, Any] | None) -> dict[str, Any]:
    """Return `metadata` with bytes, in keys and values, decoded as UTF-8."""

    def decode(value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {decode(key): decode(value) for key, value in (metadata or {}).items()}


def get_unit_attribute(attributes: Mapping[Any, Any] | None) -> str:
    """Return the unit among the attributes of an HDF5 dataset or the metadata of an Arrow field."""
    decoded = {key.lower(): value for key, value in decode_metadata(attributes).items()}
    return str(decoded.get("unit", decoded.get("units", "")))


def get_comments(meta: Mapping[str, Any]) -> list[str]:
    """Return the comment lines that astropy keeps in the `meta` of a table."""
    comments = meta.get("comments")
    return [str(line) for line in comments] if isinstance(comments, list) else []
