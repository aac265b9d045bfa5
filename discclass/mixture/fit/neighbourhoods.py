"""Soft regions of colour space, over which relevances are smoothed and corrections vary."""

import numpy as np

from discclass.colours import compute_colour_coordinates, select_representatives
from discclass.numerics import Array, normalise

MAX_REGION_COUNT = 128


def compute_region_shares(flux: Array, importance: Array, length: float, max_count: int = MAX_REGION_COUNT) -> Array:
    """Return each template's share in each region, as (templates, regions). `length` is in ln flux."""
    points = compute_colour_coordinates(flux)
    centres = points[select_representatives(points, importance**0.3, max_count)[0]]
    closeness = (points @ centres.T - 0.5 * (centres**2).sum(1)) / length**2
    return normalise(np.exp(np.maximum(closeness - closeness.max(1, keepdims=True), -100)), 1)
