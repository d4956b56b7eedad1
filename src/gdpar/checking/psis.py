"""Importance weights for leaving data out, smoothed by arviz-stats where they are uneven."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.checking.elpd import log_mean_exp
from gdpar.mcmc.mixing import ess

EVEN = 5  # the largest weight over the mean, up to which smoothing changes nothing that matters


def psis(log_lik: Array, copies: Array, r_eff: Array, chains: int) -> Array:
    """For each row of ``log_lik``: the held-out and in-sample log densities, k and r_eff.

    ``copies`` is how much of the row is taken out of the likelihood. ``r_eff`` is NaN where it is
    to be estimated. Even weights are used as they are, and have k = 0 and no estimate of r_eff.
    """
    draws, low = log_lik.shape[1], log_lik.min(axis=1)
    with np.errstate(all="ignore"):
        weights = np.exp(work := low[:, None] - log_lik, out=work)  # the largest is 1
        shares = np.full(draws, 1 / draws)  # a product is twice as quick as a mean
        mean, within = weights @ shares, np.log(np.reciprocal(weights, out=weights) @ shares)
        found = np.array([low - np.log(mean), low + within, np.zeros(len(low)), r_eff])
    for i in np.flatnonzero(copies < 1):
        ratios = copies[i] * (low[i] - log_lik[[i]])
        mean[i] = np.exp(ratios).mean()
        found[0, i] = log_mean_exp(ratios + log_lik[i])[0] - np.log(mean[i])
    uneven = ~(mean * min(EVEN, 1 + draws / 1000) > 1) | ~np.isfinite(within)
    if uneven.any():
        found[:, uneven] = _smoothed(log_lik[uneven], copies[uneven], r_eff[uneven], chains)
    return found


def _smoothed(log_lik: Array, copies: Array, r_eff: Array, chains: int) -> Array:
    count, draws = log_lik.shape
    with np.errstate(all="ignore"):
        if np.isnan(r_eff).any():
            relative = np.exp(log_lik - log_lik.max(axis=1, keepdims=True))
            r_eff = np.nan_to_num(ess(relative.reshape(count, chains, -1)) / draws, nan=1.0)
        weights, shape = zip(*map(_psislw, log_lik * copies[:, None], r_eff), strict=True)
        held_out = log_mean_exp(np.array(weights) + log_lik) + np.log(draws)
    return np.array([held_out, log_mean_exp(log_lik), shape, r_eff])


def _psislw(log_lik: Array, r_eff: float) -> tuple[Array, float]:
    """Normalised log weights and k, which is infinite where no tail can be fitted."""
    from arviz_stats.base import array_stats

    try:
        # The bound keeps the five draws that the fit of a tail needs.
        weights, shape = array_stats.psislw(log_lik, r_eff=min(r_eff, len(log_lik) / 3))
        if np.isfinite(weights).all() and np.isfinite(shape):
            return weights, float(shape)
    except ValueError:  # the tail is one repeated draw
        pass
    return -log_lik - log_mean_exp(-log_lik[None])[0] - np.log(len(log_lik)), np.inf
