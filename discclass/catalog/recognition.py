"""Inferring which columns of a table are photometry. Only `inspect` does this: no fit relies on an inference."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from discclass.catalog.bands import BandColumns, locate_bands
from discclass.catalog.layout import UNCERTAINTY_OPTIONS, VALUE_OPTIONS, Layout
from discclass.catalog.surveys import BY_RELEASE, PRESETS, Survey, get_survey
from discclass.catalog.values import is_sentinel
from discclass.errors import DiscclassError
from discclass.io.table import Column, Table
from discclass.numerics import Array
from discclass.units import compute_conversion_factor, get_magnitude_system, is_magnitude

BAND_NAME = re.compile(r"[ugrizyjhbv]|ks?|w[1-4]|[br]p|[fn]uv|vis|ch[1-4]|f\d+[wmn]", re.IGNORECASE)
# Removing one of these from the name of an uncertainty, or replacing it by a NAME_FILLER, gives that of its value.
UNCERTAINTY_MARK = re.compile(r"(_?)(error|err|ivar|sigma|sig|unc)(_?)|^e_|^[de](?=flux|mag)|_e$", re.IGNORECASE)
NAME_FILLERS = ("", "_", "f_")
# A word of a column name that may be its band: between underscores, before a capital, or before `mag` or `flux`.
NAME_WORD = re.compile(r"^[a-z](?=[A-Z])|^[^_]+?(?=(?i:mag|flux)$)|(?<![^_])[^_]+")
NON_BAND_WORDS = ("flux", "mag", "f", "mean", "auto", "aper")
# Bands that are often published as Vega magnitudes, by increasing wavelength; and the reddest that seldom are.
INFRARED_BANDS = ("j", "h", "k", "ks", "w1", "w2", "w3", "w4")
OPTICAL_BANDS = ("y", "z", "i", "f814w", "r", "g")
JOHNSON_BANDS = ("U", "B", "V", "R", "I")
SAMPLE_ROWS = 2000
SUGGESTED_DEFAULT_ERROR = 0.05


@dataclass(frozen=True)
class Recognition:
    """The photometry that a table appears to have."""

    layout: Layout  # the options to give
    bands: list[str]
    columns: list[str]  # the value columns
    patterns: list[dict[str, str]]  # value and uncertainty patterns; several for combined surveys
    vega_bands: list[str] = field(default_factory=list)


def _read_sample(table: Table, name: str) -> Array:
    """Return the first values of a numeric column, with NaN where missing."""
    values = table.parse_numbers(table.read([name], 0, SAMPLE_ROWS)[name], name, 0)
    return np.where(np.isfinite(values) & ~is_sentinel(values), values, np.nan)


def _has_magnitude_values(table: Table, column: Column) -> bool:
    values = _read_sample(table, column.name)
    values = values[np.isfinite(values) & (values != 0) & ((values < 99) | (values > 100))]
    return len(values) > 0 and bool(np.mean((values > 4) & (values < 35)) > 0.9)


def _list_numeric_columns(table: Table) -> list[Column]:
    return [
        column
        for column in table.columns.values()
        if column.dtype.kind in "fiu" and not (column.shape or column.is_variable_length)
    ]


def _get_patterns(layout: Layout) -> dict[str, str]:
    return {name: getattr(layout, name) for name in layout.select_given(*VALUE_OPTIONS, *UNCERTAINTY_OPTIONS)}


def _match_preset(table: Table, survey: Survey) -> BandColumns | None:
    try:
        columns = locate_bands(table, Layout(survey=survey.name), list(survey.filters))[1][0]
    except DiscclassError:
        return None
    patterns = _get_patterns(columns.layout).items()
    return columns if any(patterns <= form.items() for form in survey.forms) else None


def _count_preset_columns(table: Table, survey: Survey) -> int:
    """Return how many of a preset's key and dust columns the table has, to choose between equal photometry."""
    dust = [pattern.replace("{band}", "r") for pattern in survey.dust[0].values()] if survey.dust else []
    return len(survey.find_key_columns(table)) + sum(bool(table.find_column(name)) for name in dust)


def _recognise_surveys(table: Table) -> Recognition | None:
    """Return the presets whose own columns are present. Of those that share columns, the best match is kept."""
    matches = [(survey, columns) for survey in PRESETS.values() if (columns := _match_preset(table, survey))]
    matches.sort(key=lambda match: (len(match[1].values), _count_preset_columns(table, match[0])), reverse=True)
    names, used_columns = [], set[str]()
    for survey, columns in matches:
        if not (value_columns := set(map(str, columns.values.values()))) & used_columns:
            used_columns |= value_columns
            names.append(survey.name)
    if not names:
        return None
    names.sort(key=list(PRESETS).index)
    survey_list = ",".join(names)
    try:
        groups = locate_bands(table, Layout(survey=survey_list), list(get_survey(survey_list).filters))[1]
    except DiscclassError:
        return None
    if table.find_column("release"):
        survey_list = ",".join(BY_RELEASE if PRESETS[name].releases else name for name in names)
    return Recognition(
        Layout(survey=survey_list),
        [band for group in groups for band in group.values],
        [value.column.name for group in groups for value in group.values.values()],
        [_get_patterns(group.layout) for group in groups],
    )


