"""Reading the photometry of one table, by ranges of rows."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from discclass.catalog import calibration, values
from discclass.catalog.bands import BandColumns, locate_bands
from discclass.catalog.calibration import Dust, Target
from discclass.catalog.layout import PRESET_REVISION, UNCERTAINTY_OPTIONS, VALUE_OPTIONS, Layout
from discclass.catalog.surveys import Survey
from discclass.catalog.values import ValueKind, ValueRules
from discclass.errors import DiscclassError, format_list
from discclass.io.source import TableSource, open_table
from discclass.io.table import Field, Table
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, flux_to_magnitude
from discclass.units import compute_conversion_factor

# The median magnitude of any survey lies well inside this range.
MEDIAN_MAGNITUDE_RANGE = (3.0, 33.0)
MIN_PLAUSIBILITY_ROWS = 10
PLAUSIBILITY_VALUES = 20_000


@dataclass(frozen=True)
class Photometry:
    """Fluxes in the target's unit, as (rows, bands). An unusable value has flux 0 and infinite variance."""

    flux: Array
    variance: Array
    kind: Array  # ValueKind
    covariance: Array | None = None  # (rows, bands, bands)

    @classmethod
    def from_errors(cls, flux: Array, error: Array, kind: Array) -> Self:
        is_usable = kind < ValueKind.MISSING
        return cls(np.where(is_usable, flux, 0), np.where(is_usable, error, np.inf) ** 2, kind)


def read_fields(table: Table, fields: list[Field], block: dict[str, Array], start: int) -> Array:
    """Return the `fields` of a block that begins at row `start`, as float64 of shape (rows, fields)."""
    column = fields[0].column
    if column.shape and all(field.column is column for field in fields):
        vectors = block[column.name].reshape(-1, int(np.prod(column.shape)))
        return table.parse_numbers(vectors[:, np.array([field.element for field in fields])], column.name, start)
    return np.stack([table.parse_numbers(field.extract(block), field, start) for field in fields], axis=1)


@dataclass(frozen=True)
class FlagColumns:
    """The columns of --bad or --limit."""

    fields: dict[str, Field]
    set_letters: str
    letter_indices: dict[str, dict[int, int]]  # by band, where one column has a quality letter for each band

    @classmethod
    def from_option(cls, columns: BandColumns, pattern: str | None, default: dict[str, Field], letters: str) -> Self:
        """An empty `pattern` selects no column, and None the `default`."""
        if not pattern:
            return cls(default if pattern is None else {}, letters, {})
        finder = columns.finder
        fields = finder.find_fields(pattern)
        if not fields and not replace(finder, bands=finder.orders[0]).find_fields(pattern):
            finder.get_fields(pattern)  # raises the error that names the absent column
        if "{band}" in pattern or "," in pattern or not any(field.column.is_text for field in fields.values()):
            return cls(fields, letters, {})
        indices: dict[str, dict[int, int]] = {band: {} for band in fields}
        for order in (finder.survey_order or [], *reversed(finder.orders)):
            for index, band in enumerate(order):
                indices.get(band, {})[len(order)] = index
        for band in fields:
            indices[band] |= values.QUALITY_INDICES.get(band.lower().split("_")[0], {})
        return cls(fields, letters, indices)

    def read(self, bands: list[str], block: dict[str, Array], row_count: int) -> Array:
        """Return where the flag is set, as (rows, bands)."""
        flags = np.zeros((row_count, len(bands)), bool)
        for index, band in enumerate(bands if self.fields else []):
            if field := self.fields.get(band):
                flags[:, index] = values.parse_flags(
                    field.extract(block), self.set_letters, self.letter_indices.get(band)
                )
        return flags


def _find_preset_bad_fields(columns: BandColumns) -> dict[str, Field]:
    if not (survey := columns.survey):
        return {}
    pattern = columns.layout.value_pattern.lower()
    form_patterns = (
        form["bad"]
        for form in survey.forms
        if "bad" in form and form.get("flux", form.get("mag", "")).lower() == pattern
    )
    bad = next(form_patterns, survey.bad)
    return columns.finder.find_fields(bad) if bad else {}


