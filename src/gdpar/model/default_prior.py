"""The fixed, weak normal prior of plain coefficients, and the pilot fit that shapes it.

The precision is X' diag(h) X / (2.5·unit)²: pseudo-observations of the predictor at the rows X,
with weights h. Recoding X linearly leaves h as it is, so the prior of the predictor does not
depend on units, origins or contrasts.

- Under an identity link, h is each row's share of the information: a g-prior (Zellner, 1986).
- Otherwise h is the leverages, as in Firth's (1993) correction. That also bounds a rare level
  or a separated outcome, along which the likelihood is flat.

Both weigh rows by their information in a pilot fit, so a row that the likelihood ignores, such
as one with a far covariate value, does not tighten the prior.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.scaling import gram
from gdpar.families.base import Family
from gdpar.families.response import Response
from gdpar.linalg.cells import Sums
from gdpar.linalg.cholesky import inverse_lower, times_lower
from gdpar.linalg.indexed import IndexedMatrix
from gdpar.terms.priors import WIDTH

PILOT_ROWS = 10_000
PILOT_GROUPS = 50
PILOT_PASSES = 12
SETTLED = 0.01  # the mean squared move of a predictor, in units, at which the pilot stops
SINGULAR = 1e-14  # an eigenvalue this small beside the largest is rounding error
LEAST_TRUST = 1e-12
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


class Observed(NamedTuple):
    """An outcome with its family. Weights count rows, and none is 0."""

    family: Family
    response: Response

    @property
    def y(self) -> Array:
        return self.response.rough(self.family)

    @property
    def weights(self) -> Array | None:
        return self.response.weights

    def logpdf(self, etas: Sequence[Array]) -> Array:
        density = self.response.logpdf(self.family, etas)
        return density if self.weights is None else density * self.weights

    def is_location(self, position: int) -> bool:
        return position == 0 and self.family.links[0].name == "identity"


def equal_information(columns: Array, weights: Array | None) -> Information:
    """A normal outcome with a constant σ learns as much from every row, so it needs no fit."""
    if weights is not None:
        return Information(*_moments(columns, weights))
    centre = np.ones(len(columns)) @ columns / len(columns)
    return Information(gram(columns, None) / len(columns) - np.outer(centre, centre), centre)


def pilot(outcome: Observed, regressions: Sequence[Regression]) -> list[Information]:
    """Fit the plain columns of every slot roughly, and set each prior at that fit."""
    moments = [equal_information(r.columns, outcome.weights) for r in regressions]
    roots = [_whitener(found.scatter) for found in moments]
    white = [
        replace(r, columns=_times(r.columns, root))
        for r, root in zip(regressions, roots, strict=True)
    ]
    found = []
    with np.errstate(all="ignore"):
        fitted = _fit(*_thinned(outcome, white))
        etas = [_eta(r, coefficients) for r, coefficients in zip(white, fitted, strict=True)]
        density = outcome.logpdf(etas)
        for k, (r, root, plain) in enumerate(zip(white, roots, moments, strict=True)):
            if not root.size:
                found.append(plain._replace(eta=etas[k]))
                continue
            score, information = _derivatives(outcome, etas, density, k, r.unit)
            X, h, centre = _pseudo_observations(r, information, not outcome.is_location(k))
            scatter, back = gram(X, h), _times(plain.scatter, root).T
            centre = plain.centre + (centre - plain.centre @ root) @ back
            own = np.r_[fitted[k][0], root @ fitted[k][1:]]
            found.append(
                Information(back.T @ scatter @ back, centre, etas[k], score, information, own)
            )
    return found


def covariance(scatter: Array, unit: float) -> Array:
    """The prior's. Directions that the rows leave open get that of one standardised column."""
    root = _whitener(scatter)
    found = root @ root.T
    if root.shape[1] < len(root):
        spanned = np.linalg.qr(scatter @ root)[0]
        rest = np.eye(len(root)) - spanned @ spanned.T
        found = (np.eye(len(root)) - rest) @ found @ (np.eye(len(root)) - rest) + rest
    return found * (WIDTH * unit) ** 2


def marginal_precision(joint: Array, own: Array) -> Array:
    """The precision of the coefficients at ``own``, from the covariance of all."""
    if (root := _triangular_whitener(joint[np.ix_(own, own)])) is not None:
        return root @ root.T
    values, vectors, sd = _spectrum(joint[np.ix_(own, own)])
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


