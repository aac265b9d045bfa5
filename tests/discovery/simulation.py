"""Simulated samples with known classes, for the tests and benchmarks of `discover`."""

import numpy as np

from discclass.discovery.autoclass import Bounds, run_autoclass
from discclass.discovery.observations import Observations
from tests.helpers import build_catalog

ATTRIBUTE_COUNTS = {"real": (4, 0), "discrete": (0, 12), "mixed": (3, 4)}


def search_rows(rows, group=None, **bounds):
    return run_autoclass(rows, np.zeros(rows.real.shape[1], bool), group, Bounds(**bounds))


def simulate_separable_classes(class_count, kind, missing_fraction, seed):
    """Return classes whose real attributes are about 7σ apart or more, and whose discrete ones mostly differ."""
    rng, (real_count, discrete_count) = np.random.default_rng([seed, class_count]), ATTRIBUTE_COUNTS[kind]
    truth = rng.integers(class_count, size=150 * class_count + 150)
    centres = rng.uniform(0, 30, (1, real_count))
    while len(centres) < class_count:
        centre = rng.uniform(0, 30, real_count)
        if np.linalg.norm(centres - centre, axis=1).min() > 7 or not real_count:
            centres = np.vstack([centres, centre])
    deviates = rng.normal(size=(len(truth), real_count))
    real = centres[truth] + deviates * rng.uniform(0.6, 1.2, (class_count, real_count))[truth]
    mode = rng.integers(4, size=(class_count, discrete_count))[truth]
    discrete = np.where(rng.random(mode.shape) < 0.85, mode, rng.integers(4, size=mode.shape)).astype(str)
    real[rng.random(real.shape) < missing_fraction] = np.nan
    discrete[rng.random(discrete.shape) < missing_fraction] = ""
    return Observations(real, None, tuple(discrete.T))


def simulate_many_bands(row_count, band_count, class_count):
    """Return a catalogue of smooth spectra at a signal-to-noise near 30 a band, its bands, and each row's class."""
    rng, bands = np.random.default_rng(0), [f"b{number}" for number in range(band_count)]
    truth = rng.integers(class_count, size=row_count)
    coefficients = rng.normal(0, 0.4, (class_count, 7))[truth] + rng.normal(0, 0.05, (row_count, 7))
    shapes = np.exp(np.polynomial.chebyshev.chebval(np.linspace(-1, 1, band_count), coefficients.T))
    flux = 1000 * shapes * rng.lognormal(0, 0.8, (row_count, 1))
    error = np.hypot(33 * rng.uniform(0.7, 1.4, flux.shape), 0.01 * flux)
    return build_catalog(bands, flux + error * rng.normal(size=flux.shape), error), bands, truth
