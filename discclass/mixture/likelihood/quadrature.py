"""The general integrator, for any prior and any row: each pair that can matter is integrated alone."""

from dataclasses import dataclass

import numpy as np

from discclass.mixture.likelihood.integrators import Block, Terms
from discclass.mixture.noise import NoiseModel
from discclass.mixture.priors import MIN_PROJECTED_WIDTH, AmplitudePrior, ParametricPrior
from discclass.numerics import Array, iter_slices, safe_log
from discclass.records import RowArrays

# The five-point Lobatto rule on [0, 1], and Simpson's rule on the same points. Their difference estimates the error.
LOBATTO_NODES = 0.5 + 0.5 * np.array([-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1])
LOBATTO_WEIGHTS = np.array([9, 49, 64, 49, 9]) / 180
SIMPSON_WEIGHTS = np.array([1, 0, 4, 0, 1]) / 6
PANEL_TOLERANCE = 0.004  # of the pair's integral
MAX_BISECTIONS = 60
PEAK_BREAKPOINTS = np.array([-12, -4, -1.5, 0, 1.5, 4, 12, 60])  # in standard deviations of c
ZERO_BREAKPOINTS = np.array([-25, -5, -2])  # in u, from the standard deviation of c
THREE_POINT_TOLERANCE = 0.002
QUADRATURE_BLOCK_SIZE = 1024


@dataclass(frozen=True)
class Pairs(RowArrays):
    """A flat list of (template, row) pairs, with amplitudes as brightnesses."""

    template: Array
    amplitude: Array
    error: Array  # 1 / √A
    misfit: Array
    band_count: Array


