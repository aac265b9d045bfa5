"""The M step as a whole: from the sums over the rows to a better model."""

from dataclasses import replace

import numpy as np

from discclass.mixture.fit.calibration import FluxOffsets, update_error_scale, update_tolerance
from discclass.mixture.fit.class_fractions import FractionPrior, estimate_joint_without_counts
from discclass.mixture.fit.e_step import RequiredStatistics, Statistics
from discclass.mixture.fit.relevances import ClassRelevances, compute_prior_shares
from discclass.mixture.fit.training import TemplateSet
from discclass.mixture.model import MixtureModel
from discclass.mixture.priors import BasisPrior
from discclass.mixture.settings import Settings
from discclass.numerics import Array, normalise

BACKGROUND_RANGE = (1e-3, 0.1)
# Past this many templates from labels, they are about as noisy as the rows, which doubles the variance.
MANY_TEMPLATES_FROM_LABELS = 400


def replace_joint(model: MixtureModel, joint: Array) -> MixtureModel:
    """Return the model with the α, β and amplitude priors that give P(template, brightness) ∝ `joint`."""
    alpha, beta = model.split_weights(joint.sum(1))
    amplitude = model.amplitude
    if isinstance(amplitude, BasisPrior):
        amplitude = BasisPrior(amplitude.basis, normalise(joint + 1e-300, 1))
    return replace(model, alpha=alpha, beta=beta, amplitude=amplitude)


def compute_luminosity_functions(templates: TemplateSet, model: MixtureModel) -> Array | None:
    """Return each template's luminosity function at the centre of each basis function, as (templates, functions)."""
    if not isinstance(model.amplitude, BasisPrior):
        return None
    scale = model.brightness.compute_for_templates(templates.flux)[:, None]
    return templates.luminosity_function(np.exp(model.amplitude.basis.centres) / scale)


def compute_sky_counts(templates: TemplateSet, model: MixtureModel) -> Array | None:
    """Return the (classes, functions) sources per deg² and unit of ln brightness; NaN for a class without counts."""
    if (luminosity_functions := compute_luminosity_functions(templates, model)) is None:
        return None
    counts = templates.sky_density[:, None] * luminosity_functions
    is_known = model.sum_by_class(np.isfinite(counts).all(1)) > 0
    return np.where(is_known[:, None], model.sum_by_class(np.nan_to_num(counts)), np.nan) if is_known.any() else None


def get_class_flags(flag: Array, model: MixtureModel) -> Array:
    """Return, for each class, whether most of its templates have `flag` set."""
    return model.sum_by_class(flag.astype(float)) > np.bincount(model.classes) / 2


