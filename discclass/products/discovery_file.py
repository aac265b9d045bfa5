"""The model that `discover` returns, and its file.

Formats 1 and 2 have the same tables. Means and covariances are stored in the attributes' own units.

    CLASSES     CLASS, ALPHA, ALPHA_LOW, ALPHA_HIGH
    COMPONENTS  CLASS, WEIGHT; MEAN and COVARIANCE with real attributes; PROBABILITY with discrete ones
    EVIDENCE    J, LN_EVIDENCE, POSTERIOR
    (filters)   with colours, as in a library
    RECORD      JSON, with the keys of `_encode_record`

The keys and column names here are the format: they must not follow a renamed field.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from discclass.catalog.calibration import Target
from discclass.catalog.layout import Layout
from discclass.discovery.attributes import Attributes
from discclass.discovery.components import Components
from discclass.discovery.model import EXPLAINED, Discovery, SearchResult
from discclass.discovery.observations import Standardiser
from discclass.errors import DiscclassError, format_list
from discclass.library.templates import Library
from discclass.numerics import Array, compute_beta_interval
from discclass.photometry import LN_FLUX_PER_MAG
from discclass.products.container import Output, Product, write_product
from discclass.products.library_file import read_filters, write_filters
from discclass.records import get_class_indices

MAX_TEMPLATE_AXES = 4
TEMPLATE_OFFSET = 1.5  # standard deviations from the class mean


@dataclass(frozen=True, repr=False)
class DiscoveredModel:
    """The classes that `discover` found, with everything that `classify` needs.

    Attributes:
        found: The mixture, and the evidence for each number of classes.
        attributes: The columns that the model reads.
        layout: The catalogue options of the search.
        target: The bands, filters and flux unit of the colours; empty without colours.
        report: Row counts and notes on the search, as plain data.
    """

    found: SearchResult
    attributes: Attributes
    layout: Layout
    target: Target
    report: dict[str, Any]

    def __repr__(self) -> str:
        weights = format_list(f"{name} {alpha:.1%}" for name, alpha in zip(self.class_names, self.alpha, strict=True))
        count, attributes = len(self.class_names), format_list(self.attributes.real_names + self.attributes.discrete)
        classes = f"{count} class{'es' * (count != 1)} ({weights})"
        return f"<DiscoveredModel: {classes} in {attributes}; {self.report['rows_used']:,} rows>"

    @property
    def discovery(self) -> Discovery:
        return self.found.discovery

    @property
    def class_names(self) -> list[str]:
        return self.discovery.class_names

    @property
    def alpha(self) -> Array:
        """(classes,) weights, which sum to 1."""
        return self.discovery.alpha

    def compute_alpha_interval(self) -> Array:
        """Return the (2, classes) limits of the 68% interval of `alpha`, neglecting uncertain memberships."""
        row_count = self.report["rows_used"]
        low, high = compute_beta_interval(self.alpha, self.alpha * (1 - self.alpha) / (row_count + 1), row_count)
        return np.array([np.minimum(low, self.alpha), np.maximum(high, self.alpha)])

    def compute_moments(self) -> tuple[Array, Array]:
        """Return the (K, D) means and (K, D, D) covariances of the components, in the attributes' own units."""
        standardiser, components = self.discovery.standardiser, self.discovery.components
        mean = components.mean * standardiser.standard_deviation + standardiser.mean
        return mean, components.covariance * standardiser.covariance_scale

    def to_library(self) -> Library:
        """Return templates at the mean colours of each class, and on both sides of it along its principal axes."""
        bands = self.attributes.bands
        if not bands:
            raise DiscclassError("templates need classes that were found in colours; run discover with --colours")
        colour_count, classes, colours = len(bands) - 1, [], []
        for owner, mean, covariance in zip(self.discovery.owner, *self.compute_moments(), strict=True):
            if self.class_names[owner] != EXPLAINED:
                variances, axes = np.linalg.eigh(covariance[:colour_count, :colour_count])
                offsets = TEMPLATE_OFFSET * (axes * np.sqrt(variances)).T[-MAX_TEMPLATE_AXES:]
                colours.extend(mean[:colour_count] + np.r_[np.zeros((1, colour_count)), offsets, -offsets])
                classes += [self.class_names[owner]] * (2 * len(offsets) + 1)
        flux = np.exp(LN_FLUX_PER_MAG * np.cumsum(np.c_[np.zeros(len(colours)), colours], axis=1))
        names = np.array([f"{name} {number}" for number, name in enumerate(classes)])
        return Library.from_columns(
            bands,
            np.array(classes),
            names,
            flux / flux.mean(1, keepdims=True),
            filters=self.target.filters,
            unit=self.target.unit,
        )


