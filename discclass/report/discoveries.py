"""The summary of a model from `discover`, as plain data and as text."""

import math
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from discclass.discovery.components import get_diagonals
from discclass.errors import format_list
from discclass.numerics import Array
from discclass.products.discovery_file import DiscoveredModel
from discclass.report.formatting import Summary, format_row_counts, format_table

TOP_ATTRIBUTE_COUNT = 3


def compute_influences(model: DiscoveredModel) -> tuple[Array, Array, Array, Array]:
    """Return each class's distribution, and how much each attribute distinguishes it.

    Returns:
        The (J, D) means and standard deviations of the real attributes, the (J, C) category probabilities, and the
        (J, attributes) Kullback-Leibler divergence of each class from the whole sample, in nats, real attributes first.
    """
    discovery, alpha, (component_mean, covariance) = model.discovery, model.alpha, model.compute_moments()
    membership = (discovery.owner == np.arange(len(alpha))[:, None]) * discovery.components.weight / alpha[:, None]
    mean, probability = membership @ component_mean, membership @ discovery.components.probability
    variance = membership @ (get_diagonals(covariance) + (component_mean - mean[discovery.owner]) ** 2)
    mean_square = variance + (mean - alpha @ mean) ** 2  # about the mean of the whole sample
    total_variance = alpha @ mean_square
    real = 0.5 * (np.log(total_variance / variance) + mean_square / total_variance - 1)
    category_membership = np.eye(len(discovery.standardiser.categories))[discovery.standardiser.category_attribute]
    discrete = (probability * np.log(probability / (alpha @ probability))) @ category_membership
    return mean, np.sqrt(variance), probability, np.c_[real, discrete]


def _list_diagnoses(model: DiscoveredModel) -> list[str]:
    report, diagnoses = model.report, []
    if report["constant"]:
        diagnoses.append(f"Left out, being the same in every row: {', '.join(report['constant'])}.")
    if report["duplicates"]:
        diagnoses.append(f"{report['duplicates']:,} duplicate rows were counted once.")
    if model.found.timed_out:
        diagnoses.append("The search reached --time-limit; these are the best classes so far.")
    if report["at_most_classes"]:
        diagnoses.append("The search reached --max-classes, so there may be more classes.")
    return diagnoses


def describe_discovered_model(model: DiscoveredModel) -> dict[str, Any]:
    """Return the summary that `inspect --json` prints."""
    attributes, standardiser, result = model.attributes, model.discovery.standardiser, model.found
    real_names = [f"ln {name}" if name in attributes.logarithmic else name for name in attributes.real_names]
    names, interval = real_names + attributes.discrete, model.compute_alpha_interval()
    mean, spread, probability, influence = compute_influences(model)

    def describe_class(index: int) -> dict[str, Any]:
        distributions: list[dict[str, Any]] = [
            {"mean": attribute_mean, "spread": attribute_spread}
            for attribute_mean, attribute_spread in zip(mean[index].tolist(), spread[index].tolist(), strict=True)
        ]
        for attribute, categories in enumerate(standardiser.categories):
            values = probability[index, standardiser.category_attribute == attribute].tolist()
            distributions.append({"probabilities": dict(zip(categories, values, strict=True))})
        return {
            "alpha": float(model.alpha[index]),
            "alpha_interval": interval[:, index].tolist(),
            "attributes": {
                name: distribution | {"influence": divergence}
                for name, distribution, divergence in zip(names, distributions, influence[index].tolist(), strict=True)
            },
            "distinguished_by": [names[attribute] for attribute in np.argsort(-influence[index])[:TOP_ATTRIBUTE_COUNT]],
        }

    group = model.discovery.group
    groups = [np.array(real_names)[group == number].tolist() for number in np.unique(group)]
    return {
        "kind": "model",
        "method": "discovery",
        "attributes": names,
        "correlated": [members for members in groups if len(members) > 1],
        "classes": {name: describe_class(index) for index, name in enumerate(model.class_names)},
        "number_of_classes": [
            {"classes": int(count), "ln_evidence": float(ln_evidence), "posterior": float(posterior)}
            for count, ln_evidence, posterior in zip(result.counts, result.ln_evidence, result.posterior, strict=True)
        ],
        "time_limit_reached": result.timed_out,
        "fit": model.report,
        "diagnoses": _list_diagnoses(model),
    }


def _format_attribute(name: str, distribution: Summary) -> str:
    if "mean" in distribution:
        mean, spread = distribution["mean"], distribution["spread"]
        digit_count = 2 + max(int(math.log10(abs(mean) / spread + 1)), 1)
        return f"{name} = {mean:.{digit_count}g} +- {spread:.2g}"
    category, probability = max(distribution["probabilities"].items(), key=lambda item: item[1])
    return f"{name} = {category} ({probability:.0%})"


def _format_attributes(class_summary: Summary, names: list[str]) -> str:
    return "; ".join(_format_attribute(name, class_summary["attributes"][name]) for name in names)


def format_discovered_model(summary: Summary, brief: bool) -> Iterator[str]:
    """Yield the lines of the text summary. Unless `brief`, they end with every attribute of every class."""
    fit, classes = summary["fit"], summary["classes"]
    yield f"{len(classes)} class{'es' * (len(classes) != 1)} in {format_list(summary['attributes'])}"
    searched = f"; searched among {fit['rows_searched']:,}" if fit["rows_searched"] < fit["rows_used"] else ""
    yield format_row_counts(fit) + searched
    yield "Correlated: " + ("; ".join(map(format_list, summary["correlated"])) or "none")
    class_rows = (
        [name, entry["alpha"], _format_attributes(entry, entry["distinguished_by"])] for name, entry in classes.items()
    )
    yield from format_table(["class", "weight", "distinguished by"], class_rows)
    best_counts = sorted(summary["number_of_classes"], key=lambda entry: -entry["ln_evidence"])[: 3 if brief else 9]
    count_rows = ([entry["classes"], f"{entry['ln_evidence']:,.1f}", entry["posterior"]] for entry in best_counts)
    yield from format_table(["J", "ln p(x|J)", "p(J|x)"], sorted(count_rows))
    if not brief:
        for name, entry in classes.items():
            text = f"{name}: {_format_attributes(entry, summary['attributes'])}"
            yield from textwrap.wrap(text, 110, subsequent_indent="    ")
