"""From a catalogue's numbers to fluxes in the model's unit: units, zero points, magnitude systems and dust."""

import re
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from discclass.catalog.bands import BandColumns
from discclass.catalog.layout import DUST_OPTIONS, Layout
from discclass.catalog.surveys import Survey
from discclass.catalog.values import ASINH_SOFTENING
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.table import Field, MissingColumnError
from discclass.library.standards import compute_extinction_coefficient, compute_vega_offset
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, Filter, magnitude_to_flux
from discclass.units import compute_conversion_factor, get_magnitude_system, is_magnitude, parse_unit

# The power of the error that each kind of uncertainty column holds.
UNCERTAINTY_POWERS = {"error": 1, "ivar": -2, "covariance": 2}
MAGNITUDE_SYSTEMS = ("ab", "vega", "asinh")
OPTICAL_WAVELENGTH = 5000.0  # Å; any wavelength serves to test whether a unit is f_λ


@dataclass(frozen=True)
class Target:
    """The bands and flux unit that a catalogue is read into."""

    bands: list[str]
    filters: list[Filter]  # one for each band, or none
    unit: str  # empty to take the numbers as they are

    def get_curve(self, band: str, option: str) -> Filter:
        """Return the filter of `band`. Without filters, raise an error that asks for `option` instead."""
        if not self.filters:
            raise UsageError(f"the library has no filter curves, so give {option} for each band")
        return self.filters[self.bands.index(band)]


def _get_preset_number(by_band: dict[str, float], band: str) -> float | None:
    return next((number for name, number in by_band.items() if name.lower() == band.lower()), None)


def resolve_flux_unit(layout: Layout, survey: Survey | None, column_unit: str) -> tuple[str | None, str | None]:
    """Return the unit or the zero points that apply: an option's, else the column's, else the preset's."""
    differs_from_fit = column_unit and layout.overridden_unit not in (None, column_unit)
    if (layout.unit or layout.zeropoint) and not differs_from_fit:
        return layout.unit, layout.zeropoint
    is_in_counts = survey and survey.zeropoints and compute_conversion_factor(column_unit, "nJy") is None
    # A model fitted on columns that stated their own unit says nothing of columns without one.
    is_unstated = is_in_counts or not column_unit
    if survey and is_unstated and not compute_conversion_factor(layout.overridden_unit or "", "nJy"):
        if len(numbers := set(survey.zeropoints.values())) == 1:
            return None, f"{numbers.pop():g}"
        return survey.unit, ",".join(f"{band}={number:g}" for band, number in survey.zeropoints.items()) or None
    return column_unit or None, None


def _compute_target_factor(unit: str, target: Target, band: str, context: str) -> float:
    factor = 1.0 if unit == target.unit else compute_conversion_factor(unit, target.unit)
    if factor is None and target.filters:
        factor = compute_conversion_factor(unit, target.unit, target.get_curve(band, "").pivot)
    if factor is None:
        cause = f"cannot be converted to {target.unit}" if parse_unit(unit) else "is unknown"
        raise DiscclassError(f"{context}: unit '{unit}' {cause}; give --unit (such as nJy or nanomaggy) or --zeropoint")
    return factor


def _find_preset_offset(columns: BandColumns, band: str) -> float | None:
    """Return the preset's offset to AB. Other columns than the survey's own need it only if they are Vega."""
    survey, layout = columns.survey, columns.layout
    if not survey or layout.has_original_presets:
        return None
    applies = survey.is_native(layout.value_pattern) or (layout.mag and survey.system == "vega")
    return _get_preset_number(survey.ab_offsets, band) if applies else None


