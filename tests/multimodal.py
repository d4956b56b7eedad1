"""Small posteriors with several modes, and their marginals by quadrature."""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax

import gdpar
from gdpar.model.labels import by_label, parameters

PRIOR = {"theta_ref": "normal(0, 2.5)", "sigma_y": "student_t(3, 0, 2.5)"}
GROUPED = gdpar.gdpar_prior(**PRIOR, sigma_theta_ref="student_t(3, 0, 1)")


def half_t(log_scale, width):
    return stats.t.logpdf(np.exp(log_scale), 3, 0, width) + log_scale


def slope_sd(fit):
    """The prior sd of a lone plain coefficient, in the units of the data."""
    draws = fit.problem.model.sample_prior(np.random.default_rng(0), 40_000)
    found = by_label(parameters(fit.problem.model, draws))
    return next(own for label, own in found.items() if label.endswith("x]")).std()


def far_groups(distance, seed):
    """15 equal groups of 500 rows, and 3 groups of 2 rows whose means lie so many errors away."""
    rng = np.random.default_rng(seed)
    group = np.repeat(np.arange(18), [500] * 15 + [2] * 3)
    y = rng.normal(size=len(group))
    y[group >= 15] = np.tile([-0.7, 0.7], 3) + np.repeat([1, -1, 1], 2) * distance / np.sqrt(2)
    return pd.DataFrame({"g": group, "y": y})


def reference_marginal(data, log_tau, log_sigma, b=0.0):
    """log p(y | τ, σ, b) for y = θ[g]·(1 + b·x) + noise, with θ[g] and their mean integrated."""
    x = (data["x"] - data["x"].mean()).to_numpy() if "x" in data else np.zeros(len(data))
    y, tau2, sigma2 = data["y"].to_numpy(), np.exp(2 * log_tau), np.exp(2 * log_sigma)
    total, precision, score = -len(y) * log_sigma - y @ y / (2 * sigma2), 2.5**-2, 0.0
    for own in data.groupby("g").indices.values():
        information = (len(own) + 2 * b * x[own].sum() + b**2 * (x[own] @ x[own])) / sigma2
        pull = (y[own].sum() + b * (x[own] @ y[own])) / sigma2
        kept = 1 / (1 + tau2 * information)
        total = total + (np.log(kept) + pull**2 * tau2 * kept) / 2
        precision, score = precision + information * kept, score + pull * kept
    total = total + (score**2 / precision - np.log(precision)) / 2
    return total + half_t(log_tau, 1) + half_t(log_sigma, 2.5)


def share_of_small_tau(data):
    """P(τ < 0.2)."""
    log_tau, log_sigma = np.linspace(-10, 3, 400)[:, None], np.linspace(-0.08, 0.08, 60)
    return softmax(reference_marginal(data, log_tau, log_sigma))[log_tau[:, 0] < np.log(0.2)].sum()


def mirrored(groups, size, seed):
    """References near 0, so that changing the sign of every θ[g] and of b fits almost as well."""
    rng = np.random.default_rng(seed)
    group, x = np.repeat(np.arange(groups), size), rng.normal(size=groups * size)
    theta = rng.normal(0, 0.4, groups)[group]
    return pd.DataFrame({"g": group, "x": x, "y": theta * (1 + 3 * x) + rng.normal(size=len(x))})


def share_of_negative_b(data, sd):
    log_tau, log_sigma = np.linspace(-9, 2, 70)[:, None], np.linspace(-0.8, 1.2, 40)
    b = np.linspace(-5 * sd, 5 * sd, 300)[:, None, None]
    density = reference_marginal(data, log_tau, log_sigma, b) - (b / sd) ** 2 / 2
    return softmax(density)[b[:, 0, 0] < 0].sum()


def mistyped(count, value, seed):
    """y = x + noise, with the first x replaced by values near ``value``."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=100)
    y = x + rng.normal(0, 0.5, 100)
    x[:count] = value + 0.1 * rng.normal(size=count)
    return pd.DataFrame({"x": x, "y": y})


def share_of_steep_slopes(data, sd):
    """P(slope > 0.6) under Student's t, with log ν ~ normal(log 10, 1)."""
    x, y = data["x"].to_numpy(), data["y"].to_numpy()
    slope, level = np.linspace(-0.2, 1.4, 48)[:, None], np.linspace(-0.6, 0.6, 17)
    squares = np.square(y - level[:, None] - slope[..., None] * x)
    density = []
    for log_nu in np.linspace(-0.6, 5, 15):
        for log_sigma in np.linspace(-1.7, 0.4, 18):
            nu, sigma = np.exp([log_nu, log_sigma])
            fit = 100 * stats.t.logpdf(0, nu, 0, sigma)
            fit -= (nu + 1) / 2 * np.log1p(squares / (nu * sigma**2)).sum(axis=-1)
            density.append(fit - (log_nu - np.log(10)) ** 2 / 2 + half_t(log_sigma, 2.5))
    density = (
        np.array(density) - ((level + slope * x.mean()) / 2.5) ** 2 / 2 - (slope / sd) ** 2 / 2
    )
    return softmax(density)[:, slope[:, 0] > 0.6].sum()
