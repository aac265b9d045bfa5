"""Nested clusters of templates that are alike in colour.

A cluster stands in for its templates, as their weighted mean with their summed prior, wherever a row's errors cannot
tell them apart or the cluster contributes too little to matter.
"""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from discclass.colours import compute_colour_coordinates, select_representatives
from discclass.mixture.likelihood.projection import compute_template_products
from discclass.numerics import Array

MAX_BRANCHING = 130
MIN_TEMPLATES_TO_CLUSTER = 100
KMEANS_ITERATIONS = 6
# Clusters are formed and measured with the relevances raised to this power, so that rare templates count.
WEIGHT_POWER = 0.5


def _run_kmeans(points: Array, weights: Array, cluster_count: int) -> Array:
    labels = select_representatives(points, weights, cluster_count)[1]
    for _ in range(KMEANS_ITERATIONS):
        membership = (labels == np.unique(labels)[:, None]) * weights
        centres = membership @ points / membership.sum(1, keepdims=True)
        labels = (points @ centres.T - 0.5 * (centres**2).sum(1)).argmax(1)
    return labels


def _split_recursively(points: Array, weights: Array, depth: int) -> Array:
    labels = np.zeros((len(points), depth), np.int16)
    if depth and len(points) > 1:
        labels[:, 0] = _run_kmeans(points, weights, math.ceil(len(points) ** (1 / (depth + 1))))
        for members in (labels[:, 0] == label for label in np.unique(labels[:, 0]) if depth > 1):
            labels[members, 1:] = _split_recursively(points[members], weights[members], depth - 1)
    return labels


def cluster_templates(flux: Array, beta: Array, classes: Array) -> Array:
    """Return the (templates, depth) cluster labels of each class's templates, from the coarsest level to the finest."""
    sizes = np.bincount(classes)
    depths = [math.ceil(math.log(size, MAX_BRANCHING)) - 1 if size >= MIN_TEMPLATES_TO_CLUSTER else 0 for size in sizes]
    labels = np.full((len(flux), max(depths)), -1, np.int16)
    for index, depth in enumerate(depths):
        members = classes == index
        weights = (beta[members] + 1e-12) ** WEIGHT_POWER
        labels[members, :depth] = _split_recursively(compute_colour_coordinates(flux[members]), weights, depth)
    return labels


@dataclass(frozen=True)
class Level:
    """The nodes of one level of the hierarchy: clusters, or on the last level the templates themselves.

    Templates are sorted so that every node covers a range of them. The first axis of each array is the nodes.
    """

    starts: Array  # (nodes + 1,): the bounds of each node's range of templates
    beta: Array  # the summed relevance
    mix: Array | None  # (nodes, functions): the summed weights of the basis functions
    flux: Array  # (nodes, bands): the mean template
    products: Array  # of that flux
    variance: Array | None  # (nodes, bands): the mean of the templates' own noise
    scatter: Array  # the templates' second moments about the mean, laid out as `products`
    heaviest: Array  # the index of the node's most relevant template
    heaviest_share: Array  # that template's share of the node's relevance
    child_starts: Array = field(default_factory=lambda: np.zeros(0, int))  # (nodes + 1,), into the next level

    def __len__(self) -> int:
        return len(self.beta)

    @classmethod
    def from_templates(
        cls, flux: Array, variance: Array | None, beta: Array, mix: Array | None, is_correlated: bool
    ) -> Self:
        products, indices = compute_template_products(flux, is_correlated), np.arange(len(flux) + 1)
        ones = np.ones(len(flux), np.float32)
        return cls(indices, beta, mix, flux, products, variance, np.zeros((len(flux), 0)), indices[:-1], ones)

    def merge_templates(self, starts: Array, child_starts: Array, is_correlated: bool) -> Level:
        """Return the level whose nodes merge these ranges of templates. `self` is the last level."""
        owner = np.repeat(np.arange(len(starts) - 1), np.diff(starts))

        def average(values: Array, weights: Array) -> Array:
            return np.add.reduceat(values * weights[:, None], starts[:-1]) / np.bincount(owner, weights)[:, None]

        weights = self.beta + 1e-12
        flux, total = average(self.flux, weights), np.bincount(owner, weights)
        scatter = average(compute_template_products(self.flux - flux[owner], is_correlated), weights**WEIGHT_POWER)
        heaviest = np.lexsort([-weights, owner])[starts[:-1]]
        return Level(
            starts,
            np.bincount(owner, self.beta),
            None if self.mix is None else np.add.reduceat(self.mix, starts[:-1]),
            flux,
            compute_template_products(flux, is_correlated),
            None if self.variance is None else average(self.variance, weights),
            scatter,
            heaviest,
            (weights[heaviest] / total).astype(np.float32),
            child_starts,
        )


def build_levels(templates: Level, labels: Array, is_correlated: bool) -> list[Level]:
    """Return the levels from the coarsest to `templates`, which are sorted by their (templates, depth) `labels`."""
    levels = [templates]
    for depth in range(np.count_nonzero(labels[0] >= 0), 0, -1):
        starts = np.r_[0, 1 + np.flatnonzero(np.diff(labels[:, :depth], axis=0).any(1)), len(labels)]
        levels.insert(0, templates.merge_templates(starts, np.searchsorted(levels[0].starts, starts), is_correlated))
    return levels
