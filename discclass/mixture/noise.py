"""The noise model: equation 1, with the tolerance of footnote 3 and optional heavy tails."""

import math
from dataclasses import dataclass

import numpy as np

from discclass.numerics import Array

# Above this ν, float32 rounding of a Student t exceeds its difference from a Gaussian.
GAUSSIAN_DOF = 1e5
# Density ratios are raised to at least exp of this, because subnormal float32 arithmetic is slow.
MIN_LN_RATIO = -40.0


@dataclass(frozen=True)
class NoiseModel:
    """A multivariate Student t with ν = `dof`, or a Gaussian where ν exceeds GAUSSIAN_DOF.

    In d dimensions the density is exp(ln_norm(d) + ln_shape(M, d)) / √|V|, with the misfit M = χ² + `misfit_offset`.
    Integrating out a free amplitude leaves the same family in d − 1 dimensions.
    """

    dof: float = math.inf

    @property
    def has_heavy_tails(self) -> bool:
        return self.dof <= GAUSSIAN_DOF

    @property
    def misfit_offset(self) -> float:
        """The misfit of a perfect fit."""
        return self.dof if self.has_heavy_tails else 1.0

    def compute_ln_norm(self, dimension_count: Array) -> Array:
        """Return ln(Γ((ν + d) / 2) ν^(ν/2) / (Γ(ν / 2) π^(d/2))), or its Gaussian equivalent."""
        if not self.has_heavy_tails:
            return 0.5 - 0.5 * dimension_count * math.log(2 * math.pi)
        counts = np.asarray(dimension_count, int)
        ln_gamma = np.array([math.lgamma((self.dof + count) / 2) for count in range(counts.max(initial=0) + 1)])
        return ln_gamma[counts] - ln_gamma[0] + 0.5 * (self.dof * math.log(self.dof) - counts * math.log(math.pi))

    def compute_ln_shape(self, misfit: Array, dimension_count: Array) -> Array:
        """Return −(ν + d) / 2 · ln M, or −M / 2 for a Gaussian."""
        return -0.5 * (self.dof + dimension_count) * np.log(misfit) if self.has_heavy_tails else -0.5 * misfit

    def compute_shape_ratio(self, misfit: Array, min_misfit: Array, dimension_count: Array) -> Array:
        """Return shape(misfit) / shape(min_misfit) as float32, for arrays whose last axis is the rows."""
        # With two bounds, clip is several times as fast as np.maximum.
        if not self.has_heavy_tails:
            exponent = (min_misfit - misfit).astype(np.float32, copy=False)
            exponent *= np.float32(0.5)
        else:
            ratio = (min_misfit / misfit).astype(np.float32, copy=False)
            power = 0.5 * (self.dof + dimension_count.astype(np.float32, copy=False))
            if power[0] in (4, 4.5) and power.min() == power.max():
                # The default ν with five bands: squaring costs a quarter of a logarithm and an exponential.
                ratio.clip(math.exp(MIN_LN_RATIO / power[0]), np.inf, out=ratio)
                root = np.sqrt(ratio) if power[0] == 4.5 else None
                np.square(np.square(ratio, out=ratio), out=ratio)
                return ratio if root is None else np.multiply(ratio, root, out=ratio)
            exponent = np.log(ratio.clip(1e-37, np.inf, out=ratio), out=ratio)
            exponent *= power
        return np.exp(exponent.clip(MIN_LN_RATIO, np.inf, out=exponent), out=exponent)

    def compute_misfit_at_ratio(self, ratio: Array, misfit: Array, dimension_count: Array) -> Array:
        """Return the misfit at which the shape has fallen to `ratio` times its value at `misfit`."""
        if self.has_heavy_tails:
            return misfit * ratio ** (-2 / (self.dof + dimension_count))
        return misfit - 2 * np.log(ratio)

    def compute_variance_factor(self, misfit: Array, band_count: Array) -> Array:
        """Return A times the variance of the amplitude about its best value: M / (ν + d − 3), or 1."""
        return misfit / np.maximum(self.dof + band_count - 3, 1) if self.has_heavy_tails else np.ones_like(misfit)

    def compute_ln_peak_width(self, misfit: Array, band_count: Array) -> Array:
        """Return ln(√A ∫ L(c) dc / L(ĉ)), the integral being over all real amplitudes c."""
        integrated, peak = (
            self.compute_ln_norm(count) + self.compute_ln_shape(misfit, count) for count in (band_count - 1, band_count)
        )
        return integrated - peak

    def compute_ln_taper(self, min_misfit: Array, dimension_count: Array) -> Array:
        """Return ln of the factor that ends the t's tail near its 99th percentile, from a class's best misfit.

        The tolerance is a fraction τ of the observed flux, which caps χ² at d / τ². Without the taper, the tail
        would explain any corrupt row better than the background does.
        """
        excess = min_misfit - self.misfit_offset - (12 * dimension_count + 10)
        return -np.maximum(excess, 0) / (2 * dimension_count + 10)
