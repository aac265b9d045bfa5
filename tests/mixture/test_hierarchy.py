"""The default model's shortcuts on a whole library: the template hierarchy, and sharing the brightness likelihood."""

from dataclasses import replace

import numpy as np
import pytest

import discclass
from discclass.mixture.fit.e_step import RequiredStatistics, compute_statistics
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.posterior import compute_class_posterior, compute_exact_likelihoods, compute_likelihoods
from discclass.mixture.priors import Gamma, LogNormal
from discclass.photometry import PhotometryBatch
from tests import reference
from tests.mixture.builders import compute_ln_likelihood, read_sample_rows


@pytest.fixture(scope="module")
def model(sample_products):
    return discclass.load_model(sample_products / "model.fits").mixture


def keep_bands(rows, bands):
    is_kept = np.isin(np.arange(rows.flux.shape[1]), bands)
    rows = PhotometryBatch(rows.flux * is_kept, np.where(is_kept, rows.variance, np.inf))
    return rows[rows.present.any(1)]


def compute_posterior(model, ln_likelihood):
    return compute_class_posterior(ln_likelihood, model.alpha)[0]


@pytest.mark.parametrize(
    ("bands", "error_factor"), [("ugriz", 1), ("ugriz", 5), ("gri", 1), ("gi", 1), ("r", 1), ("u", 1)]
)
def test_posteriors_match_integrating_each_template(model, sample, bands, error_factor):
    model, rows = (
        replace(model, background=None),
        keep_bands(read_sample_rows(sample[:10]), ["ugriz".index(band) for band in bands]),
    )
    rows = replace(rows, variance=rows.variance * error_factor**2)
    actual, expected = compute_ln_likelihood(model, rows), reference.compute_ln_likelihood_on_grid(model, rows)
    np.testing.assert_allclose(compute_posterior(model, actual), compute_posterior(model, expected), atol=0.02)


@pytest.mark.parametrize("prior", [Gamma(0.5, 4), LogNormal(1, 1.5)], ids=str)
def test_a_broad_prior_through_the_basis_matches_the_exact_path(model, sample, prior):
    model, rows = replace(model, amplitude=(prior,) * 3, background=None), read_sample_rows(sample[:40])
    actual, expected = (compute_ln_likelihood(replace(model, is_exact=is_exact), rows) for is_exact in (False, True))
    np.testing.assert_allclose(compute_posterior(model, actual), compute_posterior(model, expected), atol=0.02)


def test_the_hierarchy_matches_evaluating_every_template_with_far_fewer_pairs(model, sample):
    rows, evaluator = read_sample_rows(sample[:1500]), LikelihoodEvaluator(model)
    actual, expected = compute_likelihoods(evaluator, rows), compute_exact_likelihoods(model, rows)
    posterior = compute_posterior(model, expected.ln_likelihood)
    assert np.quantile(np.abs(compute_posterior(model, actual.ln_likelihood) - posterior).max(0), 0.99) < 0.02
    leader = np.arange(len(rows)), posterior.argmax(0)
    is_same = actual.template[leader] == expected.template[leader]
    assert is_same.mean() > 0.8 and np.quantile(expected.ln_template[leader] - actual.ln_template[leader], 0.99) < 1
    np.testing.assert_allclose(actual.chi2[leader][is_same], expected.chi2[leader][is_same], rtol=1e-6, atol=1e-6)
    evaluation = evaluator.prepare_rows(rows)
    pair_count = sum(block.terms.values.size for index in range(3) for block in evaluation.iter_blocks(index))
    assert pair_count < 0.25 * len(rows) * len(model.beta)


def test_the_sums_of_a_fit_match_those_of_every_template(model, sample):
    rows, required = read_sample_rows(sample[:1500]), RequiredStatistics()
    actual, expected = (
        compute_statistics(LikelihoodEvaluator(model, False, flag), required, rows) for flag in (True, False)
    )
    np.testing.assert_allclose(actual.population, expected.population, rtol=0.03, atol=0.3)
    np.testing.assert_allclose(actual.residuals[:, :, :2], expected.residuals[:, :, :2], rtol=0.1, atol=1)
    assert np.abs(actual.counts - expected.counts).sum() < 0.2 * len(rows)


def test_a_row_does_not_depend_on_its_neighbours(model, sample):
    rows, evaluator = read_sample_rows(sample), LikelihoodEvaluator(model)
    alone = np.vstack([compute_likelihoods(evaluator, rows[index : index + 1]).ln_likelihood for index in range(60)])
    np.testing.assert_allclose(compute_likelihoods(evaluator, rows).ln_likelihood[:60], alone, atol=1e-3)


def test_a_diagonal_covariance_is_the_same_as_errors(model, sample):
    rows = read_sample_rows(sample[:300])
    with_covariance = compute_ln_likelihood(model, replace(rows, covariance=np.zeros((300, 5, 5))))
    np.testing.assert_allclose(with_covariance, compute_ln_likelihood(model, rows), atol=0.01)


def test_draws_equal_to_the_relevances_give_the_same_likelihood(model, sample):
    model, rows = replace(model, draws=np.tile(model.weights, (2, 1))), read_sample_rows(sample[:200])
    likelihoods = compute_likelihoods(LikelihoodEvaluator(model), rows)
    np.testing.assert_allclose(likelihoods.ln_draws[..., 1], likelihoods.ln_likelihood, atol=1e-3)


def test_a_subclass_is_the_sum_over_its_templates(sample_products, model, sample):
    library, rows = discclass.load_library(sample_products / "library.fits"), read_sample_rows(sample[:500])
    model, is_distant = replace(model, background=None), (library.classes == "galaxy") & (library.redshift > 0.4)
    likelihoods = compute_likelihoods(LikelihoodEvaluator(model), rows, is_distant[:, None])
    whole, part = (
        compute_exact_likelihoods(replace(model, beta=beta), rows).ln_likelihood[:, 1]
        for beta in (model.beta, model.beta * is_distant)
    )
    errors = (likelihoods.subclass_share[:, 0] - np.exp(part - whole)) * compute_posterior(
        model, likelihoods.ln_likelihood
    )[1]
    assert np.quantile(np.abs(errors), 0.99) < 0.02
    np.testing.assert_array_equal(likelihoods.ln_likelihood, compute_ln_likelihood(model, rows))


def test_posteriors_stay_accurate_under_priors_far_from_the_models(model, sample):
    rows, alpha = read_sample_rows(sample[:1000]), np.array([1e-3, 1e-3, 1])
    actual, expected = (
        compute_class_posterior(likelihoods.ln_likelihood, alpha)[0]
        for likelihoods in (
            compute_likelihoods(LikelihoodEvaluator(model), rows, alpha=alpha),
            compute_exact_likelihoods(model, rows),
        )
    )
    assert np.quantile(np.abs(actual - expected).max(0), 0.99) < 0.02
