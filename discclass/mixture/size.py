"""The size of a source: all point sources share one distribution, and extended sources are larger.

With z = (size − μ) / σ, where μ and σ vary with brightness, a point source has z ~ t₄, wider above 0 than below.
An extended source has z ~ Σ_i w_i t₈(d_i, 1 + (0.3 d_i)²), with fixed offsets d_i > 0 and weights w that vary with
brightness. Values that many rows have exactly, such as a radius of 0, are categories with a probability for each kind.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass.mixture.brightness import choose_knots, compute_knot_weights, estimate_shares
from discclass.mixture.features import find_categories, match_categories
from discclass.numerics import Array, compute_t_density, normalise
from discclass.photometry import PhotometryBatch

POINT_DOF, EXTENDED_DOF = 4, 8
POINT_SKEW = 1.7  # blends and noise enlarge a point source more often than they shrink it
OFFSETS = (1.5 * 1.7 ** np.arange(14)).astype(np.float32)
WIDTHS = np.hypot(1, 0.3 * OFFSETS)
# Failed measurements: this share of either kind follows a Cauchy distribution of this width in z.
FAILED_SHARE, FAILED_WIDTH = 0.002, 30.0
PRIOR_ROWS = 5.0
# μ at each knot is drawn toward the overall value by this many rows, and the knot's own rows count as at most this.
CENTRE_PRIOR_ROWS = 50.0


def _compute_weighted_median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, weights=weights + 1e-12, method="inverted_cdf")) if len(values) else 0.0


def _unskew(z: Array) -> Array:
    return np.where(z > 0, z / POINT_SKEW, z)


def _compute_point_density(z: Array) -> Array:
    return compute_t_density(_unskew(z), POINT_DOF) * 2 / (1 + POINT_SKEW)


@dataclass(frozen=True)
class SizeModel:
    sign: float  # −1 for a measure, such as a stellarity, that is larger for point sources
    knots: Array  # ln brightness
    centre: Array  # (knots,): μ, of the size times `sign`
    width: Array  # (knots,): σ
    extended_weights: Array  # (knots, offsets): w
    categories: Array  # sorted
    category_probability: Array  # (2, knots, categories + 1); the last is that of all other values

    @classmethod
    def from_rows(cls, size: Array, ln_brightness: Array, point_probability: Array) -> Self:
        """Start from the bright rows whose colours say that they are point sources."""
        is_known = np.isfinite(size)
        size, ln_brightness, point_probability = size[is_known], ln_brightness[is_known], point_probability[is_known]
        knots, categories = choose_knots(ln_brightness), find_categories(size)
        is_bright = ln_brightness >= np.median(ln_brightness)
        point_weight = is_bright * point_probability**4
        ranks = np.searchsorted(np.sort(size), size) / len(size)
        sign = -1.0 if np.cov(ranks[is_bright], point_probability[is_bright], ddof=0)[0, 1] > 0.02 else 1.0
        is_continuous = ~np.isin(size, categories)
        values, knot_weights = sign * size[is_continuous], compute_knot_weights(knots, ln_brightness[is_continuous])
        centre = _compute_weighted_median(values, point_weight[is_continuous])
        # Extended sources lie above μ, so the rows below it show σ.
        is_below, typical_width = (
            values < centre,
            _compute_weighted_median(np.abs(values - centre), point_weight[is_continuous]),
        )
        width = [
            _compute_weighted_median(centre - values[is_below], weights)
            if weights.sum() > PRIOR_ROWS
            else typical_width
            for weights in knot_weights[is_below].T
        ]
        model = cls(
            sign,
            knots,
            np.full(len(knots), centre),
            _widen_toward_faint(np.maximum(width, typical_width or 1.0)),
            np.full((len(knots), len(OFFSETS)), 1 / len(OFFSETS)),
            categories,
            np.zeros(0),
        )
        cells = np.eye(len(categories) + 1)[match_categories(categories, size, -1)]
        overall = [
            normalise(weight @ cells + 0.1) for weight in (point_weight, is_bright * (1 - point_probability) ** 4)
        ]
        return replace(model, category_probability=np.repeat(np.array(overall)[:, None], len(knots), 1))

    def _evaluate(self, size: Array, ln_brightness: Array) -> tuple[Array, ...]:
        """Return the knot weights, cells, σ, z, and the densities of z for a point source and for each offset."""
        knot_weights = compute_knot_weights(self.knots, ln_brightness)
        width = np.exp(knot_weights @ np.log(self.width))
        z = np.nan_to_num((self.sign * size - knot_weights @ self.centre) / width).clip(-1e4, 1e4).astype(np.float32)
        components = compute_t_density((z - OFFSETS[:, None]) / WIDTHS[:, None], EXTENDED_DOF)
        components *= (self.extended_weights / WIDTHS).T.astype(np.float32) @ knot_weights.T.astype(np.float32)
        cells = match_categories(self.categories, size, -1)
        return knot_weights, cells, width, z, _compute_point_density(z), components

    def compute_density(self, rows: PhotometryBatch, ln_brightness: Array) -> Array:
        if rows.size is None:
            return np.ones((2, len(rows)))
        knot_weights, cells, width, z, point, components = self._evaluate(rows.size, ln_brightness)
        failed = FAILED_SHARE * compute_t_density(z / FAILED_WIDTH, 1) / FAILED_WIDTH
        continuous = ((1 - FAILED_SHARE) * np.array([point, components.sum(0)]) + failed) / width
        cell_probability = (knot_weights @ self.category_probability)[:, np.arange(len(rows)), cells]
        return np.where(np.isfinite(rows.size), cell_probability * np.where(cells < 0, continuous, 1), 1)

    def compute_statistics(self, rows: PhotometryBatch, ln_brightness: Array, membership: Array) -> Array:
        """Return (knots, sums): the point sources' moments of z, and the rows at each offset and in each cell."""
        assert rows.size is not None
        knot_weights, cells, _, z, point, components = self._evaluate(rows.size, ln_brightness)
        membership = membership * np.isfinite(rows.size)
        failed = FAILED_SHARE * compute_t_density(z / FAILED_WIDTH, 1) / FAILED_WIDTH
        point_weight, extended_weight = membership * (cells < 0) / (np.array([point, components.sum(0)]) + failed)
        point_weight *= point
        # A t is a Gaussian whose precision has the posterior mean (ν + 1) / (ν + z²).
        precision = point_weight * (POINT_DOF + 1) / (POINT_DOF + _unskew(z) ** 2) / np.where(z > 0, POINT_SKEW**2, 1)
        by_cell = membership[:, None] * np.eye(len(self.categories) + 1)[cells].T
        moments = [point_weight, precision, precision * z, precision * z**2]
        return knot_weights.T @ np.vstack([*moments, components * extended_weight, *by_cell]).T

    def update(self, statistics: Array) -> Self:
        moments, offset_counts, cell_counts = np.split(statistics, [4, 4 + len(OFFSETS)], axis=1)
        row_count, precision, first_moment, second_moment = moments.T + 1e-9
        measured_centre = self.centre + self.width * first_moment / precision.clip(1)
        overall_centre = normalise(precision / self.width**2) @ measured_centre
        own_share = 0.5 * row_count / (row_count + CENTRE_PRIOR_ROWS)
        neighbours = np.convolve(np.pad(np.log(self.width), 1, "edge"), [0.5, 0, 0.5], "valid")
        prior_moment = PRIOR_ROWS * np.exp(2 * neighbours) / self.width**2
        width = self.width * np.sqrt((second_moment + prior_moment) / (row_count + PRIOR_ROWS))
        uniform = np.full(cell_counts.shape[1] // 2, 2 / cell_counts.shape[1])
        return replace(
            self,
            centre=overall_centre + own_share * (measured_centre - overall_centre),
            width=_widen_toward_faint(width),
            extended_weights=estimate_shares(offset_counts, np.full(len(OFFSETS), 1 / len(OFFSETS)), PRIOR_ROWS),
            category_probability=np.array(
                [estimate_shares(counts, uniform, 1) for counts in np.hsplit(cell_counts, 2)]
            ),
        )

    def compute_quantiles(self, quantiles: Array) -> tuple[Array, Array]:
        """Return the (quantiles, knots) sizes of point sources and of extended ones, categories included."""
        edges = np.sinh(np.linspace(-5, 9, 1401))
        z, steps = (edges[1:] + edges[:-1]) / 2, np.diff(edges)
        extended = (
            self.extended_weights / WIDTHS @ compute_t_density((z - OFFSETS[:, None]) / WIDTHS[:, None], EXTENDED_DOF)
        )
        sizes = np.empty((2, len(quantiles), len(self.knots)))
        for knot, (centre, width) in enumerate(zip(self.centre, self.width, strict=True)):
            values = np.r_[self.categories, self.sign * (centre + width * z)]
            for kind, density in enumerate((_compute_point_density(z), extended[knot])):
                probability = self.category_probability[kind, knot]
                weights = np.r_[probability[:-1], probability[-1] * density * steps]
                sizes[kind, :, knot] = np.quantile(values, quantiles, weights=weights, method="inverted_cdf")
        return sizes[0], sizes[1]


def _widen_toward_faint(width: Array) -> Array:
    """Make σ non-decreasing from its narrowest knot toward the faint end. Saturation may widen the bright end."""
    narrowest = int(width.argmin())
    return np.r_[np.maximum.accumulate(width[narrowest::-1])[::-1], width[narrowest + 1 :]]
