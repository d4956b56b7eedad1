"""From weighted proposals to a Markov chain: a screen by rejection sampling, then Metropolis."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array


class Proposed(NamedTuple):
    """A column for each proposal. Its ``values``, or its ``z``, are left empty where not needed."""

    values: Array
    x: Array
    z: Array
    log_density: Array
    log_weight: Array

    def take(self, columns: Array | slice) -> "Proposed":
        if isinstance(columns, slice):
            return Proposed(*(part[..., columns] for part in self))
        return Proposed(*(part.take(columns, axis=-1) for part in self))


def bar_for(log_weights: Array, share: float) -> float:
    """The log weight by which `screened` passes this ``share`` of such proposals."""
    ordered = np.sort(log_weights[np.isfinite(log_weights)])
    if share >= 1 or not len(ordered):
        return -math.inf
    below = np.logaddexp.accumulate(ordered)
    passed = share * len(ordered) - np.arange(len(ordered))[::-1]  # of those up to each
    # Each split into those that always pass and the rest overstates the share, but the true one.
    return float(np.min(below[passed > 0] - np.log(passed[passed > 0])))


def screened(log_weight: Array, bar: float, generator: np.random.Generator) -> tuple[Array, Array]:
    """Which proposals pass rejection sampling, and the log weights that all would then have."""
    failed = log_weight + generator.standard_exponential(len(log_weight)) < bar
    return np.flatnonzero(~failed), np.maximum(log_weight, bar)


class Dealer:
    """Cuts a ``stream`` of batches into stretches of any length."""

    def __init__(self, stream: Iterator[Proposed]) -> None:
        self.stream, self.left = stream, next(stream)

    def deal(self, count: int) -> list[Proposed]:
        found = []
        while (size := len(self.left.log_weight)) < count:
            found.append(self.left)
            count, self.left = count - size, next(self.stream)
        found.append(self.left.take(slice(count)))
        self.left = self.left.take(slice(count, None))
        return found


class Walk:
    """One chain, carried from one stretch of proposals to the next."""

    def __init__(self) -> None:
        self.held: Proposed | None = None
        self.age = 0

    def through(
        self, proposed: Proposed, count: int, generator: np.random.Generator
    ) -> tuple[Proposed, dict[str, Array]]:
        """The last ``count`` states, and their statistics."""
        size = len(proposed.log_weight)
        bids = proposed.log_weight + generator.standard_exponential(size)
        first = self.held.log_weight if self.held else -math.inf
        chosen = accepted(proposed.log_weight, bids, first)[-count:]
        found = proposed.take(chosen)
        for part, before in zip(found, self.held or (), strict=False):
            part[..., chosen < 0] = before[..., None]
        ages = np.arange(size - count, size) - chosen + self.age * (chosen < 0)
        self.held, self.age = Proposed(*(part[..., -1].copy() for part in found)), ages[-1]
        moves = np.full(count, np.mean(ages == 0))
        return found, {"lp": found.log_density, "accept_stat": moves, "stay": 1 + ages}


def accepted(log_weights: Array, bids: Array, first: Array | float) -> Array:
    """The proposal held after each step, or −1. A bid above the held weight is accepted."""
    weights, held, weight, visited = log_weights.tolist(), -1, float(first), []
    for index, bid in enumerate(bids.tolist()):
        if bid > weight:
            held, weight = index, weights[index]
        visited.append(held)
    return np.array(visited)
