"""The smooths of a fit: their degrees of freedom, and their curves with bands."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gdpar._util import checks, limits
from gdpar._util.arrays import Array
from gdpar.data.scaling import row_blocks
from gdpar.data.smooths import SmoothBasis
from gdpar.errors import GdparInputError
from gdpar.model.smooths import SmoothTerm, smooth_terms
from gdpar.results.tables import LEVEL, Statistics

if TYPE_CHECKING:
    from gdpar.results.fit import Fit

Normal = tuple[Array, Array]  # the mean of the values, and a root of their covariance
GRID = {1: 100, 2: 30}  # points along each variable, by the number of variables
BAND_DRAWS = 10_000


def smooths(fit: Fit) -> pd.DataFrame:
    """For each smooth, its number of ``columns`` and its effective degrees of freedom ``edf``."""
    terms = smooth_terms(fit.problem.model, fit.design)
    table = {
        "columns": [term.size for term in terms],
        "edf": [term.edf(fit.shrinkage) for term in terms],
    }
    return pd.DataFrame(table, pd.Index([term.name for term in terms], name="smooth"))


def find_term(fit: Fit, name: Any, argument: str = "term") -> SmoothTerm:
    """The smooth of this name, however it is spaced."""
    terms = {term.name: term for term in smooth_terms(fit.problem.model, fit.design)}
    if not terms:
        raise GdparInputError("The fit has no smooth. Add one to its formula, as in y ~ s(x).")
    if isinstance(name, str) and name not in terms:
        name = next((key for key in terms if key.replace(" ", "") == name.replace(" ", "")), name)
    return terms[checks.choice(argument, name, terms)]


def curve(
    fit: Fit,
    term: str,
    grid: Any = None,
    level: float = LEVEL,
    simultaneous: bool = False,
    relative_to: Any = None,
    *,
    intercept: bool = False,
) -> pd.DataFrame:
    """A smooth on the link scale: z (for ``te``, z1 and z2), fit, se, lower and upper.

    With a numeric ``by`` it is that variable's coefficient; otherwise it averages 0 over its rows.

    Parameters
    ----------
    term
        A name in ``fit.smooths``, such as ``"s(z)"`` or ``"sigma.s(z, by=x)"``.
    grid
        Values of the smooth's variable, or for ``te`` a table with two columns. Columns with the
        variables' names are found by name. By default, steps across the range, as close as
        the default knots are.
    level
        The probability of the band.
    simultaneous
        Widen the band until it holds the whole curve with that probability.
    relative_to
        ``"at_mean"`` or a value of the variable (a pair for ``te``), to subtract the curve's height
        there.
    intercept
        Add the predictor's value where the other columns of a are 0. That makes ``s(z)`` the β₀(z)
        of the model β₀(z) + β₁(z)·x.
    """
    found, level = find_term(fit, term), checks.level(level)
    simultaneous = checks.flag("simultaneous", simultaneous)
    layout = fit.design.layout(found.terms, fit.problem.rows.weights)
    basis = layout.bases[found.curve.smooth]
    points = _default_grid(basis) if grid is None else _points("grid", grid, basis)
    limits.check_result_size(len(points) * found.size, "The curve", "Use a coarser `grid`.")
    raw = basis.functions(list(points.T), found.curve.level)
    if relative_to is None:
        raw = np.hstack([raw, np.ones((len(raw), found.size - raw.shape[1]))])
    else:
        raw -= basis.functions(list(_origin(relative_to, basis, found).T), found.curve.level)
    loadings = np.zeros((raw.shape[1] + 1, fit.problem.model.dim))
    loadings[:-1, found.whole.span] = found.terms.transform[found.columns[: raw.shape[1]]]
    if checks.flag("intercept", intercept):
        _write_intercept(loadings[-1], found, basis, relative_to)
    names = ["z"] if points.shape[1] == 1 else ["z1", "z2"]
    band = _band(fit, np.c_[raw, np.ones(len(raw))], loadings, level, simultaneous)
    return pd.DataFrame(np.c_[points, band], columns=[*names, "fit", "se", "lower", "upper"])


def _default_grid(basis: SmoothBasis) -> Array:
    steps = GRID[len(basis.margins)]
    axes = [m.spread(np.linspace(0, 1, steps)) for m in basis.margins]
    return np.column_stack([axis.ravel() for axis in np.meshgrid(*axes, indexing="ij")])


def _points(argument: str, given: Any, basis: SmoothBasis) -> Array:
    names = [z.label for z in basis.smooth.variables]
    is_named = isinstance(given, pd.DataFrame | Mapping) and all(name in given for name in names)
    width = len(names)
    try:
        points = np.column_stack([given[name] for name in names]) if is_named else np.asarray(given)
        points = np.empty(0) if points.dtype.kind in "bmM" else points.astype(float)
    except (TypeError, ValueError):
        points = np.empty(0)
    points = points.reshape(-1, 1) if width == 1 and points.ndim < 2 else np.atleast_2d(points)
    if not (len(points) and points.shape[1:] == (width,) and np.isfinite(points).all()):
        checks.reject(argument, given, "finite numbers" + " in two columns" * (width > 1))
    return points


def _origin(relative_to: Any, basis: SmoothBasis, term: SmoothTerm) -> Array:
    if isinstance(relative_to, str):
        checks.choice("relative_to", relative_to, ["at_mean"])
        return basis.mean(np.column_stack(basis.points()), term.curve.level)[None]
    origin = _points("relative_to", relative_to, basis)
    if len(origin) > 1:
        checks.reject("relative_to", relative_to, '"at_mean" or one point')
    return origin


def _write_intercept(row: Array, term: SmoothTerm, basis: SmoothBasis, relative_to: Any) -> None:
    if term.is_coefficient or term.whole.role != "a" or relative_to is not None:
        raise GdparInputError(
            "`intercept` is for a smooth of a without a numeric `by`, and without `relative_to`.",
            argument="intercept",
        )
    columns = -term.terms.means
    if (by := term.smooth.by) and basis.levels and term.curve.level is not None:
        own = f"{by.label}[T.{basis.levels[term.curve.level]}]"
        columns = columns + [name == own for name in term.terms.names]
    row[term.whole.span], row[term.slot.reference.start] = columns @ term.terms.transform, 1


def _band(fit: Fit, raw: Array, loadings: Array, level: float, simultaneous: bool) -> Array:
    """Fit, se, lower and upper of raw·loadings·values: exact for a normal, or from the draws."""
    if fit._normal is None:
        draws = loadings @ fit.posterior.values
        blocks = row_blocks(len(raw), draws.shape[1])
        table = np.vstack([Statistics(level)(raw[rows] @ draws) for rows in blocks])
        centre, se, lower, _, upper = table.T
        gaps = draws - draws.mean(axis=1, keepdims=True)
    else:
        mean, root = fit._normal
        root = np.asarray(np.linalg.qr((loadings @ root).T, mode="r")).T
        centre, se = raw @ (loadings @ mean), np.linalg.norm(raw @ root, axis=1)
        lower, upper = centre + np.multiply.outer([-1, 1], ndtri((1 + level) / 2) * se)
        size = (root.shape[1], BAND_DRAWS * simultaneous)
        gaps = root @ np.random.default_rng(0).standard_normal(size)  # the same band every time
    if simultaneous:
        scaled = raw / np.where(se > 0, se, np.inf)[:, None]
        blocks = row_blocks(len(raw), gaps.shape[1])
        largest = np.max([np.abs(scaled[rows] @ gaps).max(axis=0) for rows in blocks], axis=0)
        lower, upper = centre + np.multiply.outer([-1, 1], np.quantile(largest, level) * se)
    return np.column_stack([centre, se, lower, upper])
