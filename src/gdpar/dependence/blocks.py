"""Block schemes. Each draws resamples as row weights, which the rows of a block share.

This is a block multiplier bootstrap. The weights are Gamma with mean 1, so no resample loses a
rare level or a step. Their covariance is the Bartlett kernel of blocks drawn with replacement.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse

from gdpar._util.arrays import Array
from gdpar.dependence.timeline import Timeline

SPREAD = 0.5  # the sd of a weight; at 1, many are so small that a prior takes over a rare level
SHIFTS = 4  # positions of a moving box along its own side
MOST_PAIRS = 10_000  # at each distance in space


class Pairs(NamedTuple):
    """Pairs of rows that lie about equally far apart."""

    one: Array
    other: Array
    distance: Array


class Scheme(Protocol):
    @property
    def n_blocks(self) -> float:
        """How many independent blocks of equal size the data are worth."""

    def weights(self, size: int, generator: np.random.Generator) -> Array:
        """``size`` resamples, as an array (size, rows)."""

    def pairs(self, generator: np.random.Generator) -> Iterator[Pairs]:
        """Neighbours first, then rows ever further apart."""

    def patches(self, reach: float, size: int, generator: np.random.Generator) -> Array:
        """Labels (size, rows) that two rows share with probability exp(−distance / ``reach``)."""


def _effective(sizes: Array, repeats: Array | float = 1.0) -> float:
    """Kish's effective number of blocks."""
    return float((repeats * sizes).sum() ** 2 / (repeats * sizes * sizes).sum())


def _gamma(shape: tuple[int, int], generator: np.random.Generator, parts: int = 1) -> Array:
    """Independent values, of which ``parts`` add up to a weight."""
    return generator.gamma(SPREAD**-2 / parts, SPREAD**2, shape)


def _picked(values: Array, places: Array) -> Array:
    """`numpy.take_along_axis` on the last axis, several times quicker."""
    return values.take(places + values.shape[1] * np.arange(len(values))[:, None])


def _runs(gaps: Array, reach: float, size: int, generator: np.random.Generator) -> Array:
    """Number the runs into which a Poisson process cuts points that lie ``gaps`` apart."""
    return (generator.random((size, len(gaps))) >= np.exp(-gaps / reach)).cumsum(axis=1)


@dataclass(frozen=True, eq=False)
class TimeBlocks:
    """Runs of ``length`` steps inside one series, from a random origin in each resample.

    If ``circular``, the last run wraps round to the start. A series no longer than a run is one.
    """

    timeline: Timeline
    length: int
    circular: bool

    @property
    def n_blocks(self) -> float:
        line = self.timeline
        rows = np.add.reduceat(np.bincount(line.step), line.starts)
        repeats = np.maximum(line.lengths / self.length, 1)
        return _effective(rows / repeats, repeats)

    def weights(self, size: int, generator: np.random.Generator) -> Array:
        line, lengths = self.timeline, self.timeline.lengths
        origins = np.where(lengths > self.length, lengths if self.circular else self.length, 1)
        position = generator.integers(origins, size=(size, len(lengths))).take(line.series, axis=1)
        position += np.arange(line.n) - line.starts[line.series]
        if self.circular:
            position %= lengths[line.series]
        most = lengths // self.length + 2
        position //= self.length
        position += (most.cumsum() - most)[line.series]
        return _picked(_gamma((size, most.sum()), generator), position).take(line.step, axis=1)

    def pairs(self, generator: np.random.Generator) -> Iterator[Pairs]:
        line = self.timeline
        shuffled = generator.permutation(len(line.step))  # the order of tied rows means nothing
        order = shuffled[np.argsort(line.step[shuffled], kind="stable")]
        step = line.step[order]
        for lag in 2 ** np.arange((len(step) // 2).bit_length()):
            at = np.flatnonzero(line.series[step[lag:]] == line.series[step[:-lag]])
            if len(at):
                yield Pairs(order[at], order[at + lag], step[at + lag] - step[at])

    def patches(self, reach: float, size: int, generator: np.random.Generator) -> Array:
        gaps = np.ones(self.timeline.n)
        gaps[self.timeline.starts] = np.inf
        return _runs(gaps, reach, size, generator).take(self.timeline.step, axis=1)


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

    def weights(self, size: int, generator: np.random.Generator) -> Array:
        if self.moving:
            patch, cover = self._boxes
            return (cover @ _gamma((cover.shape[1], size), generator, SHIFTS**2)).T[:, patch]
        if not self.random_origin:
            return _gamma((size, self.n_tiles), generator).take(self._tile, axis=1)
        x, y = (self._position[:, None] + generator.random((2, size, 1))).astype(np.int32)
        side = self.cells + 1
        return _picked(_gamma((size, side**2), generator), x * side + y)

    def pairs(self, generator: np.random.Generator) -> Iterator[Pairs]:
        """Each point's nearest among ever fewer others, by the city-block distance of `patches`."""
        from scipy.spatial import KDTree

        n = len(self.coords)
        one = generator.permutation(n)[:MOST_PAIRS]
        for level in range((n // 4).bit_length()):
            among = generator.choice(n, n >> level, replace=False)
            distance, at = KDTree(self.coords[among]).query(self.coords[one], k=2, p=1)
            chosen = np.arange(len(one)), (among[at[:, 0]] == one).astype(np.intp)
            yield Pairs(one, among[at[chosen]], distance[chosen])

    @cached_property
    def _axes(self) -> list[tuple[Array, Array]]:
        """For each axis, the gaps between its distinct values, and each point's rank."""
        distinct = (np.unique(axis, return_inverse=True) for axis in self.coords.T)
        return [(np.diff(values, prepend=values[0]), rank) for values, rank in distinct]

    def patches(self, reach: float, size: int, generator: np.random.Generator) -> Array:
        x, y = (_runs(gaps, reach, size, generator).take(rank, 1) for gaps, rank in self._axes)
        return x * len(self.coords) + y
