"""Reading a function of wavelength from a table: which columns hold it, and in which units."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from discclass.errors import DiscclassError, format_list
from discclass.io.source import open_table
from discclass.io.table import Column, MissingColumnError, Table
from discclass.numerics import Array
from discclass.units import compute_conversion_factor

WAVELENGTH_NAME = re.compile(r"wav|lambda|lam(?![a-z])|wl|λ|loglam", re.IGNORECASE)
VALUE_NAME = re.compile(r"flux|f_?(lam|nu|λ|ν)|resp|through|thru|trans|[trs]$", re.IGNORECASE)
AUXILIARY_NAME = re.compile(r"err|sig|unc(?!or)|var|noise|std|snr|mask|flag|qual|^[ed]_|_e$|^[ed]flux", re.IGNORECASE)
ANGSTROMS_PER_UNIT = {
    r"(?i:[aå]ngstr[oö]e?ms?|ang)|AA|Å|(?<=[(\[_])[Aa]": 1.0,
    r"(?i:nanomet(?:er|re)s?)|nm|(?<=[(\[_])NM": 10.0,
    r"(?i:microns?|micromet(?:er|re)s?)|[uµμ]m|(?<=[(\[_])UM": 1e4,
}
WAVELENGTH_WORD = r"(?i:wave[a-z]*|lambda|wl|λ|units?)"


@dataclass(frozen=True)
class Curve:
    wavelength: Array  # Å, increasing
    values: Array
    column: Column  # of the values
    has_wavelength_unit: bool  # False if Å is assumed


def _find_wavelength_scales(text: str, prefix: str = "") -> set[float]:
    """Return the Å per unit of each length unit in `text` that directly follows the pattern `prefix`.

    A unit in a quantity (550 nm) or in a flux unit (erg/s/cm2/Angstrom, W nm-1) does not count.
    """
    return {
        scale
        for pattern, scale in ANGSTROMS_PER_UNIT.items()
        if re.search(rf"{prefix}(?<![^\W_]|/)(?<!\d )(?<!per )(?:{pattern})(?![^\W_]|\^|-1)", text)
    }


def _get_wavelength_scale(table: Table, column: Column) -> float | None:
    """Return Å per unit of `column`, from its unit, its name or the file's comments. None if they state no unit."""
    if column.unit:
        scales = _find_wavelength_scales(f"({column.unit})") or {compute_conversion_factor(column.unit, "Angstrom")}
        if not (scale := scales.pop()):
            raise DiscclassError(f"{table.path}: the wavelength's unit '{column.unit}' is not a length")
        return scale
    header = "\n".join(line for line in table.comments if re.search(WAVELENGTH_WORD, line))
    scales = (
        _find_wavelength_scales(column.name)
        or _find_wavelength_scales(header, rf"{WAVELENGTH_WORD}[ \t_:=,(\[]*(?:(?:is|are) )?(?:in )?")
        or _find_wavelength_scales(header)
    )
    if len(scales) > 1:
        raise DiscclassError(
            f"{table.path}: the header mentions several wavelength units; "
            "name the column wavelength_angstrom, wavelength_nm or wavelength_um"
        )
    return scales.pop() if scales else None


def _is_row_index(table: Table, column: Column) -> bool:
    """Recognise the row numbers that pandas and R write, which start at 0 or 1 and may have been sorted."""
    if WAVELENGTH_NAME.match(column.name) or VALUE_NAME.match(column.name) or column.shape:
        return False
    if re.fullmatch(r"|unnamed.*|_*index.*|id|row", column.name, re.IGNORECASE):
        return True
    values = np.sort(table.read([column.name])[column.name])
    return values.dtype.kind in "iu" and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _select_columns(table: Table) -> tuple[Column, Column]:
    """Return the wavelength and value columns: by their names, or else the first two that can be them."""
    columns = list(table.columns.values())
    if len(columns) > 2 and table.length:
        columns = [column for column in columns if not _is_row_index(table, column)]
    columns = [column for column in columns if not AUXILIARY_NAME.search(column.name)]
    # A text column comes last, so that it is chosen only to report its cell that is not a number.
    columns.sort(key=lambda column: column.is_text)
    if len(columns) < 2:
        raise MissingColumnError(
            f"{table.path} needs a column of wavelengths and one of fluxes or responses; "
            f"it has {format_list(table.columns)}"
        )
    unnamed = [column for column in columns if not VALUE_NAME.match(column.name)] or columns
    wavelength = next((column for column in columns if WAVELENGTH_NAME.match(column.name)), unnamed[0])
    columns.remove(wavelength)
    named = [column for column in columns if VALUE_NAME.match(column.name)]
    return wavelength, next((column for column in named if column.name.lower() == "flux"), (named or columns)[0])


def read_curve(path: Path) -> Curve:
    """Read a spectrum or a filter curve from a table in any format."""
    table = open_table(path, check=_select_columns)
    columns = _select_columns(table)
    block = table.read(column.name for column in columns)
    wavelength, values = (table.parse_numbers(block[column.name], column.name, 0).ravel() for column in columns)
    if columns[0].name.lower() == "loglam":
        wavelength = 10**wavelength
    if (
        len(values) < 2
        or len(values) != len(wavelength)
        or not (np.isfinite(values + wavelength) & (wavelength > 0)).all()
    ):
        raise DiscclassError(f"{path} needs two or more rows, each with a positive wavelength and a number")
    scale, order = _get_wavelength_scale(table, columns[0]), np.argsort(wavelength, kind="stable")
    return Curve(wavelength[order] * (scale or 1), values[order], columns[1], scale is not None)
