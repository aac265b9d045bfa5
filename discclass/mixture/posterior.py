"""Class posteriors (equation 4), and all else that `classify` reports for a row."""

from dataclasses import dataclass

import numpy as np

from discclass.mixture.likelihood.evaluator import Evaluation, LikelihoodEvaluator
from discclass.mixture.likelihood.group import EvaluatedBlock, GroupEvaluator
from discclass.mixture.model import MixtureModel
from discclass.numerics import Array, find_column_maxima, log_sum_exp, normalise, safe_log
from discclass.photometry import PhotometryBatch
from discclass.records import RowArrays


@dataclass(frozen=True)
class Likelihoods(RowArrays):
    """Arrays of shape (rows, classes), unless noted.

    A row without any band has a likelihood of 1, so P = α: its size, astrometry and features are ignored.
    """

    ln_likelihood: Array  # equation 3, with the background
    ln_background: Array  # the background's part of it
    template: Array  # the class's most probable template
    ln_template: Array  # ln of that template's term in the likelihood
    amplitude: Array  # of that template's best fit
    chi2: Array
    ln_brightness: Array  # (rows,)
    is_informative: Array  # (rows,): whether size, astrometry or features tell the classes apart in the background
    subclass_share: Array  # (rows, subclasses): each one's share of its class's likelihood
    ln_draws: Array | None  # (rows, classes, draws): the likelihood under each draw of β

    def compute_outlier_probability(self, posterior: Array) -> Array:
        """Return the probability that no template explains each row, from the (classes, rows) class posterior."""
        return np.minimum((posterior * np.exp(self.ln_background - self.ln_likelihood).T).sum(0), 1)

    def compute_posterior_error(self, alpha_draws: Array) -> Array:
        """Return the standard deviation of P_k over the draws, for α of shape (classes, draws)."""
        assert self.ln_draws is not None
        ln_joint = self.ln_draws + safe_log(alpha_draws)
        return np.exp(ln_joint - log_sum_exp(ln_joint, 1)[:, None]).std(2)


def compute_class_posterior(ln_likelihood: Array, alpha: Array) -> tuple[Array, Array]:
    """Equation 4: return P_k = α_k exp(LNL_k) / evidence as (classes, rows), and ln evidence."""
    ln_joint = np.ascontiguousarray(ln_likelihood.T) + safe_log(alpha)[:, None]
    ln_evidence = log_sum_exp(ln_joint, 0)
    return normalise(np.exp(ln_joint - ln_evidence), 0), ln_evidence


class PosteriorMean:
    """Accumulates, block by block, each row's mean of per-template `values` under the weights β_j L_j."""

    def __init__(self, group: GroupEvaluator, values: Array, row_count: int) -> None:
        """`values` is (templates, outputs)."""
        weights = group.levels[-1].beta[:, None] + 1e-30
        self.node_values = [
            (np.add.reduceat(values[group.members] * weights, starts) / np.add.reduceat(weights, starts)).astype("f4")
            for starts in (level.starts[:-1] for level in group.levels)
        ]
        self.ln_sum, self.mean = np.full(row_count, -1e300), np.zeros((row_count, values.shape[1]))

    def add(self, evaluated: EvaluatedBlock) -> None:
        indices, terms = evaluated.block.row_indices, evaluated.terms
        total = terms.values.sum(0)
        self.ln_sum[indices] = ln_sum = np.logaddexp(self.ln_sum[indices], safe_log(total) + terms.ln_scale)
        scale = np.exp(np.minimum(terms.ln_scale - ln_sum, 200))
        self.mean[indices] *= 1 - (total * scale)[:, None]
        self.mean[indices] += terms.values.T @ self.node_values[evaluated.depth][evaluated.nodes] * scale[:, None]


def _sum_terms_and_find_best(
    evaluation: Evaluation, group_index: int, draws: PosteriorMean | None
) -> tuple[Array, Array]:
    """Return each row's best template, as an index into the group, and ln of its term.

    Exhausting `iter_blocks` also sets the group's `evaluation.ln_sum`, from which the likelihood is computed.
    """
    levels, row_count = evaluation.evaluator.groups[group_index].levels, evaluation.ln_sum.shape[1]
    best, ln_best = np.zeros(row_count, int), np.full(row_count, -np.inf)
    for evaluated in evaluation.iter_blocks(group_index, finds_best=True):
        level, nodes, indices = levels[evaluated.depth], evaluated.nodes, evaluated.block.row_indices
        if draws:
            draws.add(evaluated)
        # A cluster that stays closed is represented by its most relevant template.
        values = evaluated.terms.values
        node, largest = find_column_maxima(
            values if level is levels[-1] else values * level.heaviest_share[nodes, None]
        )
        ln_largest = safe_log(largest) + evaluated.terms.ln_scale
        is_better = ln_largest > ln_best[indices]
        best[indices[is_better]], ln_best[indices[is_better]] = (
            level.heaviest[nodes][node[is_better]],
            ln_largest[is_better],
        )
    return best, ln_best


