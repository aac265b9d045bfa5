"""The parameters of the generative model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from discclass.mixture.astrometry import AstrometryModel
from discclass.mixture.background import Background
from discclass.mixture.brightness import Brightness
from discclass.mixture.features import Feature
from discclass.mixture.noise import NoiseModel
from discclass.mixture.priors import BasisPrior, ClassPrior
from discclass.numerics import Array, normalise, safe_log
from discclass.photometry import PhotometryBatch


class TwoKindModel(Protocol):
    """The density of a measurement for two kinds of source: point and extended, or extragalactic and Galactic."""

    def compute_density(self, rows: PhotometryBatch, ln_brightness: Array) -> Array:
        """Return (2, rows) densities of the two kinds; both are 1 for a row without the measurement."""

    def compute_statistics(self, rows: PhotometryBatch, ln_brightness: Array, membership: Array) -> Array:
        """Return the sums that `update` needs, from the (2, rows) probabilities of the two kinds."""

    def update(self, statistics: Array) -> Self: ...


@dataclass(frozen=True)
class TemplateGroup:
    """The templates of one class that have the same size and astrometry distributions. Usually it is the class."""

    class_index: int
    members: Array  # template indices
    point_source: float  # the probability that its sources are point-like
    extragalactic: float


@dataclass(frozen=True)
class RowFactors:
    """The parts of the likelihood that do not come from the templates' fluxes."""

    ln_brightness: Array  # (rows,)
    ln_factor: Array  # (groups, rows): ln of (1 − ε) F, which multiplies the group's Σ β L
    ln_background: Array  # (classes, rows): ln of ε B F
    is_informative: Array  # (rows,): whether F differs between the classes in the background
    kind_densities: list[Array]  # (2, rows) for the size and the astrometry, where they are in use


@dataclass(frozen=True)
class MixtureModel:
    """p(x) = Σ_k α_k F_k [(1 − ε) Σ_j β_j L_j(x) + ε B(x)], where F is the density of size, astrometry and features.

    With the defaults, no tolerance and an error scale of 1, this is the plain model of equations 1-7.
    """

    class_names: list[str]
    classes: Array  # (templates,): the index of each template's class
    flux: Array  # (templates, bands): T_j, with the fitted offsets
    error: Array  # (templates, bands): the templates' own noise
    alpha: Array  # (classes,)
    beta: Array  # (templates,)
    tolerance: Array  # (classes, bands): τ
    error_scale: Array  # (bands,)
    brightness: Brightness
    noise: NoiseModel = NoiseModel()  # noqa: RUF009 - immutable
    amplitude: BasisPrior | tuple[ClassPrior, ...] | None = None  # None fixes it at 1; a tuple has one for each class
    background: Background | None = None
    features: tuple[Feature, ...] = ()
    size: TwoKindModel | None = None
    point_source: Array | None = None  # (templates,): probabilities, set with `size`
    astrometry: AstrometryModel | None = None
    extragalactic: Array | None = None  # (templates,): probabilities, set with `astrometry`
    clusters: Array | None = None  # (templates, depth): labels in the template hierarchy
    # Set by --plain: no hierarchy, no shared likelihood, and no plausibility checks on the input's values.
    is_exact: bool = False
    draws: Array | None = None  # (draws, templates): w = αβ from the posterior

    @cached_property
    def members(self) -> list[Array]:
        """The template indices of each class."""
        return [np.flatnonzero(self.classes == index) for index in range(len(self.class_names))]

    @cached_property
    def groups(self) -> list[TemplateGroup]:
        flags = [np.zeros(len(self.beta)) if flag is None else flag for flag in (self.point_source, self.extragalactic)]
        keys = np.array([self.classes, *flags])
        distinct = sorted(set(zip(*keys.tolist(), strict=True)))
        return [TemplateGroup(int(key[0]), np.flatnonzero(np.equal(keys.T, key).all(1)), *key[1:]) for key in distinct]

    @cached_property
    def group_classes(self) -> Array:
        return np.array([group.class_index for group in self.groups])

    @cached_property
    def group_shares(self) -> Array:
        """(classes, groups): each group's share of its class's relevance."""
        relevances = np.array([self.beta[group.members].sum() + 1e-300 for group in self.groups])
        return normalise((self.group_classes == np.arange(len(self.alpha))[:, None]) * relevances, 1)

    @property
    def weights(self) -> Array:
        """w = αβ."""
        return self.alpha[self.classes] * self.beta

    @property
    def joint(self) -> Array:
        """P(template, basis function) as (templates, functions); one column if the amplitude prior is no basis."""
        return self.weights[:, None] * (self.amplitude.mix if isinstance(self.amplitude, BasisPrior) else 1)

    def sum_by_class(self, values: Array) -> Array:
        """Sum the first axis of `values` over the templates of each class."""
        return np.array([values[members].sum(0) for members in self.members])

    def split_weights(self, weights: Array) -> tuple[Array, Array]:
        """Return α and β of the weights w. A class without weight keeps its present β."""
        alpha = self.sum_by_class(weights)
        total = alpha[self.classes]
        return alpha / alpha.sum(), np.where(total > 0, weights / np.where(total > 0, total, 1), self.beta)

    def get_two_kind_models(self) -> list[tuple[TwoKindModel, Array]]:
        """Return the size and astrometry models in use, each with its (groups, 2) probabilities of the two kinds."""
        flags = np.array([(group.point_source, group.extragalactic) for group in self.groups]).T
        parts = zip((self.size, self.astrometry), flags, strict=True)
        return [(part, np.c_[flag, 1 - flag]) for part, flag in parts if part]

    def compute_row_factors(self, rows: PhotometryBatch) -> RowFactors:
        ln_brightness = self.brightness.compute_for_rows(rows)
        ln_factor, is_informative = np.zeros((len(self.groups), len(rows))), np.zeros(len(rows), bool)
        densities = []
        for part, kind_shares in self.get_two_kind_models():
            densities.append(density := part.compute_density(rows, ln_brightness))
            ln_factor += np.log(kind_shares @ density)
            is_informative |= density[0] != density[1]
        ln_background = np.log(self.group_shares @ np.exp(ln_factor))
        for feature, values in zip(self.features, rows.features, strict=False):
            ln_density, ln_background_density = feature.compute_ln_density(values, ln_brightness)
            ln_factor += ln_density[self.group_classes]
            ln_background += ln_background_density
            is_informative |= np.ptp(ln_background_density, axis=0) > 0
        share = self.background.share if self.background else 0.0
        ln_background += safe_log(share) + (self.background.compute_ln_density(rows) if self.background else 0)
        return RowFactors(ln_brightness, ln_factor + np.log1p(-share), ln_background, is_informative, densities)
