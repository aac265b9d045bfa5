"""The library of a fit: chosen, converted to the model's unit, and extended with templates from labelled rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import add
from pathlib import Path

import numpy as np

from discclass.api.templates import synthetic_library
from discclass.api.training_inputs import find_present_bands, get_survey_curves
from discclass.catalog.layout import Layout, match_bands
from discclass.errors import DiscclassError, UsageError, format_list
from discclass.io.source import AnyPath, TableSource, to_paths
from discclass.library.empirical import build_empirical_templates, build_shared_templates
from discclass.library.templates import Library, compute_luminosity_function
from discclass.mixture.fit.training import TemplateSet
from discclass.mixture.settings import Settings
from discclass.numerics import Array
from discclass.photometry import PhotometryBatch
from discclass.products.library_file import read_library
from discclass.records import get_class_indices
from discclass.units import compute_conversion_factor

# A class that has spectra gains templates from its labels only when it has this many, and they are representative.
# Templates for only some of the rows would take rows from the classes and colours that have none.
MIN_LABELS_TO_ADD_TEMPLATES = 1500
MAX_LABEL_IMBALANCE = 0.06
LABELS_PER_TEMPLATE = 6
ADDED_TEMPLATE_RANGE = (100, 600)


def _join_libraries(paths: list[Path], requested_bands: list[str] | None) -> Library:
    first, *others = (read_library(path, requested_bands) for path in paths)
    for path, other in zip(paths[1:], others, strict=True):
        if not set(map(str.lower, first.bands)) <= set(map(str.lower, other.bands)) or other.unit != first.unit:
            raise DiscclassError(
                f"{path} cannot join {paths[0]}: it needs the same unit, and bands {format_list(first.bands)}"
            )
    return reduce(add, (other.select_bands(match_bands(first.bands, other.bands)) for other in others), first)


def select_library(
    source: TableSource,
    library: Library | AnyPath | Sequence[AnyPath] | None,
    layout: Layout,
    classes: Sequence[str] | None,
) -> tuple[Library, list[str]]:
    """Return the library in the bands that the catalogue has, and the names of all its bands in order."""
    if not library:
        if not layout.survey:
            raise UsageError("give a library with -t, or a survey with --survey")
        curves = get_survey_curves(source, layout)
        present = {band: curves[band] for band in find_present_bands(source, layout, list(curves))}
        return synthetic_library(present, classes), list(curves)
    # A vector or a list of columns needs the order of all the library's bands, and not only of those requested.
    requested = layout.bands if "{band}" in (layout.flux or layout.mag or "{band}") else None
    whole = library if isinstance(library, Library) else _join_libraries(to_paths(library), requested)
    if classes:
        whole = whole.select_classes(classes)
    return whole.select_bands(find_present_bands(source, layout, whole.bands)), whole.bands


def convert_to_model_unit(library: Library, catalog_unit: str, settings: Settings) -> Library:
    """The plain model works in the catalogue's unit. Any other works in nJy, unless it is of spectra in f_λ."""
    is_f_lambda = (
        catalog_unit
        and not compute_conversion_factor(catalog_unit, "nJy")
        and compute_conversion_factor(catalog_unit, "nJy", 5e3)
    )
    unit = catalog_unit if settings.is_plain or (is_f_lambda and not library.filters) else "nJy"
    # A library without a unit is in the catalogue's.
    library_unit = library.unit or catalog_unit
    if not (library_unit and unit) or library_unit == unit:
        return replace(library, unit=unit)
    factors = [
        compute_conversion_factor(library_unit, unit, pivot)
        for pivot in [curve.pivot for curve in library.filters] or [0.0]
    ]
    if None not in factors:
        return replace(
            library, flux=library.flux * np.array(factors), error=library.error * np.array(factors), unit=unit
        )
    if library.unit:
        raise DiscclassError(
            f"fluxes in '{catalog_unit}' cannot be compared with a library in {library.unit}; "
            "give --unit or --zeropoint"
        )
    return replace(library, unit=unit)


def _copy_class_flags(templates: Library, library: Library) -> Library:
    """Give one class's templates from labels the flags of that class in the library, and no noise.

    The class's tolerance absorbs their noise, which is much faster to evaluate.
    """
    class_templates = library[library.classes == templates.class_names[0]]
    if not len(class_templates):
        class_templates = Library.from_columns(library.bands, templates.classes, templates.names, templates.flux)
    flags = {
        name: np.full(len(templates), getattr(class_templates, name)[class_templates.weight.argmax()])
        for name in ("point_source", "extragalactic")
    }
    return replace(templates, error=np.zeros_like(templates.error), **flags)


def add_templates_from_labels(
    library: Library, labelled: PhotometryBatch, label_imbalance: float | None, seed: int
) -> Library:
    """A class that the library lacks always gets templates. The others do only if the labels refine the model."""
    if labelled.label is None:
        return library
    names, counts = np.unique(labelled.label, return_counts=True)
    plentiful, added = names[(counts >= MIN_LABELS_TO_ADD_TEMPLATES) & (label_imbalance is not None)], []
    if label_imbalance and label_imbalance > MAX_LABEL_IMBALANCE:
        plentiful = np.setdiff1d(plentiful, library.class_names)
    if (is_plentiful := np.isin(labelled.label, plentiful)).any():
        rows = labelled[is_plentiful]
        added += build_shared_templates(labelled.label[is_plentiful], library.bands, rows.flux, rows.variance, seed)
    for name in np.setdiff1d(names, [*library.class_names, *plentiful]).tolist():
        rows = labelled[labelled.label == name]
        count = int(np.clip(len(rows) // LABELS_PER_TEMPLATE, *ADDED_TEMPLATE_RANGE))
        added.append(build_empirical_templates(name, library.bands, rows.flux, rows.variance, count, seed))
    added.sort(key=lambda templates: templates.class_names)
    return reduce(add, (_copy_class_flags(templates, library) for templates in added), library)


def _evaluate_luminosity_function(luminosity: Array, amplitudes: Array) -> Array:
    is_known = np.isfinite(luminosity).all(1, keepdims=True)
    return np.where(is_known, compute_luminosity_function(np.where(is_known, luminosity, 1), amplitudes), np.nan)


def build_template_set(library: Library, given_count: int) -> TemplateSet:
    """The templates after the first `given_count` are from labels."""
    return TemplateSet(
        library.class_names,
        get_class_indices(library.classes, library.class_names, len(library)),
        library.flux,
        library.error,
        library.weight,
        library.point_source,
        library.extragalactic,
        types=library.types,
        is_from_labels=np.arange(len(library)) >= given_count,
        sky_density=library.sky_density,
        luminosity_function=partial(_evaluate_luminosity_function, library.luminosity),
    )
