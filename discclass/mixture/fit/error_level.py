"""A stand-in for the size, used only while fitting a catalogue that has none.

At one magnitude, an extended source has larger flux errors than a point source. The rows with the most informative
colours are then mostly stars, and a fit that ignores this finds too many stars. So the fit also learns how the errors
are distributed for the two kinds. `classify` does not use this, because errors also vary with a tile's depth.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass.mixture.features import Feature
from discclass.numerics import Array
from discclass.photometry import PhotometryBatch

TREND_POINTS = 40
BIN_COUNT = 8
INITIAL_ITERATIONS = 30
MIN_ROWS = 400
# In ln error. If 90% of the errors follow the flux more closely than this, they carry no information.
MIN_SCATTER = 0.05


@dataclass(frozen=True)
class ErrorLevelModel:
    band: int  # the best-measured one
    trend: Array  # (2, points): ln flux, and the median ln error there
    histogram: Feature  # of ln error less its trend, for point and for extended sources

    @classmethod
    def from_rows(cls, rows: PhotometryBatch, ln_brightness: Array, band: int, point_probability: Array) -> Self | None:
        """`point_probability` is each row's posterior from its photometry. Return None if the errors tell nothing."""
        is_detected = rows.flux[:, band] ** 2 > rows.variance[:, band]
        is_detected &= rows.flux[:, band] > 0
        if is_detected.sum() < MIN_ROWS:
            return None
        points = np.log([rows.flux[is_detected, band], np.sqrt(rows.variance[is_detected, band])])
        bins = np.array_split(points[0].argsort(), min(TREND_POINTS, points.shape[1] // 100))
        trend = np.array([np.median(points[:, indices], axis=1) for indices in bins]).T
        excess = _compute_excess(rows, band, trend)
        if np.nanquantile(np.abs(excess), 0.9) < MIN_SCATTER:
            return None
        # Only the colours tell the two histograms apart, so they converge slowly: iterate on them alone first.
        histogram = Feature.from_values("error level", excess, ln_brightness, 2, BIN_COUNT)
        for _ in range(INITIAL_ITERATIONS):
            joint = np.exp(histogram.compute_ln_density(excess, ln_brightness)[0]) * [
                point_probability,
                1 - point_probability,
            ]
            histogram = histogram.update(histogram.compute_statistics(excess, ln_brightness, joint / joint.sum(0)))
        return cls(band, trend, histogram)

    def compute_density(self, rows: PhotometryBatch, ln_brightness: Array) -> Array:
        ln_density = self.histogram.compute_ln_density(_compute_excess(rows, self.band, self.trend), ln_brightness)[0]
        return np.exp(ln_density)

    def compute_statistics(self, rows: PhotometryBatch, ln_brightness: Array, membership: Array) -> Array:
        return self.histogram.compute_statistics(
            _compute_excess(rows, self.band, self.trend), ln_brightness, membership
        )

    def update(self, statistics: Array) -> Self:
        return replace(self, histogram=self.histogram.update(statistics))


def _compute_excess(rows: PhotometryBatch, band: int, trend: Array) -> Array:
    """Return ln error less its trend with flux; NaN where the flux is outside the trend's range."""
    ln_flux = np.log(np.maximum(rows.flux[:, band], 1e-300))
    return 0.5 * np.log(rows.variance[:, band]) - np.interp(ln_flux, trend[0], trend[1], left=np.nan, right=np.nan)
