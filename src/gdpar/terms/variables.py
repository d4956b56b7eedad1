"""The parameters of a Stan program, and Stan's own transforms of them, in NumPy.

A variable has the model's ``values``, the values as it is ``declared``, and Stan's ``free`` ones.
Each is an array (numbers, draws).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, logit

from gdpar._util.arrays import Array
from gdpar.families.links import Link

Reader = Callable[[Array], Array]  # from the model's values (dim, draws)


class Quantity(NamedTuple):
    """One function of the parameters, as ``stan`` text and in ``numpy``."""

    stan: str
    numpy: Reader


def zero(values: Array) -> Array:
    return np.zeros((1, 1))


def _one(values: Array) -> Array:
    return np.ones((1, 1))


def to_free(value: Array, low: float, high: float) -> Array:
    below, above = value - low, high - value
    if np.isfinite(high - low):
        return logit(below / (high - low))
    return np.log(np.minimum(below, above)) if np.isfinite([low, high]).any() else value


def from_free(free: Array, low: float, high: float) -> tuple[Array, Array]:
    """The inverse of `to_free`, and its log Jacobian."""
    if np.isfinite(high - low):
        jacobian = np.log(high - low) + log_expit(free) + log_expit(-free)
        return low + (high - low) * expit(free), jacobian
    if np.isfinite([low, high]).any():
        return low + np.exp(free) if low > -np.inf else high - np.exp(free), free
    return free, np.zeros(free.shape)


@dataclass(frozen=True, eq=False)
class Variable(ABC):
    """It stands for the model's values ``at``, and may read those of earlier variables."""

    name: str
    shape: tuple[int, ...]
    at: Array

    @property
    def size(self) -> int:
        """The number of its free values."""
        return len(self.at)

    @abstractmethod
    def declared(self, values: Array) -> Array: ...

    @abstractmethod
    def store(self, declared: Array, values: Array) -> None:
        """The inverse of `declared`."""

    @abstractmethod
    def free(self, values: Array) -> Array: ...

    @abstractmethod
    def fill(self, free: Array, values: Array) -> Array:
        """The inverse of `free`. It returns the log Jacobian of the model's values."""


@dataclass(frozen=True, eq=False)
class Bounded(Variable):
    """A real or a vector within ``bounds``, which the model holds on the scale of a ``link``."""

    link: Link
    bounds: tuple[float, float]

    def declared(self, values: Array) -> Array:
        return self.link.inverse(values[self.at])

    def store(self, declared: Array, values: Array) -> None:
        values[self.at] = self.link.link(declared)

    def free(self, values: Array) -> Array:
        return to_free(self.declared(values), *self.bounds)

    def fill(self, free: Array, values: Array) -> Array:
        declared, jacobian = from_free(free, *self.bounds)
        self.store(declared, values)
        return (jacobian - self.link.log_jacobian(values[self.at])).sum(axis=0)


@dataclass(frozen=True, eq=False)
class Vector(Variable):
    """A vector with Stan's ``offset`` and ``multiplier``, and with a ``shift`` from the model's.

    It may hold coordinates in an orthonormal basis, to which ``reduce`` leads from the values, and
    from which ``expand`` leads back.
    """

    shift: Reader
    offset: Reader = zero
    multiplier: Reader = _one
    reduce: Callable[[Array], Array] = np.asarray
    expand: Callable[[Array], Array] = np.asarray

    @property
    def size(self) -> int:
        return self.shape[0]

    def declared(self, values: Array) -> Array:
        return self.reduce(values[self.at]) + self.shift(values)

    def store(self, declared: Array, values: Array) -> None:
        values[self.at] = self.expand(declared - self.shift(values))

    def free(self, values: Array) -> Array:
        return (self.declared(values) - self.offset(values)) / self.multiplier(values)

    def fill(self, free: Array, values: Array) -> Array:
        multiplier = np.broadcast_to(self.multiplier(values), free.shape)
        self.store(self.offset(values) + multiplier * free, values)
        return np.log(multiplier).sum(axis=0)


def correlation_root(angles: Array, size: int) -> Array:
    """The Cholesky factor (size, size, draws), from atanh of the canonical partial correlations."""
    root, rest = np.zeros((size, size, angles.shape[1])), iter(angles)
    for e in range(size):
        left = 1.0
        for f, angle in zip(range(e), rest, strict=False):
            root[e, f], left = left * np.tanh(angle), left / np.cosh(angle)
        root[e, e] = left
    return root


@dataclass(frozen=True, eq=False)
class CorrelationRoot(Variable):
    """A ``cholesky_factor_corr``. The model holds twice its free values."""

    def declared(self, values: Array) -> Array:
        root = correlation_root(self.free(values), self.shape[0])
        return root.swapaxes(0, 1).reshape(-1, values.shape[1])

    def store(self, declared: Array, values: Array) -> None:
        root = declared.reshape(*self.shape, -1).swapaxes(0, 1)
        left = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1))[:, ::-1]
        rows, columns = np.tril_indices(len(root), -1)
        values[self.at] = 2 * np.arcsinh(root[rows, columns] / left[rows, columns + 1])

    def free(self, values: Array) -> Array:
        return values[self.at] / 2

    def fill(self, free: Array, values: Array) -> Array:
        values[self.at] = 2 * free
        return np.full(free.shape[1], self.size * np.log(2))