def _compute_subclass_shares(evaluation: Evaluation, subclasses: Array) -> Array:
    """Return (rows, subclasses). The evaluation is repeated, opening the significant clusters that a cut divides."""
    model = evaluation.evaluator.model
    ln_likelihood, ln_explained = evaluation.compute_ln_likelihood(), evaluation.ln_explained
    # The background of a class is divided among its templates in proportion to β.
    shares = np.exp(evaluation.factors.ln_background - ln_likelihood).T @ model.sum_by_class(
        subclasses * model.beta[:, None]
    )
    for index, (group, class_index) in enumerate(zip(evaluation.evaluator.groups, model.group_classes, strict=True)):
        if subclasses[group.members].any():
            mean, inside = PosteriorMean(group, subclasses, len(shares)), subclasses[group.members]
            mixed_nodes = [
                (np.logical_or.reduceat(inside, starts) & np.logical_or.reduceat(~inside, starts)).any(1)
                for starts in (level.starts[:-1] for level in group.levels)
            ]
            for evaluated in evaluation.iter_blocks(index, mixed_nodes=mixed_nodes):
                mean.add(evaluated)
            shares += mean.mean * np.exp(ln_explained[index] - ln_likelihood[class_index])[:, None]
    return shares.clip(0, 1)


def _evaluate_usable_rows(
    evaluator: LikelihoodEvaluator, rows: PhotometryBatch, subclasses: Array, alpha: Array | None
) -> Likelihoods:
    model, evaluation = evaluator.model, evaluator.prepare_rows(rows, alpha)
    factors, shape = evaluation.factors, (len(model.alpha), len(rows))
    template, ln_template, amplitude, chi2 = (
        np.full(shape, -1),
        np.full(shape, -np.inf),
        np.zeros(shape),
        np.zeros(shape),
    )
    draw_ratios = ln_draws = None
    if model.draws is not None:
        drawn_beta = model.draws.T / (model.sum_by_class(model.draws.T)[model.classes] + 1e-300)
        draw_ratios = np.maximum(drawn_beta / np.maximum(model.beta, 1e-30)[:, None], 1e-12)
        ln_draws = np.repeat(factors.ln_background[..., None], len(model.draws), 2)
    for index, (group, k) in enumerate(zip(evaluator.groups, model.group_classes, strict=True)):
        draws = None if draw_ratios is None else PosteriorMean(group, draw_ratios, len(rows))
        best, ln_best = _sum_terms_and_find_best(evaluation, index, draws)
        ln_best += evaluation.ln_taper[index] + factors.ln_factor[index]
        is_better = (ln_best > ln_template[k]) | (template[k] < 0)
        candidates = group.members[best], ln_best, *group.describe_best_fit(evaluation.rows[index].weighted, best)
        for target, candidate in zip((template, ln_template, amplitude, chi2), candidates, strict=True):
            np.copyto(target[k], candidate, where=is_better)
        if draws and ln_draws is not None:
            ln_draws[k] = np.logaddexp(
                ln_draws[k], safe_log(draws.mean.clip(0)) + evaluation.ln_explained[index][:, None]
            )
    by_class = evaluation.compute_ln_likelihood(), factors.ln_background, template, ln_template, amplitude, chi2
    return Likelihoods(
        *(values.T for values in by_class),
        ln_brightness=factors.ln_brightness,
        is_informative=factors.is_informative,
        subclass_share=_compute_subclass_shares(evaluation, subclasses)
        if subclasses.size
        else np.zeros((len(rows), 0)),
        ln_draws=None if ln_draws is None else ln_draws.swapaxes(0, 1),
    )


def compute_likelihoods(
    evaluator: LikelihoodEvaluator, rows: PhotometryBatch, subclasses: Array | None = None, alpha: Array | None = None
) -> Likelihoods:
    """Return each class's likelihood and best template for each row.

    Parameters
    ----------
    subclasses : (templates, subclasses), optional
        A mask, each column within one class.
    alpha : (classes,), optional
        The class priors that the likelihoods will be multiplied by, if not the model's.
    """
    model, is_usable = evaluator.model, rows.present.any(1)
    subclasses = np.zeros((len(model.beta), 0), bool) if subclasses is None else subclasses
    if len(rows) and is_usable.all():
        return _evaluate_usable_rows(evaluator, rows, subclasses, alpha)
    shape = (1, len(model.alpha))
    parts = [
        Likelihoods(
            ln_likelihood=np.zeros(shape),
            ln_background=np.full(shape, -np.inf),
            template=np.full(shape, -1),
            ln_template=np.zeros(shape),
            amplitude=np.full(shape, np.nan),
            chi2=np.full(shape, np.nan),
            ln_brightness=np.full(1, np.nan),
            is_informative=np.zeros(1, bool),
            subclass_share=(model.beta @ subclasses)[None],
            ln_draws=None if model.draws is None else np.zeros((*shape, len(model.draws))),
        )
    ]
    if is_usable.any():
        parts.append(_evaluate_usable_rows(evaluator, rows[is_usable], subclasses, alpha))
    # Index 0 is the placeholder for rows without a band; usable rows have indices 1, 2, …
    return Likelihoods.concatenate(parts)[np.cumsum(is_usable) * is_usable]


def compute_exact_likelihoods(model: MixtureModel, rows: PhotometryBatch) -> Likelihoods:
    """Evaluate every template for every row."""
    return compute_likelihoods(LikelihoodEvaluator(model, rows.covariance is not None, use_hierarchy=False), rows)
