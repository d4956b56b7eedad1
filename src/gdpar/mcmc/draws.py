"""A run in the user's units, and the verdict on it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gdpar._util.arrays import Array
from gdpar._util.progress import shown
from gdpar.mcmc.convergence import Diagnostics, diagnose
from gdpar.mcmc.kernel import Run
from gdpar.mcmc.mixing import mixing, slowest
from gdpar.mcmc.settings import TREE_DEPTH
from gdpar.model.labels import parameters
from gdpar.model.model import Model
from gdpar.terms.blocks import Parameter

SCREENED = 10  # effects of a large term that each of two screens picks
GAVE_UP = (
    "Sampling gave up early, since {}. Do not rely on these draws. Simplify the model, or write a "
    'more informative prior there; sampler="nuts" makes every attempt in full.'
)
STICKY = (
    "The {} sampler stayed too long at one point, so it may miss a tail of the "
    'posterior. If you chose it, use sampler="auto" or "nuts".'
)


@dataclass(frozen=True, eq=False)
class Draws:
    """``attempts`` says why earlier runs were set aside. ``parts`` are outcomes sampled alone."""

    model: Model
    run: Run
    attempts: tuple[str, ...] = ()
    parts: tuple["Draws", ...] = ()

    @property
    def values(self) -> Array:
        """(dim, draws), chain after chain."""
        return self.run.values.reshape(self.model.dim, -1)

    @cached_property
    def parameters(self) -> list[Parameter]:
        return parameters(self.model, self.values)

    @cached_property
    def labels(self) -> pd.Index:
        names = [label for parameter in self.parameters for label in parameter.labels]
        return pd.Index(names, name="variable")

    @cached_property
    def mixing(self) -> dict[str, Array]:
        if self.parts:
            return _stacked([part.mixing for part in self.parts])
        return self.mixing_of(self.parameters)

    def mixing_of(self, chosen: list[Parameter]) -> dict[str, Array]:
        shape = (-1, *self.run.values.shape[1:])
        pieces = [p.draws for p in chosen]
        if all(piece.size <= 1 << 20 for piece in pieces):  # larger ones are not worth copying
            pieces = [np.vstack(pieces)]
        found = _stacked([mixing(piece.reshape(shape)) for piece in pieces])
        if self.run.details.get("approximate"):  # independent draws agree, however wrong they are
            found["rhat"][:] = np.nan
        return found

    @cached_property
    @shown
    def diagnostics(self) -> Diagnostics:
        return self._judged(self.labels, self.mixing)

    @cached_property
    def verdict(self) -> Diagnostics:
        """`diagnostics`; but of very many effects, only those that a quick screen finds worst."""
        local = [p for p in self.parameters if p.is_local and len(p.draws) > 2 * SCREENED]
        if not local or self.run.details.get("approximate"):
            return self.diagnostics
        labels, pieces, shape = [], [], (-1, *self.run.values.shape[1:])
        for parameter in self.parameters:
            is_screened = any(parameter is other for other in local)
            own = slowest(parameter.draws.reshape(shape), SCREENED) if is_screened else slice(None)
            labels += np.array(parameter.labels, dtype=object)[own].tolist()
            pieces.append(parameter.draws[own])
        return self._judged(labels, mixing(np.vstack(pieces).reshape(shape)))

    def _judged(self, labels: Any, table: dict[str, Array]) -> Diagnostics:
        depth = self.run.details.get("max_treedepth", TREE_DEPTH)
        found = diagnose(labels, table, self.run.stats, depth)
        if self.run.sampler == "laplace":
            reason = self.run.details["doubt"]
            doubt = f'The Laplace approximation is poor: {reason}. Use method="mcmc".'
            return replace(found, messages=() if self.run.passed else (doubt,))
        if self.run.sampler == "normal":
            return replace(found, messages=tuple(self.run.details["faults"]))
        if reason := self.run.details.get("gave_up"):
            found = replace(found, messages=(GAVE_UP.format(reason), *found.messages))
        if self.run.passed:
            return found
        return replace(found, messages=(*found.messages, STICKY.format(self.run.sampler)))


def _stacked(tables: list[dict[str, Array]]) -> dict[str, Array]:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
