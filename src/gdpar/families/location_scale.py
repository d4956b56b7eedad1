"""Derivatives of any function g of a standardised outcome, z = (y − location) / scale."""

import numpy as np
from scipy import special

from gdpar._util.arrays import Array
from gdpar.families.base import Derivatives


def chained(z: Array, rate: Array, sign: int, slope: Array, curvature: Array) -> Derivatives:
    """The scores and information in the location and in a slot s, where 1 / scale = exp(sign s).

    ``rate`` is 1 / scale, and ``slope`` and ``curvature`` are g′(z) and g″(z).
    """
    mixed = slope + z * curvature
    cross = sign * rate * mixed
    return [-rate * slope, sign * z * slope], [
        [-rate * rate * curvature, cross],
        [cross, -z * mixed],
    ]


def inverse_mills(x: Array) -> Array:
    """The inverse Mills ratio, φ(x) / Φ(x)."""
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


def normal_tail(z: Array, upper: bool) -> tuple[Array, Array]:
    """g′ and g″ for g = log Φ(z), or log Φ(−z) if ``upper``."""
    x = z if upper else -z
    hazard = inverse_mills(-x)
    excess = np.where(x > 1e4, 1 / np.maximum(x, 1e4), hazard - x)  # the difference would cancel
    return -hazard if upper else hazard, -hazard * excess


def log_ndtr(z: Array) -> Array:
    """log Φ(z). SciPy's own is slower by half, so it is kept for the tail where Φ underflows."""
    if z.min() < -30 or z.max() > 5:
        return special.log_ndtr(z)
    return np.log(special.ndtr(z))
