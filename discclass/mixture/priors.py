"""Priors on the amplitude c of a template (section 3).

The default is a mixture of Gaussians in u, the ln brightness of c T, with weights for each template. The Gamma and
log-normal priors are on c itself, and all the templates of a class share one.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, Self

import numpy as np

from discclass.numerics import Array, normalise, safe_log
from discclass.photometry import LN_FLUX_PER_MAG

SPACING = 0.8 * LN_FLUX_PER_MAG
FINE_SPACING = 0.4 * LN_FLUX_PER_MAG  # with labels, which can trace the sharp edges of a selection
WIDTH_OVER_SPACING = 0.75
# The basis extends this far beyond the faintest and the brightest row, for other tiles.
MARGINS = (2 * LN_FLUX_PER_MAG, 4 * LN_FLUX_PER_MAG)
MAX_HALF_RANGE = 16 * LN_FLUX_PER_MAG  # about the median row, so that corrupt values do not stretch the basis
SUPPORT_WIDTHS = 4.5  # a basis function is zero this many widths from its centre
EDGE_WIDTHS = 4.0  # this many widths beyond the outer centres, a Gaussian tail takes over
TABLE_STEPS_PER_WIDTH = 64
# The trapezium rule resolves a function with a step of this many widths, and a faint row's likelihood with this step.
STEP_OVER_WIDTH, MAX_STEP = 1.2, 0.32
# A Gamma or log-normal prior wider than this in ln c is smooth enough to project onto a basis.
MIN_PROJECTED_WIDTH = 0.3
PROJECTION_SPACING, MAX_PROJECTION_RANGE = 0.16, 44.0


@dataclass(frozen=True)
class GaussianBasis:
    """Evenly spaced Gaussians φ_b(u), each lowered so that it reaches zero at SUPPORT_WIDTHS."""

    centres: Array  # (functions,)

    @classmethod
    def from_rows(cls, ln_brightness: Array, spacing: float) -> Self:
        median = np.median(ln_brightness)
        low = max(ln_brightness.min() - MARGINS[0] - median, -MAX_HALF_RANGE)
        high = min(ln_brightness.max() + MARGINS[1] - median, MAX_HALF_RANGE)
        return cls(median + spacing * np.arange(np.floor(low / spacing), np.ceil(high / spacing) + 1))

    @property
    def spacing(self) -> float:
        return float(self.centres[1] - self.centres[0])

    @property
    def width(self) -> float:
        return WIDTH_OVER_SPACING * self.spacing

    @property
    def coarsest_step(self) -> float:
        """The largest step in u for the trapezium rule."""
        return min(STEP_OVER_WIDTH * self.width, MAX_STEP)

    def build_grid(self, step: float, margin_widths: float = SUPPORT_WIDTHS + 1) -> Array:
        """Return evenly spaced values of u that cover the basis."""
        margin = margin_widths * self.width
        return np.arange(self.centres[0] - margin, self.centres[-1] + margin + step, step)

    def clip_to_interior(self, u: Array) -> Array:
        """Return u clipped to the range in which the functions are smooth Gaussians."""
        return u.clip(self.centres[0] - 2 * self.width, self.centres[-1])

    def clip_to_edges(self, u: Array) -> tuple[Array, Array]:
        """Return u clipped to the edges of the basis, and ln of the prior's decay from there to u."""
        clipped = u.clip(self.centres[0] - EDGE_WIDTHS * self.width, self.centres[-1] + EDGE_WIDTHS * self.width)
        excess = np.abs(u - clipped) / self.width
        return clipped, -excess * (EDGE_WIDTHS + excess / 2)

    def evaluate(self, u: Array, variance: Array | float = 0.0) -> Array:
        """Return φ_b(u) as (rows, functions) in float32, convolved with a Gaussian of the given `variance` in u."""
        clipped, ln_decay = self.clip_to_edges(u)
        variance, origin = np.reshape(self.width**2 + variance, (-1, 1)), self.centres.mean()
        values = np.subtract.outer((clipped - origin).astype(np.float32), (self.centres - origin).astype(np.float32))
        np.square(values, out=values)
        values *= (-0.5 / variance).astype(np.float32)
        np.exp(values.clip(-50, 0, out=values), out=values)
        values -= np.float32(math.exp(-0.5 * SUPPORT_WIDTHS**2))
        values *= (np.exp(ln_decay[:, None].clip(-30)) / np.sqrt(2 * np.pi * variance)).astype(np.float32)
        return values.clip(0, np.inf, out=values)


class AmplitudePrior(Protocol):
    """β_j p(u | j) for some templates j. Each method takes the template index of each of `pairs` pairs."""

    @property
    def width(self) -> float:
        """The scale in u of the prior's structure."""

    def compute_ln_density(self, templates: Array, u: Array) -> Array:
        """Return ln(β_j p(u | j)), for `u` of shape (points, pairs)."""

    def get_breakpoints(self, templates: Array) -> Array:
        """Return (points, pairs) values of u that divide the prior into smooth pieces."""


