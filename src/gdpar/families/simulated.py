"""Moments and the CDF of a custom family, whose author gives only a way to draw from it.

Replicates are drawn at the nodes of a fixed lattice of slot values and interpolated, so a cell's
result does not depend on which other cells are asked for.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.backends.snippets import Snippets

# Both are shares of the range between the 10% and 90% points.
_APART = 0.1  # two nodes whose centres differ by more are too far apart to be mixed as they are
_NEGLIGIBLE = 0.002
_MOST_CODE = 20


@lru_cache(maxsize=1024)
def _sorted_replicates(snippets: Snippets, etas: tuple[float, ...]) -> Array:
    return np.sort(snippets.replicates(etas))


class _Summary(NamedTuple):
    """``centre`` is the trimmed mean, and ``spread`` the range from the 10% to the 90% point."""

    mean: float
    variance: float
    centre: float
    spread: float


@lru_cache(maxsize=65536)
def _summary(snippets: Snippets, etas: tuple[float, ...]) -> _Summary:
    replicates = _sorted_replicates(snippets, etas)
    inner = replicates[len(replicates) // 10 : -len(replicates) // 10]
    return _Summary(replicates.mean(), replicates.var(), inner.mean(), inner[-1] - inner[0])


class _Edge:
    """Two neighbouring nodes that differ in the first slot alone."""

    def __init__(self, snippets: Snippets, ends: Sequence[float], others: Sequence[float]) -> None:
        self.snippets, self.nodes = snippets, [(end, *others) for end in ends]
        low, high = self.summaries = [_summary(snippets, node) for node in self.nodes]
        spread = max(low.spread, high.spread)
        self.apart = abs(high.centre - low.centre) > _APART * spread
        # The slot may shift the outcome or scale it. Where that matters, the midpoint tells which.
        self.scales = False
        if self.apart and min(low.centre, high.centre, low.mean, high.mean) > 0:
            shifted, scaled = (low.centre + high.centre) / 2, np.sqrt(low.centre * high.centre)
            if shifted - scaled > _NEGLIGIBLE * spread:
                middle = _summary(snippets, (sum(ends) / 2, *others)).centre
                self.scales = abs(middle - scaled) < abs(middle - shifted)

    def between(self, figure: str, share: Array) -> Array:
        low, high = (getattr(summary, figure) for summary in self.summaries)
        return low ** (1 - share) * high**share if self.scales else low * (1 - share) + high * share

    def cdf(self, y: Array, share: Array, strict: bool) -> Array:
        """The mixture of the two ends, each first moved to the centre of the cell if ``apart``."""
        out, centre = np.zeros(len(y)), self.between("centre", share)
        counts = self.apart and self.snippets.y_type == "int"
        if counts:  # each whole number is spread over the unit around it
            y = np.ceil(y) - 0.5 if strict else np.floor(y) + 0.5
        for node, own, weight in zip(self.nodes, self.summaries, (1 - share, share), strict=True):
            replicates, at = _sorted_replicates(self.snippets, node), y
            if self.apart:
                at = y * (own.centre / centre) if self.scales else y + (own.centre - centre)
            if counts:
                part, whole = np.modf(np.clip(at, -(2.0**31), 2.0**31) + 0.5)
                first, last = np.searchsorted(replicates, [whole, whole + np.sign(part)])
                below = first + np.abs(part) * (last - first)
            else:
                below = np.searchsorted(replicates, at, "left" if strict else "right")
            out += weight * below / len(replicates)
        return out


@dataclass(frozen=True)
class Lattice:
    """``unbounded`` says that the first slot may be in the outcome's units, and so of any size."""

    snippets: Snippets
    unbounded: bool

    def _bracket(self, slot: int, eta: Array) -> tuple[Array, Array]:
        if slot > len(self.snippets.dispersions):
            return self._bracket_column(
                self.snippets.columns[slot - len(self.snippets.dispersions) - 1], eta
            )
        density = 8 if slot else 64 if self.snippets.y_type == "int" else 32
        stretch = self.unbounded and slot == 0
        cell = np.floor(density * (np.arcsinh(eta) if stretch else eta))
        low, high = cell / density, (cell + 1) / density
        return (np.sinh(low), np.sinh(high)) if stretch else (low, high)

    @staticmethod
    def _bracket_column(name: str, values: Array) -> tuple[Array, Array]:
        """Counts and codes are nodes themselves. Other values have nodes in constant ratio."""
        is_node = (values % 1 == 0) & ((np.abs(values) <= _MOST_CODE) | name.startswith("vint"))
        cell = np.floor(8 * np.log(np.where(is_node, 1, np.abs(values))))
        low, high = (np.sign(values) * np.exp(end / 8) for end in (cell, cell + 1))
        return np.where(is_node, values, low), np.where(is_node, values + 1, high)

    def _edges(self, etas: Sequence[Array]) -> Iterator[tuple[_Edge, Array, Array, Array]]:
        """Each edge, the flat cells that it borders, their places along it, and its weight."""
        etas = [eta.ravel() for eta in etas]
        lows, highs = zip(*(self._bracket(k, eta) for k, eta in enumerate(etas)), strict=True)
        order = np.lexsort(lows)
        changes = np.any([np.diff(low[order]) != 0 for low in lows], axis=0)
        for cells in np.split(order, np.flatnonzero(changes) + 1):
            sides: list[list[tuple[float, Array]]] = []
            for eta, low, high in zip(etas, lows, highs, strict=True):
                below, above = float(low[cells[0]]), float(high[cells[0]])
                share = (eta[cells] - below) / (above - below)
                is_needed = not sides or share.any()
                sides.append([(below, 1 - share), (above, share)][: 1 + is_needed])
            (below, _), (above, along) = sides[0]
            for corner in product(*sides[1:]):
                edge = _Edge(self.snippets, (below, above), [node for node, _ in corner])
                yield edge, cells, along, np.prod([share for _, share in corner], axis=0)

    def moments(self, etas: Sequence[Array]) -> Array:
        """The mean and the variance, stacked on a first axis."""
        etas = np.broadcast_arrays(*etas)
        out = np.zeros((2, etas[0].size))
        for edge, cells, along, weight in self._edges(etas):
            out[:, cells] += [weight * edge.between(name, along) for name in ("mean", "variance")]
        return out.reshape(2, *etas[0].shape)

    def cdf(self, y: Array, etas: Sequence[Array], strict: bool) -> Array:
        y, *etas = np.broadcast_arrays(y, *etas)
        at, out = y.ravel(), np.zeros(y.size)
        for edge, cells, along, weight in self._edges(etas):
            out[cells] += weight * edge.cdf(at[cells], along, strict)
        return out.reshape(y.shape)
