"""P-splines, written so that the penalty is the sum of squares of some of the coefficients."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import ndtri

from gdpar._util.arrays import Array
from gdpar.spec.bspline import b_splines, linear_beyond

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

SLICES = 20
LEAST_FILLED = 0.4  # a normal sample fills 0.6 of its range at 300 rows, and 0.4 at 100,000
# Values count as one if they are this close, beside the interquartile range or beside their size.
TIED, ROUNDING = 1e-8, 1e-12
GAP = 5.0  # times the span of the tenth of the values that lie next to it
TAPER = 2.5  # the ratio of neighbouring intervals up to which a spline can follow a logarithm


def is_crowded(distinct: Array, counts: Array, low: float, high: float) -> bool:
    """Whether rows with these values and ``counts`` fill little of the range, as skewed ones do.

    The number of slices that they fill is Simpson's: 1 over the chance that two share a slice.
    """
    slices = min(SLICES, len(distinct))
    rows = np.histogram((distinct - low) / (high - low), slices, (0, 1), weights=counts)[0]
    return bool(rows.sum() ** 2 < LEAST_FILLED * slices * (rows @ rows))


def quantile_breaks(distinct: Array, low: float, high: float, intervals: int) -> Array:
    """Knots at evenly spaced normal scores of the sorted ``distinct`` values.

    They are about even for a normal variable, and even in the logarithm for a lognormal one. Evenly
    spaced ranks would leave each tail, however long, to one interval. A knot is pinned wherever the
    values stop at a gap, since a piece that spans the gap is straight over the rows beside it.
    """
    quartiles = distinct[[len(distinct) // 4, 3 * len(distinct) // 4]]
    rounding = max(TIED * np.ptp(quartiles), ROUNDING * np.abs(quartiles).max())
    inside = distinct[(low < distinct) & (distinct < high - rounding)]
    # The first of each step of that size, since merging neighbours would chain through dense data.
    steps = np.floor((inside - low) / rounding)
    values = np.r_[low, inside[np.diff(steps, prepend=0) > 0], high]
    scores = ndtri((np.arange(len(values)) + 0.5) / len(values))
    places = (1 - scores / scores[0]) / 2 * intervals
    pinned = {0: scores[0]}
    for edge, outward in _gap_edges(values):
        knot = max(math.floor(places[edge]) if outward > 0 else math.ceil(places[edge]), 1)
        if max(pinned) < knot < intervals:
            pinned[knot] = scores[edge]
    steps = np.interp(range(1, intervals), [*pinned, intervals], [*pinned.values(), scores[-1]])
    return np.r_[low, np.interp(steps, scores, values), high]


def is_steep(breaks: Array) -> bool:
    """Whether the intervals widen so fast that a spline ripples about a curve as simple as log x.

    The ripple is too small for the likelihood to ask for more knots, yet as large as a band.
    """
    ratios = np.abs(np.diff(np.log(np.diff(breaks))))
    return bool(len(ratios) and np.median(ratios) > math.log(TAPER))


def _gap_edges(values: Array) -> list[tuple[int, int]]:
    """In order, the index of each value that ends a run of close ones, and the side of the gap."""
    run = max(len(values) // 10, 3)
    gaps, spans = np.diff(values), values[run:] - values[:-run]
    above = np.flatnonzero(gaps[run:] > GAP * spans[:-1]) + run
    below = np.flatnonzero(gaps[:-run] > GAP * spans[1:]) + 1
    return sorted([*((i, 1) for i in above.tolist()), *((i, -1) for i in below.tolist())])


@dataclass(frozen=True)
class PSpline:
    """B-splines between ``breaks``, recombined into functions that the penalty treats alike.

    First come the functions that it leaves free: the constant, then polynomials. The others have
    the B-spline coefficients' differences as their own coefficients, and are orthogonal to the
    free ones over the range. No eigenvector is involved, so every machine builds the same basis.

    On uneven knots the differences are divided by the knots' spacing, so that a line stays free.
    They then measure bending per unit of the variable or, if ``adaptive``, per local knot spacing:
    the curve may turn quickly where knots are close, and is stiff where they are far apart.
    """

    breaks: tuple[float, ...]
    degree: int
    order: int
    cyclic: bool
    adaptive: bool = False

    @property
    def size(self) -> int:
        return len(self.breaks) - 1 + (0 if self.cyclic else self.degree)

    @property
    def free(self) -> int:
        return 1 if self.cyclic else self.order

    def __call__(self, z: Array) -> Array:
        """The functions at ``z``, (n, size). Beyond the range they wrap around or run straight."""
        position = self.position(z)
        spline = self._spline(self._coefficients)
        return spline(position % 1) if self.cyclic else linear_beyond(spline, position, 0, 1)

    def spread(self, shares: Array) -> Array:
        """The points at these ``shares`` of the way along the knots."""
        ends = self.breaks if self.adaptive else (self.breaks[0], self.breaks[-1])
        return np.interp(shares, np.linspace(0, 1, len(ends)), ends)

    def position(self, z: Array) -> Array:
        return (z - self.breaks[0]) / (self.breaks[-1] - self.breaks[0])

    @cached_property
    def _knots(self) -> Array:
        widths = np.diff(self.position(np.array(self.breaks)))
        padded = np.pad(widths, self.degree, mode="wrap" if self.cyclic else "edge")
        knots = np.r_[0, np.cumsum(padded)]
        return knots - knots[self.degree]

    def _spline(self, coefficients: Array) -> "BSpline":
        wrapped = coefficients[np.arange(len(self._knots) - self.degree - 1) % self.size]
        return b_splines(self._knots, wrapped, self.degree)

    def _differences(self) -> Array:
        """D of full row rank, for the penalty D'D."""
        rows, knots, degree, order = np.eye(self.size), self._knots, self.degree, self.order
        divisions = 0 if self.cyclic else min(order - self.adaptive, degree)
        even = 1 / (len(self.breaks) - 1)
        for step in range(1, order + 1):
            rows = np.roll(rows, -1, axis=0) - rows if self.cyclic else np.diff(rows, axis=0)
            if step <= divisions:
                intervals = degree + 1 - step
                spans = knots[step + intervals : -step] - knots[step : -step - intervals]
                rows *= (intervals * even / spans)[:, None]
        if self.adaptive:
            # The least spacing beside each difference, so that a curve can turn at a gap's edge.
            skipped = min(order, degree)
            widths = np.diff(knots)[skipped:-skipped]
            local = sliding_window_view(widths, len(widths) - len(rows) + 1).min(axis=1)
            rows *= (local[:, None] / even) ** divisions
        if not self.cyclic:
            return rows
        from scipy.linalg import helmert

        return helmert(self.size) @ rows  # differences around a circle sum to 0

    @cached_property
    def _coefficients(self) -> Array:
        differences = self._differences()
        inverse = np.linalg.pinv(differences)
        powers = np.vander(np.linspace(-1, 1, self.size), self.free, increasing=True)
        free = powers - inverse @ (differences @ powers)
        points = 20 * self.size
        along = self.position(self.spread((np.arange(points) + 0.5) / points))
        on_range = self._spline(np.eye(self.size))(along)
        products = on_range.T @ on_range / points
        free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ products @ free)).T
        return np.hstack([free, inverse - free @ (free.T @ products @ inverse)])
