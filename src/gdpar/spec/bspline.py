"""B-splines: SciPy's for every basis, and those of W as polynomial pieces for Stan."""

import math
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING

import numpy as np

from gdpar._util.arrays import Array
from gdpar._util.stantext import Code, snippet

if TYPE_CHECKING:
    from scipy.interpolate import BSpline


def b_splines(knots: Array, coefficients: Array, degree: int) -> "BSpline":
    """One function for each column of ``coefficients``."""
    from scipy.interpolate import BSpline  # 0.2 s that a model without splines never pays

    return BSpline(knots, coefficients, degree)


def clamped(breaks: Array | list[float], degree: int) -> "BSpline":
    """R's ``bs``: all B-splines but the first, on sorted knots that include the two boundaries."""
    functions = np.eye(len(breaks) - 1 + degree)[:, 1:]
    return b_splines(np.pad(breaks, degree, mode="edge"), functions, degree)


def linear_beyond(spline: "BSpline", x: Array, low: float, high: float) -> Array:
    """``spline`` at ``x``, continued along its tangents at ``low`` and ``high``."""
    nearest = np.clip(x, low, high)
    values = spline(nearest)
    if (beyond := x != nearest).any():
        values[beyond] += (x - nearest)[beyond, None] * spline(nearest[beyond], nu=1)
    return values


@dataclass(frozen=True, eq=False)
class Spline:
    """The basis of W: ``functions`` between distinct ``edges``, and constant beyond them."""

    edges: Array
    functions: "BSpline"

    @classmethod
    def on(cls, breaks: Array, degree: int) -> "Spline":
        return cls(np.unique(breaks), clamped(breaks, degree))

    def values(self, theta: Array) -> list[Array]:
        inside = np.clip(theta, self.edges[0], self.edges[-1])
        return list(np.moveaxis(self.functions(inside), -1, 0))

    def _rises(self) -> Array:
        """[m, l, r] multiplies u^(r + 1) in function m, as u crosses interval l from 0 to 1."""
        starts, widths = self.edges[:-1], np.diff(self.edges)
        taylor = [
            self.functions(starts, nu=r).T * widths**r / math.factorial(r)
            for r in range(1, self.functions.k + 1)
        ]
        return np.stack(taylor, axis=-1)

    def stan(self, theta: str, code: Code) -> list[str]:
        rises = self._rises()
        size, intervals, degree = rises.shape
        # Slots with the same spline share its data.
        number = next(
            n
            for n in count(1)
            if np.array_equal(code.values.get(f"spline_edges_{n}", self.edges), self.edges)
            and np.array_equal(code.values.get(f"spline_pieces_{n}", rises), rises)
        )
        edges = code.declare(f"vector[{intervals + 1}]", f"spline_edges_{number}", self.edges)
        kind = f"array[{size}] matrix[{intervals}, {degree}]"
        pieces = code.declare(kind, f"spline_pieces_{number}", rises)
        code.functions.append(snippet("bspline"))
        calls = []
        for m, rise in enumerate(rises, start=1):
            first, last = np.flatnonzero(rise.any(axis=1))[[0, -1]] + 1
            support = f"{edges}[{first}:{last + 1}], {pieces}[{m}, {first}:{last}]"
            calls.append(f"bspline({theta}, {support})")
        return calls
