"""For `discover --model`: which rows a template model leaves unexplained."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discclass.api.predictors import TemplatePredictor
from discclass.catalog.attributes import AttributeLayout
from discclass.catalog.batches import Batch, ResolvedLayout
from discclass.catalog.surveys import Survey
from discclass.discovery.model import EXPLAINED
from discclass.discovery.observations import Observations
from discclass.errors import DiscclassError
from discclass.io.table import Table
from discclass.numerics import Array

AMBIGUOUS, UNEXPLAINED = "ambiguous", "unexplained"
# Heavy-tailed errors let a template claim a row that it fits badly, so the p-value of χ² counts as well as OUTLIER.
MAX_UNEXPLAINED_P_VALUE = 1e-3
MIN_EXPLAINED_P_VALUE = 0.2
MIN_UNEXPLAINED_ROWS = 10


@dataclass(frozen=True)
class FitStatusLayout:
    """Reads the attributes, and appends each row's fit status under a template model as a last discrete attribute.

    The status is EXPLAINED, AMBIGUOUS or UNEXPLAINED. It does not depend on the model's CLASS, which may be empty.
    """

    attributes: AttributeLayout
    predictor: TemplatePredictor
    photometry: ResolvedLayout[Any]

    @property
    def columns(self) -> list[str]:
        return self.attributes.columns + self.photometry.columns

    @property
    def width(self) -> int:
        return self.attributes.width + self.photometry.width

    @property
    def survey(self) -> Survey | None:
        return self.photometry.survey

    @property
    def dereddened(self) -> bool:
        return self.photometry.dereddened

    @property
    def notes(self) -> list[str]:
        return self.photometry.notes

    def convert_block(self, table: Table, block: dict[str, Array], start: int) -> Batch[Observations]:
        from scipy.special import chdtrc

        batch = self.attributes.convert_block(table, block, start)
        photometry = self.photometry.convert_block(table, block, start)
        result = self.predictor.compute_columns(photometry, self.predictor.model.alpha)
        p_value = chdtrc(np.maximum(photometry.usable_count - 1, 1), np.nan_to_num(result["CHI2"]))
        is_unexplained = (p_value < MAX_UNEXPLAINED_P_VALUE) | (result["OUTLIER"] >= 0.5)
        status = np.select([is_unexplained, p_value < MIN_EXPLAINED_P_VALUE], [UNEXPLAINED, AMBIGUOUS], EXPLAINED)
        return replace(batch, rows=replace(batch.rows, discrete=(*batch.rows.discrete, status)))


def extract_fit_status(rows: Observations) -> tuple[Observations, Array]:
    """Return the rows that a FitStatusLayout read, without their status, and the (N,) status."""
    status = rows.discrete[-1]
    if (count := np.count_nonzero(status == UNEXPLAINED)) < MIN_UNEXPLAINED_ROWS:
        raise DiscclassError(
            f"the model explains all but {count} of {len(rows):,} rows; "
            f"the search needs at least {MIN_UNEXPLAINED_ROWS} unexplained rows"
        )
    return replace(rows, discrete=rows.discrete[:-1]), status