def compute_flux_scales(columns: BandColumns, target: Target) -> list[float]:
    """Return, for each band, the factor from its flux column to the target's unit."""
    layout, survey, path = columns.layout, columns.survey, columns.finder.table.path
    # A spectrum has thousands of bands with one unit.
    resolve_unit = cache(lambda column_unit: resolve_flux_unit(layout, survey, column_unit))
    parse_zeropoints = cache(lambda text: columns.finder.parse_band_numbers(text, "--zeropoint"))
    compute_common_factor = cache(lambda unit: compute_conversion_factor(unit, target.unit))
    scales = []
    for band, field in columns.values.items():
        if is_magnitude(field.column.unit):
            raise DiscclassError(f"{path}: column {field} holds magnitudes; name it with --mag, not --flux")
        (unit, zeropoints), scale = resolve_unit(field.column.unit), 1.0
        if zeropoints:
            if (zeropoint := parse_zeropoints(zeropoints)[band]) is None:
                raise UsageError(f"--zeropoint {zeropoints} gives none for band {band}")
            unit, scale = "nJy", float(magnitude_to_flux(zeropoint))
        elif survey and survey.system != "vega":
            scale = float(np.exp(-LN_FLUX_PER_MAG * (_find_preset_offset(columns, band) or 0)))
        if bool(unit) != bool(target.unit):
            raise DiscclassError(
                f"{path}: column {field} has no unit; give --unit (such as nJy, uJy or nanomaggy) or --zeropoint"
                if target.unit
                else f"{path}: column {field} is in {unit}, but the model's fluxes have no unit; fit it with --unit"
            )
        if unit and unit != target.unit:
            scale *= compute_common_factor(unit) or _compute_target_factor(
                unit, target, band, f"{path}: column {field}"
            )
        scales.append(scale)
    return scales


def compute_uncertainty_scales(columns: BandColumns) -> list[float]:
    """Return, for each band, the factor from the unit of its error to the unit of its value."""
    layout = columns.layout
    option = next(iter(layout.select_given(*UNCERTAINTY_POWERS)), None)
    fallback_unit = "" if layout.mag else resolve_flux_unit(layout, columns.survey, "")[0] or ""
    known: dict[tuple[str, str], float] = {}
    scales = []
    for band, value in columns.values.items():
        if not (option and (field := columns.uncertainties.get(band))):
            scales.append(1.0)
            continue
        units = ("mag" if layout.mag else value.column.unit or fallback_unit, field.column.unit)
        if units not in known:
            known[units] = _compute_uncertainty_scale(units[0], field, option)
        scales.append(known[units])
    return scales


def _compute_uncertainty_scale(value_unit: str, uncertainty: Field, option: str) -> float:
    unit = uncertainty.column.unit
    is_same = (unit == value_unit and option == "error") or (value_unit == "mag" and is_magnitude(unit))
    if is_same or not (value_unit and unit) or parse_unit(unit) is None or parse_unit(value_unit) is None:
        return 1.0
    factors = {
        name: compute_conversion_factor(unit, value_unit, power=power) for name, power in UNCERTAINTY_POWERS.items()
    }
    if not (factor := factors[option]):
        remedy = next((f"name it with --{name}" for name in factors if factors[name]), "check it")
        raise DiscclassError(
            f"column {uncertainty} is in {unit}, which does not match values in {value_unit}; {remedy}"
        )
    return factor


def resolve_magnitude_systems(columns: BandColumns) -> dict[str, str]:
    """Return each band's system: that of --mag-system, else of the column's unit, else the preset's, else AB."""
    given = columns.finder.parse_band_values(columns.layout.mag_system, "--mag-system")
    preset_system = (columns.survey.system if columns.survey else None) or "ab"
    systems = {}
    for band, field in columns.values.items():
        unit_system = get_magnitude_system(field.column.unit)
        # Files label SDSS's asinh magnitudes as AB.
        if unit_system == "ab" and preset_system == "asinh":
            unit_system = None
        systems[band] = system = (given[band] or unit_system or preset_system).lower()
        if system not in MAGNITUDE_SYSTEMS:
            source = "--mag-system" if given[band] else f"column {field}"
            raise UsageError(f"{source}: unknown system '{system}' ({format_suggestions(system, MAGNITUDE_SYSTEMS)})")
    return systems


