"""Colour coordinates of templates, and the selection of a subset that covers them."""

import numpy as np

from discclass.numerics import Array


def compute_colour_coordinates(flux: Array) -> Array:
    """Map `flux` (templates, bands) to ln of each band over the mean band, softened by arcsinh near zero flux.

    Distances are root-mean-square differences, and so are comparable for any number of bands.
    """
    scale = np.maximum(np.abs(flux).mean(1, keepdims=True), 1e-300)
    level = np.arcsinh(flux / scale / 0.04)
    return (level - level.mean(1, keepdims=True)) / np.sqrt(flux.shape[1])


def select_representatives(points: Array, importance: Array, count: int) -> tuple[Array, Array]:
    """Return the indices of at most `count` of `points` (points, dimensions), and each point's nearest among them.

    Each step selects the point with the largest `importance` × squared distance to those already selected.
    """
    columns = np.ascontiguousarray((points - points.mean(0)).T, np.float32)
    importance = (importance / importance.max()).astype(np.float32)
    squares = (columns**2).sum(0)
    distance = np.full(len(points), np.inf, np.float32)
    nearest = np.zeros(len(points), int)
    chosen = [int(importance.argmax())]
    while True:
        latest = chosen[-1]
        to_latest = squares - 2 * columns[:, latest] @ columns + squares[latest]
        to_latest[latest] = -1
        closer = np.flatnonzero(to_latest < distance)
        distance[closer], nearest[closer] = to_latest[closer], len(chosen) - 1
        candidate = int((importance * distance).argmax())
        if len(chosen) == count or distance[candidate] < 2e-6:
            return np.array(chosen), nearest
        chosen.append(candidate)
