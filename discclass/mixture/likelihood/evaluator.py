"""The one likelihood engine, which `fit` and `classify` share.

For a batch of rows, `LikelihoodEvaluator.prepare_rows` applies each class's noise (projection.py). A group is the
templates of one class that share a model of size and astrometry; usually it is the whole class. For each group,
`Evaluation.iter_blocks` then chooses how to integrate each row's amplitude (selection.py), walks the template
hierarchy (group.py), and sums the terms of equation 3. `Evaluation.compute_ln_likelihood` adds the background.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from discclass.mixture.likelihood.group import Descent, EvaluatedBlock, GroupEvaluator, GroupRows
from discclass.mixture.likelihood.hierarchy import cluster_templates
from discclass.mixture.model import MixtureModel, RowFactors
from discclass.numerics import Array, log_sum_exp_by_index, safe_log
from discclass.photometry import PhotometryBatch

PRUNING_TOLERANCE = 0.003  # the share of a row's likelihood that pairs skipped by the general integrator may hold
# A group's sensitivity is 1 while its likelihood is within this factor of the best other group's, and falls in
# proportion beyond it; for the likeliest group, whose likelihood is the row's evidence, no lower than this.
FULL_SENSITIVITY_RATIO, MIN_LIKELIEST_SENSITIVITY = 20.0, 0.3


@dataclass(frozen=True)
class LikelihoodEvaluator:
    """A model laid out for evaluation, on first use. Threads may share one.

    Parameters
    ----------
    is_correlated : bool
        Whether the rows have covariance matrices.
    use_hierarchy : bool
        False evaluates every template for every row.
    skips_zero_weights : bool
        Maximum likelihood leaves most templates with β = 0. Only a fit, or the taper, has a use for those.
    """

    model: MixtureModel
    is_correlated: bool = False
    use_hierarchy: bool = True
    pruning_tolerance: float = PRUNING_TOLERANCE
    skips_zero_weights: bool = False

    @cached_property
    def groups(self) -> list[GroupEvaluator]:
        model, labels = self.model, self.model.clusters
        if model.is_exact or not self.use_hierarchy:
            labels = np.zeros((len(model.beta), 0), int)
        elif labels is None:
            labels = cluster_templates(model.flux, model.beta, model.classes)
        groups = model.groups
        if self.skips_zero_weights and not model.background:
            is_used = [model.beta[group.members] >= min(model.beta[group.members].max(), 1e-300) for group in groups]
            groups = [replace(group, members=group.members[mask]) for group, mask in zip(groups, is_used, strict=True)]
        return [GroupEvaluator(model, group, labels, self.is_correlated) for group in groups]

    def prepare_rows(self, rows: PhotometryBatch, alpha: Array | None = None) -> Evaluation:
        """Every row must have at least one band. `alpha` replaces the model's in deciding the precision."""
        factors, shape = self.model.compute_row_factors(rows), (len(self.groups), len(rows))
        prepared = [group.prepare_rows(rows, factors.ln_brightness) for group in self.groups]
        alpha = self.model.alpha if alpha is None else alpha
        return Evaluation(self, alpha, factors, prepared, np.full(shape, -np.inf), np.zeros(shape))


@dataclass(frozen=True)
class Evaluation:
    """The likelihood of one batch of rows."""

    evaluator: LikelihoodEvaluator
    alpha: Array  # (classes,): the priors under which the posterior must be accurate
    factors: RowFactors
    rows: list[GroupRows]
    ln_sum: Array  # (groups, rows): ln Σ β L, set for each group by `iter_blocks`
    ln_taper: Array  # (groups, rows): likewise; see NoiseModel.compute_ln_taper

    @property
    def ln_explained(self) -> Array:
        """(groups, rows): ln of (1 − ε) F Σ β L."""
        return self.ln_sum + self.ln_taper + self.factors.ln_factor

    def compute_ln_likelihood(self) -> Array:
        """Return the (classes, rows) ln likelihood of equation 3, with the background."""
        ln_likelihood = self.factors.ln_background.copy()
        for class_index, ln_explained in zip(self.evaluator.model.group_classes, self.ln_explained, strict=True):
            np.logaddexp(ln_likelihood[class_index], ln_explained, out=ln_likelihood[class_index])
        return ln_likelihood

    def _plan_descent(self, group_index: int, finds_best: bool, mixed_nodes: list[Array] | None) -> Descent:
        """Return each row's precision for one group.

        Little is needed where the group is far less or far more likely than all others, both under `alpha` and under
        equal priors.
        """
        evaluator, factors, class_indices = self.evaluator, self.factors, self.evaluator.model.group_classes
        ln_floor = factors.ln_background[class_indices[group_index]] - factors.ln_factor[group_index]
        ln_estimates = np.array([rows.ln_estimate.clip(-1e300) for rows in self.rows]) + factors.ln_factor
        ln_ratios = np.delete(ln_estimates - ln_estimates[group_index], group_index, 0)
        ln_alpha = np.log(self.alpha[class_indices] + 1e-300)
        ln_alpha_ratios = np.delete(ln_alpha - ln_alpha[group_index], group_index)[:, None]
        ln_estimate = self.rows[group_index].ln_estimate
        ln_deficit = (ln_ratios + np.minimum(ln_alpha_ratios, 0)).max(0, initial=-np.inf)
        ln_excess = -(ln_ratios + np.maximum(ln_alpha_ratios, 0)).max(0, initial=-np.inf)
        if_unlikely, if_likeliest = np.minimum(
            FULL_SENSITIVITY_RATIO * np.exp(-np.array([ln_deficit, ln_excess]).clip(0, 16)), 1
        )
        sensitivity = np.minimum(if_unlikely, np.maximum(if_likeliest, MIN_LIKELIEST_SENSITIVITY))
        if not evaluator.use_hierarchy:
            sensitivity = np.ones_like(sensitivity)
        requires_best_template = finds_best & (if_unlikely == 1)
        return Descent(
            np.maximum(ln_estimate, ln_floor),
            sensitivity,
            ln_floor,
            evaluator.pruning_tolerance,
            requires_best_template,
            mixed_nodes,
        )

    def iter_blocks(
        self, group_index: int, finds_best: bool = False, mixed_nodes: list[Array] | None = None
    ) -> Iterator[EvaluatedBlock]:
        """Yield the blocks of one group. Its row of `ln_sum` is set once the last has been taken."""
        model, rows = self.evaluator.model, self.rows[group_index]
        descent, sums = self._plan_descent(group_index, finds_best, mixed_nodes), []
        for evaluated in self.evaluator.groups[group_index].iter_blocks(rows, descent):
            block, terms = evaluated.block, evaluated.terms
            sums.append((block.row_indices, terms.compute_total(), terms.ln_scale, block.min_misfit))
            yield evaluated
        indices, totals, ln_scales, misfits = map(np.concatenate, zip(*sums, strict=True))
        self.ln_sum[group_index] = log_sum_exp_by_index(safe_log(totals) + ln_scales, indices, len(rows.weighted))
        min_misfit = np.full(len(rows.weighted), np.inf)
        np.minimum.at(min_misfit, indices, misfits.astype(float))
        if model.background and model.noise.has_heavy_tails:
            dimension_count = rows.weighted.band_count - (model.amplitude is not None)
            self.ln_taper[group_index] = model.noise.compute_ln_taper(min_misfit, dimension_count)

    def evaluate_all(self) -> Evaluation:
        """Sum the terms of every group."""
        for group_index in range(len(self.rows)):
            for _ in self.iter_blocks(group_index):
                pass
        return self
