"""Whether a smooth has too few B-splines, or has them where the rows are not."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from gdpar._util.arrays import Array
from gdpar.errors import GdparInformationWarning
from gdpar.laplace.resolution import Scores, scores_along
from gdpar.model.likelihood import Likelihood
from gdpar.model.smooths import smooth_terms
from gdpar.results.fit import Fit

CROWDED = 0.9  # the share of its columns at which a smooth may be too stiff
BIN_ROWS, MOST_BINS = 6, 50
CHANCE = 1e-3  # of finding a pattern in noise
NOTABLE = 0.02  # the share of the scores' variance that a pattern must explain


def stiffness_warnings(fit: Fit, point: Array) -> Iterator[GdparInformationWarning]:
    """For the smooths whose λ was estimated. ``point`` is the fit's estimate."""
    model, rows = fit.problem.model, fit.problem.rows
    terms = [term for term in smooth_terms(model, fit.design) if term.is_learned]
    if not terms:
        return
    with np.errstate(all="ignore"):
        unmerged = Likelihood(model, rows, merge=False)
    for term in terms:
        if (edf := term.edf(fit.shrinkage)) > CROWDED * term.size:
            yield GdparInformationWarning(
                f"{term.name} uses {edf:.1f} of its {term.size} degrees of freedom, so it may be "
                "too stiff for the data. Raise its k."
            )
        elif term.slot.position or len(term.smooth.variables) > 1:
            continue  # a later slot's scores are too skewed for bins, and a surface has no order
        elif _has_pattern(scores_along(term, fit.design, rows, point, unmerged), edf):
            yield GdparInformationWarning(
                f"{term.name} leaves a pattern in the residuals along "
                f"{term.smooth.variables[0].label!r}, so it may be too stiff for the data. Raise "
                "its k, or move its `knots` to where the rows are. Dependence between "
                "neighbouring rows leaves such a pattern too."
            )


def _has_pattern(scores: Scores, edf: float) -> bool:
    """A score test of one step for each bin of equally many rows.

    The model's variance is too small under overdispersion, and the empirical one for rare events.
    """
    z, slope, curvature = scores.z, scores.slope, scores.curvature
    count = min(len(z) // BIN_ROWS, MOST_BINS)
    if count < 2:
        return False
    bins = np.searchsorted(np.sort(z)[np.arange(1, count) * len(z) // count], z)
    variance = np.maximum(np.bincount(bins, slope**2), np.bincount(bins, curvature))
    parts = np.bincount(bins, slope)[variance > 0] ** 2 / variance[variance > 0]
    freedom = max(len(parts) - edf, len(parts) / 2)
    return bool(parts.sum() > max(chdtri(freedom, CHANCE), freedom + NOTABLE * len(z)))
