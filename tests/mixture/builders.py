"""Small models and rows for the tests of the mixture."""

import numpy as np

from discclass.mixture.brightness import Brightness
from discclass.mixture.likelihood.evaluator import LikelihoodEvaluator
from discclass.mixture.model import MixtureModel
from discclass.mixture.noise import NoiseModel
from discclass.mixture.posterior import compute_likelihoods
from discclass.mixture.priors import BasisPrior, GaussianBasis
from discclass.photometry import PhotometryBatch
from tests.helpers import BANDS


def build_model(flux, classes=None, prior=None, dof=np.inf, **parts):
    """A plain model with equal relevances, unless `parts` say otherwise. `prior` applies to every template."""
    flux = np.asarray(flux, float)
    classes = np.zeros(len(flux), int) if classes is None else np.asarray(classes)
    class_count, band_count = classes.max() + 1, flux.shape[1]
    if isinstance(prior, BasisPrior):
        prior = BasisPrior(prior.basis, np.broadcast_to(prior.mix, (len(flux), prior.mix.shape[1])))
    elif prior:
        prior = (prior,) * class_count
    defaults = {
        "class_names": [f"k{index}" for index in range(class_count)],
        "error": np.zeros_like(flux),
        "alpha": np.full(class_count, 1 / class_count),
        "beta": 1 / np.bincount(classes)[classes],
        "tolerance": np.zeros((class_count, band_count)),
        "error_scale": np.ones(band_count),
        "brightness": Brightness(np.full(band_count, 1 / band_count), np.ones(band_count)),
    }
    return MixtureModel(classes=classes, flux=flux, noise=NoiseModel(dof), amplitude=prior, **defaults | parts)


def build_basis_prior(first_centre, spacing, ln_mix):
    mix = np.exp(np.atleast_2d(ln_mix))
    return BasisPrior(GaussianBasis(first_centre + spacing * np.arange(mix.shape[1])), mix / mix.sum(1, keepdims=True))


def compute_ln_likelihood(model, rows, **options):
    return compute_likelihoods(LikelihoodEvaluator(model, rows.covariance is not None, **options), rows).ln_likelihood


def draw_noisy_rows(rng, templates, signal_to_noise, row_count=12, is_correlated=False):
    """A fifth of the values are missing, though never in the first band."""
    true = templates[rng.integers(len(templates), size=row_count)]
    sigma = true * rng.uniform(0.5, 2, true.shape) / signal_to_noise
    present = rng.random(true.shape) > 0.2
    present[:, 0] = True
    covariance = None
    if is_correlated:
        root = rng.normal(size=(*true.shape, 8)) * present[..., None]
        root /= np.linalg.norm(root, axis=2, keepdims=True) + 1e-300
        covariance = root @ root.mT * sigma[:, :, None] * sigma[:, None]
    flux = (true + sigma * rng.normal(size=true.shape)) * present
    return PhotometryBatch(flux, np.where(present, sigma**2, np.inf), covariance)


def read_sample_rows(sample):
    flux, error = (np.array([sample[prefix + band] for band in BANDS], float).T for prefix in ("flux_", "flux_err_"))
    return PhotometryBatch(np.nan_to_num(flux), np.where(np.isnan(error), np.inf, error**2))