def _infer_value_option(column: Column) -> str | None:
    """Return flux or mag by the column's unit or name, or None if it appears to be neither."""
    if is_magnitude(column.unit):
        return "mag"
    has_flux_name = column.dtype.kind == "f" and re.search(r"flux|^f_", column.name, re.IGNORECASE)
    if has_flux_name or (column.unit and compute_conversion_factor(column.unit, "nJy")):
        return "flux"
    has_magnitude_name = re.search(r"mag(?!e$|e_)", column.name, re.IGNORECASE)  # not X_IMAGE
    return "mag" if has_magnitude_name or BAND_NAME.fullmatch(column.name) else None


def _iterate_pairs(table: Table) -> Iterator[tuple[Column, str, str]]:
    """Yield each value column with the option and the name of its uncertainty."""
    columns = _list_numeric_columns(table)
    by_name = {column.name.lower(): column for column in columns} | {column.name: column for column in columns}
    for uncertainty in (column.name for column in columns):
        for mark in UNCERTAINTY_MARK.finditer(uncertainty):
            names = (uncertainty[: mark.start()] + filler + uncertainty[mark.end() :] for filler in NAME_FILLERS)
            values = (by_name.get(name) or by_name.get(name.lower()) for name in names)
            if value := next((value for value in values if value and _infer_value_option(value)), None):
                yield value, "ivar" if "ivar" in mark[0].lower() else "error", uncertainty
                break


def _iterate_band_patterns(name: str) -> Iterator[tuple[str, str]]:
    """Yield each word of a column name that may be a band, and the pattern that the name then has."""
    for word in (*NAME_WORD.finditer(name), re.fullmatch(r"[^_]+", name)):
        if word and not word[0].isdigit() and word[0].lower() not in NON_BAND_WORDS:
            yield word[0], name[: word.start()] + "{band}" + name[word.end() :]


def _select_patterns(candidates: dict[tuple[tuple[str, str], ...], dict[str, str]]) -> Recognition | None:
    """Return the patterns that name the most bands. `candidates` has the value column of each of their bands."""
    if not candidates:
        return None
    best = max(candidates, key=lambda key: (len(candidates[key]), sum(map(_is_band_name, candidates[key]))))
    # F814W3 beside F814W is another aperture, not another band.
    columns = {
        band: name
        for band, name in candidates[best].items()
        if not (re.fullmatch(r"F\d+[WMN]\d", band) and band[:-1] in candidates[best])
    }
    return Recognition(Layout.from_record(dict(best)), list(columns), list(columns.values()), [dict(best)])


def _is_band_name(word: str) -> bool:
    return bool(BAND_NAME.fullmatch(word))


def _recognise_patterns(table: Table) -> Recognition | None:
    candidates: dict[tuple[tuple[str, str], ...], dict[str, str]] = defaultdict(dict)
    for value, option, uncertainty in _iterate_pairs(table):
        for band, pattern in _iterate_band_patterns(value.name):
            for match in re.finditer(rf"(?<![^_]){re.escape(band)}|{re.escape(band)}(?![^_])", uncertainty):
                uncertainty_pattern = uncertainty[: match.start()] + "{band}" + uncertainty[match.end() :]
                key = ((str(_infer_value_option(value)), pattern), (option, uncertainty_pattern))
                candidates[key][band] = value.name
    return _select_patterns(candidates)


def _recognise_values_without_errors(table: Table) -> Recognition | None:
    candidates: dict[tuple[tuple[str, str], ...], dict[str, str]] = defaultdict(dict)
    for column in _list_numeric_columns(table):
        if (option := _infer_value_option(column)) and not UNCERTAINTY_MARK.search(column.name):
            for band, pattern in _iterate_band_patterns(column.name):
                if _is_band_name(band):
                    candidates[((option, pattern),)][band] = column.name
    best = _select_patterns(candidates)
    return best and replace(best, layout=replace(best.layout, default_error=SUGGESTED_DEFAULT_ERROR))


