"""The fixed, weak normal prior of plain coefficients.

The precision is X' diag(h) X / (2.5·unit)²: pseudo-observations of the predictor at the rows X,
with weights h. Recoding X linearly leaves h as it is, so the prior of the predictor does not
depend on units, origins or contrasts.

- Under an identity link, h is each row's share of the information: a g-prior (Zellner, 1986).
- Otherwise h is the leverages, as in Firth's (1993) correction. That also bounds a rare level
  or a separated outcome, along which the likelihood is flat.

Both weigh rows by their information in a pilot fit, so a row that the likelihood ignores, such
as one with a far covariate value, does not tighten the prior.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.scaling import gram
from gdpar.linalg.cells import Sums
from gdpar.linalg.cholesky import inverse_lower, times_lower
from gdpar.linalg.indexed import IndexedMatrix
from gdpar.terms.priors import WIDTH

SINGULAR = 1e-14  # an eigenvalue this small beside the largest is rounding error
OPEN = 1e-6  # of its diagonal: keeps a sparse prior proper in directions that the rows leave open


@dataclass(frozen=True)
class Regression:
    """One slot's plain ``columns`` (n, p), and the rest of its predictor.

    ``unit`` is a typical spread of the predictor. ``groupings`` has, for every factor whose levels
    get a random intercept, each row's level and the mean number of rows in a level. With large
    factors, ``whole`` has every column, and the pilot fits only the dense ``columns``.
    """

    columns: Array
    intercept: float
    unit: float
    offset: Array | None = None
    groupings: tuple[tuple[Array, float], ...] = ()
    whole: IndexedMatrix | None = None


class Information(NamedTuple):
    """For one slot: X' diag(h) X, and the information-weighted mean of X that it is about."""

    scatter: Array
    centre: Array
    eta: Array | None = None  # with ``score`` and ``information``, for each row of a pilot fit
    score: Array | None = None
    information: Array | None = None
    coefficients: Array | None = None  # that fit's intercept and slopes

    def moved(self, covariance: Array) -> float:
        """The sd that slopes give θ, at the columns' means, which far rows drag from the rest."""
        return 0.0 if self.eta is None else float(np.sqrt(self.centre @ covariance @ self.centre))


def equal_information(columns: Array, weights: Array | None) -> Information:
    """A normal outcome with a constant σ learns as much from every row, so it needs no fit."""
    if weights is not None:
        return Information(*moments(columns, weights))
    centre = np.ones(len(columns)) @ columns / len(columns)
    return Information(gram(columns, None) / len(columns) - np.outer(centre, centre), centre)


def covariance(scatter: Array, unit: float) -> Array:
    """The prior's. Directions that the rows leave open get that of one standardised column."""
    root = whitener(scatter)
    found = root @ root.T
    if root.shape[1] < len(root):
        spanned = np.linalg.qr(scatter @ root)[0]
        within = spanned @ spanned.T
        found = within @ found @ within + (np.eye(len(root)) - within)
    return found * (WIDTH * unit) ** 2


def marginal_precision(joint: Array, own: Array) -> Array:
    """The precision of the coefficients at ``own``, from the covariance of all."""
    margin = joint[np.ix_(own, own)]
    if (root := _triangular_whitener(margin)) is None:
        values, vectors, sd = _spectrum(margin)
        root = vectors / np.sqrt(np.maximum(values, SINGULAR * values[-1])) / sd[:, None]
    return root @ root.T


def modulated(scatter: Array, parts: Sequence[tuple[Array, Array]]) -> Array:
    """The scatter of columns that are multiplied by functions of a group's reference.

    Each of ``parts`` is the positions of some columns, and a function at plausible references.
    """
    columns = np.concatenate([positions for positions, _ in parts])
    factors = np.array([factor for _, factor in parts])
    owner = np.repeat(np.arange(len(parts)), [len(positions) for positions, _ in parts])
    products = factors @ factors.T / factors.shape[1]
    return scatter[np.ix_(columns, columns)] * products[np.ix_(owner, owner)]