def spread_between(
    found: Information, group: Array, varying: Array, weights: Array | None, unit: float
) -> float:
    """A rough standard deviation of the groups' references, from the pilot's residuals.

    Each group gets slopes of its own on the columns ``varying``, or those would pass for it.
    """
    assert found.score is not None and found.information is not None
    information, residuals = found.information, found.score / found.information
    counts = np.ones(len(group)) if weights is None else weights
    white = varying @ _whitener(_moments(varying, information)[0])
    ridge = np.diag(np.r_[0, np.full(white.shape[1], 0.01 * information.sum() / counts.sum())])
    totals = np.bincount(group, information)
    chosen = np.argsort(-totals, kind="stable")[: min(PILOT_GROUPS, np.count_nonzero(totals))]
    intercepts, squares = [], 0.0
    for level in chosen:
        rows = np.flatnonzero(group == level)
        columns = np.column_stack([np.ones(len(rows)), white[rows]])
        fitted = np.linalg.solve(
            gram(columns, information[rows]) + ridge, found.score[rows] @ columns
        )
        intercepts.append(fitted[0])
        squares += information[rows] @ (residuals[rows] - columns @ fitted) ** 2
    # References that are all alike say nothing of b or W, which still need a proper prior.
    least = max(np.sqrt(squares / totals[chosen].sum()) / 4, unit / 1000)
    return float(min(max(np.std(intercepts), least), unit))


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


def _times(columns: Array, root: Array) -> Array:
    is_triangle = root.shape[1] == len(root) and not np.tril(root, -1).any()
    return times_lower(root.T, columns.T).T if is_triangle else columns @ root


def _whitener(scatter: Array) -> Array:
    """R with R' scatter R = I, and as many columns as the rank."""
    if (root := _triangular_whitener(scatter)) is not None:
        return root
    values, vectors, sd = _spectrum(scatter)
    kept = values > SINGULAR * values.max(initial=0)
    return vectors[:, kept] / np.sqrt(values[kept]) / sd[:, None]


def _moments(columns: Array, weights: Array) -> tuple[Array, Array]:
    share = weights / weights.sum()
    centre = share @ columns
    return gram(columns - centre, share), centre


def _distances(centred: Array, scatter: Array) -> Array:
    """Squared Mahalanobis distances."""
    white = _times(centred, _whitener(scatter))
    return np.einsum("ij,ij->i", white, white)


def _pseudo_observations(
    regression: Regression, information: Array, by_leverage: bool
) -> tuple[Array, Array, Array]:
    """The rows X, their weights h, and the centre that they are taken from."""
    share = information / information.sum()
    centre = share @ regression.columns
    centred = regression.columns - centre
    if not by_leverage:
        return centred, share, centre
    centred = _discounted(centred, share, regression.groupings, len(centre))
    return centred, share * (1 + _distances(centred, gram(centred, share))), centre