@dataclass(frozen=True)
class BasisPrior:
    """p(u | j) = Σ_b mix_jb φ_b(u)."""

    basis: GaussianBasis
    mix: Array  # (templates, functions); a row sums to 1 in a model, and to β_j as an AmplitudePrior

    @property
    def width(self) -> float:
        return self.basis.width

    @cached_property
    def _table(self) -> tuple[Array, Array]:
        grid = self.basis.build_grid(self.width / TABLE_STEPS_PER_WIDTH, EDGE_WIDTHS)
        return grid, self.mix @ self.basis.evaluate(grid).T

    def compute_ln_density(self, templates: Array, u: Array) -> Array:
        (grid, table), (clipped, ln_decay) = self._table, self.basis.clip_to_edges(u)
        position = (clipped - grid[0]) / (grid[1] - grid[0])
        index = position.astype(int).clip(0, len(grid) - 2)
        lower, upper = table[templates, index], table[templates, index + 1]
        return np.log(lower + (position - index) * (upper - lower) + 1e-300) + ln_decay

    def get_breakpoints(self, templates: Array) -> Array:
        grid = self.basis.build_grid(2 * self.width, 8)
        return np.broadcast_to(grid[:, None], (len(grid), len(templates)))


@dataclass(frozen=True)
class Gamma:
    """p(c) = c^(shape − 1) exp(−c / scale) / (Γ(shape) scale^shape)."""

    shape: float
    scale: float

    @classmethod
    def from_moments(cls, mean: float, mean_ln: float, variance_ln: float) -> Self:
        """Return the maximum-likelihood fit, by Minka's closed form for the shape."""
        gap = max(math.log(mean) - mean_ln, 1e-4)
        shape = (3 - gap + math.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
        return cls(shape, mean / shape)

    @property
    def width(self) -> float:
        return min(self.shape**-0.5, 1.0)

    @property
    def ln_mode(self) -> float:
        return math.log(self.shape * self.scale)

    @property
    def breakpoints(self) -> Array:
        lower = np.array([-7, -3, -1]) * self.width - np.array([20, 4, 0]) / self.shape
        return (
            self.ln_mode + np.r_[lower, np.log1p(np.array([0, 1, 3, 8]) * self.shape**-0.5), np.log1p(30 / self.shape)]
        )

    def compute_ln_density(self, ln_c: Array) -> Array:
        """Return ln of the density of ln c."""
        offset = ln_c - self.ln_mode
        ln_peak = self.shape * (math.log(self.shape) - 1) - math.lgamma(self.shape)
        return self.shape * (offset - np.expm1(np.minimum(offset, 200))) + ln_peak


@dataclass(frozen=True)
class LogNormal:
    """ln c is normal about ln `median`, with standard deviation `width`."""

    median: float
    width: float

    @classmethod
    def from_moments(cls, mean: float, mean_ln: float, variance_ln: float) -> Self:
        return cls(math.exp(mean_ln), math.sqrt(max(variance_ln, 1e-4)))

    @property
    def ln_mode(self) -> float:
        return math.log(self.median)

    @property
    def breakpoints(self) -> Array:
        return self.ln_mode + self.width * np.array([-8, -3.5, -1.5, 0, 1.5, 3.5, 8])

    def compute_ln_density(self, ln_c: Array) -> Array:
        """Return ln of the density of ln c."""
        return -0.5 * ((ln_c - self.ln_mode) / self.width) ** 2 - math.log(self.width * math.sqrt(2 * math.pi))


ClassPrior = Gamma | LogNormal
PRIOR_FAMILIES: dict[str, type[ClassPrior]] = {"gamma": Gamma, "lognormal": LogNormal}


@dataclass(frozen=True)
class ParametricPrior:
    """A class's Gamma or log-normal prior on c, as an AmplitudePrior in u = ln c + `ln_scale`."""

    distribution: ClassPrior
    ln_scale: Array  # (templates,): each template's ln brightness at c = 1
    beta: Array  # (templates,)

    @property
    def width(self) -> float:
        return self.distribution.width

    def compute_ln_density(self, templates: Array, u: Array) -> Array:
        return self.distribution.compute_ln_density(u - self.ln_scale[templates]) + safe_log(self.beta[templates])

    def get_breakpoints(self, templates: Array) -> Array:
        return self.distribution.breakpoints[:, None] + self.ln_scale[templates]

    def project_onto_basis(self) -> BasisPrior | None:
        """Return the prior as a sum of basis functions, or None if it is too narrow.

        The lowest function also carries the prior's mass below it, and the highest nothing of the mass above.
        """
        if self.width <= MIN_PROJECTED_WIDTH:
            return None
        breakpoints = self.distribution.breakpoints
        middle = float(normalise(self.beta + 1e-300) @ self.ln_scale) + self.distribution.ln_mode
        low = max(self.ln_scale.min() + breakpoints.min(), middle - 0.6 * MAX_PROJECTION_RANGE)
        high = min(self.ln_scale.max() + breakpoints.max(), middle + 0.4 * MAX_PROJECTION_RANGE)
        basis = GaussianBasis(np.arange(low, high, PROJECTION_SPACING))
        # Richardson-Lucy deconvolution, once on a fine grid of ln c, since the templates differ only by a shift.
        step = PROJECTION_SPACING / 8
        ln_c = np.arange(max(breakpoints.min(), low - self.ln_scale.max()) - 1, high - self.ln_scale.min() + 1, step)
        kernel = normalise(np.exp(-0.5 * (np.arange(-30, 31) * step / basis.width) ** 2))
        weights = density = np.exp(np.maximum(self.distribution.compute_ln_density(ln_c), -60))
        for _ in range(8):
            weights = weights * density / np.convolve(np.pad(weights, 30, "edge"), kernel, "valid")
        mix = PROJECTION_SPACING * np.exp(np.interp(basis.centres - self.ln_scale[:, None], ln_c, np.log(weights)))
        mass_above = np.cumsum(density[::-1])[::-1] * step - density * step / 2
        mix[:, 0] += np.maximum(1 - np.interp(low - PROJECTION_SPACING / 2 - self.ln_scale, ln_c, mass_above), 0)
        return BasisPrior(basis, mix * self.beta[:, None])
