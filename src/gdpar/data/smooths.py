"""The columns of ``s()`` and ``te()`` terms."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.evaluate import Evaluator
from gdpar.data.growth import MOST_FUNCTIONS, MOST_PER_ROW
from gdpar.data.labels import recode
from gdpar.data.splines import PSpline, is_crowded, is_steep, quantile_breaks
from gdpar.errors import GdparInputError, GdparWarning, warn
from gdpar.spec.terms import Smooth
from gdpar.spec.tree import Node

FUNCTIONS = 10
TE_FUNCTIONS = 5
MAX_DEGREE = 7
MAX_ORDER = 4
MAX_FUNCTIONS = 500
_MGCV_BASES = {
    **dict.fromkeys(("tp", "ts", "cr", "cs", "bs", "ds"), "Leave it out: P-splines fit much alike"),
    "cp": 'Write bs="cc"',
    "re": "Write (1 | g)",
    "gp": "Write gp(x)",
}


@dataclass(frozen=True)
class Penalty:
    """Columns whose raw coefficients have the penalty λ/2 · Σ c². ``lam`` is λ if it is fixed."""

    label: str
    start: int
    size: int
    lam: float | None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True)
class Curve:
    """Where one function lies among a formula's columns: a smooth, or one level of its ``by``."""

    label: str
    smooth: int  # its position in `Formula.smooths`
    level: int | None
    start: int  # of its unpenalised columns
    free: int
    penalties: tuple[Penalty, ...]

    @property
    def columns(self) -> Array:
        """In the order of `SmoothBasis.functions`."""
        return np.r_[self.start : self.start + self.free, *(p.span for p in self.penalties)]

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Curve":
        return cls(**{**state, "penalties": tuple(Penalty(**p) for p in state["penalties"])})


class SmoothBasis:
    """One smooth's functions, each centred on the training rows of its curve.

    A ``te`` has a penalty for each product of one margin's free or penalised functions with the
    other's, as mgcv's ``t2`` does.
    """

    def __init__(
        self,
        smooth: Smooth,
        levels: Mapping[str, Sequence[str]],
        evaluator: Evaluator,
        weights: Array | None,
    ) -> None:
        self.smooth, self.evaluator, self.weights = smooth, evaluator, weights
        state = evaluator.remember(smooth.node, lambda: _learn(smooth, evaluator, weights))
        self._state = state
        self.margins = [PSpline(tuple(breaks), *rest) for breaks, *rest in state["margins"]]
        self.lam = state["lam"]
        self.levels = levels.get(smooth.by.text) if smooth.by else None
        self.curves: Sequence[int | None] = range(len(self.levels)) if self.levels else [None]
        cells = np.arange(math.prod(m.size for m in self.margins))
        cells = cells.reshape([m.size for m in self.margins])
        halves = [(slice(m.free), slice(m.free, None)) for m in reversed(self.margins)]
        self._parts = [cells[half[::-1]].ravel() for half in product(*halves)]
        self._parts[0] = self._parts[0][1:]
        self.free, *self.sizes = map(len, self._parts)

    def labels(self) -> list[str]:
        """One for each curve."""
        smooth = self.smooth
        if self.levels is None:
            return [smooth.label]
        return [f"{smooth.label[:-1]}[{level}])" for level in self.levels]

    def penalties(self, label: str, start: int) -> tuple[Penalty, ...]:
        names = [z.label for z in self.smooth.variables]
        marks = [f"[{name}]" for name in (*names, ":".join(names))] if len(names) > 1 else [""]
        starts = np.cumsum([start, *self.sizes]).tolist()
        parts = zip(marks, starts, self.sizes, self.lam, strict=False)
        return tuple(Penalty(label + mark, *rest) for mark, *rest in parts)

    def functions(self, points: Sequence[Array], level: int | None) -> Array:
        """A curve's free functions and then each penalty's, at the values of each variable."""
        return self._uncentred(points, set()) - self._state["centres"][level or 0]

    def columns(self) -> Iterator[Array]:
        """Each curve's columns on the evaluator's rows."""
        by, evaluator = self.smooth.by, self.evaluator
        values = self._uncentred(self.points(), evaluator.warned)
        if evaluator.learning:
            self._require_spread(values)
            self._state["centres"] = [self.mean(values, level).tolist() for level in self.curves]
        for level, centre in zip(self.curves, self._state["centres"], strict=True):
            centred = values - centre
            if by:
                centred *= self.multiplier(level)[:, None]
            yield centred

    def multiplier(self, level: int | None) -> Array:
        """What a curve is multiplied by in each row."""
        by = self.smooth.by
        return self.evaluator.per_row(by) if by and level is None else self.rows_of(level)

    def mean(self, values: Array, level: int | None) -> Array:
        """The weighted mean of ``values`` over a curve's rows."""
        weights = self.rows_of(level) * (1.0 if self.weights is None else self.weights)
        return weights @ values / (weights.sum() or 1.0)

    def _require_spread(self, values: Array) -> None:
        for level, name in enumerate(self.levels or ()):
            own = values[self.rows_of(level)]
            if len(own) and (own == own[0]).all():
                raise GdparInputError(
                    f"{self.smooth.label} needs a curve for the level {name!r}, whose "
                    f"{len(own):,} row{'s' * (len(own) > 1)} cannot show one: the smooth's "
                    "variable does not vary there. Merge that level with another, or leave it out."
                )

    def _uncentred(self, points: Sequence[Array], warned: set[str]) -> Array:
        for node, margin, z in zip(self.smooth.variables, self.margins, points, strict=True):
            _warn_outside(node, margin, z, warned)
        values = reduce(
            lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1),
            (margin(z) for margin, z in zip(self.margins, points, strict=True)),
        )
        return values[:, np.concatenate(self._parts)]

    def points(self) -> list[Array]:
        return [self.evaluator.per_row(z) for z in self.smooth.variables]

    def rows_of(self, level: int | None) -> Array:
        by, evaluator = self.smooth.by, self.evaluator
        if by is None or self.levels is None:
            return np.ones(len(evaluator.index), dtype=bool)
        return recode(by.label, evaluator.labels(by), self.levels, evaluator.index) == level


