"""The likelihood L_nj of every row under every template, for the steps that change only the weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from discclass.mixture.fit.e_step import get_ln_label_mask
from discclass.mixture.fit.training import ChunkMapper, Part, TrainingRows
from discclass.mixture.likelihood.evaluator import PRUNING_TOLERANCE, LikelihoodEvaluator
from discclass.mixture.model import MixtureModel
from discclass.numerics import Array, iter_slices
from discclass.photometry import PhotometryBatch

MIN_LIKELIHOOD = 1e-18  # of a row's largest, so that squares stay normal numbers in float32
SLAB_VALUES = 2**22


@dataclass(frozen=True)
class Slab:
    """Some rows' likelihoods, each over about its largest, as (columns, rows); and Σ ln of those divisors."""

    likelihood: Array
    ln_scale: float = 0.0


def build_template_evaluator(model: MixtureModel, is_correlated: bool, row_count: int) -> LikelihoodEvaluator:
    """Return an evaluator of every template with equal β, so that a term times its class's size is L."""
    # At the best weights, a row's likelihood may be as low as 1 / N of its largest.
    equal = replace(model, beta=1 / np.bincount(model.classes)[model.classes])
    return LikelihoodEvaluator(equal, is_correlated, False, PRUNING_TOLERANCE / row_count)


def compute_slab(evaluator: LikelihoodEvaluator, by_class: bool, rows: PhotometryBatch) -> Slab:
    """The background is in every column, since Σ w = 1. A labelled row has no likelihood outside its class."""
    model, evaluation = evaluator.model, evaluator.prepare_rows(rows)
    ln_mask = get_ln_label_mask(model, rows)
    if by_class:
        ln_likelihood = evaluation.evaluate_all().compute_ln_likelihood() + ln_mask
        peak = ln_likelihood.max(0)
        return Slab((np.exp(ln_likelihood - peak) + MIN_LIKELIHOOD).astype(np.float32), peak.sum())
    terms = np.empty((len(rows), len(model.beta)), np.float32)
    for index, group in enumerate(evaluator.groups):
        group_terms = np.empty((len(rows), len(group.members)), np.float32)
        for evaluated in evaluation.iter_blocks(index):
            indices, values = evaluated.block.row_indices, evaluated.terms.values
            group_terms[indices] = (values / np.maximum(values.sum(0), np.float32(1e-37))).T
        terms[:, group.members] = group_terms
    ln_scale = evaluation.ln_explained + (np.log(np.bincount(model.classes))[:, None] + ln_mask)[model.group_classes]
    ln_background = evaluation.factors.ln_background + ln_mask
    peak = np.maximum(ln_scale.max(0), ln_background.max(0))
    scale, background = np.exp(ln_scale - peak), np.exp(ln_background - peak) + MIN_LIKELIHOOD
    scale, likelihood = np.where(scale > MIN_LIKELIHOOD, scale, 0).astype(np.float32), np.ascontiguousarray(terms.T)
    for group, group_scale in zip(model.groups, scale, strict=True):
        likelihood[group.members] = likelihood[group.members] * group_scale + background[group.class_index].astype("f4")
    return Slab(likelihood, peak.sum())


def iter_slabs(evaluator: LikelihoodEvaluator, by_class: bool, rows: PhotometryBatch) -> Iterator[Slab]:
    """Yield the slabs of the rows that belong to the uniform sample."""
    rows = rows if rows.sampled is None else rows[rows.sampled]
    column_count = len(evaluator.model.alpha if by_class else evaluator.model.beta)
    for batch in iter_slices(len(rows), max(64, SLAB_VALUES // column_count)):
        yield compute_slab(evaluator, by_class, rows[batch])


def _map_over_part[Result](
    function: Callable[[Slab], Result], evaluator: LikelihoodEvaluator, by_class: bool, part: Part
) -> list[Result]:
    return [function(slab) for slab in iter_slabs(evaluator, by_class, part())]


def _map_over_slabs[Result](function: Callable[[Slab], Result], slabs: list[Slab]) -> list[Result]:
    return [function(slab) for slab in slabs]


def _get_slab(slab: Slab) -> Slab:
    return slab


@dataclass(frozen=True)
class LikelihoodMatrix:
    """It has a column for each template, or for each class. It is recomputed on each pass unless it fits in memory."""

    mapper: ChunkMapper
    row_count: int
    slabs: list[Slab] | None
    source: tuple[LikelihoodEvaluator, bool, list[Part]] | None = None

    @classmethod
    def from_model(
        cls, model: MixtureModel, training: TrainingRows, by_class: bool, mapper: ChunkMapper, memory: int
    ) -> Self:
        evaluator = LikelihoodEvaluator(model, training.is_correlated)
        if not by_class:
            evaluator = build_template_evaluator(model, training.is_correlated, training.row_count)
        matrix = cls(mapper, training.row_count, None, (evaluator, by_class, training.parts))
        byte_count = 4 * training.row_count * len(model.alpha if by_class else model.beta)
        fits_in_memory = byte_count < 0.6 * memory and not mapper.remote
        return replace(matrix, slabs=list(matrix.map_slabs(_get_slab))) if fits_in_memory else matrix

    def map_slabs[Result](self, function: Callable[[Slab], Result]) -> Iterator[Result]:
        if self.slabs is None:
            assert self.source is not None
            evaluator, by_class, parts = self.source
            results = self.mapper.map_chunks(partial(_map_over_part, function, evaluator, by_class), parts)
        else:
            shares = iter_slices(len(self.slabs), -(-len(self.slabs) // self.mapper.count))
            results = self.mapper.map_chunks(
                partial(_map_over_slabs, function), [self.slabs[share] for share in shares]
            )
        return (result for share in results for result in share)

    def sum_slabs(self, function: Callable[[Slab], Array]) -> Array:
        return sum(self.map_slabs(function), np.zeros(1))
