"""Every amplitude integrator against the slow reference."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import integrate, special

from discclass.mixture.background import Background
from discclass.mixture.posterior import compute_class_posterior
from discclass.mixture.priors import Gamma, LogNormal
from discclass.photometry import PhotometryBatch, is_positive_definite
from tests import reference
from tests.mixture.builders import build_basis_prior, build_model, compute_ln_likelihood, draw_noisy_rows

BASIS = build_basis_prior(-3, 0.74, -0.8 * np.arange(22) + np.sin(np.arange(22)))
RISING_BASIS = replace(BASIS, mix=BASIS.mix[:, ::-1])
BEST_AMPLITUDES = [-5, -2, 0, 1, 3.4, 4.5, 5.5, 8, 12, 17, 40, 1000, 100_000]
PRIORS = [
    *(Gamma(*parameters) for parameters in [(0.3, 50), (0.05, 1e5), (1, 3), (2, 1e4), (2, 0.01), (11, 1), (12, 0.1)]),
    *(Gamma(*parameters) for parameters in [(900, 0.005), (1e5, 0.01), (0.1, 1e20)]),
    *(LogNormal(*parameters) for parameters in [(30, 2), (10, 0.31), (10, 0.3), (4, 0.02), (1000, 1e-4), (0.05, 0.7)]),
    BASIS,
]


def build_single_template_case(prior, dof, band_count, chi2, best_amplitudes):
    """The amplitude has an error of 1, so `best_amplitudes` are in σ."""
    template = np.full(band_count, band_count**-0.5)
    residual = np.r_[1, -1, np.zeros(band_count)][:band_count] * (chi2 / 2) ** 0.5
    flux = np.outer(best_amplitudes, template) + residual
    return build_model([template], prior=prior, dof=dof), PhotometryBatch(flux, np.ones(flux.shape))


def build_steep_case(dof, band_count, chi2, spacing, ln_mix, best_amplitudes):
    prior = build_basis_prior(np.log(20 * band_count**-0.5), spacing, ln_mix)
    return build_single_template_case(prior, dof, band_count, chi2, best_amplitudes)


def build_random_prior_case(seed, dof):
    rng = np.random.default_rng([seed, int(min(dof, 99))])
    mean, width = 10 ** rng.uniform(-4, 4), 10 ** rng.uniform(-3, 0.5)
    prior = Gamma(width**-2, mean * width**2) if seed % 2 else LogNormal(mean, width)
    best = np.r_[rng.uniform(-5, 10, 2), 10 ** rng.uniform(1, 5, 4), mean + rng.normal(0, 1 + width * mean, 2)]
    return build_single_template_case(prior, dof, 4, 0, best.clip(-5, 1e5))


def build_noise_case(prior, dof, is_correlated, template_noise, signal_to_noise):
    """Templates of one colour in two classes, with tolerances, error scales and missing bands."""
    rng, flux = np.random.default_rng(2), np.outer([1, 1.1, 0.8, 1.3], [100, 300, 500, 700])
    noise = {"tolerance": rng.uniform(0, 0.05, (2, 4)), "error_scale": rng.uniform(1, 2, 4)}
    model = build_model(flux, [0, 1, 0, 1], prior, dof, error=template_noise * flux * rng.random(flux.shape), **noise)
    return model, draw_noisy_rows(rng, flux, signal_to_noise, 3, is_correlated)


def build_unit_case(prior, unit):
    rng = np.random.default_rng(3)
    flux = np.outer(rng.lognormal(0, 2, 3), rng.lognormal(0, 0.5, 5))
    return build_model(flux / unit, prior=prior, dof=4), draw_noisy_rows(rng, 10 * flux, 10, 5)


def build_wide_range_case(prior, signal_to_noise):
    rng, template = np.random.default_rng(4), np.array([1.0, 2, 3, 2, 1])
    rows = draw_noisy_rows(rng, np.outer(np.geomspace(1e-30, 1e30, 21), template), signal_to_noise, 12)
    return build_model([template], prior=prior, dof=4), rows


def build_crowd_case():
    """One template fits, and many poor ones together matter as much."""
    rng, best = np.random.default_rng(10), np.full(5, 1000.0)
    crowd = best * [1.09, 0.91, 1.09, 0.91, 1] * rng.lognormal(0, 0.002, (90, 5))
    rows = PhotometryBatch(np.tile(best, (2, 1)), np.c_[[200.0, 1500]] * np.ones(5))
    return build_model(np.vstack([best, crowd]), prior=LogNormal(1, 0.02), dof=4), rows


def build_tiny_weight_case(beta):
    """A template of almost no weight is the only one that fits."""
    flux = np.array([np.full(20, 1000.0), np.linspace(300, 2000, 20)])
    rows = PhotometryBatch(np.outer([0.9, 1, 1.3], flux[0]), np.ones((3, 20)))
    return build_model(flux, prior=LogNormal(1, 0.06), dof=4, beta=np.array([beta, 1])), rows


STEEP_CASES = {
    "before the first function": (4, 5, 0, 0.74, [0, -1, -2, -3], [4, 6, 10, 15]),
    "past the last function": (4, 5, 0, 0.74, [-3, -2, -1, 0], [200, 300, 500]),
    "a faint row whose tail meets the prior": (2, 1, 0, 0.74, [-9, -9, -9, 0], [1, 2, 3.4]),
    "a sharp peak with a heavy tail": (2, 1, 0, 0.37, [0, -9, -9, -9], [15, 21, 30, 45]),
    "a peak broadened by a bad fit": (10, 5, 800, 0.37, [0, -2, -4, -6, -6], [66, 72, 80]),
    "a tail that reaches back to the prior": (4, 2, 0, 0.37, [-3, -2, -1, 0], [150, 200, 300, 1e3, 1e5]),
    "far below the prior": (4, 5, 0, 0.37, [0, -1, -2, -3], [-2, 1, 3, 4, 6]),
    "below the prior, with Gaussian noise": (np.inf, 5, 0, 0.37, [0, -1, -2, -3], [2.5, 4, 6]),
    "where a function ends": (np.inf, 5, 3, 0.37, [0, -19, -19, -19, -19], [66, 69, 70, 71]),
    "Cauchy noise": (1, 1, 0, 0.37, [0, -2, -4, -6], [45, 60, 70, 110]),
    "a faint row that fits very badly": (4, 5, 980, 0.74, [-12, -9, -6, -3, 0], [-1, 2.8]),
}
FOOT_OF_THE_PRIOR = build_basis_prior(np.log(30**-0.5) - 1, 0.74, [-20, -20, -20, -20, -7.7, -0.8, -0.6])
CASES = {
    **{
        f"{prior if prior is not BASIS else 'basis'}, dof {dof}": (
            build_single_template_case,
            prior,
            dof,
            4,
            2.25,
            BEST_AMPLITUDES,
        )
        for prior in PRIORS
        for dof in (math.inf, 4)
    },
    **{
        f"{name}, {band_count} bands, chi2 {chi2}": (
            build_single_template_case,
            prior,
            4,
            band_count,
            chi2,
            [2, 3.6, 5, 10, 20, 38, 50],
        )
        for band_count, chi2 in [(1, 0), (2, 1), (5, 15), (5, 50), (30, 0), (30, 100), (200, 4)]
        for name, prior in {
            "falling": BASIS,
            "rising": RISING_BASIS,
            "gamma": Gamma(11, 1),
            "narrow": LogNormal(10, 0.05),
        }.items()
    },
    **{name: (build_steep_case, *arguments) for name, arguments in STEEP_CASES.items()},
    "at the foot of the prior": (build_single_template_case, FOOT_OF_THE_PRIOR, 4, 30, 0.32, [0.3, 1, 2]),
    "the negative of the template": (build_single_template_case, Gamma(40, 0.025), 4, 3, 0, [-1, -30, -1000]),
    **{
        f"random prior {seed}, dof {dof}": (build_random_prior_case, seed, dof)
        for seed in range(6)
        for dof in (math.inf, 4, 30)
    },
    **{
        f"{name}, dof {dof}, correlated {is_correlated}, template noise {noise}, S/N {ratio}": (
            build_noise_case,
            prior,
            dof,
            is_correlated,
            noise,
            ratio,
        )
        for name, prior, ratio in [
            ("fixed", None, 30),
            ("log-normal", LogNormal(1, 1), 30),
            ("basis", BASIS, 1),
            ("basis", BASIS, 1000),
        ]
        for dof in (math.inf, 4)
        for is_correlated in (False, True)
        for noise in (0, 0.05)
    },
    **{f"gamma in a unit of {unit}": (build_unit_case, Gamma(2, 5 * unit), unit) for unit in (1e-30, 1e30)},
    **{
        f"narrow prior in a unit of {unit}": (build_unit_case, LogNormal(10 * unit, 0.1), unit)
        for unit in (1e-30, 1e30)
    },
    **{f"fluxes over 60 decades, S/N {ratio}": (build_wide_range_case, Gamma(0.1, 1e6), ratio) for ratio in (0.5, 100)},
    "a crowd of poor templates": (build_crowd_case,),
    **{f"a weight of {beta}": (build_tiny_weight_case, beta) for beta in (1e-36, 1e-70)},
}
# Each of these limits of the selection sends the rows that it can to one integrator.
ROUTES = {
    "as selected": {},
    "shifted basis": {"MAX_SHARED_SCATTER": -1},
    "shared nodes": {"MAX_SHARED_WIDTH": 0, "MIN_NODE_WIDTH": 0},
    "each pair": {"MAX_SHARED_WIDTH": 0, "MIN_LN_NODE_INTEGRAL": np.inf},
}


@pytest.mark.parametrize("name", CASES)
def test_every_integrator_matches_the_reference(name, monkeypatch):
    build_case, *arguments = CASES[name]
    model, rows = build_case(*arguments)
    expected = reference.compute_ln_likelihood(model, rows)
    for route, limits in ROUTES.items():
        for limit, value in limits.items():
            monkeypatch.setattr(f"discclass.mixture.likelihood.selection.{limit}", value)
        np.testing.assert_allclose(compute_ln_likelihood(model, rows), expected, atol=0.01, rtol=1e-6, err_msg=route)


@pytest.mark.parametrize("signal_to_noise", [0.1, 3, 20, 1000, 100_000])
@pytest.mark.parametrize("is_correlated", [False, True])
@pytest.mark.parametrize("unit", [1, 1e-29])
def test_plain_likelihoods_and_posteriors_match_scipy(signal_to_noise, is_correlated, unit):
    rng = np.random.default_rng(1)
    # Templates a few σ apart, so that the posteriors are neither 0 nor 1.
    flux = unit * np.array([100, 300, 500, 700, 600]) * rng.lognormal(0, min(1 / signal_to_noise, 0.5), (9, 5))
    model = build_model(flux, np.arange(9) % 3, beta=np.repeat([0.6, 0.4, 0], 3))
    rows = draw_noisy_rows(rng, flux, signal_to_noise, 6, is_correlated)
    expected = reference.compute_ln_likelihood(model, rows)
    for skips_zero_weights in (False, True):
        actual = compute_ln_likelihood(model, rows, skips_zero_weights=skips_zero_weights)
        np.testing.assert_allclose(actual, expected, atol=1e-3)
        np.testing.assert_allclose(
            compute_class_posterior(actual, model.alpha)[0].T, special.softmax(expected, 1), atol=1e-3
        )


@pytest.mark.parametrize("prior", [None, BASIS])
@pytest.mark.parametrize("signal_to_noise", [10, 45])
def test_bands_that_are_almost_wholly_correlated(prior, signal_to_noise):
    rng = np.random.default_rng(3)
    model = build_model(1000 * rng.lognormal(0, 0.03 / signal_to_noise, (4, 5)), np.arange(4) % 2, prior)
    covariance = (1000 / signal_to_noise) ** 2 * (0.999 + 0.001 * np.eye(5))
    flux = rng.multivariate_normal(model.flux[0], covariance, 4)
    rows = PhotometryBatch(flux, np.tile(np.diag(covariance), (4, 1)), np.tile(covariance, (4, 1, 1)))
    expected = reference.compute_ln_likelihood(model, rows)
    np.testing.assert_allclose(compute_ln_likelihood(model, rows), expected, atol=0.04 if prior else 1e-3)


@pytest.mark.parametrize("dof", [1e4, 1e7, 1e12])
def test_a_t_of_very_many_degrees_of_freedom_is_a_gaussian(dof):
    rng = np.random.default_rng(5)
    flux, classes = 1000 * rng.lognormal(0, 0.05, (6, 5)), np.arange(6) % 2
    rows = draw_noisy_rows(rng, flux, 10)
    expected = reference.compute_ln_likelihood(build_model(flux, classes), rows)
    np.testing.assert_allclose(compute_ln_likelihood(build_model(flux, classes, dof=dof), rows), expected, atol=0.01)


def test_a_likelihood_that_underflows_everywhere_keeps_its_logarithm():
    model, rows = build_model([[1, 1], [2, 2]], [0, 1]), PhotometryBatch(np.full((1, 2), 1e4), np.full((1, 2), 1e-4))
    np.testing.assert_allclose(
        compute_ln_likelihood(model, rows), reference.compute_ln_likelihood(model, rows), rtol=1e-9
    )


@pytest.mark.parametrize("prior", [BASIS, Gamma(1, 3), None])
def test_extreme_rows_and_templates_give_finite_likelihoods(prior):
    model = build_model([[1.0, 1.0, 1.0], [1e-30, 0, 1.0]], prior=prior, dof=4)
    flux = np.vstack([np.outer([1e8, 1e10, 1e12], [1, -1, 0]), [[5, 5, 0], [0, 0, 0]]])
    variance = np.ones(flux.shape)
    variance[3, 2] = np.inf
    assert np.isfinite(compute_ln_likelihood(model, PhotometryBatch(flux, variance))).all()


def test_invalid_covariance_matrices_are_detected():
    off_diagonal = np.array([[0.5, 0.5], [1.0, 1.0], [1.5, 1.5], [0.5, 0.1], [np.nan, np.nan]])
    rows = PhotometryBatch(np.ones((5, 2)), np.ones((5, 2)), off_diagonal[:, :, None] * (1 - np.eye(2)))
    assert is_positive_definite(rows).tolist() == [True] + [False] * 4


def test_the_background_is_a_density():
    background, t = Background(0.1, np.array([2.0, 3.0]), 0.8, 0.3), np.linspace(-25, 30, 400)
    flux = np.stack(np.meshgrid(2 * np.sinh(t), 2 * np.sinh(t)), -1).reshape(-1, 2)
    density = np.exp(background.compute_ln_density(PhotometryBatch(flux, np.ones(flux.shape)))).reshape(400, 400)
    total = integrate.trapezoid(integrate.trapezoid(density * 4 * np.outer(np.cosh(t), np.cosh(t)), t), t)
    assert total == pytest.approx(1, abs=1e-3)
