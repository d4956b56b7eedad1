"""The B-spline basis of W as polynomial pieces, which NumPy and Stan both evaluate."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from gdpar.arrays import Array
from gdpar.stantext import Code, snippet


def _cox_de_boor(knots: Array, degree: int, first: int) -> Array:
    """The splines that are not zero after knot ``first``, in powers of the position from 0 to 1."""
    start, width = knots[first], knots[first + 1] - knots[first]
    splines = np.eye(1, degree + 1)
    for order in range(1, degree + 1):
        low = knots[first - order + 1 : first + 1, None]
        high = knots[first + 1 : first + order + 1, None]
        rising = ((start - low) * splines + width * np.roll(splines, 1, axis=1)) / (high - low)
        splines = np.pad(splines - rising, ((0, 1), (0, 0))) + np.pad(rising, ((1, 0), (0, 0)))
    return splines


@dataclass(frozen=True, eq=False)
class Spline:
    """``pieces[m, l, r]`` multiplies u^r in function m, where u crosses interval l of ``edges``."""

    edges: Array
    pieces: Array

    @classmethod
    def on(cls, breaks: Array, degree: int) -> "Spline":
        """The basis without its first function, on sorted knots that include the two boundaries."""
        knots = np.pad(breaks, degree, mode="edge")
        starts = np.flatnonzero(np.diff(knots))
        pieces = np.zeros((len(knots) - degree - 1, len(starts), degree + 1))
        for interval, first in enumerate(starts.tolist()):
            pieces[first - degree : first + 1, interval] = _cox_de_boor(knots, degree, first)
        return cls(np.unique(breaks), pieces[1:])

    def values(self, theta: Array) -> list[Array]:
        inside = np.clip(theta, self.edges[0], self.edges[-1])
        interval = np.searchsorted(self.edges[1:-1], inside, side="right")
        u = (inside - self.edges[interval]) / np.diff(self.edges)[interval]
        total = self.pieces[:, interval, -1]
        for power in reversed(range(self.pieces.shape[2] - 1)):
            total = total * u + self.pieces[:, interval, power]
        return list(total)

    def stan(self, theta: str, code: Code) -> list[str]:
        rises = self.pieces[:, :, 1:]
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
