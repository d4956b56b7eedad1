"""A family between two limits, low < Y <= high: its mass, moments and draws there.

An infinite limit is none. Censoring, truncation and delayed entry are all such windows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.families.base import Etas, Family

REJECTIONS = 8  # rounds of plain draws, before the cells that are left are inverted
MOST_TERMS = 100_000  # of a sum over counts
_NEARLY_ALL = -1e-3  # above this log CDF, a difference is taken in the upper tail
_UNDERFLOW = -600.0  # a log mass that a cumulative hazard still holds
# Takahasi and Mori's double-exponential rule on (0, ∞).
_STEP = 0.125
_NODES = np.arange(-3.5, 3.51, _STEP)
_DISTANCES = np.exp(np.pi / 2 * np.sinh(_NODES))
_WIDTHS = _STEP * np.pi / 2 * np.cosh(_NODES) * _DISTANCES


def log_difference(larger: Array, smaller: Array) -> Array:
    """log(exp(larger) − exp(smaller))."""
    with np.errstate(all="ignore"):
        return larger + np.log(-np.expm1(np.fmin(smaller - larger, 0)))


def log_mass(
    family: Family, low: Array | None, high: Array | None, etas: Etas, known: Mapping[str, Array]
) -> Array:
    """log P(low < Y <= high), where one limit may be None."""
    if low is None:
        return family.logcdf(np.asarray(high), etas, **known)
    if high is None:
        return family.logsf(low, etas, **known)
    above: Iterable[Array] = (family.logsf(limit, etas, **known) for limit in (low, high))
    if family.has_exact_hazard:
        found = log_difference(*(above := tuple(above)))
        if (found > _UNDERFLOW).all():
            return found
    below = family.logcdf(low, etas, **known)
    found = log_difference(family.logcdf(high, etas, **known), below)
    if (is_far := below > _NEARLY_ALL).any():
        found = np.where(is_far, log_difference(*above), found)
    return found


def first_where(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The least float in (low, high] at which ``is_past``, by bisecting the floats in order."""

    def flipped(bits: Array) -> Array:
        return bits ^ ((bits >> 63) & np.iinfo(np.int64).max)

    left, right = (flipped(np.array(end, float).view(np.int64)) for end in (low, high))
    for _ in range(64):
        middle = (left >> 1) + (right >> 1) + ((left | right) & 1)
        past = is_past(flipped(middle).view(float))
        left, right = np.where(past, left, middle), np.where(past, middle, right)
    return flipped(right).view(float)


