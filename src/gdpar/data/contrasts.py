"""Centred, white columns for a factor of many levels, which stay sparse.

Centring or whitening dummies fills them in. Haar's contrasts split the levels in halves, again and
again, and compare the two sides of each split. Weighted by the levels' shares of the rows they are
centred and white as they stand, and a level enters only log₂(levels) of them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.linalg.indexed import IndexedMatrix, LevelColumns


def haar(means: Array) -> Any:
    """The sparse contrasts (levels, levels − 1), from the ``means`` of the treatment dummies."""
    from scipy import sparse

    shares, level = np.r_[1 - means.sum(), means], np.arange(len(means) + 1)
    low, high, cells = np.zeros_like(level), np.full_like(level, len(level)), []
    while len(level):
        middle = (low + high) // 2  # each split falls in a gap of its own, which numbers it
        is_upper = level >= middle
        lower, upper = (
            np.bincount(middle, shares[level] * side)[middle] for side in (~is_upper, is_upper)
        )
        values = np.where(is_upper, lower, -upper) / np.sqrt(lower * upper * (lower + upper))
        cells.append((values, level, middle - 1))
        low, high = np.where(is_upper, middle, low), np.where(is_upper, high, middle)
        level, low, high = (own[high - low > 1] for own in (level, low, high))
    values, rows, columns = map(np.concatenate, zip(*cells, strict=True))
    return sparse.csr_array((values, (rows, columns)))


def to_units(core: Array, means: Array, spans: Sequence[slice]) -> IndexedMatrix:
    """A `Terms.transform`, from the ``core`` of the dense columns and the factors' ``spans``."""
    factors, dense = [], np.zeros((len(means), len(core)))
    for span in spans:
        contrasts, level = haar(means[span]), np.zeros(len(means), np.intp)
        level[span] = np.arange(1, contrasts.shape[0])  # other rows read the first, which is 0
        from_first = contrasts - contrasts[np.zeros(contrasts.shape[0], np.intp)]
        factors.append(LevelColumns(span.start, level, from_first))
    found = IndexedMatrix(dense, tuple(factors))
    dense[found.places] = core
    return found