def _warn_outside(node: Node, margin: PSpline, z: Array, warned: set[str]) -> None:
    """Several smooths may share a variable and its range; they give one warning."""
    low, high = margin.breaks[0], margin.breaks[-1]
    slack = 1e-9 * (high - low)
    if not margin.cyclic and (count := np.count_nonzero((z < low - slack) | (z > high + slack))):
        message = (
            f"{node.label!r} has {count:,} of {len(z):,} values outside its smooth's range "
            f"({low:g} to {high:g}). The curve continues there as a straight line."
        )
        if message not in warned:
            warned.add(message)
            warn(GdparWarning(message))


def _learn(smooth: Smooth, evaluator: Evaluator, weights: Array | None) -> dict[str, list]:
    options, count = smooth.options, len(smooth.variables)

    def each(name: str, default: Any, size: int = count) -> list:
        """An option's value for each margin or penalty."""
        node = options.get(name)
        if node is None:
            return [default] * size
        found = [
            item.value if isinstance(item.value, str) and not item.args else evaluator.fixed(item)
            for item in evaluator.items(node)
        ]
        if len(found) not in (1, size):
            raise GdparInputError(f"`{name}` takes one value{f', or {size}' * (size > 1)}.")
        found = [value.item() if isinstance(value, np.ndarray) else value for value in found]
        return found * (size // len(found))

    if "knots" in options and {"k", "range"} & options.keys():
        raise GdparInputError("`knots` sets both `k` and `range`, so give it alone.")
    knots, ends = (evaluator.fixed(options.get(name)) for name in ("knots", "range"))
    if ends is not None and (len(ends) != 2 * count or (ends[::2] >= ends[1::2]).any()):
        raise GdparInputError("`range` must be a lower and a larger upper end for each variable.")
    default = evaluator.sizes.get(smooth.node.text, FUNCTIONS if count == 1 else TE_FUNCTIONS)
    settings = (each("k", default), each("bs", "ps"), each("degree", 3))
    margins = []
    for i, (node, k, bs, degree, order) in enumerate(
        zip(smooth.variables, *settings, each("order", 2), strict=True)
    ):
        distinct, codes = np.unique(evaluator.per_row(node), return_inverse=True)
        if bs == "cc" and ends is None and knots is None:
            raise GdparInputError(_no_period(node, count))
        span = distinct[[0, -1]] if ends is None else ends[2 * i : 2 * i + 2]
        margin = _margin(node, distinct, span, knots, k, bs, degree, order)
        low, high = margin.breaks[0], margin.breaks[-1]
        if not (margin.cyclic or ((low < distinct) & (distinct < high)).any()):
            raise GdparInputError(f"all of {node.label!r} is outside the range. Correct that.")
        is_movable = knots is None and not margin.cyclic
        if is_movable and is_crowded(distinct, np.bincount(codes, weights), low, high):
            # The one inner knot of a `te` could not serve both the crowd and the tail.
            size = k if "k" in options else max(k, min(FUNCTIONS, len(distinct)))
            breaks = quantile_breaks(distinct, low, high, int(size) - margin.degree)
            rows = len(codes) if weights is None else weights.sum()
            most = min(MOST_FUNCTIONS, MOST_PER_ROW * rows, len(distinct))
            may_grow = count == 1 and not {"k", "lam"} & options.keys()
            while may_grow and is_steep(breaks) and 2 * (len(breaks) - 1) + degree <= most:
                breaks = quantile_breaks(distinct, low, high, 2 * (len(breaks) - 1))
            margin = replace(margin, breaks=tuple(breaks.tolist()), adaptive=True)
        margins.append(margin)
    limits.check_design_size(len(evaluator.index), math.prod(m.size for m in margins), smooth.label)
    lam = each("lam", None, 2**count - 1)
    for value in lam if "lam" in options else ():
        checks.number("lam", value, 1e-100, 1e100)
    return {"margins": [[list(m.breaks), *astuple(m)[1:]] for m in margins], "lam": lam}


def _no_period(node: Node, count: int) -> str:
    return (
        f"a cyclic smooth needs the period of {node.label!r}, which the data cannot tell. Give as "
        "`range` two values that are the same point of the cycle: range=(0, 12) for months 1 to "
        "12, or range=(0, 24) for hours."
    ) + " `te` takes both ends of each variable, so four numbers." * (count > 1)


def _margin(
    node: Node,
    distinct: Array,
    span: Array,
    knots: Array | None,
    k: Any,
    bs: Any,
    degree: Any,
    order: Any,
) -> PSpline:
    if isinstance(bs, str) and bs in _MGCV_BASES:
        raise GdparInputError(f"there is no bs={bs!r}. {_MGCV_BASES[bs]}.")
    cyclic = checks.choice("bs", bs, ("ps", "cc")) == "cc"
    degree = checks.count("degree", degree, 1, MAX_DEGREE)
    order = checks.count("order", order, 1, MAX_ORDER)
    overhang = 0 if cyclic else degree
    if knots is not None and (len(knots) < 2 or (np.diff(knots) <= 0).any()):
        raise GdparInputError("`knots` must increase, from one end of the range to the other.")
    k = checks.count("k", k if knots is None else len(knots) - 1 + overhang, 1, MAX_FUNCTIONS)
    if k <= max(degree, order):
        raise GdparInputError(
            f"k = {k} must be larger than the degree ({degree}) and the order ({order})."
        )
    if len(distinct) < k:
        raise GdparInputError(
            f"k = {k} needs at least as many distinct values, and {node.label!r} has "
            f"{len(distinct)}. Lower k, or use a plain term."
        )
    breaks = np.linspace(span[0], span[1], k - overhang + 1) if knots is None else knots
    return PSpline(tuple(breaks.tolist()), degree, order, cyclic)
