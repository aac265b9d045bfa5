"""Size and astrometry: resolving their columns in one table, and reading them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from discclass.catalog.layout import ASTROMETRY_OPTIONS, Layout
from discclass.catalog.quantities import Quantity
from discclass.catalog.surveys import Survey
from discclass.errors import UsageError
from discclass.io.table import MissingColumnError, Table
from discclass.numerics import Array

# A feature with such a name is itself a size, so the preset's size would count the same evidence twice.
SIZE_FEATURE = re.compile(
    r"psf.*-|-.*psf|size|radius|extend|spread|fwhm|shape|stellar|class_star|prob_?psf|petror|petroth|bdf_t|ext_mash"
    r"|ext_coadd|excess_factor|mumax|point_like|(^|_)type$",
    re.IGNORECASE,
)
# Outside this range a size is a placeholder, in any unit.
SIZE_RANGE = (-99.0, 1e9)
# For each option: the unit that it is read in, and its indices in `PhotometryBatch.astrometry`.
ASTROMETRY_COMPONENTS = {"parallax": ("mas", [0]), "proper_motion": ("mas/yr", [1, 2])}
MAX_ASTROMETRY = 2e4  # mas or mas/yr: twice the proper motion of Barnard's Star


def compute_magnitude_difference(first_flux: Array, second_flux: Array) -> Array:
    """Return −2.5 log₁₀(first_flux / second_flux), or NaN unless both are positive."""
    is_positive = (first_flux > 0) & (second_flux > 0)
    return -2.5 * np.log10(np.where(is_positive, first_flux, np.nan) / second_flux)


def compute_corrected_excess(excess_factor: Array, bp_rp: Array) -> Array:
    """Return Gaia's C*: the BP and RP flux excess less that of point sources (Riello et al. 2021, table 2)."""
    polynomials = ([0.032277, 0.033772, 1.154360], [-0.005879, 0.049255, 0.011464, 1.162004], [0.140537, 1.057572])
    blue, middle, red = (np.polyval(coefficients, bp_rp) for coefficients in polynomials)
    return excess_factor - np.select([bp_rp < 0.5, bp_rp < 4], [blue, middle], red)


# By name: the count of arguments, and the function.
SIZE_FUNCTIONS: dict[str, tuple[int, Callable[..., Array]]] = {
    "mag_difference": (2, compute_magnitude_difference),
    "corrected_excess": (2, compute_corrected_excess),
    "max": (2, np.fmax),
    "nonnegative": (1, lambda values: np.where(values >= 0, values, np.nan)),
    "not_psf": (1, lambda types: np.where(np.isin(types, ("", "dup")), np.nan, types != "psf")),
}


@dataclass(frozen=True)
class SizeExpression:
    """COLUMN, A-B, or one of SIZE_FUNCTIONS applied to columns."""

    text: str
    function: str | None
    arguments: list[Quantity]

    @classmethod
    def from_table(cls, text: str, table: Table, unit: str | None) -> Self:
        """Resolve `text`. A column, a difference or a maximum is read in `unit`, or else in its own."""
        call = None if table.find_column(text) else re.fullmatch(rf"({'|'.join(SIZE_FUNCTIONS)})\((.+)\)", text)
        function, names = (call[1], [name.strip() for name in call[2].split(",")]) if call else (None, [text])
        if function and len(names) != SIZE_FUNCTIONS[function][0]:
            raise UsageError(f"--size {text}: expected {SIZE_FUNCTIONS[function][0]} columns in {function}(...)")
        first = Quantity.from_table(names[0], table, unit if function in (None, "max") else None)
        second_unit = None if function == "corrected_excess" else first.unit
        return cls(text, function, [first, *(Quantity.from_table(name, table, second_unit) for name in names[1:])])

    @property
    def unit(self) -> str:
        if self.function in (None, "max"):
            return self.arguments[0].unit
        return "mag" if self.function == "mag_difference" else ""

    def read(self, table: Table, block: dict[str, Array], start: int) -> Array:
        is_text = self.function == "not_psf"
        values = [argument.read_feature(table, block, start, is_text) for argument in self.arguments]
        size = SIZE_FUNCTIONS[self.function][1](*values) if self.function else values[0]
        return np.where((size > SIZE_RANGE[0]) & (size < SIZE_RANGE[1]), size, np.nan)


@dataclass(frozen=True)
class SizeReader:
    """Expressions joined by `or`. Each row takes the first that has a value there."""

    expressions: list[SizeExpression]

    @classmethod
    def from_table(cls, text: str, table: Table, unit: str | None, required: bool) -> Self | None:
        """Unless `required`, omit the expressions whose columns are absent, and return None if none remains."""
        expressions: list[SizeExpression] = []
        for part in [text] if table.find_column(text) else text.split(" or "):
            try:
                expressions.append(SizeExpression.from_table(part.strip(), table, unit))
            except MissingColumnError:
                if required:
                    raise
            else:
                unit = unit or expressions[-1].unit
        return cls(expressions) if expressions else None

    @property
    def name(self) -> str:
        return " or ".join(expression.text for expression in self.expressions)

    @property
    def unit(self) -> str:
        return self.expressions[0].unit

    @property
    def columns(self) -> list[str]:
        return [
            name for expression in self.expressions for argument in expression.arguments for name in argument.columns
        ]

    def read(self, table: Table, block: dict[str, Array], start: int) -> Array:
        """Return the sizes as (rows,), with NaN where missing."""
        size = self.expressions[0].read(table, block, start)
        for expression in self.expressions[1:]:
            size = np.where(np.isnan(size), expression.read(table, block, start), size)
        return size


