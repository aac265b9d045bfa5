"""Merging many weighted spectra into few templates, each with one luminosity function."""

import numpy as np

from discclass.numerics import Array

# A cell's priority is weight^WEIGHT_EXPONENT × variance. Below 1, rare kinds of source keep templates of their own.
WEIGHT_EXPONENT = 0.55
MAX_DIMENSION_COUNT = 14
FAINT_SLOPE_RANGE, BRIGHT_SLOPE_RANGE = (-4.0, 1.5), (0.3, 5.0)


def sum_by_cell(values: Array, cell_index: Array) -> Array:
    """Sum the rows of `values` (points, columns) that share a `cell_index`, giving shape (cells, columns)."""
    return np.transpose([np.bincount(cell_index, column) for column in values.T])


def _project_on_principal_axes(points: Array) -> Array:
    sample = points[:: len(points) // 2000 + 1]
    axes = np.linalg.svd(sample - sample.mean(0), full_matrices=False).Vh[:MAX_DIMENSION_COUNT]
    return np.ascontiguousarray(axes @ points.T, np.float32)


def _bisect_cells(columns: Array, weight: Array, sizes: Array) -> tuple[Array, Array]:
    """Cut cells through their mean, across their principal axis.

    `columns` (dimensions, points) holds consecutive cells of `sizes` points. Returns the side of each point, and
    each cell's weighted variance, summed over dimensions.
    """
    starts = np.cumsum(sizes) - sizes
    weight = (weight / np.repeat(np.add.reduceat(weight, starts), sizes)).astype(np.float32)
    residual = columns - np.repeat(np.add.reduceat(columns * weight, starts, 1), sizes, 1)
    weighted = residual * weight
    variance = np.add.reduceat(weighted * residual, starts, 1)
    projection = residual[np.repeat(variance.argmax(0), sizes), np.arange(len(weight))]
    for _ in range(2):  # power iteration
        axis = np.add.reduceat(weighted * np.sign(projection), starts, 1)
        projection = np.einsum("dn,dn->n", residual, np.repeat(axis, sizes, 1))
    return projection > 0, variance.sum(0)


def partition_points(points: Array, weight: Array, group: Array, max_count: int, resolution: float) -> Array:
    """Divide points into cells by repeated bisection, and return the cell index of each point.

    Args:
        points: coordinates, with shape (points, dimensions).
        weight: the positive weight of each point.
        group: consecutive integers from 0. Points of different groups never share a cell.
        max_count: the largest number of cells, unless there are more groups.
        resolution: a cell with a smaller root-mean-square radius is not divided.
    """
    columns, cell_index = _project_on_principal_axes(points), group.copy()
    side, priority = np.zeros(len(points), bool), np.zeros(group.max() + 1)
    members = np.arange(len(points))  # of the cells that changed
    while True:
        members = members[np.argsort(cell_index[members], kind="stable")]
        changed, sizes = np.unique_counts(cell_index[members])
        side[members], variance = _bisect_cells(columns[:, members], weight[members], sizes)
        starts = np.cumsum(sizes) - sizes
        upper_sizes = np.add.reduceat(side[members], starts, dtype=int)
        is_divisible = (variance > resolution**2) & (upper_sizes > 0) & (upper_sizes < sizes)
        priority[changed] = is_divisible * variance * np.add.reduceat(weight[members], starts) ** WEIGHT_EXPONENT
        cell_count = len(priority)
        split_count = min(max_count - cell_count, cell_count // 2 + 1, np.count_nonzero(priority))
        if split_count <= 0:
            return cell_index
        new_index = np.zeros(cell_count, int)
        new_index[np.argsort(-priority, kind="stable")[:split_count]] = cell_count + np.arange(split_count)
        members = np.flatnonzero(new_index[cell_index])
        moved = members[side[members]]
        cell_index[moved] = new_index[cell_index[moved]]
        priority = np.r_[priority, np.zeros(split_count)]


def fit_double_power_laws(ln_flux: Array, counts: Array) -> Array:
    """Fit counts = norm / (x^faint + x^bright), with x = flux / knee, to each row of `counts` (templates, fluxes).

    Each fit is most accurate where its template is the largest fraction of all counts, and preserves the sum of
    those fractions. Returns ln knee, faint, bright and ln norm, with shape (templates, 4).
    """
    total = counts.sum(0) + 1e-300
    fraction = counts / total + 1e-300
    relative_fraction = np.maximum(fraction / fraction.max(1, keepdims=True), 1e-9)
    target = np.log(relative_fraction * fraction.max(1, keepdims=True)) + np.log(total)
    weight = relative_fraction**0.6
    peak = fraction.argmax(1)
    slope = -np.gradient(np.log(total), ln_flux)[peak]
    parameters = np.c_[ln_flux[peak], slope - 0.5, slope + 0.8, target[np.arange(len(peak)), peak] + np.log(2)]
    lower, upper = np.transpose(
        [(ln_flux.min() - 2, ln_flux.max() + 2), FAINT_SLOPE_RANGE, BRIGHT_SLOPE_RANGE, (-np.inf, np.inf)]
    )

    def evaluate_model(parameters: Array) -> tuple[Array, Array]:
        ln_knee, faint, bright, ln_norm = parameters.T[:, :, None]
        ln_x = ln_flux - ln_knee
        ln_denominator = np.logaddexp(faint * ln_x, bright * ln_x)
        part = np.exp(faint * ln_x - ln_denominator)
        derivatives = [part * faint + (1 - part) * bright, -part * ln_x, (part - 1) * ln_x, np.ones_like(ln_x)]
        return ln_norm - ln_denominator, np.stack(derivatives, 1)

    for damping in np.geomspace(1, 0.002, 14):  # damped Gauss-Newton
        model, jacobian = evaluate_model(parameters)
        weighted = jacobian * weight[:, None]
        hessian = weighted @ jacobian.swapaxes(1, 2) + damping * np.eye(4)
        step = np.linalg.solve(hessian, weighted @ (target - model)[:, :, None])[:, :, 0]
        parameters = np.clip(parameters + step / np.maximum(np.abs(step).max(1, keepdims=True) / 1.5, 1), lower, upper)
    fitted_fraction = np.exp(evaluate_model(parameters)[0] - np.log(total))
    parameters[:, 3] += np.log(fraction.sum(1) / fitted_fraction.sum(1))
    return parameters
