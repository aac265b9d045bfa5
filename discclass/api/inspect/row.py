"""One row of a catalogue, with the best template of each class."""

from typing import Any

import numpy as np

from discclass.api.predictors import TemplatePredictor
from discclass.catalog.reader import BatchReader
from discclass.errors import DiscclassError, UsageError
from discclass.io.source import TableSource
from discclass.library.atlas import WAVELENGTH
from discclass.library.cosmology import compute_igm_transmission
from discclass.library.filters import compute_band_fluxes
from discclass.library.synthetic import BUILT_IN
from discclass.mixture.posterior import compute_class_posterior
from discclass.numerics import Array
from discclass.products.model_file import TemplateModel

MAX_SPECTRUM_MISMATCH = 0.25  # relative root-mean-square difference from the template's band fluxes


def _to_json_list(values: Array) -> list[float | None]:
    return [value if np.isfinite(value) else None for value in values.tolist()]


def describe_row(predictor: TemplatePredictor, catalog: TableSource, row_index: int, alpha: Array) -> dict[str, Any]:
    """Return the photometry and posteriors of row `row_index`, given the (classes,) priors `alpha`."""
    model, library = predictor.model, predictor.model.library
    table, layout = predictor.open(catalog)
    if not 0 <= row_index < table.length:
        raise UsageError(f"--row {row_index}: {catalog} has rows 0 to {table.length - 1}")
    rows = BatchReader.from_table(catalog, table, layout).read_rows(row_index, row_index + 1)[0].rows
    if not rows.present.any():
        raise DiscclassError(f"row {row_index} of {catalog} has no usable band")
    likelihoods = predictor.compute_likelihoods(rows)
    posterior, _ = compute_class_posterior(likelihoods.ln_likelihood, alpha)
    wavelengths = np.array([curve.pivot for curve in library.filters] or [np.nan] * len(library.bands))
    return {
        "row": row_index,
        "catalog": str(catalog),
        "outlier": float(likelihoods.compute_outlier_probability(posterior)[0]),
        "bands": library.bands,
        "unit": library.unit,
        "wavelength": _to_json_list(wavelengths),
        "flux": _to_json_list(np.where(rows.present, rows.flux, np.nan)[0]),
        "error": _to_json_list(np.sqrt(rows.variance[0])),
        "classes": {
            name: {
                "probability": float(posterior[index, 0]),
                "template": int(template),
                "name": str(library.names[template]),
                "redshift": _to_json_list(library.redshift[[template]])[0],
                "chi2": float(likelihoods.chi2[0, index]),
                "flux": _to_json_list(likelihoods.amplitude[0, index] * model.mixture.flux[template]),
            }
            for index, (name, template) in enumerate(zip(model.class_names, likelihoods.template[0], strict=True))
        },
    }


def _compute_built_in_spectrum(class_name: str, name: str, redshift: float) -> Array | None:
    """Return rest-frame f_ν on WAVELENGTH, or None if the class has no built-in spectrum of that name."""
    if class_name not in BUILT_IN:
        return None
    population = BUILT_IN[class_name].build_population(np.array([redshift]))
    indices = np.flatnonzero(population.names == name)[:1]
    return population.compute_spectra(indices, slice(None)) if len(indices) else None


def compute_best_spectra(model: TemplateModel, row: dict[str, Any]) -> dict[str, tuple[Array, Array]]:
    """Return, by class, the observed wavelengths in Å and f_ν of the best template of the summary `row`.

    Each spectrum is scaled to the template's fitted band fluxes. Classes whose template has no spectrum are omitted.
    """
    filters, spectra = model.library.filters, {}
    for class_name, best in row["classes"].items() if filters else ():
        redshift = best["redshift"] or 0.0
        if (f_nu := _compute_built_in_spectrum(class_name, best["name"], redshift)) is None:
            continue
        synthetic, fitted = (
            compute_band_fluxes(best["name"], WAVELENGTH, f_nu, filters, np.array([redshift]))[0, 0],
            np.array(best["flux"], float),
        )
        scale = synthetic @ fitted / (synthetic @ synthetic)
        # A template from a user's file or another release may share only its name with a built-in spectrum.
        if np.linalg.norm(scale * synthetic - fitted) <= MAX_SPECTRUM_MISMATCH * np.linalg.norm(fitted):
            wavelength, pivots = WAVELENGTH * (1 + redshift), row["wavelength"]
            is_shown = (wavelength > 0.85 * min(pivots)) & (wavelength < 1.15 * max(pivots))
            observed = scale * f_nu[0] * compute_igm_transmission(wavelength, redshift)
            spectra[class_name] = wavelength[is_shown], observed[is_shown]
    return spectra
