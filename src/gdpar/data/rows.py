"""Data as the model sees them: checked, finite and numeric."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar.families.response import Response


@dataclass(frozen=True)
class SlotRows:
    """Centred and scaled columns of one slot, each (n, columns); absent terms have no columns."""

    a: Array
    b: Array
    x: Array
    offset: Array | None = None


@dataclass(frozen=True)
class EffectRows:
    """What one of ``ModelSpec.effects`` reads of the rows: each row's level, its loadings, or both.

    ``index`` counts from 0 through the known levels and then the ``unseen`` ones.
    """

    index: Array | None = None
    loadings: Array | None = None  # (n, effects)
    unseen: tuple = ()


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
    known: Mapping[str, Array] = field(default_factory=dict)
    group: Array | None = None
    group_covariates: Array | None = None
    unseen_levels: tuple[str, ...] = ()
    effects: tuple[EffectRows, ...] = ()

    def __len__(self) -> int:
        return len(self.index)

    @property
    def counts(self) -> Array:
        """The weights, or else ones."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def trials(self) -> Array | None:
        return self.known.get("trials")

    def response(self, coordinate: int) -> Response:
        """One outcome. The weights and what is ``known`` are the same for all."""
        return Response(None if self.y is None else self.y[coordinate], self.weights, self.known)

    def take(self, positions: Array | slice) -> "Rows":
        """The rows at ``positions`` (integers, a mask or a slice). Groups keep their numbers."""

        def pick(values: Array | None) -> Array | None:
            return None if values is None else values[positions]

        return replace(
            self,
            index=self.index[positions],
            slots=tuple(
                SlotRows(s.a[positions], s.b[positions], s.x[positions], pick(s.offset))
                for s in self.slots
            ),
            y=None if self.y is None else tuple(y[positions] for y in self.y),
            weights=pick(self.weights),
            known={name: values[positions] for name, values in self.known.items()},
            group=pick(self.group),
            effects=tuple(
                EffectRows(pick(e.index), pick(e.loadings), e.unseen) for e in self.effects
            ),
        )