@dataclass(frozen=True, eq=False)
class Window:
    """``family`` at ``etas`` and the ``known`` values that it reads, given low < Y <= high."""

    family: Family
    etas: Etas
    known: Mapping[str, Array]
    low: Array
    high: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast(self.low, self.high, *self.etas, *self.known.values()).shape

    def log_mass(self) -> Array:
        return self._between(self.low, self.high)

    def _between(self, low: Array, high: Array) -> Array:
        if (high == np.inf).all():
            return log_mass(self.family, low, None, self.etas, self.known)
        if (low == -np.inf).all():
            return log_mass(self.family, None, high, self.etas, self.known)
        return log_mass(self.family, low, high, self.etas, self.known)

    def cdf(self, y: Array) -> Array:
        inside = np.clip(y, self.low, self.high)
        return np.minimum(np.exp(self._between(self.low, inside) - self.log_mass()), 1)

    def beyond(self, values: Array) -> list[Array]:
        """P(Y > value), for each of ``values``."""
        mass = self.log_mass() if np.isfinite([self.low.max(), self.high.min()]).any() else 0
        inside = (np.clip(value, self.low, self.high) for value in values)
        return [np.exp(self._between(low, self.high) - mass) for low in inside]

    def quantile(self, share: Array | float) -> Array:
        """The least y with at least this share of the window's mass at or below it."""
        shape, mass = np.broadcast_shapes(self.shape, np.shape(share)), self.log_mass()
        ends = (np.broadcast_to(end, shape) for end in (self.low, self.high))
        with np.errstate(all="ignore"):
            if (self.high == np.inf).all():
                rest = mass + np.log1p(-share)
                return first_where(lambda y: self._between(y, self.high) <= rest, *ends) + 0.0
            target = mass + np.log(share)
            return first_where(lambda y: self._between(self.low, y) >= target, *ends) + 0.0

    def cells(self, chosen: Array) -> "Window":
        """The cells of a mask, in a row."""

        def pick(values: Array | float) -> Array:
            return np.broadcast_to(values, chosen.shape)[chosen]

        known = {name: pick(values) for name, values in self.known.items()}
        return Window(self.family, [*map(pick, self.etas)], known, pick(self.low), pick(self.high))

    def rng(self, generator: np.random.Generator, rounds: int = REJECTIONS) -> Array:
        if not rounds:
            return self.quantile(1 - generator.random(self.shape))
        etas = [np.broadcast_to(self.etas[0], self.shape), *self.etas[1:]]
        draws = self.family.rng(etas, generator, **self.known)
        if (outside := (draws <= self.low) | (draws > self.high)).any():
            draws[outside] = self.cells(outside).rng(generator, rounds - 1)
        return draws

    def moments(self) -> tuple[Array, Array]:
        """The mean and the variance."""
        family, etas, known = self.family, self.etas, self.known
        mean, variance = family.mean(etas, **known), family.variance(etas, **known)
        least, most = family.span(known.get("trials"))
        low, high = np.maximum(self.low, least - family.discrete), np.minimum(self.high, most)
        with np.errstate(all="ignore"):
            centre = np.clip(np.where(np.isfinite(mean), mean, family.inv_link(etas[0])), low, high)
            spread = np.sqrt(variance)
            spread = np.where(np.isfinite(spread), spread, np.abs(centre) + (centre == 0))
            add = self._summed if family.discrete else self._integrated
            total, first, second = add(low, high, centre, spread)
            first, second = first / total, second / total
        is_open = (high == np.inf) | (low == -np.inf)  # then a heavy tail keeps its infinities
        return (
            np.where(is_open & ~np.isfinite(mean), mean, centre + first),
            np.where(is_open & ~np.isfinite(variance), variance, np.maximum(second - first**2, 0)),
        )

    def _add(self, sums: Array, y: Array, weight: Array, centre: Array, mass: Array) -> None:
        """Add the nodes ``y`` to the sums of 1, y − centre and its square."""
        share = weight * np.exp(self.family.logpdf(y, self.etas, **self.known) - mass)
        share = np.where(np.isfinite(share), share, 0)
        for power in sums:
            power += share
            share = share * (y - centre)

    def _integrated(self, low: Array, high: Array, centre: Array, spread: Array) -> Array:
        """From the centre outwards, so that nodes crowd at both it and the limits."""
        sums, mass = np.zeros((3, *self.shape)), self.log_mass()
        for side, room in ((-1, centre - low), (1, high - centre)):
            unit = np.minimum(spread, room)
            for distance, width in zip(_DISTANCES, _WIDTHS, strict=True):
                shrink = 1 / (1 + distance * unit / room)
                y = centre + side * np.nan_to_num(distance * unit * shrink)
                weight = width * unit * shrink**2 * ((y > low) & (y < high))
                self._add(sums, y, weight, centre, mass)
        for atom in self.family.atoms:
            self._add(sums, np.array(atom), (self.low < atom) & (atom <= self.high), centre, mass)
        return sums

    def _summed(self, low: Array, high: Array, centre: Array, spread: Array) -> Array:
        sums, mass = np.zeros((3, *self.shape)), self.log_mass()
        first = np.maximum(low + 1, np.floor(centre - 40 * spread - 40))
        counts = np.minimum(high, centre + 40 * spread + 40) - first + 1
        if (self.high == np.inf).all() and low.max() < counts.max() and mass.min() > -15:
            # Fewer terms: the whole distribution, less the counts below the window.
            gap = self.family.mean(self.etas, **self.known) - centre
            sums += np.exp(-mass) * np.stack(np.broadcast_arrays(1.0, gap, gap**2 + spread**2))
            for k in np.arange(low.max() + 1):
                self._add(sums, np.array(k), -1.0 * (k <= low), centre, mass)
            return sums
        remedy = "Average the draws of gdpar_posterior_predict()."
        limits.check_limit(int(counts.max()), MOST_TERMS, "A truncated mean", "terms", remedy)
        for k in range(int(counts.max())):
            self._add(sums, np.minimum(first + k, high), first + k <= high, centre, mass)
        return sums


def pick_rows(etas: Sequence[Any], rows: Array | slice, like: Array) -> list[Array]:
    """Some rows of each eta that has the rows of ``like``; the others are the same for all."""
    return [e[rows] if np.ndim(e) >= like.ndim and len(e) == len(like) else e for e in etas]
