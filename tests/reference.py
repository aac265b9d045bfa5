"""The likelihoods, slowly and obviously, from scipy.stats and scipy.integrate."""

import numpy as np
from scipy import integrate, special, stats

from discclass.mixture.priors import BasisPrior, Gamma


def build_noise_distribution(mixture, rows, row, template, amplitude=0.0):
    """The scipy distribution of a row's residuals in the bands that it has, and those bands."""
    present, x = rows.present[row], rows.flux[row]
    matrix = np.zeros((len(x), len(x))) if rows.covariance is None else rows.covariance[row].copy()
    np.fill_diagonal(matrix, np.where(present, rows.variance[row], 1))
    matrix = matrix * np.outer(mixture.error_scale, mixture.error_scale)
    matrix += np.diag(
        (mixture.tolerance[mixture.classes[template]] * x) ** 2 + (amplitude * mixture.error[template]) ** 2
    )
    matrix = matrix[present][:, present]
    if mixture.noise.has_heavy_tails:
        return stats.multivariate_t(shape=matrix, df=mixture.noise.dof), matrix, present
    return stats.multivariate_normal(cov=matrix), matrix, present


def build_ln_prior(mixture, template):
    """ln p(ln c) as a function, and values of ln c at which it changes."""
    prior = mixture.amplitude
    if isinstance(prior, BasisPrior):
        centres = prior.basis.centres - np.log(mixture.flux[template] @ mixture.brightness.weights)
        mix = prior.mix[template] / (prior.width * np.sqrt(2 * np.pi))
        edges = centres[[0, -1]] + prior.width * np.array([-4, 4])

        def ln_prior(u):
            """Gaussians lowered to end at 4.5 widths; 4 widths past the outer ones, it falls as their tails would."""
            within = np.clip(np.atleast_1d(u), *edges)
            bumps = np.exp(-0.5 * ((np.c_[within] - centres) / prior.width) ** 2) - np.exp(-0.5 * 4.5**2)
            return np.log(bumps.clip(0) @ mix + 1e-300) + 8 - 0.5 * (4 + np.abs(u - within) / prior.width) ** 2

        return ln_prior, np.r_[centres, edges]
    prior = prior[mixture.classes[template]]
    if isinstance(prior, Gamma):
        distribution = stats.loggamma(prior.shape, loc=np.log(prior.scale))
    else:
        distribution = stats.norm(np.log(prior.median), prior.width)
    return distribution.logpdf, distribution.ppf([1e-9, 0.01, 0.5, 0.99, 1 - 1e-9])


def compute_ln_term(mixture, rows, row, template):
    """ln L_nj: equation 1, or equation 10 by the trapezium rule on thousands of nodes."""
    noise, matrix, present = build_noise_distribution(mixture, rows, row, template, mixture.amplitude is None)
    x, flux = rows.flux[row, present], mixture.flux[template, present]
    if mixture.amplitude is None:
        return noise.logpdf(x - flux)
    precision = flux @ np.linalg.solve(matrix, flux)
    best, sigma = flux @ np.linalg.solve(matrix, x) / precision, precision**-0.5
    noise = build_noise_distribution(mixture, rows, row, template, best)[0]
    ln_prior, breakpoints = build_ln_prior(mixture, template)

    def compute_ln_integrand(u):
        return ln_prior(u) + noise.logpdf(x - np.multiply.outer(np.exp(u), flux))

    steps = max(best, 0) + sigma * np.array([-1e4, -1e3, -100, -20, -6, -2, 0, 2, 6, 20, 100, 1e3, 1e4])
    edges = np.unique(np.r_[breakpoints, np.log(steps[steps > 0]), np.log(sigma) - np.array([3, 8, 30, 200])])
    # The peak is found on a grid and then narrowed down, so that the nodes cannot step over it.
    grid = np.unique([np.linspace(edges[:-1], edges[1:], 200)])
    for _ in range(3):
        top = compute_ln_integrand(grid).argmax()
        peak, around = grid[top], grid[[max(top - 1, 0), min(top + 1, len(grid) - 1)]]
        edges, grid = np.r_[edges, around, peak + 8 * (around - peak)], np.linspace(*around, 40)
    edges, height = np.unique(np.r_[edges, edges.max() + 2]), compute_ln_integrand(peak).item()
    nodes = np.unique(np.linspace(edges[:-1], edges[1:], 300))
    return height + np.log(integrate.trapezoid(np.exp(compute_ln_integrand(nodes) - height), nodes))


def compute_ln_likelihood(mixture, rows):
    """Equation 3, without a background."""
    terms = np.array(
        [[compute_ln_term(mixture, rows, n, j) for j in range(len(mixture.beta))] for n in range(len(rows))]
    )
    return np.array([special.logsumexp(terms[:, members], 1, mixture.beta[members]) for members in mixture.members]).T


def compute_ln_likelihood_on_grid(mixture, rows):
    """Equation 3 for a Student t and a basis, each template integrated alone on a fine grid."""
    amplitude, dof, ln_likelihood = mixture.amplitude, mixture.noise.dof, np.empty((len(rows), len(mixture.alpha)))
    u = np.arange(amplitude.basis.centres[0] - 3, amplitude.basis.centres[-1] + 3, 0.01)
    bumps = stats.norm(amplitude.basis.centres, amplitude.width).pdf(u[:, None]) * 0.01
    for k, members in enumerate(mixture.members):
        flux = mixture.flux[members] / (mixture.flux[members] @ mixture.brightness.weights)[:, None]
        prior = bumps @ (amplitude.mix[members].T * mixture.beta[members])
        for n, (x, present) in enumerate(zip(rows.flux, rows.present, strict=True)):
            variance, d = (rows.variance[n] * mixture.error_scale**2 + (mixture.tolerance[k] * x) ** 2, present.sum())
            c = np.exp(u)[:, None]
            chi2 = x**2 @ (1 / variance) - 2 * c * (flux @ (x / variance)) + c**2 * (flux**2 @ (1 / variance))
            peak = stats.multivariate_t(shape=np.diag(variance[present]), df=dof).logpdf(np.zeros(d))
            ln_likelihood[n, k] = peak + np.log((prior * (1 + chi2 / dof) ** (-(dof + d) / 2)).sum())
    return ln_likelihood
