"""Model files from `fit`. The keys and column names here are the file format."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.errors import format_list
from discclass.library.templates import Library
from discclass.mixture.astrometry import AstrometryModel
from discclass.mixture.background import Background
from discclass.mixture.brightness import Brightness
from discclass.mixture.features import Feature
from discclass.mixture.fit.weights.laplace import Intervals
from discclass.mixture.model import MixtureModel
from discclass.mixture.noise import NoiseModel
from discclass.mixture.priors import PRIOR_FAMILIES, BasisPrior, ClassPrior, Gamma, GaussianBasis, LogNormal
from discclass.mixture.settings import Settings
from discclass.mixture.size import SizeModel
from discclass.numerics import Array
from discclass.photometry import flux_to_magnitude
from discclass.products.container import Output, Product, write_product
from discclass.products.library_file import (
    build_library_from_columns,
    get_metadata_columns,
    read_filters,
    write_filters,
)
from discclass.records import get_class_indices


def _map_to_same_names(names: str) -> dict[str, str]:
    return {name: name for name in names.split()}


# For each type that is stored in the JSON record: the field that each key holds.
RECORD_FIELDS: dict[type, dict[str, str]] = {
    Brightness: _map_to_same_names("weights typical"),
    Background: _map_to_same_names("share mean brightness_variance colour_variance"),
    Gamma: _map_to_same_names("shape scale"),
    LogNormal: _map_to_same_names("median width"),
    Feature: _map_to_same_names("name categories edges knots probability background_probability")
    | {"discrete": "is_discrete"},
    SizeModel: _map_to_same_names("sign knots centre width extended_weights categories category_probability"),
    AstrometryModel: _map_to_same_names("knots parallax_weights proper_motion_weights"),
    Settings: _map_to_same_names(
        "amplitude tolerance error_scale dof background offsets corrections shrinkage smoothing concentration "
        "luminosity_functions learn_magnitudes refine relevances alpha optimizer marginalize gap max_iterations "
        "is_plain"
    ),
}
# The MixtureModel field that each optional column of TEMPLATES holds.
OPTIONAL_COLUMNS = {"CLUSTER": "clusters", "P_POINT_SOURCE": "point_source", "P_EXTRAGALACTIC": "extragalactic"}


@dataclass(frozen=True, repr=False)
class TemplateModel:
    """All that `fit` found, and all that `classify` needs.

    Attributes
    ----------
    mixture : MixtureModel
        The fitted parameters.
    library : Library
        The templates without the fitted offsets, in the model's flux unit.
    intervals : Intervals
        68% intervals on the class and template relevances.
    layout : Layout
        How the fitted catalogue names its columns.
    report : dict
        Figures of the fit, such as "converged" and "rows_used".
    """

    mixture: MixtureModel
    library: Library
    intervals: Intervals
    layout: Layout
    report: dict[str, Any]

    def __repr__(self) -> str:
        shares = format_list(f"{name} {alpha:.1%}" for name, alpha in zip(self.class_names, self.alpha, strict=True))
        return (
            f"<TemplateModel of {shares}; {len(self.library):,} templates in bands {format_list(self.library.bands)}, "
            f"fitted to {self.report['rows_used']:,} rows>"
        )

    @property
    def class_names(self) -> list[str]:
        return self.mixture.class_names

    @property
    def alpha(self) -> Array:
        return self.mixture.alpha

    @property
    def target(self) -> Target:
        return Target(self.library.bands, self.library.filters, self.library.unit)

    def get_relevance_columns(self) -> dict[str, Array]:
        low, high = self.intervals.beta
        columns = {"CLASS": self.library.classes, "NAME": self.library.names}
        return columns | {"BETA": self.mixture.beta, "BETA_LOW": low, "BETA_HIGH": high}

    def build_corrected_library(self) -> Library:
        """Return the fitted templates, weighted by β. Their luminosity functions keep the counts that they had."""
        library, luminosity = self.library, self.library.luminosity.copy()
        weight_ratio = (library.weight + 1e-100) / (self.mixture.beta + 1e-100)
        luminosity[:, 3] *= weight_ratio
        changes = {"luminosity": luminosity, "sky_density": library.sky_density / weight_ratio}
        return replace(library, flux=self.mixture.flux, weight=self.mixture.beta, **changes)

    def compute_offsets(self) -> Array:
        """Return how many magnitudes fainter the fit made each class's templates, on average, as (classes, bands)."""
        given, fitted = self.library.flux, self.mixture.flux
        ratio = np.divide(fitted, given, out=np.ones_like(given), where=given * fitted > 0)
        return self.mixture.sum_by_class(self.mixture.beta[:, None] * (flux_to_magnitude(ratio) - flux_to_magnitude(1)))


def _to_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return None if isinstance(value, float) and not math.isfinite(value) else value


def serialize(part: Any) -> dict[str, Any] | None:
    """Return the JSON object of an instance of one of the types in RECORD_FIELDS."""
    return part and {key: _to_json(getattr(part, name)) for key, name in RECORD_FIELDS[type(part)].items()}


def _deserialize(part_type: type, record: dict[str, Any] | None) -> Any:
    if record is None:
        return None
    values = {name: record[key] for key, name in RECORD_FIELDS[part_type].items()}
    return part_type(**{name: np.array(value) if isinstance(value, list) else value for name, value in values.items()})


