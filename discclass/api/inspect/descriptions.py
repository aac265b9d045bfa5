"""The summary and the plot panels of each kind of input.

Plot modules are imported only when panels are built, since matplotlib is slow to import.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from discclass.api.inspect.row import compute_best_spectra, describe_row
from discclass.api.predictors import TemplatePredictor, create_predictor
from discclass.catalog.batches import PhotometryLayout
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.errors import DiscclassError, UsageError
from discclass.io.source import TableSource
from discclass.io.table import MissingColumnError
from discclass.library.templates import Library
from discclass.numerics import Array
from discclass.products.container import Reference, resolve_file_reference
from discclass.products.models import Model, TemplateModel, read_model
from discclass.report.catalogs import describe_catalog, recognise_photometry, select_main_table
from discclass.report.discoveries import describe_discovered_model
from discclass.report.libraries import describe_library
from discclass.report.models import describe_template_model
from discclass.report.result_set import ResultPart, ResultSet, open_part
from discclass.report.results import ResultStatistics

MAX_SAMPLED_RESULTS = 10


@dataclass(frozen=True)
class Description:
    summary: dict[str, Any]
    build_panels: Callable[[], list[Any]]


@dataclass(frozen=True)
class RelatedInputs:
    """The catalogue and model that the user named, in place of those that a product records."""

    catalog: TableSource | None
    model: Model | None
    table_name: str | None

    def find_catalog(self, reference: Reference | None) -> TableSource | None:
        return self.catalog or _open_reference(reference)

    def find_model(self, result: ResultPart) -> Model | None:
        if self.model:
            if self.model.class_names != result.class_names:
                raise DiscclassError(f"--model has other classes than {result.path}, which was not made with it")
            return self.model
        source = _open_reference(result.record.get("model"))
        return read_model(source.path) if source else None

    def get_layout(self, result: ResultPart) -> Layout:
        """Return the options that `result` was classified with, which apply to a copy of its catalogue too."""
        recorded = Layout.from_record(result.record.get("options", {}))
        return replace(recorded, table=self.table_name) if self.catalog else recorded


def _open_reference(reference: Reference | None) -> TableSource | None:
    path = resolve_file_reference(reference) if reference else None
    return TableSource(path) if path else None


def describe_model(model: Model) -> dict[str, Any]:
    """Return what `inspect --json` prints for a model of either kind."""
    return describe_template_model(model) if isinstance(model, TemplateModel) else describe_discovered_model(model)


def inspect_model(model: Model, related: RelatedInputs) -> Description:
    def build_panels() -> list[Any]:
        from discclass.api.inspect.samples import CatalogSampler, classify_sample
        from discclass.report.plots.discoveries import build_discovery_panels
        from discclass.report.plots.models import build_model_panels

        catalog, layout = related.find_catalog(model.report["first_input"]), Layout(table=related.table_name)
        if isinstance(model, TemplateModel):
            pieces = classify_sample(TemplatePredictor(model, layout), catalog, model.alpha) if catalog else []
            return build_model_panels(model, pieces[0].concatenate(pieces) if pieces else None)
        rows = CatalogSampler(catalog, *create_predictor(model, layout).open(catalog)).read_rows() if catalog else None
        return build_discovery_panels(model, rows)

    return Description(describe_model(model), build_panels)


def inspect_library(library: Library) -> Description:
    def build_panels() -> list[Any]:
        from discclass.report.plots.libraries import build_library_panels

        return build_library_panels(library)

    return Description(describe_library(library), build_panels)


def inspect_catalog(catalog: TableSource, table_name: str | None) -> Description:
    summary = describe_catalog(catalog, table_name)

    def build_panels() -> list[Any]:
        from discclass.api.inspect.samples import CatalogSampler
        from discclass.report.plots.libraries import build_catalog_panels

        table = select_main_table(catalog, table_name)
        if not (photometry := recognise_photometry(table)) or not table.length:
            raise DiscclassError(f"{catalog} has nothing to plot: {summary['lacks'] or 'it has no rows'}")
        layout, bands = photometry
        # Colours need no unit, only the same one in every band.
        layout = replace(layout, unit="nJy" if layout.flux else None, no_extinction=True)
        resolved = PhotometryLayout.from_table(table, layout, Target(bands, [], "nJy"), {}, False)
        return build_catalog_panels(bands, CatalogSampler(catalog, table, resolved).read_rows())

    return Description(summary, build_panels)


def _inspect_row(model: Model, layout: Layout, catalog: TableSource, row_index: int, alpha: Array) -> Description:
    if not isinstance(model, TemplateModel):
        raise UsageError("--row shows templates, which a model from discover does not have")
    row = describe_row(TemplatePredictor(model, layout), catalog, row_index, alpha)

    def build_panels() -> list[Any]:
        from discclass.report.plots.rows import draw_row

        return [partial(draw_row, row, compute_best_spectra(model, row))]

    return Description({"kind": "row", "row": row}, build_panels)


def inspect_model_row(model: Model, row_index: int, related: RelatedInputs) -> Description:
    if not (catalog := related.find_catalog(model.report["first_input"])):
        raise DiscclassError("the model's catalogue has moved or changed, or was not a file; name it with --catalog")
    return _inspect_row(model, Layout(table=related.table_name), catalog, row_index, model.alpha)


def inspect_result_row(result: ResultPart, row_index: int, related: RelatedInputs) -> Description:
    if not (model := related.find_model(result)):
        raise DiscclassError(f"the model of {result.path} has moved, changed or was not a file; name it with --model")
    if not (catalog := related.find_catalog(result.record.get("input"))):
        raise DiscclassError(
            f"the catalogue of {result.path} has moved, changed or was not a file; name it with --catalog"
        )
    return _inspect_row(model, related.get_layout(result), catalog, row_index, result.classes["ALPHA"])


def _build_photometry_panels(results: ResultSet, model: TemplateModel, related: RelatedInputs) -> list[Any]:
    """A result holds no photometry, so a sample of its catalogues is classified again, with its priors."""
    from discclass.api.inspect.samples import classify_sample
    from discclass.report.plots.classified import build_classified_panels

    sources, pieces = results.sources[:: -(-len(results.sources) // MAX_SAMPLED_RESULTS)], []
    for part in map(open_part, sources):
        recorded = _open_reference(part.record.get("input"))
        if (catalog := recorded or related.catalog) and part.class_names == model.class_names:
            predictor = TemplatePredictor(
                model, (replace(related, catalog=None) if recorded else related).get_layout(part)
            )
            # A --catalog that is only a table of true classes has no photometry to draw.
            with suppress(MissingColumnError):
                pieces += classify_sample(predictor, catalog, part.classes["ALPHA"], len(sources))
    return build_classified_panels(model, pieces[0].concatenate(pieces)) if pieces else []


def inspect_results(results: ResultSet, statistics: ResultStatistics, related: RelatedInputs) -> Description:
    def build_panels() -> list[Any]:
        from discclass.report.plots.results import build_score_panels, build_summary_panels
        from discclass.report.plots.sky import build_sky_panels

        model = related.find_model(results.first)
        model = model if isinstance(model, TemplateModel) else None
        return [
            *build_summary_panels(statistics, model),
            *(_build_photometry_panels(results, model, related) if model else []),
            *build_sky_panels(results),
            *build_score_panels(statistics),
        ]

    return Description(statistics.summary, build_panels)