def sparse_scatter(regression: Regression, information: Array, by_leverage: bool) -> Any:
    """`_pseudo_observations` of the ``whole`` columns, with the factors about their plain means.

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
        share = shares + share * _distances(within, gram(within, share))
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


def _thinned(outcome: Observed, regressions: list[Regression]) -> tuple[Observed, list[Regression]]:
    """At most `PILOT_ROWS` rows, which is plenty to tell which rows are informative."""
    if (n := len(outcome.y)) <= PILOT_ROWS:
        return outcome, regressions
    rows = np.sort(np.random.default_rng(0).choice(n, PILOT_ROWS, replace=False))

    def take(values: Array | None) -> Array | None:
        return None if values is None else values[rows]

    thinned = [
        Regression(
            r.columns[rows],
            r.intercept,
            r.unit,
            take(r.offset),
            tuple((level[rows], size) for level, size in r.groupings),
        )
        for r in regressions
    ]
    return outcome._replace(response=outcome.response.take(rows)), thinned


def _eta(regression: Regression, coefficients: Array) -> Array:
    """The predictor for an intercept followed by slopes; one value if it is constant."""
    eta = coefficients[:1]
    if len(coefficients) > 1:
        eta = eta + regression.columns @ coefficients[1:]
    return eta if regression.offset is None else eta + regression.offset


def _derivatives(
    outcome: Observed, etas: list[Array], density: Array, position: int, unit: float
) -> tuple[Array, Array]:
    """Each row's score and information in one slot's predictor, by central differences."""
    family, step = outcome.family, np.full(1, 0.01)
    if outcome.is_location(position):
        step = step * (
            family.links[1].inverse(etas[1]) if any(family.in_outcome_units[1:]) else unit
        )
    above, below = (
        outcome.logpdf([*etas[:position], etas[position] + shift, *etas[position + 1 :]])
        for shift in (step, -step)
    )
    score, information = (above - below) / (2 * step), np.abs(2 * density - above - below) / step**2
    unusable = ~np.isfinite(information)
    score[unusable] = information[unusable] = 0
    # A row enters the precision with the fourth power of its distance, so the floor must be tiny.
    least = 1e-100 * (information.mean() or 1.0)
    return score, np.maximum(information, least)


def _bounded_influence(columns: Array, weights: Array | None) -> Array:
    """Weights that fall quickly for rows far from the others (Mallows's, iterated)."""
    counts = np.ones(len(columns)) if weights is None else weights
    found, far = np.ones(len(columns)), 2 * (columns.shape[1] + 1)
    for _ in range(4 * bool(columns.size)):
        scatter, centre = _moments(columns, counts * found)
        distances = np.maximum(_distances(columns - centre, scatter), far)
        found = np.maximum((far / distances) ** 2, LEAST_TRUST)
        if (found == 1).all():
            break
    return found


def _fit(outcome: Observed, regressions: list[Regression]) -> list[Array]:
    """Each slot's intercept and slopes, by Newton steps on one slot at a time.

    The prior is renewed at each step. A far row would hold the slopes near 0, stay informative
    there, and so keep the prior tight. The first step therefore looks past such rows, and for a
    location with heavy tails, where they can make a mode of their own, every step does.
    """
    fitted = [np.r_[r.intercept, np.zeros(r.columns.shape[1])] for r in regressions]
    etas = [_eta(r, coefficients) for r, coefficients in zip(regressions, fitted, strict=True)]
    trust = [_bounded_influence(r.columns, outcome.weights) for r in regressions]
    if outcome.is_location(0) and not outcome.family.normal:
        counts = 1.0 if outcome.weights is None else outcome.weights
        outcome = outcome._replace(response=replace(outcome.response, weights=counts * trust[0]))
        trust[0] = np.ones(len(outcome.y))
    density = outcome.logpdf(etas)
    for done in range(PILOT_PASSES):
        largest = 0.0
        for k, r in enumerate(regressions):
            score, information = _derivatives(outcome, etas, density, k, r.unit)
            if not done:
                score, information = score * trust[k], information * trust[k]
            by_leverage = done > 0 and not outcome.is_location(k)
            step, penalty = _newton_step(r, fitted[k], score, information, by_leverage)
            before = density.sum() - penalty(fitted[k][1:])
            for _ in range(30):
                moved = fitted[k] + step
                trial = [*etas[:k], _eta(r, moved), *etas[k + 1 :]]
                after = outcome.logpdf(trial)
                if after.sum() - penalty(moved[1:]) >= before:
                    squares = np.square((trial[k] - etas[k]) / r.unit)
                    if r.columns.size or outcome.is_location(0):
                        largest = max(largest, (squares * information).sum() / information.sum())
                    fitted[k], etas, density = moved, trial, after
                    break
                step /= 2
        if done and largest < SETTLED:
            break
    return fitted


def _newton_step(
    r: Regression, at: Array, score: Array, information: Array, by_leverage: bool
) -> tuple[Array, Callable[[Array], float]]:
    """The step in one slot's intercept and slopes, and the prior's penalty on slopes."""
    weak, total = (WIDTH * r.unit) ** -2, information.sum()
    shift = np.clip(score.sum() / (total + weak), -WIDTH * r.unit, WIDTH * r.unit)
    if not r.columns.size:
        return np.array([shift]), lambda slopes: 0.0
    X, h, centre = _pseudo_observations(r, information, by_leverage)
    h, centred = weak * h, r.columns - centre if r.groupings else X
    curvature = (
        gram(X, information + h) if centred is X else gram(centred, information) + gram(X, h)
    )
    root = _whitener(curvature)
    slopes = root @ ((score @ centred - (h * (X @ at[1:])) @ X) @ root)
    return np.r_[shift - centre @ slopes, slopes], lambda own: h @ np.square(X @ own) / 2
