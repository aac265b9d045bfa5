"""Reading small tables without a fitted model."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from astropy.table import Table

from discclass.catalog.batches import PhotometryLayout, check_same_survey
from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.catalog.surveys import get_survey
from discclass.io.source import TableSource
from discclass.library.reading import load_filter
from discclass.photometry import flux_to_magnitude

BANDS = list("ugriz")


@dataclass
class Reading:
    resolved: PhotometryLayout
    batch: Any

    @property
    def rows(self):
        return self.batch.rows

    @property
    def magnitudes(self):
        """AB magnitudes of the first row, by band."""
        bands = self.resolved.photometry.target.bands
        return dict(zip(bands, flux_to_magnitude(self.rows.flux[0]).tolist(), strict=True))

    def read_again(self, columns, units=None, **options):
        """Read another table as `classify` would, with the layout that a model stores."""
        fitted, given = Layout.from_record(self.resolved.remembered.to_record()), Layout(**options)
        table = open_columns(columns, units)
        check_same_survey(table, fitted, given)
        target, features = self.resolved.photometry.target, self.resolved.features
        return convert_table(table, fitted.apply_overrides(given), target, features)


def open_columns(columns, units=None):
    """Scalars become columns of one row."""
    return TableSource(Table({name: np.atleast_1d(values) for name, values in columns.items()}, units=units)).tables[0]


def convert_table(table, layout, target, features=(), is_physical=True):
    resolved = PhotometryLayout.from_table(table, layout, target, dict.fromkeys(features), is_physical)
    return Reading(resolved, resolved.convert_block(table, table.read(resolved.columns), 0))


def read_columns(columns, units=None, features=(), curves=False, is_physical=True, **options):
    """Read a table as `fit` would, in the bands of the survey or else in ugriz."""
    table, layout = open_columns(columns, units), Layout(**options)
    names = get_survey(layout.survey, table).filters if layout.survey else dict.fromkeys(layout.bands or BANDS)
    filters = [load_filter(band, name) for band, name in names.items()] if curves else []
    return convert_table(table, layout, Target(list(names), filters, "nJy"), features, is_physical)


def expand_columns(bands, patterns):
    """Return a column for each band and each pattern, from {pattern: value}."""
    return {pattern.replace("{band}", band): value for pattern, value in patterns.items() for band in bands}


def create_fluxes(row_count=1, bands=BANDS):
    """Return flux_{band} and flux_err_{band} columns: 1000 ± 10."""
    return expand_columns(bands, {"flux_{band}": np.full(row_count, 1e3), "flux_err_{band}": np.full(row_count, 10.0)})
