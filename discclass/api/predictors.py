"""A model of either kind as `classify` uses it: a resolved layout for each table, and result columns for each batch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from discclass.api.class_priors import Subclass, parse_subclasses
from discclass.catalog.attributes import AttributeLayout
from discclass.catalog.batches import Batch, PhotometryLayout, ResolvedLayout, check_same_survey
from discclass.catalog.layout import Layout
from discclass.catalog.photometry import open_catalog
from discclass.errors import UsageError
from discclass.io.source import TableSource, open_table, open_tables
from discclass.io.table import Table
from discclass.io.writers.fits import encode_text_cells, to_column_name
from discclass.mixture.fit.class_fractions import refit_alpha
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.posterior import Likelihoods, compute_class_posterior, compute_likelihoods
from discclass.numerics import Array, safe_log
from discclass.photometry import Flag, PhotometryBatch, flux_to_magnitude
from discclass.products.discovery_file import DiscoveredModel
from discclass.products.model_file import TemplateModel
from discclass.products.models import Model
from discclass.units import compute_conversion_factor

NO_TEMPLATE = -1
OUTLIER_THRESHOLD = 0.5


@dataclass(frozen=True)
class Predictor(ABC):
    """`options` are those of this call, which override the layout that the model remembers."""

    model: Model
    options: Layout

    @cached_property
    def layout(self) -> Layout:
        return self.model.layout.apply_overrides(self.options)

    @property
    def width(self) -> int:
        """About how many numbers a row's likelihoods take."""
        draws = self.model.mixture.draws if isinstance(self.model, TemplateModel) else None
        return len(self.model.class_names) * (2 if draws is None else len(draws))

    def get_table_name(self, source: TableSource) -> str | None:
        """Return the table named by the options, or else the fitted one if this input has one of that name."""
        remembered = self.model.layout.table
        is_present = remembered and any(
            table.name.lower() == remembered.strip("/").lower() for table in open_tables(source)
        )
        return self.options.table or (remembered if is_present else None)

    @abstractmethod
    def open(self, source: TableSource) -> tuple[Table, ResolvedLayout[Any]]: ...

    @abstractmethod
    def compute_ln_likelihood(self, rows: Any) -> Array:
        """Return ln p(row | class) as (rows, classes)."""

    def compute_columns(self, batch: Batch[Any], alpha: Array) -> dict[str, Array]:
        """Return the result columns of a batch, under the class priors `alpha`."""
        ln_likelihood = self.compute_ln_likelihood(batch.rows)
        columns = self._build_class_columns(
            ln_likelihood, *compute_class_posterior(ln_likelihood, alpha), batch.usable_count > 0
        )
        return columns | _build_quality_columns(batch.usable_count, batch.flags)

    def refit_alpha(self, ln_likelihood: Array, alpha: Array, is_given_prior: bool) -> Array:
        """Estimate the class priors of one input from the (rows, classes) likelihoods of a sample of its rows."""
        if widths := self.model.report.get("normalisation_widths"):
            return refit_alpha(ln_likelihood, alpha, np.array(widths))
        # A class that the fit found none of may be present here, but not one that the user's prior excludes.
        return refit_alpha(ln_likelihood, alpha if is_given_prior else 0.99 * alpha + 0.01 / len(alpha))

    def _build_class_columns(
        self, ln_likelihood: Array, posterior: Array, ln_evidence: Array, has_class: Array
    ) -> dict[str, Array]:
        return {
            "CLASS": encode_text_cells([*self.model.class_names, ""])[np.where(has_class, posterior.argmax(0), -1)],
            **self._name_by_class("P_{}", posterior),
            **self._name_by_class("LNL_{}", ln_likelihood.T),
            "LN_EVIDENCE": ln_evidence,
        }

    def _name_by_class(self, pattern: str, values: Array) -> dict[str, Array]:
        names = (pattern.format(to_column_name(name).upper()) for name in self.model.class_names)
        return dict(zip(names, values, strict=True))


def _build_quality_columns(band_count: Array, flags: Array) -> dict[str, Array]:
    return {"NBANDS": band_count.astype(np.int16), "FLAGS": flags.astype(np.int16)}


