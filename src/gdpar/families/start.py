"""Where an outcome puts each slot when there are no covariates."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.base import Family
from gdpar.families.derivatives import derivatives
from gdpar.families.response import Response

MOST_ROWS = 4000
STEPS = 30
REACH = 5.0  # the sd of a prior around the moment estimates, in each slot's unit
_LENGTHS = 2.0 ** -np.arange(-1, 8)


def start_of(family: Family, response: Response, offset: Array | None = None) -> tuple[float, ...]:
    """An estimate of each slot on its link scale; ``offset`` is the first's.

    Moments mislead if rows are censored or truncated, so Newton's method goes on from them.
    """
    rough = response.rough(family)
    moments = family.start_from(response, offset)
    if response.is_complete:
        return moments
    weights = np.ones(len(rough)) if response.weights is None else response.weights
    rows = np.flatnonzero(weights)
    rows = rows[np.lexsort((rough[rows], response.censored[rows]))]
    if (stride := len(rows) // MOST_ROWS + 1) > 1:  # in that order, a stride keeps rare events
        rows, weights = rows[::stride], weights * stride
    own, weights = response.column(rows), weights[rows]
    shift, units = 0.0 if offset is None else offset[rows, None], np.ones(len(moments))
    if family.link == "identity":
        located = family.transform(rough[rows])  # a hurdle's zeros have no logarithm
        units[0] = located.std(where=np.isfinite(located)) or 1.0

    def etas(moves: Array) -> list[Array]:
        first, *later = (np.array(moments)[:, None] + units[:, None] * moves)[:, None]
        return [first + shift, *later]

    move, slots = np.zeros(len(units)), list(range(len(units)))
    with np.errstate(all="ignore"):
        for _ in range(STEPS):
            score, information = derivatives(family, own, etas(move[:, None]), units[0], slots)
            gradient = score[..., 0] @ weights * units - move / REACH**2
            curvature = information[..., 0] @ weights * np.outer(units, units)
            if not (np.isfinite(gradient).all() and np.isfinite(curvature).all()):
                break
            sizes, axes = np.linalg.eigh(curvature)
            step = axes @ (gradient @ axes / (np.abs(sizes) + REACH**-2))
            tried = move[:, None] + np.outer(step, np.r_[0, _LENGTHS])
            heights = weights @ own.logpdf(family, etas(tried)) - (tried**2).sum(0) / (2 * REACH**2)
            best = np.nan_to_num(heights, nan=-np.inf).argmax()
            move = tried[:, best]
            if not best or gradient @ step < 1e-3:
                break
    return tuple((moments + units * move).tolist())
