"""Scores of a result against true classes."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.calibration import calibration_curve

from tests.helpers import read_table

CLASS_NAMES = ["star", "galaxy", "qso"]


def inspect_json(cli, arguments):
    return json.loads(cli(f"inspect {arguments} --json"), parse_constant=pytest.fail)


def read_text_column(table, name):
    return np.strings.strip(np.ma.filled(table[name], "").astype(str))


def test_scores_of_the_most_probable_class_agree_with_scikit_learn(cli, result):
    measured, table = inspect_json(cli, "result.fits --truth class")["truth"], read_table(result)
    truth, assigned = read_text_column(table, "INPUT_CLASS"), read_text_column(table, "CLASS")
    assert measured["accuracy"] == pytest.approx(metrics.accuracy_score(truth, assigned))
    confusion = [[measured["confusion"][true][name] for name in CLASS_NAMES] for true in CLASS_NAMES]
    assert confusion == metrics.confusion_matrix(truth, assigned, labels=CLASS_NAMES).tolist()
    for name in CLASS_NAMES:
        scores, is_member, probability = measured["classes"][name], truth == name, table[f"P_{name.upper()}"]
        assert scores["auc"] == pytest.approx(metrics.roc_auc_score(is_member, probability), abs=1e-4)
        assert scores["brier"] == pytest.approx(metrics.brier_score_loss(is_member, probability))
        assert scores["purity"] == pytest.approx(metrics.precision_score(is_member, assigned == name))
        assert scores["completeness"] == pytest.approx(metrics.recall_score(is_member, assigned == name))
        fractions = [row["true_fraction"] for row in scores["calibration"] if row["rows"]]
        np.testing.assert_allclose(
            fractions, calibration_curve(is_member, probability, n_bins=10, strategy="uniform")[0]
        )


def test_the_threshold_applies_to_measured_and_predicted_scores_by_magnitude(cli, result):
    summary, table = inspect_json(cli, "result.fits --truth class --threshold 0.8"), read_table(result)
    for name in ("star", "galaxy"):
        scores, probability = summary["truth"]["classes"][name], np.asarray(table[f"P_{name.upper()}"])
        is_member, is_selected = read_text_column(table, "INPUT_CLASS") == name, probability >= 0.8
        predicted_purity = probability[is_selected & (table["NBANDS"] > 0)].mean()
        assert summary["classes"][name]["predicted_purity"] == pytest.approx(predicted_purity)
        fullest_bin = max(scores["by_magnitude"], key=lambda each: each["selected"])
        in_bin = np.floor(table["MEAN_MAG"]) == fullest_bin["from"]
        for actual, rows in ((scores, slice(None)), (fullest_bin, in_bin)):
            members, selected = is_member[rows], is_selected[rows]
            assert actual["purity"] == pytest.approx(metrics.precision_score(members, selected))
            assert actual["completeness"] == pytest.approx(metrics.recall_score(members, selected))
            assert actual["predicted_purity"] == pytest.approx(probability[rows][selected].mean())
            for key, trials in (("purity_interval", selected), ("completeness_interval", members)):
                interval = binomtest(int((members & selected).sum()), int(trials.sum())).proportion_ci(
                    0.68269, "wilson"
                )
                assert actual[key] == pytest.approx(tuple(interval))


def test_the_thresholds_for_a_purity_agree_with_scikit_learn(cli, result):
    summary, table = inspect_json(cli, "result.fits --truth class --purity 0.98"), read_table(result)
    is_star = read_text_column(table, "INPUT_CLASS") == "star"
    precision, recall, thresholds = metrics.precision_recall_curve(is_star, table["P_STAR"])
    index = np.flatnonzero(precision >= 0.98)[0]
    assert summary["thresholds"]["star"] == thresholds[index]
    assert summary["at_purity"]["classes"]["star"]["completeness"] == pytest.approx(recall[index])
    assert repr(float(thresholds[index])) in cli("inspect result.fits --truth class --purity 0.98")
    assert inspect_json(cli, "result.fits --truth class --map qso=galaxy --purity 0.5")["thresholds"]["qso"] is None


def test_a_predicted_threshold_gives_its_purity(cli, result):
    threshold = inspect_json(cli, "result.fits --purity 0.99")["thresholds"]["star"]
    predicted = inspect_json(cli, f"result.fits --threshold {threshold}")["classes"]["star"]
    assert 0.99 <= predicted["predicted_purity"] < 0.99 + 1 / predicted["selected"]


def test_one_label_can_stand_for_several_classes(cli, result, sample):
    is_point = read_text_column(sample, "class") != "galaxy"
    sample["shape"] = np.where(is_point, "point", "extended")
    sample.write("shapes.fits")
    arguments = "result.fits --truth shape --catalog shapes.fits --threshold 0.9 --purity 0.9 --map"
    summary, table = inspect_json(cli, f"{arguments} point=qso+star,extended=galaxy"), read_table(result)
    scores, probability = summary["truth"]["classes"]["star+qso"], np.minimum(table["P_STAR"] + table["P_QSO"], 1)
    assert list(summary["thresholds"]) == list(summary["truth"]["classes"]) == ["star+qso", "galaxy"]
    assert scores["brier"] == pytest.approx(metrics.brier_score_loss(is_point, probability))
    assert scores["purity"] == pytest.approx(metrics.precision_score(is_point, probability >= 0.9))
    assert "'agn' is not a class" in cli(f"inspect {arguments} point=star+agn", 2)
    assert "overlap" in cli(f"inspect {arguments} point=star+qso,extended=galaxy+qso", 2)


def test_codes_are_mapped_to_classes(cli, result, sample):
    sample["code"] = np.unique(sample["class"], return_inverse=True)[1] * 1.0
    sample.write("coded.fits")
    command = "inspect result.fits --truth code --catalog coded.fits"
    assert "--map" in cli(command, 1)
    assert cli(f"{command} --map 0=galaxy,1=qso,2=star") == cli("inspect result.fits --truth class")


def test_a_shard_is_scored_against_its_catalogue_and_never_against_itself(cli, sample):
    cli("classify catalog.fits -m model.fits --shard 3/4 -o shard.fits")
    table = read_table("shard.fits")
    expected = np.mean(read_text_column(table, "CLASS") == read_text_column(sample, "class")[table["ROW"]])
    assert inspect_json(cli, "shard.fits --truth class")["truth"]["accuracy"] == pytest.approx(expected)
    Path("catalog.fits").rename("moved.fits")
    assert "--keep class" in cli("inspect shard.fits --truth class", 1)
    moved = inspect_json(cli, "shard.fits --truth class --catalog moved.fits")
    assert moved["truth"]["accuracy"] == pytest.approx(expected)


@pytest.mark.parametrize("has_original", [True, False])
def test_a_catalogue_in_another_order_is_refused_or_matched_by_key(cli, result, sample, has_original):
    expected = cli("inspect result.fits --truth class --purity 0.9")
    sample[np.random.default_rng(0).permutation(len(sample))].write("shuffled.fits")
    sample["id", "class"].write("labels.csv")
    sample[["class"]].write("anonymous.csv")
    if not has_original:
        Path("catalog.fits").unlink()
    command = "inspect result.fits --truth class --purity 0.9 --catalog"
    assert "another order" in cli(f"{command} shuffled.fits", 1)
    assert cli(f"{command} shuffled.fits --key id") == cli(f"{command} labels.csv") == expected
    assert "--same-order" in cli(f"{command} anonymous.csv", 1)
    assert cli(f"{command} anonymous.csv --same-order") == expected


def test_renumbered_identifiers_do_not_confirm_the_order(cli, result, sample):
    reversed_sample = sample[::-1].copy()
    reversed_sample["id"] = sample["id"]
    reversed_sample.write("reversed.fits")
    assert "another order" in cli("inspect result.fits --truth class --catalog reversed.fits", 1)


def test_a_key_matches_a_partial_truth_table_and_must_be_unique(cli, result, sample):
    labels = sample["id", "class"][::-7].copy()
    labels["id"] = labels["id"].astype(str)
    labels.write("partial.fits")
    arguments = "result.fits --truth class --catalog partial.fits"
    assert "--key" in cli(f"inspect {arguments}", 1)
    table = read_table(result)[::-7]
    measured = inspect_json(cli, f"{arguments} --key id")["truth"]
    assert measured["rows"] == len(labels)
    assert measured["accuracy"] == pytest.approx(np.mean(read_text_column(table, "CLASS") == table["INPUT_CLASS"]))
    for key, message in ((labels["id"][0], "unique identifier"), ("", "no value of id matches")):
        labels["id"] = key
        labels.write("partial.fits", overwrite=True)
        assert message in cli(f"inspect {arguments} --key id", 1)


def test_unexplained_rows_are_counted_apart_from_rows_without_data(cli, result):
    with fits.open(result) as hdus:
        rows = hdus["RESULT"].data
        rows["CLASS"], rows["FLAGS"] = "star", 0
        rows["CLASS"][:8], rows["FLAGS"][:8] = "", [1] * 3 + [32] * 5
        hdus.writeto("edited.fits", checksum=True)
    summary = inspect_json(cli, "edited.fits")
    assert summary["unclassified"] == {"no_data": 3, "unexplained": 5}
    assert summary["classes"]["star"]["count"] == summary["rows"] - 8
    assert "3 with no data, 5 that no template explains" in cli("inspect edited.fits")
