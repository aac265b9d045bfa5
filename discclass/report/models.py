"""The summary of a model from `fit`, as plain data and as text."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from discclass.errors import format_list
from discclass.mixture.priors import BasisPrior
from discclass.mixture.size import SizeModel
from discclass.numerics import Array, normalise
from discclass.photometry import LN_FLUX_PER_MAG, NJY_ZEROPOINT
from discclass.products.model_file import TemplateModel, serialize
from discclass.report.diagnoses import diagnose_model
from discclass.report.formatting import Summary, format_interval, format_row_counts, format_table, format_value_counts
from discclass.units import compute_conversion_factor

TOP_TEMPLATES = 5


def _to_magnitudes(model: TemplateModel, ln_brightness: Array) -> Array | None:
    factor = compute_conversion_factor(model.library.unit, "nJy")
    return NJY_ZEROPOINT - (ln_brightness + np.log(factor)) / LN_FLUX_PER_MAG if factor else None


def compute_magnitude_distributions(model: TemplateModel) -> tuple[Array, Array] | None:
    """Return the AB magnitudes of the basis functions, and each class's (classes, magnitudes) share of all sources."""
    mixture = model.mixture
    magnitudes = (
        _to_magnitudes(model, mixture.amplitude.basis.centres) if isinstance(mixture.amplitude, BasisPrior) else None
    )
    return None if magnitudes is None else (magnitudes, mixture.sum_by_class(mixture.joint))


def compute_expected_fractions(model: TemplateModel) -> tuple[Array, Array] | None:
    """As `compute_magnitude_distributions`, but divided among the classes as the sky's counts predict.

    A class without counts has NaN.
    """
    distributions, fractions = compute_magnitude_distributions(model), model.report.get("sky_fractions")
    if not distributions or not fractions:
        return None
    has_counts = model.mixture.sum_by_class(np.isfinite(model.library.sky_density)) > 0
    return distributions[0], np.where(has_counts[:, None], fractions * distributions[1].sum(0), np.nan)


def compute_size_quantiles(model: TemplateModel, quantiles: Array) -> tuple[Array, dict[str, Array]] | None:
    """Return AB magnitudes, and the (quantiles, magnitudes) sizes of "point" and of "extended" sources."""
    size = model.mixture.size
    if not isinstance(size, SizeModel) or (magnitudes := _to_magnitudes(model, size.knots)) is None:
        return None
    return magnitudes, dict(zip(("point", "extended"), size.compute_quantiles(np.asarray(quantiles)), strict=True))


def describe_template_model(model: TemplateModel) -> dict[str, Any]:
    mixture, library, offsets = model.mixture, model.library, model.compute_offsets()
    magnitudes = compute_magnitude_distributions(model)

    def key_by_band(values: Array) -> dict[str, float]:
        return dict(zip(library.bands, values.tolist(), strict=True))

    def describe_template(index: int) -> dict[str, Any]:
        redshift = float(library.redshift[index])
        identity = {
            "template": index,
            "name": str(library.names[index]),
            "redshift": redshift if np.isfinite(redshift) else None,
        }
        return identity | {"beta": float(mixture.beta[index]), "beta_interval": model.intervals.beta[:, index].tolist()}

    def describe_class(class_index: int, members: Array) -> dict[str, Any]:
        summary = {
            "alpha": float(mixture.alpha[class_index]),
            "alpha_interval": model.intervals.alpha[:, class_index].tolist(),
            "templates": len(members),
            "offset_mag": key_by_band(offsets[class_index]),
            "tolerance": key_by_band(mixture.tolerance[class_index]),
            "most_relevant": [
                describe_template(int(j)) for j in members[np.argsort(-mixture.beta[members])[:TOP_TEMPLATES]]
            ],
        }
        if magnitudes:
            shares = normalise(magnitudes[1][class_index])[::-1]
            quantiles = np.interp([0.1, 0.5, 0.9], shares.cumsum() - shares / 2, magnitudes[0][::-1])
            summary["magnitude_10_50_90"] = quantiles.tolist()
        if isinstance(mixture.amplitude, tuple):
            summary["amplitude_prior"] = serialize(mixture.amplitude[class_index])
        return summary

    return {
        "kind": "model",
        "method": "templates",
        "bands": library.bands,
        "unit": library.unit,
        "photometry": model.layout.get_explicit_options(),
        "classes": {
            name: describe_class(class_index, mixture.members[class_index])
            for class_index, name in enumerate(model.class_names)
        },
        "dof": mixture.noise.dof if mixture.noise.has_heavy_tails else None,
        "background": mixture.background.share if mixture.background else 0.0,
        "error_scale": key_by_band(mixture.error_scale),
        "features": [feature.name for feature in mixture.features],
        "size": model.layout.size if mixture.size else None,
        "astrometry": [name for name in (model.layout.parallax, model.layout.proper_motion) if name],
        "draws": 0 if mixture.draws is None else len(mixture.draws),
        "fit": {key: value for key, value in model.report.items() if key != "sky_fractions"},
        "diagnoses": [*model.report.get("notes", []), *diagnose_model(model)],
    }


