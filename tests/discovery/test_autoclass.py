"""The search on arrays, against known answers."""

import itertools

import numpy as np
import pytest
from scipy import stats

from discclass.discovery.components import get_diagonals
from discclass.discovery.observations import Observations
from tests.discovery.simulation import search_rows, simulate_separable_classes


def count_classes(rows, **bounds):
    return len(search_rows(rows, **bounds).discovery.class_names)


@pytest.mark.parametrize("kind", ["real", "discrete", "mixed"])
@pytest.mark.parametrize(("count", "missing_fraction"), [(1, 0), (2, 0.1), (6, 0), (11, 0.1)])
def test_true_class_count_is_found(kind, count, missing_fraction):
    result = search_rows(simulate_separable_classes(count, kind, missing_fraction, 0))
    assert len(result.discovery.class_names) == count == result.counts[result.posterior.argmax()]
    assert count + 1 in result.counts


def test_class_count_can_exceed_the_initial_count():
    rng, centres = np.random.default_rng(2), 10 * np.array(list(itertools.product(range(5), repeat=2)))
    assert count_classes(Observations(centres[rng.integers(25, size=8000)] + rng.normal(size=(8000, 2)))) == 25


@pytest.mark.parametrize("row_count", [1000, 4000])
def test_evidence_selects_a_full_covariance_only_for_correlated_attributes(row_count):
    independent = np.random.default_rng(3).normal(size=(row_count, 3))
    for real, group_count in ((independent, 3), (independent.cumsum(1), 1)):
        discovery = search_rows(Observations(real)).discovery
        assert (len(discovery.alpha), len(set(discovery.group))) == (1, group_count)


def test_errors_as_large_as_the_spread_are_deconvolved():
    rng, spreads = np.random.default_rng(4), np.array([[1, 0.5], [0.7, 1.2]])
    truth = rng.integers(2, size=6000)
    error = spreads[truth] * rng.uniform(0.7, 1.3, (6000, 2))
    real = 8 * truth[:, None] + np.hypot(spreads[truth], error) * rng.normal(size=(6000, 2))
    discovery = search_rows(Observations(real, error[:, :, None] ** 2 * np.eye(2))).discovery
    fitted = np.sqrt(get_diagonals(discovery.components.covariance)) * discovery.standardiser.standard_deviation
    np.testing.assert_allclose(fitted[discovery.components.mean[:, 0].argsort()], spreads, rtol=0.1)


@pytest.mark.parametrize("step", [1, 2])
def test_rounded_values_create_no_classes(step):
    real = step * np.round(np.random.default_rng(5).normal(size=(2000, 2)) * 1.5 / step)
    assert count_classes(Observations(real)) == 1


@pytest.mark.parametrize("row_count", [300, 20_000])
def test_linearly_dependent_attributes_with_missing_values(row_count):
    rng = np.random.default_rng(6)
    independent = rng.normal(size=(row_count, 2)) + 10 * rng.integers(2, size=(row_count, 1))
    real = independent @ [[1, 0, 1], [0, 1, 1]]
    real[rng.random(real.shape) < 0.05] = np.nan
    discovery = search_rows(rows := Observations(real)).discovery
    assert len(discovery.alpha) == 2
    # Rows with one value have the density of that attribute's marginal, although Σ is almost singular.
    mean = discovery.components.mean[:, 2] * discovery.standardiser.standard_deviation[2] + np.nanmean(real[:, 2])
    spread = np.sqrt(discovery.components.covariance[:, 2, 2]) * discovery.standardiser.standard_deviation[2]
    ln_likelihood = discovery.compute_ln_likelihood(Observations(np.array([[np.nan, np.nan, 1.0]])))
    np.testing.assert_allclose(ln_likelihood[0], stats.norm(mean, spread).logpdf(1), rtol=1e-3)
    assert np.isfinite(discovery.compute_ln_likelihood(rows)).all()


def test_bounds_are_respected():
    rows = simulate_separable_classes(6, "real", 0, 0)
    assert count_classes(rows, most=4) == 4
    assert count_classes(rows, fewest=8, most=8) == count_classes(rows, fewest=8) == 8
    assert search_rows(rows, seconds=1e-9).timed_out and not search_rows(rows, seconds=1e4).timed_out
