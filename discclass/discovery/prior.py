"""The conjugate prior of the components, and what follows from it: the M step and the evidence."""

from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma
from typing import Self

import numpy as np

from discclass.discovery.components import Components, Moments, compute_ln_pivots, get_diagonals, invert_covariances
from discclass.numerics import Array, normalise

INITIAL_SCALE = INITIAL_KAPPA = 0.1
MIN_SCALE = 1e-6  # relative to the variance of the whole sample
CATEGORY_PSEUDOCOUNT = 2.0  # the sum of the Dirichlet parameters of one discrete attribute
DIAGONAL_JITTER = 1e-9  # relative; keeps a covariance invertible when attributes are linearly dependent
TINY = 1e-300


@dataclass(frozen=True)
class Prior:
    """π ~ Dirichlet(1). In each group of d real attributes, Σ ~ inverse Wishart(diag(scale), d + 2) and
    μ ~ N(0, Σ / κ). Each discrete attribute has a Dirichlet prior centred on the sample's frequencies.

    Attributes:
        group: (D,) group of each real attribute. Attributes of different groups are uncorrelated.
        scale: (D,) diagonal of the inverse Wishart scale matrix.
        kappa: κ.
        pseudocount: (C,) Dirichlet parameters.
        category_attribute: (C,) discrete attribute of each category.
    """

    group: Array
    scale: Array
    kappa: float
    pseudocount: Array
    category_attribute: Array

    @classmethod
    def from_category_counts(cls, group: Array, category_count: Array, category_attribute: Array) -> Self:
        frequency = category_count / np.bincount(category_attribute, category_count)[category_attribute]
        scale = np.full(len(group), INITIAL_SCALE)
        return cls(group, scale, INITIAL_KAPPA, CATEGORY_PSEUDOCOUNT * frequency, category_attribute)

    @cached_property
    def covariance_mask(self) -> Array:
        """(D, D) mask of the covariance elements that may be non-zero."""
        return self.group[:, None] == self.group

    @cached_property
    def _degrees_of_freedom(self) -> Array:
        return self.covariance_mask.sum(1) + 2.0

    @cached_property
    def _category_membership(self) -> Array:
        """(C, discrete attributes) indicator matrix."""
        return np.eye(self.category_attribute.max(initial=-1) + 1)[self.category_attribute]

    def _compute_posterior(self, moments: Moments) -> tuple[Array, Array]:
        """Return the mean (K, D) and scale matrix (K, D, D) of the normal-inverse-Wishart posterior."""
        mean = moments.first / (moments.count[:, None] + self.kappa)
        scale_matrix = (moments.second - moments.first[:, :, None] * mean[:, None]) * self.covariance_mask
        diagonals = get_diagonals(scale_matrix)
        diagonals += self.scale + DIAGONAL_JITTER * diagonals
        return mean, scale_matrix

    def estimate_components(self, moments: Moments) -> Components:
        """Return the posterior mean of every parameter. This is the M step."""
        mean, scale_matrix = self._compute_posterior(moments)
        counts = moments.category_count + self.pseudocount
        probability = counts / (counts @ self._category_membership)[:, self.category_attribute]
        covariance = scale_matrix / (moments.count[:, None, None] + 1)
        return Components(normalise(moments.sampled_count + 1), mean, covariance, probability)

    def update_hyperparameters(self, moments: Moments) -> Self:
        """Return the prior after one fixed-point step toward the `scale` and `kappa` of highest evidence."""
        mean, scale_matrix = self._compute_posterior(moments)
        inverse, count = invert_covariances(scale_matrix), moments.count
        # With q the prior's fraction of a posterior scale, the evidence is stationary where Σ ν (1 − q) = Σ n q.
        fraction = self.scale * get_diagonals(inverse)
        factor = self._degrees_of_freedom * (1 - fraction).sum(0) / (count @ fraction + TINY)
        # 1 / κ is the average over components and attributes of E[μᵀ Σ⁻¹ μ].
        distance = (np.matvec(inverse, mean) * mean * (self._degrees_of_freedom + count[:, None])).sum()
        distance += mean.shape[1] * (1 / (count + self.kappa)).sum()
        kappa = min(1.0, mean.size / distance) if mean.size else 1.0
        return replace(self, scale=np.maximum(self.scale * factor.clip(0.2, 5), MIN_SCALE), kappa=kappa)

    def _compute_ln_marginal(self, moments: Moments) -> Array:
        """Return the (K,) ln likelihoods of the completed data, with each component's parameters integrated out."""
        from scipy.special import gammaln

        count, dof = moments.count[:, None], self._degrees_of_freedom
        index_in_group = np.tril(self.covariance_mask, -1).sum(1)
        ln_pivots = compute_ln_pivots(self._compute_posterior(moments)[1])
        real = (
            0.5 * (dof * np.log(self.scale) - (dof + count) * ln_pivots - count * np.log(np.pi))
            + 0.5 * np.log(self.kappa / (self.kappa + count))
            + gammaln((dof + count - index_in_group) / 2)
            - gammaln((dof - index_in_group) / 2)
        )
        categories = gammaln(moments.category_count + self.pseudocount) - gammaln(self.pseudocount)
        totals = gammaln(moments.category_count @ self._category_membership + CATEGORY_PSEUDOCOUNT)
        discrete = categories.sum(1) + (lgamma(CATEGORY_PSEUDOCOUNT) - totals).sum(1)
        return real.sum(1) + discrete + gammaln(moments.sampled_count + 1)

    def compute_evidence_correction(self, moments: Moments, components: Components) -> Array:
        """Return each component's term, (K,), of the Cheeseman-Stutz correction ln p(x′ | K) − ln p(x′ | θ, K).

        x′ is the completed data that `moments` summarises, and θ is `components`.
        """
        count, mean, precision = moments.count, components.mean, components.precision
        # Σ r (x − μ)ᵀ Σ⁻¹ (x − μ)
        chi_squared = np.einsum("kab,kab->k", precision, moments.second)
        chi_squared += np.vecdot(np.matvec(precision, mean), count[:, None] * mean - 2 * moments.first)
        ln_likelihood = -0.5 * (count * (components.ln_determinant + mean.shape[1] * np.log(2 * np.pi)) + chi_squared)
        ln_likelihood += np.vecdot(moments.category_count, np.log(components.probability))
        ln_likelihood += moments.sampled_count * np.log(components.weight)
        return self._compute_ln_marginal(moments) - ln_likelihood


def compute_ln_count_factor(component_count: int, labelled_class_count: int, row_count: float) -> float:
    """Return the terms of ln evidence that belong to no one component.

    They are the normalisation of the weights' marginal, and the permutations of the unlabelled components.
    """
    ln_permutations = lgamma(component_count - labelled_class_count + 1)
    return lgamma(component_count) - lgamma(row_count + component_count) + ln_permutations
