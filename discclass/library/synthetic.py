"""The built-in templates in any set of filters.

Each class is a population of spectra on a redshift grid. A sample of it is observed through the filters, sources
of similar colour are merged into one template, and a luminosity function is fitted to their summed counts.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from discclass.errors import DiscclassError
from discclass.library.atlas import WAVELENGTH, Population
from discclass.library.cosmology import LYMAN_ALPHA, draw_igm_transmission
from discclass.library.filters import BandIntegrator
from discclass.library.populations.galaxies import Galaxies
from discclass.library.populations.quasars import Quasars
from discclass.library.populations.stars import Stars
from discclass.library.templates import Library, compute_luminosity_function
from discclass.library.thinning import fit_double_power_laws, partition_points, sum_by_cell
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, Filter, magnitude_to_flux

# Counts are tabulated at these AB magnitudes of the mean flux over the bands.
MAGNITUDES = np.arange(12.0, 29.1, 1.25, dtype=np.float32)
# The importance of each of MAGNITUDES in choosing the templates.
MAGNITUDE_WEIGHTS = np.interp(MAGNITUDES, [12, 18, 25, 29], [0.1, 1, 1, 0.1])
# A template's weight and sky density count the sources brighter than this.
WEIGHT_MAGNITUDE = 24.0
# The largest library for each number of bands.
TEMPLATE_BUDGETS = {1: 300, 2: 900, 3: 2400, 5: 5200, 8: 9000, 17: 16_000, 50: 20_000}
COLOUR_RESOLUTION = 0.008  # root-mean-square over the bands, in ln flux
# The colour difference that is equivalent to one magnitude. One double power law cannot fit distinct populations.
MAGNITUDE_SCALE = 0.008
SAMPLES_PER_TEMPLATE = 14
MAX_SAMPLE_FLUX_COUNT = 6_000_000  # samples × bands, for one class
CHUNK_SIZE = 1000  # spectra held at once


@dataclass(frozen=True)
class BuiltInClass:
    build_population: Callable[[Array], Population]
    redshift_range: tuple[float, float]
    budget_fraction: float  # of TEMPLATE_BUDGETS
    redshift_scale: float  # the colour difference that is equivalent to a unit of ln(1 + z) when merging


BUILT_IN = {
    "star": BuiltInClass(Stars, (0, 0), 0.23, 0),
    "galaxy": BuiltInClass(Galaxies, (0, 12), 0.54, 0.05),
    "qso": BuiltInClass(Quasars, (0.06, 8), 0.23, 0.2),
}


def _build_redshift_grid(redshift_range: tuple[float, float], filters: list[Filter]) -> Array:
    """Return a grid uniform in ln(1 + z), with at least five steps across the narrowest filter where possible."""
    low, high = np.log1p(redshift_range)
    if low == high:
        return np.array(redshift_range[:1], float)
    widths = [np.ptp(np.log(np.interp([0.1, 0.9], *curve.compute_cumulative_response()[::-1]))) for curve in filters]
    step = np.clip(min(widths) / 5, 0.005, 0.0125)
    return np.expm1(np.arange(low + step / 2, high + step / 2, step))


def _compute_importance(counts: Array, magnitude_weights: Array, redshift: Array) -> Array:
    """Return each row's fraction of `counts` (sources, magnitudes), averaged over the magnitudes.

    It is raised beyond z = 3, where sources are rare but are searched for, and resemble cool stars.
    """
    fraction = counts @ (magnitude_weights / magnitude_weights.sum() / (counts.sum(0, float) + 1e-300))
    return fraction * np.maximum((1 + redshift) / 4, 1) ** 5


def _sample_grid(population: Population, redshifts: Array, sample_size: int) -> tuple[Array, Array, Array]:
    """Choose about `sample_size` pairs of spectrum and redshift by systematic importance sampling.

    Returns their spectrum indices, their redshift indices, and the number of pairs that each represents.
    """
    redshift_count = len(redshifts)
    spectrum_index, redshift_index = np.arange(len(population.names)), np.arange(redshift_count)
    probability = np.ones(len(spectrum_index) * redshift_count)
    if len(probability) > sample_size and redshift_count > 1:
        magnitudes = np.array([[16.5], [20], [23.5], [27]], np.float32)
        counts = np.transpose(
            [population.compute_counts(spectrum_index[:, None], redshift_index, m).ravel() for m in magnitudes]
        )
        score = _compute_importance(counts, np.ones(len(magnitudes)), np.tile(redshifts, len(spectrum_index))) ** 0.4
        probability = np.minimum(score * sample_size / score.sum(), 1)
    chosen = np.flatnonzero(np.diff(np.floor(np.r_[0, np.cumsum(probability)] + 0.5)))
    return *np.divmod(chosen, redshift_count), 1 / probability[chosen]


def _observe_sample(
    population: Population, spectrum_index: Array, redshift_index: Array, redshifts: Array, integrator: BandIntegrator
) -> Array:
    """Return band fluxes with shape (samples, bands), each along its own random line of sight."""
    rng = np.random.default_rng(3)
    flux = np.empty((len(spectrum_index), len(integrator.filters)), np.float32)
    order = np.argsort(redshift_index, kind="stable")
    groups = np.split(order, np.searchsorted(redshift_index[order], np.arange(1, len(redshifts))))
    for redshift, group in zip(redshifts, groups, strict=True):
        cells, weights = integrator.compute_weights(redshift)
        absorbed = WAVELENGTH[cells][WAVELENGTH[cells] < LYMAN_ALPHA] * (1 + redshift)
        for start in range(0, len(group), CHUNK_SIZE):
            rows = group[start : start + CHUNK_SIZE]
            f_nu = population.compute_spectra(spectrum_index[rows], cells)
            if len(absorbed):
                f_nu[:, : len(absorbed)] *= draw_igm_transmission(absorbed, redshift, len(rows), rng)
            flux[rows] = f_nu @ weights.astype(np.float32)
    return flux


def _select_central_members(points: Array, weight: Array, cell_index: Array) -> Array:
    """Return, for each cell, the index of the point nearest to the cell's weighted mean."""
    centres = sum_by_cell(points * weight[:, None], cell_index) / np.bincount(cell_index, weight)[:, None]
    order = np.lexsort([((points - centres[cell_index]) ** 2).sum(1), cell_index])
    return order[np.searchsorted(cell_index[order], np.arange(len(centres)))]


