"""The integrator for faint rows: the trapezium rule in u, for each template alone, on nodes that all pairs share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from discclass.mixture.likelihood.integrators import Block, Terms
from discclass.mixture.noise import NoiseModel
from discclass.mixture.priors import AmplitudePrior, GaussianBasis
from discclass.numerics import Array, iter_slices

MIN_STEP = 0.017  # in u
BLOCK_SIZE = 2**16


@dataclass(frozen=True)
class SharedNodeIntegrator:
    noise: NoiseModel
    basis: GaussianBasis
    step: float
    lower_limit: Array  # (rows,), for the whole batch: the u below which the nodes are merged into one
    upper_limit: Array  # (rows,): the u above which the integrand is negligible

    @cached_property
    def _grid(self) -> tuple[Array, Array]:
        nodes = self.basis.build_grid(self.step)
        return nodes, np.float32(self.step) * self.basis.evaluate(nodes).T

    def compute_terms(self, block: Block, prior: AmplitudePrior | None) -> Terms:
        assert block.mix is not None
        (nodes, functions), rows, projection = self._grid, block.rows, block.projection
        first = max(int(nodes.searchsorted(self.lower_limit[block.row_indices].min())) - 1, 0)
        last = max(int(nodes.searchsorted(self.upper_limit[block.row_indices].max())), first + 1)
        masses = block.mix @ functions[:, first:last]
        masses[:, 0] += block.mix @ functions[:, :first].sum(1)
        # The misfit at every node is one matrix product: M(c) = M(0) − 2cB + c²A, with c in a common unit.
        centre = nodes[(first + last) // 2]
        brightness, unit_ratio = np.exp(nodes[first:last] - centre), np.minimum(np.exp(centre) / rows.unit, 1e12)
        powers = np.stack([np.ones_like(brightness), -2 * brightness, brightness**2], 1).astype(np.float32)
        overlap = projection.amplitude * projection.precision
        parabola = projection.misfit + overlap * projection.amplitude, overlap * unit_ratio
        coefficients = np.stack([*parabola, projection.precision * unit_ratio**2], dtype=np.float32)
        values, template_count = np.empty(overlap.shape, np.float32), 1 + BLOCK_SIZE // (len(rows) * len(powers))
        # The last axis is the pairs, since numpy is slow along a short one.
        by_pair = np.tile(np.array([block.min_misfit, rows.band_count], np.float32), min(template_count, len(values)))
        for templates in iter_slices(len(values), template_count):
            with np.errstate(over="ignore"):
                misfit = powers @ coefficients[:, templates].reshape(3, -1)
                shapes = self.noise.compute_shape_ratio(misfit, *by_pair[:, : misfit.shape[1]])
            values[templates] = (masses[templates, None] @ shapes.reshape(len(powers), -1, len(rows)).swapaxes(0, 1))[
                :, 0
            ]
        terms = Terms(values, self.noise.compute_ln_shape(block.min_misfit, rows.band_count) + rows.ln_norm)
        if projection.ln_det is not None:
            terms.values *= np.exp(-projection.ln_det / 2)
        return terms
