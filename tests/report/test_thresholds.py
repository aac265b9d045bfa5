"""The streaming threshold search, against a sort of all the rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn.metrics import precision_recall_curve

from discclass.report.thresholds import ThresholdSearch


def search_threshold(probability, membership, purity):
    search, pass_count = ThresholdSearch(purity), 0
    while not search.is_finished:
        for rows in np.array_split(np.arange(len(probability)), 3):
            search.add(probability[rows], membership[rows])
        search.finish_pass()
        pass_count += 1
    return search.selection, pass_count


def assert_matches_scikit_learn(probability, is_member, purity):
    precision, recall, thresholds = precision_recall_curve(is_member, probability)
    passing = np.flatnonzero(precision[:-1] >= purity)
    selection, pass_count = search_threshold(probability, is_member, purity)
    assert pass_count <= 6
    if not len(passing):
        assert selection is None
        return
    assert selection["threshold"] == thresholds[passing[0]]
    assert (selection["purity"], selection["completeness"]) == pytest.approx(
        (precision[passing[0]], recall[passing[0]])
    )


@pytest.mark.parametrize("purity", [0.3, 0.9, 0.99, 0.9995, 1])
@pytest.mark.parametrize("logit_offset", [0, 25, -300])
def test_measured_thresholds_are_exact_even_near_zero_and_one(purity, logit_offset):
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 4, 50_000)
    assert_matches_scikit_learn(expit(logits + logit_offset), rng.random(len(logits)) < expit(logits), purity)


@given(
    st.lists(
        st.tuples(st.floats(0, 1) | st.sampled_from([0.5, np.nextafter(0.5, 1), 1.0]), st.booleans()), max_size=30
    ),
    st.sampled_from([0.2, 0.5, 0.75, 1]),
)
def test_ties_and_adjacent_floats(rows, purity):
    probability, is_member = map(np.array, zip((0.25, True), *rows, strict=True))
    assert_matches_scikit_learn(probability, is_member, purity)


@pytest.mark.parametrize("purity", [0.4, 0.9, 0.9999])
def test_predicted_thresholds_are_exact(purity):
    probability = expit(np.random.default_rng(1).normal(0, 4, 50_000))
    descending = np.sort(probability)[::-1]
    selected = descending[descending.cumsum() / np.arange(1, len(descending) + 1) >= purity]
    selection, _ = search_threshold(probability, probability, purity)
    assert (selection["threshold"], selection["selected"]) == (selected[-1], len(selected))
    assert selection["completeness"] == pytest.approx(selected.sum() / probability.sum())


def test_a_class_without_rows_or_members_has_no_threshold():
    assert search_threshold(np.zeros(0), np.zeros(0), 0.5)[0] is None
    assert search_threshold(np.array([0.2, 0.9]), np.zeros(2), 0.5)[0] is None
