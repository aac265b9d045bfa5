"""The real catalogues: how each is fitted without labels, and the figures that it is scored by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from astropy.table import Table
from sklearn.metrics import roc_auc_score

import discclass
from discclass import Layout
from tests.benchmarks.harness import SHARED, read_survey

TRUTH_COLUMNS = ("class", "redshift", "qso_redshift", "spectral_type", "single_pass_type", "MC_class")
SDSS_CURVES = {band: f"sdss2010-{band}" for band in "ugriz"}
WISE_CURVES = {band: f"wise2010-{band}" for band in ("W1", "W2")}


def list_curve_files(prefix):
    return {path.stem.removeprefix(prefix): str(path) for path in sorted(SHARED.glob(f"surveys/filters/{prefix}*"))}


@cache
def build_library(name):
    curves = {
        "sdss": lambda: SDSS_CURVES,
        "sdss_wise": lambda: SDSS_CURVES | WISE_CURVES,
        "cfhtlens": lambda: {band: list_curve_files("megacam_")[band] for band in "ugriz"},
        "combo17": lambda: list_curve_files("combo17_"),
        "cosmos": lambda: list_curve_files("cosmos_"),
        "lsst": lambda: {band: f"lsst2023-{band}" for band in "ugrizy"},
        "red": lambda: {band: f"panstarrs-{band}" for band in "izy"} | list_curve_files("ukidss_") | WISE_CURVES,
    }[name]()
    return discclass.synthetic_library(curves, ["star", "galaxy"] if name == "cfhtlens" else None)


def get_point_probability(result):
    return np.asarray(result["P_STAR"] + result["P_QSO"])


def get_called(result):
    return np.asarray(np.ma.filled(result["CLASS"], "")).astype(str)


def compute_brier(probability, is_member):
    return float(np.mean((np.asarray(probability) - np.asarray(is_member)) ** 2))


def score_field_quasars(table, result):
    is_known = np.asarray(table["qso_redshift"] > 0)
    return {"mean P_QSO": np.mean(result["P_QSO"]), "known quasars found": np.mean(result["P_QSO"][is_known] > 0.5)}


def score_field_points(table, result):
    is_scored = np.asarray(table["modelMag_r"] < 22)
    probability, is_point = get_point_probability(result)[is_scored], np.asarray(table["class"] == "point")[is_scored]
    return {
        "Brier of P(point), r < 22": compute_brier(probability, is_point),
        "predicted over true point sources": probability.sum() / is_point.sum(),
    } | score_field_quasars(table, result)


def score_stripe82(table, result):
    is_scored = np.asarray((table["modelMag_r"] < 22.5) & (table["class"] != ""))
    is_point = np.asarray(table["class"] == "point")[is_scored]
    return {
        "Brier of P(point), r < 22.5": compute_brier(get_point_probability(result)[is_scored], is_point),
        "the same for SDSS's own type": compute_brier(1.0 * (table["single_pass_type"][is_scored] == 6), is_point),
    }


def score_combo17(table, result):
    is_scored, is_star = np.asarray(table["class"] != ""), np.asarray(table["class"] == "star")
    is_survey_star = np.isin(np.strings.strip(np.asarray(table["MC_class"])), ["Star", "WDwarf"])
    return {
        "Brier of P_STAR": compute_brier(result["P_STAR"][is_scored], is_star[is_scored]),
        "the same for the survey's own classes": compute_brier(1.0 * is_survey_star[is_scored], is_star[is_scored]),
        "mean P_QSO": np.mean(result["P_QSO"]),
    }


def score_cosmos(table, result):
    called = get_called(result)
    return {
        "called star": np.mean(called == "star"),
        "z > 4.5 called galaxy": np.mean(called[table["redshift"] > 4.5] == "galaxy"),
    }


def score_galaxies(table, result):
    return {f"called {name}": np.mean(get_called(result) == name) for name in ("star", "qso")}


def score_stars(table, result):
    is_star = np.asarray(table["class"] == "star")
    return {
        "star AUC": roc_auc_score(is_star, result["P_STAR"]),
        "Brier of P_STAR": compute_brier(result["P_STAR"], is_star),
    }


def score_sdss(table, result):
    is_distant = np.asarray((table["class"] == "qso") & (table["redshift"] > 2.1))
    return {
        "accuracy": np.mean(get_called(result) == table["class"]),
        "AUC of PSUB_DISTANT": roc_auc_score(is_distant, result["PSUB_DISTANT"]),
    }


def score_recall(table, result):
    return {
        f"{name} recall": np.mean(get_called(result)[table["class"] == name] == name)
        for name in np.unique(table["class"])
    }


def score_errors(table, result):
    return {"wrong class": np.mean(get_called(result) != table["class"])}


def read_field_without_size():
    table = read_survey("sdss_field")
    return table[[name for name in table.colnames if not name.startswith("psfMag")]]


def read_sdss_galaxies():
    return read_survey("sdss")[read_survey("sdss")["class"] == "galaxy"]


def read_dc2():
    import h5py

    with h5py.File(SHARED / "formats/test_dc2_training_9816.hdf5") as file:
        return Table({name: dataset[:] for name, dataset in file["photometry"].items()})


@dataclass(frozen=True)
class Case:
    read_table: Callable
    library: str
    score: Callable
    layout: Layout = field(default_factory=Layout)
    subclass: tuple = ()

    def run(self, rows=slice(None), **options):
        """Fit `rows` without their truth columns, and classify the whole table. Return it, the model and the result."""
        table = self.read_table()
        blind = table[[name for name in table.colnames if name not in TRUTH_COLUMNS]]
        model = discclass.fit(blind[rows], build_library(self.library), **{"layout": self.layout} | options)
        return table, model, discclass.classify(blind, model, subclass=self.subclass)


def make_reader(name):
    return lambda: read_survey(name)


SDSS = Layout(survey="sdss")
CASES = {
    "sdss_field": Case(make_reader("sdss_field"), "sdss", score_field_quasars, SDSS),
    "sdss_field, no size": Case(read_field_without_size, "sdss", score_field_points, SDSS),
    "stripe82": Case(make_reader("stripe82"), "sdss", score_stripe82, SDSS),
    "combo17": Case(make_reader("combo17"), "combo17", score_combo17),
    "cosmos2020": Case(make_reader("cosmos2020"), "cosmos", score_cosmos),
    "DC2 galaxies (simulated)": Case(read_dc2, "lsst", score_galaxies, Layout(survey="lsst")),
    "sdss, galaxies alone": Case(read_sdss_galaxies, "sdss", score_galaxies),
    "eboss_wise": Case(make_reader("eboss_wise"), "sdss_wise", score_stars),
    "cfhtlens": Case(make_reader("cfhtlens"), "cfhtlens", score_stars),
    "sdss": Case(make_reader("sdss"), "sdss", score_sdss, subclass=("distant=qso:redshift>2.1",)),
    "red_sources": Case(make_reader("red_sources"), "red", score_recall, Layout(mag="mag_{band}")),
    "sdss_gaia": Case(make_reader("sdss_gaia"), "sdss", score_errors, SDSS),
    "sdss_gaia, with parallax": Case(
        make_reader("sdss_gaia"),
        "sdss",
        score_errors,
        Layout(survey="sdss", parallax="parallax", parallax_error="parallax_error"),
    ),
    "sdss_measured_errors": Case(
        make_reader("sdss_measured_errors"), "sdss", score_recall, Layout(survey="sdss", mag="mag_{band}")
    ),
}
