"""Describing and plotting anything that discclass reads or writes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from discclass.api.inspect.descriptions import (
    Description,
    RelatedInputs,
    inspect_catalog,
    inspect_library,
    inspect_model,
    inspect_model_row,
    inspect_result_row,
    inspect_results,
)
from discclass.catalog.quantities import Labels
from discclass.catalog.recognition import is_library
from discclass.errors import UsageError
from discclass.io.source import AnyPath, TableSource, to_source, to_sources
from discclass.io.writers.atomic import check_output
from discclass.library.templates import Library
from discclass.products.container import Output, get_product_kind
from discclass.products.discovery_file import DiscoveredModel
from discclass.products.library_file import read_library
from discclass.products.models import Model, TemplateModel, read_model
from discclass.report.catalogs import select_main_table
from discclass.report.result_set import ResultSet, find_results, is_result
from discclass.report.results import compute_result_statistics
from discclass.report.truth import TruthSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".png", ".pdf", ".svg")


@dataclass(frozen=True)
class _Request:
    """The options that `describe` and `plot` share."""

    truth: Labels | str | None = None
    threshold: float | None = None
    purity: float | None = None
    row: int | None = None
    catalog: Any = None
    key: str | None = None
    same_order: bool = False
    model: AnyPath | Model | None = None
    table: str | None = None

    def __post_init__(self) -> None:
        for name, value in (("threshold", self.threshold), ("purity", self.purity)):
            if value is not None and not 0 <= value <= 1:
                raise UsageError(f"--{name} {value}: give a number from 0 to 1")
        if (self.key or self.same_order) and (not self.truth or self.catalog is None):
            raise UsageError("--key and --same-order go with --truth and --catalog")
        if self.key and self.same_order:
            raise UsageError("give --key or --same-order, not both")

    def open_related_inputs(self) -> RelatedInputs:
        model = self.model
        if model is not None and not isinstance(model, TemplateModel | DiscoveredModel):
            model = read_model(Path(model))
        return RelatedInputs(None if self.catalog is None else to_source(self.catalog), model, self.table)


def _open_subject(subject: Any, table_name: str | None) -> ResultSet | Model | Library | TableSource:
    """Return the results, model or library that `subject` is or names, or else a source for the catalogue."""
    if isinstance(subject, TemplateModel | DiscoveredModel | Library):
        return subject
    sources = to_sources(subject)
    results, skipped = find_results(sources)
    if len(sources) > 1 or (results and is_result(results[0])):
        return ResultSet(results, skipped)
    source = sources[0]
    kind = get_product_kind(source.path) if source.is_file else None
    if kind == "model":
        return read_model(source.path)
    if kind or (source.is_file and is_library(select_main_table(source, table_name))):
        return read_library(source.path)
    return source


def _inspect_subject(subject: ResultSet | Model | Library | TableSource, request: _Request) -> Description:
    related = request.open_related_inputs()
    if isinstance(subject, ResultSet) and request.row is None:
        labels = Labels(request.truth) if isinstance(request.truth, str) else request.truth
        truth = TruthSource(labels, related.catalog, request.table, request.key, request.same_order) if labels else None
        statistics = compute_result_statistics(subject, truth, request.threshold, request.purity)
        return inspect_results(subject, statistics, related)
    for name, value in (("truth", request.truth), ("purity", request.purity)):
        if value is not None:
            raise UsageError(f"--{name} scores a whole result, as classify writes it in FITS, Parquet or HDF5")
    if isinstance(subject, TemplateModel | DiscoveredModel):
        if request.row is None:
            return inspect_model(subject, related)
        return inspect_model_row(subject, request.row, related)
    if request.row is not None and isinstance(subject, ResultSet) and len(subject.sources) == 1:
        return inspect_result_row(subject.first, request.row, related)
    if request.row is not None or isinstance(subject, ResultSet):
        raise UsageError("--row goes with one result or a model")
    if isinstance(subject, Library):
        return inspect_library(subject)
    return inspect_catalog(subject, request.table)


def _list_input_paths(subject: Any, request: _Request) -> list[Path]:
    named = subject if isinstance(subject, list | tuple) else [subject]
    return [Path(path) for path in (*named, request.catalog, request.model) if isinstance(path, str | Path)]


def describe(
    path: Any,
    *,
    truth: Labels | str | None = None,
    threshold: float | None = None,
    purity: float | None = None,
    row: int | None = None,
    catalog: Any = None,
    key: str | None = None,
    same_order: bool = False,
    model: AnyPath | Model | None = None,
    table: str | None = None,
    plot: AnyPath | None = None,
    output: AnyPath | None = None,
    overwrite: bool = False,
    command: Sequence[str] = (),
) -> dict[str, Any]:
    """Return what `inspect --json` prints.

    Args:
        path: A catalogue, library, model or result, as a path or an object. A list of results, or a directory of
            them, is described as one.
        truth: The column of true classes to score a result against; a `Labels` also gives its --map.
        threshold: The cut P >= threshold for purity and completeness. If None, the predicted figures use 0.5 and
            the measured ones use the most probable class.
        purity: Find each class's lowest threshold that gives this purity: measured with `truth`, else predicted.
        row: Describe this input row, counted from 0, instead of the whole result or model.
        catalog: The data for `truth`, `row` or a plot, in place of the catalogue that the product records.
        key: The column that matches rows of `catalog` to the result. Without it they are matched by position.
        same_order: Match by position even if no shared column confirms the order.
        model: The model for `row` or a plot, in place of the one that the result records.
        table: Selects one table of a file that has several.
        plot: Also save the figure of `discclass.plot` to this .png, .pdf or .svg file.
        output: Also write the results as one table, in the format of this suffix.
        overwrite: Let `plot` and `output` replace files that they otherwise would not.
        command: The command line to record in `output`.
    """
    request = _Request(truth, threshold, purity, row, catalog, key, same_order, model, table)
    inputs = _list_input_paths(path, request)
    if plot:
        if Path(plot).suffix.lower() not in PLOT_SUFFIXES:
            raise UsageError(f"--plot {plot}: the name must end in {', '.join(PLOT_SUFFIXES)}")
        check_output(Path(plot), inputs, overwrite)
    subject = _open_subject(path, table)
    if output:
        from discclass.api.inspect.join import check_joined_output, write_joined_results

        if not isinstance(subject, ResultSet) or row is not None:
            raise UsageError("-o writes whole results as one table, so name one or more results, without --row")
        joined_output = Output(Path(output), overwrite, tuple(command))
        check_joined_output(joined_output, inputs + [source.path for source in subject.sources if source.is_file])
    description = _inspect_subject(subject, request)
    if output and isinstance(subject, ResultSet):
        write_joined_results(subject, joined_output)
    if plot:
        from discclass.report.plots.figure import build_figure, save_figure

        save_figure(build_figure(description.build_panels()), Path(plot))
    return description.summary


def plot(subject: Any, **options: Any) -> Figure:
    """Return the matplotlib figure that `inspect --plot` saves.

    Args:
        subject: A catalogue, library, model or result, as for `describe`.
        **options: `truth`, `threshold`, `purity`, `row`, `catalog`, `key`, `same_order`, `model` and `table`, as for
            `describe`. A model or result made from objects in memory needs `catalog` and `model` for the panels that
            show the photometry.
    """
    from discclass.report.plots.figure import build_figure

    request = _Request(**options)
    return build_figure(_inspect_subject(_open_subject(subject, request.table), request).build_panels())
