"""Which row of one fit is which row of another."""

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.problem import Problem


def paired_rows(first: Problem, other: Problem) -> Array | None:
    """The position in ``other`` of each row of ``first``, or None if that cannot be told.

    Rows are paired by label, or else by position, as after ``reset_index``. The columns that both
    fits kept must bear the pairing out.
    """
    ours, theirs = first.rows.index, other.rows.index
    columns, positions = _shared_columns(first, other), np.arange(len(ours))
    labelled = positions if ours.equals(theirs) else None
    if labelled is None and ours.is_unique and theirs.is_unique:
        found = theirs.to_flat_index().get_indexer(ours.to_flat_index())
        labelled = found if (found >= 0).all() else None
    for order in (labelled, positions):
        if order is None:
            continue
        differing = [(a, b) for a, b in columns if not np.array_equal(a, b[order])]
        if any(np.array_equal(a, b[order]) and pd.Index(a).is_unique for a, b in columns):
            return order  # a column without ties identifies the rows
        if order is labelled:
            # A column may have been rescaled or imputed, but a shuffled one shows stale labels.
            if not any(np.array_equal(np.sort(a), np.sort(b)) for a, b in differing):
                return order
        elif not differing and any(index.equals(pd.Index(positions)) for index in (ours, theirs)):
            return order
    return None


def _shared_columns(first: Problem, other: Problem) -> list[tuple[Array, Array]]:
    """The outcomes and the columns of both tables, as hashes that ignore how they are stored."""

    def hashed(column: pd.Series) -> Array:
        plain = column.astype(float) if column.dtype.kind in "biuf" else column
        return pd.util.hash_pandas_object(plain, index=False).to_numpy()

    ours, theirs = first.design.data, other.design.data
    shared = [(hashed(ours[name]), hashed(theirs[name])) for name in ours if name in theirs]
    outcomes = zip(first.rows.y or (), other.rows.y or (), strict=True)
    # An outcome that one model transforms is compared through its column.
    return shared + [(a, b) for a, b in outcomes if np.array_equal(np.sort(a), np.sort(b))]
