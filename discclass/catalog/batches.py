"""Converting blocks of a table's columns into the batches that a model takes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from discclass.catalog.calibration import Target
from discclass.catalog.cuts import Cut, parse_cuts
from discclass.catalog.layout import Layout
from discclass.catalog.measurements import (
    AstrometryReader,
    SizeReader,
    describe_absent_inputs,
    get_remembered_options,
    resolve_astrometry,
    resolve_size,
)
from discclass.catalog.photometry import Photometry, PhotometryReader
from discclass.catalog.quantities import Quantity
from discclass.catalog.surveys import BY_RELEASE, Survey, get_survey, read_releases, split_survey_names
from discclass.catalog.values import ValueKind
from discclass.errors import DiscclassError
from discclass.io.table import MissingColumnError, Table
from discclass.numerics import Array
from discclass.photometry import Flag, PhotometryBatch, is_positive_definite
from discclass.records import RowArrays

KIND_FLAGS = {
    ValueKind.NEGATIVE: Flag.NEGATIVE,
    ValueKind.NON_DETECTION: Flag.NON_DETECTION,
    ValueKind.MISSING: Flag.MISSING,
    ValueKind.BAD: Flag.BAD,
    ValueKind.NEGATIVE_ERROR: Flag.MISSING,
}


@dataclass(frozen=True)
class Batch[Rows: RowArrays]:
    """Converted rows, with what the summaries and the FLAGS column say of their values."""

    rows: Rows
    usable_count: Array  # (rows,): of values
    flags: Array  # (rows,): Flag
    kind_counts: Array  # (bands, kinds): how many values are of each ValueKind


class ResolvedLayout[Rows: RowArrays](Protocol):
    """The columns of one table, and their conversion into rows."""

    @property
    def columns(self) -> list[str]: ...

    @property
    def width(self) -> int:
        """The approximate count of numbers in a converted row."""

    @property
    def survey(self) -> Survey | None: ...

    @property
    def dereddened(self) -> bool: ...

    @property
    def notes(self) -> list[str]:
        """Sentences for the summary on how this table is read."""

    def convert_block(self, table: Table, block: dict[str, Array], start: int) -> Batch[Rows]:
        """Convert the `columns` of the rows of `table` that begin at row `start`."""


@dataclass(frozen=True)
class PhotometryLayout:
    """The ResolvedLayout of a template model: photometry, features, size and astrometry."""

    photometry: PhotometryReader
    features: dict[str, tuple[Quantity, bool]]  # by name, each with whether it is discrete
    size: SizeReader | None
    astrometry: AstrometryReader | None
    # The batches of one fit are concatenated, so a table that lacks a remembered input gives NaN there, not None.
    fill_absent: bool = False

    @classmethod
    def from_table(
        cls,
        table: Table,
        layout: Layout,
        target: Target,
        features: dict[str, bool | None],
        is_physical: bool,
        check_plausible: bool = True,
    ) -> Self:
        """Resolve `layout` in `table`.

        Args:
            features: For each feature, whether it is discrete, or None to decide by the column's type.
            is_physical: False for the plain model, whose values need not be photometry.
            check_plausible: Refuse physical values whose distribution contradicts their unit.
        """
        photometry = PhotometryReader.from_table(table, layout, target, is_physical)
        for group in photometry.groups if is_physical and check_plausible else []:
            group.check_plausible(table, target)
        units = layout.quantity_units or {}
        quantities = {name: Quantity.from_table(name, table, units.get(name)) for name in features}
        return cls(
            photometry,
            {
                name: (quantity, quantity.is_discrete if features[name] is None else bool(features[name]))
                for name, quantity in quantities.items()
            },
            resolve_size(table, layout, photometry.survey, features),
            resolve_astrometry(table, layout, photometry.survey),
        )

    @property
    def columns(self) -> list[str]:
        readers = (self.photometry, *(quantity for quantity, _ in self.features.values()), self.size, self.astrometry)
        return [name for reader in readers if reader for name in reader.columns]

    @property
    def width(self) -> int:
        return len(self.photometry.target.bands) ** (2 if self.photometry.layout.covariance else 1)

    @property
    def survey(self) -> Survey | None:
        return self.photometry.survey

    @property
    def dereddened(self) -> bool:
        return bool(self.photometry.layout.dereddened)

    @property
    def notes(self) -> list[str]:
        return self.photometry.notes + describe_absent_inputs(self.photometry.layout, self.size, self.astrometry)

    @property
    def remembered(self) -> Layout:
        """The options that a model stores, so that `classify` reads other tables in the same way."""
        units = {
            name: quantity.unit
            for name, (quantity, is_discrete) in self.features.items()
            if quantity.unit and not is_discrete
        }
        return replace(
            self.photometry.layout, quantity_units=units or None, **get_remembered_options(self.size, self.astrometry)
        )

    def convert_block(self, table: Table, block: dict[str, Array], start: int) -> Batch[PhotometryBatch]:
        photometry, layout = self.photometry.convert(table, block, start), self.photometry.layout
        features = tuple(
            quantity.read_feature(table, block, start, is_discrete) for quantity, is_discrete in self.features.values()
        )
        size = self.size.read(table, block, start) if self.size else None
        astrometry, error = self.astrometry.read(table, block, start) if self.astrometry else (None, None)
        if self.fill_absent and size is None and layout.size:
            size = np.full(len(photometry.flux), np.nan)
        if self.fill_absent and astrometry is None and layout.select_given("parallax", "proper_motion"):
            astrometry, error = np.full((2, len(photometry.flux), 3), np.nan)
        batch = build_batch(photometry, features)
        return replace(batch, rows=replace(batch.rows, size=size, astrometry=astrometry, astrometry_error=error))


def build_batch(photometry: Photometry, features: tuple[Array, ...]) -> Batch[PhotometryBatch]:
    """Return the batch of `photometry`. A row whose covariance is not positive definite has no usable band."""
    rows = PhotometryBatch(photometry.flux, photometry.variance, photometry.covariance, features)
    is_invalid = ~is_positive_definite(rows)
    rows.flux[is_invalid], rows.variance[is_invalid] = 0, np.inf
    # A matrix product is faster than a sum along the short axis.
    ones = np.ones(photometry.kind.shape[1], np.float32)
    count = (rows.present @ ones).astype(np.int16)
    flags = is_invalid * Flag.BAD_COVARIANCE.value + (count == 0) * Flag.NO_DATA.value
    kind_counts = np.zeros((len(ones), len(ValueKind)), int)
    for kind, flag in KIND_FLAGS.items():
        if (is_kind := photometry.kind == kind).any():
            kind_counts[:, kind] = is_kind.sum(0)
            flags |= (is_kind @ ones > 0) * flag.value
    kind_counts[:, ValueKind.MEASURED] = len(rows) - kind_counts.sum(1)
    return Batch(rows, count, flags, kind_counts)


def check_same_survey(table: Table, remembered: Layout, given: Layout) -> None:
    """Refuse a RELEASE that is not of the model's half of the Legacy Surveys, unless --survey names that half."""
    if not remembered.survey or (given.survey and BY_RELEASE not in split_survey_names(given.survey)):
        return
    fitted = get_survey(remembered.survey)
    if not (fitted.releases and table.find_column("release")):
        return
    if foreign := read_releases(table) - set(fitted.releases):
        raise DiscclassError(
            f"{table.path} has RELEASE {sorted(foreign)}, which is not known to have the model's filters; fit a model "
            f"for it, or give --survey {fitted.name} if it does have them"
        )


def resolve_training_cuts(table: Table, where: Sequence[str], survey: Survey | None) -> tuple[list[Cut], list[str]]:
    """Return the cuts of `where`, or else those of the preset whose columns the table has; and their texts."""
    cuts_by_text = {text: parse_cuts(text, table) for text in where}
    for text in survey.where if survey and not where else []:
        try:
            cuts_by_text[text] = parse_cuts(text, table)
        except MissingColumnError:
            continue
    return [cut for cuts in cuts_by_text.values() for cut in cuts], [
        text for text, cuts in cuts_by_text.items() if cuts
    ]