def _spectrum(matrix: Array) -> tuple[Array, Array, Array]:
    """Eigenvalues and eigenvectors of the correlations, and the standard deviations."""
    sd = np.sqrt(np.maximum(matrix.diagonal(), 0))
    sd[sd == 0] = 1
    return *np.linalg.eigh(matrix / np.outer(sd, sd)), sd


def _triangular_whitener(scatter: Array) -> Array | None:
    """From Cholesky's factor, at a tenth of the cost, unless the rank is in any doubt."""
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        inverse = np.tril(inverse_lower(np.linalg.cholesky(scatter)))
        # The trace of the correlations' inverse, times their size, bounds their condition number.
        if np.vecdot(inverse.T, inverse.T) @ scatter.diagonal() * len(scatter) < SINGULAR**-0.75:
            return inverse.T
    return None


def times_root(columns: Array, root: Array) -> Array:
    is_triangle = root.shape[1] == len(root) and not np.tril(root, -1).any()
    return times_lower(root.T, columns.T).T if is_triangle else columns @ root


def whitener(scatter: Array) -> Array:
    """R with R' scatter R = I, and as many columns as the rank."""
    if (root := _triangular_whitener(scatter)) is not None:
        return root
    values, vectors, sd = _spectrum(scatter)
    kept = values > SINGULAR * values.max(initial=0)
    return vectors[:, kept] / np.sqrt(values[kept]) / sd[:, None]


def moments(columns: Array, weights: Array) -> tuple[Array, Array]:
    share = weights / weights.sum()
    centre = share @ columns
    return gram(columns - centre, share), centre


def squared_distances(centred: Array, scatter: Array) -> Array:
    """Squared Mahalanobis distances."""
    white = times_root(centred, whitener(scatter))
    return np.einsum("ij,ij->i", white, white)


def pseudo_observations(
    regression: Regression, information: Array, by_leverage: bool
) -> tuple[Array, Array, Array]:
    """The rows X, their weights h, and the centre that they are taken from."""
    share = information / information.sum()
    centre = share @ regression.columns
    centred = regression.columns - centre
    if not by_leverage:
        return centred, share, centre
    centred = _discounted(centred, share, regression.groupings, len(centre))
    return centred, share * (1 + squared_distances(centred, gram(centred, share))), centre


def sparse_scatter(regression: Regression, information: Array, by_leverage: bool) -> Any:
    """`pseudo_observations` of the ``whole`` columns, with the factors about their plain means.

    A row's leverage is its share of each of its levels, plus its leverage within those levels.
    """
    from scipy import sparse

    whole, share = regression.whole, information / information.sum()
    assert whole is not None
    centred = regression.columns - share @ regression.columns
    if by_leverage:
        within = centred = _discounted(centred, share, regression.groupings, whole.shape[1])
        shares = np.zeros(len(share))
        for level in (factor.level for factor in whole.factors):
            within = within - _level_means(within, share, level)
            shares += share / np.bincount(level, share)[level]
        share = shares + share * squared_distances(within, gram(within, share))
    found: Any = gram(replace(whole, dense=centred), share)  # type: ignore[arg-type]
    return found + sparse.diags_array(OPEN * found.diagonal())


def _level_means(columns: Array, share: Array, level: Array) -> Array:
    sums = Sums(level, level.max() + 1)(share[:, None] * columns)
    return sums[level] / np.bincount(level, share)[level, None]


def _discounted(
    centred: Array, share: Array, groupings: tuple[tuple[Array, float], ...], width: int
) -> Array:
    for level, size in groupings:
        # Levels are fewer than rows, and say less. Between them the p pseudo-observations count
        # as one, much as generalised least squares takes out part of each level's mean.
        centred -= (1 - np.clip(size, 1, width) ** -0.5) * _level_means(centred, share, level)
    return centred
