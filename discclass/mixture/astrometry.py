"""Parallax and proper motion, each with the row's own errors.

An extragalactic source has zero of both, within heavy-tailed errors. A star's parallax is a mixture of fixed values
d_i, each with a width of 0.35 d_i. Its proper motion is a mixture of isotropic distributions about zero with fixed
scales. The weights of both mixtures vary with brightness.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from discclass.mixture.brightness import choose_knots, compute_knot_weights, estimate_shares
from discclass.numerics import Array, compute_t_density, normalise
from discclass.photometry import PhotometryBatch

DOF = 6
PARALLAXES = 0.05 * 1.8 ** np.arange(17)[:, None]  # mas
PARALLAX_WIDTH = 0.35
PROPER_MOTION_SCALES = 2.0 ** np.arange(12)[:, None]  # mas/yr
# Before the data, the weights are log-normal about these values, with a width of 1.5 in the logarithm.
TYPICAL_PARALLAX, TYPICAL_PROPER_MOTION = 1.0, 6.0
PRIOR_ROWS = 10.0


def _compute_prior_weights(values: Array, typical: float) -> Array:
    return normalise(np.exp(-0.5 * (np.log(values[:, 0] / typical) / 1.5) ** 2) + 0.01)


@dataclass(frozen=True)
class AstrometryModel:
    knots: Array  # ln brightness
    parallax_weights: Array  # (knots, parallaxes)
    proper_motion_weights: Array  # (knots, scales)

    @classmethod
    def from_rows(cls, ln_brightness: Array) -> Self:
        knots = choose_knots(ln_brightness)
        empty = cls(knots, np.zeros(0), np.zeros(0))
        return empty.update(np.zeros((len(knots), len(PARALLAXES) + len(PROPER_MOTION_SCALES))))

    def _evaluate(self, rows: PhotometryBatch, knot_weights: Array) -> list[tuple[Array, Array, Array]]:
        """For parallax and proper motion: which rows have it, its extragalactic density, and the stars' components."""
        assert rows.astrometry is not None and rows.astrometry_error is not None
        is_known = (np.abs(rows.astrometry) < 1e6) & (rows.astrometry_error > 1e-9) & (rows.astrometry_error < 1e6)
        values, errors = np.where(is_known, rows.astrometry, 0).T, np.where(is_known, rows.astrometry_error, 1).T

        def compute_parallax_density(centre: Array | float) -> Array:
            width = np.hypot(errors[0], PARALLAX_WIDTH * centre)
            return compute_t_density((values[0] - centre) / width, DOF) / width

        def compute_proper_motion_density(scale: Array | float) -> Array:
            first, second = (error**2 + scale**2 for error in errors[1:])
            chi2 = values[1] ** 2 / first + values[2] ** 2 / second
            return (1 + chi2 / DOF) ** (-1 - DOF / 2) / (2 * np.pi * np.sqrt(first * second))

        parallax = compute_parallax_density(PARALLAXES) * (knot_weights @ self.parallax_weights).T
        motion = compute_proper_motion_density(PROPER_MOTION_SCALES) * (knot_weights @ self.proper_motion_weights).T
        return [
            (is_known[:, 0], compute_parallax_density(0.0), parallax),
            (is_known[:, 1:].all(1), compute_proper_motion_density(0.0), motion),
        ]

    def compute_density(self, rows: PhotometryBatch, ln_brightness: Array) -> Array:
        density = np.ones((2, len(rows)))
        if rows.astrometry is not None:
            for is_known, at_rest, components in self._evaluate(rows, compute_knot_weights(self.knots, ln_brightness)):
                density *= np.where(is_known, [at_rest, components.sum(0)], 1)
        return density

    def compute_statistics(self, rows: PhotometryBatch, ln_brightness: Array, membership: Array) -> Array:
        """Return the (knots, components) counts of stars."""
        knot_weights = compute_knot_weights(self.knots, ln_brightness)
        counts = [is_known * normalise(components, 0) for is_known, _, components in self._evaluate(rows, knot_weights)]
        return knot_weights.T @ (np.vstack(counts) * membership[1]).T

    def update(self, statistics: Array) -> Self:
        parallax, motion = np.hsplit(statistics, [len(PARALLAXES)])
        return replace(
            self,
            parallax_weights=estimate_shares(
                parallax, _compute_prior_weights(PARALLAXES, TYPICAL_PARALLAX), PRIOR_ROWS
            ),
            proper_motion_weights=estimate_shares(
                motion, _compute_prior_weights(PROPER_MOTION_SCALES, TYPICAL_PROPER_MOTION), PRIOR_ROWS
            ),
        )
