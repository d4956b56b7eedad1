"""P-splines, written so that the penalty is the sum of squares of some of the coefficients."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gdpar.arrays import Array
from gdpar.spec.bspline import b_splines, linear_beyond

if TYPE_CHECKING:
    from scipy.interpolate import BSpline


@dataclass(frozen=True)
class PSpline:
    """B-splines between ``breaks``, recombined into functions that the penalty treats alike.

    First come the functions that it leaves free: the constant, then polynomials. The others have
    the B-spline coefficients' differences as their own coefficients, and are orthogonal to the
    free ones over the range. No eigenvector is involved, so every machine builds the same basis.
    """

    breaks: tuple[float, ...]
    degree: int
    order: int
    cyclic: bool

    @property
    def size(self) -> int:
        return len(self.breaks) - 1 + (0 if self.cyclic else self.degree)

    @property
    def free(self) -> int:
        return 1 if self.cyclic else self.order

    def __call__(self, z: Array) -> Array:
        """The functions at ``z``, (n, size). Beyond the range they wrap around or run straight."""
        position = self._position(z)
        spline = self._spline(self._coefficients)
        return spline(position % 1) if self.cyclic else linear_beyond(spline, position, 0, 1)

    def _position(self, z: Array) -> Array:
        return (z - self.breaks[0]) / (self.breaks[-1] - self.breaks[0])

    @cached_property
    def _knots(self) -> Array:
        widths = np.diff(self._position(np.array(self.breaks)))
        padded = np.pad(widths, self.degree, mode="wrap" if self.cyclic else "edge")
        knots = np.r_[0, np.cumsum(padded)]
        return knots - knots[self.degree]

    def _spline(self, coefficients: Array) -> "BSpline":
        wrapped = coefficients[np.arange(len(self._knots) - self.degree - 1) % self.size]
        return b_splines(self._knots, wrapped, self.degree)

    def _differences(self) -> Array:
        """D of full row rank, for the penalty D'D."""
        rows, knots = np.eye(self.size), self._knots
        for step in range(1, self.order + 1):
            rows = np.roll(rows, -1, axis=0) - rows if self.cyclic else np.diff(rows, axis=0)
            if not self.cyclic and (intervals := self.degree + 1 - step) > 0:
                # Divided by the knots' spacing, so that uneven knots leave a line free too.
                spans = knots[step + intervals : -step] - knots[step : -step - intervals]
                rows *= (intervals / (len(self.breaks) - 1) / spans)[:, None]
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
        on_range = self._spline(np.eye(self.size))((np.arange(points) + 0.5) / points)
        products = on_range.T @ on_range / points
        free = free @ np.linalg.inv(np.linalg.cholesky(free.T @ products @ free)).T
        return np.hstack([free, inverse - free @ (free.T @ products @ inverse)])
