"""Measurements of a target's shape, from draws and the gradients at them.

Gradients make the signals sharp: on a normal target each is exact, however short the run. Only
the condition number and the largest variance depend on the units of the coordinates.
"""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.geometry.adaptation import covariance_root, thinned
from gdpar.geometry.hmc import Trace, ebfmi
from gdpar.geometry.sources import Bounds
from gdpar.geometry.target import Target
from gdpar.linalg.differences import derivative

SIGNALS = (
    "divergent_rate",
    "treedepth_sat_rate",
    "ebfmi_min",
    "mean_leapfrog",
    "lambda_max_cov",
    "condition_number",
    "variance_inflation",
    "step_scale_ratio",
    "multimodality",
    "curvature_trend",
    "tail_softening",
    "heavy_kurtosis",
    "boundary_proximity",
)
PROBES = 3


def shape_signals(
    target: Target, draws: Array, root: Array, generator: np.random.Generator
) -> dict[str, Array]:
    """The signals that need only draws, each coordinate's part in them, and a better ``root``."""
    draws = thinned(draws)
    grads, root = target.grad_log_prob(draws), covariance_root(target, draws, root)
    axes, widths, _ = np.linalg.svd(root)
    spread = np.linalg.norm(root, axis=1)
    turn, stretch, _ = np.linalg.svd(root / spread[:, None])
    root = spread[:, None] * (turn * stretch @ turn.T)  # the whitening nearest to the given axes
    theta = draws.reshape(-1, target.dim)
    y = np.linalg.solve(root, (theta - np.median(theta, axis=0)).T).T
    h, centred = grads.reshape(y.shape) @ root, (theta - theta.mean(axis=0)) / spread
    trend, driver = _curvature_trend(target, theta, y, root, generator)
    softening = _softening(y.T[:, :, None], h.T[:, :, None])
    inflation = np.square(turn / stretch).sum(axis=1)
    found = {
        "lambda_max_cov": widths[0] ** 2,
        "condition_number": (widths[0] / widths[-1]) ** 2,
        "variance_inflation": inflation.max(),
        "curvature_trend": trend,
        "tail_softening": np.fmax.reduce(np.append(softening, _softening(y[None], h[None]))),
        "heavy_kurtosis": ((centred**4).mean(axis=0) / (centred**2).mean(axis=0) ** 2).max() - 3,
        "by_loading": np.abs(axes[:, 0]),
        "by_inflation": inflation,
        "by_trend": np.abs(np.linalg.solve(root.T, driver) * spread),
        "by_softening": softening,
        "root": root,
    }
    return {name: np.asarray(value) for name, value in found.items()}


def _softening(y: Array, h: Array) -> Array:
    """How many times stiffer the inner half of the points is than the outer tenth.

    ``y`` and its gradient ``h`` are (groups, points, coordinates); one ratio for each group.
    """
    order = np.argsort(np.vecdot(y, y), axis=1)[..., None]
    stiffness = []
    for part in (order[:, : y.shape[1] // 2], order[:, -max(2, y.shape[1] // 10) :]):
        own, force = np.take_along_axis(y, part, 1), np.take_along_axis(h, part, 1)
        own = own - own.mean(axis=1, keepdims=True)
        stiffness.append(-(own * force).sum(axis=(1, 2)) / (own * own).sum(axis=(1, 2)))
    return stiffness[0] / np.maximum(stiffness[1], 1e-3 * np.abs(stiffness[0]))


def _curvature_trend(
    target: Target, theta: Array, y: Array, root: Array, generator: np.random.Generator
) -> tuple[float, Array]:
    """The direction along which the log curvature *across* it changes most, and that change's SD.

    Skew and heavy tails change the curvature only along a coordinate itself, or symmetrically.
    """
    design, driver, trend = np.c_[y, np.ones(len(y))], np.zeros(target.dim), 0.0
    if target.dim == 1 or len(y) < 3 * target.dim:
        return trend, driver
    probes = generator.standard_normal((PROBES, 1, target.dim))

    def change_along(moves: Array) -> Array:
        return derivative(lambda shift: target.grad_log_prob(theta + shift * moves), 1e-5)

    for _ in range(3):
        across = probes - (probes @ driver)[..., None] * driver
        change = change_along(across @ root.T) @ root
        change -= (change @ driver)[..., None] * driver
        size = np.log(np.square(change).sum(axis=(0, 2))) / 2
        if (usable := np.isfinite(size)).sum() < 2 * target.dim:
            return 0.0, driver
        slope = np.linalg.lstsq(design[usable], size[usable])[0][:-1]
        # Take off what as many regressors would explain of noise, in draws that are correlated.
        explained, chance = (y[usable] @ slope).var(), 3 * target.dim / usable.sum()
        trend = max(explained - chance * (size[usable].var() - explained), 0) ** 0.5
        driver = slope / (np.linalg.norm(slope) or 1)
    return float(trend), driver


def sampler_signals(trace: Trace) -> dict[str, Array]:
    draws, divergent = trace["draws"], trace["divergent"]
    neck = np.zeros(draws.shape[2])
    if divergent.any() and not divergent.all():
        gap = draws[divergent].mean(axis=0) - draws[~divergent].mean(axis=0)
        neck = np.abs(gap) / draws.std(axis=(0, 1))
    return {
        "divergent_rate": divergent.mean(),
        "ebfmi_min": np.array(ebfmi(trace["energy"])),
        "mean_leapfrog": trace["n_leapfrog"].mean(),
        "by_divergence": neck,
    }


def boundary_shares(target: Target, draws: Array, bounds: Bounds, margin: float) -> Array:
    """For each bounded quantity, the share of draws within ``margin`` of its range from an end.

    The share that a uniform distribution would put there is ``margin`` itself.
    """
    if not bounds:
        return np.zeros(0)
    table, shares = target.table(thinned(draws).reshape(-1, target.dim)), []
    for name, (low, high) in bounds.items():
        place = (table[name].to_numpy() - low) / (high - low)
        shares.append(max(np.mean(place <= margin), np.mean(place >= 1 - margin)))
    return np.array(shares)
