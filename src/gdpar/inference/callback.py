"""What a per-draw callback sees, and its use by `gdpar`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any

import numpy as np

from gdpar.arrays import Array
from gdpar.design.design import Design
from gdpar.design.rows import Rows
from gdpar.inference.sampling import Draws
from gdpar.model.labels import by_label, parameters
from gdpar.model.model import Model
from gdpar.model.predictor import Predictor


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns one point into labelled parameters and the predictors of ``rows``."""

    model: Model
    design: Design
    rows: Rows

    @cached_property
    def _predictors(self) -> list[Predictor]:
        slots = enumerate(self.model.slots)
        return [Predictor(self.model, i, self.rows) for i, slot in slots if slot.spec.modelled]

    def params(self, values: Array) -> dict[str, Array]:
        """For ``values`` (dim, draws), the draws of each label."""
        return by_label(parameters(self.model, self.design, values))

    def eta(self, point: Array, offsets: Mapping[int, Array] | None = None) -> Array:
        """(rows,), or (rows, slots) if several are modelled."""
        eta = np.empty((len(self._predictors), len(self.rows)))
        for row, predictor in zip(eta, self._predictors, strict=True):
            row[:] = predictor.at(point) + (offsets or {}).get(predictor.index, 0.0)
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


def replay(draws: Draws, rows: Rows, callback: Callback) -> Draws:
    """Show the callback every draw, the chains in step, and return the draws that it saw.

    It comes after the diagnostics, so that it never sees a run that is then set aside.
    """
    reader, run = Reader(draws.model, draws.design, rows), draws.run
    for index in range(run.values.shape[2]):
        points = enumerate(run.values[:, :, index].T)
        answers = [callback(Draw.at(chain, index, reader, point)) for chain, point in points]
        if any(answers):
            stats = {name: table[:, : index + 1] for name, table in run.stats.items()}
            values = run.values[:, :, : index + 1].copy()
            return replace(draws, run=replace(run, values=values, stats=stats))
    return draws
