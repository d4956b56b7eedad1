"""Between the model's values and the parameters of its Stan program."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

import numpy as np

from gdpar._util.arrays import Array
from gdpar.terms.variables import Variable


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The ``variables`` in Stan's order. Held values are those of ``point``.

    Every array is (numbers, draws).
    """

    variables: tuple[Variable, ...]
    point: Array

    @property
    def dim(self) -> int:
        """The number of unconstrained coordinates."""
        return sum(variable.size for variable in self.variables)

    def declared(self, values: Array) -> Array:
        return np.vstack([variable.declared(values) for variable in self.variables])

    def free(self, values: Array) -> Array:
        return np.vstack([variable.free(values) for variable in self.variables])

    def _parts(self, table: Array, sizes: list[int]) -> Iterator[tuple[Variable, Array]]:
        return zip(self.variables, np.split(table, np.cumsum(sizes)[:-1]), strict=True)

    def from_declared(self, declared: Array) -> Array:
        values = self.point[:, None].repeat(declared.shape[1], axis=1)
        for variable, own in self._parts(declared, [prod(v.shape) for v in self.variables]):
            variable.store(own, values)
        return values

    def from_free(self, free: Array) -> tuple[Array, Array]:
        """The model's values, and their log Jacobian."""
        values = self.point[:, None].repeat(free.shape[1], axis=1)
        jacobian = np.zeros(free.shape[1])
        for variable, own in self._parts(free, [v.size for v in self.variables]):
            jacobian += variable.fill(own, values)
        return values, jacobian
