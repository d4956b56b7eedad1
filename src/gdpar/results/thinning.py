"""Each row's posterior mean of a costly function, from a few draws and control variates."""

from collections.abc import Callable

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.windows import pick_rows
from gdpar.results.predictive import Piece

SAMPLED, MOST_SLOTS = 125, 6
TOLERANCE = 0.1  # in standard errors of the mean of as many independent draws as the fit has


def mean_over_draws(function: Callable[[Piece, Array | slice], Array], piece: Piece) -> Array:
    """The mean of ``function(part of the piece, its rows)``, which gives (rows, draws).

    With many rows the posterior is so narrow that a smooth function is almost a parabola in the
    first predictor and a line in the others. That regression in a few draws, averaged over all
    draws, then has next to no error. A row whose residuals say otherwise gets every draw.
    """
    (family, etas, response), (count, draws) = piece, piece.etas[0].shape
    if draws < 4 * SAMPLED or len(etas) > MOST_SLOTS:
        return function(piece, slice(None)).mean(axis=1)
    chosen = np.arange(SAMPLED) * draws // SAMPLED
    some = Piece(family, [eta.take(chosen, axis=1) for eta in etas], response)
    values = function(some, slice(None))
    with np.errstate(all="ignore"):
        gaps = np.ones((count, 2 + len(etas), SAMPLED))
        for k, eta in enumerate(etas):
            centred = eta - eta.mean(axis=1, keepdims=True)
            gaps[:, 2 + k] = centred.take(chosen, axis=1)
            if not k:
                gaps[:, 1] = gaps[:, 2] ** 2 - np.vecdot(centred, centred)[:, None] / draws
        gram = gaps @ gaps.mT
        # A predictor that never moves would make it singular.
        np.einsum("ikk->ik", gram)[:, 1:] *= 1 + 1e-9
        np.einsum("ikk->ik", gram)[:, 1:] += 1e-300
        slopes = np.linalg.solve(gram, gaps @ values[..., None])
        means, left = slopes[:, 0, 0], values - (slopes.mT @ gaps)[:, 0]
        is_close = np.vecdot(left, left) / SAMPLED**2 < TOLERANCE**2 * values.var(axis=1) / draws
    if not is_close.all():
        rest = Piece(family, pick_rows(etas, ~is_close, response.y), response.take(~is_close))
        means[~is_close] = function(rest, ~is_close).mean(axis=1)
    return means