@dataclass(frozen=True)
class BandGroupReader:
    """Reads and calibrates the bands of one BandColumns. The arrays have one value for each band."""

    layout: Layout
    survey: Survey | None
    bands: list[str]
    values: list[Field]
    uncertainties: dict[int, Field]  # by band index; of a covariance, its diagonal
    scale: Array
    uncertainty_scale: Array
    softening: Array
    depth: Array  # in the target's unit, or NaN
    bad: FlagColumns
    limit: FlagColumns
    dust: Dust | None
    rules: ValueRules
    missing_error_is_limit: bool
    input_unit: str  # how the numbers of the first band are read, in words

    @classmethod
    def from_columns(cls, columns: BandColumns, target: Target, dust: Dust | None, is_physical: bool) -> Self:
        layout, survey, fields = columns.layout, columns.survey, columns.values
        if layout.mag:
            scales, softenings = calibration.compute_magnitude_scales(columns, target)
            system = next(iter(calibration.resolve_magnitude_systems(columns).values()))
            input_unit = {"asinh": "asinh magnitudes", "vega": "Vega magnitudes"}.get(system, "magnitudes")
        else:
            scales, softenings = calibration.compute_flux_scales(columns, target), []
            unit, zeropoint = calibration.resolve_flux_unit(layout, survey, next(iter(fields.values())).column.unit)
            input_unit = f"zero point {zeropoint}" if zeropoint else unit or "no unit"
        # VizieR flags the limits of column X in column l_X.
        table_columns = columns.finder.table.columns
        vizier_limits = {
            band: Field(flag) for band, field in fields.items() if (flag := table_columns.get(f"l_{field}"))
        }
        preset_sigma = survey.missing_error_sigma if survey and survey.is_native(layout.value_pattern) else None
        return cls(
            layout,
            survey,
            list(fields),
            list(fields.values()),
            {index: columns.uncertainties[band] for index, band in enumerate(fields) if band in columns.uncertainties},
            np.array(scales),
            np.array(calibration.compute_uncertainty_scales(columns)),
            np.array(softenings),
            np.array(calibration.compute_depth_fluxes(columns, target)),
            FlagColumns.from_option(columns, layout.bad, _find_preset_bad_fields(columns), values.BAD_LETTERS),
            FlagColumns.from_option(columns, layout.limit, vizier_limits, values.LIMIT_LETTERS),
            dust,
            ValueRules(layout.limit_sigma or preset_sigma or 1.0, bool(layout.negative_error_limit), is_physical),
            bool(preset_sigma) and layout.limit != "",
            input_unit,
        )

    @property
    def columns(self) -> list[str]:
        flags = [*self.bad.fields.values(), *self.limit.fields.values()]
        fields = [*self.values, *self.uncertainties.values(), *flags, *(self.dust.fields if self.dust else [])]
        return list(dict.fromkeys(field.column.name for field in fields))

    @np.errstate(all="ignore")
    def read_values(self, table: Table, block: dict[str, Array], start: int) -> tuple[Array, Array]:
        """Return values and errors as (rows, bands), in the unit of the value columns."""
        layout, value = self.layout, read_fields(table, self.values, block, start)
        if layout.error and len(self.uncertainties) == len(self.bands) and (self.uncertainty_scale == 1).all():
            return value, read_fields(table, list(self.uncertainties.values()), block, start)
        # The error of a magnitude is its flux's fractional error over LN_FLUX_PER_MAG.
        unit_error = np.full(value.shape, 1 / LN_FLUX_PER_MAG) if layout.mag else np.abs(value)
        error = unit_error * (layout.default_error or np.nan)
        if self.uncertainties:
            indices = slice(None) if len(self.uncertainties) == len(self.bands) else list(self.uncertainties)
            stated = read_fields(table, list(self.uncertainties.values()), block, start)
            if layout.ivar:
                stated = 1 / np.sqrt(np.where(stated > 0, stated, np.nan))
            elif layout.snr:
                stated = unit_error[:, indices] / np.where(values.is_sentinel(stated), np.nan, np.abs(stated))
            elif layout.covariance:
                stated = np.sqrt(stated)
            # Sentinels keep their values, by which they are recognised.
            error[:, indices] = np.where(stated > 0, stated * self.uncertainty_scale[indices], stated)
        return value, error

    @np.errstate(all="ignore")
    def convert(self, table: Table, block: dict[str, Array], start: int) -> tuple[Photometry, Array]:
        """Return the photometry of a block, and as (rows, bands) the error that --depth gives a missing value."""
        value, error = self.read_values(table, block, start)
        is_limit = self.limit.read(self.bands, block, len(value))
        if self.missing_error_is_limit:
            is_limit |= np.isnan(error)
        if self.layout.mag:
            flux, error, kind = values.interpret_magnitudes(value, error, is_limit, self.rules, self.softening)
        else:
            flux, error, kind = values.interpret_fluxes(value, error, is_limit, self.rules)
        scale, depth_error = np.broadcast_to(self.scale, flux.shape), self.depth / self.rules.limit_sigma
        if self.dust:
            correction = self.dust.compute_correction(read_fields(table, self.dust.fields, block, start))
            scale, depth_error = scale * correction, depth_error * correction
            kind[np.isnan(scale)] = ValueKind.MISSING
        kind[self.bad.read(self.bands, block, len(value))] = ValueKind.BAD
        photometry = Photometry.from_errors(flux * scale, error * scale, kind)
        if self.layout.covariance:
            photometry = replace(photometry, covariance=self._read_covariance(table, block, start, scale, photometry))
        return photometry, np.broadcast_to(depth_error, flux.shape)

    def _read_covariance(
        self, table: Table, block: dict[str, Array], start: int, scale: Array, photometry: Photometry
    ) -> Array:
        fields = list(self.uncertainties.values())
        column = fields[0].column
        side = round(np.prod(column.shape) ** 0.5)
        indices = np.array([field.element or 0 for field in fields]) // (side + 1)
        matrix = table.parse_numbers(block[column.name], column.name, start).reshape(-1, side, side)
        is_measured, scale = photometry.kind <= ValueKind.NEGATIVE, scale * self.uncertainty_scale
        matrix = matrix[:, indices[:, None], indices] * scale[:, :, None] * scale[:, None, :]
        matrix = np.where(is_measured[:, :, None] & is_measured[:, None, :], matrix, 0)
        diagonal = read_fields(table, fields, block, start)
        # A negative variance is an invalid matrix, not a missing band.
        matrix[((diagonal < 0) & ~values.is_sentinel(diagonal)).any(1)] = np.nan
        np.einsum("nbb->nb", matrix)[:] = photometry.variance
        return matrix

    def check_plausible(self, table: Table, target: Target) -> None:
        """Refuse magnitudes given as fluxes, the reverse, and a brightness that no survey has."""
        to_njy = compute_conversion_factor(target.unit, "nJy")
        if not to_njy or table.length < MIN_PLAUSIBILITY_ROWS:
            return
        block = table.read(self.columns, 0, max(MIN_PLAUSIBILITY_ROWS, PLAUSIBILITY_VALUES // len(self.bands)))
        value, error = self.read_values(table, block, 0)
        is_stated = (error > 0) & (value != 0) & (np.abs(value) < values.MAX_MEASURABLE_VALUE)
        is_stated &= ~values.is_sentinel(value) & (value != error) & ((value < 99) | (value > 100))
        if is_stated.any(1).sum() < MIN_PLAUSIBILITY_ROWS:
            return
        stated, subject = value[is_stated], f"{table.path}: the values of {self.layout.value_pattern}"
        if self.layout.mag and np.mean((stated > 3) & (stated < 40)) < 0.8:
            raise DiscclassError(f"{subject} look like fluxes, not magnitudes; name them with --flux")
        if self.layout.flux and not self.values[0].column.unit and np.mean((stated > 9) & (stated < 33)) > 0.98:
            raise DiscclassError(f"{subject} look like magnitudes, not fluxes; name them with --mag")
        photometry, _ = self.convert(table, block, 0)
        brightness = np.maximum(np.abs(photometry.flux), np.sqrt(photometry.variance))
        brightness = brightness[photometry.kind < ValueKind.MISSING]
        median = float(flux_to_magnitude(np.median(brightness) * to_njy)) if len(brightness) else np.nan
        if median < MEDIAN_MAGNITUDE_RANGE[0] or median > MEDIAN_MAGNITUDE_RANGE[1]:
            raise DiscclassError(
                f"{subject} have a median of AB {median:.1f}, which no survey has; check --unit or --zeropoint"
            )


@dataclass(frozen=True)
class PhotometryReader:
    """Reads every band of one table. It holds no open file, so it can be sent to a worker."""

    layout: Layout  # as a model remembers it
    survey: Survey | None
    target: Target
    groups: list[BandGroupReader]
    notes: list[str]

    @classmethod
    def from_table(cls, table: Table, layout: Layout, target: Target, is_physical: bool) -> Self:
        """With `is_physical`, values that no photometry can have are missing."""
        survey, located = locate_bands(table, layout, target.bands)
        dusts = calibration.resolve_dust(located, target)
        groups = [
            BandGroupReader.from_columns(columns, target, dust, is_physical)
            for columns, dust in zip(located, dusts, strict=True)
        ]
        remembered = _build_remembered_layout(layout, survey, located, dusts)
        return cls(remembered, survey, target, groups, _describe_reading(remembered, located, dusts))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for group in self.groups for name in group.columns))

    def describe_extinction(self) -> str | None:
        """Return the extinction columns, or the value columns if those are dereddened already, or None."""
        patterns = [group.dust.pattern for group in self.groups if group.dust]
        if not patterns and self.layout.dereddened:
            patterns = [group.layout.value_pattern for group in self.groups]
        return ", ".join(dict.fromkeys(patterns)) or None

    def convert(self, table: Table, block: dict[str, Array], start: int) -> Photometry:
        """Return the photometry of a block in the target's bands. Those that the table lacks are missing."""
        parts = [group.convert(table, block, start) for group in self.groups]
        if self.layout.depth:
            # A row without any measurement was not observed, so it is no dropout.
            is_observed = np.any([(part.kind <= ValueKind.NEGATIVE).any(1) for part, _ in parts], axis=0)
            for part, depth_error in parts:
                is_dropout = (part.kind == ValueKind.MISSING) & np.isfinite(depth_error) & is_observed[:, None]
                part.kind[is_dropout], part.variance[is_dropout] = ValueKind.NON_DETECTION, depth_error[is_dropout] ** 2
        if self.groups[0].bands == self.target.bands:
            return parts[0][0]
        band_indices = {band: index for index, band in enumerate(self.target.bands)}
        shape = (len(parts[0][0].flux), len(band_indices))
        flux, variance, kind = np.zeros(shape), np.full(shape, np.inf), np.full(shape, ValueKind.MISSING, np.int8)
        covariance = np.zeros((*shape, shape[1])) if self.layout.covariance else None
        for group, (part, _) in zip(self.groups, parts, strict=True):
            indices = np.array([band_indices[band] for band in group.bands])
            flux[:, indices], variance[:, indices], kind[:, indices] = part.flux, part.variance, part.kind
            if covariance is not None:
                covariance[:, indices[:, None], indices] = part.covariance
        return Photometry(flux, variance, kind, covariance)


