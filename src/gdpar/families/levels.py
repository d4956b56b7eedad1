"""What the families of outcomes with levels share. Their slots depend on those levels."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code
from gdpar._util.text import listing
from gdpar.families.base import Etas, Family, Given
from gdpar.families.response import Response
from gdpar.families.site import Site
from gdpar.families.special import limited

MOST_LEVELS = 40  # a row's curvature has a cell for each pair of slots


@dataclass(frozen=True, repr=False)
class Levelled(Family):
    """A distribution over ``levels``, which are learned from the outcome unless they are given."""

    levels: tuple[str, ...] = ()

    ordered: ClassVar[bool] = False
    has_cdf = False

    def with_levels(self, levels: Sequence[str], modelled: Collection[str] = ()) -> Self:
        """With the slots that these levels call for, if the formulas name the ``modelled`` ones."""
        found = self._shaped(tuple(levels), modelled)
        declared = dict(zip(self.slots, self.identifiability, strict=True))
        return replace(
            found,
            links=tuple(slot.scale for slot in found.definitions),
            identifiability=tuple(
                declared.get(slot.name, slot.identifiability) for slot in found.definitions
            ),
        )

    def _shaped(self, levels: tuple[str, ...], modelled: Collection[str]) -> Self:
        return replace(self, levels=levels)

    @property
    def discrete(self) -> bool:
        return True

    @property
    def has_dispersion(self) -> bool:
        return False

    @cached_property
    def is_numbered(self) -> bool:
        """Whether the levels are rising whole numbers, which then stand for themselves."""
        if not all(level.removeprefix("-").isdecimal() for level in self.levels):
            return False
        return bool((np.diff(np.array(self.levels, float)) > 0).all())

    @cached_property
    def codes(self) -> Array:
        """The number that stands for each level: its own, or else its position from 0."""
        return np.array(self.levels if self.is_numbered else range(len(self.levels)), float)

    def span(self, trials: Array | None = None) -> tuple[float, Array | float]:
        return float(self.codes[0]), float(self.codes[-1])

    def __repr__(self) -> str:
        joined = (" < " if self.ordered else ", ").join(self.levels)
        return super().__repr__() + f"\n  levels: {joined}" * bool(joined)

    def to_state(self) -> dict[str, Any]:
        return super().to_state() | {"levels": list(self.levels), "slots": list(self.slots)}

    def probabilities(self, etas: Etas) -> Array:
        """The probability of each level, along a new first axis."""
        arrays = [np.asarray(eta, float) for eta in etas]
        shape = np.broadcast(*arrays).shape
        given = [limited(a.reshape((1,) * (max(len(shape), 1) - a.ndim) + a.shape)) for a in arrays]
        with np.errstate(over="ignore", divide="ignore", under="ignore"):
            return self._probabilities(given).reshape(len(self.levels), *shape)

    def log_likelihood(
        self, y: Array, etas: Etas, trials: Array | None = None, **known: Array
    ) -> Array:
        given = [np.asarray(eta) for eta in etas]
        given += [np.asarray(trials if name == "trials" else known[name]) for name in self.reads]
        if np.shape(y)[1:] == (1,) and all(own.ndim == 2 for own in given):
            with np.errstate(all="ignore"):
                found = self._quick_sum(y, given)
            if found is not None and np.isfinite(found).all():
                return found
        return super().log_likelihood(y, etas, trials, **known)

    def drawn_counts(self, etas: Etas, generator: np.random.Generator, trials: Array) -> Array:
        """How often each level comes up in so many ``trials``, along a new first axis."""
        shares = np.moveaxis(self.probabilities(etas), 0, -1)
        return np.moveaxis(generator.multinomial(trials.astype(np.int64), shares), -1, 0) * 1.0

    def counts(self, y: Array, known: Mapping[str, Array]) -> Array:
        """How often each row has each level, along a new last axis."""
        return (y[..., None] == self.codes).astype(float)

    def totals(self, response: Response) -> Array:
        """The weight of each level."""
        counts = self.counts(response.y, response.known)
        return counts.sum(axis=0) if response.weights is None else response.weights @ counts

    def _shares(self, response: Response) -> Array:
        """Of the levels, with half a row added so that none is empty."""
        totals = self.totals(response)
        totals += 0.5 * min(1.0, totals.sum() / len(response.y))
        return totals / totals.sum()

    def _position(self, y: Array) -> Array:
        return np.minimum(self.codes.searchsorted(y), len(self.codes) - 1)

    def _along_levels(self, values: Array, given: Given) -> Array:
        return values.reshape(-1, *[1] * given[0].ndim)

    def _support(self, y: Array, trials: Array | None) -> tuple[Array, str]:
        numbers = [int(code) for code in self.codes]
        return np.isin(y, self.codes), f"one of the levels {listing(numbers, len(numbers), 12)}"

    def _cdf(self, y: Array, given: Given) -> Array:
        pairs = zip(self.codes, self._probabilities(given), strict=True)
        return np.asarray(sum(share * (code <= y) for code, share in pairs))

    def _deviance(self, y: Array, given: Given) -> Array:
        return -2 * self._logpdf(y, given)

    def _mean(self, given: Given) -> Array:
        return np.tensordot(self.codes, self._probabilities(given), 1)

    def _variance(self, given: Given) -> Array:
        shares = self._probabilities(given)
        gaps = self._along_levels(self.codes, given) - np.tensordot(self.codes, shares, 1)
        return (shares * gaps**2).sum(axis=0)

    def _rng(self, given: Given, rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
        below = np.cumsum(self._probabilities(given)[:-1], axis=0)
        return self.codes[(below < rng.random(shape)).sum(axis=0)]

    def _stan_counts(self, site: Site, code: Code) -> str:
        kind, note = f"matrix[{site.size}, {len(self.levels)}]", "a column of counts for each level"
        return code.declare(kind, f"y{site.suffix}", self.counts(site.y, site.known), note)

    def _stan_positions(self, site: Site, code: Code) -> str:
        kind = f"array[{site.size}] int<lower=1, upper={len(self.levels)}>"
        return code.declare(kind, f"y{site.suffix}", self._position(site.y) + 1, "levels, from 1")

    @property
    @abstractmethod
    def reading(self) -> str:
        """How to read a fit's parameters."""

    @abstractmethod
    def _quick_sum(self, y: Array, given: Given) -> Array | None:
        """`log_likelihood` of a column, with few exponentials and logarithms. It may overflow."""

    @abstractmethod
    def _probabilities(self, given: Given) -> Array:
        """(levels, ...)."""
