"""The solvers, the intervals and the sampler, on problems whose answers are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from discclass import Settings
from discclass.api.class_priors import parse_given_values
from discclass.api.fit_library import build_template_set
from discclass.execution import Executor, Progress
from discclass.library.templates import Library
from discclass.mixture.fit.class_fractions import refit_alpha
from discclass.mixture.fit.stages import MixtureFit
from discclass.mixture.fit.training import TrainingRows, split_into_parts
from discclass.mixture.fit.weights.gibbs import compute_diagnostics
from discclass.photometry import PhotometryBatch
from tests.helpers import build_toy_library


def draw_rows(library, weights, count, sigma, rng):
    flux = library.flux[rng.choice(len(library), count, p=weights)]
    return PhotometryBatch(flux + sigma * rng.normal(size=flux.shape), np.full(flux.shape, float(sigma) ** 2))


def fit_plain(library, rows, memory=2**31, seed=0, **settings):
    training, settings = TrainingRows(split_into_parts(rows), len(rows), rows, rows[:0]), Settings.plain(**settings)
    fit = MixtureFit(
        build_template_set(library, len(library)), training, settings, Executor(), Progress().track_task, memory, seed
    )
    return fit.run(parse_given_values(settings, library), [])


def compute_ln_matrix(library, rows):
    return stats.norm(library.flux, np.sqrt(rows.variance)[:, None]).logpdf(rows.flux[:, None]).sum(2)


def simulate_problem(seed=0, templates=12, count=2000, sigma=250):
    rng = np.random.default_rng(seed)
    library, weights = build_toy_library(rng, templates), rng.dirichlet(np.ones(templates))
    return library, draw_rows(library, weights, count, sigma, rng), weights


@pytest.mark.parametrize(("templates", "sigma"), [(3, 1), (12, 250), (300, 250), (300, 20), (60, 5000)])
def test_newton_proves_the_maximum(templates, sigma):
    library, rows, _ = simulate_problem(1, templates, sigma=sigma)
    result, ln_l = fit_plain(library, rows), compute_ln_matrix(library, rows)
    ln_p = special.logsumexp(ln_l, 1, result.model.weights)
    assert result.report["converged"] and result.report["bound"] <= 0.01
    assert result.report["ln_likelihood"] == pytest.approx(ln_p.sum(), abs=0.05)
    assert len(rows) * np.log(np.exp(ln_l - ln_p[:, None]).mean(0).max()) < 0.1


def test_known_class_relevances_are_recovered():
    library, rows, weights = simulate_problem(count=20_000)
    mixture = fit_plain(library, rows).model
    np.testing.assert_allclose(mixture.alpha, mixture.sum_by_class(weights), atol=0.02)


@pytest.mark.parametrize("given", [{}, {"alpha": "a=0.2,b=0.3,c=0.5"}, {"relevances": "equal"}])
def test_both_optimisers_reach_the_same_maximum(given):
    library, rows, _ = simulate_problem(sigma=120)
    newton, softmax = fit_plain(library, rows, **given), fit_plain(library, rows, optimizer="softmax", **given)
    assert softmax.report["ln_likelihood"] == pytest.approx(newton.report["ln_likelihood"], abs=0.02)
    assert softmax.report["bound"] < 0.1
    np.testing.assert_allclose(softmax.model.weights, newton.model.weights, atol=2e-3)


def test_given_relevances_are_kept():
    library, rows, weights = simulate_problem()
    np.testing.assert_allclose(fit_plain(library, rows, alpha="a=2,b=3,c=5").model.alpha, [0.2, 0.3, 0.5])
    np.testing.assert_allclose(fit_plain(library, rows, relevances="equal").model.beta, 0.25)
    mixture = fit_plain(replace(library, weight=weights), rows, relevances="library").model
    np.testing.assert_allclose(mixture.beta, mixture.split_weights(weights)[1])


def test_a_matrix_too_large_to_hold_gives_the_same_maximum():
    library, rows, _ = simulate_problem()
    np.testing.assert_allclose(
        fit_plain(library, rows, memory=1000).model.weights, fit_plain(library, rows).model.weights, atol=1e-6
    )


@pytest.mark.parametrize(
    ("family", "distribution"), [("gamma", stats.gamma(4, scale=0.5)), ("lognormal", stats.lognorm(0.4, scale=2))]
)
def test_an_amplitude_prior_is_inferred(family, distribution):
    rng = np.random.default_rng(3)
    library = build_toy_library(rng, 3)
    flux = library.flux[rng.integers(3, size=3000)] * distribution.rvs((3000, 1), random_state=rng)
    prior = fit_plain(
        library, PhotometryBatch(flux + 20 * rng.normal(size=flux.shape), np.full(flux.shape, 400.0)), amplitude=family
    ).model.amplitude[0]
    np.testing.assert_allclose(list(vars(prior).values()), [4, 0.5] if family == "gamma" else [2, 0.4], rtol=0.12)


def test_tolerances_and_offsets_are_inferred():
    rng = np.random.default_rng(4)
    library, tolerance, offset = (
        build_toy_library(rng, 3),
        np.array([0.02, 0.04, 0.06, 0.03]),
        np.array([0.08, 0, -0.05, 0]),
    )
    flux = library.flux[rng.integers(3, size=6000)] * np.exp(offset + tolerance * rng.normal(size=(6000, 4)))
    mixture = fit_plain(library, PhotometryBatch(flux, np.ones_like(flux)), tolerance="fit", offsets=0.1).model
    np.testing.assert_allclose(mixture.tolerance, [tolerance] * 3, rtol=0.1)
    np.testing.assert_allclose(np.log(mixture.flux / library.flux), [offset] * 3, atol=0.01)


def test_the_sampler_matches_brute_force():
    library = Library.from_columns(
        ["x"], np.array(["a", "a", "b"]), np.array(list("123")), np.array([[0.0], [1.5], [3.0]])
    )
    rows = draw_rows(library, [0.4, 0.2, 0.4], 40, 1, np.random.default_rng(5))
    alpha, beta = (axis.ravel() for axis in np.meshgrid(*[np.arange(0.0025, 1, 0.005)] * 2))
    weights = np.array([alpha * beta, alpha * (1 - beta), 1 - alpha])
    posterior = special.softmax(
        np.log(np.exp(compute_ln_matrix(library, rows)) @ weights).sum(0) + stats.beta(2, 2).logpdf(beta)
    )
    # One run has a Monte Carlo error of about 0.01.
    results = [fit_plain(library, rows, seed=seed, marginalize=True, concentration=2) for seed in range(4)]
    mean_weights = np.mean([result.model.weights for result in results], 0)
    np.testing.assert_allclose(mean_weights, weights @ posterior, atol=0.015)
    interval = np.mean([result.intervals.alpha[:, 0] for result in results], 0)
    order = alpha.argsort()
    np.testing.assert_allclose(
        interval, np.interp([0.1587, 0.8413], posterior[order].cumsum(), alpha[order]), atol=0.02
    )


def measure_coverage(marginalize, catalogues):
    """How often the 68% interval on α holds the truth, where α and β are drawn from the prior."""
    rng = np.random.default_rng(6)
    library = build_toy_library(rng, 12)
    library.flux[6:] = library.flux[:6] * rng.normal(1, 0.01, (6, 4))  # near-duplicates
    hits = []
    for _ in range(catalogues):
        alpha, beta = rng.dirichlet(np.ones(3)), rng.dirichlet(np.full(4, 2), 3).T.ravel()
        rows = draw_rows(library, np.tile(alpha, 4) * beta, 300, 300, rng)
        low, high = fit_plain(library, rows, concentration=2, marginalize=marginalize).intervals.alpha
        hits.append((low < alpha) & (alpha < high))
    return np.mean(hits)


@pytest.mark.parametrize("marginalize", [False, True])
def test_intervals_cover_the_truth(marginalize):
    assert 0.58 <= measure_coverage(marginalize, 24 if marginalize else 50) <= 0.78


def test_diagnostics_know_mixed_chains_from_stuck_ones():
    rng = np.random.default_rng(7)
    independent, walk = rng.normal(size=(4, 400)), rng.normal(size=(4, 400)).cumsum(1)
    r_hat, effective = compute_diagnostics(np.stack([independent, walk], axis=2))
    assert r_hat[0] < 1.01 < 1.2 < r_hat[1]
    assert effective[0] > 1200 > 50 > effective[1]


def test_refitted_alpha_is_shrunk_toward_the_model():
    certain = np.log(np.repeat([[1, 1e-9], [1e-9, 1]], [900, 100], axis=0))
    assert refit_alpha(certain, np.array([0.5, 0.5]))[0] == pytest.approx(910 / 1020, abs=1e-4)
    assert refit_alpha(certain[:1], np.array([0.5, 0.5]))[0] == pytest.approx(11 / 21, abs=1e-4)