def _fit_luminosity_functions(counts: Array) -> tuple[Array, Array, Array]:
    """Return the knee flux in nJy, `Library.luminosity` and `Library.sky_density`, from counts at MAGNITUDES."""
    ln_flux = np.log(magnitude_to_flux(MAGNITUDES.astype(float)))
    ln_knee, faint, bright, ln_norm = fit_double_power_laws(ln_flux, counts / LN_FLUX_PER_MAG).T
    knee, ones = np.exp(ln_knee), np.ones(len(counts))
    step = 0.5
    amplitudes = magnitude_to_flux(np.arange(WEIGHT_MAGNITUDE - step / 2, 8, -step)) / knee[:, None]
    integral = step * LN_FLUX_PER_MAG * compute_luminosity_function(np.c_[ones, faint, bright, ones], amplitudes).sum(1)
    return knee, np.c_[ones, faint, bright, 1 / integral], np.exp(ln_norm) * integral


def build_class_templates(class_name: str, filters: list[Filter], redshifts: Array | None = None) -> Library:
    """Build the templates of one built-in class, each with the flux of its luminosity function's knee.

    Args:
        class_name: a key of BUILT_IN.
        filters: one curve for each band.
        redshifts: an increasing grid in place of the default one. A single redshift gives no sky densities.
    """
    built_in = BUILT_IN[class_name]
    grid = _build_redshift_grid(built_in.redshift_range, filters) if redshifts is None else redshifts
    population = built_in.build_population(grid)
    budget = built_in.budget_fraction * np.interp(len(filters), *np.transpose(list(TEMPLATE_BUDGETS.items())))
    sample_size = int(min(max(SAMPLES_PER_TEMPLATE * budget, 20_000), MAX_SAMPLE_FLUX_COUNT / len(filters)))
    spectrum_index, redshift_index, multiplicity = _sample_grid(population, grid, sample_size)
    # The first cell, which has almost no flux, extends to 1 Å so that every redshift covers far-ultraviolet filters.
    integrator = BandIntegrator(f"built-in {class_name}", np.r_[1, WAVELENGTH[1:]], filters)
    flux = _observe_sample(population, spectrum_index, redshift_index, grid, integrator) + np.float32(1e-20)

    mean_flux = flux.mean(1, keepdims=True)
    magnitudes = MAGNITUDES + 2.5 * np.log10(mean_flux)
    counts = multiplicity[:, None] * population.compute_counts(
        spectrum_index[:, None], redshift_index[:, None], magnitudes
    )
    importance = _compute_importance(counts, MAGNITUDE_WEIGHTS, grid[redshift_index])
    is_visible = (importance > 1e-11) & (mean_flux[:, 0] > 1e-8)
    if not is_visible.any():
        raise DiscclassError(
            f"no built-in {class_name} at these --redshifts is visible in these bands; widen the range"
        )
    spectrum_index, redshift = spectrum_index[is_visible], grid[redshift_index[is_visible]]
    shape, counts, importance = (flux / mean_flux)[is_visible], counts[is_visible], importance[is_visible]

    colours = np.arcsinh(shape / 0.03)  # logarithmic, except that bands with almost no light are alike
    colours = (colours - colours.mean(1, keepdims=True)) / len(filters) ** 0.5
    fraction = counts / (counts.sum(0) + 1e-300)
    typical_magnitude = fraction @ MAGNITUDES / fraction.sum(1)
    other_coordinates = [built_in.redshift_scale * np.log1p(redshift), MAGNITUDE_SCALE * typical_magnitude]
    points = np.hstack([colours, np.transpose(other_coordinates)], dtype=np.float32)
    group = np.unique_inverse(np.unique_inverse(population.types).inverse_indices[spectrum_index]).inverse_indices
    cell_index = partition_points(points, importance, group, int(min(budget, sample_size / 2)), COLOUR_RESOLUTION)

    central = _select_central_members(points, importance, cell_index)
    shape = sum_by_cell(shape * importance[:, None], cell_index) / np.bincount(cell_index, importance)[:, None]
    knee, luminosity, sky_density = _fit_luminosity_functions(sum_by_cell(counts, cell_index))
    has_counts = len(grid) > 1 or grid[0] == built_in.redshift_range[1]
    library = Library.from_columns(
        [curve.band for curve in filters],
        np.full(len(central), class_name),
        population.names[spectrum_index[central]],
        shape * knee[:, None],
        redshift=redshift[central],
        weight=sky_density / sky_density.sum(),
        luminosity=luminosity,
        types=population.types[spectrum_index[central]],
        sky_density=sky_density if has_counts else np.full(len(central), np.nan),
        filters=filters,
    )
    return library[np.argsort(central)]
