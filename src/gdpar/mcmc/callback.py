"""What a per-draw callback sees."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.rows import Rows
from gdpar.model.labels import by_label, parameters
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns one point into labelled parameters and the predictors of ``rows``."""

    model: Model
    rows: Rows

    @cached_property
    def _predictors(self) -> list[Predictor]:
        slots = enumerate(self.model.slots)
        return [Predictor(self.model, i, self.rows) for i, slot in slots if slot.spec.modelled]

    def params(self, values: Array) -> dict[str, Array]:
        """For ``values`` (dim, draws), the draws of each label."""
        return by_label(parameters(self.model, values))

    def eta(self, point: Array, offsets: Mapping[int, Array] | None = None) -> Array:
        """(rows,), or (rows, slots) if several are modelled."""
        eta = np.empty((len(self._predictors), len(self.rows)))
        for row, predictor in zip(eta, self._predictors, strict=True):
            row[:] = predictor(point[:, None])[:, 0] + (offsets or {}).get(
                predictor.slot.index, 0.0
            )
        return eta[0] if len(eta) == 1 else eta.T


@dataclass(frozen=True, eq=False)
class Draw:
    """One draw, read-only. ``chain`` and ``index`` count from 0."""

    chain: int
    index: int
    _params: Callable[[], dict[str, Array]] = field(repr=False)
    _train: Callable[[], Array] = field(repr=False)

    @classmethod
    def at(
        cls, chain: int, index: int, reader: Reader, point: Array, offsets: Any = None
    ) -> "Draw":
        params = partial(reader.params, point[:, None])
        return cls(chain, index, params, partial(reader.eta, point, offsets))

    @cached_property
    def params(self) -> Mapping[str, float]:
        """The parameters, labelled as in a fit's summary."""
        return MappingProxyType({label: float(row[0]) for label, row in self._params().items()})

    @cached_property
    def train(self) -> Array:
        """Each training row's eta, offset included; a column for each slot if there are several."""
        eta = self._train()
        eta.flags.writeable = False
        return eta


Callback = Callable[[Draw], Any]
