"""The coordinates of colour-colour diagrams."""

from dataclasses import dataclass

import numpy as np

from discclass.numerics import Array
from discclass.photometry import PhotometryBatch, flux_to_magnitude
from discclass.report.plots.figure import Axes, format_label

MIN_SIGNAL_TO_NOISE = 3


@dataclass(frozen=True)
class ColourPlane:
    """Blue − middle against middle − red, for three bands."""

    bands: list[str]
    band_indices: Array  # of the blue, middle and red band

    def project_fluxes(self, flux: Array) -> tuple[Array, Array]:
        """Return x and y for (rows, bands) fluxes."""
        blue, middle, red = flux_to_magnitude(flux[:, self.band_indices]).T
        return middle - red, blue - middle

    def project_rows(self, rows: PhotometryBatch) -> tuple[Array, Array]:
        """Return x and y, which are NaN where a band is not detected."""
        is_detected = rows.flux > MIN_SIGNAL_TO_NOISE * np.sqrt(rows.variance)
        return self.project_fluxes(np.where(is_detected, rows.flux, np.nan))

    def label_axes(self, axes: Axes, title: str) -> None:
        blue, middle, red = (format_label(self.bands[index]) for index in self.band_indices)
        axes.set(xlabel=f"{middle} − {red} (mag)", ylabel=f"{blue} − {middle} (mag)", title=title)


def select_colour_planes(bands: list[str]) -> list[ColourPlane]:
    """Return a plane of the bluer bands and one of the redder; fewer if there are under four bands."""
    indices = np.unique(np.linspace(0, len(bands) - 1, 5).round().astype(int))
    starts = sorted({0, len(indices) - 3}) if len(indices) > 2 else []
    return [ColourPlane(bands, indices[start : start + 3]) for start in starts]
