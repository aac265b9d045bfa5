"""The E step: sums over the rows, from which the M step updates every parameter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Self

import numpy as np

from discclass.mixture.likelihood.evaluator import Evaluation, LikelihoodEvaluator
from discclass.mixture.likelihood.group import EvaluatedBlock, GroupEvaluator, GroupRows
from discclass.mixture.model import MixtureModel
from discclass.mixture.priors import BasisPrior
from discclass.numerics import Array, iter_slices, log_sum_exp, safe_log
from discclass.photometry import PhotometryBatch
from discclass.records import Sums, get_class_indices

MIN_RESPONSIBILITY = 1e-6
# Residuals are taken about the best amplitude, which says little once its relative error exceeds this.
MAX_RESIDUAL_WIDTH = 0.25
MAX_STORED_PAIRS = 2**22  # where every template is evaluated


@dataclass(frozen=True)
class RequiredStatistics:
    """The costly sums that a fit needs."""

    residuals: bool = True
    amplitudes: bool = False


@dataclass
class Statistics(Sums):
    row_count: float  # of the uniform sample
    ln_likelihood: float
    outlier_count: float
    counts: Array  # (templates, functions): rows explained, with labelled rows fixed to their class
    population: Array  # (classes, functions): the same for the uniform sample, ignoring labels
    flux_gradient: Array  # (templates, bands): ∂ ln L / ∂ ln T
    flux_curvature: Array  # (templates, bands): its Gauss-Newton curvature
    # (2, 2, classes, bands): for the tolerance and for the errors, the squared residuals and their expectation
    residuals: Array
    amplitude_moments: Array  # (classes, 4): sums of 1, c, ln c and ln² c
    features: list[Array]  # for each feature
    two_kind_models: list[Array]  # for the size and the astrometry
    kind_counts: list[Array]  # for the same: the (groups, 2) rows of each kind

    @classmethod
    def create_empty(cls, model: MixtureModel) -> Self:
        function_count = model.amplitude.mix.shape[1] if isinstance(model.amplitude, BasisPrior) else 1
        class_count, band_count = model.tolerance.shape
        counts, population = (np.zeros((length, function_count)) for length in (len(model.beta), class_count))
        gradient, curvature = np.zeros((2, *model.flux.shape))
        residuals, moments = np.zeros((2, 2, class_count, band_count)), np.zeros((class_count, 4))
        return cls(0, 0, 0, counts, population, gradient, curvature, residuals, moments, [], [], [])


class GroupSums:
    """Sums over the pairs of one group, kept for each node of its hierarchy. r is a pair's responsibility."""

    def __init__(self, group: GroupEvaluator, rows: GroupRows, photometry: PhotometryBatch) -> None:
        model, self.group, self.rows = group.model, group, rows
        self.integrals = rows.integrals.values if rows.integrals and isinstance(model.amplitude, BasisPrior) else None
        function_count, band_count = 1 if self.integrals is None else self.integrals.shape[1], len(group.tolerance)
        # Σ r / β for each basis function: with labels applied, and ignoring them.
        self.weight_gradient = [np.zeros((2, len(level), function_count)) for level in group.levels]
        # A t weighs a pair by ω = (ν + d) / M. These are Σ r ω ĉ^p x^(2−p) / V for p = 0, 1, 2: whole, then times the
        # tolerance's share of V. The squared residual (x − ĉT)² / V follows from them.
        self.moments = [np.zeros((3, len(level), 2 * band_count)) for level in group.levels]
        self.expected, self.amplitude_moments = np.zeros(2 * band_count), np.zeros(4)
        self.inverse_variance = 1 / (
            photometry.variance * model.error_scale**2 + (group.tolerance * photometry.flux) ** 2
        )
        signal = self.inverse_variance * photometry.flux**2
        shares = np.hstack([np.ones_like(signal), signal * group.tolerance**2])
        unit = rows.weighted.unit[:, None]
        powers = signal, self.inverse_variance * photometry.flux * unit, self.inverse_variance * unit**2
        self.row_moments = np.stack([np.tile(values, 2) * shares for values in powers])
        # A free amplitude absorbs part of each residual.
        leverage = signal / (signal.sum(1, keepdims=True) + 1e-300) if model.amplitude else 0
        self.row_expected = np.tile((1 - leverage) * photometry.present, 2) * shares

    def add_counts(self, evaluated: EvaluatedBlock, scales: Array) -> None:
        """Each row of `scales` turns the block's terms into responsibilities."""
        block, values = evaluated.block, evaluated.terms.values
        target = self.weight_gradient[evaluated.depth][: len(scales), evaluated.nodes]
        if self.integrals is None or block.mix is None:
            target += (scales @ values.T / (block.beta + 1e-300))[..., None]
        else:
            integrals = self.integrals.take(block.row_indices, 0)
            target += (values / (block.mix @ integrals.T + np.float32(1e-30))) @ (scales[..., None] * integrals)

    def add_amplitudes(self, evaluated: EvaluatedBlock, scale: Array) -> None:
        projection, level = evaluated.block.projection, self.group.levels[evaluated.depth]
        # Near zero this is about the posterior mean, and it is never zero.
        brightness = (
            np.sqrt(np.maximum(projection.amplitude, 0) ** 2 + 0.5 / projection.precision) * evaluated.block.rows.unit
        )
        # A cluster's templates differ in their own normalisation, so take the moments of that with the weights β.
        weights, ln_scale = self.group.levels[-1].beta + 1e-30, np.log(self.group.brightness)
        starts = level.starts[evaluated.nodes.start : evaluated.nodes.stop + 1]
        powers = np.array([np.ones_like(ln_scale), np.exp(-ln_scale), ln_scale, ln_scale**2]) * weights
        sums = np.add.reduceat(powers[:, : starts[-1]], starts[:-1], axis=1)
        _, inverse, first, second = (sums / sums[0])[..., None]
        u, responsibility = np.log(brightness), evaluated.terms.values * scale
        moments = 1, brightness * inverse, u - first, u * (u - 2 * first) + second
        self.amplitude_moments += [(responsibility * moment).sum() for moment in moments]

    def add_residuals(self, evaluated: EvaluatedBlock, scale: Array) -> None:
        block, noise, indices = evaluated.block, self.group.noise, evaluated.block.row_indices
        if self.rows.integrals:
            scale = scale * (self.rows.integrals.fit.relative_width[indices] < MAX_RESIDUAL_WIDTH)
        if not scale.any():
            return
        weights = np.multiply(evaluated.terms.values, scale, dtype=block.positive_misfit.dtype)
        self.expected += weights.sum(0) @ self.row_expected.take(indices, 0)
        if noise.has_heavy_tails:
            weights *= (noise.dof + block.rows.band_count - bool(self.group.model.amplitude)).astype(weights.dtype)
            weights /= block.positive_misfit
        amplitude, variance = block.projection.amplitude.clip(0, np.inf), self.group.levels[evaluated.depth].variance
        row_moments = self.row_moments.take(indices, 1).astype(weights.dtype, copy=False)
        for target, row_moment in zip(self.moments[evaluated.depth][:, evaluated.nodes], row_moments, strict=True):
            if variance is None:
                target += weights @ row_moment
            else:
                # Template noise lowers the weight of each band.
                noise_ratio = variance[evaluated.nodes, None] * self.inverse_variance[indices]
                damping = 1 / (1 + noise_ratio * ((block.projection.amplitude * block.rows.unit) ** 2)[..., None])
                target += np.einsum("jn,jnb,nb->jb", weights, np.tile(damping, 2), row_moment)
            weights *= amplitude

    def add_to(self, statistics: Statistics, class_index: int, has_labels: bool) -> None:
        """Share each cluster's sums among its templates, in proportion to their weights."""
        group, templates = self.group, self.group.levels[-1]
        weights = templates.beta[:, None] if self.integrals is None or templates.mix is None else templates.mix
        band_count, squares = templates.flux.shape[1], np.zeros_like(self.expected)
        for level, gradient, moments in zip(group.levels, self.weight_gradient, self.moments, strict=True):
            owner, flux = np.repeat(np.arange(len(level)), np.diff(level.starts)), np.tile(level.flux, 2)
            statistics.counts[group.members] += gradient[0, owner] * weights
            statistics.population[class_index] += (gradient[int(has_labels), owner] * weights).sum(0)
            overlap, curvature = moments[1] * flux, moments[2] * flux**2
            squares += (moments[0] - 2 * overlap + curvature).sum(0)
            share = ((templates.beta + 1e-30) / (level.beta + 1e-30 * np.diff(level.starts))[owner])[:, None]
            statistics.flux_gradient[group.members] += (overlap - curvature)[owner, :band_count] * share
            statistics.flux_curvature[group.members] += curvature[owner, :band_count] * share
        whole, of_tolerance = np.split(np.array([squares, self.expected]), 2, axis=1)
        statistics.residuals[:, :, class_index] += [of_tolerance, whole - of_tolerance]
        statistics.amplitude_moments[class_index] += self.amplitude_moments


