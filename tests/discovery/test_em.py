"""The E step and the evidence, against slow references."""

import itertools
import math

import numpy as np
import pytest
from scipy import special, stats

from discclass.discovery import deconvolution, em
from discclass.discovery.blocks import create_blocks
from discclass.discovery.components import Components
from discclass.discovery.em import EMSolver
from discclass.discovery.observations import StandardisedRows
from discclass.discovery.prior import Prior
from discclass.discovery.search import SplitMergeSearch


def make_rows(real, noise=None, one_hot=None):
    one_hot = np.zeros((len(real), 0)) if one_hot is None else one_hot
    return StandardisedRows(real, noise, one_hot, np.full(len(real), -1), np.ones(len(real)))


def draw_covariances(rng, count, size, is_diagonal):
    root = rng.normal(size=(count, size, size))
    return (root @ root.mT / size + 0.1 * np.eye(size)) * (np.eye(size) if is_diagonal else 1)


def condition_on_row(mean, covariance, values, noise):
    """Return the ln density of one row, and the mean and second moment of its true values."""
    observed = np.isfinite(values)
    total, residual = (covariance + noise)[np.ix_(observed, observed)], (values - mean)[observed]
    gain = covariance[:, observed] @ np.linalg.inv(total)
    true_mean = mean + gain @ residual
    ln_density = stats.multivariate_normal(cov=total).logpdf(residual) if observed.any() else 0
    return ln_density, true_mean, covariance - gain @ covariance[observed] + np.outer(true_mean, true_mean)


@pytest.mark.parametrize(
    ("size", "is_diagonal", "noise_kind", "missing_fraction", "evaluator"),
    [
        (3, True, None, 0.3, "DiagonalEvaluator"),
        (3, False, None, 0, "SharedPatternEvaluator"),
        (3, False, None, "same", "SharedPatternEvaluator"),
        (3, False, None, 0.4, "ImputingEvaluator"),
        (20, False, None, 0, "ImputingEvaluator"),
        (20, False, None, 0.3, "ImputingEvaluator"),
        (12, True, "diagonal", 0.3, "DiagonalNoiseEvaluator"),
        (3, False, "full", 0, "SweepEvaluator"),
        (3, True, "full", 0.4, "SweepEvaluator"),
        (30, True, "full", 0, "CholeskyEvaluator"),
        (12, False, "diagonal", 0.3, "CholeskyEvaluator"),
    ],
)
def test_each_evaluator_matches_gaussian_conditioning(size, is_diagonal, noise_kind, missing_fraction, evaluator):
    rng, row_count = np.random.default_rng(0), 200
    real = rng.normal(size=(row_count, size))
    if missing_fraction == "same":
        real[:, 1] = np.nan
    elif missing_fraction:
        real[rng.random(real.shape) < missing_fraction] = real[0] = np.nan
    noise = draw_covariances(rng, row_count, size, noise_kind == "diagonal") * bool(noise_kind)
    mean, covariance = rng.normal(size=(2, size)), draw_covariances(rng, 2, size, is_diagonal)
    responsibility, mask = rng.uniform(0.01, 1, (2, row_count)), np.eye(size) if is_diagonal else 1
    blocks = create_blocks(make_rows(real, noise if noise_kind else None), np.arange(size) * is_diagonal)
    assert sorted(np.concatenate([block.row_indices for block in blocks])) == list(range(row_count))
    assert {type(block.evaluator).__name__ for block in blocks} == {evaluator}
    for block in blocks:
        ln_density, sum_moments = block.evaluate(Components(np.ones(2), mean, covariance, np.zeros((2, 0))))
        weights = responsibility[:, block.row_indices]
        first, second = sum_moments(weights)
        for k in range(2):
            expected = [condition_on_row(mean[k], covariance[k], real[n], noise[n]) for n in block.row_indices]
            expected_density, expected_first, expected_second = map(np.array, zip(*expected, strict=True))
            np.testing.assert_allclose(ln_density[k], expected_density, atol=1e-6)
            np.testing.assert_allclose(first[k], weights[k] @ expected_first, atol=1e-6)
            np.testing.assert_allclose(second[k] * mask, np.tensordot(weights[k], expected_second, 1) * mask, atol=1e-6)


def test_sparse_em_matches_em_on_every_pair(monkeypatch):
    rng = np.random.default_rng(1)
    real = rng.normal(size=(5, 10))[rng.integers(5, size=300)] + 0.6 * rng.normal(size=(300, 10))
    rows = make_rows(real, 0.1 * draw_covariances(rng, 300, 10, False))
    prior = Prior.from_category_counts(np.zeros(10, int), np.zeros(0), np.zeros(0, int))

    def fit_five_components():
        search = SplitMergeSearch(EMSolver(rows, prior), 5, 5, np.random.default_rng(0))
        return search.fit_components(prior, search.initialise().moments)

    sparse = fit_five_components()
    monkeypatch.setattr(em, "MIN_CANDIDATE_RESPONSIBILITY", -1)
    monkeypatch.setattr(deconvolution, "MIN_RESPONSIBILITY", -1)
    dense = fit_five_components()
    assert sparse.ln_evidence == pytest.approx(dense.ln_evidence, abs=0.1)
    np.testing.assert_allclose(sparse.components.mean, dense.components.mean, atol=0.005)


def compute_exact_ln_marginal(real, categories, prior):
    """Return the marginal of one class, as the product of each row's predictive density given the earlier rows."""
    size, total = real.shape[1], 0.0
    mean, kappa, scale, counts = np.zeros(size), prior.kappa, np.diag(prior.scale), prior.pseudocount.copy()
    for dof, (x, category) in enumerate(zip(real, categories, strict=True), 3):
        total += stats.multivariate_t(mean, scale * (kappa + 1) / (kappa * dof), dof).logpdf(x)
        total += np.log(counts[category] / counts.sum())
        scale = scale + kappa / (kappa + 1) * np.outer(x - mean, x - mean)
        mean, kappa = (kappa * mean + x) / (kappa + 1), kappa + 1
        counts[category] += 1
    return total


@pytest.mark.parametrize(("count", "separation", "tolerance"), [(1, 3, 1e-5), (2, 3, 0.05), (2, 0.8, 1.5)])
def test_evidence_matches_exact_enumeration(count, separation, tolerance):
    rng, truth = np.random.default_rng(1), np.arange(8) % 2
    real, categories = (truth[:, None] - 0.5) * separation + 0.25 * rng.normal(size=(8, 2)), np.r_[truth[:6], 1, 0]
    one_hot = np.eye(2)[categories]
    prior = Prior.from_category_counts(np.zeros(2, int), one_hot.sum(0), np.zeros(2, int))
    solver = EMSolver(make_rows(real, one_hot=one_hot), prior)
    standard = Components(np.ones(count), np.zeros((count, 2)), np.tile(np.eye(2), (count, 1, 1)), np.ones((count, 2)))
    state = solver.run_em(prior, solver.compute_moments(standard, np.eye(count)[truth % count].T))
    terms = [
        sum(
            compute_exact_ln_marginal(real[members], categories[members], state.prior) + math.lgamma(members.sum() + 1)
            for members in np.arange(count)[:, None] == assignment
        )
        for assignment in itertools.product(range(count), repeat=8)
    ]
    expected = special.logsumexp(terms) + math.lgamma(count) - math.lgamma(8 + count)
    assert state.ln_evidence == pytest.approx(expected, abs=tolerance)