def _build_remembered_layout(
    layout: Layout, survey: Survey | None, located: list[BandColumns], dusts: list[Dust | None]
) -> Layout:
    """Return the layout with which other tables are read as this one is."""
    units = [next(iter(columns.values.values())).column.unit for columns in located]
    if survey and survey.members and not layout.covariance:
        member_columns = {
            columns.survey.name if columns.survey else "": {"overridden_unit": unit}
            | {
                name: getattr(columns.layout, name)
                for name in columns.layout.select_given(*VALUE_OPTIONS, *UNCERTAINTY_OPTIONS)
            }
            for columns, unit in zip(located, units, strict=True)
        }
        remembered = replace(layout, member_columns=member_columns)
    else:
        remembered = replace(located[0].layout, overridden_unit=units[0])
    coefficients = [
        f"{band}={number!r}"
        for columns, dust in zip(located, dusts, strict=True)
        if dust and dust.option == "ebv"
        for band, number in zip(columns.values, dust.coefficients.tolist(), strict=True)
    ]
    is_natively_dereddened = all(
        columns.survey
        and columns.survey.is_native(columns.layout.value_pattern)
        and calibration.has_dereddened_values(columns)
        for columns in located
    )
    return replace(
        remembered,
        survey=survey.name if survey else None,
        known_orders=located[0].finder.known_orders or None,
        dereddened=any(dusts) or is_natively_dereddened,
        ebv_coefficients=",".join(coefficients) or layout.ebv_coefficients,
        preset_revision=layout.preset_revision or PRESET_REVISION,
    )


