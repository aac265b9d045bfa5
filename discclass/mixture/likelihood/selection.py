"""Choosing the amplitude integrator for each row. `fit` and `classify` both come through here."""

from dataclasses import dataclass

import numpy as np

from discclass.mixture.likelihood import shared_nodes
from discclass.mixture.likelihood.basis import BasisIntegrals, BasisIntegrator
from discclass.mixture.likelihood.integrators import AmplitudeIntegrator
from discclass.mixture.likelihood.projection import WeightedRows
from discclass.mixture.likelihood.quadrature import PairIntegrator
from discclass.mixture.likelihood.shared_nodes import SharedNodeIntegrator
from discclass.numerics import Array

# Templates share a likelihood for the brightness while its relative width, and the scatter of their best amplitudes,
# are below these. Both limits rise where the row's posterior is insensitive to the class.
MAX_SHARED_WIDTH = 0.3
MAX_SHARED_SCATTER = 0.08
MIN_SHARED_BANDS = 3
# Up to this scatter, with that many bands and with two, they share its shape but each has its own amplitude.
MAX_SHIFTED_SCATTER = (0.5, 0.25)
# Under Gaussian noise, integrating each pair is cheaper than shared nodes below this relative width.
MIN_NODE_WIDTH = 0.08
# Limits on ln of a row's integral over its peak likelihood, which is low for a row far out in the prior. Below them, in
# turn: the nodes need a finer step; the nodes are too coarse; float32 underflows.
STEEP_LN_INTEGRAL, MIN_LN_NODE_INTEGRAL, MIN_LN_INTEGRAL = -8.0, -16.0, -30.0
# Below this ln density, a projected prior is inaccurate, and a Gaussian likelihood can resolve the end of a function.
MIN_LN_DENSITY = -10.0
LOWEST_FUNCTION_MARGIN = 7.0  # in ln brightness
# Below this fraction of a row's amplitude or noise, its likelihood is taken as constant.
MIN_NODE_AMPLITUDE = 0.002
NODE_TRUNCATION = 1e-4
# C − B² / A loses about 3 × 10⁻⁷ C in float32, so rows with a larger C take float64.
MAX_FLOAT32_MISFIT = 30_000.0


@dataclass(frozen=True)
class RowSelection:
    integrator: AmplitudeIntegrator
    row_indices: Array
    dtype: type


def select_integrators(
    rows: WeightedRows,
    integrals: BasisIntegrals,
    general: PairIntegrator,
    sensitivity: Array | None,
    is_prior_approximated: bool,
) -> list[RowSelection]:
    """Assign each row to the cheapest integrator that is accurate for it.

    Parameters
    ----------
    sensitivity : (rows,), optional
        From 0 to 1: how much an error in this class's likelihood would change each row's posterior. None forbids
        the templates to share a likelihood for the brightness.
    is_prior_approximated : bool
        Whether the basis only approximates a Gamma or log-normal prior, which it does not follow far into the tails.
    """
    noise, basis, fit, ln_integral = general.noise, integrals.basis, integrals.fit, integrals.ln_class_integral
    ln_brightness, width = np.log(np.maximum(fit.amplitude, fit.error)), fit.relative_width
    is_covered = (
        integrals.is_accurate
        & (ln_integral > MIN_LN_INTEGRAL)
        & (ln_brightness == basis.clip_to_interior(ln_brightness))
    )
    if is_prior_approximated or not noise.has_heavy_tails:
        is_covered &= ln_integral - np.log(width) > MIN_LN_DENSITY
    if is_prior_approximated:
        # The lowest function holds all the prior's mass below it, so it must be far below the row.
        is_covered &= ln_brightness > basis.centres[0] + LOWEST_FUNCTION_MARGIN
    fits_float32 = rows.misfit_at_zero < MAX_FLOAT32_MISFIT
    if rows.quadratic.shape != rows.linear.shape:
        # With correlated bands, large terms cancel within A itself.
        fits_float32 &= np.abs(rows.quadratic).sum(1) * (fit.amplitude / rows.unit) ** 2 < MAX_FLOAT32_MISFIT

    is_shared = is_shifted = np.zeros(len(rows), bool)
    if sensitivity is not None:
        strictness, has_colours = np.sqrt(sensitivity), rows.band_count >= MIN_SHARED_BANDS
        scatter = fit.amplitude_scatter * strictness
        is_shared = is_covered & (width * strictness < MAX_SHARED_WIDTH) & (rows.band_count > 1)
        is_shared &= scatter < np.where(has_colours, *MAX_SHIFTED_SCATTER)
        is_shifted = is_shared & (width < 1) & ((scatter > MAX_SHARED_SCATTER) | ~has_colours)
    steps = fit.choose_steps(noise, basis.coarsest_step)
    steps = np.where(ln_integral < STEEP_LN_INTEGRAL, np.minimum(steps / 2, basis.coarsest_step / 4), steps)
    on_nodes = ~is_shared & is_covered & fits_float32 & (ln_integral > MIN_LN_NODE_INTEGRAL)
    on_nodes &= (steps >= shared_nodes.MIN_STEP) & ((width > MIN_NODE_WIDTH) | noise.has_heavy_tails)

    shared = BasisIntegrator(integrals, rows, noise, is_shifted)
    selections = [
        RowSelection(shared, np.flatnonzero(is_shared & fits_float32), np.float32),
        RowSelection(shared, np.flatnonzero(is_shared & ~fits_float32), np.float64),
        RowSelection(general, np.flatnonzero(~is_shared & ~on_nodes), np.float64),
    ]
    if on_nodes.any():
        ratio = NODE_TRUNCATION * np.exp(ln_integral.clip(MIN_LN_NODE_INTEGRAL, 0))
        reach = np.sqrt(noise.compute_misfit_at_ratio(ratio, fit.positive_misfit, rows.band_count) - fit.misfit)
        # The limits in ln brightness widen with the scatter of the templates' amplitudes. A narrow likelihood is
        # negligible far below its peak, so its nodes can start higher.
        upper_limit = np.log(np.maximum(fit.amplitude, 0) + reach * fit.error) + 0.3 + 3 * fit.amplitude_scatter
        lower_limit = ln_brightness + np.log(MIN_NODE_AMPLITUDE) + 2 * (width < 0.1) - 2 * fit.amplitude_scatter
        for step in np.unique(steps[on_nodes]):
            indices = np.flatnonzero(on_nodes & (steps == step))
            integrator = SharedNodeIntegrator(noise, basis, step, lower_limit, upper_limit)
            selections.append(RowSelection(integrator, indices[upper_limit[indices].argsort()], np.float32))
    return [selection for selection in selections if len(selection.row_indices)]