def compute_magnitude_scales(columns: BandColumns, target: Target) -> tuple[list[float], list[float]]:
    """Return, for each band, the factor from nJy read as AB to the target's unit, and the asinh softening."""
    layout, path = columns.layout, columns.finder.table.path
    if layout.unit or layout.zeropoint:
        raise UsageError("--unit and --zeropoint are for fluxes; for magnitudes use --mag-system or --ab-offset")
    if not target.unit:
        raise DiscclassError(f"{path} has magnitudes, but the model's fluxes have no unit; fit it with --unit")
    for unit, field in {field.column.unit: field for field in columns.values.values()}.items():
        if unit and not is_magnitude(unit) and compute_conversion_factor(unit, "nJy", OPTICAL_WAVELENGTH):
            raise DiscclassError(f"{path}: column {field} holds fluxes in {unit}; name it with --flux, not --mag")
    offsets = columns.finder.parse_band_numbers(layout.ab_offset, "--ab-offset")
    scales, softenings = [], []
    for band, system in resolve_magnitude_systems(columns).items():
        sdss_band = band.lower().removesuffix("_sdss")
        if system == "asinh" and sdss_band not in ASINH_SOFTENING:
            raise UsageError(f"asinh magnitudes are those of SDSS bands u, g, r, i and z; give --mag-system {band}=ab")
        offset = offsets[band]
        if offset is None and columns.survey and system == columns.survey.system:
            offset = _find_preset_offset(columns, band)
        if offset is None:
            offset = compute_vega_offset(target.get_curve(band, "--ab-offset")) if system == "vega" else 0
        scales.append(float(np.exp(-LN_FLUX_PER_MAG * offset)) * _compute_target_factor("nJy", target, band, str(path)))
        softenings.append(ASINH_SOFTENING[sdss_band] if system == "asinh" else 0.0)
    return scales, softenings


def compute_depth_fluxes(columns: BandColumns, target: Target) -> list[float]:
    """Return, for each band, the flux of --depth in the target's unit, or NaN if it has none."""
    depths = columns.finder.parse_band_numbers(columns.layout.depth, "--depth")
    if columns.layout.depth and not target.unit:
        raise UsageError("--depth is an AB magnitude, so the fluxes need a unit; give --unit or --zeropoint")
    fluxes = []
    for band, depth in depths.items():
        if depth is not None and not 5 <= depth <= 40:
            raise UsageError(f"--depth {columns.layout.depth}: expected AB magnitudes from 5 to 40, not {depth:g}")
        factor = np.nan if depth is None else _compute_target_factor("nJy", target, band, "--depth")
        fluxes.append(float(magnitude_to_flux(depth or 0)) * factor)
    return fluxes


@dataclass(frozen=True)
class Dust:
    """The columns that give the Milky Way's extinction in each band."""

    option: str  # one of DUST_OPTIONS
    pattern: str
    fields: list[Field]
    coefficients: Array  # (bands,): A_band over the E(B − V) or the extinction that the field gives

    def compute_correction(self, values: Array) -> Array:
        """Return the factors that deredden fluxes, as (rows, bands); NaN where the column has no valid value."""
        if self.option == "transmission":
            return np.where((values > 0) & (values < 1.01), values, np.nan) ** -self.coefficients
        magnitudes = values * self.coefficients
        return np.exp(LN_FLUX_PER_MAG * np.where((magnitudes > -1) & (magnitudes < 90), magnitudes, np.nan))


def has_dereddened_values(columns: BandColumns) -> bool:
    """Return whether the names of the value columns say that they are dereddened."""
    is_des = columns.survey and not columns.layout.has_original_presets and columns.survey.name in ("des", "delve")
    return bool(re.search("dered|_corrected" if is_des else "dered", columns.layout.value_pattern, re.IGNORECASE))


