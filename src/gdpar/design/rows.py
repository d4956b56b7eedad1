"""Data as the model sees them: checked, finite and numeric."""

from dataclasses import dataclass

import pandas as pd

from gdpar.arrays import Array


@dataclass(frozen=True)
class SlotRows:
    """Centred and scaled columns of one slot, each (n, columns); absent terms have no columns."""

    a: Array
    b: Array
    x: Array
    offset: Array | None = None


@dataclass(frozen=True)
class Rows:
    """Rows of training or new data. ``slots`` is ordered like ``ModelSpec.slots``.

    ``group`` counts from 0 through the training levels and then ``unseen_levels``.
    ``group_covariates`` has one row for each of all those levels, centred and scaled.
    """

    index: pd.Index
    slots: tuple[SlotRows, ...]
    y: tuple[Array, ...] | None = None
    weights: Array | None = None
    trials: Array | None = None
    group: Array | None = None
    group_covariates: Array | None = None
    unseen_levels: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.index)
