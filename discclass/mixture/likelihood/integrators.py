"""What every way of integrating the amplitude (equation 10) takes and returns."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from discclass.mixture.likelihood.projection import Projection, WeightedRows
from discclass.mixture.noise import MIN_LN_RATIO, NoiseModel
from discclass.mixture.priors import AmplitudePrior
from discclass.numerics import Array


@dataclass(slots=True)
class Block:
    """Some templates of one class, or clusters of them, fitted to some rows."""

    row_indices: Array  # into the batch
    rows: WeightedRows
    projection: Projection  # (templates, rows)
    positive_misfit: Array  # (templates, rows): the lowest over the amplitudes that the model allows
    min_misfit: Array  # (rows,): the lowest of those
    beta: Array  # (templates,)
    mix: Array | None  # (templates, functions): β times the weights of the basis functions


@dataclass(slots=True)
class Terms:
    """β_j L_j = values × exp(ln_scale), the terms of equation 3."""

    values: Array  # (templates, rows), float32
    ln_scale: Array  # (rows,)

    def compute_total(self) -> Array:
        """Return the sum of `values` over the templates. A matrix product is faster than `sum`."""
        return np.ones(len(self.values), np.float32) @ self.values

    @classmethod
    def from_logarithms(cls, ln_terms: Array) -> Terms:
        peak = np.maximum(ln_terms.max(0), -1e300)
        return cls(np.exp(np.maximum(ln_terms - peak, MIN_LN_RATIO).astype(np.float32)), peak)


class AmplitudeIntegrator(Protocol):
    def compute_terms(self, block: Block, prior: AmplitudePrior | None) -> Terms:
        """Return β_j ∫ L_j(c) p(c | j) dc for each pair of the block."""


@dataclass(frozen=True)
class FixedAmplitude:
    """No integral: every amplitude is 1, as in equation 1."""

    noise: NoiseModel

    def compute_terms(self, block: Block, prior: AmplitudePrior | None) -> Terms:
        ln_terms = self.noise.compute_ln_shape(block.positive_misfit, block.rows.band_count) + block.rows.ln_norm
        if block.projection.ln_det is not None:
            ln_terms -= block.projection.ln_det / 2
        return Terms.from_logarithms(ln_terms + np.log(block.beta[:, None] + 1e-300))