def _compute_ebv_coefficients(columns: BandColumns, target: Target, ebv_scale: float = 1.0) -> Array:
    """Return A_band / E(B − V): that of --ebv-coefficients, else the preset's, else that of the filter curve."""
    survey, layout = columns.survey, columns.layout
    preset = survey.ebv_coefficients if survey and not layout.has_original_presets else {}
    coefficients = []
    for band, number in columns.finder.parse_band_numbers(layout.ebv_coefficients, "--ebv-coefficients").items():
        if number is None:
            number = ebv_scale * (
                _get_preset_number(preset, band)
                or compute_extinction_coefficient(target.get_curve(band, "--ebv-coefficients"))
            )
        coefficients.append(number)
    return np.array(coefficients)


def _list_dust_candidates(columns: BandColumns) -> list[tuple[str, str]]:
    layout = columns.layout
    named = [(option, getattr(layout, option)) for option in layout.select_given(*DUST_OPTIONS)]
    return named or [item for choice in (columns.survey.dust if columns.survey else []) for item in choice.items()]


def _get_ebv_scale(columns: BandColumns) -> float:
    """--ebv is on the scale of the SFD map, and a preset's column may be on another."""
    return columns.survey.ebv_scale if columns.survey and not columns.layout.ebv else 1.0


def _find_own_dust(columns: BandColumns, target: Target) -> Dust | None:
    layout, finder = columns.layout, columns.finder
    for option, pattern in _list_dust_candidates(columns):
        try:
            if option != "ebv":
                return Dust(option, pattern, list(finder.get_fields(pattern).values()), np.ones(len(finder.bands)))
            fields = [finder.table.get_field(pattern)] * len(finder.bands)
        except MissingColumnError:
            if layout.select_given(*DUST_OPTIONS) and not layout.dereddened:
                raise
        else:
            return Dust(option, pattern, fields, _compute_ebv_coefficients(columns, target, _get_ebv_scale(columns)))
    return None


def _extend_dust(dust: Dust, source: BandColumns, columns: BandColumns, target: Target) -> Dust:
    """Return the dust of one member of combined surveys, scaled from its first band to the bands of another."""
    if dust.option == "ebv":
        coefficients = _compute_ebv_coefficients(columns, target, _get_ebv_scale(source))
    else:
        coefficients = _compute_ebv_coefficients(columns, target) / _compute_ebv_coefficients(source, target)[0]
    return replace(dust, fields=dust.fields[:1] * len(coefficients), coefficients=coefficients)


def resolve_dust(groups: list[BandColumns], target: Target) -> list[Dust | None]:
    """Return the dust correction of each group of bands, or None where it has none."""
    layout = groups[0].layout
    if layout.no_extinction:
        return [None] * len(groups)
    is_named = bool(layout.select_given(*DUST_OPTIONS))
    needs_dust = [is_named or not has_dereddened_values(group) for group in groups]
    if not any(needs_dust):
        return [None] * len(groups)
    own_dust = [_find_own_dust(group, target) for group in groups]
    source = next(((dust, group) for dust, group in zip(own_dust, groups, strict=True) if dust), None)
    if source:
        return [
            (dust or _extend_dust(*source, group, target)) if is_needed else None
            for dust, group, is_needed in zip(own_dust, groups, needs_dust, strict=True)
        ]
    if layout.ebv_coefficients and not layout.dereddened:
        raise UsageError("--ebv-coefficients goes with --ebv COLUMN")
    if layout.dereddened and not all(map(has_dereddened_values, groups)):
        expected = "".join(f" ({pattern})" for _, pattern in _list_dust_candidates(groups[0])[:1])
        raise DiscclassError(
            f"the model was fitted on dereddened fluxes, and {groups[0].finder.table.path} lacks the extinction "
            f"columns{expected}; name them with --transmission, --extinction or --ebv, or give --no-extinction if its "
            "fluxes are dereddened already"
        )
    return [None] * len(groups)
