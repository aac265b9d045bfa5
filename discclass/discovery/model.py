"""The mixture that a search returns, and the evidence for each number of classes."""

from dataclasses import dataclass

import numpy as np

from discclass.discovery.blocks import create_blocks
from discclass.discovery.components import Components
from discclass.discovery.observations import Observations, Standardiser
from discclass.numerics import Array, log_sum_exp, normalise

EXPLAINED = "explained"  # the class of the rows that a template model explains


@dataclass(frozen=True)
class Discovery:
    """A mixture of K components in J classes. Every class is one component, except `explained`, which has several.

    Attributes:
        class_names: The J names.
        standardiser: The conversion to the units of `components`.
        is_logarithmic: (D,) mask of the log-normal attributes.
        group: (D,) group of each real attribute. Attributes of different groups are uncorrelated.
        components: The parameters.
        owner: (K,) class index of each component.
    """

    class_names: list[str]
    standardiser: Standardiser
    is_logarithmic: Array
    group: Array
    components: Components
    owner: Array

    @property
    def alpha(self) -> Array:
        """(J,) class weights."""
        return np.bincount(self.owner, self.components.weight)

    def compute_ln_likelihood(self, rows: Observations) -> Array:
        """Return ln p(x | class) as (N, J), a density in the attributes' own units."""
        ln_density = np.empty((len(self.components), len(rows)))
        for block in create_blocks(self.standardiser.standardise_rows(rows, []), self.group):
            ln_density[:, block.row_indices] = block.evaluate(self.components)[0]
        ln_density += np.log(self.components.weight / self.alpha[self.owner])[:, None]
        ln_density += self.standardiser.compute_ln_jacobian(rows, self.is_logarithmic)
        return np.array([log_sum_exp(ln_density[self.owner == index], 0) for index in range(len(self.class_names))]).T


@dataclass(frozen=True)
class SearchResult:
    """The best mixture, the numbers of classes J that were fitted (`counts`), and ln p(x | J) for each."""

    discovery: Discovery
    counts: Array
    ln_evidence: Array
    timed_out: bool

    @property
    def posterior(self) -> Array:
        """p(J | x) for each of `counts`, under p(J) ∝ 1 / J."""
        return normalise(np.exp(self.ln_evidence - self.ln_evidence.max()) / self.counts)