def _encode_attributes(attributes: Attributes) -> dict[str, Any]:
    return {
        "real": attributes.real,
        "discrete": attributes.discrete,
        "logarithmic": attributes.logarithmic,
        "errors": attributes.errors,
        "bands": attributes.bands,
    }


def _decode_attributes(record: dict[str, Any]) -> Attributes:
    return Attributes(
        real=record["real"],
        discrete=record["discrete"],
        logarithmic=record["logarithmic"],
        errors=record["errors"],
        bands=record["bands"],
    )


def _encode_record(model: DiscoveredModel) -> dict[str, Any]:
    standardiser = model.discovery.standardiser
    return {
        "method": "discovery",
        "attributes": _encode_attributes(model.attributes),
        "unit": model.target.unit,
        "layout": model.layout.to_record(),
        "centre": standardiser.mean.tolist(),
        "spread": standardiser.standard_deviation.tolist(),
        "categories": standardiser.categories,
        "block": model.discovery.group.tolist(),
        "timed_out": model.found.timed_out,
        "report": model.report,
    }


def write_discovered_model(model: DiscoveredModel, output: Output) -> None:
    """Write `model` atomically, in the current format."""
    discovery, result, names = model.discovery, model.found, np.array(model.class_names)
    (low, high), (mean, covariance) = model.compute_alpha_interval(), model.compute_moments()
    components = {
        "CLASS": names[discovery.owner],
        "WEIGHT": discovery.components.weight,
        "MEAN": mean,
        "COVARIANCE": covariance,
        "PROBABILITY": discovery.components.probability,
    }
    with write_product(output, "model") as writer:
        writer.write_table("CLASSES", {"CLASS": names, "ALPHA": model.alpha, "ALPHA_LOW": low, "ALPHA_HIGH": high})
        writer.write_table("COMPONENTS", {name: values for name, values in components.items() if values.size})
        writer.write_table(
            "EVIDENCE", {"J": result.counts, "LN_EVIDENCE": result.ln_evidence, "POSTERIOR": result.posterior}
        )
        if model.target.bands:
            write_filters(writer, model.target.bands, model.target.filters)
        writer.write_record(_encode_record(model))


def read_discovered_model(product: Product) -> DiscoveredModel:
    """Read a model of format 1 or 2."""
    record, table, evidence = product.record, product.read_table("COMPONENTS"), product.read_table("EVIDENCE")
    attributes, names = _decode_attributes(record["attributes"]), product.read_table("CLASSES")["CLASS"].tolist()
    standardiser = Standardiser(np.array(record["centre"]), np.array(record["spread"]), record["categories"])
    count, size = len(table["CLASS"]), len(standardiser.mean)
    mean = table.get("MEAN", np.empty(0)).reshape(count, size)
    covariance = table.get("COVARIANCE", np.empty(0)).reshape(count, size, size)
    components = Components(
        weight=table["WEIGHT"],
        mean=(mean - standardiser.mean) / standardiser.standard_deviation,
        covariance=covariance / standardiser.covariance_scale,
        probability=table.get("PROBABILITY", np.zeros((count, 0))),
    )
    group, owner = np.array(record["block"], int), get_class_indices(table["CLASS"], names, count)
    discovery = Discovery(names, standardiser, attributes.is_logarithmic, group, components, owner)
    result = SearchResult(discovery, evidence["J"], evidence["LN_EVIDENCE"], record["timed_out"])
    bands, filters = read_filters(product) if attributes.bands else ([], [])
    layout, target = Layout.from_record(record["layout"]), Target(bands, filters, record["unit"])
    return DiscoveredModel(result, attributes, layout, target, record["report"])
