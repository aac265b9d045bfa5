"""Credible intervals on the relevances: a Laplace approximation in ln w that keeps their correlations."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from discclass.mixture.fit.training import ChunkMapper, TrainingRows, split_into_parts
from discclass.mixture.fit.weights.matrix import build_template_evaluator, iter_slabs
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.model import MixtureModel
from discclass.numerics import Array, compute_beta_interval
from discclass.photometry import PhotometryBatch

# The heaviest templates each have their own direction in ln w; the other templates of a class move together.
MAX_DIRECTION_COUNT = 400
# The information is measured on about this many pairs of row and template, and scaled to the whole sample.
INFORMATION_PAIRS, MIN_INFORMATION_ROWS = 2**23, 1000


@dataclass(frozen=True)
class Intervals:
    """Central 68% intervals, as (2, classes) and (2, templates)."""

    alpha: Array
    beta: Array

    @classmethod
    def from_bounds(cls, model: MixtureModel, alpha: Array, beta: Array) -> Self:
        """Widen the bounds where necessary, so that they contain the model's own values."""
        pairs = ((alpha, model.alpha), (beta, model.beta))
        return cls(*(np.array([np.minimum(ends[0], value), np.maximum(ends[1], value)]) for ends, value in pairs))


def _compute_information(
    evaluator: LikelihoodEvaluator, weights: Array, direction: Array, rows: PhotometryBatch
) -> Array:
    """Return Σ_n s sᵀ, where the score s = ∂ ln p_n / ∂ ln w is the responsibilities less their expectation."""
    from scipy.sparse import csr_array

    pooling = csr_array((weights.astype(np.float32), (direction, np.arange(len(weights)))))
    information = np.zeros((pooling.shape[0],) * 2)
    for slab in iter_slabs(evaluator, False, rows):
        joint = (pooling @ slab.likelihood).astype(float)
        scores = joint / joint.sum(0) - np.bincount(direction, weights)[:, None]
        information += scores @ scores.T
    return information


def compute_laplace_intervals(
    model: MixtureModel, training: TrainingRows, prior_rows: Array | None, alpha_is_free: bool, mapper: ChunkMapper
) -> Intervals:
    """Under α ~ Dirichlet(1), and a Dirichlet prior on each class's β worth `prior_rows`; None holds β fixed."""
    weights, class_count, row_count = model.weights, len(model.alpha), training.row_count
    heaviest = np.argsort(-weights, kind="stable")[: MAX_DIRECTION_COUNT * (prior_rows is not None)]
    heaviest = heaviest[weights[heaviest] > 1e-3 / row_count]
    direction = model.classes.copy()
    direction[heaviest] = class_count + np.arange(len(heaviest))
    direction_class = np.r_[np.arange(class_count), model.classes[heaviest]]
    beta = np.bincount(direction, model.beta)
    pooled = beta * model.alpha[direction_class]
    rows = training.in_memory_sample[: max(MIN_INFORMATION_ROWS, INFORMATION_PAIRS // len(weights))]
    evaluator = build_template_evaluator(model, training.is_correlated, 1)
    information = mapper.compute_chunks(
        partial(_compute_information, evaluator, weights, direction), split_into_parts(rows)
    )
    precision = sum(information, np.zeros(1)) * row_count / len(rows)

    # Jacobians of ln α and ln β. A Dirichlet of total A adds A Σ_i p_i ∇ln p_i ∇ln p_iᵀ.
    within_class = (direction_class == np.arange(class_count)[:, None]) * beta
    alpha_jacobian, beta_jacobian = within_class - pooled, np.eye(len(beta)) - within_class[direction_class]
    precision += (class_count if alpha_is_free else 1e3 * row_count) * (alpha_jacobian.T * model.alpha) @ alpha_jacobian
    strength = np.zeros(class_count) if prior_rows is None else prior_rows
    precision += (beta_jacobian.T * (strength[direction_class] * beta)) @ beta_jacobian
    # Scaling every weight alike changes nothing, and nor does moving a weight of zero.
    covariance = np.linalg.inv(precision + row_count * np.outer(pooled, pooled) + 1e-6 * np.eye(len(beta)))
    alpha_variance, beta_variance = (
        np.vecdot(matrix @ covariance, matrix) for matrix in (alpha_jacobian, beta_jacobian)
    )

    alpha_bounds, beta_bounds = np.array([model.alpha] * 2), np.array([model.beta] * 2)
    if alpha_is_free:
        alpha_bounds = compute_beta_interval(model.alpha, model.alpha**2 * alpha_variance, row_count)
    if prior_rows is not None:
        # The templates that share a direction also vary within it, as the prior allows.
        share = model.beta / (beta[direction] + 1e-300)
        within_variance = beta[direction] ** 2 * share * (1 - share) / (strength[model.classes] * beta[direction] + 1)
        variance = model.beta**2 * beta_variance[direction] + within_variance
        beta_bounds = compute_beta_interval(model.beta, variance, row_count * model.alpha[model.classes])
    return Intervals.from_bounds(model, alpha_bounds, beta_bounds)
