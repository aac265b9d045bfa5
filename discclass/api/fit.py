"""Fitting a template model to catalogues."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from discclass.api.band_check import check_band_offsets
from discclass.api.class_priors import parse_given_values
from discclass.api.fit_library import (
    add_templates_from_labels,
    build_template_set,
    convert_to_model_unit,
    select_library,
)
from discclass.api.training_inputs import TrainingInputs, get_catalog_unit
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.catalog.quantities import Labels
from discclass.catalog.sampling import draw_sample
from discclass.errors import DiscclassError, UsageError, format_list
from discclass.execution import Execution
from discclass.io.source import AnyPath, to_sources
from discclass.io.table import is_number
from discclass.library.templates import Library
from discclass.mixture.fit.labels.selection import compute_label_imbalance
from discclass.mixture.fit.stages import MixtureFit
from discclass.mixture.fit.training import TrainingRows, split_into_parts
from discclass.mixture.model import MixtureModel
from discclass.mixture.settings import Settings
from discclass.photometry import PhotometryBatch
from discclass.products.library_file import check_class_names
from discclass.products.model_file import TemplateModel, serialize
from discclass.products.models import load_template_model

DEFAULT_SAMPLE = 100_000
COMMON_SPELLINGS = {"galaxies": "galaxy", "gal": "galaxy", "quasar": "qso", "quasars": "qso"}
BYTES_PER_JOB = 2**26
IN_MEMORY_ROWS, IN_MEMORY_VALUES = 20_000, 2**22
MIN_MEASURED_ROWS = 10  # with a size or with astrometry, to learn its distribution


def _get_earlier_mixture(earlier: TemplateModel | None, library: Library) -> MixtureModel | None:
    if not earlier:
        return None
    flux = earlier.library.flux[: len(library)]
    if (
        earlier.library.unit != library.unit
        or flux.shape != library.flux.shape
        or not np.allclose(flux, library.flux, 1e-5, 0)
    ):
        raise UsageError(
            "--start names a model of other templates, bands or unit; use the library that it was fitted with"
        )
    return earlier.mixture


def _check_labels(labelled: PhotometryBatch, labels: Labels | None, library: Library) -> list[str]:
    """Return the labels that are not classes of the library, unless they look like mistakes."""
    if not labels or labelled.label is None:
        return []
    new_classes = np.setdiff1d(labelled.label, library.class_names).tolist()
    for name in new_classes:
        if (intended := COMMON_SPELLINGS.get(name, name.removesuffix("s"))) in library.class_names:
            raise DiscclassError(
                f"label '{name}' would make a new class beside '{intended}'; give --map {name}={intended}"
            )
    if codes := [name for name in new_classes if is_number(name) or name in ("true", "false")]:
        raise DiscclassError(
            f"column {labels.column} holds codes ({format_list(codes)}); say which class each is, "
            f"as in --map {codes[0]}={library.class_names[0]}"
        )
    check_class_names([*library.class_names, *new_classes], "the library and the labels")
    return new_classes


def _drop_unusable_size(rows: PhotometryBatch, given: Layout, remembered: Layout) -> tuple[PhotometryBatch, Layout]:
    """A size needs some rows and two values. One from a preset is dropped if it has not; the user's is an error."""
    known = rows.size[np.isfinite(rows.size)] if rows.size is not None else None
    if known is None or (len(known) >= MIN_MEASURED_ROWS and np.ptp(known)):
        return rows, remembered
    if given.size:
        raise DiscclassError(
            f"--size {given.size}: it needs at least {MIN_MEASURED_ROWS} rows with a value, not all equal"
        )
    return replace(rows, size=None), replace(remembered, size=None, size_unit=None)


