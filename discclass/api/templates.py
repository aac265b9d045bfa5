"""Making libraries: from spectra, from labelled rows, or from a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from pathlib import Path

import numpy as np

from discclass.api.training_inputs import TrainingInputs, resolve_target
from discclass.catalog.layout import Layout
from discclass.catalog.quantities import Labels
from discclass.catalog.sampling import draw_sample
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.execution import Execution
from discclass.io.source import AnyPath, to_sources
from discclass.library.empirical import build_empirical_templates
from discclass.library.filters import compute_band_fluxes
from discclass.library.reading import find_spectrum_files, load_filters, load_spectrum
from discclass.library.synthetic import BUILT_IN, build_class_templates
from discclass.library.templates import Library
from discclass.limits import check_limit
from discclass.numerics import Array
from discclass.photometry import Filter
from discclass.products.library_file import RESERVED, check_names, check_size
from discclass.products.models import TemplateModel, read_model

MAX_REDSHIFT = 20
MAX_BUILT_IN_REDSHIFT_COUNT = 4000
# The grids for the user's spectra of these classes. Other classes default to z = 0.
DEFAULT_REDSHIFTS = {"galaxy": "0:2:0.02", "qso": "0:5:0.04"}
EMPIRICAL_TEMPLATES = 500


def parse_redshift_grid(text: str) -> Array:
    """Parse MIN:MAX:STEP, which includes both ends, or a single redshift."""
    try:
        numbers = [float(part) for part in text.split(":")]
        low, high, step = numbers * 2 + [1] if len(numbers) == 1 else numbers
        if not (0 <= low <= high <= MAX_REDSHIFT and 0 < step < np.inf):
            raise ValueError
    except ValueError:
        raise UsageError(
            f"--redshifts {text}: write MIN:MAX:STEP, with 0 <= MIN <= MAX <= {MAX_REDSHIFT} and STEP > 0"
        ) from None
    check_size((high - low) / step, 1, f"--redshifts {text}")
    return np.round(low + step * np.arange(int((high - low) / step + 1e-6) + 1), 10)


def _build_file_templates(class_name: str, paths: list[Path], filters: list[Filter], redshifts: Array) -> Library:
    fluxes = []
    for path in paths:
        wavelength, f_nu = load_spectrum(path)
        fluxes.append(compute_band_fluxes(str(path), wavelength, f_nu[None], filters, redshifts)[0])
    return Library.from_columns(
        [curve.band for curve in filters],
        np.full(len(paths) * len(redshifts), class_name),
        np.repeat([path.stem for path in paths], len(redshifts)),
        np.concatenate(fluxes),
        redshift=np.tile(redshifts, len(paths)),
        filters=filters,
    )


def synthetic_library(
    filters: Mapping[str, str],
    classes: Sequence[str] | None = None,
    spectra: Mapping[str, Sequence[str]] | None = None,
    redshifts: Mapping[str, str] | None = None,
) -> Library:
    """Build a library by synthetic photometry, with fluxes in nJy.

    Args:
        filters: the curve of each band: a name that `discclass filters` lists, or a file.
        classes: the built-in classes to include. The default is all three, or none if there are `spectra`.
        spectra: glob patterns of spectrum files by class. They replace any built-in spectra of that class.
        redshifts: a grid by class, as "MIN:MAX:STEP" or a single redshift.
    """
    check_names(list(filters), "band", RESERVED)
    files = {
        name.lower(): [path for pattern in patterns for path in find_spectrum_files(pattern)]
        for name, patterns in (spectra or {}).items()
    }
    names = list(dict.fromkeys([*map(str.lower, classes or ([] if files else BUILT_IN)), *files]))
    grids = {name.lower(): parse_redshift_grid(text) for name, text in (redshifts or {}).items()}
    for name in (name for name in names if name not in BUILT_IN and name not in files):
        raise UsageError(
            f"there is no built-in class '{name}' ({format_suggestions(name, BUILT_IN)}); give its spectra with --sed"
        )
    for name in grids.keys() - names:
        raise UsageError(f"--redshifts: the library has no class '{name}' ({format_suggestions(name, names)})")
    grids = {name: parse_redshift_grid(DEFAULT_REDSHIFTS.get(name, "0")) for name in files} | grids
    check_size(sum(len(paths) * len(grids[name]) for name, paths in files.items()), len(filters), "the library")
    for name in grids.keys() - files.keys():
        check_limit(f"--redshifts {name}, redshifts", len(grids[name]), MAX_BUILT_IN_REDSHIFT_COUNT, "widen the step")
    curves = load_filters(filters)
    return reduce(
        add,
        (
            _build_file_templates(name, files[name], curves, grids[name])
            if name in files
            else build_class_templates(name, curves, grids.get(name))
            for name in names
        ),
    )


def empirical_library(
    catalogs: AnyPath | Sequence[AnyPath],
    labels: Labels,
    layout: Layout,
    where: Sequence[str] = (),
    size: int = EMPIRICAL_TEMPLATES,
    seed: int = 0,
    execution: Execution | None = None,
) -> Library:
    """Build templates from the labelled rows of `catalogs`.

    Args:
        catalogs: one or more catalogue files.
        labels: the column of class names.
        layout: the photometry columns.
        where: cuts that rows must pass, as for `--where`.
        size: the largest number of templates in each class. Similar rows are averaged to reach it.
        seed: the seed for sampling and clustering the rows.
        execution: the workers that read the rows.
    """
    paths, execution = to_sources(catalogs), execution or Execution()
    target, order = resolve_target(paths[0], layout)
    inputs = TrainingInputs(paths, layout, target, order, labels, where)
    with execution.open_executor() as executor:
        sample = draw_sample(inputs, 1000, 1000, seed, executor, execution.progress)
    inputs.find_empty_bands(sample)
    if not len(sample.labelled):
        raise DiscclassError(f"{paths[0]}: column {labels.column} labels no row that has photometry")
    by_class = {
        name: sample.labelled[sample.labelled.label == name] for name in np.unique(sample.labelled.label).tolist()
    }
    parts = (
        build_empirical_templates(name, target.bands, rows.flux, rows.variance, size, seed)
        for name, rows in by_class.items()
    )
    return replace(reduce(add, parts), filters=target.filters, unit=target.unit)


def library_from_model(path: AnyPath, classes: Sequence[str] | None = None) -> Library:
    """Return the corrected templates of the model at `path`, or its discovered classes, limited to `classes`."""
    model = read_model(Path(path))
    library = model.build_corrected_library() if isinstance(model, TemplateModel) else model.to_library()
    return library.select_classes(classes) if classes else library
