"""How far a prior has moved plain coefficients from what the likelihood says."""

from collections.abc import Sequence

import numpy as np

from gdpar.arrays import Array
from gdpar.errors import GdparInformationWarning

FAR = 2.0  # standard errors
NAMED = 3


def largest_shift(root: Array, prior_gradient: Array) -> float:
    """To first order, the most standard errors by which the prior moves any linear combination.

    ``root`` @ ``root``.T is the covariance that the coefficients would have under a flat prior,
    and ``prior_gradient`` is that of their log prior at the posterior's centre.
    """
    return float(np.linalg.norm(prior_gradient @ root))


def shift_warning(
    labels: Sequence[str], posterior: Array, likelihood: Array, errors: Array
) -> GdparInformationWarning | None:
    """Names the ``posterior`` means that lie far from the ``likelihood``'s maximum, if any do."""
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.abs(posterior - likelihood) / errors
    far = [j for j in np.argsort(-gaps) if FAR < gaps[j] < np.inf]
    if not far:
        return None
    named = [
        f"{labels[j]} is {posterior[j]:.3g}, against {likelihood[j]:.3g} ± {errors[j]:.2g}"
        for j in far[:NAMED]
    ]
    named += [f"and {len(far) - NAMED} more"] * (len(far) > NAMED)
    return GdparInformationWarning(
        f"The prior has moved estimates more than {FAR:g} standard errors from what the likelihood "
        f"says: {'; '.join(named)}. If you do not mean it to, widen or leave out the priors that "
        "you wrote, and drop `shrink` or `autoscale=False`. `fit.prior` shows those in use.",
        parameters=tuple(labels[j] for j in far),
    )
