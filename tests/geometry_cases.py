"""Targets with known distributions, inside the suite and outside it, and a test of their draws."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import special, stats

import gdpar
from gdpar.mcmc.mixing import ess

DATA = Path(__file__).parent / "data"
R = json.loads((DATA / "r_geometry.json").read_text(encoding="utf-8"))
SUITE = gdpar.gdpar_geometry_suite()
PROBABILITIES = (0.025, 0.25, 0.5, 0.75, 0.975)


class Case(NamedTuple):
    """``normalise`` maps exact draws (..., dim) to standard normal ones.

    ``moments`` holds the mean and the variance of each coordinate, NaN where a heavy tail makes the
    sample's useless. Those coordinates are judged by ``normalise`` and by quantiles.
    """

    target: object
    normalise: Callable
    moments: tuple


def small_funnel(exact_hessian=True):
    """The funnel of R's figures, from functions of one point."""

    def hessian(t):
        w = np.exp(-t[0])
        matrix = np.diag([-1 / 9 - w * (t[1:] @ t[1:]) / 2, -w, -w])
        matrix[0, 1:] = matrix[1:, 0] = w * t[1:]
        return matrix

    return gdpar.gdpar_geom_target(
        log_prob=lambda t: -(t[0] ** 2) / 18 - t[0] - np.exp(-t[0]) * (t[1:] @ t[1:]) / 2,
        grad_log_prob=lambda t: np.r_[
            -t[0] / 9 - 1 + np.exp(-t[0]) * (t[1:] @ t[1:]) / 2, -np.exp(-t[0]) * t[1:]
        ],
        dim=3,
        hessian=hessian if exact_hessian else None,
    )


def funnel_fisher(t):
    return np.diag([10 / 9, np.exp(-t[0]), np.exp(-t[0])])


def standard_normal(dim=2, **more):
    return gdpar.gdpar_geom_target(None, lambda t: -t @ t / 2, lambda t: -t, dim, **more)


def _gaussian(name, variances):
    return Case(SUITE[name], lambda t: t / np.sqrt(variances), (0, np.asarray(variances, float)))


def _unfunnel(t, sd=3):
    return np.concatenate([t[..., :1] / sd, t[..., 1:] * np.exp(-t[..., :1] / 2)], axis=-1)


def _unbound(t):
    first = special.ndtri_exp(0.3 * special.log_expit(t[..., :1]))
    return np.concatenate([first, t[..., 1:]], axis=-1)


def _vectorised(log_prob, gradient, dim):
    return gdpar.gdpar_geom_target(None, log_prob, gradient, dim, vectorized=True)


def _mixture(weights, centres, sds):
    weights, centres, sds = (np.asarray(a, float) for a in (weights, centres, sds))
    dim = centres.shape[1]

    def parts(t):
        gaps = (t[:, None] - centres) / sds[:, None]
        return np.log(weights / sds**dim) - (gaps**2).sum(-1) / 2, gaps / sds[:, None]

    def gradient(t):
        terms, slopes = parts(t)
        return -(special.softmax(terms, axis=1)[..., None] * slopes).sum(axis=1)

    def normalise(t):
        return special.ndtri(special.ndtr((t[..., None] - centres.T) / sds) @ weights)

    target = _vectorised(lambda t: np.logaddexp.reduce(parts(t)[0], axis=1), gradient, dim)
    mean = weights @ centres
    return Case(target, normalise, (mean, weights @ (centres**2 + sds[:, None] ** 2) - mean**2))


def moved(case, scales=1.0, shift=0.0, rotate=False):
    """The case in the coordinates shift + scales·(rotation·θ)."""
    base = case.target.make() if hasattr(case.target, "make") else case.target
    turn = stats.ortho_group.rvs(base.dim, random_state=1) if rotate else np.eye(base.dim)
    forward = turn * np.reshape(scales, (-1, 1))
    back = np.linalg.inv(forward)
    target = _vectorised(
        lambda t: base.log_prob((t - shift) @ back.T),
        lambda t: base.grad_log_prob((t - shift) @ back.T) @ back,
        base.dim,
    )
    mean, variance = (np.broadcast_to(m, base.dim) for m in case.moments)  # if uncorrelated
    moments = (shift + forward @ mean, forward**2 @ variance)
    return Case(target, lambda t: case.normalise((t - shift) @ back.T), moments)


def _banana(bend, sd):
    def normalise(t):
        return np.stack([t[..., 0], (t[..., 1] - bend * t[..., 0] ** 2) / sd], axis=-1)

    def gradient(t):
        u, w = normalise(t).T
        return np.stack([-u + 2 * bend * u * w / sd, -w / sd], axis=-1)

    target = _vectorised(lambda t: -(normalise(t) ** 2).sum(-1) / 2, gradient, 2)
    return Case(target, normalise, (np.array([0, bend]), np.array([1, 2 * bend**2 + sd**2])))


def _funnel(dim, sd):
    rest = [np.nan] * (dim - 1)
    target = SUITE["G2_funnel"].make(difficulty=sd, dim=dim)
    return Case(target, lambda t: _unfunnel(t, sd), (np.r_[0, rest], np.r_[sd**2, rest]))


