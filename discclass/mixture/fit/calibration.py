"""The M step for what the templates get wrong: band offsets, smooth corrections, tolerances and the error scale."""

import numpy as np

from discclass.mixture.fit.neighbourhoods import compute_region_shares
from discclass.mixture.settings import Settings
from discclass.numerics import Array

# Templates stay wrong in ways that no offset corrects, so a class's rows never count as more than this many.
MAX_CLASS_ROWS = 400.0
# In units of --offsets: the prior width and the bound of the offset that all classes share, and the bound of a class's
# own offset from it.
SHARED_WIDTH, SHARED_BOUND, CLASS_BOUND = 3.0, 10.0, 0.8
# The spectra of galaxies are the least known. Other classes get this share of --corrections.
POINT_CORRECTION_SHARE = 0.3
CORRECTION_BOUND = 4.0  # prior widths
OVER_RELAXATION = 1.6
MAX_STEP = 0.1
CORRECTION_LENGTH, CORRECTION_REGIONS = 0.2, 32
INITIAL_TOLERANCE = 0.04
TOLERANCE_RANGE = (0.005, 0.3)
# The tolerance that any class may have. A larger one needs as large a one in the most numerous or an extended class.
FREE_TOLERANCE = 0.05
MAX_ERROR_SCALE = 5.0
PRIOR_ROWS, PRIOR_SHARE = 10.0, 0.02


class FluxOffsets:
    """ln(T / T_library) = shared_b + class_kb + Σ_m share_jm local_mb, under normal priors and bounds."""

    def __init__(
        self, settings: Settings, flux: Array, members: list[Array], importance: Array, is_extended: Array
    ) -> None:
        self.width, self.members = settings.offsets, members
        self.local_widths = settings.corrections * np.where(is_extended, 1, POINT_CORRECTION_SHARE)
        self.shared, self.class_offsets = np.zeros(flux.shape[1]), np.zeros((len(members), flux.shape[1]))
        self.regions = [
            compute_region_shares(flux[indices], importance[indices], CORRECTION_LENGTH, CORRECTION_REGIONS)
            if settings.corrections
            else np.zeros((len(indices), 0))
            for indices in members
        ]
        self.local = [np.zeros((regions.shape[1], flux.shape[1])) for regions in self.regions]

    @property
    def is_at_bound(self) -> Array:
        """(classes, bands): whether a class's offset from the shared one has reached its bound."""
        return np.abs(self.class_offsets) >= (CLASS_BOUND * self.width or np.inf)

    def apply(self, flux: Array) -> Array:
        corrected = flux.copy()
        for members, class_offsets, regions, local in zip(
            self.members, self.class_offsets, self.regions, self.local, strict=True
        ):
            corrected[members] *= np.exp(self.shared + class_offsets + regions @ local)
        return corrected

    def update(self, gradient: Array, curvature: Array, class_rows: Array) -> None:
        """Take one Gauss-Newton step, from the (templates, bands) derivatives of ln L in ln T."""
        tempering = 1 / (1 + class_rows / MAX_CLASS_ROWS)
        gradients, curvatures = (
            [values[members] * scale for members, scale in zip(self.members, tempering, strict=True)]
            for values in (gradient, curvature)
        )
        previous = self.shared + self.class_offsets
        if self.width:
            self._update_offsets(
                *(np.array([values.sum(0) for values in arrays]) for arrays in (gradients, curvatures))
            )
        # The corrections take up what that change of the offsets leaves.
        for index, change in enumerate(self.shared + self.class_offsets - previous):
            regions, local, width = self.regions[index], self.local[index], self.local_widths[index]
            local_curvature = width**2 * regions.T @ curvatures[index]
            step = (width**2 * regions.T @ gradients[index] - local_curvature * change - local) / (1 + local_curvature)
            self.local[index] = (local + step.clip(-MAX_STEP, MAX_STEP)).clip(
                -CORRECTION_BOUND * width, CORRECTION_BOUND * width
            )

    def _update_offsets(self, gradient: Array, curvature: Array) -> None:
        """The derivatives are (classes, bands). Each class alone would move its offset to `target`."""
        target = (
            self.shared
            + self.class_offsets
            + (OVER_RELAXATION * gradient / (curvature + 1e-9)).clip(-MAX_STEP, MAX_STEP)
        )
        shared = (curvature * target).sum(0) / (curvature.sum(0) + (SHARED_WIDTH * self.width) ** -2)
        self.shared = shared.clip(-SHARED_BOUND * self.width, SHARED_BOUND * self.width)
        class_offsets = (target - self.shared) * curvature / (curvature + self.width**-2)
        self.class_offsets = class_offsets.clip(-CLASS_BOUND * self.width, CLASS_BOUND * self.width)


def _match_residuals(value: Array, residuals: Array, prior: float, prior_rows: Array | float) -> Array:
    """Scale `value` toward the fixed point at which the squared residuals equal their expectation."""
    squares, expected = residuals
    return value * np.sqrt((np.maximum(squares, 0) + prior_rows * (prior / value) ** 2) / (expected + prior_rows))


def update_tolerance(tolerance: Array, residuals: Array, class_rows: Array, is_free: Array) -> tuple[Array, Array]:
    """Return the (classes, bands) tolerances, and which are at their bound. The classes of `is_free` have none."""
    prior_rows = PRIOR_ROWS + PRIOR_SHARE * class_rows[:, None]
    tolerance = _match_residuals(tolerance, residuals, INITIAL_TOLERANCE, prior_rows).clip(*TOLERANCE_RANGE)
    bound = np.maximum(tolerance[is_free | (class_rows == class_rows.max())].max(0), FREE_TOLERANCE)
    return np.minimum(tolerance, bound), tolerance > bound


def update_error_scale(error_scale: Array, residuals: Array, min_scale: float) -> Array:
    """Catalogues understate their errors far more often than they overstate them, so the scale is at least 1."""
    return _match_residuals(error_scale, residuals.sum(1), 1.0, 2 * PRIOR_ROWS).clip(min_scale, MAX_ERROR_SCALE)
