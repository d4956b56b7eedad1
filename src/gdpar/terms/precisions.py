"""Normal priors, by their precision Q(ψ) = Σₖ wₖ(ψ)·Qₖ. Every method takes a batch of values."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gdpar._util.arrays import Array
from gdpar.families.special import LOG_ROOT_2PI
from gdpar.linalg.blocks import inverse_root
from gdpar.linalg.cells import Cells
from gdpar.terms.blocks import Block, positions


class Precision(ABC):
    """The prior of ``blocks``, which depends on the ``hypers``.

    If the values are independent across the levels of a ``grouping``, they lie level by level
    within each effect. ``constraints`` are orthonormal rows that map the values to 0.
    """

    blocks: tuple[Block, ...]
    hypers: tuple[Block, ...] = ()
    grouping: Hashable | None = None
    levels: int = 1

    @property
    def constraints(self) -> Array | None:
        return None

    @cached_property
    def positions(self) -> Array:
        return positions(self.blocks)

    @cached_property
    def at(self) -> Any:
        """Its positions; as a slice where they run on, so that reading them copies nothing."""
        first, last = self.positions[[0, -1]]
        return slice(first, last + 1) if last - first < len(self.positions) else self.positions

    @property
    def rank(self) -> int:
        return len(self.positions) - (0 if self.constraints is None else len(self.constraints))

    @abstractmethod
    def cells(self) -> Cells:
        """The pieces Qₖ, with the values numbered from 0."""

    @abstractmethod
    def weights(self, values: Array) -> Array:
        """(pieces, draws)."""

    @abstractmethod
    def log_det(self, values: Array) -> Array | float: ...

    @abstractmethod
    def times(self, own: Array, values: Array) -> Array:
        """Q·own."""

    @abstractmethod
    def sample(self, generator: np.random.Generator, values: Array) -> Array: ...

    def gap(self, values: Array) -> Array:
        """Its values less their prior mean."""
        return values[self.at]

    def log_density(self, values: Array) -> Array:
        gap = self.gap(values)
        squares = np.einsum("ij,ij->j", gap, self.times(gap, values))
        return (self.log_det(values) - squares) / 2 - self.rank * LOG_ROOT_2PI


class Diagonal(Precision):
    """Independent values, with one standard deviation or with one each."""

    @abstractmethod
    def log_sds(self, values: Array) -> Array:
        """(1 or size, draws)."""

    def weights(self, values: Array) -> Array:
        return np.exp(-2 * self.log_sds(values))

    def log_det(self, values: Array) -> Array:
        logs = self.log_sds(values)
        return -2 * self.rank / len(logs) * logs.sum(axis=0)

    def times(self, own: Array, values: Array) -> Array:
        return own * self.weights(values)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        noise = generator.standard_normal((self.rank, values.shape[1]))
        return noise * np.exp(self.log_sds(values))


class Scaled(Diagonal):
    """N(0, scale²·I). The ``scale`` is a block if it is learned, and otherwise a number."""

    def __init__(
        self, block: Block, scale: Block | float, grouping: Hashable | None = None
    ) -> None:
        self.blocks, self.scale, self.grouping = (block,), scale, grouping
        self.hypers = (scale,) if isinstance(scale, Block) else ()
        self.levels = 1 if grouping is None else block.size

    def cells(self) -> Cells:
        return Cells.diagonal(np.arange(self.rank))

    def log_sds(self, values: Array) -> Array:
        if isinstance(self.scale, Block):
            return values[self.scale.span]
        return np.full((1, values.shape[1]), math.log(self.scale))


class Fixed(Precision):
    """A known ``matrix`` and ``mean``."""

    def __init__(self, blocks: Sequence[Block], matrix: Array, mean: float = 0.0) -> None:
        self.blocks, self.matrix, self.mean = tuple(blocks), matrix, mean

    @cached_property
    def _root(self) -> Array:
        return np.linalg.cholesky(self.matrix)

    def cells(self) -> Cells:
        return Cells.of(self.matrix)

    def weights(self, values: Array) -> Array:
        return np.ones((1, values.shape[1]))

    def log_det(self, values: Array) -> float:
        return 2 * float(np.log(self._root.diagonal()).sum())

    def gap(self, values: Array) -> Array:
        return values[self.at] - self.mean if self.mean else values[self.at]

    def times(self, own: Array, values: Array) -> Array:
        return np.dot(self.matrix, own)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        noise = generator.standard_normal((self.rank, values.shape[1]))
        return self.mean + np.linalg.solve(self._root.T, noise)


class Correlated(Precision):
    """Σ⁻¹ ⊗ I: each level has one effect for each of the ``scales``.

    ``partials`` hold logit((1 + ρ) / 2) of the canonical partial correlations ρ, row by row through
    the lower triangle (Lewandowski, Kurowicka and Joe, 2009). Without them Σ is diagonal.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        scales: Sequence[Block],
        partials: Sequence[Block],
        grouping: Hashable,
    ) -> None:
        self.blocks, self.scales, self.partials = tuple(blocks), tuple(scales), tuple(partials)
        self.hypers, self.grouping = (*scales, *partials), grouping
        self.levels, self._entries = self.rank // len(scales), np.tril_indices(len(scales))

    def root(self, values: Array) -> Array:
        """The Cholesky factor of Σ: (effects, effects, draws)."""
        root = np.zeros((len(self.scales), len(self.scales), values.shape[1]))
        halves = (values[block.start] / 2 for block in self.partials)
        for e, scale in enumerate(self.scales):
            left = np.exp(values[scale.start])
            for f, half in zip(range(e), halves, strict=False):
                root[e, f], left = left * np.tanh(half), left / np.cosh(half)
            root[e, e] = left
        return root

    def _inverse(self, values: Array) -> Array:
        root = self.root(values)
        inverse = inverse_root(np.einsum("ikb,jkb->ijb", root, root))
        return np.einsum("kib,kjb->ijb", inverse, inverse)

    def cells(self) -> Cells:
        rows, columns = (
            (self.levels * effects[:, None] + np.arange(self.levels)).ravel()
            for effects in self._entries
        )
        return Cells(rows, columns, np.ones(len(rows)), np.arange(len(rows)) // self.levels)

    def weights(self, values: Array) -> Array:
        return self._inverse(values)[self._entries]

    def log_det(self, values: Array) -> Array:
        return -2 * self.levels * np.log(np.diagonal(self.root(values))).sum(axis=1)

    def times(self, own: Array, values: Array) -> Array:
        table = own.reshape(len(self.scales), self.levels, -1)
        return np.einsum("ijb,jkb->ikb", self._inverse(values), table).reshape(len(own), -1)

    def draw(self, generator: np.random.Generator, values: Array, levels: int) -> Array:
        """The effects of so many levels: (effects, levels, draws)."""
        noise = generator.standard_normal((len(self.scales), levels, values.shape[1]))
        return np.einsum("ijb,jkb->ikb", self.root(values), noise)

    def sample(self, generator: np.random.Generator, values: Array) -> Array:
        return self.draw(generator, values, self.levels).reshape(self.rank, -1)