def _student(nu, dim):
    target = SUITE["G3_heavy_tails"].make(difficulty=nu, dim=dim)
    return Case(target, lambda t: special.ndtri(special.stdtr(nu, t)), (np.nan, np.nan))


def _schools():
    """Rubin's eight schools, centred. Given log τ the rest is normal, so quadrature is exact."""
    y, s = np.array([[28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]], float)

    def log_prob(t):
        u, mu, effects = t[:, 0], t[:, 1], t[:, 2:]
        squares = np.exp(-2 * u) * ((effects - mu[:, None]) ** 2).sum(1) + mu**2 / 25
        squares += (((effects - y) / s) ** 2).sum(1)
        return -squares / 2 - 7 * u - np.logaddexp(0, 2 * (u - np.log(5)))

    def gradient(t):
        u, gaps = t[:, 0], t[:, 2:] - t[:, 1:2]
        pull = gaps * np.exp(-2 * u)[:, None]
        first = np.vecdot(pull, gaps) - 7 - 2 * special.expit(2 * (u - np.log(5)))
        return np.column_stack([first, pull.sum(1) - t[:, 1] / 25, (y - t[:, 2:]) / s**2 - pull])

    def given(u):
        weights = 1 / (s**2 + np.exp(2 * u)[..., None])
        precision = weights.sum(-1) + 1 / 25
        return weights, precision, weights @ y / precision

    grid = np.linspace(-20, 8, 28_001)
    weights, precision, mean = given(grid)
    fit = np.log(weights).sum(1) - np.log(precision) - weights @ y**2 + precision * mean**2
    mass = special.softmax(fit / 2 + grid - np.log1p(np.exp(2 * grid) / 25))

    def normalise(t):
        u, mu = t[..., 0], t[..., 1]
        _, precision, mean = given(u)
        own = 1 / s**2 + np.exp(-2 * t[..., :1])
        effects = (t[..., 2:] - (y / s**2 + np.exp(-2 * t[..., :1]) * t[..., 1:2]) / own) * own**0.5
        first = special.ndtri(np.interp(u, grid, mass.cumsum() - mass / 2))
        return np.dstack([first, (mu - mean) * precision**0.5, effects])

    rest, centre = [np.nan] * 9, mass @ grid
    moments = (np.r_[centre, rest], np.r_[mass @ grid**2 - centre**2, rest])
    return Case(_vectorised(log_prob, gradient, 10), normalise, moments)


_FLAT = np.linalg.cholesky(np.ones((2, 2)) + np.eye(2) / 1e4)
_LOGIT_BETA = (
    np.r_[special.digamma(0.3) - special.digamma(1), 0, 0, 0],
    np.r_[special.polygamma(1, [0.3, 1]).sum(), 1, 1, 1],
)
INSIDE = {
    "G0_isotropic": _gaussian("G0_isotropic", np.ones(5)),
    "G1_anisotropic": _gaussian("G1_anisotropic", 100 ** np.linspace(0, 1, 5)),
    "G2_funnel": _funnel(10, 3),
    "G3_heavy_tails": _student(2, 5),
    "G4_quasi_deterministic": _gaussian("G4_quasi_deterministic", [1, *[0.01] * 4]),
    "G5_multimodal": _mixture([0.5, 0.5], [[4] * 3, [-4] * 3], [1, 1]),
    "G6_boundary": Case(None, _unbound, _LOGIT_BETA),
    "G7_flat_direction": Case(None, lambda t: t @ _FLAT, (0, 1.0001 / (1.0001**2 - 1))),
}
INSIDE = {name: case._replace(target=SUITE[name]) for name, case in INSIDE.items()}
OUTSIDE = {
    "rotated normal": moved(INSIDE["G1_anisotropic"], 10 ** np.linspace(-1, 1, 5), rotate=True),
    "shifted normal": moved(INSIDE["G0_isotropic"], 0.1, 1e4),
    "scales 1e-6 to 1e6": moved(INSIDE["G1_anisotropic"], 10 ** np.linspace(-6, 6, 5), 3, True),
    "banana": _banana(2.0, 0.2),
    "rotated banana": moved(_banana(1.0, 0.5), [0.01, 100], 5, True),
    "funnel in 2 dimensions": _funnel(2, 3),
    "rotated, shifted funnel": moved(_funnel(6, 3), 10 ** np.linspace(-1, 1, 6), 3, True),
    "eight schools, centred": _schools(),
    "Cauchy": _student(1, 3),
    "rotated Student t": moved(_student(3, 4), 5, -20, True),
    "unequal modes": _mixture([0.6, 0.3, 0.1], [[0, 0], [12, 5], [-8, 15]], [1, 0.4, 2]),
}


def z_scores(case, draws):
    """Errors of means, variances and quantiles, in units of their Monte Carlo standard errors."""
    normal, (mean, variance) = case.normalise(draws), case.moments
    gaps = [draws - mean, (draws - mean) ** 2 - variance, normal, normal**2 - 1]
    gaps += [(normal < special.ndtri(p)) - p for p in PROBABILITIES]
    series = np.moveaxis(np.concatenate(gaps, axis=2), 2, 0)
    series = series[np.isfinite(series[:, 0, 0])]
    return series.mean(axis=(1, 2)) / series.std(axis=(1, 2)) * np.sqrt(ess(series))
