"""Finding the columns of each band in one table, from patterns, lists, vectors and a preset's forms."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from discclass import limits
from discclass.catalog.layout import (
    FLUX_SCALE_OPTIONS,
    MAGNITUDE_SCALE_OPTIONS,
    UNCERTAINTY_OPTIONS,
    VALUE_COLUMN_FIELDS,
    VALUE_OPTIONS,
    Layout,
    match_bands,
)
from discclass.catalog.surveys import Survey, get_survey
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.table import Field, MissingColumnError, Table, is_number

DEFAULT_FLUX, DEFAULT_FLUX_ERROR, DEFAULT_MAG_ERROR = "flux_{band}", "flux_err_{band}", "mag_err_{band}"


@dataclass(frozen=True)
class BandFinder:
    """Finds the field of each band in one table."""

    table: Table
    bands: list[str]
    orders: list[list[str]]  # the band orders that a vector or a list may have
    known_orders: dict[str, list[str]]  # by the pattern or option that was read; updated in place
    survey_order: list[str] | None
    optional: frozenset[str]
    spellings: dict[str, list[str]] = field(default_factory=dict)  # what to substitute for {band}, in order

    def _expand_pattern(self, pattern: str, band: str) -> str:
        """Return the first spelling of the column that the table has, or else the last spelling."""
        names = [pattern.replace("{band}", spelling) for spelling in self.spellings.get(band, [band])]
        return next((name for name in names[:-1] if self.table.find_column(name)), names[-1])

    def get_fields(self, pattern: str) -> dict[str, Field]:
        """Return the field of each band. Optional bands may be absent, but not all bands."""
        if "{band}" not in pattern:
            return self._get_positional_fields(pattern)
        names = {band: self._expand_pattern(pattern, band) for band in self.bands}
        present = [band for band, name in names.items() if band not in self.optional or self.table.find_column(name)]
        return {band: self.table.get_field(names[band]) for band in present or self.bands}

    def find_fields(self, pattern: str) -> dict[str, Field]:
        """Return the fields of the bands that have one, as for flags. One scalar column applies to every band."""
        if "{band}" in pattern:
            names = {band: self._expand_pattern(pattern, band) for band in self.bands}
            return {band: self.table.get_field(name) for band, name in names.items() if self.table.find_column(name)}
        if "," not in pattern and not self.table.get_column(pattern).shape:
            return dict.fromkeys(self.bands, self.table.get_field(pattern))
        return self._get_positional_fields(pattern)

    def has_fields(self, *patterns: str) -> bool:
        try:
            return all(self.get_fields(pattern) for pattern in patterns)
        except DiscclassError:
            return False

    def find_band_indices(self, count: int, key: str, is_vector: bool = False) -> dict[str, int]:
        """Return each band's index in a list or vector of `count` values. A remembered `key` keeps its order."""
        for order in (self.known_orders.get(key), self.survey_order if is_vector else None, *self.orders):
            indices = {band.lower(): index for index, band in enumerate(order or [])}
            if order and len(order) == count and all(band.lower() in indices for band in self.bands):
                self.known_orders[key] = order
                return {band: indices[band.lower()] for band in self.bands}
        raise DiscclassError(
            f"{self.table.path}: {key} gives {count} values for {len(self.orders[0])} bands; "
            "use {band} in the pattern, or list one column for each band, in band order"
        )

    def parse_band_values(self, text: str | None, option: str) -> dict[str, str | None]:
        """Parse one value for all bands, one for each in order, or BAND=VALUE pairs with an optional default."""
        parts = [[word.strip() for word in part.split("=", 1)] for part in (text or "").split(",") if part.strip()]
        positional = [part[0] for part in parts if len(part) == 1]
        named = {part[0].lower(): part[1] for part in parts if len(part) == 2}
        known = {band.lower() for order in (*self.orders, self.survey_order or []) for band in order}
        for band in named.keys() - known:
            raise UsageError(f"{option} {text}: there is no band '{band}' ({format_suggestions(band, self.orders[0])})")
        indices = self.find_band_indices(len(positional), f"{option} {text}") if len(positional) > 1 else {}
        return {
            band: named.get(band.lower(), positional[indices.get(band, 0)] if positional else None)
            for band in self.bands
        }

    def parse_band_numbers(self, text: str | None, option: str) -> dict[str, float | None]:
        values = self.parse_band_values(text, option)
        for value in values.values():
            if value is not None and not (is_number(value) and abs(float(value)) < 100):
                raise UsageError(f"{option} {text}: '{value}' is not a number between -100 and 100")
        return {band: None if value is None else float(value) for band, value in values.items()}

    def _get_positional_fields(self, pattern: str) -> dict[str, Field]:
        if "," in pattern or pattern.endswith("]"):
            fields = [self.table.get_field(name.strip()) for name in pattern.split(",")]
        else:
            column = self.table.get_column(pattern)
            fields = [Field(column, index if column.shape else None) for index in range(int(np.prod(column.shape)))]
        indices = self.find_band_indices(len(fields), f"'{pattern}'", "," not in pattern)
        return {band: fields[index] for band, index in indices.items()}