@dataclass(frozen=True)
class PairIntegrator:
    """`tolerance` is the share of a row's likelihood that skipped pairs may hold in all."""

    noise: NoiseModel
    tolerance: float
    ln_floor: Array  # (rows,): for every row of the batch, the likelihood below which the background dominates

    def compute_terms(self, block: Block, prior: AmplitudePrior | None) -> Terms:
        assert prior is not None
        rows, projection, shape = block.rows, block.projection, block.positive_misfit.shape
        ln_norm = np.broadcast_to(rows.ln_norm - (0 if projection.ln_det is None else projection.ln_det / 2), shape)

        def select_pairs(templates: Array, columns: Array) -> Pairs:
            index, unit = (templates, columns), rows.unit[columns]
            amplitude, error = projection.amplitude[index] * unit, unit / np.sqrt(projection.precision[index])
            return Pairs(templates, amplitude, error, projection.misfit[index], rows.band_count[columns])

        # The pair with the highest upper bound gives a lower bound on the row's sum.
        ln_bound = self._compute_ln_bound(block, prior) + ln_norm
        ln_terms, ln_floor = np.full(shape, -np.inf), self.ln_floor[block.row_indices]
        ln_share = np.log(self.tolerance / shape[0])
        columns = np.flatnonzero(ln_bound.max(0) > ln_floor + ln_share)
        best = ln_bound.argmax(0)[columns], columns
        ln_terms[best] = self._integrate(select_pairs(*best), prior, block.beta, -np.inf) + ln_norm[best]
        ln_negligible = np.maximum(ln_terms.max(0), ln_floor) + ln_share
        ln_bound[best] = -np.inf
        index = np.nonzero(ln_bound > ln_negligible)
        ln_allowed = ln_negligible[index[1]] - ln_norm[index]
        ln_terms[index] = self._integrate(select_pairs(*index), prior, block.beta, ln_allowed) + ln_norm[index]
        # Where every pair is negligible, the bounds still say which template is best.
        return Terms.from_logarithms(np.where(np.isfinite(ln_terms).any(0), ln_terms, ln_bound))

    def _integrate(self, pairs: Pairs, prior: AmplitudePrior, beta: Array, ln_negligible: Array | float) -> Array:
        """Return ln of each integral, by the three-point rule wherever its error is small or negligible."""
        ln_integral, ln_error = self._apply_three_point_rule(pairs, prior, beta[pairs.template])
        inaccurate = np.flatnonzero(
            ~(ln_error < np.maximum(ln_integral + np.log(THREE_POINT_TOLERANCE), ln_negligible))
        )
        for indices in (inaccurate[part] for part in iter_slices(len(inaccurate), QUADRATURE_BLOCK_SIZE)):
            ln_integral[indices] = self._integrate_adaptively(pairs[indices], prior)
        return ln_integral

    def _compute_ln_likelihood(self, pairs: Pairs, brightness: Array) -> Array:
        misfit = pairs.misfit + ((brightness - pairs.amplitude) / pairs.error) ** 2
        return self.noise.compute_ln_shape(misfit, pairs.band_count)

    def _compute_ln_bound(self, block: Block, prior: AmplitudePrior) -> Array:
        """Return an upper bound on each integral: β max L, or less where a narrow prior is far from the peak."""
        rows, projection = block.rows, block.projection
        ln_peak, ln_beta = self.noise.compute_ln_shape(block.positive_misfit, rows.band_count), safe_log(block.beta)
        if not isinstance(prior, ParametricPrior) or prior.width > MIN_PROJECTED_WIDTH:
            return ln_peak + ln_beta[:, None]
        # Split the way from the prior's mode to the peak. Each piece has at most the likelihood at its end nearer the
        # peak, and at most the prior's tail beyond its other end, which is below p / max p there.
        mode, distribution = prior.ln_scale[:, None] + prior.distribution.ln_mode, prior.distribution
        offset = np.log(np.maximum(projection.amplitude, 1e-3 * projection.precision**-0.5) * rows.unit) - mode
        ln_bound, ln_tail = np.full(ln_peak.shape, -np.inf), 0.0
        for end in (np.clip(0.3 * offset, -3 * prior.width, 3 * prior.width), 0.6 * offset):
            misfit = (
                projection.misfit + projection.precision * (np.exp(mode + end) / rows.unit - projection.amplitude) ** 2
            )
            ln_bound = np.maximum(ln_bound, self.noise.compute_ln_shape(misfit, rows.band_count) + ln_tail)
            ln_tail = distribution.compute_ln_density(distribution.ln_mode + end) + np.log(2.5 * prior.width)
        return np.maximum(ln_bound, ln_peak + ln_tail) + ln_beta[:, None] + np.log(3)

    def _apply_three_point_rule(self, pairs: Pairs, prior: AmplitudePrior, beta: Array) -> tuple[Array, Array]:
        """Return ln of the integral by the Gauss-Hermite rule about ĉ, and ln of its estimated error."""
        noise = self.noise
        step = pairs.error * np.sqrt(3 * noise.compute_variance_factor(pairs.misfit, pairs.band_count))
        u = np.log(np.maximum(pairs.amplitude, 2 * step) + step * np.array([[-1], [0], [1]]))
        ln_density = prior.compute_ln_density(pairs.template, u) - u
        below, above = np.clip(ln_density[::2] - ln_density[1], -30, 30)
        ln_integral = ln_density[1] + np.log(2 / 3 + (np.exp(below) + np.exp(above)) / 6) + np.log(pairs.error)
        ln_integral += noise.compute_ln_shape(pairs.misfit, pairs.band_count)
        ln_integral += noise.compute_ln_peak_width(pairs.misfit, pairs.band_count)
        # The next order, which grows with the kurtosis of a t, and whatever mass the prior has in the wings.
        kurtosis = 1 + 6 / np.maximum(noise.dof + pairs.band_count - 5, 0.3)
        relative_error = kurtosis * ((above + below) ** 2 / 30 + (above - below) ** 4 / 2000)
        ln_wings = self._compute_ln_likelihood(pairs, pairs.amplitude * (1 - min(prior.width, 0.6))) + safe_log(beta)
        ln_error = np.logaddexp(ln_integral + safe_log(relative_error), ln_wings)
        return ln_integral, np.where(pairs.amplitude > 3 * step, ln_error, np.inf)

    def _integrate_adaptively(self, pairs: Pairs, prior: AmplitudePrior) -> Array:
        """Return ln of each integral over u, bisecting panels until the two rules agree."""
        deviation = pairs.error * np.sqrt(self.noise.compute_variance_factor(pairs.misfit, pairs.band_count))
        near_peak = np.maximum(pairs.amplitude, 0) + deviation * PEAK_BREAKPOINTS[:, None]
        near_peak, near_zero = (
            np.log(np.maximum(near_peak, deviation / 2)),
            np.log(deviation) + ZERO_BREAKPOINTS[:, None],
        )
        edges = np.sort(np.vstack([near_peak, near_zero, prior.get_breakpoints(pairs.template)]), 0)
        edges[0] -= 15 * prior.width * np.maximum(1, edges[1] - edges[0])

        def integrate_panels(owner: Array, start: Array, length: Array) -> Array:
            """Return the rows start, length, ln scale, and the integral and its error in that scale."""
            u, panel_pairs = start + length * LOBATTO_NODES[:, None], pairs[owner]
            ln_values = self._compute_ln_likelihood(panel_pairs, np.exp(u.clip(-300, 300)))
            ln_values += prior.compute_ln_density(panel_pairs.template, u)
            ln_scale = np.maximum(ln_values.max(0), -1e300)
            values = np.exp(np.maximum(ln_values - ln_scale, -50).astype(np.float32))
            # Across a steep panel the two rules can agree by chance.
            error = np.abs((LOBATTO_WEIGHTS - SIMPSON_WEIGHTS) @ values) + 0.1 * (values.min(0) < 1e-5)
            return np.array([start, length, ln_scale, length * (LOBATTO_WEIGHTS @ values), length * error])

        lengths = np.diff(edges, axis=0)
        owner = np.nonzero(lengths)[1]
        panels = integrate_panels(owner, edges[:-1][lengths > 0], lengths[lengths > 0])
        ln_integral = np.empty(len(pairs))
        for _ in range(MAX_BISECTIONS):
            start, length, ln_scale, integral, error = panels
            peak = np.full(len(pairs), -np.inf)
            np.maximum.at(peak, owner, ln_scale)
            scale = np.exp(np.maximum(ln_scale - peak[owner], -100))
            total = np.bincount(owner, scale * integral, len(pairs))
            ln_integral[total > 0] = np.log(total[total > 0]) + peak[total > 0]
            is_split = scale * error > PANEL_TOLERANCE * total[owner]
            if not is_split.any():
                break
            is_kept = ~is_split & (np.bincount(owner, is_split)[owner] > 0)
            half, halves_owner = length[is_split] / 2, np.tile(owner[is_split], 2)
            halves = integrate_panels(halves_owner, np.r_[start[is_split], start[is_split] + half], np.r_[half, half])
            owner, panels = np.r_[owner[is_kept], halves_owner], np.hstack([panels[:, is_kept], halves])
        return ln_integral
