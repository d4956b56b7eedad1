"""Moments and the CDF of a custom family, whose author gives only a way to draw from it.

Replicates are drawn at the nodes of a fixed lattice of slot values and interpolated, so a cell's
result does not depend on which other cells are asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from gdpar.arrays import Array
from gdpar.backends.snippets import Snippets


@lru_cache(maxsize=1024)
def _sorted_replicates(snippets: Snippets, etas: tuple[float, ...]) -> Array:
    return np.sort(snippets.replicates(etas))


@lru_cache(maxsize=65536)
def _moments(snippets: Snippets, etas: tuple[float, ...]) -> Array:
    replicates = _sorted_replicates(snippets, etas)
    return np.array([replicates.mean(), replicates.var()])


@dataclass(frozen=True)
class Lattice:
    """``unbounded`` says that the first slot may be in the outcome's units, and so of any size."""

    snippets: Snippets
    unbounded: bool

    def _bracket(self, slot: int, eta: Array) -> tuple[Array, Array]:
        density = 8 if slot else 64 if self.snippets.y_type == "int" else 32
        stretch = self.unbounded and slot == 0
        cell = np.floor(density * (np.arcsinh(eta) if stretch else eta))
        low, high = cell / density, (cell + 1) / density
        return (np.sinh(low), np.sinh(high)) if stretch else (low, high)

    def _nodes(self, etas: Sequence[Array]) -> Iterator[tuple[tuple[float, ...], Array, Array]]:
        """Each node, with the flat cells that it borders and its weight in them."""
        etas = [eta.ravel() for eta in etas]
        lows, highs = zip(*(self._bracket(k, eta) for k, eta in enumerate(etas)), strict=True)
        order = np.lexsort(lows)
        changes = np.any([np.diff(low[order]) != 0 for low in lows], axis=0)
        for cells in np.split(order, np.flatnonzero(changes) + 1):
            sides = []
            for eta, low, high in zip(etas, lows, highs, strict=True):
                below, above = float(low[cells[0]]), float(high[cells[0]])
                share = (eta[cells] - below) / (above - below)
                sides.append([(below, 1 - share), (above, share)])
            for corner in product(*sides):
                node, shares = zip(*corner, strict=True)
                yield node, cells, np.prod(shares, axis=0)

    def moments(self, etas: Sequence[Array]) -> Array:
        """The mean and the variance, stacked on a first axis."""
        etas = np.broadcast_arrays(*etas)
        out = np.zeros((2, etas[0].size))
        for node, cells, weight in self._nodes(etas):
            out[:, cells] += np.outer(_moments(self.snippets, node), weight)
        return out.reshape(2, *etas[0].shape)

    def cdf(self, y: Array, etas: Sequence[Array], strict: bool) -> Array:
        y, *etas = np.broadcast_arrays(y, *etas)
        # Nodes can lie many standard deviations apart, so a real y moves with the mean.
        moving = self.unbounded and self.snippets.y_type == "real"
        at, out = (y - self.moments(etas)[0] if moving else y).ravel(), np.zeros(y.size)
        for node, cells, weight in self._nodes(etas):
            replicates = _sorted_replicates(self.snippets, node)
            shift = _moments(self.snippets, node)[0] if moving else 0
            below = np.searchsorted(replicates, at[cells] + shift, "left" if strict else "right")
            out[cells] += weight * below / len(replicates)
        return out.reshape(y.shape)
