"""P(template | class, brightness): its prior from the luminosity functions, and its M step."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.mixture.fit.neighbourhoods import compute_region_shares
from discclass.mixture.settings import Settings
from discclass.numerics import Array, normalise

# Luminosity functions are approximate, so this share of the prior ignores them.
UNIFORM_SHARE = 0.02
# Templates made from labelled rows hold this share of their class's prior, where the labels are many more than this.
LABELLED_SHARE, FEW_LABELS = 0.3, 20.0
# The share of a region's relevance that is learned separately at each brightness.
BY_BRIGHTNESS_SHARE = 0.3
PRIOR_ROWS = 0.5
# A sample may be selected by type, such as white dwarfs. A class's rows count as at most this many in scaling its
# types, and the prior as this many times the square root of the type's share.
MAX_TYPE_ROWS, TYPE_PRIOR_ROWS = 200.0, 10.0


def compute_prior_shares(weight: Array, luminosity_function: Array | None, is_from_labels: Array) -> Array:
    """Return P(template | class, brightness) before the data, as (templates, functions), for one class.

    `luminosity_function` is each template's at each basis function's centre, NaN where it is not used; or None if the
    amplitude prior is no basis.
    """
    counts, shares = weight[:, None], weight[:, None]
    if luminosity_function is not None:
        is_known = np.isfinite(luminosity_function).all(1)
        counts = counts * np.where(is_known[:, None], luminosity_function + 1e-300, 1)
        shares = counts.copy()
        for subset in (is_known & ~is_from_labels, ~is_known):
            shares[subset] = normalise(counts[subset], 0) * weight[subset].sum()
    shares = normalise(np.where(is_from_labels[:, None], 0, shares), 0)
    if is_from_labels.any():
        labelled = np.where(is_from_labels[:, None], counts, 0)
        shares = normalise(labelled + shares * (labelled.sum(0) * (1 / LABELLED_SHARE - 1) + FEW_LABELS), 0)
    if luminosity_function is None:
        return shares
    return (1 - UNIFORM_SHARE) * shares + UNIFORM_SHARE * normalise(1.0 * (weight[:, None] > 0))


@dataclass(frozen=True)
class ClassRelevances:
    settings: Settings
    prior: Array  # (templates, functions)
    type_indices: Array  # (templates,)
    regions: Array | None  # (templates, regions)

    @classmethod
    def from_prior(cls, settings: Settings, prior: Array, types: Array, flux: Array, importance: Array) -> Self:
        regions = compute_region_shares(flux, importance, settings.smoothing) if settings.smoothing else None
        return cls(settings, prior, np.unique(types, return_inverse=True)[1], regions)

    def _compute_excess(self, counts: Array, expected: Array) -> Array:
        """Return the counts over their expectation, pooled over each template's neighbourhood in colour."""
        if self.regions is None:
            return (counts + 1e-9 * expected) / (expected * (1 + 1e-9) + 1e-300)
        return self.regions @ ((self.regions.T @ counts + PRIOR_ROWS) / (self.regions.T @ expected + PRIOR_ROWS))

    def estimate_shares(self, counts: Array) -> Array:
        """Return β = (1 − κ) β_data + κ β_prior at each brightness, from the (templates, functions) counts."""
        kappa, class_counts = self.settings.shrinkage, counts.sum(0) + 1e-9
        template_counts, scale = counts.sum(1), 1 / (1 + class_counts.sum() / MAX_TYPE_ROWS)
        actual, expected = (
            np.bincount(self.type_indices, scale * values) for values in (template_counts, self.prior @ class_counts)
        )
        prior_rows = TYPE_PRIOR_ROWS * np.sqrt(normalise(expected)) + 1e-9
        type_excess = (actual + prior_rows) / (expected + prior_rows)
        prior = normalise(self.prior * type_excess[self.type_indices, None], 0)
        overall = self._compute_excess(template_counts[:, None], (prior @ class_counts)[:, None])
        shares = normalise(kappa * self.prior + (1 - kappa) * prior * overall + 1e-300, 0)
        if counts.shape[1] == 1 or not self.settings.learn_magnitudes:
            return shares
        local = self._compute_excess(counts, shares * class_counts)
        return normalise(shares * (1 - BY_BRIGHTNESS_SHARE + BY_BRIGHTNESS_SHARE * local), 0)
