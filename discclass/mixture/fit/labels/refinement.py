"""Improving the templates with labels: weights and fluxes move to raise P(label | x) on the labelled rows."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from itertools import count
from operator import add

import numpy as np

from discclass.mixture.fit.e_step import compute_conditional_statistics
from discclass.mixture.fit.labels.selection import estimate_selection_and_alpha
from discclass.mixture.fit.m_step import replace_joint
from discclass.mixture.fit.neighbourhoods import compute_region_shares
from discclass.mixture.fit.training import ChunkMapper, TrainingRows, split_into_parts
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.model import MixtureModel
from discclass.numerics import Array, normalise
from discclass.photometry import PhotometryBatch

# Prior widths of the changes in ln weight, and in ln flux.
WIDTHS = {
    "class by brightness": 1.0,
    "region": 0.7,
    "region by brightness": 2.0,
    "template": 0.8,
    "region flux": 0.025,
    "template flux": 0.035,
}
REGION_LENGTH = 0.04
STEP_LENGTH = 0.15  # in prior widths
PASSES = 15
MIN_STEPS = 60
MIN_BATCH_ROWS = 512
MAX_BATCHES = 20  # in a pass
# For each label, this many pseudo-rows from the unrefined model anchor the weights and α to their fitted values.
WEIGHT_ANCHOR_ROWS = 0.005
CLASS_ANCHOR_ROWS = 1.0
# The weights get up to this many where the labelled rows are not representative, to protect the other rows.
MAX_WEIGHT_ANCHOR_ROWS = 0.3


class Parametrisation:
    """Maps a vector of standard normal parameters to a changed mixture, and gradients back."""

    def __init__(self, model: MixtureModel) -> None:
        self.start, self.joint = model, model.joint + 1e-100
        self.regions = [
            compute_region_shares(model.flux[members], model.beta[members] + 1e-12, REGION_LENGTH)
            for members in model.members
        ]
        functions, bands = self.joint.shape[1], model.flux.shape[1]
        steps = np.arange(functions)
        self.smoothing = np.sqrt(normalise(np.exp(-((steps[:, None] - steps) ** 2)), 1))
        self.shapes = [
            shape
            for templates, regions in (shares.shape for shares in self.regions)
            for shape in (
                (1, functions),
                (regions, 1),
                (regions, functions),
                (templates, 1),
                (regions, bands),
                (templates, bands),
            )
        ]
        self.sizes = [rows * columns for rows, columns in self.shapes]
        self.widths = np.repeat([*WIDTHS.values()] * len(self.regions), self.sizes)

    def apply(self, parameters: Array) -> MixtureModel:
        blocks = map(
            np.reshape, np.split(parameters * self.widths, np.cumsum(self.sizes)[:-1]), self.shapes, strict=True
        )
        joint, flux = self.joint.copy(), self.start.flux.copy()
        for members, regions in zip(self.start.members, self.regions, strict=True):
            by_brightness, region, local, template, region_flux, template_flux = (next(blocks) for _ in WIDTHS)
            joint[members] *= np.exp(
                np.clip(regions @ (region + (by_brightness + local) @ self.smoothing.T) + template, -20, 20)
            )
            flux[members] *= np.exp(np.clip(regions @ region_flux + template_flux, -1, 1))
        return replace(replace_joint(self.start, joint), flux=flux)

    def compute_gradient(self, by_weight: Array, by_flux: Array) -> Array:
        blocks = []
        for members, regions in zip(self.start.members, self.regions, strict=True):
            counts, flux_gradient = by_weight[members], by_flux[members]
            pooled = regions.T @ counts
            local = pooled @ self.smoothing
            blocks += [local.sum(0), pooled.sum(1), local, counts.sum(1), regions.T @ flux_gradient, flux_gradient]
        return np.concatenate([block.ravel() for block in blocks]) * self.widths


def _minimise_with_adam(compute_gradient: Callable[[Array], Array], size: int, steps: int) -> Array:
    """Adam (Kingma & Ba 2015), averaged over its second half. It gives sparse regions as long a step as dense ones."""
    parameters, momentum, square, total = np.zeros((4, size))
    for step in range(1, steps + 1):
        gradient = compute_gradient(parameters)
        momentum += 0.2 * (gradient - momentum)
        square += max(0.01, 1 / step) * (gradient**2 - square)
        # The 1 is the gradient that the prior alone would have.
        parameters -= STEP_LENGTH * min(1, step / 10) * momentum / (np.sqrt(square) + 1)
        total += parameters * (step > steps // 2)
    return total / (steps - steps // 2)


def refine_with_labels(
    model: MixtureModel,
    training: TrainingRows,
    label_imbalance: float,
    alpha_is_free: bool,
    seed: int,
    mapper: ChunkMapper,
    advance: Callable[[int], object],
) -> MixtureModel:
    parametrisation, labelled, rng = Parametrisation(model), training.labelled, np.random.default_rng(seed)
    selection, alpha = estimate_selection_and_alpha(
        LikelihoodEvaluator(model, training.is_correlated), training, mapper
    )
    alpha = (alpha if alpha_is_free else model.alpha) + 1e-100
    weight_rows = min(WEIGHT_ANCHOR_ROWS + 10 * label_imbalance**2, MAX_WEIGHT_ANCHOR_ROWS) * len(labelled)
    class_rows = CLASS_ANCHOR_ROWS * len(labelled)

    def compute_loss(parameters: Array, rows: PhotometryBatch) -> tuple[float, Array]:
        """Minus the log posterior and its gradient, with these rows standing for all the labelled ones."""
        changed, scale = parametrisation.apply(parameters), len(labelled) / len(rows)
        evaluator, joint = LikelihoodEvaluator(changed, training.is_correlated), changed.joint
        statistics = reduce(
            add,
            mapper.compute_chunks(
                partial(compute_conditional_statistics, evaluator, selection.get_rates), split_into_parts(rows)
            ),
        )
        advance(1)
        # P(label | x) alone would let the density drift from the catalogue's. The pseudo-rows
        # have a likelihood of Σ w₀ ln w for the weights and Σ α₀ ln α for the classes.
        ln_anchor = weight_rows * (parametrisation.joint * np.log(joint / parametrisation.joint)).sum()
        ln_anchor += class_rows * alpha @ np.log(changed.alpha / alpha)
        by_class = (alpha / changed.alpha - 1)[model.classes, None] * joint
        by_weight = scale * statistics.counts + weight_rows * (parametrisation.joint - joint) + class_rows * by_class
        gradient = parameters - parametrisation.compute_gradient(by_weight, scale * statistics.flux_gradient)
        return 0.5 * parameters @ parameters - scale * statistics.ln_likelihood - ln_anchor, gradient

    per_pass, size = min(-(-len(labelled) // MIN_BATCH_ROWS), MAX_BATCHES), len(parametrisation.widths)
    batches = (batch for _ in count() for batch in np.array_split(rng.permutation(len(labelled)), per_pass))
    optimum = _minimise_with_adam(
        lambda point: compute_loss(point, labelled[next(batches)])[1], size, max(PASSES * per_pass, MIN_STEPS)
    )
    # Stochastic steps may have raised the loss.
    best = parametrisation.apply(min(optimum, np.zeros(size), key=lambda point: compute_loss(point, labelled)[0]))
    return best if alpha_is_free else replace(best, alpha=model.alpha)
