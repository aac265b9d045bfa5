"""Library files. Any table with a CLASS column and a flux column for each band is one."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from discclass import limits
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.source import open_table, open_tables
from discclass.io.table import Column, Table, to_lowercase_text
from discclass.io.writers.fits import to_column_name
from discclass.library.templates import Library
from discclass.numerics import Array
from discclass.photometry import Filter
from discclass.products.container import Output, Product, ProductWriter, get_product_kind, write_product
from discclass.units import compute_conversion_factor, is_magnitude

LUMINOSITY = ("LF_KNEE", "LF_FAINT", "LF_BRIGHT", "LF_NORM")
# The `Library` field of each optional numeric column.
NUMERIC_FIELDS = {
    "REDSHIFT": "redshift",
    "WEIGHT": "weight",
    "POINT_SOURCE": "point_source",
    "EXTRAGALACTIC": "extragalactic",
    "SKY_DENSITY": "sky_density",
}
TEXT_COLUMNS = ("CLASS", "NAME", "TYPE")
RESERVED = (*TEXT_COLUMNS, *NUMERIC_FIELDS, *LUMINOSITY)
# FITS allows 999 columns, so a library of more bands keeps them in one vector.
MAX_BAND_COLUMN_COUNT = 400


def check_names(names: list[str], what: str, taken: tuple[str, ...] = ()) -> None:
    """Refuse names that map to the same FITS column as each other or as one of `taken`."""
    seen = dict(zip(taken, taken, strict=True))
    for name in names:
        column = to_column_name(name).upper()
        if not name or column in seen:
            clash = f"would share column {column} with '{seen[column]}'" if name else "is empty"
            raise DiscclassError(f"{what} '{name}' {clash}; rename it")
        seen[column] = name


def check_class_names(names: list[str], origin: object) -> None:
    limits.check_limit(f"{origin}, classes", len(names), limits.CLASSES, "merge some")
    check_names(names, f"{origin}: class", tuple(f"{to_column_name(name).upper()}_ERR" for name in names))


def check_library(library: Library, origin: object) -> None:
    """Refuse a library that cannot be fitted. `origin` names it in the message."""
    check_class_names(library.class_names, origin)
    check_names(library.bands, f"{origin}: band", RESERVED)
    problems = {
        "a flux or error that is missing or not finite": ~np.isfinite(library.flux + library.error).all(1),
        "a negative error": (library.error < 0).any(1),
        "a weight that is negative or missing": ~(np.isfinite(library.weight) & (library.weight >= 0)),
        "a luminosity function whose knee or norm is not positive": (library.luminosity[:, [0, 3]] <= 0).any(1),
        "a SKY_DENSITY that is negative or infinite": (library.sky_density < 0) | np.isinf(library.sky_density),
        "a POINT_SOURCE or EXTRAGALACTIC that is not 0, 1 or missing": ~np.isin(
            np.nan_to_num([library.point_source, library.extragalactic]), [0, 1]
        ).all(0),
    }
    for problem, rows in problems.items():
        if rows.any():
            raise DiscclassError(f"{origin}: template {rows.argmax()} ({library.names[rows.argmax()]}) has {problem}")
    for name in library.class_names:
        if not library.weight[library.classes == name].any():
            raise DiscclassError(f"{origin}: every template of class {name} has a weight of 0")


def check_size(templates: float, bands: int, origin: object) -> None:
    limits.check_limit(f"{origin}, bands", bands, limits.BANDS, "bin them")
    limits.check_limit(f"{origin}, templates", templates, limits.TEMPLATES, "thin them")
    limits.check_limit(f"{origin}, templates × bands", templates * bands, limits.TEMPLATE_FLUXES, "thin them")


def get_metadata_columns(library: Library) -> dict[str, Array]:
    """Return every column but the fluxes, omitting those for which no template has a value."""
    numeric = {name: getattr(library, field) for name, field in NUMERIC_FIELDS.items()}
    numeric |= dict(zip(LUMINOSITY, library.luminosity.T, strict=True))
    text = {"CLASS": library.classes, "NAME": library.names}
    if (library.types != "").any():
        text["TYPE"] = library.types
    return text | {name: values for name, values in numeric.items() if np.isfinite(values).any()}


def build_library_from_columns(columns: dict[str, Array], bands: list[str], flux: Array, **known: object) -> Library:
    """Invert `get_metadata_columns`. A column that is absent has the default of `Library.from_columns`."""
    fields = {field: columns[name] for name, field in (NUMERIC_FIELDS | {"TYPE": "types"}).items() if name in columns}
    fields["luminosity"] = np.column_stack([columns.get(name, np.full(len(flux), np.nan)) for name in LUMINOSITY])
    return Library.from_columns(bands, columns["CLASS"], columns["NAME"], flux, **fields, **known)


def write_filters(writer: ProductWriter, bands: list[str], filters: list[Filter]) -> None:
    table = {"BAND": np.array(bands)}
    if filters:
        table |= {
            "CURVE": np.array([curve.source for curve in filters]),
            "PIVOT": np.array([curve.pivot for curve in filters]),
        }
    writer.write_table("FILTERS", table, {"PIVOT": "Angstrom"})
    if filters:
        curves = {
            "FILTER": np.repeat(np.arange(len(filters)), [len(curve.response) for curve in filters]),
            "WAVELENGTH": np.concatenate([curve.wavelength for curve in filters]),
            "RESPONSE": np.concatenate([curve.response for curve in filters]),
        }
        writer.write_table("CURVES", curves, {"WAVELENGTH": "Angstrom"})


def read_filters(product: Product) -> tuple[list[str], list[Filter]]:
    table = product.read_table("FILTERS")
    bands = table["BAND"].tolist()
    if "CURVE" not in table:
        return bands, []
    curves = product.read_table("CURVES")
    return bands, [
        Filter(band, source, *(curves[name][curves["FILTER"] == band_index] for name in ("WAVELENGTH", "RESPONSE")))
        for band_index, (band, source) in enumerate(zip(bands, table["CURVE"].tolist(), strict=True))
    ]


def write_library(library: Library, output: Output) -> None:
    check_library(library, output.path)
    fluxes = {"FLUX": library.flux, "ERR_FLUX": library.error}
    if len(library.bands) <= MAX_BAND_COLUMN_COUNT:
        names = [to_column_name(band) for band in library.bands]
        fluxes = dict(
            zip(
                [*names, *(f"ERR_{name.upper()}" for name in names)],
                np.r_[library.flux.T, library.error.T],
                strict=True,
            )
        )
    if not library.error.any():
        fluxes = dict(list(fluxes.items())[: len(fluxes) // 2])
    with write_product(output, "library") as writer:
        writer.write_table("TEMPLATES", get_metadata_columns(library) | fluxes, dict.fromkeys(fluxes, library.unit))
        write_filters(writer, library.bands, library.filters)
        writer.write_record({})


def _read_listed_bands(path: Path) -> list[str] | None:
    for table in open_tables(path):
        if table.name.upper() == "FILTERS" and (column := table.find_column("band")):
            return [cell.decode().strip() for cell in table.read([column.name])[column.name].tolist()]
    return None


def _select_flux_columns(table: Table, listed: list[str] | None) -> tuple[list[str], list[Column]]:
    """Return the band names, and either a column for each or one vector."""
    candidates = [
        column
        for name, column in table.columns.items()
        if column.dtype.kind in "fiu"
        and not column.is_variable_length
        and name.upper() not in (*RESERVED, "ID")
        and not name.upper().startswith("ERR_")
    ]
    if vectors := [column for column in candidates if column.shape]:
        vector = table.find_column("flux") or vectors[0]
        size = int(np.prod(vector.shape))
        return listed if listed and len(listed) == size else [str(number + 1) for number in range(size)], [vector]
    if listed:
        return listed, [table.find_column(band) or table.get_column(to_column_name(band)) for band in listed]
    if not candidates:
        raise DiscclassError(f"{table.path} has no column of fluxes; a library has one for each band, named after it")
    return [column.name for column in candidates], candidates


def _read_flux_matrix(table: Table, columns: list[Column], unit: str) -> Array:
    block, parts = table.read(column.name for column in columns), []
    for column in columns:
        factor = 1 if column.unit in ("", unit) else compute_conversion_factor(column.unit, unit)
        if is_magnitude(column.unit) or not factor:
            raise DiscclassError(
                f"{table.path}: column {column.name} is in {column.unit}; a library holds fluxes in one unit"
            )
        parts.append(factor * table.parse_numbers(block[column.name], column.name, 0).reshape(table.length, -1))
    return np.hstack(parts)


def read_library(path: Path, requested_bands: list[str] | None = None) -> Library:
    """Read a library. `requested_bands` selects the flux columns of a table that does not list its bands."""
    kind = get_product_kind(path)
    product = Product(path, "library") if kind else None
    table = open_table(path, "TEMPLATES" if product else None, lambda table: table.get_column("class"))
    table.get_column("class")
    if not table.length:
        raise DiscclassError(f"{path} has no templates")
    listed, filters = read_filters(product) if product else (_read_listed_bands(path), [])
    bands, columns = _select_flux_columns(table, listed)
    if requested_bands and not listed and len(columns) == len(bands):
        for band in (band for band in requested_bands if not table.find_column(band)):
            raise UsageError(f"--bands: library {path} has no band '{band}' ({format_suggestions(band, bands)})")
        chosen = [column for column in columns if column.name.lower() in map(str.lower, requested_bands)]
        bands, columns = [column.name for column in chosen], chosen
    check_size(table.length, len(bands), path)
    unit = "nJy" if compute_conversion_factor(columns[0].unit, "nJy") else columns[0].unit
    flux, error = _read_flux_matrix(table, columns, unit), np.zeros((table.length, len(bands)))
    for band_index, column in enumerate(columns):
        if error_column := table.find_column(f"ERR_{column.name}"):
            error[:, slice(None) if column.shape else [band_index]] = _read_flux_matrix(
                table, [replace(error_column, unit=error_column.unit or column.unit)], unit
            )
    metadata = product.read_table("TEMPLATES") if product else _read_metadata_columns(table)
    library = build_library_from_columns(metadata, bands, flux, error=error, filters=filters, unit=unit)
    check_library(library, path)
    return library


def _parse_flags(table: Table, values: Array, name: str) -> Array:
    """Return 1, 0 or NaN for numbers, logical values, or the words that text formats have for them."""
    words = to_lowercase_text(values)
    digits = np.select([np.isin(words, ["true", "t", "yes"]), np.isin(words, ["false", "f", "no"])], ["1", "0"], words)
    return table.parse_numbers(np.strings.encode(digits), name, 0)


def _read_metadata_columns(table: Table) -> dict[str, Array]:
    """Read the RESERVED columns, in any letter case, from a table that another program wrote."""
    column_names = {name: column.name for name in RESERVED if (column := table.find_column(name))}
    block = table.read(column_names.values())
    columns = {"NAME": np.arange(table.length).astype(str)}
    for name, column_name in column_names.items():
        values = block[column_name]
        if name == "NAME":
            columns[name] = np.strings.decode(np.ma.filled(values.astype("S"), b""), "utf-8", "replace")
        elif name in TEXT_COLUMNS:
            columns[name] = to_lowercase_text(values)
        elif name in ("POINT_SOURCE", "EXTRAGALACTIC"):
            columns[name] = _parse_flags(table, values, name)
        else:
            columns[name] = table.parse_numbers(values, name, 0)
    return columns
