"""The model that a fit starts from."""

from dataclasses import dataclass, replace

import numpy as np

from discclass.errors import UsageError
from discclass.mixture.astrometry import AstrometryModel
from discclass.mixture.background import Background
from discclass.mixture.brightness import Brightness
from discclass.mixture.features import Feature
from discclass.mixture.fit.calibration import INITIAL_TOLERANCE
from discclass.mixture.fit.error_level import ErrorLevelModel
from discclass.mixture.fit.training import TemplateSet
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.model import MixtureModel
from discclass.mixture.noise import NoiseModel
from discclass.mixture.posterior import compute_class_posterior
from discclass.mixture.priors import PRIOR_FAMILIES, BasisPrior, ClassPrior, GaussianBasis
from discclass.mixture.settings import Settings
from discclass.mixture.size import SizeModel
from discclass.numerics import Array, normalise
from discclass.photometry import PhotometryBatch

INITIAL_BACKGROUND = 0.01
SIZE_SAMPLE_ROWS = 5000


@dataclass(frozen=True)
class GivenValues:
    """The numbers that the user's settings state. None leaves one to the fit."""

    alpha: Array | None = None  # (classes,)
    tolerance: Array | None = None  # (classes, bands)
    amplitude_prior: ClassPrior | None = None


def _estimate_class_prior(family: str, ln_brightness: Array, ln_scale: Array) -> ClassPrior:
    """Return a prior as wide as the amplitudes that would bring templates of `ln_scale` to the rows' brightness."""
    quantiles = np.linspace(0.005, 0.995, 100)
    ln_c = np.quantile(ln_brightness, quantiles)[:, None] - np.quantile(ln_scale, quantiles)
    return PRIOR_FAMILIES[family].from_moments(
        float(np.exp(ln_c).mean() * 1.1), float(ln_c.mean()), float(ln_c.var() + 0.2)
    )


def build_initial_model(
    templates: TemplateSet,
    rows: PhotometryBatch,
    settings: Settings,
    given: GivenValues,
    feature_names: list[str],
    spacing: float,
) -> MixtureModel:
    """Return a model with equal relevances, and all that a sample of `rows` fixes. `spacing` is that of the basis."""
    brightness, classes, class_count = Brightness.from_rows(rows), templates.classes, len(templates.class_names)
    ln_brightness, band_count = brightness.compute_for_rows(rows), templates.flux.shape[1]
    amplitude: BasisPrior | tuple[ClassPrior, ...] | None = None
    if settings.amplitude == "basis":
        basis = GaussianBasis.from_rows(ln_brightness, spacing)
        amplitude = BasisPrior(basis, np.full((len(classes), len(basis.centres)), 1 / len(basis.centres)))
    elif settings.amplitude != "none":
        ln_scale = np.log(brightness.compute_for_templates(templates.flux))
        amplitude = tuple(
            given.amplitude_prior
            or _estimate_class_prior(settings.amplitude, ln_brightness, ln_scale[classes == index])
            for index in range(class_count)
        )
    background_share = INITIAL_BACKGROUND if settings.background == "fit" else settings.background
    return MixtureModel(
        templates.class_names,
        classes,
        templates.flux,
        templates.error,
        alpha=np.full(class_count, 1 / class_count) if given.alpha is None else given.alpha,
        beta=1 / np.bincount(classes)[classes],
        tolerance=np.full((class_count, band_count), INITIAL_TOLERANCE) if given.tolerance is None else given.tolerance,
        error_scale=np.full(band_count, 1.0 if settings.error_scale == "fit" else settings.error_scale),
        brightness=brightness,
        noise=NoiseModel(settings.dof),
        amplitude=amplitude,
        background=Background.from_rows(rows, background_share) if background_share else None,
        features=tuple(
            Feature.from_values(name, values, ln_brightness, class_count)
            for name, values in zip(feature_names, rows.features, strict=True)
        ),
        is_exact=settings.is_plain,
    )


def add_size_and_astrometry(
    model: MixtureModel, templates: TemplateSet, rows: PhotometryBatch, use_error_level: bool
) -> MixtureModel:
    """Add a model for each of these that the rows have. `use_error_level` allows the errors to stand in for a size."""
    point_source = np.nan_to_num(templates.point_probability, nan=0.5)
    if rows.astrometry is not None:
        extragalactic = np.nan_to_num(templates.extragalactic, nan=0.5)
        model = replace(
            model,
            astrometry=AstrometryModel.from_rows(model.brightness.compute_for_rows(rows)),
            extragalactic=extragalactic,
        )
    has_size = rows.size is not None
    if not (has_size or (use_error_level and {0, 1} <= set(templates.point_source))):
        return model
    rows = rows[
        np.flatnonzero(np.isfinite(rows.size))[:SIZE_SAMPLE_ROWS] if rows.size is not None else slice(SIZE_SAMPLE_ROWS)
    ]
    evaluation = LikelihoodEvaluator(model, rows.covariance is not None).prepare_rows(rows).evaluate_all()
    posterior = compute_class_posterior(evaluation.compute_ln_likelihood().T, model.alpha)[0]
    point_probability = (model.sum_by_class(model.beta * point_source) @ posterior).clip(0, 1)
    ln_brightness, best_band = (
        evaluation.factors.ln_brightness,
        int((model.brightness.weights * model.brightness.typical).argmax()),
    )
    if rows.size is not None:
        size = SizeModel.from_rows(rows.size, ln_brightness, point_probability)
    else:
        size = ErrorLevelModel.from_rows(rows, ln_brightness, best_band, point_probability)
    return replace(model, size=size, point_source=point_source) if size else model


def resume_from(fresh: MixtureModel, earlier: MixtureModel, settings: Settings) -> MixtureModel:
    """Return `fresh` with what an earlier fit of the same library found, for each part that this fit learns."""
    if earlier.flux.shape != fresh.flux.shape or earlier.class_names != fresh.class_names:
        raise UsageError("--start cannot be used where labels add templates, in this fit or in that one")
    is_learned = {
        "alpha": settings.alpha == "fit",
        "beta": settings.relevances == "fit",
        "flux": settings.offsets or settings.corrections,
        "tolerance": settings.tolerance == "fit" and earlier.tolerance.all(),
        "error_scale": settings.error_scale == "fit",
    }
    model = replace(fresh, **{name: getattr(earlier, name) for name in is_learned if is_learned[name]})
    if isinstance(fresh.amplitude, BasisPrior) and isinstance(earlier.amplitude, BasisPrior):
        basis = fresh.amplitude.basis
        mix = earlier.amplitude.mix @ earlier.amplitude.basis.evaluate(basis.centres).T + 1e-6 * fresh.amplitude.mix
        model = replace(model, amplitude=BasisPrior(basis, normalise(mix, 1)))
    return model
