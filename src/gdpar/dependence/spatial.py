"""Moran's test for spatial correlation in a fit's residuals."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtr

from gdpar._util import checks
from gdpar._util.arrays import Array, Seed
from gdpar._util.display import Displayed, View
from gdpar.dependence import neighbours, plots
from gdpar.dependence.inputs import FitRows
from gdpar.dependence.temporal import centred, mean_products
from gdpar.errors import GdparDiagnosticWarning, GdparInputError, warn
from gdpar.results.fit import Fit

PERMUTATIONS = 999
MAX_PERMUTATIONS = 10_000_000
CELLS = 1 << 20  # points × permutations at a time
FEW_POINTS = 50


@dataclass(frozen=True, eq=False)
class SpatialDependenceDiagnostic(Displayed):
    """Moran's I of ``n`` points, after ``n_zero_weight`` without neighbours were left out.

    ``points`` has each one's ``residual``, the weighted mean of its ``neighbours``' residuals and,
    if coordinates were given, ``x`` and ``y``. The residuals are of ``residual_type``. ``weights``
    is the kind of neighbourhood, with ``k`` neighbours, and its ``style`` "W" means that each row
    sums to 1.

    ``morans_i`` has the mean ``expected_i`` under independence. The ``test`` is by ``n_perm``
    permutations, or analytic, with the variance ``var_i`` and the score ``z``. ``dependent`` says
    that ``p_value`` is below 1 − ``level``, and ``verdict`` says it in words.
    """

    residual_type: str
    n: int
    weights: str
    k: int | None
    n_zero_weight: int
    morans_i: float
    expected_i: float
    var_i: float | None
    z: float | None
    p_value: float
    test: str
    n_perm: int | None
    level: float
    points: pd.DataFrame
    style: str = "W"

    plot = plots.moran_scatter
    plot_map = plots.residual_map

    @property
    def dependent(self) -> bool:
        return self.p_value < 1 - self.level

    @property
    def verdict(self) -> str:
        if math.isnan(self.p_value):
            return "With these weights Moran's I cannot vary, so it tests nothing."
        if not self.dependent:
            return "No evidence of spatial dependence."
        return (
            "The residuals are spatially dependent, so the model's intervals cannot be trusted. "
            "See gdpar_spatial_dependence_robust()."
        )

    def _view(self) -> View:
        left_out = f" ({self.n_zero_weight:,} without neighbours left out)"
        fields = {
            "residuals": self.residual_type,
            "points": f"{self.n:,}{left_out if self.n_zero_weight else ''}",
            "weights": self.weights + (f", k = {self.k}" if self.k else ""),
            "Moran's I": f"{self.morans_i:.4g} (expected {self.expected_i:.3g})",
            "test": f"{self.n_perm:,} permutations" if self.n_perm else self.test,
            "p-value": self.p_value,
        }
        return View("Spatial dependence of the residuals", fields, notes=[self.verdict])


def gdpar_spatial_dependence_diagnostic(
    object: Fit,
    coords: Any = None,
    W: Any = None,
    weights: str = "knn",
    k: int | None = None,
    residual_type: str = "quantile",
    test: str = "permutation",
    n_perm: int = PERMUTATIONS,
    level: float = 0.95,
    randomize_seed: Seed = None,
    seed: Seed = None,
    *,
    coord: int | str | None = None,
    data: Any = None,
) -> SpatialDependenceDiagnostic:
    """Moran's I of a fit's residuals, with row-standardised weights.

    Parameters
    ----------
    object
        A fit.
    coords
        Planar coordinates: two column names, or two columns of numbers. Project longitude and
        latitude first. With ``W`` they serve only the map.
    W
        Your own dense or sparse weights, in place of ``weights`` and ``k``.
    weights
        ``"knn"``, or ``"distance"`` for the narrowest band that isolates no point.
    k
        The number of nearest neighbours; about log(n), and at least 4, by default.
    residual_type
        ``"quantile"``, ``"response"``, ``"pearson"`` or ``"deviance"``.
    test
        ``"permutation"``, or ``"analytic"`` for the normal approximation.
    n_perm
        The number of permutations.
    level
        Dependence is declared when the two-sided p-value is below 1 − level.
    randomize_seed
        Repeats the quantile residuals of a discrete outcome.
    seed
        Repeats the permutations and, without ``randomize_seed``, those residuals.
    coord
        The outcome, by name or counted from 1, if there are several.
    data
        The fit's table, needed only to look up columns that the model does not use.
    """
    source, level, generator = FitRows.of(object, data), checks.level(level), checks.generator(seed)
    n_perm = checks.count("n_perm", n_perm, high=MAX_PERMUTATIONS)
    permute = checks.choice("test", test, ("permutation", "analytic")) == "permutation"
    if not permute and n_perm != PERMUTATIONS:
        checks.reject("n_perm", n_perm, 'left out with test="analytic"')
    places = None if coords is None and W is not None else source.coords(coords)
    links, k = _links(source, places, W, weights, k)
    matrix, kept = neighbours.standardised(links)
    _check_points(len(kept), len(source.used), permute)
    randomize_seed = generator if randomize_seed is None else randomize_seed
    residuals = source.residuals(residual_type, coord, randomize_seed)[kept]
    columns = {"residual": residuals, "neighbours": matrix @ residuals}
    if places is not None:
        columns |= {"x": places[kept, 0], "y": places[kept, 1]}
    group = source.rows.group
    return SpatialDependenceDiagnostic(
        residual_type=residual_type,
        weights=weights if W is None else "user",
        k=k,
        n_zero_weight=len(source.used) - len(kept),
        test=test,
        level=level,
        points=pd.DataFrame(columns, index=object.problem.rows.index[source.used[kept]]),
        **moran(
            residuals,
            matrix,
            n_perm if permute else None,
            generator,
            None if group is None else group[kept],
        ),
    )


def _links(
    source: FitRows, places: Array | None, W: Any, weights: str, k: int | None
) -> tuple[sparse.csr_array, int | None]:
    knn, n = checks.choice("weights", weights, ("knn", "distance")) == "knn", len(source.used)
    if k is not None and (W is not None or not knn):
        checks.reject("k", k, 'left out unless the weights are "knn"')
    if W is not None:
        if not knn:
            checks.reject("weights", weights, "left out when `W` is given")
        matrix = neighbours.given(W)
        positions = source.positions("W", matrix.shape[0])
        return matrix[positions][:, positions], None
    assert places is not None
    if not np.ptp(places, axis=0).any():
        raise GdparInputError("All `coords` are one point, so none is nearer than another.")
    if not knn:
        return neighbours.band(places), None
    k = min(max(4, round(math.log(n))), n - 1) if k is None else checks.count("k", k, high=n - 1)
    return neighbours.nearest(places, k), k


def _check_points(linked: int, total: int, permute: bool) -> None:
    if linked < 3:
        raise GdparInputError(
            f"Moran's I needs 3 points with neighbours; there are {linked}. Check the weights."
        )
    if linked < total:
        message = f"{total - linked:,} of {total:,} points have no neighbour and are left out."
        warn(GdparDiagnosticWarning(message))
    if permute and linked < FEW_POINTS:
        power = "very little" if linked < 20 else "little"
        warn(GdparDiagnosticWarning(f"With {linked} points, Moran's test has {power} power."))


def moran(
    residuals: Array,
    matrix: sparse.csr_array,
    n_perm: int | None,
    generator: np.random.Generator,
    group: Array | None = None,
) -> dict[str, Any]:
    """The statistic for rows that sum to one, tested by ``n_perm`` permutations or in theory.

    The fitted anchors of each row's ``group`` lower its mean, which the test allows for.
    """
    n, z = len(residuals), centred(residuals)
    statistic, expected = float(z @ (matrix @ z)) / n, -1 / (n - 1)
    centre = expected
    if group is not None:
        links = matrix.tocoo()
        inside = links.data * (group[links.row] == group[links.col])
        centre = min(expected, float(inside @ mean_products(z, group)[group[links.row]]) / n)
    found = {"n": n, "morans_i": statistic, "expected_i": centre, "var_i": None, "z": None}
    if n_perm is not None:
        n_perm = min(n_perm, math.factorial(min(n, 20)) - 1)
        extreme, step = 0, max(1, CELLS // n)
        for done in range(0, n_perm, step):
            shuffled = generator.permuted(np.tile(z, (min(step, n_perm - done), 1)), axis=1)
            shuffled = np.ascontiguousarray(shuffled.T)
            others = np.einsum("ij,ij->j", shuffled, matrix @ shuffled) / n
            extreme += int((abs(others - expected) >= abs(statistic - centre) - 1e-12).sum())
        return found | {"n_perm": n_perm, "p_value": (1 + extreme) / (n_perm + 1)}
    s1 = np.square((matrix + matrix.T).data).sum() / 2
    s2 = np.square(1 + matrix.sum(axis=0)).sum()
    variance = float((s1 - s2 / n + 3) / (n * n - 1.0) - expected**2)
    score = (statistic - centre) / math.sqrt(variance) if variance > 1e-9 / n**2 else math.nan
    if math.isnan(score):
        warn(GdparDiagnosticWarning("Moran's I has no variance. Give each point fewer neighbours."))
    p_value = float(2 * ndtr(-abs(score)))
    return found | {"n_perm": None, "var_i": variance, "z": score, "p_value": p_value}
