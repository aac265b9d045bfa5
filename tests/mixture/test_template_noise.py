"""What a fit learns from templates that carry their own noise."""

from dataclasses import replace

import numpy as np
import pytest

from discclass.mixture.fit.e_step import RequiredStatistics, compute_statistics
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.priors import LogNormal
from discclass.photometry import PhotometryBatch
from tests.mixture.builders import build_model

FLUX = np.array([[100.0, 300, 500, 700, 900]])
NOISE = FLUX * [0.2, 0.1, 0.01, 0.01, 0.01]


def simulate_rows(row_count):
    rng, error = np.random.default_rng(1), np.tile(0.03 * FLUX, (row_count, 1))
    return PhotometryBatch(rng.normal(FLUX, np.hypot(error, NOISE)), error**2)


@pytest.mark.parametrize("dof", [np.inf, 4])
def test_the_flux_gradient_matches_finite_differences(dof):
    model, rows = build_model(1.05 * FLUX, error=NOISE, dof=dof), simulate_rows(20)

    def compute_sums(ln_factor):
        evaluator = LikelihoodEvaluator(replace(model, flux=model.flux * np.exp(ln_factor)))
        return compute_statistics(evaluator, RequiredStatistics(), rows)

    expected = [
        (compute_sums(step).ln_likelihood - compute_sums(-step).ln_likelihood) / 2e-3 for step in 1e-3 * np.eye(5)
    ]
    np.testing.assert_allclose(compute_sums(0).flux_gradient[0], expected, rtol=0.01)


@pytest.mark.parametrize("prior", [None, LogNormal(1, 1)])
def test_template_noise_is_not_attributed_to_the_rows(prior):
    evaluator = LikelihoodEvaluator(build_model(FLUX, error=NOISE, prior=prior))
    squares, expected = compute_statistics(evaluator, RequiredStatistics(), simulate_rows(2000)).residuals[1, :, 0]
    np.testing.assert_allclose(squares, expected, rtol=0.3)
