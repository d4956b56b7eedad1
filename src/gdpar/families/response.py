"""An outcome with all that is known of its rows, and its likelihood under any family."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.families.base import Etas, Family
from gdpar.families.windows import Window, log_mass, pick_rows

CENSORING = {"left": -1, "none": 0, "right": 1, "interval": 2}  # brms's codes
LEFT, NONE, RIGHT, INTERVAL = CENSORING.values()
# What makes a row's likelihood more than its family's density.
INCOMPLETE = frozenset({"cens", "lb", "ub", "entry"})


class Portion(NamedTuple):
    """One term of the log likelihood of ``rows``, which is added or, if ``sign`` is −1, taken off.

    It is the density at ``y``, or else the mass of low < Y <= high, where None is no limit.
    """

    rows: Array | slice
    sign: int
    known: dict[str, Array]
    y: Array | None = None
    low: Array | None = None
    high: Array | None = None

    @property
    def column(self) -> Array:
        """The outcome, or else a limit."""
        return next(own for own in (self.y, self.low, self.high) if own is not None)

    def logpdf(self, family: Family, etas: Etas) -> Array:
        """Without the sign, and for etas of these rows."""
        if self.y is not None:
            return family.logpdf(self.y, etas, **self.known)
        return log_mass(family, self.low, self.high, etas, self.known)


@dataclass(frozen=True, eq=False)
class Response:
    """The outcome ``y``, if it was read, with the ``weights`` that count its rows.

    ``known`` has a value for each row under any of these names.

    - "trials", "se", "vreal1", "vint1" and so on: what a family `reads`.
    - "cens": a code of `CENSORING`, for Y <= y, Y = y, Y > y, or y < Y <= "upper".
    - "lb", "ub", "entry": the row was seen only because lb <= Y <= ub, and Y > entry.
    """

    y: Any
    weights: Array | None = None
    known: Mapping[str, Array] = field(default_factory=dict)
    _parts: list[tuple[Family, list[Portion]]] = field(default_factory=list, init=False, repr=False)

    @property
    def trials(self) -> Array | None:
        return self.known.get("trials")

    @property
    def is_complete(self) -> bool:
        """Whether nothing is censored or truncated."""
        return INCOMPLETE.isdisjoint(self.known)

    @property
    def is_exact_or_right_censored(self) -> bool:
        return bool(np.isin(self.known.get("cens", NONE), (NONE, RIGHT)).all())

    @property
    def censored(self) -> Array:
        return self.known["cens"] != NONE if "cens" in self.known else np.zeros(self.y.shape, bool)

    def take(self, rows: Any) -> "Response":
        y, weights = (None if own is None else own[rows] for own in (self.y, self.weights))
        return Response(y, weights, {name: own[rows] for name, own in self.known.items()})

    def column(self, rows: Array | slice = slice(None)) -> "Response":
        """Those rows as columns, to go with etas (rows, draws)."""
        return self.take((rows, None))

    def replicated(self, y: Array) -> "Response":
        """The same rows with other outcomes, all seen exactly."""
        known = {name: own for name, own in self.known.items() if name not in ("cens", "upper")}
        return Response(y, self.weights, known)

    def read_by(self, family: Family) -> dict[str, Array]:
        if absent := [name for name in family.reads if name not in self.known]:
            raise _lacking(absent[0])
        return {name: self.known[name] for name in family.reads}

    def bounds(self, family: Family, entry: bool = True) -> tuple[Array, Array]:
        """The window low < Y <= high outside which a row would not have been seen."""
        if any(np.isnan(self.known.get(name, 0)).any() for name in ("lb", "ub")):
            raise _lacking("bounds")
        low = np.asarray(self.known.get("lb", -np.inf))
        if family.discrete:
            low = np.ceil(low) - 1
        elif family.atoms:
            low = np.where(np.isin(low, family.atoms), np.nextafter(low, -np.inf), low)
        if entry and "entry" in self.known:
            low = np.maximum(low, self.known["entry"])
        return self._tidy(family, low, np.asarray(self.known.get("ub", np.inf)))

    def limits(self, family: Family) -> tuple[Array, Array]:
        """The window in which a censored outcome lies."""
        code, (low, high) = self.known["cens"], self.bounds(family)
        upper = np.where(code == INTERVAL, self.known.get("upper", np.inf), np.inf)
        low = np.maximum(low, np.where(code == LEFT, -np.inf, self.y))
        return self._tidy(family, low, np.minimum(high, np.where(code == LEFT, self.y, upper)))

    def _tidy(self, family: Family, low: Array, high: Array) -> tuple[Array, Array]:
        """A limit that excludes nothing becomes infinite."""
        least, most = family.span(self.trials)
        if family.discrete:
            low, high = np.floor(low), np.floor(high)
        is_idle = low < least if family.discrete or least in family.atoms else low <= least
        return np.where(is_idle, -np.inf, low), np.where(high >= most, np.inf, high)

    def parts(self, family: Family) -> list[Portion]:
        """The terms whose sum is each row's log likelihood."""
        if not (self._parts and self._parts[0][0] is family):  # a likelihood asks many times
            self._parts[:] = [(family, self._split(family))]
        return self._parts[0][1]

    def _split(self, family: Family) -> list[Portion]:
        known, found = self.read_by(family), []
        if self.is_complete:
            return [Portion(slice(None), 1, known, self.y)]
        censored = self.known.get("cens", np.zeros(len(self.y))).ravel() != NONE

        def add(chosen: Array, sign: int, **values: Array) -> None:
            if len(at := np.flatnonzero(chosen)):
                rows = slice(at[0], at[-1] + 1) if at[-1] - at[0] < len(at) else at
                own = {name: column[rows] for name, column in known.items()}
                found.append(Portion(rows, sign, own, **{k: v[rows] for k, v in values.items()}))

        add(~censored, 1, y=self.y)
        windows = [(censored, 1, self.limits(family))] if censored.any() else []
        shape = (len(self.y),) + (1,) * (self.y.ndim - 1)
        for chosen, sign, ends in [*windows, (np.array(True), -1, self.bounds(family))]:
            low, high = (np.broadcast_to(end, shape) for end in ends)
            has_low, has_high = np.isfinite(low).ravel(), np.isfinite(high).ravel()
            add(chosen & has_low & ~has_high, sign, low=low)
            add(chosen & has_high & ~has_low, sign, high=high)
            add(chosen & has_low & has_high, sign, low=low, high=high)
        return found

    def logpdf(self, family: Family, etas: Etas) -> Array:
        """Each row's log likelihood, without its weight."""
        if self.is_complete:
            return family.logpdf(self.y, etas, **self.read_by(family))
        total = np.zeros(np.broadcast(self.y, *etas).shape)
        with np.errstate(invalid="ignore"):
            for part in self.parts(family):
                own = part.logpdf(family, pick_rows(etas, part.rows, self.y))
                total[part.rows] += own if part.sign > 0 else _taken_off(own)
        return total

    def log_likelihood(self, family: Family, etas: Etas) -> Array:
        """The sum of `logpdf` over the rows."""
        if self.is_complete:
            return family.log_likelihood(self.y, etas, **self.read_by(family))
        total = np.zeros(np.broadcast(self.y, *etas).shape[1:])
        for part in self.parts(family):
            own = part.logpdf(family, pick_rows(etas, part.rows, self.y)).sum(axis=0)
            total += own if part.sign > 0 else _taken_off(own)
        return total

    def window(self, family: Family, etas: Etas, ends: tuple[Array, Array] | None = None) -> Window:
        """The family between ``ends``, by default the `bounds`."""
        return Window(family, etas, self.read_by(family), *(ends or self.bounds(family)))

    def truncated(self, family: Family, etas: Etas, entry: bool = False) -> Window | None:
        """The family within its `bounds`, unless they exclude nothing."""
        if self.is_complete:
            return None
        ends = self.bounds(family, entry)
        return self.window(family, etas, ends) if any(np.isfinite(e).any() for e in ends) else None

    def mean(self, family: Family, etas: Etas) -> Array:
        """E[Y] between "lb" and "ub". Censoring and entry belong to a study, and do not count."""
        if window := self.truncated(family, etas):
            return window.moments()[0]
        known = {"se": np.ones(1), **self.known}  # the mean does not depend on it
        return family.mean(etas, **replace(self, known=known).read_by(family))

    def variance(self, family: Family, etas: Etas) -> Array:
        """Var[Y], likewise."""
        window = self.truncated(family, etas)
        return window.moments()[1] if window else family.variance(etas, **self.read_by(family))

    def rng(self, family: Family, etas: Etas, generator: np.random.Generator) -> Array:
        """An outcome within the `bounds` for each cell, before any censoring."""
        if window := self.truncated(family, etas, entry=True):
            return window.rng(generator)
        return family.rng(etas, generator, **self.read_by(family))

    def rough(self, family: Family) -> Array:
        """A value for each row that the family can produce: for an interval, its middle."""
        if "upper" not in self.known:
            return self.y
        upper = self.known["upper"]
        middle = (self.y + np.where(np.isfinite(upper), upper, self.y)) / 2
        middle = np.ceil(middle) if family.discrete else middle
        return np.where(self.known["cens"] == INTERVAL, middle, self.y)

    def problem(self, family: Family) -> str | None:
        """A sentence on the outcomes that the family cannot have produced, if there are any."""
        return family.support_problem(self.rough(family), **self.read_by(family))


def _lacking(what: str) -> GdparInputError:
    return GdparInputError(
        f"This needs each row's {what}, but `newdata` lacks a column that the left side of the "
        "formula names. Add it.",
        argument="newdata",
    )


def _taken_off(log_mass: Array) -> Array:
    """Where the mass of the bounds underflows, the row is as impossible as they are."""
    return np.where(log_mass > -np.inf, -log_mass, -np.inf)
