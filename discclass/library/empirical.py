"""Templates made from labelled rows."""

import warnings
from dataclasses import replace

import numpy as np

from discclass.colours import compute_colour_coordinates
from discclass.library.templates import Library
from discclass.numerics import Array

# The weight of ln brightness relative to colour in the distance between rows.
BRIGHTNESS_WEIGHT = 0.025
# An empirical template's amplitude prior is 1 / (x^−s + x^s) about its own brightness.
SHARPNESS = 1.5
ROWS_PER_CLUSTER = 25
CLUSTER_COUNT_RANGE = (200, 400)  # for each class
# A class has a template at a cluster if it has this many of the labelled rows nearest to its centre.
MIN_NEIGHBOUR_COUNT, NEIGHBOUR_COUNT = 2, 60


def _impute_missing_bands(flux: Array, variance: Array) -> tuple[Array, Array]:
    """Fill each missing band from the median colours, with an error equal to the imputed flux."""
    present = np.isfinite(variance)
    level = np.ma.array(np.maximum(np.abs(flux), np.sqrt(variance)), mask=~present)
    typical = np.ma.median(level / level.mean(1, keepdims=True), axis=0).filled(1)
    imputed = (level / typical).mean(1, keepdims=True).filled(0) * typical
    return np.where(present, flux, imputed), np.where(present, variance, imputed**2)


class RowClusters:
    """K-means clusters of rows in colour and brightness, initialised at the rows with indices `seeds`."""

    def __init__(self, flux: Array, variance: Array, seeds: Array) -> None:
        from scipy.cluster.vq import kmeans2

        flux, variance = _impute_missing_bands(flux, variance)
        self.brightness = np.maximum(flux, np.sqrt(variance)).mean(1, keepdims=True)
        self.shape, self.shape_variance = flux / self.brightness, variance / self.brightness**2
        self.points = np.c_[compute_colour_coordinates(self.shape), BRIGHTNESS_WEIGHT * np.log(self.brightness)]
        self.cluster_index = np.arange(len(flux))
        if len(flux) > len(seeds):
            with warnings.catch_warnings(action="ignore"):  # of empty clusters, which are dropped here
                self.cluster_index = np.unique(kmeans2(self.points, self.points[seeds], 5)[1], return_inverse=True)[1]
        self.sizes = np.bincount(self.cluster_index)

    def compute_means(self, values: Array) -> Array:
        """Average `values` (rows, columns) over each cluster."""
        sums = np.zeros((len(self.sizes), values.shape[1]))
        np.add.at(sums, self.cluster_index, values)
        return sums / self.sizes[:, None]

    def build_templates(self, bands: list[str]) -> Library:
        """Return each cluster's inverse-variance mean, with its row count as the weight and an empty class."""
        count, weight = len(self.sizes), 1 / (self.shape_variance + 0.03**2)
        level, mean_weight = np.exp(self.compute_means(np.log(self.brightness))), self.compute_means(weight)
        return Library.from_columns(
            bands,
            np.full(count, ""),
            np.full(count, ""),
            level * np.maximum(self.compute_means(weight * self.shape) / mean_weight, 1e-4),
            error=level
            * np.sqrt(self.compute_means(weight**2 * self.shape_variance) / self.sizes[:, None])
            / mean_weight,
            weight=self.sizes.astype(float),
            luminosity=np.tile([1, -SHARPNESS, SHARPNESS, 2 * SHARPNESS / np.pi], (count, 1)),
        )


def _assign_class(templates: Library, class_name: str) -> Library:
    names = np.array([f"{class_name} empirical {number}" for number in range(len(templates))])
    return replace(templates, classes=np.full(len(templates), class_name), names=names)


def build_empirical_templates(
    class_name: str, bands: list[str], flux: Array, variance: Array, count: int, seed: int
) -> Library:
    """Return at most `count` templates from `flux` and `variance` (rows, bands): the rows, or their cluster means."""
    seeds = np.random.default_rng(seed).choice(len(flux), min(count, len(flux)), replace=False)
    return _assign_class(RowClusters(flux, variance, seeds).build_templates(bands), class_name)


def build_shared_templates(labels: Array, bands: list[str], flux: Array, variance: Array, seed: int) -> list[Library]:
    """Return templates for each class of `labels`, at cluster centres that all classes share.

    A template's weight is its cluster's size times its class's fraction of the nearest rows. With separate centres
    for each class, their random positions would add noise to the likelihood ratios.
    """
    from scipy.spatial import KDTree

    rng, class_names = np.random.default_rng(seed), np.unique(labels).tolist()
    seeds = [
        rng.choice(rows, np.clip(len(rows) // ROWS_PER_CLUSTER, *CLUSTER_COUNT_RANGE), replace=False)
        for rows in (np.flatnonzero(labels == name) for name in class_names)
    ]
    clusters = RowClusters(flux, variance, np.concatenate(seeds))
    neighbours = KDTree(clusters.points).query(clusters.compute_means(clusters.points), NEIGHBOUR_COUNT)[1]
    centres, libraries = clusters.build_templates(bands), []
    for name in class_names:
        neighbour_count = (labels[neighbours] == name).sum(1)
        templates = replace(_assign_class(centres, name), weight=centres.weight * neighbour_count / NEIGHBOUR_COUNT)
        libraries.append(templates[neighbour_count >= MIN_NEIGHBOUR_COUNT])
    return libraries
