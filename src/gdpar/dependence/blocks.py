"""Block schemes. Each draws resamples as counts: how often every row is taken."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy import sparse

from gdpar._util.arrays import Array
from gdpar.dependence.timeline import Timeline

SHIFTS = 4  # positions of a moving box along its own side


class Scheme(Protocol):
    @property
    def n_blocks(self) -> float:
        """How many independent blocks of equal size the data are worth."""

    @property
    def side(self) -> float:
        """Steps or points along a block's edge; infinite if blocks part no neighbours."""

    def counts(self, size: int, generator: np.random.Generator) -> Array:
        """``size`` resamples, as an array (size, rows)."""


def _effective(sizes: Array, repeats: Array | float = 1.0) -> float:
    """Kish's effective number of blocks."""
    return float((repeats * sizes).sum() ** 2 / (repeats * sizes * sizes).sum())


@dataclass(frozen=True, eq=False)
class TimeBlocks:
    """Runs of ``length`` steps inside one series, which wrap round its end if ``circular``.

    A shorter series is one block. Each series is expected to keep its share of the steps.
    """

    timeline: Timeline
    length: int
    circular: bool

    @property
    def _sizes(self) -> Array:
        return np.minimum(self.timeline.lengths, self.length)

    @property
    def n_blocks(self) -> float:
        rows = np.add.reduceat(np.bincount(self.timeline.step), self.timeline.starts)
        repeats = self.timeline.lengths / self._sizes
        return _effective(rows / repeats, repeats)

    @property
    def side(self) -> float:
        return self.length if self.length < self.timeline.longest else math.inf

    def counts(self, size: int, generator: np.random.Generator) -> Array:
        line, sizes, n = self.timeline, self._sizes, self.timeline.n
        repeats = line.lengths / sizes
        shape, series = (size, math.ceil(repeats.sum())), np.empty((size, 0), np.intp)
        while sizes[series].sum(axis=1).min() < n:
            more = generator.choice(len(sizes), shape, p=repeats / repeats.sum())
            series = np.hstack([series, more])
        lengths, origin = line.lengths[series], line.starts[series]
        first = generator.integers(lengths if self.circular else lengths - sizes[series] + 1)
        last = first + np.diff(np.minimum(sizes[series].cumsum(axis=1), n), prepend=0)
        origin = origin + (n + 1) * np.arange(size)[:, None]
        # A block adds one from its first step to its last, and again from 0 if it wraps.
        edges = origin + np.stack(
            [first, 0 * first, np.minimum(last, lengths), np.maximum(last - lengths, 0)]
        )
        signs = np.repeat([1.0, -1.0], edges.size // 2)
        changes = np.bincount(edges.ravel(), signs, size * (n + 1)).reshape(size, -1)
        return changes.cumsum(axis=1).take(line.step, axis=1)


@dataclass(frozen=True, eq=False)
class SpaceBlocks:
    """Boxes whose sides are the coordinates' ranges over ``cells``.

    Tiles come from one grid, which moves in each resample if ``random_origin``. ``moving`` boxes
    overlap, and are placed evenly, so that every point has the same chance however dense its area.
    """

    coords: Array
    cells: int
    moving: bool
    random_origin: bool

    @cached_property
    def _position(self) -> Array:
        """(2, n) in units of a side. The upper edges belong to the last cells."""
        share = (self.coords - self.coords.min(axis=0)) / np.ptp(self.coords, axis=0)
        return np.ascontiguousarray(np.minimum(share.T, 1 - 1e-12) * self.cells)

    @cached_property
    def _tile(self) -> Array:
        x, y = self._position.astype(np.intp)
        return np.unique(x * self.cells + y, return_inverse=True)[1]

    @property
    def n_tiles(self) -> int:
        return int(self._tile.max()) + 1

    @property
    def n_blocks(self) -> float:
        return _effective(np.bincount(self._tile))

    @property
    def side(self) -> float:
        return math.sqrt(len(self.coords) / self.n_blocks)

    @cached_property
    def _boxes(self) -> tuple[Array, sparse.csr_array]:
        """Each point's patch of a finer grid, and which boxes (columns) cover each patch."""
        x, y = (self._position * SHIFTS).astype(np.intp)
        width = SHIFTS * (self.cells + 1)
        patches, patch = np.unique(x * width + y, return_inverse=True)
        corners = patches[:, None] + np.add.outer(width * np.arange(SHIFTS), range(SHIFTS)).ravel()
        box = np.unique(corners.ravel(), return_inverse=True)[1]
        rows = SHIFTS**2 * np.arange(len(patches) + 1)
        return patch, sparse.csr_array((np.ones(len(box)), box, rows))

    def counts(self, size: int, generator: np.random.Generator) -> Array:
        n = len(self.coords)
        if self.moving:
            patch, cover = self._boxes
            taken = _taken(np.tile(np.bincount(patch) @ cover, (size, 1)), n, generator)
            return (cover @ taken.T).T.take(patch, axis=1)
        if not self.random_origin:
            taken = _taken(np.tile(np.bincount(self._tile), (size, 1)), n, generator)
            return taken.take(self._tile, axis=1)
        side, shifts = self.cells + 1, generator.random((2, size, 1))
        tile = (self._position[0] + shifts[0]).astype(np.intp)
        tile += side * np.arange(size)[:, None]
        tile *= side
        tile += (self._position[1] + shifts[1]).astype(np.intp)
        sizes = np.bincount(tile.ravel(), minlength=size * side**2).reshape(size, -1)
        return _taken(sizes, n, generator).take(tile)


def _taken(sizes: Array, n: int, generator: np.random.Generator) -> Array:
    """How often each block of ``sizes`` (resamples, blocks) is drawn before n rows are reached.

    All rows of the last block share what is still missing, so that row order plays no part.
    """
    filled, available = np.flatnonzero(sizes), np.count_nonzero(sizes, axis=1)[:, None]
    offset = available.cumsum()[:, None] - available
    shape = (len(sizes), math.ceil(1.5 * n * (available[:, 0] / sizes.sum(axis=1)).max()) + 8)
    drawn = np.empty((len(sizes), 0), np.intp)
    while (held := sizes.take(drawn)).sum(axis=1).min() < n:
        drawn = np.hstack([drawn, filled[offset + generator.integers(available, size=shape)]])
    share = np.clip((n - held.cumsum(axis=1)) / held + 1, 0, 1)
    return np.bincount(drawn.ravel(), share.ravel(), sizes.size).reshape(sizes.shape)