def _serialize_amplitude(amplitude: BasisPrior | tuple[ClassPrior, ...] | None) -> dict[str, Any]:
    if isinstance(amplitude, BasisPrior):
        return {"family": "basis", "centres": amplitude.basis.centres}
    if amplitude is None:
        return {"family": "none"}
    family = next(name for name, family in PRIOR_FAMILIES.items() if isinstance(amplitude[0], family))
    return {"family": family, "parameters": [serialize(prior) for prior in amplitude]}


def _deserialize_amplitude(
    record: dict[str, Any], templates: dict[str, Array]
) -> BasisPrior | tuple[ClassPrior, ...] | None:
    if record["family"] == "basis":
        return BasisPrior(GaussianBasis(np.array(record["centres"])), templates["AMPLITUDE_MIX"])
    return (
        tuple(_deserialize(PRIOR_FAMILIES[record["family"]], prior) for prior in record.get("parameters", [])) or None
    )


def _migrate_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no size or astrometry, and keeps a feature's histogram for the background after the classes'."""
    features = [
        feature | {"probability": feature["probability"][:-1], "background_probability": feature["probability"][-1:]}
        for feature in record["features"]
    ]
    return record | {
        "features": features,
        "size": None,
        "astrometry": None,
        "exact": record["report"]["settings"]["is_plain"],
    }


def write_template_model(model: TemplateModel, output: Output) -> None:
    mixture, library = model.mixture, model.library
    classes = {
        "CLASS": np.array(mixture.class_names),
        "ALPHA": mixture.alpha,
        "ALPHA_LOW": model.intervals.alpha[0],
        "ALPHA_HIGH": model.intervals.alpha[1],
        "TOLERANCE": mixture.tolerance,
        "OFFSET": model.compute_offsets(),
    }
    fluxes = {"FLUX": mixture.flux, "LIBRARY_FLUX": library.flux} | (
        {"ERROR": mixture.error} if mixture.error.any() else {}
    )
    templates = model.get_relevance_columns() | get_metadata_columns(library) | fluxes
    if isinstance(mixture.amplitude, BasisPrior):
        templates["AMPLITUDE_MIX"] = mixture.amplitude.mix
    for column, name in OPTIONAL_COLUMNS.items():
        if (values := getattr(mixture, name)) is not None and values.size:
            templates[column] = values
    record = {
        "method": "templates",
        "unit": library.unit,
        "layout": model.layout.to_record(),
        "dof": mixture.noise.dof,
        "error_scale": mixture.error_scale,
        "brightness": serialize(mixture.brightness),
        "amplitude": _serialize_amplitude(mixture.amplitude),
        "background": serialize(mixture.background),
        "features": [serialize(feature) for feature in mixture.features],
        "size": serialize(mixture.size),
        "astrometry": serialize(mixture.astrometry),
        "exact": mixture.is_exact,
        "report": model.report,
    }
    cards: dict[str, tuple[Any, str]] = {"FLUXUNIT": (library.unit, "of the densities in LNL")}
    if "bound" in model.report:
        cards["LNLIKE"] = (model.report["ln_likelihood"], "log-likelihood of the rows used")
        cards["BOUND"] = (model.report["bound"], "most that other weights could add to it")
    with write_product(output, "model", cards) as writer:
        writer.write_table("CLASSES", classes, {"OFFSET": "mag"})
        writer.write_table("TEMPLATES", templates, dict.fromkeys(fluxes, library.unit))
        write_filters(writer, library.bands, library.filters)
        if mixture.draws is not None:
            writer.write_table("DRAWS", {"WEIGHTS": mixture.draws})
        writer.write_record(_to_json(record))


def read_template_model(product: Product) -> TemplateModel:
    record, classes, templates = product.record, product.read_table("CLASSES"), product.read_table("TEMPLATES")
    if product.get_table("CLASSES").primary["FORMATV"] == 1:
        record = _migrate_format_1(record)
    (bands, filters), flux, class_names = read_filters(product), templates["FLUX"], classes["CLASS"].tolist()
    error = templates.get("ERROR", np.zeros_like(flux))
    library = build_library_from_columns(
        templates, bands, templates["LIBRARY_FLUX"], error=error, filters=filters, unit=record["unit"]
    )
    mixture = MixtureModel(
        class_names,
        get_class_indices(library.classes, class_names, len(library)),
        flux,
        error,
        alpha=classes["ALPHA"],
        beta=templates["BETA"],
        tolerance=classes["TOLERANCE"],
        error_scale=np.array(record["error_scale"]),
        brightness=_deserialize(Brightness, record["brightness"]),
        noise=NoiseModel(record["dof"] or math.inf),
        amplitude=_deserialize_amplitude(record["amplitude"], templates),
        background=_deserialize(Background, record["background"]),
        features=tuple(_deserialize(Feature, feature) for feature in record["features"]),
        size=_deserialize(SizeModel, record["size"]),
        astrometry=_deserialize(AstrometryModel, record["astrometry"]),
        is_exact=record["exact"],
        draws=product.read_table("DRAWS")["WEIGHTS"] if "DRAWS" in product.tables else None,
    )
    mixture = replace(mixture, **{name: templates.get(column) for column, name in OPTIONAL_COLUMNS.items()})
    bounds = (
        np.array([table[f"{name}_LOW"], table[f"{name}_HIGH"]])
        for table, name in ((classes, "ALPHA"), (templates, "BETA"))
    )
    return TemplateModel(mixture, library, Intervals(*bounds), Layout.from_record(record["layout"]), record["report"])
