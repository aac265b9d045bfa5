"""Opening the catalogues of a fit: which bands they have, in which unit, and which rows may be fitted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from discclass.catalog.bands import BandColumns, list_located_bands, locate_bands
from discclass.catalog.batches import PhotometryLayout, check_same_survey, resolve_training_cuts
from discclass.catalog.calibration import OPTICAL_WAVELENGTH, Target, resolve_flux_unit
from discclass.catalog.layout import Layout
from discclass.catalog.photometry import open_catalog
from discclass.catalog.quantities import Labels
from discclass.catalog.reader import BatchReader
from discclass.catalog.sampling import Sample
from discclass.catalog.surveys import BY_RELEASE, get_survey, split_survey_names
from discclass.catalog.values import summarise_value_counts
from discclass.errors import DiscclassError, UsageError
from discclass.io.source import TableSource, open_table
from discclass.io.table import Table
from discclass.library.reading import load_filter
from discclass.photometry import PhotometryBatch
from discclass.products.container import create_file_reference
from discclass.units import compute_conversion_factor, parse_unit

# With more bands than this the input is a spectrum, which may have pixels that are masked in every row.
MAX_PHOTOMETRIC_BANDS = 100


def get_survey_curves(source: TableSource, layout: Layout) -> dict[str, str]:
    """Return the name of each band's curve in `layout.survey`."""
    assert layout.survey
    table = None
    if BY_RELEASE in split_survey_names(layout.survey):
        table = open_table(source, layout.table, lambda table: table.get_column("release"))
    return get_survey(layout.survey, table).filters


def _locate_bands_in_source(source: TableSource, layout: Layout, bands: list[str]) -> list[BandColumns]:
    return locate_bands(open_catalog(source, layout, bands), layout, bands)[1]


def find_present_bands(source: TableSource, layout: Layout, bands: list[str]) -> list[str]:
    """Return those of `bands` that `layout` selects, less the optional ones that the catalogue lacks."""
    return list_located_bands(_locate_bands_in_source(source, layout, bands))


def get_catalog_unit(source: TableSource, layout: Layout, bands: list[str]) -> str:
    """Return the flux unit of a catalogue's first band: nJy for magnitudes or a zero point, and empty for none."""
    columns = _locate_bands_in_source(source, layout, bands)[0]
    if layout.unit and parse_unit(layout.unit) is None:
        raise UsageError(f"--unit: '{layout.unit}' is unknown; write one such as nJy, uJy, Jy or nanomaggy")
    unit, zeropoint = resolve_flux_unit(columns.layout, columns.survey, next(iter(columns.values.values())).column.unit)
    return "nJy" if columns.layout.mag or zeropoint else unit or ""


def resolve_target(source: TableSource, layout: Layout) -> tuple[Target, list[str]]:
    """Return, where there is no library, the present bands of --survey or --bands; and the order of all of them.

    The unit is nJy, unless the catalogue is in f_λ.
    """
    if not (layout.survey or layout.bands):
        raise UsageError("name the bands with --bands u,g,r or --survey")
    curves = get_survey_curves(source, layout) if layout.survey else {}
    band_order = list(curves) or layout.bands or []
    bands = find_present_bands(source, layout, band_order)
    filters = [load_filter(band, curves[band]) for band in bands if curves]
    unit = get_catalog_unit(source, layout, band_order)
    is_f_lambda = not compute_conversion_factor(unit, "nJy") and compute_conversion_factor(
        unit, "nJy", OPTICAL_WAVELENGTH
    )
    return Target(bands, filters, unit if is_f_lambda else "nJy"), band_order


@dataclass
class TrainingInputs:
    """The catalogues of a fit, iterated as a BatchReader each. Later ones are read as the first one is."""

    sources: list[TableSource]
    layout: Layout
    target: Target
    band_order: list[str]
    labels: Labels | None = None
    where: Sequence[str] = ()
    features: Sequence[str] = ()
    plausible: bool = True  # False for the plain model, whose values need not be photometry
    cuts_used: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        layout = replace(self.layout, bands=None, band_order=self.band_order)
        table = open_catalog(self.sources[0], layout, self.target.bands)
        self.first = PhotometryLayout.from_table(
            table, layout, self.target, dict.fromkeys(self.features), self.plausible
        )
        self.remembered = self.first.remembered
        self._notes = dict.fromkeys(self.first.notes)

    def _resolve_layout(self, table: Table) -> PhotometryLayout:
        check_same_survey(table, self.remembered, self.layout)
        features: dict[str, bool | None] = {name: is_discrete for name, (_, is_discrete) in self.first.features.items()}
        resolved = PhotometryLayout.from_table(table, self.remembered, self.target, features, self.plausible)
        if resolved.dereddened and not self.first.dereddened:
            raise DiscclassError(
                f"{table.path} has extinction columns, and {self.sources[0]} has none; see --no-extinction"
            )
        self._notes |= dict.fromkeys(resolved.notes)
        return replace(resolved, fill_absent=True)

    def __iter__(self) -> Iterator[BatchReader[PhotometryBatch]]:
        for source in self.sources:
            table = open_catalog(source, self.remembered, self.target.bands)
            cuts, self.cuts_used = resolve_training_cuts(table, self.where, self.first.survey)
            yield BatchReader.from_table(source, table, self._resolve_layout(table), cuts, self.labels)

    def find_empty_bands(self, sample: Sample) -> list[str]:
        """Return the optional bands that have no usable value in `sample`. Any other such band is an error."""
        if len(self.target.bands) > MAX_PHOTOMETRIC_BANDS:
            return []
        has_values = sample.held.present.any(0)
        empty = [band for band, has_value in zip(self.target.bands, has_values, strict=True) if not has_value]
        survey = self.first.survey
        optional = [band.lower() for band in survey.optional] if survey and not self.layout.bands else []
        for band in empty:
            if band.lower() not in optional:
                raise DiscclassError(
                    f"{self.sources[0]}: band {band} has no usable value in the rows to fit; check its "
                    "columns, or leave it out with --bands"
                )
        return empty

    def report(self, sample: Sample) -> dict[str, Any]:
        """Return the part of a model's report that describes its input."""
        groups = self.first.photometry.groups
        return describe_sample(sample, self.sources, self.cuts_used) | {
            "input_columns": ", ".join(dict.fromkeys(group.layout.value_pattern for group in groups)),
            "input_unit": ", ".join(dict.fromkeys(group.input_unit for group in groups)),
            "extinction": self.first.photometry.describe_extinction(),
            "notes": list(self._notes),
            "values": summarise_value_counts(self.target.bands, sample.kinds),
        }


def describe_sample(sample: Sample, sources: list[TableSource], cuts: list[str]) -> dict[str, Any]:
    """Return the row counts of a fit, and a reference to its first input."""
    return {
        "inputs": len(sources),
        "first_input": create_file_reference(sources[0]),
        "rows_read": sample.rows_read,
        "rows_eligible": sample.rows_eligible,
        "rows_used": sample.size,
        "rows_labelled": len(sample.labelled),
        "cuts": cuts,
    }
