"""The parameters of the mixture components, and their sufficient statistics."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from discclass.numerics import Array
from discclass.records import RowArrays


def get_diagonals(matrices: Array) -> Array:
    """Return a writable (..., D) view of the diagonals of (..., D, D) matrices."""
    return np.einsum("...aa->...a", matrices)


def _is_positive_diagonal(matrices: Array) -> bool:
    diagonals = get_diagonals(matrices)
    return bool(np.count_nonzero(matrices) == np.count_nonzero(diagonals > 0) == diagonals.size)


def invert_covariances(matrices: Array) -> Array:
    """Return the inverses of (K, D, D) covariance matrices."""
    if _is_positive_diagonal(matrices):
        return np.eye(matrices.shape[1]) / get_diagonals(matrices)[:, None]
    inverse = np.linalg.inv(matrices)
    return (inverse + inverse.mT) / 2


def compute_ln_pivots(matrices: Array) -> Array:
    """Return ln of the squared Cholesky diagonals of (K, D, D) matrices, as (K, D). They sum to ln det.

    Raises:
        numpy.linalg.LinAlgError: A matrix is not positive definite.
    """
    if _is_positive_diagonal(matrices):
        return np.log(get_diagonals(matrices))
    return 2 * np.log(get_diagonals(np.linalg.cholesky(matrices)))


@dataclass(frozen=True)
class Components(RowArrays):
    """Within a component the real attributes are normal, and the discrete ones independent and categorical.

    Attributes:
        weight: (K,) mixture weights π.
        mean: (K, D) means μ, in standardised units.
        covariance: (K, D, D) covariances Σ, without measurement errors.
        probability: (K, C) probability of each category.
    """

    weight: Array
    mean: Array
    covariance: Array
    probability: Array

    def __len__(self) -> int:
        return len(self.weight)

    @cached_property
    def precision(self) -> Array:
        """(K, D, D) Σ⁻¹."""
        return invert_covariances(self.covariance)

    @cached_property
    def ln_determinant(self) -> Array:
        """(K,) ln det Σ."""
        return compute_ln_pivots(self.covariance).sum(1)

    def is_positive_definite(self) -> bool:
        try:
            return bool(np.isfinite(self.ln_determinant).all())
        except np.linalg.LinAlgError:
            return False


@dataclass(frozen=True)
class Moments(RowArrays):
    """Sums over rows, weighted by the responsibilities r. A noisy or missing x enters by its expectation.

    Attributes:
        count: (K,) Σ r.
        sampled_count: (K,) Σ r over the uniform sample alone.
        first: (K, D) Σ r x.
        second: (K, D, D) Σ r x xᵀ.
        category_count: (K, C) Σ r over the rows of each category.
    """

    count: Array
    sampled_count: Array
    first: Array
    second: Array
    category_count: Array

    def get_arrays(self) -> tuple[Array, ...]:
        return self.count, self.sampled_count, self.first, self.second, self.category_count

    def __add__(self, other: Moments) -> Moments:
        return Moments(*map(np.add, self.get_arrays(), other.get_arrays(), strict=True))

    def __sub__(self, other: Moments) -> Moments:
        return Moments(*map(np.subtract, self.get_arrays(), other.get_arrays(), strict=True))

    def __mul__(self, factor: float) -> Moments:
        return Moments(*(array * factor for array in self.get_arrays()))

    def compute_norm(self) -> float:
        return float(np.sqrt(sum(np.vdot(array, array) for array in self.get_arrays())))