class Responsibilities:
    """The posterior of each group for each row, under a (classes, rows) ln prior."""

    def __init__(self, evaluation: Evaluation, ln_prior: Array) -> None:
        model = evaluation.evaluator.model
        self.ln_evidence = log_sum_exp(ln_prior + evaluation.compute_ln_likelihood(), 0)
        ln_weight = ln_prior - self.ln_evidence
        self.explained = np.exp(ln_weight[model.group_classes] + evaluation.ln_explained)  # (groups, rows)
        self.unexplained = model.group_shares.T @ np.exp(ln_weight + evaluation.factors.ln_background)


def get_ln_label_mask(model: MixtureModel, rows: PhotometryBatch) -> Array:
    """Return (classes, rows): 0 where a row may be of a class, and −∞ where its label says otherwise."""
    label = get_class_indices(rows.label, model.class_names, len(rows))
    return np.where((label < 0) | (label == np.arange(len(model.alpha))[:, None]), 0, -np.inf)


def _evaluate_and_store(
    evaluator: LikelihoodEvaluator, rows: PhotometryBatch
) -> tuple[Evaluation, list[list[EvaluatedBlock]]]:
    evaluation = evaluator.prepare_rows(rows)
    return evaluation, [list(evaluation.iter_blocks(index)) for index in range(len(evaluator.groups))]


