"""P(class | brightness), centred on the sky's counts.

The fraction of class k at brightness u is proportional to n_k(u) exp(θ_k(u)), where n_k is its surface density and
θ_k a Gaussian process: a normalisation, a slope and a smooth term. The rows of each magnitude count as no more than
a fixed number, as in a power posterior. Decisive rows, as in a selected sample, then still override the counts, while
a small misfit of the templates cannot, however often it is repeated.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from discclass.numerics import Array, normalise
from discclass.photometry import LN_FLUX_PER_MAG

MAX_ROWS_PER_MAG = 40.0
# Prior widths of θ: its normalisation, its slope for each magnitude, and its smooth term.
EXTRAGALACTIC_WIDTHS = (0.5, 0.1, 0.2)
GALACTIC_WIDTHS = (1.0, 0.1, 0.2)  # the density of stars varies a hundredfold over the sky
UNKNOWN_WIDTHS = (2.0, 0.5, 1.0)
SMOOTH_LENGTH = 1.5  # mag
# The normalisation follows a Student t, which yields to rows that contradict it. The other terms widen with it.
NORMALISATION_DOF = 3.0
UNKNOWN_CLASS_SHARE = 0.03  # of the known classes' counts
NEWTON_SWEEPS = 40
# Without sky counts, each class's brightness distribution is drawn this far toward the catalogue's.
BRIGHTNESS_SHRINKAGE = 0.1
# Refitting α to a tile: the most that its rows count as; and without sky counts, what the model's α counts as.
MAX_REFIT_ROWS, REFIT_PRIOR_ROWS = 200.0, 20.0


@dataclass(frozen=True)
class FractionPrior:
    ln_counts: Array  # (classes, functions): ln n_k
    widths: Array  # (classes, 3)
    magnitudes: Array  # (functions,): relative to any origin
    max_rows: float  # for each function

    @classmethod
    def from_sky_counts(cls, counts: Array, is_extragalactic: Array, ln_brightness: Array) -> Self:
        """`counts` is (classes, functions), NaN for a class whose counts are not known."""
        is_known = np.isfinite(counts).all(1)
        total = counts[is_known].sum(0) + 1e-300
        shares = np.where(is_known[:, None], counts / total + 1e-5, UNKNOWN_CLASS_SHARE)
        widths = np.where(is_extragalactic[:, None], EXTRAGALACTIC_WIDTHS, GALACTIC_WIDTHS)
        magnitudes = -ln_brightness / LN_FLUX_PER_MAG
        max_rows = MAX_ROWS_PER_MAG * (magnitudes[0] - magnitudes[1])
        return cls(np.log(shares), np.where(is_known[:, None], widths, UNKNOWN_WIDTHS), magnitudes, max_rows)

    def compute_fractions(self, theta: Array | float = 0.0) -> Array:
        ln_fractions = self.ln_counts + theta
        return normalise(np.exp(ln_fractions - ln_fractions.max(0)), 0)

    def maximise(self, population: Array, theta: Array) -> Array:
        """Return the most probable θ for the (classes, functions) rows of `population`, starting from `theta`."""
        counts = population / (1 + population.sum(0) / self.max_rows)
        totals, theta = counts.sum(0), theta.copy()
        offset = self.magnitudes - normalise(totals + 1e-9) @ self.magnitudes
        smooth = np.exp(-0.5 * ((offset[:, None] - offset) / SMOOTH_LENGTH) ** 2)
        kernels = np.array([np.ones_like(smooth), np.outer(offset, offset), smooth])
        for _ in range(NEWTON_SWEEPS):
            for index, widths in enumerate(self.widths):
                # A Student t is a Gaussian whose variance grows with the deviation.
                deviation = normalise(totals + 1e-9) @ theta[index] / widths[0]
                inflation = (NORMALISATION_DOF + deviation**2) / (NORMALISATION_DOF + 1)
                covariance = np.tensordot(inflation * widths**2, kernels, 1)
                # One Newton step on a class: θ = K (1 + H K)⁻¹ (H θ + g).
                fraction = self.compute_fractions(theta)[index]
                curvature, gradient = totals * fraction * (1 - fraction), counts[index] - totals * fraction
                system = np.eye(len(totals)) + curvature[:, None] * covariance
                step = covariance @ np.linalg.solve(system, curvature * theta[index] + gradient) - theta[index]
                theta[index] += step / max(1, np.abs(step[totals > 0.01 * totals.max()]).max(initial=0))
        return theta


def estimate_joint_without_counts(population: Array, learn_magnitudes: bool) -> Array:
    """Return P(class, brightness) as (classes, functions), from the rows of each class at each brightness."""
    overall = normalise(population.sum(0) + 1e-3)
    own_share = 1 - BRIGHTNESS_SHRINKAGE if learn_magnitudes else 0
    distributions = own_share * normalise(population + overall, 1) + (1 - own_share) * overall
    return normalise(population.sum(1, keepdims=True) + 1) * distributions


def refit_alpha(ln_likelihood: Array, alpha: Array, widths: Array | None = None) -> Array:
    """Return the α that best explains rows of (rows, classes) `ln_likelihood`, under a prior about `alpha`.

    With `widths`, one per class, the prior on ln α is that of the fit's normalisations; otherwise a Dirichlet.
    """
    if not len(ln_likelihood):
        return alpha
    likelihood, estimate = np.exp(ln_likelihood - ln_likelihood.max(1, keepdims=True)) + 1e-200, alpha
    theta = np.zeros((len(alpha), 1))
    for _ in range(2000 if widths is None else 100):
        previous, counts = estimate, estimate * (1 / (likelihood @ estimate) @ likelihood)
        if widths is None:
            estimate = normalise(counts + REFIT_PRIOR_ROWS * alpha)
        else:
            prior = FractionPrior(
                np.log(alpha + 1e-300)[:, None], np.outer(widths, [1, 0, 0]), np.zeros(1), MAX_REFIT_ROWS
            )
            theta = prior.maximise(counts[:, None], theta)
            estimate = prior.compute_fractions(theta)[:, 0] * (alpha > 0)
        if np.abs(estimate - previous).max() < (1e-8 if widths is None else 1e-4):
            break
    return estimate
