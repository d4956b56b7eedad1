"""Where an outcome puts each slot when there are no covariates."""

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.base import Family
from gdpar.families.response import Response
from gdpar.linalg.optimise import maximise

MOST_ROWS = 4000
REACH = 5.0  # the sd of a prior around the moment estimates, in each slot's unit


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

    def density(moves: Array) -> Array:
        first, *later = (np.array(moments)[:, None] + units[:, None] * moves)[:, None]
        prior = np.square(moves / REACH).sum(axis=0) / 2
        return weights @ own.logpdf(family, [first + shift, *later]) - prior

    with np.errstate(all="ignore"):
        peak = maximise(density, np.zeros(len(units)), np.ones(len(units)), tolerance=1e-3)
    return tuple((moments + units * peak.x).tolist())
