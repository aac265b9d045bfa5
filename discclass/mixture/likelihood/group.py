"""The terms β_j L_j of one group of templates, each row descending the hierarchy as far as its errors require."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from discclass.mixture.likelihood.basis import BasisIntegrals, MeanTemplateFit
from discclass.mixture.likelihood.hierarchy import Level, build_levels
from discclass.mixture.likelihood.integrators import Block, FixedAmplitude, Terms
from discclass.mixture.likelihood.projection import (
    Projection,
    WeightedRows,
    inflate_variance,
    project_one_template_each,
    project_rows,
    project_with_template_noise,
)
from discclass.mixture.likelihood.quadrature import PairIntegrator
from discclass.mixture.likelihood.selection import RowSelection, select_integrators
from discclass.mixture.model import MixtureModel, TemplateGroup
from discclass.mixture.priors import AmplitudePrior, BasisPrior, ParametricPrior
from discclass.numerics import Array, find_column_maxima, iter_slices
from discclass.photometry import PhotometryBatch

BLOCK_PAIRS = 2**16  # the arrays of a block then stay in the processor's cache
MIN_BLOCK_ROWS = 64
# A cluster is opened if its estimated error exceeds this share of the row's likelihood.
OPENING_TOLERANCE = 0.005
# A cluster's nearest template is taken to lie this many of its standard deviations toward the row.
CLUSTER_REACH = 0.65


@dataclass(frozen=True)
class GroupRows:
    """A batch of rows, prepared for one group."""

    weighted: WeightedRows
    integrals: BasisIntegrals | None  # None unless the amplitude prior has a basis
    ln_estimate: Array  # (rows,): a first estimate of ln Σ β L from the coarsest level, or −∞


@dataclass(slots=True)
class EvaluatedBlock:
    depth: int  # the index of the level
    nodes: slice
    block: Block
    terms: Terms  # zero for the clusters that are opened


@dataclass(frozen=True)
class Descent:
    """What decides how precisely each row of a batch is evaluated. The arrays are (rows,)."""

    ln_estimate: Array  # errors are judged against this likelihood, or the block's own if that is larger
    sensitivity: Array  # from 0 to 1: how much a relative error in this likelihood would change the posterior
    ln_floor: Array  # the likelihood at which the background takes over
    pruning_tolerance: float
    finds_best: Array  # whether to follow the best cluster down to a template
    mixed_nodes: list[Array] | None = None  # for each level, the clusters whose whole term counts as an error


class GroupEvaluator:
    """The templates of one group, laid out for evaluation. `members` lists them in the order of the last level."""

    def __init__(self, model: MixtureModel, group: TemplateGroup, labels: Array, is_correlated: bool) -> None:
        self.model, self.noise, self.is_correlated = model, model.noise, is_correlated
        self.tolerance = model.tolerance[group.class_index]
        self.members = members = group.members[np.lexsort([group.members, *labels[group.members].T[::-1]])]
        self.brightness, beta = model.brightness.compute_for_templates(model.flux[members]), model.beta[members]
        self.parametric, basis_prior = None, None
        if isinstance(model.amplitude, BasisPrior):
            basis_prior = BasisPrior(model.amplitude.basis, model.amplitude.mix[members] * beta[:, None])
        elif model.amplitude:
            self.parametric = ParametricPrior(model.amplitude[group.class_index], np.log(self.brightness), beta)
            basis_prior = self.parametric.project_onto_basis()
        self.basis = basis_prior.basis if basis_prior else None
        # The floor keeps float32 products above the subnormal range.
        mix = np.maximum(basis_prior.mix, 1e-14).astype(np.float32) if basis_prior else None
        variance = (model.error[members] / self.brightness[:, None]) ** 2 if model.error[members].any() else None
        templates = Level.from_templates(
            model.flux[members] / self.brightness[:, None], variance, beta, mix, is_correlated
        )
        self.levels = build_levels(templates, labels[members], is_correlated) if basis_prior else [templates]

    def prepare_rows(self, rows: PhotometryBatch, ln_brightness: Array) -> GroupRows:
        """Apply the class's noise to the rows, and integrate the basis functions for each."""
        rows = inflate_variance(rows, self.model.error_scale, self.tolerance)
        weighted, top = WeightedRows.from_photometry(rows, self.noise), self.levels[0]
        if top.variance is None:
            weighted.photometry = None
        if self.basis is None or top.mix is None:
            return GroupRows(weighted, None, np.full(len(rows), -np.inf))
        fit, ln_mean_shape = self._fit_mean_template(weighted, ln_brightness)
        integrals = BasisIntegrals.from_fit(self.basis, top.mix.sum(0), fit, self.noise)
        ln_estimate = ln_mean_shape + weighted.ln_norm + integrals.ln_class_integral + np.log(top.mix.sum())
        return GroupRows(weighted, integrals, ln_estimate)

    def select_integrators(self, rows: GroupRows, descent: Descent) -> list[RowSelection]:
        general = PairIntegrator(self.noise, descent.pruning_tolerance, descent.ln_floor)
        if rows.integrals is None:
            integrator = general if self.parametric else FixedAmplitude(self.noise)
            return [RowSelection(integrator, np.arange(len(rows.weighted)), np.float64)]
        may_share = not self.model.is_exact and self.levels[0].variance is None
        sensitivity = descent.sensitivity if may_share else None
        return select_integrators(rows.weighted, rows.integrals, general, sensitivity, self.parametric is not None)

    def _fit_mean_template(self, rows: WeightedRows, ln_brightness: Array) -> tuple[MeanTemplateFit, Array]:
        """Fit the posterior mean of the coarsest level to each row. Also return ln of that level's mean shape."""
        top, noise = self.levels[0], self.noise
        assert self.basis is not None and top.mix is not None
        nearest = np.rint((ln_brightness - self.basis.centres[0]) / self.basis.spacing).astype(int)
        shares, flux, moments = top.mix / top.mix.sum(0), top.flux.astype(np.float32), np.empty((4, len(rows)))
        mean_flux, single = np.empty(rows.linear.shape), rows.astype(np.float32)
        # Only the weights come from this projection, so float32 is enough once rounding cannot make χ² negative.
        single.misfit_at_zero *= np.float32(1 + 2e-6)
        for block in iter_slices(len(rows), max(MIN_BLOCK_ROWS, BLOCK_PAIRS // len(top))):
            projection = project_rows(single.take(block), flux, top.products, noise)
            misfit = projection.compute_positive_misfit().clip(noise.misfit_offset, np.inf)
            min_misfit = misfit.min(0)
            weights = noise.compute_shape_ratio(misfit, min_misfit, single.band_count[block] - 1)
            weights *= shares.take(nearest[block], 1, mode="clip")
            mean_flux[block], total = weights.T @ flux, weights.sum(0)
            weights *= projection.amplitude
            moments[:, block] = min_misfit, total, weights.sum(0), np.einsum("jn,jn->n", weights, projection.amplitude)
        min_misfit, total, first, second = moments
        mean_fit = project_one_template_each(rows, mean_flux / total[:, None], self.is_correlated, noise)
        scatter = np.sqrt((second * total / np.maximum(first**2, 1e-60) - 1).clip(0, 4))
        amplitude, error, misfit = mean_fit.amplitude[0], mean_fit.precision[0] ** -0.5, mean_fit.misfit[0]
        deviation = error * np.sqrt(noise.compute_variance_factor(misfit, rows.band_count))
        width = deviation / np.maximum(amplitude, deviation)
        fit = MeanTemplateFit(amplitude * rows.unit, error * rows.unit, misfit, rows.band_count, width, scatter)
        return fit, noise.compute_ln_shape(min_misfit, rows.band_count) + np.log(total)

    def iter_blocks(self, rows: GroupRows, descent: Descent) -> Iterator[EvaluatedBlock]:
        """Yield blocks whose terms sum to Σ β L for every row."""
        for selection in self.select_integrators(rows, descent):
            # A cluster has no Gamma or log-normal prior of its own.
            depth = len(self.levels) - 1 if self.parametric and isinstance(selection.integrator, PairIntegrator) else 0
            nodes, indices = slice(0, len(self.levels[depth])), selection.row_indices
            weighted = rows.weighted.take(indices).astype(selection.dtype)
            yield from self._visit(
                selection, weighted, descent, depth, nodes, np.arange(len(indices)), descent.finds_best[indices]
            )

    def _visit(
        self,
        selection: RowSelection,
        weighted: WeightedRows,
        descent: Descent,
        depth: int,
        nodes: slice,
        positions: Array,
        finds_best: Array,
    ) -> Iterator[EvaluatedBlock]:
        """Evaluate some nodes of a level for the rows at `positions` in the selection, then the clusters that open."""
        level, is_last = self.levels[depth], depth == len(self.levels) - 1
        mix = None if level.mix is None else level.mix[nodes]
        prior: AmplitudePrior | None = self.parametric or (
            BasisPrior(self.basis, mix) if self.basis and mix is not None else None
        )
        node_count = nodes.stop - nodes.start
        is_opened, best_nodes = (
            np.zeros((node_count * (not is_last), len(positions)), bool),
            np.full(len(positions), -1),
        )
        for part in iter_slices(len(positions), max(MIN_BLOCK_ROWS, BLOCK_PAIRS // node_count)):
            rows, row_indices = weighted.take(positions[part]), selection.row_indices[positions[part]]
            projection, misfit = self._project(rows, level, nodes)
            block = Block(row_indices, rows, projection, misfit, misfit.min(0), level.beta[nodes], mix)
            terms = selection.integrator.compute_terms(block, prior)
            if not is_last:
                is_opened[:, part] = self._select_clusters_to_open(block, terms, descent, depth, nodes)
                if len(columns := np.flatnonzero(finds_best[part])):
                    best = find_column_maxima(terms.values * level.heaviest_share[nodes, None])[0][columns]
                    is_opened[best, part.start + columns], best_nodes[part.start + columns] = True, best
                terms.values *= ~is_opened[:, part]
            yield EvaluatedBlock(depth, nodes, block, terms)
        for node in np.flatnonzero(is_opened.any(1)):
            children, columns = slice(*level.child_starts[nodes.start + node :][:2]), np.flatnonzero(is_opened[node])
            yield from self._visit(
                selection, weighted, descent, depth + 1, children, positions[columns], best_nodes[columns] == node
            )

    def _project(self, rows: WeightedRows, level: Level, nodes: slice) -> tuple[Projection, Array]:
        """Return the projection, and the lowest misfit over the amplitudes that the model allows."""
        projection = project_rows(rows, level.flux[nodes], level.products[nodes], self.noise)
        fixed_amplitude = None if self.model.amplitude else self.brightness[nodes, None] / rows.unit
        if level.variance is not None:
            flux, variance = level.flux[nodes].T[..., None], level.variance[nodes].T[..., None]
            amplitude = projection.amplitude if fixed_amplitude is None else fixed_amplitude
            projection = project_with_template_noise(rows, flux, variance, amplitude, self.noise)
        if fixed_amplitude is None:
            return projection, projection.compute_positive_misfit()
        misfit = projection.misfit + projection.precision * (fixed_amplitude - projection.amplitude) ** 2
        projection.amplitude = fixed_amplitude
        return projection, misfit

    def _select_clusters_to_open(self, block: Block, terms: Terms, descent: Descent, depth: int, nodes: slice) -> Array:
        """Return a (clusters, rows) mask of those whose mean template may misstate the row's likelihood.

        With s² the mean χ² between a cluster's templates and their mean, the relative error is about
        min(s² / M, 1), or min(s², 1) for Gaussian noise, times the likelihood of the nearest template over the mean's.
        """
        rows, noise, misfit = block.rows, self.noise, block.positive_misfit
        scatter = self.levels[depth].scatter[nodes].astype(np.float32) @ rows.quadratic.T.astype(np.float32, copy=False)
        # A faint row is uncertain in amplitude by 1 / √A.
        scatter *= block.projection.amplitude**2 + 1 / block.projection.precision
        if rows.band_count.min() == 1:
            # One band has no colours, so only the templates' brightnesses differ, on the scale of the prior.
            scatter *= np.where(rows.band_count == 1, np.minimum(10 / rows.misfit_at_zero, 1), 1)
        np.abs(scatter, out=scatter)
        distance = np.sqrt(np.abs(misfit - np.float32(noise.misfit_offset))) - np.float32(CLUSTER_REACH) * np.sqrt(
            scatter
        )
        nearest_misfit = np.square(distance.clip(0, np.inf)) + np.float32(noise.misfit_offset)
        error = terms.values / noise.compute_shape_ratio(misfit, nearest_misfit, rows.band_count - 1)
        error *= (scatter / misfit if noise.has_heavy_tails else scatter).clip(0, 1)
        if descent.mixed_nodes:
            error += terms.values * descent.mixed_nodes[depth][nodes, None]
        estimate = np.exp((descent.ln_estimate[block.row_indices] - terms.ln_scale).clip(-80, 50))
        tolerance = OPENING_TOLERANCE / descent.sensitivity[block.row_indices]
        return error > (tolerance * np.maximum(estimate, terms.compute_total())).astype(np.float32)

    def describe_best_fit(self, rows: WeightedRows, templates: Array) -> tuple[Array, Array]:
        """Return the amplitude c and χ² of one template for each row, given as an index into `members`."""
        level, noise = self.levels[-1], self.noise
        projection = project_one_template_each(rows, level.flux[templates], self.is_correlated, noise)
        unit_amplitude = self.brightness[templates] / rows.unit
        if level.variance is not None:
            flux, variance = level.flux[templates].T[:, None], level.variance[templates].T[:, None]
            amplitude = projection.amplitude if self.model.amplitude else unit_amplitude[None]
            projection = project_with_template_noise(rows, flux, variance, amplitude, noise)
        amplitude = np.maximum(projection.amplitude[0], 0) if self.model.amplitude else unit_amplitude
        misfit = projection.misfit[0] + projection.precision[0] * (amplitude - projection.amplitude[0]) ** 2
        return amplitude / unit_amplitude, misfit - noise.misfit_offset