class MStep:
    """Holds the priors and the parameters that the model does not keep."""

    def __init__(self, settings: Settings, templates: TemplateSet, model: MixtureModel, ln_brightness: Array) -> None:
        self.settings, self.templates = settings, templates
        learns_noise = "fit" in (settings.tolerance, settings.error_scale)
        self.required = RequiredStatistics(
            residuals=bool(settings.offsets or settings.corrections or learns_noise),
            amplitudes=settings.amplitude in ("gamma", "lognormal"),
        )
        self.brightness_shares, self.fraction_prior = np.ones(1), None
        luminosity_functions = compute_luminosity_functions(templates, model)
        if isinstance(model.amplitude, BasisPrior) and luminosity_functions is not None:
            basis, counts = model.amplitude.basis, compute_sky_counts(templates, model)
            self.brightness_shares = normalise(basis.evaluate(ln_brightness).sum(0, float) + 1e-3)
            luminosity_functions[~(settings.luminosity_functions | templates.is_from_labels)] = np.nan
            if counts is not None and settings.luminosity_functions and settings.learn_magnitudes:
                is_extragalactic = get_class_flags(templates.extragalactic == 1, model)
                self.fraction_prior = FractionPrior.from_sky_counts(counts, is_extragalactic, basis.centres)
        self.theta = np.zeros((len(model.alpha), len(self.brightness_shares)))
        self.relevances, self.prior_beta = [], np.empty(len(model.beta))
        for members in model.members:
            own_functions = None if luminosity_functions is None else luminosity_functions[members]
            prior = compute_prior_shares(templates.weight[members], own_functions, templates.is_from_labels[members])
            self.prior_beta[members] = importance = prior @ self.brightness_shares
            self.relevances.append(
                ClassRelevances.from_prior(
                    settings, prior, templates.types[members], templates.flux[members], importance
                )
            )
        self.is_tolerance_at_bound = np.zeros(model.tolerance.shape, bool)
        self.offsets = FluxOffsets(
            settings,
            templates.flux,
            model.members,
            self.prior_beta,
            get_class_flags(templates.point_source == 0, model),
        )

    def compute_pseudo_counts(self, model: MixtureModel, concentration: float) -> Array:
        """Return the parameters of a Dirichlet prior on β, which average `concentration` in each class."""
        return concentration * np.bincount(model.classes)[model.classes] * self.prior_beta

    def _set_weights(self, model: MixtureModel, shares: list[Array], class_joint: Array, counts: Array) -> MixtureModel:
        settings, joint = self.settings, np.empty((len(model.beta), class_joint.shape[1]))
        for members, class_shares, distribution in zip(model.members, shares, class_joint, strict=True):
            joint[members] = class_shares * distribution
        updated = replace_joint(model, joint)
        given = {"equal": np.ones(len(joint)), "library": self.templates.weight}.get(settings.relevances)
        if settings.concentration:
            given = counts + self.compute_pseudo_counts(model, settings.concentration)
        beta = updated.beta if given is None else model.split_weights(given)[1]
        return replace(updated, alpha=updated.alpha if settings.alpha == "fit" else model.alpha, beta=beta)

    def apply_prior(self, model: MixtureModel) -> MixtureModel:
        """Return the model with the weights that it has before any data."""
        fractions = self.fraction_prior.compute_fractions() if self.fraction_prior else np.ones_like(self.theta)
        shares = [relevances.prior for relevances in self.relevances]
        return self._set_weights(model, shares, fractions * self.brightness_shares, np.zeros_like(model.beta))

    def resume_offsets(self, model: MixtureModel) -> None:
        """Take the offsets of an earlier fit as the starting point."""
        ratio = np.divide(model.flux, self.templates.flux, out=np.ones_like(model.flux), where=self.templates.flux != 0)
        offsets = model.sum_by_class(model.beta[:, None] * np.log(np.where(ratio > 0, ratio, 1)))
        self.offsets.shared = model.alpha @ offsets
        self.offsets.class_offsets = offsets - self.offsets.shared

    def _estimate_class_joint(self, population: Array) -> Array:
        if not self.fraction_prior:
            return estimate_joint_without_counts(population, self.settings.learn_magnitudes)
        self.theta = self.fraction_prior.maximise(population, self.theta)
        return self.fraction_prior.compute_fractions(self.theta) * (population.sum(0) + 1e-2)

    def update(self, model: MixtureModel, statistics: Statistics) -> MixtureModel:
        settings, counts = self.settings, statistics.counts
        shares = [
            relevances.estimate_shares(counts[members])
            for relevances, members in zip(self.relevances, model.members, strict=True)
        ]
        changes = self._update_noise(model, statistics) | self._update_measurements(model, statistics)
        if self.required.amplitudes and isinstance(model.amplitude, tuple):
            changes["amplitude"] = tuple(
                prior.from_moments(c / rows, ln_c / rows, ln_c2 / rows - (ln_c / rows) ** 2) if rows > 3 else prior
                for prior, (rows, c, ln_c, ln_c2) in zip(
                    model.amplitude, statistics.amplitude_moments.tolist(), strict=True
                )
            )
        if settings.background == "fit" and model.background:
            share = float(np.clip(statistics.outlier_count / statistics.row_count, *BACKGROUND_RANGE))
            changes["background"] = replace(model.background, share=share)
        class_joint = self._estimate_class_joint(statistics.population)
        return replace(self._set_weights(model, shares, class_joint, counts.sum(1)), **changes)

    def _update_noise(self, model: MixtureModel, statistics: Statistics) -> dict[str, object]:
        settings, class_rows, changes = self.settings, model.sum_by_class(statistics.counts.sum(1)), dict[str, object]()
        if settings.offsets or settings.corrections:
            self.offsets.update(statistics.flux_gradient, statistics.flux_curvature, class_rows)
            changes["flux"] = self.offsets.apply(self.templates.flux)
        if settings.tolerance == "fit":
            # Without sky counts nothing else limits a class, so the bound would only bias its tolerance.
            is_free = get_class_flags(self.templates.point_source == 0, model) | (self.fraction_prior is None)
            changes["tolerance"], self.is_tolerance_at_bound = update_tolerance(
                model.tolerance, statistics.residuals[0], class_rows, is_free
            )
        if settings.error_scale == "fit":
            min_scale = 2**0.5 if self.templates.is_from_labels.sum() > MANY_TEMPLATES_FROM_LABELS else 1.0
            changes["error_scale"] = update_error_scale(model.error_scale, statistics.residuals[1], min_scale)
        return changes

    def _update_measurements(self, model: MixtureModel, statistics: Statistics) -> dict[str, object]:
        """Update the features, the size and the astrometry; and the kind of the templates whose flag is unknown."""
        features = tuple(
            feature.update(sums) for feature, sums in zip(model.features, statistics.features, strict=True)
        )
        changes: dict[str, object] = {"features": features}
        in_use = [
            names for names in (("size", "point_source"), ("astrometry", "extragalactic")) if getattr(model, names[0])
        ]
        for (part, flag), sums, kind_counts in zip(
            in_use, statistics.two_kind_models, statistics.kind_counts, strict=True
        ):
            probability = (self.templates.point_probability if part == "size" else self.templates.extragalactic).copy()
            for group, counts in zip(model.groups, kind_counts, strict=True):
                probability[group.members] = np.nan_to_num(
                    probability[group.members], nan=(counts[0] + 1) / (counts.sum() + 2)
                )
            changes |= {part: getattr(model, part).update(sums), flag: probability}
        return changes