@dataclass(frozen=True)
class TemplatePredictor(Predictor):
    model: TemplateModel
    subclasses: Sequence[Subclass] = ()

    @cached_property
    def evaluator(self) -> LikelihoodEvaluator:
        return LikelihoodEvaluator(self.model.mixture, bool(self.layout.covariance), skips_zero_weights=True)

    @cached_property
    def factor_to_njy(self) -> float:
        return compute_conversion_factor(self.model.library.unit, "nJy") or np.nan

    def open(self, source: TableSource) -> tuple[Table, ResolvedLayout[Any]]:
        table = open_catalog(source, replace(self.layout, table=self.get_table_name(source)), self.model.target.bands)
        return table, self.resolve_layout(table)

    def resolve_layout(self, table: Table) -> PhotometryLayout:
        model, mixture = self.model, self.model.mixture
        check_same_survey(table, model.layout, self.options)
        features: dict[str, bool | None] = {feature.name: feature.is_discrete for feature in mixture.features}
        return PhotometryLayout.from_table(table, self.layout, model.target, features, is_physical=not mixture.is_exact)

    def compute_likelihoods(self, rows: PhotometryBatch, alpha: Array | None = None) -> Likelihoods:
        """Return each class's likelihood and best template for these rows."""
        masks = np.array([subclass.mask for subclass in self.subclasses]).T if self.subclasses else None
        return compute_likelihoods(self.evaluator, rows, masks, alpha)

    def compute_ln_likelihood(self, rows: Any) -> Array:
        return compute_likelihoods(self.evaluator, rows).ln_likelihood

    def compute_columns(self, batch: Batch[Any], alpha: Array) -> dict[str, Array]:
        mixture, likelihoods = self.model.mixture, self.compute_likelihoods(batch.rows, alpha)
        posterior, ln_evidence = compute_class_posterior(likelihoods.ln_likelihood, alpha)
        outlier = likelihoods.compute_outlier_probability(posterior)
        is_outlier = outlier > OUTLIER_THRESHOLD
        has_class = (batch.usable_count > 0) & (likelihoods.is_informative | ~is_outlier)
        columns = self._build_class_columns(likelihoods.ln_likelihood, posterior, ln_evidence, has_class)
        if mixture.draws is not None:
            # A prior given for this catalogue replaces the drawn α.
            alpha_draws = (
                mixture.sum_by_class(mixture.draws.T) if np.array_equal(alpha, mixture.alpha) else alpha[:, None]
            )
            columns |= self._name_by_class(
                "P_{}_ERR", likelihoods.compute_posterior_error(alpha_draws).T.astype(np.float32)
            )
        for subclass, share in zip(self.subclasses, likelihoods.subclass_share.T, strict=True):
            columns[f"PSUB_{subclass.name}"] = posterior[subclass.class_index] * share
        row_indices, redshift = (
            np.arange(len(outlier)),
            np.append(self.model.library.redshift, np.nan).astype(np.float32),
        )
        best = row_indices, (likelihoods.ln_template + safe_log(alpha)).argmax(1)
        template, class_template = likelihoods.template[best], likelihoods.template[row_indices, posterior.argmax(0)]
        with np.errstate(over="ignore"):
            columns |= {
                "TEMPLATE": template.astype(np.int32),
                "REDSHIFT": redshift[template],
                "AMPLITUDE": likelihoods.amplitude[best],
                "CHI2": likelihoods.chi2[best].astype(np.float32),
                "CLASS_TEMPLATE": class_template.astype(np.int32),
                "CLASS_REDSHIFT": redshift[class_template],
                "MEAN_MAG": flux_to_magnitude(np.exp(likelihoods.ln_brightness) * self.factor_to_njy).astype(
                    np.float32
                ),
                "OUTLIER": outlier.astype(np.float32),
            }
        return columns | _build_quality_columns(batch.usable_count, batch.flags | is_outlier * Flag.OUTLIER.value)


@dataclass(frozen=True)
class DiscoveryPredictor(Predictor):
    model: DiscoveredModel

    def open(self, source: TableSource) -> tuple[Table, ResolvedLayout[Any]]:
        def resolve_layout(table: Table) -> AttributeLayout:
            return AttributeLayout.from_table(table, self.model.attributes, self.layout, self.model.target)

        table = open_table(source, self.get_table_name(source), resolve_layout)
        return table, resolve_layout(table)

    def compute_ln_likelihood(self, rows: Any) -> Array:
        return self.model.discovery.compute_ln_likelihood(rows)


def create_predictor(model: Model, options: Layout, subclasses: Sequence[str] = ()) -> Predictor:
    """`subclasses` are written NAME=CLASS:CUT."""
    if isinstance(model, TemplateModel):
        return TemplatePredictor(model, options, parse_subclasses(list(subclasses), model.library))
    if subclasses:
        raise UsageError("--subclass selects templates, so it needs a model from fit, not one from discover")
    return DiscoveryPredictor(model, options)