@dataclass(frozen=True)
class BandColumns:
    """The bands that share one set of patterns: all of them, or those of one member of combined surveys."""

    layout: Layout  # with its value and uncertainty patterns
    survey: Survey | None
    finder: BandFinder  # of the bands that the table has
    values: dict[str, Field]
    uncertainties: dict[str, Field]  # without the bands that take --default-error; of a covariance, the diagonal


def _select_form(options: dict[str, Any], finder: BandFinder, survey: Survey) -> dict[str, str]:
    """Return the patterns of the first form of the preset that agrees with `options` and that the table has."""
    values = {name: options[name] for name in VALUE_OPTIONS if options.get(name)}
    has_uncertainty = any(options.get(name) for name in UNCERTAINTY_OPTIONS)
    keys = VALUE_OPTIONS if has_uncertainty else VALUE_OPTIONS + UNCERTAINTY_OPTIONS
    forms = [
        {name: pattern for name, pattern in form.items() if name in keys}
        for form in survey.all_forms
        if all(form.get(name, "").lower() == pattern.lower() for name, pattern in values.items())
    ]
    for required in (keys, VALUE_OPTIONS) if options.get("default_error") else (keys,):
        for form in forms:
            if finder.has_fields(*(pattern for name, pattern in form.items() if name in required)):
                return form
    if forms and not values and not _has_default_columns(options, finder):
        raise MissingColumnError(
            f"{finder.table.path} lacks the {survey.name} photometry in bands {','.join(finder.bands)} "
            f"({', '.join(dict.fromkeys(next(iter(form.values())) for form in forms))}, with errors); "
            "inspect shows what it has, to name with --flux or --mag, or --bands"
        )
    return {}


def _has_default_columns(options: dict[str, Any], finder: BandFinder) -> bool:
    """They need a unit, since a preset's unit is that of its own columns."""
    if not (
        finder.has_fields(DEFAULT_FLUX) and (options.get("default_error") or finder.has_fields(DEFAULT_FLUX_ERROR))
    ):
        return False
    return any(options.get(name) for name in FLUX_SCALE_OPTIONS) or all(
        flux.column.unit for flux in finder.get_fields(DEFAULT_FLUX).values()
    )


def _resolve_patterns(layout: Layout, finder: BandFinder, survey: Survey | None, is_member: bool) -> Layout:
    """Return the layout with value and uncertainty patterns: given, remembered, the preset's or the defaults."""
    options = layout.get_explicit_options()
    if is_member:
        remembered = (layout.member_columns or {}).get(survey.name if survey else "", {})
        replaced = UNCERTAINTY_OPTIONS if layout.select_given(*UNCERTAINTY_OPTIONS) else ()
        options = {name: value for name, value in remembered.items() if name not in replaced} | options
    if layout.any_form and not finder.has_fields(options.get("flux") or options.get("mag") or ""):
        options = {name: value for name, value in options.items() if name not in ("any_form", *VALUE_COLUMN_FIELDS)}
    if survey:
        options = _select_form(options, finder, survey) | options
    if not (options.get("flux") or options.get("mag")):
        options["flux"] = DEFAULT_FLUX
    if not any(options.get(name) for name in UNCERTAINTY_OPTIONS):
        options["error"] = DEFAULT_MAG_ERROR if options.get("mag") else DEFAULT_FLUX_ERROR
    if is_member:
        options |= dict.fromkeys(FLUX_SCALE_OPTIONS if options.get("mag") else MAGNITUDE_SCALE_OPTIONS)
    return replace(Layout(), **options)