def _format_convergence(fit: Summary) -> Iterator[str]:
    line = (
        f"{'Converged' if fit['converged'] else 'Not converged'} after {fit['iterations']} "
        f"steps, ln L = {fit['ln_likelihood']:,.2f}"
    )
    if "bound" in fit:
        yield f"{line}; no other weights can add more than {fit['bound']:.2g}"
    else:
        yield line + (f"; last gain {fit['gain_per_row']:.1g} for each row" if fit["gain_per_row"] is not None else "")
    if "sweeps" in fit:
        yield (
            f"Sampled for {fit['sweeps']:,} sweeps: R-hat {max(fit['r_hat'].values()):.3f} and "
            f"{min(fit['effective_samples'].values()):.0f} "
            f"effective samples for alpha; {fit['worst_template_r_hat']:.2f} and "
            f"{fit['least_template_effective_samples']:.0f} for the worst leading template"
        )


def _format_details(summary: Summary) -> Iterator[str]:
    classes, settings = summary["classes"], summary["fit"]["settings"]
    noise = f"Student t, {summary['dof']:g} degrees of freedom" if summary["dof"] else "Gaussian"
    yield f"Noise: {noise}; background {summary['background']:.2%}"
    yield (
        f"Amplitude prior: {settings['amplitude']}; shrinkage {settings['shrinkage']:g}; "
        f"smoothing {settings['smoothing']:g}"
    )
    for name, description in classes.items():
        if "magnitude_10_50_90" in description:
            yield "  {0}: median magnitude {2:.1f}, with 80% from {1:.1f} to {3:.1f}".format(
                name, *description["magnitude_10_50_90"]
            )
        if "amplitude_prior" in description:
            yield f"  {name}: " + ", ".join(
                f"{key} {value:.4g}" for key, value in description["amplitude_prior"].items()
            )
    if len(summary["bands"]) <= 100:
        yield "By band: how much fainter each class is than its templates (mag), and its tolerance"
        rows = (
            [
                band,
                scale,
                *(description[key][band] for description in classes.values() for key in ("offset_mag", "tolerance")),
            ]
            for band, scale in summary["error_scale"].items()
        )
        yield from format_table(
            ["band", "error scale", *(f"{name} {key}" for name in classes for key in ("offset", "tol."))], rows
        )
    yield "Most relevant templates"
    rows = (
        [name, template["name"], template["redshift"], template["beta"], format_interval(template["beta_interval"])]
        for name, description in classes.items()
        for template in description["most_relevant"]
    )
    yield from format_table(["class", "name", "redshift", "beta", "68% interval"], rows)


def format_template_model(summary: Summary, brief: bool) -> Iterator[str]:
    fit, photometry = summary["fit"], summary["photometry"]
    source = f"{fit.get('input_columns') or photometry.get('flux') or photometry.get('mag')} ({fit['input_unit']})"
    yield (
        f"Model in {format_list(summary['bands'])} ({summary['unit'] or 'no unit'}), from {source}"
        + "".join(f", {name}" for name in summary["features"])
    )
    if summary["size"]:
        yield f"Size: {summary['size']}"
    if summary["astrometry"]:
        yield f"Astrometry: {'; '.join(summary['astrometry'])}"
    yield format_row_counts(fit)
    yield (
        f"Corrected for extinction with {fit['extinction']}" if fit["extinction"] else "Not corrected for extinction"
    )
    yield from format_value_counts(fit["values"])
    yield from _format_convergence(fit)
    rows = (
        [name, description["templates"], description["alpha"], format_interval(description["alpha_interval"])]
        for name, description in summary["classes"].items()
    )
    yield from format_table(["class", "templates", "alpha", "68% interval"], rows)
    if fit["classes_from_labels"]:
        yield f"Classes that the library lacks, made from their labels: {format_list(fit['classes_from_labels'])}"
    if not brief:
        yield from _format_details(summary)
