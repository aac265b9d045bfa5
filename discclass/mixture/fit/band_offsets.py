"""A coarse search, before the fit, for bands whose zero point is far off."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.colours import compute_colour_coordinates, select_representatives
from discclass.mixture.likelihood.projection import (
    WeightedRows,
    compute_template_products,
    inflate_variance,
    project_rows,
)
from discclass.mixture.noise import NoiseModel
from discclass.numerics import Array, normalise
from discclass.photometry import PhotometryBatch

ROW_COUNT, MIN_ROW_COUNT, TEMPLATE_COUNT = 200, 20, 600
TOLERANCE = 0.08
NOISE = NoiseModel(4.0)
# Rare templates count for more than their share, since a sample may be selected to consist of them.
WEIGHT_POWER = 0.5


@dataclass(frozen=True)
class OffsetScorer:
    """Scores band offsets by how well the shifted templates fit the best-measured rows."""

    rows: WeightedRows
    flux: Array  # (templates, bands)
    weights: Array

    @classmethod
    def from_rows(cls, rows: PhotometryBatch, flux: Array, weights: Array) -> Self | None:
        """Return None if too few rows have colours to judge by."""
        detections = (rows.flux**2 > 25 * rows.variance).sum(1)
        indices = np.flatnonzero(detections >= max(3, np.median(detections)))[:ROW_COUNT]
        if len(indices) < MIN_ROW_COUNT:
            return None
        kept, owner = select_representatives(compute_colour_coordinates(flux), (weights + 1e-12) ** 0.2, TEMPLATE_COUNT)
        diagonal = PhotometryBatch(rows.flux[indices], rows.variance[indices])
        weighted = WeightedRows.from_photometry(inflate_variance(diagonal, np.ones(1), np.full(1, TOLERANCE)), NOISE)
        shapes = flux[kept] / np.abs(flux[kept]).mean(1, keepdims=True)
        return cls(weighted.astype(np.float32), shapes, normalise(np.bincount(owner, weights) ** WEIGHT_POWER))

    def compute_scores(self, ln_factors: Array) -> Array:
        """Return the mean ln likelihood under all templates and under the best, for (bands,) factors on them."""
        flux, dimension_count = self.flux * np.exp(ln_factors), self.rows.band_count - 1
        misfit = project_rows(self.rows, flux, compute_template_products(flux, False), NOISE).compute_positive_misfit()
        min_misfit = misfit.min(0)
        ln_best = NOISE.compute_ln_shape(min_misfit, dimension_count)
        ln_sum = ln_best + np.log(self.weights @ NOISE.compute_shape_ratio(misfit, min_misfit, dimension_count))
        return np.array([ln_sum.mean(), ln_best.mean()])
