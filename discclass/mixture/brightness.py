"""One number for the brightness of a source, and tables that vary smoothly with it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, PhotometryBatch

MAX_KNOT_COUNT = 32


@dataclass(frozen=True)
class Brightness:
    """A weighted mean of the fluxes, with most weight on the bands that the catalogue measures best.

    Its natural logarithm is written u.
    """

    weights: Array  # (bands,), summing to 1
    typical: Array  # (bands,): the fluxes of a typical source of brightness 1

    @classmethod
    def from_rows(cls, rows: PhotometryBatch) -> Self:
        level = np.maximum(np.abs(rows.flux), np.sqrt(rows.variance))
        measured = np.ma.array(level, mask=~rows.present)
        weights = np.ma.median(measured / (rows.variance + (0.05 * level) ** 2), axis=0).filled(0)
        weights *= rows.present.mean(0)
        typical = np.ma.median(measured, axis=0).filled(0)
        return cls(weights / weights.sum(), typical * weights.sum() / (weights @ typical))

    def compute_for_templates(self, flux: Array) -> Array:
        """Return the brightness of templates whose `flux` is (templates, bands). It is always positive."""
        return np.maximum(np.abs(flux) @ self.weights, 1e-8 * np.abs(flux).max(1) + 1e-300)

    def compute_for_rows(self, rows: PhotometryBatch) -> Array:
        """Return each row's ln brightness, no lower than its noise. Missing bands are assumed typical."""
        present = rows.present
        noise = np.sqrt(np.where(present, rows.variance, 0) @ self.weights**2)
        present_share = present @ (self.weights * self.typical)
        return np.log((np.maximum(rows.flux @ self.weights, noise) + 1e-150) / (present_share + 1e-150))


def choose_knots(ln_brightness: Array) -> Array:
    """Return values of ln brightness, about a magnitude apart, that span the rows."""
    low, high = np.quantile(ln_brightness, [0.002, 0.998])
    return np.linspace(low, high + 1e-6, min(2 + int((high - low) / LN_FLUX_PER_MAG), MAX_KNOT_COUNT))


def compute_knot_weights(knots: Array, ln_brightness: Array) -> Array:
    """Return the (rows, knots) weights of linear interpolation. Beyond the knots, the outermost one applies."""
    position = np.interp(ln_brightness, knots, np.arange(len(knots)))
    return np.maximum(1 - np.abs(position[:, None] - np.arange(len(knots))), 0)


def estimate_shares(counts: Array, prior: Array, prior_rows: float) -> Array:
    """Turn (knots, components) `counts` into shares for each knot.

    A knot with few rows follows its neighbours, and they follow `prior`; each counts as `prior_rows` rows.
    """
    indices = np.arange(len(counts))
    pooled = np.exp(-np.abs(indices[:, None] - indices)) @ counts + prior_rows * prior
    shares = counts + prior_rows * pooled / pooled.sum(1, keepdims=True)
    return shares / shares.sum(1, keepdims=True)
