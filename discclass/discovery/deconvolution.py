"""Gaussian densities and moments of rows with measurement errors.

For a row with error covariance V, let P = (Σ + V)⁻¹ on the observed attributes and 0 elsewhere, and q = P (x − μ).
The true values have mean μ + Σ q and covariance Σ − Σ P Σ, so a component needs only Σ r q and Σ r (q qᵀ − P).
"""

from collections.abc import Iterator

import numpy as np

from discclass.discovery.components import Components, get_diagonals
from discclass.discovery.likelihood import LN_TWO_PI, MomentFunction, uncentre_moments
from discclass.discovery.prior import DIAGONAL_JITTER
from discclass.numerics import Array, invert_symmetric, iter_slices

BATCH_VALUE_COUNT = 2**16  # matrix elements in one LAPACK call, which then stay in the processor's cache
MIN_RESPONSIBILITY = 1e-4  # a (component, row) pair below this is not worth a matrix inverse


def _compute_true_moments(
    components: Components, responsibility: Array, gradient: Array, curvature: Array
) -> tuple[Array, Array]:
    """Return the first and second moments from `gradient` Σ r q, (K, D), and `curvature` Σ r (q qᵀ − P), (K, D, D)."""
    covariance, count = components.covariance, responsibility.sum(1)
    scatter = count[:, None, None] * covariance + covariance @ curvature @ covariance
    return uncentre_moments(components.mean, count, np.matvec(covariance, gradient), scatter)


def _pad_noise(noise: Array, is_present: Array) -> tuple[Array, Array]:
    """Return `noise` with the identity in place of missing attributes, and the mask of observed pairs: (N, D, D)."""
    pair_mask = is_present[:, :, None] & is_present[:, None]
    padded = np.where(pair_mask, noise, 0)
    diagonals = get_diagonals(padded)
    diagonals += DIAGONAL_JITTER * diagonals + ~is_present
    return padded, pair_mask


class SweepEvaluator:
    """For few attributes. It inverts every Σ + V with elementwise operations on (D, D, K, N) arrays."""

    def __init__(self, real: Array, noise: Array) -> None:
        is_present = np.isfinite(real)
        self.values, self.normalisation = np.nan_to_num(real.T)[:, None], LN_TWO_PI * is_present.sum(1)
        self.noise, pair_mask = (
            np.ascontiguousarray(array.transpose(1, 2, 0))[:, :, None] for array in _pad_noise(noise, is_present)
        )
        self.pair_mask = None if is_present.all() else pair_mask

    def evaluate(self, components: Components, _candidates: Array | None) -> tuple[Array, MomentFunction]:
        covariance = np.ascontiguousarray(components.covariance.transpose(1, 2, 0))[..., None]
        if self.pair_mask is not None:
            covariance = covariance * self.pair_mask
        precision, ln_determinant = invert_symmetric(self.noise + covariance)
        if self.pair_mask is not None:
            precision *= self.pair_mask
        residual = self.values - np.ascontiguousarray(components.mean.T)[..., None]
        q = np.einsum("abkn,bkn->akn", precision, residual)
        ln_density = -0.5 * (np.einsum("akn,akn->kn", q, residual) + ln_determinant + self.normalisation)

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            weighted = (q * responsibility).transpose(1, 0, 2)
            curvature = weighted @ q.transpose(1, 2, 0) - np.vecdot(precision, responsibility).transpose(2, 0, 1)
            return _compute_true_moments(components, responsibility, weighted.sum(2), curvature)

        return ln_density, sum_moments


class CholeskyEvaluator:
    """For many attributes, where each (component, row) pair costs D³ and few pairs have any responsibility.

    It factorises Σ + V only for the candidate pairs, and inverts it only for pairs above MIN_RESPONSIBILITY.
    """

    def __init__(self, real: Array, noise: Array) -> None:
        self.is_present, self.values = np.isfinite(real), np.nan_to_num(real)
        self.noise, pair_mask = _pad_noise(noise, self.is_present)
        self.pair_mask = None if self.is_present.all() else pair_mask

    def _iter_pairs(self, components: Components, is_selected: Array) -> Iterator[tuple[Array, Array, Array, Array]]:
        """Yield batches of the (K, N) pairs selected: component indices, row indices, x − μ and Σ + V."""
        pairs = np.argwhere(is_selected)
        for batch in iter_slices(len(pairs), max(1, BATCH_VALUE_COUNT // self.noise[0].size)):
            component, row = pairs[batch].T
            total = components.covariance[component]
            if self.pair_mask is not None:
                total *= self.pair_mask[row]
            total += self.noise[row]
            yield component, row, (self.values[row] - components.mean[component]) * self.is_present[row], total

    def evaluate(self, components: Components, candidates: Array | None) -> tuple[Array, MomentFunction]:
        size = self.values.shape[1]
        deviance = np.full((len(components), len(self.values)), np.inf)
        is_selected = np.ones(deviance.shape, bool) if candidates is None else candidates
        for component, row, residual, total in self._iter_pairs(components, is_selected):
            # The last row of the Cholesky factor of [[Σ + V, d], [dᵀ, large]] is L⁻¹ d, which saves a solve.
            bordered = np.empty((len(row), size + 1, size + 1))
            bordered[:, :size, :size], bordered[:, size, size] = total, np.finfo(float).max
            bordered[:, size, :size] = bordered[:, :size, size] = residual
            factor = np.linalg.cholesky(bordered)
            whitened = factor[:, size, :size]
            deviance[component, row] = np.vecdot(whitened, whitened) + 2 * np.log(get_diagonals(factor)[:, :size]).sum(
                1
            )

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            gradient, curvature = np.zeros_like(components.mean), np.zeros_like(components.covariance)
            for component, row, residual, total in self._iter_pairs(components, responsibility > MIN_RESPONSIBILITY):
                precision = np.linalg.inv(total)
                if self.pair_mask is not None:
                    precision *= self.pair_mask[row]
                q = np.matvec(precision, residual)
                used = np.unique(component)
                weights = (used[:, None] == component) * responsibility[component, row]
                gradient[used] += weights @ q
                curvature[used] += (weights[:, None] * q.T) @ q - np.tensordot(weights, precision, 1)
            return _compute_true_moments(components, responsibility, gradient, curvature)

        return -0.5 * (deviance + LN_TWO_PI * self.is_present.sum(1)), sum_moments


class DiagonalNoiseEvaluator:
    """For diagonal Σ and independent errors, where P is diagonal. It costs K D a row."""

    def __init__(self, real: Array, noise: Array) -> None:
        self.is_present, self.values = np.isfinite(real.T), np.nan_to_num(real.T)
        self.noise = np.where(self.is_present, get_diagonals(noise).T, 0)

    def evaluate(self, components: Components, _candidates: Array | None) -> tuple[Array, MomentFunction]:
        total = get_diagonals(components.covariance)[:, :, None] + self.noise  # (K, D, N)
        precision, residual = self.is_present / total, self.values - components.mean[:, :, None]
        q = precision * residual
        ln_density = -0.5 * (q * residual + (np.log(total) + LN_TWO_PI) * self.is_present).sum(1)

        def sum_moments(responsibility: Array) -> tuple[Array, Array]:
            curvature = np.matvec(q**2 - precision, responsibility)[:, None] * np.eye(len(self.values))
            return _compute_true_moments(components, responsibility, np.matvec(q, responsibility), curvature)

        return ln_density, sum_moments
