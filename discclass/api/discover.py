"""The `discover` function: read a sample of the catalogues, and search it for classes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np

from discclass.api.discover_attributes import (
    Choice,
    append_known_classes,
    check_no_identifiers,
    find_varying_attributes,
    select_attributes,
)
from discclass.api.predictors import TemplatePredictor
from discclass.api.training_inputs import describe_sample, resolve_target
from discclass.api.unexplained import UNEXPLAINED, FitStatusLayout, extract_fit_status
from discclass.catalog.attributes import AttributeLayout
from discclass.catalog.batches import ResolvedLayout, resolve_training_cuts
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout, match_bands
from discclass.catalog.quantities import Labels
from discclass.catalog.reader import BatchReader
from discclass.catalog.sampling import draw_sample
from discclass.discovery.autoclass import Bounds, run_autoclass
from discclass.discovery.explained import add_explained_class
from discclass.discovery.model import EXPLAINED
from discclass.discovery.observations import Observations, remove_duplicates
from discclass.errors import DiscclassError, UsageError
from discclass.execution import Execution
from discclass.io.source import AnyPath, TableSource, open_table, to_sources
from discclass.io.table import Table
from discclass.products.discovery_file import DiscoveredModel
from discclass.products.library_file import check_class_names
from discclass.products.model_file import TemplateModel
from discclass.products.models import load_template_model

DEFAULT_SAMPLE_SIZE = 100_000
DEFAULT_NOISY_SAMPLE_SIZE = 20_000  # a row with errors needs its own matrix inverse for each class


@dataclass
class _DiscoveryInputs:
    """The catalogues of a search. The first one fixes the attributes, the layout and the units of all."""

    sources: list[TableSource]
    choice: Choice
    layout: Layout
    target: Target
    predictor: TemplatePredictor | None
    cuts_used: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.first_table = self._open_table(self.sources[0])
        self.attributes = self.choice.resolve_attributes(self.first_table, self.target.bands)
        first_layout = AttributeLayout.from_table(self.first_table, self.attributes, self.layout, self.target)
        self.layout, self.row_width = first_layout.remembered, first_layout.width

    def _open_table(self, source: TableSource) -> Table:
        def check_columns(table: Table) -> None:
            attributes = self.choice.resolve_attributes(table, self.target.bands)
            AttributeLayout.from_table(table, attributes, self.layout, self.target)

        return open_table(source, self.layout.table, check_columns)

    def iter_readers(self, where: Sequence[str], labels: Labels | None) -> Iterator[BatchReader[Any]]:
        for source in self.sources:
            table = self._open_table(source)
            attribute_layout = AttributeLayout.from_table(table, self.attributes, self.layout, self.target)
            cuts, self.cuts_used = resolve_training_cuts(table, where, attribute_layout.survey)
            layout: ResolvedLayout[Any] = attribute_layout
            if self.predictor:
                layout = FitStatusLayout(attribute_layout, self.predictor, self.predictor.resolve_layout(table))
            yield BatchReader.from_table(source, table, layout, cuts, labels)


def _create_predictor(model: TemplateModel | AnyPath, layout: Layout) -> TemplatePredictor:
    if isinstance(model, str | PathLike):
        model = load_template_model(Path(model))
    if not isinstance(model, TemplateModel):
        raise UsageError(f"model must be a model from fit, or its path, not {type(model).__name__}")
    return TemplatePredictor(model, layout)


def _resolve_colour_bands(
    source: TableSource, choice: Choice, layout: Layout, predictor: TemplatePredictor | None
) -> tuple[Layout, Target]:
    """Return the layout to read with, and the bands whose colours are attributes, which may be none."""
    if predictor and (choice.colours or not choice.columns):
        library = predictor.model.library
        if layout.bands:
            library = library.select_bands(match_bands(layout.bands, library.bands))
        return replace(predictor.layout, table=layout.table), Target(library.bands, library.filters, library.unit)
    if choice.colours:
        target, band_order = resolve_target(source, layout)
        return replace(layout, bands=None, band_order=band_order), target
    if not predictor and (unused := layout.get_explicit_options().keys() - {"table"}):
        raise UsageError(f"--{min(unused).replace('_', '-')} names photometry, so it needs --colours or --model")
    return layout, Target([], [], "")


def _check_bounds(bounds: Bounds, rows: Observations) -> None:
    label_names = rows.get_label_names()
    check_class_names(label_names, "the labels")
    if not 1 <= bounds.fewest <= bounds.most:
        raise UsageError(f"Bounds(fewest={bounds.fewest}, most={bounds.most}) must satisfy 1 <= fewest <= most")
    if bounds.fewest > len(rows):
        raise DiscclassError(f"{len(rows)} rows cannot fill {bounds.fewest} classes; lower --n-classes")
    if len(label_names) > bounds.most:
        raise UsageError(f"the labels name {len(label_names)} classes, more than the {bounds.most} allowed")


def discover(
    catalogs: Any,
    choice: Choice | None = None,
    layout: Layout | None = None,
    bounds: Bounds | None = None,
    *,
    model: TemplateModel | AnyPath | None = None,
    labels: Labels | None = None,
    known: Mapping[str, str] | None = None,
    where: Sequence[str] = (),
    sample: int | Literal["all"] | None = None,
    seed: int = 0,
    execution: Execution | None = None,
) -> DiscoveredModel:
    """Find the most probable classes in catalogues, and their number (AutoClass).

    Args:
        catalogs: A path, an astropy, pandas or Arrow table or a dict of arrays; or a list of those.
        choice: The attributes to search in. With `model`, the default is the colours of its bands.
        layout: The table to read and, for colours, the photometry columns.
        bounds: Limits on the number of classes and on the time.
        model: A model from `fit`, or its path. Only the rows that it leaves unexplained are searched.
        labels: A column with the known classes of some rows.
        known: Classes known to be present, as {name: "COLUMN=MEAN:SPREAD,..."} in the columns' units.
        where: Cuts that a row must pass, such as "mag_r<22".
        sample: The number of rows to draw at random, or "all". The default is 100,000, or 20,000 with errors.
        seed: Seed of every random choice.
        execution: Threads, the memory limit and progress.

    Returns:
        A model for `classify`, `describe` and `save`.

    Raises:
        DiscclassError: An input cannot be read, or its attributes cannot define classes.
    """
    choice, layout, bounds = choice or Choice(), layout or Layout(), bounds or Bounds()
    sources, execution = to_sources(catalogs), execution or Execution()
    predictor = None if model is None else _create_predictor(model, layout)
    inputs = _DiscoveryInputs(sources, choice, *_resolve_colour_bands(sources[0], choice, layout, predictor), predictor)
    attributes = inputs.attributes

    max_row_count = execution.memory // (8 * (inputs.row_width + len(attributes.real_names) ** 2 + 12 * bounds.most))
    is_noisy = (attributes.errors or attributes.bands) and not predictor
    default_size = min(DEFAULT_NOISY_SAMPLE_SIZE if is_noisy else DEFAULT_SAMPLE_SIZE, max_row_count)
    size = None if sample == "all" else int(sample or default_size)
    with execution.open_executor() as executor:
        drawn = draw_sample(inputs.iter_readers(where, labels), size, max_row_count, seed, executor, execution.progress)
        if not drawn.is_held:
            raise DiscclassError(
                f"{drawn.size:,} rows do not fit in --memory, which holds {max_row_count:,}; "
                "raise it, or lower --sample"
            )
        all_rows, status = extract_fit_status(drawn.merge_labelled()) if predictor else (drawn.merge_labelled(), None)
        eligible = all_rows if status is None else all_rows[status == UNEXPLAINED]
        distinct = remove_duplicates(eligible)
        check_no_identifiers(distinct, attributes, inputs.first_table)
        varying = find_varying_attributes(distinct, attributes, inputs.first_table)
        rows = append_known_classes(select_attributes(distinct, attributes, varying), known or {}, varying)
        _check_bounds(bounds, rows)

        # An E step is too short to send to a cluster.
        map_function, group = map if executor.remote else executor.map_chunks, choice.parse_groups(varying.real_names)
        with execution.progress.track_task("searching", None, "rounds") as advance:
            result = run_autoclass(rows, varying.is_logarithmic, group, bounds, seed, map_function, advance)
            class_count = len(result.discovery.class_names)
            if status is not None:
                all_rows, fraction = select_attributes(all_rows, attributes, varying), np.mean(status == UNEXPLAINED)
                joint = add_explained_class(
                    result.discovery, all_rows, status == EXPLAINED, fraction, seed, map_function
                )
                result = replace(result, discovery=joint)

    report = describe_sample(drawn, sources, inputs.cuts_used) | {
        "rows_searched": len(distinct),
        "duplicates": len(eligible) - len(distinct),
        "constant": [
            name for name in attributes.real + attributes.discrete if name not in varying.real + varying.discrete
        ],
        "at_most_classes": bounds.fewest < bounds.most == class_count,
    }
    return DiscoveredModel(result, varying, inputs.layout, inputs.target, report)