def _get_uncertainty_fields(layout: Layout, finder: BandFinder) -> dict[str, Field]:
    if not layout.covariance:
        pattern = layout.error or layout.ivar or layout.snr or ""
        if layout.default_error and not finder.has_fields(pattern):
            return finder.find_fields(pattern) if "{band}" in pattern else {}
        try:
            return finder.get_fields(pattern)
        except MissingColumnError as error:
            raise MissingColumnError(f"{error}; name the errors with --error, or give --default-error") from None
    limits.check_limit("bands with a covariance", len(finder.bands), limits.COVARIANCE_BANDS, "use --error")
    column = finder.table.get_column(layout.covariance)
    value_count = int(np.prod(column.shape))
    side = round(value_count**0.5)
    if side**2 != value_count:
        raise DiscclassError(
            f"{finder.table.path}: column {column.name} has {value_count} values in each row, no square matrix"
        )
    indices = finder.find_band_indices(side, f"the side of matrix {column.name}", is_vector=True)
    return {band: Field(column, index * (side + 1)) for band, index in indices.items()}


def _split_bands(survey: Survey | None, bands: list[str], layout: Layout) -> list[tuple[Survey | None, list[str]]]:
    """Return each member survey with its `bands`, and None with any that belong to no member."""
    if not (survey and survey.members) or layout.covariance:
        return [(survey, bands)]
    owners = {band.lower(): member for member in survey.members for band in member.filters}
    groups = [
        (member, [band for band in bands if owners.get(band.lower()) is member]) for member in (*survey.members, None)
    ]
    return [(member, member_bands) for member, member_bands in groups if member_bands]


def _check_combination(table: Table, layout: Layout, groups: list[BandColumns]) -> None:
    first_bands: dict[str, str] = {}
    for band, value in (item for group in groups for item in group.values.items()):
        if (first_band := first_bands.setdefault(str(value), band)) != band:
            raise DiscclassError(
                f"{table.path}: bands {first_band} and {band} would both read column {value}; "
                "rename the columns after these bands, or omit one band with --bands"
            )
    for name in layout.select_given(*FLUX_SCALE_OPTIONS, *MAGNITUDE_SCALE_OPTIONS):
        if not layout.member_columns and not any(group.layout.select_given(name) for group in groups):
            kind = "fluxes" if name in FLUX_SCALE_OPTIONS else "magnitudes"
            raise UsageError(f"--{name.replace('_', '-')} is for {kind}, and no survey's columns in {table.path} are")


def locate_bands(table: Table, layout: Layout, bands: list[str]) -> tuple[Survey | None, list[BandColumns]]:
    """Return the survey, and the columns of those of `bands` that `layout` selects and `table` has."""
    survey = get_survey(layout.survey, table) if layout.survey else None
    selected = match_bands(layout.bands, bands) if layout.bands else bands
    orders, known_orders = [selected, bands, layout.band_order or bands], dict(layout.known_orders or {})
    is_combination, groups = bool(survey and survey.members and not layout.covariance), []
    for member, member_bands in _split_bands(survey, selected, layout):
        optional = {band.lower() for band in member.optional} if member and not layout.bands else set()
        spellings = {band.lower(): names for band, names in member.spellings.items()} if member else {}
        finder = BandFinder(
            table,
            member_bands,
            orders + ([list(survey.filters)] if survey and is_combination else []),
            known_orders,
            list(member.filters) if member else None,
            frozenset(band for band in member_bands if band.lower() in optional),
            {band: spellings[band.lower()] for band in member_bands if band.lower() in spellings},
        )
        resolved = _resolve_patterns(layout, finder, member, is_combination)
        values = finder.get_fields(resolved.value_pattern)
        finder = replace(finder, bands=list(values), optional=frozenset())
        groups.append(BandColumns(resolved, member, finder, values, _get_uncertainty_fields(resolved, finder)))
    if is_combination:
        _check_combination(table, layout, groups)
    return survey, groups


def list_located_bands(groups: list[BandColumns]) -> list[str]:
    """Return the bands of all `groups`, in the order in which they were requested."""
    located = {band for group in groups for band in group.values}
    return [band for band in groups[0].finder.orders[0] if band in located]
