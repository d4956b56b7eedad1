"""Functions that turn one covariate into several columns, with R's values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gdpar._util import limits
from gdpar._util.arrays import Array
from gdpar.errors import GdparInputError
from gdpar.spec.bspline import b_splines, clamped, linear_beyond

MAX_DEGREE = 25


def contrasts(kind: str, levels: Sequence[str]) -> dict[str, Any]:
    """By each column's name, the level that it indicates or its value at each level."""
    if kind == "Treatment":
        return {f"T.{level}": i for i, level in enumerate(levels) if i}
    from formulaic.transforms import contrasts as codings

    if kind == "Poly":
        remedy = "Use poly() of a numeric score."
        limits.check_limit(len(levels) - 1, MAX_DEGREE, "A Poly contrast", "degrees", remedy)
    schemes = {
        "Sum": (codings.SumContrasts, "S."),
        "Helmert": (codings.HelmertContrasts, "H."),
        "Diff": (codings.DiffContrasts, "D."),
        "Poly": (codings.PolyContrasts, ""),
    }
    scheme, mark = schemes[kind]
    matrix = scheme().get_coding_matrix(list(levels))
    return {f"{mark}{name}": values.to_numpy() for name, values in matrix.items()}


def learn_polynomial(x: Array, degree: int) -> dict[str, list[float]]:
    """The recurrence of the polynomials that are orthogonal over ``x``."""
    from formulaic.transforms import poly

    if len(np.unique(x)) <= degree:
        raise GdparInputError(f"degree {degree} needs more than {degree} distinct values.")
    # Standard units keep high powers finite, and leave the polynomials unchanged.
    centre, spread = float(x.mean()), float(x.std())
    state: dict[str, Any] = {}
    poly((x - centre) / spread, degree, _state=state)
    recurrence = {name: [float(v[k]) for k in range(len(v))] for name, v in state.items()}
    return {"units": [centre, spread], **recurrence}


def polynomial(x: Array, state: dict[str, list[float]]) -> Array:
    from formulaic.transforms import poly

    centre, spread = state["units"]
    return np.asarray(poly((x - centre) / spread, len(state["alpha"]), _state=dict(state)))


def learn_knots(x: Array, count: int, knots: Array | None, ends: Array | None) -> list[float]:
    """Lower end, interior knots (``count`` quantiles unless given) and upper end."""
    ends = np.array([x.min(), x.max()]) if ends is None else np.sort(ends)
    inside = x[(x >= ends[0]) & (x <= ends[-1])] if len(ends) == 2 else x[:0]
    if not (len(inside) and ends[0] < ends[1]):
        raise GdparInputError("the boundary knots must be two different numbers around the data.")
    if knots is None:
        knots = np.quantile(inside, np.linspace(0, 1, count + 2)[1:-1])
    if not ((ends[0] < knots) & (knots < ends[1])).all():
        raise GdparInputError(
            f"the knots {np.round(knots, 6).tolist()[:10]} must lie strictly between {ends[0]:g} "
            f"and {ends[1]:g}. Lower df, or give other knots."
        )
    return [float(ends[0]), *np.sort(knots).tolist(), float(ends[1])]


def b_spline(x: Array, knots: list[float], degree: int) -> Array:
    """Beyond the ends, the outermost polynomial pieces continue."""
    return clamped(knots, degree)(x)


def natural_spline(x: Array, knots: list[float]) -> Array:
    """Cubic B-splines without curvature at the ends, and linear beyond them."""
    cubic, ends = clamped(knots, 3), (knots[0], knots[-1])
    free = np.linalg.qr(cubic(ends, nu=2).T, mode="complete")[0][:, 2:]
    return linear_beyond(b_splines(cubic.t, cubic.c @ free, 3), x, *ends)
