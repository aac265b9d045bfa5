"""The attributes of `discover`: from the user's options to columns, and checks on their values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from discclass import limits
from discclass.catalog.quantities import Quantity
from discclass.discovery.attributes import Attributes
from discclass.discovery.observations import Observations, list_categories
from discclass.errors import DiscclassError, UsageError, format_suggestions
from discclass.io.table import Table
from discclass.numerics import Array

KNOWN_CLASS_ROWS = 20  # the number of rows that a mean and spread from --known count for
MIN_IDENTIFIER_ROWS = 20


@dataclass(frozen=True)
class Choice:
    """The attributes in which `discover` searches. One name may be given as a string instead of a list.

    Attributes:
        columns: Columns, or differences written A-B. Text and boolean columns are discrete.
        colours: Whether to add the colours of adjacent bands, with their errors.
        logarithmic: Columns of positive values that are log-normal (--log).
        discrete: Numeric columns whose values are categories.
        errors: One error column for each real attribute, or pairs written COLUMN=ERROR.
        correlated: Groups with a full covariance, each written A,B; or "all" or "none". By default the evidence
            chooses between all and none.
    """

    columns: Sequence[str] = ()
    colours: bool = False
    logarithmic: Sequence[str] = ()
    discrete: Sequence[str] = ()
    errors: Sequence[str] = ()
    correlated: Sequence[str] = ()

    def __post_init__(self) -> None:
        for field_name, value in vars(self).items():
            if isinstance(value, str):
                object.__setattr__(self, field_name, [value])

    def resolve_attributes(self, table: Table, bands: list[str]) -> Attributes:
        """Return the attributes in `table`, with the colours of `bands`. Names are compared without case."""
        spelling = {name.lower(): name for name in (*self.discrete, *self.logarithmic, *self.columns)}
        columns, logarithmic, categorical = (
            [spelling[name.lower()] for name in names] for names in (self.columns, self.logarithmic, self.discrete)
        )
        names = list(dict.fromkeys(columns + logarithmic + categorical))
        if not names and len(bands) < 2:
            raise UsageError("name the attributes with --columns, or give --colours of two or more bands")
        limits.check_limit("attributes", len(names) + len(bands), limits.ATTRIBUTES, "choose fewer")
        discrete = [name for name in names if name in categorical or Quantity.from_table(name, table).is_discrete]
        for name in logarithmic:
            if name in discrete:
                raise UsageError(f"--log: {name} is discrete")
        real = [name for name in names if name not in discrete]
        return Attributes(real, discrete, logarithmic, self._parse_error_columns(real), bands)

    def _parse_error_columns(self, real: list[str]) -> dict[str, str]:
        if all("=" in text for text in self.errors):
            return dict(text.partition("=")[::2] for text in self.errors)
        if len(self.errors) != len(real) or any("=" in text for text in self.errors):
            raise UsageError(
                f"--errors: give one column for each of the {len(real)} real attributes, or COLUMN=ERROR pairs"
            )
        return dict(zip(real, self.errors, strict=True))

    def parse_groups(self, real_names: list[str]) -> Array | None:
        """Return the (D,) group of each real attribute, or None without `correlated`. Overlapping groups merge."""
        if not self.correlated:
            return None
        group = np.arange(len(real_names))
        for text in self.correlated:
            members = {"all": real_names, "none": []}.get(text, text.split(","))
            indices = [_find_attribute(name, real_names, "--correlated") for name in members]
            group[np.isin(group, group[indices])] = group.max(initial=0) + 1
        return group


def _find_attribute(name: str, real_names: list[str], option: str) -> int:
    lowercase_names = [real_name.lower() for real_name in real_names]
    if name.strip().lower() not in lowercase_names:
        suggestions = format_suggestions(name, real_names)
        raise UsageError(f"{option}: '{name}' is not a real attribute that varies ({suggestions})")
    return lowercase_names.index(name.strip().lower())


def _is_identifier(name: str, values: Array, is_integer: bool) -> bool:
    is_text = values.dtype.kind == "U"
    values = values[values != ""] if is_text else values[np.isfinite(values)]
    if len(values) < MIN_IDENTIFIER_ROWS or not (is_text or is_integer):
        return False
    distinct_count = len(np.unique(values))
    if is_text:
        return distinct_count > 0.9 * len(values)
    # Measured integers in so narrow a range would have ties.
    is_dense = len(values) ** 2 > 15 * np.ptp(values)
    return np.abs(values).min() > 1e12 or (distinct_count == len(values) and (is_dense or name.lower().endswith("id")))


def check_no_identifiers(rows: Observations, attributes: Attributes, table: Table) -> None:
    """Raise DiscclassError if an attribute is a name or a serial number."""
    colour_count = len(attributes.real_names) - len(attributes.real)
    columns = (*rows.real.T[colour_count:], *rows.discrete)
    for name, values in zip(attributes.real + attributes.discrete, columns, strict=True):
        if _is_identifier(name, values, Quantity.from_table(name, table).terms[0].column.dtype.kind in "iu"):
            raise DiscclassError(f"column {name} looks like an identifier, not a measurement; remove it from --columns")


def find_varying_attributes(rows: Observations, attributes: Attributes, table: Table) -> Attributes:
    """Return `attributes` without the constant ones. A constant colour, or no attribute left, is an error."""
    colour_count = len(attributes.real_names) - len(attributes.real)
    is_varying = np.ma.ptp(np.ma.masked_invalid(rows.real), axis=0).filled(0) > 0
    if not is_varying[:colour_count].all():
        colour = attributes.real_names[is_varying.argmin()]
        raise DiscclassError(f"colour {colour} is missing or the same in every row; choose other --bands")
    category_counts = [len(list_categories(values)) for values in rows.discrete]
    limits.check_limit("categories of the discrete attributes", sum(category_counts), limits.CATEGORIES, "merge some")
    real = [name for name, is_kept in zip(attributes.real, is_varying[colour_count:], strict=True) if is_kept]
    discrete = [name for name, count in zip(attributes.discrete, category_counts, strict=True) if count > 1]
    if not (colour_count or real or discrete):
        raise DiscclassError(
            f"{table.path}: every attribute is the same in all the rows, so there are no classes to find"
        )
    return replace(attributes, real=real, discrete=discrete)


def select_attributes(rows: Observations, attributes: Attributes, subset: Attributes) -> Observations:
    """Return `rows`, which have `attributes`, with only those in `subset`."""
    is_kept = np.isin(attributes.real_names, subset.real_names)
    return replace(
        rows,
        real=rows.real[:, is_kept],
        noise=rows.noise if rows.noise is None or is_kept.all() else rows.noise[:, is_kept][:, :, is_kept],
        discrete=tuple(rows.discrete[attributes.discrete.index(name)] for name in subset.discrete),
    )


def _parse_known_class(name: str, text: str, attributes: Attributes) -> dict[int, tuple[float, float]]:
    """Return the mean and spread by attribute index from COLUMN=MEAN:SPREAD,..., as logarithms if log-normal."""
    parameters = {}
    for attribute, _, numbers in (part.rpartition("=") for part in text.split(",")):
        index = _find_attribute(attribute, attributes.real_names, "--known")
        try:
            mean, spread = map(float, numbers.split(":"))
            if attributes.is_logarithmic[index]:
                mean, spread = math.log(mean), spread / mean
        except ValueError:
            mean = spread = math.nan
        if not (math.isfinite(mean) and 0 < spread < math.inf):
            raise UsageError(f"--known {name}:{text}: write NAME:COLUMN=MEAN:SPREAD,... with positive spreads")
        parameters[index] = mean, spread
    return parameters


def append_known_classes(rows: Observations, known: Mapping[str, str], attributes: Attributes) -> Observations:
    """Append labelled rows with the mean and spread of each class in `known`. They do not affect class weights."""
    parts = [replace(rows, label=np.full(len(rows), "") if rows.label is None else rows.label)]
    rng, count = np.random.default_rng(0), KNOWN_CLASS_ROWS
    for name, text in known.items():
        real = np.full((count, rows.real.shape[1]), np.nan)
        for index, (mean, spread) in _parse_known_class(name, text, attributes).items():
            draws = rng.normal(size=count)
            real[:, index] = mean + spread * (draws - draws.mean()) / draws.std()
        noise = None if rows.noise is None else np.zeros((count, *rows.noise.shape[1:]))
        discrete = tuple(np.full(count, "") for _ in rows.discrete)
        parts.append(Observations(real, noise, discrete, np.full(count, name.lower()), np.zeros(count, bool)))
    return Observations.concatenate(parts)