def _recognise_unnamed_columns(table: Table) -> Recognition | None:
    """Find magnitudes that are each followed by their error in a file without a header, as LePHARE reads them."""
    columns = list(table.columns.values())
    if not all(re.fullmatch(r"col\d+", column.name) for column in columns):
        return None
    numeric, indices = {column.name for column in _list_numeric_columns(table)}, []
    for index, (value, error) in enumerate(pairwise(columns)):
        if {value.name, error.name} <= numeric and value.dtype.kind == "f" and _has_magnitude_values(table, value):
            errors = _read_sample(table, error.name)
            if np.mean(np.abs(errors[np.isfinite(errors)]) <= 1.0 if np.isfinite(errors).any() else 0) > 0.5:
                indices.append(index)
    patterns = {
        option: ",".join(str(index + offset) for index in indices) for option, offset in (("mag", 1), ("error", 2))
    }
    bands = [f"b{number + 1}" for number in range(len(indices))]
    return Recognition(Layout.from_record(patterns), bands, [columns[index].name for index in indices], [patterns])


def list_infrared_bands(bands: list[str]) -> list[str]:
    """Return those of `bands` that are often published as Vega magnitudes, by increasing wavelength."""
    return [band for name in INFRARED_BANDS for band in bands if band.lower().removesuffix("mag") == name]


def _infer_vega_bands(table: Table, recognition: Recognition) -> list[str]:
    """Return Johnson's UBVRI, which are Vega by convention, and the infrared bands if their colours are Vega's.

    Hardly any source is bluer than Vega between infrared bands, while in AB most stars are by over 0.2 mag.
    An AB optical magnitude less a Vega infrared one is about 0.9 or more for a star like the Sun, and 2 for galaxies.
    """
    names = dict(zip(recognition.bands, recognition.columns, strict=True))
    unstated = [band for band, name in names.items() if not get_magnitude_system(table.columns[name].unit)]
    infrared = list_infrared_bands(unstated)
    johnson = [band for band in unstated if band in JOHNSON_BANDS] if {"B", "V"} <= set(unstated) else []
    if not infrared:
        return johnson
    optical = [band for name in OPTICAL_BANDS for band in recognition.bands if band.lower() == name]
    optical = [] if johnson else optical[:1]
    magnitudes = np.array([_read_sample(table, names[band]) for band in optical + infrared])
    magnitudes[(magnitudes <= 0) | (magnitudes > 35)] = np.nan
    # Only the brighter half, whose colours have little noise.
    measured = magnitudes[-1][np.isfinite(magnitudes[-1])]
    magnitudes = magnitudes[:, magnitudes[-1] <= (np.median(measured) if len(measured) else 0)]
    colours = -np.diff(magnitudes[len(optical) :], axis=0)
    if any((colour < -0.15).sum() > 0.1 * np.isfinite(colour).sum() for colour in colours):
        return []
    optical_colour = magnitudes[0] - magnitudes[-1]
    optical_colour = optical_colour[np.isfinite(optical_colour)]
    return [] if optical and len(optical_colour) and np.median(optical_colour) < 1.1 else johnson + infrared


def recognise_columns(table: Table) -> Recognition | None:
    """Return the photometry of `table` in two or more bands: a preset's if possible, else patterns, else numbers."""
    surveys, patterns = _recognise_surveys(table), _recognise_patterns(table)
    if surveys and len(surveys.bands) > 1:
        # A table of the user's own may have a few columns of one survey beside them.
        is_minor = (
            patterns and len(patterns.bands) > len(surveys.bands) and not {*patterns.columns} & {*surveys.columns}
        )
        if not is_minor:
            return surveys
    for candidate in (patterns, _recognise_values_without_errors(table), _recognise_unnamed_columns(table)):
        if candidate and len(candidate.bands) > 1:
            return (
                replace(candidate, vega_bands=_infer_vega_bands(table, candidate))
                if candidate.layout.mag
                else candidate
            )
    return None


def explain_missing_photometry(table: Table) -> str:
    """Return why `recognise_columns` finds nothing in `table`."""
    names = [
        column.name
        for column in table.columns.values()
        if _infer_value_option(column) and not UNCERTAINTY_MARK.search(column.name)
    ]
    if not names:
        return "no column is named like a flux or a magnitude; name them with --flux or --mag, by number if need be"
    return (
        f"its fluxes or magnitudes ({', '.join(names[:4])}) appear to be in one band only, and classes are told "
        "apart by colours; if they are not, list them with --flux or --mag"
    )


def is_library(table: Table) -> bool:
    """Return whether a table has a CLASS column and template fluxes, rather than labelled photometry.

    A library names its flux columns after the bands alone, and their errors ERR_<BAND>. It has no coordinates.
    """
    bands = [column for column in _list_numeric_columns(table) if _is_band_name(column.name)]
    if not table.find_column("class") or len(bands) < 2:
        return False
    if table.find_column("lf_knee") or table.find_column("point_source"):
        return True
    if any(name.lower() in ("ra", "dec", "raj2000", "dej2000", "coord_ra") for name in table.columns):
        return False
    if any(error.lower() != f"err_{value.name.lower()}" for value, _, error in _iterate_pairs(table)):
        return False
    return not all(
        is_magnitude(column.unit) or (not column.unit and _has_magnitude_values(table, column)) for column in bands
    )
