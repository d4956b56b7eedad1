"""Which rows both arms can speak for."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from gdpar._util.arrays import Array
from gdpar._util.threads import single_blas_thread
from gdpar.causal.arms import Arms
from gdpar.causal.covariates import Coding, clean, is_labelled, many_valued
from gdpar.results.fit import Fit

EXTREME = 0.1  # a propensity between this and its complement is never trimmed
RIDGES = (1e4, 1e3, 100, 10, 1)  # the prior precisions of the slopes, of which the data choose one
_FAR = 6.0  # standard deviations, beyond which a covariate's pull on the propensity stops


@dataclass(frozen=True, eq=False)
class Propensity:
    """A ridge logistic regression of the arm on the standardised covariates and their squares."""

    coding: Coding
    curved: Array

    def design(self, table: pd.DataFrame) -> Array:
        z = self.coding.matrix(table, strict=False)
        z[:, self.curved] = z[:, self.curved].clip(-_FAR, _FAR)
        return np.column_stack([np.ones(len(z)), z, z[:, self.curved] ** 2 - 1])

    @classmethod
    def learn(cls, table: pd.DataFrame) -> "Propensity":
        coding = Coding.learn(table)
        X, coding = coding.matrix(table), coding.standardised(table)
        curved = many_valued(X)
        centre, scale = np.array(coding.centre), np.array(coding.scale)
        for j in np.flatnonzero(curved):
            # A far value inflates the sd, until all other rows look alike to the ridge.
            for _ in range(40):
                near = X[:, j].clip(centre[j] - _FAR * scale[j], centre[j] + _FAR * scale[j])
                if not 0 < near.std() < 0.95 * scale[j]:
                    break
                centre[j], scale[j] = near.mean(), near.std()
        return cls(replace(coding, centre=centre, scale=scale), curved)


def _logistic(X: Array, treated: Array, weights: Array) -> Array:
    """The mode under the ridge that has the best Laplace evidence.

    Separation then stays finite, and chance imbalance in a small arm does not pass for selection.
    """
    from scipy.optimize import minimize

    def loss(beta: Array, ridge: Array) -> tuple[float, Array]:
        odds = X @ beta
        value = weights @ np.logaddexp(0, (1 - 2 * treated) * odds) + ridge @ beta**2 / 2
        return value, (weights * (expit(odds) - treated)) @ X + ridge * beta

    def hessian(beta: Array, ridge: Array) -> Array:
        p = expit(X @ beta)
        return (X.T * (weights * p * (1 - p))) @ X + np.diag(ridge)

    beta, fits = np.zeros(X.shape[1]), []
    beta[0] = logit(np.average(treated, weights=weights))
    for precision in RIDGES:
        ridge = np.r_[0.0, np.full(X.shape[1] - 1, precision)]
        mode = minimize(loss, beta, (ridge,), "trust-exact", jac=True, hess=hessian)
        beta, log_det = mode.x, np.linalg.slogdet(mode.hess)[1]
        fits.append((2 * mode.fun + log_det - np.log(ridge[1:]).sum(), beta))
    return min(fits, key=lambda fit: fit[0])[1]


def _trimming_bound(odds: Array, weights: Array) -> float:
    """The largest absolute log odds to keep, by the rule of Crump, Hotz, Imbens and Mitnik.

    It keeps the rows whose average effect is estimated most precisely, a row's variance being
    proportional to 1 / (p(1 − p)). So a rare treatment is not in itself a lack of overlap.
    """
    order = np.argsort(sizes := np.abs(odds[weights > 0]))
    weights, variances = weights[weights > 0][order], 2 + 2 * np.cosh(sizes[order].clip(max=50))
    totals, masses = np.cumsum(weights * variances), np.cumsum(weights)
    best = np.argmin(totals / masses**2)
    return max(np.arccosh(totals[best] / masses[best] - 1), logit(1 - EXTREME))


def overlap(arms: Arms, table: pd.DataFrame) -> pd.DataFrame:
    """For each row: whether it lies outside an arm's data, its propensity, and the verdict."""
    rows = clean(table, [name for name in arms.variables if name in table.columns], arms.labelled)
    outside = [_outside(fit, rows, arms.labelled) for fit in arms]
    # Groups may be many, and a missing one is caught above.
    names = [name for name in arms.variables if name not in {*arms.groups, *arms.missing}]
    training, treated = arms.covariates(names), arms.treated.astype(float)
    with single_blas_thread():
        model = Propensity.learn(training)
        X = model.design(training)
        beta = _logistic(X, treated, arms.weights)
        odds = model.design(rows) @ beta
        extreme = np.abs(odds) > _trimming_bound(X @ beta, arms.weights)
    columns = {
        "outside_treat": outside[0],
        "outside_ctrl": outside[1],
        "propensity": expit(odds),
        "extreme_propensity": extreme,
        "overlap": ~(outside[0] | outside[1] | extreme),
    }
    return pd.DataFrame(columns, index=rows.index)


def _outside(fit: Fit, rows: pd.DataFrame, labelled: set[str]) -> Array:
    names = [name for name in rows.columns if name in fit.design.data.columns]
    seen = clean(fit.design.data[fit.problem.rows.counts > 0], names, labelled)
    outside = np.zeros(len(rows), bool)
    for name, column in seen.items():
        if is_labelled(column):
            outside |= ~rows[name].isin(column.unique()).to_numpy()
        else:
            outside |= ~rows[name].between(column.min(), column.max()).to_numpy()
    return outside