def fit(
    catalogs: Any,
    library: Library | AnyPath | Sequence[AnyPath] | None = None,
    layout: Layout | None = None,
    settings: Settings | None = None,
    *,
    classes: Sequence[str] | None = None,
    labels: Labels | None = None,
    features: Sequence[str] = (),
    where: Sequence[str] = (),
    sample: int | Literal["all"] | None = None,
    start: TemplateModel | AnyPath | None = None,
    seed: int = 0,
    execution: Execution | None = None,
) -> TemplateModel:
    """Fit a template model to one or more catalogues. No labels are needed.

    Parameters
    ----------
    catalogs : path, table, or a list of them
        A table may be an astropy, pandas or Arrow table, or a dict of arrays.
    library : Library, path or list of paths, optional
        The templates. By default, the built-in ones in the bands of `layout.survey`.
    layout : Layout, optional
        The columns of photometry, extinction, size and astrometry, and their units.
    settings : Settings, optional
        The parts of the model.
    classes : list of str, optional
        Use only these classes of the library.
    labels : Labels, optional
        A column of known classes, which may be empty for any row.
    features : list of str
        Other columns that tell the classes apart.
    where : list of str
        Cuts that the fitted rows must pass, in place of the survey's.
    sample : int or "all", optional
        The number of rows to draw: by default 100,000, or all for a plain model.
    start : TemplateModel or path, optional
        An earlier fit of the same library to start from.
    seed : int
        Of the sample, and of every other random choice.
    execution : Execution, optional
        The cores, memory and cluster to use.

    Returns
    -------
    TemplateModel
        Its `report["converged"]` says whether the stopping rule was met.
    """
    sources, layout, settings, execution = (
        to_sources(catalogs),
        layout or Layout(),
        settings or Settings(),
        execution or Execution(),
    )
    features = list(dict.fromkeys(features))
    if settings.is_plain:
        # The plain model has only the parts that are named.
        has_astrometry = layout.parallax or layout.proper_motion
        layout = replace(layout, no_size=not layout.size or None, no_astrometry=not has_astrometry or None)
    earlier = start if start is None or isinstance(start, TemplateModel) else load_template_model(Path(start))
    templates, band_order = select_library(sources[0], library, layout, classes)
    if layout.zeropoint and not templates.unit and settings.amplitude == "none":
        raise UsageError("the library has no unit to go with --zeropoint; give it one, or leave --zeropoint out")
    templates = convert_to_model_unit(templates, get_catalog_unit(sources[0], layout, band_order), settings)
    if settings.amplitude != "none" and not (has_flux := templates.flux.any(1)).all():
        raise DiscclassError(
            f"template {templates.names[has_flux.argmin()]} has no flux in any band, so it can have no amplitude"
        )
    sample_size = None if sample == "all" or (sample is None and settings.is_plain) else int(sample or DEFAULT_SAMPLE)
    with execution.open_executor(BYTES_PER_JOB, long=True) as executor:
        while True:
            target = Target(templates.bands, templates.filters, templates.unit)
            inputs = TrainingInputs(sources, layout, target, band_order, labels, where, features, not settings.is_plain)
            in_memory_rows = min(IN_MEMORY_ROWS, max(200, IN_MEMORY_VALUES // inputs.first.width))
            # A quarter of the memory goes to rows, which are copied as they are sampled and split into parts.
            max_rows = (
                0
                if executor.remote and sample_size is None
                else execution.memory // (4 * 4 * 16 * (inputs.first.width + 2))
            )
            drawn = draw_sample(inputs, sample_size, max(max_rows, in_memory_rows), seed, executor, execution.progress)
            if not (empty_bands := inputs.find_empty_bands(drawn)):
                break
            templates = templates.select_bands([band for band in templates.bands if band not in empty_bands])
        new_classes = _check_labels(drawn.labelled, labels, templates)
        rows, remembered = _drop_unusable_size(drawn.held[:in_memory_rows], layout, inputs.remembered)
        offsets = check_band_offsets(rows, templates, remembered, settings)
        parts = split_into_parts(drawn.merge_labelled()) if drawn.is_held else drawn.streamed
        training = TrainingRows(parts, drawn.size, rows, drawn.labelled)
        refines = settings.refine and settings.relevances == "fit" and len(training.labelled) > 0
        imbalance = compute_label_imbalance(training) if refines else None
        extended = add_templates_from_labels(templates, training.labelled, imbalance, seed)
        template_set, given = build_template_set(extended, len(templates)), parse_given_values(settings, extended)
        mixture_fit = MixtureFit(
            template_set, training, settings, executor, execution.progress.track_task, execution.memory, seed
        )
        result = mixture_fit.run(given, features, _get_earlier_mixture(earlier, templates), offsets, imbalance)
    report = (
        inputs.report(drawn) | result.report | {"settings": serialize(settings), "classes_from_labels": new_classes}
    )
    return TemplateModel(result.model, extended, result.intervals, remembered, report)
