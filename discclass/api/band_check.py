"""Refusing a catalogue in which a band is further off than the fit can absorb, and naming the likely cause."""

import numpy as np

from discclass.catalog.layout import Layout
from discclass.errors import DiscclassError, format_list
from discclass.library.standards import compute_vega_offset
from discclass.library.templates import Library
from discclass.mixture.fit.band_offsets import OffsetScorer
from discclass.mixture.fit.calibration import SHARED_BOUND
from discclass.mixture.settings import Settings
from discclass.numerics import Array
from discclass.photometry import LN_FLUX_PER_MAG, PhotometryBatch

MAX_BAND_COUNT = 100
TRIAL_OFFSETS = np.array([0.3, 0.7, 1.2, 2.0, 3.2, 5.0, 7.5])  # mag, of either sign
MIN_VEGA_OFFSET = 0.3  # mag; a smaller one cannot be told from an error of the templates
# An offset must raise the mean ln likelihood of a row by these: under all templates, and under the best.
MIN_GAINS = np.array([0.7, 0.25])
# A Vega offset too large to absorb is the likelier cause, unless a free offset gains this much more.
VEGA_PREFERENCE = 0.25


def _list_vega_trials(library: Library) -> list[Array]:
    """Return the offsets of each run of neighbouring bands in Vega magnitudes, as from one survey of a cross-match."""
    offsets = np.array([compute_vega_offset(curve) for curve in library.filters])
    order = np.argsort([curve.pivot for curve in library.filters])
    order = order[np.abs(offsets[order]) >= MIN_VEGA_OFFSET]
    runs = [
        (start, stop)
        for stop in range(len(order) + 1)
        for start in range(stop)
        if stop - start < 5 or stop == len(order)
    ]
    return [sign * offsets * np.isin(np.arange(len(offsets)), order[slice(*run)]) for run in runs for sign in (1, -1)]


def _describe_vega_error(offsets: Array, library: Library, layout: Layout) -> str:
    bands = [band for band, offset in zip(library.bands, offsets, strict=True) if offset]
    is_vega = offsets[np.abs(offsets).argmax()] > 0
    if layout.mag:
        remedy = "--mag-system " + ",".join(f"{band}={'vega' if is_vega else 'ab'}" for band in bands)
    else:
        remedy = "the AB zero point of each band with --zeropoint"
    return (
        f"band {format_list(bands)}: {'brighter' if is_vega else 'fainter'} than the templates allow by about the Vega "
        f"offset ({format_list(f'{abs(offset):.2f}' for offset in offsets if offset)} mag), so the values are probably "
        f"{'Vega magnitudes read as AB' if is_vega else 'AB magnitudes read as Vega'}; give {remedy}"
    )


def _describe_offset_error(offsets: Array, library: Library, layout: Layout) -> str:
    band, offset = library.bands[int(np.abs(offsets).argmax())], float(offsets.sum())
    remedy = f"--ab-offset {band}=MAG" if layout.mag else "--unit or --zeropoint"
    return (
        f"band {band} is roughly {abs(offset):.1f} mag {'brighter' if offset > 0 else 'fainter'} than the templates "
        f"allow, more than the fit can absorb; its zero point, unit or filter curve is probably wrong: correct it with "
        f"{remedy}, leave it out with --bands, or let the fit absorb it with --offsets {0.15 * abs(offset):.2f}"
    )


def check_band_offsets(rows: PhotometryBatch, library: Library, layout: Layout, settings: Settings) -> Array | None:
    """Raise a DiscclassError if a band is too far off. Return ln of a large factor that the fit can absorb, if any.

    Only a library with filter curves and luminosity functions is assumed to cover the catalogue.
    """
    is_checked = library.filters and np.isfinite(library.luminosity).any() and len(library.bands) <= MAX_BAND_COUNT
    if (
        settings.is_plain
        or not is_checked
        or not (scorer := OffsetScorer.from_rows(rows, library.flux, library.weight))
    ):
        return None
    compute_scores = scorer.compute_scores
    baseline = compute_scores(np.zeros(len(library.bands)))

    def find_best(trials: list[Array]) -> tuple[Array, Array]:
        gains = np.array([compute_scores(LN_FLUX_PER_MAG * offsets) for offsets in trials]) - baseline
        return trials[gains[:, 0].argmax()], gains[gains[:, 0].argmax()]

    # Only a band that gains from the smallest trial offsets, or loses little, is tried with the larger ones.
    directions = np.vstack([np.eye(len(library.bands)), -np.eye(len(library.bands))])
    promising = [direction for direction in directions if find_best([TRIAL_OFFSETS[0] * direction])[1][0] > -0.05]
    offsets, gains = find_best(
        [0 * directions[0], *(size * direction for direction in promising for size in TRIAL_OFFSETS)]
    )
    bound = SHARED_BOUND * max(settings.offsets, Settings.offsets) / LN_FLUX_PER_MAG
    vega_offsets, vega_gains = find_best([0 * offsets, *_list_vega_trials(library)])
    is_within_bound = np.abs(vega_offsets).max() < bound
    is_likelier = vega_gains[0] > gains[0] - (0 if is_within_bound else VEGA_PREFERENCE)
    may_absorb = is_within_bound and settings.offsets > Settings.offsets
    if (vega_gains > MIN_GAINS).all() and is_likelier and not may_absorb:
        raise DiscclassError(_describe_vega_error(vega_offsets, library, layout))
    if not (gains > MIN_GAINS).all():
        return None
    if np.abs(offsets).max() > bound:
        raise DiscclassError(_describe_offset_error(offsets, library, layout))
    return LN_FLUX_PER_MAG * offsets if settings.offsets else None