def _sum_blocks(
    evaluation: Evaluation,
    blocks: list[list[EvaluatedBlock]],
    rows: PhotometryBatch,
    weights: Array,
    required: RequiredStatistics,
) -> Statistics:
    """`weights` is (1 or 2, groups, rows): each group's responsibility with labels applied, then ignoring them."""
    evaluator, statistics = evaluation.evaluator, Statistics.create_empty(evaluation.evaluator.model)
    weights = np.where(np.abs(weights) > MIN_RESPONSIBILITY, weights, 0)
    for index, group in enumerate(evaluator.groups):
        sums = GroupSums(group, evaluation.rows[index], rows)
        for evaluated in blocks[index]:
            indices = evaluated.block.row_indices
            ln_scale = (evaluated.terms.ln_scale - evaluation.ln_sum[index, indices]).clip(-700, 60)
            scales = weights[:, index, indices] * np.exp(ln_scale)
            scales = np.where(np.abs(scales) > 1e-12, scales, 0).astype(np.float32)
            sums.add_counts(evaluated, scales)
            if required.amplitudes:
                sums.add_amplitudes(evaluated, scales[0])
            if required.residuals:
                sums.add_residuals(evaluated, scales[0])
        sums.add_to(statistics, evaluator.model.group_classes[index], len(weights) > 1)
    return statistics