def _describe_reading(layout: Layout, located: list[BandColumns], dusts: list[Dust | None]) -> list[str]:
    """Return sentences on the decisions that no option of the user stated."""
    notes = []
    without_errors = [band for columns in located for band in columns.values if band not in columns.uncertainties]
    if without_errors:
        notes.append(
            f"No error column was found for {format_list(without_errors)}, so the errors there are "
            f"{layout.default_error:g} of the flux."
        )
    elif layout.default_error:
        notes.append("Every band has an error column, so --default-error is not used.")
    for columns, dust in zip(located, dusts, strict=True):
        survey, pattern, bands = columns.survey, columns.layout.value_pattern, format_list(columns.values)
        if not dust and calibration.has_dereddened_values(columns):
            notes.append(f"The columns {pattern} are taken as already corrected for extinction.")
        elif not (dust or layout.no_extinction) and survey and survey.archive_lacks_dust:
            notes.append(f"Tables of {survey.name} have no E(B-V). To deredden {bands}, add one and give --ebv COLUMN.")
        is_assumed = survey and columns.layout.mag and not (layout.mag_system or survey.is_native(pattern))
        if is_assumed and survey.system == "vega" and "vega" in calibration.resolve_magnitude_systems(columns).values():
            notes.append(f"{bands} are read as Vega magnitudes, as {survey.name} gives them; see --mag-system.")
    return notes


def open_catalog(source: TableSource | Path, layout: Layout, bands: list[str]) -> Table:
    """Return the table that `layout.table` names, or else the only one that has the photometry of `bands`."""
    return open_table(source, layout.table, lambda table: locate_bands(table, layout, bands))