def resolve_size(table: Table, layout: Layout, survey: Survey | None, features: Iterable[str]) -> SizeReader | None:
    """Return the size named by an option, else the remembered one or an equivalent of it, else the preset's."""
    if layout.no_size:
        return None
    if layout.size and not layout.is_remembered("size"):
        return SizeReader.from_table(layout.size, table, layout.size_unit, required=True)
    groups = survey.sizes if survey else []
    if layout.size:
        parts = set(layout.size.lower().split(" or "))
        equivalent = (group for group in groups if any(parts <= set(text.lower().split(" or ")) for text in group))
        candidates = [layout.size, *next(equivalent, [])]
    elif any(SIZE_FEATURE.search(feature) for feature in features):
        return None
    else:
        candidates = [text for group in groups for text in group]
    readers = (SizeReader.from_table(text, table, layout.size_unit, required=False) for text in candidates)
    return next(filter(None, readers), None)


@dataclass(frozen=True)
class AstrometryReader:
    """The columns of parallax, of proper motion, or of both."""

    options: dict[str, str]  # the resolved ASTROMETRY_OPTIONS
    components: dict[int, tuple[Quantity, Quantity]]  # value and error, by index in `PhotometryBatch.astrometry`

    @property
    def columns(self) -> list[str]:
        return [name for pair in self.components.values() for quantity in pair for name in quantity.columns]

    def read(self, table: Table, block: dict[str, Array], start: int) -> tuple[Array, Array]:
        """Return values and errors as (rows, 3), in mas and mas/yr, with NaN where missing."""
        values, errors = np.full((2, len(block[self.columns[0]]), 3), np.nan)
        for index, pair in self.components.items():
            values[:, index], errors[:, index] = (quantity.read_numbers(table, block, start) for quantity in pair)
        is_valid = (np.abs(values) < MAX_ASTROMETRY) & (errors > 0) & (errors < MAX_ASTROMETRY)
        return np.where(is_valid, values, np.nan), np.where(is_valid, errors, np.nan)


def _resolve_components(table: Table, option: str, names: dict[str, str]) -> dict[int, tuple[Quantity, Quantity]]:
    unit, indices = ASTROMETRY_COMPONENTS[option]
    flag = "--" + option.replace("_", "-")
    value_names, error_names = (names.get(key, "").split(",") for key in (option, f"{option}_error"))
    if not (len(value_names) == len(error_names) == len(indices) and all(value_names + error_names)):
        raise UsageError(
            f"{flag} and {flag}-error each need {'one column' if len(indices) == 1 else 'two columns, A,B'}"
        )
    components = {}
    for index, value_name, error_name in zip(indices, value_names, error_names, strict=True):
        value, error = (Quantity.from_table(name.strip(), table, unit) for name in (value_name, error_name))
        # An error column without a unit is in the unit of its value.
        components[index] = (value, error if error.terms[0].column.unit else replace(error, scales=value.scales))
    return components


def resolve_astrometry(table: Table, layout: Layout, survey: Survey | None) -> AstrometryReader | None:
    """Return the astrometry named by options, else the remembered one, else the preset's. None if there is none."""
    if layout.no_astrometry:
        return None
    named = {name: getattr(layout, name) for name in layout.select_given(*ASTROMETRY_OPTIONS)}
    presets = survey.astrometry if survey else []
    options, components = {}, {}
    for option in ASTROMETRY_COMPONENTS:
        keys = (option, f"{option}_error")
        is_named = any(key in named for key in keys)
        is_required = is_named and not layout.is_remembered(option)
        # A model that was fitted without this option must not receive the preset's.
        is_excluded = not is_named and layout.remembered_inputs is not None
        candidates = [named] * is_named + ([] if is_required or is_excluded else presets)
        for names in candidates:
            try:
                components |= _resolve_components(table, option, names)
            except MissingColumnError:
                if is_required:
                    raise
            else:
                options |= {key: names[key] for key in keys}
                break
    return AstrometryReader(options, components) if components else None


def get_remembered_options(size: SizeReader | None, astrometry: AstrometryReader | None) -> dict[str, Any]:
    """Return the Layout fields with which other tables give the same size and astrometry."""
    options: dict[str, Any] = dict.fromkeys(ASTROMETRY_OPTIONS) | (astrometry.options if astrometry else {})
    options |= {"size": size and size.name, "size_unit": (size and size.unit) or None}
    return options | {
        "no_size": None if size else True,
        "no_astrometry": None if astrometry else True,
        "remembered_inputs": [name for name in ("size", *ASTROMETRY_COMPONENTS) if options[name]],
    }


def describe_absent_inputs(layout: Layout, size: SizeReader | None, astrometry: AstrometryReader | None) -> list[str]:
    """Return a note for each remembered input that the table lacks."""
    absent = ["size"] if layout.size and not (size or layout.no_size) else []
    if not layout.no_astrometry:
        present = astrometry.options if astrometry else {}
        absent += [option for option in layout.select_given(*ASTROMETRY_COMPONENTS) if option not in present]
    return [
        f"The catalogue lacks the model's {option.replace('_', ' ')} ({getattr(layout, option)}), so its rows are "
        f"classified without it; --{option.replace('_', '-')} names other columns."
        for option in absent
    ]