def _sum_batches(
    compute: Callable[[PhotometryBatch], Statistics], evaluator: LikelihoodEvaluator, rows: PhotometryBatch
) -> Statistics:
    """A batch's blocks are held until its responsibilities are known, so limit the batch where they are large."""
    model = evaluator.model
    stored_templates = sum(len(group.levels[0]) for group in evaluator.groups)
    if not isinstance(model.amplitude, BasisPrior) or model.error.any():
        stored_templates = max(stored_templates, len(model.beta) // 4)
    batches = iter_slices(len(rows), max(16, MAX_STORED_PAIRS // stored_templates))
    return reduce(add, (compute(rows[batch]) for batch in batches))


def compute_statistics(
    evaluator: LikelihoodEvaluator, required: RequiredStatistics, rows: PhotometryBatch
) -> Statistics:
    """Return the sums for the likelihood of the rows and their labels."""
    model = evaluator.model

    def compute(batch: PhotometryBatch) -> Statistics:
        evaluation, blocks = _evaluate_and_store(evaluator, batch)
        ln_alpha, ln_mask = safe_log(model.alpha)[:, None], get_ln_label_mask(model, batch)
        is_sampled = np.ones(len(batch)) if batch.sampled is None else batch.sampled.astype(float)
        labelled = unlabelled = Responsibilities(evaluation, ln_alpha)
        weights = [labelled.explained]
        if ln_mask.any():
            labelled = Responsibilities(evaluation, np.maximum(ln_alpha, -50) + ln_mask)
            weights = [labelled.explained, unlabelled.explained * is_sampled]
        statistics = _sum_blocks(evaluation, blocks, batch, np.array(weights), required)
        statistics.row_count, statistics.ln_likelihood = is_sampled.sum(), float(is_sampled @ unlabelled.ln_evidence)
        statistics.outlier_count = float(is_sampled @ unlabelled.unexplained.sum(0))
        _add_measurement_statistics(statistics, evaluation, batch, labelled.explained + labelled.unexplained)
        return statistics

    return _sum_batches(compute, evaluator, rows) if len(rows) else _compute_for_no_rows(model, rows)


def _add_measurement_statistics(
    statistics: Statistics, evaluation: Evaluation, rows: PhotometryBatch, membership: Array
) -> None:
    """Add the sums for features, size and astrometry, from each row's (groups, rows) membership."""
    model, factors = evaluation.evaluator.model, evaluation.factors
    class_membership = (model.group_shares > 0) @ membership
    for feature, values in zip(model.features, rows.features, strict=False):
        statistics.features.append(feature.compute_statistics(values, factors.ln_brightness, class_membership))
    for (part, kind_shares), density in zip(model.get_two_kind_models(), factors.kind_densities, strict=True):
        by_kind = (membership / (kind_shares @ density))[:, None] * kind_shares[..., None] * density
        statistics.two_kind_models.append(part.compute_statistics(rows, factors.ln_brightness, by_kind.sum(0)))
        statistics.kind_counts.append(by_kind.sum(2))


def _compute_for_no_rows(model: MixtureModel, rows: PhotometryBatch) -> Statistics:
    statistics = Statistics.create_empty(model)
    statistics.features, parts = [np.zeros(1)] * len(model.features), model.get_two_kind_models()
    statistics.two_kind_models = statistics.kind_counts = [np.zeros(1)] * len(parts)
    return statistics


def compute_conditional_statistics(
    evaluator: LikelihoodEvaluator, get_label_rates: Callable[[Array], tuple[Array, Array]], rows: PhotometryBatch
) -> Statistics:
    """Return the sums for Σ ln P(label | x): `counts` is its gradient in ln w, and `flux_gradient` in ln T.

    From the rows' ln brightness, `get_label_rates` gives ln of the rate at which each class is labelled, and a weight.
    """

    def compute(batch: PhotometryBatch) -> Statistics:
        evaluation, blocks = _evaluate_and_store(evaluator, batch)
        ln_rates, row_weight = get_label_rates(evaluation.factors.ln_brightness)
        ln_prior = (np.log(evaluator.model.alpha + 1e-20) + ln_rates).T
        unlabelled = Responsibilities(evaluation, ln_prior)
        labelled = Responsibilities(evaluation, ln_prior + get_ln_label_mask(evaluator.model, batch))
        weights = (labelled.explained - unlabelled.explained) * row_weight
        statistics = _sum_blocks(evaluation, blocks, batch, weights[None], RequiredStatistics())
        statistics.ln_likelihood = float(row_weight @ (labelled.ln_evidence - unlabelled.ln_evidence))
        return statistics

    return _sum_batches(compute, evaluator, rows)
