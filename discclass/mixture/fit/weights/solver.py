"""Maximum-likelihood weights on fixed likelihoods (equations 7-8), with a proven bound on what is left to gain.

ℒ(w) = Σ_n ln p_n, with p_n = Σ_j w_j L_nj, is concave. With g_j = mean_n(L_nj / p_n), no weights on the simplex
beat w by more than N ln max_j g_j; and with the class totals α held, by more than N ln Σ_k α_k max_{j∈k} g_j.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from discclass.mixture.fit.weights.matrix import LikelihoodMatrix, Slab
from discclass.numerics import Array, normalise

EM_STEPS = 12
STEP_LENGTHS = np.array([1, 0.8, 0.5, 0.2, 0.03, 1e-3])
MAX_SWAPS = 15
MAX_SUPPORT = 3000
DAMPING = 2e-6  # of the Hessian's diagonal, above its rounding in float32


@dataclass(frozen=True)
class Solution:
    weights: Array
    ln_likelihood: float
    bound: float
    iterations: int
    converged: bool


@dataclass(frozen=True)
class FixedTotals:
    """Sets of columns whose weights keep their totals: all of them together, or each class."""

    set_index: Array  # (columns,)
    values: Array  # (sets,): the total of each set

    def sum_by_set(self, values: Array) -> Array:
        return np.bincount(self.set_index, values, len(self.values))

    def rescale(self, weights: Array) -> Array:
        return weights * (self.values / (self.sum_by_set(weights) + 1e-300))[self.set_index]

    def compute_bound(self, gradient: Array, row_count: int) -> float:
        largest = np.zeros(len(self.values))
        np.maximum.at(largest, self.set_index, gradient)
        return max(row_count * float(np.log(self.values @ largest)), 0.0)


def _compute_mixture(weights: Array, slab: Slab, dtype: type) -> Array:
    """p_n, for one set of weights or a stack of them."""
    used = np.flatnonzero(np.atleast_2d(weights).any(0))
    if 2 * len(used) < len(slab.likelihood):
        return weights[..., used].astype(dtype) @ slab.likelihood[used]
    return weights.astype(dtype) @ slab.likelihood


def _compute_gradient(weights: Array, use_float64: bool, slab: Slab) -> Array:
    """Σ_n L_nj / p_n for each column, then Σ_n ln p_n."""
    mixture = _compute_mixture(
        weights if use_float64 else np.where(weights < 1e-15, 0, weights),
        slab,
        np.float64 if use_float64 else np.float32,
    )
    return np.append(np.dot(slab.likelihood, 1 / mixture), np.log(mixture, dtype=float).sum() + slab.ln_scale)


def _compute_hessian(support: Array, weights: Array, slab: Slab) -> Array:
    """Σ_n r rᵀ for r = L_n / p_n on the support, with one more row for Σ_n r, in float64."""
    ratios = slab.likelihood[support]
    likelihood = ratios.astype(float)
    inverse = 1 / (weights[support] @ likelihood)
    ratios *= np.minimum(inverse, 1e12).astype(np.float32)
    return np.vstack([ratios @ ratios.T, likelihood @ inverse])


def _compute_gains(support: Array, ends: Array, slab: Slab) -> Array:
    """The change in ℒ at each step length from one set of weights to another."""
    start, end = ends[:, support] @ slab.likelihood[support].astype(float)
    return np.log(1 + STEP_LENGTHS[:, None] * (end / start - 1) + 1e-300).sum(1)


def _maximise_quadratic(hessian: Array, gradient: Array, start: Array) -> Array:
    """The y ≥ 0 that maximises gradient·d − d·hessian·d / 2, with d = y − start.

    Swapping every wrong sign at once usually ends in a few solves. Where it cycles, Lawson and Hanson's method is used.
    """
    from scipy.linalg import cho_solve, cholesky, solve_triangular

    hessian[np.diag_indices(len(start))] += DAMPING
    target_gradient, is_free = hessian @ start + gradient, np.ones(len(start), bool)
    try:
        for _ in range(MAX_SWAPS):
            y = np.zeros(len(start))
            y[is_free] = cho_solve(
                (cholesky(hessian[np.ix_(is_free, is_free)], check_finite=False), False),
                target_gradient[is_free],
                check_finite=False,
            )
            if not (is_infeasible := np.where(is_free, y < 0, hessian @ y < target_gradient - 1e-12)).any():
                return y
            is_free ^= is_infeasible
        root = cholesky(hessian, check_finite=False)
    except np.linalg.LinAlgError:
        return _maximise_quadratic(hessian + 10 * np.diag(np.abs(hessian.diagonal() - 1) + DAMPING), gradient, start)
    from scipy.optimize import nnls

    return nnls(root, solve_triangular(root, target_gradient, trans="T"), maxiter=30 * len(start))[0]


def _compute_newton_target(matrix: LikelihoodMatrix, totals: FixedTotals, weights: Array, support: Array) -> Array:
    """The non-negative weights on the support that maximise the quadratic model of ℒ / N − Σ_k λ_k Σ_{j∈k} w_j."""
    sums = matrix.sum_slabs(partial(_compute_hessian, support, weights)) / matrix.row_count
    hessian, gradient, set_index = sums[:-1], sums[-1], totals.set_index[support]
    multiplier = np.bincount(set_index, weights[support] * gradient, len(totals.values)) / (totals.values + 1e-300)
    if len(totals.values) > 1:
        hessian += 1e3 * (set_index[:, None] == set_index) / (totals.values[set_index] + 1e-9)
    scale = np.sqrt(hessian.diagonal()) + 1e-9
    target, linear = np.zeros_like(weights), (gradient - multiplier[set_index]) / scale
    target[support] = _maximise_quadratic(hessian / scale / scale[:, None], linear, weights[support] * scale) / scale
    return totals.rescale(target)


def maximise_with_newton(
    matrix: LikelihoodMatrix,
    totals: FixedTotals,
    start: Array,
    gap: float,
    max_steps: int,
    advance: Callable[[int], object],
) -> Solution:
    """A few EM steps, then Newton steps on a working set of columns that grows with the gradient."""

    def compute_gradient(weights: Array, use_float64: bool = False) -> tuple[Array, float]:
        sums = matrix.sum_slabs(partial(_compute_gradient, weights, use_float64))
        return sums[:-1] / matrix.row_count, float(sums[-1])

    weights, use_float64 = totals.rescale(start + 0.01 / len(start)), False
    for step in range(EM_STEPS):
        # Squaring the factor doubles the step, which far from the maximum is safe.
        weights = totals.rescale(
            weights * compute_gradient(weights)[0] ** (2 if 0 < step < EM_STEPS - 1 and step % 2 else 1)
        )
    # A column that explains a row alone holds a weight of 1 / N, so those far below that are set to zero.
    min_weight = max(0.03 / matrix.row_count, np.sort(weights)[-MAX_SUPPORT:][0])
    weights = totals.rescale(
        np.where(
            (weights >= min_weight) | (totals.sum_by_set(weights >= min_weight) == 0)[totals.set_index], weights, 0
        )
    )
    for step in range(max_steps + 1):
        gradient, ln_likelihood = compute_gradient(weights, use_float64)
        if not use_float64 and (
            totals.compute_bound(gradient, matrix.row_count) < max(gap, 3e-5 * matrix.row_count) or step == max_steps
        ):
            use_float64 = True
            gradient, ln_likelihood = compute_gradient(weights, use_float64)
        if (bound := totals.compute_bound(gradient, matrix.row_count)) <= gap or step == max_steps:
            break
        excess = (
            gradient / (totals.sum_by_set(weights * gradient) / (totals.values + 1e-300) + 1e-300)[totals.set_index]
        )
        entering = np.flatnonzero((excess > 1) & (weights == 0) & (totals.values > 0)[totals.set_index])
        entering = entering[np.argsort(-excess[entering])[: 40 + np.count_nonzero(weights) // 4]]
        if excess.max() > 4:
            # Some row has almost no likelihood, and a Newton step could only double it.
            weights[entering] = 1 / matrix.row_count
            weights = totals.rescale(weights * compute_gradient(weights)[0])
        support = np.union1d(np.flatnonzero(weights), entering)
        target = _compute_newton_target(matrix, totals, weights, support)
        gains = matrix.sum_slabs(partial(_compute_gains, support, np.array([weights, target])))
        # Take the longest of the best steps, since near the maximum their gains differ only by rounding.
        length = STEP_LENGTHS[(gains >= gains.max() - 1e-12 * matrix.row_count).argmax()]
        weights = (1 - length) * weights + length * target
        advance(1)
    return Solution(weights, ln_likelihood, bound, step, bound <= gap)


def maximise_with_softmax(
    matrix: LikelihoodMatrix,
    totals: FixedTotals,
    classes: Array,
    start: Array,
    max_steps: int,
    advance: Callable[[int], object],
) -> Solution:
    """Equation 8, by L-BFGS: α = softmax(a) and β = softmax(b) in each class. With n_j = N w_j g_j,

    ∂ℒ/∂a_k = Σ_{j∈k} n_j − N α_k and ∂ℒ/∂b_j = n_j − β_j Σ_{i∈k} n_i.
    """
    from scipy.optimize import minimize

    class_count = classes.max() + 1
    class_totals, alpha_is_fixed = FixedTotals(classes, np.ones(class_count)), len(totals.values) > 1

    def compute_relevances(parameters: Array) -> tuple[Array, Array]:
        a, b = parameters[:class_count], parameters[class_count:]
        alpha = totals.values if alpha_is_fixed else normalise(np.exp(a - a.max()))
        return alpha, class_totals.rescale(np.exp(np.maximum(b - b.max(), -600)))

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        alpha, beta = compute_relevances(parameters)
        sums = matrix.sum_slabs(partial(_compute_gradient, alpha[classes] * beta, True))
        counts = alpha[classes] * beta * sums[:-1]
        class_counts = class_totals.sum_by_set(counts)
        advance(1)
        class_gradient = (class_counts - matrix.row_count * alpha) * (not alpha_is_fixed)
        return -sums[-1], -np.r_[class_gradient, counts - beta * class_counts[classes]]

    start = start + 0.01 / len(start)
    options = {"maxiter": 10 * max_steps, "maxfun": 20 * max_steps, "ftol": 1e-13, "gtol": 1e-4, "maxcor": 30}
    result = minimize(
        compute_loss, np.log(np.r_[class_totals.sum_by_set(start), start]), jac=True, method="L-BFGS-B", options=options
    )
    alpha, beta = compute_relevances(result.x)
    sums = matrix.sum_slabs(partial(_compute_gradient, alpha[classes] * beta, True))
    bound = totals.compute_bound(sums[:-1] / matrix.row_count, matrix.row_count)
    return Solution(alpha[classes] * beta, float(sums[-1]), bound, result.nit, result.status != 1)
