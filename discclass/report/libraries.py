"""The summary of a library, as plain data and as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from discclass.errors import format_list
from discclass.library.templates import Library
from discclass.photometry import Filter
from discclass.report.formatting import Summary, format_interval, format_table


def _describe_class(templates: Library) -> dict[str, Any]:
    redshifts = templates.redshift[np.isfinite(templates.redshift)]
    types, type_counts = np.unique_counts(templates.types[templates.types != ""])
    return {
        "templates": len(templates),
        "spectra": len(np.unique(templates.names)),
        "redshifts": [float(redshifts.min()), float(redshifts.max())] if len(redshifts) else None,
        "luminosity_functions": bool(np.isfinite(templates.luminosity).any()),
        "errors": bool(templates.error.any()),
        "types": dict(zip(types.tolist(), type_counts.tolist(), strict=True)),
    }


def describe_library(library: Library) -> dict[str, Any]:
    """Return the summary that `inspect --json` prints."""
    return {
        "kind": "library",
        "templates": len(library),
        "bands": library.bands,
        "unit": library.unit,
        "filters": {curve.band: {"curve": curve.source, "pivot_angstrom": curve.pivot} for curve in library.filters},
        "classes": {name: _describe_class(library[library.classes == name]) for name in library.class_names},
    }


def format_library(summary: Summary, _brief: bool) -> Iterator[str]:
    yield (
        f"Library of {summary['templates']:,} templates in "
        f"{format_list(summary['bands'])} ({summary['unit'] or 'no unit'})"
    )
    rows = (
        [
            name,
            description["templates"],
            description["spectra"],
            format_interval(description["redshifts"]) if description["redshifts"] else "-",
            *(("no", "yes")[description[key]] for key in ("luminosity_functions", "errors")),
        ]
        for name, description in summary["classes"].items()
    )
    yield from format_table(["class", "templates", "spectra", "redshifts", "luminosities", "errors"], rows)
    for name, description in summary["classes"].items():
        if description["types"]:
            yield f"Types of {name}: {format_list(description['types'])}"
    if summary["filters"]:
        yield from format_table(
            ["band", "curve", "pivot (Angstrom)"],
            ([band, curve["curve"], round(curve["pivot_angstrom"])] for band, curve in summary["filters"].items()),
        )


def format_filters(curves: list[Filter], packages: dict[str, str]) -> Iterator[str]:
    """Yield a table of named curves, each with the wavelengths that enclose the central 98% of its response."""
    rows = []
    for curve in curves:
        wavelength, cumulative_response = curve.compute_cumulative_response()
        limits = np.interp([0.01, 0.99], cumulative_response, wavelength)
        rows.append([curve.source, packages[curve.source], round(curve.pivot), *map(round, limits)])
    yield from format_table(["curve", "package", "pivot (Angstrom)", "from", "to"], rows)
