"""The selection function of the labelled rows, which are seldom a random sample."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from discclass.colours import compute_colour_coordinates
from discclass.mixture.brightness import Brightness
from discclass.mixture.fit.training import ChunkMapper, TrainingRows, split_into_parts
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.posterior import compute_class_posterior, compute_likelihoods
from discclass.numerics import Array, normalise
from discclass.records import get_class_indices

# Classes labelled at rates that differ by much less than this, in ln, are taken to be labelled alike.
RATE_SCATTER = 0.3
UNEVEN_RATES = 3.0
RATE_WIDTH = 0.35  # in ln brightness
FEW_LABELS = 30.0
CELL_SIDE = 3


def _compute_proximity(ln_brightness: Array, knots: Array) -> Array:
    return np.exp(-0.5 * ((ln_brightness[:, None] - knots) / RATE_WIDTH) ** 2)


@dataclass(frozen=True)
class LabelSelection:
    """ln of how much more often each class is labelled than the others of its brightness."""

    knots: Array
    ln_rates: Array  # (classes, knots)
    fairness: Array  # (knots,): near 1 where the labelled rows look like the rest
    rows_for_each_label: Array  # (knots,), in the sample that stands for the catalogue

    def get_rates(self, ln_brightness: Array) -> tuple[Array, Array]:
        """Return the (rows, classes) ln rates, and a weight that is low where some class is hardly ever labelled."""
        ln_rates = np.array([np.interp(ln_brightness, self.knots, rates) for rates in self.ln_rates]).T
        return ln_rates, np.exp(-((np.ptp(ln_rates, axis=1) / UNEVEN_RATES) ** 2))

    @classmethod
    def from_posteriors(
        cls, catalog: Array, brightness: Array, labelled: Array, labels: Array, labelled_brightness: Array
    ) -> LabelSelection:
        """From the posteriors of the whole catalogue, and the posteriors and labels of the labelled rows."""
        knots = np.linspace(labelled_brightness.min(), labelled_brightness.max() + 1e-6, 60)
        proximity, labelled_proximity = (
            _compute_proximity(brightness, knots),
            _compute_proximity(labelled_brightness, knots),
        )
        expected = normalise(catalog.T @ proximity, 0) * labelled_proximity.sum(0)
        ln_ratio, ln_predicted_ratio = (
            np.log((shares.T @ labelled_proximity + prior_rows) / (expected + prior_rows))
            for shares, prior_rows in ((labels, 0.3), (labelled, 3))
        )
        # Labels may differ from the expectation because the model is wrong, which the refinement corrects.
        # They were chosen by class only if the labelled rows also look different from the rest.
        deviation = np.abs(ln_predicted_ratio).max(0) ** 4
        fairness = RATE_SCATTER**4 / (deviation + RATE_SCATTER**4)
        return cls(
            knots, ln_ratio * (1 - fairness), fairness, proximity.sum(0) / (labelled_proximity.sum(0) + FEW_LABELS)
        )


def estimate_selection_and_alpha(
    evaluator: LikelihoodEvaluator, training: TrainingRows, mapper: ChunkMapper
) -> tuple[LabelSelection, Array]:
    """Return the selection function of the labels, and α corrected by the model's errors on the labelled rows."""
    model, labelled = evaluator.model, training.labelled
    sample, known = (
        np.concatenate(
            [
                likelihoods.ln_likelihood
                for likelihoods in mapper.compute_chunks(
                    partial(compute_likelihoods, evaluator), split_into_parts(rows)
                )
            ]
        )
        for rows in (training.in_memory_sample, labelled)
    )

    def compute_posterior(ln_likelihood: Array) -> Array:
        return compute_class_posterior(ln_likelihood, model.alpha)[0].T

    labels = np.eye(len(model.alpha))[get_class_indices(labelled.label, model.class_names, len(labelled))]
    ln_brightness = (
        model.brightness.compute_for_rows(training.in_memory_sample),
        model.brightness.compute_for_rows(labelled),
    )
    selection = LabelSelection.from_posteriors(
        compute_posterior(sample), ln_brightness[0], compute_posterior(known), labels, ln_brightness[1]
    )
    ln_rates, row_weight = selection.get_rates(ln_brightness[1])
    # What the model gets wrong in a fair sample, it also gets wrong in the unlabelled rows of that brightness.
    represented_share = np.interp(ln_brightness[1], selection.knots, selection.fairness * selection.rows_for_each_label)
    assert labelled.sampled is not None
    represented_share = np.maximum(represented_share / len(ln_brightness[0]), labelled.sampled / training.row_count)
    correction = (represented_share * row_weight) @ (labels - compute_posterior(known + ln_rates))
    return selection, normalise(np.maximum(model.alpha + correction, 1 / training.row_count))


def compute_label_imbalance(training: TrainingRows) -> float:
    """The share of the labelled rows that would have to move to lie as the catalogue does, in brightness and colour.

    Cells are cut at quantiles of the brightness and of the two widest directions in colour. What a random draw
    would show, about 2 / √labels, is taken off.
    """
    rows, count = (
        training.in_memory_sample.concatenate([training.in_memory_sample, training.labelled]),
        len(training.in_memory_sample),
    )
    colours = compute_colour_coordinates(rows.flux)
    colours -= np.median(colours[:count], 0)
    axes = np.linalg.svd(colours[: min(count, 2000)], full_matrices=False).Vh[:2]
    cell = np.zeros(len(rows), int)
    for values in (Brightness.from_rows(training.in_memory_sample).compute_for_rows(rows), *axes @ colours.T):
        cell = CELL_SIDE * cell + np.digitize(values, np.quantile(values[:count], np.arange(1, CELL_SIDE) / CELL_SIDE))
    catalog, labelled = (normalise(np.bincount(cells, minlength=CELL_SIDE**3)) for cells in np.split(cell, [count]))
    return max(0.5 * float(np.abs(labelled - catalog).sum()) - 2 / len(training.labelled) ** 0.5, 0)
