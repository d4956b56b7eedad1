"""A rough fit of the plain columns, which tells the default prior how informative each row is.

The prior must be known before there is a model, and it changes with every step of this fit. So the
fit takes Newton steps of its own, one slot at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gdpar._util.arrays import Array
from gdpar.data.scaling import gram
from gdpar.families.base import Family
from gdpar.families.derivatives import derivatives
from gdpar.families.response import Response
from gdpar.model.default_prior import (
    Information,
    Regression,
    equal_information,
    moments,
    pseudo_observations,
    squared_distances,
    times_root,
    whitener,
)
from gdpar.terms.priors import WIDTH

PILOT_ROWS = 10_000
PILOT_GROUPS = 50
PILOT_PASSES = 12
SETTLED = 0.01  # the mean squared move of a predictor, in units, at which the pilot stops
LEAST_TRUST = 1e-12  # the weight of a row, however far it lies


class Observed(NamedTuple):
    """An outcome with its family. Weights count rows, and none is 0."""

    family: Family
    response: Response

    @property
    def y(self) -> Array:
        return self.response.rough(self.family)

    @property
    def counts(self) -> Array:
        """The weights, or else ones."""
        weights = self.response.weights
        return np.ones(len(self.response.y)) if weights is None else weights

    def logpdf(self, etas: Sequence[Array]) -> Array:
        return self.response.logpdf(self.family, etas) * self.counts

    def is_location(self, position: int) -> bool:
        return position == 0 and self.family.links[0].name == "identity"


def fit_pilot(outcome: Observed, regressions: Sequence[Regression]) -> list[Information]:
    """Fit the plain columns of every slot roughly, and set each prior at that fit."""
    plains = [equal_information(r.columns, outcome.response.weights) for r in regressions]
    roots = [whitener(found.scatter) for found in plains]
    white = [
        replace(r, columns=times_root(r.columns, root))
        for r, root in zip(regressions, roots, strict=True)
    ]
    found = []
    with np.errstate(all="ignore"):
        fitted = _fit(*_thinned(outcome, white))
        etas = [_eta(r, coefficients) for r, coefficients in zip(white, fitted, strict=True)]
        for k, (r, root, plain) in enumerate(zip(white, roots, plains, strict=True)):
            if not root.size:
                found.append(plain._replace(eta=etas[k]))
                continue
            score, information = _derivatives(outcome, etas, k, r.unit)
            X, h, centre = pseudo_observations(r, information, not outcome.is_location(k))
            scatter, back = gram(X, h), times_root(plain.scatter, root).T
            centre = plain.centre + (centre - plain.centre @ root) @ back
            own = np.r_[fitted[k][0], root @ fitted[k][1:]]
            found.append(
                Information(back.T @ scatter @ back, centre, etas[k], score, information, own)
            )
    return found


def spread_between(
    found: Information, group: Array, varying: Array, counts: Array, unit: float
) -> float:
    """A rough standard deviation of the groups' references, from the pilot's residuals.

    Each group gets slopes of its own on the columns ``varying``, or those would pass for it.
    """
    assert found.score is not None and found.information is not None
    information, residuals = found.information, found.score / found.information
    white = varying @ whitener(moments(varying, information)[0])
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


def _thinned(outcome: Observed, regressions: list[Regression]) -> tuple[Observed, list[Regression]]:
    """At most `PILOT_ROWS` rows, which is plenty to tell which rows are informative."""
    if (n := len(outcome.y)) <= PILOT_ROWS:
        return outcome, regressions
    rows = np.sort(np.random.default_rng(0).choice(n, PILOT_ROWS, replace=False))
    thinned = [
        replace(
            r,
            columns=r.columns[rows],
            offset=None if r.offset is None else r.offset[rows],
            groupings=tuple((level[rows], size) for level, size in r.groupings),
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
    outcome: Observed, etas: list[Array], position: int, unit: float
) -> tuple[Array, Array]:
    """Each row's weighted score and information in one slot's predictor."""
    columns = [eta[:, None] for eta in etas]
    first, second = derivatives(
        outcome.family, outcome.response.column(), columns, unit, [position]
    )
    weights = outcome.counts
    score, information = first[0, :, 0] * weights, np.abs(second[0, 0, :, 0]) * weights
    unusable = ~np.isfinite(score + information)
    score[unusable] = information[unusable] = 0
    # A row enters the precision with the fourth power of its distance, so the floor must be tiny.
    least = 1e-100 * (information.mean() or 1.0)
    return score, np.maximum(information, least)


def _bounded_influence(columns: Array, counts: Array) -> Array:
    """Weights that fall quickly for rows far from the others (Mallows's, iterated)."""
    found, far = np.ones(len(columns)), 2 * (columns.shape[1] + 1)
    for _ in range(4 * bool(columns.size)):
        scatter, centre = moments(columns, counts * found)
        distances = np.maximum(squared_distances(columns - centre, scatter), far)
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
    trust = [_bounded_influence(r.columns, outcome.counts) for r in regressions]
    if outcome.is_location(0) and not outcome.family.normal:
        response = replace(outcome.response, weights=outcome.counts * trust[0])
        outcome = outcome._replace(response=response)
        trust[0] = np.ones(len(outcome.y))
    density = outcome.logpdf(etas)
    for done in range(PILOT_PASSES):
        largest = 0.0
        for k, r in enumerate(regressions):
            score, information = _derivatives(outcome, etas, k, r.unit)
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
    X, h, centre = pseudo_observations(r, information, by_leverage)
    h, centred = weak * h, r.columns - centre if r.groupings else X
    curvature = (
        gram(X, information + h) if centred is X else gram(centred, information) + gram(X, h)
    )
    root = whitener(curvature)
    slopes = root @ ((score @ centred - (h * (X @ at[1:])) @ X) @ root)
    return np.r_[shift - centre @ slopes, slopes], lambda own: h @ np.square(X @ own) / 2
