"""Reading the attributes of `discover` from a table, with the covariance of their errors."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass.catalog.batches import Batch, PhotometryLayout
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.catalog.quantities import Quantity
from discclass.catalog.surveys import Survey
from discclass.catalog.values import ValueKind
from discclass.discovery.attributes import Attributes
from discclass.discovery.observations import Observations
from discclass.io.table import Table
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, Flag, PhotometryBatch

MAX_ATTRIBUTE_VALUE = 1e100  # its square is still finite


def colours(rows: PhotometryBatch) -> tuple[Array, Array]:
    """Return m_b − m_b+1 as (rows, bands − 1), and its covariance.

    A flux below its error is raised to that error, which makes its magnitude uncertain by about 1.
    """
    flux = np.where(rows.present, np.maximum(rows.flux, np.sqrt(rows.variance)), np.nan)
    band_count, derivative = flux.shape[1], np.nan_to_num(1 / (LN_FLUX_PER_MAG * flux))
    covariance = (
        np.zeros((len(rows), band_count, band_count)) if rows.covariance is None else np.nan_to_num(rows.covariance)
    )
    np.einsum("nbb->nb", covariance)[:] = np.where(rows.present, rows.variance, 0)
    jacobian = np.diff(np.eye(band_count), axis=0) * derivative[:, None]
    return np.diff(np.log(flux)) / LN_FLUX_PER_MAG, jacobian @ covariance @ jacobian.mT


def _compute_derivative(attribute: Quantity, measured: Quantity) -> float:
    """Return ∂ attribute / ∂ measured, where `measured` is the attribute, one of its terms, or neither."""
    if measured.terms == attribute.terms:
        return attribute.scales[0] / measured.scales[0]
    terms = zip((1, -1), attribute.scales, attribute.terms, strict=False)
    return sum(sign * scale / measured.scales[0] for sign, scale, term in terms if [term] == measured.terms)


@dataclass(frozen=True)
class AttributeLayout:
    """The ResolvedLayout of `discover`: colours from the photometry, then real and discrete columns."""

    photometry: PhotometryLayout | None
    real: list[Quantity]
    discrete: list[Quantity]
    logarithmic: Array  # (real,)
    errors: list[Quantity]  # each in the unit of its measured column
    jacobian: Array  # (real, errors): ∂ attribute / ∂ measured column
    remembered: Layout  # the options that a model stores

    @classmethod
    def from_table(cls, table: Table, attributes: Attributes, layout: Layout, target: Target) -> Self:
        units = layout.quantity_units or {}
        real = [Quantity.from_table(name, table, units.get(name)) for name in attributes.real]
        measured = {name: Quantity.from_table(name, table) for name in attributes.errors}
        errors = [
            Quantity.from_table(error, table, measured[name].unit or units.get(name))
            for name, error in attributes.errors.items()
        ]
        jacobian = [[_compute_derivative(attribute, column) for column in measured.values()] for attribute in real]
        photometry = None
        if attributes.bands:
            photometry_only = replace(layout, no_size=True, no_astrometry=True)
            photometry = PhotometryLayout.from_table(table, photometry_only, target, {}, True)
        units = {name: quantity.unit for name, quantity in zip(attributes.real, real, strict=True) if quantity.unit}
        return cls(
            photometry,
            real,
            [Quantity.from_table(name, table) for name in attributes.discrete],
            np.isin(attributes.real, attributes.logarithmic),
            errors,
            np.reshape(jacobian, (len(real), len(measured))),
            replace(photometry.remembered if photometry else layout, quantity_units=units or None),
        )

    @property
    def columns(self) -> list[str]:
        names = [name for quantity in (*self.real, *self.discrete, *self.errors) for name in quantity.columns]
        return names + (self.photometry.columns if self.photometry else [])

    @property
    def width(self) -> int:
        real_count = len(self.real) + (len(self.photometry.photometry.target.bands) if self.photometry else 0)
        return real_count ** (2 if self.photometry or self.errors else 1) + 4 * len(self.discrete)

    @property
    def survey(self) -> Survey | None:
        return self.photometry.survey if self.photometry else None

    @property
    def dereddened(self) -> bool:
        return bool(self.photometry and self.photometry.dereddened)

    @property
    def notes(self) -> list[str]:
        return self.photometry.notes if self.photometry else []

    def _read_real_columns(self, table: Table, block: dict[str, Array], start: int) -> tuple[Array, Array | None]:
        """Return values and their covariance. A value is missing if its error is, or if it has no logarithm."""
        shape = (len(self.real), len(next(iter(block.values()))))
        real = np.reshape([quantity.read_numbers(table, block, start) for quantity in self.real], shape).T
        real[(self.logarithmic & (real <= 0)) | (np.abs(real) > MAX_ATTRIBUTE_VALUE)] = np.nan
        derivative = np.nan_to_num(1 / np.where(self.logarithmic, real, 1))
        real = np.where(self.logarithmic, np.log(np.where(self.logarithmic, real, 1)), real)
        if not self.errors:
            return real, None
        errors = np.array([quantity.read_numbers(table, block, start) for quantity in self.errors]).T
        is_invalid = ~((errors >= 0) & (errors < MAX_ATTRIBUTE_VALUE))
        real[is_invalid @ (self.jacobian.T != 0)] = np.nan
        factor = derivative[:, :, None] * self.jacobian * np.where(is_invalid, 0, errors)[:, None]
        return real, factor @ factor.mT

    def convert_block(self, table: Table, block: dict[str, Array], start: int) -> Batch[Observations]:
        real, noise = self._read_real_columns(table, block, start)
        flags, kind_counts = np.zeros(len(real), int), np.zeros((0, len(ValueKind)), int)
        if self.photometry:
            batch = self.photometry.convert_block(table, block, start)
            colour, colour_noise = colours(batch.rows)
            real, column_noise, colour_count = np.c_[colour, real], noise, colour.shape[1]
            noise = np.zeros((*real.shape, real.shape[1]))
            noise[:, :colour_count, :colour_count] = colour_noise
            noise[:, colour_count:, colour_count:] = 0 if column_noise is None else column_noise
            flags, kind_counts = batch.flags & ~Flag.NO_DATA.value, batch.kind_counts
        words = tuple(quantity.read_words(block) for quantity in self.discrete)
        count = np.isfinite(real).sum(1) + sum(column != "" for column in words)
        flags = flags | (count == 0) * Flag.NO_DATA.value | (count < real.shape[1] + len(words)) * Flag.MISSING.value
        return Batch(Observations(real, noise, words), count, flags, kind_counts)
