"""Laplace's marginal itself as a function of x, for estimators that want its exact maximum."""

from collections.abc import Callable

import numpy as np

from gdpar._util.arrays import Array, in_batches
from gdpar.laplace.centre import units
from gdpar.laplace.marginal import Local, Marginal
from gdpar.laplace.quadratic import Quadratic
from gdpar.linalg.differences import derivative
from gdpar.linalg.optimise import Density, Peak, maximise, reflected

STEP = 0.02  # of finite differences, in standard deviations
TOLERANCE, STALLED = 1e-4, 1e-2  # the decrement at which a climb ends, and above which it failed


class Surface:
    """Each û starts from what the ``quadratic`` at the last place visited predicts.

    Newton's method stops at the decrement ``tolerance``, by default one that suits differences.
    """

    def __init__(self, marginal: Marginal, local: Local, tolerance: float | None = None) -> None:
        self.marginal, self.units = marginal, units(marginal)
        # The error of a step along the tangent is even, so central differences cancel it.
        self.tolerance = tolerance or (1e-7 if marginal.model.is_linear else 1e-12)
        with np.errstate(all="ignore"):
            self.quadratic = Quadratic(marginal, local, None)

    @property
    def local(self) -> Local:
        return self.quadratic.local

    @property
    def x(self) -> Array:
        return self.marginal.outer.free(self.local.values)[:, 0]

    @property
    def value(self) -> float:
        return float(self.quadratic.log_marginal(self.x[:, None])[0])

    def predicted(self, x: Array) -> Array:
        """All values at each column of ``x``; û to first order, or exactly for a quadratic."""
        with np.errstate(all="ignore"):
            found = self.quadratic.at(x, False).mean
            unmoved = self.marginal.outer.fill(self.local.values, x)[0]
        return np.where(np.isfinite(found).all(axis=0), found, unmoved)

    def visit(self, x: Array) -> Density:
        """Expand around ``x``, and return the cheap density that holds near it."""
        if not np.array_equal(x, self.x):
            marginal, column = self.marginal, x[:, None]
            with np.errstate(all="ignore"):
                # After a long move the prediction can be worse than staying.
                stayed = marginal.outer.fill(self.local.values, column)[0]
                local = marginal.maximum(marginal.higher(self.predicted(column), stayed)[:, 0])
                self.quadratic = Quadratic(marginal, local, None, self.quadratic.curvature.plan)
        return self.quadratic.log_marginal

    def __call__(self, x: Array) -> Array:
        marginal = self.marginal
        if marginal.is_quadratic:
            return self.quadratic.log_marginal(x)
        parts = in_batches(x, marginal.width)
        found = (marginal.at(own, self.predicted(own), self.tolerance, 50) for own in parts)
        return np.concatenate([own.log_marginal for own in found])

    def climb(self, sds: Array, damped: Callable[[Array], Array] = reflected) -> Peak:
        """Move to the nearest maximum. ``sds`` are a guess of the standard deviations of x."""
        guide = None if self.marginal.is_quadratic else self.visit
        peak = maximise(self, self.x, self.units, sds, TOLERANCE, 100, STEP, guide, damped)
        # The last step is too small to need a test, and doubles the correct digits.
        step = peak.step if peak.decrement < TOLERANCE else 0
        self.visit(peak.x + np.clip(step, -self.units, self.units))
        return peak._replace(x=self.x, value=self.value)

    def sensitivity(self, moves: Array) -> Array:
        """How all values change, to first order, with each column of ``moves`` in x."""
        if not moves.size:
            return np.empty((self.marginal.model.dim, 0))
        sizes = 1e-3 / np.abs(moves / self.units[:, None]).max(axis=0, initial=1e-3)
        return derivative(lambda size: self.predicted(self.x[:, None] + size * moves), sizes)
