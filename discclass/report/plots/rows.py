"""The plot of one row with the best template of each class."""

from typing import Any

import numpy as np

from discclass.numerics import Array
from discclass.report.plots.figure import Axes, add_legend, format_label, get_colour, get_marker_style, set_band_axis

MAX_BANDS_WITH_MARKERS = 100
ANGSTROM_PER_MICRON = 1e4


def draw_row(row: dict[str, Any], spectra: dict[str, tuple[Array, Array]], axes: Axes) -> None:
    """Draw the `row` of a summary.

    `spectra` has, by class name, the observed wavelengths in Å and the f_ν of the best template, in the unit of the
    row. A class without a spectrum has its band fluxes joined by a line instead.
    """
    wavelength, flux, error = (np.array(row[key], float) for key in ("wavelength", "flux", "error"))
    has_wavelengths = np.isfinite(wavelength).all()
    x = wavelength / ANGSTROM_PER_MICRON if has_wavelengths else np.arange(len(flux))
    order, marker_size = np.argsort(x), 7 * (len(flux) <= MAX_BANDS_WITH_MARKERS)
    axes.errorbar(
        x, flux, error, fmt="o", color="black", markersize=0.7 * marker_size, label="data", zorder=5 * bool(marker_size)
    )
    for index, (name, best) in enumerate(row["classes"].items()):
        template = format_label(best["name"]) + (f", z = {best['redshift']:.2f}" if best["redshift"] else "")
        axes.plot(
            x[order],
            np.array(best["flux"], float)[order],
            label=f"{format_label(name)}: P = {best['probability']:.3f}, χ² = {best['chi2']:.1f} ({template})",
            markerfacecolor="none",
            markersize=marker_size,
            linewidth=0 if name in spectra else 1,
            **get_marker_style(index),
        )
    if spectra:
        # The band fluxes set the scale, since an emission line may be many times higher.
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, 0), high + 0.35 * (high - min(low, 0)))
    for index, name in enumerate(row["classes"]):
        if name in spectra:
            grid, f_nu = spectra[name]
            axes.plot(grid / ANGSTROM_PER_MICRON, f_nu, color=get_colour(index), linewidth=0.8, alpha=0.7, zorder=1)
    if has_wavelengths:
        axes.set_xlabel("Wavelength (µm)")
    else:
        set_band_axis(axes, row["bands"])
    axes.set(
        ylabel=f"Flux ({format_label(row['unit']) or 'no unit'})",
        title=f"Row {row['row']}{' (an outlier)' * (row['outlier'] > 0.5)} and the best template of each class",
    )
    add_legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.14))
