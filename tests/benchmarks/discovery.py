"""`discover` beside AutoClass C and scikit-learn, and how often it finds the true number of classes."""

import re
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from astropy.table import Table
from scipy import special

from discclass.photometry import flux_to_magnitude
from tests.benchmarks import autoclass_peer
from tests.benchmarks.harness import (
    DISCCLASS,
    WORK,
    MissingPeerError,
    get_fluxes,
    print_heading,
    print_row,
    read_survey,
    run_command,
    run_sections,
    save_file,
)
from tests.discovery.simulation import search_rows, simulate_many_bands, simulate_separable_classes

IMPORTS_85 = Path("/usr/share/doc/autoclass/examples/imports-85c")
PEER_TIME_LIMIT = 30  # seconds; AutoClass C finishes the try that is running at that time
SCIKIT_LEARN_SCRIPT = """
import numpy as np
from sklearn.mixture import GaussianMixture
train, test = np.load("train.npy"), np.load("test.npy")
fits = [GaussianMixture(count, random_state=0).fit(train) for count in range(1, 21)]
best = min(fits, key=lambda fit: fit.bic(train))
print(best.n_components, best.score(test))
"""
COLUMNS = ("", "s, whole process", "classes", "held-out ln L for each row", "purity")


class Score(NamedTuple):
    seconds: float
    class_count: float
    ln_likelihood: float
    purity: float


def print_score(title, score, digits):
    purity = "" if np.isnan(score.purity) else f"{score.purity:.3f}"
    print_row(title, f"{score.seconds:.2f}", f"{score.class_count:.0f}", f"{score.ln_likelihood:.{digits}f}", purity)


def compute_purity(classes, truth):
    """Return the fraction of rows that have the most common true class of their own class."""
    counts = [np.unique(truth[classes == name], return_counts=True)[1].max() for name in np.unique(classes)]
    return sum(counts) / len(truth)


def score_discclass(train, test, truth, options=None):
    options = options or ("--columns", ",".join(train.colnames))
    cost = run_command(DISCCLASS, "discover", save_file(train, "train.fits"), *options, "-o", "discovered.fits")
    run_command(
        DISCCLASS, "classify", save_file(test, "test.fits"), "-m", "discovered.fits", "-o", "result.fits", "--overwrite"
    )
    result, class_count = Table.read(WORK / "result.fits", 1), len(Table.read(WORK / "discovered.fits", 1))
    purity = compute_purity(np.array(result["CLASS"]), truth)
    return Score(cost.seconds, class_count, result["LN_EVIDENCE"].mean(), purity)


def score_autoclass(train, test, truth, **options):
    cost, results = autoclass_peer.run_search(train, try_count=50, seconds=PEER_TIME_LIMIT, **options)
    ln_joint = autoclass_peer.compute_ln_joint(results, test)
    purity = compute_purity(ln_joint.argmax(1), truth)
    return Score(cost.seconds, ln_joint.shape[1], special.logsumexp(ln_joint, 1).mean(), purity)


def measure_gaussians():
    rng = np.random.default_rng(0)
    truth = rng.choice(12, 100_000, p=rng.dirichlet(np.full(12, 5)))
    points = rng.normal(0, 3, (12, 6))[truth] + rng.uniform(0.5, 1.5, (12, 6))[truth] * rng.normal(size=(100_000, 6))
    train, test = (Table(half, names=list("abcdef")) for half in np.split(points, 2))
    np.save(WORK / "train.npy", points[:50_000])
    np.save(WORK / "test.npy", points[50_000:])
    print_heading("50,000 × 6, simulated from 12 Gaussians", *COLUMNS)
    score_discclass(train[:100], test[:100], truth[:100])  # loads the program into the disk cache
    print_score("**discclass**", score_discclass(train, test, truth[50_000:]), 4)
    cost = run_command(sys.executable, "-c", SCIKIT_LEARN_SCRIPT)
    class_count, ln_likelihood = map(float, cost.output.split())
    print_score("scikit-learn, 1 to 20 classes by BIC", Score(cost.seconds, class_count, ln_likelihood, np.nan), 4)
    print_score(f"AutoClass C, limited to {PEER_TIME_LIMIT} s", score_autoclass(train, test, truth[50_000:]), 4)


def measure_many_bands():
    catalog, bands, truth = simulate_many_bands(400, 32, 4)
    print_heading("200 rows in 32 bands, simulated from 4 classes", *COLUMNS)
    for title, options in (
        ("31 colours with their errors", ("--colours", "--bands", ",".join(bands))),
        ("32 fluxes as plain columns", ("--columns", ",".join(f"flux_{band}" for band in bands))),
    ):
        print_score(title, score_discclass(catalog[:200], catalog[200:], truth[200:], options), 2)


def read_imports_85():
    """Return the attributes with reals as logarithms, the risk rating, and the errors that the example gives."""
    if not IMPORTS_85.with_suffix(".db2").exists():
        raise MissingPeerError("apt-get install autoclass")
    lines = IMPORTS_85.with_suffix(".db2").read_text().splitlines()
    cells = np.array([line.split(",") for line in lines if line.count(",") == 25 and line[0] not in ";#!"])
    table, errors, header = Table(), {}, IMPORTS_85.with_suffix(".hd2").read_text()
    for number, kind, error in re.findall(r"^(\d+) (real|discrete) .* (\S+) *$", header, re.MULTILINE):
        values, name = cells[:, int(number)], f"a{number}"
        values = np.where(values == "?", "nan" if kind == "real" else "", values)
        table[name], errors[name] = np.log(values.astype(float)) if kind == "real" else values, error
    return table[table.colnames[1:]], table["a0"], errors


def measure_imports_85():
    table, risk, errors = read_imports_85()
    folds = np.random.default_rng(0).permutation(len(table)) % 5
    print_heading("imports-85, mean of five folds", *COLUMNS)
    for title, score in (
        ("**discclass**", score_discclass),
        ("AutoClass C, 50 tries", partial(score_autoclass, errors=errors)),
    ):
        scores = [score(table[folds != fold], table[folds == fold], risk[folds == fold]) for fold in range(5)]
        print_score(title, Score(*np.mean(scores, 0)), 2)


def measure_sdss_colours():
    colours = -np.diff(flux_to_magnitude(get_fluxes(read_survey("sdss"))[0]))
    is_complete = np.isfinite(colours).all(1)
    table = Table(colours[is_complete], names=["ug", "gr", "ri", "iz"])
    data = table[::2], table[1::2], read_survey("sdss")["class"][is_complete][1::2]
    print_heading("Colours of sdss.fits, half held out", *COLUMNS)
    print_score("**discclass**", score_discclass(*data), 3)
    print_score(f"AutoClass C, correlated, limited to {PEER_TIME_LIMIT} s", score_autoclass(*data, correlated=True), 3)


def measure_class_counts():
    title = "The true number found, in simulated mixtures of 1 to 15 classes"
    print_heading(title, "attributes", "without gaps", "with 10% gaps")
    for kind in ("real", "discrete", "mixed"):
        correct_counts = [
            sum(
                len(search_rows(simulate_separable_classes(count, kind, missing_fraction, 1)).discovery.alpha) == count
                for count in range(1, 16)
            )
            for missing_fraction in (0, 0.1)
        ]
        print_row(kind, *(f"{count} of 15" for count in correct_counts))


if __name__ == "__main__":
    run_sections(
        [measure_gaussians, measure_many_bands, measure_imports_85, measure_sdss_colours, measure_class_counts]
    )
