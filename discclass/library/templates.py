"""A library of templates: what `templates` writes and `fit` starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from discclass.errors import UsageError, format_list, format_suggestions
from discclass.numerics import Array
from discclass.photometry import Filter


@dataclass(frozen=True, repr=False)
class Library:
    """Template fluxes and their metadata. Every array has one row per template, and NaN where a value is unknown.

    Attributes:
        bands: the band names.
        classes: lower-case class names.
        names: the name of each template's spectrum.
        flux: shape (templates, bands), in `unit`.
        error: standard deviations of `flux`; zero for a noiseless template.
        redshift: the template's redshift.
        weight: the prior relevance within the class.
        luminosity: shape (templates, 4): the knee, slopes and norm of `compute_luminosity_function`.
        types: lower-case words such as "dwarf"; empty where unknown.
        point_source: 1 or 0.
        extragalactic: 1 or 0.
        sky_density: multiplied by the luminosity function, the sources per deg² per unit of ln amplitude.
        filters: one curve per band, or none.
        unit: the flux unit; empty where none is stated.
    """

    bands: list[str]
    classes: Array
    names: Array
    flux: Array
    error: Array
    redshift: Array
    weight: Array
    luminosity: Array
    types: Array
    point_source: Array
    extragalactic: Array
    sky_density: Array
    filters: list[Filter] = field(default_factory=list)
    unit: str = "nJy"

    @classmethod
    def from_columns(cls, bands: list[str], classes: Array, names: Array, flux: Array, **known: Any) -> Self:
        """Build a library with defaults for the fields not in `known`. The flags default from the class names."""
        count = len(flux)
        defaults = cls(
            bands,
            classes,
            names,
            flux,
            error=np.zeros_like(flux),
            redshift=np.full(count, np.nan),
            weight=np.ones(count),
            luminosity=np.full((count, 4), np.nan),
            types=np.full(count, ""),
            point_source=np.select([np.isin(classes, ["star", "qso"]), classes == "galaxy"], [1.0, 0.0], np.nan),
            extragalactic=np.select([np.isin(classes, ["galaxy", "qso"]), classes == "star"], [1.0, 0.0], np.nan),
            sky_density=np.full(count, np.nan),
        )
        return replace(defaults, **known)

    def __len__(self) -> int:
        return len(self.flux)

    def __repr__(self) -> str:
        class_sizes = format_list(f"{np.sum(self.classes == name):,} {name}" for name in self.class_names)
        return f"<Library of {len(self):,} templates ({class_sizes}) in bands {format_list(self.bands)}>"

    @property
    def class_names(self) -> list[str]:
        """The distinct classes, in order of first appearance."""
        return list(dict.fromkeys(self.classes.tolist()))

    def _get_array_names(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, np.ndarray)]

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, **{name: getattr(self, name)[rows] for name in self._get_array_names()})

    def __add__(self, other: Self) -> Self:
        joined: dict[str, Any] = {
            name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in self._get_array_names()
        }
        return replace(self, **joined)

    def select_classes(self, names: Sequence[str]) -> Self:
        requested = [name.lower() for name in names]
        for name in (name for name in requested if name not in self.class_names):
            raise UsageError(f"--classes: there is no class '{name}' ({format_suggestions(name, self.class_names)})")
        return self[np.isin(self.classes, requested)]

    def select_bands(self, bands: list[str]) -> Self:
        band_index = {band: column for column, band in enumerate(self.bands)}
        columns = [band_index[band] for band in bands]
        curves = [self.filters[column] for column in columns] if self.filters else []
        return replace(self, bands=bands, flux=self.flux[:, columns], error=self.error[:, columns], filters=curves)


def compute_luminosity_function(luminosity: Array, amplitude: Array) -> Array:
    """Return dN/d ln c = norm / (x^faint + x^bright) per unit of weight, with x = c / knee.

    `luminosity` has shape (templates, 4), and the amplitudes c, which multiply the template fluxes, broadcast to
    (templates, amplitudes).
    """
    knee, faint, bright, norm = luminosity.T[:, :, None]
    ln_x = np.log(amplitude / knee)
    return norm * np.exp(-np.logaddexp(faint * ln_x, bright * ln_x))
