"""What a catalogue holds, and the command that would fit it."""

import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from discclass.catalog.layout import Layout
from discclass.catalog.measurements import resolve_astrometry
from discclass.catalog.recognition import (
    UNCERTAINTY_MARK,
    Recognition,
    explain_missing_photometry,
    list_infrared_bands,
    recognise_columns,
)
from discclass.catalog.surveys import PRESETS
from discclass.errors import format_list
from discclass.io.source import TableSource, format_table_title, open_table, open_tables, to_source
from discclass.io.table import Table
from discclass.report.formatting import Summary
from discclass.units import compute_conversion_factor

# Bands whose name identifies their curve, and those that it identifies in Vega magnitudes.
NAMED_CURVES = {
    **{f"w{number}": f"wise2010-W{number}" for number in range(1, 5)},
    **{band: f"galex-{band}" for band in ("fuv", "nuv")},
    **{band.lower(): f"gaiadr3-{band}" for band in ("BP", "RP")},
}
VEGA_CURVES = {"j": "twomass-J", "h": "twomass-H", "k": "twomass-Ks", "ks": "twomass-Ks"}
LINE_WIDTH = 100


def recognise_photometry(table: Table) -> tuple[Layout, list[str]] | None:
    """Return the options that name the photometry of `table`, and its bands; or None if it has none."""
    recognition = recognise_columns(table)
    return (recognition.layout, recognition.bands) if recognition else None


def select_main_table(source: TableSource | Path, name: str | None) -> Table:
    """Return the table of that `name`, or else the first with photometry and errors, or else the widest."""
    if name:
        return open_table(source, name)
    tables = open_tables(source)
    if len(tables) == 1:
        return tables[0]
    # Testing the names first is much faster in a file of hundreds of tables.
    candidates = (table for table in tables if any(map(UNCERTAINTY_MARK.search, table.columns)))
    with_errors = (
        table
        for table in candidates
        if (recognition := recognise_columns(table)) and not recognition.layout.default_error
    )
    return next(with_errors, None) or max(tables, key=lambda table: len(table.columns))


def _needs_zeropoint(table: Table, recognition: Recognition) -> bool:
    unit = table.columns[recognition.columns[0]].unit
    return bool(recognition.layout.flux) and not compute_conversion_factor(unit, "nJy", 5000.0)


def _build_commands(table: Table, recognition: Recognition, has_other_tables: bool) -> list[str]:
    """Return the commands that fit the table. CURVE and MAG stand for what only the user knows."""
    layout = recognition.layout
    path = f"./{table.path}" if str(table.path).startswith("-") else str(table.path)
    fit = ["discclass", "fit", path, *(["--table", table.name or str(table.number)] * has_other_tables)]
    if recognition.vega_bands:
        is_all_vega = len(recognition.vega_bands) == len(recognition.bands)
        systems = "vega" if is_all_vega else ",".join(f"{band}=vega" for band in recognition.vega_bands)
        layout = replace(layout, mag_system=systems)
    if _needs_zeropoint(table, recognition):
        layout = replace(layout, zeropoint="MAG")
    # Gaia's astrometry is often matched to other photometry.
    if "gaia" not in (layout.survey or "") and (astrometry := resolve_astrometry(table, Layout(), PRESETS["gaia"])):
        layout = replace(layout, **astrometry.options)
    options = [
        word
        for name, value in layout.get_explicit_options().items()
        for word in (f"--{name.replace('_', '-')}", str(value))
    ]
    if layout.survey:
        return [shlex.join([*fit, *options, "-o", "model.fits"])]
    filters = []
    for band in recognition.bands:
        curves = NAMED_CURVES | (VEGA_CURVES if band in recognition.vega_bands else {})
        filters += ["--filter", f"{band}={curves.get(band.lower().removesuffix('mag'), 'CURVE')}"]
    return [
        shlex.join(["discclass", "templates", *filters, "-o", "library.fits"]),
        shlex.join([*fit, "-t", "library.fits", *options, "-o", "model.fits"]),
    ]


