"""Accuracy on real catalogues, with default settings. No fit sees a class unless it is given labels."""

from functools import cache

import numpy as np
from sklearn.metrics import roc_auc_score

import discclass
from discclass import Execution, Labels, Layout
from discclass.api.predictors import TemplatePredictor
from discclass.catalog.reader import BatchReader
from discclass.io.source import to_source
from discclass.mixture.posterior import compute_class_posterior, compute_exact_likelihoods
from tests.benchmarks import peers
from tests.benchmarks.cases import CASES, build_library, compute_brier, get_point_probability
from tests.benchmarks.harness import get_fluxes, print_heading, print_row, read_survey, run_sections

EXECUTION = Execution(fork=True)
FEW_ROWS = 2000
EXHAUSTIVE_ROWS = 1500


@cache
def run_case(name):
    return CASES[name].run(execution=EXECUTION)


def measure_without_labels():
    print_heading("Without labels", "catalogue", "figure", "fitted to all rows", f"to {FEW_ROWS:,}")
    for name, case in CASES.items():
        table, _, result = run_case(name)
        few = case.score(table, case.run(sample=FEW_ROWS, execution=EXECUTION)[2]) if len(table) > 2 * FEW_ROWS else {}
        for figure, value in case.score(table, result).items():
            print_row(name, figure, f"{value:.4f}", f"{few[figure]:.4f}" if few else "")


def measure_purity():
    print_heading("Purity of point sources", "catalogue", "cut", "predicted", "measured", "completeness")
    for name, faintest in (("sdss_field, no size", 22), ("stripe82", 22.5)):
        table, _, result = run_case(name)
        is_scored = np.asarray((table["modelMag_r"] < faintest) & (table["class"] != ""))
        probability, is_point = (
            get_point_probability(result)[is_scored],
            np.asarray(table["class"] == "point")[is_scored],
        )
        for threshold in (0.5, 0.9):
            is_selected = probability > threshold
            figures = probability[is_selected].mean(), is_point[is_selected].mean(), is_selected[is_point].mean()
            print_row(f"{name}, r < {faintest}", f"P > {threshold}", *(f"{value:.3f}" for value in figures))


def measure_counts_by_magnitude():
    table, _, result = run_case("sdss_field, no size")
    ranges = [(low, low + 1) for low in range(16, 22)]
    print_heading("Point sources in sdss_field without size", "r", *(f"{low} to {high}" for low, high in ranges))
    masks = [np.asarray((table["modelMag_r"] >= low) & (table["modelMag_r"] < high)) for low, high in ranges]
    ratios = (get_point_probability(result)[mask].sum() / np.sum(table["class"][mask] == "point") for mask in masks)
    print_row("predicted over true", *(f"{ratio:.2f}" for ratio in ratios))


def measure_approximations():
    columns = "99th percentile of the change in P", "largest", "same best template"
    print_heading(f"The hierarchy against every template, on {EXHAUSTIVE_ROWS:,} rows", "catalogue", *columns)
    for name in CASES:
        table, model, result = run_case(name)
        indices = np.random.default_rng(0).permutation(len(table))[:EXHAUSTIVE_ROWS]
        source = to_source(table[indices])
        reader = BatchReader.from_table(source, *TemplatePredictor(model, Layout()).open(source))
        exact = compute_exact_likelihoods(model.mixture, reader.read_rows(0, len(indices))[0].rows)
        expected = compute_class_posterior(exact.ln_likelihood, model.alpha)[0]
        errors = np.abs([result[f"P_{name.upper()}"][indices] for name in model.class_names] - expected).max(0)
        is_same = exact.template[np.arange(len(indices)), expected.argmax(0)] == result["CLASS_TEMPLATE"][indices]
        print_row(name, f"{np.quantile(errors, 0.99):.3f}", f"{errors.max():.3f}", f"{np.mean(is_same):.0%}")


def compute_posterior(name, is_labelled=None, **options):
    """Fit and classify a survey. The fit sees the class of the rows of `is_labelled` only."""
    table = read_survey(name)
    visible = table[[column for column in table.colnames if column not in ("class", "redshift")]]
    if is_labelled is not None:
        visible["label"], options["labels"] = np.where(is_labelled, table["class"], ""), Labels("label")
    model = discclass.fit(visible, build_library(name), execution=EXECUTION, **options)
    result = discclass.classify(visible, model)
    return np.array([result[f"P_{class_name.upper()}"] for class_name in model.class_names]).T


def score_posterior(name, posterior, is_scored):
    """Return the AUC and Brier score of P_STAR for two classes; accuracy and the summed Brier score for three."""
    is_member = (np.asarray(read_survey(name)["class"])[:, None] == build_library(name).class_names)[is_scored]
    posterior = posterior[is_scored]
    if posterior.shape[1] == 2:
        figures = roc_auc_score(is_member[:, 0], posterior[:, 0]), compute_brier(posterior[:, 0], is_member[:, 0])
    else:
        figures = (
            is_member[np.arange(len(posterior)), posterior.argmax(1)].mean(),
            3 * compute_brier(posterior, is_member),
        )
    return [f"{value:.4f}" for value in figures]


def draw_labels(name, count):
    return np.random.default_rng(1).permutation(len(read_survey(name))) < count


def measure_with_labels():
    surveys = "cfhtlens", "sdss"
    print_heading("With labels, on the other rows", "method", "CFHTLenS star AUC", "Brier", "SDSS accuracy", "Brier")
    for count in (300, 20_000):
        masks = {name: draw_labels(name, count) for name in surveys}
        posteriors = {
            "discclass": lambda name, mask: compute_posterior(name, mask),
            "random forest": lambda name, mask: peers.run_forest(
                read_survey(name), mask, build_library(name).class_names
            ),
        }
        for method, compute in posteriors.items():
            cells = (score_posterior(name, compute(name, mask), ~mask) for name, mask in masks.items())
            print_row(f"{method}, {count:,} labels", *(cell for pair in cells for cell in pair))


def measure_with_size():
    print_heading("CFHTLenS without labels", "method", "star AUC", "Brier")
    for title, options in (
        ("`--size flux_radius`", {"layout": Layout(size="flux_radius")}),
        ("`--feature flux_radius`", {"features": ["flux_radius"]}),
    ):
        print_row(title, *score_posterior("cfhtlens", compute_posterior("cfhtlens", **options), slice(None)))
    table = read_survey("cfhtlens")[1::4]
    star_score = peers.run_lephare(*get_fluxes(table))[0]
    print_row(
        "LePHARE Δχ², no size, a quarter of the rows", f"{roc_auc_score(table['class'] == 'star', star_score):.4f}", ""
    )


if __name__ == "__main__":
    run_sections(
        [
            measure_without_labels,
            measure_purity,
            measure_counts_by_magnitude,
            measure_approximations,
            measure_with_labels,
            measure_with_size,
        ]
    )
