"""Latent variables that turn a binary outcome into a Gaussian one with σ = 1."""

from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from gdpar._util import checks, extras
from gdpar._util.arrays import Array, Seed

KINDS = ("probit", "logit")


def _checked(name: str, values: Any, y: Any, offset: Any) -> tuple[Array, Array, Array]:
    y = checks.numbers("y", y, "a vector of 0 and 1", lambda a: a.ndim == 1 and (a * a == a).all())
    each = f"one finite number for each of the {len(y):,} values of `y`"
    values = checks.numbers(name, values, each, lambda a: a.shape == y.shape)
    return values, y, checks.numbers("offset", offset, each, lambda a: a.shape in ((), y.shape))


def draw_latents(kind: str, fit: Any, y: Any, offset: Any = 0, rng: Seed = None) -> Array:
    """Each row's latent variable, given its outcome and its predictor ``fit + offset``.

    Parameters
    ----------
    kind
        ``"probit"`` for a truncated normal z (Albert and Chib, 1993), or ``"logit"`` for a
        Pólya-Gamma ω (Polson, Scott and Windle, 2013), which needs ``polyagamma``.
    fit
        The predictor without the offset, as from `Sampler.fits_without_offset`.
    y
        The outcomes, 0 or 1.
    offset
        The rest of the predictor.
    rng
        A NumPy generator. Pass the same one in every sweep, not a fixed number.
    """
    checks.choice("kind", kind, KINDS)
    (fit, y, offset), generator = _checked("fit", fit, y, offset), checks.generator(rng, "rng")
    eta, side = fit + offset, 2 * y - 1
    if kind == "probit":
        # Inverted on the log scale, which stays exact far into the tail.
        return eta - side * ndtri_exp(log_ndtr(side * eta) - generator.standard_exponential(len(y)))
    polyagamma = extras.load("polyagamma", "polyagamma", 'kind="logit"')
    return polyagamma.random_polyagamma(1, eta, method="alternate", random_state=generator)


def working_response(kind: str, latents: Any, y: Any, offset: Any = 0) -> tuple[Array, Array]:
    """The response and weights for a Gaussian sampler built with ``sigma=1``.

    Parameters
    ----------
    kind
        ``"probit"`` or ``"logit"``.
    latents
        The result of `draw_latents`.
    y
        The outcomes, 0 or 1.
    offset
        Subtracted from the response, so do not install it in the sampler as well.
    """
    checks.choice("kind", kind, KINDS)
    latents, y, offset = _checked("latents", latents, y, offset)
    if kind == "probit":
        return latents - offset, np.ones(len(y))
    if latents.min() <= 0:
        checks.reject("latents", float(latents.min()), 'above 0 for kind="logit"')
    return (y - 0.5) / latents - offset, latents