def _list_notes(table: Table, recognition: Recognition) -> list[str]:
    """Return what the user must check or supply in the suggested commands."""
    layout, notes = recognition.layout, []
    if layout.survey:
        return notes
    if layout.default_error:
        notes.append("It has no errors, so --default-error gives each flux one, as a fraction. Choose your own value.")
    if _needs_zeropoint(table, recognition):
        notes.append("The fluxes state no unit. MAG is the AB magnitude of a flux of 1; or give --unit instead.")
    if recognition.vega_bands:
        notes.append(
            f"By their names and colours, {format_list(recognition.vega_bands)} look like Vega magnitudes. "
            "Check that in the catalogue's documentation."
        )
    elif layout.mag and (infrared := list_infrared_bands(recognition.bands)):
        systems = ",".join(f"{band}=vega" for band in infrared)
        notes.append(f"Magnitudes are read as AB. If the infrared ones are Vega, add --mag-system {systems}.")
    bands = {band.lower() for band in recognition.bands}
    names = [
        name
        for name, survey in PRESETS.items()
        if {band.lower() for band in survey.filters if band not in survey.optional}
        <= bands
        <= {band.lower() for band in survey.filters}
    ]
    if names:
        notes.append(f"If these are the filters of {' or '.join(names)}, --survey can replace -t library.fits.")
    return notes


def describe_catalog(path: TableSource | Path, table_name: str | None) -> dict[str, Any]:
    """Return the summary of `inspect CATALOG`."""
    source = to_source(path)
    tables, table = source.tables, select_main_table(source, table_name)
    summary: dict[str, Any] = {
        "kind": "catalog",
        "tables": list(map(format_table_title, tables)),
        "table": format_table_title(table),
        "rows": table.length,
        "columns": [
            {
                "name": column.name,
                "type": "text" if column.is_text else column.dtype.name,
                "shape": list(column.shape),
                "unit": column.unit,
            }
            for column in table.columns.values()
        ],
    }
    if not (recognition := recognise_columns(table)):
        return summary | {"photometry": None, "lacks": explain_missing_photometry(table), "commands": [], "notes": []}
    patterns = {
        option: " + ".join(group[option] for group in recognition.patterns if option in group)
        for patterns in recognition.patterns
        for option in patterns
    }
    return summary | {
        "photometry": recognition.layout.get_explicit_options() | patterns | {"bands": recognition.bands},
        "lacks": None,
        "commands": _build_commands(table, recognition, len(tables) > 1),
        "notes": _list_notes(table, recognition),
    }


def format_catalog(summary: Summary, _brief: bool) -> Iterator[str]:
    """Yield the text of a summary from `describe_catalog`."""
    yield f"Catalogue of {summary['rows']:,} rows and {len(summary['columns'])} columns"
    if len(summary["tables"]) > 1:
        yield f"This is table {summary['table']}; --table names another: {format_list(summary['tables'])}"
    names = (
        column["name"]
        + "".join(f"[{size}]" for size in column["shape"])
        + f" ({column['unit']})" * bool(column["unit"])
        for column in summary["columns"]
    )
    yield from textwrap.wrap(format_list(names, 60), LINE_WIDTH, initial_indent="  ", subsequent_indent="  ")
    if not (photometry := summary["photometry"]):
        yield f"No photometry to classify: {summary['lacks']}."
        return
    patterns = " and ".join(
        f"--{option} {pattern}"
        for option, pattern in photometry.items()
        if option not in ("bands", "survey", "default_error")
    )
    yield f"Photometry in {format_list(photometry['bands'], 30)}: {patterns}"
    has_placeholder = "=CURVE" in summary["commands"][0]
    yield "To fit it" + ", with a file or a name from `discclass filters` for each CURVE" * has_placeholder + ":"
    yield from (f"  {command}" for command in summary["commands"])
    yield from (f"Note: {note}" for note in summary["notes"])
